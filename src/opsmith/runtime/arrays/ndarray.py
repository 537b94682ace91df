"""NumPy arrays."""

import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.spec import ALIGNMENT, TensorSpec
from opsmith.runtime.arrays.host_memory import ndarray_allocator
from opsmith.runtime.arrays.kind import FINGERPRINTS, OwnKind


class NumPyKind(OwnKind):
    pointer = ".ctypes.data"
    address_suffix = ""  # the native runner reads an ndarray's pointer itself

    def readable(self, array: Any, name: str) -> Any:
        if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise TypeError(f"{name} is a masked array; pass its .filled() or its .data")
        plain = np.asarray(array)
        dtype = dtypes.as_dtype(plain.dtype, f"the dtype of {name}")
        if plain.dtype != dtype or any(stride % dtype.itemsize for stride in plain.strides):
            stand_in = plain.astype(dtype)  # for another byte order, or a field of packed records
            stand_in.flags.writeable = plain.flags.writeable
            return stand_in
        return plain

    def spec(self, array: Any) -> TensorSpec:
        strides = [stride // array.itemsize for stride in array.strides]
        aligned = self.address(array) % ALIGNMENT == 0
        return TensorSpec(array.shape, array.dtype, "cpu", strides, aligned)

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)

    def allocator(self, spec: TensorSpec) -> Callable[[], Any]:
        return ndarray_allocator(spec)

    def from_numpy(self, array: np.ndarray, device: str) -> Any:
        return array

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array)


NUMPY = NumPyKind()
FINGERPRINTS[np.ndarray] = attrgetter("shape", "strides", "dtype")
for _dtype in dtypes.ALL:
    FINGERPRINTS[_dtype.type] = lambda scalar: (scalar.dtype, scalar.tobytes())
