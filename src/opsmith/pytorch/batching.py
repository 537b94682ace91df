"""`torch.vmap`: each rule makes one call for the whole batch.

A rule gets the function and its arguments. Those that it lists as batched have the batch as their
first axis, and so has what it returns.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opsmith.core.errors import named, naming
from opsmith.pytorch import results
from opsmith.pytorch.functions import IN_PLACE, OUTSIDE, SEGMENTS, Rules, counting, ops, signed
from opsmith.pytorch.slices import MASKS, plain_slice
from opsmith.runtime.eager import Function

RULES = Rules()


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
    result = RULES.get(declaration, elementwise)(Batch(function.call, size, arguments, set(dims)))
    if declaration.mutated:
        return None, None
    return result, (0, 0) if isinstance(result, tuple) else 0


def past_batch(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


def aligned(batch: Batch, name: str, rank: int) -> Any:
    """An operand that broadcasts against members of this `rank`."""
    x = batch.arguments[name]
    return x[:, *[None] * (rank - batch.rank(name))] if name in batch.batched else x


def elementwise(batch: Batch) -> Any:
    names = [name for name, value in batch.arguments.items() if isinstance(value, Tensor)]
    rank = max(map(batch.rank, names))
    return batch.changed(**{name: aligned(batch, name, rank) for name in names})


@RULES.of("logit_grad", "segment_ties", "recurrence", "cumsum", "cumprod", "top_k")
@RULES.of("gather_d", "gather_d_grad")
def along_an_axis(batch: Batch) -> Any:
    given = batch.arguments
    changes = {name: batch[name] for name in given if isinstance(given[name], Tensor)}
    changes |= {name: past_batch(given[name]) for name in ("axis", "dim") if name in given}
    return batch.changed(**changes)


@RULES.of("reverse")
def reverse(batch: Batch) -> Any:
    return batch.changed(axis=list(map(past_batch, batch.arguments["axis"])))


@RULES.of("one_hot")
def one_hot(batch: Batch) -> Any:
    given = batch.arguments
    axis = past_batch(given["axis"])
    if batch.batched == {"indices"}:
        return batch.changed(axis=axis)
    is_on = ops.one_hot(batch["indices"], given["depth"], True, False, axis)
    on, off = (aligned(batch, name, is_on.ndim - 1) for name in ("on_value", "off_value"))
    chosen = ops.select(is_on, on, off)
    return chosen.to(given["dtype"] or chosen.dtype)


@RULES.of("tile")
def tile(batch: Batch) -> Any:
    rank = max(batch.rank("x"), len(batch.arguments["multiples"]))
    return batch.changed(x=aligned(batch, "x", rank))


@RULES.of("slice")
def slice_(batch: Batch) -> Any:
    return batch.changed(
        offsets=[0, *batch.arguments["offsets"]], size=[-1, *batch.arguments["size"]]
    )


def with_whole_batch(batch: Batch, shape: Any) -> dict[str, Any]:
    """A strided slice of members of `shape`, with a first entry that takes them all."""
    plain = plain_slice(shape, batch.arguments)
    firsts = {"begin": 0, "end": batch.size, "strides": 1}
    lists = {name: [first, *plain[name]] for name, first in firsts.items()}
    return lists | {mask: plain[mask] << 1 for mask in MASKS}


@RULES.of("strided_slice", "strided_slice_v2")
def strided_slice(batch: Batch) -> Any:
    return ops.strided_slice(batch["x"], **with_whole_batch(batch, batch["x"].shape[1:]))


@RULES.of("strided_slice_grad")
def strided_slice_grad(batch: Batch) -> Any:
    return batch.changed(**with_whole_batch(batch, batch.arguments["shape"]))


@RULES.of("gather")
def gather(batch: Batch) -> Any:
    axis, leading = batch.arguments["axis"] % batch.rank("x"), batch.arguments["batch_dims"]
    leading += batch.rank("indices") if leading < 0 else 0
    if "x" not in batch.batched and not leading:  # a repeated table would get a gradient per member
        return batch.changed(batch_dims=0).movedim(axis, 0)
    return ops.gather(batch["x"], batch["indices"], axis + 1, leading + 1)


@RULES.of("gather_nd", "scatter_nd", "scatter_nd_add")
def by_coordinates(batch: Batch) -> Any:
    given = batch.arguments
    if "updates" not in given and "x" not in batch.batched:
        return batch.changed()
    points = signed(batch["indices"])
    members = counting(points.shape, 0, points).expand(*points.shape[:-1], 1)
    changes = {name: batch[name] for name in ("x", "updates") if name in given}
    return batch.changed(indices=torch.cat([members, points], -1), **changes)


@RULES.of(*IN_PLACE)
def in_place(batch: Batch) -> None:
    if "x" not in batch.batched:
        message = "x is not batched; to be changed in place by a batch it must be"
        raise named(batch.call.__name__, RuntimeError(message))
    if "indices" not in batch.batched:
        batch.changed(x=batch["x"].movedim(0, 1), v=batch["v"].movedim(0, 1))
        return
    # Members and rows may not form one axis in memory, so the rows are changed in a copy.
    x, indices = batch["x"], signed(batch["indices"])
    ids = numbered(indices.where(indices >= 0, indices + x.shape[1]), x.shape[1], OUTSIDE)
    rows = x.flatten(0, 1).clone()
    x.copy_(batch.call(rows, ids.flatten(), batch["v"].flatten(0, 1)).view(x.shape))


def numbered(ids: Tensor, count: int, negative: int) -> Tensor:
    """Each member's ids moved to a range of their own. Those too large stay out of range."""
    moved = ids + counting(ids.shape, 0, ids) * count
    return moved.where(ids < count, OUTSIDE).where(ids >= 0, negative)


@RULES.of(*SEGMENTS)
def segments(batch: Batch) -> Any:
    if "segment_ids" not in batch.batched:
        return batch.changed(x=batch["x"].movedim(0, batch.rank("segment_ids"))).movedim(1, 0)
    count = batch.arguments["num_segments"]
    ids = numbered(signed(batch["segment_ids"]), count, -1)
    return batch.call(batch["x"], ids, batch.size * count).unflatten(0, (batch.size, count))


@RULES.of("in_top_k")
def in_top_k(batch: Batch) -> Any:
    predictions, targets = batch["predictions"].flatten(0, 1), batch["targets"]
    return batch.changed(predictions=predictions, targets=targets.flatten()).view(targets.shape)
