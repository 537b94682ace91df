"""Has unchanged PyTorch code run opsmith's kernels, by taking over ATen operators."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

import torch

from opsmith.pytorch import internals
from opsmith.pytorch.accelerate.aten import TAKEOVERS
from opsmith.pytorch.accelerate.override import Override
from opsmith.runtime.eager import planning

KEYS = ("CPU", "CUDA") if torch.version.cuda else ("CPU",)  # AMD's GPUs have that key too
NAMES = tuple(dict.fromkeys(takeover.operator for takeover in TAKEOVERS))
OVERRIDES = [Override(takeover, key) for takeover in TAKEOVERS for key in KEYS]


class Report:
    """What ran where since `accelerate` was called. As a context manager, it undoes on exit."""

    def __init__(self, names: set[str], always: bool) -> None:
        self.overrides = [o for o in OVERRIDES if o.takeover.operator in names]
        self.start = self.counters()
        self.end: list[tuple[int, int]] | None = None
        try:
            with planning:  # which a fork waits for
                for override in self.overrides:
                    override.reports[self] = always
                    override.update()
        except BaseException:  # such as Ctrl-C: the caller gets no report to undo
            self.undo()
            raise

    def counters(self) -> list[tuple[int, int]]:
        return [override.counts() for override in self.overrides]

    def undo(self) -> None:
        """Give the operators back to PyTorch, except those that another report still holds."""
        with planning:
            if self.end is None:
                self.end = self.counters()
                for override in self.overrides:
                    override.reports.pop(self, None)
                    override.update()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def rows(self) -> dict[tuple[str, str], list[int]]:
        """By operator and device, the calls that opsmith ran and those that it passed on."""
        rows: dict[tuple[str, str], list[int]] = {}
        ends = self.end or self.counters()
        for override, start, end in zip(self.overrides, self.start, ends, strict=True):
            if start != end:
                row = rows.setdefault((override.takeover.name, override.key.lower()), [0, 0])
                row[0] += end[0] - start[0]
                row[1] += end[1] - start[1]
        return rows

    @property
    def calls(self) -> dict[str, int]:
        """By ATen name, how many calls opsmith ran."""
        calls = Counter[str]()
        for (name, _), (ours, _) in self.rows().items():
            calls[name] += ours
        return dict(+calls)

    def __repr__(self) -> str:
        rows = [(*place, *counts) for place, counts in sorted(self.rows().items())]
        if not rows:
            return "opsmith.accelerate: no call has reached its operators"
        table = [("operator", "device", "opsmith", "PyTorch"), *rows]
        width = max(len(str(row[0])) for row in table)
        return "\n".join(f"{a:{width}}  {b:6}  {c:>8}  {d:>8}" for a, b, c, d in table)


def chosen(given: str | Iterable[Any], argument: str) -> set[str]:
    """Operators by any of their usual names: topk, aten::topk, torch.topk or aten.topk.default."""
    names = set()
    for item in [given] if isinstance(given, str) or callable(given) else given:
        words = str(getattr(item, "__name__", item)).replace("::", ".").split(".")
        name = next((word for word in words if word.removesuffix("_") in NAMES), None)
        if name is None:
            raise ValueError(
                f"opsmith.accelerate: {argument} holds {item!r}; it may name {', '.join(NAMES)}"
            )
        names.add(name.removesuffix("_"))
    return names


def accelerate(
    only: str | Iterable[Any] | None = None,
    exclude: str | Iterable[Any] | None = None,
    *,
    always: bool = False,
) -> Report:
    """Run PyTorch's matching operators with opsmith's kernels, in every thread, from now on.

    They keep PyTorch's meaning. A call that opsmith cannot run, or is too small to gain, goes to
    PyTorch's own kernel; `always=True` drops the test of size. `only` and `exclude` name ATen
    operators, such as "topk". Leaving a `with` block or calling the report's `undo()` ends it.

        with opsmith.accelerate() as report:
            model(batch)
        print(report)
    """
    names = set(NAMES) if only is None else chosen(only, "only")
    return Report(names - chosen(exclude or (), "exclude"), always)


internals.hide_from_dynamo(accelerate, Report.undo)
