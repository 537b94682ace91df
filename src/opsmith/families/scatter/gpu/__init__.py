"""Tiling of scatters for the GPU. No variant uses an atomic whose order could show in a result."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opsmith.core.dtypes import FLOATS, UINT8, counter_for, limits
from opsmith.core.lang import Block, where
from opsmith.core.view import Constant, View
from opsmith.families.combiners import MAXIMUM, PRODUCT, WIDE_PRODUCT
from opsmith.families.launch import Launches, Target, cdiv, divisor, launch, multiple
from opsmith.families.map import Map, fill
from opsmith.families.rank.keys import as_signed, ordering
from opsmith.families.scatter.gpu.arguments import (
    BATCH,
    THREADS,
    columns_of,
    empty_result,
    row_tiles,
    writing,
)
from opsmith.families.scatter.gpu.runs import by_runs
from opsmith.families.sort import sort

if TYPE_CHECKING:
    from opsmith.families.scatter import Scatter

# Searching reads every point once per program. Within these limits it beats the launches of a sort.
MOST_SEARCHED, MOST_SEARCHERS, MOST_POINTS = 1 << 24, 1 << 13, 1 << 13
SEARCH_COLUMNS = 256
MOST_SLOTS = 1024  # in a table of accumulators in shared memory


def tile(scatter: Scatter, target: Target) -> Launches:
    count, places, inner = scatter.at.count, scatter.at.places, scatter.inner
    searchers = min(count, places) * cdiv(inner, SEARCH_COLUMNS)
    # One program takes all of a place's rows, so the rows that might share one are limited too.
    longest = count * min(inner, SEARCH_COLUMNS) if scatter.combiner else 0
    if scatter.combiner in (PRODUCT, WIDE_PRODUCT) and scatter.out.dtype in FLOATS:
        # Only this variant multiplies neighbours. Every other factor of 4, 1/4, 4, ... overflows.
        yield from by_runs(scatter, target)
    elif (
        count <= MOST_POINTS
        and searchers <= MOST_SEARCHERS
        and searchers * count <= MOST_SEARCHED
        and longest <= 1 << 18
    ):
        yield from by_search(scatter, target)
    elif scatter.combiner is None:
        yield from by_overwriting(scatter, target)
    elif places * inner <= MOST_SLOTS and inner <= 16:
        yield from by_tables(scatter, target)
    elif (
        not scatter.combiner.rounds
        and (inner <= 4 or count * inner <= target.cores << 13)
        and places * inner <= 3 * count + (1 << 17)
    ):
        yield from by_extremes(scatter, target)
    else:
        yield from by_runs(scatter, target)


def by_search(scatter: Scatter, target: Target) -> Launches:
    count, places = scatter.at.count, scatter.at.places
    by_point = places > count and (
        scatter.is_in_place
        or places * max(count, scatter.inner) > 1 << 20
        or places > MOST_SEARCHERS
    )
    if by_point:
        yield from scatter.prefill(target)
    columns = columns_of(scatter, SEARCH_COLUMNS)
    points = yield from scatter.at.listed(target)
    yield launch(
        "search.owners",
        (count if by_point else places) * cdiv(scatter.inner, columns["COLUMNS"]),
        updates=scatter.rows(scatter.updates),
        count=multiple(count, 4),
        neutral=scatter.combiner and scatter.neutral(target),
        empty=None if by_point else empty_result(scatter, target),
        COMBINE=scatter.combiner and scatter.combiner.formula,
        BY_POINT=by_point,
        POINTS=1024 if count > 256 else 256,
        ROWS=min(256, 2048 // columns["COLUMNS"]),
        **writing(scatter),
        **columns,
        **points,
    )


def by_overwriting(scatter: Scatter, target: Target) -> Launches:
    count, places = scatter.at.count, scatter.at.places
    order = owners = None
    if places <= 4 * count + (1 << 17):
        owners = View.new([places], counter_for(count))
        yield from fill(owners, Constant(0, owners.dtype)).tile(target)
        keys = yield from scatter.at.locate(target, owners)
    else:
        keys = yield from scatter.at.locate(target)
        keys, order = yield from sort(keys.reshape([1, count]), scatter.at.key_bits, target)
    grid, sizes = row_tiles(scatter, count, vectors=2)
    yield launch(
        "scatter.overwrite",
        grid,
        out=scatter.rows(scatter.out),
        updates=scatter.rows(scatter.updates),
        keys=keys,
        order=order,
        owners=owners,
        count=count,
        places=places,
        **sizes,
    )


def by_tables(scatter: Scatter, target: Target) -> Launches:
    assert scatter.combiner is not None
    items, slots = scatter.updates.size, scatter.at.places * scatter.inner
    step = THREADS * BATCH
    length = cdiv(cdiv(items, 8 * target.cores), step) * step
    tables = cdiv(items, length)
    neutral = scatter.neutral(target, serial=True)
    marked = scatter.base is not None or not scatter.combiner.rounds
    shared = {
        "totals": View.new([tables, slots], neutral.dtype),
        "marks": View.new([tables, slots], UINT8) if marked else None,
        "slots": slots,
        "neutral": neutral,
        "COMBINE": scatter.combiner.formula,
    }
    points = yield from scatter.at.listed(target)
    yield launch(
        "tables.accumulate",
        tables,
        updates=scatter.rows(scatter.updates),
        items=items,
        inner=divisor(scatter.inner),
        length=length,
        like=scatter.neutral(target),
        BITS=8 if slots <= 256 else 10,
        THREADS=THREADS,
        BATCH=BATCH,
        **shared,
        **points,
    )
    yield launch(
        "tables.finish",
        cdiv(slots, 4),
        tables=tables,
        inner=scatter.inner,
        empty=empty_result(scatter, target),
        TABLES=256,
        SLOTS=4,
        **shared,
        **writing(scatter),
    )


def extreme_key(bits: Block, highest: Block, infinity: Block, flip: Block) -> Block:
    """A float's key that `from_key` can undo. NaN has the highest, whichever way `flip` points."""
    return where((bits & highest) > infinity, highest, where(bits < 0, bits ^ highest, bits) ^ flip)


def from_key(key: Block, magnitude: Block, flip: Block, nothing: Block, empty: Block) -> Block:
    bits = key ^ flip
    return where(key == nothing, empty, where(bits < 0, bits ^ magnitude, bits))


def by_extremes(scatter: Scatter, target: Target) -> Launches:
    """A maximum is the same in any order, so atomics on integer keys find it."""
    dtype = scatter.out.dtype
    order = ordering(dtype, largest=scatter.combiner is MAXIMUM)
    highest, _, flip = order["key_constants"]
    nothing = Constant.of(limits(flip.dtype)[0], flip.dtype)
    table = View.new(scatter.out.shape, flip.dtype)
    yield from fill(table, nothing).tile(target)
    points = yield from scatter.at.listed(target)
    updates, *layout = scatter.rows(scatter.updates)
    yield launch(
        "scatter.raise_keys",
        cdiv(scatter.updates.size, 512),
        table=table,
        updates=(as_signed(updates), *layout),
        items=scatter.updates.size,
        inner=divisor(scatter.inner),
        key_constants=order["key_constants"],
        KEY=extreme_key if dtype in FLOATS else order["KEY"],
        BLOCK=512,
        **points,
    )
    magnitude = highest if dtype in FLOATS else Constant(0, flip.dtype)
    empty = Constant(scatter.empty(scatter.out).pattern, flip.dtype)
    yield from Map(from_key, as_signed(scatter.out), (table, magnitude, flip, nothing, empty)).tile(
        target
    )
