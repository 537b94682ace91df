"""Turns arguments as people pass them into plain arrays, numbers and attributes on one device."""

import math
import operator
from array import array as PythonArray
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opsmith.core.spec import MAX_RANK
from opsmith.ops import attributes
from opsmith.ops.declaration import Declaration, Role
from opsmith.runtime import devices, lists
from opsmith.runtime.arrays import NUMPY, dlpack, kind_of, torch_kind
from opsmith.runtime.arrays.kind import Kind, OwnKind

# A subscript can drop every axis, add as many new ones, and have an ellipsis.
MOST_ENTRIES = 2 * MAX_RANK + 1
PLAIN_VALUES = frozenset([bool, int, float, type(None)])


class Call(NamedTuple):
    arguments: dict[str, Any]
    device: str
    kind: OwnKind  # of the results, as they are allocated
    model: Any  # an array of the other library that the results go back to, if any
    has_lists: bool  # whether indices came from Python


def kind_for(array: Any) -> Kind:
    kind = kind_of(array)
    assert kind is not None
    return kind


def is_foreign(value: Any) -> bool:
    """Whether it is an array of another library, which results can go back to."""
    return kind_of(value) is None and dlpack.is_producer(value)


def adopt(declaration: Declaration[Any], given: Mapping[str, Any]) -> Call:
    arguments = dict(given)
    for name in declaration.attributes:
        arguments[name] = host_value(given[name], name)

    # Data comes first, since the results follow the first tensor.
    names = sorted(declaration.operands, key=lambda name: name not in declaration.data)
    tensors = {name: array for name in names if (array := as_array(given[name], name)) is not None}
    specs = {name: kind_for(array).spec(array) for name, array in tensors.items()}
    if declaration.mutated and declaration.mutated not in tensors:
        found = type(given[declaration.mutated]).__name__
        raise TypeError(
            f"{declaration.mutated} is a {found}; to change in place it must be an array"
        )

    def is_number(name: str) -> bool:
        return declaration.operands[name].takes_number and not specs[name].shape

    placed = [name for name in tensors if not (is_number(name) and specs[name].device == "cpu")]
    lead = next(iter(placed or tensors), None)
    device = specs[lead].device if lead else "cpu"
    is_numpy = lead is None or kind_of(tensors[lead]) is NUMPY
    model = given[lead] if lead and is_foreign(given[lead]) else None
    if chosen := devices.canonical(arguments.get("device")):
        device, is_numpy, model = chosen, False, None
    elif "device" in arguments and not is_numpy:
        arguments["device"] = device  # the tensors that chose it are about to become numbers
    kind = NUMPY if is_numpy else torch_kind()

    for name, array in tensors.items():
        if declaration.operands[name].role is Role.BOUND or (
            name not in placed and device != "cpu"
        ):
            if specs[name].shape:
                raise ValueError(f"{name} has shape {specs[name].shape}; it must be one number")
            array = on_host(given[name], array)[()]
        elif specs[name].device != device:
            raise ValueError(
                f"{name} is on {specs[name].device}; it must be on {device}, like {lead}"
            )
        arguments[name] = array

    has_lists = False
    for name, value in lists.converted(declaration, given, specs).items():
        is_array = isinstance(value, np.ndarray)
        arguments[name] = kind.from_numpy(value, device) if is_array else value
        has_lists |= declaration.operands[name].role is Role.INDEX
    return Call(arguments, device, kind, model, has_lists)


def as_array(value: Any, name: str) -> Any:
    """`value` as kernels can read it, or None if it is no array."""
    if type(value) is list or type(value) in PLAIN_VALUES:
        return None
    if kind := kind_of(value):
        return kind.readable(value, name)
    if dlpack.is_producer(value):
        return dlpack.borrow(value, name)
    is_buffer = isinstance(value, PythonArray | bytearray | memoryview)
    if not is_buffer and (isinstance(value, np.generic) or not hasattr(value, "__array__")):
        return None
    array = NUMPY.readable(plain := np.asanyarray(value), name)
    if is_buffer and array is plain:
        return array
    return np.broadcast_to(array, array.shape)  # read-only: a change to a copy would be lost


def on_host(given: Any, array: Any) -> np.ndarray:
    kind = kind_of(array)
    if isinstance(kind, OwnKind):
        return kind.to_numpy(array)
    return torch_kind().to_numpy(devices.torch_module().from_dlpack(given))


def host_value(value: Any, name: str, is_entry: bool = False) -> Any:
    """An attribute with its arrays read into Python numbers, and its sequences as tuples."""
    if type(value) in PLAIN_VALUES:
        return value
    if not isinstance(value, type | np.generic) and (array := as_array(value, name)) is not None:
        check_length(math.prod(getattr(array, "spec", array).shape), name)
        found = on_host(value, array)
        value = list(found) if found.ndim else found[()]
    if isinstance(value, list | tuple | range):
        if is_entry:
            raise TypeError(f"{name} is nested; it must be a number or a flat list of integers")
        check_length(len(value), name)
        return tuple(host_value(item, name, is_entry=True) for item in value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int | float | np.generic):
        plain = attributes.plain(value)
        return lists.as_number(plain, name) if isinstance(plain, int | float) else value
    if hasattr(type(value), "__index__"):
        return operator.index(value)
    if value.__hash__ is None:
        raise TypeError(f"{name} is a {type(value).__name__}; it must be a number or a list")
    return value


def check_length(length: int, name: str) -> None:
    if length > MOST_ENTRIES:
        raise ValueError(f"{name} has {length} entries, but a tensor has at most {MAX_RANK} axes")
