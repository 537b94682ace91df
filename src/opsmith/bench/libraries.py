"""The contestants: how each takes an array, makes a call and waits for it."""

import contextlib
import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import opsmith
from opsmith.bench.numpy_idioms import JaxIdioms, NumpyIdioms, as_subscript
from opsmith.bench.problem import Operand, Problem
from opsmith.core.dtypes import signed

Call = Callable[[], Any]


class Unsupported(Exception):
    """The library has no such operation."""


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


class Library:
    """NumPy, and the defaults for the others. Imports wait, so a broken peer fails only itself."""

    name = package = "numpy"
    devices: tuple[str, ...] = ("cpu",)

    def __init__(self, device: str) -> None:
        self.device = device

    @functools.cached_property
    def xp(self) -> Any:
        return importlib.import_module(self.package)

    def idioms(self) -> Any:
        return NumpyIdioms(self.xp)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """What must be in force around this library's calls."""
        return np.errstate(all="ignore")

    def convert(self, array: Any) -> Any:
        """A generated array as one of this library's, sharing its memory where possible."""
        return array

    def copy(self, array: Any) -> Any:
        return array.copy()

    def arguments(self, problem: Problem, stored: Sequence[Any]) -> list[Any]:
        arrays = [self.convert(array) for array in stored]
        if problem.in_place:
            arrays[0] = self.copy(arrays[0])
        return [
            argument.view(arrays.pop(0), self.xp) if isinstance(argument, Operand) else argument
            for argument in problem.arguments
        ]

    def keywords(self, problem: Problem) -> dict[str, Any]:
        return problem.keywords

    def supports(self, problem: Problem) -> bool:
        return not problem.backward

    def bind(self, problem: Problem, arguments: Sequence[Any]) -> functools.partial[Any]:
        name, arguments = as_subscript(problem.idiom or problem.function, arguments)
        return functools.partial(getattr(self.idioms(), name), *arguments, **self.keywords(problem))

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
    name, package = "eager", "torch"
    devices: tuple[str, ...] = ("cpu", "cuda")

    def idioms(self) -> Any:
        from opsmith.bench import torch_idioms

        return torch_idioms

    def convert(self, array: Any) -> Any:
        if not isinstance(array, np.ndarray):
            return array
        words = self.xp.from_numpy(array.view(signed(array.itemsize)))
        return words.view(getattr(self.xp, array.dtype.name))

    def copy(self, array: Any) -> Any:
        return array.clone()

    def supports(self, problem: Problem) -> bool:
        return True

    def forward(self, problem: Problem, arguments: Sequence[Any]) -> Call:
        return self.bind(problem, arguments)

    def prepare(self, problem: Problem, stored: Sequence[Any]) -> Call:
        arguments = self.arguments(problem, stored)
        if not problem.backward:
            return self.forward(problem, arguments)
        x = arguments[0] = arguments[0].detach().requires_grad_()
        forward, grad = self.forward(problem, arguments), self.xp.autograd.grad
        values: Call = (lambda: forward()[0]) if problem.function == "top_k" else forward
        random = self.xp.Generator(self.device).manual_seed(problem.seed)
        dy = self.xp.randn(values().shape, generator=random, device=self.device).to(x.dtype)
        return lambda: grad(values(), x, dy)[0]

    def keywords(self, problem: Problem) -> dict[str, Any]:
        return problem.keywords | ({} if problem.operands else {"device": self.device})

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

    def forward(self, problem: Problem, arguments: Sequence[Any]) -> Call:
        call = self.bind(problem, arguments)
        # Past a few shapes of one function, Dynamo would fall back to eager without a word.
        self.xp.compiler.reset()
        compiled = self.xp.compile(call.func, dynamic=False, fullgraph=True)
        return functools.partial(compiled, *call.args, **call.keywords)


class FlagGems(Eager):
    name, package, devices = "flaggems", "flag_gems", ("cuda",)

    @functools.cached_property
    def xp(self) -> Any:
        return importlib.import_module("torch")

    def scope(self) -> Any:
        return importlib.import_module(self.package).use_gems()


class FlashInfer(Library):
    name, package, devices = "flashinfer", "flashinfer", ("cuda",)

    def prepare(self, problem: Problem, stored: Sequence[Any]) -> Call:
        if problem.function != "top_k":
            raise Unsupported
        x, k, *options = Eager(self.device).arguments(problem, stored)
        if x.ndim != 2 or not x.is_contiguous() or options not in ([], [True, 1, True]):
            raise Unsupported
        if x.shape[1] > 1 << 24:  # 0.6.8 had not finished one row of 64M after two minutes
            raise Unsupported
        return functools.partial(self.xp.top_k, x, k, sorted=True)


class CuPy(Library):
    name, package, devices = "cupy", "cupy", ("cuda",)

    def convert(self, array: Any) -> Any:
        return self.xp.from_dlpack(array)

    def release(self) -> None:
        self.xp.get_default_memory_pool().free_all_blocks()


class Jax(Library):
    name, package, devices = "jax", "jax", ("cpu", "cuda")

    @functools.cached_property
    def jax(self) -> Any:
        # JAX would otherwise take three quarters of the GPU's memory for itself.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        return importlib.import_module("jax")

    @functools.cached_property
    def xp(self) -> Any:
        return self.jax.numpy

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
        function = getattr(opsmith, problem.function)
        return functools.partial(function, *arguments, **self.keywords(problem))


class OnTorch(OnNumpy, Eager):
    """opsmith, given PyTorch tensors."""

    name = "opsmith[torch]"


KINDS = {"numpy": OnNumpy, "torch": OnTorch}
PEERS = {
    peer.name: peer
    for peer in (Eager, Deterministic, Compiled, Jax, Library, CuPy, FlagGems, FlashInfer)
}
