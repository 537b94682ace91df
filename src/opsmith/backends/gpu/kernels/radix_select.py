"""Selection of very many winners from long rows, each shared among programs.

Keys ascend from the best here. A launch per digit counts the keys that share the k-th best's
leading digits; integer atomics give the same counts in any order.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.rank import emit, row_of
from opsmith.backends.gpu.kernels.sort import zeroed_counts
from opsmith.backends.gpu.language import Block, Const, program, unsigned_type


@triton.jit
def unsigned_keys(pointers: Block, mask: Block, constants: Block, KEY: Const) -> Block:
    WIDTH: Const = pointers.dtype.element_ty.primitive_bitwidth
    keys = KEY(tl.load(pointers, mask).to(constants[0].dtype), *constants)
    keys = keys.to(unsigned_type(WIDTH))
    return keys if WIDTH == 64 else keys.to(tl.uint32)


@triton.jit
def leading_digits(counts: Block, digits: Block, k: Block, BITS: Const) -> Block:
    """The first `digits` digits of the k-th best key, and its rank among the keys with them."""
    bins = tl.arange(0, 1 << BITS)
    prefix, wanted = tl.full((), 0, tl.uint64), k
    for digit in range(digits):
        found = tl.load(counts + (digit << BITS) + bins)
        left = wanted - tl.cumsum(found, 0) + found
        prefix = prefix << BITS | tl.max(tl.where(left > 0, bins, 0)).to(tl.uint64)
        wanted = tl.min(tl.where(left > 0, left, wanted)).to(k.dtype)
    return prefix, wanted


@triton.jit
def count_digit(
    counts: Block, x: Block, inner: Block, n: Block, k: Block, parts: Block, length: Block,
    digit: Block, digits: Block, key_constants: Block, KEY: Const, BITS: Const, BLOCK: Const,
) -> None:  # fmt: skip
    row, start = program(n) // parts, program(n) % parts * length
    counts += row * (digits << BITS)
    prefix, _ = leading_digits(counts, digit, k, BITS)
    bins, table = tl.arange(0, 1 << BITS), zeroed_counts(BITS)
    for done in range(start, tl.minimum(start + length, n), BLOCK):
        i = done + tl.arange(0, BLOCK)
        keys = unsigned_keys(row_of(x, row, inner) + i * x[2], i < n, key_constants, KEY)
        leading = keys >> ((digits - 1 - digit) * BITS).to(keys.dtype)
        matches = (i < n) & (leading >> BITS == prefix.to(keys.dtype))
        ptx.increment(table + 4 * (leading.to(tl.int32) & (1 << BITS) - 1), matches)
    tl.debug_barrier()
    found = ptx.load(table + 4 * bins, tl.int32).to(counts.dtype.element_ty)
    tl.atomic_add(counts + (digit << BITS) + bins, found, found > 0, sem="relaxed")


@triton.jit
def tally(
    counts: Block, tallies: Block, x: Block, inner: Block, n: Block, k: Block, parts: Block,
    length: Block, digits: Block, key_constants: Block, KEY: Const, BITS: Const, BLOCK: Const,
) -> None:  # fmt: skip
    """How many of a part's keys beat the k-th best, and how many tie with it."""
    row, part = program(n) // parts, program(n) % parts
    kth, _ = leading_digits(counts + row * (digits << BITS), digits, k, BITS)
    better, tied = tl.zeros((BLOCK,), tl.int32), tl.zeros((BLOCK,), tl.int32)
    for done in range(part * length, tl.minimum(part * length + length, n), BLOCK):
        i = done + tl.arange(0, BLOCK)
        keys = unsigned_keys(row_of(x, row, inner) + i * x[2], i < n, key_constants, KEY)
        better += (i < n) & (keys < kth.to(keys.dtype))
        tied += (i < n) & (keys == kth.to(keys.dtype))
    tl.store(tallies + 2 * row * parts + part, tl.sum(better))
    tl.store(tallies + (2 * row + 1) * parts + part, tl.sum(tied))


@triton.jit
def collect(
    values: Block, indices: Block, counts: Block, tallies: Block, x: Block, inner: Block, n: Block,
    k: Block, parts: Block, length: Block, digits: Block, key_constants: Block, KEY: Const,
    BITS: Const, BLOCK: Const, PARTS: Const,
) -> None:  # fmt: skip
    """Write a part's winners after those of the parts before it."""
    row, part = program(n) // parts, program(n) % parts
    kth, ties = leading_digits(counts + row * (digits << BITS), digits, k, BITS)
    tallies += 2 * row * parts
    others = tl.arange(0, PARTS)
    better = tl.sum(tl.load(tallies + others, others < part, 0)).to(n.dtype)
    tied = tl.sum(tl.load(tallies + parts + others, others < part, 0)).to(n.dtype)
    if (tl.load(tallies + part) == 0) & ((tl.load(tallies + parts + part) == 0) | (tied >= ties)):
        return
    listed = ptx.allocate(4 * BLOCK)
    for done in range(part * length, tl.minimum(part * length + length, n), BLOCK):
        i = done + tl.arange(0, BLOCK)
        keys = unsigned_keys(row_of(x, row, inner) + i * x[2], i < n, key_constants, KEY)
        is_better = (i < n) & (keys < kth.to(keys.dtype))
        is_tied = (i < n) & (keys == kth.to(keys.dtype))
        # One sum counts the better keys in its low half, and the tied ones in its high.
        running = tl.cumsum(tl.where(is_tied, 1 << 16, is_better.to(tl.int32)), 0)
        quota = tl.minimum(tl.maximum(ties - tied, 0), BLOCK).to(tl.int32)
        slot = (running & 0xFFFF) + tl.minimum(running >> 16, quota) - 1
        wins = is_better | (is_tied & (running >> 16 <= quota))
        # Listed first, the few winners are then written side by side.
        ptx.store(listed + 4 * slot, tl.arange(0, BLOCK), wins)
        total = tl.max(running)
        found = (total & 0xFFFF) + tl.minimum(total >> 16, quota)
        tl.debug_barrier()
        for start in range(0, found, 128):
            slots = start + tl.arange(0, 128)
            rank = better + tl.minimum(tied, ties) + slots
            position = done + ptx.load(listed + 4 * slots, tl.int32)
            emit(values, indices, x, row, inner, k, rank, position, slots < found)
        tl.debug_barrier()
        better, tied = better + (total & 0xFFFF), tied + (total >> 16)
