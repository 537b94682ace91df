"""Scatters through atomics whose order cannot show: extremes, and sums of integers."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import check, last_alike, resolve
from opsmith.backends.gpu.kernels.rows import pointers_to, row_and_column
from opsmith.backends.gpu.language import Block, Const, program


@triton.jit
def raise_keys(
    table: Block, updates: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    items: Block, inner: Block, key_constants: Block, KEY: Const, WRAP: Const, BLOCK: Const,
) -> None:  # fmt: skip
    """Keep the highest key of each slot."""
    item = program(items) * BLOCK + tl.arange(0, BLOCK)
    j, column = row_and_column(item, inner)
    place, inside, is_bad = resolve(index + j * index_step, item < items, axes, WRAP)
    bits = tl.load(pointers_to(updates, j, column), item < items).to(key_constants[0].dtype)
    keys, slots = KEY(bits, *key_constants), pointers_to(table, place, column)
    # Most keys already lose. A first look, even a stale one, spares busy slots a queue of atomics.
    wins = inside & (keys > tl.load(slots, inside))
    tl.atomic_max(slots, keys, wins, sem="relaxed")
    check(index + j * index_step, is_bad, axes, fault, WRAP)


@triton.jit
def add_integers(
    out: Block, updates: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    items: Block, inner: Block, MERGE: Const, WRAP: Const, BLOCK: Const,
) -> None:  # fmt: skip
    item = program(items) * BLOCK + tl.arange(0, BLOCK)
    j, column = row_and_column(item, inner)
    place, inside, is_bad = resolve(index + j * index_step, item < items, axes, WRAP)
    terms = tl.load(pointers_to(updates, j, column), item < items)
    if MERGE is not None:
        terms = MERGE(terms * 0, terms)
    SIZE: Const = terms.dtype.primitive_bitwidth // 8
    local, sums = tl.arange(0, BLOCK), ptx.allocate(SIZE * BLOCK)
    ptx.store(sums + SIZE * local, terms, True)
    last = last_alike(place if inner is None else place * inner[0] + column, inside, local)
    ptx.add_to(sums + SIZE * last, terms, last != local)
    tl.debug_barrier()
    terms = ptx.load(sums + SIZE * local, terms.dtype)
    tl.atomic_add(pointers_to(out, place, column), terms, inside & (last == local), sem="relaxed")
    check(index + j * index_step, is_bad, axes, fault, WRAP)
