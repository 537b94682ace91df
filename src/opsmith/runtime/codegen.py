"""Functions that are built from source."""

import functools
from collections.abc import Callable
from typing import Any

Run = Callable[..., Any]

# Plans that differ only in their sizes have the same source.
compiled = functools.lru_cache(maxsize=256)(compile)


def define(name: str, parameters: str, body: list[str], scope: dict[str, Any]) -> Run:
    """Build a function from source, as `dataclasses` does.

    Straight-line code over named arguments takes a third of the time of a generic loop, and a
    small call has only a microsecond or two to spend.
    """
    source = "\n    ".join([f"def {name}({parameters}):", *body])
    made: dict[str, Run] = {}
    exec(compiled(source, f"<opsmith.{name}>", "exec"), scope, made)
    return made[name]
