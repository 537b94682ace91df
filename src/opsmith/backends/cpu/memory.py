"""Loads and stores of blocks. Half floats widen to float32 on the way in and round on the way out.

No access assumes alignment, and none touches memory past the items it is asked for.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from opsmith.backends.cpu.blocks import (
    ADDRESS,
    I32,
    I64,
    Block,
    Pointer,
    branch,
    builder,
    constant,
    declared,
    each,
    joined,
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
from opsmith.families.shared.cpu import AHEAD_BYTES, ALIASED_BYTES, LINE_BYTES

UINT16, UINT32 = unsigned(2), unsigned(4)
LINE = LINE_BYTES  # also the size of the widest register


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
    if converts_float16() and raw.lanes == 1:
        # LLVM would insert the item into a used register, and wait for that register's last use.
        word = opaque(raw.lane(0).to(UINT32)).value
        pair = Block(builder.get().bitcast(word, llvm_type(UINT16, 2)), UINT16, 2)
        return widen(pair, dtype).shuffle([0])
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


@traced
def storable(block: Any, pointer: Pointer) -> Any:
    """A block in as few bits as `store` takes it in."""
    return block.to(FLOAT32) if pointer.dtype in HALVES else narrow(block, pointer.dtype)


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


@traced
def first(count: Any, lanes: int) -> Any:
    """A mask of the first `count` lanes."""
    count = scalar(count)
    if not has_feature("avx512f"):  # which has registers for masks
        return constant(range(lanes), INT32) < where(count < lanes, count, lanes)
    bits = where(count < lanes, (1 << where(count > 0, count, 0)) - 1, -1)
    own = builder.get().trunc(bits.value, ir.IntType(lanes))
    return Block(builder.get().bitcast(own, llvm_type(BOOL, lanes)), BOOL, lanes)


def load_part(pointer: Pointer, lanes: int, count: Any, step: int) -> Any:
    """Zeros but for the first `count` lanes, or the last if `step` is -1."""
    if has_feature("avx512bw" if pointer.dtype.itemsize < 4 else "avx"):
        return load_raw(pointer, lanes, first(count, lanes).shuffle(range(lanes)[::step]))

    # LLVM would test the lanes one by one. This tests each bit of the count.
    def pieces(pointer: Pointer, lanes: int, count: Any) -> Any:
        half = lanes // 2
        zeros = constant(0, stored_as(pointer.dtype), max(1, half))
        if not half:
            return zeros
        near = pointer + half * (step < 0)
        rest = pieces(near + (count & half) * step, half, count)
        return branch(
            count & half != 0,
            lambda: joined([load_raw(near, half), rest][::step]),
            lambda: joined([rest, zeros][::step]),
        )

    count = where(count > 0, count, 0)
    return branch(
        count < lanes, lambda: pieces(pointer, lanes, count), lambda: load_raw(pointer, lanes)
    )


def store_part(pointer: Pointer, raw: Block, count: Any, step: int) -> None:
    """The same for fewer than all lanes. Before AVX-512, masked stores are slow or missing."""
    if has_feature("avx512bw"):
        store_raw(pointer, raw, first(count, raw.lanes).shuffle(range(raw.lanes)[::step]))
        return

    def piece(at: Pointer, near: Block, far: Block) -> Any:
        def stored() -> Block:
            store_raw(at, near)
            return far

        return branch(count & near.lanes != 0, stored, lambda: near)

    count = where(count > 0, count, 0)
    while half := raw.lanes // 2:
        pointer += half * (step < 0)
        raw = piece(pointer, *[raw.shuffle(range(i, i + half)) for i in (0, half)][::step])
        pointer += (count & half) * step


def whole_or_part(count: Any, lanes: int, access: Callable[[Any], Any]) -> Any:
    """`access(None)` if all lanes are wanted, else `access(count)`: masks are slow on some CPUs."""
    if count is None or lanes == 1 or isinstance(count, int):
        return access(count if isinstance(count, int) and count < lanes else None)
    return branch(count >= lanes, lambda: access(None), lambda: access(count))


@traced
def address_of(pointer: Any) -> Any:
    if isinstance(pointer, Pointer):
        return Block(builder.get().ptrtoint(pointer.value, I64), INT64)
    return scalar(pointer)


def offset_of(i: Any, step: Any) -> Any:
    """Where item `i` lies, given a stride or a table of offsets."""
    return get_item(step, i) if isinstance(step, Pointer) else i * step


def read_each(pointer: Pointer, lanes: int, count: Any, step: Any) -> Block:
    """Items one by one, which most CPUs do faster than their gather instruction."""
    emit, items = builder.get(), constant(0, stored_as(pointer.dtype), lanes)
    if count is None:
        value = items.value
        for lane in range(lanes):
            item = get_item(pointer, offset_of(lane, step))
            value = emit.insert_element(value, item.value, I32(lane))
        return Block(value, *items.form)
    room = stack(items, lanes)
    store_raw(room, items)
    with each(scalar(count)) as i:
        store_raw(room + opaque(i), get_item(pointer, offset_of(i, step)))
    return load_raw(room, lanes)


def write_each(pointer: Pointer, raw: Block, count: Any, step: Any) -> None:
    """The same for stores. An opaque counter keeps LLVM from choosing those instructions."""
    if count is None:
        for lane in range(raw.lanes):
            store_raw(pointer + offset_of(lane, step), raw.lane(lane))
        return
    room = stack(raw, raw.lanes)
    store_raw(room, raw)
    with each(scalar(count)) as i:
        store_raw(pointer + offset_of(i, step), get_item(room, opaque(i)))


@traced
def load(pointer: Pointer, lanes: int, count: Any = None, step: Any = 1) -> Any:
    """`lanes` items that lie `step` apart, or at the offsets in the table `step`.

    Only the first `count`, at least one, are read.
    """
    if isinstance(step, int):
        return load_groups(pointer, lanes, count, step, (0,), 0)
    raw = whole_or_part(count, lanes, lambda count: read_each(pointer, lanes, count, step))
    return widen(raw, pointer.dtype)


def grouped(lanes: int, step: Any, group: Any, part: int) -> list[Any]:
    """The offsets in one block of a run of groups `step` apart, of the items at offsets `group`."""
    items = range(part * lanes, (part + 1) * lanes)
    return [item // len(group) * step + group[item % len(group)] for item in items]


def load_groups(pointer: Pointer, lanes: int, count: Any, step: int, group: Any, part: int) -> Any:
    """One block of `lanes` groups, of which `count` exist, through wide loads and shuffles."""
    offsets = grouped(lanes, step, group, part)
    width = LINE // pointer.dtype.itemsize

    def window(start: int, lanes: int, count: Any) -> Any:
        if count is None:
            return load_raw(pointer + start, lanes)
        last = scalar((count - 1) * step)  # where the last group lies
        if step > 0:
            return load_part(pointer + start, lanes, last + (max(group) + 1 - start), 1)
        return load_part(pointer + start, lanes, (start + lanes - min(group)) - last, -1)

    def register(wanted: list[int], count: Any) -> Block:
        # LLVM shuffles well only within one or two whole registers.
        low, span = min(wanted), max(wanted) - min(wanted) + 1
        lanes = min(width, 1 << span.bit_length() - 1)
        result, own = constant(0, stored_as(pointer.dtype), len(wanted)), range(len(wanted))
        for start in range(low, low + span, lanes):
            start = min(start, low + span - lanes)
            picks = [offset - start if 0 <= offset - start < lanes else -1 for offset in wanted]
            found = window(start, lanes, count).shuffle([max(pick, 0) for pick in picks])
            result = result.shuffle([i + len(own) * (picks[i] >= 0) for i in own], found)
        return result

    def access(count: Any) -> Block:
        starts = range(0, len(offsets), width)
        return joined([register(offsets[start : start + width], count) for start in starts])

    return widen(whole_or_part(count if step else None, lanes, access), pointer.dtype)


def opaque(integer: Any) -> Any:
    """No instruction, but LLVM no longer knows where the integer came from."""
    signature = ir.FunctionType(integer.value.type, [integer.value.type])
    value = builder.get().asm(signature, "", "=r,0", [integer.value], side_effect=False)
    return Block(value, integer.dtype)


def barrier() -> None:
    """No instruction, but it keeps LLVM from merging the like accesses of two branches."""
    builder.get().asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


def stream_raw(pointer: Pointer, raw: Any) -> None:
    """Store past the caches, which spares reading the lines first. It needs alignment."""
    emit, size = builder.get(), raw.lanes * raw.dtype.itemsize
    alignment = min(LINE, size & -size)
    if pointer.dtype == FLOAT16:
        raw |= opaque(scalar(0))  # a store that LLVM knows to be of halves is never streamed
    with emit.if_else((address_of(pointer) & alignment - 1 == 0).value) as (aligned, unaligned):
        with aligned:
            instruction = emit.store(raw.value, pointer.typed(raw.value.type), align=alignment)
            instruction.set_metadata("nontemporal", emit.module.add_metadata([I32(1)]))
        with unaligned:
            barrier()
            store_raw(pointer, raw)
            barrier()


@traced
def store(
    pointer: Pointer, block: Any, count: Any = None, step: Any = 1, streams: bool = False
) -> None:
    """The inverse of `load`. Whole blocks bypass the caches if it `streams`."""
    lanes, raw = block.lanes, narrow(block, pointer.dtype)
    if isinstance(step, int) and step > 1 and has_feature("avx512bw"):
        # Other CPUs have no masked store of narrow items.
        wanted: Any = first(lanes if count is None else count, lanes)
        for low in range(0, lanes * step, lanes):
            places = range(low, low + lanes)
            picks = [place // step for place in places]
            is_item: Any = constant([place % step == 0 for place in places], BOOL)
            store_raw(pointer + low, raw.shuffle(picks), wanted.shuffle(picks) & is_item)
        return
    if not isinstance(step, int) or abs(step) != 1:
        whole_or_part(count, lanes, lambda count: write_each(pointer, raw, count, step))
        return
    order = range(lanes)[::step]
    start, raw = pointer + -order[0], raw.shuffle(order)

    def access(count: Any) -> None:
        if count is None:
            (stream_raw if streams else store_raw)(start, raw)
        else:
            store_part(start, raw, scalar(count), step)

    whole_or_part(count, lanes, access)


@traced
def copy_items(target: Pointer, source: Pointer, count: Any) -> None:
    """For long runs. The C library need not read the lines that it overwrites."""
    size = scalar(count * target.dtype.itemsize)
    goal, start = Pointer(target.value, UINT8), Pointer(source.value, UINT8)

    def by_library() -> None:
        declared("memcpy", ADDRESS, goal.value, start.value, size.value)

    def by_lines() -> None:
        with each((size + LINE - 1) // LINE) as line:
            done = where(line * LINE < size - LINE, line * LINE, size - LINE)
            store_raw(goal + done, load_raw(start + done, LINE))

    # Zen 3's memcpy is twelve times slower if the target is 1 to 31 bytes further into its page.
    lead = (address_of(goal) - address_of(start) - 1) & ALIASED_BYTES - 1
    branch((lead >= 31) | (size < 1024), by_library, by_lines)


@traced
def fill_items(target: Pointer, byte: Any, count: Any) -> None:
    """The same for a run whose bytes are all alike."""
    size = scalar(count * target.dtype.itemsize)
    declared("memset", ADDRESS, target.value, scalar(byte).to(INT32).value, size.value)


@traced
def items_to_line(pointer: Pointer) -> Any:
    """How many items lie before the next cache line starts."""
    return (-address_of(pointer) & LINE - 1) // pointer.dtype.itemsize


@traced
def prefetch(pointer: Pointer, items: int = 1) -> None:
    """Start fetching the cache lines of `items` items. A bad address does no harm."""
    for offset in range(0, items, LINE // pointer.dtype.itemsize):
        address = (pointer + offset).value
        declared("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


@traced
def read_ahead(pointer: Pointer, lanes: int, step: Any, distance: Any = None) -> None:
    """Ask for the block that a steady reader reaches soon. Hardware stops at each page's end."""
    if isinstance(step, int) and step:
        if distance is None:
            distance = AHEAD_BYTES // pointer.dtype.itemsize * (1 if step > 0 else -1)
        prefetch(pointer + distance, lanes * abs(step))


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
