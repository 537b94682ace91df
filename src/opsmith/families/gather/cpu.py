"""Tiling of gathers for the CPU."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from opsmith.core.spec import Shape
from opsmith.core.view import merge_axes
from opsmith.families.launch import Launch, Target, cdiv, launch
from opsmith.families.map.cpu import (
    CACHED_BYTES,
    LINE_BYTES,
    as_bytes,
    shuffled,
    streams,
    walk_table,
)

if TYPE_CHECKING:
    from opsmith.families.gather import Gather


# A longer row is worth splitting among threads.
LONGEST_WHOLE_ROW = 1 << 14
LONGEST_STAGED_ROW = 32


def tile(problem: Gather, shape: Shape, strides: list[Shape], target: Target) -> Launch:
    size = problem.out.dtype.itemsize
    out, source, index = strides
    row_bytes, item_step = size, None
    is_whole = shape[-1] * size <= LONGEST_WHOLE_ROW if source[-1] == 1 else shape[-1] <= 12
    if index[-1] == 0 and is_whole:
        item_step = None if source[-1] == 1 else source[-1]
        row_bytes *= shape[-1]
        shape, (out, source, index) = merge_axes(shape[:-1], [s[:-1] for s in strides])
    elif index[-1] == 0:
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

    def in_bytes(steps: Shape) -> Shape:
        return tuple(step * size for step in steps)

    total = math.prod(shape)
    tasks, chunk = target.share(total, 2 * row_bytes + 32)
    piece = min(LINE_BYTES, 1 << row_bytes.bit_length() - 1) if item_step is None else size
    reaches = [
        s * (n - 1) for s, n in zip(in_bytes(problem.strides), problem.at.bounds, strict=True)
    ]
    span = sum(map(abs, reaches)) + row_bytes
    lanes = 16 if shape[-1] >= 8 else 1  # so few points are not worth a batch
    # No prefetcher follows the points around a table. If each row of points has a small table of
    # its own and reads most of it, the next table is fetched in order meanwhile.
    moves_on = (
        len(shape) > 1
        and source[-2]
        and not source[-1]
        and problem.source.buffer.span > CACHED_BYTES
    )
    sweeps = moves_on and lanes > 1 and span <= min(CACHED_BYTES, 2 * LINE_BYTES * shape[-1])
    is_narrow = row_bytes <= LONGEST_STAGED_ROW and shape[-1] >= 256
    return launch(
        "gather.rows",
        tasks,
        out=as_bytes(problem.out),
        source=as_bytes(problem.source),
        index_step=shuffled(index[-1]),
        row_bytes=row_bytes,
        item_step=item_step,
        walk_axes=walk_table(shape, [in_bytes(out), in_bytes(source), index]),
        total=total,
        chunk=chunk,
        next_table=source[-2] * size + sum(min(r, 0) for r in reaches) if sweeps else 0,
        next_bytes=cdiv(span * lanes, shape[-1]) if sweeps else 0,
        PIECE=piece,
        WHOLE=piece == row_bytes,
        PREFETCH=span > CACHED_BYTES and lanes > 1,
        STREAMS=streams(problem.out) and piece == LINE_BYTES and row_bytes % LINE_BYTES == 0,
        STAGES=streams(problem.out) and is_narrow and span > CACHED_BYTES,
        LANES=lanes,
        **problem.at.arguments(in_bytes(problem.strides)),
    )
