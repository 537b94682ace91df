"""Scatters into few places, through tables of accumulators in shared memory."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import check
from opsmith.backends.gpu.kernels.rows import item_at, origin_of, read, settle
from opsmith.backends.gpu.language import Block, Const, as_integer, program, unwrapped


@triton.jit
def from_lane(x: Block, lane: Block) -> Block:
    bits = as_integer(x)
    moved = ptx.shuffle(bits.to(tl.int32), lane).to(bits.dtype)
    if bits.dtype == tl.int64:
        moved = moved & 0xFFFFFFFF | ptx.shuffle((bits >> 32).to(tl.int32), lane).to(tl.int64) << 32
    return moved.to(x.dtype, bitcast=True)


@triton.jit
def jump(value: Block, previous: Block, COMBINE: Const) -> Block:
    value = tl.where(previous >= 0, COMBINE(from_lane(value, previous), value), value)
    return value, tl.where(previous >= 0, ptx.shuffle(previous, previous), -1)


@triton.jit
def add_to_table(
    table: Block, hits: Block, slot: Block, value: Block, live: Block, neutral: Block,
    COMBINE: Const, BITS: Const, DENSE: Const,
) -> None:  # fmt: skip
    """Combine a warp's live values, one to a lane, into their slots of the warp's table."""
    WORD: Const = as_integer(neutral).dtype
    lane, slot = tl.arange(0, slot.shape[0]) % 32, tl.where(live, slot, 0)
    same = ptx.peers(slot, BITS)
    if DENSE:
        value = tl.where(live, value, neutral.to(value.dtype))
    else:
        same = tl.where(live, same & ptx.ballot(live), 0)
    # Lanes with one slot form a list, which pointer jumping folds into its last lane.
    previous = ptx.highest_bit(same & ((1 << lane) - 1))
    if DENSE:
        for _ in tl.static_range(5):
            value, previous = jump(value, previous, COMBINE)
    else:
        while ptx.any_in_warp(previous >= 0):
            value, previous = jump(value, previous, COMBINE)
    address = table + WORD.primitive_bitwidth // 8 * slot
    total = ptx.load(address, WORD).to(neutral.dtype, bitcast=True)
    total = COMBINE(total, value.to(neutral.dtype))
    ptx.store(address, as_integer(total), ptx.highest_bit(same) == lane)
    ptx.sync_warp()
    if hits is not None:
        ptx.store(hits + 4 * slot, lane * 0 + 1, live)


@triton.jit
def add_own_items(
    table: Block, hits: Block, batch: Block, neutral: Block, COMBINE: Const, BITS: Const
) -> None:
    """Few items of a batch are the program's own. In each round, each lane takes one of them."""
    waiting = batch[0][0] * 0  # a bit for each item
    for b in tl.static_range(len(batch)):
        waiting |= tl.where(batch[b][2], 1 << b, 0)
    while ptx.any_in_warp(waiting != 0):
        slot, value, _ = batch[0]
        for b in tl.static_range(1, len(batch)):
            slot = tl.where(waiting >= 1 << b, batch[b][0], slot)
            value = tl.where(waiting >= 1 << b, batch[b][1], value)
        add_to_table(table, hits, slot, value, waiting != 0, neutral, COMBINE, BITS, False)
        waiting &= (1 << tl.maximum(ptx.highest_bit(waiting), 0)) - 1


@triton.jit
def accumulate(
    out: Block, base: Block, totals: Block, marks: Block, updates: Block, index: Block,
    index_step: Block, axes: Block, fault: Block, items: Block, inner: Block, slots: Block,
    length: Block, ranges: Block, width: Block, neutral: Block, like: Block, empty: Block,
    COMBINE: Const, MERGE: Const, WRAP: Const, MARKED: Const, BITS: Const, THREADS: Const,
    BATCH: Const,
) -> None:  # fmt: skip
    """A program takes `length` items, and of those the ones that fall in its range of slots.

    Each warp has a table of its own. Items that meet in a warp combine with the dtype of `like`;
    tables have that of `neutral`. Without `totals`, it has all items and writes the output.
    """
    SLOTS: Const = 1 << BITS
    WORD: Const = as_integer(neutral).dtype
    SIZE: Const = WORD.primitive_bitwidth // 8
    ptx.declare_vote()
    thread, each = tl.arange(0, THREADS), tl.arange(0, SLOTS)
    tables, blank = ptx.allocate(SIZE * SLOTS * THREADS // 32), tl.arange(0, SLOTS * THREADS // 32)
    ptx.store(tables + SIZE * blank, as_integer(tl.full(blank.shape, neutral, neutral.dtype)), True)
    hits = ptx.allocate(4 * SLOTS) if MARKED else None
    if MARKED:
        ptx.store(hits + 4 * each, each * 0, True)
    tl.debug_barrier()

    part = program(items) if ranges is None else program(items) // ranges
    low = 0 if ranges is None else program(items) % ranges * width
    own_table = tables + SIZE * SLOTS * (thread // 32)
    bad_point = tl.full((THREADS,), -1, items.dtype)
    for start in range(part * length, tl.minimum(part * length + length, items), THREADS * BATCH):
        batch: Block = ()
        for b in tl.static_range(BATCH):
            item = start + b * THREADS + thread
            j, column, place, inside, is_bad = origin_of(
                index, index_step, item, items, inner, axes, WRAP
            )
            bad_point = tl.where(is_bad, j, bad_point)
            found = (item_at(place, column, inner) - low).to(tl.int32)
            if ranges is not None:
                inside &= found.to(tl.uint32) < width.to(tl.uint32)
            batch += ((found, read(updates, j, column, None, like), inside),)
        if ranges is None:
            for b in tl.static_range(BATCH):
                add_to_table(own_table, hits, *batch[b], neutral, COMBINE, BITS, True)
        else:
            add_own_items(own_table, hits, batch, neutral, COMBINE, BITS)
    tl.debug_barrier()

    merged = tl.full((SLOTS,), neutral, neutral.dtype)
    for w in tl.static_range(THREADS // 32):
        table = ptx.load(tables + SIZE * (w * SLOTS + each), WORD)
        merged = COMBINE(merged, table.to(neutral.dtype, bitcast=True))
    is_own = (each < width) & (low + each < slots)
    is_hit = ptx.load(hits + 4 * each, tl.int32) != 0 if MARKED else is_own
    if tl.max(bad_point) >= 0:
        # Every program that has the bad point sees it, so none of them writes anything.
        if tl.program_id(0) == (part if ranges is None else part * ranges):
            check(index + bad_point * index_step, bad_point >= 0, axes, fault, WRAP)
    elif totals is None:
        settle(out, base, low + each, is_own, is_hit, merged, inner, empty, MERGE)
    else:
        tl.store(totals + (part * slots + low + each), merged, is_own)
        if MARKED:
            tl.store(marks + (part * slots + low + each), is_hit, is_own)


@triton.jit
def finish(
    out: Block, base: Block, totals: Block, marks: Block, tables: Block, slots: Block, inner: Block,
    neutral: Block, empty: Block, COMBINE: Const, MERGE: Const, TABLES: Const, SLOTS: Const,
) -> None:  # fmt: skip
    """Combine the programs' tables into the output."""
    slot = (program(slots) * SLOTS + tl.arange(0, SLOTS))[None, :]
    parts = tl.full((TABLES, SLOTS), neutral, neutral.dtype)
    hits = tl.zeros((TABLES, SLOTS), tl.int32)
    for start in range(0, tables, TABLES):
        table = start + tl.arange(0, TABLES)[:, None]
        mask = (table < tables) & (slot < slots)
        parts = COMBINE(parts, tl.load(totals + table * slots + slot, mask, neutral))
        hits |= 1 if marks is None else tl.load(marks + table * slots + slot, mask, 0).to(tl.int32)
    total = tl.reduce(parts, 0, unwrapped(COMBINE), keep_dims=True)
    is_hit = tl.max(hits, 0, keep_dims=True) > 0
    settle(out, base, slot, slot < slots, is_hit, total, inner, empty, MERGE)
