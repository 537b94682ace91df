"""The way from a public function to the PyTorch layer, which is loaded only once it is needed."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

from opsmith.ops.declaration import Declaration
from opsmith.runtime.arrays import torch_kind


class Bridge:
    load: Callable[[], Any]  # the package sets this to import `opsmith.pytorch.calls`
    calls: Any


bridge = Bridge()


@functools.cache
def tensors() -> Any:
    torch_kind()  # says how to install PyTorch if it is missing
    from opsmith.runtime.arrays import tensor

    return tensor


def needs_pytorch(declaration: Declaration[Any], given: Mapping[str, Any]) -> bool:
    """Whether PyTorch has to know of this call, to differentiate, trace or transform it."""
    if sys.modules.get("torch") is None:
        return False
    return tensors().is_watched(declaration, given) or has_lazy_zeros(given)


def has_lazy_zeros(given: Mapping[str, Any]) -> bool:
    return any(map(tensors().is_lazy_zero, given.values()))


def is_compiling() -> bool:
    return False


def connect() -> None:
    bridge.calls = bridge.load()
    bridge.calls.admit()


def compiled_call(label: str, device: Any, *arguments: Any) -> Any:
    connect()
    return bridge.calls.in_graph(label, device, *arguments)


# `torch.compile` reads a function's bytecode instead of running it. These private marks have it
# read a stand-in for `is_compiling` and really run `connect`. PyTorch's public decorators would
# need PyTorch to be imported first.
vars(is_compiling)["_torchdynamo_inline"] = lambda: True
vars(connect)["_dynamo_marked_constant"] = True
