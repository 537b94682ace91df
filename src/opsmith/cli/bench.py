"""`opsmith bench`."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

DEFAULT_DRAWS = 290  # ten of each function


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


class Kind(StrEnum):
    numpy = "numpy"
    torch = "torch"


def bench(
    filters: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILTER]...",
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
    json: Annotated[
        Path | None,
        Option(metavar="FILE", dir_okay=False, help="Save the results here, after every case."),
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
    """Race opsmith against the installed libraries, and check its results.

    Exits with 1 if a result is wrong. A peer that fails is reported and the run goes on.

    \b
    opsmith bench top_k 'scan/*rows*' --peers eager,jax
    opsmith bench train --peers eager,deterministic  # forward and backward
    opsmith bench --accelerate cumsum
    opsmith bench --sweep 1 --draws 100 --max-bytes 16M
    seq 8 | xargs -P8 -I{} opsmith bench --shard {}/8 --seconds 0  # only compile
    """
    from opsmith.bench import run, selection
    from opsmith.bench.race import Race
    from opsmith.bench.sweep import MOST_BYTES

    try:
        if not 0 <= seconds < math.inf:
            raise selection.OptionError(f"--seconds is {seconds}; it must be finite and 0 or more")
        if sweep is None and (draws or draw or max_bytes):
            raise selection.OptionError("--draws, --draw and --max-bytes need --sweep SEED")
        place = selection.choose_device(device and device.value)
        if threads is not None:
            run.set_threads(threads)
        if accelerate:
            if peers or kind or sweep is not None or shard != "1/1":
                raise selection.OptionError(
                    "--accelerate takes no --peers, --kind, --sweep or --shard"
                )
            run.run_takeovers(filters or [], place, seconds, json)
            return
        if sweep is None:
            problems = selection.choose_cases(filters or [], place)
        else:
            cap = MOST_BYTES[place] if max_bytes is None else selection.parse_bytes(max_bytes)
            count = draws or DEFAULT_DRAWS
            problems = selection.choose_draws(filters or [], sweep, count, draw or [], cap)
        ours = selection.choose_kinds(kind and kind.value, place)
        rivals = selection.choose_peers(peers, place, sweeping=sweep is not None)
        race = Race(place, ours, rivals, seconds, floors=sweep is None)
        correct = run.run(
            race, selection.take_shard(selection.runnable(problems, ours), shard), sweep, json
        )
    except selection.OptionError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
    if not correct:
        raise typer.Exit(1)
