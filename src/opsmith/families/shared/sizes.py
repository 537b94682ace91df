"""The arithmetic of tiling, and what a kernel's compiler is told about sizes and strides."""

from opsmith.core.dtypes import unsigned
from opsmith.core.spec import ALIGNMENT
from opsmith.core.view import Constant, View
from opsmith.families.shared.launch import Fixed, Multiple

# About what the L2 cache of a large GPU keeps from one kernel to the next.
GPU_CACHE_BYTES = 1 << 25
# A GPU's tilings aim at a workspace of just under a megabyte, and so much more for each index.
SPARE_BYTES, BYTES_PER_INDEX = 15 << 16, 24


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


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
