"""The CUDA driver's C interface."""

import ctypes
import functools
from ctypes import byref, c_void_p
from typing import Any

MAX_DYNAMIC_SHARED_BYTES = 8  # a CUfunction_attribute
# What a launch fails with in a thread whose current context is missing or another device's.
WRONG_CONTEXT = (201, 400)


@functools.cache
def library() -> Any:
    cuda = ctypes.CDLL("libcuda.so.1")
    cuda.cuInit(0)
    return cuda


def check(status: int, action: str) -> None:
    if status:
        text = ctypes.c_char_p()
        library().cuGetErrorString(status, byref(text))
        raise RuntimeError(f"opsmith: {action} failed: {(text.value or b'').decode()} ({status})")


def call(name: str, *arguments: Any) -> None:
    """Call a driver function. Integers pass as 64-bit words."""
    words = [c_void_p(value) if isinstance(value, int) else value for value in arguments]
    check(getattr(library(), name)(*words), name)


def create(name: str, *arguments: Any) -> c_void_p:
    """Call a driver function that returns a handle through its first argument."""
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


@functools.cache
def context(device: int) -> c_void_p:
    """The device's primary context, which PyTorch, CuPy and JAX use too."""
    return create("cuDevicePrimaryCtxRetain", device)


def activate(device: int) -> None:
    call("cuCtxSetCurrent", context(device))


def load(device: int, cubin: bytes, symbol: str, shared_bytes: int) -> c_void_p:
    call("cuCtxPushCurrent_v2", context(device))
    try:
        function = create("cuModuleGetFunction", create("cuModuleLoadData", cubin), symbol.encode())
        call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
    finally:
        create("cuCtxPopCurrent_v2")
    return function
