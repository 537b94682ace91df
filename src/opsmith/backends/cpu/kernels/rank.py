"""Selection of each row's best items, and counting of the items above a target."""

from typing import Any

from opsmith.backends.cpu.blocks import constant, scalar, traced
from opsmith.backends.cpu.memory import first, load, prefetch, read_ahead, stack, store
from opsmith.backends.cpu.tracing import helper
from opsmith.backends.cpu.vectors import (
    apply,
    cast,
    count_true,
    highest,
    iota,
    lowest,
    running,
    store_marked,
    where,
    zeros,
)
from opsmith.core.dtypes import INT64, limits
from opsmith.families.rank.cpu import LANES, MOST_INSERTED
from opsmith.families.shared.combiners import add

MOST_COMPARED = 128
DEEPEST = 256  # two partitions shorten a stretch by a quarter at least
LIST_ROOM = MOST_INSERTED * LANES


@traced
def worst(like: Any) -> Any:
    return constant(limits(like.dtype)[0], like.dtype, LANES)


@traced
def larger(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


@traced
def running_count(mask: Any) -> Any:
    return running(add, mask.to(INT64), constant(0, INT64))


@traced
def read_keys(row: Any, step: Any, i: Any, n: Any, key: Any, constants: Any) -> Any:
    """The keys of a vector of items. Those past the end of the row are undefined."""
    return apply(key, cast(load(row + i * step, LANES, n - i, step), constants[0]), *constants)


@traced
def picked_keys(items: Any, offsets: Any, key: Any, constants: Any) -> Any:
    return apply(key, cast(load(items, LANES, None, offsets), constants[0]), *constants)


@helper
def count_from(keys: Any, count: int, threshold: int) -> int:
    """How many keys are at least `threshold`, which exceeds the padding after them."""
    found = 0
    for i in range(0, count, LANES):
        found += count_true(load(keys + i, LANES) >= threshold)
    return found


@helper
def threshold_for(keys: Any, count: int, k: int, slack: int) -> int:
    """A key that at least `k` keys reach: the k-th best, or one that `k + slack` reach at most."""
    top = worst(keys)
    bottom = ~top
    store(keys + count, top)
    for i in range(0, count, LANES):
        block = load(keys + i, LANES)
        top = larger(top, block)
        bottom = where(first(count - i, LANES) & (block < bottom), block, bottom)
    low: int = lowest(bottom)
    high = highest(top)
    while low < high:
        middle = (low | high) - ((low ^ high) >> 1)  # rounds up, and cannot overflow
        found = count_from(keys, count, middle)
        if found < k:
            high = middle - 1
        else:
            low = middle
            if found <= k + slack:
                break
    return low


@helper
def keep_best(keys: Any, positions: Any, count: int, k: int) -> int:
    """Keep the best `k` candidates in their order, and give a key that they all reach."""
    threshold = threshold_for(keys, count, k, scalar(0))
    ties = k
    for i in range(0, count, LANES):
        ties -= count_true(load(keys + i, LANES) > threshold)
    kept = 0
    for i in range(0, count, LANES):
        block, places = load(keys + i, LANES), load(positions + i, LANES)
        tied = (block == threshold) & first(count - i, LANES)
        keep = (block > threshold) | (tied & (running_count(tied) <= ties))
        store_marked(keys + kept, block, keep)
        store_marked(positions + kept, places, keep)
        kept += count_true(keep)
        ties -= count_true(tied)
    return threshold


@helper
def partition(keys: Any, positions: Any, count: int, spare_keys: Any, spare_positions: Any) -> int:
    """Move the better keys to the front, in their order, and count them: 0 if all are equal."""
    following = load(keys + count, LANES)
    threshold = threshold_for(keys, count, count // 4, count // 2)
    above = 0
    for i in range(0, count, LANES):
        above += count_true(load(keys + i, LANES) > threshold)
    store(keys + count, following)
    # Ties go to the front only if nothing else would.
    lowest_better = threshold + (above > 0)
    moved = better = 0
    for side in range(2):
        better = moved
        for i in range(0, count, LANES):
            block = load(keys + i, LANES)
            wins = block >= lowest_better
            marks = (~wins if side else wins) & first(count - i, LANES)
            store_marked(spare_keys + moved, block, marks)
            store_marked(spare_positions + moved, load(positions + i, LANES), marks)
            moved += count_true(marks)
    for i in range(0, count, LANES):
        store(keys + i, load(spare_keys + i, LANES), count - i)
        store(positions + i, load(spare_positions + i, LANES), count - i)
    return better if better < count else 0


@helper
def reversed_if_rising(keys: Any, positions: Any, count: int, k: int, spare: Any) -> int:
    """If no key is below the one before, put the best `k` positions first, in their order."""
    for i in range(1, count, LANES):
        if count_true(
            (load(keys + i, LANES) < load(keys + (i - 1), LANES)) & first(count - i, LANES)
        ):
            return 0
    low = high = i = count
    for j in range(k):
        if i == high:  # on to the next run of equal keys
            high, low = low, low - 1
            while low and keys[low - 1] == keys[low]:
                low -= 1
            i = low
        spare[j] = positions[i]
        i += 1
    for j in range(0, k, LANES):
        store(positions + j, load(spare + j, LANES))
    return 1


@helper
def ranks_among(keys: Any, low: int, high: int, i: int) -> Any:
    """Where the vector of keys at `i` would stand, if those from `low` to `high` were sorted."""
    mine, rank = load(keys + i, LANES), zeros(keys, LANES) + i
    for j in range(low, i):
        rank = where(load(keys + j, 1) < mine, rank - 1, rank)
    for j in range(i, high):
        rank = where(load(keys + j, 1) > mine, rank + 1, rank)
    # Within the vector, the keys before a lane win their ties.
    for j in range(min(LANES, high - i)):
        up_to = cast(iota(LANES) - (j + 1) >> 31, keys)
        rank = where((load(keys + (i + j), 1) ^ mine) | up_to == 0, rank + 1, rank)
    return rank


def select(
    task: int, values: Any, indices: Any, origins: Any, x: Any, inner: int, n: int, k: int,
    parts: int, block: int, capacity: int, keys: Any, positions: Any, room: int, key_constants: Any,
    total: int, chunk: int, is_sorted: int, KEY: Any,
) -> None:  # fmt: skip
    """Bound the k-th best by the maxima of blocks, then collect from the blocks that reach it."""
    data, outer_stride, step, inner_stride = x
    candidates, places = keys[0] + task * keys[1], positions[0] + task * positions[1]
    maxima, spare, nothing = candidates + room, places + room, worst(candidates)
    ranks, ends = stack(places, LANES), stack(task, DEEPEST)
    for piece in range(task * chunk, min(total, (task + 1) * chunk)):
        number, part = (piece, 0) if parts == 1 else divmod(piece, parts)
        plane, column = divmod(number, inner)
        start = part * (n // parts)
        length = n - start if part == parts - 1 else n // parts
        row = data + (plane * outer_stride + column * inner_stride + start * step)

        threshold, stretch = lowest(nothing), 2 * LANES
        if block:
            count, stretch = scalar(0), block
            for low in range(0, length, block):
                top, high = nothing, min(length, low + block)
                for i in range(low, high - LANES + 1, LANES):
                    read_ahead(row + i * step, LANES, step)
                    top = larger(top, read_keys(row, step, i, i + LANES, KEY, key_constants))
                if high % LANES:
                    tail = read_keys(row, step, high - high % LANES, high, KEY, key_constants)
                    top = where(first(high % LANES, LANES), larger(top, tail), top)
                store(maxima + count, top)
                count += LANES
            threshold = threshold_for(maxima, count, k, k // 8)

        count, tops = scalar(0), maxima
        for low in range(0, length, stretch):
            if not block or count_true(load(tops, LANES) >= threshold):
                for i in range(low, min(length, low + stretch), LANES):
                    found = read_keys(row, step, i, length, KEY, key_constants)
                    keep = (found >= threshold) & first(length - i, LANES)
                    store_marked(candidates + count, found, keep)
                    store_marked(places + count, cast(iota(LANES), places) + i, keep)
                    count += count_true(keep)
                if count > capacity:
                    # A later item must beat the k that are kept, as it would lose a tie.
                    threshold, count = keep_best(candidates, places, count, k), k
                    if threshold == highest(~nothing):
                        break
                    threshold += 1
            tops += LANES
        needs_ranking = is_sorted and not reversed_if_rising(candidates, places, count, k, spare)
        if is_sorted and not needs_ranking:
            count = k
        if count > (k + k // 2 + LANES if is_sorted else k):
            keep_best(candidates, places, count, k)
            count = k

        # Partition until the next stretch is short enough to rank by comparing all its pairs.
        first_slot = (plane * parts + part) * k * inner + column
        low, depth, ends[0] = scalar(0), 0, count
        while low < k:
            high, compares = ends[depth], scalar(needs_ranking)
            if compares and high - low > MOST_COMPARED:
                compares = partition(candidates + low, places + low, high - low, maxima, spare)
                if compares:
                    depth += 1
                    ends[depth] = low + compares
                    continue
            for i in range(low, high, LANES):
                rank = cast(iota(LANES), places) + i
                if compares:
                    rank = cast(ranks_among(candidates, low, high, i), places)
                keep = (rank < k) & first(high - i, LANES)
                store_marked(ranks, rank, keep)
                store_marked(spare, load(places + i, LANES), keep)
                for j in range(count_true(keep)):
                    slot = first_slot + ranks[j] * inner
                    values[slot] = row[spare[j] * step]
                    found_at = start + spare[j]
                    if origins[1]:
                        found_at = origins[0][(plane * n + found_at) * inner + column]
                    indices[slot] = found_at
            low, depth = high, depth - 1


def insert(
    task: int, values: Any, indices: Any, x: Any, x_strides: Any, out_strides: Any, x_step: int,
    width: int, n: int, k: int, parts: int, key_constants: Any, total: int, chunk: int, KEY: Any,
) -> None:  # fmt: skip
    """Give each row a lane, and insert its items one by one into the list of its best."""
    best, places = stack(key_constants[0], LIST_ROOM), stack(iota(1), LIST_ROOM)
    for piece in range(task * chunk, min(total, (task + 1) * chunk)):
        stretch, number = divmod(piece, (width + LANES - 1) // LANES)
        plane, part = (stretch, 0) if parts == 1 else divmod(stretch, parts)
        count, start = min(LANES, width - number * LANES), part * (n // parts)
        rows = x + (plane * x_strides[0] + start * x_strides[1] + number * LANES * x_step)
        length = n - start if part == parts - 1 else n // parts
        # No item below all of the last k can win. In a rising row, that is nearly all.
        floor = worst(best)
        if length >= 4 * k:
            floor = ~floor
            for i in range(length - k, length):
                key = read_keys(rows + i * x_strides[1], x_step, 0, count, KEY, key_constants)
                floor = where(key < floor, key, floor)
        for i in range(length):
            prefetch(rows + (i + 16) * x_strides[1])
            key = read_keys(rows + i * x_strides[1], x_step, 0, count, KEY, key_constants)
            if i < k or count_true((key > load(best + (k - 1) * LANES, LANES)) & (key >= floor)):
                moving, origin = key, zeros(places, LANES) + i
                for j in range(0, min(i, k) * LANES, LANES):
                    other, place = load(best + j, LANES), load(places + j, LANES)
                    wins = key > other
                    store(best + j, where(wins, moving, other))
                    store(places + j, where(wins, origin, place))
                    moving, origin = where(wins, other, moving), where(wins, place, origin)
                if i < k:
                    store(best + i * LANES, moving)
                    store(places + i * LANES, origin)
        for j in range(k):
            slot = plane * out_strides[0] + (part * k + j) * out_strides[1]
            slot += number * LANES * out_strides[2]
            for lane in range(count):
                position = places[j * LANES + lane]
                values[slot] = rows[lane * x_step + position * x_strides[1]]
                indices[slot] = start + position
                slot += out_strides[2]


def count_above(
    task: int, out: Any, scores: Any, targets: Any, finite: Any, rows: int, n: int, k: int,
    key_constants: Any, chunk: int, KEY: Any,
) -> None:  # fmt: skip
    data, row_stride, step = scores
    for number in range(task * chunk, min(rows, (task + 1) * chunk)):
        row, target, above = data + number * row_stride, targets[0][number * targets[1]], k
        if 0 <= target < n:
            own = highest(read_keys(row + target * step, 0, 0, 1, KEY, key_constants))
            if lowest(finite[0]) <= own <= highest(finite[1]):
                above, i = 0, 0
                while i + LANES <= n and above < k:
                    read_ahead(row + i * step, LANES, step)
                    above += count_true(
                        read_keys(row, step, i, i + LANES, KEY, key_constants) > own
                    )
                    i += LANES
                if i < n:
                    tail = read_keys(row, step, i, n, KEY, key_constants)
                    above += count_true((tail > own) & first(n - i, LANES))
        out[number] = above < k


def count_across(
    task: int, out: Any, scores: Any, targets: Any, finite: Any, rows: int, n: int, k: int,
    key_constants: Any, chunk: int, KEY: Any,
) -> None:  # fmt: skip
    """The same with a row to each lane."""
    data, row_stride, step = scores
    offsets, counts = stack(task, LANES), stack(key_constants[0], LANES)
    stop = min(rows, (task + 1) * chunk)
    for low in range(task * chunk, stop, LANES):
        block, count = data + low * row_stride, min(LANES, stop - low)
        for lane in range(LANES):
            row = min(lane, count - 1)
            target = targets[0][(low + row) * targets[1]]
            is_inside = 0 <= target < n
            offsets[lane] = row * row_stride + (target * step if is_inside else 0)
            counts[lane] = is_inside
        own = picked_keys(block, offsets, KEY, key_constants)
        is_fit = (load(counts, LANES) > 0) & (own >= finite[0]) & (own <= finite[1])
        room = where(is_fit & first(count, LANES), zeros(counts, LANES) + k, 0)
        for i in range(n):
            prefetch(block + (i * step + 4 * LANES * row_stride))
            found = read_keys(block + i * step, row_stride, 0, count, KEY, key_constants)
            room = where(found > own, room - 1, room)
            if not count_true(room > 0):
                break
        store(out + low, room > 0, count)
