"""Puts one ATen overload's kernel in place, and takes it away again."""

import time
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from opsmith.core.errors import MissingBinary
from opsmith.pytorch import internals
from opsmith.pytorch.accelerate import gate
from opsmith.pytorch.accelerate.takeover import NEVER, Takeover

GRACE_SECONDS = 60


class Override:
    """One overload on one kind of device. It is in place while any report wants it."""

    def __init__(self, takeover: Takeover, key: str) -> None:
        self.takeover, self.key = takeover, key
        self.gate = gate.Gate(takeover, key)
        self.reports: dict[object, bool] = {}  # with whether each wants every call taken
        self.library: torch.library.Library | None = None
        self.retired: deque[tuple[float, Any]] = deque()  # kernels, and until when to keep them
        self.least = takeover.least[key]
        self.ours = self.theirs = 0  # of the calls that reached Python

    def counts(self) -> tuple[int, int]:
        """The calls that opsmith has ever run, and those that it has passed on."""
        return self.ours, self.theirs + self.gate.state[gate.PASSED_ON]

    def hold(self, report: object, always: bool) -> None:
        self.reports[report] = always
        self.update()

    def release(self, report: object) -> None:
        del self.reports[report]
        self.update()

    def update(self) -> None:
        self.least = 0 if any(self.reports.values()) else self.takeover.least[self.key]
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
