"""Tuples within tuples, as in a launch's arguments and a graph's values."""

from collections.abc import Callable
from typing import Any


def leaves(values: tuple[Any, ...]) -> list[Any]:
    """The members of nested tuples, in order."""
    found = []
    for value in values:
        if type(value) is tuple:
            found += leaves(value)
        else:
            found.append(value)
    return found


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is tuple:
        return tuple([map_leaves(function, member) for member in value])
    return function(value)
