"""Rows take turns where the maxima of all of them would exceed the workspace."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from opsmith.core.view import View
from opsmith.families.map import copy
from opsmith.families.rank import TopK
from opsmith.families.rank.gpu.groups import descend, has_vectors, room_for
from opsmith.families.shared.launch import Launch, Launches
from opsmith.families.shared.sizes import cdiv
from opsmith.families.shared.target import Target
from opsmith.families.shared.workspace import laid_out


def descend_in_turns(problem: TopK, target: Target) -> list[Launch] | None:
    """None if even one row's maxima would exceed the workspace."""
    given = {view.buffer for view in (problem.x, problem.values, problem.indices)}
    rows, launches = problem.rows, list(descend(problem, target))
    while (size := laid_out(launches, given)[1]) > room_for(problem):
        if rows == 1:
            return None
        rows = max(1, rows * room_for(problem) // size)
        launches = [launch for part in parts(problem, rows) for launch in turn(part, target)]
    return launches


def stretches(n: int, most: int) -> list[tuple[int, int]]:
    """Starts and lengths. The last may overlap the one before, so that all share their binaries."""
    length = cdiv(n, cdiv(n, max(1, most)))
    return [(min(start, n - length), length) for start in range(0, n, length)]


def parts(problem: TopK, rows: int) -> Iterator[TopK]:
    outer, _, inner = problem.x.shape
    for planes, columns in itertools.product(
        stretches(outer, rows // inner), stretches(inner, rows)
    ):
        x, values, indices = (
            view.narrow(0, *planes).narrow(2, *columns)
            for view in (problem.x, problem.values, problem.indices)
        )
        x = x if has_vectors(problem.x) and has_vectors(x) else x.unaligned()
        yield replace(problem, x=x, values=values.unaligned(), indices=indices.unaligned())


def turn(part: TopK, target: Target) -> Launches:
    if part.k == 1 or part.values.strides[1] == part.values.shape[2]:  # the results are dense
        yield from descend(part, target)
        return
    values, indices = (View.new(view.shape, view.dtype) for view in (part.values, part.indices))
    yield from descend(replace(part, values=values, indices=indices), target)
    yield from copy(values, part.values).tile(target)
    yield from copy(indices, part.indices).tile(target)
