"""Gathers straight from memory, and from rows staged on the chip."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import check, report_among, resolve
from opsmith.backends.gpu.kernels.map import offsets_of
from opsmith.backends.gpu.kernels.rows import row_and_column
from opsmith.backends.gpu.language import Block, Const, divide, program


@triton.jit
def direct(
    out: Block, source: Block, source_strides: Block, index: Block, index_strides: Block,
    axes: Block, fault: Block, divisors: Block, total: Block, strips: Block, GROUPS: Const,
    WIDTH: Const, STRIP: Const, EVICT: Const, EVICT_INDEX: Const,
) -> None:  # fmt: skip
    """The items of a group share one point.

    With `strips`, the first strip of every row is copied before the second of any.
    """
    each = tl.num_programs(0) if strips is None else tl.num_programs(0) // strips
    number = program(total) if strips is None else program(total) % each
    groups = number * GROUPS + tl.arange(0, GROUPS)[:, None]
    if strips is not None:
        groups = (groups // STRIP * strips + program(total) // each) * STRIP + groups % STRIP
    first, members = groups * WIDTH, tl.arange(0, WIDTH)[None, :]
    wraps = [divide(groups, divisor) for divisor in divisors]
    points = index + offsets_of(first, wraps, index_strides)
    offsets, inside, is_bad = resolve(points, groups < total, axes, True, EVICT_INDEX)
    offsets += offsets_of(first, wraps, source_strides)
    items = tl.load(source + (offsets + members * source_strides[0]), inside)
    tl.store(out + (first + members), items, inside, eviction_policy=EVICT)
    check(points, is_bad, axes, fault, True)


@triton.jit
def ranged(
    out: Block, source: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    count: Block, vectors: Block, blocks: Block, length: Block, POINTS: Const, GROUPS: Const,
    WIDTH: Const,
) -> None:  # fmt: skip
    """Copy rows of whole `vectors`, in a turn for each `length` vectors of the source.

    A program lists its points that are due, each as one word: its row's offset and its number.
    """
    turn, first = program(count) // blocks, program(count) % blocks * POINTS
    local, members = tl.arange(0, POINTS), tl.arange(0, WIDTH)[None, :]
    points = index + (first + local) * index_step
    offsets, inside, is_bad = resolve(points, local < count - first, axes, True)
    is_due = inside & (offsets >= turn * length) & (offsets - turn * length < length)
    rank, listed = tl.cumsum(is_due.to(tl.int32), 0), ptx.allocate(4 * POINTS)
    ptx.store(listed + 4 * (rank - 1), offsets.to(tl.int32) * POINTS + local, is_due)
    total = tl.max(rank) * vectors[0]
    tl.debug_barrier()
    for done in range(0, total, GROUPS):
        groups = done + tl.arange(0, GROUPS)[:, None]
        entry, vector = row_and_column(groups, vectors)
        word = ptx.load(listed + 4 * (entry & POINTS - 1).to(tl.int32), tl.int32).to(tl.uint32)
        start, row = (word // POINTS).to(tl.int32), first + (word % POINTS).to(tl.int32)
        items = tl.load(source + ((start + vector) * WIDTH + members), groups < total)
        goals = out + ((row * vectors[0] + vector) * WIDTH + members)
        tl.store(goals, items, groups < total, eviction_policy="evict_first")
    check(points, is_bad, axes, fault, True)


@triton.jit
def staged(
    out: Block, source: Block, source_row: Block, index: Block, index_row: Block, axes: Block,
    fault: Block, length: Block, columns: Block, LENGTH: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """Read one row whole, then pick from it in shared memory, where scattered reads are cheap."""
    row = program(columns)
    i = tl.arange(0, LENGTH)
    table = tl.load(source + row * source_row + i, i < length)
    for start in range(0, columns, COLUMNS):
        j = start + tl.arange(0, COLUMNS)
        points = index + row * index_row + j
        offsets, inside, is_bad = resolve(points, j < columns, axes, True)
        items = tl.gather(table, tl.where(inside, offsets, 0).to(tl.int32), 0)
        tl.store(out + row * columns + j, items, j < columns)
        # With `check`, the assembler has the loads of the points wait for each other: 11% slower.
        if tl.max(is_bad.to(tl.int32)) != 0:
            report_among(points, is_bad, axes, fault, True)
