"""The contestants: how each takes an array, makes a call and waits for it."""

import contextlib
import copy
import functools
import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import opsmith
from opsmith.bench.numpy_idioms import JaxIdioms, NumpyIdioms, as_subscript
from opsmith.bench.problem import Operand, Problem
from opsmith.runtime.arrays import torch_kind

Call = Callable[[], Any]


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


class Library:
    """NumPy, and the defaults for the others. Imports wait, so a broken peer fails only itself."""

    name = package = module = "numpy"  # `package` must be installed, and `module` has the arrays
    devices: tuple[str, ...] = ("cpu",)

    def __init__(self, device: str) -> None:
        self.device = device

    @functools.cached_property
    def xp(self) -> Any:
        return importlib.import_module(self.module)

    def idioms(self) -> Any:
        return NumpyIdioms(self.xp)

    def supports(self, problem: Problem) -> bool:
        return not problem.backward

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """What must be in force around this library's calls."""
        return np.errstate(all="ignore")

    def convert(self, array: Any) -> Any:
        """A generated array as one of this library's, sharing its memory where possible."""
        return array

    def arguments(self, problem: Problem, stored: Sequence[Any]) -> list[Any]:
        arrays = [self.convert(array) for array in stored]
        if problem.in_place:
            arrays[0] = copy.deepcopy(arrays[0])
        return [
            argument.view(arrays.pop(0), self.xp) if isinstance(argument, Operand) else argument
            for argument in problem.arguments
        ]

    def bind(self, problem: Problem, arguments: Sequence[Any]) -> functools.partial[Any]:
        name, arguments = as_subscript(problem.idiom or problem.function, arguments)
        return functools.partial(getattr(self.idioms(), name), *arguments, **problem.keywords)

    def prepare(self, problem: Problem, stored: Sequence[Any]) -> Call:
        """The call to time. An in-place one works on a copy of its own."""
        return self.bind(problem, self.arguments(problem, stored))

    def wait(self, result: Any) -> None:
        """Return once the call that gave `result`, and those before it, are done."""
        if self.device == "cuda":
            import torch

            torch.cuda.synchronize()

    def release(self) -> None:
        """Give back what the last problem left cached."""


class Eager(Library):
    name, package, module = "eager", "torch", "torch"
    devices: tuple[str, ...] = ("cpu", "cuda")

    def idioms(self) -> Any:
        return importlib.import_module("opsmith.bench.torch_idioms")

    def supports(self, problem: Problem) -> bool:
        return True

    def convert(self, array: Any) -> Any:
        return torch_kind().from_numpy(array, "cpu") if isinstance(array, np.ndarray) else array

    def prepare(self, problem: Problem, stored: Sequence[Any]) -> Call:
        if not problem.operands:  # so nothing else would name the device
            problem = replace(problem, keywords=problem.keywords | {"device": self.device})
        arguments = self.arguments(problem, stored)
        if not problem.backward:
            return self.bind(problem, arguments)
        x = arguments[0] = arguments[0].detach().requires_grad_()
        forward, grad = self.bind(problem, arguments), self.xp.autograd.grad
        values: Call = (lambda: forward()[0]) if problem.function == "top_k" else forward
        random = self.xp.Generator(self.device).manual_seed(problem.seed)
        dy = self.xp.randn(values().shape, generator=random, device=self.device).to(x.dtype)
        return lambda: grad(values(), x, dy)[0]

    def release(self) -> None:
        if self.device == "cuda":
            self.xp.cuda.empty_cache()


class Deterministic(Eager):
    """PyTorch with repeatable results, which matters most in training."""

    name = "deterministic"

    def supports(self, problem: Problem) -> bool:
        return problem.backward

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        # The mode would also fill each new tensor with NaN, which repeatability does not need.
        self.xp.utils.deterministic.fill_uninitialized_memory = False
        self.xp.use_deterministic_algorithms(True)
        try:
            yield
        finally:
            self.xp.use_deterministic_algorithms(False)


class Compiled(Eager):
    name = "compile"

    def bind(self, problem: Problem, arguments: Sequence[Any]) -> functools.partial[Any]:
        call = super().bind(problem, arguments)
        # Past a few shapes of one function, Dynamo would fall back to eager without a word.
        self.xp.compiler.reset()
        compiled = self.xp.compile(call.func, dynamic=False, fullgraph=True)
        return functools.partial(compiled, *call.args, **call.keywords)


class FlagGems(Eager):
    name, package, devices = "flaggems", "flag_gems", ("cuda",)

    def scope(self) -> Any:
        return importlib.import_module(self.package).use_gems()


class FlashInfer(Library):
    name, package, module, devices = "flashinfer", "flashinfer", "flashinfer", ("cuda",)

    def supports(self, problem: Problem) -> bool:
        if problem.function != "top_k" or problem.backward:
            return False
        x, _, *options = problem.arguments
        is_plain = len(x.shape) == 2 and x.layout == "contiguous"
        # 0.6.8 had not finished one row of 64M after two minutes.
        return is_plain and x.shape[1] <= 1 << 24 and options in ([], [True, 1, True])

    def bind(self, problem: Problem, arguments: Sequence[Any]) -> functools.partial[Any]:
        return functools.partial(self.xp.top_k, *arguments[:2], sorted=True)


class CuPy(Library):
    name, package, module, devices = "cupy", "cupy", "cupy", ("cuda",)

    def convert(self, array: Any) -> Any:
        return self.xp.from_dlpack(array)

    def release(self) -> None:
        self.xp.get_default_memory_pool().free_all_blocks()


class Jax(Library):
    name, package, module, devices = "jax", "jax", "jax.numpy", ("cpu", "cuda")

    @functools.cached_property
    def jax(self) -> Any:
        # JAX would otherwise take three quarters of the GPU's memory for itself.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        return importlib.import_module("jax")

    def idioms(self) -> Any:
        return JaxIdioms(self.jax)

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        # Without x64, JAX would narrow the int64 indices that everyone else has to read.
        with self.jax.enable_x64(True), self.jax.default_device(self.jax.devices(self.device)[0]):
            yield

    def convert(self, array: Any) -> Any:
        return self.xp.asarray(array) if self.device == "cpu" else self.xp.from_dlpack(array)

    def prepare(self, problem: Problem, stored: Sequence[Any]) -> Call:
        call = self.bind(problem, self.arguments(problem, stored))
        traced = [i for i, value in enumerate(call.args) if isinstance(value, self.jax.Array)]
        arrays = [call.args[i] for i in traced]

        def function(*tracers: Any) -> Any:
            given = dict(enumerate(call.args)) | dict(zip(traced, tracers, strict=True))
            return call.func(*given.values(), **call.keywords)

        donated, asynchronous = problem.in_place, self.device == "cuda"
        jitted = self.jax.jit(function, donate_argnums=(0,) if donated else ())

        def run() -> Any:
            result = jitted(*arrays)
            if donated:
                arrays[0] = result
            # On the CPU, calls left in flight would overlap one another.
            if not asynchronous:
                (result[0] if isinstance(result, tuple) else result).block_until_ready()
            return result

        return run

    def wait(self, result: Any) -> None:
        self.jax.block_until_ready(result)


class OnNumpy(Library):
    """opsmith, given NumPy arrays."""

    name = "opsmith[numpy]"

    def bind(self, problem: Problem, arguments: Sequence[Any]) -> functools.partial[Any]:
        return functools.partial(getattr(opsmith, problem.function), *arguments, **problem.keywords)


class OnTorch(OnNumpy, Eager):
    """opsmith, given PyTorch tensors."""

    name = "opsmith[torch]"


KINDS = {"numpy": OnNumpy, "torch": OnTorch}
PEERS = {
    peer.name: peer
    for peer in (Eager, Deterministic, Compiled, Jax, Library, CuPy, FlagGems, FlashInfer)
}
