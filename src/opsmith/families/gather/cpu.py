"""Tiling of gathers for the CPU."""

import math

from opsmith.core.spec import Shape
from opsmith.core.view import merge_axes
from opsmith.families.gather import Gather
from opsmith.families.shared.cpu import (
    CACHED_BYTES,
    LINE_BYTES,
    as_bytes,
    shuffled,
    streams,
    walk_table,
)
from opsmith.families.shared.launch import Fixed, Launch, Table, launch
from opsmith.families.shared.sizes import cdiv
from opsmith.families.shared.target import Target

# A longer row is left to the C library, and may be split among threads.
LONGEST_WHOLE_ROW, LONGEST_STREAMED_ROW = 1 << 11, 1 << 14
LONGEST_STAGED_ROW = 32
TINY_TABLE = 2048  # the hardware follows a reader through tables of so many bytes
BATCH = 512  # points are turned into offsets so many at a time


def tile(problem: Gather, shape: Shape, strides: list[Shape], target: Target) -> Launch:
    size, (_, source, index) = problem.out.dtype.itemsize, strides
    if index[-1]:
        return rows(problem, shape, strides, size, None, target)
    is_streamed = streams(problem.out) and shape[-1] * size % LINE_BYTES == 0
    longest = LONGEST_STREAMED_ROW if is_streamed or target.is_borrowed else LONGEST_WHOLE_ROW
    is_whole = shape[-1] * size <= longest if source[-1] == 1 else shape[-1] <= 12
    if is_whole:
        outer = merge_axes(shape[:-1], [s[:-1] for s in strides])
        item_step = None if source[-1] == 1 else source[-1]
        return rows(problem, *outer, shape[-1] * size, item_step, target)
    tasks, chunk = target.share(problem.out.size, 2 * size)
    return launch(
        "gather.runs",
        tasks,
        out=problem.out.bits(),
        source=problem.source.bits(),
        step=shuffled(source[-1]),
        walk_axes=walk_table(shape, strides),
        total=problem.out.size,
        chunk=chunk,
        LANES=max(16, 32 // size),
        **problem.at.arguments(problem.strides),
    )


def folding(length: int, row_stride: int, step: int) -> tuple[int, int, Table]:
    """How to read rows of `length` points as one, for a batch that starts anywhere in a row."""
    numbers = range(cdiv(BATCH + 64, length) + 1)
    offsets = (row * row_stride + column * step for row in numbers for column in range(length))
    return length, row_stride, Table(tuple(offsets))


def rows(
    problem: Gather,
    shape: Shape,
    strides: list[Shape],
    row_bytes: int,
    item_step: int | None,
    target: Target,
) -> Launch:
    """Copy `row_bytes` for each point of `shape`. A row's items may lie `item_step` apart."""
    size, (out, source, index) = problem.out.dtype.itemsize, strides

    def in_bytes(steps: Shape) -> Shape:
        return tuple(step * size for step in steps)

    out, source, total = in_bytes(out), in_bytes(source), math.prod(shape)
    piece = min(LINE_BYTES, 1 << row_bytes.bit_length() - 1) if item_step is None else size
    is_piece = piece == row_bytes < LINE_BYTES and item_step is None
    reaches = [
        s * (n - 1) for s, n in zip(in_bytes(problem.strides), problem.at.bounds, strict=True)
    ]
    span = sum(map(abs, reaches)) + row_bytes
    shared = {
        "out": as_bytes(problem.out),
        "source": as_bytes(problem.source),
        "PIECE": piece,
        **problem.at.arguments(in_bytes(problem.strides)),
    }
    # No prefetcher follows the points around a table. If each row of points has a table of its
    # own, which fits the cache, and reads most of it, the next one is fetched in order meanwhile.
    has_tables = len(shape) > 1 and not source[-1] and problem.source.buffer.span > CACHED_BYTES
    per_point = 2 * LINE_BYTES if problem.source.buffer.span > 16 * CACHED_BYTES else 48
    is_covered = span <= min(CACHED_BYTES, per_point * shape[-1]) and shape[-1] >= 8
    sweeps, folded = has_tables and source[-2] and is_covered, None
    has_short_rows = len(shape) > 1 and shape[-1] <= BATCH and not (sweeps and span > TINY_TABLE)
    has_short_rows &= not target.is_borrowed
    if has_short_rows and is_piece and not any(index[:-1]) and not source[-1]:
        tasks, chunk = target.share(total // shape[-1], shape[-1] * (2 * piece + 24))
        return launch(
            "gather.columns",
            tasks,
            index_step=index[-1],
            count=shape[-1],
            walk_axes=walk_table(shape[:-1], [out[:-1], source[:-1]]),
            total=total // shape[-1],
            chunk=chunk,
            **shared,
        )
    if has_short_rows and shape[-1] < 128 and total >= 384 and index[-2] == index[-1] * shape[-1]:
        sweeps, folded = False, folding(shape[-1], *source[-2:])
        shape, source = (*shape[:-2], shape[-2] * shape[-1]), (*source[:-2], 0)
        out, index = (*out[:-2], out[-1]), (*index[:-2], index[-1])

    tasks, chunk = target.share(total, 2 * row_bytes + 32)
    lanes = 16 if shape[-1] >= 8 or folded or target.is_borrowed else 1  # too few for a batch
    is_streamed = streams(problem.out) and piece == LINE_BYTES and row_bytes % LINE_BYTES == 0
    # A loop over single words is so short that the processor itself runs far enough ahead.
    is_far = span > CACHED_BYTES * (16 if is_piece and piece <= 8 else 1)
    is_long = row_bytes >= 8 * LINE_BYTES and item_step is None and not target.is_borrowed
    is_narrow = row_bytes <= LONGEST_STAGED_ROW and shape[-1] >= 256
    return launch(
        "gather.rows",
        tasks,
        index_step=shuffled(index[-1]),
        row_bytes=Fixed(row_bytes) if item_step and row_bytes <= 4 * size else row_bytes,
        item_step=item_step,
        walk_axes=walk_table(shape, [out, source, index]),
        total=total,
        chunk=chunk,
        next_table=source[-2] + sum(min(r, 0) for r in reaches) if sweeps else 0,
        next_bytes=cdiv(span * lanes, shape[-1]) if sweeps else Fixed(0),
        folded=folded,
        source_step=source[-1] if source[-1] or target.is_borrowed else None,
        WHOLE=piece == row_bytes,
        PREFETCH=is_far and lanes > 1,
        STREAMS=is_streamed,
        STAGES=streams(problem.out) and is_narrow and span > CACHED_BYTES,
        GROUPS=is_piece and lanes > 1,
        ALIGNS=is_long and not is_streamed,
        LANES=lanes,
        **shared,
    )
