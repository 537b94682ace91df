"""Readers that turn an attribute, as the caller gave it, into a clean value or an error."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from opsmith.core.dtypes import FLOATS, Number

Reader: TypeAlias = Callable[[Any, str], Any]


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python number it holds; anything else as it is."""
    if isinstance(value, np.generic):
        return float(value.item()) if value.dtype in FLOATS else value.item()
    return value


def number(value: Any, name: str) -> Number:
    result = plain(value)
    if not isinstance(result, int | float):
        raise TypeError(f"{name} is {value!r}; it must be a real number")
    return result


def integer(value: Any, name: str) -> int:
    result = plain(value)
    if not isinstance(result, int) or isinstance(result, bool):
        raise TypeError(f"{name} is {value!r}; it must be an integer")
    return result


def integers(value: Any, name: str) -> tuple[int, ...]:
    if not isinstance(value, list | tuple):
        return (integer(value, name),)
    return tuple(integer(item, f"{name}[{i}]") for i, item in enumerate(value))


def real(value: Any, name: str) -> float:
    try:
        result = float(number(value, name))
    except OverflowError:
        raise ValueError(f"{name} is {value}; it must fit float64") from None
    if result != result:
        raise ValueError(f"{name} is nan; it must be a number")
    return result


def flag(value: Any, name: str) -> bool:
    result = plain(value)
    if not isinstance(result, int) or result not in (0, 1):
        raise TypeError(f"{name} is {value!r}; it must be True or False")
    return bool(result)


def text(value: Any, name: str) -> str:
    return str(value)


def optional(reader: Reader) -> Reader:
    return lambda value, name: None if value is None else reader(value, name)
