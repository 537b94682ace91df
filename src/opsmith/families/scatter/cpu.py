"""Tiling of scatters for the CPU."""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from opsmith.core.dtypes import FLOAT32, FLOATS, INT64, UINT8, computed_in, counter_for
from opsmith.core.lang import Block, identity, where
from opsmith.core.spec import dense_strides
from opsmith.core.view import Constant, View
from opsmith.families.combiners import SUM
from opsmith.families.launch import (
    WAKING_BYTES,
    Brief,
    Fixed,
    Launch,
    Launches,
    Target,
    cdiv,
    launch,
    power_of_two,
    unit,
)
from opsmith.families.map import Map, copy, fill, grouped
from opsmith.families.map.cpu import CACHED_BYTES, ITEM_LANES, LINE_BYTES, number_offsets, shuffled
from opsmith.families.sort import sort

if TYPE_CHECKING:
    from opsmith.families.scatter import Scatter

Rows: TypeAlias = tuple[Any, Any, Any]

MOST_TABLES, TABLE_ITEMS = 16, 1 << 15
# How far apart the totals of one place lie. A power of two would confuse the cache.
WAY_PLACES = 1160
# After so many updates of an extreme, few change it.
SETTLED_HITS = 32
# So many additions in float32 lose less than four parts in a million.
FLOAT32_HITS = 64
# Tasks share a row if each gets this much of it.
STRIP_BYTES = 1 << 12
# Rows are asked for up to this many ahead, but no further than these bytes.
MOST_AHEAD, AHEAD_BYTES = 32, 1 << 12


def tile(scatter: Scatter, target: Target) -> Launches:
    """The choice decides the order of float arithmetic, so it ignores the threads."""
    count, places, inner = scatter.at.count, scatter.at.places, scatter.inner
    _, _, lengths, steps = scatter.rows(scatter.updates)
    is_ordered = list(scatter.out.strides) == sorted(scatter.out.strides, reverse=True)
    if lengths and steps[0] == Fixed(1) and lengths[0] >= 8 and is_ordered:
        # Rows with gaps are copied in less time than it takes to read them item by item.
        scatter = yield from with_dense_updates(scatter, target)
    if scatter.combiner is None:
        yield from directly(scatter, target)
        return
    row_bytes = inner * scatter.neutral(target).dtype.itemsize
    # The totals of long rows are better kept in registers, unless they fit the nearest cache.
    is_cached = places * row_bytes <= CACHED_BYTES // (8 if row_bytes >= 2048 else 1)
    is_busy = count >= 4 * places and (is_cached or (inner <= 2 and count >= 16 * places))
    # Sorting pays once it spares long rows several trips to memory.
    is_short = row_bytes < 2 * LINE_BYTES or is_transposed(scatter)
    if is_busy and (table_count(scatter) * way_count(scatter) > 1 or is_settled(scatter)):
        yield from through_tables(scatter, target)
    elif not needs_wider(scatter, target):
        is_direct = is_busy or is_short or count < 2 * places
        yield from (directly if is_direct else by_sorting)(scatter, target)
    elif is_busy or (is_short and places <= most_places_copied(scatter)):
        yield from in_wide_copy(scatter, target)
    elif inner <= 2 and places <= most_places_widened(scatter):
        yield from by_widening(scatter, target)
    else:
        yield from by_sorting(scatter, target)


def is_single_sum(scatter: Scatter) -> bool:
    return scatter.combiner is SUM and scatter.out.dtype == FLOAT32


def most_places_copied(scatter: Scatter) -> int:
    """Up to this, widening all places is quicker than sorting, or than finding the busy ones."""
    if scatter.inner > 2:
        return 32 * scatter.at.count // scatter.inner
    return (2 if is_single_sum(scatter) else 4) * scatter.at.count


def most_places_widened(scatter: Scatter) -> int:
    """Past this, sorting is quicker than widening a whole block in memory for a lone hit."""
    is_cheap = is_single_sum(scatter) or scatter.at.places * 8 <= 32 * CACHED_BYTES
    return (256 if is_cheap else 16) * scatter.at.count


def needs_wider(scatter: Scatter, target: Target) -> bool:
    """Whether the result's own dtype would lose digits as an accumulator."""
    if is_single_sum(scatter) and scatter.at.count <= FLOAT32_HITS:
        return False
    rounds = scatter.combiner is not None and scatter.combiner.rounds
    return rounds and scatter.neutral(target).dtype.itemsize > scatter.out.dtype.itemsize


def is_transposed(scatter: Scatter) -> bool:
    """Whether, read out of order, each item of the updates would cost a trip to memory."""
    step, size = scatter.rows(scatter.updates)[3][0], scatter.out.dtype.itemsize
    is_far = isinstance(step, int) and abs(step) * size >= LINE_BYTES
    return is_far and scatter.at.count * size > CACHED_BYTES


def with_dense_updates(scatter: Scatter, target: Target) -> Generator[Launch, None, Scatter]:
    dense = View.new(scatter.updates.shape, scatter.updates.dtype)
    yield from copy(scatter.updates, dense).tile(target)
    return replace(scatter, updates=dense)


def table_count(scatter: Scatter) -> int:
    count, items = scatter.at.count, scatter.updates.size
    hits = SETTLED_HITS if is_single_extreme(scatter) else 8
    worthwhile = max(items // TABLE_ITEMS, min(2, 4 * items // TABLE_ITEMS))
    most = min(MOST_TABLES, worthwhile, count // (hits * scatter.at.places))
    return power_of_two(most // 2 + 1)  # which most thread counts divide


def way_count(scatter: Scatter) -> int:
    """Float sums are quicker on totals that take turns. Products could overflow apart."""
    is_slow = scatter.combiner is SUM and scatter.out.dtype in FLOATS
    hits = scatter.at.count // (scatter.at.places * table_count(scatter))
    is_small = scatter.inner == 1 and scatter.at.places <= WAY_PLACES
    return 4 if is_slow and is_small and hits >= 24 else 1


def is_single_extreme(scatter: Scatter) -> bool:
    return scatter.combiner is not None and not scatter.combiner.rounds and scatter.inner == 1


def is_settled(scatter: Scatter) -> bool:
    return is_single_extreme(scatter) and scatter.at.count >= SETTLED_HITS * scatter.at.places


def lanes_for(scatter: Scatter, padded: bool = False) -> int:
    """A short row goes item by item if it is strided. Padding wastes less with fewer lanes."""
    steps = (scatter.rows(view)[3] for view in (scatter.out, scatter.updates))
    if scatter.inner < ITEM_LANES and any(step != (Fixed(1),) for step in steps):
        return 1
    return min(16 if padded and scatter.inner < 512 else 64, power_of_two(scatter.inner))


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
    pointer, row_stride, step = yield from rows(scatter, scatter.updates, target)
    return out, (pointer, row_stride, shuffled(step) if isinstance(step, int) else step)


def in_strips(scatter: Scatter, target: Target) -> dict[str, Any]:
    """How tasks divide long rows, and how far ahead they ask for rows."""
    row_bytes = scatter.inner * scatter.out.dtype.itemsize
    tasks = target.threads_for(scatter.updates.size, 2 * scatter.out.dtype.itemsize)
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


def above(a: Block, b: Block) -> Block:
    return a > b


def below(a: Block, b: Block) -> Block:
    return a < b


def higher(a: Block, b: Block) -> Block:
    return where(b > a, b, a)


def lower(a: Block, b: Block) -> Block:
    return where(b < a, b, a)


def through_tables(scatter: Scatter, target: Target) -> Launches:
    """For many updates to few places: stretches of them go to tables, which are then combined."""
    assert scatter.combiner is not None
    count, places, inner = scatter.at.count, scatter.at.places, scatter.inner
    neutral = scatter.neutral(target)
    tables, lanes = table_count(scatter), lanes_for(scatter, padded=True)
    width, ways = cdiv(inner, lanes) * lanes, way_count(scatter)
    # A spare stretch keeps one thread's prefetcher out of the next table.
    totals = places + (ways - 1) * WAY_PLACES
    stride, marks_stride = (cdiv(n, 64) * 64 + 256 * (tables > 1) for n in (totals * width, totals))
    # Without marks, a place that was never hit would be taken for one that holds the neutral.
    marked = scatter.base is not None or (not scatter.combiner.rounds and neutral.dtype in FLOATS)
    shared = {
        "inner": unit(inner),
        "width": unit(width),
        "WAYS": ways,
        "LANES": lanes,
        "neutral": neutral,
        "COMBINE": scatter.combiner.formula,
        "totals": View.new([tables, stride], neutral.dtype),
        "marks": View.new([tables, marks_stride], UINT8) if marked else None,
        "marks_stride": marks_stride,
        "stride": stride,
    }
    points = yield from listing(scatter, target)
    out, updates = yield from both_rows(scatter, target)
    reading = {"updates": updates, **points}
    keeps = (at_least if scatter.combiner.neutral < 0 else at_most) if is_settled(scatter) else None
    chunk = cdiv(count, tables)
    tasks = Brief(tables) if scatter.updates.size < 2 * TABLE_ITEMS else tables
    yield launch("scatter.accumulate", tasks, chunk=chunk, KEEPS=keeps, **shared, **reading)
    if marked:
        yield from scatter.prefill(target)
    tasks, chunk = target.share(places, tables * inner * 16)
    writing = {"out": out, "places": places, "MERGE": scatter.merge}
    yield launch("scatter.finish", tasks, tables=tables, chunk=chunk, **shared, **writing)


def listing(
    scatter: Scatter, target: Target, owners: int = 1, shift: int = 0
) -> Generator[Launch, None, dict[str, Any]]:
    """The arguments of a kernel that goes through the points in batches."""
    points = yield from scatter.at.listed(target)
    return points | {
        "count": scatter.at.count,
        "key": Constant(0, counter_for(scatter.at.places)),
        "owners": (owners, shift) if owners > 1 else None,
        "FILTERS": owners > 1 or not scatter.at.wrap,
    }


def owners_of(scatter: Scatter, target: Target) -> int:
    """How many tasks share out the places. Each reads all points, so narrow rows seldom gain."""
    row_bytes = scatter.inner * scatter.out.dtype.itemsize
    if row_bytes <= 16 and scatter.out.buffer.span <= 2 * CACHED_BYTES:
        return 1
    # Beside long rows the points cost nothing, so those are shared as soon as any other work.
    return target.threads_for(scatter.at.count, (4 if row_bytes >= 256 else 2) * row_bytes + 32)


def prepared(scatter: Scatter, target: Target) -> Launches:
    """What must come before a kernel that checks points as it writes."""
    yield from scatter.at.check(target) if scatter.is_in_place else scatter.prefill(target)


def directly(scatter: Scatter, target: Target) -> Launches:
    yield from prepared(scatter, target)
    yield from applied(scatter, target)


def in_wide_copy(scatter: Scatter, target: Target) -> Launches:
    """For updates that reach most places: they are applied to a copy in a wider dtype."""
    out, depth, lanes = scatter.out, len(scatter.at.bounds), lanes_for(scatter, padded=True)
    width = cdiv(scatter.inner, lanes) * lanes
    room = View.new([*scatter.at.bounds, width], scatter.neutral(target).dtype)
    wide = room.restride(out.shape, (*room.strides[:depth], *dense_strides(out.shape[depth:])))
    if scatter.base is None:
        yield from fill(room, scatter.empty(room)).tile(target)
    else:
        yield from Map(identity, wide, (scatter.base,)).tile(target)
    yield from applied(replace(scatter, out=wide), target, lanes)
    yield from Map(identity, out, (wide,)).tile(target)


def applied(scatter: Scatter, target: Target, padded_lanes: int = 0) -> Launches:
    """Each task reads all the points, and applies in order the updates of the places it owns."""
    combiner, dtype = scatter.combiner, scatter.out.dtype
    strips = in_strips(scatter, target)
    owners = max(1, owners_of(scatter, target) // strips["strips"])
    # Tasks that wrote neighbouring cache lines would keep taking them from each other.
    shift = (16 * LINE_BYTES // (scatter.inner * dtype.itemsize)).bit_length()
    points = yield from listing(scatter, target, owners, shift)
    out, updates = yield from both_rows(scatter, target)
    is_long = strips["width"] * dtype.itemsize > AHEAD_BYTES and strips["ahead"] is None
    is_extreme = combiner and not combiner.rounds and not scatter.base and dtype in FLOATS
    tasks = owners * strips["strips"]
    moved = scatter.at.count * (2 * scatter.inner * dtype.itemsize + 32)
    quick = (above, higher) if combiner and combiner.neutral < 0 else (below, lower)
    yield launch(
        "scatter.direct",
        Brief(tasks) if moved < 2 * WAKING_BYTES else tasks,
        out=out,
        updates=updates,
        inner=unit(scatter.inner),
        infinity=combiner.identity(computed_in(dtype)) if combiner and is_extreme else None,
        MERGE=scatter.merge or (combiner and combiner.formula),
        COPIES=not combiner and is_long and out[2] == updates[2] == Fixed(1),
        QUICK=quick if is_extreme else None,
        PADDED=bool(padded_lanes),
        LANES=padded_lanes or lanes_for(scatter),
        **strips,
        **points,
    )


def by_widening(scatter: Scatter, target: Target) -> Launches:
    """The same with wider totals, a column at a time."""
    assert scatter.combiner is not None
    places, owners = scatter.at.places, owners_of(scatter, target)
    is_sum = is_single_sum(scatter)
    # This many bits of a place number those in a block. Most sums never widen theirs.
    shift = 4 if is_sum or places > 16 * scatter.at.count else 8
    if is_sum:
        shift = max(shift, (places // (2 * scatter.at.count)).bit_length() - 1)
    blocks = cdiv(places, 1 << shift)
    room = min(blocks, scatter.at.count)
    yield from prepared(scatter, target)
    # A sum counts every hit, so a cache line of counts must have one owner.
    points = yield from listing(scatter, target, owners, shift + 6 if is_sum else 10)
    hits = View.new([blocks], UINT8)
    is_far = scatter.at.count * LINE_BYTES > CACHED_BYTES
    shared = {
        "places": places,
        "ahead": in_strips(scatter, target)["ahead"] if is_far else None,
        "totals": View.new([blocks, 1 << shift], scatter.neutral(target).dtype),
        "hits": hits,
        "NARROW_HITS": FLOAT32_HITS if is_sum else 0,
        "blocks": View.new([owners, room], counter_for(blocks)),
        "room": room,
        "MERGE": scatter.merge or scatter.combiner.formula,
        "shift": shift,
    }
    out = yield from grouped(scatter.out, target, len(scatter.at.bounds))
    updates = yield from grouped(scatter.updates, target, len(scatter.at.shape))
    for column in range(scatter.inner):
        yield from fill(hits, Constant(0, UINT8)).tile(target)
        yield launch(
            "scatter.widened",
            owners,
            out=(out.narrow(1, column, 1), unit(out.strides[0])),
            updates=(updates.narrow(1, column, 1), unit(updates.strides[0]), Fixed(1)),
            **shared,
            **points,
        )


def by_sorting(scatter: Scatter, target: Target) -> Launches:
    """Sort the keys, so that each place's updates are combined in registers."""
    count = scatter.at.count
    if is_transposed(scatter):
        scatter = yield from with_dense_updates(scatter, target)
    assert scatter.combiner is not None
    keys = yield from scatter.at.locate(target)
    yield from scatter.prefill(target)
    keys, order = yield from sort(keys.reshape([1, count]), scatter.at.key_bits, target)
    tasks, chunk = target.share(count, 3 * scatter.inner * scatter.out.dtype.itemsize + 128)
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
        places=scatter.at.places,
        inner=scatter.inner,
        LANES=lanes_for(scatter),
    )
