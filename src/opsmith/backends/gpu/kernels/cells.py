"""Sums of floats in shared memory that come out the same in any order.

A cell first notes the largest exponent among its terms. In units that follow from it the terms are
integers, which atomics add exactly. A float32 takes 64 bits and a float64 twice that, of which
`digits` hold a term and the rest leave room for carries.

CELLS cells lie in planes of 32-bit words: the notes, then the halves of each sum.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.scaled import value_of
from opsmith.backends.gpu.language import Block, Const, as_integer

# A note is 0 without terms, this if all are -0.0, and otherwise two more than an exponent field.
NEGATIVE_ZERO = tl.constexpr(1)
# Among infinities, a sum counts the positive ones in its low half and the negative in its high.
HIGH = tl.constexpr(1 << 32)
INF = tl.constexpr(float("inf"))


@triton.constexpr_function
def planes(dtype: tl.dtype) -> int:
    return int(1 + dtype.primitive_bitwidth // 16)


@triton.jit
def digits_for(terms: Block) -> Block:
    return 61 - ptx.highest_bit(terms)


@triton.jit
def clear(cells: Block, CELLS: Const, PLANES: Const) -> None:
    for plane in tl.static_range(PLANES):
        ptx.store(cells + 4 * CELLS * plane, cells * 0, True)


@triton.jit
def note(cells: Block, x: Block, mask: Block) -> None:
    bits = as_integer(x)
    field = (bits >> x.dtype.fp_mantissa_width).to(tl.int32) & 2 * x.dtype.exponent_bias + 1
    ptx.raise_to(cells, tl.where((x == 0) & (bits < 0), NEGATIVE_ZERO, field + 2), mask)


@triton.jit
def scale_of(noted: Block, digits: Block, DTYPE: Const) -> Block:
    """The exponent that turns a cell's terms into units, and whether they are all finite."""
    BIAS: Const = DTYPE.exponent_bias
    return digits + BIAS + 1 - tl.maximum(noted, 3), noted < 2 * BIAS + 3


@triton.jit
def add_units(low: Block, units: Block, mask: Block, CELLS: Const) -> None:
    """A 64-bit atomic on shared memory is a loop, which crawls at a busy cell."""
    before = ptx.fetch_add(low, units.to(tl.int32), mask).to(tl.uint32)
    carry = before + units.to(tl.uint32) < before
    ptx.add_to(low + 4 * CELLS, (units >> 32).to(tl.int32) + carry.to(tl.int32), mask)


@triton.jit
def add(cells: Block, x: Block, mask: Block, digits: Block, CELLS: Const) -> None:
    scale, is_finite = scale_of(ptx.load(cells, tl.int32), digits, x.dtype)
    scaled = value_of(x, scale)
    units, is_nan = scaled.to(tl.int64), x != x
    infinities = ((x == INF) | is_nan) + ((x == -INF) | is_nan).to(tl.int64) * HIGH
    add_units(cells + 4 * CELLS, tl.where(is_finite, units, infinities), mask, CELLS)
    if x.dtype == tl.float64:
        rest = value_of(scaled - units.to(tl.float64), digits).to(tl.int64)
        add_units(cells + 12 * CELLS, rest, mask, CELLS)


@triton.jit
def units_at(low: Block, CELLS: Const) -> Block:
    high = ptx.load(low + 4 * CELLS, tl.int32).to(tl.int64)
    return high << 32 | ptx.load(low, tl.int32).to(tl.uint32).to(tl.int64)


@triton.jit
def total(cells: Block, digits: Block, DTYPE: Const, CELLS: Const) -> Block:
    """The sums, and which cells had terms."""
    noted, units = ptx.load(cells, tl.int32), units_at(cells + 4 * CELLS, CELLS)
    scale, is_finite = scale_of(noted, digits, DTYPE)
    x = units.to(DTYPE)
    if tl.float64 == DTYPE:
        rest = value_of(units_at(cells + 12 * CELLS, CELLS).to(DTYPE), -digits)
        x += (units - x.to(tl.int64)).to(DTYPE) + rest  # so that it rounds once
    x = value_of(x, -scale) * tl.where(noted == NEGATIVE_ZERO, -1.0, 1.0)
    infinite = tl.where(units % HIGH != 0, INF, 0) - tl.where(units >= HIGH, INF, 0)
    return tl.where(is_finite, x, infinite), noted != 0
