"""What the tilings for the CPU know of its caches and vectors."""

from collections.abc import Sequence
from typing import Any

from opsmith.core.dtypes import UINT8
from opsmith.core.spec import Shape
from opsmith.core.view import Constant, View
from opsmith.families.shared.launch import Fixed, Table
from opsmith.families.shared.target import Target

LINE_BYTES = 64
# A read waits for an earlier store whose address agrees with its own modulo this.
ALIASED_BYTES = 4096
CACHED_BYTES = 1 << 19  # this much stays in the cache of one core
AHEAD_BYTES = 1 << 13  # how far ahead of a steady reader memory is asked for
# A result has left the caches by the time that it is read, if with its inputs it is this large.
STREAMED_BYTES = 32 << 20
# A kernel reads these strides with wide loads and shuffles.
SHUFFLED_STEPS = (-2, -1, 0, 1, 2, 3)
ITEM_LANES = 16  # of a vector that is read item by item


def walk_table(shape: Shape, strides: list[Shape]) -> Table:
    """What the CPU's `walk` reads: for each axis, innermost first, its length and its strides."""
    axes = [(size, *steps) for size, *steps in zip(shape, *strides, strict=True)][::-1]
    padding = [(1, *[0] * len(strides))] * (3 - len(axes))
    return Table(tuple(word for axis in axes + padding for word in axis))


def streams(out: View, inputs: Sequence[Any] | None = None) -> bool:
    """Whether to write a result past the caches. By default, as much is read as is written."""
    written = out.buffer.nbytes
    read = sum(x.buffer.span for x in inputs or [out] if isinstance(x, View))
    return written + min(read, written) >= STREAMED_BYTES


def repeated_byte(value: Any, out: View) -> int | None:
    """The byte that the C library would fill `out` with to give it `value`, if there is one."""
    if not isinstance(value, Constant) or value.dtype != out.dtype:
        return None
    first, *rest = value.pattern.to_bytes(out.dtype.itemsize)
    return first if all(byte == first for byte in rest) else None


def shuffled(step: int) -> int | Fixed:
    return Fixed(step) if step in SHUFFLED_STEPS else step


def unrolled(length: int, target: Target) -> int | Fixed:
    """A row so short that testing its length would cost more than moving its items."""
    return Fixed(length) if length < 8 and not target.is_borrowed else length


def as_bytes(view: View) -> View:
    return View(view.buffer, UINT8, (), (), view.offset * view.dtype.itemsize)
