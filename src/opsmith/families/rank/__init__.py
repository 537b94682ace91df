"""The rank family: order along the middle axis of (outer, n, inner)."""

from collections.abc import Generator
from dataclasses import replace
from typing import Any

from opsmith.core.dtypes import FLOATS, INT64, limits
from opsmith.core.lang import identity
from opsmith.core.view import Constant, View
from opsmith.families.gather import Gather
from opsmith.families.map import Map, grouped
from opsmith.families.rank.keys import as_signed, ascending, ordering
from opsmith.families.shared.launch import Fixed, Launch, Launches
from opsmith.families.shared.sizes import multiple, unit, vector_items
from opsmith.families.shared.sort import sort
from opsmith.families.shared.target import Target, or_general, problem_class


@problem_class
class TopK:
    values: View  # dense
    indices: View  # dense
    x: View
    axis: int
    largest: bool
    sorted: bool = True  # if not, the winners come in any order that keeps ties in theirs

    @or_general
    def tile(self, target: Target) -> Launches:
        if target.is_gpu:
            from opsmith.families.rank.gpu import tile
        else:
            from opsmith.families.rank.cpu import tile
        if self.values.size:
            problem = yield from self.in_three_axes(target)
            yield from tile(problem, target)

    def in_three_axes(self, target: Target) -> Generator[Launch, None, "TopK"]:
        cuts = (self.axis, self.axis + 1)
        values = yield from grouped(self.values, target, *cuts)
        indices = yield from grouped(self.indices, target, *cuts)
        x = yield from grouped(self.x, target, *cuts)
        return replace(self, values=values, indices=indices, x=x, axis=1)

    @property
    def k(self) -> int:
        return self.values.shape[self.axis]

    @property
    def rows(self) -> int:
        return self.values.size // self.k

    def arguments(self) -> dict[str, Any]:
        """What every kernel that reads the rows of a three-axis problem needs."""
        _, n, inner = self.x.shape
        first, step, last = self.x.strides
        vector = vector_items(self.x)
        return {
            "x": (
                as_signed(self.x),
                multiple(first, vector),
                unit(step),
                last if inner > 1 else Fixed(0),
            ),
            "rows": self.rows,
            "inner": unit(inner),
            "n": multiple(n, vector),
            **ordering(self.x.dtype, self.largest),
        }

    def candidates(self, count: int) -> "TopK":
        """The same problem for `count` winners in any order, which go to the workspace."""
        outer, _, inner = self.x.shape
        values, indices = (View.new((outer, count, inner), d) for d in (self.x.dtype, INT64))
        return replace(self, values=values, indices=indices, sorted=False)

    def among(self, candidates: "TopK", target: Target, by_sorting: bool = False) -> Launches:
        """Finish from the results of `candidates`."""
        positions = View.new(self.indices.shape, INT64)
        final = replace(self, indices=positions, x=candidates.values)
        yield from final.by_sorting(target) if by_sorting else final.tile(target)
        yield from Gather.items(self.indices, candidates.indices, 1, positions).tile(target)

    def by_sorting(self, target: Target) -> Launches:
        """Sort whole rows and take their heads."""
        outer, n, inner = self.x.shape
        rows = as_signed(self.x).permute((0, 2, 1))
        keys = View.new(rows.shape, rows.dtype)
        order = ascending(self.x.dtype, self.largest)
        yield from Map(order["KEY"], keys, (rows, *order["key_constants"])).tile(target)
        _, positions = yield from sort(
            keys.reshape((outer * inner, n)), 8 * rows.dtype.itemsize, target
        )
        heads = positions.reshape(rows.shape).narrow(2, 0, self.k).permute((0, 2, 1))
        yield from Map(identity, self.indices, (heads,)).tile(target)
        yield from Gather.items(self.values, self.x, 1, self.indices).tile(target)


@problem_class
class InTopK:
    out: View
    scores: View  # (rows, n)
    targets: View
    k: int

    @or_general
    def tile(self, target: Target) -> Launches:
        if target.is_gpu:
            from opsmith.families.rank.gpu import count_above
        else:
            from opsmith.families.rank.cpu import count_above
        if self.out.size:
            yield from count_above(self, self.arguments(), target)

    def arguments(self) -> dict[str, Any]:
        rows, n = self.scores.shape
        order = ordering(self.scores.dtype, largest=True)
        vector = vector_items(self.scores)
        key = order["key_constants"][0].dtype
        finite = limits(key)
        if self.scores.dtype in FLOATS:
            largest = order["key_constants"][1].pattern - 1
            finite = (-largest, largest)
        return {
            "out": self.out.bits(),
            "scores": (
                as_signed(self.scores),
                multiple(self.scores.strides[0], vector),
                unit(self.scores.strides[1]),
            ),
            "targets": (self.targets, self.targets.strides[0]),
            "finite": tuple(Constant.of(bound, key) for bound in finite),
            "rows": rows,
            "n": multiple(n, vector),
            "k": self.k,
            **order,
        }
