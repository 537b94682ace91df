"""Gathers of whole rows or single items, and of long or strided runs."""

from typing import Any

from opsmith.backends.cpu.kernels.coordinates import report_point, resolve
from opsmith.backends.cpu.kernels.walk import next_row, seek
from opsmith.backends.cpu.memory import load, prefetch, store

# How many points ahead a row is asked for.
AHEAD = 16


def rows(
    task: int, out: Any, source: Any, index: Any, axes: Any, fault: Any, row_bytes: int,
    walk_axes: Any, total: int, chunk: int, PIECE: int, WHOLE: bool, PREFETCH: bool,
) -> None:  # fmt: skip
    """Copy `row_bytes` for each point, in pieces of which the last may overlap the one before."""
    flat, stop = task * chunk, min(total, (task + 1) * chunk)
    columns, source_step, index_step = walk_axes[0], walk_axes[2], walk_axes[3]
    size = PIECE if WHOLE else row_bytes
    while flat < stop:
        cursors, column, rows_left = seek((out, source, index), walk_axes, flat)
        while rows_left and flat < stop:
            length = min(columns - column, stop - flat)
            target, table, point = cursors
            for j in range(length):
                offset, is_bad = resolve(point, axes)
                if is_bad:
                    report_point(fault, point, axes)
                    return
                row = later = table + offset
                if PREFETCH and j + AHEAD < length:
                    later = table + (
                        AHEAD * source_step + resolve(point + AHEAD * index_step, axes)[0]
                    )
                if PIECE == 64:
                    for done in range(0, size - PIECE, PIECE):
                        prefetch(later + done)
                        store(target + done, load(row + done, PIECE))
                elif not WHOLE:
                    store(target, load(row, PIECE))
                if PREFETCH:
                    prefetch(later + (size - 1))
                store(target + (size - PIECE), load(row + (size - PIECE), PIECE))
                target, table, point = target + size, table + source_step, point + index_step
            cursors = next_row(cursors, walk_axes, column)
            flat, column, rows_left = flat + length, 0, rows_left - 1


def runs(
    task: int, out: Any, source: Any, step: int, index: Any, axes: Any, fault: Any,
    walk_axes: Any, total: int, chunk: int, LANES: int,
) -> None:  # fmt: skip
    """Copy runs of items that share a point and lie `step` apart."""
    flat, stop = task * chunk, min(total, (task + 1) * chunk)
    while flat < stop:
        (target, table, point), column, _ = seek((out, source, index), walk_axes, flat)
        length = min(walk_axes[0] - column, stop - flat)
        offset, is_bad = resolve(point, axes)
        if is_bad:
            report_point(fault, point, axes)
            return
        for done in range(0, length, LANES):
            items = load(table + (offset + done * step), LANES, length - done, step)
            store(target + done, items, length - done)
        flat += length
