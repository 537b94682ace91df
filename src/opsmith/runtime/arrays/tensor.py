"""PyTorch tensors, on the CPU and on CUDA devices."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from operator import mul
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from opsmith.core import dtypes
from opsmith.core.spec import ALIGNMENT, TensorSpec
from opsmith.ops.declaration import Declaration
from opsmith.runtime.arrays.capacity import LEAST_CHECKED, check_host_memory
from opsmith.runtime.arrays.host_memory import LARGE_BYTES, ask_for_huge_pages, recycled
from opsmith.runtime.arrays.kind import FINGERPRINTS, TENSOR_TYPES, OwnKind
from opsmith.runtime.arrays.torch_internals import (
    DUAL_LEVEL,
    dual_state,
    empty_strided,
    has_tensors,
    increment_version,
    is_before_dispatch,
    is_recording,
    is_transforming,
    is_wrapper,
    may_be_dual,
    mode_count,
    overrides_functions,
    without_overrides,
)
from opsmith.runtime.arrays.torch_internals import is_lazy_zero as is_lazy_zero

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def needs_gradient(tensor: torch.Tensor) -> bool:
    is_dual = may_be_dual(tensor) and forward_ad.unpack_dual(tensor).tangent is not None
    return is_dual or (tensor.requires_grad and torch.is_grad_enabled())


def is_symbolic(value: Any) -> bool:
    """Whether `value` only stands for data, or holds something that does."""
    if isinstance(value, torch.Tensor):
        is_dense = value.layout == torch.strided and not value.is_nested
        return is_dense and (value.is_meta or is_wrapper(value))
    if isinstance(value, list | tuple):
        return any(map(is_symbolic, value))
    return isinstance(value, SYMBOLS)


def needs_dispatcher(declaration: Declaration[Any], given: Mapping[str, Any]) -> bool:
    """Whether a call has to go through its registered operator."""
    tensors = [value for value in given.values() if isinstance(value, torch.Tensor)]
    if not tensors and given.get("device") is None:
        return False
    if is_recording() or any(map(is_symbolic, given.values())):
        return True
    data = [given[name] for name in declaration.data if isinstance(given[name], torch.Tensor)]
    if len({tensor.dtype for tensor in data}) > 1 and is_autocast(data[0]):
        return True
    is_meta = str(given.get("device")) == "meta"
    return is_meta or (is_transforming() and any(map(needs_gradient, tensors)))


def is_autocast(tensor: torch.Tensor) -> bool:
    return (tensor.is_cpu or tensor.is_cuda) and torch.is_autocast_enabled(tensor.device.type)


def is_watched(declaration: Declaration[Any], given: Mapping[str, Any]) -> bool:
    if any(map(overrides_functions, given.values())):
        return True
    return needs_dispatcher(declaration, given) or any(
        isinstance(value, torch.Tensor) and needs_gradient(value) for value in given.values()
    )


def watchers(tensor: torch.Tensor) -> Hashable:
    """False, unless autograd or a tracer would have to see a call on `tensor`."""
    return is_recording() or (needs_gradient(tensor) and 2 + is_transforming())


def fingerprint(tensor: torch.Tensor) -> Hashable:
    return (
        tensor.shape,
        tensor.stride(),
        tensor.dtype,
        tensor.device,
        address % ALIGNMENT if (address := tensor.data_ptr()) else None,
        tensor.is_neg(),
        (
            tensor.requires_grad
            or mode_count()
            or is_before_dispatch()
            or dual_state[DUAL_LEVEL] >= 0
        )
        and watchers(tensor),
    )


def subclass_fingerprint(tensor: torch.Tensor) -> Hashable:
    """Plans are made inside a subclass's `__torch_function__`, so a call from outside misses."""
    is_outside = overrides_functions(tensor)
    with without_overrides():
        return (fingerprint(tensor),) if is_outside else fingerprint(tensor)


def admit(tensor: torch.Tensor, name: str) -> None:
    """Check a tensor that may need a gradient, and give its type a fingerprint."""
    TORCH.readable(tensor.detach(), name)
    FINGERPRINTS.setdefault(type(tensor), subclass_fingerprint)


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


def card_bytes(device: str) -> int:
    return int(torch.cuda.get_device_properties(device).total_memory)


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
                f"{name} requires a gradient, which it cannot be given here; "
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
        strides = array.stride()
        last = array.storage_offset() + sum(map(mul, array.shape, strides)) - sum(strides)
        if array.numel() and stored < (last + 1) * array.itemsize:
            raise ValueError(f"{name} does not fit its storage, which was cut to {stored} bytes")
        FINGERPRINTS.setdefault(type(array), subclass_fingerprint)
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
        if spec.device == "cpu":
            check_host_memory(spec)
        elif spec.nbytes >= LEAST_CHECKED and spec.nbytes > card_bytes(spec.device):
            allocate()  # for PyTorch's own error, before anything is compiled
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
TENSOR_TYPES.update([torch.Tensor, torch.nn.Parameter])
FINGERPRINTS.update(dict.fromkeys(TENSOR_TYPES, fingerprint))
