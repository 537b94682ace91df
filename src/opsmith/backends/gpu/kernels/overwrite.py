"""Scatters in which each place keeps its last update."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import check, resolve
from opsmith.backends.gpu.kernels.rows import pointers_to, tile_of
from opsmith.backends.gpu.language import Block, Const, divide, program

GOLDEN = tl.constexpr(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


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
    """Write every row, and note the places that get several for `claiming` to put right.

    `bitmaps` are those of the places seen and seen again, and a word that says if any was.
    """
    j = (program(count) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    place, inside, is_bad = resolve(index + j * index_step, j < count, axes, WRAP)
    items = tl.load(pointers_to(updates, j, columns), (j < count) & (columns < inner))
    bit = 1 << (place & 31).to(tl.int32)
    seen = tl.atomic_or(bitmaps[0] + (place >> 5), bit, inside, sem="relaxed")
    tl.store(pointers_to(out, place, columns), items, inside & (columns < inner))
    again = inside & (seen & bit != 0)
    if tl.max(again.to(tl.int32)) != 0:
        tl.atomic_or(bitmaps[1] + (place >> 5), bit, again, sem="relaxed")
        tl.store(bitmaps[2], 1)
    check(index + j * index_step, is_bad, axes, fault, WRAP)


@triton.jit
def hashed(
    owners: Block, bits: Block, place: Block, mine: Block, live: Block, index: Block,
    index_step: Block, axes: Block, WRAP: Const,
) -> Block:  # fmt: skip
    """A place's slot in a table of 2**bits owners. A slot's first point fixes its place."""
    slot = (place.to(tl.uint64) * GOLDEN >> (64 - bits).to(tl.uint64)).to(bits.dtype)
    while tl.max(live.to(tl.int32)) != 0:
        holder = ptx.claim(owners + slot, mine, live)
        theirs = resolve(index + (holder - 1) * index_step, holder != 0, axes, WRAP)[0]
        live = (holder != 0) & (theirs != place)
        slot = tl.where(live, slot + 1 & (1 << bits) - 1, slot)
    return slot


@triton.jit
def claiming(
    out: Block, updates: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    count: Block, inner: Block, owners: Block, bits: Block, bitmaps: Block, WRAP: Const,
    ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """A point writes its row unless a later one owns the place. Owners count from 1.

    If a later one has come meanwhile, the writes may have crossed, so it writes that one's row
    too. Whichever write lands last is therefore the last owner's.
    """
    if bitmaps is not None:
        if tl.load(bitmaps[2]) == 0:
            return
    # Later points go first, so that most earlier ones never write.
    block, columns = tile_of(tl.num_programs(0) - 1 - program(count), inner, COLUMNS)
    j = (block * ROWS + tl.arange(0, ROWS))[:, None]
    place, live, is_bad = resolve(index + j * index_step, j < count, axes, WRAP)
    if bitmaps is not None:
        live &= tl.load(bitmaps[1] + (place >> 5), live, 0) >> (place & 31).to(tl.int32) & 1 != 0
    items = tl.load(pointers_to(updates, j, columns), (j < count) & (columns < inner))
    mine, slot = (j + 1).to(owners.dtype.element_ty), place
    if bits is not None:
        slot = hashed(owners, bits, place, mine, live, index, index_step, axes, WRAP)
    live &= tl.atomic_max(owners + slot, mine, live, sem="relaxed") <= mine
    goals, is_open = pointers_to(out, place, columns), True
    while is_open:
        tl.store(goals, items, live & (columns < inner))
        ptx.fence()
        tl.debug_barrier()
        # An atomic gives all the threads of a row one answer, which a load would not.
        owner = tl.atomic_max(owners + slot, mine, live, sem="relaxed")
        live, mine = live & (owner > mine), owner
        is_open = tl.max(live.to(tl.int32)) != 0
        if is_open:
            items = tl.load(pointers_to(updates, mine - 1, columns), live & (columns < inner))
    check(index + j * index_step, is_bad, axes, fault, WRAP)
