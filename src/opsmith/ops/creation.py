"""Maps whose items depend on their own position."""

import math

from opsmith.core import dtypes
from opsmith.core.dtypes import FLOAT64, FLOATS, INT64
from opsmith.core.lang import Block, where
from opsmith.core.view import Constant, View
from opsmith.families.map import Map, Position
from opsmith.families.map.marks import Marks
from opsmith.ops.attributes import number
from opsmith.ops.checks import axis_of, has_shape, non_negative
from opsmith.ops.declaration import (
    Bound,
    Device,
    Indices,
    Int,
    Lowered,
    OptionalDType,
    TensorOrNumber,
    operator,
)
from opsmith.ops.values import converted, shared_dtype


def one_hot_formula(index: Block, position: Block, on: Block, off: Block) -> Block:
    return where(index == position, on, off)


@operator
def one_hot(
    indices: Indices,
    depth: Int,
    on_value: TensorOrNumber = 1.0,
    off_value: TensorOrNumber = 0.0,
    axis: Int = -1,
    *,
    dtype: OptionalDType = None,
) -> Lowered:
    """A new axis of length `depth` that holds `on_value` at each index and `off_value` elsewhere.

    An index outside [0, depth) gives only `off_value`. The dtype is `dtype`, else that of values
    given as tensors or NumPy scalars, else float32, int64 or bool by the Python values.
    """
    non_negative(depth, "depth")
    axis = axis_of(axis, indices.ndim + 1)
    for value in (on_value, off_value):
        if isinstance(value, View):
            has_shape(value, (), "a single value")
    index = indices.splice(axis, axis, [depth])
    out = View.new(index.shape, shared_dtype(on_value, off_value) if dtype is None else dtype)
    on, on_steps = converted(on_value, out.dtype, "on_value")
    off, off_steps = converted(off_value, out.dtype, "off_value")
    operands = (index, Position(axis), on.bits(), off.bits())
    fill = Map(one_hot_formula, out.bits(), operands, widens=True)
    is_last = axis == indices.ndim
    return Lowered(out, *on_steps, *off_steps, Marks(fill, indices) if is_last else fill)


def range_formula(position: Block, start: Block, delta: Block) -> Block:
    return start + position * delta


@operator
def range(
    start: Bound,
    limit: Bound,
    delta: Bound = 1,
    *,
    dtype: OptionalDType = None,
    device: Device = None,
) -> Lowered:
    """The numbers start + i * delta that come before `limit`.

    Floats are computed in float64 and integers exactly. The dtype follows `one_hot`'s rule.
    Python numbers give a NumPy array, or a PyTorch tensor if `device` is named.
    """
    given = {"start": start, "limit": limit, "delta": delta}
    if dtype is None:
        dtype = shared_dtype(start, limit, delta)
        for name, value in given.items():
            is_cut = isinstance(value, float) and dtype not in FLOATS and not value.is_integer()
            if is_cut or getattr(value, "dtype", dtype) != dtype:
                raise TypeError(f"{name} is {value!r}; it must be {dtype}, unless dtype= is given")
    if dtype not in dtypes.NUMBERS:
        raise TypeError(f"dtype is {dtype}; it must be {dtypes.describe(dtypes.NUMBERS)}")
    start, limit, delta = numbers = [number(value, name) for name, value in given.items()]
    for name, value in zip(given, numbers, strict=True):
        if not abs(value) <= dtypes.limits(FLOAT64)[1]:
            raise ValueError(f"{name} is {value}; it must be finite")
    if delta == 0:
        raise ValueError("delta is 0; it must be positive or negative")

    exact = not any(isinstance(value, float) for value in numbers)
    if not exact and math.isinf(float(limit) - start):
        raise ValueError(f"start is {start} and limit is {limit}; their distance must fit float64")
    steps = -((start - limit) // delta) if exact else (float(limit) - start) / delta
    if steps >= 2**63:
        raise MemoryError(f"the range from {start} to {limit} by {delta} has too many items")
    out = View.new([math.ceil(max(steps, 0))], dtype)
    if out.size:
        dtypes.convert(start, dtype, "start")
        dtypes.convert(start + (out.size - 1) * delta, dtype, "the range")
    whole = dtype not in FLOATS and start % 1 == 0 and delta % 1 == 0
    constants = (Constant.of(value, INT64 if whole else FLOAT64) for value in (start, delta))
    return Lowered(out, Map(range_formula, out, (Position(0), *constants)))
