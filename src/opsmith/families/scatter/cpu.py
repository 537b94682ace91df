"""Tiling of scatters for the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opsmith.core.dtypes import UINT8
from opsmith.core.view import View
from opsmith.families.launch import Launches, Target, cdiv, launch, power_of_two
from opsmith.families.sort import sort

if TYPE_CHECKING:
    from opsmith.families.scatter import Scatter

# A table of accumulators this small stays in a core's cache.
CACHED_TABLE_BYTES = 1 << 19
MOST_TABLES = 16


def tile(scatter: Scatter, target: Target) -> Launches:
    count, places, inner = scatter.at.count, scatter.at.places, scatter.inner
    row_bytes = inner * scatter.out.dtype.itemsize
    sizes: dict[str, Any] = {
        "places": places,
        "inner": inner,
        "LANES": min(64, power_of_two(inner)),
    }
    reading = {"updates": scatter.rows(scatter.updates), "count": count}
    out = scatter.rows(scatter.out)
    if scatter.combiner is None:
        keys = yield from scatter.at.locate(target)
        tasks = min(target.share(count, 2 * row_bytes)[0], target.cores)  # each reads all the keys
        chunk = cdiv(places, tasks)
        yield launch(
            "scatter.overwrite", tasks, out=out, keys=keys, chunk=chunk, **reading, **sizes
        )
        return

    neutral = scatter.neutral(target)
    sizes |= {"neutral": neutral, "COMBINE": scatter.combiner.formula}
    writing = {"out": out, "MERGE": scatter.merge}
    is_cached = places * inner * neutral.dtype.itemsize <= CACHED_TABLE_BYTES
    if places <= 4 * count and (is_cached or inner <= 2):
        # The number of tables decides the order of the additions, so it ignores the threads.
        tables = max(1, min(MOST_TABLES, count // (8 * places), count * inner >> 15))
        stride = cdiv(places * inner, 64) * 64
        # Without marks, a place that was never hit would be taken for one that holds the neutral.
        marked = scatter.base is not None or not scatter.combiner.rounds
        sizes |= {
            "totals": View.new([tables, stride], neutral.dtype),
            "marks": View.new([tables, places], UINT8) if marked else None,
            "stride": stride,
        }
        points = yield from scatter.at.listed(target)
        chunk = cdiv(count, tables)
        yield launch("scatter.accumulate", tables, chunk=chunk, **sizes, **reading, **points)
        if marked:
            yield from scatter.prefill(target)
        tasks, chunk = target.share(places, tables * inner * 16)
        yield launch("scatter.finish", tasks, tables=tables, chunk=chunk, **sizes, **writing)
        return

    keys = yield from scatter.at.locate(target)
    yield from scatter.prefill(target)
    keys, order = yield from sort(keys.reshape([1, count]), scatter.at.key_bits, target)
    tasks, chunk = target.share(count, 2 * row_bytes + 64)
    yield launch(
        "scatter.reduce", tasks, keys=keys, order=order, chunk=chunk, **sizes, **reading, **writing
    )
