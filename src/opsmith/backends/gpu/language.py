"""What all GPU kernels share: formulas, loads that widen, fast division and fault reports."""

import functools
from typing import Any, TypeAlias

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.core import lang

Block: TypeAlias = tl.tensor  # a block, a scalar, a pointer, or a tuple of them
Const: TypeAlias = tl.constexpr


@triton.jit
def where(condition: Block, chosen: Block, other: Block) -> Block:
    return tl.where(condition, chosen, other)


@triton.jit
def quick_log(x: Block) -> Block:
    return tl.log(x) if x.dtype == tl.float64 else ptx.log2(x) * 0.6931471805599453


@triton.jit
def like(block: Block, NUMBER: Const) -> Block:
    return tl.full(block.shape, NUMBER, block.dtype)


@triton.jit
def quotient(a: Block, b: Block) -> Block:
    return a / b if a.dtype == tl.float64 else tl.div_rn(a, b)


@triton.jit
def sqrt(x: Block) -> Block:
    return tl.sqrt(x) if x.dtype == tl.float64 else tl.sqrt_rn(x)


@triton.jit
def copysign(x: Block, sign: Block) -> Block:
    SIGN: Const = -(2**63) if x.dtype == tl.float64 else -(2**31)
    return (as_integer(x) & ~SIGN | as_integer(sign) & SIGN).to(x.dtype, bitcast=True)


@triton.jit
def fma(a: Block, b: Block, c: Block) -> Block:
    # tl.fma would round a Python number to float32 even beside a float64 block.
    return tl.fma(a, b * tl.full((), 1, a.dtype), c * tl.full((), 1, a.dtype))


@triton.constexpr_function
def is_double(x: Any) -> bool:
    return bool(x.dtype == tl.float64)


@triton.jit
def absolute(x: Block) -> Block:
    return tl.abs(x)


@triton.jit
def log(x: Block) -> Block:
    return tl.log(x)


@triton.jit
def exp(x: Block) -> Block:
    return tl.exp(x)


@triton.jit
def floor(x: Block) -> Block:
    return tl.floor(x)


@triton.jit
def sin(x: Block) -> Block:
    return tl.sin(x)


@triton.jit
def cos(x: Block) -> Block:
    return tl.cos(x)


@triton.jit
def erf(x: Block) -> Block:
    return tl.erf(x)


# Each primitive of the formula language has a function of its name above.
PRIMITIVES = {name: globals()[name] for name in lang.PRIMITIVES}


@functools.cache
def compiled(formula: lang.Formula) -> Any:
    """A formula as a Triton function."""
    return lang.bind(formula, {**PRIMITIVES, "tl": tl, "Block": Block}, triton.jit, tl.constexpr)


def at_compile_time[F](function: F) -> F:
    """Let kernels call plain Python. Unlike a constexpr function's, its result is not wrapped."""
    function.__triton_builtin__ = True  # type: ignore[attr-defined]
    return function


@at_compile_time
def unwrapped(formula: Any) -> Any:
    """A formula that came as a constexpr, as tl.reduce and tl.associative_scan need it."""
    return getattr(formula, "value", formula)


@triton.jit
def widen(x: Block) -> Block:
    return x.to(tl.float32) if (x.dtype == tl.float16) | (x.dtype == tl.bfloat16) else x


@triton.jit
def store(pointers: Block, x: Block, mask: Block) -> None:
    """Half types round from float32, as they do on the CPU."""
    if (pointers.dtype.element_ty == tl.float16) | (pointers.dtype.element_ty == tl.bfloat16):
        x = x.to(tl.float32)
    tl.store(pointers, x.to(pointers.dtype.element_ty), mask)


@triton.constexpr_function
def unsigned_type(bits: int) -> Any:
    return getattr(tl, f"uint{bits}")


@triton.jit
def as_integer(x: Block) -> Block:
    """The bits of a block, as signed integers."""
    return x.to(tl.core.get_int_dtype(x.dtype.primitive_bitwidth, True), bitcast=True)


@triton.jit
def program(like: Block) -> Block:
    """This program's number, as wide as the launch's run-time integers."""
    return tl.program_id(0).to(like.dtype)


@triton.jit
def divide(n: Block, divisor: Block) -> Block:
    """n // d for n >= 0. In 32 bits it is a multiplication; see `families.shared.sizes.divisor`."""
    if divisor[0].dtype == tl.int64:
        quotient = n // divisor[0]
    else:
        quotient = (tl.umulhi((n + n).to(tl.uint32), divisor[1]) >> divisor[2]).to(tl.int32)
    return quotient


@triton.jit
def report(fault: Block, items: Block, is_bad: Block, bound: Block) -> None:
    """If any item is bad, record one for `checked()`, or else print it and stop the stream."""
    if tl.max(is_bad.to(tl.int32)) != 0:
        item = tl.max(tl.where(is_bad, as_integer(items).to(tl.int64), -(2**63)))
        found = item.to(as_integer(items).dtype).to(items.dtype, bitcast=True)
        if fault[0].to(tl.int64) == 0:
            if ptx.thread() == 0:
                tl.device_print(fault[1], found)
                if bound is not None:
                    tl.device_print(fault[2], bound)
                tl.device_assert(item != item, fault[2])
        elif tl.atomic_xchg(fault[0], 1) == 0:
            tl.store(fault[0] + 1, found.to(tl.int64) if found.dtype.is_int() else item)
            if bound is not None:
                tl.store(fault[0] + 2, bound)
