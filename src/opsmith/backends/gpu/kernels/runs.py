"""Scatters through sorted keys: each run of equal keys is combined into its place.

The keys are cut into chunks at fixed positions. A run that crosses a chunk's start or end leaves
a partial result there, under its key, for the next level to combine in the same way. Chunk c has
entries 2c - 1 and 2c, so that a short run's two parts never straddle a cut there. An entry that
is not needed has the key `places`.
"""

from typing import Any

import triton
import triton.language as tl

from opsmith.backends.gpu.kernels.rows import pointers_to, read, tile_of, write
from opsmith.backends.gpu.language import Block, Const, at_compile_time, program, store, unwrapped
from opsmith.core import lang

combine = lang.Primitive("combine")


def within_runs(a: Block, a_starts: Block, b: Block, b_starts: Block) -> Block:
    return tl.where(b_starts != 0, b, combine(a, b)), a_starts | b_starts


@at_compile_time
def segmented(formula: Any) -> Any:
    """The combiner of a scan that begins anew wherever a run starts."""
    return lang.bind(
        within_runs, {"combine": unwrapped(formula), "tl": tl, "Block": Block}, triton.jit
    )


@triton.jit
def join_pieces(
    heads: Block, tails: Block, restarts: Block, neutral: Block, COMBINE: Const
) -> Block:
    """Extend the runs that reach a piece from those before it.

    A head is the end of a run that began earlier, and a tail is the run still open at the piece's
    end. A piece `restarts` unless one run both enters and leaves it.
    """
    PIECES: Const = tails.shape[0]
    if PIECES > 1:
        piece = tl.broadcast_to(tl.arange(0, PIECES)[:, None], tails.shape)
        restarts = tl.broadcast_to(restarts.to(tl.int32), tails.shape)
        tails, _ = tl.associative_scan((tails, restarts), 0, segmented(COMBINE))
        earlier = tl.gather(tails, tl.maximum(piece - 1, 0), 0)
        heads = COMBINE(tl.where(piece > 0, earlier, neutral), heads)
    return heads, tails


@triton.jit
def key_at(keys: Block, j: Block, count: Block, places: Block) -> Block:
    return tl.load(keys + j, (j >= 0) & (j < count), places)


@triton.jit
def hand_on(
    partials: Block, keys: Block, chunk: Block, length: Block, count: Block, places: Block,
    inner: Block, columns: Block, neutral: Block,
) -> None:  # fmt: skip
    """Write a chunk's two keys for the next level. A run that spans it counts only at its end."""
    start, stop = chunk * length, (chunk + 1) * length
    before, first = key_at(keys, start - 1, count, places), key_at(keys, start, count, places)
    last, after = key_at(keys, stop - 1, count, places), key_at(keys, stop, count, places)
    tl.store(partials[0] + 2 * chunk - 1, tl.where(first == before, first, places), chunk > 0)
    tl.store(partials[0] + 2 * chunk, tl.where(last == after, last, places))
    is_spanned = (before == after) & (before < places)
    entry = partials[1] + ((2 * chunk - 1) * inner + columns)
    tl.store(entry, neutral, is_spanned & (columns < inner))


@triton.jit
def batch_at(
    keys: Block, order: Block, start: Block, key: Block, count: Block, places: Block, BATCH: Const
) -> Block:
    """The keys of a batch, of which the first is known, and the one after it; and its rows."""
    batch: Block = (key,)
    rows: Block = ()
    for j in tl.static_range(BATCH):
        batch += (tl.load(keys + start + j + 1, j + 1 < count - start, places),)
        rows += (start + j if order is None else tl.load(order + start + j, j < count - start),)
    return batch, rows


@triton.jit
def fetch(
    updates: Block, base: Block, batch: Block, rows: Block, columns: Block, wanted: Block,
    places: Block,
) -> Block:  # fmt: skip
    """A batch's updates, followed by the rows of `base` for the runs that end in it."""
    items: Block = ()
    for j in tl.static_range(len(rows)):
        items += (tl.load(pointers_to(updates, rows[j], columns), wanted & (batch[j] < places)),)
    if base is not None:
        for j in tl.static_range(len(rows)):
            ends = (batch[j] != batch[j + 1]) & (batch[j] < places)
            items += (tl.load(pointers_to(base, batch[j], columns), wanted & ends),)
    return items


@triton.jit
def walk(
    out: Block, base: Block, updates: Block, keys: Block, order: Block, partials: Block,
    marks: Block, count: Block, places: Block, inner: Block, length: Block, chunks: Block,
    neutral: Block, COMBINE: Const, MERGE: Const, PIECES: Const, COLUMNS: Const, BATCH: Const,
) -> None:  # fmt: skip
    """For wide rows: threads keep to their columns and walk a piece of `length` rows of a chunk."""
    chunk, columns = tile_of(program(count), inner, COLUMNS, chunks)
    piece = tl.arange(0, PIECES)[:, None]
    start, wanted = (chunk * PIECES + piece) * length, columns < inner
    before, first = key_at(keys, start - 1, count, places), key_at(keys, start, count, places)
    total = tl.full((PIECES, COLUMNS), neutral, neutral.dtype)
    head = total
    # The first round has only unused entries. Loads before the loop would double the compile time.
    batch: Block = ()
    items: Block = ()
    for _ in tl.static_range(BATCH):
        batch += (first * 0 + places.to(first.dtype),)
        items += (tl.zeros(total.shape, updates[0].dtype.element_ty),)
    batch += (first,)
    if base is not None:
        for _ in tl.static_range(BATCH):
            items += (tl.zeros(total.shape, base[0].dtype.element_ty),)
    for done in range(0, length + 1, BATCH):
        following, rows = batch_at(keys, order, start + done, batch[BATCH], count, places, BATCH)
        for j in tl.static_range(BATCH):
            total = COMBINE(total, items[j].to(neutral.dtype))
            ends = (batch[j] != batch[j + 1]) & (batch[j] < places)
            is_whole = ends & (batch[j] != before)
            result = total if MERGE is None else MERGE(items[BATCH + j].to(neutral.dtype), total)
            store(pointers_to(out, batch[j], columns), result, wanted & is_whole)
            head = tl.where(ends & ~is_whole, total, head)
            if marks is not None:
                tl.store(marks + batch[j], 1, ends)
            total = tl.where(batch[j] != batch[j + 1], neutral, total)  # also after unused entries
        # Loads end the loop, or the assembler would put each next to its use, one in flight.
        batch = following
        items = fetch(updates, base, batch, rows, columns, wanted & (done < length), places)

    after = batch[0]
    head, total = join_pieces(head, total, after != before, neutral, COMBINE)
    has_head = wanted & (before < places) & (first == before) & (after != before)
    is_partial = before == key_at(keys, chunk * PIECES * length - 1, count, places)
    write(out, base, before, columns, has_head & ~is_partial, head, MERGE)
    if partials is not None:
        entries = tl.broadcast_to(partials[1] + (2 * chunk * inner + columns), total.shape)
        tl.store(entries - inner, head, has_head & is_partial)
        tl.store(entries, total, wanted & (piece == PIECES - 1))
        hand_on(partials, keys, chunk, PIECES * length, count, places, inner, columns, neutral)


@triton.jit
def scan(
    out: Block, base: Block, updates: Block, keys: Block, order: Block, partials: Block,
    marks: Block, count: Block, places: Block, inner: Block, neutral: Block, COMBINE: Const,
    MERGE: Const, ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """For narrow rows and for partial results: a chunk is one tile, scanned run by run."""
    chunk, columns = tile_of(program(count), inner, COLUMNS)
    start = chunk * ROWS
    j = start + tl.arange(0, ROWS)[:, None]
    key, following = key_at(keys, j, count, places), key_at(keys, j + 1, count, places)
    before = key_at(keys, start - 1, count, places)
    if tl.min(key) < places:
        is_real = (key < places) & (columns < inner)
        rows = j if order is None else tl.load(order + j, j < count)
        items = read(updates, rows, columns, is_real, neutral)
        starts = tl.broadcast_to(
            (key != key_at(keys, j - 1, count, places)).to(tl.int32), items.shape
        )
        totals, _ = tl.associative_scan((items, starts), 0, segmented(COMBINE))
        if MERGE is None:
            totals = COMBINE(totals, neutral)  # a sum starts from +0.0
        ends = key != following
        write(out, base, key, columns, is_real & ends & (key != before), totals, MERGE)
        if marks is not None:
            tl.store(marks + key, 1, ends & (key < places))
        if partials is not None:
            is_partial = tl.where(ends, key == before, j == start + ROWS - 1)
            entry = 2 * chunk - ends.to(tl.int32)
            tl.store(partials[1] + (entry * inner + columns), totals, is_real & is_partial)
    if partials is not None:
        hand_on(partials, keys, chunk, ROWS, count, places, inner, columns, neutral)


@triton.jit
def untouched(
    out: Block, base: Block, marks: Block, places: Block, inner: Block, empty: Block, ROWS: Const,
    COLUMNS: Const,
) -> None:  # fmt: skip
    """Give the places that no run reached their row of `base`, or the empty result."""
    block, columns = tile_of(program(places), inner, COLUMNS)
    row = (block * ROWS + tl.arange(0, ROWS))[:, None]
    mask = (tl.load(marks + row, row < places, 1) == 0) & (columns < inner)
    items = empty if base is None else tl.load(pointers_to(base, row, columns), mask)
    store(pointers_to(out, row, columns), items, mask)
