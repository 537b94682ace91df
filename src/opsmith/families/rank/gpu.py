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
from opsmith.families.shared.sizes import cdiv, eviction, power_of_two, vector_items
from opsmith.families.shared.target import Target

MOST_HELD = 1 << 14  # keys in the registers of one program
MOST_PAIRED = 128  # up to this many winners are ordered by comparing all pairs
TILE = 2048  # items that a program reads at a time
MOST_PARTS = 1024


def tile(problem: TopK, target: Target) -> Launches:
    n, k = problem.x.shape[1], problem.k
    if problem.x.dtype.itemsize <= 4 and k <= 32 and n <= (2048 if k <= 8 else 512):
        yield from short_rows(problem, target)
    elif 4 * power_of_two(k) <= MOST_HELD:
        yield from descend(problem, target)
    elif 2 * k > n:
        yield from problem.by_sorting(target)
    elif problem.sorted:
        candidates = problem.candidates(k)
        yield from radix_select(candidates, target)
        yield from problem.among(candidates, target, by_sorting=True)
    else:
        yield from radix_select(problem, target)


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
        "rank.group_maxima",
        rows * cdiv(stride.value, each),
        maxima=(maxima, stride),
        GROUPS=each,
        GROUP=group,
        PIECE=min(group, TILE),
        EVICT=eviction(source["x"][0]),
        **source,
    )
    return maxima


def descend(problem: TopK, target: Target) -> Launches:
    arguments = problem.arguments()
    rows, n = arguments.pop("rows"), problem.x.shape[1]
    winners = max(16, power_of_two(problem.k))
    widest = MOST_HELD // winners // (2 if problem.x.dtype.itemsize == 8 and winners < 2048 else 1)
    # The fewest levels that fit, except that a pass over maxima beats selecting among many items.
    depth = int(n > 16 * winners and (n > 4096 or rows > 8 * target.cores))
    while winners * widest ** (depth + 1) < n:
        depth += 1
    group = 2
    while winners * group ** (depth + 1) < n:
        group *= 2

    levels: list[tuple[View, Multiple, int]] = []
    source, within = {**arguments, "k": problem.k, "within": None}, None
    if depth > 1 and 4 * rows * (n // group - 6 * problem.k) > target.cores << 15:
        # The lowest level would be large, so it is found only within the best groups of the next.
        coarse = yield from maxima_of(source, rows, cdiv(n, group**2), group**2)
        coarse = coarse.splice(2, 2, [1])
        best = replace(problem, x=coarse, largest=True).candidates(problem.k)
        yield from descend(best, target)
        source["within"] = within = best.indices
        n, depth = problem.k * group**2, 1
    for _ in range(depth):
        groups = cdiv(n, group)
        maxima = yield from maxima_of(source, rows, groups, group)
        n = maxima.shape[1]
        stride = Multiple(n, 4)
        source |= {
            "x": (maxima, stride, Fixed(1), Fixed(0)),
            "inner": Fixed(1),
            "n": stride,
            "KEY": None,
        }
        levels.insert(0, (maxima, stride, groups))
    warps = min(16, max(1, winners * group // 512))
    if winners > MOST_PAIRED:
        warps = min(warps, winners // 32)
    # With more rows than multiprocessors, two programs must fit on each.
    is_tight = warps == 16 and rows > target.cores and problem.x.dtype.itemsize < 8
    yield launch(
        "rank.descend",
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
