"""Sums of the rows that a program of `piles` has sorted by place, in shared memory."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.rows import pointers_to, read, write
from opsmith.backends.gpu.kernels.runs import join_pieces
from opsmith.backends.gpu.kernels.sort import LARGER
from opsmith.backends.gpu.language import Block, Const

# Stretches of one place's rows that `deal` sums ahead.
SHORTEST, LONGEST = tl.constexpr(4), tl.constexpr(32)
TINY = tl.constexpr(2.0**-100)  # from here, a subnormal is less than half of the last digit


@triton.jit
def entry(table: Block, i: Block, n: Block) -> Block:
    """A word of shared memory, or -1 outside the first `n`."""
    is_inside = (i >= 0) & (i < n)
    return tl.where(is_inside, ptx.load(table + 4 * tl.where(is_inside, i, 0), tl.int32), -1)


# Triton's compile time grows with the square of a function's length.
@triton.jit(noinline=True)
def sum_stretches(
    sums: Block, updates: Block, keys: Block, order: Block, chunk: Block, strip: Block,
    inner: Block, neutral: Block, CHUNK: Const, SUMS: Const, THREADS: Const, PIECES: Const,
    COLUMNS: Const,
) -> None:  # fmt: skip
    """In a sorted chunk, replace each long stretch of one key by a single point, for its sum."""
    IN_FLIGHT: Const = 16 if PIECES * COLUMNS == THREADS else 8
    i, spans = tl.arange(0, CHUNK), ptx.allocate(4 * SUMS)
    key = entry(keys, i, CHUNK)
    run = tl.associative_scan(tl.where(key != entry(keys, i - 1, CHUNK), i, 0), 0, LARGER)
    head = i - (i - run) % LONGEST
    is_long = (key >= 0) & (entry(keys, head + SHORTEST - 1, CHUNK) == key)
    if tl.sum((is_long & (i == head)).to(tl.int32)) > SUMS:  # only the longest have room
        is_long &= entry(keys, head + CHUNK // SUMS - 1, CHUNK) == key
    number = tl.cumsum((is_long & (i == head)).to(tl.int32), 0)
    is_last = (key != entry(keys, i + 1, CHUNK)) | (i - head == LONGEST - 1)
    ptx.store(spans + 4 * (number - 1), head << 16 | i, is_long & is_last)
    stretches, columns = tl.max(number), strip * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tl.debug_barrier()
    for first in range(0, stretches, PIECES):
        stretch = first + tl.arange(0, PIECES)[:, None]
        span = ptx.load(spans + 4 * tl.minimum(stretch, stretches - 1), tl.int32)
        start, last, wanted = span >> 16, span & 0xFFFF, (stretch < stretches) & (columns < inner)
        total = tl.full((PIECES, COLUMNS), neutral, neutral.dtype)
        items: Block = ()
        for _ in tl.static_range(IN_FLIGHT):
            items += (total,)
        # Loads end the loop, or the assembler would add each row before it loads the next.
        for done in range(0, LONGEST + 1, IN_FLIGHT):
            loaded: Block = ()
            for b in tl.static_range(IN_FLIGHT):
                total += items[b]
            for b in tl.static_range(IN_FLIGHT):
                at = start + done + b
                row = chunk * CHUNK + ptx.look_up(order + 4 * tl.minimum(at, last), tl.int32)
                loaded += (
                    tl.load(pointers_to(updates, row, columns), wanted & (at <= last), neutral),
                )
            items = loaded
        tl.store(sums + ((chunk * SUMS + stretch) * inner + columns), total, wanted)
    tl.debug_barrier()
    ptx.store(keys + 4 * i, i * 0 - 1, is_long & (i != head))
    ptx.store(order + 4 * i, CHUNK + number - 1, is_long)


@triton.jit
def send(out: Block, sums: Block, columns: Block, neutral: Block, MERGE: Const) -> None:
    """Merge each (place, mask, total) into the output, without waiting for the row that is there.

    A place has one sender at a time, so the atomics have no order to show. Those on float32 flush
    subnormals, which only a tiny total can notice, and that one takes the long way.
    """
    kept: Block = ()
    nothing = tl.abs(neutral) * -1.0  # only -0.0 leaves every total its sign
    for b in tl.static_range(len(sums)):
        place, mask, total = sums[b]
        goals = pointers_to(out, place, columns)
        if total.dtype == tl.float32:
            is_tiny = mask & (tl.abs(total) < TINY)
            kept, mask = kept + ((goals, is_tiny, tl.load(goals, is_tiny), total),), mask ^ is_tiny
        tl.atomic_add(goals, MERGE(nothing, total), mask, sem="relaxed")
    for b in tl.static_range(len(kept)):
        goals, is_tiny, held, total = kept[b]
        tl.store(goals, MERGE(held, total), is_tiny)


@triton.jit(noinline=True)
def add_runs(
    out: Block, updates: Block, sums: Block, keys: Block, order: Block, n: Block, inner: Block,
    strip: Block, neutral: Block, COMBINE: Const, MERGE: Const, PIECES: Const, COLUMNS: Const,
    BATCH: Const, SENDS: Const,
) -> None:  # fmt: skip
    """Threads keep to their columns and walk a piece of the pile, whose keys end with -1."""
    piece, length = tl.arange(0, PIECES)[:, None], (n + PIECES - 1) // PIECES
    length += length % 8 == 0  # or the pieces would all read the same few banks of shared memory
    start, columns = piece * length, strip * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    before, first, wanted = entry(keys, start - 1, n), entry(keys, start, n), columns < inner
    total = tl.full((PIECES, COLUMNS), neutral, neutral.dtype)
    head, key, own = total, first, tl.minimum(length, n - start)
    for done in range(0, length, BATCH):
        at, left = 4 * tl.minimum(start + done, n), own - done
        batch: Block = ()
        for b in tl.static_range(BATCH):
            row = ptx.look_up(order + at + 4 * b, tl.int32).to(columns.dtype)
            following = ptx.look_up(keys + at + 4 * (b + 1), tl.int32)
            sources = pointers_to(updates, row, columns)
            if sums is not None:
                sources = tl.where(row < 0, sums + (~row * inner + columns), sources)
            item = tl.load(sources, (b < left) & wanted, neutral)
            ended = tl.where((b < left) & (key != following), key, -1).to(columns.dtype)
            held = item if SENDS else read(out, ended, columns, (ended >= 0) & wanted, neutral)
            batch, key = batch + ((ended, item, held),), following
        finished: Block = ()
        for b in tl.static_range(BATCH):
            ended, item, held = batch[b]
            total = COMBINE(total, item)
            is_whole = (ended > before) & wanted
            if SENDS:
                finished += ((ended, is_whole, total),)
            else:
                tl.store(pointers_to(out, ended, columns), MERGE(held, total), is_whole)
            head = tl.where((ended == before) & (before >= 0), total, head)
            total = tl.where(ended >= 0, neutral, total)
        send(out, finished, columns, neutral, MERGE)
    after = entry(keys, start + length, n)
    head, _ = join_pieces(head, total, after != before, neutral, COMBINE)
    has_head = (before >= 0) & (first == before) & (after != before) & wanted
    if SENDS:
        send(out, ((before.to(columns.dtype), has_head, head),), columns, neutral, MERGE)
    else:
        write(out, out, before.to(columns.dtype), columns, has_head, head, MERGE)
