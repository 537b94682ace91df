"""A scatter's points, checked and listed a batch at a time, and the updates that go with them.

A tensor's rows are a pointer, a row stride, a stride or a table of offsets for the columns, and
the key of NaN if items are read as keys. A batch lists the places of its points, and either their
items, if those are single, or their rows, if some may be left out.
"""

from typing import Any

from opsmith.backends.cpu.blocks import Pointer, scalar, traced
from opsmith.backends.cpu.kernels.coordinates import LANES, report_point, resolve_block, undropped
from opsmith.backends.cpu.memory import first, get_item, load, read_ahead, stack, store
from opsmith.backends.cpu.tracing import helper
from opsmith.backends.cpu.vectors import apply, cast, count_true, first_true, iota, store_marked
from opsmith.core.dtypes import INT32
from opsmith.families.scatter.cpu.keys import to_key

ITEM_BATCH, ROW_BATCH = 256, 1024


@traced
def batch_length(batch: Any) -> int:
    """The first rows of a batch were not asked for ahead, so rows come in long ones."""
    return ROW_BATCH if batch[2] is None else ITEM_BATCH


@traced
def columns(rows: Any, row: Any, column: Any) -> tuple[Any, Any]:
    """Where a row's items from `column` on lie: a pointer, and a stride or a table of offsets."""
    pointer, row_stride, step, *_ = rows
    if isinstance(step, Pointer):
        return pointer + row * row_stride, step + column
    return pointer + (row * row_stride + column * step), step


def converted(rows: Any, items: Any) -> Any:
    return apply(to_key, items, rows[3]) if len(rows) > 3 else items


@traced
def read(rows: Any, row: Any, column: Any, inner: Any, lanes: int) -> Any:
    start, step = columns(rows, row, column)
    return converted(rows, load(start, lanes, inner - column, step))


def read_single(rows: Any, row: Any, count: Any) -> Any:
    """The one item of each of `count` rows. Few CPUs can pack items of less than four bytes."""
    start = rows[0] + row * rows[1]
    read_ahead(start, LANES, rows[1])
    items = converted(rows, load(start, LANES, count, rows[1]))
    return items.to(INT32) if items.dtype.itemsize < 4 else items


@traced
def new_batch(key: Any, updates: Any, owners: Any, wrap: bool, single: bool) -> Any:
    room = ROW_BATCH + 64  # for a last vector, and for looking ahead
    rows = None if single or (wrap and owners is None) else stack(iota(1), room)
    items = stack(read_single(updates, 0, 1), room) if single else None  # only for its dtype
    return stack(key, room), rows, items


@traced
def row_of(batch: Any, i: Any) -> Any:
    return i if batch[1] is None else get_item(batch[1], i)


@traced
def read_listed(
    batch: Any, updates: Any, start: Any, i: Any, column: Any, inner: Any, lanes: int
) -> Any:
    """Items of the update that is `i`-th in the batch that begins at `start`."""
    if batch[2] is not None:
        return load(batch[2] + i, 1)
    return read(updates, start + row_of(batch, i), column, inner, lanes)


@traced
def entries(batch: Any, found: Any, updates: Any, start: Any, j: Any, count: Any) -> Any:
    """What a vector of points adds to each list of the batch."""
    places, rows, items = batch
    single = items and read_single(updates, start + j, count - j)
    return found.to(places.dtype), rows and iota(LANES) + j, single


@traced
def append(batch: Any, listed: Any, blocks: Any, wanted: Any) -> None:
    for room, block in zip(batch, blocks, strict=True):
        if room and wanted is None:
            store(room + listed, block)
        elif room:
            store_marked(room + listed, block, wanted)


@helper
def list_points(
    batch: Any, updates: Any, index: Any, index_step: int, axes: Any, fault: Any, start: int,
    stop: int, owner: int, owners: Any, wrap: bool,
) -> Any:  # fmt: skip
    """Fill the batch with the points from `start` on, and count them: -1 if one is bad.

    Dropped points are left out. So are those of other owners, if `owners` has how many there are
    and the bits of a place that they ignore.
    """
    listed, count = scalar(0), min(batch_length(batch), stop - start)
    for j in range(0, count, LANES):
        points = index + (start + j) * index_step
        found, outside = resolve_block(points, axes, wrap, LANES, count - j, index_step)
        blocks = entries(batch, found, updates, start, j, count)
        if owners is None and not count_true(outside):
            append(batch, listed, blocks, None)
            listed += min(LANES, count - j)
            continue
        bad = undropped(index, found, outside, wrap)
        if count_true(bad):
            report_point(fault, points + first_true(bad) * index_step, axes)
            return -1
        wanted = ~outside & first(count - j, LANES)
        if owners is not None:
            # Hashing deals out neighbouring places, which are often all the busy ones.
            mixed = cast(found >> owners[1], iota(1)) * 40503 & 0xFFFF
            wanted = wanted & (mixed * owners[0] >> 16 == owner)
        append(batch, listed, blocks, wanted)
        listed += count_true(wanted)
    return listed
