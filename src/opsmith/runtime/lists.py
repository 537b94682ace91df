"""Python numbers and nested lists, as NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.dtypes import BOOL, INT64, DType, Number


def items_of(value: Any, name: str) -> tuple[list[Number], tuple[int, ...]]:
    """The numbers and the shape. They stay Python's: one dtype could round large integers."""
    ragged = ValueError(f"{name} is a ragged list; its rows must have equal lengths")
    try:
        array = np.array(value, object)
    except (RuntimeError, TypeError) as error:
        raise TypeError(f"{name} is a list that cannot be read ({error}); stack it first") from None
    except ValueError:
        raise ragged from None
    items = array.ravel().tolist()
    if not set(map(type, items)) <= {bool, int, float}:
        items = [item.item() if getattr(item, "ndim", None) == 0 else item for item in items]
        for item in items:
            if isinstance(item, list | tuple) or hasattr(item, "ndim"):
                raise ragged
            if not isinstance(item, int | float):
                verb, kind = "holds" if array.ndim else "is", type(item).__name__
                raise TypeError(f"{name} {verb} a {kind}; it must be an array, or real numbers")
    return items, array.shape


def natural_dtype(items: list[Number]) -> DType:
    """As NumPy would choose: a list of floats loses none of its digits."""
    dtype = dtypes.default_for(items)
    if dtype == INT64 and items:
        return dtypes.unsigned(8) if max(items) >= 2**63 else INT64
    return BOOL if dtype == BOOL else dtypes.FLOAT64


def shared_dtype(data: Mapping[str, Any]) -> DType | None:
    """The dtype that lists of data adopt: that of a typed operand, else one that holds them all."""
    for value in data.values():
        if hasattr(value, "dtype"):
            return value.dtype if value.dtype in dtypes.ALL else None
    return natural_dtype(
        [item for name, value in data.items() for item in items_of(value, name)[0]]
    )


def as_data(value: Any, name: str, dtype: DType | None) -> np.ndarray:
    """Converted as a fill value is. A NumPy scalar keeps its dtype, as a tensor does."""
    if isinstance(value, np.generic):
        return np.array(value, dtypes.as_dtype(value.dtype, f"the dtype of {name}"))
    items, shape = items_of(value, name)
    dtype = natural_dtype(items) if dtype is None else dtype
    return np.array([dtypes.convert(item, dtype, name) for item in items], dtype).reshape(shape)


def as_indices(value: Any, name: str, allowed: tuple[DType, ...]) -> np.ndarray:
    """Integers or a mask. The plan refuses any other dtype that results."""
    items, shape = items_of(value, name)
    dtype = natural_dtype(items) if items else allowed[0]
    low, high = dtypes.limits(dtype)
    for item in (min(items), max(items)) if items and dtype in dtypes.INTEGERS else ():
        if not low <= item <= high:
            raise IndexError(f"{name} holds {item}, out of range for any length; it must fit int64")
    return np.array(items, dtype).reshape(shape)
