"""Tiling of scatters for the GPU. No variant uses an atomic whose order could show in a result."""

from opsmith.core.dtypes import FLOATS
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.gpu import atomics, buckets, overwrite, piles, tables
from opsmith.families.scatter.gpu.arguments import columns_of, empty_result, writing
from opsmith.families.scatter.gpu.runs import by_runs
from opsmith.families.shared.combiners import PRODUCT, SUM, WIDE_PRODUCT
from opsmith.families.shared.launch import Launches, launch
from opsmith.families.shared.sizes import cdiv
from opsmith.families.shared.target import Target

# Searching reads every point once per program. Within these limits it beats the launches of a sort.
MOST_SEARCHED, MOST_SEARCHERS, MOST_POINTS = 1 << 24, 1 << 13, 1 << 13
QUICKLY_SEARCHED = 1 << 19  # and within this one, every other variant
SOONER_SEARCHED = 1 << 21  # and within this one, sifting
SEARCH_TILE = 2048
NARROW_STRIP = 32
SAFELY_REREAD = 1 << 14  # items that tables take in good time however they are spread
FEWEST_PILED = 1 << 19  # items in rows of 3 or more, from which piles are quicker than buckets


def tile(scatter: Scatter, target: Target) -> Launches:
    count, places, inner = scatter.at.count, scatter.at.places, scatter.inner
    combiner, dtype = scatter.combiner, scatter.out.dtype
    searchers = min(count, places) * cdiv(inner, search_columns(scatter))
    # One program takes all of a place's rows, so the rows that might share one are limited too.
    longest = count * min(inner, search_columns(scatter)) if combiner else 0
    can_search = (
        count <= MOST_POINTS
        and searchers <= MOST_SEARCHERS
        and searchers * count <= MOST_SEARCHED
        and longest <= 1 << 18
    )
    suits_atomics = inner <= 4 or count * inner <= target.cores << 16
    in_buckets = combiner is SUM and dtype in FLOATS and buckets.layout_for_sums(scatter, target)
    if combiner in (PRODUCT, WIDE_PRODUCT) and dtype in FLOATS:
        # Only this variant multiplies neighbours. Every other factor of 4, 1/4, 4, ... overflows.
        return by_runs(scatter, target)
    can_add = combiner is SUM and dtype not in FLOATS and dtype.itemsize >= 4 and suits_atomics
    if can_add and can_search and scatter.is_in_place:
        return atomics.by_adding(scatter, target)
    is_quick = can_search and searchers * count <= QUICKLY_SEARCHED
    # Other variants write the untouched places too, in their single launch.
    suits_sifting = scatter.is_in_place or scatter.updates.size > SAFELY_REREAD
    is_sooner_searched = can_search and searchers * count <= SOONER_SEARCHED
    if not is_sooner_searched and suits_sifting and piles.can_sift(scatter, target):
        return piles.by_sifting(scatter, target)
    if is_quick or (can_search and combiner and inner > 16):
        return by_search(scatter, target)
    if combiner is None:
        if overwrite.can_deal(scatter, target):
            return overwrite.by_dealing(scatter, target)
        if can_search:
            return by_search(scatter, target)
        if layout := overwrite.layout(scatter, target):
            return overwrite.by_buckets(scatter, layout, target)
        return overwrite.by_claiming(scatter, target)
    # In their single launch, tables leave a busy place to one program, which also reads all items.
    is_alone, items = scatter.updates.size <= tables.MOST_REREAD, scatter.updates.size
    if is_alone and in_buckets and items > SAFELY_REREAD:
        return buckets.by_summing(scatter, in_buckets, target)
    adds_sooner = is_alone and can_add and (scatter.is_in_place or items > SAFELY_REREAD)
    if tables.fit(scatter, target) and not adds_sooner:
        return tables.by_tables(scatter, target)
    if can_add:
        return atomics.by_adding(scatter, target)
    if can_search:
        return by_search(scatter, target)
    is_many = inner >= 3 and items > FEWEST_PILED
    if piles.suit(scatter, target) and (is_many or not in_buckets):
        return piles.by_piling(scatter, target)
    if in_buckets:
        return buckets.by_summing(scatter, in_buckets, target)
    if not combiner.rounds and suits_atomics and places * inner <= 3 * count + (1 << 17):
        return atomics.by_extremes(scatter, target)
    return by_runs(scatter, target)


def search_columns(scatter: Scatter) -> int:
    """Narrow strips share out the rows of a busy place, where there are programs to spare."""
    count, places = scatter.at.count, scatter.at.places
    strips = min(count, places) * cdiv(scatter.inner, NARROW_STRIP)
    return NARROW_STRIP if scatter.combiner and count > 32 and strips <= 2048 else 256


def by_search(scatter: Scatter, target: Target) -> Launches:
    count, places = scatter.at.count, scatter.at.places
    by_point = places > count and (
        scatter.is_in_place
        or places * max(count, scatter.inner) > 1 << 20
        or places > MOST_SEARCHERS
    )
    if by_point:
        yield from scatter.prefill(target)
    columns = columns_of(scatter, search_columns(scatter))
    points = yield from scatter.at.listed(target)
    yield launch(
        "search.owners",
        (count if by_point else places) * cdiv(scatter.inner, columns["COLUMNS"]),
        updates=scatter.rows(scatter.updates),
        count=count,
        neutral=scatter.combiner and scatter.neutral(target),
        empty=None if by_point else empty_result(scatter, target),
        COMBINE=scatter.combiner and scatter.combiner.formula,
        BY_POINT=by_point,
        POINTS=1024 if count > 256 else 256,
        ROWS=min(256, SEARCH_TILE // columns["COLUMNS"]),
        **writing(scatter),
        **columns,
        **points,
    )
