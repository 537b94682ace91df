"""Turning points into offsets, and reporting those that are out of range."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.language import Block, Const, program, report

CACHED = tl.constexpr("")  # the ordinary eviction policy
GOLDEN = tl.constexpr(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


@triton.jit
def coordinate(
    points: Block, mask: Block, axis: Block, WRAP: Const, EVICT: Const = CACHED
) -> Block:
    """One coordinate of each point: as given, wrapped, whether it is inside, and whether bad."""
    given = tl.load(points + axis[0], mask, 0, eviction_policy=EVICT)
    wrapped = given.to(tl.int64)
    if WRAP and given.dtype.is_int_signed():
        wrapped = tl.where(given < 0, wrapped + axis[1], wrapped)
    inside = wrapped.to(tl.uint64) < axis[1].to(tl.uint64)
    is_bad = mask & ~inside
    if not WRAP:
        is_bad &= given >= 0
    return given, wrapped.to(axis[1].dtype), inside, is_bad


@triton.jit
def resolve(points: Block, mask: Block, axes: Block, WRAP: Const, EVICT: Const = CACHED) -> Block:
    """The points' offsets, which points are inside, and which are bad rather than dropped."""
    offsets, inside, is_bad = 0, mask, mask & ~mask
    for k in tl.static_range(len(axes)):
        _, wrapped, fits, bad = coordinate(points, mask, axes[k], WRAP, EVICT)
        offsets, inside, is_bad = offsets + wrapped * axes[k][2], inside & fits, is_bad | bad
    return offsets, inside, is_bad


@triton.jit
def place_of(index: Block, step: Block, j: Block, count: Block, axes: Block, WRAP: Const) -> Block:
    """`resolve` for points by number. Those past the end read the last one again.

    A mask for each would use up the predicates, and the assembler would have the loads take turns.
    """
    place, inside, is_bad = resolve(index + tl.minimum(j, count - 1) * step, j == j, axes, WRAP)
    return place, inside & (j < count), is_bad & (j < count)


@triton.jit
def report_among(points: Block, is_bad: Block, axes: Block, fault: Block, WRAP: Const) -> None:
    for k in tl.static_range(len(axes)):
        given, _, _, bad = coordinate(points, is_bad, axes[k], WRAP)
        report(fault, given, bad, axes[k][1])


@triton.jit
def check(points: Block, is_bad: Block, axes: Block, fault: Block, WRAP: Const) -> None:
    """Report a bad coordinate, if `resolve` found any."""
    if tl.max(is_bad.to(tl.int32)) != 0:
        # Only one point is read again, so that this rare path takes few registers.
        one = tl.arange(0, 1) == 0
        point = tl.max(tl.where(is_bad, points.to(tl.int64), 0)).to(points.dtype.scalar)
        report_among(point + tl.arange(0, 1), one, axes, fault, WRAP)


@triton.jit
def has_bad_point(
    bad_point: Block, index: Block, index_step: Block, axes: Block, fault: Block, WRAP: Const
) -> Block:
    """For programs that all read every point: the first reports, and none may write anything."""
    is_bad = tl.max(bad_point) >= 0
    if is_bad & (tl.program_id(0) == 0):
        check(index + bad_point * index_step, bad_point >= 0, axes, fault, WRAP)
    return is_bad


@triton.jit
def scrambled(x: Block) -> Block:
    """A hash of 16 bits."""
    return (x.to(tl.uint32) * (GOLDEN >> 32) >> 16).to(tl.int32)


@triton.jit
def last_alike(place: Block, live: Block, local: Block, room: Block = None) -> Block:
    """The block's last point at each point's place; where places' hashes collide, maybe itself.

    With one point acting for the others, few atomics queue at a busy place. `room` is shared
    memory for a place and four more bytes per point.
    """
    POINTS: Const = local.numel
    WORD: Const = place.dtype.primitive_bitwidth // 8
    lasts = ptx.allocate((4 + WORD) * POINTS) if room is None else room
    places = lasts + 4 * POINTS
    own = lasts + 4 * (scrambled(place) & POINTS - 1)
    tl.debug_barrier()
    ptx.store(lasts + 4 * local, local * 0, True)
    ptx.store(places + WORD * local, place, True)
    tl.debug_barrier()
    ptx.raise_to(own, local, live)
    tl.debug_barrier()
    last = ptx.load(own, tl.int32)
    return tl.where(live & (ptx.load(places + WORD * last, place.dtype) == place), last, local)


@triton.jit
def locate(
    keys: Block, index: Block, index_step: Block, axes: Block, fault: Block, count: Block,
    places: Block, WRAP: Const, BLOCK: Const,
) -> None:  # fmt: skip
    """Without `keys`, it only checks."""
    j = program(count) * BLOCK + tl.arange(0, BLOCK)
    place, inside, is_bad = place_of(index, index_step, j, count, axes, WRAP)
    if keys is not None:
        tl.store(keys + j, tl.where(inside, place, places), j < count)
    check(index + j * index_step, is_bad, axes, fault, WRAP)
