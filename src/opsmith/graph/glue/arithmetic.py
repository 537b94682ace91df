"""Arithmetic item by item, reductions and matrix products."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.dtypes import BOOL, FLOAT64, FLOATS, INT64, INTEGERS
from opsmith.graph.glue import libraries
from opsmith.graph.glue.libraries import PREDICATES, computed
from opsmith.graph.glue.shapes import as_tensor, broadcast_to, cast, promoted, several, transpose
from opsmith.graph.trace import Tensor
from opsmith.ops.checks import axis_of, distinct_axes
from opsmith.ops.declaration import Flag, Int, OptionalInts

# For these an integer may wrap before the operation, as the result would after it.
WRAPPING = ("Add", "Sub", "Mul", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
# The arithmetic that both libraries do on truth values, and that gives truth values.
ON_BOOLS = ("Add", "Mul", "Maximum", "Minimum", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
SMALL_INTEGER = 256  # up to here every float dtype holds every integer


def elementwise(name: str, *operands: Any) -> Tensor:
    tensors = promoted(*operands, to_float=name in libraries.FRACTIONAL)
    dtype = tensors[0].dtype
    if dtype == BOOL and name in libraries.ARITHMETIC and name not in ON_BOOLS:
        raise TypeError(f"{name} takes numbers, not bool")
    if dtype in INTEGERS and name not in WRAPPING:
        low, high = dtypes.limits(dtype)
        for number in (n for n in operands if type(n) is int and not low <= n <= high):
            if name not in PREDICATES or dtype.itemsize == 8:
                raise ValueError(f"{number} does not fit {dtype}; it must lie in [{low}, {high}]")
            return elementwise(name, *(n if type(n) is int else cast(n, INT64) for n in operands))
    if name in libraries.ROUNDING and dtype not in FLOATS:
        return tensors[0]
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    is_guarded = f"Guarded{name}" in libraries.GUARDED and dtype in INTEGERS
    if is_guarded and not lies_in(tensors[1], 1, math.inf):
        name = f"Guarded{name}"
    return computed(name, shape, BOOL if name in PREDICATES else dtype, *tensors)


def power(x: Any, y: Any) -> Tensor:
    """An integer exponent keeps its digits, and so its parity, beside a float base."""
    exponent = Tensor.of(y) if type(y) is int and abs(y) < 2**63 else y
    is_whole = isinstance(exponent, Tensor) and exponent.dtype in INTEGERS
    if not is_whole or lies_in(exponent, -SMALL_INTEGER, SMALL_INTEGER):
        return elementwise("Pow", x, y)
    dtype = promoted(x, y)[0].dtype
    if dtype not in FLOATS:
        return elementwise("Pow", x, y)
    base, real = cast(x, FLOAT64), cast(exponent, FLOAT64)
    result = elementwise("Pow", base, real)
    if exponent.dtype.itemsize == 8:  # beyond 2**53 the cast has made it even
        parity = elementwise("BitwiseAnd", cast(exponent, INT64), 1)
        lost = elementwise("Sub", parity, elementwise("FloorMod", real, 2))
        # To the power of 1 or -1 the base grows or shrinks with the rest, and gives its sign.
        lost = elementwise("Mul", lost, elementwise("Sign", real))
        result = elementwise("Mul", result, elementwise("Pow", base, lost))
    return cast(result, dtype)


def lies_in(x: Tensor, low: float, high: float) -> bool:
    """Whether it is a constant between those bounds."""
    return x.data is not None and bool(np.all((low <= x.data) & (x.data <= high)))


def times(x: Any, factor: float) -> Any:
    return x if factor == 1 else elementwise("Mul", x, factor)


def truncate_div(x: Any, y: Any) -> Tensor:
    x, y = promoted(x, y)
    if x.dtype in FLOATS:
        return elementwise("Trunc", elementwise("Div", x, y))
    return elementwise("FloorDiv", elementwise("Sub", x, elementwise("TruncateMod", x, y)), y)


def real_div(x: Any, y: Any) -> Tensor:
    """Division that keeps the dtype, so that integers round toward zero."""
    x, y = promoted(x, y)
    return elementwise("Div", x, y) if x.dtype in FLOATS else truncate_div(x, y)


def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else elementwise("Maximum", x, min)
    return x if max is None else elementwise("Minimum", x, max)


def relu(x: Tensor) -> Tensor:
    return clip(x, 0)


def joined(name: str) -> Callable[..., Tensor]:
    def join(parts: Any) -> Tensor:
        return as_tensor(functools.reduce(functools.partial(elementwise, name), several(parts)))

    return join


def reduce(name: str, x: Tensor, axis: OptionalInts = None, keep_dims: Flag = False) -> Tensor:
    """No axes at all means every axis."""
    if not x.ndim:
        return x
    axes = tuple(distinct_axes(axis or range(x.ndim), x.ndim, "axis"))
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keep_dims or i not in axes]
    count = math.prod(x.shape[i] for i in axes)
    if name == "ReduceMean" and (x.dtype not in FLOATS or not count):
        total = reduce("ReduceSum", x if x.dtype in FLOATS else cast(x, INT64), axes, keep_dims)
        return cast(real_div(total, count), x.dtype)
    if name in ("ReduceMax", "ReduceMin") and not count:
        ends = (-math.inf, math.inf) if x.dtype in FLOATS else dtypes.limits(x.dtype)
        return broadcast_to(Tensor.of(ends[name == "ReduceMin"], x.dtype), shape)
    return computed(name, shape, x.dtype, x, axes, keep_dims)


def arg_extreme(name: str, x: Tensor, axis: Int = 0, keep_dims: Flag = False) -> Tensor:
    x = cast(x, dtypes.UINT8) if x.dtype == BOOL else x  # PyTorch does not order truth values
    axis = axis_of(axis, x.ndim)
    shape = (*x.shape[:axis], *[1] * keep_dims, *x.shape[axis + 1 :])
    return computed(name, shape, INT64, x, axis, keep_dims)


def softmax(name: str, x: Tensor, axis: Int = -1) -> Tensor:
    (x,) = promoted(x, to_float=True)
    return computed(name, x.shape, x.dtype, x, axis_of(axis, x.ndim))


def matmul(a: Tensor, b: Tensor, transpose_a: Flag = False, transpose_b: Flag = False) -> Tensor:
    a, b = (
        transpose(x, (*range(x.ndim - 2), -1, -2)) if wanted else x
        for x, wanted in zip(promoted(a, b), (transpose_a, transpose_b), strict=True)
    )
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} do not multiply as matrices")
    if a.dtype == BOOL:  # PyTorch has no such product. No rounding turns a count into zero.
        return cast(matmul(cast(a, dtypes.FLOAT32), cast(b, dtypes.FLOAT32)), BOOL)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return computed("MatMul", (*batch, *a.shape[-2:-1], *b.shape[1:][-1:]), a.dtype, a, b)
