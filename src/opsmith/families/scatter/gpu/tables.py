"""Scatters of narrow rows through tables of accumulators in shared memory."""

from opsmith.core.dtypes import UINT8
from opsmith.core.view import View
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.gpu.arguments import BATCH, empty_result, items_of, writing
from opsmith.families.shared.launch import Launches, launch
from opsmith.families.shared.sizes import BYTES_PER_INDEX, SPARE_BYTES, cdiv
from opsmith.families.shared.target import Target

TABLE_BYTES = 1 << 15  # of all the warps of a program
MOST_REREAD = 1 << 16  # items that every program may look through, to make do with one launch
MOST_RANGES = 5  # and how often more items may be read


def layout(scatter: Scatter, target: Target) -> tuple[bool, int, int]:
    """Whether one launch does it all; the warps of a program; the most slots in its table."""
    if scatter.updates.size > MOST_REREAD:
        return False, 4, 1024
    return True, 16, TABLE_BYTES // 16 // scatter.neutral(target).dtype.itemsize


def fit(scatter: Scatter, target: Target) -> bool:
    is_alone, _, most = layout(scatter, target)
    ranges = cdiv(scatter.out.size, most)
    return ranges <= target.cores if is_alone else ranges <= MOST_RANGES and scatter.inner <= 16


def by_tables(scatter: Scatter, target: Target) -> Launches:
    assert scatter.combiner is not None
    items, slots = scatter.updates.size, scatter.out.size
    is_alone, warps, most = layout(scatter, target)
    neutral = scatter.neutral(target, serial=not is_alone)
    width = cdiv(slots, max(target.cores if is_alone else 1, cdiv(slots, most)))
    ranges, step = cdiv(slots, width), 32 * warps * BATCH
    # The programs' tables are fewer items than the updates, and with their marks fit the workspace.
    room = (SPARE_BYTES + BYTES_PER_INDEX * scatter.at.count) // (neutral.dtype.itemsize + 1)
    wanted = 1 if is_alone else max(1, min(8 * target.cores // ranges, min(items, room) // slots))
    length = cdiv(cdiv(items, wanted), step) * step
    parts = cdiv(items, length)
    is_marked = scatter.base is not None or not scatter.combiner.rounds
    shared = {
        "totals": None if is_alone else View.new([parts, slots], neutral.dtype),
        "marks": View.new([parts, slots], UINT8) if is_marked and not is_alone else None,
        "slots": slots,
        "neutral": neutral,
        "COMBINE": scatter.combiner.formula,
    }
    output = {"empty": empty_result(scatter, target), **writing(scatter)}
    points = yield from scatter.at.listed(target)
    yield launch(
        "tables.accumulate",
        parts * ranges,
        warps=warps,
        updates=scatter.rows(scatter.updates),
        length=length,
        ranges=ranges if ranges > 1 else None,
        width=width,
        like=scatter.neutral(target),
        BITS=(max(256, most if width > 256 else 0) - 1).bit_length(),
        THREADS=32 * warps,
        BATCH=BATCH,
        MARKED=is_marked,
        **(output if is_alone else dict.fromkeys(output)),
        **items_of(scatter),
        **shared,
        **points,
    )
    if not is_alone:
        each = 4 if slots <= 2048 else 16
        yield launch(
            "tables.finish",
            cdiv(slots, each),
            tables=parts,
            inner=items_of(scatter)["inner"],
            TABLES=1024 // each,
            SLOTS=each,
            **output,
            **shared,
        )
