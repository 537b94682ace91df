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
STEPS = 3  # the loads that a lane has in flight for each share
SHORTEST_CHUNK, USUAL_CHUNK = 1024, 4096
HASHED_CELLS = 1 << 13


class Layout(NamedTuple):
    buckets: int
    width: int  # the slots that a program takes
    cells: int
    cell_bits: int | None  # if the slots are hashed, into 2**cell_bits of the cells
    chunk: int


def divided(size: int, wanted: int, target: Target) -> tuple[int, int]:
    """At least `wanted` buckets, and enough to fill the GPU; and the slots that each then has."""
    buckets = max(power_of_two(target.cores + 1) // 2, power_of_two(wanted))
    return buckets, cdiv(size, buckets << GROUP_BITS) << GROUP_BITS


def layout_of(
    items: int, buckets: int, width: int, cells: int, is_hashed: bool, target: Target
) -> Layout:
    chunk = min(max(SHORTEST_CHUNK, power_of_two(cdiv(items, target.cores))), USUAL_CHUNK)
    chunk = chunk if buckets <= 256 else 2 * USUAL_CHUNK
    if not is_hashed:
        return Layout(buckets, width, cells, None, chunk)
    used = min(cells, max(THREADS, power_of_two(cdiv(2 * items, buckets))))
    return Layout(buckets, power_of_two(width), cells, used.bit_length() - 1, chunk)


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
    threads = THREADS // 2 if sizes.chunk == USUAL_CHUNK else THREADS
    is_long = chunks > target.cores
    points = yield from scatter.at.listed(target)
    yield launch(
        "buckets.deal",
        chunks,
        warps=threads // 32,
        registers=64 if is_long and own["neutral"].dtype.itemsize == 4 else None,
        updates=terms and scatter.rows(scatter.updates),
        items=slots.size,
        ahead=2 * target.cores * USUAL_CHUNK if is_long and not scatter.combiner else None,
        SUMS=scatter.combiner is not None,
        BUCKETS=256 if sizes.buckets <= 256 else MOST_BUCKETS,
        THREADS=threads,
        **shared,
        **points,
        **own,
    )
    batch = 1 if sizes.chunk < USUAL_CHUNK else 2  # shares that a team of lanes has in flight
    # Its STEPS cover one and a half times the mean share, or more if there are lanes to spare.
    lanes = max(sizes.chunk // sizes.buckets // 2, THREADS * batch // chunks)
    return shared | {
        "warps": THREADS // 32,
        "chunks": chunks,
        "lane_bits": min(32, lanes).bit_length() - 1,
        "width": sizes.width,
        "cell_bits": sizes.cell_bits,
        "CELLS": sizes.cells,
        "THREADS": THREADS,
        "BATCH": batch,
        "STEPS": STEPS,
    }


def layout_for_sums(scatter: Scatter, target: Target) -> Layout | None:
    """None if the problem does not suit this variant."""
    items, size, word = scatter.updates.size, scatter.out.size, max(4, scatter.out.dtype.itemsize)
    cells = (1 << 16) // word
    buckets, width = divided(size, min(cdiv(size, cells), cdiv(2 * items, HASHED_CELLS)), target)
    # In place, the slots without updates need no visit.
    is_sparse = scatter.is_in_place and width > max(2 * THREADS, 6 * items // buckets)
    is_hashed = width > cells or is_sparse
    sizes = layout_of(
        items, buckets, width, HASHED_CELLS if is_hashed else cells, is_hashed, target
    )
    workspace = items * (word + (4 if is_hashed else 2) + 4 * buckets / sizes.chunk)
    fits = buckets <= MOST_BUCKETS and workspace <= BYTES_PER_INDEX * scatter.at.count + SPARE_BYTES
    return sizes if fits and target.has_room and max(items, size) <= 1 << 30 else None


def carries_for(scatter: Scatter, sizes: Layout, target: Target) -> tuple[View, View] | None:
    """Room for each chunk's last place and sum, if `kernels.ascending` may take the chunks.

    Shorter calls take their time on the host, and a half type would be rounded twice.
    """
    chunks, dtype = cdiv(scatter.at.count, sizes.chunk), scatter.neutral(target).dtype
    is_plain = scatter.is_in_place and scatter.inner == 1 and scatter.out.dtype == dtype
    if not is_plain or sizes.chunk == SHORTEST_CHUNK or chunks > THREADS:
        return None
    return View.new([chunks], INT32).unaligned(), View.new([chunks], dtype).unaligned()


def by_summing(scatter: Scatter, sizes: Layout, target: Target) -> Launches:
    items, neutral = scatter.updates.size, scatter.neutral(target)
    is_hashed, carries = sizes.cell_bits is not None, carries_for(scatter, sizes, target)
    if is_hashed:
        yield from scatter.prefill(target)
    if carries:
        yield from scatter.at.check(target, only_checked=True)
    slots = View.new([items], signed(4 if is_hashed else 2))
    terms, inner = View.new([items], neutral.dtype), items_of(scatter)["inner"]
    own = {"inner": inner, "neutral": neutral, "carries": carries, "CHUNKS": THREADS}
    adding = {"out": carries and scatter.rows(scatter.out), "MERGE": carries and scatter.merge}
    shares = yield from deal(scatter, sizes, slots, terms, target, **own, **adding)
    is_short = sizes.chunk < USUAL_CHUNK if is_hashed else sizes.width <= THREADS
    yield launch(
        "bucket_sums.collect",
        sizes.buckets,
        size=scatter.out.size,
        empty=None if is_hashed else empty_result(scatter, target),
        SETTLED=THREADS if is_short else 4 * THREADS,
        **own,
        **shares,
        **writing(scatter),
    )
