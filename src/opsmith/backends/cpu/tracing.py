"""Lets Numba kernels use blocks and pointers, and call the Python functions that emit code.

Numba supplies a kernel's control flow and integer arithmetic. A `traced` function is not
compiled by Numba: it runs at compile time and emits its instructions in place, which costs far
less compile time than one more Numba function.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, cast

from llvmlite import ir
from numba.core import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from opsmith.backends.cpu import blocks, lowering
from opsmith.backends.cpu.blocks import (
    ADDRESS,
    Block,
    Pointer,
    builder,
    emitting,
    llvm_type,
    scalar,
    where,
)
from opsmith.backends.cpu.memory import get_item, set_item
from opsmith.core.dtypes import BOOL, INT64, DType, as_dtype


class BlockType(types.Type):
    def __init__(self, dtype: DType, lanes: int) -> None:
        self.item, self.lanes = dtype, lanes
        super().__init__(f"Block[{dtype.name}x{lanes}]")


class PointerType(types.Type):
    def __init__(self, dtype: DType) -> None:
        self.item = dtype
        super().__init__(f"Pointer[{dtype.name}]")


class StaticType(types.Type):
    """Carries a Python object to the traced functions; it has no run-time value."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(f"Static[{value!r}]")


def register(numba_type: type, representation: Callable[[Any], Any]) -> None:
    register_model(numba_type)(
        lambda manager, kind: models.PrimitiveModel(manager, kind, representation(kind))
    )


register(BlockType, lambda kind: llvm_type(kind.item, kind.lanes))
register(PointerType, lambda kind: ADDRESS)
register(StaticType, lambda kind: ADDRESS)


def type_of(value: Any) -> Any:
    """The Numba type that carries a traced value."""
    if isinstance(value, Pointer):
        return PointerType(value.dtype)
    if isinstance(value, Block) and value.lanes:
        return BlockType(value.dtype, value.lanes)
    if isinstance(value, Block):
        return types.boolean if value.dtype == BOOL else types.int64
    if isinstance(value, tuple):
        return types.Tuple([type_of(member) for member in value])
    if isinstance(value, int):
        return types.literal(value)
    return types.none if value is None else StaticType(value)


def to_native(context: Any, value: Any) -> Any:
    if isinstance(value, Block) and not value.lanes and value.dtype != BOOL:
        return value.to(INT64).value
    if isinstance(value, Block | Pointer):
        return value.value
    if isinstance(value, tuple):
        members = [to_native(context, member) for member in value]
        return context.make_tuple(builder.get(), type_of(value), members)
    return ir.Constant(
        context.get_value_type(type_of(value)), value if isinstance(value, int) else None
    )


def from_native(kind: Any, value: Any) -> Any:
    if isinstance(kind, BlockType):
        return Block(value, kind.item, kind.lanes)
    if isinstance(kind, PointerType):
        return Pointer(value, kind.item)
    if isinstance(kind, StaticType):
        return kind.value
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, types.BaseTuple):
        members = (builder.get().extract_value(value, i) for i in range(len(kind)))
        return tuple(map(from_native, kind, members))
    return None if kind == types.none else Block(value, as_dtype(kind.name))


def mentions_ours(kinds: Sequence[Any]) -> bool:
    return any(isinstance(kind, BlockType | PointerType) for kind in kinds)


def expose(name: Any, function: Callable[..., Any], overloads: bool = False) -> None:
    """Make a call of `name` in a kernel emit whatever `function` does."""

    @functools.cache
    def result_type(context: Any, kinds: tuple[Any, ...]) -> Any:
        # The only way to learn the result's type is to emit the code once, into a scratch module.
        scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "scratch")
        with emitting(ir.IRBuilder(scratch.append_basic_block())):
            blanks = (ir.Constant(context.get_value_type(kind), None) for kind in kinds)
            return type_of(function(*map(from_native, kinds, blanks)))

    class Template(AbstractTemplate):
        prefer_literal = True

        def generic(self, kinds: tuple[Any, ...], keywords: Any) -> Any:
            if overloads and not mentions_ours(kinds):
                return None
            return result_type(lowering.context(), tuple(kinds))(*kinds)

    def emit(context: Any, llvm: Any, signature: Any, values: Sequence[Any]) -> Any:
        with emitting(llvm):
            return to_native(context, function(*map(from_native, signature.args, values)))

    Template.key = name
    infer_global(name, types.Function(Template))
    if not overloads:
        lower_builtin(name, types.VarArg(types.Any))(emit)
        return
    for ours in (BlockType, PointerType):
        lower_builtin(name, ours, types.VarArg(types.Any))(emit)
    for number in (types.Integer, types.IntegerLiteral):
        lower_builtin(name, number, BlockType)(emit)


_operation: Any
for _operation in (*blocks.ARITHMETIC, *blocks.COMPARISONS, operator.invert):
    expose(_operation, _operation, overloads=True)
expose(operator.iadd, operator.add, overloads=True)
expose(operator.getitem, get_item, overloads=True)
expose(operator.setitem, set_item, overloads=True)


@blocks.traced
def smallest(*numbers: Any) -> Any:
    return functools.reduce(lambda a, b: where(a < b, a, b), map(scalar, numbers))


@blocks.traced
def largest(*numbers: Any) -> Any:
    return functools.reduce(lambda a, b: where(a > b, a, b), map(scalar, numbers))


EXTREMES = {"min": smallest, "max": largest}


def helper[F: Callable[..., Any]](function: F) -> F:
    """A function with control flow, which Numba compiles. Calling the result emits a call of it."""

    @functools.cache
    def rebound() -> Any:
        # Numba's `min` and `max` would have to be compiled in each process.
        return FunctionType(function.__code__, function.__globals__ | EXTREMES)

    def call(*arguments: Any) -> Any:
        while blocks.untraced:
            marked = blocks.untraced.pop()
            expose(marked, marked)
        kinds, emit = tuple(map(type_of, arguments)), builder.get()
        lowered, context = lowering.lower(rebound(), kinds), lowering.context()
        callee = context.declare_function(emit.module, lowered)
        values = [to_native(context, argument) for argument in arguments]
        _, result = context.call_conv.call_function(emit, callee, lowered.restype, kinds, values)
        return from_native(lowered.restype, result)

    return cast(F, blocks.traced(call))
