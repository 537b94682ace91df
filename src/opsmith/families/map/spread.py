"""The map that undoes a strided slice: zeros, with the source's items spread among them."""

from dataclasses import dataclass

from opsmith.core.view import Constant, View
from opsmith.families.cpu import LINE_BYTES, shuffled, streams
from opsmith.families.launch import Fixed, Launches, Table, Target, general_variant, launch
from opsmith.families.map import copy, fill, gpu

# Below this, finding where each row of a spread comes from takes longer than writing it twice.
SHORTEST_SPREAD_ROW = 128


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
        is_large = streams(self.out, [source]) and 4 * source.size > self.out.size
        has_short_rows = len(axes) > 1 and axes[-1].size < SHORTEST_SPREAD_ROW
        if source.size == self.out.size:
            yield from copy(source, self.out).tile(target)
        elif not target.is_gpu and (has_short_rows or not is_large):
            picked = self.out
            for number, pick in enumerate(self.picks):
                picked = picked.narrow(number, min(pick[0], pick[-1]), len(pick), abs(pick.step))
            yield from fill(self.out, Constant(0, self.out.dtype)).tile(target)
            yield from copy(source, picked).tile(target)
        else:
            yield from (gpu.spread if target.is_gpu else on_cpu)(self.out, source, axes, target)


def on_cpu(out: View, source: View, axes: list[Axis], target: Target) -> Launches:
    *outer, last = axes
    tasks, chunk = target.share(out.size, 2 * out.dtype.itemsize)
    yield launch(
        "map.spread",
        tasks,
        out=out,
        source=source,
        outer=Table(tuple(word for axis in outer[::-1] for word in vars(axis).values())),
        size=last.size,
        start=last.start,
        step=shuffled(last.step),
        count=last.count,
        stride=Fixed(last.stride) if abs(last.stride) == 1 else last.stride,
        rank=len(outer),
        total=out.size,
        chunk=chunk,
        LANES=LINE_BYTES // out.dtype.itemsize,
    )


def merged(outer: Axis, inner: Axis) -> list[Axis]:
    """One axis for two, if the inner one is taken whole and the items follow on."""
    size = inner.size
    follows = outer.count == 1 or outer.stride == inner.stride * size
    if inner.count == size and outer.step == 1 and follows:
        return [Axis(outer.size * size, outer.start * size, 1, outer.count * size, inner.stride)]
    return [outer, inner]
