"""The runs of `opsmith bench`, with their progress, their files and their chart."""

import contextlib
import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import typer

from opsmith.bench import machine, record, selection
from opsmith.bench.libraries import installed
from opsmith.bench.problem import Problem
from opsmith.bench.race import Race
from opsmith.bench.record import Record
from opsmith.bench.report import report
from opsmith.bench.timing import copy_bandwidth
from opsmith.cli.common import print_json, progress, replacing
from opsmith.core.errors import printable

STDOUT = Path("-")


@contextlib.contextmanager
def concluding(path: Path | None, sources: Sequence[Path]) -> Iterator[list[Record]]:
    """Takes the records, then draws them if asked to, and exits with 1 if any holds a fault."""
    records: list[Record] = []
    if path:
        # A missing extra or a bad path should fail before the work, not after.
        from opsmith.bench import chart

        format = chart.format_of(path)
        with replacing(path, keep=sources) as file:
            yield records
            file.write(chart.render(records, format))
        typer.echo(f"Drew {path}", err=True)
    else:
        yield records
    if any(case.faults for each in records for case in each.cases):
        raise typer.Exit(1)


def save(content: Any, output: Path | None, keep: Sequence[Path] = ()) -> None:
    if output and output != STDOUT:
        with replacing(output, keep) as file:
            file.write(json.dumps(content, indent=1).encode() + b"\n")


def show(results: Record) -> None:
    for line in report(results, shutil.get_terminal_size().columns).split("\n"):
        typer.echo(printable(line))


def read(
    paths: Sequence[Path], filters: Sequence[str], output: Path | None, is_shown: bool
) -> list[Record]:
    records = [record.load(path) for path in paths]
    names = list(dict.fromkeys(case.name for each in records for case in each.cases))
    chosen = selection.matching(names, filters, "case")
    for each in records:
        each.cases = [case for case in each.cases if case.name in chosen]
        if output == STDOUT:
            print_json(each.content())
        elif output:
            save(each.content(), output, keep=paths)
        elif is_shown:
            show(each)
    return records


def run(race: Race, problems: Sequence[Problem], seed: int | None, output: Path | None) -> Record:
    """Race the problems in turn. A run that is interrupted still saves and shows what it has."""
    ours, peers = ([library.name for library in side] for side in (race.ours, race.peers))
    hardware = machine.hardware(race.device)
    results = Record(race.device, ours, peers, race.seconds, seed, None, hardware)
    save(results.content(), output)  # a bad path should fail before the work, not after
    if race.seconds:
        results.copy_gb_per_s = copy_bandwidth(race.device)
    try:
        with progress("") as update:
            for done, problem in enumerate(problems):
                update(total=len(problems), completed=done, description=problem.name)
                results.cases.append(race.run(problem))
                if output:
                    save(results.content(), output)
    finally:
        if output == STDOUT:
            print_json(results.content())
        else:
            show(results)
    return results


def run_takeovers(filters: Sequence[str], device: str, seconds: float, output: Path | None) -> None:
    if not installed("torch"):
        raise ValueError(f"--accelerate {selection.NEEDS_PYTORCH}")
    from opsmith.bench import takeovers

    chosen = selection.matching(list(takeovers.CASES), filters, "operator")
    rows: list[dict[str, Any]] = []
    content = {"hardware": machine.hardware(device), "versions": machine.versions(), "rows": rows}
    save(content, output)
    # The rows show the progress, so beside JSON they go to stderr.
    typer.echo(takeovers.heading(device), err=output == STDOUT)
    for row in takeovers.measure([n for n in takeovers.CASES if n in chosen], device, seconds):
        typer.echo(row, err=output == STDOUT)
        rows.append(asdict(row))
        save(content, output)
    if output == STDOUT:
        print_json(content)
