"""Sums of the floats that `buckets.deal` has dealt, in the exact arithmetic of `cells`."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels import ascending, cells
from opsmith.backends.gpu.kernels.buckets import bucket_and_slot, cell_of, key_of, visit_bucket
from opsmith.backends.gpu.kernels.rows import settle, write
from opsmith.backends.gpu.language import Block, Const, program


@triton.jit
def add_term(
    _start: Block, slot: Block, x: Block, live: Block, room: Block, owners: Block, low: Block,
    span: Block, digits: Block, cell_bits: Block, CELLS: Const,
) -> Block:  # fmt: skip
    """Until the `digits` are known, only note its size."""
    is_lost = live & ~live
    if cell_bits is not None:
        slot, live, is_lost = cell_of(slot, live, owners, low, span, cell_bits)
    if digits == 0:
        cells.note(room + 4 * slot, x, live)
    else:
        cells.add(room + 4 * slot, x, live, digits, CELLS)
    return is_lost


@triton.jit
def collect(
    out: Block, base: Block, slots: Block, terms: Block, shares: Block, size: Block, inner: Block,
    chunks: Block, bits: Block, width: Block, cell_bits: Block, lane_bits: Block, neutral: Block,
    empty: Block, carries: Block, MERGE: Const, GROUP_BITS: Const, CHUNKS: Const, CHUNK: Const,
    CELLS: Const, THREADS: Const, BATCH: Const, STEPS: Const, SETTLED: Const,
) -> None:  # fmt: skip
    """Sum a bucket of `width` slots.

    With `cell_bits` the slots are hashed. Should the cells run out, the bucket is summed in halves,
    then quarters and so on.
    """
    HASHED: Const = cell_bits is not None
    PLANES: Const = cells.planes(neutral.dtype)
    ptx.declare_vote()
    room = ptx.allocate_large(4 * (PLANES + HASHED) * CELLS)
    owners, bucket = room + 4 * PLANES * CELLS, program(size)
    if carries is not None:
        chunk = tl.arange(0, CHUNKS)
        place = tl.load(carries[0] + chunk, chunk < chunks, ascending.NO_CARRY)
        is_due = (place >= 0) & (bucket_and_slot(place, bits, GROUP_BITS)[0] == bucket)
        write(out, out, place, chunk * 0, is_due, tl.load(carries[1] + chunk, is_due), MERGE)
        if tl.min(place) != ascending.DEALT:
            return
    low, span, used = width * 0, width, width
    if HASHED:
        cell_bits = cell_bits.to(tl.int32)
        used = 1 << cell_bits
    while low < width:
        tl.debug_barrier()
        for start in range(0, used, THREADS):
            own = room + 4 * (start + tl.arange(0, THREADS)).to(tl.int32)
            cells.clear(own, CELLS, PLANES + HASHED)
        found, digits = 0, 0
        for _ in range(2):
            if found >= 0:
                found = visit_bucket(
                    add_term, (room, owners, low, span, digits, cell_bits, CELLS), bucket, slots,
                    terms, shares, chunks, bits, lane_bits, CHUNK, THREADS, BATCH, STEPS,
                )  # fmt: skip
                digits = cells.digits_for(found)
        if found < 0:
            span //= 2
        else:
            for start in range(0, used, SETTLED):
                each = (start + tl.arange(0, SETTLED)).to(tl.int32)
                total, is_hit = cells.total(room + 4 * each, digits, neutral.dtype, CELLS)
                number = ptx.load(owners + 4 * each, tl.int32) - 1 if HASHED else each
                key = key_of(bucket, number, bits, GROUP_BITS)
                is_own = (each < used) & (is_hit if HASHED else key < size)
                settle(out, base, key, is_own, is_hit, total + neutral, inner, empty, MERGE)
            low += span
