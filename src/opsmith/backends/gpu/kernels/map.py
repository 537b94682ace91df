"""Maps over strided views.

A program takes GROUPS groups of WIDTH neighbouring items. An item's offset is its flat position
times the innermost stride, plus a correction each time that an axis wraps round.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu.language import Block, Const, divide, program, report, store, widen


@triton.jit
def offsets_of(first: Block, wraps: Block, strides: Block) -> Block:
    """The offsets of the items at flat positions `first`, whose axes wrapped `wraps` times."""
    offsets = first * strides[0]
    for axis in tl.static_range(len(wraps)):
        offsets += wraps[axis] * strides[axis + 1]
    return offsets


@triton.jit
def read(operand: Block, offsets: Block, along: Block, mask: Block, ACCESS: Const) -> Block:
    """An operand's tile, from the offsets of its rows and the offsets along a row."""
    if ACCESS == "constant":
        block = operand[None, None]
    elif ACCESS == "position":
        block = offsets + along
    elif ACCESS == "repeated":
        block = widen(tl.load(operand + offsets, mask))
    else:
        block = widen(tl.load(operand + (offsets + along), mask))
    return block


@triton.jit
def map_groups(
    groups: Block, mask: Block, out: Block, operands: Block, strides: Block, divisors: Block,
    limits: Block, fault: Block, FORMULA: Const, IS_BAD: Const, ACCESS: Const, WIDTH: Const,
) -> None:  # fmt: skip
    first, members = groups * WIDTH, tl.arange(0, WIDTH)[None, :]
    wraps = [divide(groups, divisor) for divisor in divisors]
    blocks: Block = ()
    for i in tl.static_range(len(operands)):
        offsets = offsets_of(first, wraps, strides[i])
        blocks += (read(operands[i], offsets, members * strides[i][0], mask, ACCESS[i]),)
    if IS_BAD is not None:
        is_bad = IS_BAD(blocks[0], *limits)
        report(fault, blocks[0], is_bad if mask is None else is_bad & mask, None)
    store(out + (first + members), FORMULA(*blocks), mask)


@triton.jit
def strided(
    out: Block, operands: Block, strides: Block, divisors: Block, total: Block, repeats: Block,
    limits: Block, fault: Block, FORMULA: Const, IS_BAD: Const, ACCESS: Const, GROUPS: Const,
    WIDTH: Const,
) -> None:  # fmt: skip
    number = program(total)
    if repeats is not None:
        # Programs that read the same items run side by side, so that the cache serves them.
        number = number % repeats * (tl.num_programs(0) // repeats) + number // repeats
    start = number * GROUPS
    groups = start + tl.arange(0, GROUPS)[:, None]
    # Without a mask, accesses across single-item groups can be wide whatever the total.
    if WIDTH == 1 and start + GROUPS <= total:
        map_groups(
            groups, None, out, operands, strides, divisors, limits, fault, FORMULA, IS_BAD, ACCESS,
            WIDTH,
        )  # fmt: skip
    else:
        map_groups(
            groups, groups < total, out, operands, strides, divisors, limits, fault, FORMULA,
            IS_BAD, ACCESS, WIDTH,
        )  # fmt: skip


@triton.jit
def transposing(
    out: Block, operands: Block, strides: Block, divisors: Block, column_divisors: Block,
    height: Block, width: Block, FORMULA: Const, ACCESS: Const, ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """Tiles over the output's innermost axes and an operand's, so that both move in whole lines.

    `strides` has, for the output and then each operand, those of tiles, rows and columns.
    """
    number = program(height)
    wraps = [divide(number, divisor) for divisor in divisors]
    across, down = divisors[0][0], (height + ROWS - 1) // ROWS
    rows = tl.arange(0, ROWS)[:, None]
    columns = number % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    column_wraps = [divide(columns, divisor) for divisor in column_divisors]
    mask = (wraps[0] % down * ROWS + rows < height) & (columns < width)
    blocks: Block = ()
    for i in tl.static_range(len(operands)):
        offsets = offsets_of(number, wraps, strides[i + 1][0]) + rows * strides[i + 1][1]
        along = offsets_of(columns, column_wraps, strides[i + 1][2])
        blocks += (read(operands[i], offsets, along, mask, ACCESS[i]),)
    offsets = offsets_of(number, wraps, strides[0][0]) + rows * strides[0][1]
    store(out + (offsets + columns), FORMULA(*blocks), mask)


@triton.jit
def marks(
    out: Block, index: Block, index_step: Block, on: Block, off: Block, depth: Block, total: Block,
    STRETCH: Const, ROWS: Const,
) -> None:  # fmt: skip
    start = program(total) * STRETCH
    stop, i = tl.minimum(start + STRETCH, total), start + tl.arange(0, STRETCH)
    row = tl.minimum(start // depth + tl.arange(0, ROWS), (stop - 1) // depth)
    column = tl.load(index + row * index_step).to(tl.int64)
    if start + STRETCH <= total:
        tl.store(out + i, off)
    else:
        tl.store(out + i, off, i < total)
    tl.debug_barrier()
    mark = row * depth + column
    tl.store(out + mark, on, (column >= 0) & (column < depth) & (mark >= start) & (mark < stop))
