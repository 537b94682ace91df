"""What the commands share."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import opsmith
from opsmith.core.errors import printable
from opsmith.ops.declaration import Declaration
from opsmith.toolchain.plans import declarations

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of the tables.")]


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    """Models, array libraries and compilers each raise their own kinds of error, so take all."""
    try:
        yield
    except (typer.Exit, BrokenPipeError):  # Typer ends these quietly
        raise
    except Exception as error:
        message = str(error) or type(error).__name__
        if hasattr(error, "format_message"):  # a bad option, which only this form names
            message = error.format_message()
        elif isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        notes = getattr(error, "__notes__", ())
        typer.echo(f"Error: {printable(' '.join([message, *notes]))}", err=True)
        raise typer.Exit(2) from None


def built_in() -> dict[str, Declaration[Any]]:
    known = declarations()
    functions = {name: getattr(opsmith, name) for name in opsmith.__all__}
    return {name: known[function] for name, function in functions.items() if function in known}


def print_json(content: Any) -> None:
    typer.echo(json.dumps(content, indent=2))


def print_table(*tables: Sequence[Sequence[Any]]) -> None:
    """Whole cells at any width of terminal, so that the lines can be searched."""
    for number, rows in enumerate(tables):
        cells = [[printable(str(cell)) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        typer.echo("\n" * bool(number) + "\n".join(lines))


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[..., None]]:
    """A bar on a terminal, and what updates it. A thread would disturb timings and forks."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns, console = (*Progress.get_default_columns(), MofNCompleteColumn()), Console(stderr=True)
    with Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        yield functools.partial(bar.update, bar.add_task(title, total=None), refresh=True)


@contextlib.contextmanager
def replacing(path: Path, keep: Sequence[Path] = ()) -> Iterator[Any]:
    """A new file that takes the place of `path` once the block has succeeded."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file, so it cannot be the output")
    if target.exists() and any(map(target.samefile, keep)):
        raise ValueError(f"{path} is read by this run; the output must be another file")
    draft = target.with_name(f".opsmith-{os.urandom(8).hex()}")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
