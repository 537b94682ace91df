"""A graph's inputs, checked and brought to one library and one device.

Throughout the package a `device` of None stands for NumPy, and any other for PyTorch.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.graph.nodes import Value
from opsmith.graph.trace import Tensor, literal
from opsmith.runtime import bridge, devices, lists
from opsmith.runtime.arrays import NUMPY, dlpack, kind_of, torch_kind


class InputError(TypeError, ValueError):
    """A graph was given too few or too many inputs, or one that it does not take."""


def describe(shape: Sequence[int | None] | None, dtype: Any) -> str:
    """Such as float32[?, 7]."""
    sizes = "..." if shape is None else ", ".join("?" if n is None else str(n) for n in shape)
    return f"{'?' if dtype is None else dtype}[{sizes}]"


def in_order(inputs: Sequence[Value], given: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    rest = [value.name for value in inputs[len(given) :]]
    if len(given) > len(inputs) or sorted(rest) != sorted(named):
        wanted = ", ".join(f"{v.name!r} {describe(v.shape, v.dtype)}" for v in inputs)
        by_name = f" and {', '.join(map(repr, named))}" if named else ""
        raise InputError(
            f"the graph takes {len(inputs)} inputs ({wanted}); it was given {len(given)}{by_name}"
        )
    return [*given, *(named[name] for name in rest)]


def check(value: Value, given: Tensor) -> None:
    shape, dtype = given.shape, given.dtype
    wanted = shape if value.shape is None else value.shape
    fits = len(wanted) == len(shape) and all(
        expected in (None, n) for expected, n in zip(wanted, shape, strict=True)
    )
    if not fits or (value.dtype is not None and value.dtype != dtype):
        raise InputError(
            f"input {value.name!r} is {describe(shape, dtype)}; "
            f"it must be {describe(value.shape, value.dtype)}"
        )


def needs_gradient(array: Any) -> bool:
    return getattr(array, "requires_grad", False) and devices.torch_module().is_grad_enabled()


def as_array(given: Any, name: str, dtype: Any = None) -> Any:
    """A NumPy array or a PyTorch tensor that kernels can read. Python's numbers take `dtype`."""
    if kind := kind_of(given):
        if needs_gradient(given):
            bridge.tensors().admit(given, name)
            return given.resolve_neg()
        return kind.readable(given, name)
    if dlpack.is_producer(given):
        borrowed = dlpack.borrow(given, name)
        return borrowed if kind_of(borrowed) is NUMPY else devices.torch_module().from_dlpack(given)
    is_whole = dtype is not None and dtype not in dtypes.FLOATS
    if is_whole and any(isinstance(item, float) for item in lists.items_of(given, name)[0]):
        raise InputError(f"{name} holds floats; it must be {dtype}")
    return literal(given, name, dtype).data


def device_of(array: Any) -> str | None:
    return None if isinstance(array, np.ndarray) else str(array.device)


def adopt(
    inputs: Sequence[Value], given: Sequence[Any], host_read: Collection[Value]
) -> tuple[list[Any], str | None]:
    """The arrays and their device. Single numbers and attributes may come from the host."""
    arrays = {
        value: as_array(array, f"input {value.name!r}", value.dtype)
        for value, array in zip(inputs, given, strict=True)
    }
    device = max(filter(None, map(device_of, arrays.values())), default=None)  # cuda before cpu
    for (value, array), original in zip(arrays.items(), given, strict=True):
        check(value, Tensor.like(array))
        if value in host_read or device_of(array) == device:
            continue
        own = device_of(array) or "cpu"
        if own != device and array.ndim and dlpack.is_producer(original):
            raise InputError(f"input {value.name!r} is on {own}; it must be on {device}")
        arrays[value] = place(array, device)
    return list(arrays.values()), device


def place(array: Any, device: str | None) -> Any:
    if device is None:
        return to_numpy(array)
    if isinstance(array, np.ndarray):
        return torch_kind().from_numpy(np.require(array, requirements=["C", "A", "W"]), device)
    return array.to(device)


def to_numpy(array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    dtype = dtypes.as_dtype(array.dtype)
    words = getattr(devices.torch_module(), dtypes.signed(dtype.itemsize).name)
    found: np.ndarray = array.detach().cpu().view(words).numpy().view(dtype)
    return found
