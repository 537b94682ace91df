"""ATen operators, with PyTorch's meaning, in terms of opsmith's.

Each gives None for a call that it would not answer as PyTorch does. That holds for every later call
with the same dtypes, shapes, strides and numbers, so any other reason to decline is an exception.
Most invalid calls need no test here: opsmith raises, and then PyTorch raises its own error.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from opsmith.families.map import Map
from opsmith.ops.checks import broadcast_shape, has_shape
from opsmith.ops.declaration import Fill, Lowered, Mask, MutableTensor, operator
from opsmith.ops.elementwise import choose
from opsmith.ops.values import converted
from opsmith.pytorch.accelerate.takeover import NEVER, Takeover
from opsmith.pytorch.rules import counting, ops, with_trailing
from opsmith.runtime.eager import function

FLOATS = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
NUMBERS = FLOATS | {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
ALL = NUMBERS | {torch.bool}
UNSIGNED = {torch.int32: torch.uint32, torch.int64: torch.uint64}
WIDE_ROW = 16
LARGEST_FLOAT32 = torch.finfo(torch.float32).max


def is_row_major(x: Tensor) -> bool:
    """If all operands are, gaps and repeats aside, PyTorch's result is contiguous as ours is."""
    if x.is_contiguous():
        return True
    strides = [stride for stride, n in zip(x.stride(), x.shape, strict=True) if stride and n > 1]
    return strides == sorted(set(strides), reverse=True)


def has_clear_order(x: Tensor) -> bool:
    """Whether PyTorch and opsmith agree on the layout of a result that follows `x`."""
    return is_row_major(x) or (0 not in x.stride() and len(set(x.stride())) == x.ndim)


def strict(index: Tensor) -> Tensor:
    """Without its sign a negative index is out of range, as PyTorch wants, at no cost."""
    if index.dtype not in UNSIGNED:
        raise TypeError("PyTorch decides about this dtype")
    return index.view(UNSIGNED[index.dtype])


def keep_apart(x: Tensor, *others: Tensor) -> None:
    address = x.untyped_storage().data_ptr()
    if any(other.untyped_storage().data_ptr() == address for other in others):
        raise ValueError("PyTorch decides about operands that share memory")


def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    return ops.top_k(x, k, sorted, dim, largest) if x.dtype in NUMBERS else None


def scan(running: Callable[..., Tensor], x: Tensor, dim: int, *, dtype: Any = None) -> Any:
    dtype = dtype or (x.dtype if x.is_floating_point() else torch.int64)
    return running(x.to(dtype), dim).contiguous() if x.dtype in ALL and dtype in NUMBERS else None


def is_slow_scan(x: Tensor, dim: int) -> bool:
    """On a GPU PyTorch is quick on a vector. Otherwise its time grows with the length of a line."""
    if x.is_cpu or not -x.ndim <= dim < x.ndim:
        return x.is_cpu
    size, length = x.numel(), x.shape[dim]
    if length == size:
        return size >= 2**24
    return size >= 2**22 or length >= (2**15 if dim in (-1, x.ndim - 1) else 2**8)


@cache
def rounds_twice() -> bool:
    """Whether a float becomes a half by way of float32, as in PyTorch 2.14 but not in 2.16."""
    return torch.tensor(1 + 2**-11 + 2**-40, dtype=torch.float16, device="cpu").item() == 1


def as_fill(x: Tensor, value: Any) -> Any:
    """`value` as PyTorch would store it in `x`, or None where the two might differ.

    They do near a dtype's limits, and on a GPU only PyTorch would raise.
    """
    if isinstance(value, Tensor):
        return value if x.dtype in ALL and value.dtype == x.dtype and not value.ndim else None
    if x.dtype not in FLOATS:
        return value if x.dtype in ALL and isinstance(value, int) else None
    if isinstance(value, complex) or (isinstance(value, int) and abs(value) > 2**53):
        return None
    is_rounded_twice = x.itemsize == 2 and abs(value) <= LARGEST_FLOAT32
    is_rounded_twice &= isinstance(value, int) or rounds_twice()
    return ctypes.c_float(value).value if is_rounded_twice else value


def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Any:
    fill = as_fill(x, value)
    return ops.masked_fill(x, mask, fill) if fill is not None and is_row_major(x) else None


@function
@operator
def inplace_masked_fill(x: MutableTensor, mask: Mask, value: Fill) -> Lowered:
    has_shape(x, broadcast_shape(x, mask), "to hold the result")
    fill, steps = converted(value, x.dtype, "value")
    return Lowered(x, *steps, Map(choose, x.bits(), (mask.bits(), fill.bits(), x.bits())))


def masked_fill_(x: Tensor, mask: Tensor, value: Any) -> Any:
    keep_apart(x, mask)
    if (fill := as_fill(x, value)) is None or not x.is_contiguous():
        return None
    # PyTorch bumps the version itself. Here, below autograd, a view has a counter of its own.
    inplace_masked_fill(x.view_as(x), mask, fill)
    return x


def where(condition: Tensor, x: Tensor, y: Tensor) -> Any:
    if x.dtype not in ALL or y.dtype not in ALL or not all(map(is_row_major, (condition, x, y))):
        return None
    dtype = torch.result_type(x, y)
    return ops.select(condition, x.to(dtype), y.to(dtype))


def clamps_alike(x: Tensor, eps: float | None) -> bool:
    """On the CPU, PyTorch rounds 1 - eps to a half type, which mostly makes it 1."""
    return x.dtype in FLOATS and (eps is None or x.itemsize > 2 or x.is_cuda)


def logit(x: Tensor, eps: float | None = None) -> Any:
    return ops.logit(x, eps) if clamps_alike(x, eps) and has_clear_order(x) else None


def logit_backward(dy: Tensor, x: Tensor, eps: float | None = None) -> Any:
    is_plain = clamps_alike(x, eps) and is_row_major(x) and is_row_major(dy)
    return ops.logit_grad(x, dy, eps) if is_plain else None


@lru_cache
def is_unambiguous(lambd: float, dtype: torch.dtype) -> bool:
    """Whether PyTorch rounds `lambd` to a half type first depends on the device and the release."""
    if not abs(lambd) <= torch.finfo(dtype).max:
        return False
    return dtype.itemsize > 2 or torch.tensor(lambd, dtype=dtype, device="cpu").item() == lambd


def softshrink(x: Tensor, lambd: float = 0.5) -> Any:
    is_plain = x.dtype in FLOATS and has_clear_order(x) and is_unambiguous(lambd, x.dtype)
    return ops.shrink(x, lambd, lambd) if is_plain else None


def flip(x: Tensor, dims: Sequence[int]) -> Any:
    return ops.reverse(x, dims) if x.dtype in ALL and has_clear_order(x) else None


def repeat(x: Tensor, repeats: Sequence[int]) -> Any:
    return ops.tile(x, repeats) if x.dtype in ALL and len(repeats) >= x.ndim else None


def gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Any:
    is_plain = x.dtype in ALL and index.dtype == torch.int64
    return ops.gather_d(x, dim, strict(index)) if is_plain else None


def index_select(x: Tensor, dim: int, index: Tensor) -> Any:
    return ops.gather(x, strict(index), dim) if x.dtype in ALL and index.ndim == 1 else None


def has_wide_rows(x: Tensor, dim: int, index: Tensor, source: Tensor) -> bool:
    return source.numel() >= WIDE_ROW * index.numel()


def is_addable(x: Tensor, source: Tensor) -> bool:
    """Under autocast opsmith would accept two dtypes, which PyTorch refuses."""
    return x.dtype in NUMBERS and source.dtype == x.dtype


def index_add_(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Any:
    keep_apart(x, index, source)
    if not is_addable(x, source) or type(alpha) is bool:
        return None
    change = {1: ops.inplace_add, -1: ops.inplace_sub}.get(alpha)
    if change is None or source.ndim != x.ndim or not -x.ndim <= dim < x.ndim:
        return None
    change(x.movedim(dim, 0), strict(index), source.movedim(dim, 0))
    return x


def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Any:
    if not is_addable(x, source) or index.ndim != 1 or alpha not in (1, -1):
        return None
    if dim == 0 and alpha == 1:
        return ops.scatter_nd_add(x, strict(index)[:, None], source)
    return index_add_(ops.tile(x, ()), dim, index, source, alpha=alpha)


def moves_rows(x: Tensor, dim: int, index: Tensor) -> bool:
    """Whether `index` is a vector that was expanded over all of `x`, as graph networks do."""
    axes = enumerate(zip(index.stride(), index.shape, x.shape, strict=False))
    others = (axis for number, axis in axes if number not in (dim, dim + x.ndim))
    return all(n == whole and (n == 1 or not stride) for stride, n, whole in others)


def as_rows(x: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A scatter into `x` as a view of it, row numbers and rows. ValueError if it is not one."""
    is_valid = is_addable(x, source) and index.dtype == torch.int64
    if not (is_valid and x.ndim == index.ndim == source.ndim and -x.ndim <= dim < x.ndim):
        raise ValueError("PyTorch decides about this call")
    dim %= x.ndim
    axes = enumerate(zip(index.shape, source.shape, x.shape, strict=True))
    if not index.numel() or any(n > s or (n > whole and a != dim) for a, (n, s, whole) in axes):
        raise ValueError("PyTorch decides about these shapes")
    source = source[tuple(map(slice, index.shape))]
    if moves_rows(x, dim, index):
        rows = index.as_strided([index.shape[dim]], [index.stride(dim)])
        return x.movedim(dim, 0), strict(rows), source.movedim(dim, 0)
    if not x.is_contiguous():
        raise ValueError("its items do not form one axis")
    offsets = [counting(x.shape, axis, x) * x.stride(axis) for axis in range(x.ndim)]
    places = ops.gather(offsets[dim].flatten(), strict(index))  # which also checks the index
    for axis in set(range(x.ndim)) - {dim}:
        places += offsets[axis][: index.shape[axis]]
    return x.view(-1), places.view(-1), source.flatten()


def moves_wide_rows(x: Tensor, dim: int, index: Tensor, *_: Any) -> bool:
    is_wide = -index.ndim <= dim < index.ndim and index.numel() >= WIDE_ROW * index.shape[dim]
    return is_wide and moves_rows(x, dim, index)


def scatter_add_(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    keep_apart(x, index, source)
    ops.inplace_add(*as_rows(x, dim, index, source))
    return x


def on_a_copy(change: Callable[..., Any], x: Tensor, *others: Any, **options: Any) -> Any:
    return change(ops.tile(x, ()), *others, **options) if x.dtype in NUMBERS else None


REDUCTIONS: dict[str, Any] = {
    "sum": (ops.unsorted_segment_sum, torch.add),
    "mean": (ops.unsorted_segment_sum, torch.add),
    "prod": (ops.unsorted_segment_prod, torch.mul),
    "amax": (ops.unsorted_segment_max, torch.maximum),
    "amin": (ops.unsorted_segment_min, torch.minimum),
}


def scatter_reduce_(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Any:
    if reduce == "sum" and include_self:
        return scatter_add_(x, dim, index, source)
    if reduce not in REDUCTIONS or (reduce == "mean" and x.dtype not in FLOATS):
        raise ValueError("PyTorch decides about this reduction")
    keep_apart(x, index, source)
    table, ids, rows = as_rows(x, dim, index, source)
    over_segments, combine = REDUCTIONS[reduce]
    found = over_segments(rows, ids, len(table))
    ones = ids.new_ones((), dtype=torch.int64).expand(len(ids))
    counts = with_trailing(ops.unsorted_segment_sum(ones, ids, len(table)), table.ndim)
    if include_self:
        combine(found, table, out=found)
    if reduce == "mean":
        found /= counts + include_self
    table.copy_(ops.select(counts > 0, found, table))
    return x


def embedding_dense_backward(
    dy: Tensor, indices: Tensor, count: int, padding: int, scales_by_frequency: bool
) -> Any:
    if scales_by_frequency or dy.dtype not in FLOATS or dy.ndim != indices.ndim + 1:
        return None
    gradient = ops.unsorted_segment_sum(dy, strict(indices), count)
    if 0 <= padding < count:
        gradient[padding] = 0
    return gradient


def largest_operand(condition: int, self: int, other: int) -> int:
    return condition | self | other  # under twice the largest


def selected(self: int, dim: int, index: int) -> int:
    return self // dim * index


def embedded(grad_output: int, indices: int, num_weights: int) -> int:
    return grad_output // indices * (num_weights + indices)


BY_SOURCE = (lambda source: source, has_wide_rows)
BY_INDEX = (lambda index: index, moves_wide_rows)

# Each with the least work on the CPU and on a GPU, which `opsmith bench --accelerate` shows.
TAKEOVERS = [
    Takeover("topk", topk, 2**12, 2**17),
    Takeover("cumsum", partial(scan, ops.cumsum), 2**14, 2**14, suits=is_slow_scan),
    Takeover("cumprod", partial(scan, ops.cumprod), 2**14, 2**14, suits=is_slow_scan),
    Takeover("masked_fill.Scalar", masked_fill, 2**13, 2**22),
    Takeover("masked_fill.Tensor", masked_fill, 2**13, 2**22),
    Takeover("masked_fill_.Scalar", masked_fill_, 2**13, NEVER),
    Takeover("masked_fill_.Tensor", masked_fill_, 2**13, NEVER),
    Takeover("where.self", where, 2**14, 2**24, largest_operand),
    Takeover("logit", logit, 2**14, 2**24),
    Takeover("logit_backward", logit_backward, 2**21, 2**24),
    Takeover("softshrink", softshrink, 2**20, 2**24),
    Takeover("flip", flip, 2**21, 2**23),
    Takeover("repeat", repeat, 2**20, 2**18, lambda self, repeats: self * repeats),
    Takeover("gather", gather, 2**22, 2**23, lambda index: index),
    Takeover("index_select", index_select, 2**22, 2**24, selected),
    Takeover("index_add_", index_add_, 2**20, 2**23, *BY_SOURCE),
    Takeover("index_add", index_add, 2**20, 2**23, *BY_SOURCE),
    Takeover("scatter_add_", scatter_add_, 2**20, 2**25, *BY_INDEX),
    Takeover("scatter_add", partial(on_a_copy, scatter_add_), 2**20, 2**25, *BY_INDEX),
    Takeover("scatter_reduce_.two", scatter_reduce_, 2**22, 2**26, *BY_INDEX),
    Takeover("scatter_reduce.two", partial(on_a_copy, scatter_reduce_), 2**22, 2**26, *BY_INDEX),
    Takeover("embedding_dense_backward", embedding_dense_backward, 2**15, 2**19, embedded),
]
