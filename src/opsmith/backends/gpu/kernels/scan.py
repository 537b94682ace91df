"""Scans of tiles of (outer, n, inner): one after another, or all at once along a chain.

A running total is a tuple. Usually it holds one value; a SCALED product holds a mantissa and an
exponent, because a stretch of factors may overflow although no running product does.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu.language import Block, Const, as_integer, program, store, unwrapped, widen

# Far past any dtype's range, yet sums of thousands of these fit 32 bits.
HUGE_EXPONENT = tl.constexpr(1 << 24)


@triton.jit
def power_of_two(exponent: Block, like: Block) -> Block:
    biased = (exponent + like.dtype.exponent_bias).to(as_integer(like).dtype)
    return (biased << like.dtype.fp_mantissa_width).to(like.dtype, bitcast=True)


@triton.jit
def lift(x: Block, SCALED: Const) -> Block:
    total = (x,)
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
        x = x * power_of_two(exponent >> 1, x) * power_of_two(exponent - (exponent >> 1), x)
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
def running(items: Block, COMBINE: Const, SCALED: Const) -> Block:
    return tl.associative_scan(items, 1, multiply_scaled if SCALED else unwrapped(COMBINE))


@triton.jit
def summed(items: Block, COMBINE: Const, SCALED: Const) -> Block:
    total = tl.reduce(items, 1, multiply_scaled if SCALED else unwrapped(COMBINE), keep_dims=True)
    return bounded(total, SCALED)


@triton.jit
def read(lines: Block, step: Block, i: Block, n: Block, live: Block, neutral: Block, EXCLUSIVE: Const) -> Block:
    """Items `i` of some lines; an exclusive scan is the scan of the items before."""
    mask = live & (i < n)
    if EXCLUSIVE:
        i, mask = i - 1, mask & (i > 0)
    return tl.where(mask, widen(tl.load(lines + i * step, mask)).to(neutral.dtype), neutral)


@triton.jit
def lines_of(
    strip: Block, out: Block, x: Block, outer: Block, inner: Block, PLANES: Const, COLUMNS: Const
) -> Block:
    """Pointers to the first items of a strip's lines, and which of the lines exist."""
    across = (inner + COLUMNS - 1) // COLUMNS
    planes = (strip // across * PLANES + tl.arange(0, PLANES))[:, None, None]
    columns = (strip % across * COLUMNS + tl.arange(0, COLUMNS))[None, None, :]
    target = out[0] + (planes * out[1] + columns)
    source = x[0] + (planes * x[1] + columns * x[3])
    return target, source, (planes < outer) & (columns < inner)


@triton.jit
def serial(
    out: Block, x: Block, outer: Block, n: Block, inner: Block, neutral: Block, start: Block,
    COMBINE: Const, SCALED: Const, EXCLUSIVE: Const, PLANES: Const, ITEMS: Const, COLUMNS: Const,
    LOOPS: Const,
) -> None:  # fmt: skip
    """A program scans its lines from end to end, reading a tile ahead."""
    target, source, live = lines_of(program(n), out, x, outer, inner, PLANES, COLUMNS)
    i = tl.arange(0, ITEMS)[None, :, None].to(n.dtype)
    carry = lift(tl.full((PLANES, 1, COLUMNS), start, start.dtype), SCALED)
    ahead = read(source, x[2], i, n, live, neutral, EXCLUSIVE)
    for done in range(0, n if LOOPS else 1, ITEMS):
        items = lift(ahead, SCALED)
        if LOOPS:
            ahead = read(source, x[2], done + ITEMS + i, n, live, neutral, EXCLUSIVE)
        totals = running(items, COMBINE, SCALED)
        if LOOPS or not SCALED:
            totals = join(carry, totals, COMBINE, SCALED)
        store(target + (done + i) * out[2], lower(totals, SCALED), live & (done + i < n))
        if LOOPS:
            carry = bounded(join(carry, summed(items, COMBINE, SCALED), COMBINE, SCALED), SCALED)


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
    total: Block = ()
    for member in tl.static_range(len(nothing)):
        bits = tl.zeros(words.shape, tl.int64)
        for half in tl.static_range(nothing[member].dtype.primitive_bitwidth // 32):
            pointers = words + (2 * member + half) * plane
            word = tl.load(pointers, wanted, FLAG, volatile=True)
            while tl.min((word >> 32).to(tl.int32)) == 0:
                word = tl.load(pointers, wanted, FLAG, volatile=True)
            bits |= (word & (FLAG - 1)) << 32 * half
        value = bits.to(as_integer(nothing[member]).dtype).to(nothing[member].dtype, bitcast=True)
        total += (tl.where(wanted, value, nothing[member]),)
    return total


@triton.jit
def chained(
    out: Block, x: Block, outer: Block, n: Block, inner: Block, neutral: Block, start: Block,
    links: Block, plane: Block, chain_words: Block, COMBINE: Const, SCALED: Const,
    EXCLUSIVE: Const, ITEMS: Const, COLUMNS: Const, FAN: Const,
) -> None:  # fmt: skip
    """A program scans one tile. Its carry comes from a fixed tree, whatever the timing.

    Level 0 of the tree holds each tile's total, and each level above the totals of FAN entries
    below. A program waits only for earlier ones, which the GPU starts first.
    """
    count = (n + ITEMS - 1) // ITEMS
    strip, number = program(n) // count, program(n) % count
    target, source, live = lines_of(strip, out, x, outer, inner, 1, COLUMNS)
    i = number * ITEMS + tl.arange(0, ITEMS)[None, :, None]
    items = lift(read(source, x[2], i, n, live, neutral, EXCLUSIVE), SCALED)
    own = summed(items, COMBINE, SCALED)
    level = links + strip * chain_words + tl.arange(0, COLUMNS)[None, None, :]
    publish(level + number * COLUMNS, plane, own)
    totals = running(items, COMBINE, SCALED)

    nothing = lift(tl.full((1, 1, COLUMNS), neutral, neutral.dtype), SCALED)
    carry = lift(tl.full((1, 1, COLUMNS), start, start.dtype), SCALED)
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
    store(target + i * out[2], lower(join(carry, totals, COMBINE, SCALED), SCALED), live & (i < n))
