"""Memory for results on the CPU, where faulting in fresh pages can outlast the kernel.

The allocations behind the last few large results are kept, and one is used again once nothing
else refers to it.
"""

import ctypes
import mmap
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from opsmith.core.spec import TensorSpec, dense_strides
from opsmith.families.shared.cpu import ALIASED_BYTES
from opsmith.runtime.arrays.capacity import limits

# Below this, huge pages do not apply and the C library keeps freed memory itself.
LARGE_BYTES = 4 << 20
MOST_KEPT = 8
KEPT_SHARE, MOST_KEPT_BYTES = 16, 4 << 30  # a sixteenth of the memory, up to this

madvise = ctypes.CDLL(None).madvise
madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)

# glibc keeps freed memory only up to twice the largest block that it has seen freed. Without
# this one, a result and its workspace can be handed back and faulted in again on every call.
np.empty(2 * LARGE_BYTES, np.uint8)


class Allocation:
    def __init__(self, new: Callable[[int], Any], nbytes: int) -> None:
        self.new, self.nbytes, self.memory = new, nbytes, new(nbytes)

    def hold(self) -> tuple[Any, int]:
        """The memory and its references. To other threads it looks busy while it is held."""
        memory = self.memory
        return memory, sys.getrefcount(memory)


UNSHARED = Allocation(bytearray, 0).hold()[1]

kept: dict[Allocation, None] = {}  # the least recently used first


@cache
def room() -> int:
    """How many bytes may be kept."""
    return min(MOST_KEPT_BYTES, min(limits())[0] // KEPT_SHARE)


def recycled(new: Callable[[int], Any], nbytes: int, is_spare: Callable[[Any], bool]) -> Any:
    """Memory from `new(nbytes)` that nothing in Python refers to and that `is_spare` accepts."""
    for allocation in reversed(kept.copy()):
        if allocation.new is new and allocation.nbytes == nbytes:
            memory, references = allocation.hold()
            if references == UNSHARED and is_spare(memory):
                kept[allocation] = kept.pop(allocation, None)
                return memory
    if nbytes > room():
        return new(nbytes)
    # Room is made first, so that the C library can hand the same pages back.
    trim(MOST_KEPT - 1, room() - nbytes)
    allocation = Allocation(new, nbytes)
    memory = allocation.memory
    kept[allocation] = None
    return memory


def trim(count: int, nbytes: int) -> None:
    for number, allocation in enumerate(reversed(kept.copy())):
        nbytes -= allocation.nbytes
        if number >= count or nbytes < 0:
            kept.pop(allocation, None)


def release_memory() -> None:
    """Free the memory that is kept for large CPU results. Results in use are not affected."""
    kept.clear()


def ask_for_huge_pages(address: int, nbytes: int) -> None:
    """NumPy does this by itself; PyTorch does not."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -address % mmap.PAGESIZE
        madvise(address + skipped, nbytes - skipped, mmap.MADV_HUGEPAGE)


def new_bytes(nbytes: int) -> Any:
    return np.empty(nbytes + ALIASED_BYTES, np.uint8)


def ndarray_allocator(spec: TensorSpec) -> Callable[[], Any]:
    strides = tuple(stride * spec.dtype.itemsize for stride in spec.strides)

    def allocate_large() -> Any:
        # Every view of the result has `memory` as its base, so its references count them all.
        memory = recycled(new_bytes, spec.nbytes, lambda memory: memory.flags.writeable)
        # Large inputs start just past a multiple, so a large result starts halfway between two.
        offset = (ALIASED_BYTES // 2 - memory.ctypes.data) % ALIASED_BYTES
        return np.ndarray(spec.shape, spec.dtype, memory, offset, strides)

    if spec.nbytes >= LARGE_BYTES:
        return allocate_large
    if spec.strides == dense_strides(spec.shape) or not spec.nbytes:
        return partial(np.empty, spec.shape, spec.dtype)
    return lambda: np.ndarray(spec.shape, spec.dtype, strides=strides)
