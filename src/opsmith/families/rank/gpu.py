"""Tiling of top-k for the GPU."""

from collections.abc import Generator
from dataclasses import replace
from typing import Any

from opsmith.core.dtypes import INT64, counter_for
from opsmith.core.lang import Block
from opsmith.core.view import Constant, View
from opsmith.families.map import Map, zeroed
from opsmith.families.rank import InTopK, TopK
from opsmith.families.rank.keys import as_signed, ascending
from opsmith.families.shared.launch import Fixed, Launch, Launches, Multiple, launch
from opsmith.families.shared.sizes import (
    BYTES_PER_INDEX,
    SPARE_BYTES,
    cdiv,
    eviction,
    power_of_two,
    vector_items,
)
from opsmith.families.shared.target import Target

MOST_PAIRED = 128  # up to this many winners are ordered by comparing all pairs
TILE = 2048  # items that a program reads at a time
MOST_PARTS = 1024
# A program finds its own maxima in steps, in which a thread loads so many vectors or items.
VECTORS, SINGLES = 4, 16
STEP_BYTES = 24 << 10  # what a separate launch for the maxima reads in a step's time, on each core
LAUNCH_STEPS = 4  # how many steps pass while that launch starts
LONG_ROW = 1 << 17  # from here, a second level of maxima is quicker than one program's steps


def tile(problem: TopK, target: Target) -> Launches:
    n, k = problem.x.shape[1], problem.k
    if problem.x.dtype.itemsize <= 4 and k <= 32 and n <= (2048 if k <= 8 else 512):
        yield from short_rows(problem, target)
    elif 4 * power_of_two(k) <= most_held(target):
        yield from descend(problem, target)
    elif 2 * k > n:
        yield from problem.by_sorting(target)
    elif problem.sorted:
        candidates = problem.candidates(k)
        yield from radix_select(candidates, target)
        yield from problem.among(candidates, target, by_sorting=True)
    else:
        yield from radix_select(problem, target)


def most_held(target: Target) -> int:
    """Keys in the shared memory of one program."""
    return 1 << 14 if target.has_room else 1 << 12


def short_rows(problem: TopK, target: Target) -> Launches:
    arguments = problem.arguments()
    length = max(4, power_of_two(problem.x.shape[1]))
    vector = vector_items(problem.x)
    # Many rows give each thread several vectors; few are spread out to cut the latency.
    is_many = arguments["rows"] * length >= target.cores << 14
    piece = min(length, max(length // 4, 2 * vector) if is_many else length, 32 * vector)
    warps = 4 if is_many else 1
    each = warps * max(1, 32 * vector // piece)
    yield launch(
        "rank.short_rows",
        cdiv(arguments["rows"], each),
        warps=warps,
        values=as_signed(problem.values),
        indices=problem.indices,
        k=problem.k,
        ROWS=each,
        N=length,
        PIECE=piece,
        K=8 if problem.k <= 8 else 32,
        **arguments,
    )


def maxima_of(
    source: dict[str, Any], rows: int, groups: int, group: int
) -> Generator[Launch, None, View]:
    stride = Multiple(cdiv(groups, 4) * 4, 4)  # padded with the worst key
    maxima = View.new([rows, stride.value], source["key_constants"][0].dtype)
    each = min(max(1, TILE // group), max(16, power_of_two(groups)))
    yield launch(
        "groups.find_maxima",
        rows * cdiv(stride.value, each),
        maxima=(maxima, stride),
        GROUPS=each,
        GROUP=group,
        PIECE=min(group, TILE),
        EVICT=eviction(source["x"][0]),
        **source,
    )
    return maxima


def most_maxima(problem: TopK) -> int:
    """How many a row should keep in the workspace. PyTorch too takes a byte for every 32 items."""
    rows, x = problem.values.size // problem.k, problem.x
    room = SPARE_BYTES // rows + BYTES_PER_INDEX * problem.k + x.shape[1] // 32
    return room // max(4, x.dtype.itemsize)


def own_maxima(problem: TopK, n: int, group: int, warps: int, target: Target) -> int | None:
    """How many maxima of its `n` items a row's program finds at a time, if no launch does."""
    x, vector = problem.x, vector_items(problem.x)
    is_whole = x.shape[1] % vector == x.strides[0] % vector == 0
    has_vectors = x.aligned and x.strides[1] == 1 and is_whole
    items = 32 * warps * (VECTORS * vector if has_vectors else SINGLES)
    wait = (cdiv(n, items) - LAUNCH_STEPS) * STEP_BYTES * target.cores
    read = x.size // x.shape[1] * n * x.dtype.itemsize
    is_quicker = has_vectors and x.dtype.itemsize < 8 and wait <= read
    kept = n // group + (6 * problem.k if n < x.shape[1] else 0)  # with the best groups above
    return max(1, items // group) if is_quicker or kept > most_maxima(problem) else None


def low_levels(problem: TopK, group: int, depth: int, target: Target) -> int:
    """How many levels of maxima are so large that they are found only in the best groups above."""
    n, k = problem.x.shape[1], problem.k
    is_slow = 4 * problem.values.size // k * (n // group - 6 * k) > target.cores << 15
    is_large = n // (group - 1) > most_maxima(problem) and n >= 2 * k * group**2
    if depth < 2 or not (is_slow or is_large):
        return 0
    # The levels beside the largest add up to half as much again.
    kept = {low: (n // group ** (low + 1) + k * group**low) * 3 // 2 for low in range(1, depth)}
    return min(kept, key=lambda low: max(kept[low], most_maxima(problem)))


def step_sizes(n: int, winners: int, depth: int) -> tuple[int, int]:
    """The smallest group with which `depth` levels of maxima cover a row, and the warps for it."""
    group = 2
    while winners * group ** (depth + 1) < n:
        group *= 2
    warps = min(16, max(1, winners * group // 512))
    return group, min(warps, winners // 32) if winners > MOST_PAIRED else warps


def descend(problem: TopK, target: Target) -> Launches:
    arguments = problem.arguments()
    rows, n = arguments.pop("rows"), problem.x.shape[1]
    winners = max(16, power_of_two(problem.k))
    weight = 2 if problem.x.dtype.itemsize == 8 and winners < 2048 else 1
    widest = max(4, most_held(target) // winners // weight)
    # The fewest levels that fit, except that a pass over maxima beats selecting among many items.
    depth = int(n > 16 * winners and (n > 4096 or rows > 8 * target.cores))
    while winners * widest ** (depth + 1) < n:
        depth += 1
    group, warps = step_sizes(n, winners, depth)
    is_short_of_room = depth == 1 and n // group > most_maxima(problem)
    if is_short_of_room and rows < target.cores and n > LONG_ROW:
        depth = 2  # few programs would be slow to find their own maxima
        group, warps = step_sizes(n, winners, depth)

    levels: list[tuple[View, Multiple, int]] = []
    source, within = {**arguments, "k": problem.k, "within": None}, None
    if low := low_levels(problem, group, depth, target):
        span = group ** (low + 1)
        coarse = yield from maxima_of(source, rows, cdiv(n, span), span)
        coarse = coarse.splice(2, 2, [1])
        best = replace(problem, x=coarse, largest=True).candidates(problem.k)
        yield from descend(best, target)
        source["within"] = within = best.indices, (group**low).bit_length() - 1
        n, depth = problem.k * span, low
    groups_at_once = own_maxima(problem, n, group, warps, target) if depth == 1 else None
    for _ in range(0 if groups_at_once else depth):
        groups = cdiv(n, group)
        maxima = yield from maxima_of(source, rows, groups, group)
        n = maxima.shape[1]
        stride = Multiple(n, 4)
        source |= {
            "x": (maxima, stride, Fixed(1), Fixed(0)),
            "inner": Fixed(1),
            "n": stride,
            "KEY": None,
            "within": None,
        }
        levels.insert(0, (maxima, stride, groups))
    # With more rows than multiprocessors, two programs must fit on each.
    is_tight = warps == 16 and rows > target.cores and problem.x.dtype.itemsize < 8
    yield launch(
        "groups.descend",
        rows,
        warps=warps,
        registers=64 if is_tight else None,
        values=as_signed(problem.values),
        indices=problem.indices,
        k=problem.k,
        levels=tuple(levels),
        within=within,
        K=winners,
        GROUP=group,
        GROUPS=groups_at_once,
        EVICT=eviction(problem.x) if groups_at_once else None,
        THREADS=32 * warps,
        BITS=(64 * warps - 1).bit_length(),
        SORT=("pairs" if winners <= MOST_PAIRED else "digits") if problem.sorted else None,
        **arguments,
    )


def split(rows: int, n: int, block: int, target: Target) -> tuple[int, Multiple]:
    """Cut rows into enough parts to fill the GPU: how many, and their length in whole blocks."""
    length = cdiv(cdiv(n, min(MOST_PARTS, cdiv(8 * target.cores, rows))), block) * block
    return cdiv(n, length), Multiple(length, 16)


def radix_select(problem: TopK, target: Target) -> Launches:
    arguments = problem.arguments() | ascending(problem.x.dtype, problem.largest)
    rows, n = arguments.pop("rows"), problem.x.shape[1]
    bits = 11 if problem.x.dtype.itemsize > 2 else 8
    digits = cdiv(8 * problem.x.dtype.itemsize, bits)
    parts, length = split(rows, n, 4 * TILE, target)
    counts = yield from zeroed([rows, digits << bits], counter_for(n), target)
    arguments |= {"counts": counts, "k": problem.k, "parts": parts, "length": length}
    arguments |= {"digits": digits, "BITS": bits}
    for digit in range(digits):
        yield launch("radix_select.count_digit", rows * parts, digit=digit, BLOCK=TILE, **arguments)
    arguments["tallies"] = View.new([rows, 2, parts], counts.dtype)
    grid = rows * parts
    yield launch("radix_select.tally", grid, BLOCK=TILE, **arguments)
    results = {"values": as_signed(problem.values), "indices": problem.indices}
    yield launch("radix_select.collect", grid, PARTS=MOST_PARTS, BLOCK=TILE, **results, **arguments)


def is_less(count: Block, k: Block) -> Block:
    return count < k


def count_above(problem: InTopK, arguments: dict[str, Any], target: Target) -> Launches:
    rows, n = problem.scores.shape
    # Several steps along a row repay the wait for its target's score.
    width = min(max(8, power_of_two(n) // 8), TILE)
    items = 512 if n % vector_items(problem.scores) else 1024
    each, warps = max(1, items // width), 8 if width == TILE else 4
    if problem.scores.strides[0] == 1 < rows:  # neighbouring items belong to neighbouring rows
        each, warps = min(power_of_two(rows), 64), 8
        width = min(width, TILE // each)
        arguments["scores"] = (arguments["scores"][0], Fixed(1), arguments["scores"][2])
    parts, length = split(cdiv(rows, each), max(n, 1), 8 * width, target)
    arguments |= {"parts": parts, "length": length, "ROWS": each, "N": width, "warps": warps}
    if parts == 1 or n <= 16 * width:
        arguments |= {"parts": Fixed(1), "length": arguments["n"]}
        yield launch("rank.count_above", cdiv(rows, each), counts=None, **arguments)
        return
    counts = yield from zeroed([rows], INT64, target)
    yield launch("rank.count_above", cdiv(rows, each) * parts, counts=counts, **arguments)
    yield from Map(is_less, problem.out, (counts, Constant(problem.k, INT64))).tile(target)
