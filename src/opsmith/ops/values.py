"""Numbers and tensors that an operator stores into a result of some dtype."""

import math
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.dtypes import BOOL, FLOATS, DType, Number
from opsmith.core.lang import Block, identity
from opsmith.core.view import Constant, View
from opsmith.families.map import Check, Map
from opsmith.families.shared.launch import Guard
from opsmith.ops.attributes import number


def shared_dtype(*values: Any) -> DType:
    """The dtype of the tensors and NumPy scalars among `values`, else the Python numbers'."""
    for value in values:
        if isinstance(value, View | np.generic):
            return dtypes.as_dtype(value.dtype)
    return dtypes.default_for(list(values))


def is_nonzero(x: Block) -> Block:
    return x != 0


def misses_integers(x: Block, low: Block, high: Block) -> Block:
    return (x < low) | (x > high) | (x != x)


def overflows_floats(x: Block, low: Block, high: Block) -> Block:
    return ((x < low) | (x > high)) & (x - x == 0)


def converted(value: Any, dtype: DType, name: str) -> tuple[View | Constant, list[Map]]:
    """`value` as `dtype` by the rules of `dtypes.convert`, and the steps that make it so."""
    if not isinstance(value, View):
        return Constant.of(dtypes.convert(number(value, name), dtype, name), dtype), []
    if value.dtype == dtype:
        return value, []
    out = View.new(value.shape, dtype)
    if BOOL in (dtype, value.dtype):
        return out, [Map(is_nonzero, out, (value,), widens=True)]

    source = dtypes.computed_in(value.dtype)

    def error(bits: int, _: int) -> Exception:
        found = np.int64(bits).astype(dtypes.unsigned(source.itemsize)).view(source).item()
        return dtypes.out_of_range(name, found, dtype)

    check = Check(
        overflows_floats if dtype in FLOATS else misses_integers,
        tuple(Constant.of(bound, dtypes.widest(source)) for bound in fitting_range(source, dtype)),
        Guard(name, dtypes.misfit(dtype), error),
    )
    return out, [Map(identity, out, (value,), check, widens=True)]


def fitting_range(source: DType, dtype: DType) -> tuple[Number, Number]:
    """The lowest and the highest `source` value that converts to `dtype`."""
    own_low, own_high = dtypes.limits(source)
    low, high = dtypes.limits(dtype)
    if source in FLOATS and dtype not in FLOATS:
        # Fractions truncate, so everything short of the next integer fits.
        low, high = (last_before(int(low) - 1, source), last_before(int(high) + 1, source))
    return max(low, own_low), min(high, own_high)


def last_before(bound: int, dtype: DType) -> float:
    """The float nearest to `bound` that is strictly closer to zero."""
    nearest = dtype.type(bound)
    if math.fabs(nearest) < abs(bound):
        return float(nearest)
    return float(np.nextafter(nearest, dtype.type(0)))
