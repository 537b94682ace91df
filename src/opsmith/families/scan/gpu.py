"""Tiling of scans for the GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opsmith.core.dtypes import INT64
from opsmith.core.view import Constant, View
from opsmith.families.launch import (
    Fixed,
    Launches,
    Target,
    cdiv,
    launch,
    multiple,
    power_of_two,
    stride,
    unit,
    vector_items,
)
from opsmith.families.map import copy, fill

if TYPE_CHECKING:
    from opsmith.families.scan import Scan


# Items in a tile. Short lines share one; a line longer than the longest is cut into a chain, whose
# programs hold more per thread so that fewer of them wait.
SHORT_TILE, LONG_TILE = 1024, 8192
PER_THREAD, CHAINED_PER_THREAD = 16, 64
STRIP_BYTES = 128  # across the columns of a tile, unless its lines are short
AHEAD_BYTES = 5 << 20  # how far ahead a chain prefetches; three times as far overflows the cache


def tile(scan: Scan, out: View, x: View, target: Target) -> Launches:
    outer, n, inner = x.shape
    if n == 1 and not scan.exclusive:
        yield from copy(x, out).tile(target)
        return
    size, vector = x.dtype.itemsize, vector_items(x)
    words = max(1, size // 4)  # of a running total
    weight = 2 * words if scan.multiplies_floats else words
    length = max(2, power_of_two(n))
    columns = min(power_of_two(inner), max(STRIP_BYTES // max(size, 2), SHORT_TILE // length))
    is_plain_row = inner == 1 and not scan.multiplies_floats
    most = LONG_TILE if is_plain_row else LONG_TILE // weight
    if length * columns == 2 * most and columns * size >= 64:
        columns //= 2  # a narrower strip costs less than a chain of two
    items = min(length, most // columns)
    # Small problems are spread over the multiprocessors rather than packed into full tiles.
    packed = SHORT_TILE if x.size >= target.cores * SHORT_TILE else SHORT_TILE // 2
    planes = max(1, packed // (items * columns))
    strips, count = cdiv(outer, planes) * cdiv(inner, columns), cdiv(n, items)
    per_thread = CHAINED_PER_THREAD // weight if count > 1 else PER_THREAD
    warps = min(max(4, planes * items * columns // (32 * per_thread)), 8)

    # Every lane of a warp, or every thread, must watch a link of its own: see `collect`.
    fan = 32 if columns == 1 else max(16, 32 * warps // columns)
    chain = ahead = None
    if count > 1:
        chain_words = (count + count // (fan - 1)) * columns
        # Up to two words for a value, and one more for an exponent.
        links = View.new([3 if scan.multiplies_floats else words, strips * chain_words], INT64)
        yield from fill(links, Constant(0, INT64)).tile(target)
        chain = (links, links.shape[1], chain_words)
        if x.size * size > 4 * AHEAD_BYTES:
            ahead = AHEAD_BYTES // (items * columns * size)

    def strides(view: View) -> tuple[Any, ...]:
        first, step, last = view.strides
        across = unit(last) if inner > 1 else Fixed(0)
        return (
            view,
            multiple(first, vector),
            Fixed(-1) if step == -1 else stride(step, vector),
            across,
        )

    yield launch(
        "scan.tiles",
        strips * count,
        warps=warps,
        out=strides(out)[:3],
        x=strides(x),
        outer=outer,
        n=multiple(n, vector) if inner == 1 else n,
        inner=multiple(inner, vector) if inner > 1 else Fixed(1),
        count=unit(count),
        chain=chain,
        ahead=ahead,
        SCALED=scan.multiplies_floats,
        PLANES=planes,
        ITEMS=items,
        COLUMNS=columns,
        FAN=fan,
        **scan.arithmetic(target),
    )
