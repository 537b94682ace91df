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


SHORT_TILE, LONG_TILE = 1024, 8192
PER_THREAD, CHAINED_PER_THREAD = 16, 64
STRIP_BYTES = 128  # across the columns of a tile, unless its lines are short
AHEAD_BYTES = 5 << 20


def on_gpu(scan: Scan, out: View, x: View, target: Target) -> Launches:
    outer, n, inner = x.shape
    size, vector = x.dtype.itemsize, vector_items(x)
    # Registers for a running total.
    weight = max(1, size // 4) + scan.multiplies_floats
    longest = LONG_TILE // power_of_two(weight)
    length = max(4, power_of_two(n))
    columns = min(power_of_two(inner), max(STRIP_BYTES // max(size, 2), SHORT_TILE // length))
    items = min(length, longest // columns)
    # Small problems are spread over the multiprocessors rather than packed into full tiles.
    planes = max(1, (SHORT_TILE if x.size >= target.cores * SHORT_TILE else 512) // (items * columns))
    strips, count = cdiv(outer, planes) * cdiv(inner, columns), cdiv(n, items)
    per_thread = CHAINED_PER_THREAD // power_of_two(weight) if count > 1 else PER_THREAD
    warps = min(max(4, planes * items * columns // (32 * per_thread)), 8 if count == 1 else 16)

    # Every lane of a warp, or every thread, must watch a link of its own: see `collect`.
    fan = 32 if columns == 1 else max(16, 32 * warps // columns)
    chain = ahead = None
    if count > 1:
        chain_words = (count + count // (fan - 1)) * columns
        # Up to two words for a value, and one more for an exponent.
        links = View.new([3 if scan.multiplies_floats else weight, strips * chain_words], INT64)
        yield from fill(links, Constant(0, INT64)).tile(target)
        chain = (links, links.shape[1], chain_words)
        if x.size * size > 4 * AHEAD_BYTES:
            ahead = AHEAD_BYTES // (items * columns * size)

    def strides(view: View) -> tuple[Any, ...]:
        first, step, last = view.strides
        across = unit(last) if inner > 1 else Fixed(0)
        return view, multiple(first, vector), Fixed(-1) if step == -1 else stride(step, vector), across

    yield launch(
        "scan.tiles",
        strips * count,
        warps,
        out=strides(out)[:3],
        x=strides(x),
        outer=outer,
        n=multiple(n, vector) if inner == 1 else n,
        inner=multiple(inner, vector) if inner > 1 else Fixed(1),
        count=unit(count),
        chain=chain,
        ahead=ahead,
        SCALED=scan.multiplies_floats,
        PLANES=planes,
        ITEMS=items,
        COLUMNS=columns,
        FAN=fan,
        **scan.arithmetic(target),
    )
