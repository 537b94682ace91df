"""Every private PyTorch interface that opsmith uses. Each saves microseconds on every call."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

C: Any = torch._C

increment_version = C._increment_version
# dual_state[DUAL_LEVEL] is negative unless forward-mode differentiation is under way.
dual_state, DUAL_LEVEL = vars(forward_ad), "_current_level"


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
