"""Times ATen operators with and without `opsmith.accelerate`, from tiny calls to large ones."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import opsmith
from opsmith.bench.libraries import Call, Library
from opsmith.bench.report import aligned, figure
from opsmith.bench.timing import ROUNDS, Stopwatch

SIZES = {
    "cpu": [2**4, *(2**n for n in range(12, 24, 2))],
    "cuda": [2**4, *(2**n for n in range(16, 28, 2))],
}
MODES: dict[str, Callable[[], Any]] = {
    "PyTorch": contextlib.nullcontext,
    "accelerate": lambda: opsmith.accelerate(),
    "always": lambda: opsmith.accelerate(always=True),
}


class Inputs:
    """A float32 matrix of `size` items in rows of 256 or fewer, and what goes with it."""

    def __init__(self, size: int, device: str) -> None:
        torch.manual_seed(0)
        columns = min(256, math.isqrt(size))
        self.x, self.other = (torch.rand(size // columns, columns, device=device) for _ in range(2))
        self.mask, self.factors, self.vector = self.x > 0.5, self.x.round() * 2 - 1, self.x.view(-1)
        self.rows = torch.randint(len(self.x), [len(self.x)], device=device)
        self.ids = self.rows // 4
        self.expanded = self.ids[:, None].expand_as(self.x)
        self.columns = torch.randint(columns, self.x.shape, device=device)
        self.places = torch.randint(size // 4, [size], device=device)
        self.table, self.bins = self.other[: len(self.x) // 4], self.other.view(-1)[: size // 4]


aten = torch.ops.aten
CASES: dict[str, Callable[[Inputs], Any]] = {
    "topk rows": lambda i: i.x.topk(4),
    "topk vector": lambda i: i.vector.topk(16),
    "cumsum rows": lambda i: i.x.cumsum(1),
    "cumsum columns": lambda i: i.x.cumsum(0),
    "cumsum vector": lambda i: i.vector.cumsum(0),
    "cumprod rows": lambda i: i.factors.cumprod(1),
    "masked_fill": lambda i: i.x.masked_fill(i.mask, 0),
    "masked_fill_": lambda i: i.other.masked_fill_(i.mask, 0),
    "where": lambda i: torch.where(i.mask, i.x, i.other),
    "logit": lambda i: i.x.logit(1e-6),
    "logit_backward": lambda i: aten.logit_backward.default(i.other, i.x, 1e-6),
    "softshrink": lambda i: torch.nn.functional.softshrink(i.x),
    "flip": lambda i: i.x.flip(1),
    "repeat": lambda i: i.table.repeat(2, 2),
    "gather": lambda i: i.x.gather(1, i.columns),
    "gather expanded": lambda i: i.x.gather(0, i.expanded),
    "index_select rows": lambda i: i.x.index_select(0, i.rows),
    "index_select vector": lambda i: i.vector.index_select(0, i.places),
    "index_add rows": lambda i: i.table.index_add(0, i.ids, i.x),
    "index_add_ rows": lambda i: i.table.index_add_(0, i.ids, i.x),
    "index_add_ vector": lambda i: i.bins.index_add_(0, i.places, i.vector),
    "scatter_add expanded": lambda i: i.table.scatter_add(0, i.expanded, i.x),
    "scatter_add items": lambda i: i.other.scatter_add(1, i.columns, i.x),
    "scatter_reduce expanded": lambda i: i.table.scatter_reduce(0, i.expanded, i.x, "amax"),
    "scatter_reduce vector": lambda i: i.bins.scatter_reduce(0, i.places, i.vector, "amax"),
    "embedding_dense_backward": lambda i: aten.embedding_dense_backward.default(
        i.x, i.rows, len(i.x), -1, False
    ),
}


@dataclass(frozen=True)
class Row:
    case: str
    items: int
    is_taken: bool  # whether `accelerate()` gave the call to opsmith
    times_us: dict[str, float]  # by mode; the fastest tenth, since the differences are small


def timed(call: Call, device: str, seconds: float) -> dict[str, float]:
    watches = {mode: Stopwatch(call, Library(device).wait, device, seconds) for mode in MODES}
    for step in (lambda _: call(), Stopwatch.warm_up, *[Stopwatch.run_round] * ROUNDS):
        for mode, watch in watches.items():
            with MODES[mode]():
                step(watch)
    return {mode: watch.timing().p10 for mode, watch in watches.items()}


def measure(names: Sequence[str], device: str, seconds: float) -> Iterator[Row]:
    for size in SIZES[device]:
        inputs = Inputs(size, device)
        for name in names:
            call = functools.partial(CASES[name], inputs)
            with opsmith.accelerate() as report:
                call()
            yield Row(name, size, bool(report.calls), timed(call, device, seconds))


def report(rows: Sequence[Row]) -> str:
    def cell(row: Row) -> str:
        return figure(row.times_us["PyTorch"] / row.times_us["always"]) + " *"[row.is_taken]

    tiny = [row for row in rows if row.items == rows[0].items]
    extra = (row.times_us["accelerate"] - row.times_us["PyTorch"] for row in tiny)
    columns = [["case", *(row.case for row in tiny)], ["extra µs", *(f"{t:.1f}" for t in extra)]]
    for size in dict.fromkeys(row.items for row in rows[len(tiny) :]):
        columns.append([f"2^{size.bit_length() - 1} ", *(cell(r) for r in rows if r.items == size)])
    legend = [
        "extra: what accelerate() adds to a tiny call that it passes on to PyTorch.",
        "By items: how many times faster opsmith's kernel is. *: accelerate() takes the call.",
    ]
    return "\n".join([*legend, "", *aligned(columns, 2)])
