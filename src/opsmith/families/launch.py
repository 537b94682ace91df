"""What tiling produces: kernel launches, described without a device or a compiler."""

from __future__ import annotations

import importlib
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Protocol, TypeAlias, TypeVar

from opsmith.core.dtypes import DType, counter_for, unsigned
from opsmith.core.spec import ALIGNMENT
from opsmith.core.view import Constant, View

# Less memory traffic than this is done sooner than another CPU thread can be woken for it, or
# can be handed it if it is awake.
WAKING_BYTES, TASK_BYTES = 1 << 19, 1 << 18
# About what the L2 cache of a large GPU keeps from one kernel to the next.
GPU_CACHE_BYTES = 1 << 25


P = TypeVar("P")


class Brief(int):
    """A number of tasks that are worth sharing only among threads that are awake."""


def never(launch: Launch) -> bool:
    return False


@dataclass(frozen=True)
class Target:
    """The properties of a device that tiling may depend on."""

    arch: str  # "cpu", a CUDA architecture such as "sm_90", or an Ascend compute unit
    cores: int  # CPU threads, or GPU multiprocessors
    # If set, a problem takes its general variant unless this holds for all its tuned launches.
    is_prebuilt: Callable[[Launch], bool] | None = None
    # Set for a general variant. A tuned tiling that it borrows must then keep to one kernel.
    is_borrowed: bool = False

    def general(self) -> Target:
        """The same target, for general variants only."""
        return Target(self.arch, self.cores, never)

    @property
    def is_gpu(self) -> bool:
        return self.arch != "cpu"

    def tilings(self, family: str) -> Any:
        """A family's module for this kind of device, imported late to keep start-up short."""
        return importlib.import_module(f"{family}.{'gpu' if self.is_gpu else 'cpu'}")

    def threads_for(self, items: int, item_bytes: int) -> int:
        """How many CPU threads to plan for, where splitting the work adds to it."""
        return max(1, min(self.cores, items, items * item_bytes // WAKING_BYTES))

    def share(self, items: int, item_bytes: int) -> tuple[int, int]:
        """Split independent items among CPU threads: the tasks, and the items in each."""
        # A long job evens out in more tasks. In a short one, each core keeps to the data it has.
        is_long = self.cores > 1 and items * item_bytes > 32 * self.cores * WAKING_BYTES
        most = 4 * self.cores if is_long else self.cores
        chunk = cdiv(items, max(1, min(most, items * item_bytes // TASK_BYTES)))
        if chunk > 1024:
            chunk = cdiv(chunk, 64) * 64  # whole vectors and cache lines
        tasks = cdiv(items, chunk)
        return Brief(tasks) if items * item_bytes < 2 * WAKING_BYTES else tasks, chunk


@dataclass(frozen=True)
class Fixed:
    """A value that is compiled into the kernel."""

    value: Any


@dataclass(frozen=True)
class Multiple:
    """A run-time integer of which the compiler may know a factor, to use wide loads."""

    value: int
    factor: int


@dataclass(frozen=True)
class Table:
    """Integers whose number is known only at run time; a CPU kernel gets a pointer to them."""

    values: tuple[int, ...]


@dataclass(frozen=True)
class Guard:
    """Where a kernel reports a bad item of `argument`, as the 64-bit words (1, item, bound)."""

    argument: str
    complaint: str  # what a GPU kernel prints before the bound
    error: Callable[[int, int], Exception]  # from the item's bits and the bound


@dataclass(frozen=True)
class Pointer:
    """A view's first item, once the plan has given its buffer a place among the call's."""

    slot: int
    offset: int  # bytes
    dtype: DType
    aligned: bool


@dataclass(frozen=True)
class Launch:
    """One kernel, run by `grid` GPU programs or CPU tasks."""

    kernel: str  # "module.function" among the backend's kernels
    grid: int
    arguments: Mapping[str, Any]
    integer: DType  # of the run-time integers on a GPU
    warps: int
    registers: int | None  # the most that a GPU thread may use
    only_checked: bool = False  # a GPU call leaves it out, except inside `checked()`

    @property
    def guard(self) -> Guard | None:
        fault = self.arguments.get("fault")
        return fault if isinstance(fault, Guard) else None


Launches: TypeAlias = Iterator[Launch]


class Problem(Protocol):
    def tile(self, target: Target, /) -> Launches: ...


Tiling: TypeAlias = Callable[[P, Target], Launches]


def general_variant(name: str) -> Callable[[Tiling[P]], Tiling[P]]:
    """Let a problem's `tile` fall back on "module.function" of `families.general`."""
    module, function = name.split(".")

    def decorate(tuned: Tiling[P]) -> Tiling[P]:
        def tile(problem: P, target: Target) -> Launches:
            if target.is_prebuilt is None:
                return tuned(problem, target)
            if target.is_prebuilt is not never:
                launches = list(tuned(problem, replace(target, is_borrowed=False)))
                if all(map(target.is_prebuilt, launches)):
                    return iter(launches)
            general: Tiling[P] = getattr(
                importlib.import_module(f"opsmith.families.general.{module}"), function
            )
            return general(problem, replace(target, is_borrowed=True))

        return tile

    return decorate


def launch(kernel: str, grid: int, /, **arguments: Any) -> Launch:
    """Describe a launch. For a GPU, `warps` and `registers` size a program.

    Views, integers, constants, tables, guards and tuples of them arrive at run time. Arguments
    with upper-case names, and all other values, are compiled into the kernel.
    """
    warps, registers = arguments.pop("warps", 4), arguments.pop("registers", None)
    only_checked = arguments.pop("only_checked", False)

    def classify(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(classify, value))
        return Fixed(value) if value is None or isinstance(value, bool) else value

    def reach(value: Any) -> int:
        if isinstance(value, View):
            return max(value.buffer.span // value.dtype.itemsize, value.size)
        value = value.value if isinstance(value, Multiple) else value
        return abs(value) if isinstance(value, int) else 0

    bound = {
        name: Fixed(value) if name.isupper() else classify(value)
        for name, value in arguments.items()
    }
    widest = max(map(reach, leaves(tuple(bound.values()))))
    integer = counter_for(widest)
    return Launch(kernel, grid, MappingProxyType(bound), integer, warps, registers, only_checked)


def fault_error(launches: Sequence[Launch], record: bytes) -> Exception:
    """The error for a fault record, whose last word is the number of the launch that made it."""
    _, item, bound, number = struct.unpack("4q", record)
    guard: Guard | None = launches[number].guard
    assert guard is not None
    return guard.error(item, bound)


def leaves(values: tuple[Any, ...]) -> list[Any]:
    """The members of nested tuples, in order."""
    found = []
    for value in values:
        if type(value) is tuple:
            found += leaves(value)
        else:
            found.append(value)
    return found


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is tuple:
        return tuple([map_leaves(function, member) for member in value])
    return function(value)


def unit(stride: int) -> int | Fixed:
    """A stride, compiled in if it is 1 so that the kernel can load whole vectors."""
    return Fixed(1) if stride == 1 else stride


def vector_items(view: View) -> int:
    """How many items fill the widest load of a GPU thread."""
    return ALIGNMENT // view.dtype.itemsize


def multiple(value: int, width: int) -> int | Multiple:
    """`value`, marked if it is a multiple of `width`. Other factors would only cause compiles."""
    return Multiple(value, width) if width > 1 and value % width == 0 else value


def stride(value: int, width: int) -> int | Fixed | Multiple:
    return Fixed(1) if value == 1 else multiple(value, width)


def eviction(view: View) -> str:
    """How a GPU caches a tensor that is used once: if it is large, it gives way to the rest."""
    return "evict_first" if view.buffer.nbytes > GPU_CACHE_BYTES else ""


def divisor(d: int) -> tuple[int, Constant, Constant]:
    """`d`, and m and s such that n // d == (2 * n * m) >> (32 + s) for every n below 2**31."""
    shift = min((d - 1).bit_length(), 31)
    return d, Constant(cdiv(1 << 31 + shift, d), unsigned(4)), Constant(shift, unsigned(4))


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()
