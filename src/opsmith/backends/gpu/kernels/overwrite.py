"""Scatters in which each place keeps its last update."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.buckets import key_of, shares_of
from opsmith.backends.gpu.kernels.coordinates import GOLDEN, check, last_alike, resolve
from opsmith.backends.gpu.kernels.rows import pointers_to, tile_of
from opsmith.backends.gpu.language import Block, Const, divide, program, store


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
def keep_last(
    out: Block, updates: Block, slots: Block, terms: Block, shares: Block, inner: Block,
    chunks: Block, bits: Block, ranges: Block, width: Block, lane_bits: Block, GROUP_BITS: Const,
    CHUNK: Const, CELLS: Const, THREADS: Const, BATCH: Const, ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """After `buckets.deal`: give a range of a bucket's slots the rows of their last points.

    If the items were dealt too, as `terms`, a second look at the shares picks out the winners'.
    """
    PHASES: Const = 1 if terms is None else 2
    ptx.declare_vote()
    lasts = ptx.allocate_large(4 * PHASES * CELLS)
    bucket, low = program(width) // ranges, program(width) % ranges * width
    thread, teams = tl.arange(0, THREADS), THREADS >> lane_bits
    for start in range(0, width, THREADS):
        ptx.store(lasts + 4 * (start + thread).to(tl.int32), thread * 0 - 1, True)
    seen = thread * 0
    for phase in tl.static_range(PHASES):
        tl.debug_barrier()
        for first in range(0, chunks, teams * BATCH):
            starts, lengths, longest = shares_of(
                shares, bucket, bits, first + (thread >> lane_bits), teams, chunks, CHUNK, BATCH
            )
            i, seen = thread & (1 << lane_bits) - 1, seen | longest.to(tl.int32)
            while ptx.any_in_warp(i < longest):
                batch: Block = ()
                for b in tl.static_range(BATCH):
                    at, live = starts[b] + i, i < lengths[b]
                    word = tl.load(slots + at, live, -CHUNK)
                    batch += ((word, tl.load(terms + at, live) if phase else word),)
                for b in tl.static_range(BATCH):
                    word, term = batch[b]
                    cell = (word // CHUNK - low).to(tl.int32)
                    j = (starts[b] & -CHUNK | word & CHUNK - 1).to(tl.int32)
                    is_own = (cell >= 0) & (cell < width)
                    if phase == 0:
                        ptx.raise_to(lasts + 4 * cell, j, is_own)
                    else:
                        wins = ptx.load(lasts + 4 * tl.where(is_own, cell, 0), tl.int32) == j
                        ptx.store(lasts + 4 * (CELLS + cell), term, is_own & wins)
                i += 1 << lane_bits
    tl.debug_barrier()
    columns = tl.arange(0, COLUMNS)[None, :]
    for start in range(0, tl.where(tl.max(seen) > 0, width, 0), ROWS):
        each = (start + tl.arange(0, ROWS)[:, None]).to(tl.int32)
        last = ptx.load(lasts + 4 * each, tl.int32).to(width.dtype)
        mask = (each < width) & (last >= 0) & (columns < inner)
        if terms is None:
            row = tl.load(pointers_to(updates, last, columns), mask)
        else:
            row = ptx.load(lasts + 4 * (CELLS + each), tl.int32)
        store(pointers_to(out, key_of(bucket, low + each, bits, GROUP_BITS), columns), row, mask)


@triton.jit
def hashed(
    owners: Block, bits: Block, place: Block, mine: Block, live: Block, index: Block,
    index_step: Block, axes: Block, WRAP: Const,
) -> Block:  # fmt: skip
    """A place's slot in a table of 2**bits owners. A slot's first point fixes its place."""
    mixed = place.to(tl.uint64) * GOLDEN
    slot = (mixed >> (64 - bits).to(tl.uint64)).to(bits.dtype)
    step = (mixed >> 24 & 0xFFFF | 1).to(bits.dtype)
    while tl.max(live.to(tl.int32)) != 0:
        holder = ptx.claim(owners + slot, mine, live)
        theirs = resolve(index + (holder - 1) * index_step, holder != 0, axes, WRAP)[0]
        live = (holder != 0) & (theirs != place)
        slot = tl.where(live, slot + step & (1 << bits) - 1, slot)
    return slot


@triton.jit
def claim(
    keys: Block, slots: Block, owners: Block, bits: Block, index: Block, index_step: Block,
    axes: Block, fault: Block, count: Block, WRAP: Const, BLOCK: Const,
) -> None:  # fmt: skip
    """Give each place the number of its last point, from 1. Known losers get no key."""
    j = program(count) * BLOCK + tl.arange(0, BLOCK)
    place, live, is_bad = resolve(index + j * index_step, j < count, axes, WRAP)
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
    inner: Block, ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    block, columns = tile_of(program(count), inner, COLUMNS)
    j = (block * ROWS + tl.arange(0, ROWS))[:, None]
    place = tl.load(keys + j, j < count, -1)
    slot = place if slots is None else tl.load(slots + j, j < count)
    wins = tl.load(owners + slot, place >= 0, 0) == j + 1
    wanted = (j < count) & (columns < inner)
    items = tl.load(pointers_to(updates, j, columns), wanted)
    tl.store(pointers_to(out, place, columns), items, wins & wanted)
