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
def next_plane(origin: Any, row: Any, planes_left: int, axes: Any, flat: int) -> Any:
    """The start of item `flat`'s row, its column, and the rows and planes left in the next axes.

    While there are planes left, `row` stands just past the last one, which spares the divisions.
    """
    width = len(origin) + 1
    rows, planes = axes + width, axes + 2 * width
    if planes_left:
        return moved(moved(row, rows + 1, -rows[0]), planes + 1, 1), 0, rows[0], planes_left - 1
    rest, column = split(flat, axes[0])
    plane, position = split(rest, rows[0])
    row, rows_left = moved(origin, rows + 1, position), rows[0] - position
    planes_left = planes[0] - 1 - split(plane, planes[0])[1]
    while plane:
        plane, position = split(plane, planes[0])
        row = moved(row, planes + 1, position)
        planes += width
    return row, column, rows_left, planes_left


@traced
def row_strides(axes: Any, cursors: Any) -> Any:
    """The strides from one row to the next, for a kernel to keep in registers."""
    return tuple(get_item(axes, len(cursors) + 2 + i) for i in range(len(cursors)))
