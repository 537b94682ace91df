"""Scatters whose updates are applied in the order in which they come."""

from dataclasses import replace

from opsmith.core.dtypes import FLOAT32, UINT8, counter_for
from opsmith.core.lang import identity
from opsmith.core.spec import dense_strides
from opsmith.core.view import Constant, View
from opsmith.families.map import Map, fill, grouped
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.cpu.arguments import (
    STRIP_BYTES,
    both_rows,
    in_strips,
    lanes_for,
    listing,
)
from opsmith.families.shared.combiners import SUM
from opsmith.families.shared.cpu import CACHED_BYTES, LINE_BYTES, STREAMED_BYTES, shuffled
from opsmith.families.shared.launch import Fixed, Launches, launch
from opsmith.families.shared.sizes import cdiv, unit
from opsmith.families.shared.target import WAKING_BYTES, Brief, Target

# So many additions in float32 lose less than four parts in a million.
FLOAT32_HITS = 64


def is_single_sum(scatter: Scatter) -> bool:
    return scatter.combiner is SUM and scatter.out.dtype == FLOAT32


def owners_of(scatter: Scatter, target: Target) -> int:
    """How many tasks share out the places. Each reads all points, so narrow rows seldom gain."""
    row_bytes = scatter.inner * scatter.out.dtype.itemsize
    if row_bytes <= 16 and scatter.out.buffer.span <= 2 * CACHED_BYTES:
        return 1
    # Beside long rows the points cost nothing, so those are shared as soon as any other work.
    wanted = target.threads_for(scatter.at.count, (4 if row_bytes >= 256 else 2) * row_bytes + 32)
    is_cheap = scatter.inner == 1 and scatter.out.buffer.span <= STREAMED_BYTES // 4
    return 1 if is_cheap and wanted < 4 else wanted


def on_few_cores(scatter: Scatter, target: Target) -> Target:
    """If one task applies the updates, its cache should hold what the other launches touch."""
    is_cached = scatter.out.buffer.span + scatter.at.view.buffer.span <= 8 * CACHED_BYTES
    is_alone = scatter.inner == 1 and owners_of(scatter, target) == 1
    return replace(target, cores=1) if is_cached and is_alone else target


def prepared(scatter: Scatter, target: Target) -> Launches:
    """What must come before a kernel that checks points as it writes."""
    yield from scatter.at.check(target) if scatter.is_in_place else scatter.prefill(target)


def directly(scatter: Scatter, target: Target) -> Launches:
    target = on_few_cores(scatter, target)
    yield from prepared(scatter, target)
    yield from applied(scatter, target)


def in_wide_copy(scatter: Scatter, target: Target) -> Launches:
    """For updates that reach most places: they are applied to a copy in a wider dtype."""
    target = on_few_cores(scatter, target)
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
    # Where places lie side by side, a column of a batch is written at a time.
    is_packed = scatter.rows(scatter.out)[1] in (1, Fixed(1))
    across = is_packed and scatter.inner > 1 and scatter.at.count >= 8
    strips = in_strips(scatter, target, LINE_BYTES if across else STRIP_BYTES)
    owners = 1 if across else max(1, owners_of(scatter, target) // strips["strips"])
    # Tasks that wrote neighbouring cache lines would keep taking them from each other.
    shift = (16 * LINE_BYTES // (scatter.inner * dtype.itemsize)).bit_length()
    points = yield from listing(scatter, target, owners, shift)
    out, updates = yield from both_rows(scatter, target)
    is_long = min(strips["width"], scatter.inner) * dtype.itemsize > 8 * LINE_BYTES
    tasks = owners * strips["strips"]
    moved = scatter.at.count * (2 * scatter.inner * dtype.itemsize + 32)
    yield launch(
        "scatter.direct",
        Brief(tasks) if moved < 2 * WAKING_BYTES else tasks,
        out=out,
        updates=updates,
        inner=unit(scatter.inner),
        MERGE=scatter.merge or (combiner and combiner.formula),
        COPIES=not combiner and is_long and out[2] == updates[2] == Fixed(1),
        PADDED=bool(padded_lanes),
        ACROSS=across,
        LANES=1 if across else padded_lanes or lanes_for(scatter),
        **strips | ({"ahead": None} if across else {}),
        **points,
    )


def by_widening(scatter: Scatter, target: Target) -> Launches:
    """The same with wider totals, a column at a time."""
    assert scatter.combiner is not None
    places, is_sum = scatter.at.places, is_single_sum(scatter)
    target = on_few_cores(scatter, target) if is_sum else target
    # This many bits of a place number those in a block. Most sums never widen theirs.
    shift = 4 if is_sum or places > 16 * scatter.at.count else 8
    if is_sum:
        shift = min(10, (16 * places // scatter.at.count).bit_length() - 1)
    widened = 0 if is_sum else min(places, scatter.at.count << shift)
    owners = max(owners_of(scatter, target), target.threads_for(widened, 4))
    blocks = cdiv(places, 1 << shift)
    room = min(blocks, scatter.at.count)
    yield from prepared(scatter, target)
    # A sum counts every hit, so a cache line of counts must have one owner.
    points = yield from listing(scatter, target, owners, shift + 6 if is_sum else 10)
    hits = View.new([blocks], UINT8)
    is_far = scatter.at.count * LINE_BYTES > CACHED_BYTES
    shared = {
        "places": places,
        "IS_FAR": is_far and scatter.out.buffer.span > (4 if is_sum else 1) * CACHED_BYTES,
        "totals": View.new([blocks, 1 << shift], scatter.neutral(target).dtype),
        "hits": hits,
        "SPLITS": is_sum and scatter.at.count >= 1 << 14,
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
            out=(out.narrow(1, column, 1), unit(out.strides[0]), Fixed(1)),
            updates=(updates.narrow(1, column, 1), shuffled(updates.strides[0]), Fixed(1)),
            **shared,
            **points | {"SINGLE": True},
        )
