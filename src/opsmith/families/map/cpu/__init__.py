"""Tiling of maps for the CPU.

A kernel walks runs along the innermost axis. Tiling chooses the runs, so that vectors are full
and each cache line is fetched once.
"""

import math
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

from opsmith.core.dtypes import unsigned
from opsmith.core.lang import identity
from opsmith.core.spec import Shape
from opsmith.core.view import View, merge_axes
from opsmith.families.map.cpu.walks import (
    copying,
    is_costly,
    long_copies,
    short_rows,
    transposing,
    walk,
)
from opsmith.families.shared.cpu import (
    ITEM_LANES,
    LINE_BYTES,
    SHUFFLED_STEPS,
    as_bytes,
    repeated_byte,
    shuffled,
    streams,
)
from opsmith.families.shared.launch import Fixed, Launch, Launches, Table, launch
from opsmith.families.shared.sizes import cdiv
from opsmith.families.shared.target import Target

LONGEST_GROUP = 4
SHORT_ROW_BYTES = 256
REPEATED_BYTES = 1 << 13  # a short row that is repeated is first made this long
# The most items in a run that is made of short axes, or that crosses the rows of an operand.
RUN = 256


def tile(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any], target: Target
) -> Launches:
    if split := many_short_repeats(out, shape, strides, shared):
        for part in blocked(out, shape, strides, shared, *split):
            yield from tile(*part, target)
        return
    shape, strides, shared = yield from without_slow_repeats(shape, strides, shared, target)
    out, shape, strides, shared = in_wider_items(out, shape, strides, shared)
    inner, size = shape[-1], out.dtype.itemsize
    if is_long_copy(out, shape, strides, shared):
        yield long_copies(out, shape, strides, shared["operands"][0], target)
    elif (byte := filling_byte(out, strides, shared)) is not None:
        total = inner * size
        tasks, chunk = target.share(total, 1)
        yield launch("map.long_fill", tasks, out=as_bytes(out), byte=byte, total=total, chunk=chunk)
    elif len(shape) == 1:
        yield walk(out, shape, strides, shared, target)
    elif (
        inner <= LONGEST_GROUP
        and inner * shape[-2] >= 32
        and not shared["IS_BAD"]
        and strides[0][-2:] == (inner, 1)
        and all(abs(s[-1]) <= 1 and abs(s[-2]) <= LONGEST_GROUP for s in strides)
    ):
        # Rows this short, such as pixels, share a vector.
        groups = [tuple(member * s[-1] for member in range(inner)) for s in strides]
        outer = [s[:-1] for s in strides]
        steps = [Fixed(s[-1]) for s in outer]
        yield walk(out, shape[:-1], outer, shared, target, steps, groups)
    elif (dense := turned_axis(out, shape, strides, shared)) is not None:
        yield transposing(out, shape, strides, dense, shared["operands"][0], target)
    elif has_short_rows(out, shape, strides, shared):
        yield short_rows(out, shape, strides, shared, target)
    elif is_short(shape, strides, shared):
        axis = max((a for a in range(len(shape)) if math.prod(shape[a:]) >= RUN // 4), default=0)
        yield from in_blocks(out, shape, strides, axis, shared, target)
    elif crossing_axis(strides, size) is not None:
        yield from in_blocks(out, shape, strides, len(shape) - 1, shared, target)
    else:
        yield walk(out, shape, strides, shared, target)


def blocked(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any], axis: int, block: int
) -> Iterator[tuple[View, Shape, list[Shape], dict[str, Any]]]:
    """The same map with `axis` as two, of which the inner has `block` items; then what is left."""
    blocks, rest = divmod(shape[axis], block)
    split = [(*s[:axis], s[axis] * block, *s[axis:]) for s in strides]
    for start, count, length in [(0, blocks, block), (blocks * block, 1, rest)][: 1 + bool(rest)]:
        cursors = zip((out, *shared["operands"]), strides, strict=True)
        first, *others = (moved(cursor, start * s[axis]) for cursor, s in cursors)
        sizes = (*shape[:axis], count, length, *shape[axis + 1 :])
        yield first, sizes, split, shared | {"operands": tuple(others)}


def moved(cursor: Any, items: int) -> Any:
    if isinstance(cursor, View):
        return replace(cursor, offset=cursor.offset + items)
    return cursor + items if isinstance(cursor, int) else cursor


def long_axis(shape: Shape, size: int) -> int:
    """The innermost axis that, with those after it, is more than a short row."""
    long = (a for a in range(len(shape)) if math.prod(shape[a:]) * size >= SHORT_ROW_BYTES)
    return max(long, default=0)


def many_short_repeats(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any]
) -> tuple[int, int] | None:
    """An axis along which a copy repeats a short row, and how many repeats make a long one."""
    axis = long_axis(shape, out.dtype.itemsize)
    block = cdiv(REPEATED_BYTES, math.prod(shape[axis + 1 :]) * out.dtype.itemsize)
    is_copy = shared["FORMULA"] is identity and isinstance(shared["operands"][0], View)
    is_repeat = is_copy and axis < len(shape) - 1 and not strides[1][axis]
    return (axis, block) if is_repeat and shape[axis] >= 8 * block else None


def without_slow_repeats(
    shape: Shape, strides: list[Shape], shared: dict[str, Any], target: Target
) -> Generator[Launch, None, tuple[Shape, list[Shape], dict[str, Any]]]:
    """Make a dense copy of each operand that is slow to read and would be read several times."""
    operands, strides, total = list(shared["operands"]), list(strides), math.prod(shape)
    for i, (operand, steps) in enumerate(zip(operands, strides[1:], strict=True)):
        if not isinstance(operand, View):
            continue
        own, size = operand.restride(shape, steps).without_repeats().shape, operand.dtype.itemsize
        choices = [] if steps[-1] in (-1, 0, 1) else [own]
        is_copy = shared["FORMULA"] is identity
        if is_copy and shape[-1] * size < SHORT_ROW_BYTES and total >= 1 << 14:
            # Short rows are slow too, so the copy takes in the repeats that make them long.
            cut = long_axis(shape, size)
            choices.insert(0, (*own[:cut], *shape[cut:]))
        if own := next((c for c in choices if total >= max(3 * math.prod(c), 1 << 12)), ()):
            dense = View.new(own, operand.dtype)
            merged, between = merge_axes(own, [dense.strides, steps])
            yield from tile(dense.bits(), merged, between, copying(operand.bits()), target)
            operands[i], strides[i + 1] = dense, dense.broadcast_to(shape).strides
    return (*merge_axes(shape, strides), shared | {"operands": tuple(operands)})


def copies_bits(out: View, shared: dict[str, Any]) -> bool:
    source = shared["operands"][0]
    is_copy = shared["FORMULA"] is identity and isinstance(source, View) and not shared["IS_BAD"]
    return is_copy and source.dtype == out.dtype


def copies_rows(out: View, strides: list[Shape], shared: dict[str, Any]) -> bool:
    return copies_bits(out, shared) and all(s[-1] == 1 for s in strides)


def turned_axis(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any]
) -> int | None:
    """Of a copy that is best made in squares: the axis along which the source is dense."""
    if not copies_bits(out, shared) or strides[0][-1] != 1 or strides[1][-1] in SHUFFLED_STEPS:
        return None
    dense = (axis for axis, step in enumerate(strides[1]) if step == 1 and shape[axis] >= 16)
    return next(dense, None) if shape[-1] >= 32 else None


def in_wider_items(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any]
) -> tuple[View, Shape, list[Shape], dict[str, Any]]:
    """Copy a short row as a few wide items, which then share a vector with those of other rows."""
    if len(shape) > 1 and copies_rows(out, strides, shared):
        source, size = shared["operands"][0], out.dtype.itemsize
        between = [step for s in strides for step in s[:-1]]
        factor = math.gcd(8 // size, shape[-1], out.offset, source.offset, *between)
        longest = max(shape[-1], *(abs(s[-2]) for s in strides))
        if factor > 1 and longest <= LONGEST_GROUP * factor:
            dtype = unsigned(size * factor)
            out, source = (View(v.buffer, dtype, (), (), v.offset // factor) for v in (out, source))
            wide = [(*(step // factor for step in s[:-1]), 1) for s in strides]
            return out, *merge_axes((*shape[:-1], shape[-1] // factor), wide), copying(source)
    return out, shape, strides, shared


def is_long_copy(out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any]) -> bool:
    is_long = shape[-1] * out.dtype.itemsize > LINE_BYTES
    if len(shape) > 1 and has_short_rows(out, shape, strides, shared):
        return False
    return is_long and copies_rows(out, strides, shared) and not streams(out, shared["operands"])


def filling_byte(out: View, strides: list[Shape], shared: dict[str, Any]) -> int | None:
    source = shared["operands"][0]
    is_dense = strides[0] == (1,) and not streams(out, [source])
    is_fill = shared["FORMULA"] is identity and not shared["IS_BAD"]
    return repeated_byte(source, out) if is_fill and is_dense else None


def has_short_rows(out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any]) -> bool:
    inner, size = shape[-1], out.dtype.itemsize
    if shared["IS_BAD"] or is_costly(shared) or inner > 64:
        return False
    if all(s[-1] in SHUFFLED_STEPS for s in strides):
        return inner > 2 and inner * size <= (LINE_BYTES if streams(out) else SHORT_ROW_BYTES)
    # Only a copy is as quick item by item as it is in vectors that are read item by item.
    return shared["FORMULA"] is identity and inner >= 8 and crossing_axis(strides, size) is None


def is_short(shape: Shape, strides: list[Shape], shared: dict[str, Any]) -> bool:
    """Whether rows cost more to start than their items would cost to read one by one."""
    if any(s[-1] not in SHUFFLED_STEPS for s in strides) or strides[0][-1] != 1:
        return shape[-1] < 32
    if is_costly(shared) and 2 * (-shape[-1] % ITEM_LANES) > shape[-1]:  # many lanes would idle
        return True
    return shape[-1] <= 6 or (len(shape) > 2 and shape[-1] * shape[-2] < 48)


def crossing_axis(strides: list[Shape], size: int) -> int | None:
    """The axis that follows the cache lines of an operand whose lines the runs cross."""
    for steps in strides:
        near = [a for a, step in enumerate(steps[:-1]) if 0 < abs(step) * size < LINE_BYTES]
        if near and abs(steps[-1]) * size >= LINE_BYTES:
            return min(near, key=lambda axis: abs(steps[axis]))
    return None


def in_blocks(
    out: View, shape: Shape, strides: list[Shape], axis: int, shared: dict[str, Any], target: Target
) -> Launches:
    """Walk runs made of a block of `axis` and all of the axes after it."""
    block = min(shape[axis], RUN // math.prod(shape[axis + 1 :]))
    for first, whole, split, part in blocked(out, shape, strides, shared, axis, block):
        run = whole[axis + 1 :]
        steps = [run_step(run, s[axis:]) for s in strides]
        # The run's own strides are its steps; a table leaves its cursor where it is.
        own = [0 if isinstance(t, Table) else s[-1] for s, t in zip(strides, steps, strict=True)]
        sizes, *outer = (list(values[: axis + 1]) for values in (whole, *split))
        spans = [max(s[axis:], key=abs) for s in strides]
        near = crossing_axis(
            [(*s, n) for s, n in zip(outer, spans, strict=True)], out.dtype.itemsize
        )
        if near is not None:
            for values in (sizes, *outer):
                values.append(values.pop(near))
        merged, between = merge_axes(tuple(sizes), [tuple(s) for s in outer])
        yield walk(
            first,
            (*merged, math.prod(run)),
            [(*s, step) for s, step in zip(between, own, strict=True)],
            part | {"STREAMS": False},
            target,
            steps,
        )


def run_step(run: Shape, strides: Shape) -> int | Fixed | Table:
    """How an operand moves along a run: by a stride if it can, else by a table of offsets."""
    if len(merge_axes(run, [strides])[0]) == 1:
        return shuffled(strides[-1])
    offsets = [0]
    for size, step in zip(run, strides, strict=True):
        offsets = [offset + i * step for offset in offsets for i in range(size)]
    return Table((*offsets, *[0] * ITEM_LANES))  # so that the last vector needs no mask
