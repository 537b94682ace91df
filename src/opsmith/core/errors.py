"""Error messages name their function here, in one place."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

is_checked: ContextVar[bool] = ContextVar("opsmith.checked", default=False)


class MissingBinary(RuntimeError):
    """No bundle or cache has a kernel, and compiling is forbidden."""


@contextmanager
def checked() -> Iterator[None]:
    """Make GPU calls wait for their checks, so that a bad index is an IndexError.

    Outside this block a GPU call does not wait: its kernel prints the bad index and stops the
    stream. Inside it the GPU stays usable. CPU calls always raise.
    """
    token = is_checked.set(True)
    try:
        yield
    finally:
        is_checked.reset(token)


def named(function: str, error: Exception) -> Exception:
    """`error`, with its message opened by the function's name."""
    error.args = (f"opsmith.{function}: {error}",)
    return error


@contextmanager
def naming(function: str) -> Iterator[None]:
    try:
        yield
    except (IndexError, MemoryError, MissingBinary, TypeError, ValueError) as error:
        named(function, error)
        raise


def printable(text: str | bytes) -> str:
    """Text from a file, with escapes in place of whatever a terminal would act on."""
    text = text.decode(errors="backslashreplace") if isinstance(text, bytes) else text
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
