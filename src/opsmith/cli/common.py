"""What the commands share."""

import contextlib
import difflib
import functools
import importlib
import json
import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

import opsmith
from opsmith.graph.adapter import printable
from opsmith.ops.declaration import Declaration
from opsmith.toolchain.plans import declaration_of, declarations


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


@functools.cache
def defined_in(place: str) -> dict[str, Any]:
    """Run a user's file or module. What it prints is kept apart from a command's own output."""
    is_file = place.endswith(".py")
    sys.path.insert(0, str(Path(place).parent) if is_file else "")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return runpy.run_path(place) if is_file else vars(importlib.import_module(place))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"line {frame.lineno}: " for frame in frames if frame.name == "<module>"]
        cause = f"{''.join(lines[:1])}{type(error).__name__}: {error}"
        raise ValueError(f"cannot load {place}: {cause}") from None


@functools.cache
def operator_named(name: str) -> Declaration[Any]:
    """A built-in function, or a user's as MODULE:NAME or FILE.py:NAME."""
    place, _, own = name.rpartition(":")
    if place:
        names = defined_in(place)
        if own not in names:
            raise ValueError(f"{place} defines no {own!r}")
        return declaration_of(names[own])
    known = built_in()
    for candidate, declaration in known.items():
        # MaskedFill, masked-fill and opsmith.masked_fill are masked_fill.
        spelling = name.removeprefix("opsmith.").lower().replace("-", "").replace("_", "")
        if spelling == candidate.replace("_", ""):
            return declaration
    near = difflib.get_close_matches(name.lower(), known, 1)
    hint = f"did you mean {near[0]}?" if near else "`opsmith ops` lists them"
    raise ValueError(f"there is no function {name!r}; {hint}")


def print_json(content: Any) -> None:
    typer.echo(json.dumps(content, indent=2))


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    """Whole cells at any width of terminal, so that the lines can be searched."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())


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
