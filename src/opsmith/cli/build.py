"""`opsmith build`."""

import os
import re
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from opsmith.cli import common, explain

ASCEND_PYTHON = Path(".venv-ascend/bin/python")  # where `make ascend` puts it


def build(
    functions: Annotated[
        list[str] | None,
        Argument(
            metavar="FUNCTION",
            help="Names, or FILE.py:NAME or MODULE:NAME for your own. Default: all built-in ones.",
        ),
    ] = None,
    *,
    target: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="cpu (the default), sm_80, sm_90 or a chip. May be repeated."),
    ] = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="Gets a folder for each target.")
    ],
    tuned: Annotated[
        bool, Option(help="Add tuned binaries for common calls to the general ones.")
    ] = True,
    call: Annotated[
        list[str] | None,
        Option(
            metavar="TEXT",
            help="A call, as `opsmith explain` takes it, to be tuned for too. May be repeated.",
        ),
    ] = None,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", min=1, help="Compiles at a time. Default: the cores.")
    ] = None,
    ascend_python: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            envvar="OPSMITH_ASCEND_PYTHON",
            help=f"The Python that has Ascend's compiler. Default: {ASCEND_PYTHON} if it exists.",
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Compile operators ahead of time into a bundle. No device is needed.

    For a chip it writes the configs and lowers the kernels as far as Ascend's compiler goes
    without CANN. Exits with 1 if a kernel fails to lower for another reason than float64.

    \b
    opsmith build cumsum top_k --target cpu --target sm_90 -o bundle
    opsmith build top_k --call "top_k bf16[256,131072] 2048" --target sm_90 -o bundle
    opsmith build my_ops.py:hard_clip -o bundle
    opsmith build logit --target "Atlas A2" -o bundle
    OPSMITH_BUNDLES=bundle OPSMITH_NO_COMPILE=1 python program.py
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from opsmith.backends.cpu.launcher import default_threads
    from opsmith.toolchain import contents, probes
    from opsmith.toolchain.build import Build, check_destination

    if ascend_python is None and ASCEND_PYTHON.exists():
        ascend_python = ASCEND_PYTHON
    reports: list[dict[str, Any]] = []
    with common.one_line_errors():
        # A tensor's shape may hold spaces.
        words = [
            re.findall(r"(?:\[[^]]*\]|\S)+", text.replace("'", "")) or [""] for text in call or []
        ]
        calls = [explain.plan_of(common.operator_named(name), rest, "cpu") for name, *rest in words]
        wanted = [*map(common.operator_named, functions or common.built_in())]
        taken = {name.replace("_", ""): known for name, known in common.built_in().items()}
        for own in wanted:
            if taken.setdefault(own.name.lower().replace("_", ""), own) is not own:
                raise ValueError(f"two operators are called {own.name}; a bundle can list only one")
        named = list(dict.fromkeys([*wanted, *(plan.declaration for plan in calls)]))
        if len({declaration.name for declaration in named}) < len(named):
            raise ValueError("two of the functions have the same name; build them apart")
        chosen = {found.arch: chip for found, chip in map(contents.find_target, target or ["cpu"])}
        for chip in filter(None, chosen.values()):
            for declaration in named if functions else ():
                if not contents.dtypes_on(declaration, chip):
                    dtype = probes.data_dtypes(declaration)[0]
                    chip.check(declaration.name, f"{declaration.name}'s input", dtype)
        check_destination(output, chosen)
        output.mkdir(parents=True, exist_ok=True)
        if not os.access(output, os.W_OK):
            raise ValueError(f"cannot write to {output}")
        for arch in chosen:
            started = time.perf_counter()
            # The bar has no thread of its own, as the compilers' processes are forked.
            columns = (*Progress.get_default_columns(), MofNCompleteColumn())
            with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as bar:
                task = bar.add_task(arch, total=None)
                job = Build(named, arch, tuned, for_aclnn=not functions, calls=calls)
                bar.update(task, total=len(job.kernels), refresh=True)
                advance = partial(bar.update, task, advance=1, refresh=True)
                job.compile(jobs or default_threads(), advance, ascend_python)
            binaries = [binary for binary in job.binaries.values() if isinstance(binary, bytes)]
            reports.append(
                {
                    "target": arch,
                    "folder": str(job.write(output)),
                    "binaries": len(binaries),
                    "bytes": sum(map(len, binaries)),
                    "seconds": round(time.perf_counter() - started, 1),
                    "operators": [asdict(outcome) for outcome in job.outcomes()],
                }
            )
            if not as_json:
                show(reports[-1], is_chip=job.chip is not None)
            for notice in job.notices:
                typer.echo(f"{notice}.", err=True)
            if job.chip and job.chip.arch and ascend_python is None:
                hint = "`make ascend` installs Ascend's compiler; or give --ascend-python"
                typer.echo(f"Only the configs were written: {hint}.", err=True)
    if as_json:
        common.print_json(reports)
    if any(outcome["failed"] for report in reports for outcome in report["operators"]):
        raise typer.Exit(1)


def show(report: dict[str, Any], is_chip: bool) -> None:
    rows = [
        [
            "function",
            "signatures",
            *(["lowered", "not lowered"] if is_chip else ["general", "tuned"]),
        ]
    ]
    for own in report["operators"]:
        reasons = "; ".join(f"{', '.join(names)}: {why}" for why, names in own["refusals"].items())
        rest = [own["built"], reasons] if is_chip else [own["general"], own["tuned"]]
        rows.append([own["function"], own["signatures"], *rest])
    common.print_table(rows)
    what = "lowered kernels, none of which has run on an NPU" if is_chip else "binaries"
    typer.echo(
        f"{report['folder']}: {report['binaries']} {what}, "
        f"{report['bytes'] / 1e6:.1f} MB, in {report['seconds']} s"
    )
