"""Small scatters, in one launch."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import check, place_of
from opsmith.backends.gpu.kernels.rows import pointers_to, read, tile_of, write
from opsmith.backends.gpu.language import Block, Const, program, store, unwrapped


@triton.jit
def owners(
    out: Block, base: Block, updates: Block, index: Block, index_step: Block, axes: Block,
    fault: Block, count: Block, inner: Block, neutral: Block, empty: Block, COMBINE: Const,
    MERGE: Const, WRAP: Const, BY_POINT: Const, POINTS: Const, ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """One launch: a program owns a place and looks through all the points for it.

    BY_POINT, it takes the place of one point, and owns it unless an earlier point has it too.
    """
    number, columns = tile_of(program(count), inner, COLUMNS)
    place, wanted = number, columns < inner
    if BY_POINT:
        place = place_of(index, index_step, number, count, axes, WRAP)[0]
    # The first and the last point at this place; a bad point shows as a first one of -1.
    firsts, lasts = tl.full((POINTS,), count, count.dtype), tl.full((POINTS,), -1, count.dtype)
    for start in range(0, count, POINTS):
        j = start + tl.arange(0, POINTS)
        found, inside, is_bad = place_of(index, index_step, j, count, axes, WRAP)
        is_mine = inside & (found == place)
        firsts = tl.minimum(firsts, tl.where(is_bad, -1, tl.where(is_mine, j, count)))
        lasts = tl.where(is_mine, j, lasts)
    first, last = tl.min(firsts), tl.max(lasts)

    if first < 0:
        # Every program sees the bad point, so none writes anything.
        if tl.program_id(0) == 0:
            for again in range(0, count, POINTS):
                each = again + tl.arange(0, POINTS)
                bad = place_of(index, index_step, each, count, axes, WRAP)[2]
                check(index + each * index_step, bad, axes, fault, WRAP)
    elif first == number if BY_POINT else first < count:
        if COMBINE is None:
            row = tl.load(pointers_to(updates, last, columns), wanted)
            tl.store(pointers_to(out, place, columns), row, wanted)
        else:
            total = COMBINE(read(updates, first, columns, wanted, neutral), neutral)
            if last > first:
                total = COMBINE(total, combine_later(
                    updates, index, index_step, axes, place, first, last, columns, wanted, neutral,
                    COMBINE, WRAP, POINTS, ROWS,
                ))  # fmt: skip
            write(out, base, place, columns, wanted, total, MERGE)
    elif empty is not None:
        kept = empty if base is None else tl.load(pointers_to(base, place, columns), wanted)
        store(pointers_to(out, place, columns), kept, wanted)


@triton.jit
def combine_later(
    updates: Block, index: Block, index_step: Block, axes: Block, place: Block, first: Block,
    last: Block, columns: Block, wanted: Block, neutral: Block, COMBINE: Const, WRAP: Const,
    POINTS: Const, ROWS: Const,
) -> Block:  # fmt: skip
    """Combine the updates at a place that come after its first, listing them a tile at a time."""
    listed = ptx.allocate(4 * (POINTS + ROWS))
    totals = tl.full((ROWS, columns.shape[1]), neutral, neutral.dtype)
    for start in range(first // POINTS * POINTS, last + 1, POINTS):
        j = start + tl.arange(0, POINTS)
        found, inside, _ = place_of(index, index_step, j, last + 1, axes, WRAP)
        is_mine = inside & (found == place) & (j > first)
        tally = tl.cumsum(is_mine.to(tl.int32), 0)
        tl.debug_barrier()
        ptx.store(listed + 4 * (tally - 1), j.to(tl.int32), is_mine)
        tl.debug_barrier()
        length = tl.max(tally)
        for done in range(0, length, ROWS):
            slots = done + tl.arange(0, ROWS)[:, None]
            rows = ptx.load(listed + 4 * slots, tl.int32).to(first.dtype)
            mask = wanted & (slots < length)
            totals = COMBINE(
                totals, tl.where(mask, read(updates, rows, columns, mask, neutral), neutral)
            )
    return tl.reduce(totals, 0, unwrapped(COMBINE), keep_dims=True)
