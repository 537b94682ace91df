"""`torch.vmap`: each rule makes one call for the whole batch.

A rule gets the batch, and the call's arguments by name. The batched ones have the batch as their
first axis, and so has what it returns.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opsmith.core.errors import named, naming
from opsmith.pytorch import results, rules
from opsmith.pytorch.rules import Shape, counting, ops
from opsmith.runtime.eager import Function

RULES = rules.Rules()
OUTSIDE = 2**62  # an index that no axis has


@dataclass(frozen=True)
class Batch:
    call: Callable[..., Any]
    size: int
    arguments: dict[str, Any]
    batched: set[str]

    def __getitem__(self, name: str) -> Any:
        """An operand with the batch as its first axis, repeated if it had none."""
        x = self.arguments[name]
        return x if name in self.batched else x.expand(self.size, *x.shape)

    def rank(self, name: str) -> int:
        """The rank of one member of the batch."""
        return int(self.arguments[name].ndim - (name in self.batched))

    def aligned(self, name: str, rank: int) -> Any:
        """An operand that broadcasts against members of this `rank`."""
        x = self.arguments[name]
        return x[:, *[None] * (rank - self.rank(name))] if name in self.batched else x

    def changed(self, **changes: Any) -> Any:
        """Call with some arguments replaced. The `shape` of a result gains the batch by itself."""
        if "shape" in self.arguments:
            changes["shape"] = [self.size, *self.arguments["shape"]]
        return self.call(**self.arguments | changes)


def call(function: Function, arguments: dict[str, Any], dims: dict[str, int], size: int) -> Any:
    """The results and their batch axes."""
    declaration = function.declaration
    arguments |= {name: arguments[name].movedim(dim, 0) for name, dim in dims.items()}
    # One member's call is checked, so that rules meet only valid calls and errors have its shapes.
    with naming(declaration.name):
        results.lowered(declaration, arguments, batched=dims)
    batch = Batch(function.call, size, arguments, set(dims))
    result = RULES[declaration](batch, **arguments) if declaration in RULES else elementwise(batch)
    if declaration.mutated:
        return None, None
    return result, (0, 0) if isinstance(result, tuple) else 0


def elementwise(batch: Batch) -> Any:
    names = [name for name, value in batch.arguments.items() if isinstance(value, Tensor)]
    rank = max(map(batch.rank, names))
    return batch.call(**batch.arguments | {name: batch.aligned(name, rank) for name in names})


def past_batch(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


@RULES.of("logit_grad", "segment_ties", "recurrence", "cumsum", "cumprod", "top_k")
@RULES.of("gather_d", "gather_d_grad")
def along_an_axis(batch: Batch, **given: Any) -> Any:
    changes = {name: batch[name] for name in given if isinstance(given[name], Tensor)}
    changes |= {name: past_batch(given[name]) for name in ("axis", "dim") if name in given}
    return batch.changed(**changes)


@RULES.of("reverse")
def reverse(batch: Batch, x: Tensor, axis: Shape) -> Any:
    return ops.reverse(x, list(map(past_batch, axis)))


@RULES.of("one_hot")
def one_hot(batch: Batch, depth: int, axis: int, dtype: Any, **_: Any) -> Any:
    if batch.batched == {"indices"}:
        return batch.changed(axis=past_batch(axis))
    is_on = ops.one_hot(batch["indices"], depth, True, False, past_batch(axis))
    on, off = (batch.aligned(name, is_on.ndim - 1) for name in ("on_value", "off_value"))
    chosen = ops.select(is_on, on, off)
    return chosen.to(dtype or chosen.dtype)


@RULES.of("tile")
def tile(batch: Batch, x: Tensor, multiples: Shape) -> Any:
    return ops.tile(batch.aligned("x", max(x.ndim - 1, len(multiples))), multiples)


@RULES.of("slice")
def slice_(batch: Batch, x: Tensor, offsets: Shape, size: Shape) -> Any:
    return ops.slice(x, [0, *offsets], [-1, *size])


@RULES.of(*rules.STRIDED, "strided_slice_grad")
def strided_slice(batch: Batch, x: Any = None, **given: Any) -> Any:
    """A first entry takes all the members."""
    plain = rules.plain_slice(given["shape"] if x is None else x.shape[1:], given)
    firsts = {"begin": 0, "end": batch.size, "strides": 1}
    whole = {name: [first, *plain[name]] for name, first in firsts.items()}
    whole |= {mask: plain[mask] << 1 for mask in rules.MASKS}
    return batch.changed(**whole) if x is None else ops.strided_slice(x, **whole)


@RULES.of("gather")
def gather(batch: Batch, x: Tensor, indices: Tensor, axis: int, batch_dims: int) -> Any:
    axis %= batch.rank("x")
    leading = batch_dims + batch.rank("indices") if batch_dims < 0 else batch_dims
    if "x" not in batch.batched and not leading:  # a repeated table would get a gradient per member
        return ops.gather(x, indices, axis).movedim(axis, 0)
    return ops.gather(batch["x"], batch["indices"], axis + 1, leading + 1)


@RULES.of("gather_nd", "scatter_nd", "scatter_nd_add")
def by_coordinates(batch: Batch, **given: Any) -> Any:
    if "updates" not in given and "x" not in batch.batched:
        return batch.changed()
    points = signed(batch["indices"])
    members = counting(points.shape, 0, points).expand(*points.shape[:-1], 1)
    changes = {name: batch[name] for name in ("x", "updates") if name in given}
    return batch.changed(indices=torch.cat([members, points], -1), **changes)


@RULES.of(*rules.IN_PLACE)
def in_place(batch: Batch, x: Tensor, indices: Tensor, v: Tensor) -> None:
    if "x" not in batch.batched:
        message = "x is not batched; to be changed in place by a batch it must be"
        raise named(batch.call.__name__, RuntimeError(message))
    if "indices" not in batch.batched:
        batch.call(x.movedim(0, 1), indices, batch["v"].movedim(0, 1))
        return
    # Members and rows may not form one axis in memory, so the rows are changed in a copy.
    indices, rows = signed(indices), x.flatten(0, 1).clone()
    ids = numbered(indices.where(indices >= 0, indices + x.shape[1]), x.shape[1], OUTSIDE)
    x.copy_(batch.call(rows, ids.flatten(), batch["v"].flatten(0, 1)).view(x.shape))


@RULES.of(*rules.SEGMENTS)
def segments(batch: Batch, x: Tensor, segment_ids: Tensor, num_segments: int) -> Any:
    if "segment_ids" not in batch.batched:
        return batch.changed(x=x.movedim(0, segment_ids.ndim)).movedim(1, 0)
    ids, shape = numbered(signed(segment_ids), num_segments, -1), (batch.size, num_segments)
    return batch.call(batch["x"], ids, batch.size * num_segments).unflatten(0, shape)


@RULES.of("in_top_k")
def in_top_k(batch: Batch, k: int, **_: Any) -> Any:
    predictions, targets = batch["predictions"].flatten(0, 1), batch["targets"]
    return ops.in_top_k(predictions, targets.flatten(), k).view(targets.shape)


def signed(indices: Tensor) -> Tensor:
    """As int64. An index too large for that stays out of range, and does not turn negative."""
    wide = indices.long()
    return wide.where(wide >= 0, OUTSIDE) if indices.dtype == torch.uint64 else wide


def numbered(ids: Tensor, count: int, negative: int) -> Tensor:
    """Each member's ids moved to a range of their own. Those too large stay out of range."""
    moved = ids + counting(ids.shape, 0, ids) * count
    return moved.where(ids < count, OUTSIDE).where(ids >= 0, negative)
