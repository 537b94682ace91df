"""The CUDA driver's C interface. Handles are plain integers."""

import ctypes
import functools
from ctypes import byref, c_void_p
from typing import Any

MAX_DYNAMIC_SHARED_BYTES, PREFERRED_SHARED_PERCENT = 8, 9  # of CUfunction_attribute


@functools.cache
def library() -> Any:
    cuda = ctypes.CDLL("libcuda.so.1")
    cuda.cuInit(0)
    return cuda


@functools.cache
def address(name: str) -> int:
    return ctypes.cast(getattr(library(), name), c_void_p).value or 0


def error(status: int, action: str) -> RuntimeError:
    text = ctypes.c_char_p()
    library().cuGetErrorString(status, byref(text))
    return RuntimeError(f"{action} failed: {(text.value or b'').decode()} (CUDA error {status})")


def call(name: str, *arguments: Any) -> None:
    """Call a driver function. Integers pass as 64-bit words."""
    words = [c_void_p(value) if isinstance(value, int) else value for value in arguments]
    if status := getattr(library(), name)(*words):
        raise error(status, name)


def create(name: str, *arguments: Any) -> int:
    """Call a driver function that returns a handle through its first argument."""
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle.value or 0


@functools.cache
def context(device: int) -> int:
    """The device's primary context, which PyTorch, CuPy and JAX use too."""
    return create("cuDevicePrimaryCtxRetain", device)


def activate(device: int) -> None:
    call("cuCtxSetCurrent", context(device))


def load(device: int, cubin: bytes, symbol: str, shared_bytes: int, percent: int | None) -> int:
    call("cuCtxPushCurrent_v2", context(device))
    try:
        function = create("cuModuleGetFunction", create("cuModuleLoadData", cubin), symbol.encode())
        call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
        if percent is not None:
            call("cuFuncSetAttribute", function, PREFERRED_SHARED_PERCENT, percent)
    finally:
        create("cuCtxPopCurrent_v2")
    return function
