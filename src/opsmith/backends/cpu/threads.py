"""Atomics and calls of native functions, for code that several threads run."""

import platform
import time
from typing import Any

from llvmlite import ir

from opsmith.backends.cpu.blocks import (
    ADDRESS,
    I64,
    Block,
    Pointer,
    builder,
    declared,
    scalar,
    traced,
)
from opsmith.backends.cpu.memory import address_of, get_item, stack
from opsmith.core.dtypes import BOOL, INT64


@traced
def words_at(address: Any) -> Any:
    return Pointer(builder.get().inttoptr(address.value, ADDRESS), INT64)


@traced
def call(function: Any, *arguments: Any) -> Any:
    """Call a C function of words, given by name or by address."""
    emit, words = builder.get(), [address_of(argument).value for argument in arguments]
    if isinstance(function, str):
        return Block(declared(function, I64, *words), INT64)
    signature = ir.FunctionType(I64, [I64] * len(words))
    return Block(emit.call(emit.inttoptr(function.value, signature.as_pointer()), words), INT64)


@traced
def atomic_load(word: Any) -> Any:
    return Block(builder.get().load_atomic(word.typed(I64), "seq_cst", 8), INT64)


@traced
def atomic_store(word: Any, value: Any) -> None:
    builder.get().store_atomic(scalar(value).value, word.typed(I64), "seq_cst", 8)


@traced
def atomic_add(word: Any, value: Any) -> Any:
    """Add to the word, and give what it held before."""
    before = builder.get().atomic_rmw("add", word.typed(I64), scalar(value).value, "seq_cst")
    return Block(before, INT64)


@traced
def atomic_replace(word: Any, old: Any, new: Any) -> Any:
    """Store `new` if the word holds `old`, and tell whether it did."""
    emit = builder.get()
    outcome = emit.cmpxchg(word.typed(I64), scalar(old).value, scalar(new).value, "seq_cst")
    return Block(emit.extract_value(outcome, 1), BOOL)


@traced
def nanoseconds() -> Any:
    reading = stack(scalar(0), 2)
    call("clock_gettime", time.CLOCK_MONOTONIC, reading)
    return get_item(reading, 0) * 10**9 + get_item(reading, 1)


@traced
def pause() -> None:
    if platform.machine() == "x86_64":
        declared("llvm.x86.sse2.pause", ir.VoidType())
