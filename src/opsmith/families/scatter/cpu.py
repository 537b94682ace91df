"""Tiling of scatters for the CPU."""

from __future__ import annotations

import math
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeAlias

from opsmith.core.dtypes import FLOATS, INT64, UINT8
from opsmith.core.lang import Block, identity
from opsmith.core.view import View
from opsmith.families.launch import Fixed, Launch, Launches, Target, cdiv, launch, power_of_two
from opsmith.families.map import Map, fill
from opsmith.families.map.cpu import CACHED_BYTES, LINE_BYTES, number_offsets
from opsmith.families.sort import sort

if TYPE_CHECKING:
    from opsmith.families.scatter import Scatter

Rows: TypeAlias = tuple[Any, Any, Any]

MOST_TABLES = 16
# Tasks share a row if each gets this much of it.
STRIP_BYTES = 1 << 12
# Rows are asked for up to this many ahead, but no further than these bytes.
MOST_AHEAD, AHEAD_BYTES = 32, 1 << 12


def tile(scatter: Scatter, target: Target) -> Launches:
    """The choice decides the order of float arithmetic, so it ignores the threads."""
    count, places, inner = scatter.at.count, scatter.at.places, scatter.inner
    if scatter.combiner is None:
        yield from directly(scatter, target)
        return
    accumulator = scatter.neutral(target).dtype
    is_cached = places * inner * accumulator.itemsize <= CACHED_BYTES
    is_narrow = inner <= 2
    if needs_wider(scatter, target):
        is_direct = is_narrow and places <= 256 * count
    else:
        # Sorting pays once it spares long rows several trips to memory.
        is_direct = count < 2 * places or inner * accumulator.itemsize < 2 * LINE_BYTES
    if count >= 4 * places and (is_cached or (is_narrow and count >= 16 * places)):
        yield from through_tables(scatter, target)
    elif is_direct:
        yield from directly(scatter, target)
    else:
        yield from by_sorting(scatter, target)


def needs_wider(scatter: Scatter, target: Target) -> bool:
    """Whether the result's own dtype would lose digits as an accumulator."""
    rounds = scatter.combiner is not None and scatter.combiner.rounds
    return rounds and scatter.neutral(target).dtype.itemsize > scatter.out.dtype.itemsize


def sizes(scatter: Scatter) -> dict[str, Any]:
    lanes = min(64, power_of_two(scatter.inner))
    return {"places": scatter.at.places, "inner": scatter.inner, "LANES": lanes}


def rows(scatter: Scatter, view: View, target: Target) -> Generator[Launch, None, Rows]:
    """A view as kernels take it: pointer, row stride, and the stride or offsets of the columns."""
    pointer, row_stride, sizes, steps = scatter.rows(view)
    if not sizes:
        return pointer, row_stride, steps[0]
    shape = (scatter.inner // math.prod(sizes), *sizes[::-1])
    strides = tuple(step.value if isinstance(step, Fixed) else step for step in steps[::-1])
    offsets = View.new(shape, INT64)
    yield from number_offsets(offsets, strides, target)
    return pointer, row_stride, offsets


def both_rows(scatter: Scatter, target: Target) -> Generator[Launch, None, tuple[Rows, Rows]]:
    out = yield from rows(scatter, scatter.out, target)
    return out, (yield from rows(scatter, scatter.updates, target))


def in_strips(scatter: Scatter, target: Target) -> dict[str, Any]:
    """How tasks divide long rows, and how far ahead they ask for rows."""
    row_bytes = scatter.inner * scatter.out.dtype.itemsize
    tasks = min(target.share(scatter.updates.size, 2 * scatter.out.dtype.itemsize)[0], target.cores)
    strips = max(1, min(tasks, row_bytes // STRIP_BYTES))
    width = cdiv(scatter.inner, 64 * strips) * 64
    is_cached = scatter.out.buffer.span + scatter.updates.buffer.span <= 2 * CACHED_BYTES
    ahead = (
        None
        if is_cached or row_bytes > AHEAD_BYTES
        else min(MOST_AHEAD, 2 * AHEAD_BYTES // row_bytes)
    )
    return {"strips": cdiv(scatter.inner, width), "width": width, "ahead": ahead}


def at_least(a: Block, b: Block) -> Block:
    return a >= b


def at_most(a: Block, b: Block) -> Block:
    return a <= b


def through_tables(scatter: Scatter, target: Target) -> Launches:
    """For many updates to few places: stretches of them go to tables, which are then combined."""
    assert scatter.combiner is not None
    count, places, inner = scatter.at.count, scatter.at.places, scatter.inner
    neutral = scatter.neutral(target)
    most = min(MOST_TABLES, count // (8 * places), count * inner >> 15)
    tables = power_of_two(most // 2 + 1)  # which most thread counts divide
    # A spare stretch keeps one thread's prefetcher out of the next table.
    stride, marks_stride = (cdiv(n, 64) * 64 + 256 * (tables > 1) for n in (places * inner, places))
    # Without marks, a place that was never hit would be taken for one that holds the neutral.
    marked = scatter.base is not None or not scatter.combiner.rounds
    shared = sizes(scatter) | {
        "neutral": neutral,
        "COMBINE": scatter.combiner.formula,
        "totals": View.new([tables, stride], neutral.dtype),
        "marks": View.new([tables, marks_stride], UINT8) if marked else None,
        "marks_stride": marks_stride,
        "stride": stride,
    }
    points = yield from scatter.at.listed(target)
    out, updates = yield from both_rows(scatter, target)
    reading = {"updates": updates, "count": count, **points}
    is_settled = not scatter.combiner.rounds and inner == 1 and count >= 32 * places * tables
    keeps = (at_least if scatter.combiner.neutral < 0 else at_most) if is_settled else None
    chunk = cdiv(count, tables)
    yield launch("scatter.accumulate", tables, chunk=chunk, KEEPS=keeps, **shared, **reading)
    if marked:
        yield from scatter.prefill(target)
    tasks, chunk = target.share(places, tables * inner * 16)
    writing = {"out": out, "MERGE": scatter.merge}
    yield launch("scatter.finish", tasks, tables=tables, chunk=chunk, **shared, **writing)


def directly(scatter: Scatter, target: Target) -> Launches:
    """Each task reads all the keys, and applies in order the updates of the places it owns."""
    count, combiner = scatter.at.count, scatter.combiner
    keys = yield from scatter.at.locate(target)
    row_bytes = scatter.inner * scatter.out.dtype.itemsize
    strips = in_strips(scatter, target)
    wanted = min(target.share(count, 2 * row_bytes + 32)[0], target.cores)
    owners = max(1, wanted // strips["strips"])

    def step(out: Any, source: Any, merge: Any = None, by_place: bool = False) -> Launch:
        return launch(
            "scatter.direct",
            owners * strips["strips"],
            out=out,
            source=source,
            keys=keys,
            count=count,
            owners=owners,
            # Tasks that wrote neighbouring cache lines would keep taking them from each other.
            shift=(16 * LINE_BYTES // row_bytes).bit_length(),
            BY_PLACE=by_place,
            MERGE=merge,
            **strips,
            **sizes(scatter),
        )

    out, updates = yield from both_rows(scatter, target)
    merge = scatter.merge or (combiner and combiner.formula)
    if not needs_wider(scatter, target):
        yield from scatter.prefill(target)
        if combiner and not combiner.rounds and not scatter.base and scatter.out.dtype in FLOATS:
            yield step(out, updates)  # an empty place's finite value must not beat an infinity
        yield step(out, updates, merge)
        return
    neutral = scatter.neutral(target)
    wide = View.new(scatter.out.shape, neutral.dtype)
    totals = yield from rows(scatter, wide, target)
    if scatter.at.places <= 8 * count:
        start = Map(identity, wide, (scatter.base,)) if scatter.base else fill(wide, neutral)
        yield from start.tile(target)
        yield step(totals, updates, merge)
        yield from Map(identity, scatter.out, (wide,)).tile(target)
    else:
        # Only the places that are hit are ever touched.
        yield from scatter.prefill(target)
        yield step(totals, out, by_place=True)
        yield step(totals, updates, merge)
        yield step(out, totals, by_place=True)


def by_sorting(scatter: Scatter, target: Target) -> Launches:
    """Sort the keys, so that each place's updates are combined in registers."""
    assert scatter.combiner is not None
    count = scatter.at.count
    keys = yield from scatter.at.locate(target)
    yield from scatter.prefill(target)
    keys, order = yield from sort(keys.reshape([1, count]), scatter.at.key_bits, target)
    tasks, chunk = target.share(count, 2 * scatter.inner * scatter.out.dtype.itemsize + 64)
    strips = in_strips(scatter, target)
    out, updates = yield from both_rows(scatter, target)
    yield launch(
        "scatter.reduce",
        tasks * strips["strips"],
        out=out,
        updates=updates,
        keys=keys,
        order=order,
        count=count,
        chunk=chunk,
        neutral=scatter.neutral(target),
        COMBINE=scatter.combiner.formula,
        MERGE=scatter.merge,
        **strips,
        **sizes(scatter),
    )
