"""What tiling produces: kernel launches, described without a device or a compiler."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, TypeAlias

from opsmith.core.dtypes import DType, counter_for
from opsmith.core.nested import leaves
from opsmith.core.view import View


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
    shared_percent: int | None = None  # of a GPU core's cache, to be set aside as shared memory

    @property
    def guard(self) -> Guard | None:
        fault = self.arguments.get("fault")
        return fault if isinstance(fault, Guard) else None


Launches: TypeAlias = Iterator[Launch]


def launch(kernel: str, grid: int, /, **arguments: Any) -> Launch:
    """Describe a launch. For a GPU, `warps`, `registers` and `shared_percent` size a program.

    Views, integers, constants, tables, guards and tuples of them arrive at run time. Arguments
    with upper-case names, and all other values, are compiled into the kernel.
    """
    warps, registers = arguments.pop("warps", 4), arguments.pop("registers", None)
    options = arguments.pop("only_checked", False), arguments.pop("shared_percent", None)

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
    return Launch(kernel, grid, MappingProxyType(bound), integer, warps, registers, *options)


def fault_error(launches: Sequence[Launch], record: bytes) -> Exception:
    """The error for a fault record, whose last word is the number of the launch that made it."""
    _, item, bound, number = struct.unpack("4q", record)
    guard: Guard | None = launches[number].guard
    assert guard is not None
    return guard.error(item, bound)
