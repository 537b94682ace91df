"""Casts and changes of shape."""

import math
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.dtypes import BOOL, FLOAT32, FLOATS, INT64, DType
from opsmith.core.nested import leaves
from opsmith.graph.glue.libraries import computed, viewed
from opsmith.graph.trace import Tensor, call, literal
from opsmith.ops import copies
from opsmith.ops.checks import axis_of, distinct_axes, non_negative
from opsmith.ops.declaration import Int, Ints, OptionalDType, OptionalInts


def stacked(value: Any, name: str) -> Any:
    """A tuple that holds tensors as one tensor. Anything else as it is."""
    holds_tensors = isinstance(value, tuple) and any(isinstance(v, Tensor) for v in leaves(value))
    return stack(value) if holds_tensors else value


def as_tensor(value: Any, name: str = "x") -> Tensor:
    value = stacked(value, name)
    return value if isinstance(value, Tensor) else literal(value, name)


def category(dtype: DType) -> int:
    return 2 if dtype in FLOATS else int(dtype != BOOL)


def promoted(*operands: Any, to_float: bool = False) -> list[Tensor]:
    """The operands in one dtype: floats beat integers, and a Python number yields to a tensor."""
    numbers = [item for item in operands if type(item) in (bool, int, float)]
    tensors = [item if type(item) in (bool, int, float) else as_tensor(item) for item in operands]
    found = {tensor.dtype for tensor in tensors if isinstance(tensor, Tensor)}
    weak = FLOAT32 if to_float else dtypes.default_for(numbers or [False])
    top = max(map(category, found), default=-1)
    rivals = {dtype for dtype in found if category(dtype) == top}
    if category(weak) > top:
        dtype = weak
    elif top == 2 and len(rivals) > 1:
        dtype = max({*rivals, FLOAT32}, key=lambda dtype: dtype.itemsize)
    else:
        dtype = np.result_type(*rivals)
        if category(dtype) > top:
            raise TypeError(f"no integer dtype holds {' and '.join(sorted(map(str, rivals)))}")
    return [cast(item, dtype) for item in tensors]


def cast(x: Any, dtype: OptionalDType) -> Tensor:
    if type(x) in (bool, int, float):
        x = Tensor.of(x)  # with all its digits
    x = as_tensor(x)
    return x if dtype is None or dtype == x.dtype else computed("Cast", x.shape, dtype, x, dtype)


def several(parts: Any) -> Any:
    if isinstance(parts, Tensor) or not parts:
        raise TypeError("parts must be a list of one tensor or more")
    return parts


def reshape(x: Tensor, shape: Ints) -> Tensor:
    known = math.prod(n for n in shape if n != -1)
    sizes = tuple(x.size // (known or 1) if n == -1 else n for n in shape)
    if min(shape, default=0) < -1 or shape.count(-1) > 1 or math.prod(sizes) != x.size:
        raise ValueError(f"shape {x.shape} cannot be reshaped to {tuple(shape)}")
    return x if sizes == x.shape else viewed("Reshape", sizes, x, sizes)


def flatten(x: Tensor, axis: Int = 1) -> Tensor:
    """A matrix whose rows span the axes before `axis`."""
    if abs(axis) > max(x.ndim, 1):
        raise ValueError(f"axis is {axis}; for rank {x.ndim} it must lie in [{-x.ndim}, {x.ndim}]")
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def expand_dims(x: Tensor, axis: Ints) -> Tensor:
    rank, sizes = x.ndim + len(axis), iter(x.shape)
    new = distinct_axes(axis, rank, "axis")
    return reshape(x, [1 if i in new else next(sizes) for i in range(rank)])


def squeeze(x: Tensor, axis: OptionalInts = None) -> Tensor:
    ones = [i for i, n in enumerate(x.shape) if n == 1]
    gone = distinct_axes(axis or ones, x.ndim, "axis")
    if not set(gone) <= set(ones):
        raise ValueError(f"axis is {axis}; in shape {x.shape} each must have length 1")
    return reshape(x, [n for i, n in enumerate(x.shape) if i not in gone])


def transpose(x: Tensor, perm: OptionalInts = None) -> Tensor:
    order = distinct_axes(range(x.ndim)[::-1] if perm is None else perm, x.ndim, "perm")
    if len(order) != x.ndim:
        raise ValueError(f"perm is {perm}; it needs one entry per axis of {x.shape}")
    return viewed("Transpose", [x.shape[i] for i in order], x, order)


def broadcast_to(x: Tensor, shape: Ints) -> Tensor:
    """`x` and `shape` broadcast together. A length of -1 keeps that of `x`."""
    sizes = np.broadcast_shapes(x.shape, [1 if n == -1 else n for n in shape])
    return x if sizes == x.shape else viewed("BroadcastTo", sizes, x, sizes)


def fill(shape: Ints, value: Tensor) -> Tensor:
    non_negative(tuple(shape), "shape")
    return broadcast_to(reshape(value, ()), shape)


def concat(parts: Any, axis: Int = 0) -> Tensor:
    first, *_ = tensors = promoted(*several(parts))
    axis = axis_of(axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    if len({(t.ndim, t.shape[:axis], t.shape[axis + 1 :]) for t in tensors}) > 1:
        raise ValueError(f"the shapes {[t.shape for t in tensors]} may differ only on axis {axis}")
    shape = (*before, sum(tensor.shape[axis] for tensor in tensors), *after)
    return computed("Concat", shape, first.dtype, axis, *tensors)


def stack(parts: Any, axis: Int = 0) -> Tensor:
    return concat([expand_dims(part, (axis,)) for part in promoted(*several(parts))], axis)


def split(x: Tensor, sizes: Ints, axis: Int = 0) -> tuple[Tensor, ...]:
    length = x.shape[axis_of(axis, x.ndim)]
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise ValueError(f"the parts have lengths {list(sizes)}; they must add up to {length}")
    ends = np.cumsum(sizes).tolist()
    return tuple(
        call(copies.strided_slice_v2, x, (end - size,), (end,), (axis,))
        for size, end in zip(sizes, ends, strict=True)
    )


def shape_of(x: Tensor, start: Int = 0, end: Int = 2**63) -> Tensor:
    return Tensor.of(x.shape[start:end], INT64)


def identity(x: Any) -> Any:
    return x
