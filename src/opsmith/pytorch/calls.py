"""Calls of the public functions that PyTorch has to know of."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import handle_torch_function

from opsmith.core import dtypes
from opsmith.core.errors import checked, naming
from opsmith.ops import attributes
from opsmith.ops.declaration import Declaration, Role
from opsmith.pytorch import autograd, operators
from opsmith.runtime import eager, lists
from opsmith.runtime.arguments import as_array, host_value
from opsmith.runtime.arrays import dlpack
from opsmith.runtime.arrays.tensor import SYMBOLS, TORCH, is_symbolic, needs_dispatcher
from opsmith.runtime.arrays.torch_internals import overrides_functions
from opsmith.runtime.bridge import has_lazy_zeros
from opsmith.runtime.eager import Function


def call(function: Function, given: Mapping[str, Any], is_dispatched: bool = False) -> Any:
    declaration = function.declaration
    if overriding := list(filter(overrides_functions, given.values())):
        bound = declaration.signature.bind(**given)
        return handle_torch_function(function.call, overriding, *bound.args, **bound.kwargs)
    is_dispatched = is_dispatched or needs_dispatcher(declaration, given) or has_lazy_zeros(given)
    with naming(declaration.name):
        arguments = adopted(declaration, given)
        clean = arguments | {
            name: cleaned(read, arguments[name], name)
            for name, read in declaration.attributes.items()
        }
    # As in a plain call, copying a list to a GPU has waited for it already.
    has_lists = any(
        isinstance(given[name], list | tuple | int) for name in declaration.having(Role.INDEX)
    )
    with checked() if has_lists else contextlib.nullcontext():
        if is_dispatched:
            return operators.dispatch(function, clean)
        return autograd.call(function, arguments, clean)


def call_labelled(label: str, *values: Any) -> Any:
    function = eager.labelled[label]
    names = function.declaration.signature.parameters
    given = dict(zip(names, values, strict=True))
    if is_symbolic(values) and not any(isinstance(value, Tensor) for value in values):
        # A call without tensors would be run as NumPy's, which knows no symbols.
        results = call(function, given, is_dispatched=True)
    else:
        results = function.call(**given)
    # Python numbers alone give an array, but a graph holds only tensors.
    return TORCH.from_numpy(results, "cpu") if isinstance(results, np.ndarray) else results


def admit() -> None:
    """Dynamo puts the call into its graph unread, and the next stage traces it to the operator."""
    torch.compiler.allow_in_graph(call_labelled)


def in_graph(label: str, device: Any, *values: Any) -> Any:
    """What `torch.compile` reads in place of a public function. It turns arrays into tensors."""
    results = call_labelled(label, *values)
    if device is not None or any(isinstance(value, Tensor) for value in values):
        return results
    return tuple(r.numpy() for r in results) if isinstance(results, tuple) else results.numpy()


def adopted(declaration: Declaration[Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as tensors and numbers, by the rules of `runtime.arguments.adopt`."""
    arguments = dict(given)
    for name in declaration.attributes:
        arguments[name] = on_host(given[name], name)
    tensors = {n: x for n in declaration.operands if (x := as_tensor(given[n], n)) is not None}
    if declaration.mutated and not isinstance(given[declaration.mutated], Tensor):
        found = type(given[declaration.mutated]).__name__
        raise TypeError(f"{declaration.mutated} is a {found}; to change here it must be a tensor")
    devices = [tensor.device for tensor in tensors.values()]
    device = max(devices, key=lambda device: device.type != "cpu", default=torch.device("cpu"))
    if bounds := declaration.having(Role.BOUND):
        return arguments | as_bounds(arguments, bounds, device)

    for name, operand in declaration.operands.items():
        value = given[name]
        if name in tensors:
            arguments[name] = tensors[name]
        elif operand.takes_number and is_untyped_number(value):
            arguments[name] = on_host(value, name)
        elif operand.role is Role.INDEX:
            indices = lists.as_indices(specialised(value), name, operand.dtypes)
            arguments[name] = TORCH.from_numpy(indices, str(device))
        else:
            data = {
                other: np.empty(0, dtypes.as_dtype(tensors[other].dtype))
                if other in tensors
                else specialised(given[other])
                for other in declaration.data
            }
            items = lists.as_data(specialised(value), name, lists.shared_dtype(data))
            arguments[name] = TORCH.from_numpy(items, str(device))
    return arguments


def is_untyped_number(value: Any) -> bool:
    """A NumPy scalar has a dtype, which only a tensor can carry into an operator."""
    return isinstance(value, (int, float, *SYMBOLS)) and not isinstance(value, np.generic)


def as_tensor(value: Any, name: str) -> Tensor | None:
    if isinstance(value, Tensor):
        return value
    array = as_array(value, name)
    if isinstance(array, dlpack.Borrowed):
        return torch.utils.dlpack.from_dlpack(value)
    return None if array is None else TORCH.from_numpy(array.copy(), "cpu")


def as_bounds(arguments: dict[str, Any], names: list[str], device: torch.device) -> dict[str, Any]:
    """The bounds of `range` as numbers. Tensors among them still choose the dtype and device."""
    typed = [arguments[name].dtype for name in names if hasattr(arguments[name], "dtype")]
    chosen = {"dtype": next(iter(typed), None), "device": device}
    missing = {name: value for name, value in chosen.items() if arguments[name] is None}
    return missing | {name: on_host(arguments[name], name) for name in names}


def on_host(value: Any, name: str) -> Any:
    """`host_value`, for a value that may hold symbols."""
    if not is_symbolic(value):
        return host_value(value, name)
    if isinstance(value, Tensor):
        value = value.tolist()
    return (
        tuple(on_host(item, name) for item in value) if isinstance(value, list | tuple) else value
    )


def specialised(value: Any) -> Any:
    """With plain numbers for symbols, so the trace holds only for their present values."""
    if isinstance(value, list | tuple):
        return list(map(specialised, value))
    if isinstance(value, SYMBOLS):
        return float(value) if isinstance(value, torch.SymFloat) else int(value)
    return value


def cleaned(read: attributes.Reader, value: Any, name: str) -> Any:
    """An attribute as its operator's schema takes it."""
    if read is attributes.integers and isinstance(value, SYMBOLS):
        return (value,)
    if is_symbolic(value):
        return value
    result = read(value, name)
    return getattr(torch, result.name) if isinstance(result, np.dtype) else result
