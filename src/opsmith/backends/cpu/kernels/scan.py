"""Scans along rows, along a chain of links of one row, and down columns."""

from typing import Any

from opsmith.backends.cpu.blocks import traced
from opsmith.backends.cpu.kernels.runner import wait_for
from opsmith.backends.cpu.memory import first, load, retyped, stack, store
from opsmith.backends.cpu.threads import atomic_store
from opsmith.backends.cpu.vectors import apply, cast, last, running, shifted, spread, where


@traced
def advance(
    out: Any, out_step: Any, x: Any, x_step: Any, count: Any, carry: Any, neutral: Any,
    combine: Any, exclusive: bool,
) -> Any:  # fmt: skip
    """Scan one vector and give the next carry."""
    totals = running(combine, cast(load(x, carry.lanes, count, x_step), carry), neutral)
    own = shifted(totals, neutral) if exclusive else totals
    store(out, apply(combine, carry, own), count, out_step)
    return apply(combine, carry, last(totals))


def rows(
    task: int, out: Any, out_row: int, out_step: int, x: Any, x_row: int, x_step: int, n: int,
    neutral: Any, start: Any, total: int, chunk: int, COMBINE: Any, EXCLUSIVE: bool, LANES: int,
) -> None:  # fmt: skip
    for row in range(task * chunk, min(total, (task + 1) * chunk)):
        carry = spread(start, LANES)
        for i in range(0, n, LANES):
            target, source = out + (row * out_row + i * out_step), x + (row * x_row + i * x_step)
            carry = advance(
                target, out_step, source, x_step, n - i, carry, neutral, COMBINE, EXCLUSIVE
            )


def chained(
    task: int, out: Any, out_row: int, out_step: int, x: Any, x_row: int, x_step: int, n: int,
    neutral: Any, start: Any, links: Any, link: int, COMBINE: Any, EXCLUSIVE: bool, LANES: int,
    WIDE: int,
) -> None:  # fmt: skip
    """Total a link, pass the running total on, then scan the link. Tasks start in order."""
    row, number = divmod(task, (n + link - 1) // link)
    length = min(link, n - number * link)
    out += row * out_row + number * link * out_step
    x += row * x_row + number * link * x_step
    own = spread(neutral, WIDE)
    for i in range(0, length, WIDE):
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
    carry = spread(before, LANES)
    for i in range(0, length, LANES):
        target, source = out + i * out_step, x + i * x_step
        carry = advance(
            target, out_step, source, x_step, length - i, carry, neutral, COMBINE, EXCLUSIVE
        )


def columns(
    task: int, out: Any, out_strides: Any, x: Any, x_strides: Any, x_step: int, n: int, inner: int,
    width: int, neutral: Any, start: Any, total: int, chunk: int, COMBINE: Any, EXCLUSIVE: bool,
    WIDEST: int, LANES: int,
) -> None:  # fmt: skip
    """Scan strips of columns, keeping a row of running totals."""
    totals = stack(neutral, WIDEST)
    for strip in range(task * chunk, min(total, (task + 1) * chunk)):
        plane, number = divmod(strip, (inner + width - 1) // width)
        length = min(width, inner - number * width)
        target = out + (plane * out_strides[0] + number * width)
        source = x + (plane * x_strides[0] + number * width * x_step)
        for i in range(0, length, LANES):
            store(totals + i, spread(start, LANES))
        for _ in range(n):
            for i in range(0, length, LANES):
                before = load(totals + i, LANES)
                items = load(source + i * x_step, LANES, length - i, x_step)
                after = apply(COMBINE, before, cast(items, before))
                store(totals + i, after)
                store(target + i, before if EXCLUSIVE else after, length - i)
            target, source = target + out_strides[1], source + x_strides[1]
