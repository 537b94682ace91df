"""Spreading a slice among zeros.

`axes` runs from the innermost. Each is the output's length, the slice's start, step and count, and
the source's stride.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu.kernels.map import offsets_of
from opsmith.backends.gpu.language import Block, Const, divide, program


@triton.jit
def pick(coordinate: Block, axis: Block) -> Block:
    """The source's offset for a coordinate of the output, and whether the slice has it."""
    _, start, step, count, stride = axis
    item = divide(tl.maximum(coordinate - start, 0), step)
    return item * stride, (start + item * step[0] == coordinate) & (item < count)


@triton.jit
def pull(out: Block, source: Block, axes: Block, total: Block, GROUPS: Const, WIDTH: Const) -> None:
    """Each item of the output looks for its source. The innermost length counts groups."""
    groups = program(total) * GROUPS + tl.arange(0, GROUPS)[:, None]
    members = tl.arange(0, WIDTH)[None, :]
    rest = divide(groups, axes[0][0])
    offsets, is_picked = pick((groups - rest * axes[0][0][0]) * WIDTH + members, axes[0])
    for i in tl.static_range(1, len(axes)):
        above = divide(rest, axes[i][0])
        offset, has = pick(rest - above * axes[i][0][0], axes[i])
        offsets, is_picked, rest = offsets + offset, is_picked & has, above
    items = tl.load(source + offsets, is_picked & (groups < total), 0)
    tl.store(out + (groups * WIDTH + members), items, groups < total)


@triton.jit
def picked_before(position: Block, axes: Block) -> Block:
    """How many items of the source land before a flat position of the output."""
    before, weight = position * 0, 1
    for i in tl.static_range(len(axes)):
        size, start, step, count, _ = axes[i]
        above = divide(position, size)
        coordinate = position - above * size[0] if i < len(axes) - 1 else position
        passed = tl.where(coordinate > start, divide(coordinate - start - 1, step) + 1, 0)
        before = tl.where(pick(coordinate, axes[i])[1], before, 0)
        before += tl.minimum(passed, count) * weight
        position, weight = above, weight * count
    return before


@triton.jit
def push(
    out: Block, source: Block, axes: Block, origin: Block, out_strides: Block, strides: Block,
    divisors: Block, total: Block, STRETCH: Const, BLOCK: Const,
) -> None:  # fmt: skip
    """Zero a stretch of the output, then write the items that land in it while it is cached."""
    start = program(total) * STRETCH
    stop, i = tl.minimum(start + STRETCH, total), start + tl.arange(0, STRETCH)
    if start + STRETCH <= total:
        tl.store(out + i, 0)
    else:
        tl.store(out + i, 0, i < total)
    tl.debug_barrier()
    last = picked_before(stop, axes)
    for first in range(picked_before(start, axes), last, BLOCK):
        j = first + tl.arange(0, BLOCK)
        wraps = [divide(j, divisor) for divisor in divisors]
        items = tl.load(source + offsets_of(j, wraps, strides), j < last)
        tl.store(out + (origin + offsets_of(j, wraps, out_strides)), items, j < last)
