"""The scatter family: out[at[j]] = combine(out[at[j]], updates[j]), in an order that is fixed."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from opsmith.core.dtypes import UINT8
from opsmith.core.lang import Formula
from opsmith.core.view import Constant, View, merge_axes
from opsmith.families.combiners import Combiner
from opsmith.families.coordinates import Coordinates
from opsmith.families.launch import Launch, Launches, Target, cdiv, launch, power_of_two, unit
from opsmith.families.map import fill, grouped
from opsmith.families.sort import sort


@dataclass(frozen=True)
class Scatter:
    """The updates of each place are combined, then merged into the row that `out` has there."""

    combiner: Combiner | None  # None: the last update overwrites the row
    out: View  # its leading axes are the places; dense if there are several
    at: Coordinates
    updates: View
    merge: Formula | None = None  # None with a combiner: `out` starts undefined

    @property
    def is_fresh(self) -> bool:
        return self.combiner is not None and self.merge is None

    @property
    def inner(self) -> int:
        return math.prod(self.out.shape[len(self.at.bounds) :])

    def tile(self, target: Target) -> Launches:
        if not self.out.size or not self.at.count:
            yield from self.at.check(target)
            yield from self.fill_empty(target)
            return
        rows = yield from self.rows(target)
        yield from (on_gpu if target.is_gpu else on_cpu)(self, rows, target)

    def fill_empty(self, target: Target) -> Launches:
        if self.combiner and self.is_fresh:
            empty = Constant.of(self.combiner.empty(self.out.dtype), self.out.dtype)
            yield from fill(self.out, empty).tile(target)

    def rows(self, target: Target) -> Generator[Launch, None, dict[str, Any]]:
        """The arguments that every variant has: how to read an update and write a row."""
        operand = self.combiner.operand if self.combiner else View.bits
        out, depth, batch = operand(self.out), len(self.at.bounds), len(self.at.shape)
        # Take the columns in the order in which the output has them in memory.
        order = sorted(range(out.ndim - depth), key=lambda axis: -abs(out.strides[depth + axis]))
        out = out.permute([*range(depth), *(depth + axis for axis in order)])
        updates = operand(self.updates).permute([*range(batch), *(batch + axis for axis in order)])
        updates = yield from grouped(updates, target, batch)
        sizes, (steps,) = merge_axes(out.shape[depth:], [out.strides[depth:]])
        is_single = self.inner == 1
        out_steps = (unit(1 if is_single else steps[-1]), *steps[-2::-1])
        arguments = {
            "out": (out, out.strides[depth - 1], sizes[:0:-1], out_steps),
            "updates": (updates, updates.strides[0], unit(1 if is_single else updates.strides[1])),
            "count": self.at.count,
            "places": self.at.places,
            "inner": self.inner,
        }
        if self.combiner:
            accumulator = self.combiner.accumulator(out.dtype, target)
            neutral = self.combiner.identity(accumulator)
            if self.is_fresh and self.combiner.rounds:
                neutral = Constant.of(self.combiner.empty(accumulator), accumulator)
            arguments |= {"neutral": neutral, "COMBINE": self.combiner.formula, "MERGE": self.merge}
        return arguments


# A table of accumulators this small stays in a core's cache.
CACHED_TABLE_BYTES = 1 << 19
MOST_TABLES = 16


def on_cpu(scatter: Scatter, rows: dict[str, Any], target: Target) -> Launches:
    count, places, inner = scatter.at.count, scatter.at.places, scatter.inner
    row_bytes = inner * scatter.out.dtype.itemsize
    rows["LANES"] = min(64, power_of_two(inner))
    if scatter.combiner is None:
        keys = yield from scatter.at.locate(target)
        tasks, _ = target.share(count, 2 * row_bytes)
        tasks = min(tasks, target.cores)  # each one reads all the keys
        yield launch("scatter.overwrite", tasks, keys=keys, chunk=cdiv(places, tasks), **rows)
        return

    accumulator = rows["neutral"].dtype
    is_cached = places * inner * accumulator.itemsize <= CACHED_TABLE_BYTES
    if places <= 4 * count and (is_cached or inner <= 2):
        # The number of tables decides the order of the additions, so it ignores the threads.
        tables = max(1, min(MOST_TABLES, count // (8 * places), count * inner >> 15))
        stride = cdiv(places * inner, 64) * 64
        totals = View.new([tables, stride], accumulator)
        # Without marks, a place that was never hit would be taken for one that holds the neutral.
        marked = not (scatter.is_fresh and scatter.combiner.rounds)
        marks = View.new([tables, places], UINT8) if marked else None
        rows |= {"totals": totals, "marks": marks, "stride": stride}
        points = yield from scatter.at.listed(target)
        writing = {name: rows.pop(name) for name in ("out", "MERGE")}
        reading = {name: rows.pop(name) for name in ("updates", "count")}
        chunk = cdiv(count, tables)
        yield launch("scatter.accumulate", tables, chunk=chunk, **rows, **reading, **points)
        if marked:
            yield from scatter.fill_empty(target)
        tasks, chunk = target.share(places, tables * inner * 16)
        yield launch("scatter.finish", tasks, tables=tables, chunk=chunk, **rows, **writing)
        return

    keys = yield from scatter.at.locate(target)
    yield from scatter.fill_empty(target)
    keys, order = yield from sort(keys.reshape([1, count]), places.bit_length(), target)
    tasks, chunk = target.share(count, 2 * row_bytes + 64)
    yield launch("scatter.reduce", tasks, keys=keys, order=order, chunk=chunk, **rows)


def on_gpu(scatter: Scatter, rows: dict[str, Any], target: Target) -> Launches:
    raise NotImplementedError
