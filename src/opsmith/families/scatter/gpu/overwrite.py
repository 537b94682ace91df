"""Scatters in which each place keeps its last update."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opsmith.core.dtypes import INT32, counter_for
from opsmith.core.view import Constant, View
from opsmith.families.launch import Launches, Target, cdiv, divisor, launch, multiple, power_of_two
from opsmith.families.map import fill
from opsmith.families.scatter.gpu.arguments import checked_first, columns_of, row_tiles

if TYPE_CHECKING:
    from opsmith.families.scatter import Scatter

MOST_DEALT, MOST_DEALT_BYTES, SLOTS = 1 << 16, 1 << 22, 1 << 13
DEALT_WARPS = 16
VECTORS = 2
HOPEFUL_ROWS = 256
MOST_ROWS = 256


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


def by_claiming(scatter: Scatter, target: Target) -> Launches:
    count, places = scatter.at.count, scatter.at.places
    is_hashed = places > 4 * count + (1 << 17)
    owners = View.new([power_of_two(2 * count) if is_hashed else places], counter_for(count))
    points = yield from checked_first(scatter, target)
    shared = {
        "out": scatter.rows(scatter.out),
        "updates": scatter.rows(scatter.updates),
        "count": multiple(count, 4),
        "bitmaps": None,
        **points,
    }
    yield from fill(owners, Constant(0, owners.dtype)).tile(target)
    is_narrow = scatter.inner * scatter.out.dtype.itemsize <= 32
    if is_narrow and owners.buffer.nbytes > target.cores << 17 and places <= 32 * count:
        # Owners would cost more than the rows. Bits stay in the cache, and most rows need no more.
        words = cdiv(places, 32)
        bitmaps = View.new([2 * words + 1], INT32)
        yield from fill(bitmaps, Constant(0, INT32)).tile(target)
        shared["bitmaps"] = tuple(bitmaps.narrow(0, i * words, 1).unaligned() for i in range(3))
        columns = columns_of(scatter, 32)
        rows = max(128, HOPEFUL_ROWS // columns["COLUMNS"])
        yield launch("overwrite.hopeful", cdiv(count, rows), ROWS=rows, **columns, **shared)
    grid, sizes = row_tiles(scatter, count, VECTORS, most=MOST_ROWS)
    bits = owners.size.bit_length() - 1 if is_hashed else None
    yield launch("overwrite.claiming", grid, owners=owners, bits=bits, **sizes, **shared)
