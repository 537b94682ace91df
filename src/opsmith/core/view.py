"""Symbolic tensors: strided windows on buffers whose addresses come only with the call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from opsmith.core.dtypes import DType, Number, to_bits, unsigned
from opsmith.core.spec import ALIGNMENT, Shape, TensorSpec, dense_strides


@dataclass(frozen=True, eq=False)
class Buffer:
    """One allocation: an argument, a result or a part of the workspace."""

    name: str
    nbytes: int  # of its items; a strided argument may span more or less
    span: int  # bytes from its lowest item to its highest
    aligned: bool = True


@dataclass(frozen=True)
class View:
    """Item `i` lies `offset + sum(i * strides)` elements after the buffer's first element."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0
    hides_alignment: bool = False

    @staticmethod
    def of(name: str, spec: TensorSpec) -> View:
        low, high = spec.byte_range
        buffer = Buffer(name, spec.nbytes, high - low, spec.aligned)
        return View(buffer, spec.dtype, spec.shape, spec.strides)

    @staticmethod
    def new(shape: Sequence[int], dtype: DType, name: str = "") -> View:
        """A fresh dense tensor: a result if the operator returns it, else workspace."""
        shape = tuple(shape)
        nbytes = math.prod(shape) * dtype.itemsize
        return View(Buffer(name, nbytes, nbytes), dtype, shape, dense_strides(shape))

    @staticmethod
    def following(model: View, shape: Shape, dtype: DType) -> View:
        """A fresh tensor whose axes lie in memory in the order of `model`'s, as in NumPy."""
        strides = model.broadcast_to(shape).strides
        moving = [axis for axis in range(len(shape)) if strides[axis]]
        by_stride = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
        order = [next(by_stride) if strides[axis] else axis for axis in range(len(shape))]
        fresh = View.new([shape[axis] for axis in order], dtype)
        return fresh.permute([order.index(axis) for axis in range(len(shape))])

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def aligned(self) -> bool:
        on_boundary = self.offset * self.dtype.itemsize % ALIGNMENT == 0
        return self.buffer.aligned and on_boundary and not self.hides_alignment

    @property
    def memory_order(self) -> list[int]:
        """The axes, from the one whose items lie furthest apart to the innermost."""
        # An axis of length 1 shares its stride with the axis around it.
        return sorted(range(self.ndim), key=lambda a: (-abs(self.strides[a]), self.shape[a] == 1))

    def unaligned(self) -> View:
        """The same view, for a kernel that must not be compiled to use wide accesses on it."""
        return replace(self, hides_alignment=True)

    def reinterpret(self, dtype: DType) -> View:
        """The same memory as another dtype of the same width."""
        return replace(self, dtype=dtype)

    def bits(self) -> View:
        """The same memory as plain words, so that one kernel moves every dtype of a width."""
        return self.reinterpret(unsigned(self.dtype.itemsize))

    def restride(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> View:
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), self.offset + shift)

    def reshape(self, shape: Sequence[int]) -> View:
        """Another shape for a dense view."""
        return self.restride(shape, dense_strides(tuple(shape)))

    def permute(self, axes: Sequence[int]) -> View:
        return self.restride([self.shape[a] for a in axes], [self.strides[a] for a in axes])

    def broadcast_to(self, shape: Shape) -> View:
        own = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return self.restride(shape, [0] * (len(shape) - self.ndim) + own)

    def without_repeats(self) -> View:
        """Each axis of stride 0 cut to one item."""
        axes = zip(self.shape, self.strides, strict=True)
        return self.restride([size if stride else 1 for size, stride in axes], self.strides)

    def splice(self, start: int, stop: int, sizes: Sequence[int]) -> View:
        """Replace axes `start` to `stop` with axes of `sizes` along which the view repeats."""
        return self.restride(
            (*self.shape[:start], *sizes, *self.shape[stop:]),
            (*self.strides[:start], *[0] * len(sizes), *self.strides[stop:]),
        )

    def narrow(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = count
        strides[axis] *= step if count > 1 else 1
        return self.restride(shape, strides, start * self.strides[axis] if count else 0)

    def pick(self, picks: Sequence[range]) -> View:
        """Narrowed to one range along each of the leading axes."""
        view = self
        for axis, pick in enumerate(picks):
            view = view.narrow(axis, pick.start, len(pick), pick.step)
        return view

    def flip(self, axis: int) -> View:
        return self.narrow(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def group(self, *cuts: int) -> View | None:
        """One axis for each run of axes between `cuts`, or None if the strides forbid it."""
        shape, strides = [], []
        for start, stop in pairwise((0, *cuts, self.ndim)):
            sizes, (steps,) = merge_axes(self.shape[start:stop], [self.strides[start:stop]])
            if len(sizes) > 1:
                return None
            shape.append(sizes[0])
            strides.append(steps[0])
        return self.restride(shape, strides)


@dataclass(frozen=True)
class Constant:
    """A number that reaches a kernel as a run-time argument, so that it never causes a compile."""

    pattern: int
    dtype: DType

    @staticmethod
    def of(value: Number, dtype: DType) -> Constant:
        return Constant(to_bits(value, dtype), dtype)

    def bits(self) -> Constant:
        return Constant(self.pattern, unsigned(self.dtype.itemsize))


def merge_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """The fewest axes, at least one, that visit the same items of every operand in order."""
    sizes: list[int] = []
    merged: list[list[int]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        steps = [operand[axis] for operand in strides]
        if merged and merged[-1] == [step * size for step in steps]:
            sizes[-1] *= size
            merged[-1] = steps
        else:
            sizes.append(size)
            merged.append(steps)
    if not sizes or 0 in sizes:
        return (math.prod(shape),), [(0,)] * len(strides)
    return tuple(sizes), list(zip(*merged, strict=True))
