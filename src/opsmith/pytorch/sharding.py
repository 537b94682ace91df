"""Calls on DTensors. Each process works on its own shards, and exchanges as little as it can.

A rule labels the axes of the operands and of the result. Work along a label is local: operands that
have the label are sharded on it, the others are replicated. A label that the result lacks is summed
over, or otherwise combined. An axis labelled None is needed whole.
"""

from collections.abc import Container, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from opsmith.core.errors import naming
from opsmith.pytorch import results
from opsmith.pytorch.autograd import is_wanted
from opsmith.pytorch.functions import IN_PLACE, SEGMENTS, Rules, counting, ops, subscript, widened
from opsmith.pytorch.gradients import per_member
from opsmith.runtime.eager import Function

Labels = dict[str, Sequence[Hashable]]  # by operand, and for the "result"

LABELS, ACROSS = Rules(), Rules()
ALONG = "along"  # the axis of a scan or a rank, whose shards exchange carries or candidates


class Sharded:
    """One call, with the placements that its operands are brought to."""

    def __init__(self, function: Function, arguments: dict[str, Any]) -> None:
        self.function, self.arguments, declaration = function, arguments, function.declaration
        given = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
        self.mesh = next(x.device_mesh for x in given.values() if isinstance(x, DTensor))
        with naming(declaration.name):
            self.shape = results.shape_of(
                declaration, arguments, results.lowered(declaration, arguments)
            )
            self.tensors = {name: self.distributed(x, name) for name, x in given.items()}
        rule = LABELS.get(declaration, alike)
        self.labels: Labels = rule(shape=self.shape, arguments=arguments, **self.tensors)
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
    kept = [None, *sharded.labels["result"]]
    crossed = [d for d, label in enumerate(sharded.split) if label == ALONG or label not in kept]
    if crossed and declaration in ACROSS:
        result = ACROSS[declaration](sharded, local, crossed)
        placements = sharded.placements("result", Replicate())
    else:
        result = function.call(**local | local_lengths(sharded, local))
        placements = sharded.placements("result", Partial())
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
    axes = zip(sharded.labels["result"], sharded.shape, strict=True)
    shape = [lengths.get(label, length) for label, length in axes]
    return {name: shape for name in ("shape", "size") if name in local}


def in_place(sharded: Sharded, local: dict[str, Any]) -> Tensor:
    x, placements = sharded.tensors["x"], sharded.placements("x", Replicate())
    if list(x.placements) == placements and not is_wanted(sharded.tensors.values()):
        sharded.function.call(**local)
        torch.autograd.graph.increment_version(x)
        return x
    changed = sharded.function.call(**local | {"x": local["x"].clone()})
    return x.copy_(sharded.joined(changed, placements).redistribute(placements=x.placements))


def axes(x: Tensor, tag: str = "") -> list[Hashable]:
    return [(tag, axis) for axis in range(x.ndim)]


def replaced(labels: Sequence[Hashable], axis: int, *others: Hashable) -> list[Hashable]:
    axis %= len(labels)
    return [*labels[:axis], *others, *labels[axis + 1 :]]


def alike(shape: Sequence[int], whole: Container[int] = (), **operands: Any) -> Labels:
    """Counted from the end, an axis goes with the result's if it is as long and not `whole`."""
    rank = len(shape)
    labels: Labels = {"result": range(rank)}
    for name, x in operands.items():
        if isinstance(x, Tensor):
            own = enumerate(x.shape, rank - x.ndim)
            labels[name] = [a if n == shape[a] and a not in whole else None for a, n in own]
    return labels


@LABELS.of("reverse")
def reverse(shape: Sequence[int], x: Tensor, arguments: dict[str, Any]) -> Labels:
    return alike(shape, {axis % x.ndim for axis in arguments["axis"]}, x=x)


@LABELS.of("strided_slice", "strided_slice_v2", "strided_slice_grad")
def strided_slice(shape: Sequence[int], arguments: dict[str, Any], **operand: Tensor) -> Labels:
    ((name, x),) = operand.items()
    source, part = (x.shape, shape) if name == "x" else (shape, x.shape)
    before: list[Hashable] = []
    after: list[Hashable] = []
    for entry in subscript(source, arguments):
        is_span = isinstance(entry, slice) and entry.step == 1
        label = len(before) if is_span and source[len(before)] == part[len(after)] else None
        before += [] if entry is None else [label]
        after += [label] if entry is None or isinstance(entry, slice) else []
    return {"x": before, "result": after} if name == "x" else {"dy": after, "result": before}


@LABELS.of("one_hot")
def one_hot(indices: Tensor, arguments: dict[str, Any], **_: Any) -> Labels:
    result = axes(indices)
    result.insert(arguments["axis"] % (indices.ndim + 1), None)
    return {"indices": axes(indices), "on_value": [], "off_value": [], "result": result}


@LABELS.of("gather")
def gather(x: Tensor, indices: Tensor, arguments: dict[str, Any], **_: Any) -> Labels:
    axis, batch = arguments["axis"], arguments["batch_dims"]
    own = axes(indices, "index")[batch:]
    return {
        "x": replaced(axes(x), axis, None),
        "indices": axes(x)[: indices.ndim - len(own)] + own,
        "result": replaced(axes(x), axis, *own),
    }


@LABELS.of("gather_nd", "scatter_nd", "scatter_nd_add")
def by_coordinates(shape: Sequence[int], indices: Tensor, **others: Any) -> Labels:
    count, points = indices.shape[-1], axes(indices, "index")[:-1]
    rank = others["x"].ndim if "x" in others else len(shape)
    if "x" in others and "updates" in others:  # x must not be added once per shard
        points = [None] * len(points)
    table, rows = [*[None] * count, *range(count, rank)], [*points, *range(count, rank)]
    result = table if "updates" in others else rows
    return {"x": table, "indices": [*points, None], "updates": rows, "result": result}


@LABELS.of("gather_d")
def gather_d(shape: Sequence[int], x: Tensor, arguments: dict[str, Any], **_: Any) -> Labels:
    own, dim = alike(shape, x=x)["x"], arguments["dim"]
    result = replaced(own, dim, "index")
    return {"x": replaced(own, dim, None), "index": result, "result": result}


@LABELS.of(*IN_PLACE)
def rows_in_place(x: Tensor, **_: Any) -> Labels:
    own = replaced(axes(x), 0, None)
    return {"x": own, "indices": [None], "v": own, "result": own}


@LABELS.of(*SEGMENTS)
def segments(x: Tensor, segment_ids: Tensor, **_: Any) -> Labels:
    own, depth = axes(x), segment_ids.ndim
    return {"x": own, "segment_ids": own[:depth], "result": [None, *own[depth:]]}


@LABELS.of("in_top_k")
def in_top_k(**_: Any) -> Labels:
    return {"predictions": [0, None], "targets": [0], "result": [0]}


@LABELS.of("cumsum", "cumprod")
def scans(x: Tensor, arguments: dict[str, Any], **_: Any) -> Labels:
    return dict.fromkeys(["x", "result"], replaced(axes(x), arguments["axis"], ALONG))


@LABELS.of("top_k")
def top_k(x: Tensor, arguments: dict[str, Any], **_: Any) -> Labels:
    dim = arguments["dim"]
    return {"x": replaced(axes(x), dim, ALONG), "result": replaced(axes(x), dim, None)}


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
    return WithGradientOf.apply(mean, best)  # type: ignore[no-untyped-call]


class WithGradientOf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, model: Tensor, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        return dy, None
