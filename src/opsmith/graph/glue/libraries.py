"""Each function of the glue in NumPy and in PyTorch, made to agree where the two differ."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.core.dtypes import FLOAT32, HALVES, DType
from opsmith.graph.trace import Glue, Tensor, record
from opsmith.runtime.devices import torch_module

Pairs = dict[str, tuple[Any, Any]]  # by name, the function in NumPy and in PyTorch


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


def torch_divisor(y: Any) -> Any:
    """1 in place of 0, and of the -1 that would overflow with the least integer."""
    return y.masked_fill((y == 0) | (y == -1) if y.dtype.is_signed else y == 0, 1)


def torch_floor_div(x: Any, y: Any) -> Any:
    divisor = torch_divisor(y)
    return x // divisor * y.where(divisor != y, 1)


def numpy_integer_power(x: Any, y: Any) -> Any:
    """NumPy refuses a negative power. As in PyTorch, it is 0 unless `x` is 1 or -1."""
    return np.power(x, np.where(y < 0, y & 1, y)) * ((y >= 0) | (abs(x) == 1))


def alike(names: str) -> Pairs:
    """Those that both libraries spell as we do, such as bitwise_and for BitwiseAnd."""
    spelled = {name: re.sub("(?<=Bitwise|Logical)", "_", name).lower() for name in names.split()}
    return {name: (getattr(np, own), own) for name, own in spelled.items()}


# Item by item. The result has the operands' common dtype; for FRACTIONAL, a float one.
ARITHMETIC: Pairs = {
    **alike("Add Pow Maximum Minimum BitwiseAnd BitwiseOr BitwiseXor Abs Square"),
    "Sub": (np.subtract, "sub"),
    "Mul": (np.multiply, "mul"),
    "FloorDiv": (np.floor_divide, "floor_divide"),
    "FloorMod": (np.remainder, "remainder"),
    "TruncateMod": (np.fmod, "fmod"),
    "Neg": (np.negative, "neg"),
    "Sign": (np.sign, torch_sign),
}
ROUNDING: Pairs = {**alike("Floor Ceil Trunc"), "Round": (np.rint, "round")}
FRACTIONAL: Pairs = {
    **alike("Reciprocal Sqrt Exp Expm1 Log Log1p Sin Cos Tanh"),
    "Div": (np.divide, "div"),
    "Rsqrt": (widened(lambda x: 1 / np.sqrt(x)), "rsqrt"),
    "Sigmoid": (widened(lambda x: 1 / (1 + np.exp(-x))), "sigmoid"),
    "Erf": (numpy_erf, "erf"),
}
PREDICATES: Pairs = {
    **alike("LogicalAnd LogicalOr LogicalXor LogicalNot IsNan IsInf IsFinite"),
    "Equal": (np.equal, "eq"),
    "NotEqual": (np.not_equal, "ne"),
    "Less": (np.less, "lt"),
    "LessEqual": (np.less_equal, "le"),
    "Greater": (np.greater, "gt"),
    "GreaterEqual": (np.greater_equal, "ge"),
}
ELEMENTWISE = ARITHMETIC | ROUNDING | FRACTIONAL | PREDICATES
# For integers, unless the second operand is a positive constant. Division by zero gives 0, since
# on a GPU an error would mean waiting for the device.
GUARDED: Pairs = {
    "GuardedFloorDiv": (lambda x, y: x // y, torch_floor_div),
    "GuardedFloorMod": (lambda x, y: x % y, lambda x, y: x % torch_divisor(y)),
    "GuardedTruncateMod": (lambda x, y: np.fmod(x, y), lambda x, y: x.fmod(torch_divisor(y))),
    "GuardedPow": (numpy_integer_power, "pow"),
}
# Of (x, axes, keep_dims).
REDUCTIONS: Pairs = {
    "ReduceSum": (
        widened(lambda x, axes, keep: x.sum(axes, x.dtype, None, keep)),
        lambda x, axes, keep: x.sum(axes, keep, dtype=x.dtype),
    ),
    "ReduceProd": (widened(lambda x, axes, keep: x.prod(axes, x.dtype, None, keep)), torch_prod),
    "ReduceMean": (widened(lambda x, axes, keep: x.mean(axes, None, None, keep)), "mean"),
    "ReduceMax": (lambda x, axes, keep: x.max(axes, None, keep), "amax"),
    "ReduceMin": (lambda x, axes, keep: x.min(axes, None, keep), "amin"),
}
OTHERS: Pairs = {
    "ArgMax": (lambda x, axis, keep: x.argmax(axis, keepdims=keep), "argmax"),
    "ArgMin": (lambda x, axis, keep: x.argmin(axis, keepdims=keep), "argmin"),
    "Softmax": (widened(numpy_softmax), "softmax"),
    "LogSoftmax": (widened(numpy_log_softmax), "log_softmax"),
    "MatMul": (widened(lambda a, b: a @ b.astype(a.dtype, copy=False)), "matmul"),
    "Cast": (np.ndarray.astype, lambda x, dtype: x.to(dtype)),
    "Concat": (
        lambda axis, *parts: np.concatenate(parts, axis),
        lambda axis, *parts: torch_module().cat(parts, axis),
    ),
    "Reshape": (np.ndarray.reshape, "reshape"),
    "Transpose": (np.ndarray.transpose, "permute"),
    "BroadcastTo": (np.broadcast_to, "broadcast_to"),
}
TABLE = {
    name: Glue(name, *pair) for name, pair in (ELEMENTWISE | GUARDED | REDUCTIONS | OTHERS).items()
}


def computed(name: str, shape: Any, dtype: DType, *operands: Any) -> Tensor:
    result: Tensor = record(TABLE[name], operands, Tensor(tuple(shape), dtype, is_fresh=True))
    return result


def viewed(name: str, shape: Any, x: Tensor, argument: Any) -> Tensor:
    is_broadcast = x.is_broadcast or name == "BroadcastTo"
    view = Tensor(tuple(shape), x.dtype, base=x.base or x, is_broadcast=is_broadcast)
    result: Tensor = record(TABLE[name], (x, tuple(argument)), view)
    return result
