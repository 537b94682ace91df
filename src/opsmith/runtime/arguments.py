"""Turns arguments as people pass them into plain arrays, numbers and attributes on one device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.dtypes import DType
from opsmith.ops import attributes
from opsmith.ops.declaration import Declaration, Role
from opsmith.runtime import devices
from opsmith.runtime.arrays import NUMPY, dlpack, kind_of, torch_kind
from opsmith.runtime.arrays.kind import Kind, OwnKind


@dataclass(frozen=True)
class Call:
    arguments: dict[str, Any]
    device: str
    kind: OwnKind  # of the results, as they are allocated
    model: Any  # an array of the other library that the results go back to, if any


def kind_for(array: Any) -> Kind:
    kind = kind_of(array)
    assert kind is not None
    return kind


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
    model = given[lead] if lead and kind_of(given[lead]) is None else None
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

    loose = [name for name in names if name not in tensors]
    shared = shared_dtype(declaration, given, {name: spec.dtype for name, spec in specs.items()})
    for name in loose:
        operand, value = declaration.operands[name], given[name]
        if operand.takes_number and isinstance(value, int | float | np.generic):
            arguments[name] = as_number(value, name)
        elif operand.role is Role.BOUND:
            attributes.number(value, name)
        else:
            wanted = None if operand.role is Role.INDEX else shared
            arguments[name] = kind.from_numpy(
                from_python(value, name, wanted, operand.dtypes), device
            )
    return Call(arguments, device, kind, model)


def as_array(value: Any, name: str) -> Any:
    """`value` as kernels can read it, or None if it is no array."""
    if kind := kind_of(value):
        return kind.readable(value, name)
    return dlpack.borrow(value, name) if dlpack.is_producer(value) else None


def on_host(given: Any, array: Any) -> np.ndarray:
    kind = kind_of(array)
    if isinstance(kind, OwnKind):
        return kind.to_numpy(array)
    return torch_kind().to_numpy(devices.torch_module().from_dlpack(given))


def as_number(value: Any, name: str) -> Any:
    """A number of exactly a built-in type, or of a NumPy type that we support."""
    if isinstance(value, np.generic):
        return dtypes.as_dtype(value.dtype, f"the dtype of {name}").type(value)
    return next(kind(value) for kind in (bool, int, float) if isinstance(value, kind))


def host_value(value: Any, name: str) -> Any:
    """An attribute with its arrays read into Python numbers, and its sequences as tuples."""
    if isinstance(value, list | tuple | range):
        return tuple(host_value(item, name) for item in value)
    if not isinstance(value, type) and (array := as_array(value, name)) is not None:
        found = on_host(value, array)
        return host_value(list(found) if found.ndim else found[()], name)
    if isinstance(value, int | float | np.generic):
        return (
            as_number(attributes.plain(value), name) if not isinstance(value, str) else str(value)
        )
    if value.__hash__ is None:
        raise TypeError(f"{name} is a {type(value).__name__}; it must be a number or a list")
    return value


def shared_dtype(
    declaration: Declaration[Any], given: Mapping[str, Any], known: Mapping[str, DType]
) -> DType | None:
    """The dtype that lists of data adopt: a tensor's, else the one that holds them all."""
    for name in declaration.data:
        if name in known:
            return known[name]
    loose = [from_python(given[name], name, None, dtypes.ALL) for name in declaration.data]
    return np.result_type(*loose) if loose else None


def from_python(value: Any, name: str, wanted: DType | None, allowed: tuple[DType, ...]) -> Any:
    """A NumPy array of a number or nested lists, converted as a fill value is if `wanted`."""
    try:
        array = np.array(value, order="C")
    except ValueError:
        raise ValueError(f"{name} is a ragged list; its rows must have equal lengths") from None
    if array.dtype not in dtypes.ALL:
        raise TypeError(
            f"{name} is a {type(value).__name__} that reads as {array.dtype.name}; "
            "it must be an array, or real numbers that fit 64 bits"
        )
    if wanted is None:
        return array if array.size or array.dtype in allowed else array.astype(allowed[-1])
    if isinstance(value, np.generic):
        return array  # it has a dtype of its own, as a tensor does
    # Items are converted one by one, since a common float64 would round large integers.
    items = np.array(value, object).flat
    numbers = [dtypes.convert(attributes.plain(item), wanted, name) for item in items]
    return np.array(numbers, wanted).reshape(array.shape)
