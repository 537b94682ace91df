"""Selection of each row's best items, and counting of the items above a target."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.language import Block, Const, program


@triton.jit
def row_of(x: Block, row: Block, inner: Block) -> Block:
    return x[0] + (row // inner * x[1] + row % inner * x[3])


@triton.jit
def worst(like: Block) -> Block:
    return tl.full((), -(1 << like.dtype.primitive_bitwidth - 1), like.dtype)


@triton.jit
def read_keys(pointers: Block, mask: Block, constants: Block, KEY: Const) -> Block:
    """The items' keys; the worst possible where the mask is false. No KEY: they are keys."""
    keys = tl.load(pointers, mask).to(constants[0].dtype)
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
    key_constants: Block, KEY: Const, ROWS: Const, N: Const, K: Const,
) -> None:  # fmt: skip
    """Pack key and inverted position into one word, then take a row's maximum k times."""
    WORD: Const = tl.uint32 if x[0].dtype.element_ty.primitive_bitwidth <= 16 else tl.uint64
    HALF: Const = WORD.primitive_bitwidth // 2
    row = (program(rows) * ROWS + tl.arange(0, ROWS))[:, None]
    i, rank = tl.arange(0, N)[None, :], tl.arange(0, K)[None, :]
    mask = (row < rows) & (i < n)
    keys = KEY(tl.load(row_of(x, row, inner) + i * x[2], mask).to(tl.int32), *key_constants)
    words = (keys.to(WORD) << HALF) + (N - i).to(WORD)
    words = tl.where(mask, words ^ (1 << 2 * HALF - 1), 0)
    best = tl.zeros((ROWS, 1), WORD)
    winners = tl.zeros((ROWS, K), tl.int32)
    for taken in range(k):
        # In wrapping arithmetic, the words below the last winner come out the largest.
        best += tl.max(words - best, 1, keep_dims=True)
        winners = tl.where(rank == taken, best.to(tl.int32), winners)
    emit(values, indices, x, row, inner, k, rank, N - (winners & 0xFFFF), (row < rows) & (rank < k))


@triton.jit
def group_maxima(
    maxima: Block, x: Block, inner: Block, n: Block, key_constants: Block, KEY: Const,
    GROUPS: Const, GROUP: Const,
) -> None:  # fmt: skip
    """The best key of each GROUP neighbouring items. `maxima` is a pointer and a row length."""
    across = (n + GROUPS * GROUP - 1) // (GROUPS * GROUP)
    row = program(n) // across
    group = program(n) % across * GROUPS + tl.arange(0, GROUPS)
    i = group[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    keys = read_keys(row_of(x, row, inner) + i * x[2], i < n, key_constants, KEY)
    tl.store(maxima[0] + row * maxima[1] + group, tl.max(keys, 1), group < maxima[1])


@triton.jit
def keep_best(keys: Block, real: Block, ids: Block, k: Block, chosen: Block) -> None:
    """Store the ids of the best k keys, in their order; ties go to the earlier."""
    ID_BYTES: Const = ids.dtype.primitive_bitwidth // 8
    low, high = tl.min(tl.where(real, keys, ~worst(keys))), tl.max(keys)
    while low < high:
        middle = (low | high) - ((low ^ high) >> 1)  # rounds up, and cannot overflow
        found = tl.sum((keys >= middle).to(tl.int32))
        low, high = tl.where(found >= k, middle, low), tl.where(found > k, high, middle - (found < k))
    # One scan counts the keys above the threshold in its low half, and the ties in its high.
    is_above, is_tied = keys > low, real & (keys == low)
    tally = tl.where(is_above, 1, tl.where(is_tied, 1 << 16, 0))
    ties = k.to(tl.int32) - (tl.sum(tally) & 0xFFFF)
    counts = tl.cumsum(tally, 0)
    slot = (counts & 0xFFFF) + tl.minimum(counts >> 16, ties) - 1
    tl.debug_barrier()
    ptx.store(chosen + ID_BYTES * slot, ids, is_above | (is_tied & (counts >> 16 <= ties)))
    tl.debug_barrier()


@triton.jit
def chosen_at(chosen: Block, slot: Block, like: Block) -> Block:
    return ptx.load(chosen + like.dtype.primitive_bitwidth // 8 * slot, like.dtype)


@triton.jit
def narrow_down(
    line: Block, step: Block, n: Block, k: Block, chosen: Block, constants: Block, KEY: Const,
    K: Const, GROUP: Const, IS_TOP: Const,
) -> None:  # fmt: skip
    """Replace the chosen groups of a line by their best k members. At the top, all are chosen."""
    j = tl.arange(0, K * GROUP)
    if IS_TOP:
        i = j.to(n.dtype)
        real = i < n
    else:
        i = tl.max_constancy(chosen_at(chosen, j // GROUP, n), GROUP) * GROUP + j % GROUP
        real = (i < n) & (j // GROUP < k)
    keep_best(read_keys(line + i * step, real, constants, KEY), real, i, k, chosen)


@triton.jit
def comes_first(key: Block, position: Block, other_key: Block, other_position: Block) -> Block:
    return (key > other_key) | ((key == other_key) & (position < other_position))


@triton.jit
def descend(
    values: Block, indices: Block, x: Block, inner: Block, n: Block, k: Block, levels: Block,
    key_constants: Block, KEY: Const, K: Const, GROUP: Const, SORT: Const,
) -> None:  # fmt: skip
    """The best k items lie in the k groups with the best maxima, at every level.

    So each step, from the top level down to the items, looks at K * GROUP keys at most,
    however the values cluster. A level is a pointer and a row length.
    """
    row, rank = program(n), tl.arange(0, K)
    chosen = ptx.allocate(K * n.dtype.primitive_bitwidth // 8)
    for level in tl.static_range(len(levels)):
        line = levels[level][0] + row * levels[level][1]
        narrow_down(line, 1, levels[level][1], k, chosen, key_constants, None, K, GROUP, level == 0)
    line = row_of(x, row, inner)
    narrow_down(line, x[2], n, k, chosen, key_constants, KEY, K, GROUP, len(levels) == 0)
    best = tl.where(rank < k, chosen_at(chosen, rank, n), n)
    is_real = rank < k
    if SORT is not None:
        keys = read_keys(line + best * x[2], is_real, key_constants, KEY)
    if SORT == "pairs":
        ahead = comes_first(keys[None, :], rank[None, :], keys[:, None], rank[:, None])
        rank = tl.sum(ahead.to(tl.int32), 1)
    elif SORT == "bitonic":
        span = 2
        while span <= K:
            distance = span // 2
            while distance > 0:
                other_keys = tl.gather(keys, rank ^ distance, 0)
                other = tl.gather(best, rank ^ distance, 0)
                wants_first = ((rank & distance) == 0) == ((rank & span) == 0)
                swap = comes_first(other_keys, other, keys, best) == wants_first
                keys, best = tl.where(swap, other_keys, keys), tl.where(swap, other, best)
                distance //= 2
            span *= 2
    emit(values, indices, x, row, inner, k, rank, best, is_real)


@triton.jit
def count_above(
    out: Block, scores: Block, targets: Block, finite: Block, rows: Block, n: Block, k: Block,
    key_constants: Block, KEY: Const, ROWS: Const, N: Const,
) -> None:  # fmt: skip
    row = (program(rows) * ROWS + tl.arange(0, ROWS))[:, None]
    line = scores[0] + row * scores[1]
    target = tl.load(targets[0] + row * targets[1], row < rows).to(tl.int64)
    live = (row < rows) & (target >= 0) & (target < n)
    own = read_keys(line + target * scores[2], live, key_constants, KEY)
    live &= (finite[0] <= own) & (own <= finite[1])
    above = tl.zeros((ROWS, N), n.dtype)
    for start in range(0, n, N):
        i = start + tl.arange(0, N)[None, :]
        above += read_keys(line + i * scores[2], live & (i < n), key_constants, KEY) > own
    tl.store(out + row, live & (tl.sum(above, 1, keep_dims=True) < k), row < rows)
