"""A linear recurrence along the lines of (outer, n, inner), as a scan of affine maps."""

import triton
import triton.language as tl

from opsmith.backends.gpu.language import Block, Const, compiled, program
from opsmith.families.scan import recurrence

times = compiled(recurrence.times)


@triton.jit
def compose(gain: Block, total: Block, next_gain: Block, next_total: Block) -> Block:
    return times(gain, next_gain), times(total, next_gain) + next_total


@triton.jit
def tiles(
    out: Block, gains: Block, sums: Block, carries: Block, factors: Block, terms: Block,
    outer: Block, n: Block, inner: Block, count: Block, PLANES: Const, ITEMS: Const,
    COLUMNS: Const,
) -> None:  # fmt: skip
    """Write a tile of `out` or, without one, what the tile does to a carry that passes through."""
    across = (inner + COLUMNS - 1) // COLUMNS
    strip, link = program(n) // count, program(n) % count
    planes = (strip // across * PLANES + tl.arange(0, PLANES))[:, None, None]
    columns = (strip % across * COLUMNS + tl.arange(0, COLUMNS))[None, None, :]
    place = tl.arange(0, ITEMS)[None, :, None]
    i = link * ITEMS + place
    lines = (planes < outer) & (columns < inner)
    live = lines & (i < n)
    before = factors[0] + (planes * factors[1] + (i - 1) * factors[2] + columns * factors[3])
    gain = tl.load(before, live & (i > 0), 1.0)
    total = tl.load(terms[0] + (planes * terms[1] + i * terms[2] + columns * terms[3]), live, 0.0)
    own = (planes * count + i // ITEMS) * inner + columns  # the link's place in the other tensors
    if carries is not None:
        receives = lines & (place == 0) & (i > 0)
        carry = tl.load(carries + (own - inner), receives, 0.0)
        total = tl.where(receives, total + times(carry, gain), total)
    gain, total = tl.associative_scan((gain, total), 1, compose)
    if out is not None:
        tl.store(out[0] + (planes * out[1] + i * out[2] + columns * out[3]), total, live)
    else:
        is_last = lines & (place == ITEMS - 1)
        tl.store(sums + own, total, is_last)
        tl.store(gains + (own - inner), gain, is_last & (i >= ITEMS))
