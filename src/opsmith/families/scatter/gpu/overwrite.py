"""Scatters in which each place keeps its last update."""

from typing import NamedTuple

from opsmith.core.dtypes import INT32, counter_for
from opsmith.core.view import Constant, View
from opsmith.families.map import zeroed
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.gpu import buckets
from opsmith.families.scatter.gpu.arguments import (
    columns_of,
    is_transposed,
    per_move,
    per_thread,
    row_tiles,
)
from opsmith.families.shared.launch import Launches, launch
from opsmith.families.shared.sizes import cdiv, divisor, power_of_two
from opsmith.families.shared.target import Target

MOST_DEALT, MOST_DEALT_BYTES, SLOTS = 24_000, 1 << 24, 1 << 13
DEALT_WARPS = 16
# In the shared memory of a bucket's program.
CELLS, CARRIED_CELLS, HASHED_CELLS = 32 << 10, 24 << 10, 16 << 10
BLOCK = 256
CACHED_CLAIMS = 1 << 21  # more take several times as long each
STRIP_ROWS, STRIP = 512, 2  # the tile for a transposed output


def dealers(target: Target) -> int:
    """An odd number, so that evenly spaced places are spread out too."""
    return target.cores - 1 | 1


def can_deal(scatter: Scatter, target: Target) -> bool:
    count, size = scatter.at.count, scatter.updates.size * scatter.out.dtype.itemsize
    # A row falls to one program, so few long ones would leave most programs idle.
    most_bytes = MOST_DEALT_BYTES if count >= 4 * target.cores else MOST_DEALT_BYTES // 4
    fits = scatter.at.places <= SLOTS * dealers(target)
    return fits and count <= MOST_DEALT and size <= most_bytes


def by_dealing(scatter: Scatter, target: Target) -> Launches:
    threads, programs = 32 * DEALT_WARPS, dealers(target)
    columns = columns_of(scatter, 1024)
    items = threads * min(max(8, 2 * per_move(scatter)), columns["COLUMNS"])
    points = yield from scatter.at.listed(target)
    yield launch(
        "overwrite.dealt",
        programs,
        warps=DEALT_WARPS,
        out=scatter.rows(scatter.out),
        updates=scatter.rows(scatter.updates),
        count=scatter.at.count,
        programs=divisor(programs),
        slots=cdiv(scatter.at.places, programs),
        SLOTS=SLOTS,
        POINTS=8 * threads,
        ROWS=items // columns["COLUMNS"],
        **columns,
        **points,
    )


def is_sparse(scatter: Scatter, target: Target) -> bool:
    """Whether passing every place would cost more than hashing the points."""
    threads = cdiv(power_of_two(scatter.inner), per_thread(scatter))
    count = scatter.at.count
    return (scatter.at.places - 3 * count) * threads > 28 * count + (target.cores << 14)


class Layout(NamedTuple):
    sizes: buckets.Layout
    has_terms: bool


def layout(scatter: Scatter, target: Target) -> Layout | None:
    """None if the problem does not suit buckets."""
    count, places = scatter.at.count, scatter.at.places
    size, loads = scatter.inner * scatter.out.dtype.itemsize, scatter.inner // per_move(scatter)
    # Beside many wide rows the claims cost little, and their writing is spread more evenly.
    is_long = count * max(size, 4 * loads) > target.cores << 16
    is_cheap = count <= CACHED_CLAIMS or size > 128
    if not target.has_room or (loads > 8 and is_long and is_cheap):
        return None
    # Dealing single items along with their points beats fetching them afterwards, one by one.
    is_single = scatter.inner == 1 and size <= 4
    has_terms = is_single and places <= 2 * min(count, CARRIED_CELLS * buckets.MOST_BUCKETS)
    if is_hashed := is_sparse(scatter, target):
        cells = HASHED_CELLS
        wanted = max(cdiv(2 * count, cells), cdiv(places, 1 << 19))
    else:
        cells = CARRIED_CELLS if has_terms else CELLS
        wanted = min(cdiv(places, cells), buckets.MOST_BUCKETS)
    number, slots = buckets.divided(places, wanted, target)
    sizes = buckets.layout_of(count, number, slots, cells, is_hashed, target)
    # A slot and a place in a chunk share a word.
    fits = sizes.width * sizes.chunk <= 1 << 31 and count <= 1 << 28
    return Layout(sizes, has_terms) if fits and sizes.buckets <= buckets.MOST_BUCKETS else None


def by_buckets(scatter: Scatter, chosen: Layout, target: Target) -> Launches:
    sizes, count = chosen.sizes, scatter.at.count
    ranges = 1 if sizes.cell_bits else cdiv(sizes.width, sizes.cells)
    shares = yield from buckets.deal(
        scatter,
        sizes._replace(width=cdiv(sizes.width, ranges)),
        View.new([count], INT32),
        View.new([count], INT32) if chosen.has_terms else None,
        target,
        neutral=Constant(0, INT32),
        **dict.fromkeys(["inner", "out", "carries", "MERGE", "CHUNKS"]),
    )
    items = buckets.THREADS * max(8, 4 * per_move(scatter))  # in flight
    columns = columns_of(scatter, 256)
    yield launch(
        "overwrite.keep_last",
        sizes.buckets * ranges,
        out=scatter.rows(scatter.out),
        updates=scatter.rows(scatter.updates),
        ranges=ranges,
        ROWS=min(8 * buckets.THREADS, items // columns["COLUMNS"]),
        **columns,
        **shares,
    )


def by_claiming(scatter: Scatter, target: Target) -> Launches:
    count, places = scatter.at.count, scatter.at.places
    is_hashed = places > 4 * count + (1 << 17)
    roomy = max(2 * count, min(16 * count, 1 << 17))  # a block waits for its longest search
    slots = power_of_two(roomy) if is_hashed else places
    claims = {
        "keys": View.new([count], counter_for(places)).unaligned(),
        "slots": View.new([count], counter_for(slots)).unaligned() if is_hashed else None,
        "owners": (yield from zeroed([slots], counter_for(count), target)),
        "count": count,
    }
    points = yield from scatter.at.listed(target)
    bits = slots.bit_length() - 1 if is_hashed else None
    yield launch("overwrite.claim", cdiv(count, BLOCK), bits=bits, BLOCK=BLOCK, **claims, **points)
    grid, sizes = row_tiles(scatter, count, vectors=2, most=512)
    blocks = None
    if is_transposed(scatter, scatter.out):
        blocks, sizes = cdiv(count, STRIP_ROWS), {"ROWS": STRIP_ROWS, **columns_of(scatter, STRIP)}
        grid = blocks * cdiv(scatter.inner, sizes["COLUMNS"])
    rows = {"out": scatter.rows(scatter.out), "updates": scatter.rows(scatter.updates)}
    yield launch("overwrite.write_owners", grid, blocks=blocks, **rows, **sizes, **claims)
