"""Sums of narrow rows of floats, which are dealt to buckets that fit in shared memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from opsmith.core.dtypes import INT32, signed
from opsmith.core.view import View
from opsmith.families.launch import Launches, Target, cdiv, launch, power_of_two
from opsmith.families.scatter.gpu.arguments import empty_result, items_of, writing

if TYPE_CHECKING:
    from opsmith.families.scatter import Scatter

GROUP_BITS = 5  # neighbouring items of the output share a bucket, which then writes whole lines
MOST_BUCKETS = 1024  # with more, a bucket's share of a chunk is too short to read well
THREADS = 1024
BATCH = 4  # shares that a team of lanes has in flight
BYTES_PER_POINT = 24  # the most workspace, besides a megabyte


class Layout(NamedTuple):
    buckets: int
    width: int  # the slots of a bucket
    cells: int
    chunk: int

    @property
    def is_hashed(self) -> bool:
        return self.width > self.cells


def layout(scatter: Scatter, target: Target) -> Layout | None:
    """None if the problem does not suit this variant."""
    items, size, word = scatter.updates.size, scatter.out.size, max(4, scatter.out.dtype.itemsize)
    if target.arch != "sm_90" or max(items, size) > 1 << 30:  # others have less shared memory
        return None
    cells, hashed_cells = (1 << 16) // word, 1 << 13
    direct, hashed = power_of_two(cdiv(size, cells)), power_of_two(cdiv(2 * items, hashed_cells))
    buckets = max(power_of_two(target.cores + 1) // 2, min(direct, hashed))
    width = cdiv(size, buckets << GROUP_BITS) << GROUP_BITS
    if width > cells:
        width, cells = power_of_two(width), hashed_cells
    chunk = 4096 if buckets <= 256 else 8192
    workspace = items * (word + (4 if width > cells else 2) + 4 * buckets / chunk)
    if buckets > MOST_BUCKETS or workspace > BYTES_PER_POINT * scatter.at.count + (1 << 20):
        return None
    return Layout(buckets, width, cells, chunk)


def by_buckets(scatter: Scatter, target: Target) -> Launches:
    sizes = layout(scatter, target)
    assert sizes is not None
    items, neutral = scatter.updates.size, scatter.neutral(target)
    chunks = cdiv(items, sizes.chunk)
    shared = {
        "slots": View.new([items], signed(4 if sizes.is_hashed else 2)).unaligned(),
        "terms": View.new([items], neutral.dtype).unaligned(),
        "shares": View.new([chunks, sizes.buckets], INT32).unaligned(),
        "inner": items_of(scatter)["inner"],
        "bits": sizes.buckets.bit_length() - 1,
        "neutral": neutral,
        "GROUP_BITS": GROUP_BITS,
    }
    if sizes.is_hashed:
        yield from scatter.prefill(target)
    points = yield from scatter.at.listed(target)
    yield launch(
        "buckets.deal",
        chunks,
        warps=sizes.chunk // 256,
        updates=scatter.rows(scatter.updates),
        items=items,
        CHUNK=sizes.chunk,
        BUCKETS=MOST_BUCKETS,
        **shared,
        **points,
    )
    yield launch(
        "buckets.collect",
        sizes.buckets,
        warps=THREADS // 32,
        size=scatter.out.size,
        chunks=chunks,
        chunk_length=sizes.chunk,
        width=sizes.width,
        lane_bits=min(32, sizes.chunk // sizes.buckets).bit_length() - 1,
        empty=None if sizes.is_hashed else empty_result(scatter, target),
        CELLS=sizes.cells,
        HASHED=sizes.is_hashed,
        THREADS=THREADS,
        BATCH=BATCH,
        **shared,
        **writing(scatter),
    )
