"""Loads CPU binaries, and joins a plan's launches into one native Python function."""

import ctypes
import functools
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any

from opsmith.backends import store
from opsmith.backends.cpu import layout
from opsmith.backends.kernel import Kernel, word_of
from opsmith.families.launch import Fixed, Guard, Launch, Pointer, Table, leaves

METH_FASTCALL = 0x80


def immortal(value: Any) -> Any:
    """Workers outlive the interpreter's clean-up, so their code and state must too."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    count = int(wanted) if wanted.isdecimal() and int(wanted) > 0 else cores or 1
    return min(count, cores or 1, layout.MAX_THREADS)


pool = immortal((ctypes.c_int64 * layout.POOL_WORDS)(default_threads()))


def forget_workers() -> None:
    """A forked child has none of its parent's threads."""
    ctypes.memset(ctypes.byref(pool, 8 * layout.STARTED), 0, 8 * (layout.POOL_WORDS - 1))


os.register_at_fork(after_in_child=forget_workers)


@functools.cache
def linker() -> tuple[Any, str]:
    """The engine that loads object code, and a description of the CPU it is for."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine()
    engine = immortal(llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine))
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return engine, f"{llvm.get_host_cpu_name()} {llvm.get_host_cpu_features().flatten()} {settings}"


@functools.cache
def address(kernel: Kernel) -> int:
    from llvmlite.binding import ObjectFileRef

    engine, cpu = linker()
    toolchain = store.toolchain("cpu", "numba/_version.py", "llvmlite/_version.py")
    name = store.name_for(toolchain, cpu, kernel.signature())
    symbol = f"opsmith_{name}"

    def build() -> bytes:
        from opsmith.backends.cpu import compiler

        return compiler.build(kernel, symbol)

    engine.add_object_file(ObjectFileRef.from_data(immortal(store.fetch(name, build))))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


def pack(launch: Launch) -> list[int]:
    """A launch's step of the program: its arguments, then their tables."""
    words: list[int] = []
    tables = []
    for value in leaves(tuple(launch.arguments.values())):
        if isinstance(value, Pointer):
            words += (value.slot + 1, value.offset)
        elif isinstance(value, Table):
            tables.append((len(words), value.values))
            words.append(0)
        elif not isinstance(value, Fixed | Guard):
            words.append(word_of(value))
    for place, values in tables:
        words[place] = len(words)
        words += values
    return step(Kernel.of(launch, is_gpu=False), launch.grid, words)


def step(kernel: Kernel, tasks: int, words: Sequence[int]) -> list[int]:
    return [address(kernel), tasks, layout.ARGUMENTS + len(words), *words]


@functools.cache
def method_definition() -> Any:
    name = immortal(ctypes.create_string_buffer(b"run"))
    entry = address(Kernel("runner.run", ()))
    return immortal((ctypes.c_void_p * 4)(ctypes.addressof(name), entry, METH_FASTCALL, None))


new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def native_function(
    steps: Sequence[Sequence[int]], is_long: bool, is_parallel: bool = False
) -> Callable[..., bytes | None]:
    """A function of one ndarray or address per slot, which returns None or a fault record.

    It is a built-in function, because a ctypes call would cost more than a small kernel. A long
    one releases the GIL.
    """
    worker = address(Kernel("runner.work", ())) if is_parallel else 0
    words = [ctypes.addressof(pool), worker, is_long or is_parallel, id(int), len(steps)]
    words += (word % 2**64 for packed in steps for word in packed)
    code = struct.pack(f"{len(words)}Q", *words)
    function: Callable[..., bytes | None] = new_builtin(method_definition(), code, None)
    return function


def program(launches: Sequence[Launch], is_long: bool) -> Callable[..., bytes | None]:
    steps = [pack(launch) for launch in launches]
    return native_function(steps, is_long, any(launch.grid > 1 for launch in launches))
