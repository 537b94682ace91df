"""Describes a call's tensors, devices and streams for a plan, without needing the devices."""

import contextlib
import functools
import importlib.util
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.chips import Chip
from opsmith.core.spec import TensorSpec
from opsmith.families.launch import Target
from opsmith.ops import attributes
from opsmith.ops.declaration import Declaration, Role
from opsmith.runtime import devices, lists
from opsmith.runtime.arguments import as_array, host_value, kind_for
from opsmith.runtime.arrays import NUMPY, torch_kind

NPU = "npu"


@functools.cache
def has_gpu() -> bool:
    return bool(importlib.util.find_spec("torch") and devices.torch_module().cuda.is_available())


def full_name(device: Any) -> str:
    name = str(device)
    if name == "cpu" or name.partition(":")[0] == NPU:
        return name.partition(":")[0]
    if not re.fullmatch(r"cuda(:\d+)?", name):
        raise ValueError(f"device is {name!r}; it must be 'cpu', 'cuda', 'cuda:N' or 'npu'")
    return (devices.canonical(name) if has_gpu() else None) or f"cuda:{int(name[5:] or 0)}"


def target_for(device: str, chip: Chip | None) -> Target:
    if device == NPU:
        if chip is None:
            raise ValueError("the device is 'npu'; chip= must say which")
        return Target(chip.unit, 1).general()
    if device == "cpu" or has_gpu():
        return devices.target_of(device)
    return devices.KNOWN_GPUS["sm_90"]


def array_of(value: Any, name: str) -> Any:
    if (array := as_array(value, name)) is None:
        raise TypeError(f"{name} is a {type(value).__name__}; it must be an array")
    return array


def extent(value: Any, name: str) -> range:
    """The addresses from a tensor's lowest byte to its highest."""
    array = array_of(value, name)
    kind = kind_for(array)
    return range(*(kind.address(array) + end for end in kind.spec(array).byte_range))


def overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def spec_of(value: Any, name: str) -> TensorSpec:
    if isinstance(value, TensorSpec):
        return replace(value, device=full_name(value.device))
    array = array_of(value, name)
    return kind_for(array).spec(array)


def described(
    declaration: Declaration[Any], given: Mapping[str, Any], outputs: Sequence[TensorSpec]
) -> tuple[dict[str, Any], str]:
    """The arguments with a spec for each tensor and list, and the device of the call."""
    arguments, found = dict(given), {}
    for name in (*declaration.attributes, *declaration.having(Role.BOUND)):
        if isinstance(given[name], TensorSpec):
            raise TypeError(f"{name} is a TensorSpec; the plan depends on its value")
        arguments[name] = host_value(given[name], name)
    for name in sorted(declaration.operands, key=lambda name: name not in declaration.data):
        value = given[name]
        if isinstance(value, TensorSpec) or as_array(value, name) is not None:
            found[name] = spec_of(value, name)
    places = [spec.device for spec in (*found.values(), *outputs)]
    device = full_name(arguments.get("device") or next(iter(places), "cpu"))

    for name, value in lists.converted(declaration, arguments, found).items():
        is_array = isinstance(value, np.ndarray)
        arguments[name] = TensorSpec(value.shape, value.dtype, device) if is_array else value
    for name, operand in declaration.operands.items():
        if operand.role is Role.BOUND:
            # It is read on the host, but a tensor still decides the dtype.
            number = attributes.number(arguments[name], name)
            dtype = getattr(found.get(name, given[name]), "dtype", None)
            arguments[name] = number if dtype is None else dtypes.as_dtype(dtype).type(number)
        elif name in found:
            if found[name].device != device:
                raise ValueError(f"{name} is on {found[name].device}; it must be on {device}")
            arguments[name] = found[name]
    return arguments, device


def fitting(value: Any, name: str, planned: TensorSpec, role: Role = Role.MUTABLE) -> Any:
    """`value` as an array that kernels can read, if it is like the tensor that was planned for."""
    if role is not Role.MUTABLE and isinstance(value, list | tuple | int | float | np.generic):
        if role is Role.INDEX:
            own = lists.as_indices(value, name, (planned.dtype,)).dtype
            if own != planned.dtype and not {own, planned.dtype} <= set(dtypes.INTEGERS):
                raise ValueError(f"{name} is a list of {own}; the plan is for {planned}")
        kind = NUMPY if planned.device == "cpu" else torch_kind()
        value = kind.from_numpy(lists.as_data(value, name, planned.dtype), planned.device)
    array = array_of(value, name)
    found = kind_for(array).spec(array)
    if not found.fits(planned):
        raise ValueError(f"{name} is {found}; the plan is for {planned}")
    return array


def stream_handle(stream: Any) -> int:
    """The CUDA handle of a PyTorch or CuPy stream, or the handle itself."""
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle) is not int:
        raise TypeError(f"stream is a {type(stream).__name__}; it must be a CUDA stream")
    return handle


def checked_stream(stream: Any, device: str) -> int | None:
    if device == "cpu":
        if stream not in (None, 0):
            raise ValueError(f"stream is {stream!r}; on the CPU it must be None")
        return None
    return None if stream is None else stream_handle(stream)


def on_stream(handle: int | None, device: str) -> Any:
    """A context in which PyTorch allocates for this stream, and other libraries wait for it."""
    if handle is None:
        return contextlib.nullcontext()
    cuda = devices.torch_module().cuda
    stream = cuda.ExternalStream(handle, device) if handle else cuda.default_stream(device)
    return cuda.stream(stream)
