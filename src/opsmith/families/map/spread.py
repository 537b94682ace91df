"""The map that undoes a strided slice: zeros, with the source's items spread among them."""

from dataclasses import dataclass

from opsmith.core.view import Constant, View
from opsmith.families.launch import Launches, Target, general_variant
from opsmith.families.map import copy, cpu, fill, gpu


@dataclass(frozen=True)
class Axis:
    """`count` items of the source land on an axis of the output, `step` apart from `start`."""

    size: int
    start: int
    step: int
    count: int
    stride: int  # of the source


@dataclass(frozen=True)
class Spread:
    out: View  # dense
    source: View  # with an axis for each of the output's
    picks: tuple[range, ...]

    @general_variant("maps.spread")
    def tile(self, target: Target) -> Launches:
        if not self.source.size:
            yield from fill(self.out, Constant(0, self.out.dtype)).tile(target)
            return
        source, axes = self.source, list[Axis]()
        for number, (size, pick) in enumerate(zip(self.out.shape, self.picks, strict=True)):
            if pick.step < 0:
                source, pick = source.flip(number), pick[::-1]
            step = pick.step if len(pick) > 1 else 1
            axis = Axis(size, pick.start, step, len(pick), source.strides[number])
            if size > 1:
                axes += merged(axes.pop(), axis) if axes else [axis]
        # A CPU gains from writing once only if the zeros would leave its caches.
        is_large = cpu.streams(self.out, [source]) and 4 * source.size > self.out.size
        has_short_rows = len(axes) > 1 and axes[-1].size < cpu.SHORTEST_SPREAD_ROW
        if source.size == self.out.size:
            yield from copy(source, self.out).tile(target)
        elif not target.is_gpu and (has_short_rows or not is_large):
            picked = self.out
            for number, pick in enumerate(self.picks):
                picked = picked.narrow(number, min(pick[0], pick[-1]), len(pick), abs(pick.step))
            yield from fill(self.out, Constant(0, self.out.dtype)).tile(target)
            yield from copy(source, picked).tile(target)
        else:
            yield from (gpu if target.is_gpu else cpu).spread(self.out, source, axes, target)


def merged(outer: Axis, inner: Axis) -> list[Axis]:
    """One axis for two, if the inner one is taken whole and the items follow on."""
    size = inner.size
    follows = outer.count == 1 or outer.stride == inner.stride * size
    if inner.count == size and outer.step == 1 and follows:
        return [Axis(outer.size * size, outer.start * size, 1, outer.count * size, inner.stride)]
    return [outer, inner]
