"""Loads native code into this process, and calls it as a Python function."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

from opsmith.backends import interrupts

METH_FASTCALL = 0x80

new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def immortal(value: Any) -> Any:
    """Worker threads outlive the interpreter's clean-up, so their code and state must too."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


@functools.cache
@interrupts.deferred()
def llvm() -> Any:
    import llvmlite.binding

    llvmlite.binding.initialize_native_target()
    llvmlite.binding.initialize_native_asmprinter()
    return llvmlite.binding


def machine(cpu: str = "", features: str = "") -> Any:
    """A code generator; by default for any CPU of this architecture."""
    target = llvm().Target.from_default_triple()
    # The loader may map a binary's code and its constants any distance apart.
    return target.create_target_machine(cpu, features, 3, "static", "large", jit=True)


@functools.cache
def engine() -> Any:
    return immortal(llvm().create_mcjit_compiler(llvm().parse_assembly(""), machine()))


@interrupts.deferred()
def load(code: bytes, symbol: str) -> int:
    """Link object code, and give the address of one of its functions."""
    engine().add_object_file(llvm().ObjectFileRef.from_data(immortal(code)))
    engine().finalize_object()
    return int(engine().get_function_address(symbol))


@functools.cache
def method_definition(address: int) -> Any:
    name = immortal(ctypes.create_string_buffer(b"run"))
    return immortal((ctypes.c_void_p * 4)(ctypes.addressof(name), address, METH_FASTCALL, None))


def builtin(address: int, words: Sequence[int]) -> Callable[..., Any]:
    """A built-in function, since a ctypes call would cost more than a small kernel.

    The code at `address` gets `words` as a bytes object, the arguments' address and their count.
    """
    packed = struct.pack(f"{len(words)}Q", *(word % 2**64 for word in words))
    function: Callable[..., Any] = new_builtin(method_definition(address), packed, None)
    return function
