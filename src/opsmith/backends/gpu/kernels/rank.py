"""Selection of each row's best items, and counting of the items above a target."""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.coordinates import CACHED
from opsmith.backends.gpu.kernels.sort import sort_tile, warp_order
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
def listed_group(within: Block, row: Block, k: Block, j: Block, n: Block, GROUP: Const) -> Block:
    """The j-th member of a row's listed groups of groups; past the list, one that has no items."""
    if within is not None:
        parent = tl.load(within + row * k + j // GROUP, j // GROUP < k).to(j.dtype)
        j = tl.where(j // GROUP < k, parent * GROUP + j % GROUP, n // GROUP + 1)
    return j


@triton.jit
def group_maxima(
    maxima: Block, x: Block, inner: Block, n: Block, k: Block, within: Block, key_constants: Block,
    KEY: Const, GROUPS: Const, GROUP: Const, PIECE: Const, EVICT: Const,
) -> None:  # fmt: skip
    """The best key of each GROUP neighbouring items. `maxima` is a pointer and a row length.

    With `within`, only the groups of the k larger groups that it lists for each row.
    """
    across = (maxima[1] + GROUPS - 1) // GROUPS
    row = program(n) // across
    group = program(n) % across * GROUPS + tl.arange(0, GROUPS)
    first = listed_group(within, row, k, group, n, GROUP) * GROUP
    best = tl.full((GROUPS, PIECE), worst(key_constants[0]), key_constants[0].dtype)
    for start in range(0, GROUP, PIECE):
        i = first[:, None] + start + tl.arange(0, PIECE)[None, :]
        keys = read_keys(row_of(x, row, inner) + i * x[2], i < n, key_constants, KEY, EVICT)
        best = tl.maximum(best, keys)
    tl.store(maxima[0] + row * maxima[1] + group, tl.max(best, 1), group < maxima[1])


@triton.jit
def as_unsigned(x: Block) -> Block:
    return x.to(tl.uint64 if x.dtype == tl.int64 else tl.uint32)


@triton.jit
def kth_range(keys: Block, k: Block, low: Block, high: Block, table: Block, BITS: Const) -> Block:
    """Narrow [low, high], which holds the k-th best key, until all of it is wanted or is tied.

    Gives its low end, its width less one, and how many of the keys in it are wanted.
    """
    LAST: Const = (1 << BITS) - 1
    bins = tl.arange(0, 1 << BITS)
    span, wanted = as_unsigned(high - low), k.to(tl.int32)
    is_open = span > 0
    while is_open:
        shift = tl.maximum(ptx.highest_bit(span) + 1 - BITS, 0).to(span.dtype)
        ptx.store(table + 4 * bins, bins * 0, True)
        tl.debug_barrier()
        for item in tl.static_range(len(keys)):
            offsets = as_unsigned(keys[item] - low)
            ptx.increment(table + 4 * LAST - 4 * (offsets >> shift).to(tl.int32), offsets <= span)
        tl.debug_barrier()
        counts = ptx.load(table + 4 * bins, tl.int32)
        # Of the bins that are not past the k-th best, take the last.
        left = wanted - tl.cumsum(counts, 0) + counts
        edge = tl.max(
            tl.where(left > 0, bins << 17 | (counts == left).to(tl.int32) << 16 | left, 0)
        )
        start = (LAST - (edge >> 17)).to(span.dtype) << shift
        low, wanted = low + start.to(low.dtype), edge & 0xFFFF
        span = tl.minimum(span - start, (tl.full((), 1, span.dtype) << shift) - 1)
        is_open = (span > 0) & (edge & 1 << 16 == 0)
    return low, span, wanted


@triton.jit
def unstack(block: Block) -> Block:
    WIDTH: Const = block.shape[1]
    columns: Block = ()
    if WIDTH == 1:
        columns += (tl.reshape(block, (block.shape[0],)),)
    else:
        even, odd = tl.split(tl.reshape(block, (block.shape[0], WIDTH // 2, 2)))
        even, odd = unstack(even), unstack(odd)
        for pair in tl.static_range(WIDTH // 2):
            columns += (even[pair], odd[pair])
    return columns


@triton.jit
def chosen_at(chosen: Block, slot: Block, like: Block) -> Block:
    return ptx.load(chosen + like.dtype.primitive_bitwidth // 8 * slot, like.dtype)


# Triton's compile time grows with the square of a function's length.
@triton.jit(noinline=True)
def narrow_down(
    line: Block, step: Block, stored: Block, n: Block, k: Block, low: Block, high: Block,
    is_top: Block, chosen: Block, table: Block, constants: Block, KEY: Const, K: Const,
    GROUP: Const, THREADS: Const, BITS: Const,
) -> Block:  # fmt: skip
    """Replace the chosen groups of a line by their best k members, in order; ties go to the first.

    At the top all groups are chosen, and `low` and `high` are yet to be found. Members that do
    not exist have the worst key and come last, so they never win.
    """
    ITEMS: Const = K * GROUP // THREADS
    WIDTH: Const = min(ITEMS, GROUP, 128 // line.dtype.element_ty.primitive_bitwidth)
    # A thread holds neighbouring members, so one scan over the threads orders them all.
    keys: Block = ()
    starts: Block = ()
    for offset in tl.static_range(0, ITEMS, WIDTH):
        j = tl.arange(0, THREADS) * ITEMS + offset
        group = tl.where(j // GROUP < k, chosen_at(chosen, j // GROUP, n), stored // GROUP + 1)
        start = tl.multiple_of(tl.where(is_top, j // GROUP, group) * GROUP + j % GROUP, WIDTH)
        i = start[:, None] + tl.arange(0, WIDTH)[None, :]
        keys += unstack(read_keys(line + i * step, i < stored, constants, KEY))
        starts += (start,)
    if is_top:
        lows, highs = tl.full((THREADS,), high, high.dtype), keys[0]
        for item in tl.static_range(ITEMS):
            exists = tl.arange(0, THREADS) * ITEMS + item < n
            lows = tl.minimum(lows, tl.where(exists, keys[item], high))
            highs = tl.maximum(highs, keys[item])
        low, high = tl.min(lows), tl.max(highs)
    low, span, wanted = kth_range(keys, k, low, high, table, BITS)

    # One sum counts the keys above the range in its low half, and those inside in its high.
    top, own = low + span.to(low.dtype), tl.zeros((THREADS,), tl.int32)
    for item in tl.static_range(ITEMS):
        own += tl.where(keys[item] > top, 1, tl.where(keys[item] >= low, 1 << 16, 0))
    before = tl.cumsum(own, 0) - own
    ID_BYTES: Const = n.dtype.primitive_bitwidth // 8
    address = chosen + ID_BYTES * ((before & 0xFFFF) + tl.minimum(before >> 16, wanted))
    quota = wanted - (before >> 16)
    tl.debug_barrier()
    for item in tl.static_range(ITEMS):
        is_tied = (keys[item] >= low) & (keys[item] <= top)
        wins = (keys[item] > top) | (is_tied & (quota > 0))
        ptx.store(address, starts[item // WIDTH] + item % WIDTH, wins)
        address = tl.where(wins, address + ID_BYTES, address)
        quota = tl.where(is_tied, quota - 1, quota)
    tl.debug_barrier()
    return low, high


@triton.jit
def descend(
    values: Block, indices: Block, x: Block, inner: Block, n: Block, k: Block, levels: Block,
    within: Block, key_constants: Block, KEY: Const, K: Const, GROUP: Const, THREADS: Const,
    BITS: Const, SORT: Const,
) -> None:  # fmt: skip
    """The best k items lie in the k groups with the best maxima, at every level.

    So each step, from the top level down to the items, looks at K * GROUP keys at most,
    however the values cluster. A level is a pointer, a padded row length and a true one.
    """
    row = program(n)
    WIDEST: Const = max(key_constants[0].dtype.primitive_bitwidth, n.dtype.primitive_bitwidth) // 8
    chosen = ptx.allocate(max(WIDEST * K, 32 * THREADS if SORT == "digits" else 0))
    table = ptx.allocate(4 << BITS)
    low, high = worst(key_constants[0]), ~worst(key_constants[0])
    if len(levels) > 0:
        # A loop, since code that runs once comes from memory more slowly than it executes.
        for level in range(len(levels)):
            maxima, stored, length = levels[0]
            for other in tl.static_range(1, len(levels)):
                if level == other:
                    maxima, stored, length = levels[other]
            low, high = narrow_down(
                maxima + row * stored, 1, stored, length, k, low, high, level == 0, chosen, table,
                key_constants, None, K, GROUP, THREADS, BITS,
            )  # fmt: skip
    if within is not None:
        each = tl.arange(0, K)
        members = tl.where(each < k, chosen_at(chosen, each, n), 0)
        groups = listed_group(within, row, k, members, n, GROUP)
        tl.debug_barrier()
        ptx.store(chosen + n.dtype.primitive_bitwidth // 8 * each, groups, True)
        tl.debug_barrier()
    line = row_of(x, row, inner)
    low, high = narrow_down(
        line, x[2], n, n, k, low, high, len(levels) == 0, chosen, table, key_constants, KEY, K,
        GROUP, THREADS, BITS,
    )  # fmt: skip

    if SORT == "digits":
        local = warp_order(THREADS, K // THREADS)
        best: Block = ()
        keys: Block = ()
        for j in tl.static_range(K // THREADS):
            best += (chosen_at(chosen, local + 32 * j, n),)
            key = read_keys(line + best[j] * x[2], local + 32 * j < k, key_constants, KEY)
            # Counted up from the threshold, keys have fewer digits; inverted, they sort best first.
            keys += (~(tl.maximum(key, low) - low),)
        _, best = sort_tile(chosen, keys, best, ptx.highest_bit(high - low) + 1, 8)
        for j in tl.static_range(K // THREADS):
            emit(values, indices, x, row, inner, k, local + 32 * j, best[j], local + 32 * j < k)
    else:
        slot = tl.arange(0, K)
        winners, rank = chosen_at(chosen, slot, n), slot
        if SORT == "pairs":
            own = read_keys(line + winners * x[2], slot < k, key_constants, KEY)
            ties = (own[None, :] == own[:, None]) & (slot[None, :] < slot[:, None])
            rank = tl.sum(((own[None, :] > own[:, None]) | ties).to(tl.int32), 1)
        emit(values, indices, x, row, inner, k, rank, winners, slot < k)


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
