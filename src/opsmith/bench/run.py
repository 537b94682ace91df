"""A whole run: race the problems in turn, keep the record on disk, and print the report."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

import opsmith
from opsmith.bench.libraries import installed
from opsmith.bench.problem import Problem
from opsmith.bench.race import Race
from opsmith.bench.record import Record, hardware, versions
from opsmith.bench.report import report
from opsmith.bench.selection import OptionError, matching
from opsmith.bench.timing import copy_bandwidth


def set_threads(count: int) -> None:
    try:
        opsmith.set_num_threads(count)
    except ValueError as error:
        raise OptionError(f"--threads: {error}") from None
    if installed("torch"):
        import torch

        torch.set_num_threads(count)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OptionError(f"cannot write {path}: {error.strerror}") from None


def save(record: Record, path: Path | None) -> None:
    if path:
        with writing(path):
            record.save(path)


def run(race: Race, problems: Sequence[Problem], seed: int | None, path: Path | None) -> bool:
    """Return whether all of opsmith's results were correct."""
    ours, peers = ([library.name for library in side] for side in (race.ours, race.peers))
    record = Record(race.device, ours, peers, race.seconds, seed, None, hardware(race.device))
    save(record, path)  # a bad path should fail before the work, not after
    if race.seconds:
        record.copy_gb_per_s = copy_bandwidth(race.device)
    console = Console(stderr=True)
    # Redrawn between problems only: a refreshing thread would disturb the timings.
    progress = Progress(
        *Progress.get_default_columns()[:2],
        MofNCompleteColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    try:
        with progress:
            task = progress.add_task("", total=len(problems))
            for done, problem in enumerate(problems):
                progress.update(task, completed=done, description=problem.name, refresh=True)
                record.cases.append(race.run(problem))
                save(record, path)
    finally:
        print(report(record, shutil.get_terminal_size().columns))
    return not any(case.faults for case in record.cases)


def run_takeovers(filters: Sequence[str], device: str, seconds: float, path: Path | None) -> None:
    if not installed("torch") or not seconds:
        raise OptionError('--accelerate needs --seconds above 0, and pip install ".[torch]"')
    from opsmith.bench import takeovers

    chosen = matching(list(takeovers.CASES), filters, "operator")
    print(takeovers.heading(device), flush=True)
    rows = []
    for row in takeovers.measure([n for n in takeovers.CASES if n in chosen], device, seconds):
        print(row, flush=True)
        rows.append(asdict(row))
    if path:
        saved = {"hardware": hardware(device), "versions": versions(), "rows": rows}
        with writing(path):
            path.write_text(json.dumps(saved, indent=1) + "\n")
