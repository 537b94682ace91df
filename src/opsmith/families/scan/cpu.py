"""Tiling of scans for the CPU."""

from collections.abc import Generator
from typing import Any

from opsmith.core.dtypes import FLOAT64, FLOATS, INT64, signed
from opsmith.core.view import Constant, View
from opsmith.families.map import fill
from opsmith.families.scan import Scan
from opsmith.families.shared.combiners import PRODUCT
from opsmith.families.shared.cpu import (
    ALIASED_BYTES,
    LINE_BYTES,
    SHUFFLED_STEPS,
    shuffled,
    streams,
    unrolled,
)
from opsmith.families.shared.launch import Fixed, Launch, Launches, launch
from opsmith.families.shared.sizes import cdiv, power_of_two
from opsmith.families.shared.target import Target

# A few long rows are cut into links of this length, which stay in the cache between their two
# reads. It is fixed, since it decides the order of the additions.
LINK = 1 << 15
FEW_ROWS = 16
NARROW_BYTES = 1024  # rows up to this are chained; wider ones give each thread a strip
WIDEST_STRIP = 2048
DEPTH = 4
TINY_PLANE = 12  # planes up to this cost more to start than to scan a column at a time


def tile(scan: Scan, out: View, x: View, target: Target) -> Launches:
    _, n, inner = x.shape
    shared = {"n": n, **scan.arithmetic(target)}
    if scan.combiner is PRODUCT and x.dtype.itemsize == 1 and inner == 1:
        one = Constant(1, signed(2))  # CPUs have no instruction to multiply bytes
        shared |= {"neutral": one, "start": one}
    # A few narrow integer columns are scanned faster one by one, as strided rows.
    is_thin = inner <= 3 and inner * x.dtype.itemsize <= 8 and x.dtype not in FLOATS and n >= 256
    if inner > 4 or (inner > 1 and n * inner > TINY_PLANE and not is_thin):
        yield from columns(scan, out, x, shared | {"out": out, "x": x}, target)
        return
    for column in range(inner):
        own, source = out.narrow(2, column, 1), x.narrow(2, column, 1)
        yield from rows(scan, own, source, shared | {"out": own, "x": source}, target)


def fills_lines(out: View, length: int) -> bool:
    """Whether to stream a result with rows of `length`, which pays only for whole cache lines."""
    is_aligned = length == out.size or length * out.dtype.itemsize % LINE_BYTES == 0
    return streams(out) and is_aligned


def new_links(count: int, words: int, target: Target) -> Generator[Launch, None, View]:
    """For each link a flag that its total is ready, and room for that total."""
    links = View.new([count, words], INT64)
    yield from fill(links, Constant(0, INT64)).tile(target)
    return links


def columns(
    scan: Scan, out: View, x: View, shared: dict[str, Any], target: Target, chains: bool = True
) -> Launches:
    outer, n, inner = x.shape
    size, lanes = x.dtype.itemsize, min(16, power_of_two(inner))
    link, link_words, links = n, 8 + cdiv(inner, 16) * 16, None
    is_tall = outer < FEW_ROWS and inner * size <= NARROW_BYTES and n * inner >= 4 * LINK
    if chains and is_tall and not scan.multiplies_floats:
        link, width = LINK // inner, inner
        tasks = total = outer * cdiv(n, link)
        links, chunk = (yield from new_links(total, link_words, target)), 1
    else:
        wanted = target.threads_for(x.size, 2 * size)
        strips = max(cdiv(inner, WIDEST_STRIP), min(cdiv(wanted, outer), inner * size // 256))
        width = cdiv(inner, 64 * strips) * 64
        total = outer * cdiv(inner, width)
        tasks, chunk = target.share(total, 2 * size * n * min(width, inner))
    is_streamed = fills_lines(out, inner) and size >= 4
    # A read waits for a streamed store at the same place of another page, as in the row before.
    depth = 1 if is_streamed and inner * size % ALIASED_BYTES == 0 else DEPTH
    yield launch(
        "scan.columns",
        tasks,
        out_strides=out.strides[:2],
        x_strides=x.strides[:2],
        x_step=shuffled(x.strides[2]),
        inner=unrolled(inner, target),
        width=unrolled(min(width, inner), target),
        # A vector's total stays in a register for this many rows.
        depth=link if inner <= lanes else depth,
        ahead=x.strides[1] * max(depth, 2048 // (min(width, inner) * size)),
        links=links,
        link=link,
        link_words=link_words,
        total=total,
        chunk=chunk,
        WIDEST=WIDEST_STRIP,
        LANES=lanes,
        STREAMS=is_streamed,
        **shared,
    )


def most_lanes(scan: Scan) -> int:
    if scan.multiplies_floats:
        # Eight float32 factors cannot overflow the float64 they are multiplied in.
        return 1 if scan.x.dtype == FLOAT64 else 8
    return max(16, 32 // scan.x.dtype.itemsize)


def is_across(scan: Scan, x: View) -> bool:
    """Whether rows are too short for a scan of each vector. That of an integer sum is cheap."""
    outer, n, _ = x.shape
    fills_vector = n in (8, 16) and abs(x.strides[1]) == 1 and not scan.multiplies_floats
    is_costly = x.dtype in FLOATS or scan.combiner is PRODUCT
    return is_costly and n < 32 and outer >= 32 and not fills_vector


def is_serial(scan: Scan, out: View, x: View) -> bool:
    """Whether integers combine one by one in less time than their vectors take."""
    if x.dtype in FLOATS:
        return False
    if scan.combiner is PRODUCT:
        return x.dtype.itemsize == 8
    return abs(out.strides[1]) > 1 or x.strides[1] not in SHUFFLED_STEPS


def rows(
    scan: Scan, out: View, x: View, shared: dict[str, Any], target: Target, chains: bool = True
) -> Launches:
    outer, n, _ = x.shape
    size, step = x.dtype.itemsize, shuffled(x.strides[1])
    shared |= {"out_row": out.strides[0], "x_row": x.strides[0]}
    if is_across(scan, x) and not target.is_borrowed:
        tasks, chunk = target.share(outer, 16 * n)
        steps = {"out_step": out.strides[1], "x_step": x.strides[1]}
        yield launch("scan.across", tasks, total=outer, chunk=chunk, LANES=8, **shared, **steps)
        return
    lanes = min(most_lanes(scan), power_of_two(n))
    if n < (6 if isinstance(step, Fixed) else 32) or is_serial(scan, out, x):
        lanes = 1
    shared |= {
        "out_step": shuffled(out.strides[1]),
        "x_step": step,
        "LANES": lanes,
        "STREAMS": fills_lines(out, n) and lanes * size >= 16,
    }
    if lanes == 1:
        shared["n"] = unrolled(n, target)
    if chains and outer < FEW_ROWS and n >= 4 * LINK and not scan.multiplies_floats:
        links = yield from new_links(outer * cdiv(n, LINK), 8, target)  # a cache line each
        yield launch(
            "scan.chained",
            links.shape[0],
            links=links,
            link=LINK,
            WIDE=2 * most_lanes(scan),
            **shared,
        )
    else:
        tasks, chunk = target.share(outer, 4 * size * n)
        yield launch("scan.rows", tasks, total=outer, chunk=chunk, **shared)
