"""A linear recurrence down the lines of (outer, n, inner), with a line to each lane."""

from typing import Any

from opsmith.backends.cpu.memory import load, store
from opsmith.backends.cpu.vectors import apply, cast, spread


def strips(
    task: int, out: Any, factors: Any, terms: Any, n: int, inner: int, zero: Any, total: int,
    chunk: int, TIMES: Any, LANES: int,
) -> None:  # fmt: skip
    for strip in range(task * chunk, min(total, (task + 1) * chunk)):
        plane, number = divmod(strip, (inner + LANES - 1) // LANES)
        column = number * LANES
        count = inner - column
        target = out[0] + (plane * out[1] + column * out[3])
        factor = factors[0] + (plane * factors[1] + column * factors[3])
        term = terms[0] + (plane * terms[1] + column * terms[3])
        carry = spread(zero, LANES)
        for i in range(n):
            value = carry + cast(load(term + i * terms[2], LANES, count, terms[3]), zero)
            store(target + i * out[2], value, count, out[3])
            if i + 1 < n:
                gain = cast(load(factor + i * factors[2], LANES, count, factors[3]), zero)
                carry = apply(TIMES, gain, value)
