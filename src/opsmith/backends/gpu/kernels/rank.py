"""Selection of the best items of short rows, and counting of the items above a target."""

import triton
import triton.language as tl

from opsmith.backends.gpu.kernels.coordinates import CACHED
from opsmith.backends.gpu.language import Block, Const, program


@triton.jit
def row_of(x: Block, row: Block, inner: Block) -> Block:
    return x[0] + (row // inner * x[1] + row % inner * x[3])


@triton.jit
def worst(like: Block) -> Block:
    return tl.full((), -(1 << like.dtype.primitive_bitwidth - 1), like.dtype)


@triton.jit
def read_keys(
    pointers: Block, mask: Block, constants: Block, KEY: Const, EVICT: Const = CACHED
) -> Block:
    """The items' keys; the worst possible where the mask is false. No KEY: they are keys."""
    keys = tl.load(pointers, mask, eviction_policy=EVICT).to(constants[0].dtype)
    if KEY is not None:
        keys = KEY(keys, *constants)
    return tl.where(mask, keys, worst(keys))


@triton.jit
def emit(
    values: Block, indices: Block, x: Block, row: Block, inner: Block, k: Block, rank: Block,
    position: Block, mask: Block,
) -> None:  # fmt: skip
    """Write the winners at `position` of a row, with their own bits, at `rank`."""
    slot = (row // inner * k + rank) * inner + row % inner
    tl.store(values + slot, tl.load(row_of(x, row, inner) + position * x[2], mask), mask)
    tl.store(indices + slot, position, mask)


@triton.jit
def short_rows(
    values: Block, indices: Block, x: Block, rows: Block, inner: Block, n: Block, k: Block,
    key_constants: Block, KEY: Const, ROWS: Const, N: Const, PIECE: Const, K: Const,
) -> None:  # fmt: skip
    """Pack key and inverted position into one word, then take a row's maximum k times."""
    WORD: Const = tl.uint32 if x[0].dtype.element_ty.primitive_bitwidth <= 16 else tl.uint64
    HALF: Const = WORD.primitive_bitwidth // 2
    row = (program(rows) * ROWS + tl.arange(0, ROWS))[:, None]
    rank = tl.arange(0, K)[None, :]
    highest, infinity, flip = key_constants
    # A row comes in pieces, so that few lanes share it and most comparisons stay within a thread.
    pieces: Block = ()
    for start in tl.static_range(0, N, PIECE):
        i = start + tl.arange(0, PIECE)[None, :]
        mask = (row < rows) & (i < n)
        bits = tl.load(row_of(x, row, inner) + i * x[2], mask).to(tl.int32)
        # One XOR flips the key, makes it unsigned and adds the position.
        extras = (flip.to(WORD) << HALF) ^ (1 << 2 * HALF - 1) ^ (N - i).to(WORD)
        pieces += (tl.where(mask, (KEY(bits, highest, infinity, 0).to(WORD) << HALF) ^ extras, 0),)
    best = tl.zeros((ROWS, 1), WORD)
    winners = tl.zeros((ROWS, K), tl.int32)
    for taken in range(k):
        # In wrapping arithmetic, the words below the last winner come out the largest.
        below = pieces[0] - best
        for piece in tl.static_range(1, len(pieces)):
            below = tl.maximum(below, pieces[piece] - best)
        best += tl.max(below, 1, keep_dims=True)
        winners = tl.where(rank == taken, best.to(tl.int32), winners)
    emit(values, indices, x, row, inner, k, rank, N - (winners & 0xFFFF), (row < rows) & (rank < k))


@triton.jit
def count_above(
    out: Block, counts: Block, scores: Block, targets: Block, finite: Block, rows: Block, n: Block,
    k: Block, parts: Block, length: Block, key_constants: Block, KEY: Const, ROWS: Const, N: Const,
) -> None:  # fmt: skip
    """A row in several parts adds up its count in `counts`; a whole one writes its answer."""
    row = (program(rows) // parts * ROWS + tl.arange(0, ROWS))[:, None]
    first = program(rows) % parts * length
    line = scores[0] + row * scores[1]
    target = tl.load(targets[0] + row * targets[1], row < rows).to(tl.int64)
    live = (row < rows) & (target >= 0) & (target < n)
    own = read_keys(line + target * scores[2], live, key_constants, KEY)
    live &= (finite[0] <= own) & (own <= finite[1])
    above = tl.zeros((ROWS, N), n.dtype)
    for start in range(first, tl.minimum(first + length, n), N):
        i = start + tl.arange(0, N)[None, :]
        above += read_keys(line + i * scores[2], live & (i < n), key_constants, KEY) > own
    total = tl.where(live, tl.sum(above, 1, keep_dims=True), k)
    if counts is None:
        tl.store(out + row, total < k, row < rows)
    else:
        tl.atomic_add(counts + row, total.to(tl.int64), row < rows, sem="relaxed")
