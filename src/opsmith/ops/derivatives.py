"""Operators that only backward passes use. They are not among the public functions."""

from typing import Annotated, Any, TypeAlias

from opsmith.core.dtypes import FLOAT32, FLOAT64, INT64, computed_in
from opsmith.core.lang import Block, where
from opsmith.core.view import Constant, View
from opsmith.families.map import Map, Position
from opsmith.families.scan.recurrence import Recurrence, times
from opsmith.families.scatter import Scatter
from opsmith.families.shared.combiners import SUM
from opsmith.families.shared.coordinates import Coordinates
from opsmith.ops.checks import axis_of, has_shape
from opsmith.ops.declaration import Flag, Floats, Int, Ints, Lowered, Operand, Role, operator
from opsmith.ops.formulas import arithmetic

Wide: TypeAlias = Annotated[Any, Operand(Role.DATA, (FLOAT32, FLOAT64))]
Longs: TypeAlias = Annotated[Any, Operand(Role.INDEX, (INT64,))]


@operator
def recurrence(factors: Wide, terms: Wide, axis: Int, reverse: Flag) -> Lowered:
    """out[i] = terms[i] + factors[i - 1] * out[i - 1] along `axis`, or from its far end."""
    has_shape(terms, factors.shape, "the shape of factors")
    out = View.following(factors, factors.shape, factors.dtype)
    return Lowered(out, Recurrence(out, factors, terms, axis_of(axis, out.ndim), reverse))


@operator
def times_or_zero(a: Floats, b: Floats) -> Lowered:
    """a * b, except that zero times infinity is zero."""
    return arithmetic(times, (a, b), ())


def ties_formula(x: Block, best: Block, one: Block) -> Block:
    return where((x == best) | (x != x), one, 0.0)


@operator
def segment_ties(x: Floats, best: Floats) -> Lowered:
    """1 where `x` is `best` or NaN, else 0, in a dtype that is wide enough to count in."""
    out = View.following(x, x.shape, computed_in(x.dtype))
    return Lowered(out, Map(ties_formula, out, (x, best, Constant.of(1, out.dtype))))


def place_formula(index: Block, n: Block, step: Block, position: Block, stride: Block) -> Block:
    return where(index < 0, index + n, index) * step + position * stride


@operator
def gather_d_grad(dy: Floats, dim: Int, index: Longs, shape: Ints) -> Lowered:
    """Zeros of `shape`, plus `dy` where `gather_d` read it. That call has checked the index."""
    out, dim = View.new(shape, dy.dtype), axis_of(dim, dy.ndim, "dim")
    has_shape(index, dy.shape, "the shape of dy")
    # Each step adds one more axis's offset. Only the first has an index to wrap and to scale.
    places, steps, scale = index, [], out.strides[dim]
    for axis in [a for a in range(dy.ndim) if a != dim and dy.shape[a] > 1] or [dim]:
        n, step, stride = (
            Constant.of(value, INT64)
            for value in (shape[dim], scale, 0 if axis == dim else out.strides[axis])
        )
        operands = (places, n, step, Position(axis), stride)
        places, scale = View.new(dy.shape, INT64, index.name), 1
        steps.append(Map(place_formula, places, operands))
    at = Coordinates.along(places, out.size)
    return Lowered(out, *steps, Scatter(SUM, out.reshape([out.size]), at, dy))
