"""Every private PyTorch interface that opsmith uses. Each saves microseconds on every call."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

C: Any = torch._C


def empty_strided(device_type: str) -> Callable[..., torch.Tensor]:
    """`torch.empty_strided(shape, strides, dtype)` on the current device, past the dispatcher."""
    allocate: Callable[..., torch.Tensor] = getattr(
        C._dynamo.guards, f"_empty_strided_{device_type}"
    )
    return allocate


def cuda_state() -> tuple[Callable[[], int], Callable[[int], int]]:
    """Functions for the current device's index, and for a device's current stream."""
    torch.cuda.init()
    return C._cuda_getDevice, C._cuda_getCurrentRawStream


def has_tensors(storage: torch.UntypedStorage) -> bool:
    return bool(C._storage_Use_Count(storage._cdata) > 1)


def has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
