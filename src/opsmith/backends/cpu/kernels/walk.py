"""Visits a stretch of a strided iteration space, one run along its innermost axis at a time."""

from typing import Any

from opsmith.backends.cpu.blocks import scalar, traced
from opsmith.backends.cpu.memory import get_item
from opsmith.backends.cpu.tracing import helper


@traced
def moved(cursors: Any, strides: Any, distance: Any) -> Any:
    """Each cursor, a pointer or a position, `distance` steps further on. Constants stay."""
    each = (
        strides
        if isinstance(strides, tuple)
        else [get_item(strides, i) for i in range(len(cursors))]
    )
    return tuple(
        cursor if getattr(cursor, "lanes", 0) else cursor + stride * distance
        for cursor, stride in zip(cursors, each, strict=True)
    )


@traced
def split(number: Any, size: Any) -> Any:
    """`divmod` of positive numbers, without the cost of Python's rule for signs."""
    number, size = scalar(number), scalar(size)
    return number // size, number % size


@helper
def seek(origin: Any, axes: Any, flat: int) -> Any:
    """The cursors at item `flat`, its column, and how many rows its plane has left."""
    rest, column = split(flat, axes[0])
    cursors = moved(origin, axes + 1, column)
    axis = axes + (len(origin) + 1)
    rows_left = axis[0] - split(rest, axis[0])[1]
    while rest:
        rest, position = split(rest, axis[0])
        cursors = moved(cursors, axis + 1, position)
        axis += len(origin) + 1
    return cursors, column, rows_left


@traced
def next_row(cursors: Any, axes: Any, column: Any) -> Any:
    """The cursors at the start of the row after the one in which they stand at `column`."""
    return moved(moved(cursors, axes + 1, -column), axes + (len(cursors) + 2), 1)


@traced
def row_strides(axes: Any, cursors: Any) -> Any:
    """The strides from one row to the next, for a kernel to keep in registers."""
    return tuple(get_item(axes, len(cursors) + 2 + i) for i in range(len(cursors)))
