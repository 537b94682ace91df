"""Loads and stores of blocks. Half floats widen to float32 on the way in and round on the way out.

No access assumes alignment, and none touches memory past the items it is asked for.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from opsmith.backends.cpu.blocks import (
    I32,
    I64,
    Block,
    Pointer,
    builder,
    constant,
    declared,
    llvm_type,
    scalar,
    traced,
    where,
)
from opsmith.backends.cpu.processor import has_feature
from opsmith.core.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    HALVES,
    INT32,
    INT64,
    UINT8,
    DType,
    unsigned,
)

UINT16, UINT32 = unsigned(2), unsigned(4)


def stored_as(dtype: DType) -> DType:
    return UINT16 if dtype in HALVES else UINT8 if dtype == BOOL else dtype


def converts_float16() -> bool:
    """Without these instructions LLVM calls a runtime library that the process may not have."""
    return has_feature("f16c") or has_feature("neon")


def widen(raw: Any, dtype: DType) -> Any:
    if dtype == BFLOAT16:
        return (raw.to(UINT32) << 16).view(FLOAT32)
    if dtype != FLOAT16:
        return raw
    if converts_float16():
        half = builder.get().bitcast(raw.value, ir.VectorType(ir.HalfType(), raw.lanes))
        return Block(builder.get().fpext(half, llvm_type(FLOAT32, raw.lanes)), FLOAT32, raw.lanes)
    bits = raw.to(UINT32)
    moved = (bits & 0x7FFF) << 13
    rebiased = (moved.view(FLOAT32) * 2.0**112).view(UINT32)
    magnitude = where(moved >= 0x7C00 << 13, moved | 0x7F800000, rebiased)
    return (magnitude | (bits & 0x8000) << 16).view(FLOAT32)


def narrow(block: Any, dtype: DType) -> Any:
    if dtype not in HALVES:
        return block.to(stored_as(dtype))
    x = block.to(FLOAT32)
    bits = x.view(UINT32)
    if dtype == BFLOAT16:
        return (where(x != x, 0x7FC00000, bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to(UINT16)
    if converts_float16():
        half = builder.get().fptrunc(x.value, ir.VectorType(ir.HalfType(), x.lanes))
        return Block(builder.get().bitcast(half, llvm_type(UINT16, x.lanes)), UINT16, x.lanes)
    size = bits & 0x7FFFFFFF
    normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13
    # Adding a half leaves the subnormal's digits, correctly rounded, at the low end.
    subnormal = (size.view(FLOAT32) + 0.5).view(UINT32) - (126 << 23)
    finite = where(size >= 143 << 23, 0x7C00, where(size < 113 << 23, subnormal, normal))
    return (where(x != x, 0x7E00, finite) | bits >> 16 & 0x8000).to(UINT16)


def load_raw(pointer: Pointer, lanes: int, mask: Any = None) -> Block:
    zeros = constant(0, stored_as(pointer.dtype), lanes)
    address = pointer.typed(zeros.value.type)
    if mask is None:
        return Block(builder.get().load(address, align=1), *zeros.form)
    name = f"llvm.masked.load.{zeros.suffix}.p0"
    value = declared(name, zeros.value.type, address, I32(1), mask.value, zeros.value)
    return Block(value, *zeros.form)


def store_raw(pointer: Pointer, raw: Block, mask: Any = None) -> None:
    address = pointer.typed(raw.value.type)
    if mask is None:
        builder.get().store(raw.value, address, align=1)
    else:
        name = f"llvm.masked.store.{raw.suffix}.p0"
        declared(name, ir.VoidType(), raw.value, address, I32(1), mask.value)


def addresses(pointer: Pointer, offsets: Any) -> Any:
    base = Block(builder.get().ptrtoint(pointer.value, I64), INT64)
    each = offsets.to(INT64) * pointer.dtype.itemsize + base
    item = llvm_type(stored_as(pointer.dtype))
    return builder.get().inttoptr(each.value, ir.VectorType(item.as_pointer(), offsets.lanes))


def gather_raw(pointer: Pointer, offsets: Any, mask: Any) -> Block:
    zeros = constant(0, stored_as(pointer.dtype), offsets.lanes)
    mask = constant(1, BOOL, offsets.lanes) if mask is None else mask
    name = f"llvm.masked.gather.{zeros.suffix}.v{offsets.lanes}p0"
    sources = addresses(pointer, offsets)
    value = declared(name, zeros.value.type, sources, I32(1), mask.value, zeros.value)
    return Block(value, *zeros.form)


def scatter_raw(pointer: Pointer, offsets: Any, raw: Block, mask: Any) -> None:
    mask = constant(1, BOOL, raw.lanes) if mask is None else mask
    name = f"llvm.masked.scatter.{raw.suffix}.v{raw.lanes}p0"
    declared(name, ir.VoidType(), raw.value, addresses(pointer, offsets), I32(1), mask.value)


@traced
def first(count: Any, lanes: int) -> Any:
    """A mask of the first `count` lanes."""
    count = scalar(count)
    return constant(range(lanes), INT32) < where(count < lanes, count, lanes)


def whole_or_part(count: Any, lanes: int, access: Callable[[Any], Any]) -> Any:
    """`access(None)` if all lanes are wanted, else `access(count)`: masks are slow on some CPUs."""
    if count is None or lanes == 1 or isinstance(count, int):
        return access(count if isinstance(count, int) and count < lanes else None)
    emit, results = builder.get(), []
    with emit.if_else((count >= lanes).value, likely=True) as branches:
        for branch, wanted in zip(branches, (None, count), strict=True):
            with branch:
                results.append((access(wanted), emit.block))
    if results[0][0] is None:
        return None
    merged = emit.phi(results[0][0].value.type)
    for block, origin in results:
        merged.add_incoming(block.value, origin)
    return Block(merged, *results[0][0].form)


@traced
def load(pointer: Pointer, lanes: int, count: Any = None, step: Any = 1) -> Any:
    """`lanes` items that lie `step` apart. Only the first `count`, at least one, are read."""
    if isinstance(step, int):
        return load_groups(pointer, lanes, count, step, (0,))
    return load_at(pointer, constant(range(lanes), INT64) * step, count)


def load_groups(pointer: Pointer, groups: int, count: Any, step: int, group: Any) -> Any:
    """Groups `step` apart, of the items at offsets `group`: one wide load and a shuffle."""
    offsets = [row * step + member for row in range(groups) for member in group]
    low, span = min(offsets), max(offsets) - min(offsets) + 1

    def access(count: Any) -> Block:
        mask = None
        if count is not None and step:
            mask = first((count - 1) * abs(step) + max(group) - min(group) + 1, span)
            mask = mask.shuffle(range(span)[::-1]) if step < 0 else mask
        return load_raw(pointer + low, span, mask)

    raw = whole_or_part(count if step else None, groups, access)
    return widen(raw.shuffle([offset - low for offset in offsets]), pointer.dtype)


@traced
def load_at(pointer: Pointer, offsets: Any, count: Any = None) -> Any:
    def access(count: Any) -> Block:
        return gather_raw(pointer, offsets, None if count is None else first(count, offsets.lanes))

    return widen(whole_or_part(count, offsets.lanes, access), pointer.dtype)


@traced
def store(pointer: Pointer, block: Any, count: Any = None, step: Any = 1) -> None:
    """The inverse of `load`."""
    lanes = block.lanes
    if not isinstance(step, int) or abs(step) != 1:
        store_at(pointer, constant(range(lanes), INT64) * step, block, count)
        return
    order = range(lanes)[::step]
    raw = narrow(block, pointer.dtype).shuffle(order)

    def access(count: Any) -> None:
        mask = None if count is None else first(count, lanes).shuffle(order)
        store_raw(pointer + -order[0], raw, mask)

    whole_or_part(count, lanes, access)


@traced
def store_at(pointer: Pointer, offsets: Any, block: Any, count: Any = None) -> None:
    raw = narrow(block, pointer.dtype)

    def access(count: Any) -> None:
        scatter_raw(pointer, offsets, raw, None if count is None else first(count, raw.lanes))

    whole_or_part(count, raw.lanes, access)


@traced
def prefetch(pointer: Pointer, items: int = 1) -> None:
    """Start fetching the cache lines of `items` items. A bad address does no harm."""
    for offset in range(0, items, 64 // pointer.dtype.itemsize):
        address = (pointer + offset).value
        declared("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


@traced
def stack(like: Any, items: int) -> Any:
    """Room on the kernel's stack, for items with the dtype of a block or pointer."""
    dtype = like.dtype
    emit = builder.get()
    with emit.goto_entry_block():
        room = emit.alloca(ir.IntType(8), items * dtype.itemsize)
    room.align = 64
    return Pointer(room, dtype)


@traced
def retyped(pointer: Pointer, like: Any) -> Pointer:
    return Pointer(pointer.value, like.dtype)


def get_item(pointer: Pointer, index: Any) -> Any:
    """One integer; a kernel writes this as a subscript."""
    return load_raw(pointer + index, 0)


def set_item(pointer: Pointer, index: Any, value: Any) -> None:
    store_raw(pointer + index, scalar(value).to(stored_as(pointer.dtype)))
