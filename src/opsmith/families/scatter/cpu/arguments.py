"""The arguments that the CPU's scatter kernels share."""

import math
from collections.abc import Generator
from typing import Any, TypeAlias

from opsmith.core.dtypes import FLOATS, INT64, counter_for
from opsmith.core.view import Constant, View
from opsmith.families.map.cpu.walks import number_offsets
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.cpu.keys import nan_key
from opsmith.families.shared.cpu import CACHED_BYTES, ITEM_LANES, LINE_BYTES, shuffled
from opsmith.families.shared.launch import Fixed, Launch
from opsmith.families.shared.sizes import cdiv, power_of_two
from opsmith.families.shared.target import Target

Rows: TypeAlias = tuple[Any, ...]
# Tasks share a row if each gets this much of it.
STRIP_BYTES = 1 << 12
# Rows are asked for up to this many ahead, but no further than these bytes.
MOST_AHEAD, AHEAD_BYTES = 32, 1 << 12


def lanes_for(scatter: Scatter, padded: bool = False) -> int:
    """A short row goes item by item if it is strided. Padding wastes less with fewer lanes."""
    strided = [scatter.rows(view)[3] != (Fixed(1),) for view in (scatter.out, scatter.updates)]
    if scatter.inner < ITEM_LANES and any(strided):
        return 1
    if strided[0] and scatter.combiner is None:
        return 1  # a vector would only be taken apart again
    return min(16 if padded and scatter.inner < 512 else 64, power_of_two(scatter.inner))


def crosses_lines(scatter: Scatter) -> bool:
    """Whether each item of a row of the updates lies in a cache line of its own."""
    step = scatter.rows(scatter.updates)[3][0]
    return isinstance(step, int) and abs(step) * scatter.out.dtype.itemsize >= LINE_BYTES


def is_transposed(scatter: Scatter) -> bool:
    """Whether, read out of order, even one column of such updates leaves the cache."""
    return crosses_lines(scatter) and scatter.at.count * scatter.out.dtype.itemsize > CACHED_BYTES


def rows(scatter: Scatter, view: View, target: Target) -> Generator[Launch, None, Rows]:
    """A view as kernels take it: pointer, row stride, and the stride or offsets of the columns."""
    pointer, row_stride, sizes, steps = scatter.rows(view)
    if not sizes:
        return pointer, row_stride, steps[0]
    shape = (scatter.inner // math.prod(sizes), *sizes[::-1])
    strides = tuple(step.value if isinstance(step, Fixed) else step for step in steps[::-1])
    offsets = View.new(shape, INT64)
    yield from number_offsets(offsets, strides, target)
    return pointer, row_stride, offsets


def both_rows(scatter: Scatter, target: Target) -> Generator[Launch, None, tuple[Rows, Rows]]:
    out = yield from rows(scatter, scatter.out, target)
    pointer, row_stride, step = yield from rows(scatter, scatter.updates, target)
    if scatter.inner == 1 and isinstance(row_stride, int):
        row_stride = shuffled(row_stride)
    updates = pointer, row_stride, shuffled(step) if isinstance(step, int) else step
    if pointer.dtype in FLOATS and scatter.out.dtype not in FLOATS:
        return out, (*updates, nan_key(scatter, scatter.out))
    return out, updates


def in_strips(scatter: Scatter, target: Target, least: int = STRIP_BYTES) -> dict[str, Any]:
    """How tasks divide long rows, and how far ahead they ask for rows."""
    row_bytes = scatter.inner * scatter.out.dtype.itemsize
    tasks = target.threads_for(scatter.updates.size, 2 * scatter.out.dtype.itemsize)
    strips = max(1, min(tasks, row_bytes // least))
    width = cdiv(scatter.inner, 64 * strips) * 64
    is_cached = scatter.out.buffer.span + scatter.updates.buffer.span <= 2 * CACHED_BYTES
    ahead = (
        None
        if is_cached or row_bytes > AHEAD_BYTES
        else min(MOST_AHEAD, 2 * AHEAD_BYTES // row_bytes)
    )
    return {"strips": cdiv(scatter.inner, width), "width": width, "ahead": ahead}


def listing(
    scatter: Scatter, target: Target, owners: int = 1, shift: int = 0
) -> Generator[Launch, None, dict[str, Any]]:
    """The arguments of a kernel that goes through the points in batches."""
    points = yield from scatter.at.listed(target)
    return points | {
        "count": scatter.at.count,
        "key": Constant(0, counter_for(scatter.at.places)),
        "owners": (owners, shift) if owners > 1 else None,
        "SINGLE": scatter.inner == 1,
    }
