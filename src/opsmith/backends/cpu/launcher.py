"""Loads CPU binaries, and joins a plan's launches into one native Python function."""

import ctypes
import functools
import os
from collections.abc import Callable, Sequence

from opsmith.backends import bundles, native, store
from opsmith.backends.cpu import layout, openmp
from opsmith.backends.cpu.pool import pool
from opsmith.backends.kernel import Kernel, word_of
from opsmith.core.nested import leaves
from opsmith.families.shared.launch import Fixed, Guard, Launch, Pointer, Table
from opsmith.families.shared.target import Brief

RUN, WORK, HELP_OUT = RUNNERS = [
    Kernel(f"runner.{name}", ()) for name in ("run", "work", "help_out")
]


@functools.cache
def processor() -> str:
    """What decides the instructions in a binary, found without importing Numba."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    llvm = native.llvm()
    return f"{llvm.get_host_cpu_name()} {llvm.get_host_cpu_features().flatten()} {settings}"


def symbol(kernel: Kernel) -> str:
    return f"opsmith_{store.name_for(kernel.signature())}"


def cached(kernel: Kernel) -> bytes:
    """The kernel's object code, from the cache or else the compiler."""
    toolchain = store.toolchain("cpu", "numba/_version.py", "llvmlite/_version.py")
    name = store.name_for(toolchain, processor(), kernel.signature())

    def build() -> bytes:
        from opsmith.backends.cpu import compiler

        return compiler.build(kernel, symbol(kernel))

    return store.fetch(name, f"{kernel.name} for the CPU", build)


@functools.cache
def address(kernel: Kernel) -> int:
    return native.load(bundles.read(kernel, "cpu") or cached(kernel), symbol(kernel))


def pack(launch: Launch) -> list[int]:
    """A launch's step of the program: its header, its arguments, then their tables."""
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
    entry = address(Kernel.of(launch, is_gpu=False))
    return [entry, launch.grid, layout.ARGUMENTS + len(words), *words]


def program(
    launches: Sequence[Launch], is_long: bool, for_pytorch: bool = False, slack: int = 0
) -> Callable[..., bytes | None]:
    """A function of one ndarray or address per slot, which returns None or a fault record.

    A long program releases the GIL. One for PyTorch runs on its threads where it can. The last
    slot is aligned to `slack + 1` bytes, so it needs that slack at its end.
    """
    is_parallel = any(launch.grid > 1 for launch in launches)
    is_brief = all(step.grid == 1 or isinstance(step.grid, Brief) for step in launches)
    is_long = (is_long or is_parallel) and not all(isinstance(s.grid, Brief) for s in launches)
    worker = address(WORK) if is_parallel else 0
    team = openmp.pytorch_team() if is_parallel and for_pytorch else None
    guests = (address(HELP_OUT), *team) if team else (0,) * 5
    words = [ctypes.addressof(pool), worker, *guests]
    words += [is_long, is_brief, slack, id(int), len(launches)]
    for launch in launches:
        words += pack(launch)
    return native.builtin(address(RUN), words)
