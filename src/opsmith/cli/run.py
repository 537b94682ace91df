"""`opsmith run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from opsmith.cli import common
from opsmith.core.dtypes import BFLOAT16, FLOAT32
from opsmith.graph import arrays, load
from opsmith.runtime import devices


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
    as_json: common.AsJson = False,
) -> None:
    """Run a model on the arrays in a file, and save its outputs.

    A run that fails leaves an existing output file as it was.

    \b
    opsmith run model.mindir inputs.npz -o out.npz
    opsmith run model.mindir inputs.npz -o out.npz --device cuda --profile
    """
    from rich.console import Console

    place, console = devices.canonical(device), Console(stderr=True)
    graph = load(model)
    given = read_inputs(inputs, graph.inputs)
    with common.replacing(output, keep=(model, inputs, *graph.data_files)) as file:
        with console.status("Running; a kernel's first use compiles it"):
            results = graph.run_numpy(given, place)
            seconds = graph.profile(*graph.placed(given, place)) if profile else {}
        saved: dict[str, Any] = {
            f"out{i}": array.astype(FLOAT32) if array.dtype == BFLOAT16 else array
            for i, array in enumerate(results)
        }
        np.savez(file, **saved)

    if as_json:
        outputs = [{"name": k, "dtype": a.dtype.name, "shape": a.shape} for k, a in saved.items()]
        nodes = [{"name": n.name, "type": n.type.name, "seconds": s} for n, s in seconds.items()]
        common.print_json({"outputs": outputs} | ({"profile": nodes} if profile else {}))
        return
    types = [(name, arrays.describe(a.shape, a.dtype)) for name, a in saved.items()]
    tables: list[Any] = [[("saved", "type"), *types]]
    if profile:
        total = sum(seconds.values())
        rows = [(n.name, n.source, n.type.name, s) for n, s in seconds.items()]
        rows.append(("total", "", "", total))
        cells = [(*names, f"{s * 1e6:12.1f}", f"{s / (total or 1):5.0%}") for *names, s in rows]
        tables.append([("node", "operator", "adapted to", "microseconds", "share"), *cells])
    common.print_table(*tables)


def read_inputs(path: Path, wanted: Sequence[Any]) -> list[Any]:
    import zipfile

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
        surplus = keys != names and keys[0].removesuffix("0") + str(len(keys))
        if surplus in archive.files:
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
