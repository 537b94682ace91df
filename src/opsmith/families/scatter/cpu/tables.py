"""Scatters of many updates to few places."""

from opsmith.core.dtypes import FLOATS, UINT8
from opsmith.core.view import View
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.cpu.arguments import both_rows, lanes_for, listing
from opsmith.families.shared.combiners import PRODUCT, SUM
from opsmith.families.shared.cpu import CACHED_BYTES, STREAMED_BYTES
from opsmith.families.shared.launch import Launches, launch
from opsmith.families.shared.sizes import cdiv, power_of_two, unit
from opsmith.families.shared.target import Brief, Target

MOST_TABLES, TABLE_ITEMS = 16, 1 << 15
# How far apart the totals of one place lie. A power of two would confuse the cache.
WAY_PLACES = 1160


def table_count(scatter: Scatter) -> int:
    count, items = scatter.at.count, scatter.updates.size
    worthwhile = max(items // TABLE_ITEMS, min(2, 4 * items // TABLE_ITEMS))
    most = min(MOST_TABLES, worthwhile, count // (8 * scatter.at.places))
    return power_of_two(most // 2 + 1)  # which most thread counts divide


def way_count(scatter: Scatter) -> int:
    """Float sums are quicker on totals that take turns. Products could overflow apart."""
    is_slow = scatter.combiner is SUM and scatter.out.dtype in FLOATS
    hits = scatter.at.count // (scatter.at.places * table_count(scatter))
    is_small = scatter.inner == 1 and scatter.at.places <= WAY_PLACES
    return 4 if is_slow and is_small and hits >= 24 else 1


def suits_two_tables(scatter: Scatter, target: Target) -> bool:
    """Updates in memory are read fastest in order, if both tables stay in the shared cache."""
    row_bytes = scatter.inner * scatter.neutral(target).dtype.itemsize
    is_far = scatter.updates.size * scatter.out.dtype.itemsize > STREAMED_BYTES * 3 // 4
    fits = 128 <= row_bytes < 2048 and scatter.at.places * row_bytes <= STREAMED_BYTES // 3
    could_overflow = scatter.combiner is PRODUCT and scatter.out.dtype in FLOATS  # in one half
    return is_far and fits and scatter.at.count >= 16 * scatter.at.places and not could_overflow


def makes_nans(scatter: Scatter) -> bool:
    return scatter.combiner is not None and scatter.combiner.rounds and scatter.out.dtype in FLOATS


def through_tables(scatter: Scatter, target: Target, tables: int) -> Launches:
    """For many updates to few places: stretches of them go to tables, which are then combined."""
    assert scatter.combiner is not None
    count, places, inner = scatter.at.count, scatter.at.places, scatter.inner
    neutral = scatter.neutral(target)
    lanes = lanes_for(scatter, padded=True)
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
    is_far = inner > 2 and stride * neutral.dtype.itemsize > 2 * CACHED_BYTES
    ahead = min(16, cdiv(2048, inner * scatter.out.dtype.itemsize)) if is_far else None
    reading = {"updates": updates, "ahead": ahead, **points}
    chunk = cdiv(count, tables)
    tasks = Brief(tables) if scatter.updates.size < 2 * TABLE_ITEMS else tables
    yield launch("scatter.accumulate", tasks, chunk=chunk, **shared, **reading)
    if marked:
        yield from scatter.prefill(target)
    tasks, chunk = target.share(places, tables * inner * 16)
    writing = {"out": out, "places": places, "MERGE": scatter.merge, "ONE_NAN": makes_nans(scatter)}
    yield launch("scatter.finish", tasks, tables=tables, chunk=chunk, **shared, **writing)
