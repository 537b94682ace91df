"""Scatters through sorted keys, so that each place's updates are combined in registers."""

from collections.abc import Generator
from typing import Any

from opsmith.families.scatter import Scatter
from opsmith.families.scatter.cpu.arguments import (
    MOST_AHEAD,
    both_rows,
    crosses_lines,
    in_strips,
    lanes_for,
)
from opsmith.families.scatter.cpu.tables import makes_nans, suits_two_tables, through_tables
from opsmith.families.shared.cpu import CACHED_BYTES, STREAMED_BYTES
from opsmith.families.shared.launch import Launch, Launches, launch
from opsmith.families.shared.sizes import cdiv
from opsmith.families.shared.sort import sort
from opsmith.families.shared.target import Target


def by_sorting(scatter: Scatter, target: Target) -> Launches:
    """Where few threads are quicker with two tables, more threads keep to those tables' order."""
    count, places = scatter.at.count, scatter.at.places
    if crosses_lines(scatter) and scatter.updates.buffer.span > CACHED_BYTES:
        scatter = yield from scatter.with_dense_updates(target)
    is_halved = suits_two_tables(scatter, target)
    if is_halved and target.cores < 4:
        yield from through_tables(scatter, target, 2)
        return
    tasks, arguments = yield from sorted_runs(scatter, target)
    ahead = arguments.pop("ahead")
    if not ahead and count >= 16 * places and scatter.updates.buffer.span > STREAMED_BYTES // 2:
        yield launch("scatter.reduce_long", tasks, **arguments)
        return
    if ahead and count >= 8 * places:
        # A long run is read a few columns at a time, so it takes more rows to keep memory busy.
        ahead = max(ahead, MOST_AHEAD // 2)
    cut, one_nan = (cdiv(count, 2), makes_nans(scatter)) if is_halved else (None, False)
    yield launch("scatter.reduce", tasks, ahead=ahead, cut=cut, ONE_NAN=one_nan, **arguments)


def sorted_runs(
    scatter: Scatter, target: Target
) -> Generator[Launch, None, tuple[int, dict[str, Any]]]:
    """Sort the points. Gives the tasks and the arguments of a kernel that combines their runs."""
    assert scatter.combiner is not None
    count = scatter.at.count
    keys = yield from scatter.at.locate(target)
    yield from scatter.prefill(target)
    keys, order = yield from sort(keys.reshape([1, count]), scatter.at.key_bits, target)
    tasks, chunk = target.share(count, 3 * scatter.inner * scatter.out.dtype.itemsize + 128)
    strips = in_strips(scatter, target)
    out, updates = yield from both_rows(scatter, target)
    return tasks * strips["strips"], strips | {
        "out": out,
        "updates": updates,
        "keys": keys,
        "order": order,
        "count": count,
        "chunk": chunk,
        "neutral": scatter.neutral(target),
        "COMBINE": scatter.combiner.formula,
        "MERGE": scatter.merge,
        "places": scatter.at.places,
        "inner": scatter.inner,
        "LANES": lanes_for(scatter),
    }
