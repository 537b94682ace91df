"""Calls on DTensors. Each process works on its own shards, and exchanges as little as it can."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from opsmith.core.errors import naming
from opsmith.pytorch import results
from opsmith.pytorch.autograd import is_wanted
from opsmith.pytorch.sharding.exchanges import ACROSS
from opsmith.pytorch.sharding.labels import ALONG, LABELS, Labels, alike
from opsmith.runtime.eager import Function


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
