"""Scatters through atomics whose order cannot show: extremes, and sums of integers."""

import triton
import triton.language as tl

from opsmith.backends.gpu.kernels.coordinates import check, resolve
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
    if inner is None:
        # A place that most points have, such as padding's, would queue their atomics.
        is_first = item == program(items) * BLOCK
        is_shared = inside & (place == tl.sum(tl.where(is_first & inside, place, 0)))
        if tl.sum(is_shared.to(tl.int32)) > 1:
            is_chosen = item == tl.max(tl.where(is_shared, item, -1))
            terms = tl.where(is_chosen, tl.sum(tl.where(is_shared, terms, 0)), terms)
            inside &= is_chosen | ~is_shared
    tl.atomic_add(pointers_to(out, place, column), terms, inside, sem="relaxed")
    check(index + j * index_step, is_bad, axes, fault, WRAP)
