"""Scatters that need no sort: tiny ones, those into few places, and those that overwrite."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import check, resolve
from opsmith.backends.gpu.kernels.rows import pointers_to, read, tile_of, write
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
def search(
    out: Block, base: Block, updates: Block, index: Block, index_step: Block, axes: Block,
    fault: Block, count: Block, inner: Block, neutral: Block, empty: Block, COMBINE: Const,
    MERGE: Const, WRAP: Const, BY_POINT: Const, POINTS: Const, ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """One launch: a program owns a place and looks through all the points for it.

    BY_POINT, it takes the place of one point, and owns it unless an earlier point has it too.
    """
    number, columns = tile_of(program(count), inner, COLUMNS)
    place, wanted = number, columns < inner
    if BY_POINT:
        place = resolve(index + number * index_step, number < count, axes, WRAP)[0]
    # The first and the last point at this place; a bad point shows as a first one of -1.
    firsts, lasts = tl.full((POINTS,), count, count.dtype), tl.full((POINTS,), -1, count.dtype)
    for start in range(0, count, POINTS):
        j = start + tl.arange(0, POINTS)
        found, inside, is_bad = resolve(index + j * index_step, j < count, axes, WRAP)
        is_mine = inside & (found == place)
        firsts = tl.minimum(firsts, tl.where(is_bad, -1, tl.where(is_mine, j, count)))
        lasts = tl.where(is_mine, j, lasts)
    first, last = tl.min(firsts), tl.max(lasts)

    if first < 0:
        # Every program sees the bad point, so none writes anything.
        if tl.program_id(0) == 0:
            for again in range(0, count, POINTS):
                each = again + tl.arange(0, POINTS)
                bad = resolve(index + each * index_step, each < count, axes, WRAP)[2]
                check(index + each * index_step, bad, axes, fault, WRAP)
    elif first == number if BY_POINT else first < count:
        if COMBINE is None:
            row = tl.load(pointers_to(updates, last, columns), wanted)
            tl.store(pointers_to(out, place, columns), row, wanted)
        else:
            total = COMBINE(read(updates, first, columns, wanted, neutral), neutral)
            if last > first:
                total = COMBINE(total, combine_later(
                    updates, index, index_step, axes, place, first, last, columns, wanted, neutral,
                    COMBINE, WRAP, POINTS, ROWS,
                ))  # fmt: skip
            write(out, base, place, columns, wanted, total, MERGE)
    elif empty is not None:
        kept = empty if base is None else tl.load(pointers_to(base, place, columns), wanted)
        store(pointers_to(out, place, columns), kept, wanted)


@triton.jit
def combine_later(
    updates: Block, index: Block, index_step: Block, axes: Block, place: Block, first: Block,
    last: Block, columns: Block, wanted: Block, neutral: Block, COMBINE: Const, WRAP: Const,
    POINTS: Const, ROWS: Const,
) -> Block:  # fmt: skip
    """Combine the updates at a place that come after its first, listing them a tile at a time."""
    listed = ptx.allocate(4 * (POINTS + ROWS))
    totals = tl.full((ROWS, columns.shape[1]), neutral, neutral.dtype)
    for start in range(first // POINTS * POINTS, last + 1, POINTS):
        j = start + tl.arange(0, POINTS)
        found, inside, _ = resolve(index + j * index_step, j <= last, axes, WRAP)
        is_mine = inside & (found == place) & (j > first)
        tally = tl.cumsum(is_mine.to(tl.int32), 0)
        tl.debug_barrier()
        ptx.store(listed + 4 * (tally - 1), j.to(tl.int32), is_mine)
        tl.debug_barrier()
        length = tl.max(tally)
        for done in range(0, length, ROWS):
            slots = done + tl.arange(0, ROWS)[:, None]
            rows, mask = (
                ptx.load(listed + 4 * slots, tl.int32).to(first.dtype),
                wanted & (slots < length),
            )
            totals = COMBINE(
                totals, tl.where(mask, read(updates, rows, columns, mask, neutral), neutral)
            )
    return tl.reduce(totals, 0, unwrapped(COMBINE), keep_dims=True)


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


@triton.jit
def raise_keys(
    table: Block, updates: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    items: Block, inner: Block, key_constants: Block, KEY: Const, WRAP: Const, BLOCK: Const,
) -> None:  # fmt: skip
    """Keep the highest key of each slot."""
    item = program(items) * BLOCK + tl.arange(0, BLOCK)
    j = divide(item, inner)
    column, points = item - j * inner[0], index + j * index_step
    place, inside, is_bad = resolve(points, item < items, axes, WRAP)
    bits = tl.load(pointers_to(updates, j, column), item < items).to(key_constants[0].dtype)
    keys, slots = KEY(bits, *key_constants), table + (place * inner[0] + column)
    # Most keys already lose. Looking first spares a busy slot a long queue of atomics.
    wins = inside & (keys > tl.load(slots, inside, cache_modifier=".cg"))
    tl.atomic_max(slots, keys, wins, sem="relaxed")
    check(points, is_bad, axes, fault, WRAP)


@triton.jit
def overwrite(
    out: Block, updates: Block, keys: Block, order: Block, owners: Block, count: Block,
    places: Block, inner: Block, ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """Copy each place's last update: its owner, or else the end of its run of sorted keys."""
    block, columns = tile_of(program(count), inner, COLUMNS)
    j = (block * ROWS + tl.arange(0, ROWS))[:, None]
    key = tl.load(keys + j, j < count, places)
    if owners is None:
        wins = (key != tl.load(keys + j + 1, j + 1 < count, places)) & (key < places)
        row = tl.load(
            pointers_to(updates, tl.load(order + j, j < count), columns), wins & (columns < inner)
        )
    else:
        wins = tl.load(owners + key, key < places, -1) == j
        row = tl.load(pointers_to(updates, j, columns), (j < count) & (columns < inner))
    tl.store(pointers_to(out, key, columns), row, wins & (columns < inner))
