"""Each operation as a PyTorch user would write it, with opsmith's parameters."""

from typing import Any

import torch
from torch import Tensor

from opsmith.bench.numpy_idioms import Key
from opsmith.core.spec import Shape

HALVES = (torch.float16, torch.bfloat16)

# These take opsmith's arguments as they are, so no wrapper adds to their time.
masked_fill = torch.masked_fill
select = torch.where
logit = torch.logit
tile = torch.tile
reverse = torch.flip
gather_d = torch.gather


def logit_grad(x: Tensor, dy: Tensor, eps: float | None) -> Any:
    return torch.ops.aten.logit_backward.default(dy, x, eps)


def shrink(x: Tensor, lambd: float, bias: float) -> Tensor:
    if bias == 0:
        return torch.nn.functional.hardshrink(x, lambd)
    if bias == lambd:
        return torch.nn.functional.softshrink(x, lambd)
    return torch.where(x > lambd, x - bias, torch.where(x < -lambd, x + bias, 0))


def one_hot(indices: Tensor, depth: int, dtype: str = "float32") -> Tensor:
    out = indices.new_zeros((*indices.shape, depth), dtype=getattr(torch, dtype))
    return out.scatter_(-1, indices.unsqueeze(-1), 1)


def range(start: float, limit: float, delta: float, dtype: str, device: str) -> Tensor:
    return torch.arange(start, limit, delta, dtype=getattr(torch, dtype), device=device)


def subscript(x: Tensor, key: Key, flips: Shape) -> Tensor:
    return x[key].flip(flips) if flips else x[key].clone()


def subscript_grad(dy: Tensor, shape: Shape, key: Key, flips: Shape) -> Tensor:
    out = dy.new_zeros(shape)
    out[key] = dy.flip(flips) if flips else dy
    return out


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return x.index_select(axis, indices)


def embedding(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return torch.nn.functional.embedding(indices, x)


def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    return x[indices.unbind(1)]


def add_at(out: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Flattened `index_add_`, since `index_put_` sorts the indices in order to accumulate."""
    rows, *others = indices.unbind(1)
    for axis, coordinate in enumerate(others, 1):
        rows = coordinate.add(rows, alpha=out.shape[axis])
    inplace_add(out.flatten(0, len(others)), rows, updates)
    return out


def scatter_nd(indices: Tensor, updates: Tensor, shape: Shape) -> Tensor:
    if updates.dtype in HALVES:
        return scatter_nd(indices, updates.float(), shape).to(updates.dtype)
    return add_at(updates.new_zeros(shape), indices, updates)


def scatter_nd_add(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if x.dtype in HALVES:
        return add_at(x.float().contiguous(), indices, updates.float()).to(x.dtype)
    return add_at(x.clone(memory_format=torch.contiguous_format), indices, updates)


def inplace_add(x: Tensor, indices: Tensor, v: Tensor, alpha: int = 1) -> Tensor:
    if x.dtype in HALVES:
        return x.copy_(x.float().index_add_(0, indices, v.float(), alpha=alpha))
    return x.index_add_(0, indices, v, alpha=alpha)


def inplace_sub(x: Tensor, indices: Tensor, v: Tensor) -> Tensor:
    return inplace_add(x, indices, v, -1)


def inplace_update(x: Tensor, indices: Tensor, v: Tensor) -> Tensor:
    return x.index_copy_(0, indices.long(), v)


def unsorted_segment_sum(x: Tensor, ids: Tensor, count: int) -> Tensor:
    if x.dtype in HALVES:
        return unsorted_segment_sum(x.float(), ids, count).to(x.dtype)
    return x.new_zeros((count, *x.shape[1:])).index_add_(0, ids, x)


def segments(x: Tensor, ids: Tensor, count: int, reduce: str, empty: float) -> Tensor:
    index = ids.long().view(-1, *[1] * (x.ndim - 1)).expand_as(x)
    return x.new_full((count, *x.shape[1:]), empty).scatter_reduce_(0, index, x, reduce)


def limits(x: Tensor) -> Any:
    return torch.finfo(x.dtype) if x.is_floating_point() else torch.iinfo(x.dtype)


def unsorted_segment_prod(x: Tensor, ids: Tensor, count: int) -> Tensor:
    return segments(x.float() if x.dtype in HALVES else x, ids, count, "prod", 1).to(x.dtype)


def unsorted_segment_max(x: Tensor, ids: Tensor, count: int) -> Tensor:
    return segments(x, ids, count, "amax", limits(x).min)


def unsorted_segment_min(x: Tensor, ids: Tensor, count: int) -> Tensor:
    return segments(x, ids, count, "amin", limits(x).max)


def scan(running: Any, identity: int) -> Any:
    def function(x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Any:
        dtype = x.dtype
        z = x.flip(axis) if reverse else x
        # The CPU kernels accumulate half types in float32 by themselves.
        if dtype in HALVES and x.is_cuda:
            y = running(z, axis, dtype=torch.float32).to(dtype)
        else:
            y = running(z, axis, dtype=dtype)
        if exclusive:
            first = torch.full_like(y.narrow(axis, 0, 1), identity)
            y = torch.cat([first, y.narrow(axis, 0, y.shape[axis] - 1)], axis)
        return y.flip(axis) if reverse else y

    return function


cumsum = scan(torch.cumsum, 0)
cumprod = scan(torch.cumprod, 1)


def top_k(x: Tensor, k: int, sorted: bool = True, dim: int = -1, largest: bool = True) -> Any:
    return x.topk(k, dim, largest, sorted)


def in_top_k(predictions: Tensor, targets: Tensor, k: int) -> Tensor:
    return (predictions > predictions.gather(1, targets[:, None])).sum(1) < k
