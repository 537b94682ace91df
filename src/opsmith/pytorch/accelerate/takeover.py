"""What is known of an ATen overload that opsmith can run: how, and from which size."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opsmith.pytorch import internals

# About how many items a call moves, from the sizes of the arguments that it names. It is also run
# on stand-ins to make native code, so it must not branch.
Work = Callable[..., int]

NEVER = math.inf


class Takeover:
    """opsmith is faster from `cpu` and `cuda` items of `work`, on the calls that it `suits`."""

    def __init__(
        self,
        overload: str,
        run: Callable[..., Any],
        cpu: float,
        cuda: float,
        work: Work = lambda self: self,
        suits: Callable[..., bool] | None = None,
    ) -> None:
        self.overload, self.run, self.work, self.suits = overload, run, work, suits
        self.least = {"CPU": cpu, "CUDA": cuda}
        self.name = overload.partition(".")[0]
        self.operator = self.name.removesuffix("_")  # which also covers its in-place form
        parameters = internals.parameters(overload)
        names = [parameter.name for parameter in parameters]
        self.types = ["axis" if p.name == "dim" else str(p.type) for p in parameters]
        self.places = [names.index(name) for name in inspect.signature(work).parameters]

    def sizes(self, args: Sequence[Any]) -> Iterator[int]:
        """A tensor's items, an axis's length, a list's product or a number; at least 1."""
        for place in self.places:
            kind, size = self.types[place], args[place]
            if kind == "Tensor":
                size = size.numel()
            elif kind == "axis":
                size = args[0].shape[size] if -args[0].ndim <= size < args[0].ndim else 1
            elif kind == "List[int]":
                size = math.prod(size)
            yield max(size, 1)
