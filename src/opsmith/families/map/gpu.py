"""Tiling of maps for the GPU."""

import math
from typing import Any

from opsmith.core.spec import Shape, dense_strides
from opsmith.core.view import Constant, View
from opsmith.families.shared.launch import Fixed, Launch, launch
from opsmith.families.shared.sizes import (
    cdiv,
    divisor,
    multiple,
    power_of_two,
    stride,
    vector_items,
)
from opsmith.families.shared.target import Target


def jumps_of(shape: Shape, strides: Shape) -> list[int]:
    """What each wrap of an axis, innermost first, adds to an offset that kept to its stride."""
    return [strides[a - 1] - shape[a] * strides[a] for a in range(len(shape) - 1, 0, -1)]


def wrapping(shape: Shape, strides: Shape, width: int) -> tuple[Any, ...]:
    """The innermost stride, then the jumps, marked where whole vectors can be loaded."""
    innermost = strides[-1]
    jumps = jumps_of(shape, strides)
    is_regular = innermost == 1 and not any(s % width for s in strides[:-1])
    return (
        Fixed(innermost) if innermost in (0, 1) else innermost,
        *(multiple(jump, width if is_regular else 1) if jump else Fixed(0) for jump in jumps),
    )


def wrap_divisors(shape: Shape, width: int) -> tuple[Any, ...]:
    """How many groups of `width` items pass between the wraps of each axis, innermost first."""
    return tuple(divisor(math.prod(shape[axis:]) // width) for axis in range(len(shape) - 1, 0, -1))


def group_width(length: int, out: View) -> int:
    """A thread takes the items of a row 16 bytes at a time if the length allows, else singly."""
    return vector_items(out) if length % vector_items(out) == 0 else 1


# Bytes of output per GPU program: two wide stores for each thread.
PROGRAM_BYTES = 4096
REPEATED_BYTES = 1 << 20  # a smaller operand stays in the cache between its repeats
SECTOR_BYTES = 32  # items further apart than this share no read
SHORTEST_SIDE, SIDE, TILE_ITEMS = 4, 32, 2048  # of a transposing tile


def access(operand: Any, step: int) -> str:
    if isinstance(operand, View):
        return "varying" if step else "repeated"
    return "constant" if isinstance(operand, Constant) else "position"


def transposing(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any], axis: int
) -> Launch:
    """A map with an operand whose neighbouring items lie along `axis`, not the last axis."""
    # The columns are as many of the last axes as it takes to fill a tile's side.
    first = len(shape) - 1
    while first > axis + 1 and math.prod(shape[first:]) < SIDE:
        first -= 1
    height, width = shape[axis], math.prod(shape[first:])
    columns = min(power_of_two(width), max(SIDE, TILE_ITEMS // power_of_two(height)))
    rows = min(power_of_two(height), TILE_ITEMS // columns)
    others = [other for other in range(first) if other != axis]
    tiles = (*(shape[other] for other in others), cdiv(height, rows), cdiv(width, columns))
    vector = vector_items(out)

    def layout(steps: Shape) -> tuple[Any, ...]:
        between = (*(steps[other] for other in others), steps[axis] * rows, 0)
        jumps = (Fixed(0), *(multiple(jump, vector) for jump in jumps_of(tiles, between)))
        along = (steps[-1], *jumps_of(shape[first:], steps[first:]))
        across = tuple(stride(step, vector) if step else Fixed(0) for step in along)
        return jumps, stride(steps[axis], vector), across

    return launch(
        "map.transposing",
        math.prod(tiles),
        warps=8,
        out=out,
        operands=shared["operands"],
        strides=tuple(map(layout, strides)),
        divisors=wrap_divisors(tiles, 1),
        column_divisors=wrap_divisors(shape[first:], 1),
        height=multiple(height, vector),
        width=multiple(width, vector),
        FORMULA=shared["FORMULA"],
        ACCESS=tuple(access(operand, step=1) for operand in shared["operands"]),
        ROWS=rows,
        COLUMNS=columns,
    )


def tile(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any], target: Target
) -> Launch:
    assert strides[0] == dense_strides(shape) or out.size == 1
    for operand, steps in zip(shared["operands"], strides[1:], strict=True):
        if isinstance(operand, View) and abs(steps[-1]) * operand.dtype.itemsize >= SECTOR_BYTES:
            nearby = [
                a for a, s in enumerate(steps) if 0 < abs(s) <= 2 and shape[a] >= SHORTEST_SIDE
            ]
            is_wide = nearby and math.prod(shape[nearby[-1] + 1 :]) >= SHORTEST_SIDE
            if is_wide and shared["fault"] is None:
                return transposing(out, shape, strides, shared, nearby[-1])

    width = group_width(shape[-1], out) if len(shape) > 1 else 1
    groups = min(PROGRAM_BYTES // out.dtype.itemsize // width, 2048)
    is_repeated = any(
        isinstance(operand, View) and not steps[0] and operand.buffer.nbytes >= REPEATED_BYTES
        for operand, steps in zip(shared["operands"], strides[1:], strict=True)
    )
    repeats = shape[0] if is_repeated and out.size // shape[0] >= 64 * groups else 1
    return launch(
        "map.strided",
        cdiv(out.size // width, groups * repeats) * repeats,
        out=out,
        strides=tuple(wrapping(shape, steps, width) for steps in strides[1:]),
        divisors=wrap_divisors(shape, width),
        total=out.size // width,
        ACCESS=tuple(map(access, shared["operands"], (steps[-1] for steps in strides[1:]))),
        repeats=repeats if repeats > 1 else None,
        GROUPS=groups,
        WIDTH=width,
        **shared,
    )
