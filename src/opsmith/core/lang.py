"""The language of formulas: elementwise Python that each backend compiles.

A formula is a plain function of blocks of values. It may use arithmetic, comparisons, bitwise
operators, numbers, other formulas and the primitives below; it may branch only on constants.
"""

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, TypeAlias

Block: TypeAlias = Any
Formula: TypeAlias = Callable[..., Block]


class Primitive:
    """An operation that only has a meaning once a backend binds it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *arguments: Block) -> Block:
        raise TypeError(f"{self.name} can only be used inside a formula")


where = Primitive("where")  # (condition, chosen, other)
log = Primitive("log")  # natural logarithm
fma = Primitive("fma")  # a * b + c, rounded once where the hardware can
is_double = Primitive("is_double")  # a constant: whether a block is float64


def bind(
    formula: Formula,
    primitives: Mapping[str, Any],
    function: Callable[[Formula], Any] = lambda bound: bound,
    number: Callable[[float], Any] = lambda value: value,
) -> Any:
    """A copy of `formula` whose global names mean one backend's versions of them."""
    scope = dict(primitives, __name__=formula.__module__)
    for name in formula.__code__.co_names:
        value = formula.__globals__.get(name)
        if isinstance(value, Primitive):
            scope[name] = primitives[value.name]
        elif isinstance(value, FunctionType):
            scope[name] = bind(value, primitives, function, number)
        elif isinstance(value, int | float):
            scope[name] = number(value)
    return function(FunctionType(formula.__code__, scope))


def identity(x: Block) -> Block:
    return x


def twice_atanh(t: Block) -> Block:
    """ln((1 + t) / (1 - t)) by its series, to rounding error for |t| <= 1/4."""
    square = t * t
    if is_double(t):
        tail = fma(fma(fma(square, 2 / 25, 2 / 23), square, 2 / 21), square, 2 / 19)
        tail = fma(fma(fma(tail, square, 2 / 17), square, 2 / 15), square, 2 / 13)
        tail = fma(fma(tail, square, 2 / 11), square, 2 / 9)
    else:
        tail = fma(square, 2 / 11, 2 / 9)
    return t * fma(fma(fma(fma(tail, square, 2 / 7), square, 2 / 5), square, 2 / 3), square, 2.0)
