"""Sums of single items at ascending places, which need no dealing to buckets.

If the chunks start at ascending places, each ascending chunk has a range of the output to itself,
and adds to it at once. Only a run that goes on in the next chunk is carried to the second launch.
Other chunks are dealt as usual, so the result is right whatever they hold.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import place_of
from opsmith.backends.gpu.kernels.rows import write
from opsmith.backends.gpu.language import Block, Const, as_integer, program

LINE = tl.constexpr(32)  # items that a warp sums at a time; no run may be longer
# A chunk's carry has a place, or one of these.
NO_CARRY, DEALT = tl.constexpr(-1), tl.constexpr(-2)
PAST = tl.constexpr((1 << 31) - 1)


@triton.jit
def may_ascend(keys: Block) -> Block:
    """A quick look at two of each thread's keys. Those past the end are negative."""
    return tl.max((keys[0].to(tl.uint32) > keys[1].to(tl.uint32)).to(tl.int32)) == 0


@triton.jit
def start_of(chunk: Block, points: Block, WRAP: Const, CHUNK: Const) -> Block:
    """The place of a chunk's first point; -1 if it has none."""
    index, step, count, axes = points
    place, live, _ = place_of(index, step, chunk * CHUNK, count, axes, WRAP)
    return tl.where(live, place.to(tl.int32), tl.where(chunk * CHUNK < count, -1, PAST))


@triton.jit
def add_alike(a: Block, a_place: Block, b: Block, b_place: Block) -> Block:
    return tl.where(a_place == b_place, a + b, b), b_place


@triton.jit(noinline=True)
def add_chunk(
    out: Block, carries: Block, points: Block, room: Block, neutral: Block, MERGE: Const,
    WRAP: Const, CHUNK: Const, CHUNKS: Const,
) -> Block:  # fmt: skip
    """Add the chunk whose places and terms are in `room`, if it may. Tells whether it did."""
    WORD: Const = as_integer(neutral).dtype
    SIZE: Const = WORD.primitive_bitwidth // 8
    local, chunks, own = tl.arange(0, CHUNK), tl.arange(0, CHUNKS), program(points[2])
    starts = start_of(chunks, points, WRAP, CHUNK)
    are_apart = (starts < start_of(chunks + 1, points, WRAP, CHUNK)) | (starts == PAST)
    n = tl.minimum(points[2] - own * CHUNK, CHUNK)
    beyond = start_of(own + 1 + local * 0, points, WRAP, CHUNK)
    place = ptx.look_up(room + 4 * local, tl.int32)
    following = tl.where(local + 1 < n, ptx.look_up(room + 4 * local + 4, tl.int32), beyond)
    is_short = (local + LINE >= n) | (place < ptx.look_up(room + 4 * (local + LINE), tl.int32))
    ascends = (local >= n) | (place >= 0) & (place <= following) & is_short
    is_alone = (tl.min(are_apart.to(tl.int32)) & tl.min(ascends.to(tl.int32))) != 0
    if is_alone:
        x = ptx.look_up(room + 4 * CHUNK + SIZE * local, WORD).to(neutral.dtype, bitcast=True)
        lines = tl.reshape(x, (CHUNK // LINE, LINE)), tl.reshape(place, (CHUNK // LINE, LINE))
        totals = tl.reshape(tl.associative_scan(lines, 1, add_alike)[0], (CHUNK,))
        tails = room + (4 + SIZE) * CHUNK + SIZE * (local // LINE)
        ptx.store(tails + SIZE, as_integer(totals), local % LINE == LINE - 1)
        tl.debug_barrier()
        before = ptx.look_up(room + 4 * tl.maximum(local // LINE * LINE - 1, 0), tl.int32)
        earlier = ptx.load(tails, WORD).to(neutral.dtype, bitcast=True)
        totals = tl.where((local >= LINE) & (place == before), earlier + totals, totals)
        write(out, out, place, local * 0, (local < n) & (place != following), totals, MERGE)
        carried, is_last = tl.where(place == following, place, NO_CARRY), local == CHUNK - 1
        tl.store(carries[0] + own + local * 0, carried, is_last)
        tl.store(carries[1] + own + local * 0, totals, is_last)
    return is_alone
