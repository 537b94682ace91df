"""Scatters in which each place keeps its last update."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.buckets import cell_of, key_of, visit_bucket
from opsmith.backends.gpu.kernels.cells import clear
from opsmith.backends.gpu.kernels.coordinates import (
    GOLDEN,
    check,
    has_bad_point,
    last_alike,
    place_of,
    resolve,
)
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
        place, inside, is_bad = place_of(index, index_step, j, count, axes, WRAP)
        slot = divide(place, programs)
        is_mine = inside & (place - slot * programs[0] == program(count))
        ptx.raise_to(lasts + 4 * slot.to(tl.int32), j.to(tl.int32), is_mine)
        bad_point = tl.where(is_bad, j, bad_point)
    tl.debug_barrier()
    if has_bad_point(bad_point, index, index_step, axes, fault, WRAP):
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
        row = ptx.load(lasts + 4 * tl.minimum(entry, length - 1), tl.int32).to(count.dtype)
        goal = resolve(index + row * index_step, row == row, axes, WRAP)[0]
        items = tl.load(pointers_to(updates, row, columns), columns < inner)
        mask = (entry < length) & (columns < inner)
        tl.store(pointers_to(out, goal, columns), items, mask)


@triton.jit
def note_point(
    start: Block, word: Block, term: Block, live: Block, lasts: Block, low: Block, span: Block,
    cell_bits: Block, CHUNK: Const, CELLS: Const, CARRIES: Const,
) -> Block:  # fmt: skip
    """A cell gets its last point, from 1. Once that is known, the next plane can get its item."""
    cell, live, is_lost = cell_of(word // CHUNK, live, lasts + 4 * CELLS, low, span, cell_bits)
    j = (start + (word & CHUNK - 1) + 1).to(tl.int32)
    if CARRIES:
        wins = ptx.load(lasts + 4 * tl.where(live, cell, 0), tl.int32) == j
        ptx.store(lasts + 4 * (CELLS + cell), term, live & wins)
    else:
        ptx.raise_to(lasts + 4 * cell, j, live)
    return is_lost


@triton.jit
def keep_last(
    out: Block, updates: Block, slots: Block, terms: Block, shares: Block, inner: Block,
    chunks: Block, bits: Block, ranges: Block, width: Block, cell_bits: Block, lane_bits: Block,
    GROUP_BITS: Const, CHUNK: Const, CELLS: Const, THREADS: Const, BATCH: Const, STEPS: Const,
    ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """After `buckets.deal`: give a range of a bucket's slots the rows of their last points.

    With `cell_bits` the slots are hashed. Should the cells run out, the range is taken in halves.
    """
    HASHED: Const = cell_bits is not None
    ptx.declare_vote()
    lasts = ptx.allocate_large(4 * CELLS * (2 if HASHED or terms is not None else 1))
    bucket, low = program(width) // ranges, program(width) % ranges * width
    stop, span, cells = low + width, width, width
    if HASHED:
        cell_bits = cell_bits.to(tl.int32)
        cells = 1 << cell_bits
    while low < stop:
        tl.debug_barrier()
        for start in range(0, cells, THREADS):
            clear(lasts + 4 * (start + tl.arange(0, THREADS)).to(tl.int32), CELLS, 1 + HASHED)
        for carries in tl.static_range(1 if terms is None else 2):
            found = visit_bucket(
                note_point, (lasts, low, span, cell_bits, CHUNK, CELLS, carries), bucket, slots,
                terms if carries else None, shares, chunks, bits, lane_bits, CHUNK, THREADS, BATCH,
                STEPS,
            )  # fmt: skip
        tiles = (cells + ROWS - 1) // ROWS * ((inner + COLUMNS - 1) // COLUMNS)
        for number in range(tl.where(found > 0, tiles, 0)):
            block, columns = tile_of(number, inner, COLUMNS)
            each = (block * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int32)
            last = ptx.load(lasts + 4 * each, tl.int32).to(width.dtype) - 1
            mask = (each < cells) & (last >= 0) & (columns < inner)
            if terms is None:
                row = tl.load(pointers_to(updates, last, columns), mask)
            else:
                row = ptx.load(lasts + 4 * (CELLS + each), tl.int32)
            slot = ptx.load(lasts + 4 * (CELLS + each), tl.int32) - 1 if HASHED else low + each
            store(pointers_to(out, key_of(bucket, slot, bits, GROUP_BITS), columns), row, mask)
        if found < 0:
            span //= 2
        else:
            low += span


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
    place, live, is_bad = place_of(index, index_step, j, count, axes, WRAP)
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
    inner: Block, blocks: Block, ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    block, columns = tile_of(program(count), inner, COLUMNS, blocks)
    j = (block * ROWS + tl.arange(0, ROWS))[:, None]
    place = tl.load(keys + j, j < count, -1)
    slot = place if slots is None else tl.load(slots + j, j < count)
    wins = tl.load(owners + slot, place >= 0, 0) == j + 1
    wanted = (j < count) & (columns < inner)
    items = tl.load(pointers_to(updates, j, columns), wanted)
    tl.store(pointers_to(out, place, columns), items, wins & wanted)
