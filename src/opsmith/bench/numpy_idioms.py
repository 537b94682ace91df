"""Each operation as a NumPy, CuPy or JAX user would write it, with opsmith's parameters."""

from collections.abc import Sequence
from functools import partialmethod
from typing import Any

import ml_dtypes
import numpy as np

from opsmith.core.dtypes import HALVES
from opsmith.core.spec import Shape

Key = tuple[slice, ...]


def wide(x: Any) -> Any:
    return x.astype(np.float32) if x.dtype in HALVES else x


def like(x: Any, result: Any) -> Any:
    return result.astype(x.dtype, copy=False)


def along(axis: int, part: slice) -> Key:
    return (*[slice(None)] * axis, part)


def identity(combiner: str, dtype: Any) -> Any:
    """What an empty segment holds."""
    if combiner in ("add", "multiply"):
        return int(combiner == "multiply")
    limits = np.iinfo(dtype) if dtype.kind in "iu" else ml_dtypes.finfo(dtype)
    return limits.min if combiner == "maximum" else limits.max


def as_subscript(function: str, arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Turn the slicing functions into a ready subscript, so no peer is timed parsing theirs.

    Steps are made positive, as PyTorch demands, and the axes to flip are listed apart.
    """
    match function, arguments:
        case "slice", (*head, begin, sizes):
            end, steps = [b + n for b, n in zip(begin, sizes, strict=True)], [1] * len(begin)
            axes = range(len(begin))
        case (("strided_slice" | "strided_slice_grad"), (*head, begin, end, steps)):
            axes = range(len(begin))
        case "strided_slice_v2", (*head, begin, end, axes, steps):
            pass
        case _:
            return function, arguments
    shape = head[1] if function == "strided_slice_grad" else head[0].shape
    key = [slice(None)] * len(shape)
    for axis, *bounds in zip(axes, begin, end, steps, strict=True):
        picks = range(shape[axis])[slice(*bounds)]
        first, last = sorted((picks[0], picks[-1]))
        key[axis] = slice(first, last + 1, abs(picks.step))
    flips = tuple(axis for axis, step in zip(axes, steps, strict=True) if step < 0)
    name = "subscript_grad" if function == "strided_slice_grad" else "subscript"
    return name, (*head, tuple(key), flips)


class NumpyIdioms:
    """NumPy and CuPy, which share an interface."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def assign(self, out: Any, key: Any, values: Any) -> Any:
        out[key] = values
        return out

    def combine(self, combiner: str, out: Any, key: Any, values: Any) -> Any:
        getattr(self.xp, combiner).at(out, key, wide(values))
        return out

    def masked_fill(self, x: Any, mask: Any, value: float) -> Any:
        return self.xp.where(mask, x.dtype.type(value), x)

    def select(self, condition: Any, x1: Any, x2: Any) -> Any:
        return self.xp.where(condition, x1, x2)

    def logit(self, x: Any, eps: float | None) -> Any:
        z = wide(x) if eps is None else wide(x).clip(eps, 1 - eps)
        return like(x, self.xp.log(z / (1 - z)))

    def logit_grad(self, x: Any, dy: Any, eps: float | None) -> Any:
        z, (low, outside) = wide(x), (0, np.nan) if eps is None else (eps, 0)
        return like(x, self.xp.where((z < low) | (z > 1 - low), outside, wide(dy) / (z * (1 - z))))

    def shrink(self, x: Any, lambd: float, bias: float) -> Any:
        z = wide(x)
        return like(x, self.xp.where(z > lambd, z - bias, self.xp.where(z < -lambd, z + bias, 0)))

    def one_hot(self, indices: Any, depth: int, dtype: str = "float32") -> Any:
        out = self.xp.zeros((indices.size, depth), dtype)
        out[self.xp.arange(indices.size), indices.ravel()] = 1
        return out.reshape(*indices.shape, depth)

    def range(self, start: float, limit: float, delta: float, dtype: str) -> Any:
        return self.xp.arange(start, limit, delta, dtype=dtype)

    def tile(self, x: Any, multiples: Shape) -> Any:
        return self.xp.tile(x, multiples)

    def reverse(self, x: Any, axes: Shape) -> Any:
        return self.xp.copy(self.xp.flip(x, axes))

    def subscript(self, x: Any, key: Key, flips: Shape) -> Any:
        return self.reverse(x[key], flips) if flips else self.xp.copy(x[key])

    def subscript_grad(self, dy: Any, shape: Shape, key: Key, flips: Shape) -> Any:
        values = self.xp.flip(dy, flips) if flips else dy
        return self.assign(self.xp.zeros(shape, dy.dtype), key, values)

    def gather(self, x: Any, indices: Any, axis: int) -> Any:
        return x.take(indices, axis)

    def gather_nd(self, x: Any, indices: Any) -> Any:
        return x[tuple(indices.T)]

    def gather_d(self, x: Any, dim: int, index: Any) -> Any:
        return self.xp.take_along_axis(x, index, dim)

    def scatter_nd(self, indices: Any, updates: Any, shape: Shape) -> Any:
        out = self.xp.zeros(shape, np.float32 if updates.dtype in HALVES else updates.dtype)
        return like(updates, self.combine("add", out, tuple(indices.T), updates))

    def scatter_nd_add(self, x: Any, indices: Any, updates: Any) -> Any:
        out = wide(x) if x.dtype in HALVES else x.copy()
        return like(x, self.combine("add", out, tuple(indices.T), updates))

    def in_place(self, combiner: str, x: Any, indices: Any, v: Any) -> Any:
        out = self.combine(combiner, wide(x), indices, v)
        return self.assign(x, ..., like(x, out)) if x.dtype in HALVES else out

    inplace_add = partialmethod(in_place, "add")
    inplace_sub = partialmethod(in_place, "subtract")

    def inplace_update(self, x: Any, indices: Any, v: Any) -> Any:
        return self.assign(x, indices, v)

    def segments(self, combiner: str, x: Any, ids: Any, count: int) -> Any:
        z = wide(x)
        out = self.xp.full((count, *x.shape[1:]), identity(combiner, x.dtype), z.dtype)
        return like(x, self.combine(combiner, out, ids, z))

    unsorted_segment_sum = partialmethod(segments, "add")
    unsorted_segment_prod = partialmethod(segments, "multiply")
    unsorted_segment_max = partialmethod(segments, "maximum")
    unsorted_segment_min = partialmethod(segments, "minimum")

    def scan(
        self, name: str, x: Any, axis: int, exclusive: bool = False, reverse: bool = False
    ) -> Any:
        z = self.xp.flip(wide(x), axis) if reverse else wide(x)
        y = like(x, getattr(z, name)(axis, dtype=z.dtype))
        if exclusive:
            first = self.xp.full_like(y[along(axis, slice(1))], name == "cumprod")
            y = self.xp.concatenate([first, y[along(axis, slice(-1))]], axis)
        return self.reverse(y, (axis,)) if reverse else y

    cumsum = partialmethod(scan, "cumsum")
    cumprod = partialmethod(scan, "cumprod")

    def top_k(
        self, x: Any, k: int, sorted: bool = True, dim: int = -1, largest: bool = True
    ) -> Any:
        xp, z, dim = self.xp, wide(x), dim % x.ndim
        edge, part = (-k, slice(-k, None)) if largest else (k - 1, slice(k))
        best = xp.argpartition(z, edge, dim)[along(dim, part)]
        order = xp.argsort(xp.take_along_axis(z, best, dim), dim)
        indices = xp.take_along_axis(best, xp.flip(order, dim) if largest else order, dim)
        return xp.take_along_axis(x, indices, dim), indices

    def in_top_k(self, predictions: Any, targets: Any, k: int) -> Any:
        return (predictions > self.gather_d(predictions, 1, targets[:, None])).sum(1) < k


class JaxIdioms(NumpyIdioms):
    """Where JAX differs: its arrays are immutable, and it has primitives of its own."""

    def __init__(self, jax: Any) -> None:
        self.xp, self.lax, self.nn = jax.numpy, jax.lax, jax.nn

    def assign(self, out: Any, key: Any, values: Any) -> Any:
        return out.at[key].set(values)

    def combine(self, combiner: str, out: Any, key: Any, values: Any) -> Any:
        method = {"maximum": "max", "minimum": "min"}.get(combiner, combiner)
        return getattr(out.at[key], method)(wide(values))

    def one_hot(self, indices: Any, depth: int, dtype: str = "float32") -> Any:
        return self.nn.one_hot(indices, depth, dtype=dtype)

    def gather(self, x: Any, indices: Any, axis: int) -> Any:
        return x.take(indices, axis, mode="clip")

    def scan(
        self, name: str, x: Any, axis: int, exclusive: bool = False, reverse: bool = False
    ) -> Any:
        if exclusive:
            return super().scan(name, x, axis, exclusive, reverse)
        return like(x, getattr(self.lax, name)(wide(x), axis, reverse))

    cumsum = partialmethod(scan, "cumsum")
    cumprod = partialmethod(scan, "cumprod")

    def top_k(
        self, x: Any, k: int, sorted: bool = True, dim: int = -1, largest: bool = True
    ) -> Any:
        def ordered(z: Any) -> Any:
            return z if largest else ~z if z.dtype.kind in "iu" else -z

        values, indices = self.lax.top_k(ordered(x).swapaxes(dim, -1), k)
        return ordered(values).swapaxes(dim, -1), indices.swapaxes(dim, -1)
