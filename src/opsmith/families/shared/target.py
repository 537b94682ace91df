"""The device that a problem is tiled for, and the choice of tuned or general kernels on it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, dataclass_transform

from opsmith.families.shared.launch import Launch, Launches
from opsmith.families.shared.sizes import cdiv

# Less memory traffic than this is done sooner than another CPU thread can be woken for it, or
# can be handed it if it is awake.
WAKING_BYTES, TASK_BYTES = 1 << 19, 1 << 18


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

    @property
    def has_room(self) -> bool:
        """Whether a GPU program can have 200 KB of shared memory. Some cards give 64 KB."""
        return self.arch == "sm_90"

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


class Problem(Protocol):
    def tile(self, target: Target, /) -> Launches: ...


type Tiling[P] = Callable[[P, Target], Launches]


@dataclass_transform(frozen_default=True, eq_default=False)
def problem_class[P](kind: type[P]) -> type[P]:
    """Problems are neither compared nor printed, and making such methods slows the import."""
    return dataclass(frozen=True, eq=False, repr=False)(kind)


def or_general[P](tuned: Tiling[P]) -> Tiling[P]:
    """Let a problem's `tile` fall back on `families.general` where a bundle lacks its binaries."""

    def tile(problem: P, target: Target) -> Launches:
        if target.is_prebuilt is None:
            return tuned(problem, target)
        if target.is_prebuilt is not never:
            launches = list(tuned(problem, replace(target, is_borrowed=False)))
            if all(map(target.is_prebuilt, launches)):
                return iter(launches)
        from opsmith.families.general import TILINGS

        return TILINGS[type(problem)](problem, replace(target, is_borrowed=True))

    return tile
