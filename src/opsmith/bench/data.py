"""Seeded inputs, made where they are used: by NumPy on the CPU and by PyTorch on a GPU."""

import math
from typing import Any

import numpy as np

from opsmith.bench.problem import Problem
from opsmith.core.dtypes import as_dtype
from opsmith.core.spec import Shape


class Source:
    """The fills that an `Operand` can name, written over the first six methods."""

    xp: Any = np
    device = "cpu"

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def probabilities(self, shape: Shape) -> Any:
        return self.random.random(shape, np.float32)

    def gaussian(self, shape: Shape) -> Any:
        return self.random.standard_normal(shape, np.float32)

    def uniform(self, shape: Shape, bound: int) -> Any:
        return self.random.integers(bound, size=shape)

    def distinct(self, shape: Shape, bound: int) -> Any:
        return self.random.choice(bound, shape, replace=False)

    def sort(self, array: Any) -> Any:
        return np.sort(array)

    def cast(self, array: Any, dtype: str) -> Any:
        return array.astype(as_dtype(dtype), copy=False)

    def generate(self, problem: Problem) -> list[Any]:
        """The contiguous array behind each operand."""
        stored = []
        for operand in problem.operands:
            self.dtype = operand.dtype
            bound = () if operand.bound is None else (operand.bound,)
            values = getattr(self, operand.fill)(operand.stored_shape, *bound)
            stored.append(self.cast(values, operand.dtype))
            self.earlier = operand.view(stored[-1], self.xp)
        return stored

    def normal(self, shape: Shape) -> Any:
        """Ordinary values of any dtype."""
        if self.dtype == "bool":
            return self.probabilities(shape) < 0.5
        if "int" in self.dtype:
            return self.cast(self.gaussian(shape) * 1000, "int32")  # narrower types wrap
        return self.gaussian(shape)

    def causal(self, shape: Shape) -> Any:
        rows, columns = (self.xp.arange(n, device=self.device) for n in shape)
        return columns > rows[:, None]

    def ascending(self, shape: Shape) -> Any:
        return self.sort(self.cast(self.normal(shape), self.dtype))

    def clustered(self, shape: Shape) -> Any:
        """5000 adjacent float32 values, which share all their leading bits."""
        return 1 + self.uniform(shape, 5000) * 2.0**-23

    def factors(self, shape: Shape, terms: int) -> Any:
        """Mostly ±1, so that a product of `terms` neither overflows nor turns subnormal."""
        signs = self.cast(self.probabilities(shape) < 0.5, "int32") * 2 - 1
        other = 3 if "int" in self.dtype else self.xp.exp(self.gaussian(shape) / 4)
        return self.xp.where(self.probabilities(shape) < 16 / terms, signs * other, signs)

    def skewed(self, shape: Shape, bound: int) -> Any:
        """Log-uniform ids, as word frequencies are."""
        spread = self.xp.exp(self.probabilities(shape) * math.log(bound + 1))
        return self.cast(spread - 1, "int64").clip(0, bound - 1)

    def sorted(self, shape: Shape, bound: int) -> Any:
        return self.sort(self.uniform(shape, bound))

    def few_bins(self, shape: Shape, bound: int) -> Any:
        return self.uniform(shape, min(bound, 16)) * max(bound // 16, 1)

    def coordinates(self, shape: Shape, bounds: Shape) -> Any:
        return self.xp.stack([self.uniform(shape[:-1], bound) for bound in bounds], -1)

    def labels(self, shape: Shape, classes: int) -> Any:
        """Targets for the previous operand, as a classifier that is right nine times in ten.

        Random targets would flatter a kernel that leaves a row once k better scores are seen.
        """
        right = self.probabilities(shape) < 0.9
        return self.xp.where(right, self.earlier.argmax(-1), self.uniform(shape, classes))


class TorchSource(Source):
    def __init__(self, seed: int, device: str) -> None:
        import torch

        self.xp, self.device = torch, device
        self.options = {"generator": torch.Generator(device).manual_seed(seed), "device": device}

    def probabilities(self, shape: Shape) -> Any:
        return self.xp.rand(shape, **self.options)

    def gaussian(self, shape: Shape) -> Any:
        return self.xp.randn(shape, **self.options)

    def uniform(self, shape: Shape, bound: int) -> Any:
        return self.xp.randint(bound, shape, **self.options)

    def distinct(self, shape: Shape, bound: int) -> Any:
        return self.xp.randperm(bound, **self.options)[: shape[0]].clone()

    def sort(self, array: Any) -> Any:
        return array.sort().values

    def cast(self, array: Any, dtype: str) -> Any:
        return array.to(getattr(self.xp, dtype))


def generate(problem: Problem, device: str) -> list[Any]:
    source = Source(problem.seed) if device == "cpu" else TorchSource(problem.seed, device)
    return source.generate(problem)
