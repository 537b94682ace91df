"""A tensor's description, without its data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import index
from typing import Any

from opsmith.core.dtypes import DType, as_dtype

Shape = tuple[int, ...]

# The widest load of a GPU thread, in bytes.
ALIGNMENT = 16
MAX_RANK = 64  # as in NumPy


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
        shape = tuple(map(index, shape))
        if len(shape) > MAX_RANK:
            raise ValueError(f"a tensor would have rank {len(shape)}; the limit is {MAX_RANK}")
        strides = dense_strides(shape) if strides is None else tuple(map(index, strides))
        if any(size < 0 for size in shape):
            raise ValueError(f"shape is {shape}; no length may be negative")
        if len(strides) != len(shape):
            raise ValueError(f"strides is {strides}; it needs one entry per axis of {shape}")
        vars(self).update(
            shape=shape, dtype=as_dtype(dtype), device=str(device), strides=strides, aligned=aligned
        )

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def fits(self, planned: "TensorSpec") -> bool:
        """Whether kernels that were planned for one tensor can take this one in its place."""
        if (self.shape, self.dtype, self.device) != (planned.shape, planned.dtype, planned.device):
            return False
        axes = zip(self.shape, self.strides, planned.strides, strict=True)
        has_strides = all(n == 1 or own == wanted for n, own, wanted in axes)
        is_aligned = self.aligned or not planned.aligned or self.device == "cpu"
        return not self.nbytes or (has_strides and is_aligned)

    def __str__(self) -> str:
        text = f"{self.dtype.name}[{', '.join(map(str, self.shape))}] on {self.device}"
        if self.strides != dense_strides(self.shape):
            text += f" with strides {self.strides}"
        return text if self.aligned or self.device == "cpu" else f"{text}, off a 16-byte boundary"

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
