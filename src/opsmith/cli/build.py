"""`opsmith build`."""

import os
import re
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from opsmith.cli import common, explain
from opsmith.ops.declaration import Declaration
from opsmith.toolchain.recipes import Recipe, Wanted

if TYPE_CHECKING:
    from opsmith.toolchain.folders import Folder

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
        Path | None, Option("--output", "-o", metavar="DIR", help="Gets a folder for each target.")
    ] = None,
    upgrade: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Rebuild a bundle that an earlier opsmith built. In place, unless -o is given.",
        ),
    ] = None,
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
    without CANN. Exits with 1 if a kernel fails to lower for a reason other than float64.

    \b
    opsmith build cumsum top_k --target cpu --target sm_90 -o bundle
    opsmith build top_k --call "top_k bf16[256,131072] 2048" --target sm_90 -o bundle
    opsmith build my_ops.py:hard_clip -o bundle
    opsmith build logit --target "Atlas A2" -o bundle
    opsmith build --upgrade bundle
    OPSMITH_BUNDLES=bundle OPSMITH_NO_COMPILE=1 python program.py
    """
    from opsmith.backends.cpu.launcher import default_threads
    from opsmith.toolchain import contents, folders, probes

    if not (output or upgrade):
        raise ValueError("give the bundle's folder with -o DIR, or an old one with --upgrade DIR")
    if ascend_python is None and ASCEND_PYTHON.exists():
        ascend_python = ASCEND_PYTHON
    old = folders.bundles_in(upgrade) if upgrade else {}
    chips = {t.arch: chip for t, chip in map(contents.find_target, target or old or ["cpu"])}
    if "cpu" in chips and "cpu" in old:
        folders.keep_processor(old["cpu"])  # before a user's file can import Numba
    asked = requested(functions or [], call or [], tuned and not old, not (functions or old))
    held = {name for folder in old.values() for name in folder.recipe.operators}
    if old and (absent := (chips.keys() - old.keys()) | (asked.operators.keys() - held)):
        raise ValueError(f"{upgrade} has no {', '.join(sorted(absent))}; -o alone adds to a bundle")
    for chip in filter(None, chips.values()) if functions and not old else ():
        for own in loaded(asked):
            if not contents.dtypes_on(own, chip):
                chip.check(own.name, f"{own.name}'s input", probes.data_dtypes(own)[0])
    places = {arch: folders.destination(output, arch) if output else old[arch] for arch in chips}
    tasks = [Task(arch, places[arch], asked, old.get(arch), ascend_python) for arch in chips]
    reports = []
    for task in tasks:
        reports.append(task.run(jobs or default_threads()))
        if not as_json:
            show(reports[-1], is_chip=task.compiler.chip is not None)
        for notice in task.notices:
            typer.echo(f"{notice}.", err=True)
    if as_json:
        common.print_json(reports)
    if any(outcome["failed"] for report in reports for outcome in report["operators"]):
        raise typer.Exit(1)


def requested(functions: list[str], calls: list[str], tuned: bool, is_all: bool) -> Recipe:
    taken = {name.replace("_", ""): known for name, known in common.built_in().items()}

    def one(source: str, *calls: list[str]) -> Recipe:
        own = common.operator_named(source)
        if taken.setdefault(own.name.lower().replace("_", ""), own) is not own:
            raise ValueError(f"two operators are called {own.name}; a bundle can list only one")
        return Recipe({own.name: Wanted([source if ":" in source else own.name], tuned, [*calls])})

    recipe = Recipe(aclnn=is_all)
    for source in common.built_in() if is_all else functions:
        recipe |= one(source)
    for text in calls:
        # A tensor's shape may hold spaces.
        source, *arguments = re.findall(r"(?:\[[^]]*\]|\S)+", text.replace("'", "")) or [""]
        recipe |= one(source, arguments)
    return recipe


def loaded(recipe: Recipe) -> dict[Declaration[Any], Wanted]:
    """The recipe's operators. A user's own is run from the file or module that it came from."""
    found, missing = {}, {}
    for name, wanted in recipe.operators.items():
        source = next(reversed(wanted.sources), name)
        try:
            if ":" not in source and name not in common.built_in():
                raise ValueError("no file is recorded")
            if (own := common.operator_named(source)).name != name:
                raise ValueError(f"{source} is now called {own.name}")
            found[own] = wanted
        except (TypeError, ValueError) as error:
            missing[name] = f"{name} ({error})"
    if missing:
        raise ValueError(
            f"cannot find the bundle's {', '.join(missing.values())}; "
            f"add {' '.join(f'FILE.py:{name}' for name in missing)} to the command, "
            "or build into a new folder without them"
        )
    return found


class Task:
    """One target's build. Whatever can be refused is refused before any file changes."""

    def __init__(
        self, arch: str, place: "Folder", asked: Recipe, old: "Folder | None", ascend: Path | None
    ) -> None:
        from opsmith.toolchain.build import Compiler

        self.place, self.old, self.compiler = place, old or place, Compiler(arch, ascend)
        held = place.recipe | self.old.recipe
        if old:  # the names only say where operators are, for whichever targets have them
            asked = Recipe({n: w for n, w in asked.operators.items() if n in held.operators})
        self.recipe, self.adds = held | asked, not old and place.is_current(self.compiler)
        self.todo = self.recipe
        if self.adds:
            self.todo = Recipe({n: self.recipe.operators[n] for n in asked.operators}, asked.aclnn)
        self.operators = loaded(self.todo)
        self.calls = [
            explain.plan_of(own, words, "cpu")
            for own, wanted in self.operators.items()
            for words in wanted.calls
        ]
        chip, hint = self.compiler.chip, "`make ascend` installs it; or give --ascend-python"
        self.notices = []
        if place.manifest and not (old or self.adds):
            self.notices.append(
                f"{place.path} was out of date or damaged, so all of it was rebuilt"
            )
        if chip and chip.arch and ascend is None:
            if any(folder.manifest.get("binaries") for folder in (place, self.old)):
                raise ValueError(f"{self.old.path} has kernels from Ascend's compiler: {hint}")
            self.notices.append(f"Without Ascend's compiler only the configs were written: {hint}")
        nearest = next(path for path in (place.path, *place.path.parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise ValueError(f"cannot write to {nearest}; give another folder with -o")

    def run(self, jobs: int) -> dict[str, Any]:
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        from opsmith.toolchain.build import Build

        started = time.perf_counter()
        # The bar has no thread of its own, as the compilers' processes are forked.
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as bar:
            row = bar.add_task(self.compiler.target.arch, total=None)
            tuned = {own: wanted.tuned for own, wanted in self.operators.items()}
            job = Build(self.compiler, tuned, self.calls, self.todo.aclnn)
            bar.update(row, total=len(job.kernels), refresh=True)
            job.compile(jobs, partial(bar.update, row, advance=1, refresh=True))
        self.notices += self.old.unrecorded_calls(job)
        self.notices += self.place.write(job, self.recipe, self.adds)
        binaries = job.files(job.kernels).values()
        return {
            "target": job.arch,
            "folder": str(self.place.path),
            "binaries": len(binaries),
            "bytes": sum(map(len, binaries)),
            "seconds": round(time.perf_counter() - started, 1),
            "operators": [asdict(outcome) for outcome in job.outcomes()],
        }


def show(report: dict[str, Any], is_chip: bool) -> None:
    counts = ["lowered", "not lowered"] if is_chip else ["general", "tuned"]
    rows = [["function", "signatures", *counts]]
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
