"""`opsmith demo`."""

import typer

import opsmith
from opsmith.cli import common


def demo(as_json: common.AsJson = False) -> None:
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
        common.print_json(rows)
    else:
        headings = ["NumPy", *(f"opsmith {device}" for device in rows[0]["opsmith_ms"])]
        caption = f"Best of {REPEATS} warm runs. CPU threads: {opsmith.get_num_threads()}."
        columns = (Column(heading, justify="right") for heading in headings)
        table = Table("Job", *columns, "Result", caption=caption)
        for row in rows:
            baseline, wrong = row["numpy_ms"], " and ".join(row["differs_on"])
            table.add_row(
                f"{row['job']}\n[dim]{row['size']}",
                f"{baseline:.2f} ms",
                *(f"{ms:.2f} ms\n[dim]{baseline / ms:.1f}x" for ms in row["opsmith_ms"].values()),
                f"[red]differs on {wrong}" if wrong else "[green]agrees",
            )
        Console().print(table)
    if any(row["differs_on"] for row in rows):
        raise typer.Exit(1)
