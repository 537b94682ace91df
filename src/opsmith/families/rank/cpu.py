"""Tiling of top-k for the CPU."""

from dataclasses import replace
from typing import Any

from opsmith.core.dtypes import DType, counter_for
from opsmith.core.view import View
from opsmith.families.rank import InTopK, TopK
from opsmith.families.rank.keys import as_signed
from opsmith.families.shared.cpu import shuffled
from opsmith.families.shared.launch import Launches, launch
from opsmith.families.shared.sizes import cdiv, unit
from opsmith.families.shared.target import Target

# Up to this many winners are ordered by the task that found them; threads share a radix sort.
MOST_RANKED = 1 << 15
MOST_INSERTED = 32
LANES = 16


def tile(problem: TopK, target: Target) -> Launches:
    outer, n, inner = problem.x.shape
    rows, k = outer * inner, problem.k
    wanted = target.threads_for(problem.x.size, 2 * problem.x.dtype.itemsize)
    is_short = rows >= LANES // 2 and n * (k + 2) <= 500
    inserts = k <= MOST_INSERTED and (is_short or inner >= LANES // 2) and n < 2**31
    find, pieces = (insert, cdiv(rows, LANES)) if inserts else (select, rows)
    parts = min(cdiv(wanted, pieces), n // (64 * k))
    is_ranked = k <= MOST_RANKED * (8 if problem.x.dtype.itemsize == 8 else 1) or not problem.sorted
    if parts > 1:
        candidates = problem.candidates(parts * k)
        yield from find(candidates, parts, target)
        # The order must not depend on the number of parts, which follows the threads.
        if is_ranked:
            final = replace(problem, x=candidates.values)
            yield from select(final, 1, target, origins=candidates.indices)
        else:
            yield from problem.among(candidates, target)
    elif is_ranked:
        yield from find(problem, 1, target)
    elif 2 * k > n:
        yield from problem.by_sorting(target)
    else:
        candidates = problem.candidates(k)
        yield from select(candidates, 1, target)
        yield from problem.among(candidates, target, by_sorting=True)


def insert(problem: TopK, parts: int, target: Target) -> Launches:
    """A row to each lane, for rows that are short or that lie across the cache lines."""
    x, values = problem.x, problem.values
    if x.shape[2] < min(x.shape[0], LANES // 2):
        x, values = x.permute((2, 1, 0)), values.permute((2, 1, 0))
    planes, n, width = x.shape
    total = planes * parts * cdiv(width, LANES)
    tasks, chunk = target.share(total, n // parts * LANES * (2 * x.dtype.itemsize + 16))
    arguments = problem.arguments()
    yield launch(
        "rank.insert",
        tasks,
        values=as_signed(values),
        indices=problem.indices,
        x=as_signed(x),
        x_strides=x.strides[:2],
        out_strides=values.strides,
        x_step=shuffled(x.strides[2]),
        width=width,
        n=n,
        k=problem.k // parts,
        parts=parts,
        key_constants=arguments["key_constants"],
        total=total,
        chunk=chunk,
        KEY=arguments["KEY"],
    )


def select(
    problem: TopK,
    parts: int,
    target: Target,
    counter: DType | None = None,
    origins: View | None = None,
) -> Launches:
    """Find the best of each of `parts` stretches of every row, and put them side by side.

    If the items are candidates, `origins` has their indices.
    """
    arguments = problem.arguments()
    k, longest = problem.k // parts, cdiv(problem.x.shape[1], parts) + parts
    total = arguments.pop("rows") * parts
    tasks, chunk = target.share(total, 2 * longest * problem.x.dtype.itemsize + 256 * (k + 2))
    # A block of vectors yields one maximum per lane. With some four blocks per winner, most
    # blocks are never read again; a short row still needs twice as many maxima as winners.
    vectors = cdiv(longest, LANES)
    block = min(max(4, vectors // (4 * k)), 64)
    block = vectors if vectors <= 32 and 2 * k <= LANES else block
    block = min(block, longest // (2 * k))
    capacity = min(longest, 4 * k + 64)
    room = cdiv(capacity + (block + 2) * LANES, LANES) * LANES
    maxima = (cdiv(vectors, block) + 1) * LANES if block > 1 else 0
    key = arguments["key_constants"][0].dtype
    yield launch(
        "rank.select",
        tasks,
        values=as_signed(problem.values),
        indices=problem.indices,
        origins=(origins or problem.indices, int(origins is not None)),  # one binary for both
        k=k,
        parts=parts,
        block=block * LANES if block > 1 else 0,
        capacity=capacity,
        # After each task's candidates come its maxima, whose room then serves for sorting.
        keys=(View.new((tasks, room + max(room, maxima)), key), room + max(room, maxima)),
        positions=(View.new((tasks, 2 * room), counter or counter_for(longest)), 2 * room),
        room=room,
        total=total,
        chunk=chunk,
        # `insert` always sorts, and the order must not depend on which kernel comes last.
        is_sorted=int(problem.sorted or k <= MOST_INSERTED),
        **arguments,
    )


def count_above(problem: InTopK, arguments: dict[str, Any], target: Target) -> Launches:
    (rows, n), (row_stride, step) = problem.scores.shape, problem.scores.strides
    tasks, chunk = target.share(rows, n * problem.scores.dtype.itemsize + 64)
    is_across = 0 < n < 16 or (n and abs(row_stride) == 1 and abs(step) > 3)
    if is_across and rows >= 16 and n < 2**31 and not target.is_borrowed:
        scores = as_signed(problem.scores), unit(row_stride), step
        arguments = arguments | {"scores": scores, "k": min(problem.k, n)}
        yield launch("rank.count_across", tasks, chunk=chunk, **arguments)
    else:
        yield launch("rank.count_above", tasks, chunk=chunk, **arguments)
