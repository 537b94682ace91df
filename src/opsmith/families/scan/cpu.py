"""Tiling of scans for the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from opsmith.core.dtypes import FLOAT64, INT64
from opsmith.core.view import Constant, View
from opsmith.families.launch import (
    Fixed,
    Launches,
    Target,
    cdiv,
    launch,
    power_of_two,
    unit,
)
from opsmith.families.map import fill

if TYPE_CHECKING:
    from opsmith.families.scan import Scan


# A few long rows are cut into links of this length, which stay in the cache between their two
# reads. It is fixed, since it decides the order of the additions.
LINK = 1 << 15
FEW_ROWS = 16
WIDEST_STRIP = 2048


def tile(scan: Scan, out: View, x: View, target: Target) -> Launches:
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
        yield launch(
            "scan.chained", links.shape[0], links=links, link=LINK, WIDE=2 * lanes, **shared
        )
    else:
        tasks, chunk = target.share(outer, 2 * size * n)
        yield launch("scan.rows", tasks, total=outer, chunk=chunk, **shared)
