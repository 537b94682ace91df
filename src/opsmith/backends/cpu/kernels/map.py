"""Maps over strided views, and the spreading of a slice among zeros."""

from typing import Any

from opsmith.backends.cpu.blocks import Pointer, constant, traced
from opsmith.backends.cpu.kernels.coordinates import report
from opsmith.backends.cpu.kernels.walk import moved, next_row, seek
from opsmith.backends.cpu.memory import first, load, load_groups, store
from opsmith.backends.cpu.vectors import apply, count_true, marked_bits, zeros
from opsmith.core.dtypes import INT64


@traced
def read(cursors: Any, steps: Any, groups: Any, lanes: int, count: Any) -> Any:
    """A block of each operand."""

    def block(cursor: Any, step: Any, group: Any) -> Any:
        if isinstance(cursor, Pointer):
            if isinstance(step, int):
                return load_groups(cursor, lanes, count, step, group)
            return load(cursor, lanes, count, step)
        if cursor.lanes:
            return cursor.spread(lanes * len(group))
        members = constant([member for _ in range(lanes) for member in group], INT64)
        return (
            constant([row for row in range(lanes) for _ in group], INT64) * step + members + cursor
        )

    return tuple(map(block, cursors[1:], steps[1:], groups[1:]))


@traced
def write(out: Any, formula: Any, blocks: Any, step: Any, group: Any, count: Any) -> None:
    size = len(group)
    store(out, apply(formula, *blocks), count * size, step if size == 1 else 1)


@traced
def bad_lanes(is_bad: Any, blocks: Any, limits: Any, group: Any, count: Any) -> Any:
    return apply(is_bad, blocks[0], *limits) & first(count * len(group), blocks[0].lanes)


def strided(
    task: int, out: Any, operands: Any, steps: Any, axes: Any, total: int, chunk: int, limits: Any,
    fault: Any, FORMULA: Any, IS_BAD: Any, GROUPS: Any, LANES: int,
) -> None:  # fmt: skip
    flat, stop = task * chunk, min(total, (task + 1) * chunk)
    columns = axes[0]
    while flat < stop:
        row, column, rows_left = seek((out,) + operands, axes, flat)
        while rows_left and flat < stop:
            length = min(columns - column, stop - flat)
            for done in range(0, length, LANES):
                cursors, count = moved(row, steps, done), length - done
                blocks = read(cursors, steps, GROUPS, LANES, count)
                if IS_BAD is not None:
                    bad = bad_lanes(IS_BAD, blocks, limits, GROUPS[0], count)
                    if count_true(bad):
                        report(fault, marked_bits(blocks[0], bad), 0)
                        return
                write(cursors[0], FORMULA, blocks, steps[0], GROUPS[0], count)
            row = next_row(row, axes, column)
            flat, column, rows_left = flat + length, 0, rows_left - 1


# Zeros are written a stretch at a time, which is still in the cache when its items follow.
STRETCH = 2048


def spread(
    task: int, out: Any, source: Any, outer: Any, rank: int, size: int, start: int, step: int,
    count: int, stride: int, total: int, chunk: int, LANES: int,
) -> None:  # fmt: skip
    flat, stop = task * chunk, min(total, (task + 1) * chunk)
    while flat < stop:
        column, rest = flat % size, flat // size
        length = min(size - column, stop - flat, STRETCH)
        for done in range(0, length, LANES):
            store(out + (flat + done), zeros(out, LANES), length - done)
        row, is_picked = source, True
        for number in range(rank):
            axis = outer + 5 * number
            distance = rest % axis[0] - axis[1]
            item = distance // axis[2]
            is_picked &= (distance == item * axis[2]) & (item >= 0) & (item < axis[3])
            row += item * axis[4]
            rest //= axis[0]
        if is_picked:
            low = max(0, (column - start + step - 1) // step)
            high = min(count, (column + length - start + step - 1) // step)
            target = out + (flat - column + start)
            if step == 1:
                for item in range(low, high, LANES):
                    store(
                        target + item,
                        load(row + item * stride, LANES, high - item, stride),
                        high - item,
                    )
            else:
                for item in range(low, high):
                    target[item * step] = row[item * stride]
        flat += length
