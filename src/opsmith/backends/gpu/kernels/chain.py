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


# A total is published in words that each hold 32 of its bits, below the turn of its launch. They
# start zeroed. `form` is the distance between a total's words, and the turn.
LOW_HALF = tl.constexpr((1 << 32) - 1)


@triton.jit
def publish(words: Block, form: Block, total: Block) -> None:
    HALVES: Const = total[0].dtype.primitive_bitwidth // 32
    plane, turn = form
    for member in tl.static_range(len(total)):
        bits = as_integer(total[member]).to(tl.int64)
        for half in tl.static_range(total[member].dtype.primitive_bitwidth // 32):
            word = (bits >> 32 * half) & LOW_HALF | turn.to(tl.int64) << 32
            tl.store(words + (HALVES * member + half) * plane, word, cache_modifier=".cg")


@triton.jit
def collect(words: Block, form: Block, wanted: Block, nothing: Block) -> Block:
    """Wait for published totals. Those not wanted are `nothing`.

    The loop may hold a barrier. Warps that watched the same word could leave it at different
    times, so a word that is still to come must have one watcher, or the loop must stay in a warp.
    """
    HALVES: Const = nothing[0].dtype.primitive_bitwidth // 32
    plane, turn = form
    # All words are asked for at once, and only then waited for one by one.
    arrived: Block = ()
    for member in tl.static_range(len(nothing)):
        halves: Block = ()
        for half in tl.static_range(nothing[member].dtype.primitive_bitwidth // 32):
            own = words + (HALVES * member + half) * plane
            halves += (tl.load(own, wanted, turn.to(tl.int64) << 32, volatile=True),)
        arrived += (halves,)
    total: Block = ()
    for member in tl.static_range(len(nothing)):
        bits = tl.zeros(words.shape, tl.int64)
        for half in tl.static_range(len(arrived[member])):
            word, own = arrived[member][half], words + (HALVES * member + half) * plane
            while tl.min((word >> 32).to(tl.int32)) < turn:
                word = tl.load(own, wanted, turn.to(tl.int64) << 32, volatile=True)
            bits |= (word & LOW_HALF) << 32 * half
        value = bits.to(as_integer(nothing[member]).dtype).to(nothing[member].dtype, bitcast=True)
        total += (tl.where(wanted, value, nothing[member]),)
    return total


@triton.jit
def hand_on(
    words: Block, form: Block, carry: Block, own: Block, COMBINE: Const, SCALED: Const
) -> None:
    """Leave the next launch its start, beside the one that this launch may still be reading."""
    total = join(carry, own, COMBINE, SCALED)
    publish(words + form[1] % 2 * words.shape[2], form, centred(total) if SCALED else total)


@triton.jit
def taken_over(words: Block, form: Block, nothing: Block) -> Block:
    """What the launch before handed on. That has finished, so nothing is waited for."""
    plane, turn = form
    return collect(words + (turn - 1) % 2 * words.shape[2], (plane, turn - 1), turn > 0, nothing)


@triton.jit
def look_back(
    level: Block, form: Block, number: Block, count: Block, own: Block, carry: Block,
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
        before = summed(collect(words, form, siblings < place, nothing), COMBINE, SCALED)
        carry = join(before, carry, COMBINE, SCALED)
        level += count * COLUMNS
        count, number, is_last = count // FAN, number // FAN, is_last & (place == FAN - 1)
        if is_last:
            own = join(before, own, COMBINE, SCALED)
            publish(level + number * COLUMNS, form, own)
    return carry
