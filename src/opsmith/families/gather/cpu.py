"""Tiling of gathers for the CPU."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from opsmith.core.dtypes import UINT8
from opsmith.core.spec import Shape
from opsmith.core.view import View, merge_axes
from opsmith.families.launch import (
    Launch,
    Target,
    launch,
    unit,
)
from opsmith.families.map.cpu import walk_table

if TYPE_CHECKING:
    from opsmith.families.gather import Gather


# A longer row is worth splitting among threads.
LONGEST_WHOLE_ROW = 1 << 14


def tile(problem: Gather, shape: Shape, strides: list[Shape], target: Target) -> Launch:
    size = problem.out.dtype.itemsize
    out, source, index = strides
    row_bytes = size
    if index[-1] == 0 and source[-1] == 1 and shape[-1] * size <= LONGEST_WHOLE_ROW:
        row_bytes *= shape[-1]
        shape, (out, source, index) = merge_axes(shape[:-1], [s[:-1] for s in strides])
    elif index[-1] == 0 and shape[-1] >= 16:
        tasks, chunk = target.share(problem.out.size, 2 * size)
        return launch(
            "gather.runs",
            tasks,
            out=problem.out.bits(),
            source=problem.source.bits(),
            step=unit(source[-1]),
            walk_axes=walk_table(shape, strides),
            total=problem.out.size,
            chunk=chunk,
            LANES=64 // size,
            **problem.at.arguments(problem.strides),
        )

    def in_bytes(steps: Shape) -> Shape:
        return tuple(step * size for step in steps)

    def as_bytes(view: View) -> View:
        return View(view.buffer, UINT8, (), (), view.offset * size)

    total = math.prod(shape)
    tasks, chunk = target.share(total, 2 * row_bytes + 16)
    piece = min(64, 1 << row_bytes.bit_length() - 1)
    return launch(
        "gather.rows",
        tasks,
        out=as_bytes(problem.out),
        source=as_bytes(problem.source),
        row_bytes=row_bytes,
        walk_axes=walk_table(shape, [in_bytes(out), in_bytes(source), index]),
        total=total,
        chunk=chunk,
        PIECE=piece,
        WHOLE=piece == row_bytes,
        # Single items of a table that fits the cache arrive without being asked for early.
        PREFETCH=sum(
            abs(s) * n for s, n in zip(in_bytes(problem.strides), problem.at.bounds, strict=True)
        )
        > 1 << 19,
        **problem.at.arguments(in_bytes(problem.strides)),
    )
