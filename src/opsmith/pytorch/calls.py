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
from opsmith.core.spec import TensorSpec
from opsmith.ops import attributes
from opsmith.ops.declaration import Declaration, Role
from opsmith.pytorch import autograd, operators
from opsmith.runtime import eager, lists
from opsmith.runtime.arguments import as_array, host_value
from opsmith.runtime.arrays import dlpack
from opsmith.runtime.arrays.tensor import SYMBOLS, TORCH, is_symbolic, needs_dispatcher
from opsmith.runtime.arrays.torch_internals import is_recording, overrides_functions
from opsmith.runtime.bridge import has_lazy_zeros
from opsmith.runtime.eager import Function

SYMBOL_TYPES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


def call(function: Function, given: Mapping[str, Any], is_dispatched: bool = False) -> Any:
    declaration = function.declaration
    if overriding := list(filter(overrides_functions, given.values())):
        bound = declaration.signature.bind(**given)
        return handle_torch_function(function.call, overriding, *bound.args, **bound.kwargs)
    if not (is_dispatched or is_recording()) and has_only_symbolic_numbers(given):
        # Real data needs real numbers. The operator's kernel would only come back here.
        return function.call(**{name: specialised(value) for name, value in given.items()})
    is_dispatched = is_dispatched or needs_dispatcher(declaration, given) or has_lazy_zeros(given)
    with naming(declaration.name):
        arguments = adopted(declaration, given)
        clean = arguments | {
            name: cleaned(read, arguments[name], name)
            for name, read in declaration.attributes.items()
        }
    # As in a plain call, copying a list to a GPU has waited for it already.
    has_lists = not all(dlpack.is_producer(given[name]) for name in declaration.having(Role.INDEX))
    with checked() if has_lists else contextlib.nullcontext():
        if is_dispatched:
            return operators.dispatch(function, clean)
        return autograd.call(function, arguments, clean)


def has_only_symbolic_numbers(given: Mapping[str, Any]) -> bool:
    symbolic = list(filter(is_symbolic, given.values()))
    for value in symbolic:
        if isinstance(value, Tensor):
            return False
        if isinstance(value, list | tuple):
            symbolic += filter(is_symbolic, value)
    return bool(symbolic)


def adopted(declaration: Declaration[Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as tensors and numbers, with the tensors left as PyTorch tracks them."""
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
    if len(tensors) == len(declaration.operands):
        return arguments | tensors

    # A symbol that may stay one lends only its type, so that the trace holds for any value.
    symbols = {
        name: SYMBOL_TYPES[type(given[name])]()
        for name, operand in declaration.operands.items()
        if operand.takes_number and isinstance(given[name], SYMBOLS)
    }
    loose = {n: specialised(symbols.get(n, given[n])) for n in declaration.operands}
    typed = {
        name: TensorSpec((), dtypes.as_dtype(tensor.dtype, f"the dtype of {name}"))
        for name, tensor in tensors.items()
    }
    for name, value in lists.converted(declaration, loose, typed).items():
        # A NumPy scalar has a dtype, which only a tensor can carry into an operator.
        if isinstance(value, np.ndarray | np.generic):
            arguments[name] = TORCH.from_numpy(np.asarray(value), str(device))
        elif name not in symbols:
            arguments[name] = value
    return arguments | tensors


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
        if value.device.type == "meta":
            raise ValueError(f"{name} is a meta tensor; it must have a value")
        value = value.tolist()
    return (
        tuple(on_host(item, name) for item in value) if isinstance(value, list | tuple) else value
    )


def specialised(value: Any) -> Any:
    """With plain numbers for symbols, so the trace holds only for their present values."""
    if isinstance(value, list | tuple):
        return list(map(specialised, value))
    return SYMBOL_TYPES[type(value)](value) if isinstance(value, SYMBOLS) else value


def cleaned(read: attributes.Reader, value: Any, name: str) -> Any:
    """An attribute as its operator's schema takes it."""
    if read is attributes.integers and isinstance(value, SYMBOLS):
        return (value,)
    if is_symbolic(value):
        return value
    result = read(value, name)
    return getattr(torch, result.name) if isinstance(result, np.dtype) else result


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
