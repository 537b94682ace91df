"""Products held as a mantissa and an exponent.

A stretch of factors can overflow although no running product does, as 2, 2, ... after a zero.
Exponents never depend on how a product of mantissas rounds: Triton may compute a scan twice, in
two orders, and take the mantissas from one and the exponents from the other.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.language import Block, Const, as_integer

# Logarithms are fixed-point numbers. Their rounding adds up to a few bits over a tile.
FRACTION_BITS = tl.constexpr(8)
ONE = tl.constexpr(1 << FRACTION_BITS.value)
# Far past any dtype's range, yet a chain's sums of these fit 32 bits.
HUGE_EXPONENT = tl.constexpr(1 << 22)


@triton.jit
def exp2(exponent: Block, like: Block) -> Block:
    biased = (exponent + like.dtype.exponent_bias).to(as_integer(like).dtype)
    return (biased << like.dtype.fp_mantissa_width).to(like.dtype, bitcast=True)


@triton.jit
def split(x: Block) -> Block:
    """A mantissa in [1, 2), an exponent, and whether x has them: not if 0, infinite or NaN."""
    DIGITS: Const = x.dtype.fp_mantissa_width
    BIAS: Const = x.dtype.exponent_bias
    is_tiny = tl.abs(x) < 2.0**-100
    bits = as_integer(tl.where(is_tiny, x * 2.0**64, x))
    field = (bits >> DIGITS) & (2 * BIAS + 1)
    is_regular = (field != 0) & (field != 2 * BIAS + 1)
    exponent = tl.where(is_regular, field - BIAS, 0)
    mantissa = (bits - (exponent << DIGITS)).to(x.dtype, bitcast=True)
    return mantissa, exponent.to(tl.int32) - tl.where(is_tiny, 64, 0), is_regular


@triton.jit
def balance(x: Block) -> Block:
    """Rescale a tile's factors so that their running products along axis 1 stay near 1.

    Gives them, the exponent that each running product lacks, and that of the whole product.
    """
    mantissa, exponent, is_regular = split(x)
    fraction = ptx.log2(tl.abs(mantissa).to(tl.float32)) * ONE + 0.5
    own = (exponent << FRACTION_BITS) + tl.where(is_regular, fraction.to(tl.int32), 0)
    running = tl.cumsum(own, 1)
    carries = (running >> FRACTION_BITS) - ((running - own) >> FRACTION_BITS) > exponent
    whole = tl.sum(own, 1, keep_dims=True) >> FRACTION_BITS
    return tl.where(carries, mantissa * 0.5, mantissa), running >> FRACTION_BITS, whole


@triton.jit
def is_mild(x: Block) -> Block:
    """Whether every product of factors along axis 1 stays within 2**±30 without `balance`."""
    swing = tl.sum(tl.abs(ptx.log2(tl.abs(x).to(tl.float32))), 1)
    return tl.min((swing < 30).to(tl.int32)) != 0


@triton.jit
def is_sound(factors: Block, products: Block) -> Block:
    """Whether running products that were found without exponents are right.

    A stretch is the ratio of two of them, so it stayed in range if they are all moderate. With no
    factor above 1, a stretch underflows only after they do.
    """
    LIMIT: Const = 2.0 ** (factors.dtype.exponent_bias // 2 - 1)
    limit = tl.full((), LIMIT, factors.dtype)
    is_moderate = (tl.abs(products) < limit) & (tl.abs(products) > 1 / limit)
    # One sum counts the extreme products in its low half, and the large factors in its high.
    counts = tl.sum(tl.where(is_moderate, 0, 1) + tl.where(tl.abs(factors) <= 1, 0, 1 << 16))
    return (counts & 0xFFFF == 0) | (counts >> 16 == 0)


@triton.jit
def centred(total: Block) -> Block:
    """The same product with a mantissa so near 1 that a whole chain of them can be multiplied."""
    mantissa, exponent, _ = split(total[0])
    is_high = tl.abs(mantissa) > 1.4142
    exponent = tl.minimum(tl.maximum(total[1] + exponent + is_high, -HUGE_EXPONENT), HUGE_EXPONENT)
    return tl.where(is_high, mantissa * 0.5, mantissa), exponent


@triton.jit
def value_of(x: Block, exponent: Block) -> Block:
    LIMIT: Const = 2 * x.dtype.exponent_bias - 2
    exponent = tl.minimum(tl.maximum(exponent, -LIMIT), LIMIT).to(tl.int32)
    return x * exp2(exponent >> 1, x) * exp2(exponent - (exponent >> 1), x)
