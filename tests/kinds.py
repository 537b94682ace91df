"""Calls opsmith with each kind of array, taking NumPy arrays and giving NumPy arrays back."""

import contextlib
import functools

import numpy as np
import pytest
import torch
from numpy.lib.array_utils import byte_bounds
from reference import BFLOAT16, is_float

import opsmith
from opsmith.runtime import eager

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a CUDA device")

ARITHMETIC = {
    "logit",
    "logit_grad",
    "shrink",
    "range",
    "cumsum",
    "cumprod",
    "scatter_nd",
    "scatter_nd_add",
    "inplace_add",
    "inplace_sub",
    "unsorted_segment_sum",
    "unsorted_segment_prod",
}
# These round nothing, but of 0.0 and -0.0 they may return either.
EXTREMA = {"unsorted_segment_max", "unsorted_segment_min"}
TOLERANCES = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-5, "float64": 1e-12}

# Fills the gaps between strided items, so that a kernel that reads them gives a wrong answer.
PADDING = 0x5B


def assert_matches(actual, expected, function=None):
    """Compare dtype, shape and values: exactly, unless `function` does float arithmetic."""
    if isinstance(expected, tuple):
        assert isinstance(actual, tuple)
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair, function)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if not is_float(expected.dtype):
        np.testing.assert_array_equal(actual, expected)
        return
    tolerance = TOLERANCES[expected.dtype.name]
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    if function in ARITHMETIC:
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
        return
    np.testing.assert_array_equal(actual, expected)
    if function not in EXTREMA:
        zeros = expected == 0
        signs = np.signbit(actual[zeros]), np.signbit(expected[zeros])
        np.testing.assert_array_equal(*signs, "the signs of zeros differ")


def forget_plans():
    for function in eager.functions.values():
        function.forget()


def owner_of(array):
    while getattr(array, "base", None) is not None:
        array = array.base
    return array


def stored(array):
    """New memory, as bytes, with `array` in it at its own strides; and its first item's offset."""
    if not array.size:
        return np.zeros(0, np.uint8), 0
    owner = owner_of(array)
    low, high = byte_bounds(array)
    start = owner.ctypes.data if isinstance(owner, np.ndarray) else low
    memory = np.full(high - start, PADDING, np.uint8)
    offset = array.ctypes.data - start
    np.ndarray(array.shape, array.dtype, memory, offset, array.strides)[...] = array
    return memory, offset


class Kind:
    """NumPy arrays. Other kinds override how arrays are made, read and recognised."""

    is_gpu = False
    is_mutable = True

    def __init__(self, name):
        self.name = name

    def put(self, array):
        """A copy of a NumPy array as this kind, with as much of its layout as the kind allows."""
        memory, offset = stored(array)
        return self.view(self.upload(memory), offset, array)

    def upload(self, memory):
        """NumPy's bytes as this kind's."""
        return memory

    def view(self, memory, offset, like):
        """An array in uploaded bytes, with the dtype, shape and strides of a NumPy array."""
        if not like.size:
            return like.copy()
        return np.ndarray(like.shape, like.dtype, memory, offset, like.strides)

    def get(self, array):
        return array

    def owns(self, array):
        return type(array) is np.ndarray

    def run(self, function, *args, **kwargs):
        """Call with arrays that are already of this kind."""
        with opsmith.checked() if self.is_gpu else contextlib.nullcontext():
            return getattr(opsmith, function)(*args, **kwargs)

    def call(self, function, *args, **kwargs):
        """Call on copies of the NumPy arrays, and check that no copy changes unless it should."""
        copies = []

        def convert(value):
            if not isinstance(value, np.ndarray):
                return value
            copies.append((value, self.put(value)))
            return copies[-1][1]

        args = [convert(value) for value in args]
        kwargs = {name: convert(value) for name, value in kwargs.items()}
        try:
            result = self.run(function, *args, **kwargs)
        except (IndexError, TypeError, ValueError):
            self.assert_unchanged(copies)
            raise
        if function.startswith("inplace_"):
            target = args[0] if args else kwargs["x"]
            self.assert_unchanged([pair for pair in copies if pair[1] is not target])
            return self.read(self.afterwards(target, result))
        self.assert_unchanged(copies)
        # Python numbers and lists alone give NumPy arrays.
        reader = self if copies or self.owns(result) else named("numpy")
        if isinstance(result, tuple):
            return tuple(map(reader.read, result))
        return reader.read(result)

    def afterwards(self, target, result):
        assert result is target
        return target

    def read(self, result):
        assert self.owns(result), f"a {self.name} call returned a {type(result)}"
        return self.get(result)

    def assert_unchanged(self, copies):
        for original, copy in copies:
            words = f"u{original.itemsize}"
            same = np.array_equal(self.get(copy).view(words), original.view(words))
            assert same, "the call changed an input"


class Interpreter(Kind):
    """The GPU kernels, run slowly on the CPU by Triton's interpreter."""

    def run(self, function, *args, **kwargs):
        import interpreter

        return interpreter.call(function, *args, **kwargs)

    def afterwards(self, target, result):
        return result


class Torch(Kind):
    def __init__(self, name, device):
        super().__init__(name)
        self.device, self.is_gpu = device, device != "cpu"

    def put(self, array):
        backwards = tuple(axis for axis, stride in enumerate(array.strides) if stride < 0)
        if backwards:  # PyTorch has no negative strides, so the items move instead
            forwards = np.flip(named("numpy").put(array), backwards)
            forwards[...] = array
            array = forwards
        return super().put(array)

    def upload(self, memory):
        return torch.from_numpy(memory).to(self.device, copy=True)

    def view(self, memory, offset, like):
        dtype = getattr(torch, like.dtype.name)
        if not like.size:
            return torch.empty(like.shape, dtype=dtype, device=self.device)
        strides = [stride // like.itemsize for stride in like.strides]
        return memory.view(dtype).as_strided(like.shape, strides, offset // like.itemsize)

    def get(self, array):
        if array.dtype == torch.bfloat16:
            return array.view(torch.int16).cpu().numpy().view(BFLOAT16)
        return array.cpu().numpy()

    def owns(self, array):
        return type(array) is torch.Tensor and array.device.type == self.device

    def run(self, function, *args, **kwargs):
        if function == "range" and not any(map(self.owns, (*args, *kwargs.values()))):
            kwargs.setdefault("device", self.device)
        return super().run(function, *args, **kwargs)


class Jax(Kind):
    is_mutable = False

    def __init__(self, name, platform):
        super().__init__(name)
        self.jax = pytest.importorskip("jax")
        self.jax.config.update("jax_enable_x64", True)
        try:
            self.device, self.is_gpu = self.jax.devices(platform)[0], platform != "cpu"
        except RuntimeError:
            pytest.skip(f"this JAX was installed without {platform} support")

    def put(self, array):
        return self.jax.device_put(array.copy(), self.device)

    def get(self, array):
        return np.asarray(array)

    def owns(self, array):
        return isinstance(array, self.jax.Array) and array.devices() == {self.device}


class CuPy(Kind):
    is_gpu = True

    def __init__(self, name):
        super().__init__(name)
        self.cupy = pytest.importorskip("cupy")

    def upload(self, memory):
        return self.cupy.asarray(memory)

    def view(self, memory, offset, like):
        if not like.size:
            return self.cupy.empty(like.shape, like.dtype)
        return self.cupy.ndarray(like.shape, like.dtype, memory.data + offset, like.strides)

    def get(self, array):
        return array.view(f"u{array.itemsize}").get().view(array.dtype)

    def owns(self, array):
        return isinstance(array, self.cupy.ndarray)


MAKERS = {
    "numpy": Kind,
    "torch": functools.partial(Torch, device="cpu"),
    "jax": functools.partial(Jax, platform="cpu"),
    "interpreter": Interpreter,
    "cuda": functools.partial(Torch, device="cuda"),
    "cupy": CuPy,
    "jax-gpu": functools.partial(Jax, platform="gpu"),
}
ALL = ["numpy", "torch", "jax", *(["cuda", "cupy", "jax-gpu"] if HAS_GPU else ["interpreter"])]
ONE_PER_BACKEND = ["numpy", "cuda" if HAS_GPU else "interpreter"]
ONE_PER_DEVICE = ["numpy", "cuda"] if HAS_GPU else ["numpy"]
TORCH = ["torch", "cuda"] if HAS_GPU else ["torch"]
MUTABLE = ["numpy", *TORCH, *(["cupy"] if HAS_GPU else [])]


@functools.cache
def named(name):
    return MAKERS[name](name)
