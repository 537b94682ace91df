"""Scatters: through tables of accumulators, through sorted keys, or by overwriting."""

from typing import Any

from opsmith.backends.cpu.blocks import constant, traced
from opsmith.backends.cpu.kernels.coordinates import is_dropped, report_point, resolve_id
from opsmith.backends.cpu.memory import load, load_at, prefetch, stack, store, store_at
from opsmith.backends.cpu.vectors import apply, cast, spread
from opsmith.core.dtypes import INT64

# How many rows ahead a row is asked for.
AHEAD = 12


def scattered(rows: Any, column: Any, lanes: int) -> Any:
    """The offsets of columns that span several strided axes."""
    _, _, sizes, steps = rows
    rest, offsets = constant(range(lanes), INT64) + column, 0
    for size, step in zip(sizes, steps, strict=False):
        rest, offsets = rest // size, rest % size * step + offsets
    return rest * steps[-1] + offsets


@traced
def read(rows: Any, row: Any, column: Any, inner: Any, lanes: int) -> Any:
    pointer, row_stride, sizes, steps = rows
    if sizes:
        return load_at(pointer + row * row_stride, scattered(rows, column, lanes), inner - column)
    return load(pointer + (row * row_stride + column * steps[0]), lanes, inner - column, steps[0])


@traced
def write(out: Any, row: Any, column: Any, inner: Any, block: Any, merge: Any) -> None:
    pointer, row_stride, sizes, steps = out
    if merge:
        block = apply(merge, cast(read(out, row, column, inner, block.lanes), block), block)
    if sizes:
        store_at(
            pointer + row * row_stride, scattered(out, column, block.lanes), block, inner - column
        )
    else:
        store(pointer + (row * row_stride + column * steps[0]), block, inner - column, steps[0])


@traced
def ask_for(rows: Any, row: Any, column: Any, lanes: int) -> None:
    prefetch(rows[0] + (row * rows[1] + column), lanes + 1)


def accumulate(
    task: int, totals: Any, marks: Any, stride: int, updates: Any, index: Any, index_step: int,
    axes: Any, fault: Any, count: int, places: int, inner: int, neutral: Any, chunk: int,
    COMBINE: Any, WRAP: bool, LANES: int,
) -> None:  # fmt: skip
    """Combine one stretch of the updates, in order, into a table of its own."""
    totals += task * stride
    width = 1 if LANES == 1 else inner
    for i in range(0, stride, 64):
        store(totals + i, spread(neutral, 64))
    if marks is not None:
        for place in range(places):
            marks[task * places + place] = 0
    for j in range(task * chunk, min(count, (task + 1) * chunk)):
        point = index + j * index_step
        place, is_bad = resolve_id(point, axes, WRAP)
        if is_bad:
            if is_dropped(point, WRAP):
                continue
            report_point(fault, point, axes)
            return
        if marks is not None:
            marks[task * places + place] = 1
        for column in range(0, width, LANES):
            total = totals + (place * width + column)
            items = cast(read(updates, j, column, width, LANES), neutral)
            store(total, apply(COMBINE, load(total, LANES, width - column), items), width - column)


def finish(
    task: int, out: Any, totals: Any, marks: Any, stride: int, tables: int, places: int, inner: int,
    neutral: Any, chunk: int, COMBINE: Any, MERGE: Any, LANES: int,
) -> None:  # fmt: skip
    """Combine the tables, in order, into the output."""
    for place in range(task * chunk, min(places, (task + 1) * chunk)):
        if marks is not None:
            hits = 0
            for table in range(tables):
                hits += marks[table * places + place]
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
    neutral: Any, chunk: int, COMBINE: Any, MERGE: Any, LANES: int,
) -> None:  # fmt: skip
    """Combine each run of equal sorted keys that starts in this task's stretch."""
    start, stop = task * chunk, min(count, (task + 1) * chunk)
    while 0 < start < stop and keys[start] == keys[start - 1]:
        start += 1
    while start < stop and keys[start] < places:
        place, end = keys[start], start
        for column in range(0, inner, LANES):
            result, end = spread(neutral, LANES), start
            ask_for(out, keys[min(start + AHEAD, count - 1)], column, LANES)
            while end < count and keys[end] == place:
                ask_for(updates, order[min(end + AHEAD, count - 1)], column, LANES)
                items = read(updates, order[end], column, inner, LANES)
                result = apply(COMBINE, result, cast(items, result))
                end += 1
            write(out, place, column, inner, result, MERGE)
        start = end


BATCH = 1024


def overwrite(
    task: int, out: Any, updates: Any, keys: Any, count: int, places: int, inner: int, chunk: int,
    LANES: int,
) -> None:  # fmt: skip
    """Copy, in order, the updates whose places this task owns."""
    own = stack(task, BATCH)
    for start in range(0, count, BATCH):
        found = 0
        for j in range(start, min(count, start + BATCH)):
            own[found] = j
            found += (keys[j] >= task * chunk) & (keys[j] < (task + 1) * chunk)
        for i in range(found):
            later = own[min(i + AHEAD, found - 1)]
            for column in range(0, inner, LANES):
                ask_for(updates, later, column, LANES)
                ask_for(out, keys[later], column, LANES)
                write(
                    out,
                    keys[own[i]],
                    column,
                    inner,
                    read(updates, own[i], column, inner, LANES),
                    None,
                )
