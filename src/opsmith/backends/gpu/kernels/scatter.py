"""Scatters whose result is the same in any order: extremes, and the last of each place."""

import triton
import triton.language as tl

from opsmith.backends.gpu.kernels.coordinates import check, resolve
from opsmith.backends.gpu.kernels.rows import pointers_to, tile_of
from opsmith.backends.gpu.language import Block, Const, divide, program


@triton.jit
def raise_keys(
    table: Block, updates: Block, index: Block, index_step: Block, axes: Block, fault: Block,
    items: Block, inner: Block, key_constants: Block, KEY: Const, WRAP: Const, BLOCK: Const,
) -> None:  # fmt: skip
    """Keep the highest key of each slot."""
    item = program(items) * BLOCK + tl.arange(0, BLOCK)
    j = divide(item, inner)
    column, points = item - j * inner[0], index + j * index_step
    place, inside, is_bad = resolve(points, item < items, axes, WRAP)
    bits = tl.load(pointers_to(updates, j, column), item < items).to(key_constants[0].dtype)
    keys, slots = KEY(bits, *key_constants), table + (place * inner[0] + column)
    # Most keys already lose. A first look, even a stale one, spares busy slots a queue of atomics.
    wins = inside & (keys > tl.load(slots, inside))
    tl.atomic_max(slots, keys, wins, sem="relaxed")
    check(points, is_bad, axes, fault, WRAP)


@triton.jit
def overwrite(
    out: Block, updates: Block, keys: Block, order: Block, owners: Block, count: Block,
    places: Block, inner: Block, ROWS: Const, COLUMNS: Const,
) -> None:  # fmt: skip
    """Copy each place's last update: its owner, or else the end of its run of sorted keys."""
    block, columns = tile_of(program(count), inner, COLUMNS)
    j = (block * ROWS + tl.arange(0, ROWS))[:, None]
    key = tl.load(keys + j, j < count, places)
    if owners is None:
        wins = (key != tl.load(keys + j + 1, j + 1 < count, places)) & (key < places)
        row = tl.load(
            pointers_to(updates, tl.load(order + j, j < count), columns), wins & (columns < inner)
        )
    else:
        wins = tl.load(owners + key, key < places, -1) == j
        row = tl.load(pointers_to(updates, j, columns), (j < count) & (columns < inner))
    tl.store(pointers_to(out, key, columns), row, wins & (columns < inner))
