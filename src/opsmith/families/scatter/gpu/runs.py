"""The general scatter on a GPU: sort the points, then combine each run of equal places."""

from dataclasses import replace
from typing import Any

from opsmith.core.dtypes import FLOAT32, FLOATS, INT32, UINT8, counter_for
from opsmith.core.lang import identity
from opsmith.core.spec import dense_strides
from opsmith.core.view import View
from opsmith.families.map import Map, zeroed
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.gpu.arguments import (
    BATCH,
    CACHED_BYTES,
    columns_of,
    empty_result,
    is_transposed,
    per_thread,
    row_tiles,
    suits_prefill,
    writing,
)
from opsmith.families.scatter.gpu.order import Sorting, by_radix, sorted_places
from opsmith.families.shared.combiners import WIDE_PRODUCT
from opsmith.families.shared.launch import Fixed, Launches, launch
from opsmith.families.shared.sizes import SPARE_BYTES, cdiv, power_of_two, vector_items
from opsmith.families.shared.target import Target

SPARE_PER_POINT = 5  # the bytes of workspace that a sort leaves for partial results


def by_runs(scatter: Scatter, target: Target) -> Launches:
    places = scatter.at.places
    order = None
    if suits_carrying(scatter, target):
        keys, items = yield from sorted_items(scatter, target)
        scatter = replace(scatter, updates=items)
    else:
        keys, order = yield from sorted_places(scatter.at, target)
    if suits_prefill(scatter, target):
        yield from scatter.prefill(target)
        yield from levels(scatter, keys, order, None, target)
        return
    marks = yield from zeroed([places], UINT8, target)
    yield from levels(scatter, keys, order, marks, target)
    grid, sizes = row_tiles(scatter, places, vectors=16)
    rows = writing(scatter)
    yield launch(
        "runs.untouched",
        grid,
        out=rows["out"],
        base=rows["base"],
        marks=marks,
        places=places,
        empty=empty_result(scatter, target),
        **sizes,
    )


def suits_carrying(scatter: Scatter, target: Target) -> bool:
    """Once they outgrow the cache, single items are slow to fetch in the order of their places."""
    updates = scatter.updates
    is_word = scatter.inner == 1 and updates.dtype.itemsize <= 4
    is_many = updates.without_repeats().size > target.cores << 16
    return is_word and is_many and counter_for(max(updates.size, scatter.at.places)) == INT32


def sorted_items(scatter: Scatter, target: Target) -> Sorting:
    """The places in order, with their items instead of their points' numbers."""
    items = scatter.updates
    if items.dtype.itemsize < 4 or items.strides != dense_strides(items.shape):
        narrow = FLOAT32 if items.dtype in FLOATS else INT32
        items = View.new(items.shape, narrow if items.dtype.itemsize < 4 else items.dtype)
        yield from Map(identity, items, (scatter.updates,)).tile(target)
    keys, words = yield from by_radix(scatter.at, target, items.reinterpret(INT32))
    return keys, words.reinterpret(items.dtype).reshape(items.shape)


def levels(
    scatter: Scatter, keys: View, order: View | None, marks: View | None, target: Target
) -> Launches:
    """Combine the updates, then the partial results that they leave, until none are left."""
    assert scatter.combiner is not None
    count, inner, neutral = scatter.at.count, scatter.inner, scatter.neutral(target)
    level = {"updates": scatter.rows(scatter.updates), "keys": keys, "order": order, "marks": marks}
    # A scan combines each item several times, which is slow in a product's float64.
    is_costly = scatter.combiner is WIDE_PRODUCT and inner > 1
    is_wide = inner * scatter.out.dtype.itemsize > 32 or is_costly
    is_first = True
    while count > 1 or is_first:
        rows_each, sizes = (
            walking(scatter, count, target) if is_wide else scanning(scatter, count, is_first)
        )
        chunks = cdiv(count, rows_each)
        partials = View.new([2 * chunks], keys.dtype), View.new([2 * chunks, inner], neutral.dtype)
        yield launch(
            "runs.walk" if is_wide else "runs.scan",
            chunks * cdiv(inner, sizes["COLUMNS"]),
            partials=partials if chunks > 1 else None,
            count=count,
            places=scatter.at.places,
            neutral=neutral,
            COMBINE=scatter.combiner.formula,
            **level,
            **sizes,
            **writing(scatter),
        )
        rows = (partials[1], sizes["inner"], (), (Fixed(1),))
        level = {"updates": rows, "keys": partials[0], "order": None, "marks": None}
        count, is_first = 2 * chunks - 1, False
        is_wide = is_wide and partials[1].size > target.cores << 12  # fewer are scanned faster


def walking(scatter: Scatter, count: int, target: Target) -> tuple[int, dict[str, Any]]:
    """The rows in a chunk, and the kernel's sizes."""
    # A thread takes 16 bytes of a row. If one load cannot bring them, a program is one warp, so
    # that the loads that do bring them still fall to one thread.
    vector = vector_items(scatter.out)
    loaded = per_thread(scatter)
    warps = 4 if loaded == vector else 1
    columns = columns_of(scatter, 32 * vector)
    partial_bytes = 2 * scatter.inner * scatter.neutral(target).dtype.itemsize
    most_chunks = max(1, (SPARE_BYTES + SPARE_PER_POINT * scatter.at.count) // partial_bytes)
    if by_strips := count == scatter.at.count and is_transposed(scatter, scatter.updates):
        # The strips of all running programs must fit the cache. With few chunks they are many.
        strips = 4 * cdiv(2 * target.cores, most_chunks)
        cached = power_of_two(CACHED_BYTES // (strips * count * scatter.out.dtype.itemsize))
        warps, columns = 4, columns_of(scatter, min(max(2 * loaded, cached), 32 * loaded))
    pieces = max(1, 32 * warps * loaded // columns["COLUMNS"])
    # Enough pieces to fill the GPU a few times over; more would only add partial results.
    length = min(1024, power_of_two(count * scatter.inner // (vector * target.cores * 1024)))
    length = BATCH if by_strips else max(2 * BATCH, length)  # so that few strips run at once
    length = max(length, cdiv(count, most_chunks * pieces * BATCH) * BATCH)
    sizes = {"warps": warps, "length": length, "PIECES": pieces, "BATCH": BATCH, **columns}
    sizes["chunks"] = cdiv(count, pieces * length) if by_strips else None
    if scatter.combiner is WIDE_PRODUCT and loaded == vector == 4:
        sizes["registers"] = 128  # four programs per core
    return pieces * length, sizes


def scanning(scatter: Scatter, count: int, is_first: bool) -> tuple[int, dict[str, Any]]:
    """Partial results are few, so their time is one program's, and each thread gets less to do."""
    most, items, warps = (8, 2048, 4) if is_first else (16 if count <= 64 else 4, 1024, 8)
    columns = columns_of(scatter, most)
    length = min(1024, items // columns["COLUMNS"])
    return length, {"warps": warps, "ROWS": length, **columns}
