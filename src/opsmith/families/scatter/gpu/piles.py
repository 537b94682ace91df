"""Small and mid-sized sums of rows, whose time would otherwise go to the launches of a sort."""

from typing import Any

from opsmith.core.dtypes import FLOAT32, FLOAT64, INT32
from opsmith.core.view import View
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.gpu.arguments import BATCH, columns_of, per_thread, suits_prefill
from opsmith.families.shared.combiners import SUM
from opsmith.families.shared.launch import Launches, launch
from opsmith.families.shared.sizes import cdiv, power_of_two
from opsmith.families.shared.target import Target

BITS = 8  # the most that a bucket's number has
SLOT_BITS = 20  # a word holds a slot and a row of its chunk
CHUNK, CHUNK_BITS = 1024, 9
SUMS = 64  # the most stretches that a chunk sums ahead
THREADS, ITEMS = 256, 6
MOST_PER_PLACE = 512  # on average; fewer places would leave programs idle
FEWEST_PIECES = 16  # with fewer, a busy place takes two or three times as long as by sorting

SIFTING_THREADS, SIFTING_LANES = 512, 32
SIFTING_ITEMS, SIFTING_BATCH = 2, 4
LONGEST_SIFTED, SIFTED_PER_CORE = 1 << 20, 1 << 15
MOST_SIFTED_WORDS = 1 << 14  # more single float32 items are quicker in buckets


def bucket_bits(target: Target) -> int:
    """Two programs to a core, at the most."""
    return min(BITS, target.cores.bit_length())


def pieces(scatter: Scatter) -> int:
    """How many rows a program adds side by side."""
    return THREADS * per_thread(scatter) // power_of_two(scatter.inner)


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
    merge = scatter.merge or SUM.formula
    return {"out": scatter.rows(scatter.out), "COMBINE": SUM.formula, "MERGE": merge}


def suit(scatter: Scatter, target: Target) -> bool:
    return (
        is_full_sum(scatter)
        and pieces(scatter) >= FEWEST_PIECES
        and scatter.at.count <= min(CHUNK << CHUNK_BITS, MOST_PER_PLACE * scatter.at.places)
        and scatter.updates.size <= target.cores << 17
        and scatter.at.places < 1 << SLOT_BITS + bucket_bits(target)
        and suits_prefill(scatter, target)
    )


def by_piling(scatter: Scatter, target: Target) -> Launches:
    count, bits = scatter.at.count, bucket_bits(target)
    chunks = cdiv(count, CHUNK)
    shared = {
        **dealing(scatter, bits, target),
        "warps": THREADS // 32,
        "words": View.new([chunks, CHUNK], INT32).unaligned(),
        "shares": View.new([chunks, 1 << bits], INT32).unaligned(),
        "sums": View.new([chunks, SUMS, scatter.inner], scatter.out.dtype),
        "CHUNK": CHUNK,
        "SUMS": SUMS,
        "THREADS": THREADS,
        "PIECES": pieces(scatter),
        **columns_of(scatter, THREADS),
    }
    yield from scatter.prefill(target)
    points = yield from scatter.at.listed(target)
    yield launch("piles.deal", chunks, count=count, BITS=BITS, **shared, **points)
    yield launch(
        "piles.collect",
        1 << bits,
        registers=128,
        chunks=chunks,
        CHUNK_BITS=CHUNK_BITS,
        ITEMS=ITEMS,
        BATCH=BATCH,
        **adding(scatter),
        **shared,
    )


def can_sift(scatter: Scatter, target: Target) -> bool:
    """One program takes a strip of all a place's rows, so a strip's items are limited too."""
    row_bytes = scatter.inner * scatter.out.dtype.itemsize
    longest = scatter.at.count * min(scatter.inner, SIFTING_LANES * per_thread(scatter))
    return (
        is_full_sum(scatter)
        and scatter.at.count <= 64 * SIFTING_THREADS  # a thread has a bit for each of its points
        and scatter.at.count <= MOST_PER_PLACE * scatter.at.places
        and (row_bytes > 4 or scatter.at.count <= MOST_SIFTED_WORDS)
        and longest <= LONGEST_SIFTED
        and scatter.updates.size <= target.cores * SIFTED_PER_CORE
        and scatter.at.places < 1 << 31
        and suits_prefill(scatter, target)
    )


def by_sifting(scatter: Scatter, target: Target) -> Launches:
    columns = columns_of(scatter, SIFTING_LANES * per_thread(scatter))
    strips = cdiv(scatter.inner, columns["COLUMNS"])
    bits = max(1, target.cores // strips).bit_length() - 1
    yield from scatter.prefill(target)
    points = yield from scatter.at.listed(target)
    yield launch(
        "piles.sift",
        strips << bits,
        warps=SIFTING_THREADS // 32,
        registers=(1 << 16) // SIFTING_THREADS,
        count=scatter.at.count,
        THREADS=SIFTING_THREADS,
        ITEMS=SIFTING_ITEMS,
        PIECES=SIFTING_THREADS * per_thread(scatter) // columns["COLUMNS"],
        BATCH=SIFTING_BATCH,
        **adding(scatter),
        **dealing(scatter, bits, target),
        **columns,
        **points,
    )
