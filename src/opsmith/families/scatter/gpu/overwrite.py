"""Scatters in which each place keeps its last update."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opsmith.core.dtypes import counter_for
from opsmith.core.view import Constant, View
from opsmith.families.launch import Launches, Target, cdiv, divisor, launch, multiple, power_of_two
from opsmith.families.map import fill
from opsmith.families.scatter.gpu.arguments import checked_first, columns_of, row_tiles

if TYPE_CHECKING:
    from opsmith.families.scatter import Scatter

MOST_DEALT, MOST_DEALT_BYTES, SLOTS = 3 << 14, 1 << 22, 1 << 13
DEALT_WARPS = 16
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


def by_claiming(scatter: Scatter, target: Target) -> Launches:
    count, places = scatter.at.count, scatter.at.places
    rows = {"out": scatter.rows(scatter.out), "updates": scatter.rows(scatter.updates)}
    tiles, sizes = row_tiles(scatter, count, vectors=2, most=BLOCK)
    # Many owners would cost more than narrow rows do. Bits stay in the cache, and find the few
    # places that need an owner: one for every two points at most.
    is_narrow = scatter.inner * scatter.out.dtype.itemsize <= 32
    is_hopeful = is_narrow and target.cores << 14 < min(places, 2 * count) and places <= 32 * count
    is_hashed = places > 4 * count + (1 << 17)
    slots = power_of_two(count if is_hopeful else 2 * count) if is_hashed else places
    words = cdiv(places, 32) if is_hopeful else 0
    zeros = View.new([slots + 2 * words + 1], counter_for(count))
    yield from fill(zeros, Constant(0, zeros.dtype)).tile(target)
    shared: dict[str, Any] = {"count": multiple(count, 4), "bitmaps": None}
    if is_hopeful:
        points = yield from checked_first(scatter, target)
        shared["bitmaps"] = tuple(
            zeros.narrow(0, slots + i * words, 1).unaligned() for i in range(3)
        )
        yield launch("overwrite.hopeful", tiles, **rows, **sizes, **shared, **points)
    else:
        points = yield from scatter.at.listed(target)
    shared |= {
        "keys": View.new([count], counter_for(places)),
        "slots": View.new([count], counter_for(slots)) if is_hashed else None,
        "owners": zeros,
    }
    # Programs that will probably find nothing to do should be few.
    most, blocks = 16 * target.cores if is_hopeful else max(tiles, count), cdiv(count, BLOCK)
    bits = slots.bit_length() - 1 if is_hashed else None
    arguments = {"bits": bits, "tiles": blocks, "BLOCK": BLOCK, **shared, **points}
    yield launch("overwrite.claim", min(blocks, most), **arguments)
    yield launch("overwrite.write_owners", min(tiles, most), tiles=tiles, **rows, **sizes, **shared)
