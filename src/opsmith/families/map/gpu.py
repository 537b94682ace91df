"""Tiling of maps for the GPU."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from opsmith.core.spec import Shape, dense_strides
from opsmith.core.view import Constant, View
from opsmith.families.launch import (
    Fixed,
    Launch,
    Launches,
    Target,
    cdiv,
    divisor,
    launch,
    multiple,
    vector_items,
)

if TYPE_CHECKING:
    from opsmith.families.map.spread import Axis


def wrapping(shape: Shape, strides: Shape, width: int) -> tuple[Any, ...]:
    """The innermost stride, then what each wrap of an axis adds to an offset that follows it."""
    innermost = strides[-1]
    jumps = (
        strides[axis - 1] - shape[axis] * strides[axis] for axis in range(len(shape) - 1, 0, -1)
    )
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
REPEATED_BYTES = 1 << 20


def tile(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any], target: Target
) -> Launch:
    assert strides[0] == dense_strides(shape) or out.size == 1
    width = group_width(shape[-1], out) if len(shape) > 1 else 1

    def access(operand: Any, steps: Shape) -> str:
        if isinstance(operand, View):
            return "varying" if steps[-1] else "repeated"
        return "constant" if isinstance(operand, Constant) else "position"

    groups = (
        min(PROGRAM_BYTES // out.dtype.itemsize, 2048 if width == 1 else PROGRAM_BYTES) // width
    )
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
        ACCESS=tuple(map(access, shared["operands"], strides[1:])),
        repeats=repeats if repeats > 1 else None,
        GROUPS=groups,
        WIDTH=width,
        **shared,
    )


def spread(out: View, source: View, axes: list[Axis], target: Target) -> Launches:
    width = group_width(axes[-1].size, out)
    groups = min(PROGRAM_BYTES // out.dtype.itemsize, 2048) // width
    sizes = [axes[-1].size // width, *(axis.size for axis in axes[-2::-1])]
    yield launch(
        "map.spread",
        cdiv(out.size // width, groups),
        out=out,
        source=source,
        axes=tuple(
            (divisor(size), axis.start, divisor(axis.step), axis.count, axis.stride)
            for size, axis in zip(sizes, axes[::-1], strict=True)
        ),
        total=out.size // width,
        GROUPS=groups,
        WIDTH=width,
    )
