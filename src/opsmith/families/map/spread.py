"""The map that undoes a strided slice: zeros, with the source's items spread among them."""

from dataclasses import astuple, dataclass, replace
from operator import mul
from typing import Any

from opsmith.core.spec import dense_strides
from opsmith.core.view import Constant, View
from opsmith.families.map import copy, fill
from opsmith.families.map.gpu import PROGRAM_BYTES, group_width, wrap_divisors, wrapping
from opsmith.families.shared.cpu import CACHED_BYTES, LINE_BYTES, shuffled, streams
from opsmith.families.shared.launch import Fixed, Launches, Table, launch
from opsmith.families.shared.sizes import cdiv, divisor
from opsmith.families.shared.target import Target, or_general, problem_class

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


@problem_class
class Spread:
    out: View  # dense
    source: View  # with an axis for each of the output's
    picks: tuple[range, ...]

    @or_general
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
            picked = self.out.pick([pick[::-1] if pick.step < 0 else pick for pick in self.picks])
            copies = list(copy(source, picked).tile(target))
            # Zeros that another core wrote would have to be fetched from its cache.
            is_alone = copies[-1].grid == 1 and self.out.buffer.nbytes <= 2 * CACHED_BYTES
            filler = replace(target, cores=1) if is_alone else target
            yield from fill(self.out, Constant(0, self.out.dtype)).tile(filler)
            yield from copies
        else:
            yield from (on_gpu if target.is_gpu else on_cpu)(self.out, source, axes, target)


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


def on_gpu(out: View, source: View, axes: list[Axis], target: Target) -> Launches:
    def layout(width: int) -> tuple[Any, ...]:
        sizes = [axes[-1].size // width, *(axis.size for axis in axes[-2::-1])]
        return tuple(
            (divisor(size), axis.start, divisor(axis.step), axis.count, axis.stride)
            for size, axis in zip(sizes, axes[::-1], strict=True)
        )

    width, stretch = group_width(axes[-1].size, out), PROGRAM_BYTES // out.dtype.itemsize
    # Dividing for each axis of each single item would take longer than writing it.
    if width > 1 or 2 * len(axes) < out.dtype.itemsize:
        groups = min(stretch, 2048) // width
        sizes = {"total": out.size // width, "GROUPS": groups, "WIDTH": width}
        grid = cdiv(out.size // width, groups)
        yield launch("spread.pull", grid, out=out, source=source, axes=layout(width), **sizes)
        return
    sizes_out, starts, steps, counts, strides = zip(*map(astuple, axes), strict=True)
    dense = dense_strides(sizes_out)
    yield launch(
        "spread.push",
        cdiv(out.size, stretch),
        out=out,
        source=source.unaligned(),
        axes=layout(1),
        origin=sum(map(mul, starts, dense)),
        out_strides=wrapping(counts, tuple(map(mul, steps, dense)), 1),
        strides=wrapping(counts, strides, 1),
        divisors=wrap_divisors(counts, 1),
        total=out.size,
        STRETCH=stretch,
        BLOCK=512,
    )


def merged(outer: Axis, inner: Axis) -> list[Axis]:
    """One axis for two, if the inner one is taken whole and the items follow on."""
    size = inner.size
    follows = outer.count == 1 or outer.stride == inner.stride * size
    if inner.count == size and outer.step == 1 and follows:
        return [Axis(outer.size * size, outer.start * size, 1, outer.count * size, inner.stride)]
    return [outer, inner]
