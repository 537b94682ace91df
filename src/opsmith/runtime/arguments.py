"""Turns arguments as people pass them into plain arrays, numbers and attributes on one device."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.ops import attributes
from opsmith.ops.declaration import Declaration, Role
from opsmith.runtime import devices, lists
from opsmith.runtime.arrays import NUMPY, dlpack, kind_of, torch_kind
from opsmith.runtime.arrays.kind import Kind, OwnKind


@dataclass(frozen=True)
class Call:
    arguments: dict[str, Any]
    device: str
    kind: OwnKind  # of the results, as they are allocated
    model: Any  # an array of the other library that the results go back to, if any
    has_lists: bool  # whether indices came from Python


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
    typed = [given[name] if name in loose else specs[name] for name in declaration.data]
    shared = lists.shared_dtype(dict(zip(declaration.data, typed, strict=True)))
    has_lists = False
    for name in loose:
        operand, value = declaration.operands[name], given[name]
        if operand.takes_number and isinstance(value, int | float | np.generic):
            arguments[name] = as_number(value, name)
        elif operand.role is Role.BOUND:
            attributes.number(value, name)
        elif operand.role is Role.INDEX:
            arguments[name] = kind.from_numpy(lists.as_indices(value, name, operand.dtypes), device)
            has_lists = True
        else:
            arguments[name] = kind.from_numpy(lists.as_data(value, name, shared), device)
    return Call(arguments, device, kind, model, has_lists)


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
    if hasattr(type(value), "__index__"):
        return operator.index(value)
    if value.__hash__ is None:
        raise TypeError(f"{name} is a {type(value).__name__}; it must be a number or a list")
    return value
