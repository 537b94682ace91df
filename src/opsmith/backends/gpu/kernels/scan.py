"""Scans of (outer, n, inner), a tile at a time. A long line is shared by a chain of programs."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.chain import join, look_back, publish, uniform
from opsmith.backends.gpu.kernels.scaled import balance, centred, is_mild, is_sound, value_of
from opsmith.backends.gpu.language import Block, Const, program, store, unwrapped, widen

SECTOR_BITS = tl.constexpr(512)  # what one prefetch brings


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
def items_at(
    x: Block, planes: Block, i: Block, columns: Block, live: Block, neutral: Block, EXCLUSIVE: Const
) -> Block:
    """An exclusive scan is the scan of the items before."""
    source = x[0] + (planes * x[1] + (i - 1 if EXCLUSIVE else i) * x[2] + columns * x[3])
    mask = live & (i > 0) if EXCLUSIVE else live
    return tl.where(mask, widen(tl.load(source, mask)).to(neutral.dtype), neutral)


@triton.jit
def rescaled(items: Block, MAY_BE_MILD: Const) -> Block:
    """What `balance` gives, where the factors need it, and whether they did."""
    exponents = tl.zeros(items.shape, tl.int32)
    whole = tl.zeros((items.shape[0], 1, items.shape[2]), tl.int32)
    is_balanced = not is_mild(items) if MAY_BE_MILD else True
    if is_balanced:
        items, exponents, whole = balance(items)
    return items, (exponents, whole, is_balanced)


@triton.jit
def total_of(items: Block, scale: Block, COMBINE: Const) -> Block:
    total: Block = (tl.reduce(items, 1, unwrapped(COMBINE), keep_dims=True),)
    if scale is not None:
        total += (scale[1],)
    return total


@triton.jit
def continued(carry: Block, totals: Block, scale: Block, COMBINE: Const) -> Block:
    totals = COMBINE(carry[0], totals)
    if scale is not None:
        if scale[2]:
            totals = value_of(totals, carry[1] + scale[0])
        else:
            totals = value_of(totals, carry[1])
    return totals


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
    items, scale = items_at(x, planes, i, columns, live, neutral, EXCLUSIVE), None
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
        items, scale = rescaled(items, chain is not None)
    carry = uniform(start, COLUMNS, SCALED)
    if chain is not None:
        links, plane, chain_words = chain
        own = total_of(items, scale, COMBINE)
        level = links + strip * chain_words + tl.arange(0, COLUMNS)[None, None, :]
        publish(level + link * COLUMNS, plane, own)
    totals = tl.associative_scan(items, 1, unwrapped(COMBINE))
    if chain is not None:
        nothing = uniform(neutral, COLUMNS, SCALED)
        carry = look_back(level, plane, link, count, own, carry, nothing, COMBINE, SCALED, FAN)
    store(goals, continued(carry, totals, scale, COMBINE), live)


@triton.jit
def held_as(total: Block, DTYPE: Const) -> Block:
    return (total[0].to(DTYPE), total[1]) if len(total) > 1 else (total[0].to(DTYPE),)


@triton.jit
def walk(
    out: Block, x: Block, planes: Block, i: Block, columns: Block, wanted: Block, n: Block,
    length: Block, carry: Block, neutral: Block, COMBINE: Const, SCALED: Const, EXCLUSIVE: Const,
) -> Block:  # fmt: skip
    """Join `carry` with `length` items from the tile `i` on; and with `out`, write their scan."""
    # The tiles' totals are joined one by one, which in float32 would cost digits.
    WIDE: Const = tl.float64 if neutral.dtype == tl.float32 else neutral.dtype
    carry = held_as(carry, WIDE)
    for done in range(0, length, i.shape[1]):
        live = wanted & (done < n - i)
        items, scale = items_at(x, planes, i + done, columns, live, neutral, EXCLUSIVE), None
        if SCALED:
            items, scale = rescaled(items, True)
        own = held_as(total_of(items, scale, COMBINE), WIDE)
        if out is not None:
            totals = tl.associative_scan(items, 1, unwrapped(COMBINE))
            goals = out[0] + (planes * out[1] + (i + done) * out[2] + columns)
            store(goals, continued(held_as(carry, neutral.dtype), totals, scale, COMBINE), live)
        carry = join(carry, own, COMBINE, SCALED)
        if SCALED:
            carry = centred(carry)
    return held_as(carry, neutral.dtype)


@triton.jit
def stretches(
    out: Block, x: Block, outer: Block, n: Block, inner: Block, count: Block, length: Block,
    neutral: Block, start: Block, chain: Block, COMBINE: Const, SCALED: Const, EXCLUSIVE: Const,
    ITEMS: Const, COLUMNS: Const, FAN: Const,
) -> None:  # fmt: skip
    """A program scans `length` items of its lines. In a chain, it first reads them for a total."""
    strip, link, planes, i, columns = tile_at(program(n), count, inner, 1, ITEMS, COLUMNS, 1, 1)
    where = planes, i + link * (length - ITEMS), columns, (planes < outer) & (columns < inner)
    length, carry = tl.minimum(length, n - link * length), uniform(start, COLUMNS, SCALED)
    if chain is not None:
        links, plane, chain_words = chain
        nothing = uniform(neutral, COLUMNS, SCALED)
        own = walk(None, x, *where, n, length, nothing, neutral, COMBINE, SCALED, EXCLUSIVE)
        level = links + strip * chain_words + tl.arange(0, COLUMNS)[None, None, :]
        publish(level + link * COLUMNS, plane, own)
        carry = look_back(level, plane, link, count, own, carry, nothing, COMBINE, SCALED, FAN)
    walk(out, x, *where, n, length, carry, neutral, COMBINE, SCALED, EXCLUSIVE)
