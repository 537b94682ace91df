"""The language of formulas: elementwise Python that each backend compiles.

A formula is a plain function of blocks of values. It may use arithmetic, comparisons, bitwise
operators, numbers, other formulas and the primitives below; it may branch only on constants.
"""

import functools
import inspect
import linecache
import math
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
quick_log = Primitive("quick_log")  # `log`, but near 1 its error may be absolute, not relative
quotient = Primitive("quotient")  # (a, b): a / b, correctly rounded
like = Primitive("like")  # (block, number): the number in the block's dtype
log, exp, sqrt, floor = map(Primitive, ("log", "exp", "sqrt", "floor"))
sin, cos, erf = map(Primitive, ("sin", "cos", "erf"))
absolute, copysign = Primitive("absolute"), Primitive("copysign")
fma = Primitive("fma")  # a * b + c, rounded once where the hardware can
is_double = Primitive("is_double")  # a constant: whether a block is float64

PRIMITIVES = [name for name, value in dict(globals()).items() if isinstance(value, Primitive)]
INF, NAN = math.inf, math.nan
COSTLY = {"quick_log", "log", "exp", "sin", "cos", "erf"}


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


@functools.cache
def from_source(text: str, name: str) -> Formula:
    """The formula that `text` defines under `name`."""
    file, scope = f"<opsmith formula {name}>", dict(globals())
    linecache.cache[file] = len(text), None, text.splitlines(True), file  # Triton reads it back
    exec(compile(text, file, "exec"), scope)
    formula: Formula = scope[name]
    return formula


def source_of(formula: Formula) -> str:
    """Text for `from_source`, with the constants and the other formulas that this one uses."""
    used = {name: formula.__globals__.get(name) for name in formula.__code__.co_names}
    parts = [source_of(value) for value in used.values() if isinstance(value, FunctionType)]
    parts += [f"{n} = float('{value}')\n" for n, value in used.items() if isinstance(value, float)]
    return "".join([*parts, inspect.getsource(formula)])


def quick_quotient(a: Block, b: Block) -> Block:
    """On a GPU a float32 quotient may be off in its last two bits."""
    return a / b


def by_width(single: Block, double: Block) -> Block:
    return double if is_double(double) else single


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
