"""What the rules for gradients, shapes, batches and shards share. Lengths may be symbols."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from opsmith.ops import copies, creation, derivatives, elementwise, gathers, ranks, scans, scatters
from opsmith.ops.declaration import Declaration
from opsmith.runtime.eager import function

Shape = Sequence[int]

BUILT_IN = {
    name: value
    for module in (copies, creation, derivatives, elementwise, gathers, ranks, scans, scatters)
    for name, value in vars(module).items()
    if isinstance(value, Declaration)
}
ops = SimpleNamespace(**{name: function(declaration) for name, declaration in BUILT_IN.items()})

SEGMENTS = tuple(name for name in BUILT_IN if name.startswith("unsorted_segment"))
IN_PLACE = tuple(name for name, declaration in BUILT_IN.items() if declaration.mutated)
STRIDED = ("strided_slice", "strided_slice_v2")
MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


class Rules(dict[Declaration[Any], Any]):
    """Rules for built-in operators. They are keyed by declaration, as users may reuse names."""

    def __init__(self, table: dict[Any, Any] | None = None) -> None:
        """Each key is a name, or a tuple of them."""
        for key, rule in (table or {}).items():
            names = key if isinstance(key, tuple) else [key]
            self.of(*names)(rule)

    def of(self, *names: str) -> Callable[[Any], Any]:
        def add(rule: Any) -> Any:
            self.update({BUILT_IN[name]: rule for name in names})
            return rule

        return add


def counting(shape: Shape, axis: int, like: Tensor) -> Tensor:
    """The positions along one axis of `shape`, ready to broadcast over the others."""
    positions = torch.arange(shape[axis], device=like.device)
    return positions.view(shape[axis], *[1] * (len(shape) - axis - 1))


def widened(x: Tensor) -> Tensor:
    """In the dtype that arithmetic on it runs in."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def with_trailing(x: Tensor, rank: int) -> Tensor:
    """With axes of length 1 appended, up to `rank`."""
    return x.reshape(*x.shape, *[1] * (rank - x.ndim)) if x.ndim < rank else x


def spliced(items: Sequence[Any], axis: int, *others: Any) -> list[Any]:
    """With `others` in the place of the item at `axis`."""
    axis %= len(items)
    return [*items[:axis], *others, *items[axis + 1 :]]


def tiling(shape: Shape, multiples: Shape) -> list[tuple[int, int]]:
    """For each axis of a `tile`, the number of copies and the length of one."""
    counts = [1] * (len(shape) - len(multiples)) + list(multiples)
    return list(zip(counts, [1] * (len(counts) - len(shape)) + list(shape), strict=True))


def plain_slice(shape: Shape, arguments: dict[str, Any]) -> dict[str, Any]:
    """The attributes of the `strided_slice` that equals a call of it or of `strided_slice_v2`."""
    begin, end, strides = arguments["begin"], arguments["end"], arguments["strides"]
    entries = list(zip(begin, end, strides or [1] * len(begin), strict=True))
    if (axes := arguments.get("axes")) is not None:
        named = {axis % len(shape): entry for axis, entry in zip(axes, entries, strict=True)}
        entries = [named.get(axis, (0, sum(shape), 1)) for axis in range(len(shape))]
    begin, end, strides = ([entry[part] for entry in entries] for part in range(3))
    return {"begin": begin, "end": end, "strides": strides} | {m: arguments[m] for m in MASKS}


def subscript(shape: Shape, arguments: dict[str, Any]) -> list[Any]:
    """A valid strided slice as a Python subscript, with an entry for every axis."""
    plain = plain_slice(shape, arguments)
    key: list[Any] = []
    for i, (begin, end, step) in enumerate(zip(*list(plain.values())[:3], strict=True)):
        no_begin, no_end, is_ellipsis, is_new, is_shrunk = (plain[m] >> i & 1 for m in MASKS)
        span = slice(None if no_begin else begin, None if no_end else end, step)
        key.append(... if is_ellipsis else None if is_new else begin if is_shrunk else span)
    place = next((i for i, entry in enumerate(key) if entry is ...), len(key))
    spare = len(shape) - sum(entry is not None and entry is not ... for entry in key)
    return [*key[:place], *[slice(None, None, 1)] * spare, *key[place + 1 :]]
