"""Scans of tiles of (outer, n, inner). The tiles of a long line pass their totals along a chain.

A running total is a tuple of a value and, for a SCALED product, an exponent.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.scaled import balance, centred, is_mild, is_sound, value_of
from opsmith.backends.gpu.language import Block, Const, as_integer, program, store, unwrapped, widen

SECTOR_BITS = tl.constexpr(512)  # what one prefetch brings


@triton.jit
def uniform(value: Block, COLUMNS: Const, SCALED: Const) -> Block:
    total: Block = (tl.full((1, 1, COLUMNS), value, value.dtype),)
    if SCALED:
        total += (tl.zeros((1, 1, COLUMNS), tl.int32),)
    return total


@triton.jit
def join(a: Block, b: Block, COMBINE: Const, SCALED: Const) -> Block:
    return (COMBINE(a[0], b[0]), a[1] + b[1]) if SCALED else (COMBINE(a[0], b[0]),)


@triton.jit
def summed(totals: Block, COMBINE: Const, SCALED: Const) -> Block:
    if SCALED:
        totals = centred(totals)
    total: Block = (tl.reduce(totals[0], 1, unwrapped(COMBINE), keep_dims=True),)
    if SCALED:
        total += (tl.sum(totals[1], 1, keep_dims=True),)
    return total


# A link's total is published in words that each hold 32 of its bits and a flag. They start zeroed.
FLAG = tl.constexpr(1 << 32)


@triton.jit
def publish(words: Block, plane: Block, total: Block) -> None:
    for member in tl.static_range(len(total)):
        bits = as_integer(total[member]).to(tl.int64)
        for half in tl.static_range(total[member].dtype.primitive_bitwidth // 32):
            word = (bits >> 32 * half) & (FLAG - 1) | FLAG
            tl.store(words + (2 * member + half) * plane, word, cache_modifier=".cg")


@triton.jit
def collect(words: Block, plane: Block, wanted: Block, nothing: Block) -> Block:
    """Wait for published totals. Those not wanted are `nothing`."""
    # All words are asked for at once, and only then waited for one by one.
    arrived: Block = ()
    for member in tl.static_range(len(nothing)):
        halves: Block = ()
        for half in tl.static_range(nothing[member].dtype.primitive_bitwidth // 32):
            halves += (tl.load(words + (2 * member + half) * plane, wanted, FLAG, volatile=True),)
        arrived += (halves,)
    total: Block = ()
    for member in tl.static_range(len(nothing)):
        bits = tl.zeros(words.shape, tl.int64)
        for half in tl.static_range(len(arrived[member])):
            word = arrived[member][half]
            while tl.min((word >> 32).to(tl.int32)) == 0:
                word = tl.load(words + (2 * member + half) * plane, wanted, FLAG, volatile=True)
            bits |= (word & (FLAG - 1)) << 32 * half
        value = bits.to(as_integer(nothing[member]).dtype).to(nothing[member].dtype, bitcast=True)
        total += (tl.where(wanted, value, nothing[member]),)
    return total


@triton.jit
def look_back(
    level: Block, plane: Block, number: Block, count: Block, own: Block, carry: Block,
    nothing: Block, COMBINE: Const, SCALED: Const, FAN: Const,
) -> Block:  # fmt: skip
    """Join `carry` with the tiles before tile `number`, through a tree that timing cannot change.

    Level 0 of the tree holds each tile's total, and each level above the totals of FAN entries
    below. A program waits only for earlier ones, which the GPU starts first.
    """
    COLUMNS: Const = level.shape[2]
    siblings = tl.arange(0, FAN)[None, :, None]
    is_last = number >= 0
    while number > 0:
        place = number % FAN
        words = level + (number - place + siblings) * COLUMNS
        before = summed(collect(words, plane, siblings < place, nothing), COMBINE, SCALED)
        carry = join(before, carry, COMBINE, SCALED)
        level += count * COLUMNS
        count, number, is_last = count // FAN, number // FAN, is_last & (place == FAN - 1)
        if is_last:
            own = join(before, own, COMBINE, SCALED)
            publish(level + number * COLUMNS, plane, own)
    return carry


@triton.jit
def tile_at(
    number: Block, count: Block, inner: Block, PLANES: Const, ITEMS: Const, COLUMNS: Const,
    ITEM_STEP: Const, COLUMN_STEP: Const,
) -> Block:  # fmt: skip
    """A program's strip of lines, its place among the strip's `count` tiles, and its indices."""
    across = (inner + COLUMNS - 1) // COLUMNS
    strip, link = number // count, number % count
    planes = (strip // across * PLANES + tl.arange(0, PLANES))[:, None, None]
    i = (link * ITEMS + tl.arange(0, ITEMS // ITEM_STEP) * ITEM_STEP)[None, :, None]
    columns = strip % across * COLUMNS + tl.arange(0, COLUMNS // COLUMN_STEP) * COLUMN_STEP
    return strip, link, planes, i, columns[None, None, :]


@triton.jit
def tiles(
    out: Block, x: Block, outer: Block, n: Block, inner: Block, count: Block, neutral: Block,
    start: Block, chain: Block, ahead: Block, COMBINE: Const, SCALED: Const, EXCLUSIVE: Const,
    PLANES: Const, ITEMS: Const, COLUMNS: Const, FAN: Const,
) -> None:  # fmt: skip
    """A program scans one tile. `chain` is None if a line fits one tile."""
    strip, link, planes, i, columns = tile_at(
        program(n), count, inner, PLANES, ITEMS, COLUMNS, 1, 1
    )
    live = (planes < outer) & (i < n) & (columns < inner)
    # An exclusive scan is the scan of the items before.
    source = x[0] + (planes * x[1] + (i - 1 if EXCLUSIVE else i) * x[2] + columns * x[3])
    mask = live & (i > 0) if EXCLUSIVE else live
    items = tl.where(mask, widen(tl.load(source, mask)).to(neutral.dtype), neutral)
    if ahead is not None:
        # Memory stays busy while programs wait, as each fetches a later one's tile into the cache.
        SECTOR: Const = SECTOR_BITS // x[0].dtype.element_ty.primitive_bitwidth
        _, _, far_planes, far_i, far_columns = tile_at(
            program(n) + ahead, count, inner, PLANES, ITEMS, COLUMNS, max(1, SECTOR // COLUMNS),
            min(SECTOR, COLUMNS),
        )  # fmt: skip
        far = x[0] + (far_planes * x[1] + far_i * x[2] + far_columns * x[3])
        ptx.prefetch(far, (far_planes < outer) & (far_i < n) & (far_columns < inner))
    goals = out[0] + (planes * out[1] + i * out[2] + columns)
    if SCALED and chain is None:
        plain = tl.associative_scan(items, 1, unwrapped(COMBINE))
        if is_sound(items, plain):
            store(goals, plain, live)
            return
    if SCALED:
        exponents, whole = tl.zeros(items.shape, tl.int32), tl.zeros((PLANES, 1, COLUMNS), tl.int32)
        is_balanced = True if chain is None else not is_mild(items)
        if is_balanced:
            items, exponents, whole = balance(items)
    carry = uniform(start, COLUMNS, SCALED)
    if chain is not None:
        links, plane, chain_words = chain
        own: Block = (tl.reduce(items, 1, unwrapped(COMBINE), keep_dims=True),)
        if SCALED:
            own += (whole,)
        level = links + strip * chain_words + tl.arange(0, COLUMNS)[None, None, :]
        publish(level + link * COLUMNS, plane, own)
    totals = tl.associative_scan(items, 1, unwrapped(COMBINE))
    if chain is not None:
        nothing = uniform(neutral, COLUMNS, SCALED)
        carry = look_back(level, plane, link, count, own, carry, nothing, COMBINE, SCALED, FAN)
    totals = COMBINE(carry[0], totals)
    if SCALED:
        if is_balanced:
            totals = value_of(totals, carry[1] + exponents)
        else:
            totals = value_of(totals, carry[1])
    store(goals, totals, live)
