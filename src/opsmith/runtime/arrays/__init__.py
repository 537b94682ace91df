"""The kinds of array that opsmith reads and returns: NumPy's, PyTorch's and DLPack producers'."""

import sys
from typing import Any

import numpy as np

from opsmith.runtime.arrays.dlpack import Borrowed
from opsmith.runtime.arrays.kind import Kind, OwnKind
from opsmith.runtime.arrays.ndarray import NUMPY as NUMPY


def torch_kind() -> OwnKind:
    try:
        from opsmith.runtime.arrays.tensor import TORCH
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "GPU calls and PyTorch results need PyTorch and Triton: "
            'run pip install ".[torch]" in the opsmith folder'
        ) from error
    return TORCH


def kind_of(value: Any) -> Kind | None:
    """The kind that can read `value` as it is. PyTorch is imported only if the caller has."""
    if isinstance(value, np.ndarray):
        return NUMPY
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        return torch_kind()
    return Borrowed.KIND if isinstance(value, Borrowed) else None
