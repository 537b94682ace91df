"""The functions that this layer is written with, and the index arithmetic that its rules share."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import Tensor

from opsmith.ops import copies, creation, derivatives, elementwise, gathers, ranks, scans, scatters
from opsmith.ops.declaration import Declaration
from opsmith.runtime.eager import function

F = TypeVar("F")

BUILT_IN = {
    name: value
    for module in (copies, creation, derivatives, elementwise, gathers, ranks, scans, scatters)
    for name, value in vars(module).items()
    if isinstance(value, Declaration)
}
ops = SimpleNamespace(**{name: function(declaration) for name, declaration in BUILT_IN.items()})

SEGMENTS = tuple(name for name in BUILT_IN if name.startswith("unsorted_segment"))
IN_PLACE = tuple(name for name, declaration in BUILT_IN.items() if declaration.mutated)
OUTSIDE = 2**62  # an index that no axis has


class Rules(dict[Declaration[Any], Any]):
    """Rules for built-in operators. They are keyed by declaration, as users may reuse names."""

    def of(self, *names: str) -> Callable[[F], F]:
        def add(rule: F) -> F:
            self.update({BUILT_IN[name]: rule for name in names})
            return rule

        return add


def counting(shape: Sequence[int], axis: int, like: Tensor) -> Tensor:
    """The positions along one axis of `shape`, ready to broadcast over the others."""
    positions = torch.arange(shape[axis], device=like.device)
    return positions.view(shape[axis], *[1] * (len(shape) - axis - 1))


def signed(indices: Tensor) -> Tensor:
    """As int64. An index too large for that stays out of range, and does not turn negative."""
    wide = indices.long()
    return wide.where(wide >= 0, OUTSIDE) if indices.dtype == torch.uint64 else wide


def widened(x: Tensor) -> Tensor:
    """In the dtype that arithmetic on it runs in."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def with_trailing(x: Tensor, rank: int) -> Tensor:
    """With axes of length 1 appended, up to `rank`."""
    return x.reshape(*x.shape, *[1] * (rank - x.ndim)) if x.ndim < rank else x
