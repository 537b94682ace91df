"""Maps over strided views, and the spreading of a slice among zeros."""

from typing import Any

from opsmith.backends.cpu.blocks import Pointer, constant, scalar, traced
from opsmith.backends.cpu.kernels.coordinates import report
from opsmith.backends.cpu.kernels.walk import moved, next_plane, row_strides, split
from opsmith.backends.cpu.memory import (
    copy_items,
    fill_items,
    first,
    grouped,
    items_to_line,
    load,
    load_groups,
    prefetch,
    read_ahead,
    stack,
    storable,
    store,
)
from opsmith.backends.cpu.vectors import apply, count_true, dilated, marked_bits, transposed, zeros
from opsmith.backends.cpu.vectors import spread as repeated
from opsmith.core.dtypes import INT64


def advanced(cursor: Any, step: Any, column: Any) -> tuple[Any, Any]:
    """A row's cursor and step at `column`. Along a table, it is the table that moves."""
    if isinstance(step, Pointer):
        return cursor, step + column
    return cursor + step * column, step


@traced
def read(row: Any, steps: Any, groups: Any, column: Any, lanes: int, count: Any) -> Any:
    """For each item of a group, a block of each operand: a pointer, constant or position."""

    def block(cursor: Any, step: Any, group: Any, part: int) -> Any:
        if getattr(cursor, "lanes", 0):
            return cursor.spread(lanes)
        cursor, step = advanced(cursor, step, column)
        if isinstance(cursor, Pointer) and isinstance(step, int):
            return load_groups(cursor, lanes, count, step, group, part)
        if isinstance(cursor, Pointer):
            # Tables are padded with the offset of an item that exists.
            return load(cursor, lanes, None if isinstance(step, Pointer) else count, step)
        if isinstance(step, Pointer):
            return load(step, lanes) + cursor
        if isinstance(step, int):
            return constant(grouped(lanes, step, group, part), INT64) + cursor
        return constant(range(lanes), INT64) * step + cursor

    operands = list(zip(row, steps, groups, strict=True))[1:]
    return tuple(tuple(block(*each, part) for each in operands) for part in range(len(groups[0])))


@traced
def computed(out: Any, formula: Any, parts: Any) -> Any:
    """LLVM computes in fewer bits only if it sees at once that the result has fewer."""
    return tuple(storable(apply(formula, *blocks), out) for blocks in parts)


@traced
def blank(results: Any) -> Any:
    return tuple(zeros(result, result.lanes) for result in results)


@traced
def write(row: Any, steps: Any, column: Any, results: Any, count: Any, streams: bool) -> None:
    out, step = advanced(row[0], steps[0], column)
    for part, result in enumerate(results):
        start, own_step = part * result.lanes, step if len(results) == 1 else 1
        store(out + start, result, count * len(results) - start, own_step, streams)


@traced
def ask_for(row: Any, steps: Any, aheads: Any, column: Any, lanes: int) -> None:
    for cursor, step, (distance, pace) in zip(row[1:], steps[1:], aheads, strict=True):
        if isinstance(cursor, Pointer) and isinstance(step, int):
            read_ahead(cursor + (pace if step < 0 else step) * column, lanes, step, distance)


@traced
def bad_lanes(is_bad: Any, block: Any, limits: Any, count: Any) -> Any:
    return apply(is_bad, block, *limits) & first(count, block.lanes)


def strided(
    task: int, out: Any, operands: Any, steps: Any, axes: Any, total: int, chunk: int, limits: Any,
    fault: Any, aligns: int, aheads: Any, FORMULA: Any, IS_BAD: Any, GROUPS: Any, LANES: int,
    STREAMS: bool,
) -> None:  # fmt: skip
    """A block is stored only after the next one is read.

    Arrays often start at nearly the same place in their pages. The processor then takes such a
    read for one of what was just stored, and waits.
    """
    flat, stop = task * chunk, min(total, (task + 1) * chunk)
    row = origin = (out,) + operands
    columns, row_steps, planes = axes[0], row_strides(axes, row), scalar(0)
    held = blank(computed(out, FORMULA, read(row, steps, GROUPS, 0, LANES, LANES)))
    while flat < stop:
        row, column, rows_left, planes = next_plane(origin, row, planes, axes, flat)
        while rows_left and flat < stop:
            done, end = column, min(columns, column + stop - flat)
            length = end
            if aligns:
                # A short first stretch lets the other blocks start on cache lines.
                end = min(length, column + items_to_line(row[0] + column))
            while True:
                for i in range(done, end, LANES):
                    if aheads is not None:
                        ask_for(row, steps, aheads, i, LANES)
                    parts = read(row, steps, GROUPS, i, LANES, end - i)
                    if IS_BAD is not None:
                        bad = bad_lanes(IS_BAD, parts[0][0], limits, end - i)
                        if count_true(bad):
                            report(fault, marked_bits(parts[0][0], bad), 0)
                            return
                    if i > done:
                        write(row, steps, i - LANES, held, LANES, STREAMS)
                    held = computed(out, FORMULA, parts)
                if end > done:
                    last = done + split(end - 1 - done, LANES)[0] * LANES
                    write(row, steps, last, held, end - last, STREAMS)
                if end == length:
                    break
                done, end = end, length
            row = moved(row, row_steps, 1)
            flat, column, rows_left = flat + length - column, 0, rows_left - 1


def short_rows(
    task: int, out: Any, operands: Any, steps: Any, columns: int, axes: Any, total: int,
    chunk: int, FORMULA: Any, GROUPS: Any, LANES: int,
) -> None:  # fmt: skip
    """A row goes item by item, or as one block or two that overlap. Tasks count rows."""
    done, stop = task * chunk, min(total, (task + 1) * chunk)
    row = origin = (out,) + operands
    row_steps, planes = row_strides(axes, row), scalar(0)
    while done < stop:
        row, _, rows_left, planes = next_plane(origin, row, planes, axes, done * columns)
        for _ in range(min(rows_left, stop - done)):
            if LANES == 1:
                for i in range(columns):
                    item = computed(out, FORMULA, read(row, steps, GROUPS, i, 1, 1))
                    write(row, steps, i, item, 1, False)
            else:
                head = computed(out, FORMULA, read(row, steps, GROUPS, 0, LANES, LANES))
                rest = columns - LANES
                if rest > 0:
                    tail = computed(out, FORMULA, read(row, steps, GROUPS, rest, LANES, LANES))
                    write(row, steps, rest, tail, LANES, False)
                write(row, steps, 0, head, LANES, False)
            row = moved(row, row_steps, 1)
        done += rows_left


def long_copies(task: int, out: Any, source: Any, axes: Any, total: int, chunk: int) -> None:
    flat, stop = task * chunk, min(total, (task + 1) * chunk)
    row = origin = out, source
    columns, row_steps, planes = axes[0], row_strides(axes, row), scalar(0)
    while flat < stop:
        row, column, rows_left, planes = next_plane(origin, row, planes, axes, flat)
        while rows_left and flat < stop:
            length = min(columns - column, stop - flat)
            copy_items(row[0] + column, row[1] + column, length)
            row = moved(row, row_steps, 1)
            flat, column, rows_left = flat + length, 0, rows_left - 1


@traced
def turn(goal: Any, pitch: int, source: Any, step: Any, side: int) -> None:
    for j in range(side):
        prefetch(source + (j + 2 * side) * step)
    square = [load(source + j * step, side) for j in range(side)]
    for i, block in enumerate(transposed(square)):
        store(goal + i * pitch, block)


def transposing(
    task: int, out: Any, source: Any, axes: Any, rows: int, columns: int, row_step: int,
    column_step: int, height: int, width: int, total: int, chunk: int, PITCH: int, ROOM: int,
    SIDE: int, LANES: int, STREAMS: bool,
) -> None:  # fmt: skip
    """A tile is turned on the stack, so that both arrays are taken in runs. Last ones overlap."""
    tile, origin = stack(out, ROOM), (out, source)
    for number in range(task * chunk, min(total, (task + 1) * chunk)):
        plane, own, _, _ = next_plane(origin, origin, scalar(0), axes, number)
        down, across = split(own, split(columns + width - 1, width)[0])
        top, left = min(down * height, rows - height), min(across * width, columns - width)
        corner = plane[1] + (left * column_step + top)
        for j in range(0, width, SIDE):
            for i in range(0, height, SIDE):
                row, column = min(i, height - SIDE), min(j, width - SIDE)
                square = corner + (column * column_step + row)
                turn(tile + (row * PITCH + column), PITCH, square, column_step, SIDE)
        for i in range(height):
            goal, line = plane[0] + ((top + i) * row_step + left), tile + i * PITCH
            head = min(width, items_to_line(goal))
            store(goal, load(line, LANES), head)
            for j in range(head, width, LANES):
                store(goal + j, load(line + j, LANES), width - j, 1, STREAMS)


def long_fill(task: int, out: Any, byte: int, total: int, chunk: int) -> None:
    fill_items(out + task * chunk, byte, min(chunk, total - task * chunk))


def marks(
    task: int, out: Any, index: Any, index_step: int, on: Any, off: Any, byte: Any, depth: int,
    total: int, chunk: int, STRETCH: int, LANES: int, STREAMS: bool,
) -> None:  # fmt: skip
    start, last = task * chunk, min(total, (task + 1) * chunk)
    while start < last:
        # After the first stretch, all start on a cache line.
        stop = min(last, start + (items_to_line(out + start) or STRETCH))
        if byte is not None:
            fill_items(out + start, byte, stop - start)
        else:
            for i in range(start, stop, LANES):
                store(out + i, repeated(off, LANES), stop - i, 1, STREAMS)
        for row in range(split(start, depth)[0], split(stop - 1, depth)[0] + 1):
            column = index[row * index_step]
            if 0 <= column < depth and start <= row * depth + column < stop:
                store(out + (row * depth + column), on)
        start = stop


# A stretch of the result is put together on the stack, so that memory is written once.
# It is short, so that reading and writing overlap.
STRETCH_BLOCKS = 16
STRETCH_ROOM = (STRETCH_BLOCKS + 4) * 64  # the last block may overshoot


@traced
def put(target: Any, source: Any, lanes: int, count: Any, stride: Any, step: Any) -> None:
    read_ahead(source, lanes, stride)
    items = load(source, lanes, count, stride)
    if isinstance(step, int):
        for part, block in enumerate(dilated(items, step)):
            store(target + part * lanes, block)  # lanes past `count` hold zeros
    else:
        store(target, items, count, step)


def spread(
    task: int, out: Any, source: Any, outer: Any, rank: int, size: int, start: int, step: int,
    count: int, stride: int, total: int, chunk: int, LANES: int,
) -> None:  # fmt: skip
    flat, stop = task * chunk, min(total, (task + 1) * chunk)
    stretch = stack(out, STRETCH_ROOM)
    while flat < stop:
        rest, column = split(flat, size)
        target, end = out + (flat - column), min(size, column + stop - flat)
        flat += end - column
        row, picked = source, count
        for number in range(rank):
            axis = outer + 5 * number
            rest, position = split(rest, axis[0])
            item, off_step = split(position - axis[1], axis[2])
            if off_step or item < 0 or item >= axis[3]:
                picked = 0
            row += item * axis[4]
        while column < end:
            length = min(end - column, STRETCH_BLOCKS * LANES + items_to_line(target + column))
            for done in range(0, length, LANES):
                store(stretch + done, zeros(out, LANES))
            low = max(0, split(column - start + step - 1, step)[0])
            high = min(picked, split(column + length - start + step - 1, step)[0])
            for item in range(low, high, LANES):
                place = stretch + (start - column + item * step)
                put(place, row + item * stride, LANES, high - item, stride, step)
            for done in range(0, length, LANES):
                block = load(stretch + done, LANES)
                store(target + (column + done), block, length - done, 1, True)
            column += length
