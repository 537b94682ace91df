"""Mid-sized sums of rows, whose time would otherwise go to the launches of a sort."""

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


def bucket_bits(target: Target) -> int:
    """Two programs to a core, at the most."""
    return min(BITS, target.cores.bit_length())


def pieces(scatter: Scatter) -> int:
    """How many rows a program adds side by side."""
    return THREADS * per_thread(scatter) // power_of_two(scatter.inner)


def suit(scatter: Scatter, target: Target) -> bool:
    """Not for half types, which would be rounded each time that a pile adds to a busy place."""
    return (
        scatter.combiner is SUM
        and scatter.out.dtype in (FLOAT32, FLOAT64)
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
        "warps": THREADS // 32,
        "updates": scatter.rows(scatter.updates),
        "words": View.new([chunks, CHUNK], INT32).unaligned(),
        "shares": View.new([chunks, 1 << bits], INT32).unaligned(),
        "sums": View.new([chunks, SUMS, scatter.inner], scatter.out.dtype),
        "bits": bits,
        "width": cdiv(scatter.at.places, 1 << bits),
        "neutral": scatter.neutral(target),
        "CHUNK": CHUNK,
        "DIGIT_BITS": 7,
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
        out=scatter.rows(scatter.out),
        chunks=chunks,
        COMBINE=SUM.formula,
        MERGE=scatter.merge or SUM.formula,
        CHUNK_BITS=CHUNK_BITS,
        ITEMS=ITEMS,
        BATCH=BATCH,
        **shared,
    )
