"""Scatters: through tables of accumulators, through sorted keys, or by overwriting."""

from typing import Any

from opsmith.backends.cpu.blocks import Pointer, traced
from opsmith.backends.cpu.kernels.coordinates import is_dropped, report_point, resolve
from opsmith.backends.cpu.memory import first, load, prefetch, read_ahead, stack, store
from opsmith.backends.cpu.vectors import apply, cast, count_true, iota, spread, store_marked


def columns(rows: Any, row: Any, column: Any) -> tuple[Any, Any]:
    """Where a row's items from `column` on lie: a pointer, and a stride or a table of offsets."""
    pointer, row_stride, step = rows
    if isinstance(step, Pointer):
        return pointer + row * row_stride, step + column
    return pointer + (row * row_stride + column * step), step


@traced
def read(rows: Any, row: Any, column: Any, inner: Any, lanes: int) -> Any:
    start, step = columns(rows, row, column)
    return load(start, lanes, inner - column, step)


@traced
def write(out: Any, row: Any, column: Any, inner: Any, block: Any, merge: Any) -> None:
    if merge:
        block = apply(merge, read(out, row, column, inner, block.lanes), block)
    start, step = columns(out, row, column)
    store(start, block, inner - column, step)


@traced
def ask_for(rows: Any, row: Any, column: Any, lanes: int) -> None:
    prefetch(columns(rows, row, column)[0], lanes + 1)


def accumulate(
    task: int, totals: Any, marks: Any, marks_stride: int, stride: int, updates: Any, index: Any,
    index_step: int, axes: Any, fault: Any, count: int, places: int, inner: int, neutral: Any,
    chunk: int, COMBINE: Any, KEEPS: Any, WRAP: bool, LANES: int,
) -> None:  # fmt: skip
    """Combine one stretch of the updates, in order, into a table of its own."""
    totals += task * stride
    width = 1 if LANES == 1 else inner
    for i in range(0, stride, 64):
        store(totals + i, spread(neutral, 64))
    if marks is not None:
        for place in range(places):
            marks[task * marks_stride + place] = 0
    for j in range(task * chunk, min(count, (task + 1) * chunk)):
        point = index + j * index_step
        read_ahead(point, 1, index_step)
        place, is_bad = resolve(point, axes, WRAP)
        if is_bad:
            if is_dropped(point, WRAP):
                continue
            report_point(fault, point, axes)
            return
        if marks is not None:
            marks[task * marks_stride + place] = 1
        for column in range(0, width, LANES):
            total = totals + (place * width + column)
            items = cast(read(updates, j, column, width, LANES), neutral)
            before = load(total, LANES, width - column)
            # An extreme seldom changes, and the next update of its place would wait for the store.
            if KEEPS is not None and count_true(apply(KEEPS, before, items)):
                continue
            store(total, apply(COMBINE, before, items), width - column)


def finish(
    task: int, out: Any, totals: Any, marks: Any, marks_stride: int, stride: int, tables: int,
    places: int, inner: int, neutral: Any, chunk: int, COMBINE: Any, MERGE: Any, LANES: int,
) -> None:  # fmt: skip
    """Combine the tables, in order, into the output."""
    for place in range(task * chunk, min(places, (task + 1) * chunk)):
        if marks is not None:
            hits = 0
            for table in range(tables):
                hits += marks[table * marks_stride + place]
            if not hits:
                continue
        for column in range(0, inner, LANES):
            result = spread(neutral, LANES)
            for table in range(tables):
                total = totals + (table * stride + place * inner + column)
                result = apply(COMBINE, result, load(total, LANES, inner - column))
            write(out, place, column, inner, result, MERGE)


def reduce(
    task: int, out: Any, updates: Any, keys: Any, order: Any, count: int, places: int, inner: int,
    neutral: Any, chunk: int, strips: int, width: int, ahead: Any, COMBINE: Any, MERGE: Any,
    LANES: int,
) -> None:  # fmt: skip
    """Combine a strip of columns of each run of equal sorted keys that starts in a stretch."""
    stretch, strip = divmod(task, strips)
    start, stop = stretch * chunk, min(count, (stretch + 1) * chunk)
    while 0 < start < stop and keys[start] == keys[start - 1]:
        start += 1
    while start < stop and keys[start] < places:
        place, end = keys[start], start
        is_alone = start + 1 == count or keys[start + 1] != place
        for column in range(strip * width, min(inner, (strip + 1) * width), LANES):
            result, end = spread(neutral, LANES), start
            if ahead is not None:
                ask_for(out, keys[min(start + ahead, count - 1)], column, LANES)
            if is_alone:
                # One operation rounds the same without a wider accumulator.
                if ahead is not None:
                    ask_for(updates, order[min(end + ahead, count - 1)], column, LANES)
                items = read(updates, order[start], column, inner, LANES)
                write(out, place, column, inner, apply(COMBINE, cast(neutral, items), items), MERGE)
                end += 1
                continue
            while end < count and keys[end] == place:
                if ahead is not None:
                    ask_for(updates, order[min(end + ahead, count - 1)], column, LANES)
                items = read(updates, order[end], column, inner, LANES)
                result = apply(COMBINE, result, cast(items, result))
                end += 1
            write(out, place, column, inner, result, MERGE)
        start = end


BATCH = 1024
BATCH_ROOM = BATCH + 32  # for a last whole vector, and for looking ahead


def direct(
    task: int, out: Any, source: Any, keys: Any, count: int, places: int, inner: int, owners: int,
    shift: int, strips: int, width: int, ahead: Any, BY_PLACE: bool, MERGE: Any, LANES: int,
) -> None:  # fmt: skip
    """Merge rows into the places that this task owns, in order. They are the updates, or else
    the source's rows at the same places."""
    owner, strip = divmod(task, strips)
    low, high = (0, 1) if LANES == 1 else (strip * width, min(inner, (strip + 1) * width))
    own, rows = stack(keys, BATCH_ROOM), stack(keys, BATCH_ROOM)
    for start in range(0, count, BATCH):
        found = 0
        for j in range(0, min(BATCH, count - start), 16):
            block = load(keys + (start + j), 16, count - start - j)
            # Hashing deals out neighbouring places, which are often all the busy ones.
            is_mine = ((cast(block >> shift, iota(1)) * 40503 & 0xFFFF) * owners >> 16) == owner
            is_mine = is_mine & (block < places) & first(count - start - j, 16)
            store_marked(own + found, block, is_mine)
            store_marked(rows + found, cast(iota(16), keys) + j, is_mine)
            found += count_true(is_mine)
        for i in range(found):
            place, row = own[i], own[i] if BY_PLACE else start + rows[i]
            for column in range(low, high, LANES):
                if ahead is not None:
                    ask_for(out, own[i + ahead], column, LANES)
                    if BY_PLACE:
                        ask_for(source, own[i + ahead], column, LANES)
                    elif LANES > 1:
                        ask_for(source, start + rows[i + ahead], column, LANES)
                write(out, place, column, high, read(source, row, column, high, LANES), MERGE)
