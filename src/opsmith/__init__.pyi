# Written by tools/stub.py from the declarations in ops/.
from collections.abc import Iterable
from typing import Any, SupportsFloat, SupportsIndex

from opsmith import aclnn as aclnn
from opsmith import graph as graph
from opsmith.core.errors import checked as checked
from opsmith.core.spec import TensorSpec as TensorSpec
from opsmith.pytorch.accelerate import accelerate as accelerate
from opsmith.runtime.arrays.host_memory import release_memory as release_memory
from opsmith.runtime.eager import get_num_threads as get_num_threads
from opsmith.runtime.eager import set_num_threads as set_num_threads
from opsmith.toolchain.custom import elementwise as elementwise
from opsmith.toolchain.plans import plan as plan

__all__ = [
    "TensorSpec",
    "checked",
    "cumprod",
    "cumsum",
    "elementwise",
    "gather",
    "gather_d",
    "gather_nd",
    "get_num_threads",
    "in_top_k",
    "inplace_add",
    "inplace_sub",
    "inplace_update",
    "logit",
    "logit_grad",
    "masked_fill",
    "one_hot",
    "plan",
    "range",
    "release_memory",
    "reverse",
    "scatter_nd",
    "scatter_nd_add",
    "select",
    "set_num_threads",
    "shrink",
    "slice",
    "strided_slice",
    "strided_slice_grad",
    "strided_slice_v2",
    "tile",
    "top_k",
    "unsorted_segment_max",
    "unsorted_segment_min",
    "unsorted_segment_prod",
    "unsorted_segment_sum",
]
__version__: str

def cumprod(x: Any, axis: SupportsIndex = 0, exclusive: bool = False, reverse: bool = False) -> Any:
    """Running products along `axis`, in `x`'s dtype.

    `exclusive` leaves each item out of its own product; `reverse` runs from the far end.
    """

def cumsum(x: Any, axis: SupportsIndex = 0, exclusive: bool = False, reverse: bool = False) -> Any:
    """Running sums along `axis`, in `x`'s dtype.

    `exclusive` leaves each item out of its own sum; `reverse` runs from the far end.
    """

def gather(x: Any, indices: Any, axis: SupportsIndex = 0, batch_dims: SupportsIndex = 0) -> Any:
    """The slices of `x` that `indices` names along `axis`.

    The first `batch_dims` axes of both are walked together. The result has the shape
    `x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1:]`.
    """

def gather_d(x: Any, dim: SupportsIndex, index: Any) -> Any:
    """One item of `x` per item of `index`: with dim=1, y[i, j, k] = x[i, index[i, j, k], k]."""

def gather_nd(x: Any, indices: Any) -> Any:
    """The slices of `x` at the coordinates that the last axis of `indices` holds.

    With K coordinates the result has the shape `indices.shape[:-1] + x.shape[K:]`.
    """

def in_top_k(predictions: Any, targets: Any, k: SupportsIndex) -> Any:
    """For each row, whether fewer than `k` scores rank strictly above its target's.

    A target outside the row, or whose score is not finite, gives False.
    """

def inplace_add(x: Any, indices: Any, v: Any) -> Any:
    """Add `v[j]` to row `indices[j]` of `x` itself, and return `x`. Duplicates add up."""

def inplace_sub(x: Any, indices: Any, v: Any) -> Any:
    """Subtract `v[j]` from row `indices[j]` of `x` itself, and return `x`. Duplicates add up."""

def inplace_update(x: Any, indices: Any, v: Any) -> Any:
    """Write `v[j]` to row `indices[j]` of `x` itself, and return `x`. The last duplicate wins."""

def logit(x: Any, eps: SupportsFloat | None = None) -> Any:
    """ln(z / (1 - z)), where z is `x` held within [eps, 1 - eps].

    With no `eps` or a negative one, z is `x`: 0 gives -inf, 1 gives inf, and values outside
    [0, 1] give NaN.
    """

def logit_grad(x: Any, dy: Any, eps: SupportsFloat | None = None) -> Any:
    """The gradient of `logit`: dy / (x (1 - x)).

    It is 0 outside [eps, 1 - eps]; with no `eps` or a negative one, it is NaN outside [0, 1].
    """

def masked_fill(x: Any, mask: Any, value: Any) -> Any:
    """`value` where `mask` is true, else `x`. All three broadcast together.

    `value` is a number or a tensor of any dtype. It is converted to `x`'s dtype, and one that
    does not fit is a ValueError.
    """

def one_hot(
    indices: Any,
    depth: SupportsIndex,
    on_value: Any = 1.0,
    off_value: Any = 0.0,
    axis: SupportsIndex = -1,
    *,
    dtype: Any = None,
) -> Any:
    """A new axis of length `depth` that holds `on_value` at each index and `off_value` elsewhere.

    An index outside [0, depth) gives only `off_value`. The dtype is `dtype`, else that of values
    given as tensors or NumPy scalars, else float32, int64 or bool by the Python values.
    """

def range(start: Any, limit: Any, delta: Any = 1, *, dtype: Any = None, device: Any = None) -> Any:
    """The numbers start + i * delta that come before `limit`.

    Floats are computed in float64 and integers exactly. The dtype follows `one_hot`'s rule.
    Python numbers give a NumPy array, or a PyTorch tensor if `device` is named.
    """

def reverse(x: Any, axis: Any) -> Any:
    """`x` flipped along an axis or a list of distinct axes."""

def scatter_nd(indices: Any, updates: Any, shape: Iterable[SupportsIndex]) -> Any:
    """Zeros of `shape`, plus `updates` at the coordinates in `indices`. Duplicates add up."""

def scatter_nd_add(x: Any, indices: Any, updates: Any) -> Any:
    """A copy of `x`, plus `updates` at the coordinates in `indices`. Duplicates add up."""

def select(condition: Any, x1: Any, x2: Any) -> Any:
    """`x1` where `condition` is true, else `x2`. All three broadcast together."""

def shrink(x: Any, lambd: SupportsFloat = 0.5, bias: SupportsFloat = 0.0) -> Any:
    """x - bias above `lambd`, x + bias below -`lambd`, else 0. NaN stays NaN."""

def slice(x: Any, offsets: Iterable[SupportsIndex], size: Iterable[SupportsIndex]) -> Any:
    """The block of `x` that starts at `offsets`. A size of -1 takes the rest of its axis."""

def strided_slice(
    x: Any,
    begin: Iterable[SupportsIndex],
    end: Iterable[SupportsIndex],
    strides: Iterable[SupportsIndex],
    begin_mask: SupportsIndex = 0,
    end_mask: SupportsIndex = 0,
    ellipsis_mask: SupportsIndex = 0,
    new_axis_mask: SupportsIndex = 0,
    shrink_axis_mask: SupportsIndex = 0,
) -> Any:
    """A copy of a NumPy subscript of `x`. Bit i of each mask describes entry i of the lists.

    An entry is `...`, `None`, the integer `begin[i]` or `begin[i]:end[i]:strides[i]`: the first
    of these that its ellipsis, new-axis and shrink bits allow. Masked bounds are omitted.
    """

def strided_slice_grad(
    dy: Any,
    shape: Iterable[SupportsIndex],
    begin: Iterable[SupportsIndex],
    end: Iterable[SupportsIndex],
    strides: Iterable[SupportsIndex],
    begin_mask: SupportsIndex = 0,
    end_mask: SupportsIndex = 0,
    ellipsis_mask: SupportsIndex = 0,
    new_axis_mask: SupportsIndex = 0,
    shrink_axis_mask: SupportsIndex = 0,
) -> Any:
    """Zeros of `shape`, with `dy` written to the slice that `strided_slice` would read."""

def strided_slice_v2(
    x: Any,
    begin: Iterable[SupportsIndex],
    end: Iterable[SupportsIndex],
    axes: Iterable[SupportsIndex] | None = None,
    strides: Iterable[SupportsIndex] | None = None,
    begin_mask: SupportsIndex = 0,
    end_mask: SupportsIndex = 0,
    ellipsis_mask: SupportsIndex = 0,
    new_axis_mask: SupportsIndex = 0,
    shrink_axis_mask: SupportsIndex = 0,
) -> Any:
    """`strided_slice` with optional strides, and entries that may name their `axes`.

    With `axes`, the other axes are taken whole and bit i of each mask describes axis i.
    """

def tile(x: Any, multiples: Iterable[SupportsIndex]) -> Any:
    """`x` repeated whole along each axis. The shorter of shape and multiples gains leading 1s."""

def top_k(
    x: Any, k: SupportsIndex, sorted: bool = True, dim: SupportsIndex = -1, largest: bool = True
) -> tuple[Any, Any]:
    """The `k` best items along `dim`, best first, as (values, int64 indices).

    Ties go to the lower index and NaN is greatest. `sorted=False` allows any order.
    """

def unsorted_segment_max(x: Any, segment_ids: Any, num_segments: SupportsIndex) -> Any:
    """The maximum of the rows of `x` that have each id, or the lowest finite value.

    Negative ids are dropped. NaN propagates.
    """

def unsorted_segment_min(x: Any, segment_ids: Any, num_segments: SupportsIndex) -> Any:
    """The minimum of the rows of `x` that have each id, or the highest finite value.

    Negative ids are dropped. NaN propagates.
    """

def unsorted_segment_prod(x: Any, segment_ids: Any, num_segments: SupportsIndex) -> Any:
    """The product of the rows of `x` that have each id, or 1. Negative ids are dropped."""

def unsorted_segment_sum(x: Any, segment_ids: Any, num_segments: SupportsIndex) -> Any:
    """The sum of the rows of `x` that have each id, or 0. Negative ids are dropped."""
