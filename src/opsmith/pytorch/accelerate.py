"""Has unchanged PyTorch code run opsmith's kernels, by taking over ATen operators."""

import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, Self

import torch

from opsmith.core.errors import MissingBinary
from opsmith.pytorch import gate, internals
from opsmith.pytorch.aten import NEVER, TAKEOVERS, Takeover

KEYS = ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",)
NAMES = tuple(dict.fromkeys(takeover.name.removesuffix("_") for takeover in TAKEOVERS))
GRACE_SECONDS = 60


class Override:
    """One overload on one kind of device. It is in place while any report wants it."""

    def __init__(self, takeover: Takeover, key: str) -> None:
        self.takeover, self.key = takeover, key
        self.gate = gate.Gate(takeover, key)
        self.reports: list[Report] = []
        self.library: torch.library.Library | None = None
        self.retired: deque[tuple[float, Any]] = deque()  # kernels, and until when to keep them
        self.least = takeover.least[key]
        self.ours = self.theirs = 0  # calls that reached Python, ever

    def update(self) -> None:
        is_forced = any(report.always for report in self.reports)
        self.least = 0 if is_forced else self.takeover.least[self.key]
        if self.reports and self.least < NEVER:
            self.gate.state[gate.LEAST] = self.least
            self.library = self.library or self.install()
        elif self.library:
            self.retire()
            internals.unregister(self.library)
            self.library = None

    def retire(self) -> None:
        """Keep the kernel alive, as another thread may be inside it, waiting for the GIL."""
        now = time.monotonic()
        while self.retired and self.retired[0][0] < now:
            self.retired.popleft()
        kernel = internals.current_kernel(self.takeover.overload, self.key)
        self.retired.append((now + GRACE_SECONDS, kernel))

    def install(self) -> torch.library.Library:
        takeover, has_gate = self.takeover, gate.IS_SUPPORTED and self.gate.address
        original = internals.current_kernel(takeover.overload, self.key)
        decline: Callable[..., Any] | None = None  # a way back that spares like calls this trip

        def kernel(*args: Any, **kwargs: Any) -> Any:
            is_large = decline or takeover.work(*takeover.sizes(args)) >= self.least
            try:
                result = self.attempt(args, kwargs) if is_large else None
            except (ImportError, IndexError, MemoryError, MissingBinary, TypeError, ValueError):
                pass
            else:
                if result is not None:
                    self.ours += 1
                    return result
                if decline:
                    return decline(*args, **kwargs)
            self.theirs += 1
            return original(*args, **kwargs)

        internals.hide_from_dynamo(kernel)
        library = torch.library.Library("aten", "IMPL")
        with (
            warnings.catch_warnings(),
            self.gate.before_new_kernel() if has_gate else nullcontext(),
        ):
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            library.impl(takeover.overload, kernel, self.key, allow_override=True)
        if has_gate:
            decline = internals.current_kernel(takeover.overload, self.key, "Undefined")
        return library

    def attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """opsmith's result, or None. Autograd has seen the call already, and must not again."""
        suits = self.takeover.suits
        if self.least and suits and not suits(*args):
            return None
        modes = internals.swap_gradient_modes(False, False)
        try:
            return self.takeover.run(*args, **kwargs)
        finally:
            internals.swap_gradient_modes(*modes)


OVERRIDES = [Override(takeover, key) for takeover in TAKEOVERS for key in KEYS]
changing = threading.Lock()


class Report:
    """What ran where since `accelerate` was called. As a context manager, it undoes on exit."""

    def __init__(self, names: set[str], always: bool) -> None:
        self.always = always
        self.overrides = [o for o in OVERRIDES if o.takeover.name.removesuffix("_") in names]
        self.start = self.counters()
        self.end: list[tuple[int, int]] | None = None
        with changing:
            for override in self.overrides:
                override.reports.append(self)
                override.update()

    def counters(self) -> list[tuple[int, int]]:
        return [(o.ours, o.theirs + o.gate.state[gate.PASSED_ON]) for o in self.overrides]

    def undo(self) -> None:
        """Give the operators back to PyTorch, except those that another report still holds."""
        with changing:
            if self.end is None:
                self.end = self.counters()
                for override in self.overrides:
                    override.reports.remove(self)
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
        calls: dict[str, int] = {}
        for (name, _), (ours, _) in self.rows().items():
            if ours:
                calls[name] = calls.get(name, 0) + ours
        return calls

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
