"""Scatters in which each place keeps its last update."""

from opsmith.core.dtypes import INT32, counter_for
from opsmith.core.view import Constant, View
from opsmith.families.map import zeroed
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.gpu import buckets
from opsmith.families.scatter.gpu.arguments import columns_of, row_tiles
from opsmith.families.shared.launch import Launches, launch
from opsmith.families.shared.sizes import cdiv, divisor, multiple, power_of_two
from opsmith.families.shared.target import Target

MOST_DEALT, MOST_DEALT_BYTES, SLOTS = 1 << 15, 1 << 22, 1 << 13
DEALT_WARPS = 16
CELLS, CARRIED_CELLS = 32 << 10, 24 << 10  # in the shared memory of a bucket's program
BLOCK = 512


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
        count=multiple(scatter.at.count, 4),
        programs=divisor(programs),
        slots=cdiv(scatter.at.places, programs),
        SLOTS=SLOTS,
        POINTS=8 * threads,
        ROWS=items // columns["COLUMNS"],
        **columns,
        **points,
    )


def suits_buckets(scatter: Scatter, target: Target) -> bool:
    """Narrow rows cost less than their claims would, unless most slots are passed in vain."""
    count, places = scatter.at.count, scatter.at.places
    return (
        buckets.has_room(target)
        and scatter.inner * scatter.out.dtype.itemsize <= 32
        and places * power_of_two(scatter.inner) <= 32 * count + (target.cores << 14)
        and max(count, places) <= 1 << 28  # a slot and a place in a chunk share a word
    )


def by_buckets(scatter: Scatter, target: Target) -> Launches:
    count, places = scatter.at.count, scatter.at.places
    # Dealing single items along with their points beats fetching them afterwards, one by one.
    is_single = scatter.inner == 1 and scatter.out.dtype.itemsize <= 4
    carries = is_single and places <= min(2 * count, 2 * CARRIED_CELLS * buckets.MOST_BUCKETS)
    cells = CARRIED_CELLS if carries else CELLS
    number, slots = buckets.divided(places, min(cdiv(places, cells), buckets.MOST_BUCKETS), target)
    ranges = cdiv(slots, cells)
    shares = yield from buckets.deal(
        scatter,
        buckets.Layout(number, cdiv(slots, ranges), cells),
        View.new([count], INT32),
        View.new([count], INT32) if carries else None,
        target,
        inner=None,
        neutral=Constant(0, INT32),
    )
    columns = columns_of(scatter, 32)
    yield launch(
        "overwrite.keep_last",
        number * ranges,
        out=scatter.rows(scatter.out),
        updates=scatter.rows(scatter.updates),
        ranges=ranges,
        ROWS=8 * buckets.THREADS // columns["COLUMNS"],
        **columns,
        **shares,
    )


def by_claiming(scatter: Scatter, target: Target) -> Launches:
    count, places = scatter.at.count, scatter.at.places
    is_hashed = places > 4 * count + (1 << 17)
    slots = power_of_two(2 * count) if is_hashed else places
    claims = {
        "keys": View.new([count], counter_for(places)),
        "slots": View.new([count], counter_for(slots)) if is_hashed else None,
        "owners": (yield from zeroed([slots], counter_for(count), target)),
        "count": multiple(count, 4),
    }
    points = yield from scatter.at.listed(target)
    bits = slots.bit_length() - 1 if is_hashed else None
    yield launch("overwrite.claim", cdiv(count, BLOCK), bits=bits, BLOCK=BLOCK, **claims, **points)
    grid, sizes = row_tiles(scatter, count, vectors=2, most=BLOCK)
    rows = {"out": scatter.rows(scatter.out), "updates": scatter.rows(scatter.updates)}
    yield launch("overwrite.write_owners", grid, **rows, **sizes, **claims)
