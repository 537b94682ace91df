"""Tiling of scans for the GPU."""

from dataclasses import replace
from typing import Any, NamedTuple

from opsmith.core.dtypes import INT64
from opsmith.core.view import View
from opsmith.families.map import copy, zeroed
from opsmith.families.scan import Scan
from opsmith.families.shared.launch import Fixed, Launches, launch
from opsmith.families.shared.sizes import (
    SPARE_BYTES,
    cdiv,
    multiple,
    power_of_two,
    stride,
    unit,
    vector_items,
)
from opsmith.families.shared.target import Target

# Items in a tile. Short lines share one; a line longer than the longest is cut into a chain, whose
# programs hold more per thread so that fewer of them wait.
SHORT_TILE, LONG_TILE = 1024, 8192
PER_THREAD, CHAINED_PER_THREAD = 16, 64
BRIEF = 2048  # items for each core, up to which short lines share a binary
STRIP_BYTES = 128  # across the columns of a tile, unless its lines are short
AHEAD_BYTES = 5 << 20  # how far ahead a chain prefetches; three times as far overflows the cache


class Tile(NamedTuple):
    planes: int
    items: int
    columns: int
    warps: int
    registers: int | None


def tile_for(scan: Scan, x: View, is_ragged: bool, target: Target) -> Tile:
    _, n, inner = x.shape
    size, registers = x.dtype.itemsize, None
    is_long_chain = inner == 1 and n >= 8 * LONG_TILE and x.size // target.cores > 4 * LONG_TILE
    if is_long_chain and size < 4 and not is_ragged and not scan.multiplies_floats:
        # Small items would keep too few bytes in flight. These registers leave room for 3 programs.
        return Tile(1, 2 * LONG_TILE, 1, 4, 168)
    length = max(SHORT_TILE if scan.varies else 2, power_of_two(n))
    weight = max(1, size // 4) * (2 if scan.multiplies_floats else 1)  # registers for an item
    most = LONG_TILE if inner == 1 and not scan.multiplies_floats else LONG_TILE // weight
    if is_ragged and n <= (8 if size < 4 else 1) * LONG_TILE and x.size > target.cores * LONG_TILE:
        most, weight = min(most, LONG_TILE // 2), max(weight, 2)  # and one for its own address
    if scan.multiplies_floats and inner == 1 and size <= 4:
        # The path with exponents is rare. Better that it spills than that few programs fit a core.
        if length == most:
            registers = 80
        elif length > most and not is_ragged:
            most, registers = LONG_TILE if length == LONG_TILE else most, 128
    columns = min(power_of_two(inner), max(STRIP_BYTES // max(size, 2), SHORT_TILE // length))
    if length * columns == 2 * most and columns * size >= 64:
        columns //= 2  # a narrower strip costs less than a chain of two
    items = min(length, most // columns)
    # Small problems are spread over the multiprocessors rather than packed into full tiles.
    packed = SHORT_TILE if x.size >= target.cores * SHORT_TILE else SHORT_TILE // 2
    planes = max(1, packed // (items * columns))
    per_thread = CHAINED_PER_THREAD // weight if n > items else PER_THREAD
    warps = min(max(4, planes * items * columns // (32 * per_thread)), 8)
    if size == 8 and inner == 1 and warps == 8 and n > items:
        registers = 128  # or a program is alone on its core, which then idles while it waits
    return Tile(planes, items, columns, warps, registers)


def in_turns(strips: int, count: int, most: int) -> list[tuple[int, int]]:
    """Each launch's first tile and number of tiles: whole strips, or else parts of one."""
    whole, step = (strips * count, count) if count <= most else (count, 1)
    each = cdiv(whole // step, cdiv(whole // step, most // step)) * step
    starts = range(0, strips * count, whole)
    return [(at + i, min(each, whole - i)) for at in starts for i in range(0, whole, each)]


def tile(scan: Scan, out: View, x: View, target: Target) -> Launches:
    outer, n, inner = x.shape
    if n == 1 and not scan.exclusive:
        yield from copy(x, out).tile(target)
        return
    if inner == 1 and outer * max(n, SHORT_TILE) <= target.cores * BRIEF:
        scan = replace(scan, varies=True)  # the host's time hides what one binary for all costs
    size, vector = x.dtype.itemsize, 1 if scan.varies else vector_items(x)
    has_vectors = x.aligned and x.strides[1] == 1 and n % vector == 0 and not scan.varies
    is_ragged = inner == 1 and not has_vectors
    if is_ragged:  # without wide loads, neighbouring items must go to neighbouring lanes
        x, out = x.unaligned(), out.unaligned()
    planes, items, columns, warps, registers = tile_for(scan, x, is_ragged, target)
    strips, count = cdiv(outer, planes) * cdiv(inner, columns), cdiv(n, items)

    # Every lane of a warp, or every thread, must watch a link of its own: see `collect`.
    fan = 32 if columns == 1 else max(16, 32 * warps // columns)
    words = max(1, size // 4) + scan.multiplies_floats  # of a value and its exponent
    most_tiles = SPARE_BYTES // (8 * words * columns) * (fan - 1) // fan
    shares, length = [(0, strips * count)], count
    chain = ahead = None
    if count > 1:
        shares = in_turns(strips, count, most_tiles)
        length = min(count, shares[0][1])
        chain_words = (length + length // (fan - 1)) * columns
        handed_on = 2 * columns
        plane = shares[0][1] // length * chain_words + handed_on
        links = yield from zeroed([words, plane], INT64, target)
        chain = (links, plane, chain_words)
        if x.size * size > 4 * AHEAD_BYTES:
            ahead = AHEAD_BYTES // (items * columns * size)

    def strides(view: View) -> tuple[Any, ...]:
        first, step, last = view.strides
        across = unit(last) if inner > 1 else Fixed(0)
        along = Fixed(-1) if step == -1 else stride(step, vector)
        return view, multiple(first, vector), along, across

    for turn, (first, tiles) in enumerate(shares, 1):
        yield launch(
            "scan.tiles",
            tiles,
            warps=warps,
            registers=registers,
            out=strides(out)[:3],
            x=strides(x),
            outer=outer,
            n=multiple(n, vector) if inner == 1 else n,
            inner=multiple(inner, vector) if inner > 1 else Fixed(1),
            count=unit(count),
            chain=chain,
            part=(first, turn, length) if len(shares) > 1 else None,
            ahead=ahead,
            SCALED=scan.multiplies_floats,
            PLANES=planes,
            ITEMS=items,
            COLUMNS=columns,
            FAN=fan,
            **scan.arithmetic(target),
        )
