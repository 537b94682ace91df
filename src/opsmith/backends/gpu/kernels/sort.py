"""Stable sorts: of few points at once, and by radix, a digit at a time.

Counts are laid out by row, then digit, then part of the row.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import check, place_of
from opsmith.backends.gpu.language import Block, Const, compiled, program, unsigned_type
from opsmith.families.shared.combiners import maximum

LARGER = compiled(maximum)


@triton.jit
def zeroed_counts(BITS: Const) -> Block:
    table, digits = ptx.allocate(4 << BITS), tl.arange(0, 1 << BITS)
    ptx.store(table + 4 * digits, digits * 0, True)
    tl.debug_barrier()
    return table


@triton.jit
def histogram(
    keys: Block, start: Block, stop: Block, shift: Block, mask: Block, BITS: Const, BLOCK: Const
) -> Block:
    """How many of the keys from `start` to `stop` have each digit."""
    table = zeroed_counts(BITS)
    for done in range(start, stop, BLOCK):
        i = done + tl.arange(0, BLOCK)
        digit = (tl.load(keys + i, i < stop) >> shift & mask).to(tl.int32)
        ptx.increment(table + 4 * digit, i < stop)
    tl.debug_barrier()
    return ptx.load(table + 4 * tl.arange(0, 1 << BITS), tl.int32)


@triton.jit
def note_disorder(keys: Block, start: Block, n: Block, disorder: Block, BLOCK: Const) -> Block:
    i = start + tl.arange(0, BLOCK)
    DIGITS: Const = unsigned_type(keys.dtype.element_ty.primitive_bitwidth)
    own, following = tl.load(keys + i, i + 1 < n, 0), tl.load(keys + i + 1, i + 1 < n, 0)
    falls = own.to(DIGITS) > following.to(DIGITS)
    found = tl.max(falls.to(tl.int32)) > 0
    tl.store(disorder, 1, found)
    return found


@triton.jit
def count(
    keys: Block, counts: Block, n: Block, parts: Block, shift: Block, bins: Block, mask: Block,
    disorder: Block, BITS: Const, THREADS: Const, ITEMS: Const,
) -> None:  # fmt: skip
    """The first pass sets the word `disorder` unless the keys are in order already."""
    TILE: Const = THREADS * ITEMS
    row, part = program(n) // parts, program(n) % parts
    keys, start = keys + row * n, part * TILE
    if disorder is not None:
        if shift == 0:
            # A first look at a few keys nearly always settles it.
            if not note_disorder(keys, start, n, disorder, THREADS):
                note_disorder(keys, start, n, disorder, TILE)
        elif tl.load(disorder) == 0:
            return
    found = histogram(keys, start, tl.minimum(start + TILE, n), shift, mask, BITS, TILE)
    digits = tl.arange(0, 1 << BITS)
    tl.store(counts + (row * bins + digits) * parts + part, found, digits < bins)


@triton.jit
def read_tile(room: Block, like: Block, local: Block) -> Block:
    SIZE: Const = like[0].dtype.primitive_bitwidth // 8
    items: Block = ()
    for j in tl.static_range(len(like)):
        items += (ptx.load(room + SIZE * local + SIZE * 32 * j, like[0].dtype),)
    return items


@triton.jit
def write_tile(room: Block, items: Block, slots: Block) -> None:
    SIZE: Const = items[0].dtype.primitive_bitwidth // 8
    tl.debug_barrier()
    for j in tl.static_range(len(items)):
        ptx.store(room + SIZE * slots[j], items[j], True)
    tl.debug_barrier()


@triton.jit
def exchange(room: Block, items: Block, slots: Block, local: Block) -> Block:
    """Move each thread's items to their slots in the tile, and read the tile back in order."""
    write_tile(room, items, slots)
    return read_tile(room, items, local)


@triton.jit
def rank_in_warp(room: Block, counter: Block, lane: Block) -> Block:
    """Count a key. Gives its counter's number and, in the low half, the count before it."""
    ptx.sync_warp()
    seen = ptx.load(room + 4 * counter, tl.int32)
    ptx.sync_warp()
    ptx.increment(room + 4 * counter, True)
    ptx.sync_warp()
    # Most lanes have a counter to themselves, and matching is quick if those all look alike.
    is_shared = ptx.load(room + 4 * counter, tl.int32) > seen + 1
    same = tl.where(is_shared, ptx.match(tl.where(is_shared, counter, -1)), 0)
    return (counter << 16) + seen + ptx.count_bits(same & (1 << lane) - 1)


@triton.jit
def rank_digits(
    room: Block, keys: Block, shift: Block, mask: Block, BITS: Const, THREADS: Const
) -> Block:
    """Each key's slot in a stable order by digit; and each digit's first slot and count.

    A warp holds a stretch of the keys, 32 at a time. `room` has 4 bytes per warp and digit.
    """
    BINS: Const = 1 << BITS
    WARPS: Const = THREADS // 32
    lane, warp = tl.arange(0, THREADS) % 32, tl.arange(0, THREADS) // 32
    for first in range(0, BINS, 32):
        ptx.store(room + 4 * (warp * BINS + first + lane), lane * 0, True)
    ranks: Block = ()
    for j in tl.static_range(len(keys)):
        ranks += (rank_in_warp(room, warp * BINS + (keys[j] >> shift & mask).to(tl.int32), lane),)
    tl.debug_barrier()

    # Turn each warp's count of a digit into the slot where its first such key goes.
    digits = tl.arange(0, BINS)
    by_warp: Block = ()
    found = digits * 0
    for w in tl.static_range(WARPS):
        by_warp += (ptx.load(room + 4 * (w * BINS + digits), tl.int32),)
        found += by_warp[w]
    start = tl.cumsum(found, 0) - found
    slot = start
    tl.debug_barrier()  # with fewer digits than threads, several threads read each count
    for w in tl.static_range(WARPS):
        counter = room + 4 * (w * BINS + digits)
        # With many digits, keeping the counts would spill registers.
        own = ptx.load(counter, tl.int32) if max(512, THREADS) <= BINS else by_warp[w]
        ptx.store(counter, slot, True)
        slot += own
    tl.debug_barrier()
    slots = [(rank & 0xFFFF) + ptx.load(room + 4 * (rank >> 16), tl.int32) for rank in ranks]
    return slots, start, found


@triton.jit
def warp_order(THREADS: Const, ITEMS: Const) -> Block:
    """The place in a tile of each thread's first item. Its others follow 32 apart."""
    return tl.arange(0, THREADS) // 32 * (32 * ITEMS) + tl.arange(0, THREADS) % 32


@triton.jit
def sort_tile(room: Block, keys: Block, items: Block, bits: Block, BITS: Const) -> Block:
    """Order keys and their items, held in `warp_order`, by `bits` bits. Items stay in `room`."""
    THREADS: Const = keys[0].shape[0]
    local = warp_order(THREADS, len(keys))
    for shift in range(0, bits, BITS):
        tl.debug_barrier()
        slots = rank_digits(room, keys, shift, (1 << BITS) - 1, BITS, THREADS)[0]
        keys, items = exchange(room, keys, slots, local), exchange(room, items, slots, local)
    return keys, items


@triton.jit
def place(
    keys: Block, positions: Block, totals: Block, out_keys: Block, out_positions: Block, n: Block,
    parts: Block, shift: Block, bins: Block, mask: Block, disorder: Block, original: Block,
    is_last: Block, carried: Block, BITS: Const, THREADS: Const, ITEMS: Const,
) -> None:  # fmt: skip
    """Order a part's keys by their digit, and write them in runs of equal digits.

    `totals` has each digit's running count over the parts; in a short row, each program counts.
    Keys that were in order are only copied, from `original`, in the last pass.
    """
    KEY: Const = tl.int64 if keys.dtype.element_ty == tl.int64 else tl.int32
    row, part = program(n) // parts, program(n) % parts
    local, digits = warp_order(THREADS, ITEMS), tl.arange(0, 1 << BITS)
    first = part * (THREADS * ITEMS) + local
    if disorder is not None:
        if tl.load(disorder) == 0:
            if is_last != 0:
                i = part * (THREADS * ITEMS) + tl.arange(0, THREADS * ITEMS)
                tl.store(out_keys + row * n + i, tl.load(original + row * n + i, i < n), i < n)
                origin = i if carried is None else tl.load(carried + row * n + i, i < n)
                tl.store(out_positions + row * n + i, origin, i < n)
            return
    own: Block = ()
    for j in tl.static_range(ITEMS):
        # Past the end, all-ones keys have the last digit and so sort last.
        own += (tl.load(keys + (row * n + first) + 32 * j, 32 * j < n - first, -1).to(KEY),)
    if totals is not None:
        line = totals + (row * bins + digits) * parts
        earlier = tl.load(line + part - 1, (digits < bins) & (part > 0), 0)
        overall = tl.load(line + parts - 1, digits < bins, 0)
    else:
        cut = part * (THREADS * ITEMS)
        earlier = histogram(keys + row * n, cut * 0, cut, shift, mask, BITS, 32 * THREADS)
        overall = earlier + histogram(keys + row * n, cut, n, shift, mask, BITS, 32 * THREADS)

    WIDEST: Const = max(KEY.primitive_bitwidth, n.dtype.primitive_bitwidth) // 8
    room = ptx.allocate(max(THREADS // 8 << BITS, WIDEST * THREADS * ITEMS))
    slots, start, _ = rank_digits(room, own, shift, mask, BITS, THREADS)
    SIZE: Const = n.dtype.primitive_bitwidth // 8
    shifts = ptx.allocate(SIZE << BITS)
    goal = tl.cumsum(overall, 0) - overall + earlier
    ptx.store(shifts + SIZE * digits, (goal - start).to(n.dtype), True)
    own = exchange(room, own, slots, local)
    origins: Block = ()
    is_given = (shift > 0) | (carried is not None)
    for j in tl.static_range(ITEMS):
        origin = tl.load(positions + (row * n + first) + 32 * j, (32 * j < n - first) & is_given)
        origins += (tl.where(is_given, origin, first + 32 * j),)
    origins = exchange(room, origins, slots, local)
    for j in tl.static_range(ITEMS):
        slot = row * n + local + 32 * j
        slot += ptx.load(shifts + SIZE * (own[j] >> shift & mask).to(tl.int32), n.dtype)
        tl.store(out_keys + slot, own[j], 32 * j < n - first)
        tl.store(out_positions + slot, origins[j], 32 * j < n - first)


@triton.jit
def place_by_counting(
    keys: Block, order: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    count: Block, places: Block, WRAP: Const, OWN: Const, THREADS: Const, BATCH: Const,
) -> None:  # fmt: skip
    """Locate and sort few points in one launch: each counts the points that come before it."""
    j = program(count) * OWN + tl.arange(0, OWN)
    place, inside, is_bad = place_of(index, index_step, j, count, axes, WRAP)
    key = tl.where(inside, place, places)
    rank = tl.zeros((THREADS, OWN), tl.int32)
    for start in range(0, count, BATCH * THREADS):
        others: Block = ()
        for b in tl.static_range(BATCH):
            i = start + b * THREADS + tl.arange(0, THREADS)
            other, is_real, _ = place_of(index, index_step, i, count, axes, WRAP)
            # A point of an earlier program wins a tie too.
            is_earlier = (i < program(count) * OWN).to(places.dtype)
            others += (tl.where(is_real, other, places) - is_earlier,)
        for b in tl.static_range(BATCH):
            rank += others[b][:, None] < key[None, :]
    ties = (key[:, None] == key[None, :]) & (j[:, None] < j[None, :])
    slot = tl.sum(rank, 0) + tl.sum(ties.to(tl.int32), 0)
    tl.store(keys + slot, key, j < count)
    tl.store(order + slot, j, j < count)
    check(index + j * index_step, is_bad, axes, fault, WRAP)
