"""The target that each device is planned for."""

import functools
from collections.abc import Callable
from typing import Any

from opsmith.backends.cpu import layout
from opsmith.backends.cpu.pool import pool
from opsmith.families.shared.target import Target
from opsmith.runtime.arrays import torch_kind

# What a GPU call is planned for where there is no GPU: the A100 and the H100.
KNOWN_GPUS = {"sm_80": Target("sm_80", 108), "sm_90": Target("sm_90", 132)}


def torch_module() -> Any:
    """PyTorch, which supplies the memory and the streams of every GPU call."""
    torch_kind()
    import torch

    return torch


def canonical(device: Any) -> str | None:
    """A device as the caller named it, with the current index filled in."""
    if device is None:
        return None
    name = checked_name(device)
    return name if isinstance(name, str) else f"cuda:{name()}"


@functools.lru_cache(maxsize=64, typed=True)
def checked_name(device: Any) -> str | Callable[[], int]:
    """The device's full name or, if it is whichever GPU is current, a function for its index."""
    name = str(device)
    kind, _, index = name.partition(":")
    if kind == "cpu":
        return kind
    if kind != "cuda" or not (index.isdecimal() or not index):
        raise ValueError(f"device is {name!r}; it must be 'cpu', 'cuda' or 'cuda:N'")
    count = torch_module().cuda.device_count()
    if int(index or 0) >= count:
        raise ValueError(f"device is {name!r}, but there are {count} CUDA devices")
    from opsmith.runtime.arrays.torch_internals import cuda_state

    return f"cuda:{int(index)}" if index else cuda_state()[0]


def target_of(device: str) -> Target:
    return Target("cpu", pool[layout.THREADS]) if device == "cpu" else gpu_target(device)


@functools.cache
def gpu_target(device: str) -> Target:
    card = torch_module().cuda.get_device_properties(device)
    return Target(f"sm_{card.major}{card.minor}", card.multi_processor_count)


def current_stream(device: str) -> int:
    return int(torch_module().cuda.current_stream(device).cuda_stream)
