"""Scatters of narrow rows into many places, in two launches and with no sort.

The output is dealt to 2**bits buckets in groups of neighbours, and numbered within its bucket by
slot. `deal` orders each chunk of the updates by bucket. A program of the second launch then reads
one bucket's share of every chunk: `collect` here, or `overwrite.keep_last`. Timing decides the
order within a share, which neither lets show.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels import cells
from opsmith.backends.gpu.kernels.coordinates import check, last_alike, resolve, scrambled
from opsmith.backends.gpu.kernels.rows import item_at, read, row_and_column, settle
from opsmith.backends.gpu.language import Block, Const, as_integer, program

MOST_PROBES = tl.constexpr(64)


@triton.jit
def bucket_and_slot(key: Block, bits: Block, GROUP_BITS: Const) -> Block:
    """Each round of groups starts at a scrambled bucket, to spread out evenly spaced places."""
    round = key >> GROUP_BITS >> bits
    bucket = (key >> GROUP_BITS) + scrambled(round) & (1 << bits) - 1
    return bucket, round << GROUP_BITS | key & (1 << GROUP_BITS) - 1


@triton.jit
def key_of(bucket: Block, slot: Block, bits: Block, GROUP_BITS: Const) -> Block:
    round = slot >> GROUP_BITS
    group = round << bits | bucket - scrambled(round) & (1 << bits) - 1
    return group << GROUP_BITS | slot & (1 << GROUP_BITS) - 1


@triton.jit
def tally(tallies: Block, own: Block, live: Block, BUCKETS: Const) -> Block:
    """How many live items each bucket has."""
    each = tallies + 4 * tl.arange(0, BUCKETS)
    ptx.store(each, each * 0, True)
    tl.debug_barrier()
    ptx.increment(own, live)
    tl.debug_barrier()
    return ptx.load(each, tl.int32)


@triton.jit
def sum_repeats(room: Block, key: Block, x: Block, live: Block) -> Block:
    """Nearly all items with one key become one item. Gives the new values, and which are live."""
    CHUNK: Const = x.shape[0]
    local, digits = tl.arange(0, CHUNK), cells.digits_for(tl.full((), CHUNK, tl.int32))
    last = last_alike(key, live, local, room)
    tl.debug_barrier()
    cells.clear(room + 4 * local, CHUNK, cells.planes(x.dtype))
    tl.debug_barrier()
    cells.note(room + 4 * last, x, live)
    tl.debug_barrier()
    cells.add(room + 4 * last, x, live, digits, CHUNK)
    tl.debug_barrier()
    return cells.total(room + 4 * local, digits, x.dtype, CHUNK)


@triton.jit
def deal(
    slots: Block, terms: Block, shares: Block, updates: Block, index: Block, index_step: Block,
    axes: Block, fault: Block, items: Block, inner: Block, bits: Block, neutral: Block,
    SUMS: Const, WRAP: Const, GROUP_BITS: Const, CHUNK: Const, BUCKETS: Const,
) -> None:  # fmt: skip
    """A word of `shares` has a bucket's start in the chunk, and in its high half the length.

    Unless it SUMS, order matters, so a slot goes as slot * CHUNK + the item's place in the chunk.
    Without `terms` the items are whole rows, which stay where they are.
    """
    local, buckets = tl.arange(0, CHUNK), tl.arange(0, BUCKETS)
    item = program(items) * CHUNK + local
    j, column = row_and_column(item, inner)
    place, live, is_bad = resolve(index + j * index_step, item < items, axes, WRAP)
    x = local if terms is None else read(updates, j, column, item < items, neutral)
    check(index + j * index_step, is_bad, axes, fault, WRAP)
    room = ptx.allocate_large(4 * cells.planes(x.dtype) * CHUNK)
    tallies = ptx.allocate(4 * BUCKETS)
    key, bits = item_at(place, column, inner).to(tl.int32), bits.to(tl.int32)
    bucket, slot = bucket_and_slot(key, bits, GROUP_BITS)
    own = tallies + 4 * bucket
    lengths = tally(tallies, own, live, BUCKETS)
    if tl.max(lengths) > (2 * CHUNK >> bits) + CHUNK // 128:
        # A busy place would hold up its bucket.
        if SUMS:
            x, live = sum_repeats(room, key, x, live)
        else:
            live &= last_alike(key, live, local, room) == local
        lengths = tally(tallies, own, live, BUCKETS)
    starts, used = tl.cumsum(lengths, 0) - lengths, tl.sum(lengths)
    ptx.store(tallies + 4 * buckets, starts, True)
    own_shares = shares + (program(items) << bits)
    tl.store(own_shares + buckets, starts + (lengths << 16), buckets >> bits == 0)
    tl.debug_barrier()

    rank = ptx.fetch_add(own, local * 0 + 1, live)
    SIZE: Const = x.dtype.primitive_bitwidth // 8
    ptx.store(room + 4 * rank, slot if SUMS else slot * CHUNK + local, live)
    if terms is not None:
        ptx.store(room + 4 * CHUNK + SIZE * rank, as_integer(x), live)
    tl.debug_barrier()
    tl.store(slots + item, ptx.load(room + 4 * local, tl.int32), local < used)
    if terms is not None:
        term = ptx.load(room + 4 * CHUNK + SIZE * local, as_integer(x).dtype)
        tl.store(terms + item, term.to(x.dtype, bitcast=True), local < used)


@triton.jit
def shares_from(
    shares: Block, bits: Block, chunk: Block, teams: Block, chunks: Block, BATCH: Const
) -> Block:
    words: Block = ()
    for b in tl.static_range(BATCH):
        own = chunk + b * teams
        words += (tl.load(shares + (own << bits), own < chunks, 0),)
    return words


@triton.jit
def visit_bucket(
    VISIT: Const, context: Block, bucket: Block, slots: Block, terms: Block, shares: Block,
    chunks: Block, bits: Block, lane_bits: Block, CHUNK: Const, THREADS: Const, BATCH: Const,
    STEPS: Const,
) -> Block:  # fmt: skip
    """Call `VISIT(start of chunk, slot, term, live, *context)` for what was dealt to a bucket.

    Gives the number of items, or -1 if a visit failed. A team of 2**lane_bits lanes takes BATCH
    shares at a time. STEPS loads a lane nearly always cover a share, so it waits for memory once.
    """
    tl.debug_barrier()
    thread, teams = tl.arange(0, THREADS), THREADS >> lane_bits
    team, lane = thread >> lane_bits, (thread & (1 << lane_bits) - 1).to(tl.int32)
    lanes, seen, failed = (1 << lane_bits).to(tl.int32), thread * 0, thread < 0
    words = shares_from(shares + bucket, bits, team, teams, chunks, BATCH)
    for first in range(0, chunks, teams * BATCH):
        following = shares_from(
            shares + bucket, bits, first + teams * BATCH + team, teams, chunks, BATCH
        )
        i, longest = lane, thread * 0
        for b in tl.static_range(BATCH):
            longest, seen = tl.maximum(longest, words[b] >> 16), seen + (words[b] >> 16)
        while ptx.any_in_warp(i < longest):
            batch: Block = ()
            for b in tl.static_range(BATCH):
                start = (first + b * teams + team) * CHUNK
                for step in tl.static_range(STEPS):
                    live = i + step * lanes < words[b] >> 16
                    at = start + (words[b] & 0xFFFF) + i + step * lanes
                    slot = tl.load(slots + at, live, 0).to(tl.int32)
                    term = slot if terms is None else tl.load(terms + at, live)
                    batch += ((start, slot, term, live),)
            for entry in tl.static_range(len(batch)):
                failed |= VISIT(*batch[entry], *context)
            i += STEPS * lanes
        words = following
    tl.debug_barrier()
    # A sum of 64 bits counts the items in its low half, and the failures in its high.
    counts = tl.sum(tl.where(lane == 0, seen, 0) + (failed.to(tl.int64) << 32))
    return tl.where(counts >> 32 == 0, counts, -1).to(tl.int32)


@triton.jit
def cell_of(slot: Block, live: Block, owners: Block, low: Block, span: Block, bits: Block) -> Block:
    """Of the `span` slots from `low`: their cells, which slots those are, and which found none.

    With `bits` they are hashed into 2**bits cells. An aligned stretch that long never collides.
    """
    cell, is_lost = (slot - low).to(tl.int32), live & ~live
    live &= (cell >= 0) & (cell < span)
    if bits is not None:
        step, last = scrambled(slot >> bits), (1 << bits) - 1
        cell, is_lost, probes = slot + step & last, live, 0
        while ptx.any_in_warp(is_lost) & (probes < MOST_PROBES):
            owner = ptx.claim(owners + 4 * cell, slot + 1, is_lost)
            is_lost &= (owner != 0) & (owner != slot + 1)
            cell, probes = tl.where(is_lost, cell + (step >> 3 | 1) & last, cell), probes + 1
    return cell, live, is_lost


@triton.jit
def add_term(
    _start: Block, slot: Block, x: Block, live: Block, room: Block, owners: Block, low: Block,
    span: Block, digits: Block, CELLS: Const, HASHED: Const,
) -> Block:  # fmt: skip
    """Until the `digits` are known, only note its size."""
    is_lost = live & ~live
    if HASHED:
        slot, live, is_lost = cell_of(slot, live, owners, low, span, CELLS.bit_length() - 1)
    if digits == 0:
        cells.note(room + 4 * slot, x, live)
    else:
        cells.add(room + 4 * slot, x, live, digits, CELLS)
    return is_lost


@triton.jit
def collect(
    out: Block, base: Block, slots: Block, terms: Block, shares: Block, size: Block, inner: Block,
    chunks: Block, bits: Block, width: Block, lane_bits: Block, neutral: Block, empty: Block,
    MERGE: Const, GROUP_BITS: Const, CHUNK: Const, CELLS: Const, HASHED: Const, THREADS: Const,
    BATCH: Const, STEPS: Const,
) -> None:  # fmt: skip
    """Sum a bucket of `width` slots.

    If the slots are more than the cells they are HASHED. Should the cells run out, the bucket is
    summed in halves, then quarters and so on.
    """
    PLANES: Const = cells.planes(neutral.dtype)
    ptx.declare_vote()
    room = ptx.allocate_large(4 * (PLANES + HASHED) * CELLS)
    owners, bucket = room + 4 * PLANES * CELLS, program(size)
    low, span = width * 0, width
    while low < width:
        tl.debug_barrier()
        for start in range(0, CELLS if HASHED else width, THREADS):
            own = room + 4 * (start + tl.arange(0, THREADS)).to(tl.int32)
            cells.clear(own, CELLS, PLANES + HASHED)
        found, digits = 0, 0
        for _ in range(2):
            if found >= 0:
                found = visit_bucket(
                    add_term, (room, owners, low, span, digits, CELLS, HASHED), bucket, slots,
                    terms, shares, chunks, bits, lane_bits, CHUNK, THREADS, BATCH, STEPS,
                )  # fmt: skip
                digits = cells.digits_for(found)
        if found < 0:
            span //= 2
        else:
            for start in range(0, CELLS if HASHED else width, 4 * THREADS):
                each = (start + tl.arange(0, 4 * THREADS)).to(tl.int32)
                total, is_hit = cells.total(room + 4 * each, digits, neutral.dtype, CELLS)
                number = ptx.load(owners + 4 * each, tl.int32) - 1 if HASHED else each
                key = key_of(bucket, number, bits, GROUP_BITS)
                is_own = is_hit if HASHED else (each < width) & (key < size)
                settle(out, base, key, is_own, is_hit, total + neutral, inner, empty, MERGE)
            low += span
