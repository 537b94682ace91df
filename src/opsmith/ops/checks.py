"""Checks of axes and shapes that several operators share."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from opsmith.core.spec import Shape
from opsmith.core.view import View

# No machine's address space is larger, and below it no size overflows 64 bits.
MAX_BYTES = 2**56


def allocatable(result: View) -> None:
    if math.prod(max(n, 1) for n in result.shape) * result.dtype.itemsize > MAX_BYTES:
        raise MemoryError(f"the result would have shape {result.shape}, too large to allocate")


def axis_of(axis: int, rank: int, name: str = "axis") -> int:
    """`axis` counted from the front."""
    if rank == 0:
        raise ValueError(f"{name} is {axis}, but the tensor has rank 0; it needs at least one axis")
    if not -rank <= axis < rank:
        raise ValueError(f"{name} is {axis}; for rank {rank} it must lie in [{-rank}, {rank})")
    return axis % rank


def distinct_axes(axes: Sequence[int], rank: int, name: str) -> list[int]:
    result = [axis_of(axis, rank, name) for axis in axes]
    if len(set(result)) < len(result):
        raise ValueError(f"{name} is {list(axes)}; it must not name an axis twice")
    return result


def non_negative(value: Any, name: str) -> None:
    """Check a number, or each number of a tuple."""
    if isinstance(value, tuple):
        if any(item < 0 for item in value):
            raise ValueError(f"{name} is {list(value)}; each entry must be at least 0")
    elif value < 0:
        raise ValueError(f"{name} is {value}; it must be at least 0")


def has_shape(view: View, shape: Shape, reason: str) -> None:
    if view.shape != shape:
        raise ValueError(f"{view.name} has shape {view.shape}; it must be {shape}, {reason}")


def has_rank(view: View, rank: int) -> None:
    if view.ndim != rank:
        raise ValueError(f"{view.name} has shape {view.shape}; it must have rank {rank}")


def broadcast_shape(*operands: object) -> Shape:
    """NumPy's rule, over those operands that are tensors."""
    views = [operand for operand in operands if isinstance(operand, View)]
    shape = []
    for sizes in zip_longest(*(reversed(view.shape) for view in views), fillvalue=1):
        lengths = set(sizes) - {1}
        if len(lengths) > 1:
            shapes = ", ".join(f"{view.name} {view.shape}" for view in views)
            raise ValueError(
                f"the shapes of {shapes} do not broadcast; "
                "counted from the end, lengths must be equal or 1"
            )
        shape.append(lengths.pop() if lengths else 1)
    return tuple(reversed(shape))


def coordinate_count(indices: View, shape: Shape) -> int:
    """The length of the last axis of `indices`, which holds coordinates into `shape`."""
    if indices.ndim == 0 or not 1 <= indices.shape[-1] <= len(shape):
        raise ValueError(
            f"indices has shape {indices.shape}; its last axis holds coordinates into "
            f"shape {shape}, so it needs a length from 1 to {len(shape)}"
        )
    return indices.shape[-1]
