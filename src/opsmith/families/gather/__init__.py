"""The gather family: out[i] = source[i], moved along the indexed axes to the point at[i]."""

from __future__ import annotations

from dataclasses import replace

from opsmith.core.spec import Shape
from opsmith.core.view import View, merge_axes
from opsmith.families.map import copy
from opsmith.families.shared.coordinates import Coordinates
from opsmith.families.shared.cpu import SHUFFLED_STEPS
from opsmith.families.shared.launch import Launches
from opsmith.families.shared.target import Target, or_general, problem_class


@problem_class
class Gather:
    out: View  # dense
    source: View  # of out's shape, standing at the first item of each indexed axis
    at: Coordinates  # of out's shape
    strides: Shape  # of the source's indexed axes

    @staticmethod
    def items(out: View, x: View, axis: int, index: View) -> Gather:
        """One item of `x` along `axis` for each item of `index`."""
        source = x.restride(index.shape, x.splice(axis, axis + 1, [1]).strides)
        return Gather(out, source, Coordinates.along(index, x.shape[axis]), (x.strides[axis],))

    @or_general
    def tile(self, target: Target) -> Launches:
        if target.is_gpu:
            from opsmith.families.gather.gpu import tile
        else:
            from opsmith.families.gather.cpu import tile
        if not self.out.size:
            yield from self.at.check(target)
            return
        views = (self.out.strides, self.source.strides, self.at.view.strides[:-1])
        shape, strides = merge_axes(self.out.shape, views)
        _, source, index = (steps[-1] for steps in strides)
        table = self.table()
        cpu_uses = 2 if source in SHUFFLED_STEPS else 0.5
        uses, fewest = (4, 1 << 18) if target.is_gpu else (cpu_uses, 1 << 11)
        is_reread = self.out.size >= max(uses * table.size, fewest) and table.size
        if is_reread and not index and source not in (0, 1):
            # Strided rows are slow to read one by one, and these would be read often enough.
            dense, depth = View.new(table.shape, table.dtype), len(self.strides)
            yield from copy(table, dense).tile(target)
            rows = dense.splice(0, depth, []).broadcast_to(self.out.shape)
            yield from replace(self, source=rows, strides=dense.strides[:depth]).tile(target)
        else:
            yield tile(self, shape, strides, target)

    def table(self) -> View:
        """Every item that a point could pick, once: the indexed axes, then the others."""
        shape = (*self.at.bounds, *self.source.without_repeats().shape)
        return self.source.restride(shape, (*self.strides, *self.source.strides))
