"""A linear recurrence along an axis: out[i] = terms[i] + factors[i - 1] * out[i - 1]."""

from dataclasses import dataclass

from opsmith.core.dtypes import FLOAT64
from opsmith.core.lang import Block, where
from opsmith.core.view import Constant, View
from opsmith.families.map import lines
from opsmith.families.shared.launch import Fixed, Launches, launch
from opsmith.families.shared.sizes import cdiv, power_of_two, unit
from opsmith.families.shared.target import Target

TILE = 1024  # items to a GPU program
STRIP = 32  # columns of a tile, unless its lines are short
LANES = 16  # lines that a CPU follows at once


def times(a: Block, b: Block) -> Block:
    """A product in which zero wins over a factor that has overflowed."""
    product = a * b
    return where((product != product) & (a == a) & (b == b), 0.0, product)


@dataclass(frozen=True)
class Recurrence:
    out: View  # dense, with its axes in any order
    factors: View  # the last of each line is not read
    terms: View
    axis: int
    reverse: bool = False

    def tile(self, target: Target) -> Launches:
        if not self.out.size:
            return
        order, views = self.out.memory_order, []
        for view in (self.out, self.factors, self.terms):
            views.append((yield from lines(view, order, self.axis, self.reverse, target)))
        yield from (on_gpu if target.is_gpu else on_cpu)(views, target)


def on_cpu(views: list[View], target: Target) -> Launches:
    if views[0].shape[2] == 1:  # rows are followed side by side, as columns are
        views = [view.permute((2, 1, 0)) for view in views]
    outer, n, inner = views[0].shape
    lanes = LANES if inner >= LANES // 4 else 1
    total = outer * cdiv(inner, lanes)
    tasks, chunk = target.share(total, 3 * n * lanes * views[0].dtype.itemsize)
    out, factors, terms = ((view, *view.strides[:2], unit(view.strides[2])) for view in views)
    yield launch(
        "recurrence.strips",
        tasks,
        out=out,
        factors=factors,
        terms=terms,
        n=n,
        inner=inner,
        zero=Constant.of(0, FLOAT64),
        total=total,
        chunk=chunk,
        TIMES=times,
        LANES=lanes,
    )


def on_gpu(views: list[View], target: Target) -> Launches:
    """A long line is cut into links, whose own effects form a shorter recurrence."""
    outer, n, inner = views[0].shape
    length = max(4, power_of_two(n))
    columns = min(power_of_two(inner), max(STRIP, TILE // length))
    items = min(length, TILE // columns)
    planes, count = TILE // (items * columns), cdiv(n, items)
    out, factors, terms = (
        (view, view.strides[0], unit(view.strides[1]), unit(view.strides[2]) if inner > 1 else 0)
        for view in views
    )

    def tiles(**places: object) -> Launches:
        yield launch(
            "recurrence.tiles",
            cdiv(outer, planes) * cdiv(inner, columns) * count,
            **{"out": None, "gains": None, "sums": None, "carries": None, **places},
            factors=factors,
            terms=terms,
            outer=outer,
            n=n,
            inner=inner if inner > 1 else Fixed(1),
            count=count,
            PLANES=planes,
            ITEMS=items,
            COLUMNS=columns,
        )

    carries = None
    if count > 1:
        carries, gains, sums = (View.new((outer, count, inner), views[0].dtype) for _ in range(3))
        yield from tiles(gains=gains, sums=sums)
        yield from on_gpu([carries, gains, sums], target)
    yield from tiles(out=out, carries=carries)
