"""Scatters in which each place keeps its last update."""

from typing import NamedTuple

from opsmith.core.dtypes import INT32, counter_for
from opsmith.core.view import Constant, View
from opsmith.families.map import zeroed
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.gpu import buckets
from opsmith.families.scatter.gpu.arguments import columns_of, per_thread, row_tiles
from opsmith.families.shared.launch import Launches, launch
from opsmith.families.shared.sizes import cdiv, divisor, power_of_two
from opsmith.families.shared.target import Target

MOST_DEALT, MOST_DEALT_BYTES, SLOTS = 1 << 15, 1 << 22, 1 << 13
DEALT_WARPS = 16
# In the shared memory of a bucket's program.
CELLS, CARRIED_CELLS, HASHED_CELLS = 32 << 10, 24 << 10, 16 << 10
BLOCK = 256


def dealers(target: Target) -> int:
    """An odd number, so that evenly spaced places are spread out too."""
    return target.cores - 1 | 1


def can_deal(scatter: Scatter, target: Target) -> bool:
    size = scatter.updates.size * scatter.out.dtype.itemsize
    fits = scatter.at.places <= SLOTS * dealers(target)
    return fits and scatter.at.count <= MOST_DEALT and size <= MOST_DEALT_BYTES


def by_dealing(scatter: Scatter, target: Target) -> Launches:
    threads, programs = 32 * DEALT_WARPS, dealers(target)
    columns = columns_of(scatter, 1024)
    items = threads * min(4, columns["COLUMNS"])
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
    is_sparse: bool
    carries: bool


def layout(scatter: Scatter, target: Target) -> Layout | None:
    """None if the problem does not suit buckets."""
    count, places = scatter.at.count, scatter.at.places
    size = scatter.inner * scatter.out.dtype.itemsize
    # Beside many wide rows the claims cost little, and their writing is spread more evenly.
    is_wide = size > min(128, 32 * per_thread(scatter))
    if not target.has_room or (is_wide and count * size > target.cores << 16):
        return None
    # Dealing single items along with their points beats fetching them afterwards, one by one.
    is_single = scatter.inner == 1 and size <= 4
    carries = is_single and places <= 2 * min(count, CARRIED_CELLS * buckets.MOST_BUCKETS)
    if sparse := is_sparse(scatter, target):
        wanted = max(cdiv(2 * count, HASHED_CELLS), cdiv(places, 1 << 19))
        number, slots = buckets.divided(places, wanted, target)
        sizes = buckets.Layout(number, power_of_two(slots), HASHED_CELLS)
    else:
        cells = CARRIED_CELLS if carries else CELLS
        wanted = min(cdiv(places, cells), buckets.MOST_BUCKETS)
        sizes = buckets.Layout(*buckets.divided(places, wanted, target), cells)
    # A slot and a place in a chunk share a word.
    fits = sizes.width * sizes.chunk <= 1 << 31 and count <= 1 << 28
    if not fits or sizes.buckets > buckets.MOST_BUCKETS:
        return None
    return Layout(sizes, sparse, carries)


def by_buckets(scatter: Scatter, chosen: Layout, target: Target) -> Launches:
    sizes = chosen.sizes
    count, ranges, cell_bits = scatter.at.count, cdiv(sizes.width, sizes.cells), None
    if chosen.is_sparse:
        ranges, cell_bits = 1, max(255, cdiv(2 * count, sizes.buckets) - 1).bit_length()
    shares = yield from buckets.deal(
        scatter,
        sizes._replace(width=cdiv(sizes.width, ranges)),
        View.new([count], INT32),
        View.new([count], INT32) if chosen.carries else None,
        target,
        inner=None,
        neutral=Constant(0, INT32),
    )
    items = buckets.THREADS * max(8, 4 * per_thread(scatter))  # in flight
    columns = columns_of(scatter, 256)
    yield launch(
        "overwrite.keep_last",
        sizes.buckets * ranges,
        out=scatter.rows(scatter.out),
        updates=scatter.rows(scatter.updates),
        ranges=ranges,
        cell_bits=cell_bits,
        ROWS=min(8 * buckets.THREADS, items // columns["COLUMNS"]),
        **columns,
        **shares,
    )


def by_claiming(scatter: Scatter, target: Target) -> Launches:
    count, places = scatter.at.count, scatter.at.places
    is_hashed = places > 4 * count + (1 << 17)
    slots = power_of_two(2 * count) if is_hashed else places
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
    rows = {"out": scatter.rows(scatter.out), "updates": scatter.rows(scatter.updates)}
    yield launch("overwrite.write_owners", grid, **rows, **sizes, **claims)
