"""Calls on DTensors. Each process works on its own shards, and exchanges as little as it can."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from opsmith.core.errors import naming
from opsmith.pytorch import results
from opsmith.pytorch.autograd import is_wanted
from opsmith.pytorch.gradients import per_member
from opsmith.pytorch.rules import Rules, counting, ops, widened
from opsmith.pytorch.sharding.labels import ALONG, LABELS, RESULT, Labels, alike
from opsmith.runtime.eager import Function

# Work across a sharded axis that needs less than the whole operand from other processes.
ACROSS = Rules()


class Sharded:
    """One call, with the placements that its operands are brought to."""

    def __init__(self, function: Function, arguments: dict[str, Any]) -> None:
        self.function, declaration = function, function.declaration
        given = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
        self.mesh = next(x.device_mesh for x in given.values() if isinstance(x, DTensor))
        with naming(declaration.name):
            views = results.lowered(declaration, arguments)
            self.shape = results.shape_of(declaration, arguments, views)
            self.tensors = {name: self.distributed(x, name) for name, x in given.items()}
        rule, facts = LABELS.get(declaration), arguments | {"shape": self.shape}
        self.labels: Labels = rule(**facts) if rule else alike(self.shape, given)
        # The label that each axis of the mesh splits, if any.
        self.split: list[Hashable] = []
        for dim in range(self.mesh.ndim):
            self.split.append(self.label_for(dim))

    def distributed(self, x: Tensor, name: str) -> DTensor:
        if not isinstance(x, DTensor):
            if name == self.function.declaration.mutated:
                raise TypeError(f"{name} is a plain tensor; beside a DTensor it must be one too")
            return DTensor.from_local(x, self.mesh, [Replicate()] * self.mesh.ndim)
        if x.device_mesh != self.mesh:
            raise ValueError(f"{name} is on {x.device_mesh}; it must be on {self.mesh}")
        return x

    def label_for(self, dim: int) -> Hashable:
        """The label along which the largest operand that can stay as it is has been sharded."""
        mutated = self.function.declaration.mutated
        by_size = sorted(self.tensors, key=lambda name: -self.tensors[name].numel())
        for name in [mutated] if mutated else by_size:
            placement = self.tensors[name].placements[dim]
            label = self.labels[name][placement.dim] if type(placement) is Shard else None
            if label is not None and not (label == ALONG and ALONG in self.split):
                return label
        return None

    def placements(self, name: str, otherwise: Placement) -> list[Placement]:
        own = self.labels[name]
        return [
            Replicate() if label is None else Shard(own.index(label)) if label in own else otherwise
            for label in self.split
        ]

    def local(self, name: str) -> Tensor:
        """This process's part. If it serves every shard, its gradients have to be added up."""
        x, wanted = self.tensors[name], self.placements(name, Replicate())
        if list(x.placements) != wanted:
            x = x.redistribute(placements=wanted)
        return x.to_local(grad_placements=self.placements(name, Partial()))

    def joined(self, local: Tensor, placements: Sequence[Placement]) -> DTensor:
        whole = torch.empty(self.shape, device="meta")
        shape, stride = whole.shape, whole.stride()
        return DTensor.from_local(
            local.contiguous(), self.mesh, placements, shape=shape, stride=stride
        )

    def exchanged(self, local: Tensor, dim: int, gradient: Placement) -> Tensor:
        """`local` from each process along an axis of the mesh, stacked."""
        line = [Shard(0) if other == dim else Replicate() for other in range(self.mesh.ndim)]
        back = [gradient if other == dim else Replicate() for other in range(self.mesh.ndim)]
        return DTensor.from_local(local[None], self.mesh, line).full_tensor(grad_placements=back)


def call(function: Function, arguments: dict[str, Any]) -> Any:
    declaration, sharded = function.declaration, Sharded(function, arguments)
    local = arguments | {name: sharded.local(name) for name in sharded.tensors}
    if declaration.mutated:
        return in_place(sharded, local)
    kept = [None, *sharded.labels[RESULT]]
    crossed = [d for d, label in enumerate(sharded.split) if label == ALONG or label not in kept]
    if crossed and declaration in ACROSS:
        result = ACROSS[declaration](sharded, local, crossed)
        placements = sharded.placements(RESULT, Replicate())
    else:
        result = function.call(**local | local_lengths(sharded, local))
        placements = sharded.placements(RESULT, Partial())
    if isinstance(result, tuple):
        return tuple(sharded.joined(part, placements) for part in result)
    return sharded.joined(result, placements)


def local_lengths(sharded: Sharded, local: dict[str, Any]) -> dict[str, Any]:
    """An attribute that spells out the result's shape, for this process's shard of it."""
    lengths = {
        label: length
        for name in sharded.tensors
        for label, length in zip(sharded.labels[name], local[name].shape, strict=True)
        if label is not None
    }
    axes = zip(sharded.labels[RESULT], sharded.shape, strict=True)
    shape = [lengths.get(label, length) for label, length in axes]
    return {name: shape for name in ("shape", "size") if isinstance(local.get(name), Sequence)}


def in_place(sharded: Sharded, local: dict[str, Any]) -> Tensor:
    x, placements = sharded.tensors["x"], sharded.placements("x", Replicate())
    if list(x.placements) == placements and not is_wanted(sharded.tensors.values()):
        sharded.function.call(**local)
        torch.autograd.graph.increment_version(x)
        return x
    changed = sharded.function.call(**local | {"x": local["x"].clone()})
    return x.copy_(sharded.joined(changed, placements).redistribute(placements=x.placements))


@ACROSS.of("cumsum", "cumprod")
def with_carries(sharded: Sharded, local: dict[str, Any], crossed: list[int]) -> Any:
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
def from_candidates(sharded: Sharded, local: dict[str, Any], crossed: list[int]) -> Any:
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
def from_partials(sharded: Sharded, local: dict[str, Any], crossed: list[int]) -> Any:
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
    return WithGradientOf.apply(mean, best)


class WithGradientOf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, model: Tensor, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return dy, None
