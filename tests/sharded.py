"""Compares calls on DTensors with single-process ones. `test_sharding.py` runs it once per rank."""

import itertools
import sys
from datetime import timedelta
from functools import partial
from math import inf, nan

import torch
import torch.distributed as dist
from torch.distributed.tensor import (
    DTensor,
    Partial,
    Replicate,
    Shard,
    distribute_tensor,
    init_device_mesh,
)
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_calls import CALLS, clashing, first, floats, prepared

import opsmith


class Traffic(TorchDispatchMode):
    """Counts the items that this process hands to collectives."""

    items = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if "c10d" in op.namespace and "wait" not in op.name() and "wrap" not in op.name():
            self.items += args[0].numel()
        return op(*args, **(kwargs or {}))


def compare(mesh, call, tensors, placements):
    """Results and gradients must be those of one process. Returns the result and the traffic."""
    shards = [
        distribute_tensor(x.detach(), mesh, own).requires_grad_(x.requires_grad)
        for x, own in zip(tensors, placements, strict=True)
    ]
    with Traffic() as traffic:
        actual = call(*shards)
    expected = call(*tensors)
    whole = (
        tuple(y.full_tensor() for y in actual) if type(actual) is tuple else actual.full_tensor()
    )
    assert_close(whole, expected, equal_nan=True)
    if first(expected).requires_grad:
        dy = floats(*first(expected).shape).to(first(expected))
        ours = torch.autograd.grad(first(whole), [x for x in shards if x.requires_grad], dy)
        theirs = torch.autograd.grad(first(expected), [x for x in tensors if x.requires_grad], dy)
        assert_close([x.full_tensor() for x in ours], theirs, equal_nan=True)
    return first(actual), traffic.items


def every_sharding(mesh):
    for name in CALLS:
        call, tensors = prepared(name, requires_grad=True)
        choices = [[Replicate(), *map(Shard, range(x.ndim))] for x in tensors]
        combinations = list(itertools.product(*choices))
        for number, own in list(enumerate(combinations))[:: 1 + len(combinations) // 12 * 2]:
            second = combinations[(3 * number + 1) % len(combinations)]
            placements = [pair[: mesh.ndim] for pair in zip(own, second, strict=True)]
            try:
                compare(mesh, call, tensors, placements)
            except Exception as error:
                error.add_note(f"{name} with {placements}")
                raise


def local_work(mesh):
    x, ids = floats(6, 5).requires_grad_(), torch.tensor([4, 0, 2])
    for call in (
        opsmith.logit,
        torch.ops.opsmith.shrink,
        lambda x: clashing(x, x, x, x),
        lambda x: opsmith.masked_fill(x, x > 0.5, 0),
        lambda x: opsmith.cumprod(x, 1),
        lambda x: opsmith.top_k(x, 2),
        lambda x: opsmith.gather(x, ids, 1),
        lambda x: opsmith.reverse(x, 1),
        lambda x: opsmith.tile(x, [2]),
        lambda x: opsmith.slice(x, [0, 1], [6, 2]),
        lambda x: opsmith.strided_slice_v2(x, [4], [0], [1], [-2]),
    ):
        result, items = compare(mesh, call, [x], [[Shard(0)]])
        assert (result.placements, items) == ((Shard(0),), 0)
    cache = distribute_tensor(torch.zeros(5, 4), mesh, [Shard(1)])
    with Traffic() as traffic:
        assert opsmith.inplace_add(cache, ids, torch.ones(3, 4)) is cache
    assert (cache.full_tensor()[:, 3].tolist(), traffic.items) == ([1, 0, 1, 0, 1], 0)


def candidates(mesh):
    for n, k, largest in itertools.product([1, 3, 1001], [0, 1, 3], [True, False]):
        x = (floats(2, n) * 3).floor()  # full of ties
        x[0, n // 2] = nan

        call = partial(opsmith.top_k, k=min(k, n), largest=largest)
        _, items = compare(mesh, call, [x.requires_grad_()], [[Shard(1)]])
        assert items <= 2 * 2 * k  # a value and an index for each row


def carries(mesh):
    for scan, n, exclusive, reverse in itertools.product(
        [opsmith.cumsum, opsmith.cumprod], [1, 101], [False, True], [False, True]
    ):
        for x in ((floats(3, n) + 0.5).requires_grad_(), (floats(3, n) * 255).byte() | 1):
            call = partial(scan, axis=1, exclusive=exclusive, reverse=reverse)
            result, items = compare(mesh, call, [x], [[Shard(1)]])
            assert (result.placements, items) == ((Shard(1),), 3)


def partials(mesh):
    x = torch.tensor([-inf, nan, 1, 2, 2, 0, inf, 3, nan, 2, 5, 0]).double().requires_grad_()
    ids, rows = torch.tensor([0, 1, 2, 3, 3, 4, 5, 1, 2, 3, -1, 4]), [[Shard(0)]] * 2
    result, items = compare(mesh, lambda *a: opsmith.unsorted_segment_sum(*a, 7), [x, ids], rows)
    assert (result.placements, items) == ((Partial(),), 0)
    x, ids = x.detach().repeat_interleave(9).requires_grad_(), ids.repeat_interleave(9)
    for name in ("max", "min", "prod"):
        reduce = getattr(opsmith, f"unsorted_segment_{name}")
        _, items = compare(mesh, partial(reduce, num_segments=7), [x, ids], rows)
        assert items <= 3 * 7


def compiled(mesh):
    def best(x):
        return opsmith.top_k(opsmith.cumsum(x - 0.5, 1), 2)

    x = floats(3, 8)
    shards = distribute_tensor(x, mesh, [Shard(1)])
    results = torch.compile(best, backend="aot_eager", fullgraph=True)(shards)
    assert_close(tuple(y.full_tensor() for y in results), best(x))


if __name__ == "__main__":
    store, rank, *shape = sys.argv[1], *map(int, sys.argv[2:])
    size, limit = torch.Size(shape).numel(), timedelta(minutes=5)
    dist.init_process_group("gloo", f"file://{store}", limit, world_size=size, rank=rank)
    mesh = init_device_mesh("cpu", tuple(shape))
    for check in [every_sharding, local_work, candidates, carries, partials, compiled]:
        if mesh.ndim == 1 or check is every_sharding:
            check(mesh)
            print(check.__name__)
    dist.destroy_process_group()
