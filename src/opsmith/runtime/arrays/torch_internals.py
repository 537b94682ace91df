"""The private PyTorch interfaces that eager calls use. Most save microseconds on every call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

C: Any = torch._C

increment_version = C._increment_version
without_overrides = C.DisableTorchFunctionSubclass
mode_count = C._len_torch_dispatch_stack
# Modes for traces before autograd are not on that stack.
is_before_dispatch = partial(C._dispatch_tls_is_dispatch_key_included, C.DispatchKey.PreDispatch)
is_transforming = C._are_functorch_transforms_active
has_forward_gradients = C._is_fwd_grad_enabled
# dual_state[DUAL_LEVEL] is negative unless forward-mode differentiation is under way.
dual_state, DUAL_LEVEL = vars(forward_ad), "_current_level"


def may_be_dual(tensor: torch.Tensor) -> bool:
    return dual_state[DUAL_LEVEL] >= 0 and has_forward_gradients() and tensor.is_floating_point()


def is_lazy_zero(value: Any) -> bool:
    """Some gradients, such as `sgn`'s, are zeros without memory. The dispatcher gives them some."""
    return isinstance(value, torch.Tensor) and value._is_zerotensor()


def is_recording() -> bool:
    """Whether a dispatch mode or `torch.jit.trace` expects to see every operator."""
    if is_before_dispatch() and not C._dispatch_tls_is_dispatch_key_excluded(
        C.DispatchKey.PreDispatch
    ):
        return True
    if mode_count():
        return not C._dispatch_tls_is_dispatch_key_excluded(C.DispatchKey.Python)
    return bool(C._is_tracing())


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether a subclass or a transform stands between `tensor` and its data."""
    return bool(
        type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or C._functorch.is_functorch_wrapped_tensor(tensor)
        or C._functorch.is_legacy_batchedtensor(tensor)
        or torch._is_functional_tensor(tensor)
    )


def overrides_functions(value: Any) -> bool:
    """Whether `value` has a `__torch_function__` of its own that expects to see a call now."""
    handler = getattr(type(value), "__torch_function__", C._disabled_torch_function_impl)
    is_own = handler is not C._disabled_torch_function_impl and type(value) is not torch.Tensor
    return is_own and C._is_torch_function_enabled()


def guard_for(*tensors: torch.Tensor) -> Callable[..., bool]:
    """Tests types, dtypes, devices, shapes, strides, `requires_grad` and active dispatch keys."""
    unknown = dict.fromkeys(["dynamic_dims_sizes", "dynamic_dims_strides"])
    check: Callable[..., bool] = C._dynamo.guards.TensorGuards(*tensors, **unknown).check
    return check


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
