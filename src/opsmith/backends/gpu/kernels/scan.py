"""Scans of (outer, n, inner), a tile at a time. A long line is shared by a chain of programs."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.chain import hand_on, look_back, publish, taken_over, uniform
from opsmith.backends.gpu.kernels.scaled import balance, is_mild, is_sound, value_of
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
def tiles(
    out: Block, x: Block, outer: Block, n: Block, inner: Block, count: Block, neutral: Block,
    start: Block, chain: Block, part: Block, ahead: Block, COMBINE: Const, SCALED: Const,
    EXCLUSIVE: Const, PLANES: Const, ITEMS: Const, COLUMNS: Const, FAN: Const,
) -> None:  # fmt: skip
    """A program scans one tile. `chain` is None if a line fits one tile.

    If launches take turns with the chain's memory, `part` has this one's first tile, its turn, and
    how many tiles of a strip it takes: all of several strips, or some of one.
    """
    number = program(n) if part is None else part[0] + program(n)
    strip, link, planes, i, columns = tile_at(number, count, inner, PLANES, ITEMS, COLUMNS, 1, 1)
    live = (planes < outer) & (i < n) & (columns < inner)
    # An exclusive scan is the scan of the items before.
    source = x[0] + (planes * x[1] + (i - 1 if EXCLUSIVE else i) * x[2] + columns * x[3])
    mask = live & (i > 0) if EXCLUSIVE else live
    # Were `neutral` chosen after the load, Triton 3.9's assembler would wait for each load in turn.
    absent = neutral.to(x[0].dtype.element_ty)
    items = widen(tl.load(source, mask, absent)).to(neutral.dtype)
    if ahead is not None:
        # Memory stays busy while programs wait, as each fetches a later one's tile into the cache.
        SECTOR: Const = SECTOR_BITS // x[0].dtype.element_ty.primitive_bitwidth
        _, _, far_planes, far_i, far_columns = tile_at(
            number + ahead, count, inner, PLANES, ITEMS, COLUMNS, max(1, SECTOR // COLUMNS),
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
        links, form = (
            links + tl.arange(0, COLUMNS)[None, None, :],
            (plane, tl.full((), 1, tl.int32)),
        )
        if part is not None:
            _, turn, length = part
            form, is_resumed, is_cut = (plane, turn.to(tl.int32)), link >= length, link + 1 < count
            strip, link, count = program(n) // length, program(n) % length, length
        own: Block = (tl.reduce(items, 1, unwrapped(COMBINE), keep_dims=True),)
        if SCALED:
            own += (whole,)
        level = links + strip * chain_words
        publish(level + link * COLUMNS, form, own)
    totals = items
    # The branch is always taken. Without it the assembler publishes only in mid-scan.
    if chain is None or ptx.thread() >= 0:
        totals = tl.associative_scan(items, 1, unwrapped(COMBINE))
    if chain is not None:
        nothing = uniform(neutral, COLUMNS, SCALED)
        if part is not None:
            if is_resumed:
                carry = taken_over(links + chain_words, form, nothing)
        carry = look_back(level, form, link, count, own, carry, nothing, COMBINE, SCALED, FAN)
        if part is not None:
            if is_cut & (link + 1 == count):
                hand_on(links + chain_words, form, carry, own, COMBINE, SCALED)
    totals = COMBINE(carry[0], totals)
    if SCALED:
        if is_balanced:
            totals = value_of(totals, carry[1] + exponents)
        else:
            totals = value_of(totals, carry[1])
    store(goals, totals, live)
