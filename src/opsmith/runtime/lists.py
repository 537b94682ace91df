"""Python numbers and nested lists, as NumPy arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opsmith.core import dtypes
from opsmith.core.dtypes import BOOL, INT64, DType, Number
from opsmith.ops import attributes
from opsmith.ops.declaration import Declaration, Role
from opsmith.runtime.arrays.ndarray import refuse_masked


class Parsed(NamedTuple):
    items: list[Number]  # they stay Python's: one dtype could round large integers
    shape: tuple[int, ...]


def items_of(value: Any, name: str) -> Parsed:
    if isinstance(value, Parsed):
        return value
    ragged = ValueError(f"{name} is a ragged list; its rows must have equal lengths")
    try:
        array = np.array(value, object)
    except (RuntimeError, TypeError) as error:
        raise TypeError(f"{name} is a list that cannot be read ({error}); stack it first") from None
    except ValueError:
        raise ragged from None
    level = [value]
    for _ in range(array.ndim - 1):
        level = [row for rows in level if isinstance(rows, list | tuple) for row in rows]
        refuse_masked(level, f"{name} holds")
    items = array.ravel().tolist()
    if not set(map(type, items)) <= {bool, int, float}:
        refuse_masked(items, f"{name} holds")
        items = [item.item() if getattr(item, "ndim", None) == 0 else item for item in items]
        for item in items:
            if array.ndim and (isinstance(item, list | tuple) or hasattr(item, "ndim")):
                raise ragged
            if not isinstance(item, int | float):
                verb, kind = "holds" if array.ndim else "is", type(item).__name__
                raise TypeError(
                    f"{name} {verb} a {kind}; it must be a dense array, or real numbers"
                )
    return Parsed(items, array.shape)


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
    low, high = dtypes.limits(dtype)
    items = [
        item
        if type(item) is type(low) and low <= item <= high
        else dtypes.convert(item, dtype, name)
        for item in items
    ]
    return np.array(items, dtype).reshape(shape)


def as_indices(value: Any, name: str, allowed: tuple[DType, ...]) -> np.ndarray:
    """Integers or a mask. The plan refuses any other dtype that results."""
    items, shape = items_of(value, name)
    dtype = natural_dtype(items) if items else allowed[0]
    low, high = dtypes.limits(dtype)
    for item in (min(items), max(items)) if items and dtype in dtypes.INTEGERS else ():
        if not low <= item <= high:
            raise IndexError(f"{name} holds {item}, out of range for any length; it must fit int64")
    return np.array(items, dtype).reshape(shape)


def as_number(value: Any, name: str) -> Any:
    """A number of exactly a built-in type, or of a NumPy type that we support."""
    if isinstance(value, np.generic):
        return dtypes.as_dtype(value.dtype, f"the dtype of {name}").type(value)
    return next(kind(value) for kind in (bool, int, float) if isinstance(value, kind))


def converted(
    declaration: Declaration[Any], given: Mapping[str, Any], typed: Mapping[str, Any]
) -> dict[str, Any]:
    """The operands that are not `typed`, as ndarrays or, where the operator takes one, numbers."""
    loose = {name: given[name] for name in declaration.operands if name not in typed}
    data: dict[str, Any] = {}
    if not loose.keys().isdisjoint(declaration.data):
        data = {name: typed.get(name, loose.get(name)) for name in declaration.data}
        data |= {name: items_of(v, name) for name, v in data.items() if not hasattr(v, "dtype")}
    shared = shared_dtype(data) if data else None
    for name, value in loose.items():
        operand = declaration.operands[name]
        if operand.takes_number and isinstance(value, int | float | np.generic):
            loose[name] = as_number(value, name)
        elif operand.role is Role.BOUND:
            attributes.number(value, name)  # which refuses it
        elif operand.role is Role.INDEX:
            loose[name] = as_indices(value, name, operand.dtypes)
        else:
            loose[name] = as_data(data.get(name, value), name, shared)
    return loose
