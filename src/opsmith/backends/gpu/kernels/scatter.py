"""Scatters through atomics whose order cannot show: extremes, and sums of integers."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import check, last_alike
from opsmith.backends.gpu.kernels.rows import item_at, origin_of, pointers_to
from opsmith.backends.gpu.language import Block, Const, program


@triton.jit
def pool(slot: Block, x: Block, live: Block, ATOMIC: Const) -> Block:
    """Combine a block's items of one slot in the last of them, so that few atomics queue there."""
    SIZE: Const = x.dtype.primitive_bitwidth // 8
    local, pooled = tl.arange(0, x.shape[0]), ptx.allocate(SIZE * x.shape[0])
    ptx.store(pooled + SIZE * local, x, True)
    last = last_alike(slot, live, local)
    ATOMIC(pooled + SIZE * last, x, last != local)
    tl.debug_barrier()
    return ptx.load(pooled + SIZE * local, x.dtype), live & (last == local)


@triton.jit
def raise_keys(
    table: Block, updates: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    items: Block, inner: Block, key_constants: Block, KEY: Const, WRAP: Const, BLOCK: Const,
) -> None:  # fmt: skip
    """Keep the highest key of each slot."""
    item = program(items) * BLOCK + tl.arange(0, BLOCK)
    j, column, place, inside, is_bad = origin_of(index, index_step, item, items, inner, axes, WRAP)
    bits = tl.load(pointers_to(updates, j, column)).to(key_constants[0].dtype)
    keys, slots = KEY(bits, *key_constants), pointers_to(table, place, column)
    # Most keys already lose, which even a stale look shows.
    wins = inside & (keys > tl.load(slots, inside))
    keys, wins = pool(item_at(place, column, inner), keys, wins, ptx.raise_to)
    tl.atomic_max(slots, keys, wins, sem="relaxed")
    check(index + j * index_step, is_bad, axes, fault, WRAP)


@triton.jit
def add_integers(
    out: Block, updates: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    items: Block, inner: Block, MERGE: Const, WRAP: Const, BLOCK: Const,
) -> None:  # fmt: skip
    item = program(items) * BLOCK + tl.arange(0, BLOCK)
    j, column, place, inside, is_bad = origin_of(index, index_step, item, items, inner, axes, WRAP)
    terms = tl.load(pointers_to(updates, j, column))
    if MERGE is not None:
        terms = MERGE(terms * 0, terms)
    terms, acts = pool(item_at(place, column, inner), terms, inside, ptx.add_to)
    tl.atomic_add(pointers_to(out, place, column), terms, acts, sem="relaxed")
    check(index + j * index_step, is_bad, axes, fault, WRAP)
