"""Tiling of gathers for the GPU."""

import math
from dataclasses import replace

from opsmith.core.spec import ALIGNMENT, Shape
from opsmith.families.gather import Gather
from opsmith.families.map.gpu import wrap_divisors, wrapping
from opsmith.families.shared.launch import Launch, launch
from opsmith.families.shared.sizes import (
    GPU_CACHE_BYTES,
    cdiv,
    divisor,
    eviction,
    multiple,
    power_of_two,
    unit,
    vector_items,
)
from opsmith.families.shared.target import Target

# A row up to this size fits in a GPU program's shared memory, with room for other programs.
STAGED_BYTES = 1 << 15
# Picks from a row that repay the start of its program; twice as many if all rows share the points.
FEWEST_STAGED = 512
STRIP_BYTES = 256  # narrower strips are slow to write
# Rows of these sizes are copied range by range. Fewer ranges gain little, and more cost too much
# where the ids are skewed or sorted.
RANGED_ROW_BYTES = (256, 512)
RANGE_PER_CORE, RANGES = 96 << 10, range(4, 7)
POINTS = 512  # a point's number in its program shares a word with its row's offset


def strip_count(problem: Gather, columns: int) -> int:
    """A strip of a table can stay in the cache for its rows' later uses, where the whole cannot."""
    strips, rest = divmod(columns * problem.out.dtype.itemsize, STRIP_BYTES)
    table = problem.source.buffer.span
    fits = GPU_CACHE_BYTES // 2 < table <= 2 * GPU_CACHE_BYTES * strips
    return strips if fits and not rest and 2 * problem.out.buffer.nbytes >= table else 1


def range_count(problem: Gather, columns: int, target: Target) -> int:
    """A range of a table stays in the cache too, and serves rows that have too few strips."""
    table, vector = problem.source.buffer.span, vector_items(problem.out)
    ranges = cdiv(table, RANGE_PER_CORE * target.cores)
    fits = (
        columns * problem.out.dtype.itemsize in RANGED_ROW_BYTES
        and ranges in RANGES
        and table // ALIGNMENT * POINTS <= 1 << 32
        and problem.out.buffer.nbytes >= 2 * table
        and all(step > 0 and step % vector == 0 for step in problem.strides)
    )
    return ranges if fits else 1


def by_ranges(problem: Gather, shape: Shape, index_step: int, ranges: int) -> Launch:
    (count, columns), vector = shape, vector_items(problem.out)
    table, blocks = problem.source.buffer.span, cdiv(count, POINTS)
    at = replace(problem.at, view=problem.at.view.unaligned())
    return launch(
        "gather.ranged",
        ranges * blocks,
        out=problem.out.bits(),
        source=problem.source.bits(),
        index_step=unit(index_step),
        count=count,
        vectors=divisor(columns // vector),
        blocks=blocks,
        length=cdiv(table, ALIGNMENT * ranges),
        POINTS=POINTS,
        GROUPS=1024,
        WIDTH=vector,
        **at.arguments(tuple(step // vector for step in problem.strides)),
    )


def program_for(problem: Gather, target: Target) -> tuple[int, int]:
    """Its single items and its warps. Programs start at one a nanosecond, so each needs enough."""
    if problem.out.size <= target.cores << 13:
        return 256, 4
    if problem.at.view.buffer.nbytes < problem.out.size:
        return 1024, 4  # the same few points serve many lines, so nothing waits for them
    table = problem.source.buffer.span
    barely_fits_core = 96 << 10 < table < 512 << 10  # busier threads are a fifth slower for these
    return 512, 4 if table <= GPU_CACHE_BYTES // 4 and not barely_fits_core else 8


def tile(problem: Gather, shape: Shape, strides: list[Shape], target: Target) -> Launch:
    out, source, at = problem.out.bits(), problem.source.bits(), problem.at
    _, source_strides, index_strides = strides
    length, columns, vector = at.bounds[0], shape[-1], vector_items(out)
    if (
        problem.strides == (1,)
        and len(shape) == 2
        and (source_strides[1], index_strides[1]) == (0, 1)
        and 512 <= length <= min(4 * columns, STAGED_BYTES // out.dtype.itemsize)
        and columns >= FEWEST_STAGED * (1 if index_strides[0] else 2)
        and shape[0] >= 2 * target.cores
    ):
        size = power_of_two(length)
        return launch(
            "gather.staged",
            shape[0],
            warps=8 if size > 2048 else 4,
            out=out,
            source=source,
            source_row=multiple(source_strides[0], vector),
            index_row=multiple(index_strides[0], vector),
            length=multiple(length, vector),
            columns=multiple(columns, vector),
            LENGTH=size,
            COLUMNS=min(size, 2048),
            **at.arguments(problem.strides),
        )

    width = math.gcd(columns, vector) if index_strides[-1] == 0 else 1
    groups, warps = program_for(problem, target) if index_strides[-1] else (512, 4)
    # The last programs of a strip overshoot it, which only many rows make negligible.
    has_rows = len(shape) == 2 and shape[0] >= 2048 and width == vector and source_strides == (0, 1)
    if has_rows and (ranges := range_count(problem, columns, target)) > 1:
        return by_ranges(problem, shape, index_strides[0], ranges)
    strips = strip_count(problem, columns) if has_rows else 1
    return launch(
        "gather.direct",
        cdiv(out.size // width, groups * strips) * strips,
        warps=warps,
        # Single items go to neighbouring lanes, not four to a thread, so that reads coalesce too.
        out=out if width > 1 else out.unaligned(),
        source=source,
        source_strides=wrapping(shape, source_strides, width),
        index_strides=wrapping(shape, index_strides, 1),
        divisors=wrap_divisors(shape, width),
        total=out.size // width,
        strips=strips if strips > 1 else None,
        GROUPS=groups,
        WIDTH=width,
        STRIP=STRIP_BYTES // ALIGNMENT,
        EVICT=eviction(out),
        EVICT_INDEX=eviction(at.view),
        **at.arguments(problem.strides, width),
    )
