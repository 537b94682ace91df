"""Blocks and pointers that emit LLVM's portable vector code when Python operates on them.

Formulas and the helpers in `vectors` run on these objects at compile time. Arithmetic keeps a
block's dtype: unlike in Numba, nothing widens unless it meets a wider block.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir

from opsmith.backends.cpu.processor import has_feature
from opsmith.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, unsigned

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
ADDRESS = I8.as_pointer()

builder: ContextVar[Any] = ContextVar("builder")

untraced: list[Callable[..., Any]] = []  # marked, and not yet known to Numba


@contextmanager
def emitting(emit: Any) -> Iterator[None]:
    """Inside, operations on blocks add their code to this LLVM builder."""
    token = builder.set(emit)
    try:
        yield
    finally:
        builder.reset(token)


def traced[F: Callable[..., Any]](function: F) -> F:
    """Let kernels call `function`, which gets blocks, pointers and compile-time values."""
    untraced.append(function)
    return function


def llvm_type(dtype: DType, lanes: int = 0) -> Any:
    floats = {FLOAT32: ir.FloatType(), FLOAT64: ir.DoubleType()}
    item = I1 if dtype == BOOL else floats.get(dtype) or ir.IntType(8 * dtype.itemsize)
    return ir.VectorType(item, lanes) if lanes else item


def declared(name: str, result: Any, *arguments: Any) -> Any:
    """Call an LLVM intrinsic or a C function."""
    emit = builder.get()
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = emit.module.globals.get(name) or ir.Function(emit.module, signature, name)
    return emit.call(function, arguments)


@dataclass(frozen=True, eq=False)
class Block:
    """A vector; or, with no lanes, a scalar that takes the dtype of any vector it meets."""

    value: Any
    dtype: DType
    lanes: int = 0

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def suffix(self) -> str:
        """How an intrinsic's name spells this type."""
        bits = 1 if self.dtype == BOOL else 8 * self.dtype.itemsize
        return (f"v{self.lanes}" if self.lanes else "") + f"{'f' if self.is_float else 'i'}{bits}"

    def intrinsic(self, name: str, *others: Any) -> Block:
        result = declared(f"llvm.{name}.{self.suffix}", self.value.type, self.value, *others)
        return Block(result, self.dtype, self.lanes)

    def to(self, dtype: DType) -> Block:
        if dtype == self.dtype:
            return self
        emit, wanted = builder.get(), llvm_type(dtype, self.lanes)
        has_sign = self.dtype.kind == "i"
        if (self.dtype, dtype) == (INT64, FLOAT64) and self.lanes > 1 and lacks_long_conversions():
            return in_two_halves(self)
        if self.is_float and dtype.kind == "f":
            cast = emit.fpext if dtype.itemsize > self.dtype.itemsize else emit.fptrunc
        elif self.is_float:
            cast = emit.fptosi if dtype.kind == "i" else emit.fptoui
        elif dtype.kind == "f":
            cast = emit.sitofp if has_sign else emit.uitofp
        elif dtype.itemsize < self.dtype.itemsize:
            cast = emit.trunc
        else:
            cast = emit.sext if has_sign else emit.zext
        return Block(cast(self.value, wanted), dtype, self.lanes)

    def view(self, dtype: DType) -> Block:
        value = builder.get().bitcast(self.value, llvm_type(dtype, self.lanes))
        return Block(value, dtype, self.lanes)

    def shuffle(self, picks: Sequence[int], other: Block | None = None) -> Block:
        """Lane i of the result is lane `picks[i]` of this block followed by `other`."""
        mask = ir.Constant(ir.VectorType(I32, len(picks)), list(picks))
        second = self if other is None else other
        value = builder.get().shuffle_vector(self.value, second.value, mask)
        return Block(value, self.dtype, len(picks))

    def spread(self, lanes: int) -> Block:
        """A scalar or a single lane, repeated."""
        if self.lanes == lanes:
            return self
        if self.lanes:
            return self.shuffle([0] * lanes)
        blank = ir.Constant(llvm_type(self.dtype, 1), None)
        single = builder.get().insert_element(blank, self.value, I32(0))
        return Block(single, self.dtype, 1).spread(lanes)

    def lane(self, position: int) -> Block:
        return Block(builder.get().extract_element(self.value, I32(position)), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a block's values; use where()")

    def __neg__(self) -> Block:
        emit = builder.get()
        if self.is_float:
            return Block(emit.fneg(self.value), self.dtype, self.lanes)
        return Block(emit.sub(ir.Constant(self.value.type, None), self.value), *self.form)

    def __invert__(self) -> Block:
        return Block(builder.get().xor(self.value, constant(-1, *self.form).value), *self.form)

    @property
    def form(self) -> tuple[DType, int]:
        return self.dtype, self.lanes


def literal(value: Any, dtype: DType) -> float:
    """Floats are rounded here, since llvmlite refuses one that rounds to infinity."""
    if dtype.kind != "f":
        return int(value)
    with np.errstate(over="ignore"):
        return float(dtype.type(value))


def constant(values: Any, dtype: DType, lanes: int = 0) -> Block:
    """A block from one number, or from a number per lane."""
    if isinstance(values, Sequence):
        lanes, values = len(values), [literal(value, dtype) for value in values]
    else:
        values = [literal(values, dtype)] * lanes if lanes else literal(values, dtype)
    return Block(ir.Constant(llvm_type(dtype, lanes), values), dtype, lanes)


@traced
def scalar(value: Any) -> Any:
    """An integer, whether known now or at run time, as an int64 scalar.

    Numba compiles a helper once more for each literal that it is passed; this makes one plain.
    """
    return value.to(INT64) if isinstance(value, Block) else constant(value, INT64)


def unify(*operands: Any) -> list[Any]:
    """Bring operands to one dtype and lane count: floats beat integers, wide beats narrow."""
    blocks = [operand for operand in operands if isinstance(operand, Block)]
    lanes = max(block.lanes for block in blocks)
    dtype = max(
        (block.dtype for block in blocks if block.lanes or not lanes),
        key=lambda dtype: (dtype.kind == "f", dtype != BOOL, dtype.itemsize),
    )
    return [
        operand.to(dtype).spread(lanes)
        if isinstance(operand, Block)
        else constant(operand, dtype, lanes)
        for operand in operands
    ]


def lacks_long_conversions() -> bool:
    return has_feature("sse2") and not has_feature("avx512dq")


def in_two_halves(longs: Any) -> Block:
    """An int64 as a float64: each half becomes the last digits of a large, known float."""
    low = (longs & 0xFFFFFFFF | 0x4330 << 48).view(FLOAT64)
    high = (longs.view(unsigned(8)) >> 32 ^ (0x4530 << 48 | 1 << 31)).view(FLOAT64)
    total: Block = high - (2.0**84 + 2.0**63 + 2.0**52) + low
    return total


def arithmetic(floats: str, signed: str, others: str) -> Callable[[Any, Any], Block]:
    def apply(left: Any, right: Any) -> Block:
        a, b = unify(left, right)
        name = {"f": floats, "i": signed}.get(a.dtype.kind, others)
        if not name:
            raise TypeError(f"this operator does not apply to {a.dtype} blocks")
        return Block(getattr(builder.get(), name)(a.value, b.value), *a.form)

    return apply


def comparison(symbol: str) -> Callable[[Any, Any], Block]:
    def apply(left: Any, right: Any) -> Block:
        a, b = unify(left, right)
        emit = builder.get()
        floats = emit.fcmp_unordered if symbol == "!=" else emit.fcmp_ordered
        compare = {"f": floats, "i": emit.icmp_signed}.get(a.dtype.kind, emit.icmp_unsigned)
        return Block(compare(symbol, a.value, b.value), BOOL, a.lanes)

    return apply


ARITHMETIC = {
    operator.add: arithmetic("fadd", "add", "add"),
    operator.sub: arithmetic("fsub", "sub", "sub"),
    operator.mul: arithmetic("fmul", "mul", "mul"),
    operator.truediv: arithmetic("fdiv", "", ""),
    operator.floordiv: arithmetic("", "sdiv", "udiv"),  # toward zero, as in Triton
    operator.mod: arithmetic("", "srem", "urem"),
    operator.and_: arithmetic("", "and_", "and_"),
    operator.or_: arithmetic("", "or_", "or_"),
    operator.xor: arithmetic("", "xor", "xor"),
    operator.lshift: arithmetic("", "shl", "shl"),
    operator.rshift: arithmetic("", "ashr", "lshr"),
}
COMPARISONS = {
    operator.lt: comparison("<"),
    operator.le: comparison("<="),
    operator.gt: comparison(">"),
    operator.ge: comparison(">="),
    operator.eq: comparison("=="),
    operator.ne: comparison("!="),
}
for _operation, _apply in (ARITHMETIC | COMPARISONS).items():
    setattr(Block, f"__{_operation.__name__.rstrip('_')}__", _apply)
for _operation, _apply in ARITHMETIC.items():
    setattr(Block, f"__r{_operation.__name__.rstrip('_')}__", lambda a, b, f=_apply: f(b, a))


def where(condition: Any, chosen: Any, other: Any) -> Any:
    a, b = unify(chosen, other)
    lanes = max(condition.lanes, a.lanes)
    value = builder.get().select(*(block.spread(lanes).value for block in (condition, a, b)))
    return Block(value, a.dtype, lanes)


def fma(x: Any, y: Any, z: Any) -> Any:
    a, b, c = unify(x, y, z)
    return a.intrinsic("fmuladd", b.value, c.value)


def joined(parts: Sequence[Block]) -> Block:
    """The lanes of several blocks, one after another."""
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2
    left, right = joined(parts[:half]), joined(parts[half:])
    padded = right.shuffle([min(lane, right.lanes - 1) for lane in range(left.lanes)])
    return left.shuffle(range(left.lanes + right.lanes), padded)


def branch(condition: Any, usual: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Emit a choice between two actions, which both give a block or both give None."""
    emit, results = builder.get(), []
    with emit.if_else(condition.value, likely=True) as arms:
        for arm, action in zip(arms, (usual, otherwise), strict=True):
            with arm:
                results.append((action(), emit.block))
    if results[0][0] is None:
        return None
    merged = emit.phi(results[0][0].value.type)
    for block, origin in results:
        merged.add_incoming(block.value, origin)
    return Block(merged, *results[0][0].form)


@contextmanager
def each(count: Any) -> Iterator[Any]:
    """Emit a loop over range(count), whose body runs at least once."""
    emit = builder.get()
    before, body = emit.block, emit.append_basic_block()
    emit.branch(body)
    emit.position_at_end(body)
    counter = emit.phi(I64)
    counter.add_incoming(I64(0), before)
    i: Any = Block(counter, INT64)
    yield i
    following, after = i + 1, emit.append_basic_block()
    counter.add_incoming(following.value, emit.block)
    emit.cbranch((following < count).value, body, after)
    emit.position_at_end(after)


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address of items of `dtype`. Adding to it counts items."""

    value: Any
    dtype: DType

    def __add__(self, items: Any) -> Pointer:
        distance = scalar(items * self.dtype.itemsize)
        return Pointer(builder.get().gep(self.value, [distance.value]), self.dtype)

    def typed(self, item: Any) -> Any:
        return builder.get().bitcast(self.value, item.as_pointer())
