"""The target that each device is planned for."""

import functools
from typing import Any

from opsmith.backends.cpu import launcher, layout
from opsmith.families.launch import Target
from opsmith.runtime.arrays import torch_kind


def torch_module() -> Any:
    """PyTorch, which supplies the memory and the streams of every GPU call."""
    torch_kind()
    import torch

    return torch


def canonical(device: str) -> str:
    """A device's name as the caller gave it, with the current index filled in."""
    kind, _, index = device.partition(":")
    if kind == "cpu":
        return kind
    if kind != "cuda" or not (index.isdecimal() or not index):
        raise ValueError(f"device is {device!r}; it must be 'cpu', 'cuda' or 'cuda:N'")
    cuda = torch_module().cuda
    if int(index or 0) >= cuda.device_count():
        raise ValueError(f"device is {device!r}, but there are {cuda.device_count()} CUDA devices")
    return f"cuda:{index or cuda.current_device()}"


def target_of(device: str) -> Target:
    return Target("cpu", launcher.pool[layout.THREADS]) if device == "cpu" else gpu_target(device)


@functools.cache
def gpu_target(device: str) -> Target:
    card = torch_module().cuda.get_device_properties(device)
    return Target(f"sm_{card.major}{card.minor}", card.multi_processor_count)


def current_stream(device: str) -> int:
    return int(torch_module().cuda.current_stream(device).cuda_stream)
