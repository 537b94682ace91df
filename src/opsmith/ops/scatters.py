"""Writing and combining rows by index. Results never depend on how the work is split."""

from opsmith.core.dtypes import FLOAT32, computed_in
from opsmith.core.lang import Formula
from opsmith.core.view import View
from opsmith.families.scatter import Scatter
from opsmith.families.shared.combiners import (
    MAXIMUM,
    MINIMUM,
    PRODUCT,
    SUM,
    WIDE_PRODUCT,
    Combiner,
    add,
    subtract,
)
from opsmith.families.shared.coordinates import Coordinates
from opsmith.ops.checks import coordinate_count, has_rank, has_shape, non_negative
from opsmith.ops.declaration import (
    Indices,
    Int,
    Ints,
    Lowered,
    MutableNumbers,
    MutableTensor,
    Numbers,
    Tensor,
    operator,
)


def nd_coordinates(out: View, indices: View, updates: View) -> Coordinates:
    count = coordinate_count(indices, out.shape)
    reason = f"for indices of shape {indices.shape} into shape {out.shape}"
    has_shape(updates, indices.shape[:-1] + out.shape[count:], reason)
    return Coordinates(indices, out.shape[:count])


@operator
def scatter_nd(indices: Indices, updates: Numbers, shape: Ints) -> Lowered:
    """Zeros of `shape`, plus `updates` at the coordinates in `indices`. Duplicates add up."""
    non_negative(shape, "shape")
    out = View.new(shape, updates.dtype)
    return Lowered(out, Scatter(SUM, out, nd_coordinates(out, indices, updates), updates))


@operator
def scatter_nd_add(x: Numbers, indices: Indices, updates: Numbers) -> Lowered:
    """A copy of `x`, plus `updates` at the coordinates in `indices`. Duplicates add up."""
    out = View.new(x.shape, x.dtype)
    at = nd_coordinates(out, indices, updates)
    return Lowered(out, Scatter(SUM, out, at, updates, x, add))


def in_place(
    x: View, indices: View, v: View, combiner: Combiner | None, merge: Formula | None
) -> Lowered:
    if x.ndim == 0:
        raise ValueError("x has rank 0; it needs at least one axis")
    has_rank(indices, 1)
    has_shape(v, indices.shape + x.shape[1:], "one row of x per index")
    return Lowered(x, Scatter(combiner, x, Coordinates.along(indices, x.shape[0]), v, x, merge))


@operator
def inplace_add(x: MutableNumbers, indices: Indices, v: Numbers) -> Lowered:
    """Add `v[j]` to row `indices[j]` of `x` itself, and return `x`. Duplicates add up."""
    return in_place(x, indices, v, SUM, add)


@operator
def inplace_sub(x: MutableNumbers, indices: Indices, v: Numbers) -> Lowered:
    """Subtract `v[j]` from row `indices[j]` of `x` itself, and return `x`. Duplicates add up."""
    return in_place(x, indices, v, SUM, subtract)


@operator
def inplace_update(x: MutableTensor, indices: Indices, v: Tensor) -> Lowered:
    """Write `v[j]` to row `indices[j]` of `x` itself, and return `x`. The last duplicate wins."""
    return in_place(x, indices, v, None, None)


def segments(combiner: Combiner, x: View, segment_ids: View, num_segments: int) -> Lowered:
    non_negative(num_segments, "num_segments")
    if segment_ids.shape != x.shape[: segment_ids.ndim]:
        raise ValueError(
            f"segment_ids has shape {segment_ids.shape}; it must be a prefix of x's, {x.shape}"
        )
    out = View.new((num_segments, *x.shape[segment_ids.ndim :]), x.dtype)
    at = Coordinates.along(segment_ids, num_segments, wrap=False)
    return Lowered(out, Scatter(combiner, out, at, x))


@operator
def unsorted_segment_sum(x: Numbers, segment_ids: Indices, num_segments: Int) -> Lowered:
    """The sum of the rows of `x` that have each id, or 0. Negative ids are dropped."""
    return segments(SUM, x, segment_ids, num_segments)


@operator
def unsorted_segment_prod(x: Numbers, segment_ids: Indices, num_segments: Int) -> Lowered:
    """The product of the rows of `x` that have each id, or 1. Negative ids are dropped."""
    return segments(
        WIDE_PRODUCT if computed_in(x.dtype) == FLOAT32 else PRODUCT, x, segment_ids, num_segments
    )


@operator
def unsorted_segment_max(x: Numbers, segment_ids: Indices, num_segments: Int) -> Lowered:
    """The maximum of the rows of `x` that have each id, or the lowest finite value.

    Negative ids are dropped. NaN propagates.
    """
    return segments(MAXIMUM, x, segment_ids, num_segments)


@operator
def unsorted_segment_min(x: Numbers, segment_ids: Indices, num_segments: Int) -> Lowered:
    """The minimum of the rows of `x` that have each id, or the highest finite value.

    Negative ids are dropped. NaN propagates.
    """
    return segments(MINIMUM, x, segment_ids, num_segments)
