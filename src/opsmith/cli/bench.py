"""The options of `opsmith bench`."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

DEFAULT_DRAWS = 290  # ten of each function
Device = StrEnum("Device", "cpu cuda")
Kind = StrEnum("Kind", "numpy torch")


class Command(TyperCommand):
    """Typer has no option whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        defaults, whole = {"--json": "-", "--plot": "speedups.png"}, []
        for word, following in zip(args, [*args, "--"][1:], strict=True):
            is_bare = word in defaults and following.startswith("-") and following != "-"
            whole += [word, defaults[word]] if is_bare else [word]
        return super().parse_args(ctx, whole)


def bench(
    ctx: typer.Context,
    filters: Annotated[
        list[str] | None,
        Argument(
            metavar="FILTER",
            help="Substrings or globs of case names, or of function names in a sweep.",
        ),
    ] = None,
    device: Annotated[Device | None, Option(help="Default: cuda if there is a GPU.")] = None,
    peers: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="Comma-separated, of eager, deterministic, compile, jax, numpy, cupy, flaggems "
            "and flashinfer. Default: all that are installed; in a sweep, eager and numpy.",
        ),
    ] = None,
    kind: Annotated[
        Kind | None, Option(help="The arrays opsmith is given on the CPU. Default: both.")
    ] = None,
    threads: Annotated[
        int | None, Option(metavar="N", help="CPU threads for opsmith and PyTorch, but not JAX.")
    ] = None,
    seconds: Annotated[
        float, Option(help="Timing budget per contestant and case; 0 only runs and checks.")
    ] = 0.1,
    output: Annotated[
        Path | None,
        Option(
            "--json",
            metavar="[FILE]",
            help="Save the results after every case. With no FILE, print them in place of tables.",
        ),
    ] = None,
    plot: Annotated[
        Path | None,
        Option(metavar="[FILE]", help="Draw a chart, as PNG, SVG or PDF. Default: speedups.png."),
    ] = None,
    saved: Annotated[
        list[Path] | None,
        Option("--from", metavar="FILE", help="Show saved results; nothing runs. May be repeated."),
    ] = None,
    shard: Annotated[
        str, Option(metavar="I/N", help="Take every Nth case from the Ith on; I starts at 1.")
    ] = "1/1",
    sweep: Annotated[
        int | None, Option(metavar="SEED", help="Race random calls instead of the listed cases.")
    ] = None,
    draws: Annotated[
        int | None, Option(metavar="N", min=1, help=f"Calls in a sweep. Default: {DEFAULT_DRAWS}.")
    ] = None,
    draw: Annotated[
        list[int] | None,
        Option(metavar="N", min=0, help="Only this draw, given the same seed and --max-bytes."),
    ] = None,
    max_bytes: Annotated[
        str | None,
        Option(metavar="SIZE", help="A sweep's largest size. Default: 1G on cuda, 256M on cpu."),
    ] = None,
    accelerate: Annotated[
        bool, Option("--accelerate", help="Time PyTorch's operators under opsmith.accelerate().")
    ] = False,
) -> None:
    """Race opsmith against the installed libraries.

    Exits with 1 if one of its results is wrong. A peer that fails is reported and the run goes on.

    \b
    opsmith bench top_k 'scan/*rows*' --peers eager,jax
    opsmith bench train --peers eager,deterministic  # forward and backward
    opsmith bench scan/ --json scans.json --plot scans.png
    opsmith bench --from docs/results/gpu.json --from docs/results/cpu.json --plot
    opsmith bench --accelerate cumsum
    opsmith bench --sweep 1 --draws 100 --max-bytes 16M
    seq 8 | xargs -P8 -I{} opsmith bench --shard {}/8 --seconds 0  # only compile
    """
    from opsmith.bench import selection
    from opsmith.bench.race import Race
    from opsmith.bench.sweep import MOST_BYTES
    from opsmith.cli import races

    filters = filters or []
    if saved:
        refuse_others(ctx, "--from", "--plot", "--json")
        if output and len(saved) > 1:
            raise ValueError("--json holds one run, so it takes one --from")
    if accelerate:
        refuse_others(ctx, "--accelerate", "--device", "--threads", "--seconds", "--json")
    if not 0 <= seconds < math.inf:
        raise ValueError(f"--seconds is {seconds}; it must be finite and 0 or more")
    if not seconds and (plot or accelerate):
        raise ValueError("--plot and --accelerate need --seconds above 0")
    if sweep is None and (draws or draw or max_bytes):
        raise ValueError("--draws, --draw and --max-bytes need --sweep SEED")
    if plot and output and plot.resolve() == output.resolve():
        raise ValueError("--plot and --json name the same file")
    if output and output != races.STDOUT and not output.suffix:  # most likely meant as a filter
        raise ValueError(
            f"--json is {str(output)!r}; give a file such as out.json, and filters before --json"
        )

    with races.concluding(plot, saved or []) as records:
        if saved:
            records += races.read(saved, filters, output, is_shown=not plot)
            return
        place = selection.choose_device(device and device.value)
        if threads is not None:
            selection.choose_threads(threads)
        if accelerate:
            races.run_takeovers(filters, place, seconds, output)
            return
        if sweep is None:
            problems = selection.choose_cases(filters, place)
        else:
            cap = MOST_BYTES[place] if max_bytes is None else selection.parse_bytes(max_bytes)
            count = draws or DEFAULT_DRAWS
            problems = selection.choose_draws(filters, sweep, count, draw or [], cap)
        ours = selection.choose_kinds(kind and kind.value, place)
        rivals = selection.choose_peers(peers, place, sweeping=sweep is not None)
        problems = selection.take_shard(selection.runnable(problems, ours), shard)
        race = Race(place, ours, rivals, seconds, floors=sweep is None)
        records.append(races.run(race, problems, sweep, output))


def refuse_others(ctx: typer.Context, option: str, *allowed: str) -> None:
    for own in ctx.command.params:
        is_given = ctx.params[str(own.name)] not in (own.default, None, (), [])
        if is_given and own.opts[0] not in (option, "filters", *allowed):
            raise ValueError(f"{option} takes no {own.opts[0]}")
