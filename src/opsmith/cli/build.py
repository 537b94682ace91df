"""`opsmith build`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from opsmith.cli import calls, common
from opsmith.ops.declaration import Declaration
from opsmith.toolchain import folders
from opsmith.toolchain.explicit import Plan
from opsmith.toolchain.recipes import Recipe, Wanted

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
    as_json: common.AsJson = False,
) -> None:
    """Compile operators ahead of time into a bundle. No device is needed.

    For a chip it writes the configs and lowers the kernels to HIVM with Ascend's compiler.
    Exits with 1 if a kernel fails to lower for a reason other than float64.

    \b
    opsmith build cumsum top_k --target cpu --target sm_90 -o bundle
    opsmith build top_k --call "top_k bf16[256,131072] 2048" --target sm_90 -o bundle
    opsmith build my_ops.py:hard_clip -o bundle
    opsmith build logit --target "Atlas A2" -o bundle
    opsmith build --upgrade bundle
    OPSMITH_BUNDLES=bundle OPSMITH_NO_COMPILE=1 python program.py
    """
    from opsmith.backends.cpu.pool import default_threads
    from opsmith.toolchain import contents, probes
    from opsmith.toolchain.build import Build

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
    builds = [
        Build(arch, places[arch], asked, old.get(arch), ascend_python, loaded) for arch in chips
    ]
    reports = []
    for job in builds:
        with common.progress(job.arch) as update:
            reports.append(job.run(jobs or default_threads(), update))
        if not as_json:
            show(reports[-1], is_chip=job.chip is not None)
        for notice in job.notices:
            typer.echo(f"{notice}.", err=True)
    if as_json:
        common.print_json(reports)
    if any(outcome["failed"] for report in reports for outcome in report["operators"]):
        raise typer.Exit(1)


def requested(functions: list[str], texts: list[str], tuned: bool, is_all: bool) -> Recipe:
    wanted: list[Any] = [(source, []) for source in (common.built_in() if is_all else functions)]
    for text in texts:
        # A tensor's shape may hold spaces.
        source, *arguments = re.findall(r"(?:\[[^]]*\]|\S)+", text.replace("'", "")) or [""]
        wanted.append((source, [arguments]))
    taken = {calls.spelling(name): known for name, known in common.built_in().items()}
    recipe = Recipe(aclnn=is_all)
    for source, called in wanted:
        own = calls.operator_named(source)
        if taken.setdefault(calls.spelling(own.name), own) is not own:
            raise ValueError(f"two operators are called {own.name}; a bundle can list only one")
        recipe |= Recipe({own.name: Wanted([source if ":" in source else own.name], tuned, called)})
    return recipe


def loaded(recipe: Recipe) -> dict[Declaration[Any], list[Plan]]:
    """The recipe's operators and their calls. A user's own is run from its file or module."""
    found, missing = {}, {}
    for name, wanted in recipe.operators.items():
        source = next(reversed(wanted.sources), name)
        try:
            if ":" not in source and name not in common.built_in():
                raise ValueError("no file is recorded")
            if (own := calls.operator_named(source)).name != name:
                raise ValueError(f"{source} is now called {own.name}")
            found[own] = wanted.calls
        except (TypeError, ValueError) as error:
            missing[name] = f"{name} ({error})"
    if missing:
        raise ValueError(
            f"cannot find the bundle's {', '.join(missing.values())}; "
            f"add {' '.join(f'FILE.py:{name}' for name in missing)} to the command, "
            "or build into a new folder without them"
        )
    return {own: [calls.plan_of(own, words, "cpu") for words in found[own]] for own in found}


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
