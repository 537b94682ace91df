"""Fixtures that run a test once per kind of array, and the tally of the random search."""

import os
from collections import Counter, defaultdict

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


def pytest_terminal_summary(terminalreporter):
    """What test_random.py has covered, over all workers."""
    counts, found = defaultdict(Counter), defaultdict(lambda: defaultdict(set))
    for report in (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")):
        if search := dict(getattr(report, "user_properties", ())).get("search"):
            kind, own_counts, own_found = search
            counts[kind].update(own_counts)
            for name, items in own_found.items():
                found[kind][name].update(map(tuple, items))
    for kind, own in counts.items():
        binaries = Counter(name for name, _ in found[kind]["binaries"])
        lines = [
            f"{own['cases']} cases, {own['refusals']} of them with a bad index or value, "
            f"from {own['calls']} random calls and {own['stretched']} sizes of variants",
            f"{binaries.total()} binaries of {len(binaries)} kernels: "
            + ", ".join(f"{name} {count}" for name, count in sorted(binaries.items())),
        ]
        for level, name in enumerate(("kernels", "compiled constants", "grids")):
            crossed, seen = (
                [b for b in found[kind][s] if b[0] == level] for s in ("crossed", "boundaries")
            )
            lines += [f"{len(crossed)} of {len(seen)} boundaries between {name}"] * bool(seen)
        terminalreporter.section(f"random search on {kind}")
        terminalreporter.line("\n".join(lines))
