"""Reading items by index. A negative index counts from the end of its axis."""

from opsmith.core.view import View
from opsmith.families.gather import Gather
from opsmith.families.shared.coordinates import Coordinates
from opsmith.ops.checks import axis_of, coordinate_count, has_rank
from opsmith.ops.declaration import Indices, Int, Lowered, Tensor, operator


@operator
def gather(x: Tensor, indices: Indices, axis: Int = 0, batch_dims: Int = 0) -> Lowered:
    """The slices of `x` that `indices` names along `axis`.

    The first `batch_dims` axes of both are walked together. The result has the shape
    `x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1:]`.
    """
    axis = axis_of(axis, x.ndim)
    batch = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if not 0 <= batch <= min(axis, indices.ndim):
        raise ValueError(
            f"batch_dims is {batch_dims}; counted from the front it must be at most "
            f"axis ({axis}) and the rank of indices ({indices.ndim})"
        )
    if x.shape[:batch] != indices.shape[:batch]:
        raise ValueError(
            f"indices has shape {indices.shape}; with batch_dims {batch_dims} "
            f"it must start with {x.shape[:batch]}, as x does"
        )
    source = x.splice(axis, axis + 1, indices.shape[batch:])
    out = View.new(source.shape, x.dtype)
    at = Coordinates.along(indices, x.shape[axis])
    at = at.repeated(indices.ndim, x.shape[axis + 1 :]).repeated(batch, x.shape[batch:axis])
    return Lowered(out, Gather(out, source, at, (x.strides[axis],)))


@operator
def gather_nd(x: Tensor, indices: Indices) -> Lowered:
    """The slices of `x` at the coordinates that the last axis of `indices` holds.

    With K coordinates the result has the shape `indices.shape[:-1] + x.shape[K:]`.
    """
    count = coordinate_count(indices, x.shape)
    source = x.splice(0, count, indices.shape[:-1])
    out = View.new(source.shape, x.dtype)
    at = Coordinates(indices, x.shape[:count]).repeated(indices.ndim - 1, x.shape[count:])
    return Lowered(out, Gather(out, source, at, x.strides[:count]))


@operator
def gather_d(x: Tensor, dim: Int, index: Indices) -> Lowered:
    """One item of `x` per item of `index`: with dim=1, y[i, j, k] = x[i, index[i, j, k], k]."""
    dim = axis_of(dim, x.ndim, "dim")
    has_rank(index, x.ndim)
    if any(index.shape[axis] > x.shape[axis] for axis in range(x.ndim) if axis != dim):
        raise ValueError(
            f"index has shape {index.shape}; off dim {dim} it must be no longer than x, {x.shape}"
        )
    out = View.new(index.shape, x.dtype)
    return Lowered(out, Gather.items(out, x, dim, index))
