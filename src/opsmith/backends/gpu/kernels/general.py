"""The general kernels, which compile in only dtypes and formulas, for NVIDIA and for Ascend.

They keep to what both compilers take: no PTX, atomics or scans. Loads are clamped instead of
masked, since Ascend reads masked lanes too. A program takes every so many blocks of `total` lanes.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu.kernels.scaled import split, value_of
from opsmith.backends.gpu.language import Block, Const, report, store, widen


@triton.jit
def write_words(
    out: Block, a: Block, b: Block, c: Block, d: Block, e: Block, f: Block, g: Block, h: Block
) -> None:
    tl.store(out, a)
    tl.store(out + 1, b)
    tl.store(out + 2, c)
    tl.store(out + 3, d)
    tl.store(out + 4, e)
    tl.store(out + 5, f)
    tl.store(out + 6, g)
    tl.store(out + 7, h)


@triton.jit
def lanes(start: Block, total: Block, BLOCK: Const) -> Block:
    """The lanes' numbers, which repeat the last one, and which lanes are no such repeat."""
    numbers = start + tl.arange(0, BLOCK).to(tl.int64)
    return tl.minimum(numbers, total - 1), numbers < total


@triton.jit
def first(BLOCK: Const) -> Block:
    return tl.program_id(0).to(tl.int64) * BLOCK


@triton.jit
def jump(BLOCK: Const) -> Block:
    return tl.num_programs(0).to(tl.int64) * BLOCK


@triton.jit
def divide(n: Block, d: Block, total: Block) -> Block:
    """Of numbers up to `total`. It is several times as quick in 32 bits."""
    if total < 2147483647:
        quotient = (n.to(tl.int32) // d.to(tl.int32)).to(tl.int64)
    else:
        quotient = n // d
    return quotient


@triton.jit
def walk(layout: Block, at: Block, flat: Block, total: Block) -> Block:
    """Offsets by the layout at word `at` (see `general.launches.layouts`), and the next's word."""
    axes, offsets = tl.load(layout + at), tl.zeros_like(flat)
    for axis in range(axes):
        size = tl.load(layout + (at + 2 + 2 * axis))
        rest = divide(flat, size, total)
        offsets += (flat - rest * size) * tl.load(layout + (at + 3 + 2 * axis))
        flat = rest
    return offsets + flat * tl.load(layout + (at + 1)), at + 2 + 2 * axes


@triton.jit
def read(operand: Block, layout: Block, at: Block, flat: Block, total: Block) -> Block:
    """A tensor's items, a constant, or positions: these are an int64 that has strides."""
    if operand is None:
        block = flat
    else:
        offsets, at = walk(layout, at, flat, total)
        if operand.dtype.is_ptr():
            block = widen(tl.load(operand + offsets))
        elif operand.dtype == tl.int64:
            block = operand + offsets
        else:
            block = tl.full(flat.shape, operand, operand.dtype)
    return block, at


@triton.jit
def map_items(
    out: Block, a: Block, b: Block, c: Block, d: Block, e: Block, f: Block, g: Block, h: Block,
    layout: Block, total: Block, low: Block, high: Block, bound: Block, fault: Block,
    FORMULA: Const, IS_BAD: Const, BLOCK: Const,
) -> None:  # fmt: skip
    for start in range(first(BLOCK), total, jump(BLOCK)):
        flat, live = lanes(start, total, BLOCK)
        offsets, at = walk(layout, total * 0, flat, total)
        x0, at = read(a, layout, at, flat, total)
        x1, at = read(b, layout, at, flat, total)
        x2, at = read(c, layout, at, flat, total)
        x3, at = read(d, layout, at, flat, total)
        x4, at = read(e, layout, at, flat, total)
        x5, at = read(f, layout, at, flat, total)
        x6, at = read(g, layout, at, flat, total)
        x7, at = read(h, layout, at, flat, total)
        if IS_BAD is not None:
            report(fault, x0, IS_BAD(x0, low, high), bound)
        if b is None:
            y = FORMULA(x0)
        elif c is None:
            y = FORMULA(x0, x1)
        elif d is None:
            y = FORMULA(x0, x1, x2)
        elif e is None:
            y = FORMULA(x0, x1, x2, x3)
        elif f is None:
            y = FORMULA(x0, x1, x2, x3, x4)
        elif g is None:
            y = FORMULA(x0, x1, x2, x3, x4, x5)
        elif h is None:
            y = FORMULA(x0, x1, x2, x3, x4, x5, x6)
        else:
            y = FORMULA(x0, x1, x2, x3, x4, x5, x6, x7)
        store(out + offsets, y, live)


@triton.jit
def gather(
    out: Block, source: Block, offsets: Block, layout: Block, total: Block, BLOCK: Const
) -> None:
    for start in range(first(BLOCK), total, jump(BLOCK)):
        flat, live = lanes(start, total, BLOCK)
        own, at = walk(layout, total * 0, flat, total)
        picked, at = read(offsets, layout, at, flat, total)
        tl.store(out + flat, tl.load(source + (own + picked)), live)


# A SCALED product is a mantissa and a power of two, since a stretch of factors can overflow
# although no running product does. The exponent is a float, so that it can lie beside the totals.


@triton.jit
def normal(x: Block, exponent: Block) -> Block:
    """The same number with a mantissa in [1, 2), unless it is 0, infinite or NaN."""
    mantissa, shift, _ = split(x)
    return mantissa, exponent + shift.to(x.dtype)


@triton.jit
def fold(
    out: Block, out_outer: Block, out_step: Block, x: Block, x_outer: Block, x_step: Block,
    x_inner: Block, plane: Block, keys: Block, key_step: Block, order: Block, places: Block,
    totals: Block, totals_plane: Block, n: Block, inner: Block, total: Block, neutral: Block,
    start: Block, length: Block, finishes: Block, COMBINE: Const, MERGE: Const, SCALED: Const,
    BLOCK: Const,
) -> None:  # fmt: skip
    """A lane combines a chunk of `length` items of a line, starting again wherever the key changes.

    It writes the chunk's total. If it `finishes`, it reads there what came before the chunk, and
    writes the running results; with an `order` of rows, only each key's last, to its place.
    `plane` leads from the items of `x` and `out` to their exponents, if they have any.
    """
    chunks = (n + length - 1) // length
    for begin in range(first(BLOCK), total, jump(BLOCK)):
        lane, live = lanes(begin, total, BLOCK)
        column, chunk, line = lane % inner, lane // inner % chunks, lane // inner // chunks
        is_carried = chunk * finishes > 0
        before = tl.where(is_carried, lane - inner, 0)
        carry = tl.where(is_carried, tl.load(totals + before), start)
        own = tl.full((BLOCK,), neutral, neutral.dtype)
        exponent = tl.zeros_like(own)
        carried = tl.zeros_like(own)
        if SCALED:
            carried = tl.where(is_carried, tl.load(totals + (before + totals_plane)), carried)
            carry, carried = normal(carry, carried)
        if keys is not None:
            key = tl.load(keys + tl.maximum(chunk * length - 1, 0) * key_step)
        for i in range(tl.minimum(n, length)):
            j = tl.minimum(chunk * length + i, n - 1)
            writes = live & (chunk * length + i < n)
            row, place = j, j
            if keys is not None:
                previous = key
                key = tl.load(keys + j * key_step)
                is_same = key == previous
                own, carry = tl.where(is_same, own, neutral), tl.where(is_same, carry, neutral)
                if SCALED:
                    exponent = tl.where(is_same, exponent, 0.0)
                    carried = tl.where(is_same, carried, 0.0)
            if order is not None:
                row, place = tl.load(order + j), tl.minimum(key, places - 1)
                is_last = (tl.load(keys + tl.minimum(j + 1, n - 1)) != key) | (j == n - 1)
                writes = writes & is_last & (key < places)
            source = line * x_outer + row * x_step + column * x_inner
            item = widen(tl.load(x + source)).to(neutral.dtype)
            if SCALED:
                held = widen(tl.load(x + (source + plane))).to(neutral.dtype)
                item, exponent = normal(item, exponent + tl.where(plane > 0, held, 0.0))
            own = COMBINE(own, item)
            if finishes != 0:
                target = line * out_outer + place * out_step + column
                result = COMBINE(carry, own)
                if SCALED:
                    store(out + (target + plane), carried + exponent, writes & (plane > 0))
                    mantissa, power = normal(result, carried + exponent)
                    result = tl.where(plane > 0, result, value_of(mantissa, power))
                if MERGE is not None:
                    result = MERGE(widen(tl.load(out + target)).to(result.dtype), result)
                store(out + target, result, writes)
        if finishes == 0:
            tl.store(totals + lane, own, live)
            if SCALED:
                tl.store(totals + (lane + totals_plane), exponent, live)


@triton.jit
def merge(
    out_keys: Block, out_positions: Block, keys: Block, positions: Block, n: Block, out_n: Block,
    run: Block, run_bits: Block, kept: Block, is_first: Block, total: Block, BLOCK: Const,
) -> None:  # fmt: skip
    """Merge each row's sorted runs in pairs: a key searches the other run for its own rank."""
    for start in range(first(BLOCK), total, jump(BLOCK)):
        flat, live = lanes(start, total, BLOCK)
        row = divide(flat, n, total)
        i = flat - row * n
        number = divide(i, run, total)
        other = (number ^ 1) * run
        key, ahead = tl.load(keys + flat), tl.zeros_like(flat)
        for bit in range(run_bits):
            probe = ahead + ((run * 0 + 1) << (run_bits - 1 - bit))
            rival = tl.load(keys + (row * n + tl.minimum(other + probe, n) - 1))
            wins = (rival < key) | ((rival == key) & (other < i))
            ahead = tl.where(wins & (probe <= run) & (other + probe <= n), probe, ahead)
        rank = i - number * run + ahead
        slot = row * out_n + (number >> 1) * kept + rank
        slot, is_kept = tl.where(rank < kept, slot, 0), live & (rank < kept)
        tl.store(out_keys + slot, key, is_kept)
        position = tl.where(is_first != 0, i, tl.load(positions + flat))
        tl.store(out_positions + slot, position, is_kept)


@triton.jit
def lowest_keys(
    keys: Block, positions: Block, x: Block, x_outer: Block, x_step: Block, x_inner: Block,
    inner: Block, n: Block, count: Block, length: Block, starts: Block, spread: Block,
    highest: Block, infinity: Block, flip: Block, total: Block, KEY: Const, BLOCK: Const,
) -> None:  # fmt: skip
    """For `count` stretches of `length` items in each row, the lowest key and the first position.

    The stretches follow each other; or, `spread` of them follow each of `starts`.
    """
    for start in range(first(BLOCK), total, jump(BLOCK)):
        flat, live = lanes(start, total, BLOCK)
        row = divide(flat, count, total)
        plane, position = divide(row, inner, total), (flat - row * count) * length
        if spread != 0:
            number = divide(flat, spread, total)
            position = tl.load(starts + number) + (flat - number * spread)
        origin = plane * x_outer + (row - plane * inner) * x_inner
        lowest = tl.full((BLOCK,), 9223372036854775807, tl.int64)
        for i in range(length):
            item = tl.load(x + (origin + tl.minimum(position + i, n - 1) * x_step))
            key = KEY(item, highest, infinity, flip).to(tl.int64)
            lowest = tl.where((position + i < n) & (key < lowest), key, lowest)
        tl.store(keys + flat, lowest, live)
        tl.store(positions + flat, position, live)


@triton.jit
def count_above(
    out: Block, scores: Block, row_step: Block, step: Block, targets: Block, target_step: Block,
    n: Block, k: Block, low: Block, high: Block, highest: Block, infinity: Block, flip: Block,
    total: Block, KEY: Const, BLOCK: Const,
) -> None:  # fmt: skip
    """A block of lanes takes a row."""
    for row in range(first(1), total // BLOCK, jump(1)):
        target, above = tl.load(targets + row * target_step), k
        if (target >= 0) & (target < n):
            own = KEY(tl.load(scores + (row * row_step + target * step)), highest, infinity, flip)
            counts = tl.zeros((BLOCK,), tl.int64)
            for start in range(0, n, BLOCK):
                i, live = lanes(start, n, BLOCK)
                key = KEY(tl.load(scores + (row * row_step + i * step)), highest, infinity, flip)
                counts += (live & (key > own)).to(tl.int64)
            above = tl.where((low <= own) & (own <= high), tl.sum(counts), k)
        tl.store(out + row, (above < k).to(tl.uint8))
