"""Tiling of maps for the CPU."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from opsmith.core.spec import Shape
from opsmith.core.view import View
from opsmith.families.launch import (
    Fixed,
    Launch,
    Launches,
    Table,
    Target,
    launch,
    unit,
)

if TYPE_CHECKING:
    from opsmith.families.map.spread import Axis


def walk_table(shape: Shape, strides: list[Shape]) -> Table:
    """What the CPU's `walk` reads: for each axis, innermost first, its length and its strides."""
    axes = [(size, *steps) for size, *steps in zip(shape, *strides, strict=True)][::-1]
    padding = [(1, *[0] * len(strides))] * (2 - len(axes))
    return Table(tuple(word for axis in axes + padding for word in axis))


# A CPU kernel reads these strides with one wide load and a shuffle.
SHUFFLED_STEPS = (-1, 0, 1, 2)
LONGEST_GROUP = 4


def tile(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any], target: Target
) -> Launch:
    group = shape[-1]
    if (
        len(shape) > 1
        and group <= LONGEST_GROUP
        and strides[0][-2:] == (group, 1)
        and all(abs(s[-1]) <= 1 and abs(s[-2]) <= LONGEST_GROUP for s in strides)
    ):
        # Rows this short, such as pixels, share a vector.
        groups = [tuple(member * s[-1] for member in range(group)) for s in strides]
        shape, strides = shape[:-1], [s[:-1] for s in strides]
        steps: list[Any] = [Fixed(s[-1]) for s in strides]
    else:
        groups = [(0,)] * len(strides)
        steps = [Fixed(s[-1]) if s[-1] in SHUFFLED_STEPS else s[-1] for s in strides]
    total = math.prod(shape)
    tasks, chunk = target.share(total, 2 * out.dtype.itemsize * len(groups[0]))
    return launch(
        "map.strided",
        tasks,
        out=out,
        steps=tuple(steps),
        GROUPS=tuple(groups),
        axes=walk_table(shape, strides),
        total=total,
        chunk=chunk,
        LANES=max(16, 64 // out.dtype.itemsize),
        **shared,
    )


def spread(out: View, source: View, axes: list[Axis], target: Target) -> Launches:
    tasks, chunk = target.share(out.size, 2 * out.dtype.itemsize)
    *outer, last = axes
    yield launch(
        "map.spread",
        tasks,
        out=out,
        source=source,
        outer=Table(tuple(word for axis in outer[::-1] for word in vars(axis).values())),
        size=last.size,
        start=last.start,
        step=unit(last.step),
        count=last.count,
        stride=unit(last.stride),
        rank=len(outer),
        total=out.size,
        chunk=chunk,
        LANES=64 // out.dtype.itemsize,
    )
