"""Three ways to sort a scatter's points by place. All are stable, so they give the same order."""

from collections.abc import Generator
from functools import partial
from typing import TypeAlias

from opsmith.core.dtypes import INT32, counter_for
from opsmith.core.view import View
from opsmith.families.map import zeroed
from opsmith.families.scan import Scan
from opsmith.families.scatter.gpu.arguments import BATCH
from opsmith.families.shared.combiners import SUM
from opsmith.families.shared.coordinates import Coordinates
from opsmith.families.shared.launch import Launch, launch
from opsmith.families.shared.sizes import cdiv, divisor, power_of_two
from opsmith.families.shared.sort import sort
from opsmith.families.shared.sort.gpu import DIGIT_BITS
from opsmith.families.shared.target import Target

# The points' places in order, and the number of the point that each came from.
Sorting: TypeAlias = Generator[Launch, None, tuple[View, View]]

# Up to about this many points, comparing every pair in one launch beats the launches of a sort.
COUNTED_PER_CORE = 40
# Up to this many, a radix sort takes one launch for each digit, and no more than a partition.
RADIX_PER_CORE = 256
SHORTEST_TILE, LONGEST_TILE = 1024, 8192
FEW_CHUNKS = 256  # each adds to the same words, where many would queue


def sorted_places(at: Coordinates, target: Target) -> Sorting:
    if at.count <= COUNTED_PER_CORE * target.cores:
        return (yield from by_counting(at, target))
    # These number a partition's buckets and their slots. The wider are slow to cut in short tiles.
    bits = 9 if at.count <= LONGEST_TILE << 9 else 10
    if suits_partition(at, bits, target):
        return (yield from by_partition(at, bits, target))
    return (yield from by_radix(at, target))


def by_radix(at: Coordinates, target: Target, carried: View | None = None) -> Sorting:
    keys = yield from at.locate(target)
    return (yield from sort(keys.reshape([1, at.count]), at.key_bits, target, carried=carried))


def results(at: Coordinates) -> tuple[View, View]:
    return View.new([at.count], counter_for(at.places)), View.new([at.count], counter_for(at.count))


def by_counting(at: Coordinates, target: Target) -> Sorting:
    keys, order = results(at)
    points = yield from at.listed(target)
    yield launch(
        "sort.place_by_counting",
        cdiv(at.count, 32),
        warps=8,
        keys=keys,
        order=order,
        count=at.count,
        places=at.places,
        OWN=32,
        THREADS=256,
        BATCH=BATCH,
        **points,
    )
    return keys, order


def most_slots(at: Coordinates, bits: int) -> int:
    """A slot is one digit, and shares a word with the number of a point."""
    return min(1 << bits, (1 << 32) // power_of_two(at.count))


def suits_partition(at: Coordinates, bits: int, target: Target) -> bool:
    return (
        target.has_room
        and RADIX_PER_CORE * target.cores < at.count <= LONGEST_TILE << bits
        and 1 << DIGIT_BITS < at.keys <= most_slots(at, bits) << bits
    )


def tile_for(count: int, most: int) -> int:
    """The length at which `count` points make `most` tiles, within limits."""
    return min(max(SHORTEST_TILE, power_of_two(cdiv(count, most))), LONGEST_TILE)


def program_for(tile: int, spare: int = 0) -> dict[str, int]:
    threads = max(256, tile // 16)
    items = cdiv(tile + spare, threads)
    return {"warps": threads // 32, "registers": 64, "THREADS": threads, "ITEMS": items}


def by_partition(at: Coordinates, bits: int, target: Target) -> Sorting:
    chunk, bucket = tile_for(at.count, FEW_CHUNKS), tile_for(at.count, 1 << bits)
    chunks, slots = cdiv(at.count, chunk), at.keys // cdiv(at.count, bucket)
    width = max(min(slots, most_slots(at, bits)), cdiv(at.keys, 1 << bits))
    shared = {
        "words": View.new([at.count], INT32).unaligned(),
        "shares": View.new([chunks, 1 << bits], INT32).unaligned(),
        "starts": (yield from zeroed([1 + (1 << bits)], INT32, target)).unaligned(),
        "shift": (at.count - 1).bit_length(),
        "BITS": bits,
    }
    points = yield from at.listed(target)
    yield launch(
        "partition.split",
        chunks,
        count=at.count,
        places=at.places,
        width=divisor(width),
        ahead=2 * target.cores * chunk,
        **program_for(chunk),
        **shared,
        **points,
    )

    # With an eighth to spare, a bucket of evenly spread points is seldom cut.
    program = program_for(bucket, spare=bucket // 8)
    tiles = cdiv(at.count, program["THREADS"] * program["ITEMS"])
    keys, order = results(at)
    heads, pieces, sums = (View.new([1 << bits, tiles], INT32) for _ in range(3))
    views = {"keys": keys, "order": order, "heads": heads, "pieces": pieces, "sums": sums}
    joining = partial(
        launch,
        "partition.join",
        max(tiles, cdiv(at.keys, width)),
        chunks=chunks,
        chunk=chunk,
        tiles=tiles,
        width=width,
        mask=power_of_two(width) - 1,
        **{name: view.unaligned() for name, view in views.items()},
        **program,
        **shared,
    )
    yield joining(is_counting=1)
    yield from Scan(SUM, sums, pieces, 1, varies=True).tile(target)
    yield joining(is_counting=0)
    return keys, order
