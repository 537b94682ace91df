"""A tensor's description, without its data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opsmith.core.dtypes import DType, as_dtype

Shape = tuple[int, ...]

# The widest load of a GPU thread, in bytes.
ALIGNMENT = 16


def dense_strides(shape: Shape) -> Shape:
    """Row-major strides, in elements."""
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= max(size, 1)
    return tuple(reversed(strides))


@dataclass(frozen=True, init=False)
class TensorSpec:
    """Everything about a tensor that planning may depend on.

    Strides count elements and default to row-major. `aligned` says that the first element's
    address is a multiple of 16 bytes, as that of any fresh allocation is.
    """

    shape: Shape
    dtype: DType
    device: str
    strides: Shape
    aligned: bool

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        device: str = "cpu",
        strides: Sequence[int] | None = None,
        aligned: bool = True,
    ) -> None:
        shape = tuple(shape)
        strides = dense_strides(shape) if strides is None else tuple(strides)
        if any(size < 0 for size in shape):
            raise ValueError(f"shape is {shape}; no length may be negative")
        if len(strides) != len(shape):
            raise ValueError(f"strides is {strides}; it needs one entry per axis of {shape}")
        vars(self).update(
            shape=shape, dtype=as_dtype(dtype), device=device, strides=strides, aligned=aligned
        )

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def byte_range(self) -> tuple[int, int]:
        """Where the items start and end, counted from the first."""
        size = self.dtype.itemsize
        if not self.nbytes:
            return 0, 0
        reach = [
            (n - 1) * stride * size for n, stride in zip(self.shape, self.strides, strict=True)
        ]
        return sum(r for r in reach if r < 0), sum(r for r in reach if r > 0) + size
