"""The gather family: out[i] = source[i], moved along the indexed axes to the point at[i]."""

from __future__ import annotations

import math
from dataclasses import dataclass

from opsmith.core.dtypes import UINT8
from opsmith.core.spec import Shape
from opsmith.core.view import View, merge_axes
from opsmith.families.coordinates import Coordinates
from opsmith.families.launch import (
    Launch,
    Launches,
    Target,
    cdiv,
    eviction,
    launch,
    multiple,
    power_of_two,
    unit,
    vector_items,
)
from opsmith.families.map import group_width, walk_table, wrap_divisors, wrapping


@dataclass(frozen=True)
class Gather:
    out: View  # dense
    source: View  # of out's shape, standing at the first item of each indexed axis
    at: Coordinates  # of out's shape
    strides: Shape  # of the source's indexed axes

    @staticmethod
    def items(out: View, x: View, axis: int, index: View) -> Gather:
        """One item of `x` along `axis` for each item of `index`."""
        source = x.restride(index.shape, x.splice(axis, axis + 1, [1]).strides)
        return Gather(out, source, Coordinates.along(index, x.shape[axis]), (x.strides[axis],))

    def tile(self, target: Target) -> Launches:
        if not self.out.size:
            yield from self.at.check(target)
            return
        views = (self.out.strides, self.source.strides, self.at.view.strides[:-1])
        shape, strides = merge_axes(self.out.shape, views)
        yield (on_gpu if target.is_gpu else on_cpu)(self, shape, strides, target)


# A longer row is worth splitting among threads.
LONGEST_WHOLE_ROW = 1 << 14


def on_cpu(problem: Gather, shape: Shape, strides: list[Shape], target: Target) -> Launch:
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


# A row up to this size fits in a GPU program's shared memory, with room for other programs.
STAGED_BYTES = 1 << 15
GROUPS = (512, 512)
STAGED = (8, 2048)
LOADS = ''


def on_gpu(problem: Gather, shape: Shape, strides: list[Shape], target: Target) -> Launch:
    out, source, at = problem.out.bits(), problem.source.bits(), problem.at
    _, source_strides, index_strides = strides
    length, columns, vector = at.bounds[0], shape[-1], vector_items(out)
    if (
        problem.strides == (1,)
        and len(shape) == 2
        and (source_strides[1], index_strides[1]) == (0, 1)
        and 512 <= length <= min(4 * columns, STAGED_BYTES // out.dtype.itemsize)
        and shape[0] >= 2 * target.cores
    ):
        size = power_of_two(length)
        return launch(
            "gather.staged",
            shape[0],
            warps=STAGED[0] if size > 2048 else 4,
            out=out,
            source=source,
            source_row=multiple(source_strides[0], vector),
            index_row=multiple(index_strides[0], vector),
            length=multiple(length, vector),
            columns=multiple(columns, vector),
            LENGTH=size,
            COLUMNS=min(size, STAGED[1]),
            **at.arguments(problem.strides),
        )

    width = group_width(columns, out) if index_strides[-1] == 0 else 1
    groups = GROUPS[width > 1]
    return launch(
        "gather.direct",
        cdiv(out.size // width, groups),
        out=out,
        source=source,
        source_strides=wrapping(shape, source_strides, width),
        index_strides=wrapping(shape, index_strides, 1),
        divisors=wrap_divisors(shape, width),
        total=out.size // width,
        GROUPS=groups,
        WIDTH=width,
        LOADS=LOADS,
        EVICT=eviction(out),
        **at.arguments(problem.strides, width),
    )
