"""Gathers of whole rows or single items, and of long or strided runs."""

from typing import Any

from opsmith.backends.cpu.blocks import Pointer, branch, each, joined, scalar, traced, where
from opsmith.backends.cpu.kernels.coordinates import report_point, resolve, resolve_block
from opsmith.backends.cpu.kernels.walk import moved, next_plane, row_strides, split
from opsmith.backends.cpu.memory import (
    LINE,
    copy_items,
    get_item,
    items_to_line,
    load,
    prefetch,
    stack,
    store,
)
from opsmith.backends.cpu.vectors import cast, count_true, first_true, iota
from opsmith.core.dtypes import unsigned
from opsmith.families.gather.cpu import BATCH, LONGEST_STAGED_ROW

AHEAD = 16  # rows are asked for this many points ahead
GROUP = 8  # rows of one piece are copied so many at a time, and the last group may overlap
BATCH_ROOM = BATCH + 2 * AHEAD
STAGE_ROOM = BATCH * LONGEST_STAGED_ROW + LINE


@traced
def copy_pieces(
    target: Any, table: Any, offsets: Any, count: Any, piece: int, prefetches: bool
) -> None:
    """Copy the pieces at `count` offsets, at least one."""

    def copy(j: Any) -> None:
        if prefetches:
            prefetch(table + get_item(offsets, j + AHEAD))
        store(target + j * piece, load(table + get_item(offsets, j), piece))

    def pack(start: Any) -> None:
        """One store for a group takes a sixth less time."""
        places = [table + get_item(offsets, start + j) for j in range(GROUP)]
        words = [load(Pointer(place.value, unsigned(piece)), 1) for place in places]
        store(Pointer((target + start * piece).value, unsigned(piece)), joined(words))

    def in_groups() -> None:
        with each((count + GROUP - 1) // GROUP) as group:
            start = where(group * GROUP < count - GROUP, group * GROUP, count - GROUP)
            if piece <= 4 and not prefetches:
                pack(start)
            else:
                for j in range(GROUP):
                    copy(start + j)

    def singly() -> None:
        with each(count) as j:
            copy(j)

    branch(count >= GROUP, in_groups, singly)


def rows(
    task: int, out: Any, source: Any, index: Any, index_step: int, axes: Any, fault: Any,
    row_bytes: int, item_step: Any, walk_axes: Any, total: int, chunk: int, next_table: int,
    next_bytes: int, folded: Any, source_step: Any, PIECE: int, WHOLE: bool, PREFETCH: bool,
    STREAMS: bool, STAGES: bool, GROUPS: bool, ALIGNS: bool, LANES: int,
) -> None:  # fmt: skip
    """Copy `row_bytes` for each point, in pieces of which the last may overlap the one before.

    With STAGES, a batch of narrow rows is put together on the stack, and then streamed.
    With an `item_step`, the pieces are items that lie so far apart.
    If short rows are `folded` into one, it has their length, their stride and a table of offsets.
    For each vector of points, `next_bytes` more of the table at `next_table` are asked for.
    """
    flat, stop = task * chunk, min(total, (task + 1) * chunk)
    columns = walk_axes[0]
    size = PIECE if WHOLE else row_bytes
    offsets, stage = stack(task, BATCH_ROOM), stack(out, STAGE_ROOM)
    cursors = origin = out, source, index
    row_steps, planes = row_strides(walk_axes, origin), scalar(0)
    while flat < stop:
        cursors, column, rows_left, planes = next_plane(origin, cursors, planes, walk_axes, flat)
        while rows_left and flat < stop:
            length = min(columns - column, stop - flat)
            target, table, points = moved(cursors, walk_axes + 1, column)
            upcoming = table + next_table
            for low in range(0, length, BATCH):
                high = min(length, low + BATCH + AHEAD * PREFETCH)
                for j in range(low, high if LANES > 1 else low, LANES):
                    point = points + j * index_step
                    found, bad = resolve_block(point, axes, True, LANES, high - j, index_step)
                    if count_true(bad):
                        report_point(fault, point + first_true(bad) * index_step, axes)
                        return
                    if folded is not None:
                        whole, rest = split(column + low, folded[0])
                        within = load(folded[2] + (rest + j - low), LANES)
                        found = found + within + whole * folded[1]
                    elif source_step is not None:
                        found = found + (cast(iota(LANES), found) + j) * source_step
                    store(offsets + (j - low), found)
                    for _ in range(0, next_bytes, LINE):
                        prefetch(upcoming)
                        upcoming += LINE
                goal = target
                if STAGES:
                    target = stage
                count = min(BATCH, length - low)
                if GROUPS:
                    copy_pieces(target, table, offsets, count, PIECE, PREFETCH)
                    target += count * PIECE
                for j in range(0 if GROUPS else count):
                    if LANES > 1:
                        row, later = table + offsets[j], table + offsets[j + AHEAD]
                    else:
                        point = points + (low + j) * index_step
                        offset, is_bad = resolve(point, axes)
                        if is_bad:
                            report_point(fault, point, axes)
                            return
                        row = later = table + (offset + (low + j) * walk_axes[2])
                    if item_step is not None:
                        if PREFETCH:
                            prefetch(later)
                        for done in range(0, size, PIECE):
                            store(target + done, load(row + done * item_step, PIECE))
                        target += size
                        continue
                    if PIECE == LINE:
                        if ALIGNS:
                            store(target, load(row, PIECE))
                        head = items_to_line(target) if ALIGNS else 0
                        for done in range(head, size - PIECE, PIECE):
                            if PREFETCH:
                                prefetch(later + done)
                            store(target + done, load(row + done, PIECE), None, 1, STREAMS)
                    elif not WHOLE:
                        store(target, load(row, PIECE))
                    done = size - PIECE
                    if PREFETCH:
                        prefetch(later + done)
                        if PIECE == LINE:
                            prefetch(later + (size - 1))
                    store(target + done, load(row + done, PIECE), None, 1, STREAMS)
                    target += size
                if STAGES:
                    staged = count * size
                    head = min(staged, items_to_line(goal))
                    store(goal, load(stage, LINE), head)
                    for done in range(head, staged, LINE):
                        store(goal + done, load(stage + done, LINE), staged - done, 1, True)
                    target = goal + staged
            cursors = moved(cursors, row_steps, 1)
            flat, column, rows_left = flat + length, 0, rows_left - 1


def columns(
    task: int, out: Any, source: Any, index: Any, index_step: int, axes: Any, fault: Any,
    count: int, walk_axes: Any, total: int, chunk: int, PIECE: int,
) -> None:  # fmt: skip
    """Copy a piece for each of `count` points, which all rows share. `total` counts rows."""
    offsets, row_step = stack(task, BATCH_ROOM), walk_axes[2]
    done, stop = task * chunk, min(total, (task + 1) * chunk)
    for j in range(count):
        offset, is_bad = resolve(index + j * index_step, axes)
        if is_bad:
            report_point(fault, index + j * index_step, axes)
            return
        offsets[j] = offset
    height = min(BATCH // count, walk_axes[0], total // 16 + 1)  # of the rows that make a batch
    for j in range(count, height * count):
        offsets[j] = offsets[j - count] + row_step
    while done < stop:
        cursors, row, _, _ = next_plane((out, source), (out, source), scalar(0), walk_axes, done)
        target, table = moved(cursors, walk_axes + 1, row)
        length = min(walk_axes[0] - row, stop - done)
        done += length
        while length > 0:
            pieces = min(height, length) * count
            copy_pieces(target, table, offsets, pieces, PIECE, False)
            target, table = target + pieces * PIECE, table + height * row_step
            length -= height


def runs(
    task: int, out: Any, source: Any, step: int, index: Any, axes: Any, fault: Any,
    walk_axes: Any, total: int, chunk: int, LANES: int,
) -> None:  # fmt: skip
    """Copy runs of items that share a point and lie `step` apart."""
    flat, stop = task * chunk, min(total, (task + 1) * chunk)
    cursors = origin = out, source, index
    row_steps, planes = row_strides(walk_axes, origin), scalar(0)
    while flat < stop:
        cursors, column, rows_left, planes = next_plane(origin, cursors, planes, walk_axes, flat)
        while rows_left and flat < stop:
            target, table, point = moved(cursors, walk_axes + 1, column)
            length = min(walk_axes[0] - column, stop - flat)
            offset, is_bad = resolve(point, axes)
            if is_bad:
                report_point(fault, point, axes)
                return
            if step == 1:
                copy_items(target, table + offset, length)
            else:
                for done in range(0, length, LANES):
                    items = load(table + (offset + done * step), LANES, length - done, step)
                    store(target + done, items, length - done)
            cursors = moved(cursors, row_steps, 1)
            flat, column, rows_left = flat + length, 0, rows_left - 1
