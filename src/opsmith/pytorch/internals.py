"""The private PyTorch interfaces that registered operators and `accelerate` need."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from opsmith.runtime.arrays.torch_internals import C, has_forward_gradients

below_autograd = C._AutoDispatchBelowAutograd
without_autocast = C._DisableAutocast
without_torch_functions = C.DisableTorchFunction
forward_gradients = forward_ad._set_fwd_grad_enabled
# Lets an autograd function act at the current level of `torch.func`, as built-in operators do.
at_this_level = enable_single_level_autograd_function
# The base of such a function. Its `apply` is native, and takes half the time of `Function`'s.
SingleLevelFunction = torch.autograd.function._SingleLevelFunction


def swap_gradient_modes(backward: bool, forward: bool) -> tuple[bool, bool]:
    """Set both modes and return the old ones, in a tenth of the time of the context managers."""
    modes = torch.is_grad_enabled(), has_forward_gradients()
    C._set_grad_enabled(backward)
    C._set_fwd_grad_enabled(forward)
    return modes


@functools.cache
def exported(symbol: str, result: Any = ctypes.c_void_p) -> Any:
    """A function of PyTorch's native libraries."""
    function = ctypes.PyDLL(C.__file__)[symbol]
    function.restype = result
    return function


def key_number(key: str) -> int:
    return int(getattr(C.DispatchKey, key))


def key_set(key: str) -> Any:
    return C.DispatchKeySet(getattr(C.DispatchKey, key))


def parameters(overload: str) -> list[Any]:
    """The names and types of an ATen overload's arguments."""
    name, _, suffix = overload.partition(".")
    return list(C._get_schema(f"aten::{name}", suffix).arguments)


def current_kernel(overload: str, key: str, passed_key: str = "") -> Callable[..., Any]:
    """An ATen overload's kernel for a backend, which stays usable once it has been overridden."""
    kernel = torch.library.get_kernel(f"aten::{overload}", key)
    return functools.partial(kernel.call_boxed, key_set(passed_key or key))


def is_about_a_removed_kernel(error: RuntimeError) -> bool:
    return "SafeKernelFunction has been invalidated" in str(error)


def unregister(library: torch.library.Library) -> None:
    library._destroy()


def can_be_rewritten(tensor: torch.Tensor) -> bool:
    """Whether autograd would accept a change in place, which it only says after the change."""
    base = tensor if tensor._base is None else tensor._base
    if (base.is_leaf and base.requires_grad) or (tensor.is_leaf and tensor.requires_grad):
        return False
    autograd = C._autograd
    return base is tensor or autograd._get_creation_meta(tensor) == autograd.CreationMeta.DEFAULT


def hide_from_dynamo(*functions: Callable[..., Any]) -> None:
    """As `torch.compiler.disable`, without its wrapper's time or its second-long import."""
    frames = C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    for function in functions:
        vars(function)["_torchdynamo_disable"] = True  # for a call from compiled code
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def example_value(value: Any, guess: int) -> Any:
    """What a symbolic number is in the call being traced, or would be if unknowns were `guess`."""
    node = value.node
    if node.hint is not None:
        return node.hint
    return node.pytype(node.expr.subs(dict.fromkeys(node.expr.free_symbols, guess)))
