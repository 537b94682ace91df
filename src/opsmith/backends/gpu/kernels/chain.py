"""How the programs along a line of a scan pass on their totals.

A running total is a tuple of a value and, for a SCALED product, an exponent.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu.kernels.scaled import centred
from opsmith.backends.gpu.language import Block, Const, as_integer, unwrapped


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
    HALVES: Const = total[0].dtype.primitive_bitwidth // 32
    for member in tl.static_range(len(total)):
        bits = as_integer(total[member]).to(tl.int64)
        for half in tl.static_range(total[member].dtype.primitive_bitwidth // 32):
            word = (bits >> 32 * half) & (FLAG - 1) | FLAG
            tl.store(words + (HALVES * member + half) * plane, word, cache_modifier=".cg")


@triton.jit
def collect(words: Block, plane: Block, wanted: Block, nothing: Block) -> Block:
    """Wait for published totals. Those not wanted are `nothing`."""
    HALVES: Const = nothing[0].dtype.primitive_bitwidth // 32
    # All words are asked for at once, and only then waited for one by one.
    arrived: Block = ()
    for member in tl.static_range(len(nothing)):
        halves: Block = ()
        for half in tl.static_range(nothing[member].dtype.primitive_bitwidth // 32):
            own = words + (HALVES * member + half) * plane
            halves += (tl.load(own, wanted, FLAG, volatile=True),)
        arrived += (halves,)
    total: Block = ()
    for member in tl.static_range(len(nothing)):
        bits = tl.zeros(words.shape, tl.int64)
        for half in tl.static_range(len(arrived[member])):
            word, own = arrived[member][half], words + (HALVES * member + half) * plane
            while tl.min((word >> 32).to(tl.int32)) == 0:
                word = tl.load(own, wanted, FLAG, volatile=True)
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
