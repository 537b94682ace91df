"""Tiling of scatters for the GPU. No variant uses an atomic whose order could show in a result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opsmith.core.dtypes import FLOATS, UINT8, counter_for, limits
from opsmith.core.lang import Block, where
from opsmith.core.view import Constant, View
from opsmith.families.combiners import MAXIMUM
from opsmith.families.launch import (
    Fixed,
    Launches,
    Target,
    cdiv,
    divisor,
    launch,
    multiple,
    power_of_two,
    vector_items,
)
from opsmith.families.map import Map, fill
from opsmith.families.rank.keys import as_signed, ordering
from opsmith.families.sort import sort

if TYPE_CHECKING:
    from opsmith.families.scatter import Scatter

# Searching reads every point once per program. Within these limits it beats the launches of a sort.
MOST_SEARCHED, MOST_SEARCHERS, MOST_POINTS = 1 << 24, 1 << 13, 1 << 13
SEARCH_COLUMNS = 256
MOST_SLOTS = 1024  # in a table of accumulators in shared memory
THREADS = 128
BATCH = 8  # rows that a thread has in flight


def tile(scatter: Scatter, target: Target) -> Launches:
    count, places, inner = scatter.at.count, scatter.at.places, scatter.inner
    searchers = min(count, places) * cdiv(inner, SEARCH_COLUMNS)
    # One program takes all of a place's rows, so the rows that might share one are limited too.
    longest = count * min(inner, SEARCH_COLUMNS) if scatter.combiner else 0
    if (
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


def writing(scatter: Scatter) -> dict[str, Any]:
    base = scatter.base and scatter.rows(scatter.base)
    return {"out": scatter.rows(scatter.out), "base": base, "MERGE": scatter.merge}


def empty_result(scatter: Scatter, target: Target) -> Constant | None:
    """For a kernel that also writes the places without updates; None if they stay as they are."""
    if scatter.is_in_place:
        return None
    assert scatter.combiner is not None
    dtype = scatter.neutral(target).dtype
    return Constant.of(scatter.combiner.empty(scatter.out.dtype), dtype)


def columns_of(scatter: Scatter, most: int) -> dict[str, Any]:
    inner = scatter.inner
    return {
        "inner": multiple(inner, vector_items(scatter.out)) if inner > 1 else Fixed(1),
        "COLUMNS": min(most, power_of_two(inner)),
    }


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
        "scatter.search",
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
    sizes = {"count": count, "places": places}
    order = owners = None
    if places <= 4 * count + (1 << 17):
        owners = View.new([places], counter_for(count))
        yield from fill(owners, Constant(0, owners.dtype)).tile(target)
        keys = yield from scatter.at.locate(target, owners)
    else:
        keys = yield from scatter.at.locate(target)
        keys, order = yield from sort(keys.reshape([1, count]), scatter.at.key_bits, target)
    tile_items = 2 * THREADS * vector_items(scatter.out)
    columns = columns_of(scatter, tile_items)
    rows = min(1024, tile_items // columns["COLUMNS"])
    yield launch(
        "scatter.overwrite",
        cdiv(count, rows) * cdiv(scatter.inner, columns["COLUMNS"]),
        out=scatter.rows(scatter.out),
        updates=scatter.rows(scatter.updates),
        keys=keys,
        order=order,
        owners=owners,
        ROWS=rows,
        **columns,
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
        "scatter.accumulate",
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
        "scatter.finish",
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


def by_runs(scatter: Scatter, target: Target) -> Launches:
    assert scatter.combiner is not None
    count, places, inner = scatter.at.count, scatter.at.places, scatter.inner
    keys = yield from scatter.at.locate(target)
    keys, order = yield from sort(keys.reshape([1, count]), scatter.at.key_bits, target)
    # When most places get updates, writing only the others afterwards saves a pass over them all.
    marks = None
    if (
        not scatter.is_in_place
        and places <= 4 * count
        and scatter.out.buffer.nbytes > target.cores << 17
    ):
        marks = View.new([places], UINT8)
        yield from fill(marks, Constant(0, UINT8)).tile(target)
    else:
        yield from scatter.prefill(target)

    neutral = scatter.neutral(target)
    shared = {
        "places": places,
        "neutral": neutral,
        "COMBINE": scatter.combiner.formula,
        **writing(scatter),
    }
    level: dict[str, Any] | None = {
        "updates": scatter.rows(scatter.updates),
        "keys": keys,
        "order": order,
        "marks": marks,
        "count": count,
    }
    is_wide = inner * scatter.out.dtype.itemsize > 32
    while level:
        count, sizes = level["count"], dict[str, Any]()
        if is_wide:
            # Rows that allow no wide loads go one item to a thread.
            vector = vector_items(scatter.out) if inner % vector_items(scatter.out) == 0 else 1
            columns = columns_of(scatter, 32 * vector)
            per_program = max(1, THREADS * vector // columns["COLUMNS"])
            # Enough chunks to fill the GPU a few times over; more would only add partial results.
            length = count * inner // (vector * target.cores * 1024)
            length = min(1024, max(2 * BATCH, power_of_two(length)))
            sizes = {
                "length": length,
                "CHUNKS": per_program,
                "BATCH": BATCH,
            }
        else:
            columns, per_program = columns_of(scatter, 8), 1
            length = min(1024, 2048 // columns["COLUMNS"])
            sizes = {"ROWS": length}
        chunks = cdiv(count, length)
        partials = View.new([2 * chunks], keys.dtype), View.new([2 * chunks, inner], neutral.dtype)
        yield launch(
            "runs.walk" if is_wide else "runs.scan",
            cdiv(chunks, per_program) * cdiv(inner, columns["COLUMNS"]),
            partials=partials if chunks > 1 else None,
            **level,
            **columns,
            **sizes,
            **shared,
        )
        rows = (partials[1], columns["inner"], (), (Fixed(1),))
        following = {"updates": rows, "keys": partials[0], "order": None, "marks": None}
        level = {**following, "count": 2 * chunks - 1} if chunks > 1 else None
        is_wide = is_wide and partials[1].size > target.cores << 12  # fewer are scanned faster

    if marks:
        tile_items = 16 * THREADS * vector_items(scatter.out)
        columns = columns_of(scatter, tile_items)
        rows_each = min(2048, tile_items // columns["COLUMNS"])
        yield launch(
            "runs.untouched",
            cdiv(places, rows_each) * cdiv(inner, columns["COLUMNS"]),
            out=shared["out"],
            base=shared["base"],
            marks=marks,
            places=places,
            empty=empty_result(scatter, target),
            ROWS=rows_each,
            **columns,
        )
