"""Scans along rows, along a chain of links of one row, and down columns."""

from typing import Any

from opsmith.backends.cpu.blocks import traced
from opsmith.backends.cpu.kernels.runner import wait_for
from opsmith.backends.cpu.memory import (
    first,
    load,
    prefetch,
    read_ahead,
    retyped,
    stack,
    storable,
    store,
)
from opsmith.backends.cpu.threads import atomic_store
from opsmith.backends.cpu.tracing import helper
from opsmith.backends.cpu.vectors import apply, cast, last, running, shifted, spread, where


@traced
def advance(out: Any, items: Any, carry: Any, neutral: Any, combine: Any, exclusive: bool) -> Any:
    """The scan of one vector, and the next carry."""
    totals = running(combine, cast(items, carry), neutral)
    own = apply(combine, carry, shifted(totals, neutral) if exclusive else totals)
    return storable(own, out), apply(combine, carry, last(totals))


def rows(
    task: int, out: Any, out_row: int, out_step: int, x: Any, x_row: int, x_step: int, n: int,
    neutral: Any, start: Any, total: int, chunk: int, COMBINE: Any, EXCLUSIVE: bool, LANES: int,
    STREAMS: bool,
) -> None:  # fmt: skip
    """As in `map.strided`, a streamed block is stored only after the next one is read."""
    held, target, left = storable(spread(start, LANES), out), out, 0
    for row in range(task * chunk, min(total, (task + 1) * chunk)):
        carry = spread(start, LANES)
        for i in range(0, n, LANES):
            source = x + (row * x_row + i * x_step)
            if LANES > 1:
                read_ahead(source, LANES, x_step)
            items = load(source, LANES, n - i, x_step)
            if STREAMS:
                if left:
                    store(target, held, left, out_step, True)
            held, carry = advance(out, items, carry, neutral, COMBINE, EXCLUSIVE)
            target, left = out + (row * out_row + i * out_step), n - i
            if not STREAMS:
                store(target, held, left, out_step)
    if STREAMS:
        store(target, held, left, out_step, True)


scan_rows = helper(rows)


def across(
    task: int, out: Any, out_row: int, out_step: int, x: Any, x_row: int, x_step: int, n: int,
    neutral: Any, start: Any, total: int, chunk: int, COMBINE: Any, EXCLUSIVE: bool, LANES: int,
) -> None:  # fmt: skip
    """Scan short rows, with a row to each lane."""
    stop = min(total, (task + 1) * chunk)
    for row in range(task * chunk, stop, LANES):
        before, target, source = spread(start, LANES), out + row * out_row, x + row * x_row
        for i in range(n):
            items = load(source + i * x_step, LANES, stop - row, x_row)
            after = apply(COMBINE, before, cast(items, before))
            store(target + i * out_step, before if EXCLUSIVE else after, stop - row, out_row)
            before = after


def chained(
    task: int, out: Any, out_row: int, out_step: int, x: Any, x_row: int, x_step: int, n: int,
    neutral: Any, start: Any, links: Any, link: int, COMBINE: Any, EXCLUSIVE: bool, LANES: int,
    WIDE: int, STREAMS: bool,
) -> None:  # fmt: skip
    """Total a link, pass the running total on, then scan the link. Tasks start in order."""
    row, number = divmod(task, (n + link - 1) // link)
    length = min(link, n - number * link)
    out += row * out_row + number * link * out_step
    x += row * x_row + number * link * x_step
    own = spread(neutral, WIDE)
    for i in range(0, length, WIDE):
        read_ahead(x + i * x_step, WIDE, x_step)
        items = cast(load(x + i * x_step, WIDE, length - i, x_step), own)
        own = apply(COMBINE, own, where(first(length - i, WIDE), items, neutral))
    before, mine = start, links + 8 * task
    if number:
        wait_for(mine + -8, 1)
        before = load(retyped(mine + -7, neutral), 1)
    store(
        retyped(mine + 1, neutral), apply(COMBINE, before, last(running(COMBINE, own, neutral))), 1
    )
    atomic_store(mine, 1)
    scan_rows(
        0, out, 0, out_step, x, 0, x_step, length, neutral, before, 1, 1, COMBINE, EXCLUSIVE, LANES,
        STREAMS,
    )  # fmt: skip


def columns(
    task: int, out: Any, out_strides: Any, x: Any, x_strides: Any, x_step: int, n: int, inner: int,
    width: int, depth: int, ahead: int, neutral: Any, start: Any, links: Any, link: int,
    link_words: int, total: int, chunk: int, COMBINE: Any, EXCLUSIVE: bool, WIDEST: int,
    LANES: int, STREAMS: bool,
) -> None:  # fmt: skip
    """Scan strips of columns, keeping a row of running totals. Tall ones are chained, like rows."""
    totals = stack(neutral, WIDEST)
    for piece in range(task * chunk, min(total, (task + 1) * chunk)):
        strip, part = (piece, 0) if links is None else divmod(piece, (n + link - 1) // link)
        plane, number = (
            (strip, 0) if inner <= width else divmod(strip, (inner + width - 1) // width)
        )
        length, height = min(width, inner - number * width), min(link, n - part * link)
        target = out + (plane * out_strides[0] + part * link * out_strides[1] + number * width)
        source = x + (plane * x_strides[0] + part * link * x_strides[1] + number * width * x_step)
        for i in range(0, length, LANES):
            store(totals + i, spread(start, LANES))
        if links is not None:
            mine = links + link_words * piece
            passed_on = retyped(mine + 8, neutral)
            for i in range(0, length, LANES):
                own = spread(neutral, LANES)
                for row in range(height):
                    at = source + (row * x_strides[1] + i * x_step)
                    own = apply(COMBINE, own, cast(load(at, LANES, length - i, x_step), own))
                store(passed_on + i, own)
            if part:
                wait_for(mine + -link_words, 1)
            for i in range(0, length, LANES):
                if part:
                    store(totals + i, load(retyped(mine + (8 - link_words), neutral) + i, LANES))
                so_far = apply(COMBINE, load(totals + i, LANES), load(passed_on + i, LANES))
                store(passed_on + i, so_far)
            atomic_store(mine, 1)
        top = 0
        while top < height:
            for i in range(0, length, LANES):
                before = load(totals + i, LANES)
                for row in range(top, min(height, top + depth)):
                    at = source + (row * x_strides[1] + i * x_step)
                    prefetch(at + ahead)
                    after = apply(
                        COMBINE, before, cast(load(at, LANES, length - i, x_step), before)
                    )
                    result = before if EXCLUSIVE else after
                    store(target + (row * out_strides[1] + i), result, length - i, 1, STREAMS)
                    before = after
                store(totals + i, before)
            top += depth
