"""The command line. Commands import what they need when they run, so that --help is quick."""

from typing import Annotated

import typer
from typer import Option

import opsmith
from opsmith.cli import bench, build, explain, graph, ops

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"opsmith {opsmith.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, Option("--version", callback=show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Fast, exact and repeatable operators that select, index, scan and mask tensors."""


@app.command()
def demo() -> None:
    """Run three short jobs, check them against NumPy and compare the times."""
    from opsmith.demo import run_demo

    if not run_demo():
        raise typer.Exit(1)


app.command()(ops.ops)
# A negative number among the arguments is no option.
app.command(context_settings={"ignore_unknown_options": True})(explain.explain)
app.command()(build.build)
app.command()(graph.run)
app.command()(bench.bench)
