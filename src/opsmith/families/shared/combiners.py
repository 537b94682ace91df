"""The associative operations of scans and scatters."""

import math
from dataclasses import dataclass

from opsmith.core.dtypes import FLOAT64, FLOATS, INT32, DType, Number, computed_in, limits, signed
from opsmith.core.lang import Block, Formula, absolute, copysign, fma, like, where
from opsmith.core.view import Constant, View
from opsmith.families.shared.target import Target


def add(a: Block, b: Block) -> Block:
    return a + b


def subtract(a: Block, b: Block) -> Block:
    return a - b


def multiply(a: Block, b: Block) -> Block:
    return a * b


# No stretch of factors leaves these bounds while the running product stays within float32.
TINY, HUGE = 1e-150, 1e140
OVERFLOWED = 1e300  # times anything from TINY up, it is above HUGE again


def multiply_finitely(a: Block, b: Block) -> Block:
    """A product that overflows for good, but short of infinity, so that a zero still gives zero."""
    product = a * b
    size = absolute(product)
    limit = fma(a, 0, fma(b, 0, HUGE))  # beside an infinity it is NaN, and caps nothing
    kept = where(size < like(size, TINY), 0.0, size)
    return copysign(where(size > limit, like(size, OVERFLOWED), kept), product)


def maximum(a: Block, b: Block) -> Block:
    return where((a >= b) | (a != a), a, b)


def minimum(a: Block, b: Block) -> Block:
    return where((a <= b) | (a != a), a, b)


@dataclass(frozen=True)
class Combiner:
    formula: Formula
    neutral: float  # as a float; integers take the nearest value they have

    @property
    def rounds(self) -> bool:
        """Whether it computes new values, as opposed to choosing one of its operands."""
        return math.isfinite(self.neutral)

    def empty(self, dtype: DType) -> Number:
        """The result for no items at all: 0, 1, or the lowest or highest finite value."""
        return int(self.neutral) if self.rounds else limits(dtype)[self.neutral > 0]

    def identity(self, dtype: DType) -> Constant:
        return Constant.of(self.neutral if dtype in FLOATS else self.empty(dtype), dtype)

    def operand(self, view: View) -> View:
        """Wrapping arithmetic is the same with and without a sign, so one kernel serves both."""
        if self.rounds and view.dtype not in FLOATS:
            return view.reinterpret(signed(view.dtype.itemsize))
        return view

    def accumulator(self, dtype: DType, target: Target, serial: bool = False) -> DType:
        """Adding a long run one by one, as a CPU always does, needs float64; a tree does not."""
        if (
            dtype in FLOATS
            and self.rounds
            and (serial or not target.is_gpu or self is WIDE_PRODUCT)
        ):
            return FLOAT64
        if target.is_gpu and dtype not in FLOATS and dtype.itemsize < 4:
            return INT32  # the width of its registers
        return computed_in(dtype)


SUM = Combiner(add, -0.0)  # adding +0.0 would turn -0.0 into +0.0
PRODUCT = Combiner(multiply, 1.0)
# For rows of float32 or less, whose stretches may leave that range although no running product
# does. It is accumulated in float64.
WIDE_PRODUCT = Combiner(multiply_finitely, 1.0)
MAXIMUM = Combiner(maximum, -math.inf)
MINIMUM = Combiner(minimum, math.inf)
