"""Turning points into offsets, and reporting those that are out of range."""

from typing import Any

from opsmith.backends.cpu.blocks import constant, traced, where
from opsmith.backends.cpu.memory import get_item, set_item
from opsmith.core.dtypes import INT64, unsigned

UINT64 = unsigned(8)


@traced
def report(fault: Any, item: Any, bound: Any) -> None:
    for word, value in enumerate((1, item, bound)):
        set_item(fault, word, value)


def coordinates(index: Any, axes: Any) -> Any:
    """For each coordinate of a point: as given, wrapped, whether it is bad, and its axis."""
    for distance, bound, stride in axes:
        given = get_item(index, distance).to(INT64)
        wrapped = given + (given >> 63 & bound) if index.dtype.kind == "i" else given
        yield given, wrapped, wrapped.view(UINT64) >= bound.view(UINT64), bound, stride


@traced
def resolve(index: Any, axes: Any) -> Any:
    """The offset of the point at `index`, and whether it is out of range."""
    offset, is_bad = constant(0, INT64), None
    for _, wrapped, bad, _, stride in coordinates(index, axes):
        offset, is_bad = offset + wrapped * stride, bad if is_bad is None else is_bad | bad
    return offset, is_bad


@traced
def resolve_id(index: Any, axes: Any, wrap: bool) -> Any:
    """The same, except that without wrapping a negative id is out of range too."""
    if wrap:
        return resolve(index, axes)
    ((given, _, _, bound, _),) = coordinates(index, axes)
    return given, given.view(UINT64) >= bound.view(UINT64)


@traced
def is_dropped(index: Any, wrap: bool) -> Any:
    given = get_item(index, 0)
    return given != given if wrap else given < 0


@traced
def report_point(fault: Any, index: Any, axes: Any) -> None:
    """Report the first bad coordinate of the point at `index`."""
    item = limit = constant(0, INT64)
    for given, _, bad, bound, _ in reversed(list(coordinates(index, axes))):
        item, limit = where(bad, given, item), where(bad, bound, limit)
    report(fault, item, limit)


def locate(
    task: int, keys: Any, index: Any, index_step: int, axes: Any, fault: Any, count: int,
    places: int, chunk: int, WRAP: bool,
) -> None:  # fmt: skip
    for j in range(task * chunk, min(count, (task + 1) * chunk)):
        point = index + j * index_step
        place, is_bad = resolve_id(point, axes, WRAP)
        if is_bad:
            if not is_dropped(point, WRAP):
                report_point(fault, point, axes)
                return
            place = places
        keys[j] = place
