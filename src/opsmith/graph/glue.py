"""The arithmetic and reshaping between our operators, which the array's own library does.

The tables give each function in NumPy and in PyTorch. The functions below them trace a call: they
settle its dtypes and axes, so that both libraries give the same shape and dtype.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.dtypes import BOOL, FLOAT32, FLOATS, HALVES, INT64, DType
from opsmith.graph.trace import Glue, Tensor, call, leaves, literal, record
from opsmith.ops import copies
from opsmith.ops.checks import axis_of, distinct_axes, non_negative
from opsmith.ops.declaration import Flag, Int, Ints, OptionalDType, OptionalInts


def widened(compute: Callable[..., Any]) -> Callable[..., Any]:
    """A NumPy function that computes half types in float32, as PyTorch's do."""

    def run(x: Any, *others: Any) -> Any:
        if x.dtype not in HALVES:
            return compute(x, *others)
        return compute(x.astype(FLOAT32), *others).astype(x.dtype)

    return run


def numpy_softmax(x: Any, axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    powers /= powers.sum(axis, keepdims=True)
    return powers


def numpy_log_softmax(x: Any, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def numpy_erf(x: Any) -> Any:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).astype(x.dtype).reshape(x.shape)


def torch_prod(x: Any, axes: Any, keep: bool) -> Any:
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, keep, dtype=x.dtype)
    return x


def torch_sign(x: Any, out: Any = None) -> Any:
    """PyTorch's own gives 0 for NaN."""
    return x.sign().where(x == x, x)


def torch_concat(axis: int, *parts: Any) -> Any:
    import torch

    return torch.cat(parts, axis)


# Item by item. The result has the operands' common dtype; for FRACTIONAL, a float one.
ARITHMETIC: dict[str, tuple[Any, Any]] = {
    "Add": (np.add, "add"),
    "Sub": (np.subtract, "sub"),
    "Mul": (np.multiply, "mul"),
    "Pow": (np.power, "pow"),
    "FloorDiv": (np.floor_divide, "floor_divide"),
    "FloorMod": (np.remainder, "remainder"),
    "TruncateMod": (np.fmod, "fmod"),
    "Maximum": (np.maximum, "maximum"),
    "Minimum": (np.minimum, "minimum"),
    "BitwiseAnd": (np.bitwise_and, "bitwise_and"),
    "BitwiseOr": (np.bitwise_or, "bitwise_or"),
    "BitwiseXor": (np.bitwise_xor, "bitwise_xor"),
    "Neg": (np.negative, "neg"),
    "Abs": (np.absolute, "abs"),
    "Sign": (np.sign, torch_sign),
    "Square": (np.square, "square"),
}
ROUNDING = {
    "Floor": (np.floor, "floor"),
    "Ceil": (np.ceil, "ceil"),
    "Round": (np.rint, "round"),
    "Trunc": (np.trunc, "trunc"),
}
FRACTIONAL: dict[str, tuple[Any, Any]] = {
    "Div": (np.divide, "div"),
    "Reciprocal": (np.reciprocal, "reciprocal"),
    "Sqrt": (np.sqrt, "sqrt"),
    "Rsqrt": (widened(lambda x: 1 / np.sqrt(x)), "rsqrt"),
    "Exp": (np.exp, "exp"),
    "Expm1": (np.expm1, "expm1"),
    "Log": (np.log, "log"),
    "Log1p": (np.log1p, "log1p"),
    "Sin": (np.sin, "sin"),
    "Cos": (np.cos, "cos"),
    "Tanh": (np.tanh, "tanh"),
    "Sigmoid": (widened(lambda x: 1 / (1 + np.exp(-x))), "sigmoid"),
    "Erf": (numpy_erf, "erf"),
}
PREDICATES: dict[str, tuple[Any, Any]] = {
    "Equal": (np.equal, "eq"),
    "NotEqual": (np.not_equal, "ne"),
    "Less": (np.less, "lt"),
    "LessEqual": (np.less_equal, "le"),
    "Greater": (np.greater, "gt"),
    "GreaterEqual": (np.greater_equal, "ge"),
    "LogicalAnd": (np.logical_and, "logical_and"),
    "LogicalOr": (np.logical_or, "logical_or"),
    "LogicalXor": (np.logical_xor, "logical_xor"),
    "LogicalNot": (np.logical_not, "logical_not"),
    "IsNan": (np.isnan, "isnan"),
    "IsInf": (np.isinf, "isinf"),
    "IsFinite": (np.isfinite, "isfinite"),
}
ELEMENTWISE = ARITHMETIC | ROUNDING | FRACTIONAL | PREDICATES
# For these an integer may wrap before the operation, as the result would after it.
WRAPPING = ("Add", "Sub", "Mul", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
# The arithmetic that both libraries do on truth values, and that gives truth values.
ON_BOOLS = ("Add", "Mul", "Maximum", "Minimum", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
# Of (x, axes, keep_dims).
REDUCTIONS: dict[str, tuple[Any, Any]] = {
    "ReduceSum": (
        widened(lambda x, axes, keep: x.sum(axes, x.dtype, None, keep)),
        lambda x, axes, keep: x.sum(axes, keep, dtype=x.dtype),
    ),
    "ReduceProd": (widened(lambda x, axes, keep: x.prod(axes, x.dtype, None, keep)), torch_prod),
    "ReduceMean": (widened(lambda x, axes, keep: x.mean(axes, None, None, keep)), "mean"),
    "ReduceMax": (lambda x, axes, keep: x.max(axes, None, keep), "amax"),
    "ReduceMin": (lambda x, axes, keep: x.min(axes, None, keep), "amin"),
}
OTHERS: dict[str, tuple[Any, Any]] = {
    "ArgMax": (lambda x, axis, keep: x.argmax(axis, keepdims=keep), "argmax"),
    "ArgMin": (lambda x, axis, keep: x.argmin(axis, keepdims=keep), "argmin"),
    "Softmax": (widened(numpy_softmax), "softmax"),
    "LogSoftmax": (widened(numpy_log_softmax), "log_softmax"),
    "MatMul": (widened(lambda a, b: a @ b.astype(a.dtype, copy=False)), "matmul"),
    "Cast": (np.ndarray.astype, lambda x, dtype: x.to(dtype)),
    "Concat": (lambda axis, *parts: np.concatenate(parts, axis), torch_concat),
    "Reshape": (np.ndarray.reshape, "reshape"),
    "Transpose": (np.ndarray.transpose, "permute"),
    "BroadcastTo": (np.broadcast_to, "broadcast_to"),
}
TABLE = {name: Glue(name, *pair) for name, pair in (ELEMENTWISE | REDUCTIONS | OTHERS).items()}


def computed(name: str, shape: Any, dtype: DType, *operands: Any) -> Tensor:
    result: Tensor = record(TABLE[name], operands, Tensor(tuple(shape), dtype, is_fresh=True))
    return result


def viewed(name: str, shape: Any, x: Tensor, argument: Any) -> Tensor:
    is_broadcast = x.is_broadcast or name == "BroadcastTo"
    view = Tensor(tuple(shape), x.dtype, base=x.base or x, is_broadcast=is_broadcast)
    result: Tensor = record(TABLE[name], (x, tuple(argument)), view)
    return result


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


def elementwise(name: str, *operands: Any) -> Tensor:
    tensors = promoted(*operands, to_float=name in FRACTIONAL)
    dtype = tensors[0].dtype
    if dtype == BOOL and name in ARITHMETIC and name not in ON_BOOLS:
        raise TypeError(f"{name} takes numbers, not bool")
    if category(dtype) == 1 and name not in WRAPPING:
        low, high = dtypes.limits(dtype)
        for number in (n for n in operands if type(n) is int and not low <= n <= high):
            if name not in PREDICATES or dtype.itemsize == 8:
                raise ValueError(f"{number} does not fit {dtype}; it must lie in [{low}, {high}]")
            return elementwise(name, *(n if type(n) is int else cast(n, INT64) for n in operands))
    if name in ROUNDING and dtype not in FLOATS:
        return tensors[0]
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return computed(name, shape, BOOL if name in PREDICATES else dtype, *tensors)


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


def several(parts: Any) -> Any:
    if isinstance(parts, Tensor) or not parts:
        raise TypeError("parts must be a list of one tensor or more")
    return parts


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
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return computed("MatMul", (*batch, *a.shape[-2:-1], *b.shape[1:][-1:]), a.dtype, a, b)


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
    if {(t.ndim, t.shape[:axis], t.shape[axis + 1 :]) for t in tensors} != {
        (first.ndim, before, after)
    }:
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
