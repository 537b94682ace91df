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
from opsmith.backends.gpu.kernels.coordinates import check, has_bad_point, resolve
from opsmith.backends.gpu.kernels.rows import pointers_to, read, write
from opsmith.backends.gpu.kernels.runs import join_pieces
from opsmith.backends.gpu.kernels.sort import (
    LARGER,
    exchange,
    rank_digits,
    read_tile,
    sort_tile,
    warp_order,
    zeroed_counts,
)
from opsmith.backends.gpu.language import Block, Const, program

# Stretches of one place's rows that `deal` sums ahead, and the rows that it has in flight.
SHORTEST, LONGEST, IN_FLIGHT = tl.constexpr(4), tl.constexpr(32), tl.constexpr(16)
LEEWAY = tl.constexpr(16)  # by which a share exceeds twice the mean before it counts as busy
SIFTED = tl.constexpr(8)  # points that a thread has in flight


@triton.jit
def entry(table: Block, i: Block, n: Block) -> Block:
    """A word of shared memory, or -1 outside the first `n`."""
    is_inside = (i >= 0) & (i < n)
    return tl.where(is_inside, ptx.load(table + 4 * tl.where(is_inside, i, 0), tl.int32), -1)


# Triton's compile time grows with the square of a function's length.
@triton.jit(noinline=True)
def sum_stretches(
    sums: Block, updates: Block, keys: Block, order: Block, origin: Block, inner: Block,
    neutral: Block, CHUNK: Const, SUMS: Const, PIECES: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """In a sorted chunk, replace each long stretch of one key by a single point, for its sum."""
    i, heads = tl.arange(0, CHUNK), ptx.allocate(4 * SUMS)
    key = entry(keys, i, CHUNK)
    run = tl.associative_scan(tl.where(key != entry(keys, i - 1, CHUNK), i, 0), 0, LARGER)
    head = i - (i - run) % LONGEST
    is_long = (key >= 0) & (entry(keys, head + SHORTEST - 1, CHUNK) == key)
    if tl.sum((is_long & (i == head)).to(tl.int32)) > SUMS:  # only the longest have room
        is_long &= entry(keys, head + CHUNK // SUMS - 1, CHUNK) == key
    number = tl.cumsum((is_long & (i == head)).to(tl.int32), 0)
    ptx.store(heads + 4 * (number - 1), i, is_long & (i == head))
    stretches, columns = tl.max(number), tl.arange(0, COLUMNS)[None, :]
    tl.debug_barrier()
    for first in range(0, stretches, PIECES):
        stretch = first + tl.arange(0, PIECES)[:, None]
        start, wanted = entry(heads, stretch, stretches), (stretch < stretches) & (columns < inner)
        place = entry(keys, start, CHUNK)
        total = tl.full((PIECES, COLUMNS), neutral, neutral.dtype)
        for done in range(0, LONGEST, IN_FLIGHT):
            for b in tl.static_range(IN_FLIGHT):
                row = origin + entry(order, start + done + b, CHUNK)
                live = wanted & (entry(keys, start + done + b, CHUNK) == place)
                total += tl.load(pointers_to(updates, row, columns), live, neutral)
        tl.store(sums + ((tl.program_id(0) * SUMS + stretch) * inner + columns), total, wanted)
    tl.debug_barrier()
    ptx.store(keys + 4 * i, i * 0 - 1, is_long & (i != head))
    ptx.store(order + 4 * i, CHUNK + number - 1, is_long)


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
    first, local = program(count) * CHUNK, warp_order(THREADS, ITEMS)
    bits, width = bits.to(tl.int32), width.to(tl.int32)
    bad_point = tl.full((THREADS,), -1, count.dtype)
    keys: Block = ()
    rows: Block = ()
    for i in tl.static_range(ITEMS):
        j = first + local + 32 * i
        place, live, is_bad = resolve(index + j * index_step, j < count, axes, WRAP)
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
            sums, updates, room + 4 * CHUNK, room, first, inner, neutral, CHUNK, SUMS, PIECES,
            COLUMNS,
        )  # fmt: skip
        tl.debug_barrier()
        keys, rows = read_tile(room + 4 * CHUNK, keys, local), read_tile(room, rows, local)
    ranks, start, lengths = by_bucket(room, keys, bits, BITS)
    each = tl.arange(0, 2 << BITS)
    tl.store(shares + (program(count) << bits) + each, start + (lengths << 16), each < 1 << bits)
    own: Block = ()
    for i in tl.static_range(ITEMS):
        own += (bucket_and_slot(keys[i], bits, 0)[1] * 2 * CHUNK + rows[i],)
    own = exchange(room, own, ranks, local)
    for i in tl.static_range(ITEMS):
        tl.store(words + first + local + 32 * i, own[i])
    check(index + bad_point * index_step, bad_point >= 0, axes, fault, WRAP)


@triton.jit(noinline=True)
def add_runs(
    out: Block, updates: Block, sums: Block, keys: Block, order: Block, n: Block, inner: Block,
    strip: Block, neutral: Block, COMBINE: Const, MERGE: Const, PIECES: Const, COLUMNS: Const,
    BATCH: Const,
) -> None:  # fmt: skip
    """Threads keep to their columns and walk a piece of the pile."""
    piece, length = tl.arange(0, PIECES)[:, None], (n + PIECES - 1) // PIECES
    length += length % 8 == 0  # or the pieces would all read the same few banks of shared memory
    start, columns = piece * length, strip * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    before, first, wanted = entry(keys, start - 1, n), entry(keys, start, n), columns < inner
    total = tl.full((PIECES, COLUMNS), neutral, neutral.dtype)
    head, key = total, first
    for done in range(0, length, BATCH):
        batch: Block = ()
        for b in tl.static_range(BATCH):
            live = (done + b < length) & (key >= 0) & wanted
            following = tl.where(done + b < length, entry(keys, start + done + b + 1, n), key)
            row = entry(order, start + done + b, n).to(columns.dtype)
            sources = pointers_to(updates, row, columns)
            if sums is not None:
                sources = tl.where(row < 0, sums + (~row * inner + columns), sources)
            item = tl.load(sources, live, neutral)
            ends = live & (key != following)
            held = read(out, key.to(columns.dtype), columns, ends & (key != before), neutral)
            batch += ((key, ends, item, held),)
            key = following
        for b in tl.static_range(BATCH):
            place, ends, item, held = batch[b]
            total = COMBINE(total, item)
            goals = pointers_to(out, place.to(columns.dtype), columns)
            tl.store(goals, MERGE(held, total), ends & (place != before))
            head = tl.where(ends & (place == before), total, head)
            total = tl.where(ends, neutral, total)
    head, _ = join_pieces(head, total, key != before, neutral, COMBINE)
    has_head = (before >= 0) & (first == before) & (key != before) & wanted
    write(out, out, before.to(columns.dtype), columns, has_head, head, MERGE)


@triton.jit
def sort_pile(
    room: Block, slots: Block, rows: Block, bucket: Block, bits: Block, width: Block,
    DIGIT_BITS: Const,
) -> Block:  # fmt: skip
    """Leave the rows in `room` in the order of their slots. Gives the address of their places."""
    THREADS: Const = slots[0].shape[0]
    keys, local = room + 4 * THREADS * len(slots), warp_order(THREADS, len(slots))
    slots, _ = sort_tile(room, slots, rows, ptx.highest_bit(width - 1 | 1) + 1, DIGIT_BITS)
    for i in tl.static_range(len(slots)):
        key = key_of(bucket.to(tl.int32), slots[i], bits.to(tl.int32), 0)
        ptx.store(keys + 4 * (local + 32 * i), key, True)
    tl.debug_barrier()
    return keys


@triton.jit
def bisect(ends: Block, number: Block, BITS: Const) -> Block:
    """How many of the rising words of `ends` are at most `number`."""
    passed = number * 0
    for bit in range(BITS):
        step = 1 << BITS - 1 >> bit
        is_past = ptx.load(ends + 4 * (passed + step - 1), tl.int32) <= number
        passed += tl.where(is_past, step, 0)
    return passed


@triton.jit
def collect(
    out: Block, updates: Block, words: Block, shares: Block, sums: Block, chunks: Block,
    inner: Block, bits: Block, width: Block, neutral: Block, COMBINE: Const, MERGE: Const,
    CHUNK: Const, CHUNK_BITS: Const, SUMS: Const, THREADS: Const, ITEMS: Const, PIECES: Const,
    COLUMNS: Const, BATCH: Const, DIGIT_BITS: Const,
) -> None:  # fmt: skip
    """A program takes a bucket, and finds each point's chunk by bisecting the shares' ends."""
    TILE: Const = THREADS * ITEMS
    bucket = program(chunks)
    each, local = tl.arange(0, 1 << CHUNK_BITS), warp_order(THREADS, ITEMS)
    share = tl.load(shares + (each << bits) + bucket, each < chunks, 0)
    running, stops = tl.cumsum(share >> 16, 0), (share & 0xFFFF) + (share >> 16)
    ends, shifts = ptx.allocate(4 << CHUNK_BITS), ptx.allocate(4 << CHUNK_BITS)
    ptx.store(ends + 4 * each, running, True)
    ptx.store(shifts + 4 * each, each * CHUNK + stops - running, True)
    room = ptx.allocate(max(8 * TILE, THREADS // 8 << DIGIT_BITS))
    total, width = tl.max(running), width.to(tl.int32)
    for first in range(0, total, TILE):
        tl.debug_barrier()
        slots: Block = ()
        rows: Block = ()
        for i in tl.static_range(ITEMS):
            number = first + local + 32 * i
            chunk = bisect(ends, number, CHUNK_BITS)
            at = number + ptx.load(shifts + 4 * chunk, tl.int32)
            word = tl.load(words + at, number < total, (width - 1) * 2 * CHUNK)
            row = word & CHUNK - 1
            slots += (word // (2 * CHUNK),)
            rows += (tl.where(word & CHUNK == 0, chunk * CHUNK + row, ~(chunk * SUMS + row)),)
        keys = sort_pile(room, slots, rows, bucket, bits, width, DIGIT_BITS)
        add_runs(
            out, updates, sums, keys, room, tl.minimum(total - first, TILE), inner, bucket * 0,
            neutral, COMBINE, MERGE, PIECES, COLUMNS, BATCH,
        )  # fmt: skip


@triton.jit
def sift(
    out: Block, updates: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    count: Block, inner: Block, bits: Block, width: Block, neutral: Block, COMBINE: Const,
    MERGE: Const, WRAP: Const, THREADS: Const, ITEMS: Const, PIECES: Const, COLUMNS: Const,
    BATCH: Const, DIGIT_BITS: Const,
) -> None:  # fmt: skip
    """A program takes a strip of one bucket's rows. A thread has a bit for each of 64 points."""
    TILE: Const = THREADS * ITEMS
    ptx.declare_vote()
    bits, width, thread = bits.to(tl.int32), width.to(tl.int32), tl.arange(0, THREADS)
    bucket, strip = tl.program_id(0) & (1 << bits) - 1, program(count) >> bits
    own, found = tl.zeros((THREADS,), tl.int64), thread * 0
    bad_point = tl.full((THREADS,), -1, count.dtype)
    for start in range(0, count, SIFTED * THREADS):
        batch = thread * 0
        for b in tl.static_range(SIFTED):
            j = start + b * THREADS + thread
            place, live, is_bad = resolve(index + j * index_step, j < count, axes, WRAP)
            is_mine = live & (bucket_and_slot(place.to(tl.int32), bits, 0)[0] == bucket)
            batch, bad_point = batch | tl.where(is_mine, 1 << b, 0), tl.where(is_bad, j, bad_point)
        own, found = own | batch.to(tl.int64) << start // THREADS, found + ptx.count_bits(batch)
    if has_bad_point(bad_point, index, index_step, axes, fault, WRAP):
        return

    room = ptx.allocate(max(8 * TILE, THREADS // 8 << DIGIT_BITS))
    rank, total, local = tl.cumsum(found, 0) - found, tl.sum(found), warp_order(THREADS, ITEMS)
    for first in range(0, total, TILE):
        tl.debug_barrier()
        while ptx.any_in_warp((own != 0) & (rank < first + TILE)):
            has_more, bit = (own != 0) & (rank < first + TILE), ptx.highest_bit(own)
            ptx.store(room + 4 * (rank - first), bit * THREADS + thread, has_more)
            own, rank = own ^ has_more.to(tl.int64) << (bit & 63), rank + has_more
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
        keys = sort_pile(room, slots, rows, bucket, bits, width, DIGIT_BITS)
        add_runs(
            out, updates, None, keys, room, tl.minimum(total - first, TILE), inner, strip, neutral,
            COMBINE, MERGE, PIECES, COLUMNS, BATCH,
        )  # fmt: skip
