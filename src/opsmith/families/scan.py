"""The scan family: a running combination along the middle axis of (outer, n, inner)."""

from dataclasses import dataclass
from typing import Any

from opsmith.core.dtypes import FLOAT64, FLOATS, INT64
from opsmith.core.view import Constant, View
from opsmith.families.combiners import PRODUCT, Combiner
from opsmith.families.launch import (
    Fixed,
    Launches,
    Target,
    cdiv,
    launch,
    multiple,
    power_of_two,
    stride,
    unit,
    vector_items,
)
from opsmith.families.map import fill, grouped


@dataclass(frozen=True)
class Scan:
    combiner: Combiner
    out: View  # dense
    x: View
    axis: int
    exclusive: bool = False
    reverse: bool = False

    def tile(self, target: Target) -> Launches:
        if not self.out.size:
            return
        cuts = (self.axis, self.axis + 1)
        out = yield from grouped(self.combiner.operand(self.out), target, *cuts)
        x = yield from grouped(self.combiner.operand(self.x), target, *cuts)
        if self.reverse:
            out, x = out.flip(1), x.flip(1)
        yield from (on_gpu if target.is_gpu else on_cpu)(self, out, x, target)

    def arithmetic(self, target: Target) -> dict[str, Any]:
        """The arguments that say what a kernel computes."""
        accumulator = self.combiner.accumulator(self.combiner.operand(self.x).dtype, target)
        neutral = self.combiner.identity(accumulator)
        empty = Constant.of(self.combiner.empty(accumulator), accumulator)
        return {
            "neutral": neutral,
            "start": empty if self.exclusive else neutral,
            "COMBINE": self.combiner.formula,
            "EXCLUSIVE": self.exclusive,
        }

    @property
    def multiplies_floats(self) -> bool:
        """A stretch of such a product can overflow although no running product does."""
        return self.combiner is PRODUCT and self.x.dtype in FLOATS


# A few long rows are cut into links of this length, which stay in the cache between their two
# reads. It is fixed, since it decides the order of the additions.
LINK = 1 << 15
FEW_ROWS = 16
WIDEST_STRIP = 2048


def on_cpu(scan: Scan, out: View, x: View, target: Target) -> Launches:
    outer, n, inner = x.shape
    size = x.dtype.itemsize
    shared = {"out": out, "x": x, "n": n, **scan.arithmetic(target)}
    if inner > 1:
        wanted, _ = target.share(x.size, 2 * size)
        strips = max(
            cdiv(inner, WIDEST_STRIP),
            min(cdiv(min(wanted, target.cores), outer), inner * size // 256),
        )
        width = cdiv(cdiv(inner, strips), 16) * 16
        total = outer * cdiv(inner, width)
        tasks, chunk = target.share(total, 2 * size * n * min(width, inner))
        yield launch(
            "scan.columns",
            tasks,
            out_strides=out.strides[:2],
            x_strides=x.strides[:2],
            x_step=unit(x.strides[2]),
            inner=inner,
            width=width,
            total=total,
            chunk=chunk,
            WIDEST=WIDEST_STRIP,
            LANES=min(16, power_of_two(inner)),
            **shared,
        )
        return

    lanes = min(max(16, 32 // size), max(4, power_of_two(n)))
    if scan.multiplies_floats:
        # Eight float32 factors cannot overflow the float64 they are multiplied in.
        lanes = 1 if x.dtype == FLOAT64 else min(lanes, 8)
    shared |= {
        "out_row": out.strides[0],
        "x_row": x.strides[0],
        "out_step": Fixed(-1 if scan.reverse else 1),
        "x_step": Fixed(x.strides[1]) if abs(x.strides[1]) == 1 else x.strides[1],
        "LANES": lanes,
    }
    if outer < FEW_ROWS and n >= 4 * LINK and not scan.multiplies_floats:
        links = View.new([outer * cdiv(n, LINK), 8], INT64)  # a cache line each
        yield from fill(links, Constant(0, INT64)).tile(target)
        yield launch("scan.chained", links.shape[0], links=links, link=LINK, WIDE=2 * lanes, **shared)
    else:
        tasks, chunk = target.share(outer, 2 * size * n)
        yield launch("scan.rows", tasks, total=outer, chunk=chunk, **shared)


GPU_TILE = 4096  # items
WARPS = 4
FILLED = 1.5
STRIP_BYTES = 128  # across the columns of a tile, unless its lines are short


def on_gpu(scan: Scan, out: View, x: View, target: Target) -> Launches:
    outer, n, inner = x.shape
    size, vector = x.dtype.itemsize, vector_items(x)
    tile = GPU_TILE // 2 if size == 8 or scan.multiplies_floats else GPU_TILE
    length = max(4, power_of_two(n))
    columns = min(power_of_two(inner), max(STRIP_BYTES // max(size, 2), tile // length))
    items = min(length, tile // columns)
    # Small problems are spread over the multiprocessors rather than packed into full tiles.
    planes = max(1, (tile if x.size >= target.cores * tile else 512) // (items * columns))
    strips = cdiv(outer, planes) * cdiv(inner, columns)

    def strides(view: View) -> tuple[Any, ...]:
        first, step, last = view.strides
        return view, multiple(first, vector), stride(step, vector), unit(last) if inner > 1 else Fixed(0)

    shared = {
        "out": strides(out)[:3],
        "x": strides(x),
        "outer": outer,
        "n": multiple(n, vector) if inner == 1 else n,
        "inner": multiple(inner, vector) if inner > 1 else Fixed(1),
        "SCALED": scan.multiplies_floats,
        "ITEMS": items,
        "COLUMNS": columns,
        **scan.arithmetic(target),
    }
    tiles = cdiv(n, items)
    if tiles > 4 and strips < (4 if inner == 1 else FILLED) * target.cores:
        # Every lane of a warp, or every thread, must watch a link of its own: see `collect`.
        fan = 32 if columns == 1 else max(16, 32 * WARPS // columns)
        chain_words = (tiles + tiles // (fan - 1)) * columns
        # Up to two words for a value, and one more for an exponent.
        words = 3 if scan.multiplies_floats else cdiv(size, 4)
        links = View.new([words, strips * chain_words], INT64)
        yield from fill(links, Constant(0, INT64)).tile(target)
        yield launch(
            "scan.chained",
            strips * tiles,
            WARPS,
            links=links,
            plane=links.shape[1],
            chain_words=chain_words,
            FAN=fan,
            **shared,
        )
    else:
        yield launch("scan.serial", strips, WARPS, PLANES=planes, LOOPS=tiles > 1, **shared)
