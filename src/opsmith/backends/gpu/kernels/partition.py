"""A stable sort of points by place in two levels, which reads and writes each point twice.

`split` orders each chunk of the points by bucket, a range of places. `join` reads a bucket's share
of every chunk, and orders them by slot, the place within the bucket. Between the two a point is one
word: its slot from bit `shift` up, and its number below.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import check, resolve
from opsmith.backends.gpu.kernels.sort import (
    LARGER,
    rank_digits,
    warp_order,
    write_tile,
    zeroed_counts,
)
from opsmith.backends.gpu.language import Block, Const, divide, program


@triton.jit
def split(
    words: Block, shares: Block, starts: Block, index: Block, index_step: Block, axes: Block,
    fault: Block, count: Block, places: Block, width: Block, shift: Block, ahead: Block,
    WRAP: Const, BITS: Const, THREADS: Const, ITEMS: Const,
) -> None:  # fmt: skip
    """A word of `shares` has a bucket's start in the chunk, and in its high half the end.

    Over all chunks, the ends add up to the `starts` of the next buckets in the result.
    """
    LAST: Const = (1 << BITS) - 1
    start, local = program(count) * (THREADS * ITEMS), warp_order(THREADS, ITEMS)
    points, left = index + (start + local) * index_step, count - start - local
    bad = tl.full((THREADS,), -1, tl.int32)
    keys: Block = ()
    for i in tl.static_range(ITEMS):
        place, inside, is_bad = resolve(points + 32 * i * index_step, 32 * i < left, axes, WRAP)
        bad, place = tl.where(is_bad, 32 * i, bad), tl.where(inside, place, places)
        bucket = divide(place, width)
        key = bucket << BITS | place - bucket * width[0]
        keys += (tl.where(32 * i < left, key, -1).to(tl.int32),)
    # Memory would idle while the points are ranked, so a later program's are fetched meanwhile.
    later = start + ahead + tl.arange(0, THREADS * ITEMS // 4) * 4
    ptx.prefetch(index + later * index_step, later < count)
    check(points + bad * index_step, bad >= 0, axes, fault, WRAP)
    room = ptx.allocate_large(max(THREADS // 8 << BITS, 4 * THREADS * ITEMS))
    ranks, first, found = rank_digits(room, keys, BITS, LAST, BITS, THREADS)
    buckets, stop = tl.arange(0, 1 << BITS), tl.minimum(first + found, count - start).to(tl.int32)
    tl.store(shares + (program(count) << BITS) + buckets, first | stop << 16)
    tl.atomic_add(starts + 1 + buckets, stop, sem="relaxed")
    own: Block = ()
    for i in tl.static_range(ITEMS):
        own += ((((keys[i] & LAST) << shift) + start + local + 32 * i).to(tl.int32),)
    write_tile(room, own, ranks)
    j = tl.arange(0, THREADS * ITEMS)
    tl.store(words + start + j, ptx.load(room + 4 * j, tl.int32), j < count - start)


@triton.jit
def read_shares(
    room: Block, words: Block, shares: Block, chunks: Block, chunk: Block, skipped: Block,
    n: Block, BITS: Const, THREADS: Const, ITEMS: Const,
) -> Block:  # fmt: skip
    """`n` of a bucket's words, after the first `skipped`, in `warp_order` and padded with ones.

    Each share sets a bit where it begins. A word is in the share of the last bit up to its own.
    """
    each, local = tl.arange(0, 1 << BITS), warp_order(THREADS, ITEMS)
    tl.static_assert(THREADS <= 1 << BITS, "spare threads would set the bits again")
    latest = ptx.allocate(4 << BITS)  # for each 32 words but the first, the last bit before them
    share = tl.load(shares + (each << BITS), each < chunks, 0)
    length = (share >> 16) - (share & 0xFFFF)
    stop = tl.cumsum(length, 0) - skipped
    begin = tl.maximum(stop - length, 0)
    marks, is_read = zeroed_counts(BITS), begin < tl.minimum(stop, n)
    ptx.add_to(marks + 4 * (begin >> 5), 1 << (begin & 31), is_read)
    ptx.store(room + 4 * begin, each * chunk.to(tl.int32) + (share >> 16) - stop, is_read)
    tl.debug_barrier()
    bits = ptx.load(marks + 4 * each, tl.int32)
    last = tl.where(bits != 0, 32 * each + ptx.highest_bit(bits), 0)
    last = tl.associative_scan(last, 0, LARGER)
    ptx.store(latest + 4 * (each + 1), last, each < THREADS * ITEMS // 32)
    tl.debug_barrier()
    own: Block = ()
    for i in tl.static_range(ITEMS):
        so_far = ptx.load(marks + 4 * (local >> 5) + 4 * i, tl.int32) << 31 - (local & 31)
        earlier = ptx.load(latest + 4 * (local >> 5) + 4 * i, tl.int32)
        head = tl.where(so_far != 0, ptx.highest_bit(so_far) + local + (32 * i - 31), earlier)
        sources = words + (local + ptx.load(room + 4 * head, tl.int32))
        own += (tl.load(sources + 32 * i, 32 * i < n - local, -1),)
    tl.debug_barrier()
    return own


@triton.jit
def count_slots(own: Block, n: Block, shift: Block, mask: Block, BITS: Const) -> Block:
    table, local = zeroed_counts(BITS), warp_order(own[0].shape[0], len(own))
    for i in tl.static_range(len(own)):
        ptx.increment(table + 4 * (own[i] >> shift & mask), 32 * i < n - local)
    tl.debug_barrier()
    return ptx.load(table + 4 * tl.arange(0, 1 << BITS), tl.int32)


@triton.jit
def counted_starts(heads: Block, sums: Block, first: Block, own: Block, last: Block) -> Block:
    """Where each slot's points start in a cut bucket, for its piece in tile `own`.

    The running `sums` include rubbish from the tiles before the bucket, which cancels.
    """
    outside = tl.load(sums + first) - tl.load(heads + first)
    overall = tl.load(sums + last) - outside
    earlier = tl.load(sums + tl.maximum(own - 1, 0)) - outside
    return tl.cumsum(overall, 0) - overall + tl.where(own > first, earlier, 0)


@triton.jit
def join(
    keys: Block, order: Block, words: Block, shares: Block, starts: Block, heads: Block,
    pieces: Block, sums: Block, chunks: Block, chunk: Block, tiles: Block, width: Block,
    shift: Block, mask: Block, is_counting: Block, BITS: Const, THREADS: Const, ITEMS: Const,
) -> None:  # fmt: skip
    """A bucket that exceeds a tile is cut into pieces, wherever a tile of the result starts.

    A program takes the head of its bucket, and then any piece that starts with its tile. A launch
    that `is_counting` only counts the slots of cut buckets, in `heads` and `pieces` by slot and
    tile. The other needs the running `sums` of `pieces`.
    """
    TILE: Const = THREADS * ITEMS
    each, shift, mask = tl.arange(0, 1 << BITS), shift.to(tl.int32), mask.to(tl.int32)
    room, moves = ptx.allocate_large(max(THREADS // 8 << BITS, 4 * TILE)), ptx.allocate(4 << BITS)
    cut = tl.program_id(0) * TILE
    bucket_at_cut = tl.min(tl.where(tl.load(starts + 1 + each) > cut, each, (1 << BITS) - 1))
    for turn in tl.range(2, disable_licm=True):
        bucket = tl.where(turn == 0, tl.program_id(0), bucket_at_cut)
        low, high = tl.load(starts + bucket), tl.load(starts + bucket + 1)
        is_cut, start = high - low > TILE, tl.where(turn == 0, low, cut)
        n = tl.where(is_cut, tl.minimum(high, start - start % TILE + TILE), high) - start
        # A piece that starts both a bucket and a tile is a head, and whole buckets need no counts.
        is_due = tl.where(turn == 0, is_cut | (is_counting == 0), is_cut & (start > low))
        if is_due & (n > 0):
            tl.debug_barrier()
            own = read_shares(
                room, words, shares + bucket, chunks, chunk, start - low, n, BITS, THREADS, ITEMS
            )
            if is_counting != 0:
                lines = tl.where(turn == 0, heads, pieces) + each * tiles
                tl.store(lines + start // TILE, count_slots(own, n, shift, mask, BITS))
            else:
                ranks, first, _ = rank_digits(room, own, shift, mask, BITS, THREADS)
                goals = first
                if is_cut:
                    span = low // TILE, start // TILE, (high - 1) // TILE
                    goals = counted_starts(heads + each * tiles, sums + each * tiles, *span)
                ptx.store(moves + 4 * each, low + goals - first, True)
                write_tile(room, own, ranks)
                for done in range(0, n, 4 * THREADS):
                    j = done + tl.arange(0, 4 * THREADS)
                    word = ptx.load(room + 4 * tl.minimum(j, TILE - 1), tl.int32)
                    slot = word >> shift & mask
                    goal = j + ptx.load(moves + 4 * slot, tl.int32)
                    tl.store(keys + goal, bucket * width + slot, j < n)
                    tl.store(order + goal, word & (1 << shift) - 1, j < n)
