"""The hardware and the software that a figure or a bug report comes from."""

import contextlib
import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Any

import opsmith
from opsmith.runtime.devices import torch_module

DISTRIBUTIONS = (
    *("numpy", "ml_dtypes", "numba", "llvmlite", "torch", "triton", "onnx", "protobuf"),
    *("jax", "cupy", "cupy-cuda12x", "cupy-cuda13x", "flag_gems", "flashinfer-python"),
)


def hardware(device: str) -> dict[str, Any]:
    listing = Path("/proc/cpuinfo")
    model = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    found = {"cpu": model[1] if model else platform.machine(), "cores": os.cpu_count()}
    if device == "cuda":
        found["gpu"] = torch_module().cuda.get_device_name()
    return found


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "opsmith": opsmith.__version__}
    for name in DISTRIBUTIONS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found
