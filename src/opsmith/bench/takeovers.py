"""Times ATen operators with and without `opsmith.accelerate`, from tiny calls to large ones."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import opsmith
from opsmith.bench.libraries import Library
from opsmith.bench.report import figure
from opsmith.bench.timing import STEPS, Stopwatch

TINY = 16
SIZES = {"cpu": [2**n for n in range(12, 24, 2)], "cuda": [2**n for n in range(18, 28, 2)]}
LEGEND = """\
extra: the µs that accelerate() adds to a tiny call, which it passes on to PyTorch.
By items: how many times faster opsmith's kernel is. *: accelerate() takes the call.
"""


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
    "cumsum columns": lambda i: i.vector.view(i.x.shape[1], -1).cumsum(0),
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
    """One case. Times are µs, the fastest tenth's, since the differences can be small."""

    case: str
    extra_us: float
    # These are by the number of items.
    pytorch_us: dict[int, float]
    opsmith_us: dict[int, float]
    is_taken: dict[int, bool]

    def __str__(self) -> str:
        cells = (
            figure(self.pytorch_us[size] / self.opsmith_us[size]) + " *"[is_taken]
            for size, is_taken in self.is_taken.items()
        )
        return line(self.case, f"{self.extra_us:.1f}", *cells)


def line(name: str, *cells: str) -> str:
    return name.ljust(max(map(len, CASES))) + "".join(cell.rjust(7) for cell in cells)


def heading(device: str) -> str:
    return LEGEND + "\n" + line("case", "extra", *(f"2^{math.log2(n):.0f} " for n in SIZES[device]))


def measure(names: Sequence[str], device: str, seconds: float) -> Iterator[Row]:
    inputs = {size: Inputs(size, device) for size in (TINY, *SIZES[device])}

    def race(name: str, size: int, scope: Callable[[], Any]) -> tuple[float, float]:
        call = functools.partial(CASES[name], inputs[size])
        scopes: list[Callable[[], Any]] = [contextlib.nullcontext, scope]
        watches = [Stopwatch(Library(device), call, seconds) for _ in scopes]
        for step in (lambda _: call(), *STEPS):
            for own, watch in zip(scopes, watches, strict=True):
                with own():
                    step(watch)
        return watches[0].timing().p10, watches[1].timing().p10

    for name in names:
        # All operators are taken over here, since one of PyTorch's may call another.
        without, within = race(name, TINY, opsmith.accelerate)
        row, operator = Row(name, within - without, {}, {}, {}), name.split()[0]
        for size in SIZES[device]:
            forced = functools.partial(opsmith.accelerate, operator, always=True)
            row.pytorch_us[size], row.opsmith_us[size] = race(name, size, forced)
            with opsmith.accelerate(operator) as report:
                CASES[name](inputs[size])
            row.is_taken[size] = bool(report.calls)
        yield row
