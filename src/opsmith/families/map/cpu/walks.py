"""The launches that walk a map, once its runs are chosen."""

import math
from typing import Any

from opsmith.core.dtypes import computed_in
from opsmith.core.lang import COSTLY, identity
from opsmith.core.spec import Shape
from opsmith.core.view import View
from opsmith.families.shared.cpu import (
    AHEAD_BYTES,
    CACHED_BYTES,
    ITEM_LANES,
    LINE_BYTES,
    as_bytes,
    shuffled,
    streams,
    unrolled,
    walk_table,
)
from opsmith.families.shared.launch import Fixed, Launch, Launches, launch
from opsmith.families.shared.sizes import cdiv, power_of_two
from opsmith.families.shared.target import Target

TILE_BYTES = 1 << 15  # of a tile that is turned on the stack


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


def number_offsets(out: View, strides: Shape, target: Target) -> Launches:
    """Fill `out` with the offsets that its items would have under other strides."""
    yield walk(out, out.shape, [out.strides, strides], copying(0), target)


def ahead(shape: Shape, strides: Shape, size: int) -> tuple[int, int]:
    """Where to ask for what is read about `AHEAD_BYTES` later: a distance, and a step along it."""
    step_bytes = max(1, abs(strides[-1]) * size)
    reach = max(LINE_BYTES, shape[-1] * step_bytes)
    if len(shape) == 1 or reach > 4 * AHEAD_BYTES:
        return AHEAD_BYTES // step_bytes * strides[-1], strides[-1]
    axis = len(shape) - 2
    while axis and reach * shape[axis] <= 2 * AHEAD_BYTES:
        reach, axis = reach * shape[axis], axis - 1
    distance = cdiv(AHEAD_BYTES, reach) * strides[axis]
    if strides[-1] < 0 < distance:  # memory comes sooner in one direction than in a zigzag
        return distance + (shape[-1] - 1) * strides[-1], -strides[-1]
    return distance, strides[-1]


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
    has_gaps = steps[0] not in (Fixed(1), Fixed(-1)) and len(groups[0]) == 1
    computed = computed_in(out.dtype).itemsize
    cost = 80 if is_costly(shared) else max(2 * computed, 24 * (by_item or has_gaps))
    tasks, chunk = target.share(total, cost * len(groups[0]))
    is_plain = steps[0] == Fixed(1) and len(groups[0]) == 1
    is_large = out.buffer.nbytes > 2 * CACHED_BYTES
    is_long = shape[-1] * len(groups[0]) * size >= 16 * LINE_BYTES
    lanes = ITEM_LANES if by_item or shape[-1] <= 16 else max(16, LINE_BYTES // size)
    if isinstance(steps[0], int) and shared["FORMULA"] is identity and not target.is_borrowed:
        lanes = 1  # a vector would only be taken apart again
    arguments = {
        "STREAMS": streams(out, shared["operands"]) and is_long and not by_item,
        "LANES": lanes,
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
        columns=unrolled(shape[-1], target),
        axes=walk_table(shape, strides),
        total=rows,
        chunk=chunk,
        FORMULA=shared["FORMULA"],
        GROUPS=((0,),) * len(strides),
        LANES=1 if by_item else power_of_two(shape[-1] + 1) // 2,
    )


def transposing(
    out: View, shape: Shape, strides: list[Shape], axis: int, source: View, target: Target
) -> Launch:
    """A copy whose source is dense along `axis`, and whose result along the last."""
    size, rows, columns = out.dtype.itemsize, shape[axis], shape[-1]
    widest, lanes = min(256, 512 // size), LINE_BYTES // size
    highest = TILE_BYTES // (widest * size)
    height, width = min(rows, highest), min(columns, widest)
    others = [(*own[:axis], *own[axis + 1 : -1]) for own in (shape, *strides)]
    tiles = (*others[0], cdiv(rows, height) * cdiv(columns, width))
    tasks, chunk = target.share(math.prod(tiles), 3 * height * width * size)
    return launch(
        "map.transposing",
        tasks,
        out=out,
        source=source,
        axes=walk_table(tiles, [(*own, 0) for own in others[1:]]),
        rows=rows,
        columns=columns,
        row_step=strides[0][axis],
        column_step=strides[1][-1],
        height=height,
        width=width,
        total=math.prod(tiles),
        chunk=chunk,
        PITCH=widest + lanes,
        ROOM=(widest + lanes) * highest,
        SIDE=min(16, 32 // size),
        LANES=lanes,
        STREAMS=streams(out),
    )


def long_copies(
    out: View, shape: Shape, strides: list[Shape], source: View, target: Target
) -> Launch:
    size = out.dtype.itemsize
    shape = (*shape[:-1], shape[-1] * size)
    axes = walk_table(shape, [(*(step * size for step in s[:-1]), 1) for s in strides])
    tasks, chunk = target.share(math.prod(shape), 2)
    ends = {"out": as_bytes(out), "source": as_bytes(source)}
    return launch("map.long_copies", tasks, axes=axes, total=math.prod(shape), chunk=chunk, **ends)
