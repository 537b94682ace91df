"""Dealing the updates to buckets that fit in shared memory, and the sums of floats that use it."""

from collections.abc import Generator
from typing import Any, NamedTuple

from opsmith.core.dtypes import INT32, signed
from opsmith.core.view import View
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.gpu.arguments import empty_result, items_of, writing
from opsmith.families.shared.launch import Launch, Launches, launch
from opsmith.families.shared.sizes import BYTES_PER_INDEX, SPARE_BYTES, cdiv, power_of_two
from opsmith.families.shared.target import Target

GROUP_BITS = 5  # neighbouring items of the output share a bucket, which then writes whole lines
MOST_BUCKETS = 1024  # with more, a bucket's share of a chunk is too short to read well
THREADS = 1024
BATCH, STEPS = 2, 3  # shares that a team of lanes has in flight, and its loads for each


class Layout(NamedTuple):
    buckets: int
    width: int  # the slots that a program takes
    cells: int

    @property
    def chunk(self) -> int:
        return 4096 if self.buckets <= 256 else 8192

    @property
    def is_hashed(self) -> bool:
        return self.width > self.cells


def divided(size: int, wanted: int, target: Target) -> tuple[int, int]:
    """At least `wanted` buckets, and enough to fill the GPU; and the slots that each then has."""
    buckets = max(power_of_two(target.cores + 1) // 2, power_of_two(wanted))
    return buckets, cdiv(size, buckets << GROUP_BITS) << GROUP_BITS


def deal(
    scatter: Scatter, sizes: Layout, slots: View, terms: View | None, target: Target, **own: Any
) -> Generator[Launch, None, dict[str, Any]]:
    """The first launch. Gives the arguments with which the second reads its shares."""
    chunks = cdiv(slots.size, sizes.chunk)
    shared = {
        "slots": slots.unaligned(),
        "terms": terms and terms.unaligned(),
        "shares": View.new([chunks, sizes.buckets], INT32).unaligned(),
        "bits": sizes.buckets.bit_length() - 1,
        "GROUP_BITS": GROUP_BITS,
        "CHUNK": sizes.chunk,
    }
    points = yield from scatter.at.listed(target)
    yield launch(
        "buckets.deal",
        chunks,
        warps=sizes.chunk // 256,
        updates=terms and scatter.rows(scatter.updates),
        items=slots.size,
        SUMS=scatter.combiner is not None,
        BUCKETS=MOST_BUCKETS,
        **shared,
        **points,
        **own,
    )
    return shared | {
        "warps": THREADS // 32,
        "chunks": chunks,
        # Its STEPS then cover one and a half times the mean share.
        "lane_bits": min(32, sizes.chunk // sizes.buckets // 2).bit_length() - 1,
        "width": sizes.width,
        "CELLS": sizes.cells,
        "THREADS": THREADS,
        "BATCH": BATCH,
        "STEPS": STEPS,
    }


def layout_for_sums(scatter: Scatter, target: Target) -> Layout | None:
    """None if the problem does not suit this variant."""
    items, size, word = scatter.updates.size, scatter.out.size, max(4, scatter.out.dtype.itemsize)
    cells, hashed_cells = (1 << 16) // word, 1 << 13
    buckets, width = divided(size, min(cdiv(size, cells), cdiv(2 * items, hashed_cells)), target)
    sizes = Layout(buckets, width, cells)
    if sizes.is_hashed:
        sizes = Layout(buckets, power_of_two(width), hashed_cells)
    workspace = items * (word + (4 if sizes.is_hashed else 2) + 4 * buckets / sizes.chunk)
    fits = buckets <= MOST_BUCKETS and workspace <= BYTES_PER_INDEX * scatter.at.count + SPARE_BYTES
    return sizes if fits and target.has_room and max(items, size) <= 1 << 30 else None


def by_summing(scatter: Scatter, sizes: Layout, target: Target) -> Launches:
    items, neutral = scatter.updates.size, scatter.neutral(target)
    if sizes.is_hashed:
        yield from scatter.prefill(target)
    slots = View.new([items], signed(4 if sizes.is_hashed else 2))
    own = {"inner": items_of(scatter)["inner"], "neutral": neutral}
    shares = yield from deal(scatter, sizes, slots, View.new([items], neutral.dtype), target, **own)
    yield launch(
        "buckets.collect",
        sizes.buckets,
        size=scatter.out.size,
        empty=None if sizes.is_hashed else empty_result(scatter, target),
        HASHED=sizes.is_hashed,
        **own,
        **shares,
        **writing(scatter),
    )
