"""Operations across the lanes of a block, and formulas applied to blocks."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from opsmith.backends.cpu import blocks
from opsmith.backends.cpu.blocks import (
    ADDRESS,
    I8,
    Block,
    Pointer,
    builder,
    constant,
    declared,
    fma,
    scalar,
    traced,
)
from opsmith.backends.cpu.memory import load, store
from opsmith.backends.cpu.processor import has_feature
from opsmith.core import lang
from opsmith.core.dtypes import FLOAT64, INT32, INT64, UINT8, limits, signed, to_bits, unsigned

where = traced(blocks.where)


def log(x: Any) -> Any:
    """The natural logarithm. LLVM's own would call the C library lane by lane."""
    digits, bias = (52, 1023) if x.dtype == FLOAT64 else (23, 127)
    words, smallest, magic = unsigned(x.dtype.itemsize), 2.0 ** (1 - bias), 2.0**digits

    def of_normal(x: Any, zero: Any) -> Any:
        # Split x into 2**exponent times a mantissa between the square roots of 1/2 and 2.
        root = to_bits(math.sqrt(0.5), x.dtype)
        bits = x.view(words) + ((bias << digits) - root)
        exponent = (bits >> digits | to_bits(magic, x.dtype)).view(x.dtype) - zero
        mantissa = ((bits & (1 << digits) - 1) + root).view(x.dtype)
        return fma(exponent, math.log(2), apply(lang.twice_atanh, (mantissa - 1) / (mantissa + 1)))

    def of_any() -> Any:
        zero = like(x, magic + bias)
        scaled = where(x < smallest, x * magic, x)
        result = of_normal(scaled, where(x < smallest, zero + digits, zero))
        special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
        return where((x > 0) & (x < math.inf), result, special)

    is_normal = count_true(~((x >= smallest) & (x < math.inf))) == 0
    return blocks.branch(is_normal, lambda: of_normal(x, magic + bias), of_any)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The coefficients start with the constant."""
    return functools.reduce(lambda tail, own: fma(tail, x, own), coefficients[::-1])


def exp(x: Any) -> Any:
    digits, bias, terms = (52, 1023, 14) if x.dtype == FLOAT64 else (23, 127, 8)
    held = where(x > -bias, where(x < bias, x, bias), -bias)  # far past overflow and underflow
    # Adding `magic` rounds to a whole number, and leaves that number in the low bits.
    magic = 1.5 * 2.0**digits
    rounded = fma(held, 1 / math.log(2), magic)
    power = rounded.view(signed(x.dtype.itemsize)) - to_bits(magic, x.dtype)
    # ln 2 in two parts, of which the first is short enough to multiply exactly.
    rest = fma(rounded - magic, 2.1219444005469058e-4, fma(rounded - magic, -0.693359375, held))
    result = polynomial(rest, [1 / math.factorial(n) for n in range(terms)])
    for part in (power >> 1, power - (power >> 1)):
        result *= ((part + bias) << digits).view(x.dtype)
    return where(x != x, x, result)


def from_c_library(name: str, x: Any) -> Any:
    name += "f" * (x.dtype != FLOAT64)
    items = (x.lane(i).value for i in range(x.lanes))
    return blocks.joined([Block(declared(name, i.type, i), x.dtype).spread(1) for i in items])


def erf(x: Any) -> Any:
    """In float32, the series near 0 and elsewhere formula 7.1.26 of Abramowitz and Stegun."""
    if x.dtype == FLOAT64:
        return from_c_library("erf", x)
    size = x.intrinsic("fabs")
    series = [
        2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(8)
    ]
    fit = [0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]
    far = 1 - polynomial(1 / fma(size, 0.3275911, 1), fit) * exp(-x * x)
    return where(size < 0.75, x * polynomial(x * x, series), far.intrinsic("copysign", x.value))


def like(block: Any, number: float) -> Any:
    return constant(to_bits(number, block.dtype), unsigned(block.dtype.itemsize), block.lanes).view(
        block.dtype
    )


PRIMITIVES = {
    "where": where,
    "fma": fma,
    "like": like,
    "quotient": lang.quick_quotient,
    "is_double": lambda x: x.dtype == FLOAT64,
    "log": log,
    "quick_log": log,
    "exp": exp,
    "erf": erf,
    "sin": functools.partial(from_c_library, "sin"),
    "cos": functools.partial(from_c_library, "cos"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "absolute": lambda x: x.intrinsic("fabs"),
    "copysign": lambda x, sign: x.intrinsic("copysign", sign.value),
}


@functools.cache
def bound(formula: lang.Formula) -> Any:
    return lang.bind(formula, PRIMITIVES)


@traced
def apply(formula: lang.Formula, *operands: Any) -> Any:
    return bound(formula)(*operands)


@traced
def spread(block: Any, lanes: int) -> Any:
    return block.spread(lanes)


@traced
def cast(block: Any, like: Any) -> Any:
    return block.to(like.dtype)


@traced
def iota(lanes: int) -> Any:
    return constant(range(lanes), INT32)


@traced
def last(block: Any) -> Any:
    """The last lane, in every lane."""
    return block.shuffle([block.lanes - 1] * block.lanes)


@traced
def shifted(block: Any, filler: Any, distance: int = 1) -> Any:
    """Each lane moved up by `distance`, with the top lanes of `filler` below them."""
    start = block.lanes - distance
    return filler.spread(block.lanes).shuffle(range(start, start + block.lanes), block)


def dilated(block: Any, step: int) -> list[Any]:
    """`step` blocks, in which each lane is followed by `step - 1` zeros."""
    lanes = block.lanes
    picks = [lanes if i % step else i // step for i in range(lanes * step)]
    nothing = zeros(block, lanes)
    return [block.shuffle(picks[i : i + lanes], nothing) for i in range(0, len(picks), lanes)]


def transposed(square: list[Any]) -> list[Any]:
    """Interleaving the two halves of the rows, once for each bit of their number, does it."""
    side, half = len(square), len(square) // 2
    picks = [lane // 2 + lane % 2 * side for lane in range(2 * side)]
    for _ in range(half.bit_length()):
        pairs = zip(square[:half], square[half:], strict=True)
        square = [a.shuffle(picks[i : i + side], b) for a, b in pairs for i in (0, side)]
    return square


@traced
def running(combine: lang.Formula, block: Any, neutral: Any) -> Any:
    """The inclusive scan of the lanes."""
    for level in range((block.lanes - 1).bit_length()):
        block = apply(combine, shifted(block, neutral, 1 << level), block)
    return block


@traced
def count_true(mask: Any) -> Any:
    emit = builder.get()
    bits = emit.bitcast(mask.value, ir.IntType(mask.lanes))
    return Block(emit.zext(emit.ctpop(bits), blocks.I64), INT64)


@traced
def first_true(mask: Any) -> Any:
    emit = builder.get()
    bits = emit.bitcast(mask.value, ir.IntType(mask.lanes))
    return Block(emit.zext(emit.cttz(bits, blocks.I1(0)), blocks.I64), INT64)


def across(name: str, block: Any) -> Any:
    function = f"llvm.vector.reduce.{name}.{block.suffix}"
    return Block(declared(function, block.value.type.element, block.value), block.dtype)


@traced
def highest(block: Any) -> Any:
    return across("smax", block)


@traced
def lowest(block: Any) -> Any:
    return across("smin", block)


def packed_words(block: Any, mask: Any) -> Any:
    """The marked lanes of an AVX2 register, moved to its front by an order from a table."""
    emit, name = builder.get(), "packing_orders"
    if name not in emit.module.globals:
        orders = [sorted(range(8), key=lambda lane: ~bits >> lane & 1) for bits in range(256)]
        content = bytearray(lane for order in orders for lane in order)
        table = ir.GlobalVariable(emit.module, ir.ArrayType(I8, len(content)), name)
        table.initializer = ir.Constant(table.value_type, content)
        table.linkage, table.global_constant = "internal", True
    marks = mask.shuffle([word * block.lanes // 8 for word in range(8)])
    bits = Block(emit.bitcast(marks.value, I8), UINT8)
    table = Pointer(emit.bitcast(emit.module.globals[name], ADDRESS), UINT8)
    order = load(table + scalar(bits) * 8, 8).to(INT32).value
    words = declared(
        "llvm.x86.avx2.permd", order.type, emit.bitcast(block.value, order.type), order
    )
    return Block(emit.bitcast(words, block.value.type), *block.form)


@traced
def store_marked(pointer: Any, block: Any, mask: Any) -> None:
    """Store the lanes that `mask` marks, side by side. A whole block's room may be overwritten."""
    # LLVM compresses correctly and quickly only what one AVX-512 instruction can.
    register = 64 if has_feature("avx512f") else 32 if has_feature("avx2") else 0
    width = register // block.dtype.itemsize or 1
    for start in range(0, block.lanes, width):
        lanes = range(start, min(start + width, block.lanes))
        part, marks = block.shuffle(lanes), mask.shuffle(lanes)
        if register == 64:
            part = part.intrinsic("experimental.vector.compress", marks.value, part.value)
        elif register:
            part = packed_words(part, marks)
        store(pointer, part)
        pointer += count_true(marks)


@traced
def marked_bits(block: Any, mask: Any) -> Any:
    """The bit pattern of one of the lanes that `mask` marks."""
    bits = block.view(signed(block.dtype.itemsize))
    return highest(where(mask, bits, limits(bits.dtype)[0]))


@traced
def zeros(like: Any, lanes: int) -> Any:
    return constant(0, like.dtype, lanes)
