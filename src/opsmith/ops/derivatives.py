"""Operators that only backward passes use. They are not among the public functions."""

from typing import Annotated, Any, TypeAlias

from opsmith.core.dtypes import FLOAT32, FLOAT64, computed_in
from opsmith.core.lang import Block, where
from opsmith.core.view import Constant, View
from opsmith.families.map import Map
from opsmith.families.recurrence import Recurrence, times
from opsmith.ops.checks import axis_of, has_shape
from opsmith.ops.declaration import Flag, Floats, Int, Lowered, Operand, Role, operator
from opsmith.ops.formulas import arithmetic

Wide: TypeAlias = Annotated[Any, Operand(Role.DATA, (FLOAT32, FLOAT64))]


@operator
def recurrence(factors: Wide, terms: Wide, axis: Int, reverse: Flag) -> Lowered:
    """out[i] = terms[i] + factors[i - 1] * out[i - 1] along `axis`, or from its far end."""
    has_shape(terms, factors.shape, "the shape of factors")
    out = View.following(factors, factors.shape, factors.dtype)
    return Lowered(out, Recurrence(out, factors, terms, axis_of(axis, out.ndim), reverse))


@operator
def product(a: Floats, b: Floats) -> Lowered:
    """a * b, except that zero times infinity is zero."""
    return arithmetic(times, (a, b), ())


def ties_formula(x: Block, best: Block, one: Block) -> Block:
    return where((x == best) | (x != x), one, 0.0)


@operator
def ties(x: Floats, best: Floats) -> Lowered:
    """1 where `x` is `best` or NaN, else 0, in a dtype that is wide enough to count in."""
    out = View.following(x, x.shape, computed_in(x.dtype))
    return Lowered(out, Map(ties_formula, out, (x, best, Constant.of(1, out.dtype))))
