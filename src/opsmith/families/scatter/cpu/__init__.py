"""Tiling of scatters for the CPU."""

from dataclasses import replace

from opsmith.core.dtypes import FLOATS, INT64, computed_in, limits, signed
from opsmith.core.lang import Block, where
from opsmith.core.view import Constant, View
from opsmith.families.map import Map, Position, grouped
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.cpu.arguments import is_transposed
from opsmith.families.scatter.cpu.direct import (
    FLOAT32_HITS,
    applied,
    by_widening,
    directly,
    in_wide_copy,
    is_single_sum,
    on_few_cores,
)
from opsmith.families.scatter.cpu.keys import from_key, nan_key, to_key
from opsmith.families.scatter.cpu.sorting import by_sorting
from opsmith.families.scatter.cpu.tables import table_count, through_tables, way_count
from opsmith.families.shared.combiners import MAXIMUM
from opsmith.families.shared.coordinates import Coordinates
from opsmith.families.shared.cpu import CACHED_BYTES, LINE_BYTES, STREAMED_BYTES
from opsmith.families.shared.launch import Fixed, Launches
from opsmith.families.shared.target import Target

SHORTEST_RUN = 32  # shorter runs between the gaps of a result's rows are written item by item


def tile(scatter: Scatter, target: Target) -> Launches:
    """The choice decides the order of float arithmetic, so it ignores the threads."""
    count, places, inner = scatter.at.count, scatter.at.places, scatter.inner
    _, _, lengths, steps = scatter.rows(scatter.updates)
    is_ordered = list(scatter.out.strides) == sorted(scatter.out.strides, reverse=True)
    runs = scatter.out.group(scatter.out.ndim - 1)
    has_gaps = bool(scatter.rows(scatter.out)[2])
    shortest = SHORTEST_RUN if scatter.combiner else SHORTEST_RUN // 2
    if has_gaps and runs and runs.shape[1] >= shortest and runs.strides[1] == 1:
        yield from by_runs(scatter, runs, target)
        return
    if lengths and steps[0] == Fixed(1) and lengths[0] >= 8 and is_ordered:
        # Rows with gaps are copied in less time than it takes to read them item by item.
        scatter = yield from scatter.with_dense_updates(target)
    if scatter.combiner is None:
        yield from directly(scatter, target)
        return
    row_bytes = inner * scatter.neutral(target).dtype.itemsize
    # The totals of long rows are better kept in registers, unless they fit the nearest cache.
    is_cached = places * row_bytes <= CACHED_BYTES // (8 if row_bytes >= 2048 else 1)
    is_busy = count >= 4 * places and (is_cached or (inner <= 2 and count >= 16 * places))
    # Sorting pays once it spares long rows several trips to memory.
    is_short = row_bytes < 2 * LINE_BYTES or is_transposed(scatter)
    is_extreme = not scatter.combiner.rounds and scatter.out.dtype in FLOATS
    # An empty place of such an extreme is finite, yet must not beat an infinity among its updates.
    needs_care = is_extreme and scatter.base is None
    if is_extreme and row_bytes < 2 * LINE_BYTES and places <= 4 * count:
        yield from by_keys(scatter, target)
    elif is_busy and (table_count(scatter) * way_count(scatter) > 1 or needs_care):
        yield from through_tables(scatter, target, table_count(scatter))
    elif needs_care and is_short:
        yield from scatter.prefill(target)  # then the places that are hit start from an update
        yield from applied(replace(scatter, combiner=None, base=scatter.out), target)
        yield from applied(scatter, target)
    elif needs_care:
        yield from by_sorting(scatter, target)
    elif not needs_wider(scatter, target):
        is_direct = is_busy or is_short or count < 2 * places
        yield from (directly if is_direct else by_sorting)(scatter, target)
    elif is_busy or (is_short and places <= most_places_copied(scatter)):
        yield from in_wide_copy(scatter, target)
    elif inner <= 2 and places <= most_places_widened(scatter):
        yield from by_widening(scatter, target)
    else:
        yield from by_sorting(scatter, target)


def most_places_copied(scatter: Scatter) -> int:
    """Up to this, widening all places is quicker than sorting, or than finding the busy ones."""
    if scatter.inner > 2:
        return 32 * scatter.at.count // scatter.inner
    copied = scatter.at.places * 8 if is_single_sum(scatter) else 0
    if copied > STREAMED_BYTES:
        return scatter.at.count - 1  # `by_widening` needs a place for each update
    return (2 if copied > CACHED_BYTES else 4) * scatter.at.count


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


def run_of(place: Block, number: Block, runs: Block, places: Block) -> Block:
    return where(place == places, -1, place * runs + number)


def by_runs(scatter: Scatter, out: View, target: Target) -> Launches:
    """In place among rows with gaps: each unbroken run is a place, with a point of its own."""
    at, runs = scatter.at, scatter.inner // out.shape[1]
    places = yield from at.locate(target)
    ids = View.new([at.count, runs], INT64)
    sizes = (Constant.of(n, INT64) for n in (runs, at.places))
    yield from Map(run_of, ids, (places.reshape([at.count, 1]), Position(1), *sizes)).tile(target)
    updates = yield from grouped(scatter.updates, target, scatter.updates.ndim - 1)
    points = Coordinates.along(ids.reshape([ids.size]), out.shape[0], wrap=False)
    yield from tile(replace(scatter, out=out, base=out, at=points, updates=updates), target)


def by_keys(scatter: Scatter, target: Target) -> Launches:
    """Extremes of floats as those of integers, which are chosen and stored in far fewer cycles."""
    target = on_few_cores(scatter, target) if table_count(scatter) == 1 else target
    out, dtype = scatter.out, computed_in(scatter.out.dtype)
    keys = View.new(out.shape, signed(dtype.itemsize))
    if scatter.base is not None:
        yield from Map(to_key, keys, (scatter.base, nan_key(scatter, keys))).tile(target)
    yield from tile(replace(scatter, out=keys, base=scatter.base and keys), target)
    empty = Constant.of(limits(out.dtype)[scatter.combiner is not MAXIMUM], dtype)
    yield from Map(from_key, out, (keys, scatter.empty(keys), empty)).tile(target)
