"""Scatters: through tables of accumulators, through sorted keys, or by overwriting."""

from typing import Any

from opsmith.backends.cpu.blocks import Pointer, branch, traced
from opsmith.backends.cpu.kernels.coordinates import BATCH, BATCH_ROOM, list_points
from opsmith.backends.cpu.memory import copy_items, get_item, load, prefetch, stack, store
from opsmith.backends.cpu.vectors import apply, cast, count_true, iota, spread
from opsmith.core.dtypes import FLOAT64, unsigned
from opsmith.families.combiners import multiply_finitely
from opsmith.families.scatter.cpu import WAY_PLACES


@traced
def columns(rows: Any, row: Any, column: Any) -> tuple[Any, Any]:
    """Where a row's items from `column` on lie: a pointer, and a stride or a table of offsets."""
    pointer, row_stride, step = rows
    if isinstance(step, Pointer):
        return pointer + row * row_stride, step + column
    return pointer + (row * row_stride + column * step), step


@traced
def from_row(rows: Any, row: Any) -> Any:
    return rows[0] + row * rows[1], *rows[1:]


@traced
def read(rows: Any, row: Any, column: Any, inner: Any, lanes: int) -> Any:
    start, step = columns(rows, row, column)
    return load(start, lanes, inner - column, step)


def finite_product(a: Any, b: Any) -> Any:
    """Products are seldom near the bounds, and testing for that does not hold up the next one."""
    product = a * b
    is_outside = ((product.view(unsigned(8)) - (767 << 52)) & (3 << 61)) != 0  # of 2**±256
    return branch(
        count_true(is_outside) == 0, lambda: product, lambda: apply(multiply_finitely, a, b)
    )


@traced
def merged(formula: Any, a: Any, b: Any) -> Any:
    """A formula's choice between single floats would become a branch; between vectors it cannot."""
    if formula is multiply_finitely and a.dtype == FLOAT64:
        return finite_product(a, b)
    if a.lanes > 1 or not a.is_float or "where" not in formula.__code__.co_names:
        return apply(formula, a, b)
    return apply(formula, a.spread(2), b.spread(2)).intrinsic("arithmetic.fence").shuffle([0])


@traced
def write(
    out: Any, row: Any, column: Any, inner: Any, block: Any, merge: Any, padded: bool = False
) -> None:
    """Rows that are padded to whole blocks need no masks, which stall a place's next update."""
    start, step = columns(out, row, column)
    count = None if padded else inner - column
    if merge:
        block = merged(merge, load(start, block.lanes, count, step), block)
    store(start, block, count, step)


@traced
def ask_for(rows: Any, row: Any, column: Any, lanes: int) -> None:
    prefetch(columns(rows, row, column)[0], lanes + 1)


@traced
def row_list(filters: bool) -> Any:
    return stack(iota(1), BATCH_ROOM) if filters else None


@traced
def row_at(rows: Any, i: Any) -> Any:
    return i if rows is None else get_item(rows, i)


SHORT_BATCH = 128


def accumulate(
    task: int, totals: Any, marks: Any, marks_stride: int, stride: int, updates: Any, index: Any,
    index_step: int, axes: Any, fault: Any, count: int, inner: int, width: int,
    neutral: Any, key: Any, owners: Any, chunk: int, COMBINE: Any, KEEPS: Any, WRAP: bool,
    FILTERS: bool, WAYS: int, LANES: int,
) -> None:  # fmt: skip
    """Combine one stretch of the updates, in order, into a table whose rows have `width`.

    A place has `WAYS` rows that take turns, so that a run of its updates need not wait on one.
    """
    totals += task * stride
    for i in range(0, stride, 64):
        store(totals + i, spread(neutral, 64))
    if marks is not None:
        for place in range(marks_stride):
            marks[task * marks_stride + place] = 0
    own, rows = stack(key, BATCH_ROOM), row_list(FILTERS)
    stop = min(count, (task + 1) * chunk)
    for start in range(task * chunk, stop, SHORT_BATCH):
        points, length = index + start * index_step, min(SHORT_BATCH, stop - start)
        found = list_points(own, rows, points, index_step, axes, fault, length, 0, owners, WRAP)
        if found < 0:
            return
        batch = from_row(updates, start)
        for i in range(found):
            place, j = own[i] + (i & WAYS - 1) * WAY_PLACES, row_at(rows, i)
            if marks is not None:
                marks[task * marks_stride + place] = 1
            for column in range(0, inner, LANES):
                total = totals + (place * width + column)
                before, items = (
                    load(total, LANES),
                    cast(read(batch, j, column, inner, LANES), neutral),
                )
                # An extreme seldom changes, and its place's next update would wait for the store.
                if KEEPS is not None and count_true(apply(KEEPS, before, items)):
                    continue
                store(total, merged(COMBINE, before, items))


def finish(
    task: int, out: Any, totals: Any, marks: Any, marks_stride: int, stride: int, tables: int,
    places: int, inner: int, width: int, neutral: Any, chunk: int, COMBINE: Any, MERGE: Any,
    WAYS: int, LANES: int,
) -> None:  # fmt: skip
    """Combine the tables, in order, into the output."""
    for place in range(task * chunk, min(places, (task + 1) * chunk)):
        last = place + (WAYS - 1) * WAY_PLACES
        if marks is not None:
            hits = 0
            for table in range(tables):
                for row in range(place, last + 1, WAY_PLACES):
                    hits += marks[table * marks_stride + row]
            if not hits:
                continue
        for column in range(0, inner, LANES):
            result = spread(neutral, LANES)
            for table in range(tables):
                for row in range(place, last + 1, WAY_PLACES):
                    total = totals + (table * stride + row * width + column)
                    result = apply(COMBINE, result, load(total, LANES))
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
                elif inner > 8 * LANES:  # no prefetcher follows many long rows at once
                    ask_for(updates, order[end], column + 2 * LANES, LANES)
                items = read(updates, order[end], column, inner, LANES)
                result = merged(COMBINE, result, cast(items, result))
                end += 1
            write(out, place, column, inner, result, MERGE)
        start = end


def direct(
    task: int, out: Any, updates: Any, index: Any, index_step: int, axes: Any, fault: Any,
    count: int, key: Any, inner: int, owners: Any, strips: int, width: int, ahead: Any,
    infinity: Any, MERGE: Any, QUICK: Any, WRAP: bool, FILTERS: bool, COPIES: bool, PADDED: bool,
    LANES: int,
) -> None:  # fmt: skip
    """Merge the updates into the places that this task owns, in order.

    An empty place of an extreme is finite, which must not beat the `infinity` of a place that has
    nothing else. So if one turns up, the task overwrites its places and merges again.
    """
    owner, strip = divmod(task, strips)
    low, high = (0, 1) if inner == 1 else (strip * width, min(inner, (strip + 1) * width))
    own, rows = stack(key, BATCH_ROOM), row_list(FILTERS)
    infinities = 0
    for turn in range(1 if infinity is None else 3):
        for start in range(0, count, BATCH):
            points, length = index + start * index_step, min(BATCH, count - start)
            found = list_points(
                own, rows, points, index_step, axes, fault, length, owner, owners, WRAP
            )
            if found < 0:
                return
            batch = from_row(updates, start)
            for i in range(found):
                if COPIES:
                    source = columns(batch, row_at(rows, i), low)[0]
                    copy_items(columns(out, own[i], low)[0], source, high - low)
                    continue
                for column in range(low, high, LANES):
                    if ahead is not None:
                        ask_for(out, own[i + ahead], column, LANES)
                        if LANES > 1:
                            ask_for(batch, row_at(rows, i + ahead), column, LANES)
                    items = read(batch, row_at(rows, i), column, high, LANES)
                    if infinity is not None:
                        # Without a NaN among the items, the choice takes one instruction.
                        if turn == 0 and count_true(apply(QUICK[0], items, infinity)) == LANES:
                            write(out, own[i], column, high, items, QUICK[1])
                            continue
                        infinities += count_true(items == infinity)
                        if turn == 1:
                            write(out, own[i], column, high, items, None)
                    write(out, own[i], column, high, items, MERGE, PADDED)
        if not infinities:
            return


def widened(
    task: int, out: Any, updates: Any, index: Any, index_step: int, axes: Any, fault: Any,
    count: int, places: int, key: Any, owners: Any, ahead: Any, totals: Any, hits: Any,
    blocks: Any, room: int, shift: int, MERGE: Any, WRAP: bool, FILTERS: bool, NARROW_HITS: int,
) -> None:  # fmt: skip
    """The same for single items that need wider totals, which a block of places gets once it has
    been hit `NARROW_HITS` times."""
    own, rows = stack(key, BATCH_ROOM), row_list(FILTERS)
    blocks += task * room
    listed = 0
    for start in range(0, count, BATCH):
        points, length = index + start * index_step, min(BATCH, count - start)
        found = list_points(own, rows, points, index_step, axes, fault, length, task, owners, WRAP)
        if found < 0:
            return
        batch = from_row(updates, start)
        for i in range(found):
            place, item = own[i], read(batch, row_at(rows, i), 0, 1, 1)
            block = place >> shift
            before = hits[block]
            if ahead is not None and NARROW_HITS:
                prefetch(out[0] + own[i + ahead] * out[1])
            elif ahead is not None:
                prefetch(totals + own[i + ahead])
            if before <= NARROW_HITS:
                hits[block] = before + 1
                if before < NARROW_HITS:
                    target = out[0] + place * out[1]
                    store(target, apply(MERGE, load(target, 1), item))
                    continue
                blocks[listed] = block
                listed += 1
                for low in range(block << shift, min(places, block + 1 << shift), 16):
                    store(totals + low, load(out[0] + low * out[1], 16, places - low, out[1]))
            store(totals + place, merged(MERGE, load(totals + place, 1), cast(item, totals)))
    for i in range(listed):
        for low in range(blocks[i] << shift, min(places, blocks[i] + 1 << shift), 16):
            store(out[0] + low * out[1], load(totals + low, 16), places - low, out[1])
