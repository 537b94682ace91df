"""Fixtures that run a test once per kind of array."""

import os

import pytest

pytest.register_assert_rewrite("kinds")

import kinds  # noqa: E402

# Neither library is imported yet, and both read these only once. JAX would otherwise take most
# of the GPU's memory in every worker.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
if not kinds.HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(params=kinds.ALL)
def kind(request):
    """Every kind of array that this machine can run."""
    return kinds.named(request.param)


@pytest.fixture(params=kinds.ONE_PER_BACKEND)
def device_kind(request):
    """The CPU kernels and the GPU kernels. The latter may be interpreted: keep inputs small."""
    return kinds.named(request.param)


@pytest.fixture(params=kinds.ONE_PER_DEVICE)
def real_kind(request):
    """One kind per real device, for large inputs."""
    return kinds.named(request.param)


@pytest.fixture(params=kinds.TORCH)
def torch_kind(request):
    """PyTorch tensors on each real device."""
    return kinds.named(request.param)


@pytest.fixture(params=kinds.MUTABLE)
def mutable_kind(request):
    """The kinds whose own arrays and views can be changed in place."""
    return kinds.named(request.param)
