"""The gather family: out[i] = source[i], moved along the indexed axes to the point at[i]."""

from __future__ import annotations

from dataclasses import dataclass

from opsmith.core.spec import Shape
from opsmith.core.view import View, merge_axes
from opsmith.families.coordinates import Coordinates
from opsmith.families.launch import Launches, Target, general_variant


@dataclass(frozen=True)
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

    @general_variant("maps.gather")
    def tile(self, target: Target) -> Launches:
        if not self.out.size:
            yield from self.at.check(target)
            return
        views = (self.out.strides, self.source.strides, self.at.view.strides[:-1])
        shape, strides = merge_axes(self.out.shape, views)
        yield target.tilings(__name__).tile(self, shape, strides, target)
