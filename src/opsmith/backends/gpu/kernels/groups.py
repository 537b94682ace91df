"""Selection from long rows: the best k items lie in the k groups with the best maxima.

That holds at every level of maxima. So each step, from the top level down to the items, looks at
K * GROUP keys at most, however the values cluster. A step holds its keys in shared memory.
"""

import triton
import triton.language as tl

from opsmith.backends.gpu import ptx
from opsmith.backends.gpu.kernels.rank import emit, read_keys, row_of, worst
from opsmith.backends.gpu.kernels.sort import sort_tile, warp_order
from opsmith.backends.gpu.language import Block, Const, program


@triton.jit
def listed_group(within: Block, row: Block, k: Block, j: Block, n: Block, GROUP: Const) -> Block:
    """The j-th group within a row's k listed ones; past the list, one that has no items.

    `within` is a pointer to the lists, and the bits that number a group within a listed one.
    """
    if within is not None:
        parents, bits = within
        parent = tl.load(parents + row * k + (j >> bits), j >> bits < k).to(j.dtype)
        j = tl.where(j >> bits < k, (parent << bits) + (j & (1 << bits) - 1), n // GROUP + 1)
    return j


@triton.jit
def best_keys(
    line: Block, step: Block, groups: Block, n: Block, constants: Block, KEY: Const, GROUP: Const,
    PIECE: Const, EVICT: Const,
) -> Block:  # fmt: skip
    best = tl.full((groups.shape[0], PIECE), worst(constants[0]), constants[0].dtype)
    for start in range(0, GROUP, PIECE):
        i = groups[:, None] * GROUP + start + tl.arange(0, PIECE)[None, :]
        best = tl.maximum(best, read_keys(line + i * step, i < n, constants, KEY, EVICT))
    return tl.max(best, 1)


@triton.jit
def find_maxima(
    maxima: Block, x: Block, inner: Block, n: Block, k: Block, within: Block, key_constants: Block,
    KEY: Const, GROUPS: Const, GROUP: Const, PIECE: Const, EVICT: Const,
) -> None:  # fmt: skip
    """The best key of each GROUP neighbouring items. `maxima` is a pointer and a row length.

    With `within`, only the groups of the k larger groups that it lists for each row.
    """
    across = (maxima[1] + GROUPS - 1) // GROUPS
    row = program(n) // across
    group = program(n) % across * GROUPS + tl.arange(0, GROUPS)
    listed = listed_group(within, row, k, group, n, GROUP)
    best = best_keys(
        row_of(x, row, inner), x[2], listed, n, key_constants, KEY, GROUP, PIECE, EVICT
    )
    tl.store(maxima[0] + row * maxima[1] + group, best, group < maxima[1])


@triton.jit
def word_at(words: Block, i: Block, like: Block) -> Block:
    return ptx.load(words + like.dtype.primitive_bitwidth // 8 * i, like.dtype)


@triton.jit
def padded(j: Block, ITEMS: Const) -> Block:
    """A thread takes ITEMS neighbouring keys. A gap after them keeps the lanes' banks apart."""
    return j + (j >> ITEMS.bit_length() - 1)


@triton.jit
def put_words(words: Block, i: Block, x: Block, mask: Block) -> None:
    ptx.store(words + x.dtype.primitive_bitwidth // 8 * i, x, mask)


@triton.jit
def hold_members(
    held: Block, line: Block, step: Block, n: Block, k: Block, chosen: Block, is_top: Block,
    constants: Block, KEY: Const, K: Const, GROUP: Const, ITEMS: Const,
) -> None:  # fmt: skip
    """The keys of the chosen groups. At the top, all groups are chosen."""
    WIDTH: Const = min(ITEMS, GROUP, 128 // line.dtype.element_ty.primitive_bitwidth)
    j, across = tl.arange(0, K * GROUP // WIDTH) * WIDTH, tl.arange(0, WIDTH)[None, :]
    group = tl.where(j // GROUP < k, word_at(chosen, j // GROUP, n), n // GROUP + 1)
    start = tl.multiple_of(tl.where(is_top, j // GROUP, group) * GROUP + j % GROUP, WIDTH)
    i = start[:, None] + across
    keys = read_keys(line + i * step, i < n, constants, KEY)
    put_words(held, padded(j, ITEMS)[:, None] + across, keys, True)


@triton.jit
def hold_maxima(
    held: Block, line: Block, step: Block, n: Block, k: Block, within: Block, constants: Block,
    KEY: Const, K: Const, GROUP: Const, ITEMS: Const, GROUPS: Const, EVICT: Const,
) -> Block:  # fmt: skip
    """Find a row's only level of maxima, GROUPS at a time, and give its length."""
    THREADS: Const = K * GROUP // ITEMS
    length = ((n + GROUP - 1) // GROUP if within is None else k * GROUP).to(tl.int32)
    j = tl.arange(0, THREADS)
    nothing = tl.full(j.shape, worst(constants[0]), constants[0].dtype)
    for first in range(length, K * GROUP, THREADS):
        put_words(held, padded(first + j, ITEMS), nothing, first + j < K * GROUP)
    for first in range(0, length, GROUPS):
        groups = first + tl.arange(0, GROUPS)
        listed = listed_group(within, program(n), k, groups.to(n.dtype), n, GROUP)
        best = best_keys(line, step, listed, n, constants, KEY, GROUP, GROUP, EVICT)
        put_words(held, padded(groups, ITEMS), best, groups < length)
    return length.to(n.dtype)


@triton.jit
def as_unsigned(x: Block) -> Block:
    return x.to(tl.uint64 if x.dtype == tl.int64 else tl.uint32)


@triton.jit
def kth_range(
    held: Block, own: Block, k: Block, low: Block, high: Block, ITEMS: Const, BITS: Const
) -> Block:
    """Narrow [low, high], which holds the k-th best key, until all of it is wanted or is tied.

    Gives its low end, its width less one, and how many of the keys in it are wanted.
    """
    LAST: Const = (1 << BITS) - 1
    bins, table = tl.arange(0, 1 << BITS), ptx.allocate(4 << BITS)
    span, wanted = as_unsigned(high - low), k.to(tl.int32)
    is_open = span > 0
    while is_open:
        shift = tl.maximum(ptx.highest_bit(span) + 1 - BITS, 0).to(span.dtype)
        ptx.store(table + 4 * bins, bins * 0, True)
        tl.debug_barrier()
        for done in range(0, ITEMS, own.shape[0]):
            offsets = as_unsigned(word_at(held, own + done, low) - low)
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
def pick(
    picked: Block, held: Block, length: Block, k: Block, low: Block, high: Block, is_top: Block,
    ITEMS: Const, THREADS: Const, BITS: Const,
) -> Block:  # fmt: skip
    """List the numbers of the best k held keys, in order; ties go to the first. Gives their range.

    At the top, that is yet to be found among the first `length`. Members that do not exist have
    the worst key and come last, so they never win.
    """
    # A thread reads its keys anew for each use, a batch at a time: all of them would be spilled.
    BATCH: Const = min(ITEMS, 8)
    thread, item = tl.arange(0, THREADS), tl.arange(0, BATCH)[:, None]
    own = thread[None, :] * (ITEMS + 1) + item
    if is_top:
        least, most = high + thread * 0, low + thread * 0
        for done in range(0, ITEMS, BATCH):
            keys, exists = word_at(held, own + done, low), done + item < length - thread * ITEMS
            least = tl.minimum(least, tl.min(tl.where(exists, keys, high), 0))
            most = tl.maximum(most, tl.max(keys, 0))
        low, high = tl.min(least), tl.max(most)
    low, span, wanted = kth_range(held, own, k, low, high, ITEMS, BITS)

    # One sum counts the keys above the range in its low half, and those inside in its high.
    top, found = low + span.to(low.dtype), thread * 0
    for done in range(0, ITEMS, BATCH):
        keys = word_at(held, own + done, low)
        found += tl.sum(tl.where(keys > top, 1, tl.where(keys >= low, 1 << 16, 0)), 0)
    before = tl.cumsum(found, 0) - found
    address = picked + 4 * ((before & 0xFFFF) + tl.minimum(before >> 16, wanted))
    quota = wanted - (before >> 16)
    for done in range(0, ITEMS, BATCH):
        batch: Block = ()
        for b in tl.static_range(BATCH):
            batch += (word_at(held, thread * (ITEMS + 1) + done + b, low),)
        for b in tl.static_range(BATCH):
            is_tied = (batch[b] >= low) & (batch[b] <= top)
            wins = (batch[b] > top) | (is_tied & (quota > 0))
            ptx.store(address, thread * ITEMS + done + b, wins)
            address = tl.where(wins, address + 4, address)
            quota = tl.where(is_tied, quota - 1, quota)
    return low, high


@triton.jit
def winners_at(
    slot: Block, k: Block, chosen: Block, picked: Block, held: Block, like: Block, ITEMS: Const
) -> Block:
    """The positions and keys of the last step's winners."""
    number = tl.where(slot < k, ptx.load(picked + 4 * slot, tl.int32), 0)
    key = word_at(held, padded(number, ITEMS), like)
    return word_at(chosen, slot, k), tl.where(slot < k, key, worst(like))


@triton.jit
def descend(
    values: Block, indices: Block, x: Block, inner: Block, n: Block, k: Block, levels: Block,
    within: Block, key_constants: Block, KEY: Const, K: Const, GROUP: Const, GROUPS: Const,
    EVICT: Const, THREADS: Const, BITS: Const, SORT: Const,
) -> None:  # fmt: skip
    """A level is a pointer, a padded row length and a true one.

    With GROUPS there are no `levels`, and the program finds its row's maxima itself.
    """
    ITEMS: Const = K * GROUP // THREADS
    DEPTH: Const = len(levels) if GROUPS is None else 1
    ID_BYTES: Const = n.dtype.primitive_bitwidth // 8
    HELD_BYTES: Const = key_constants[0].dtype.primitive_bitwidth // 8 * (ITEMS + 1) * THREADS
    chosen = ptx.allocate_large((ID_BYTES + 4) * K + max(HELD_BYTES, 32 * THREADS))
    picked, held = chosen + ID_BYTES * K, chosen + (ID_BYTES + 4) * K
    row, slot = program(n), tl.arange(0, K)
    line = row_of(x, row, inner)
    low, high = worst(key_constants[0]), ~worst(key_constants[0])
    # One loop for all steps: code that runs once comes from memory more slowly than it executes.
    # Addresses hoisted out of the loop would be spilled.
    for level in tl.range(DEPTH + 1, disable_licm=True):
        length = n
        if level == DEPTH:
            hold_members(
                held, line, x[2], n, k, chosen, DEPTH == 0, key_constants, KEY, K, GROUP, ITEMS
            )
        elif GROUPS is not None:
            length = hold_maxima(
                held, line, x[2], n, k, within, key_constants, KEY, K, GROUP, ITEMS, GROUPS, EVICT
            )
        elif DEPTH > 0:
            maxima, stored, length = levels[0]
            for other in tl.static_range(1, DEPTH):
                if level == other:
                    maxima, stored, length = levels[other]
            hold_members(
                held, maxima + row * stored, 1, stored, k, chosen, level == 0, key_constants, None,
                K, GROUP, ITEMS,
            )  # fmt: skip
        tl.debug_barrier()
        low, high = pick(picked, held, length, k, low, high, level == 0, ITEMS, THREADS, BITS)
        tl.debug_barrier()
        j = tl.where(slot < k, ptx.load(picked + 4 * slot, tl.int32), 0)
        members = tl.where(level == 0, j, word_at(chosen, j // GROUP, n) * GROUP + j % GROUP)
        if within is not None:
            if level == DEPTH - 1:
                members = listed_group(within, row, k, members, n, GROUP)
        tl.debug_barrier()
        put_words(chosen, slot, members, True)
        tl.debug_barrier()

    if SORT == "digits":
        local = warp_order(THREADS, K // THREADS)
        best: Block = ()
        keys: Block = ()
        for i in tl.static_range(K // THREADS):
            position, key = winners_at(local + 32 * i, k, chosen, picked, held, low, ITEMS)
            # Counted up from the threshold, keys have fewer digits; inverted, they sort best first.
            best, keys = best + (position,), keys + (~(tl.maximum(key, low) - low),)
        _, best = sort_tile(held, keys, best, ptx.highest_bit(high - low) + 1, 8)
        for i in tl.static_range(K // THREADS):
            emit(values, indices, x, row, inner, k, local + 32 * i, best[i], local + 32 * i < k)
    else:
        winners, own = winners_at(slot, k, chosen, picked, held, low, ITEMS)
        rank = slot
        if SORT == "pairs":
            ties = (own[None, :] == own[:, None]) & (slot[None, :] < slot[:, None])
            rank = tl.sum(((own[None, :] > own[:, None]) | ties).to(tl.int32), 1)
        emit(values, indices, x, row, inner, k, rank, winners, slot < k)
