"""`opsmith run` and `opsmith explain MODEL`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from opsmith.cli import common


@contextmanager
def reporting() -> Iterator[None]:
    """Whatever a model, its inputs or an array library refuses is one line of plain text."""
    from opsmith.graph.adapter import printable

    with common.one_line_errors():
        try:
            yield
        except Exception as error:
            message = str(error) or type(error).__name__
            if isinstance(error, OSError) and error.filename:
                message = f"{error.filename}: {error.strerror}"
            notes = getattr(error, "__notes__", ())
            raise ValueError(printable(" ".join([message, *notes]))) from None


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    from opsmith.graph.adapter import printable

    common.print_table([[printable(cell) for cell in row] for row in (header, *rows)])


def explain_model(path: Path, as_json: bool = False) -> None:
    """Show each node of a model, what it was adapted to, and its shapes."""
    with reporting():
        from opsmith.graph import explain, load

        report = explain.explain(load(path))
    if as_json:
        common.print_json(report)
        return

    def arguments(node: dict[str, Any]) -> str:
        marked = node["inputs"] | {f"@{name}": value for name, value in node["attributes"].items()}
        return ", ".join(f"{name}={listed(value)}" for name, value in marked.items())

    def listed(value: Any) -> str:
        return f"[{', '.join(map(listed, value))}]" if isinstance(value, tuple) else str(value)

    def results(node: dict[str, Any]) -> str:
        return ", ".join(f"{value['name']} {value['type']}" for value in node["outputs"])

    print_table(("input", "type"), [(v["name"], v["type"]) for v in report["inputs"]])
    typer.echo()
    print_table(
        ("node", "operator", "adapted to", "runs", "results", "inputs, @attributes"),
        [
            (n["name"], n["operator"], n["type"], n["runs"], results(n), arguments(n))
            for n in report["nodes"]
        ],
    )
    typer.echo()
    print_table(("output", "type"), [(v["name"], v["type"]) for v in report["outputs"]])


def run(
    model: Annotated[Path, Argument(metavar="MODEL", help="A MindIR or ONNX file.")],
    inputs: Annotated[
        Path,
        Argument(
            metavar="INPUTS.npz",
            help="Arrays under the inputs' names, or in order as in0, in1... or arr_0, arr_1...",
        ),
    ],
    output: Annotated[
        Path, Option("-o", "--output", metavar="OUT.npz", help="Where to save out0, out1...")
    ],
    device: Annotated[str, Option(metavar="NAME", help="cpu, cuda or cuda:N.")] = "cpu",
    profile: Annotated[bool, Option("--profile", help="Also time each node, warm.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the tables.")] = False,
) -> None:
    """Run a model on the arrays in a file, and save its outputs.

    A run that fails leaves an existing output file as it was.

    \b
    opsmith run routing.mindir gates.npz -o routed.npz
    opsmith run model.onnx batch.npz -o out.npz --device cuda --profile
    """
    with reporting():
        from rich.console import Console

        from opsmith.graph import arrays, load
        from opsmith.runtime import devices

        place, console = devices.canonical(device), Console(stderr=True)
        graph = load(model)
        given = read_inputs(inputs, graph.inputs)
        with replacing(output, keep=(model, inputs, *graph.data_files)) as file:
            with console.status("Running; a kernel's first use compiles it"):
                results = graph.run_numpy(given, place)
                seconds = graph.profile(*graph.placed(given, place)) if profile else {}
            saved = write_outputs(file, results)

    if as_json:
        outputs = [{"name": k, "dtype": a.dtype.name, "shape": a.shape} for k, a in saved.items()]
        nodes = [{"name": n.name, "type": n.type.name, "seconds": s} for n, s in seconds.items()]
        common.print_json({"outputs": outputs} | ({"profile": nodes} if profile else {}))
        return
    print_table(
        ("saved", "type"), [(k, arrays.describe(a.shape, a.dtype)) for k, a in saved.items()]
    )
    if profile:
        total = sum(seconds.values())
        rows = [(n.name, n.source, n.type.name, s) for n, s in seconds.items()]
        rows.append(("total", "", "", total))
        typer.echo()
        print_table(
            ("node", "operator", "adapted to", "microseconds", "share"),
            [(*names, f"{s * 1e6:12.1f}", f"{s / (total or 1):5.0%}") for *names, s in rows],
        )


def read_inputs(path: Path, wanted: Sequence[Any]) -> list[Any]:
    import zipfile

    import numpy as np

    from opsmith.core.dtypes import BFLOAT16, FLOAT32

    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is not a whole .npz file; save the inputs with numpy.savez")
        file.seek(0)
        archive, names = np.lib.npyio.NpzFile(file), [value.name for value in wanted]
        numbered = ([f"{prefix}{i}" for i in range(len(names))] for prefix in ("in", "arr_"))
        choices = [names, *numbered, *([archive.files] if len(archive) == len(names) == 1 else [])]
        keys = next((keys for keys in choices if set(keys) <= set(archive.files)), None)
        if keys is None:
            raise ValueError(
                f"{path} holds {archive.files}; the model needs {names}, or as many from in0 on"
            )
        for prefix in ("in", "arr_"):
            surplus = f"{prefix}{len(keys)}"
            if keys != names and keys[0] == f"{prefix}0" and surplus in archive.files:
                raise ValueError(f"{path} also holds {surplus!r}; the model takes only {names}")
        found = []
        for key, value in zip(keys, wanted, strict=True):
            try:
                array = np.asarray(archive[key])
            except Exception as error:  # the archive, its compression and NumPy each have their own
                raise ValueError(f"{path}: the array {key!r} cannot be read: {error}") from None
            # The format has no bfloat16: NumPy saves it as bare bytes, and we as float32.
            if value.dtype == BFLOAT16 and array.dtype in ("V2", FLOAT32):
                array = array.astype(BFLOAT16) if array.dtype == FLOAT32 else array.view(BFLOAT16)
            found.append(array)
        return found


def write_outputs(file: Any, results: Sequence[Any]) -> dict[str, Any]:
    import numpy as np

    from opsmith.core.dtypes import BFLOAT16, FLOAT32

    saved: dict[str, Any] = {
        f"out{i}": array.astype(FLOAT32) if array.dtype == BFLOAT16 else array
        for i, array in enumerate(results)
    }
    np.savez(file, **saved)
    return saved


@contextmanager
def replacing(path: Path, keep: Sequence[Path]) -> Iterator[Any]:
    """A new file that takes the place of `path` once the block has succeeded."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file, so it cannot be the output")
    if target.exists() and any(map(target.samefile, keep)):
        raise ValueError(f"{path} is read by this run; the output must be another file")
    draft = target.with_name(f".opsmith-{os.urandom(8).hex()}")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
