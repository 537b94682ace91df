"""The command line. A command imports its slow libraries when it runs, so that --help is quick."""

import contextlib
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

import opsmith
from opsmith.cli import bench, build, demo, explain, info, ops, run
from opsmith.cli.common import one_line_errors


class Program(TyperGroup):
    """Whatever goes wrong in a command, or in its options, is reported on one line."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with one_line_errors():
            return super().parse_args(ctx, args or ["--help"])

    def invoke(self, ctx: Any) -> Any:
        with contextlib.nullcontext() if ctx.params["traceback"] else one_line_errors():
            return super().invoke(ctx)


app = typer.Typer(
    cls=Program,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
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
    traceback: Annotated[
        bool, Option("--traceback", help="Show where an error arose, for a bug report.")
    ] = False,
) -> None:
    """Fast, exact and repeatable operators that select, index, scan and mask tensors.

    The status is 1 if a check failed, and 2 after an error.

    \b
    opsmith demo
    opsmith explain top_k f32:64x128256 50
    opsmith bench --help
    """


app.command()(demo.demo)
app.command()(info.info)
app.command()(ops.ops)
# A negative number among the arguments is no option.
app.command(context_settings={"ignore_unknown_options": True})(explain.explain)
app.command(cls=bench.Command)(bench.bench)
app.command()(build.build)
app.command()(run.run)
