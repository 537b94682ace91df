"""PyTorch tensors, on the CPU and on CUDA devices."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from opsmith.core import dtypes
from opsmith.core.spec import ALIGNMENT, TensorSpec
from opsmith.runtime.arrays.host_memory import LARGE_BYTES, ask_for_huge_pages, recycled
from opsmith.runtime.arrays.kind import FINGERPRINTS, OwnKind
from opsmith.runtime.arrays.torch_internals import (
    DUAL_LEVEL,
    dual_state,
    empty_strided,
    has_tensors,
    increment_version,
)


def needs_gradient(tensor: torch.Tensor) -> bool:
    is_dual = dual_state[DUAL_LEVEL] >= 0 and forward_ad.unpack_dual(tensor).tangent is not None
    return is_dual or (tensor.requires_grad and torch.is_grad_enabled())


def fingerprint(tensor: torch.Tensor) -> Hashable:
    return (
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
        tensor.device,
        address % ALIGNMENT if (address := tensor.data_ptr()) else None,
        tensor.is_neg(),
        (tensor.requires_grad or dual_state[DUAL_LEVEL] >= 0) and needs_gradient(tensor),
    )


def new_storage(nbytes: int) -> torch.UntypedStorage:
    storage = empty_strided("cpu")((nbytes,), (1,), torch.uint8).untyped_storage()
    ask_for_huge_pages(storage.data_ptr(), nbytes)
    return storage


def large_tensor(spec: TensorSpec, dtype: torch.dtype) -> torch.Tensor:
    def is_spare(storage: Any) -> bool:
        # Its last user may have resized it, shared it with a process or lent it to NumPy.
        is_unchanged = storage.nbytes() == spec.nbytes and storage.resizable()
        return is_unchanged and not storage.is_shared() and not has_tensors(storage)

    storage = recycled(new_storage, spec.nbytes, is_spare)
    return empty_strided("cpu")((0,), (1,), dtype).set_(storage, 0, spec.shape, spec.strides)


class TorchKind(OwnKind):
    def readable(self, array: Any, name: str) -> Any:
        if array.layout != torch.strided or array.is_nested:
            layout = "nested" if array.is_nested else str(array.layout).removeprefix("torch.")
            raise TypeError(f"{name} is a {layout} tensor; it must be dense")
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(f"{name} is a {type(array).__name__}; it must be a plain tensor")
        if array.device.type not in ("cpu", "cuda"):
            raise ValueError(f"{name} is on the {array.device} device; it must be on cpu or cuda")
        dtypes.as_dtype(array.dtype, f"the dtype of {name}")
        if needs_gradient(array):
            raise ValueError(
                f"{name} requires a gradient, which opsmith does not compute; "
                "pass its .detach(), or call under torch.no_grad()"
            )
        try:
            stored = array.untyped_storage().nbytes()
        except NotImplementedError:
            raise TypeError(
                f"{name} is inside a torch.func transform; it must be a plain tensor"
            ) from None
        if array.numel() and not stored:
            raise ValueError(f"{name} has no storage; it must hold data")
        FINGERPRINTS.setdefault(type(array), fingerprint)
        return array.resolve_neg()

    def spec(self, array: Any) -> TensorSpec:
        aligned = array.data_ptr() % ALIGNMENT == 0
        return TensorSpec(array.shape, array.dtype, str(array.device), array.stride(), aligned)

    def is_writable(self, array: Any) -> bool:
        return not array.is_inference() or torch.is_inference_mode_enabled()

    def mark_changed(self, array: Any) -> None:
        increment_version((array,))

    def allocator(self, spec: TensorSpec) -> Callable[[], Any]:
        empty = empty_strided(torch.device(spec.device).type)
        allocate = partial(empty, spec.shape, spec.strides, getattr(torch, spec.dtype.name))
        is_large = spec.device == "cpu" and spec.nbytes >= LARGE_BYTES
        return partial(large_tensor, spec, allocate.args[2]) if is_large else allocate

    def from_numpy(self, array: np.ndarray, device: str) -> Any:
        words = torch.from_numpy(array.view(dtypes.signed(array.itemsize)))
        return words.view(getattr(torch, array.dtype.name)).to(device)

    def to_numpy(self, array: Any) -> np.ndarray:
        dtype = dtypes.as_dtype(array.dtype)
        words = array.detach().view(getattr(torch, dtypes.signed(dtype.itemsize).name))
        # Through a list, because .numpy() would stop the caller's tensor from being resized.
        return np.array(words.tolist(), dtypes.signed(dtype.itemsize)).view(dtype)


TORCH = TorchKind()
FINGERPRINTS[torch.Tensor] = fingerprint
