"""Tiling of top-k for the GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opsmith.core.view import View
from opsmith.families.launch import (
    Fixed,
    Launches,
    Multiple,
    Target,
    cdiv,
    launch,
    power_of_two,
    vector_items,
)
from opsmith.families.rank.keys import as_signed

if TYPE_CHECKING:
    from opsmith.families.rank import TopK

MOST_HELD = 1 << 14  # keys in the registers of one program
MOST_PAIRED = 128  # up to this many winners are ordered by comparing all pairs
MAXIMA_TILE = 2048
MOST_WARPS = 16
BINS_PER_THREAD = 2
REGISTERS = None
KEYS_PER_THREAD = 16
PIECES = 4
SHORT_WARPS = 4


def tile(problem: TopK, target: Target) -> Launches:
    n, k = problem.x.shape[1], problem.k
    if problem.x.dtype.itemsize <= 4 and k <= 32 and n <= (2048 if k <= 8 else 512):
        yield from short_rows(problem, target)
    elif 4 * power_of_two(k) <= MOST_HELD:
        yield from descend(problem, target)
    else:
        yield from problem.by_sorting(target)


def short_rows(problem: TopK, target: Target) -> Launches:
    arguments = problem.arguments()
    length = max(4, power_of_two(problem.x.shape[1]))
    vector = vector_items(problem.x)
    # Many rows give each thread several vectors; few are spread out to cut the latency.
    is_many = arguments["rows"] * length >= target.cores << 14
    piece = min(length, max(length // PIECES, 2 * vector) if is_many else length, 32 * vector)
    warps = SHORT_WARPS if is_many else 1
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
    source = dict(arguments)
    for _ in range(depth):
        groups = cdiv(n, group)
        stride = Multiple(cdiv(groups, 4) * 4, 4)  # padded with the worst key
        maxima = View.new([rows, stride.value], arguments["key_constants"][0].dtype)
        each = min(max(1, MAXIMA_TILE // group), max(16, power_of_two(groups)))
        yield launch(
            "rank.group_maxima",
            rows * cdiv(groups, each),
            maxima=(maxima, stride),
            GROUPS=each,
            GROUP=group,
            **source,
        )
        n = stride.value
        source |= {
            "x": (maxima, stride, Fixed(1), Fixed(0)),
            "inner": Fixed(1),
            "n": stride,
            "KEY": None,
        }
        levels.insert(0, (maxima, stride, groups))
    warps = min(MOST_WARPS, max(1, winners * group // (32 * KEYS_PER_THREAD)))
    if winners > MOST_PAIRED:
        warps = min(warps, winners // 32)
    yield launch(
        "rank.descend",
        rows,
        warps=warps,
        registers=REGISTERS,
        values=as_signed(problem.values),
        indices=problem.indices,
        k=problem.k,
        levels=tuple(levels),
        K=winners,
        GROUP=group,
        THREADS=32 * warps,
        BITS=min(11, (BINS_PER_THREAD * 32 * warps - 1).bit_length()),
        SORT=("pairs" if winners <= MOST_PAIRED else "digits") if problem.sorted else None,
        **arguments,
    )
