"""Arrays of other libraries, such as CuPy and JAX, read and returned through DLPack.

We read the capsule ourselves, because NumPy refuses bfloat16 and PyTorch negative strides.
"""

import ctypes
import sys
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opsmith.core import dtypes
from opsmith.core.spec import ALIGNMENT, TensorSpec
from opsmith.runtime.arrays.kind import FINGERPRINTS, Kind

CPU_DEVICES = (1, 3)  # kDLCPU, kDLCUDAHost
CUDA_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged
TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
BOOL_CODE = 6
LEGACY_DEFAULT_STREAM = 1  # DLPack's name for CUDA's stream 0


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class BorrowedKind(Kind):
    def spec(self, array: Any) -> TensorSpec:
        spec: TensorSpec = array.spec
        return spec

    def is_writable(self, array: Any) -> bool:
        return bool(array.writable)


@dataclass(eq=False)
class Borrowed:
    """Another library's memory. The capsule keeps it alive, and releases it when dropped."""

    KIND: ClassVar[Kind] = BorrowedKind()

    capsule: Any
    address: int
    spec: TensorSpec
    writable: bool

    def data_ptr(self) -> int:
        return self.address

    @property
    def __array_interface__(self) -> dict[str, Any]:
        size = self.spec.dtype.itemsize
        return {
            "version": 3,
            "data": (self.address or ALIGNMENT, not self.writable),
            "typestr": dtypes.unsigned(size).str,
            "shape": self.spec.shape,
            "strides": tuple(stride * size for stride in self.spec.strides),
        }


FINGERPRINTS[Borrowed] = lambda array: array.spec


def is_producer(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__")


def borrow(array: Any, name: str) -> Any:
    """A NumPy view of a CPU array, or a GPU array made ready for PyTorch's current stream."""
    device_type, index = array.__dlpack_device__()
    if device_type in CPU_DEVICES:
        device, capsule = "cpu", array.__dlpack__()
    elif device_type in CUDA_DEVICES:
        from opsmith.runtime import devices

        device = f"cuda:{index}"
        capsule = array.__dlpack__(stream=devices.current_stream(device) or LEGACY_DEFAULT_STREAM)
    else:
        raise ValueError(f"{name} is on DLPack device type {device_type}; it must be CPU or CUDA")
    tensor = DLTensor.from_address(capsule_pointer(capsule, b"dltensor"))
    kind = TYPE_NAMES.get(tensor.code, f"DLPack type {tensor.code} of width ")
    dtype = "bool" if tensor.code == BOOL_CODE else f"{kind}{tensor.bits}"
    address = tensor.data + tensor.byte_offset
    # CuPy divides a negative byte stride as if it were unsigned, so the product must wrap.
    size = max(1, tensor.bits // 8)
    strides = tensor.strides[: tensor.ndim] if tensor.strides else None
    spec = TensorSpec(
        tensor.shape[: tensor.ndim],
        dtypes.as_dtype(dtype, f"the dtype of {name}"),
        device,
        strides and [ctypes.c_int64(stride * size).value // size for stride in strides],
        address % ALIGNMENT == 0,
    )
    # JAX exports its immutable arrays like any other; its `at` is how it offers updates instead.
    borrowed = Borrowed(capsule, address, spec, writable=not hasattr(array, "at"))
    return np.asarray(borrowed).view(spec.dtype) if device == "cpu" else borrowed


def give_back(result: Any, model: Any) -> Any:
    """`result` as an array of `model`'s library, or as it is if that library cannot import one."""
    if hasattr(model, "__array_namespace__"):
        library = model.__array_namespace__()
    else:
        library = sys.modules[type(model).__module__.partition(".")[0]]
    if not hasattr(library, "from_dlpack"):
        return result
    if isinstance(result, np.ndarray) and result.dtype == dtypes.BFLOAT16:
        return library.asarray(result, device=model.device)  # NumPy cannot export it
    imported = library.from_dlpack(result)
    # JAX narrows 64-bit types unless it is told to keep them. Floats only round, as they do there.
    kept = dtypes.as_dtype(imported.dtype)
    if kept in dtypes.INTEGERS and kept != dtypes.as_dtype(result.dtype) and imported.size:
        for extreme in (result.min(), result.max()):
            dtypes.convert(int(extreme), kept, f"as {library.__name__} is set up, the result")
    return imported
