"""Puts one ATen overload's kernel in place, and takes it away again."""

import time
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

from opsmith.core.errors import MissingBinary
from opsmith.pytorch import internals
from opsmith.pytorch.accelerate import gate
from opsmith.pytorch.accelerate.takeover import NEVER, Takeover
from opsmith.runtime.eager import planning

GRACE_SECONDS = 60
# What opsmith raises for a call that it cannot run now, although it might run the next one like it.
REFUSALS = (
    *(ImportError, MissingBinary, MemoryError, torch.OutOfMemoryError),
    *(IndexError, TypeError, ValueError),
)


class Override:
    """One overload on one kind of device. It is in place while any report wants it."""

    def __init__(self, takeover: Takeover, key: str) -> None:
        self.takeover, self.key = takeover, key
        self.gate = gate.Gate(takeover, key)
        self.reports: dict[object, bool] = {}  # with whether each wants every call taken
        self.library: torch.library.Library | None = None
        self.original: Callable[..., Any]  # the kernel that this one hides
        self.decline: Callable[..., Any] | None = None  # a way to it that like calls then skip
        self.retired: deque[tuple[float, Any]] = deque()  # kernels, and until when to keep them
        self.least = takeover.least[key]
        self.ours = self.theirs = 0  # of the calls that reached Python

    def counts(self) -> tuple[int, int]:
        """The calls that opsmith has ever run, and those that it has passed on."""
        return self.ours, self.theirs + self.gate.state[gate.PASSED_ON]

    def update(self) -> None:
        """Follow a change in `reports`."""
        self.least = 0 if any(self.reports.values()) else self.takeover.least[self.key]
        if self.reports and self.least < NEVER:
            self.gate.state[gate.LEAST] = self.least
            if not self.library:
                self.install()
        elif self.library:
            self.remove()

    def install(self) -> None:
        self.original = internals.current_kernel(self.takeover.overload, self.key)
        if not (gate.IS_SUPPORTED and self.gate.address):
            self.register()
        elif self.gate.stand_before(self.register):
            self.decline = internals.current_kernel(self.takeover.overload, self.key, "Undefined")

    def register(self) -> None:
        library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            library.impl(self.takeover.overload, self.kernel, self.key, allow_override=True)
        self.library = library

    def remove(self) -> None:
        """The kernel is kept alive, as another thread may be inside it, waiting for the GIL."""
        now = time.monotonic()
        while self.retired and self.retired[0][0] < now:
            self.retired.popleft()
        kernel = internals.current_kernel(self.takeover.overload, self.key)
        self.retired.append((now + GRACE_SECONDS, kernel))
        library, self.library, self.decline = self.library, None, None
        assert library
        internals.unregister(library)

    def kernel(self, *args: Any, **kwargs: Any) -> Any:
        takeover, way_back = self.takeover, self.original
        if self.decline or takeover.work(*takeover.sizes(args)) >= self.least:
            try:
                result = self.attempt(args, kwargs)
            except REFUSALS:
                pass
            else:
                if result is not None:
                    self.ours += 1
                    return result
                way_back = self.decline or way_back
        self.theirs += way_back is self.original  # the gate counts the others
        try:
            return way_back(*args, **kwargs)
        except RuntimeError as error:
            if not internals.is_about_a_removed_kernel(error):
                raise
        return self.instead_of(way_back)(*args, **kwargs)

    def instead_of(self, removed: Callable[..., Any]) -> Callable[..., Any]:
        """Another thread has ended the block, or another library has taken its kernel away."""
        with planning:
            if not self.library:
                return internals.current_kernel(self.takeover.overload, self.key)
            if removed is self.original:
                self.remove()
                self.install()
            return self.original

    def attempt(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """opsmith's result, or None. Autograd and `__torch_function__` have had their turn."""
        with internals.without_torch_functions():
            suits = self.takeover.suits
            if self.least and suits and not suits(*args):
                return None
            modes = internals.swap_gradient_modes(False, False)
            try:
                return self.takeover.run(*args, **kwargs)
            finally:
                internals.swap_gradient_modes(*modes)


internals.hide_from_dynamo(Override.kernel)
