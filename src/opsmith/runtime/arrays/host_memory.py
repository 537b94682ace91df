"""Memory for results on the CPU, where faulting in fresh pages can outlast the kernel."""

import ctypes
import mmap
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opsmith.core.spec import TensorSpec, dense_strides

HUGE_PAGE = 2 << 20

madvise = ctypes.CDLL(None).madvise
madvise.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def ndarray_allocator(spec: TensorSpec) -> Callable[[], Any]:
    if spec.strides == dense_strides(spec.shape) or not spec.nbytes:
        return partial(np.empty, spec.shape, spec.dtype)
    strides = tuple(stride * spec.dtype.itemsize for stride in spec.strides)
    return lambda: np.ndarray(spec.shape, spec.dtype, strides=strides)


def with_huge_pages(allocate: Callable[[], Any], nbytes: int) -> Callable[[], Any]:
    """A PyTorch allocator that asks for huge pages, as NumPy's does."""
    if nbytes < 2 * HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return allocate

    def allocate_huge() -> Any:
        tensor = allocate()
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        madvise(tensor.data_ptr() + skipped, nbytes - skipped, mmap.MADV_HUGEPAGE)
        return tensor

    return allocate_huge
