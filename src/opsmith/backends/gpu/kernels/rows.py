"""How the scatter kernels read updates and write results. Arguments broadcast to a tile."""

import triton
import triton.language as tl

from opsmith.backends.gpu.language import Block, Const, divide, store, widen


@triton.jit
def pointers_to(rows: Block, row: Block, columns: Block) -> Block:
    """`rows` is a pointer, a row stride, and the columns' axes from the innermost."""
    offsets = row * rows[1]
    for axis in tl.static_range(len(rows[2])):
        offsets += columns % rows[2][axis] * rows[3][axis]
        columns //= rows[2][axis]
    return rows[0] + (offsets + columns * rows[3][len(rows[2])])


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
def tile_of(number: Block, inner: Block, COLUMNS: Const) -> Block:
    """A program's block of rows and its columns. Neighbouring programs share rows."""
    across = (inner + COLUMNS - 1) // COLUMNS
    return number // across, (number % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
