"""Sums of rows, in one or two launches where a whole sort would take a dozen.

`deal` orders each chunk of the points by bucket, as `buckets.deal` does, but in a way that timing
cannot change. `collect` piles up one bucket's points in shared memory, a tile at a time, sorts the
pile by place and adds each run to the output. With few points, `sift` needs no dealing: each
program looks through all of them for its bucket's.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.buckets import bucket_and_slot, key_of
from opsmith.backends.gpu.kernels.coordinates import check, has_bad_point, place_of, resolve
from opsmith.backends.gpu.kernels.pile_sums import add_runs, sum_stretches
from opsmith.backends.gpu.kernels.sort import (
    exchange,
    rank_digits,
    read_tile,
    sort_tile,
    warp_order,
    zeroed_counts,
)
from opsmith.backends.gpu.language import Block, Const, program

LEEWAY = tl.constexpr(16)  # by which a share exceeds twice the mean before it counts as busy
SIFTED = tl.constexpr(8)  # points that a thread has in flight


@triton.jit
def longest_share(keys: Block, bits: Block, BITS: Const) -> Block:
    table = zeroed_counts(BITS)
    for i in tl.static_range(len(keys)):
        ptx.increment(table + 4 * bucket_and_slot(keys[i], bits, 0)[0], keys[i] >= 0)
    tl.debug_barrier()
    return tl.max(ptx.load(table + 4 * tl.arange(0, 1 << BITS), tl.int32))


@triton.jit
def by_bucket(room: Block, keys: Block, bits: Block, BITS: Const) -> Block:
    """As `rank_digits`. Points without a place come after the last bucket."""
    buckets: Block = ()
    for i in tl.static_range(len(keys)):
        bucket, _ = bucket_and_slot(keys[i], bits, 0)
        buckets += (tl.where(keys[i] >= 0, bucket, 1 << BITS),)
    tl.debug_barrier()
    return rank_digits(room, buckets, 0, -1, BITS + 1, keys[0].shape[0])


@triton.jit
def deal(
    words: Block, shares: Block, sums: Block, updates: Block, index: Block, index_step: Block,
    axes: Block, fault: Block, count: Block, inner: Block, bits: Block, width: Block,
    neutral: Block, WRAP: Const, BITS: Const, CHUNK: Const, SUMS: Const, THREADS: Const,
    DIGIT_BITS: Const, PIECES: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """A word is slot * 2 * CHUNK, plus a row of the chunk or, from CHUNK on, of its `sums`."""
    ITEMS: Const = CHUNK // THREADS
    chunks = (count + CHUNK - 1) // CHUNK
    chunk, strip = program(count) % chunks, program(count) // chunks
    first, local = chunk * CHUNK, warp_order(THREADS, ITEMS)
    bits, width = bits.to(tl.int32), width.to(tl.int32)
    bad_point = tl.full((THREADS,), -1, count.dtype)
    keys: Block = ()
    rows: Block = ()
    for i in tl.static_range(ITEMS):
        j = first + local + 32 * i
        place, live, is_bad = place_of(index, index_step, j, count, axes, WRAP)
        bad_point = tl.where(is_bad, j, bad_point)
        keys, rows = keys + (tl.where(live, place.to(tl.int32), -1),), rows + (local + 32 * i,)
    room = ptx.allocate(max(THREADS // 4 << BITS, 8 * CHUNK))
    if longest_share(keys, bits, BITS) > (2 * CHUNK >> bits) + LEEWAY:
        # A busy place would hold up its bucket.
        keys, rows = sort_tile(room, keys, rows, bits + ptx.highest_bit(width) + 1, DIGIT_BITS)
        for i in tl.static_range(ITEMS):
            ptx.store(room + 4 * (CHUNK + local + 32 * i), keys[i], True)
        tl.debug_barrier()
        sum_stretches(
            sums, updates, room + 4 * CHUNK, room, chunk, strip, inner, neutral, CHUNK, SUMS,
            THREADS, PIECES, COLUMNS,
        )  # fmt: skip
        tl.debug_barrier()
        keys, rows = read_tile(room + 4 * CHUNK, keys, local), read_tile(room, rows, local)
    if strip > 0:  # it only helps with the sums
        return
    ranks, start, lengths = by_bucket(room, keys, bits, BITS)
    each = tl.arange(0, 2 << BITS)
    tl.store(shares + (chunk << bits) + each, start + (lengths << 16), each < 1 << bits)
    own: Block = ()
    for i in tl.static_range(ITEMS):
        own += (bucket_and_slot(keys[i], bits, 0)[1] * 2 * CHUNK + rows[i],)
    own = exchange(room, own, ranks, local)
    for i in tl.static_range(ITEMS):
        tl.store(words + first + local + 32 * i, own[i])
    check(index + bad_point * index_step, bad_point >= 0, axes, fault, WRAP)


@triton.jit
def sort_pile(
    room: Block, slots: Block, rows: Block, n: Block, bucket: Block, bits: Block, width: Block,
    DIGIT_BITS: Const,
) -> Block:  # fmt: skip
    """Leave `n` rows in `room` in the order of their slots. Gives the address of their places."""
    THREADS: Const = slots[0].shape[0]
    keys, local = room + 4 * THREADS * len(slots), warp_order(THREADS, len(slots))
    slots, _ = sort_tile(room, slots, rows, ptx.highest_bit(width - 1 | 1) + 1, DIGIT_BITS)
    for i in tl.static_range(len(slots)):
        key = key_of(bucket.to(tl.int32), slots[i], bits.to(tl.int32), 0)
        ptx.store(keys + 4 * (local + 32 * i), key, local + 32 * i < n)
    ptx.store(keys + 4 * (n + local), local * 0 - 1, local == 0)
    tl.debug_barrier()
    return keys


@triton.jit
def bisect(ends: Block, numbers: Block, BITS: Const) -> Block:
    """For each of the `numbers`, how many of the rising words of `ends` are at most that."""
    passed = [number * 0 for number in numbers]
    for bit in range(BITS):
        step = 1 << BITS - 1 >> bit
        words = [ptx.load(ends + 4 * (own + step - 1), tl.int32) for own in passed]
        further: Block = ()
        for i in tl.static_range(len(numbers)):
            further += (passed[i] + tl.where(words[i] <= numbers[i], step, 0),)
        passed = further
    return passed


@triton.jit
def collect(
    out: Block, updates: Block, words: Block, shares: Block, sums: Block, chunks: Block,
    turn: Block, inner: Block, bits: Block, width: Block, neutral: Block, COMBINE: Const,
    MERGE: Const, CHUNK: Const, CHUNK_BITS: Const, SUMS: Const, THREADS: Const, ITEMS: Const,
    PIECES: Const, COLUMNS: Const, BATCH: Const, DIGIT_BITS: Const, SENDS: Const,
) -> None:  # fmt: skip
    """A program takes a bucket, `turn` chunks at a time. It bisects for each point's share."""
    TILE: Const = THREADS * ITEMS
    bucket = program(chunks)
    each, local = tl.arange(0, 1 << CHUNK_BITS), warp_order(THREADS, ITEMS)
    ends, shifts = ptx.allocate(4 << CHUNK_BITS), ptx.allocate(4 << CHUNK_BITS)
    room = ptx.allocate(max(8 * TILE + 4 * BATCH + 4, THREADS // 8 << DIGIT_BITS))
    width = width.to(tl.int32)
    for passed in range(0, chunks, turn):
        own = (passed + each).to(tl.int32)
        share = tl.load(shares + (own << bits) + bucket, (each < turn) & (own < chunks), 0)
        running, stops = tl.cumsum(share >> 16, 0), (share & 0xFFFF) + (share >> 16)
        ptx.store(ends + 4 * each, running, True)
        ptx.store(shifts + 4 * each, own * CHUNK + stops - running, True)
        total = tl.max(running)
        for first in range(0, total, TILE):
            tl.debug_barrier()
            numbers: Block = ()
            for i in tl.static_range(ITEMS):
                numbers += (first + local + 32 * i,)
            found, n = bisect(ends, numbers, CHUNK_BITS), tl.minimum(total - first, TILE)
            slots: Block = ()
            rows: Block = ()
            for i in tl.static_range(ITEMS):
                at = numbers[i] + ptx.load(shifts + 4 * found[i], tl.int32)
                word = tl.load(words + at, numbers[i] < total, (width - 1) * 2 * CHUNK)
                chunk, row = at // CHUNK, word & CHUNK - 1
                slots += (word // (2 * CHUNK),)
                rows += (tl.where(word & CHUNK == 0, chunk * CHUNK + row, ~(chunk * SUMS + row)),)
            keys = sort_pile(room, slots, rows, n, bucket, bits, width, DIGIT_BITS)
            add_runs(
                out, updates, sums, keys, room, n, inner, bucket * 0, neutral, COMBINE, MERGE,
                PIECES, COLUMNS, BATCH, SENDS,
            )  # fmt: skip


@triton.jit
def sift(
    out: Block, updates: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    count: Block, inner: Block, bits: Block, width: Block, neutral: Block, COMBINE: Const,
    MERGE: Const, WRAP: Const, THREADS: Const, ITEMS: Const, PIECES: Const, COLUMNS: Const,
    BATCH: Const, DIGIT_BITS: Const, SENDS: Const,
) -> None:  # fmt: skip
    """A program takes a strip of one bucket's rows. A thread has a bit for each of 32 points."""
    TILE: Const = THREADS * ITEMS
    ptx.declare_vote()
    bits, width, thread = bits.to(tl.int32), width.to(tl.int32), tl.arange(0, THREADS)
    bucket, strip = tl.program_id(0) & (1 << bits) - 1, program(count) >> bits
    own = thread * 0
    bad_point = tl.full((THREADS,), -1, count.dtype)
    for start in range(0, count, SIFTED * THREADS):
        batch = thread * 0
        for b in tl.static_range(SIFTED):
            j = start + b * THREADS + thread
            place, live, is_bad = place_of(index, index_step, j, count, axes, WRAP)
            is_mine = live & (bucket_and_slot(place.to(tl.int32), bits, 0)[0] == bucket)
            batch, bad_point = batch | tl.where(is_mine, 1 << b, 0), tl.where(is_bad, j, bad_point)
        own |= batch << tl.cast(start // THREADS, tl.int32)
    if has_bad_point(bad_point, index, index_step, axes, fault, WRAP):
        return

    room = ptx.allocate(max(8 * TILE + 4 * BATCH + 4, THREADS // 8 << DIGIT_BITS))
    found = ptx.count_bits(own)
    rank, total, local = tl.cumsum(found, 0) - found, tl.sum(found), warp_order(THREADS, ITEMS)
    for first in range(0, total, TILE):
        tl.debug_barrier()
        while ptx.any_in_warp((own != 0) & (rank < first + TILE)):
            has_more, bit = (own != 0) & (rank < first + TILE), ptx.highest_bit(own)
            ptx.store(room + 4 * (rank - first), bit * THREADS + thread, has_more)
            own, rank = own ^ has_more.to(tl.int32) << (bit & 31), rank + has_more
        tl.debug_barrier()
        slots: Block = ()
        rows: Block = ()
        for i in tl.static_range(ITEMS):
            row, exists = (
                ptx.load(room + 4 * (local + 32 * i), tl.int32),
                local + 32 * i < total - first,
            )
            key = resolve(index + row.to(count.dtype) * index_step, exists, axes, WRAP)[0]
            slots += (tl.where(exists, bucket_and_slot(key.to(tl.int32), bits, 0)[1], width - 1),)
            rows += (row,)
        n = tl.minimum(total - first, TILE)
        keys = sort_pile(room, slots, rows, n, bucket, bits, width, DIGIT_BITS)
        add_runs(
            out, updates, None, keys, room, n, inner, strip, neutral,
            COMBINE, MERGE, PIECES, COLUMNS, BATCH, SENDS,
        )  # fmt: skip
