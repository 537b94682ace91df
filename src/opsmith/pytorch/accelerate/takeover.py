"""What is known of an ATen overload that opsmith can run: how, and from which size."""

import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from opsmith.pytorch import internals

Run = Callable[..., Any]
# About how many items a call moves, from the sizes of the arguments that it names. It is also run
# on stand-ins to make native code, so it must not branch.
Work = Callable[..., int]

NEVER = math.inf


@dataclass(frozen=True)
class Takeover:
    overload: str
    run: Run
    work: Work
    least: dict[str, float]  # by dispatch key, the work from which opsmith is faster
    suits: Callable[..., bool] | None  # if it is faster only on some of those calls, which

    @property
    def name(self) -> str:
        return self.overload.partition(".")[0]

    @property
    def operator(self) -> str:
        """The name that also covers its in-place form."""
        return self.name.removesuffix("_")

    @functools.cached_property
    def parameters(self) -> list[Any]:
        return internals.parameters(self.overload)

    @functools.cached_property
    def types(self) -> list[str]:
        return ["axis" if p.name == "dim" else str(p.type) for p in self.parameters]

    @functools.cached_property
    def places(self) -> list[int]:
        """Of the arguments that `work` names."""
        names = [parameter.name for parameter in self.parameters]
        return [names.index(name) for name in inspect.signature(self.work).parameters]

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
