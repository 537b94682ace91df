"""Scatters in which each place keeps its last update."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import GOLDEN, check, last_alike, resolve
from opsmith.backends.gpu.kernels.rows import pointers_to, tile_of
from opsmith.backends.gpu.language import Block, Const, divide, program


@triton.jit
def dealt(
    out: Block, updates: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    count: Block, inner: Block, programs: Block, slots: Block, WRAP: Const, SLOTS: Const,
    POINTS: Const, ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """One launch: places are dealt out in turn, and each program looks through all the points."""
    STEP: Const = POINTS // 4
    lasts = ptx.allocate(4 * SLOTS)
    for start in range(0, slots, STEP):
        ptx.store(lasts + 4 * (start + tl.arange(0, STEP)), tl.full((STEP,), -1, tl.int32), True)
    tl.debug_barrier()
    bad_point = tl.full((POINTS,), -1, count.dtype)
    for start in range(0, count, POINTS):
        j = start + tl.arange(0, POINTS)
        place, inside, is_bad = resolve(index + j * index_step, j < count, axes, WRAP)
        slot = divide(place, programs)
        is_mine = inside & (place - slot * programs[0] == program(count))
        ptx.raise_to(lasts + 4 * slot.to(tl.int32), j.to(tl.int32), is_mine)
        bad_point = tl.where(is_bad, j, bad_point)
    tl.debug_barrier()
    if tl.max(bad_point) >= 0:
        # Every program sees the bad point, so none writes anything.
        if tl.program_id(0) == 0:
            check(index + bad_point * index_step, bad_point >= 0, axes, fault, WRAP)
        return

    length = 0
    for start in range(0, slots, STEP):
        last = ptx.load(lasts + 4 * (start + tl.arange(0, STEP)), tl.int32)
        tally = tl.cumsum((last >= 0).to(tl.int32), 0)
        tl.debug_barrier()
        ptx.store(lasts + 4 * (length + tally - 1), last, last >= 0)
        length += tl.max(tally)
    tl.debug_barrier()
    for number in range((length + ROWS - 1) // ROWS * ((inner + COLUMNS - 1) // COLUMNS)):
        block, columns = tile_of(number, inner, COLUMNS)
        entry = (block * ROWS + tl.arange(0, ROWS))[:, None].to(tl.int32)
        row = ptx.load(lasts + 4 * (entry % SLOTS), tl.int32).to(count.dtype)
        goal = resolve(index + row * index_step, entry < length, axes, WRAP)[0]
        mask = (entry < length) & (columns < inner)
        items = tl.load(pointers_to(updates, row, columns), mask)
        tl.store(pointers_to(out, goal, columns), items, mask)


@triton.jit
def hopeful(
    out: Block, updates: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    count: Block, inner: Block, bitmaps: Block, WRAP: Const, ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """Write every row, and note the places that get several, to be put right.

    `bitmaps` are those of the places seen and seen again, and a word that says if any was.
    """
    local, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    j = program(count) * ROWS + local
    place, live, is_bad = resolve(index + j * index_step, j < count, axes, WRAP)
    wanted = (j < count) & (columns < inner)
    items = tl.load(pointers_to(updates, j, columns), wanted, eviction_policy="evict_first")
    live &= last_alike(place, live, local) == local
    bit = 1 << (place & 31).to(bitmaps[0].dtype.element_ty)
    tl.store(pointers_to(out, place, columns), items, live & wanted)
    again = live & (tl.atomic_or(bitmaps[0] + (place >> 5), bit, live, sem="relaxed") & bit != 0)
    if tl.max((again | is_bad).to(tl.int32)) != 0:
        tl.atomic_or(bitmaps[1] + (place >> 5), bit, again, sem="relaxed")
        tl.store(bitmaps[2], 1)
        check(index + j * index_step, is_bad, axes, fault, WRAP)


@triton.jit
def hashed(
    owners: Block, bits: Block, place: Block, mine: Block, live: Block, index: Block,
    index_step: Block, axes: Block, WRAP: Const,
) -> Block:  # fmt: skip
    """A place's slot in a table of 2**bits owners. A slot's first point fixes its place."""
    mixed = place.to(tl.uint64) * GOLDEN
    slot, step = (
        (mixed >> (64 - bits).to(tl.uint64)).to(bits.dtype),
        (mixed >> 24 & 0xFFFF | 1).to(bits.dtype),
    )
    while tl.max(live.to(tl.int32)) != 0:
        holder = ptx.claim(owners + slot, mine, live)
        theirs = resolve(index + (holder - 1) * index_step, holder != 0, axes, WRAP)[0]
        live = (holder != 0) & (theirs != place)
        slot = tl.where(live, slot + step & (1 << bits) - 1, slot)
    return slot


@triton.jit
def is_contested(bitmaps: Block, place: Block, live: Block) -> Block:
    if bitmaps is not None:
        live &= tl.load(bitmaps[1] + (place >> 5), live, 0) >> (place & 31).to(tl.int32) & 1 != 0
    return live


@triton.jit
def own_tiles(bitmaps: Block, tiles: Block) -> Block:
    """A program's first tile, and the end of its tiles. It has none if no place is contested."""
    if bitmaps is None:
        return program(tiles), program(tiles) + 1
    else:
        each = tl.where(tl.load(bitmaps[2]) == 0, 0, tiles // tl.num_programs(0) + 1)
        return program(tiles) * each, tl.minimum(program(tiles) * each + each, tiles)


@triton.jit
def claim(
    keys: Block, slots: Block, owners: Block, bits: Block, index: Block, index_step: Block,
    axes: Block, fault: Block, count: Block, tiles: Block, bitmaps: Block, WRAP: Const,
    BLOCK: Const,
) -> None:  # fmt: skip
    """Give each place the number of its last point, from 1. Known losers get no key."""
    first, stop = own_tiles(bitmaps, tiles)
    for number in range(first, stop):
        j = number * BLOCK + tl.arange(0, BLOCK)
        place, live, is_bad = resolve(index + j * index_step, j < count, axes, WRAP)
        live = is_contested(bitmaps, place, live)
        live &= last_alike(place, live, tl.arange(0, BLOCK)) == tl.arange(0, BLOCK)
        mine, slot = (j + 1).to(owners.dtype.element_ty), place
        tl.store(keys + j, tl.where(live, place, -1), j < count)
        if bits is not None:
            slot = hashed(owners, bits, place, mine, live, index, index_step, axes, WRAP)
            tl.store(slots + j, slot, live)
        tl.atomic_max(owners + slot, mine, live, sem="relaxed")
        check(index + j * index_step, is_bad, axes, fault, WRAP)


@triton.jit
def write_owners(
    out: Block, updates: Block, keys: Block, slots: Block, owners: Block, count: Block,
    inner: Block, tiles: Block, bitmaps: Block, ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    first, stop = own_tiles(bitmaps, tiles)
    for number in range(first, stop):
        block, columns = tile_of(number, inner, COLUMNS)
        j = (block * ROWS + tl.arange(0, ROWS))[:, None]
        place = tl.load(keys + j, j < count, -1)
        slot = place if slots is None else tl.load(slots + j, j < count)
        wins = tl.load(owners + slot, place >= 0, 0) == j + 1
        wanted = (j < count) & (columns < inner)
        items = tl.load(pointers_to(updates, j, columns), wanted)
        tl.store(pointers_to(out, place, columns), items, wins & wanted)
