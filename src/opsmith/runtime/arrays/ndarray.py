"""NumPy arrays."""

import sys
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.spec import ALIGNMENT, TensorSpec
from opsmith.runtime.arrays.capacity import check_host_memory
from opsmith.runtime.arrays.host_memory import ndarray_allocator
from opsmith.runtime.arrays.kind import FINGERPRINTS, OwnKind


def refuse_masked(values: Iterable[Any], opening: str) -> None:
    """NumPy's conversions drop a mask without a word."""
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())
    if masked and any(issubclass(kind, masked) for kind in set(map(type, values))):
        raise TypeError(f"{opening} a masked array; pass its .filled() or its .data")


class NumPyKind(OwnKind):
    pointer = ".ctypes.data"
    address_suffix = ""  # the native runner reads an ndarray's pointer itself

    def readable(self, array: Any, name: str) -> Any:
        if type(array) is not np.ndarray:
            refuse_masked([array], f"{name} is")
        plain = np.asarray(array)
        dtype = dtypes.as_dtype(plain.dtype, f"the dtype of {name}")
        if plain.dtype != dtype or any(stride % dtype.itemsize for stride in plain.strides):
            # A copy stands in for another byte order, or for a field of packed records.
            distinct = plain[(*(slice(None if stride else 1) for stride in plain.strides), ...)]
            stand_in = distinct.astype(dtype)
            stand_in.flags.writeable = plain.flags.writeable
            return (
                stand_in if distinct.size == plain.size else np.broadcast_to(stand_in, plain.shape)
            )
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
        check_host_memory(spec)
        return ndarray_allocator(spec)

    def from_numpy(self, array: np.ndarray, device: str) -> Any:
        return array

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array)


NUMPY = NumPyKind()
FINGERPRINTS[np.ndarray] = attrgetter("shape", "strides", "dtype")
for _dtype in dtypes.ALL:
    FINGERPRINTS[_dtype.type] = lambda scalar: (scalar.dtype, scalar.tobytes())
