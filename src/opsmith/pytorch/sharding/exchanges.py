"""Work across a sharded axis that needs less than the whole operand from other processes."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.distributed.tensor import Partial, Replicate

from opsmith.pytorch.autograd import is_wanted
from opsmith.pytorch.functions import Rules, counting, ops, widened
from opsmith.pytorch.gradients import per_member

if TYPE_CHECKING:
    from opsmith.pytorch.sharding import Sharded


ACROSS = Rules()


@ACROSS.of("cumsum", "cumprod")
def with_carries(sharded: "Sharded", local: dict[str, Any], crossed: list[int]) -> Any:
    """Scan each shard, exchange the shards' totals, and combine in those that came before."""
    scan, (dim,), axis, reverse = sharded.function.call, crossed, local["axis"], local["reverse"]
    dtype, x = local["x"].dtype, widened(local["x"])
    if not dtype.is_signed:  # PyTorch cannot add most of these, and the bits come out the same
        x = x.view(getattr(torch, str(dtype).removeprefix("torch.u")))
    is_sum = scan is ops.cumsum
    combine = torch.add if is_sum else ops.times_or_zero if x.is_floating_point() else torch.mul
    running = scan(**local | {"x": x})
    if x.shape[axis]:
        total = running.narrow(axis, 0 if reverse else -1, 1)
        if local["exclusive"]:
            total = combine(total, x.narrow(axis, 0 if reverse else -1, 1))
    else:
        total = (torch.sum if is_sum else torch.prod)(x, axis, keepdim=True, dtype=x.dtype)
    carries = scan(sharded.exchanged(total, dim, Partial()), 0, True, reverse)
    return combine(running, carries[sharded.mesh.get_local_rank(dim)]).to(dtype)


@ACROSS.of("top_k")
def from_candidates(sharded: "Sharded", local: dict[str, Any], crossed: list[int]) -> Any:
    """Each shard offers its own best. In the order of the shards, ties still go to the lower."""
    (dim,), x, k = crossed, local["x"], local["k"]
    axis, count = local["dim"] % x.ndim, sharded.mesh.size(dim)
    length = sharded.tensors["x"].shape[axis]
    chunk = -(-length // count)
    # Only the last shards are short, so their padding ends up behind all the candidates.
    offered = [min(k, chunk, max(0, length - rank * chunk)) for rank in range(count)]
    rank = sharded.mesh.get_local_rank(dim)
    values, indices = ops.top_k(x, offered[rank], True, axis, local["largest"])

    def candidates(own: Tensor) -> Tensor:
        padding = [0, 0] * (x.ndim - 1 - axis) + [0, offered[0] - offered[rank]]
        stacked = sharded.exchanged(torch.nn.functional.pad(own, padding), dim, Replicate())
        return stacked.movedim(0, axis).flatten(axis, axis + 1).narrow(axis, 0, sum(offered))

    best, places = ops.top_k(**local | {"x": candidates(values)})
    return best, ops.gather_d(candidates(indices + rank * chunk), axis, places)


@ACROSS.of("unsorted_segment_prod", "unsorted_segment_max", "unsorted_segment_min")
def from_partials(sharded: "Sharded", local: dict[str, Any], crossed: list[int]) -> Any:
    """These are combined at once: a `Partial` would lose NaN, -inf and the gradient of ties."""
    reduce, x, ids, count = sharded.function.call, *local.values()

    def from_all(partial: Tensor) -> Tensor:
        for dim in crossed:
            partial = sharded.exchanged(partial, dim, Replicate())
        return partial

    is_present = ops.unsorted_segment_max(torch.ones_like(ids, dtype=torch.uint8), ids, count) > 0
    places = from_all(ops.select(is_present, counting([count], 0, x), -1))
    if reduce is ops.unsorted_segment_prod:
        return reduce(from_all(reduce(widened(x), ids, count)), places, count).to(x.dtype)
    best = reduce(from_all(reduce(x.detach(), ids, count)), places, count)
    if not is_wanted([x]):
        return best
    ties = ops.segment_ties(x.detach(), per_member(best, ids))
    tied = from_all(ops.unsorted_segment_sum(ties, ids, count)).sum(list(range(len(crossed))))
    mean = ops.unsorted_segment_sum(x * ties, ids, count) / tied.clamp(min=1)
    return WithGradientOf.apply(mean, best)  # type: ignore[no-untyped-call]


class WithGradientOf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, model: Tensor, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return dy, None
