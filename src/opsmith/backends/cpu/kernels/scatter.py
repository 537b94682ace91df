"""Scatters: through tables of accumulators, through sorted keys, or straight into the result."""

import math
from typing import Any

from opsmith.backends.cpu.blocks import branch, scalar, traced
from opsmith.backends.cpu.kernels.batches import (
    append,
    batch_length,
    columns,
    list_points,
    new_batch,
    read,
    read_listed,
    row_of,
)
from opsmith.backends.cpu.kernels.coordinates import LANES as POINTS
from opsmith.backends.cpu.memory import copy_items, first, load, prefetch, stack, store
from opsmith.backends.cpu.processor import has_feature
from opsmith.backends.cpu.tracing import helper
from opsmith.backends.cpu.vectors import across, apply, cast, count_true, spread, where
from opsmith.core.dtypes import FLOAT64, unsigned
from opsmith.families.scatter.cpu.tables import WAY_PLACES
from opsmith.families.shared.combiners import multiply_finitely

HELD_COLUMNS, ROWS_AT_ONCE = 2048, 8


def finite_product(total: Any, factor: Any) -> Any:
    """Totals are seldom beyond 2**±256, and from within no float32 factor reaches the bounds."""
    is_within = across("or", total.view(unsigned(8)) - (767 << 52)) & (3 << 61) == 0
    return branch(
        is_within, lambda: total * factor, lambda: apply(multiply_finitely, total, factor)
    )


@traced
def merged(formula: Any, a: Any, b: Any) -> Any:
    """Unless it is fenced in, a choice between floats becomes a branch or a masked store."""
    if formula is multiply_finitely and a.dtype == FLOAT64:
        return finite_product(a, b)
    is_choice = a.is_float and "where" in formula.__code__.co_names
    if not is_choice or (a.lanes > 1 and has_feature("avx512f")):
        return apply(formula, a, b)
    wide = (block.spread(max(2, a.lanes)) for block in (a, b))
    return apply(formula, *wide).intrinsic("arithmetic.fence").shuffle(range(a.lanes))


@traced
def write(
    out: Any, row: Any, column: Any, inner: Any, block: Any, merge: Any, padded: bool = False,
    one_nan: bool = False,
) -> None:  # fmt: skip
    """Rows that are padded to whole blocks need no masks, which stall a place's next update.

    Which of two NaNs an operation keeps differs between kernels, so `one_nan` replaces them all.
    """
    start, step = columns(out, row, column)
    count = None if padded else inner - column
    if merge:
        block = merged(merge, load(start, block.lanes, count, step), block)
    store(start, where(block != block, math.nan, block) if one_nan else block, count, step)


@traced
def ask_for(rows: Any, row: Any, column: Any, lanes: int) -> None:
    prefetch(columns(rows, row, column)[0], lanes + 1)


@traced
def fitting(lanes: int, formula: Any) -> int:
    """Columns do not affect each other, so fewer are taken at once where registers are fewer.

    A finite product holds its factors and its totals together, for its rare branch.
    """
    most = 16 if formula is multiply_finitely else 32
    return lanes if has_feature("avx512f") else min(lanes, most)


def accumulate(
    task: int, totals: Any, marks: Any, marks_stride: int, stride: int, updates: Any, index: Any,
    index_step: int, axes: Any, fault: Any, count: int, inner: int, width: int,
    neutral: Any, key: Any, owners: Any, chunk: int, ahead: Any, COMBINE: Any, WRAP: bool,
    SINGLE: bool, WAYS: int, LANES: int,
) -> None:  # fmt: skip
    """Combine one stretch of the updates, in order, into a table whose rows have `width`.

    A place has `WAYS` rows that take turns, so that a run of its updates need not wait on one.
    """
    lanes = fitting(LANES, COMBINE)
    totals += task * stride
    for i in range(0, stride, 64):
        store(totals + i, spread(neutral, 64))
    if marks is not None:
        for place in range(marks_stride):
            marks[task * marks_stride + place] = 0
    batch = new_batch(key, updates, owners, WRAP, SINGLE)
    stop = min(count, (task + 1) * chunk)
    for start in range(task * chunk, stop, batch_length(batch)):
        found = list_points(
            batch, updates, index, index_step, axes, fault, start, stop, 0, owners, WRAP
        )
        if found < 0:
            return
        for i in range(found):
            place = batch[0][i] + (i & WAYS - 1) * WAY_PLACES
            if marks is not None:
                marks[task * marks_stride + place] = 1
            for column in range(0, inner, lanes):
                if ahead is not None:
                    prefetch(totals + (batch[0][i + ahead] * width + column), lanes)
                    ask_for(updates, start + row_of(batch, i + ahead), column, lanes)
                total = totals + (place * width + column)
                items = read_listed(batch, updates, start, i, column, inner, lanes)
                store(total, merged(COMBINE, load(total, lanes), cast(items, neutral)))


def finish(
    task: int, out: Any, totals: Any, marks: Any, marks_stride: int, stride: int, tables: int,
    places: int, inner: int, width: int, neutral: Any, chunk: int, COMBINE: Any, MERGE: Any,
    ONE_NAN: bool, WAYS: int, LANES: int,
) -> None:  # fmt: skip
    """Combine the tables, in order, into the output."""
    lanes = fitting(LANES, COMBINE)
    for place in range(task * chunk, min(places, (task + 1) * chunk)):
        last = place + (WAYS - 1) * WAY_PLACES
        if marks is not None:
            hits = 0
            for table in range(tables):
                for row in range(place, last + 1, WAY_PLACES):
                    hits += marks[table * marks_stride + row]
            if not hits:
                continue
        for column in range(0, inner, lanes):
            result = spread(neutral, lanes)
            for table in range(tables):
                for row in range(place, last + 1, WAY_PLACES):
                    total = totals + (table * stride + row * width + column)
                    result = apply(COMBINE, result, load(total, lanes))
            write(out, place, column, inner, result, MERGE, False, ONE_NAN)


@helper
def next_run(keys: Any, start: int, stop: int) -> int:
    """The first position from `start` at which a run of sorted keys starts, or else `stop`."""
    while 0 < start < stop and keys[start] == keys[start - 1]:
        start += 1
    return start


def reduce(
    task: int, out: Any, updates: Any, keys: Any, order: Any, count: int, places: int, inner: int,
    neutral: Any, chunk: int, strips: int, width: int, ahead: Any, cut: Any, COMBINE: Any,
    MERGE: Any, ONE_NAN: bool, LANES: int,
) -> None:  # fmt: skip
    """Combine a strip of columns of each run of equal sorted keys that starts in a stretch.

    The updates from number `cut` on are first combined among themselves, as in a second table.
    """
    lanes = fitting(LANES, COMBINE)
    stretch, strip = divmod(task, strips)
    stop = min(count, (stretch + 1) * chunk)
    start = next_run(keys, stretch * chunk, stop)
    while start < stop and keys[start] < places:
        place, end = keys[start], start
        low, high = strip * width, min(inner, (strip + 1) * width)
        if cut is None and (start + 1 == count or keys[start + 1] != place):
            # One operation rounds the same without a wider accumulator.
            for column in range(low, high, LANES):
                if ahead is not None:
                    ask_for(out, keys[min(start + ahead, count - 1)], column, LANES)
                    ask_for(updates, order[min(start + ahead, count - 1)], column, LANES)
                items = read(updates, order[start], column, inner, LANES)
                write(out, place, column, inner, apply(COMBINE, cast(neutral, items), items), MERGE)
            start += 1
            continue
        for column in range(low, high, lanes):
            result, end = spread(neutral, lanes), start
            if ahead is not None:
                ask_for(out, keys[min(start + ahead, count - 1)], column, lanes)
            earlier, limit = result, count if cut is None else cut
            while end < count and keys[end] == place:
                if cut is not None:
                    if order[end] >= limit:
                        earlier, result, limit = result, earlier, count
                if ahead is not None:
                    ask_for(updates, order[min(end + ahead, count - 1)], column, lanes)
                elif inner > 8 * lanes:  # no prefetcher follows many long rows at once
                    ask_for(updates, order[end], column + 2 * lanes, lanes)
                items = read(updates, order[end], column, inner, lanes)
                result = merged(COMBINE, result, cast(items, result))
                end += 1
            if cut is not None:
                result = apply(COMBINE, earlier, result)
            write(out, place, column, inner, result, MERGE, False, ONE_NAN)
        start = end


def reduce_long(
    task: int, out: Any, updates: Any, keys: Any, order: Any, count: int, places: int, inner: int,
    neutral: Any, chunk: int, strips: int, width: int, COMBINE: Any, MERGE: Any, LANES: int,
) -> None:  # fmt: skip
    """The same for long runs of long rows, which memory delivers fastest a few rows at a time."""
    lanes, totals = fitting(LANES, COMBINE), stack(neutral, HELD_COLUMNS)
    stretch, strip = divmod(task, strips)
    stop = min(count, (stretch + 1) * chunk)
    start = next_run(keys, stretch * chunk, stop)
    while start < stop and keys[start] < places:
        end, high = next_run(keys, start + 1, count), min(inner, (strip + 1) * width)
        for low in range(strip * width, high, HELD_COLUMNS):
            for top in range(start, end, ROWS_AT_ONCE):
                for column in range(low, min(high, low + HELD_COLUMNS), lanes):
                    held = totals + (column - low)
                    result = load(held, lanes) if top > start else spread(neutral, lanes)
                    for j in range(top, min(end, top + ROWS_AT_ONCE)):
                        ask_for(updates, order[j], column + 4 * lanes, lanes)
                        items = read(updates, order[j], column, inner, lanes)
                        result = merged(COMBINE, result, cast(items, result))
                    if top + ROWS_AT_ONCE < end:
                        store(held, result)
                    else:
                        write(out, keys[start], column, inner, result, MERGE)
        start = end


def direct(
    task: int, out: Any, updates: Any, index: Any, index_step: int, axes: Any, fault: Any,
    count: int, key: Any, inner: int, owners: Any, strips: int, width: int, ahead: Any,
    MERGE: Any, WRAP: bool, SINGLE: bool, COPIES: bool, PADDED: bool, ACROSS: bool, LANES: int,
) -> None:  # fmt: skip
    """Merge the updates into the places that this task owns, in order."""
    lanes = fitting(LANES, MERGE)
    owner, strip = divmod(task, strips)
    low, high = (0, 1) if inner == 1 else (strip * width, min(inner, (strip + 1) * width))
    batch = new_batch(key, updates, owners, WRAP, SINGLE)
    own = batch[0]
    for start in range(0, count, batch_length(batch)):
        found = list_points(
            batch, updates, index, index_step, axes, fault, start, count, owner, owners, WRAP
        )
        if found < 0:
            return
        if ACROSS:
            for column in range(low, high):
                for i in range(found):
                    item = read_listed(batch, updates, start, i, column, high, 1)
                    write(out, own[i], column, high, item, MERGE)
            continue
        for i in range(found):
            if COPIES:
                if ahead is not None:
                    ask_for(out, own[i + ahead], low, LANES)
                source = columns(updates, start + row_of(batch, i), low)[0]
                copy_items(columns(out, own[i], low)[0], source, high - low)
                continue
            for column in range(low, high, lanes):
                if ahead is not None:
                    ask_for(out, own[i + ahead], column, lanes)
                    if lanes > 1:
                        ask_for(updates, start + row_of(batch, i + ahead), column, lanes)
                items = read_listed(batch, updates, start, i, column, high, lanes)
                write(out, own[i], column, high, items, MERGE, PADDED)


def widened(
    task: int, out: Any, updates: Any, index: Any, index_step: int, axes: Any, fault: Any,
    count: int, places: int, key: Any, owners: Any, totals: Any, hits: Any, blocks: Any, room: int,
    shift: int, MERGE: Any, WRAP: bool, SINGLE: bool, IS_FAR: bool, SPLITS: bool,
    NARROW_HITS: int,
) -> None:  # fmt: skip
    """The same for single items, with wider totals for a block that has had `NARROW_HITS` hits.

    If it `SPLITS`, those items are first taken out of a batch that is likely to mix them with
    others, which spares mispredictions.
    """
    own, _, items = batch = new_batch(key, updates, owners, WRAP, SINGLE)
    wider, numbers = new_batch(key, updates, owners, WRAP, SINGLE), stack(key, POINTS)
    blocks += task * room
    listed, is_mixed = scalar(0), False
    for start in range(0, count, batch_length(batch)):
        found = list_points(
            batch, updates, index, index_step, axes, fault, start, count, task, owners, WRAP
        )
        if found < 0:
            return
        splits, widely = SPLITS and is_mixed, 0
        narrow, wide = scalar(0) if splits else found, scalar(0)
        for i in range(0, found if splits else 0, POINTS):
            exists, at = first(found - i, POINTS), load(own + i, POINTS)
            store(numbers, where(exists, at >> shift, 0))
            is_wide = exists & (load(hits, POINTS, None, numbers) > NARROW_HITS)
            entries = at, None, load(items + i, POINTS)
            append(wider, wide, entries, is_wide)
            append(batch, narrow, entries, ~is_wide)
            narrow, wide = narrow + count_true(exists & ~is_wide), wide + count_true(is_wide)
        for i in range(narrow):
            place, item = own[i], load(items + i, 1)
            block = place >> shift
            before = hits[block]
            if IS_FAR:
                if NARROW_HITS:
                    prefetch(out[0] + own[i + 32] * out[1])
                else:
                    prefetch(totals + own[i + 32])
            if before <= NARROW_HITS:
                hits[block] = before + 1
                if before < NARROW_HITS:
                    write(out, place, 0, 1, item, MERGE)
                    continue
                blocks[listed] = block
                listed += 1
                for low in range(block << shift, min(places, block + 1 << shift), 16):
                    store(totals + low, load(out[0] + low * out[1], 16, places - low, out[1]))
            write((totals, 1, 1), place, 0, 1, cast(item, totals), MERGE)
            widely += 1
        is_mixed = found < 16 * (wide + widely) < 15 * found
        for i in range(wide):
            write((totals, 1, 1), wider[0][i], 0, 1, cast(load(wider[2] + i, 1), totals), MERGE)
    for i in range(listed):
        for low in range(blocks[i] << shift, min(places, blocks[i] + 1 << shift), 16):
            store(out[0] + low * out[1], load(totals + low, 16), places - low, out[1])
