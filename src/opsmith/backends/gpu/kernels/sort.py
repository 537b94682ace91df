"""One digit of a radix sort. Counts are laid out by row, then digit, then part of the row."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.language import Block, Const, program


@triton.jit
def count(
    keys: Block, counts: Block, n: Block, parts: Block, shift: Block, bins: Block, mask: Block,
    BITS: Const, THREADS: Const, ITEMS: Const,
) -> None:  # fmt: skip
    row, part = program(n) // parts, program(n) % parts
    i = part * (THREADS * ITEMS) + tl.arange(0, THREADS * ITEMS)
    own = tl.load(keys + row * n + i, i < n)
    digits = tl.arange(0, 1 << BITS)
    table = ptx.allocate(4 << BITS)
    ptx.store(table + 4 * digits, digits * 0, True)
    tl.debug_barrier()
    ptx.increment(table + 4 * (own >> shift & mask).to(tl.int32), i < n)
    tl.debug_barrier()
    found = ptx.load(table + 4 * digits, tl.int32)
    tl.store(counts + (row * bins + digits) * parts + part, found, digits < bins)


@triton.jit
def exchange(room: Block, items: Block, slots: Block, THREADS: Const) -> Block:
    """Move each thread's items to their slots in the tile, and read the tile back in order."""
    SIZE: Const = items[0].dtype.primitive_bitwidth // 8
    tl.debug_barrier()
    for j in tl.static_range(len(items)):
        ptx.store(room + SIZE * slots[j], items[j], True)
    tl.debug_barrier()
    moved: Block = ()
    for j in tl.static_range(len(items)):
        moved += (ptx.load(room + SIZE * (j * THREADS + tl.arange(0, THREADS)), items[0].dtype),)
    return moved


@triton.jit
def place(
    keys: Block, positions: Block, totals: Block, out_keys: Block, out_positions: Block, n: Block,
    parts: Block, shift: Block, bins: Block, mask: Block, BITS: Const, THREADS: Const,
    ITEMS: Const,
) -> None:  # fmt: skip
    """Rank a part's keys by their digit, stably, and write them in runs of equal digits.

    `totals` has each digit's running count over the parts; a row with one part needs none.
    """
    BINS: Const = 1 << BITS
    WARPS: Const = THREADS // 32
    KEY: Const = tl.int64 if keys.dtype.element_ty == tl.int64 else tl.int32
    row, part = program(n) // parts, program(n) % parts
    thread, digits = tl.arange(0, THREADS), tl.arange(0, BINS)
    lane, warp = thread % 32, thread // 32
    first = part * (THREADS * ITEMS) + warp * (32 * ITEMS) + lane
    own: Block = ()
    for j in tl.static_range(ITEMS):
        # Past the end, all-ones keys have the last digit and so sort last.
        own += (tl.load(keys + (row * n + first) + 32 * j, 32 * j < n - first, -1).to(KEY),)
    if totals is not None:
        line = totals + (row * bins + digits) * parts
        earlier = tl.load(line + part - 1, (digits < bins) & (part > 0), 0)
        overall = tl.load(line + parts - 1, digits < bins, 0)

    room = ptx.allocate(max(4 * WARPS * BINS, 8 * THREADS * ITEMS))
    shifts = ptx.allocate(8 * BINS)
    for j in tl.static_range(BINS // 32):
        ptx.store(room + 4 * (warp * BINS + 32 * j + lane), lane * 0, True)
    ranks: Block = ()
    for j in tl.static_range(ITEMS):
        digit = (own[j] >> shift & mask).to(tl.int32)
        same = ptx.peers(digit, BITS)
        before = ptx.count_bits(same & ((1 << lane) - 1))
        counter = room + 4 * (warp * BINS + digit)
        ptx.sync_warp()
        seen = ptx.load(counter, tl.int32)
        ptx.sync_warp()
        ptx.store(counter, seen + ptx.count_bits(same), before == 0)
        ranks += ((counter - room) * 1024 + seen + before,)  # one register for both
    tl.debug_barrier()

    # Turn each warp's count of a digit into the slot where its first such key goes.
    by_warp: Block = ()
    in_part = digits * 0
    for w in tl.static_range(WARPS):
        by_warp += (in_part,)
        in_part += ptx.load(room + 4 * (w * BINS + digits), tl.int32)
    start = tl.cumsum(in_part, 0) - in_part
    for w in tl.static_range(WARPS):
        ptx.store(room + 4 * (w * BINS + digits), start + by_warp[w], True)
    if totals is not None:
        goal = tl.cumsum(overall, 0) - overall + earlier
        ptx.store(shifts + 8 * digits, (goal - start).to(n.dtype), True)
    tl.debug_barrier()
    slots: Block = ()
    for j in tl.static_range(ITEMS):
        slots += ((ranks[j] & 4095) + ptx.load(room + (ranks[j] >> 12) * 4, tl.int32),)
    origins: Block = ()
    for j in tl.static_range(ITEMS):
        origin = tl.load(positions + (row * n + first) + 32 * j, (32 * j < n - first) & (shift > 0))
        origins += (tl.where(shift > 0, origin, first + 32 * j),)

    own = exchange(room, own, slots, THREADS)
    origins = exchange(room, origins, slots, THREADS)
    for j in tl.static_range(ITEMS):
        slot = j * THREADS + thread
        is_real = part * (THREADS * ITEMS) + slot < n
        if totals is not None:
            slot += ptx.load(shifts + 8 * (own[j] >> shift & mask).to(tl.int32), n.dtype)
        tl.store(out_keys + (row * n + slot), own[j], is_real)
        tl.store(out_positions + (row * n + slot), origins[j], is_real)
