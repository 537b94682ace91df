"""Gathers and scatters that front ends have and the 29 functions lack, on the same kernels."""

from typing import Annotated, Any

from opsmith.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, UINT8, computed_in
from opsmith.core.view import View
from opsmith.families.gather import Gather
from opsmith.families.scatter import Scatter
from opsmith.families.shared import combiners
from opsmith.families.shared.coordinates import Coordinates
from opsmith.graph import trace
from opsmith.graph.glue import shapes
from opsmith.graph.glue.arithmetic import elementwise
from opsmith.graph.glue.shapes import cast
from opsmith.graph.trace import call
from opsmith.ops import aclnn_only, attributes, creation, gathers, scatters
from opsmith.ops.checks import axis_of, coordinate_count
from opsmith.ops.declaration import Indices, Int, Lowered, Tensor, operator

COMBINERS = {"mul": combiners.PRODUCT, "max": combiners.MAXIMUM, "min": combiners.MINIMUM}


def known_reduction(value: object, name: str) -> str:
    if value not in ("none", "add", *COMBINERS, "mean"):
        raise TypeError(f"{name} is {value!r}; it must be none, add, mul, max, min or mean")
    return str(value)


Reduction = Annotated[str, known_reduction]


@operator
def batched_gather_nd(x: Tensor, indices: Indices, batch_dims: Int) -> Lowered:
    """`gather_nd`, with the first `batch_dims` axes of both walked together."""
    batch = batch_dims
    if not 0 <= batch < min(x.ndim, indices.ndim) or x.shape[:batch] != indices.shape[:batch]:
        raise ValueError(
            f"batch_dims is {batch}; x {x.shape} and indices {indices.shape} "
            "must share that many first axes, and have more"
        )
    stop = batch + coordinate_count(indices, x.shape[batch:])
    source = x.splice(batch, stop, indices.shape[batch:-1])
    out = View.new(source.shape, x.dtype)
    at = Coordinates(indices, x.shape[batch:stop]).repeated(indices.ndim - 1, x.shape[stop:])
    return Lowered(out, Gather(out, source, at, x.strides[batch:stop]))


@operator
def scatter_nd_reduce(
    x: Tensor, indices: Indices, updates: Tensor, reduction: Annotated[str, attributes.text]
) -> Lowered:
    """A copy of `x`, combined with `updates` at the coordinates in `indices`."""
    if reduction == "none":
        return aclnn_only.scatter_nd_update.lower(x, indices, updates)
    out, combiner = View.new(x.shape, x.dtype), COMBINERS[reduction]
    at = scatters.nd_coordinates(out, indices, updates)
    merge = combiner.formula
    if reduction == "mul" and computed_in(x.dtype) == FLOAT32:
        combiner = combiners.WIDE_PRODUCT
    return Lowered(out, Scatter(combiner, out, at, updates, x, merge))


def scatter(
    x: trace.Tensor, indices: trace.Tensor, updates: trace.Tensor, reduction: Reduction = "none"
) -> Any:
    if indices.shape[-1:] == (0,):  # no coordinates: each update is to the whole of x
        zeros = shapes.fill((*indices.shape[:-1], 1), trace.Tensor.of(0))
        return shapes.reshape(
            scatter(shapes.expand_dims(x, (0,)), zeros, updates, reduction), x.shape
        )
    if reduction == "mean":
        return scatter_mean(x, indices, updates)
    if x.dtype == BOOL and reduction != "none":
        logical = "max" if reduction in ("add", "max") else "min"
        return cast(scatter(cast(x, UINT8), indices, cast(updates, UINT8), logical), BOOL)
    if reduction == "add":
        return call(scatters.scatter_nd_add, x, indices, updates)
    return call(scatter_nd_reduce, x, indices, updates, reduction)


def scatter_elements(
    x: trace.Tensor,
    indices: trace.Tensor,
    updates: trace.Tensor,
    axis: Int = 0,
    reduction: Reduction = "none",
) -> Any:
    """The converse of `gather_d`: an update's other coordinates are those of its own place."""
    axis, rank = axis_of(axis, x.ndim), indices.ndim
    if rank != x.ndim:
        raise ValueError(f"indices has shape {indices.shape}; it must have the rank of x, {x.ndim}")
    places = [
        shapes.reshape(call(creation.range, 0, n), (n, *[1] * (rank - 1 - i)))
        for i, n in enumerate(indices.shape)
    ]
    places[axis] = cast(indices, INT64)
    coordinates = shapes.stack([shapes.broadcast_to(place, indices.shape) for place in places], -1)
    return scatter(x, coordinates, updates, reduction)


def scatter_mean(x: trace.Tensor, indices: trace.Tensor, updates: trace.Tensor) -> trace.Tensor:
    """The mean of each item of `x` and its updates. Integers round down."""
    wide = FLOAT64 if x.dtype in FLOATS else x.dtype if x.dtype.itemsize == 8 else INT64
    depth = indices.shape[-1] if indices.ndim else 0
    tail, one = [1] * (x.ndim - depth), trace.Tensor.of(1, wide)
    ones = (shapes.fill((*shape, *tail), one) for shape in (x.shape[:depth], indices.shape[:-1]))
    counts = scatter(next(ones), indices, next(ones), "add")
    own, given = cast(x, wide), cast(updates, wide)
    if wide == FLOAT64:
        return cast(elementwise("Div", scatter(own, indices, given, "add"), counts), x.dtype)
    # Quotients and remainders are summed apart, as the plain sum could overflow.
    shares = call(gathers.gather_nd, counts, indices)
    whole, rest = (
        scatter(elementwise(part, own, counts), indices, elementwise(part, given, shares), "add")
        for part in ("FloorDiv", "FloorMod")
    )
    return cast(elementwise("Add", whole, elementwise("FloorDiv", rest, counts)), x.dtype)
