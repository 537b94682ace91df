"""Scatters of narrow rows into many places, in two launches and with no sort.

The output is dealt to 2**bits buckets in groups of neighbours, and numbered within its bucket by
slot. `deal` orders each chunk of the updates by bucket. A program of the second launch then reads
one bucket's share of every chunk: `bucket_sums.collect` or `overwrite.keep_last`. Timing
decides the order within a share, which neither lets show.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels import ascending, cells
from opsmith.backends.gpu.kernels.coordinates import check, last_alike, scrambled
from opsmith.backends.gpu.kernels.rows import item_at, origin_of, pointers_to, read, row_and_column
from opsmith.backends.gpu.kernels.sort import read_tile, warp_order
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
def tally(tallies: Block, keys: Block, bits: Block, GROUP_BITS: Const, BUCKETS: Const) -> Block:
    """How many keys each bucket has. Negative ones are in none."""
    each = tallies + 4 * tl.arange(0, BUCKETS)
    ptx.store(each, each * 0, True)
    tl.debug_barrier()
    for i in tl.static_range(len(keys)):
        ptx.increment(tallies + 4 * bucket_and_slot(keys[i], bits, GROUP_BITS)[0], keys[i] >= 0)
    tl.debug_barrier()
    return ptx.load(each, tl.int32)


@triton.jit
def put_away(room: Block, keys: Block, terms: Block, local: Block, CHUNK: Const) -> None:
    """The rare paths work on shared memory, so that they take no registers from the usual one."""
    SIZE: Const = terms[0].dtype.primitive_bitwidth // 8
    for i in tl.static_range(len(keys)):
        ptx.store(room + 4 * local + 128 * i, keys[i], True)
        ptx.store(room + SIZE * local + (4 * CHUNK + SIZE * 32 * i), terms[i], True)
    tl.debug_barrier()


@triton.jit(noinline=True)
def merge_repeats(room: Block, neutral: Block, SUMS: Const, CHUNK: Const) -> None:
    """Of nearly all items with one key, only the last stays. If it SUMS, it gets their sum."""
    local, digits = tl.arange(0, CHUNK), cells.digits_for(tl.full((), CHUNK, tl.int32))
    terms = room + 4 * CHUNK + neutral.dtype.primitive_bitwidth // 8 * local
    key, words = ptx.load(room + 4 * local, tl.int32), ptx.load(terms, as_integer(neutral).dtype)
    last = last_alike(key, key >= 0, local, room)
    tl.debug_barrier()
    if SUMS:
        x = words.to(neutral.dtype, bitcast=True)
        cells.clear(room + 4 * local, CHUNK, cells.planes(x.dtype))
        tl.debug_barrier()
        cells.note(room + 4 * last, x, key >= 0)
        tl.debug_barrier()
        cells.add(room + 4 * last, x, key >= 0, digits, CHUNK)
        tl.debug_barrier()
        words = as_integer(cells.total(room + 4 * local, digits, x.dtype, CHUNK)[0])
        tl.debug_barrier()
    ptx.store(room + 4 * local, tl.where(last == local, key, -1), True)
    ptx.store(terms, words, True)
    tl.debug_barrier()


@triton.jit
def deal(
    slots: Block, terms: Block, shares: Block, updates: Block, index: Block, index_step: Block,
    axes: Block, fault: Block, items: Block, inner: Block, bits: Block, ahead: Block,
    out: Block, carries: Block, neutral: Block, MERGE: Const, SUMS: Const, WRAP: Const,
    GROUP_BITS: Const, CHUNK: Const, CHUNKS: Const, BUCKETS: Const, THREADS: Const,
) -> None:  # fmt: skip
    """A word of `shares` has a bucket's start in the chunk, and in its high half the length.

    Unless it SUMS, order matters, so a slot goes as slot * CHUNK + the item's place in the chunk.
    Without `terms` the items are whole rows, which stay where they are. With `carries`, an
    ascending chunk goes straight to `out`.
    """
    ITEMS: Const = CHUNK // THREADS
    SIZE: Const = neutral.dtype.primitive_bitwidth // 8
    first, local = program(items) * CHUNK, warp_order(THREADS, ITEMS)
    bad_point = tl.full((THREADS,), -1, items.dtype)
    keys: Block = ()
    words: Block = ()
    for i in tl.static_range(ITEMS):
        j, column, place, live, is_bad = origin_of(
            index, index_step, first + local + 32 * i, items, inner, axes, WRAP
        )
        x = local * 0 if terms is None else read(updates, j, column, None, neutral)
        keys += (tl.where(live, item_at(place, column, inner).to(tl.int32), -1),)
        words, bad_point = words + (as_integer(x),), tl.where(is_bad, j, bad_point)
    if ahead is not None:  # memory would idle while the items are dealt
        later = first + ahead + tl.arange(0, CHUNK // 8) * 8
        row, column = row_and_column(later, inner)
        ptx.prefetch(index + row * index_step, later < items)
        if terms is not None:
            ptx.prefetch(pointers_to(updates, row, column), later < items)
    check(index + bad_point * index_step, bad_point >= 0, axes, fault, WRAP)
    room = ptx.allocate_large(4 * cells.planes(neutral.dtype) * CHUNK)
    tallies, bits = ptx.allocate(4 * BUCKETS + 4), bits.to(tl.int32)
    buckets = tl.arange(0, BUCKETS)
    own_shares = shares + (program(items) << bits) + buckets
    lengths = tally(tallies, keys, bits, GROUP_BITS, BUCKETS)
    is_busy = tl.max(lengths) > (2 * CHUNK >> bits) + max(32, CHUNK // 128)
    may_ascend = False if carries is None else ascending.may_ascend(keys)
    if is_busy | may_ascend:
        put_away(room, keys, words, ptx.anew(local), CHUNK)
        if carries is not None:
            if may_ascend:
                points = index, index_step, items, axes
                if ascending.add_chunk(
                    out, carries, points, room, neutral, MERGE, WRAP, CHUNK, CHUNKS
                ):
                    tl.store(own_shares, 0, buckets >> bits == 0)
                    return
        if is_busy:  # a busy place would hold up its bucket
            merge_repeats(room, neutral, SUMS, CHUNK)
        lanes = ptx.anew(local)
        keys, words = read_tile(room, keys, lanes), read_tile(room + 4 * CHUNK, words, lanes)
        lengths = tally(tallies, keys, bits, GROUP_BITS, BUCKETS)
    if carries is not None:
        tl.store(carries[0] + tl.program_id(0), ascending.DEALT)
    ends = tl.cumsum(lengths, 0)
    ptx.store(tallies + 4 * buckets, ends - lengths, True)
    ptx.store(tallies + 4 * buckets + 4, ends, buckets == BUCKETS - 1)
    tl.store(own_shares, ends - lengths + (lengths << 16), buckets >> bits == 0)
    tl.debug_barrier()

    ranks: Block = ()
    for i in tl.static_range(ITEMS):
        bucket, _ = bucket_and_slot(keys[i], bits, GROUP_BITS)
        ranks += (ptx.fetch_add(tallies + 4 * bucket, local * 0 + 1, keys[i] >= 0),)
    for i in tl.static_range(ITEMS):
        slot, live = bucket_and_slot(keys[i], bits, GROUP_BITS)[1], keys[i] >= 0
        ptx.store(room + 4 * ranks[i], slot if SUMS else slot * CHUNK + local + 32 * i, live)
        if terms is not None:
            ptx.store(room + 4 * CHUNK + SIZE * ranks[i], words[i], live)
    tl.debug_barrier()
    left = ptx.load(tallies + 4 * BUCKETS, tl.int32) - local
    keys = read_tile(room, keys, local)
    if terms is not None:
        words = read_tile(room + 4 * CHUNK, words, local)
    for i in tl.static_range(ITEMS):
        tl.store(slots + (first + local) + 32 * i, keys[i], 32 * i < left)
        if terms is not None:
            term = words[i].to(neutral.dtype, bitcast=True)
            tl.store(terms + (first + local) + 32 * i, term, 32 * i < left)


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
