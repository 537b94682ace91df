"""Tiling of top-k for the GPU."""

from typing import Any

from opsmith.core.dtypes import INT64, counter_for
from opsmith.core.lang import Block
from opsmith.core.view import Constant, View
from opsmith.families.map import Map, zeroed
from opsmith.families.rank import InTopK, TopK
from opsmith.families.rank.gpu.groups import TILE, most_held
from opsmith.families.rank.gpu.turns import descend_in_turns
from opsmith.families.rank.keys import as_signed, ascending
from opsmith.families.shared.launch import Fixed, Launches, Multiple, launch
from opsmith.families.shared.sizes import cdiv, power_of_two, vector_items
from opsmith.families.shared.target import Target

MOST_PARTS = 1024


def tile(problem: TopK, target: Target) -> Launches:
    n, k = problem.x.shape[1], problem.k
    if problem.x.dtype.itemsize <= 4 and k <= 32 and n <= (2048 if k <= 8 else 512):
        yield from short_rows(problem, target)
    elif 4 * power_of_two(k) <= most_held(target) and (turns := descend_in_turns(problem, target)):
        yield from turns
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
