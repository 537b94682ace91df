"""How the scatter kernels read updates and write results. Arguments broadcast to a tile."""

from typing import Any

import triton
import triton.language as tl

from opsmith.backends.gpu.kernels.coordinates import resolve
from opsmith.backends.gpu.language import Block, Const, divide, store, widen

# Where it sees no contiguous axis, Triton 3.6 runs the lanes down the rows, and later ones along.
RUNS_DOWN = tl.constexpr(triton.__version__.startswith("3.6."))


@triton.constexpr_function
def is_strided(steps: Any) -> bool:
    return len(steps) > 1 or isinstance(steps[0], tl.tensor)


@triton.jit
def pointers_to(rows: Block, row: Block, columns: Block) -> Block:
    """`rows` is a pointer, a row stride, and the columns' axes from the innermost."""
    offsets = row * rows[1]
    for axis in tl.static_range(len(rows[2])):
        offsets += columns % rows[2][axis] * rows[3][axis]
        columns //= rows[2][axis]
    pointers = rows[0] + (offsets + columns * rows[3][len(rows[2])])
    if RUNS_DOWN and len(pointers.shape) == 2 and is_strided(rows[3]):
        # This claim is false. With no alignment 3.6 only turns the lanes, but 3.9 relies on it.
        pointers = tl.multiple_of(tl.max_contiguous(pointers, [1, pointers.shape[1]]), [1, 1])
    return pointers


@triton.jit
def read(rows: Block, row: Block, columns: Block, mask: Block, like: Block) -> Block:
    return widen(tl.load(pointers_to(rows, row, columns), mask)).to(like.dtype)


@triton.jit
def write(
    out: Block, base: Block, row: Block, columns: Block, mask: Block, result: Block, MERGE: Const
) -> None:
    if MERGE is not None:
        result = MERGE(read(base, row, columns, mask, result), result)
    store(pointers_to(out, row, columns), result, mask)


@triton.jit
def row_and_column(item: Block, inner: Block) -> Block:
    """`inner` is a divisor, or None for rows of one item."""
    row = item if inner is None else divide(item, inner)
    return row, item * 0 if inner is None else item - row * inner[0]


@triton.jit
def origin_of(
    index: Block, step: Block, item: Block, items: Block, inner: Block, axes: Block, WRAP: Const
) -> Block:
    """An update's row and column, then what `place_of` gives. They can be read without a mask."""
    j, column = row_and_column(tl.minimum(item, items - 1), inner)
    place, inside, is_bad = resolve(index + j * step, j == j, axes, WRAP)
    return j, column, place, inside & (item < items), is_bad


@triton.jit
def item_at(row: Block, column: Block, inner: Block) -> Block:
    return row if inner is None else row * inner[0] + column


@triton.jit
def settle(
    out: Block, base: Block, slot: Block, live: Block, is_hit: Block, total: Block, inner: Block,
    empty: Block, MERGE: Const,
) -> None:  # fmt: skip
    """Write items of the output by number. Without `empty`, those not hit stay as they are."""
    place, column = row_and_column(slot, inner)
    write(out, base, place, column, live & is_hit, total, MERGE)
    if empty is not None:
        kept = empty if base is None else tl.load(pointers_to(base, place, column), live & ~is_hit)
        store(pointers_to(out, place, column), kept, live & ~is_hit)


@triton.jit
def tile_of(number: Block, inner: Block, COLUMNS: Const, blocks: Block = None) -> Block:
    """A program's block of rows and its columns.

    Neighbouring programs share rows or, given the number of `blocks`, columns.
    """
    across = (inner + COLUMNS - 1) // COLUMNS
    if blocks is not None:
        number = number % blocks * across + number // blocks
    return number // across, (number % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
