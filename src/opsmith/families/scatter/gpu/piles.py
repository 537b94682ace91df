"""Small and mid-sized sums of rows, whose time would otherwise go to the launches of a sort."""

from typing import Any

from opsmith.core.dtypes import FLOAT32, FLOAT64, INT32
from opsmith.core.view import View
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.gpu.arguments import (
    BATCH,
    columns_of,
    is_transposed,
    per_move,
    suits_prefill,
)
from opsmith.families.shared.combiners import SUM
from opsmith.families.shared.launch import Launches, launch
from opsmith.families.shared.sizes import BYTES_PER_INDEX, SPARE_BYTES, cdiv, power_of_two
from opsmith.families.shared.target import Target

BITS = 8  # the most that a bucket's number has
SLOT_BITS = 20  # a word holds a slot and a row of its chunk
CHUNK, CHUNK_BITS = 1024, 9
SUMS = 64, 32  # the stretches that a chunk may sum ahead; a busy place needs the lower number
THREADS, FEW_ITEMS, MANY_ITEMS = 256, 2, 6
MOST_PER_PLACE = 512  # on average; fewer places would leave programs idle
MOST_PILED = 1 << 19  # points
# A sort would read transposed narrow rows all over memory, where piles take them in turns.
MOST_TRANSPOSED, NARROW = 1 << 22, 8
MOST_SPARSE = 1 << 21  # of narrow rows that are sent, where a sort would need many passes
DEALING_LANES = 8  # to a row; with more, a busy place has too few rows in flight

SIFTING_THREADS, SIFTING_LANES = 512, 32
SIFTING_ITEMS, SIFTING_BATCH = 2, 4
MOST_SIFTED, LONGEST_SIFTED, SIFTED_PER_CORE = 1 << 14, 1 << 20, 1 << 15


def bucket_bits(target: Target) -> int:
    """Two programs to a core, at the most."""
    return min(BITS, target.cores.bit_length())


def program_for(scatter: Scatter, threads: int, lanes: int) -> dict[str, Any]:
    """It adds pieces of a pile side by side, with at most `lanes` threads to each."""
    columns = columns_of(scatter, lanes * per_move(scatter))
    pieces = threads * per_move(scatter) // columns["COLUMNS"]
    return {"warps": threads // 32, "THREADS": threads, "PIECES": pieces, **columns}


def is_full_sum(scatter: Scatter) -> bool:
    """Half types would be rounded each time that a pile adds to a busy place."""
    return scatter.combiner is SUM and scatter.out.dtype in (FLOAT32, FLOAT64)


def dealing(scatter: Scatter, bits: int, target: Target) -> dict[str, Any]:
    """The arguments of a kernel that sorts and sums the updates of 2**bits buckets."""
    return {
        "updates": scatter.rows(scatter.updates),
        "bits": bits,
        "width": cdiv(scatter.at.places, 1 << bits),
        "neutral": scatter.neutral(target),
        "DIGIT_BITS": 7,
    }


def adding(scatter: Scatter) -> dict[str, Any]:
    return {
        "out": scatter.rows(scatter.out),
        "COMBINE": SUM.formula,
        "MERGE": scatter.merge or SUM.formula,
        "SENDS": per_move(scatter) == 1,  # whole vectors are quicker to load and store
    }


def room_for_sums(scatter: Scatter) -> int | None:
    """How many rows a chunk can have in the workspace, beside its words and its shares."""
    count, row_bytes = scatter.at.count, scatter.inner * scatter.out.dtype.itemsize
    left = (SPARE_BYTES + BYTES_PER_INDEX * count) // cdiv(count, CHUNK) - 4 * (CHUNK + (1 << BITS))
    return next((rows for rows in SUMS if rows * row_bytes <= left), None)


def suit(scatter: Scatter, target: Target) -> bool:
    count = scatter.at.count
    fits = count <= MOST_PILED and scatter.updates.size <= target.cores << 17
    if 3 <= scatter.inner <= NARROW and per_move(scatter) == 1 and scatter.at.places > 4 * count:
        fits = count <= MOST_SPARSE
    if is_transposed(scatter, scatter.updates):
        fits = count <= MOST_TRANSPOSED and scatter.inner <= NARROW
    return (
        fits
        and is_full_sum(scatter)
        and scatter.inner <= THREADS
        and room_for_sums(scatter) is not None
        and count <= MOST_PER_PLACE * scatter.at.places
        and scatter.at.places < 1 << SLOT_BITS + bucket_bits(target)
        and suits_prefill(scatter, target)
    )


def by_piling(scatter: Scatter, target: Target) -> Launches:
    count, bits = scatter.at.count, bucket_bits(target)
    chunks, sums = cdiv(count, CHUNK), room_for_sums(scatter)
    assert sums is not None
    shared = {
        **dealing(scatter, bits, target),
        "words": View.new([chunks, CHUNK], INT32).unaligned(),
        "shares": View.new([chunks, 1 << bits], INT32).unaligned(),
        "sums": View.new([chunks, sums, scatter.inner], scatter.out.dtype),
        "CHUNK": CHUNK,
        "SUMS": sums,
    }
    # Strips of a chunk give idle cores a part in summing its stretches.
    spare = max(1, target.cores // chunks)
    lanes = power_of_two(cdiv(scatter.inner, spare * per_move(scatter)))
    tile = program_for(scatter, THREADS, max(DEALING_LANES, lanes))
    yield from scatter.prefill(target)
    points = yield from scatter.at.listed(target)
    grid = chunks * cdiv(scatter.inner, tile["COLUMNS"])
    yield launch("piles.deal", grid, count=count, BITS=BITS, **tile, **shared, **points)

    def most_chunks(items: int) -> int:
        """With a twelfth to spare, a bucket's share of so many nearly always fits one tile."""
        return max(1, (THREADS * items << bits) * 11 // 12 // CHUNK)

    items = FEW_ITEMS if chunks <= most_chunks(FEW_ITEMS) else MANY_ITEMS
    yield launch(
        "piles.collect",
        1 << bits,
        registers=128,
        chunks=chunks,
        turn=cdiv(chunks, cdiv(chunks, most_chunks(items))),
        CHUNK_BITS=CHUNK_BITS,
        ITEMS=items,
        BATCH=BATCH,
        **program_for(scatter, THREADS, THREADS),
        **adding(scatter),
        **shared,
    )


def can_sift(scatter: Scatter, target: Target) -> bool:
    """One program takes a strip of all a place's rows, so a strip's items are limited too."""
    longest = scatter.at.count * min(scatter.inner, SIFTING_LANES * per_move(scatter))
    return (
        is_full_sum(scatter)
        and scatter.at.count <= min(MOST_SIFTED, MOST_PER_PLACE * scatter.at.places)
        and longest <= LONGEST_SIFTED
        and scatter.updates.size <= target.cores * SIFTED_PER_CORE
        and scatter.at.places < 1 << 31
        and suits_prefill(scatter, target)
    )


def by_sifting(scatter: Scatter, target: Target) -> Launches:
    tile = program_for(scatter, SIFTING_THREADS, SIFTING_LANES)
    strips = cdiv(scatter.inner, tile["COLUMNS"])
    bits = max(1, target.cores // strips).bit_length() - 1
    yield from scatter.prefill(target)
    points = yield from scatter.at.listed(target)
    yield launch(
        "piles.sift",
        strips << bits,
        registers=(1 << 16) // SIFTING_THREADS,
        count=scatter.at.count,
        ITEMS=SIFTING_ITEMS,
        BATCH=SIFTING_BATCH,
        **adding(scatter),
        **dealing(scatter, bits, target),
        **tile,
        **points,
    )
