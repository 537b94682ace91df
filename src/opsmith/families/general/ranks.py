"""General top-k, in-top-k and sorting."""

import math
from collections.abc import Generator
from dataclasses import replace
from typing import Any

from opsmith.core.dtypes import INT64
from opsmith.core.view import View
from opsmith.families.gather import Gather
from opsmith.families.general.launches import BLOCK, loosened, portable
from opsmith.families.general.maps import widened
from opsmith.families.map import copy
from opsmith.families.rank import InTopK, TopK, cpu
from opsmith.families.rank.keys import as_signed, ordering
from opsmith.families.shared.launch import Launch, Launches
from opsmith.families.shared.sizes import cdiv
from opsmith.families.shared.target import Target

LARGEST_GROUP = 16  # a lane reads a group item by item


def key_arguments(order: dict[str, Any]) -> dict[str, Any]:
    names = ("highest", "infinity", "flip")
    return {"KEY": order["KEY"], **dict(zip(names, order["key_constants"], strict=True))}


def merge_sort(
    keys: View, k: int, positions: View | None = None
) -> Generator[Launch, None, tuple[View, View]]:
    """The lowest `k` of each row of dense int64 `keys`, which are overwritten, and their positions.

    Runs are merged in pairs, and cut to `k`. Equal keys keep their order. Positions count from 0,
    unless they are given.
    """
    rows, n = keys.shape
    run, is_first = 1, positions is None
    positions = positions or View.new(keys.shape, INT64)
    out_keys, out_positions = (View.new(keys.shape, INT64) for _ in range(2))
    while is_first or run < n:
        kept = min(2 * run, k)
        pairs, rest = divmod(n, 2 * run)
        out_n = pairs * kept + min(rest, kept)
        yield portable(
            "general.merge",
            rows * n,
            out_keys=out_keys,
            out_positions=out_positions,
            keys=keys,
            positions=positions,
            n=n,
            out_n=out_n,
            run=run,
            run_bits=run.bit_length(),
            kept=kept,
            is_first=int(is_first),
        )
        keys, out_keys, positions, out_positions = out_keys, keys, out_positions, positions
        n, run, is_first = out_n, kept, False
    return keys.reshape((rows, k)), positions.reshape((rows, k))


def top_k(problem: TopK, target: Target) -> Launches:
    if not problem.values.size:
        return
    problem = yield from problem.in_three_axes(target)
    if not target.is_gpu:
        yield from map(loosened, cpu.select(problem, 1, target, INT64))
        return
    (outer, n, inner), k = problem.x.shape, problem.k
    order = ordering(problem.x.dtype, not problem.largest)

    def best_of(
        count: int, length: int, starts: View | None = None
    ) -> Generator[Launch, None, View]:
        keys, positions = (View.new((outer * inner, count), INT64) for _ in range(2))
        yield portable(
            "general.lowest_keys",
            keys.size,
            keys=keys,
            positions=positions,
            x=as_signed(problem.x),
            **dict(zip(("x_outer", "x_step", "x_inner"), problem.x.strides, strict=True)),
            inner=inner,
            n=n,
            count=count,
            length=length,
            starts=starts or keys,
            spread=count // k if starts else 0,
            **key_arguments(order),
        )
        return (yield from merge_sort(keys, k, positions))[1]

    # The winners lie in the k groups whose own best are the best, so only those are sorted.
    group = min(math.isqrt(n // k), LARGEST_GROUP)
    if group < 4:
        positions = yield from best_of(n, 1)
    else:
        starts, _ = yield from merge_sort((yield from best_of(cdiv(n, group), group)), k)
        positions = yield from best_of(k * group, 1, starts)
    best = positions.reshape((outer, inner, problem.k)).permute((0, 2, 1))
    yield from copy(best, problem.indices).tile(target)
    yield from Gather.items(problem.values, problem.x, 1, problem.indices).tile(target)


def in_top_k(problem: InTopK, target: Target) -> Launches:
    rows, n = problem.scores.shape
    if not rows:
        return
    # An unsigned target that reads as negative is outside the row either way.
    targets = (yield from widened(problem.targets, target)).reinterpret(INT64)
    problem = replace(problem, targets=targets)
    if not target.is_gpu:
        yield from map(loosened, cpu.count_above(problem, problem.arguments(), target))
        return
    arguments = problem.arguments()
    yield portable(
        "general.count_above",
        rows * BLOCK,
        out=problem.out.bits(),
        scores=as_signed(problem.scores),
        **dict(zip(("row_step", "step"), problem.scores.strides, strict=True)),
        targets=targets,
        target_step=targets.strides[0],
        n=n,
        k=problem.k,
        **dict(zip(("low", "high"), arguments["finite"], strict=True)),
        **key_arguments(arguments),
    )
