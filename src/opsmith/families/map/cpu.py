"""Tiling of maps for the CPU.

A kernel walks runs along the innermost axis. Tiling chooses the runs, so that vectors are full
and each cache line is fetched once.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from opsmith.core.dtypes import UINT8, unsigned
from opsmith.core.lang import COSTLY, identity
from opsmith.core.spec import Shape
from opsmith.core.view import Constant, View, merge_axes
from opsmith.families.launch import (
    Fixed,
    Launch,
    Launches,
    Table,
    Target,
    cdiv,
    launch,
    power_of_two,
)

if TYPE_CHECKING:
    from opsmith.families.map.spread import Axis

LINE_BYTES = 64
CACHED_BYTES = 1 << 19  # this much stays in the cache of one core
AHEAD_BYTES = 1 << 13  # how far ahead of a steady reader memory is asked for
# A result has left the caches by the time that it is read, if with its inputs it is this large.
STREAMED_BYTES = 32 << 20
# A kernel reads these strides with wide loads and shuffles.
SHUFFLED_STEPS = (-2, -1, 0, 1, 2, 3)
LONGEST_GROUP = 4
SHORT_ROW_BYTES, LONG_ROW_BYTES = 256, 1 << 14
# The most items in a run that is made of short axes, or that crosses the rows of an operand.
RUN = 256
ITEM_LANES = 16  # of a vector that is read item by item
# Below this, finding where each row of a spread comes from takes longer than writing it twice.
SHORTEST_SPREAD_ROW = 128


def walk_table(shape: Shape, strides: list[Shape]) -> Table:
    """What the CPU's `walk` reads: for each axis, innermost first, its length and its strides."""
    axes = [(size, *steps) for size, *steps in zip(shape, *strides, strict=True)][::-1]
    padding = [(1, *[0] * len(strides))] * (2 - len(axes))
    return Table(tuple(word for axis in axes + padding for word in axis))


def streams(out: View, inputs: Sequence[Any] | None = None) -> bool:
    """Whether to write a result past the caches. By default, as much is read as is written."""
    written = out.buffer.nbytes
    read = sum(x.buffer.span for x in inputs or [out] if isinstance(x, View))
    return written + min(read, written) >= STREAMED_BYTES


def repeated_byte(value: Any, out: View) -> int | None:
    """The byte that the C library would fill `out` with to give it `value`, if there is one."""
    if not isinstance(value, Constant) or value.dtype != out.dtype:
        return None
    first, *rest = value.pattern.to_bytes(out.dtype.itemsize)
    return first if all(byte == first for byte in rest) else None


def shuffled(step: int) -> int | Fixed:
    return Fixed(step) if step in SHUFFLED_STEPS else step


def tile(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any], target: Target
) -> Launches:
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
    elif has_short_rows(out, shape, strides, shared):
        yield short_rows(out, shape, strides, shared, target)
    elif is_short(shape, strides):
        axis = max((a for a in range(len(shape)) if math.prod(shape[a:]) >= RUN // 4), default=0)
        yield from in_blocks(out, shape, strides, axis, shared, target)
    elif crossing_axis(strides, size) is not None:
        yield from in_blocks(out, shape, strides, len(shape) - 1, shared, target)
    else:
        yield walk(out, shape, strides, shared, target)


def is_costly(shared: dict[str, Any]) -> bool:
    return bool(COSTLY.intersection(shared["FORMULA"].__code__.co_names))


def copying(source: Any) -> dict[str, Any]:
    return {
        "operands": (source,),
        "FORMULA": identity,
        "IS_BAD": None,
        "limits": None,
        "fault": None,
    }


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
            long = (a for a in range(len(shape)) if math.prod(shape[a:]) * size >= SHORT_ROW_BYTES)
            cut = max(long, default=0)
            choices.insert(0, (*own[:cut], *shape[cut:]))
        if own := next((c for c in choices if total >= max(3 * math.prod(c), 1 << 12)), ()):
            dense = View.new(own, operand.dtype)
            merged, between = merge_axes(own, [dense.strides, steps])
            yield from tile(dense.bits(), merged, between, copying(operand.bits()), target)
            operands[i], strides[i + 1] = dense, dense.broadcast_to(shape).strides
    return (*merge_axes(shape, strides), shared | {"operands": tuple(operands)})


def copies_rows(out: View, strides: list[Shape], shared: dict[str, Any]) -> bool:
    source = shared["operands"][0]
    is_copy = shared["FORMULA"] is identity and isinstance(source, View) and not shared["IS_BAD"]
    return is_copy and source.dtype == out.dtype and all(s[-1] == 1 for s in strides)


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
    is_long = shape[-1] * out.dtype.itemsize >= LONG_ROW_BYTES
    return is_long and copies_rows(out, strides, shared) and not streams(out, shared["operands"])


def filling_byte(out: View, strides: list[Shape], shared: dict[str, Any]) -> int | None:
    source = shared["operands"][0]
    is_dense = strides[0] == (1,) and not streams(out, [source])
    is_fill = shared["FORMULA"] is identity and not shared["IS_BAD"]
    return repeated_byte(source, out) if is_fill and is_dense else None


def long_copies(
    out: View, shape: Shape, strides: list[Shape], source: View, target: Target
) -> Launch:
    size = out.dtype.itemsize
    shape = (*shape[:-1], shape[-1] * size)
    axes = walk_table(shape, [(*(step * size for step in s[:-1]), 1) for s in strides])
    tasks, chunk = target.share(math.prod(shape), 2)
    ends = {"out": as_bytes(out), "source": as_bytes(source)}
    return launch("map.long_copies", tasks, axes=axes, total=math.prod(shape), chunk=chunk, **ends)


def as_bytes(view: View) -> View:
    return View(view.buffer, UINT8, (), (), view.offset * view.dtype.itemsize)


def has_short_rows(out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any]) -> bool:
    inner, size = shape[-1], out.dtype.itemsize
    if shared["IS_BAD"] or is_costly(shared) or shape[-2] < 4 or inner > 64:
        return False
    if all(s[-1] in SHUFFLED_STEPS for s in strides):
        return inner > 2 and inner * size <= (LINE_BYTES if streams(out) else SHORT_ROW_BYTES)
    # Only a copy is as quick item by item as it is in vectors that are read item by item.
    return shared["FORMULA"] is identity and inner >= 8 and crossing_axis(strides, size) is None


def short_rows(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any], target: Target
) -> Launch:
    rows, size = math.prod(shape[:-1]), out.dtype.itemsize
    steps = tuple(shuffled(s[-1]) for s in strides)
    by_item = not all(isinstance(step, Fixed) for step in steps)
    tasks, chunk = target.share(rows, max(shape[-1] * (16 if by_item else 2 * size), LINE_BYTES))
    return launch(
        "map.short_rows",
        tasks,
        out=out,
        operands=shared["operands"],
        steps=steps,
        axes=walk_table(shape, strides),
        total=rows,
        chunk=chunk,
        FORMULA=shared["FORMULA"],
        GROUPS=((0,),) * len(strides),
        LANES=1 if by_item else max(16 // size, power_of_two(shape[-1])),
    )


def number_offsets(out: View, strides: Shape, target: Target) -> Launches:
    """Fill `out` with the offsets that its items would have under other strides."""
    yield walk(out, out.shape, [out.strides, strides], copying(0), target)


def is_short(shape: Shape, strides: list[Shape]) -> bool:
    """Whether rows cost more to start than their items would cost to read one by one."""
    if any(s[-1] not in SHUFFLED_STEPS for s in strides) or strides[0][-1] != 1:
        return shape[-1] < 32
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
    blocks, rest = divmod(shape[axis], block)
    for start, count, length in ((0, blocks, block), (blocks * block, 1, rest)):
        if not length:
            continue
        run = (length, *shape[axis + 1 :])
        steps = [run_step(run, s[axis:]) for s in strides]
        # The run's own strides are its steps; a table leaves its cursor where it is.
        own = [0 if isinstance(t, Table) else s[-1] for s, t in zip(strides, steps, strict=True)]
        sizes = [*shape[:axis], count]
        outer = [[*s[:axis], s[axis] * block] for s in strides]
        spans = [max(s[axis:], key=abs) for s in strides]
        near = crossing_axis(
            [(*s, n) for s, n in zip(outer, spans, strict=True)], out.dtype.itemsize
        )
        if near is not None:
            for values in (sizes, *outer):
                values.append(values.pop(near))
        merged, between = merge_axes(tuple(sizes), [tuple(s) for s in outer])
        first, *others = (
            moved(cursor, start * s[axis])
            for cursor, s in zip((out, *shared["operands"]), strides, strict=True)
        )
        yield walk(
            first,
            (*merged, math.prod(run)),
            [(*s, step) for s, step in zip(between, own, strict=True)],
            shared | {"operands": tuple(others), "STREAMS": False},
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


def moved(cursor: Any, items: int) -> Any:
    if isinstance(cursor, View):
        return replace(cursor, offset=cursor.offset + items)
    return cursor + items if isinstance(cursor, int) else cursor


def ahead(shape: Shape, strides: Shape, size: int) -> int:
    """The distance to the item of an operand that is read about `AHEAD_BYTES` later."""
    step_bytes = max(1, abs(strides[-1]) * size)
    row_bytes = max(LINE_BYTES, shape[-1] * step_bytes)
    if len(shape) == 1 or row_bytes > 4 * AHEAD_BYTES:
        return AHEAD_BYTES // step_bytes * strides[-1]
    return cdiv(AHEAD_BYTES, row_bytes) * strides[-2]


def walk(
    out: View,
    shape: Shape,
    strides: list[Shape],
    shared: dict[str, Any],
    target: Target,
    steps: list[Any] | None = None,
    groups: list[Shape] | None = None,
) -> Launch:
    """One launch over `shape`, whose last axis is walked by `steps` if they are given."""
    size, total = out.dtype.itemsize, math.prod(shape)
    steps = steps or [shuffled(s[-1]) for s in strides]
    groups = groups or [(0,)] * len(strides)
    by_item = not all(isinstance(step, Fixed) for step in steps)
    # An item costs as much as moving this many bytes.
    cost = 80 if is_costly(shared) else max(2 * size, 24 * by_item)
    tasks, chunk = target.share(total, cost * len(groups[0]))
    is_plain = steps[0] == Fixed(1) and len(groups[0]) == 1
    is_large = out.buffer.nbytes > 2 * CACHED_BYTES
    is_long = shape[-1] * len(groups[0]) * size >= 16 * LINE_BYTES
    arguments = {
        "STREAMS": streams(out, shared["operands"]) and is_long and not by_item,
        "LANES": ITEM_LANES if by_item or shape[-1] <= 16 else max(16, LINE_BYTES // size),
        **shared,
    }
    return launch(
        "map.strided",
        tasks,
        out=out,
        steps=tuple(steps),
        GROUPS=tuple(groups),
        axes=walk_table(shape, strides),
        total=total,
        chunk=chunk,
        aheads=tuple(ahead(shape, s, size) for s in strides[1:]) if is_large else None,
        aligns=int(is_plain and is_long),
        **arguments,
    )


def spread(out: View, source: View, axes: list[Axis], target: Target) -> Launches:
    *outer, last = axes
    tasks, chunk = target.share(out.size, 2 * out.dtype.itemsize)
    yield launch(
        "map.spread",
        tasks,
        out=out,
        source=source,
        outer=Table(tuple(word for axis in outer[::-1] for word in vars(axis).values())),
        size=last.size,
        start=last.start,
        step=shuffled(last.step),
        count=last.count,
        stride=Fixed(last.stride) if abs(last.stride) == 1 else last.stride,
        rank=len(outer),
        total=out.size,
        chunk=chunk,
        LANES=LINE_BYTES // out.dtype.itemsize,
    )
