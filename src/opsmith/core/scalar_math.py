"""What `math`, NumPy's functions and Python's built-ins mean for symbols, and their derivatives."""

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.core import lang
from opsmith.core.symbols import WHERE, Symbol, define, logic, make, needed, numeric, where


def primitive(name: str, count: int = 1) -> Callable[..., Any]:
    template = f"{name}({', '.join(['{}'] * count)})"

    def call(*operands: Any) -> Any:
        if len(operands) != count:
            raise TypeError(f"{name} takes {count} arguments here, not {len(operands)}")
        return make(template, *operands)

    return call


exp, ln, sqrt, floor, sin, cos, erf = map(
    primitive, ("exp", "log", "sqrt", "floor", "sin", "cos", "erf")
)
fma, copysign, by_width = primitive("fma", 3), primitive("copysign", 2), primitive("by_width", 2)


def log(x: Any, base: Any = None) -> Any:
    return ln(x) if base is None else ln(x) / ln(base)


def log1p(x: Any) -> Any:
    """The quotient undoes the rounding of 1 + x."""
    u = 1 + x
    return where((u == 1) | (u == math.inf), x, ln(u) * (x / (u - 1)))


def expm1(x: Any) -> Any:
    def series(terms: int) -> Any:
        steps = (1 / math.factorial(n) for n in range(terms, 0, -1))
        return x * functools.reduce(lambda tail, step: fma(tail, x, step), steps)

    return where(abs(x) < 0.5, by_width(series(8), series(15)), exp(x) - 1)


def tanh(x: Any) -> Any:
    t = expm1(-2 * abs(x))
    return copysign(t / (t + 2), x)


def cosh(x: Any) -> Any:
    root = exp(abs(x) / 2)  # the whole would overflow just before the result does
    return root / 2 * root + 0.5 / root / root


def trunc(x: Any) -> Any:
    return copysign(floor(abs(x)), x)


def rint(x: Any) -> Any:
    """Halves go to the even neighbour."""
    low = floor(x)
    goes_up = (x - low > 0.5) | ((x - low == 0.5) & (floor(low / 2) * 2 != low))
    return copysign(low + goes_up, x)


def power(x: Any, y: Any) -> Any:
    if not isinstance(y, Symbol) and abs(y) <= 64 and y == int(y):
        if y < 0:
            return 1 / power(x, -y)
        half = power(x, y // 2) if y > 1 else None
        return (x if y else 1) if half is None else half * half * x if y % 2 else half * half
    if not isinstance(y, Symbol) and y == 0.5:
        return sqrt(x)
    x, y = numeric(x), numeric(y)
    size = exp(y * ln(abs(x)))
    signed = where(floor(y) != y, math.nan, where(floor(y / 2) * 2 != y, -size, size))
    return where((y == 0) | (x == 1), 1, where(x < 0, signed, size))


def floored_division(a: Any, b: Any) -> tuple[Any, Any]:
    """The quotient may round up to a whole number, as 1 / 0.1 does; the remainder tells."""
    whole = floor(a / b)
    rest = fma(-whole, b, a)
    overshoots = rest * copysign(1, b) < 0
    return whole - overshoots, where(overshoots, rest + b, rest)


def hypot(a: Any, b: Any) -> Any:
    large, small = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    scaled = large * sqrt(1 + power(small / large, 2))
    return where((small == 0) | (large == math.inf), large, scaled)


def maximum(a: Any, b: Any) -> Any:
    return where((a >= b) | (a != a), a, b)


def minimum(a: Any, b: Any) -> Any:
    return where((a <= b) | (a != a), a, b)


def clip(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def extreme(beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """As Python's `min` and `max` do it: the first item stays unless another beats it."""
    return lambda *items: functools.reduce(
        lambda best, item: where(beats(item, best), item, best), (items[1:] and items) or items[0]
    )


define("pow", power)
define("truediv", primitive("quotient", 2))
define("floordiv", lambda a, b: floored_division(a, b)[0])
define("mod", lambda a, b: floored_division(a, b)[1])

# By the names that they have in `math`, NumPy or the built-ins.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs absolute fabs": abs,
    "ceil": lambda x: -floor(-x),
    "clip": clip,
    "copysign": copysign,
    "cos": cos,
    "cosh": cosh,
    "erf": erf,
    "exp": exp,
    "exp2": lambda x: exp(x * math.log(2)),
    "expm1": expm1,
    "float": numeric,
    "floor": floor,
    "fma": fma,
    "hypot": hypot,
    "int trunc": trunc,
    "isfinite": lambda x: abs(x) < math.inf,
    "isinf": lambda x: abs(x) == math.inf,
    "isnan": lambda x: x != x,
    "log": log,
    "log10": lambda x: ln(x) / math.log(10),
    "log1p": log1p,
    "log2": lambda x: ln(x) / math.log(2),
    "logical_and": functools.partial(logic, "{} & {}"),
    "logical_not": functools.partial(logic, "~{}"),
    "logical_or": functools.partial(logic, "{} | {}"),
    "maximum": maximum,
    "minimum": minimum,
    "pow power": power,
    "rint round": rint,
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, x * x)),
    "sin": sin,
    "sinh": lambda x: tanh(x) * cosh(x),
    "sqrt": sqrt,
    "square": lambda x: x * x,
    "tan": lambda x: sin(x) / cos(x),
    "tanh": tanh,
    "where": where,
}


def either(plain: Any, symbolic: Callable[..., Any]) -> Callable[..., Any]:
    """Plain numbers are still computed by Python."""
    return lambda *values, **named: (
        symbolic if any(isinstance(value, Symbol) for value in values) else plain
    )(*values, **named)


SUBSTITUTES: dict[int, Any] = {
    id(plain): either(plain, symbolic)
    for names, symbolic in FUNCTIONS.items()
    for name in names.split()
    for module in (builtins, math, np)
    if (plain := vars(module).get(name))
}
SUBSTITUTES |= {
    id(max): extreme(lambda a, b: a > b),
    id(min): extreme(lambda a, b: a < b),
    id(lang.where): where,
    id(lang.fma): fma,
    id(lang.quick_log): primitive("quick_log"),
    id(lang.quick_quotient): functools.partial(make, "{} / {}"),
    id(lang.twice_atanh): primitive("twice_atanh"),
}

# For a symbol y made of the operands: its derivative by each of them.
SLOPES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "{} + {}": lambda y, a, b: (1, 1),
    "{} - {}": lambda y, a, b: (1, -1),
    "{} * {}": lambda y, a, b: (b, a),
    "floor({})": lambda y, x: (0,),
    "quotient({}, {})": lambda y, a, b: (1 / b, -y / b),
    "fma({}, {}, {})": lambda y, a, b, c: (b, a, 1),
    "absolute({})": lambda y, x: (FUNCTIONS["sign"](x),),
    "copysign({}, {})": lambda y, a, b: (copysign(1, a) * copysign(1, b), 0),
    "exp({})": lambda y, x: (y,),
    "log({})": lambda y, x: (1 / x,),
    "sqrt({})": lambda y, x: (0.5 / y,),
    "sin({})": lambda y, x: (cos(x),),
    "cos({})": lambda y, x: (-sin(x),),
    "erf({})": lambda y, x: (2 / math.sqrt(math.pi) * exp(-x * x),),
}


def derivative(result: Any, by: Symbol) -> Any:
    slopes: dict[int, Any] = {id(by): 1}
    for made in needed(result := numeric(result)):
        inner = [slopes.get(id(operand)) for operand in made.operands]
        if made.is_truth or all(slope is None for slope in inner):
            continue
        filled = [0 if slope is None else slope for slope in inner]
        if made.template == WHERE:
            slopes[id(made)] = where(made.operands[0], *filled[1:])
        elif made.template.startswith("by_width"):
            slopes[id(made)] = by_width(*filled)
        else:
            outer = SLOPES[made.template](made, *made.operands)
            slopes[id(made)] = sum(
                a * b for a, b in zip(outer, inner, strict=True) if b is not None
            )
    return slopes.get(id(result), 0)
