"""Turning points into offsets, and reporting those that are out of range."""

from typing import Any

from opsmith.backends.cpu.blocks import branch, constant, traced
from opsmith.backends.cpu.memory import first, get_item, load, read_ahead, set_item, store
from opsmith.backends.cpu.processor import has_feature
from opsmith.backends.cpu.vectors import count_true, first_true, where
from opsmith.core.dtypes import INT32, INT64, unsigned

UINT64 = unsigned(8)
LANES = 16


@traced
def report(fault: Any, item: Any, bound: Any) -> None:
    for word, value in enumerate((1, item, bound)):
        set_item(fault, word, value)


def coordinates(index: Any, axes: Any, read: Any = get_item) -> Any:
    """For each coordinate of a point: as given, wrapped, whether it is bad, and its axis."""
    for distance, bound, stride in axes:
        given = read(index, distance).to(INT64)
        wrapped = given + (given >> 63 & bound) if index.dtype.kind == "i" else given
        yield given, wrapped, wrapped.view(UINT64) >= bound.view(UINT64), bound, stride


def scaled(positions: Any, bound: Any, stride: Any) -> Any:
    """Before AVX-512, a product of vectors is one instruction only if its factors have 32 bits."""
    if isinstance(stride, int) or not positions.lanes or has_feature("avx512dq"):
        return positions * stride
    short = positions.to(INT32).to(INT64)
    is_short = (bound | stride + 2**30).view(UINT64) < 2**31
    return branch(is_short, lambda: short * stride.to(INT32), lambda: positions * stride)


@traced
def resolve(index: Any, axes: Any, wrap: bool = True, read: Any = get_item) -> Any:
    """The offset of the point at `index`, and whether it is out of range.

    Without wrapping, a negative id is out of range too.
    """
    offset, is_bad = constant(0, INT64), None
    for given, wrapped, bad, bound, stride in coordinates(index, axes, read):
        if not wrap:
            return given, given.view(UINT64) >= bound.view(UINT64)
        offset, is_bad = (
            offset + scaled(wrapped, bound, stride),
            bad if is_bad is None else is_bad | bad,
        )
    return offset, is_bad


@traced
def resolve_block(index: Any, axes: Any, wrap: bool, lanes: int, count: Any, step: Any) -> Any:
    """The same for `count` points that lie `step` apart. The other lanes hold a point of zeros."""
    read_ahead(index, lanes, step)
    return resolve(index, axes, wrap, lambda at, k: load(at + k, lanes, count, step))


@traced
def undropped(index: Any, offsets: Any, outside: Any, wrap: bool) -> Any:
    """The points out of range that are errors, as opposed to negative ids."""
    return outside if wrap or index.dtype.kind != "i" else outside & (offsets >= 0)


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
    stop = min(count, (task + 1) * chunk)
    for j in range(task * chunk, stop, LANES):
        found, bad = resolve_block(index + j * index_step, axes, WRAP, LANES, stop - j, index_step)
        if count_true(bad):
            bad = undropped(index, found, bad, WRAP) & first(stop - j, LANES)
            if count_true(bad):
                report_point(fault, index + (j + first_true(bad)) * index_step, axes)
                return
        if keys is not None:
            store(keys + j, found if WRAP else where(found < 0, places, found), stop - j)
