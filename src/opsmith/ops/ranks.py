"""Order along an axis. NaN is greatest, -0.0 equals 0.0, and ties go to the lower index."""

from opsmith.core.dtypes import BOOL, INT64
from opsmith.core.view import View
from opsmith.families.rank import InTopK, TopK
from opsmith.ops.checks import axis_of, has_rank, has_shape, non_negative
from opsmith.ops.declaration import Flag, Indices, Int, Lowered, Numbers, operator


@operator
def top_k(x: Numbers, k: Int, sorted: Flag = True, dim: Int = -1, largest: Flag = True) -> Lowered:
    """The `k` best items along `dim`, best first, as (values, int64 indices).

    Ties go to the lower index and NaN is greatest. `sorted=False` allows any order.
    """
    dim = axis_of(dim, x.ndim, "dim")
    if not 0 <= k <= x.shape[dim]:
        raise ValueError(f"k is {k}; it must lie in [0, {x.shape[dim]}], the length of dim {dim}")
    shape = (*x.shape[:dim], k, *x.shape[dim + 1 :])
    values, indices = View.new(shape, x.dtype), View.new(shape, INT64)
    return Lowered((values, indices), TopK(values, indices, x, dim, largest, sorted))


@operator
def in_top_k(predictions: Numbers, targets: Indices, k: Int) -> Lowered:
    """For each row, whether fewer than `k` scores rank strictly above its target's.

    A target outside the row, or whose score is not finite, gives False.
    """
    has_rank(predictions, 2)
    has_shape(targets, predictions.shape[:1], "one per row of predictions")
    non_negative(k, "k")
    out = View.new(targets.shape, BOOL)
    return Lowered(out, InTopK(out, predictions, targets, min(k, predictions.shape[1])))
