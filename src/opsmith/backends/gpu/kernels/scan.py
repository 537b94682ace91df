"""Scans of tiles of (outer, n, inner). The tiles of a long line pass their totals along a chain.

A running total is a tuple. Usually it holds one value; a SCALED product holds a mantissa and an
exponent, because a stretch of factors may overflow although no running product does.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.language import Block, Const, as_integer, program, store, unwrapped, widen

SECTOR_BITS = tl.constexpr(512)  # what one prefetch brings
# Far past any dtype's range, yet the sum of a level's worth of these fits 32 bits.
HUGE_EXPONENT = tl.constexpr(1 << 22)


@triton.jit
def exp2(exponent: Block, like: Block) -> Block:
    biased = (exponent + like.dtype.exponent_bias).to(as_integer(like).dtype)
    return (biased << like.dtype.fp_mantissa_width).to(like.dtype, bitcast=True)


@triton.jit
def lift(x: Block, SCALED: Const) -> Block:
    total: Block = (x,)
    if SCALED:
        DIGITS: Const = x.dtype.fp_mantissa_width
        BIAS: Const = x.dtype.exponent_bias
        is_tiny = tl.abs(x) < 2.0**-100
        bits = as_integer(tl.where(is_tiny, x * 2.0**64, x))
        field = (bits >> DIGITS) & (2 * BIAS + 1)
        exponent = tl.where((field == 0) | (field == 2 * BIAS + 1), 0, field - BIAS)
        mantissa = (bits - (exponent << DIGITS)).to(x.dtype, bitcast=True)
        total = (mantissa, exponent.to(tl.int32) - tl.where(is_tiny, 64, 0))
    return total


@triton.jit
def lower(total: Block, SCALED: Const) -> Block:
    x = total[0]
    if SCALED:
        LIMIT: Const = 2 * x.dtype.exponent_bias - 2
        exponent = tl.minimum(tl.maximum(total[1], -LIMIT), LIMIT)
        x = x * exp2(exponent >> 1, x) * exp2(exponent - (exponent >> 1), x)
    return x


@triton.jit
def multiply_scaled(a: Block, a_exponent: Block, b: Block, b_exponent: Block) -> Block:
    product = a * b
    carries = tl.abs(product) >= 2
    return tl.where(carries, product * 0.5, product), a_exponent + b_exponent + carries


@triton.jit
def join(a: Block, b: Block, COMBINE: Const, SCALED: Const) -> Block:
    return multiply_scaled(*a, *b) if SCALED else (COMBINE(a[0], b[0]),)


@triton.jit
def bounded(total: Block, SCALED: Const) -> Block:
    if SCALED:
        total = (total[0], tl.minimum(tl.maximum(total[1], -HUGE_EXPONENT), HUGE_EXPONENT))
    return total


@triton.jit
def summed(items: Block, COMBINE: Const, SCALED: Const) -> Block:
    total = tl.reduce(items, 1, multiply_scaled if SCALED else unwrapped(COMBINE), keep_dims=True)
    return bounded(total, SCALED)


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
            own = bounded(join(before, own, COMBINE, SCALED), SCALED)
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
    items = lift(items, SCALED)
    carry = lift(tl.full((1, 1, COLUMNS), start, start.dtype), SCALED)
    if chain is not None:
        links, plane, chain_words = chain
        own = summed(items, COMBINE, SCALED)
        level = links + strip * chain_words + tl.arange(0, COLUMNS)[None, None, :]
        publish(level + link * COLUMNS, plane, own)
    totals = tl.associative_scan(items, 1, multiply_scaled if SCALED else unwrapped(COMBINE))
    if chain is not None:
        nothing = lift(tl.full((1, 1, COLUMNS), neutral, neutral.dtype), SCALED)
        carry = look_back(level, plane, link, count, own, carry, nothing, COMBINE, SCALED, FAN)
    if chain is not None or not SCALED:
        totals = join(carry, totals, COMBINE, SCALED)
    store(out[0] + (planes * out[1] + i * out[2] + columns), lower(totals, SCALED), live)
