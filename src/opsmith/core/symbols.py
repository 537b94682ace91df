"""Symbolic numbers, on which a scalar formula is run to learn what it computes.

Where the formula branches on a symbol it is run again for each outcome, and the results are joined
with `where`. What remains is straight-line code in the language of `core.lang`.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from numbers import Real
from typing import Any

import numpy as np

from opsmith.core import lang
from opsmith.core.dtypes import FLOATS

MOST_DECISIONS, MOST_RUNS = 100, 4096
WHERE = "where({}, {}, {})"


class Trace:
    """The symbols made so far, each once, and the outcomes that the present run assumes."""

    def __init__(self) -> None:
        self.symbols: dict[tuple[Any, ...], Symbol] = {}
        self.joins: dict[tuple[int, ...], Symbol] = {}
        self.outcomes: dict[int, bool] = {}
        self.runs = 0


current: ContextVar[Trace] = ContextVar("opsmith.trace")


class Undecided(BaseException):
    """Ends a run that has met a new branch. A formula's own `except Exception` must not see it."""


class Symbol:
    """A number or a truth value: `template`, filled in with `operands`."""

    __array_ufunc__ = None  # NumPy's scalars leave their arithmetic with symbols to us

    def __init__(self, template: str, operands: tuple[Symbol, ...], is_truth: bool) -> None:
        self.template, self.operands, self.is_truth = template, operands, is_truth

    def __bool__(self) -> bool:
        trace, condition = current.get(), truth(self)
        if id(condition) in trace.outcomes:
            return trace.outcomes[id(condition)]
        trace.runs += 2
        if len(trace.outcomes) >= MOST_DECISIONS or trace.runs > MOST_RUNS:
            raise TypeError(
                "it branches too often; a loop needs a fixed length, and a long one needs its "
                "branches in a function of their own"
            )
        raise Undecided(condition)

    def __float__(self) -> float:
        raise TypeError("this needs the value of a tensor or attribute, which only a call has")

    __index__ = __int__ = __float__

    def __neg__(self) -> Any:
        return make("{} * {}", self, -1)  # Triton would subtract from 0, and lose -0.0

    def __pos__(self) -> Any:
        return numeric(self)

    def __abs__(self) -> Any:
        return make("absolute({})", self)

    def __invert__(self) -> Any:
        return logic("~{}", self)


def symbol(template: str, operands: Sequence[Symbol] = (), is_truth: bool = False) -> Symbol:
    key = template, *map(id, operands)
    return current.get().symbols.setdefault(key, Symbol(template, tuple(operands), is_truth))


def numeric(value: Any) -> Symbol:
    if isinstance(value, Symbol):
        return symbol(WHERE, (value, numeric(1), numeric(0))) if value.is_truth else value
    if not (isinstance(value, Real | np.bool_) or type(value) in (d.type for d in FLOATS)):
        raise TypeError(f"it gives a {type(value).__name__} where a number is needed")
    number = float(value)
    if number == 0 and math.copysign(1, number) < 0:
        return symbol("{} * {}", (numeric(0), numeric(-1)))
    return symbol(f"like(x0, {repr(number).upper()})")  # `lang` defines INF and NAN


def truth(value: Any) -> Symbol:
    if isinstance(value, Symbol) and value.is_truth:
        return value
    return symbol("{} != {}", (numeric(value), numeric(0)), is_truth=True)


def make(template: str, *operands: Any, is_truth: bool = False) -> Any:
    return symbol(template, [numeric(operand) for operand in operands], is_truth)


def logic(template: str, *operands: Any) -> Any:
    return symbol(template, [truth(operand) for operand in operands], is_truth=True)


def where(condition: Any, chosen: Any, other: Any) -> Any:
    if not isinstance(condition, Symbol):
        return chosen if condition else other
    return symbol(WHERE, (truth(condition), numeric(chosen), numeric(other)))


def define(name: str, function: Callable[[Any, Any], Any]) -> None:
    setattr(Symbol, f"__{name}__", function)
    setattr(Symbol, f"__r{name}__", lambda a, b: function(b, a))


for _name, _sign in {"add": "+", "sub": "-", "mul": "*"}.items():
    define(_name, lambda a, b, t=f"{{}} {_sign} {{}}": make(t, a, b))  # type: ignore[misc]
for _name, _sign in {"and": "&", "or": "|", "xor": "^"}.items():
    define(_name, lambda a, b, t=f"{{}} {_sign} {{}}": logic(t, a, b))  # type: ignore[misc]
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    setattr(
        Symbol, f"__{_name}__", lambda a, b, t=f"{{}} {_sign} {{}}": make(t, a, b, is_truth=True)
    )
setattr(Symbol, "__hash__", None)  # noqa: B010 (a look-up by a symbol must fail, not miss)


def joined(condition: Symbol, a: Any, b: Any) -> Any:
    """One result for both outcomes. What both compute alike is computed once."""
    if a is b:
        return a
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return tuple(joined(condition, *pair) for pair in zip(a, b, strict=True))
    if not (isinstance(a, Symbol) and isinstance(b, Symbol) and a.is_truth and b.is_truth):
        a, b = numeric(a), numeric(b)
    joins, key = current.get().joins, (id(condition), id(a), id(b))
    if key not in joins:
        if a.template == b.template:
            pairs = zip(a.operands, b.operands, strict=True)
            joins[key] = symbol(a.template, [joined(condition, *p) for p in pairs], a.is_truth)
        else:
            joins[key] = symbol(WHERE, (condition, a, b), a.is_truth)
    return joins[key]


def every_way(run: Callable[[], Any]) -> Any:
    """The result of `run`, whichever way its branches go."""
    try:
        return run()
    except Undecided as undecided:
        (condition,) = undecided.args
    outcomes, results = current.get().outcomes, []
    for outcome in (True, False):
        outcomes[id(condition)] = outcome
        try:
            results.append(every_way(run))
        finally:
            del outcomes[id(condition)]
    return joined(condition, *results)


def needed(result: Symbol) -> list[Symbol]:
    """The symbols that `result` is made from, each after its operands."""
    wanted, found = {id(result)}, []
    for made in reversed(current.get().symbols.values()):
        if id(made) in wanted:
            wanted.update(map(id, made.operands))
            found.append(made)
    return found[::-1]


def traced(function: Callable[..., Any], count: int, name: str) -> lang.Formula:
    """A function of `count` numbers as a formula, whose name is a digest of all that it does."""
    token = current.set(Trace())
    try:
        parameters = [symbol(f"x{i}") for i in range(count)]
        result = numeric(every_way(lambda: function(*parameters)))
        names, lines = dict[int, str](), []
        for made in needed(result):
            names[id(made)] = f"v{len(names)}"
            text = made.template.format(*(names[id(operand)] for operand in made.operands))
            lines.append(f"    {names[id(made)]} = {text}\n")
    finally:
        current.reset(token)
    text = f"({', '.join(f'x{i}' for i in range(count))}):\n{''.join(lines)}"
    text += f"    return {names[id(result)]}\n"
    name = (
        f"{name if name.isascii() else 'formula'}_{hashlib.sha256(text.encode()).hexdigest()[:24]}"
    )
    return lang.from_source(f"def {name}{text}", name)
