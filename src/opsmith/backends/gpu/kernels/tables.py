"""Scatters into few places, through tables of accumulators in shared memory."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import check, resolve
from opsmith.backends.gpu.kernels.rows import pointers_to, read, write
from opsmith.backends.gpu.language import (
    Block,
    Const,
    as_integer,
    divide,
    program,
    store,
    unwrapped,
)


@triton.jit
def from_lane(x: Block, lane: Block) -> Block:
    bits = as_integer(x)
    moved = ptx.shuffle(bits.to(tl.int32), lane).to(bits.dtype)
    if bits.dtype == tl.int64:
        moved = moved & 0xFFFFFFFF | ptx.shuffle((bits >> 32).to(tl.int32), lane).to(tl.int64) << 32
    return moved.to(x.dtype, bitcast=True)


@triton.jit
def accumulate(
    totals: Block, marks: Block, updates: Block, index: Block, index_step: Block, axes: Block,
    fault: Block, items: Block, inner: Block, slots: Block, length: Block, neutral: Block,
    like: Block, COMBINE: Const, WRAP: Const, BITS: Const, THREADS: Const, BATCH: Const,
) -> None:  # fmt: skip
    """Each warp combines its items, in order, into a table of its own in shared memory.

    Items that meet in a warp combine with the dtype of `like`; tables have that of `neutral`.
    """
    SLOTS: Const = 1 << BITS
    WORD: Const = tl.int64 if neutral.dtype.primitive_bitwidth == 64 else tl.int32
    thread, each = tl.arange(0, THREADS), tl.arange(0, SLOTS)
    lane, warp = thread % 32, thread // 32
    tables = ptx.allocate(8 * SLOTS * THREADS // 32)
    hits = ptx.allocate(4 * SLOTS)
    for w in tl.static_range(THREADS // 32):
        ptx.store(
            tables + 8 * (w * SLOTS + each),
            as_integer(tl.full((SLOTS,), neutral, neutral.dtype)),
            True,
        )
    ptx.store(hits + 4 * each, each * 0, True)
    tl.debug_barrier()

    bad_item = tl.full((THREADS,), -1, items.dtype)
    first = program(items) * length
    for start in range(first, tl.minimum(first + length, items), THREADS * BATCH):
        batch: Block = ()
        for b in tl.static_range(BATCH):
            item = start + b * THREADS + thread
            j = divide(item, inner)
            column = item - j * inner[0]
            place, inside, is_bad = resolve(index + j * index_step, item < items, axes, WRAP)
            bad_item = tl.where(is_bad, j, bad_item)
            value = tl.where(
                inside, read(updates, j, column, item < items, like), neutral.to(like.dtype)
            )
            batch += ((tl.where(inside, place * inner[0] + column, 0).to(tl.int32), value, inside),)
        for b in tl.static_range(BATCH):
            slot, value, inside = batch[b]
            same = ptx.peers(slot, BITS)
            # Lanes with one slot form a list, which pointer jumping folds into its last lane.
            previous = ptx.highest_bit(same & ((1 << lane) - 1))
            for _ in tl.static_range(5):
                joined = COMBINE(from_lane(value, previous), value)
                value = tl.where(previous >= 0, joined, value)
                previous = tl.where(previous >= 0, ptx.shuffle(previous, previous), -1)
            address = tables + 8 * (warp * SLOTS + slot)
            total = ptx.load(address, WORD).to(neutral.dtype, bitcast=True)
            total = COMBINE(total, value.to(neutral.dtype))
            ptx.store(address, as_integer(total), ptx.highest_bit(same) == lane)
            ptx.sync_warp()
            if marks is not None:
                ptx.store(hits + 4 * slot, lane * 0 + 1, inside)
    tl.debug_barrier()

    merged = tl.full((SLOTS,), neutral, neutral.dtype)
    for w in tl.static_range(THREADS // 32):
        table = ptx.load(tables + 8 * (w * SLOTS + each), WORD)
        merged = COMBINE(merged, table.to(neutral.dtype, bitcast=True))
    tl.store(totals + program(items) * slots + each, merged, each < slots)
    if marks is not None:
        tl.store(
            marks + program(items) * slots + each, ptx.load(hits + 4 * each, tl.int32), each < slots
        )
    check(index + bad_item * index_step, bad_item >= 0, axes, fault, WRAP)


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
    is_hit, place, column = tl.max(hits, 0, keep_dims=True) > 0, slot // inner, slot % inner
    total = tl.reduce(parts, 0, unwrapped(COMBINE), keep_dims=True)
    write(out, base, place, column, is_hit & (slot < slots), total, MERGE)
    if empty is not None:
        missed = ~is_hit & (slot < slots)
        kept = empty if base is None else tl.load(pointers_to(base, place, column), missed)
        store(pointers_to(out, place, column), kept, missed)
