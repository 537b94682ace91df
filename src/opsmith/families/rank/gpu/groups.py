"""Tiling of top-k through levels of maxima, for the kernels of `groups`."""

from collections.abc import Generator
from dataclasses import replace
from typing import Any

from opsmith.core.view import View
from opsmith.families.rank import TopK
from opsmith.families.rank.keys import as_signed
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
# A program finds its own maxima in steps, in which a thread loads so many vectors or items.
VECTORS, SINGLES = 4, 16
STEP_BYTES = 24 << 10  # what a separate launch for the maxima reads in a step's time, on each core
LAUNCH_STEPS = 4  # how many steps pass while that launch starts
# Of a core's cache, when rows are few. With the driver's own choice a call takes up to half longer.
SHARED_PERCENT = 14
LONG_ROW = 1 << 17  # from here, a second level of maxima is quicker than one program's steps


def most_held(target: Target) -> int:
    """Keys in the shared memory of one program."""
    return 1 << 14 if target.has_room else 1 << 12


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


def room_for(problem: TopK) -> int:
    """The bytes of workspace that it may have. PyTorch too takes one for every 32 items."""
    return SPARE_BYTES + BYTES_PER_INDEX * problem.values.size + problem.x.size // 32


def most_maxima(problem: TopK) -> int:
    """How many a row should keep in the workspace."""
    words = room_for(problem) // problem.rows // max(4, problem.x.dtype.itemsize)
    return words // 4 * 4 - 1  # a last group may be partial, and rows are padded


def has_vectors(x: View) -> bool:
    is_whole = x.shape[1] % vector_items(x) == x.strides[0] % vector_items(x) == 0
    return x.aligned and x.strides[1] == 1 and is_whole


def own_maxima(problem: TopK, n: int, group: int, warps: int, target: Target) -> int | None:
    """How many maxima of its `n` items a row's program finds at a time, if no launch does."""
    x = problem.x
    items = 32 * warps * (VECTORS * vector_items(x) if has_vectors(x) else SINGLES)
    wait = (cdiv(n, items) - LAUNCH_STEPS) * STEP_BYTES * target.cores
    read = problem.rows * n * x.dtype.itemsize
    is_quicker = has_vectors(x) and x.dtype.itemsize < 8 and wait <= read
    kept = n // group + (6 * problem.k if n < x.shape[1] else 0)  # with the best groups above
    return max(1, items // group) if is_quicker or kept > most_maxima(problem) else None


def low_levels(problem: TopK, group: int, depth: int, target: Target) -> int:
    """How many levels of maxima are so large that they are found only in the best groups above."""
    n, k = problem.x.shape[1], problem.k
    is_slow = 4 * problem.rows * (n // group - 6 * k) > target.cores << 15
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


def hierarchy(problem: TopK, winners: int, target: Target) -> tuple[int, int, int]:
    """How many levels of maxima there are, the size of a group, and the warps of a program."""
    rows, n = problem.rows, problem.x.shape[1]
    weight = 2 if problem.x.dtype.itemsize == 8 and winners < 2048 else 1
    widest = max(4, most_held(target) // winners // weight)
    # The fewest levels that fit, except that a pass over maxima beats selecting among many items.
    depth = int(n > 16 * winners and (n > 4096 or rows > 8 * target.cores))
    while winners * widest ** (depth + 1) < n:
        depth += 1
    group, warps = step_sizes(n, winners, depth)
    if depth == 1 and not has_vectors(problem.x):
        roomy = max(group, power_of_two(n // (most_maxima(problem) + 1) + 1))
        if roomy <= widest:  # larger groups have few enough maxima for a launch to store
            group, warps = step_sizes(winners * roomy**2, winners, depth)
    is_short_of_room = depth == 1 and n // group > most_maxima(problem)
    if is_short_of_room and rows < target.cores and n > LONG_ROW:
        depth = 2  # few programs would be slow to find their own maxima
        group, warps = step_sizes(n, winners, depth)
    return depth, group, warps


def descend(problem: TopK, target: Target) -> Launches:
    arguments = problem.arguments()
    rows, n = arguments.pop("rows"), problem.x.shape[1]
    winners = max(16, power_of_two(problem.k))
    depth, group, warps = hierarchy(problem, winners, target)
    levels: list[tuple[View, Multiple, int]] = []
    source, within = {**arguments, "k": problem.k, "within": None}, None
    source["shared_percent"] = SHARED_PERCENT if rows <= target.cores else None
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
        shared_percent=source["shared_percent"] if levels else None,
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
