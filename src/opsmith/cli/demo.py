"""`opsmith demo`."""

from typing import Annotated

import typer
from typer import Option

import opsmith
from opsmith.cli import common


def demo(
    as_json: Annotated[bool, Option("--json", help="Print the table as JSON.")] = False,
) -> None:
    """Run three short jobs, and check and time them against NumPy.

    With PyTorch and a GPU, they run there too. Exits with 1 if a result differs.

    \b
    opsmith demo
    OMP_NUM_THREADS=1 opsmith demo --json
    """
    from rich.console import Console
    from rich.table import Column, Table

    from opsmith.demo import JOBS, REPEATS, measure

    rows = []
    for job in JOBS:
        with Console(stderr=True).status(f"{job.name} (the first run compiles its kernels)"):
            rows.append(measure(job))
    if as_json:
        common.print_json([vars(row) for row in rows])
    else:
        headings = ["NumPy", *(f"opsmith {device}" for device in rows[0].opsmith_ms)]
        caption = f"Best of {REPEATS} warm runs. CPU threads: {opsmith.get_num_threads()}."
        columns = (Column(heading, justify="right") for heading in headings)
        table = Table("Job", *columns, "Result", caption=caption)
        for row in rows:
            wrong = " and ".join(row.differs_on)
            table.add_row(
                f"{row.job}\n[dim]{row.size}",
                f"{row.numpy_ms:.2f} ms",
                *(f"{ms:.2f} ms\n[dim]{row.numpy_ms / ms:.1f}x" for ms in row.opsmith_ms.values()),
                f"[red]differs on {wrong}" if wrong else "[green]agrees",
            )
        Console().print(table)
    if any(row.differs_on for row in rows):
        raise typer.Exit(1)
