"""A model's tensors, from its own bytes or from files beside it. Sizes are checked first."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from opsmith.core import dtypes
from opsmith.core.dtypes import BOOL, DType
from opsmith.ops.checks import MAX_BYTES

MOST_AXES = 32
MOST_READS = 4  # of each external byte, on average; tied weights share theirs


def numbered(first: int, names: str) -> dict[int, DType]:
    return {i: dtypes.BY_NAME[name] for i, name in enumerate(names.split(), first) if name != "-"}


# The numbers of the dtypes, on which ONNX and MindIR agree.
DTYPES = numbered(1, "float32 uint8 int8 uint16 int16 int32 int64 - bool float16 float64")
DTYPES |= numbered(12, "uint32 uint64 - - bfloat16")


def dtype_of(number: int, known: dict[int, DType] = DTYPES) -> DType:
    if number not in known:
        name = {8: " (text)", 14: " (complex)", 15: " (complex)"}.get(number, "")
        raise TypeError(f"data type {number}{name} is not supported")
    return known[number]


def check_size(name: str, shape: Sequence[int], width: int, present: int) -> None:
    """That `present` bytes, or items if `width` is 1, are what the shape calls for."""
    if len(shape) > MOST_AXES:
        raise ValueError(f"tensor {name!r} has {len(shape)} axes; the limit is {MOST_AXES}")
    is_possible = min(shape, default=0) >= 0 and math.prod(n or 1 for n in shape) <= MAX_BYTES
    if not is_possible or math.prod(shape) * width != present:
        raise ValueError(
            f"it is damaged: tensor {name!r} has shape {tuple(shape)}, "
            f"which does not match the size of its data, {present}"
        )


def from_bytes(name: str, shape: Sequence[int], dtype: DType, data: bytes) -> np.ndarray:
    check_size(name, shape, dtype.itemsize, len(data))
    items = np.frombuffer(data, dtype)
    # Kernels and libraries rely on a true value being exactly 1.
    return (items.view(np.uint8) != 0 if dtype == BOOL else items).reshape(shape)


class ExternalData:
    """The files in and below a model's folder."""

    def __init__(self, model: Path | None, opened: set[Path]) -> None:
        """`opened` receives each file that is read."""
        self.model, self.opened = model, opened
        self.claimed: Counter[int] = Counter()  # bytes, by inode

    def read(
        self, name: str, shape: Sequence[int], dtype: DType, location: str, offset: int, length: int
    ) -> np.ndarray:
        """A `length` of 0 means as much as the shape calls for."""
        what = f"the external data of tensor {name!r}, {location!r},"
        if self.model is None:
            raise ValueError(f"{what} has no folder to be found in; load the model by its path")
        length = length or math.prod(shape[:MOST_AXES]) * dtype.itemsize
        check_size(name, shape, dtype.itemsize, length)
        path = Path(os.path.realpath(self.model.parent / location))
        # A download cache links both the model and its data to files that lie together elsewhere.
        folders = (self.model.parent.resolve(), self.model.resolve().parent)
        if Path(location).is_absolute() or not any(map(path.is_relative_to, folders)):
            raise ValueError(f"{what} lies outside the model's folder")
        try:
            if not path.is_file():
                raise ValueError(f"{what} is missing")
            status = path.stat()
            if not 0 <= offset <= status.st_size - length:
                raise ValueError(
                    f"{what} is truncated: it has {status.st_size} bytes, "
                    f"and the tensor is {length} bytes at offset {offset}"
                )
            # Without this, a small model could have one file read into memory many times over.
            self.claimed[status.st_ino] += length
            if self.claimed[status.st_ino] > MOST_READS * status.st_size:
                raise ValueError(f"{what} is smaller than the tensors that are said to lie in it")
            self.opened.add(path)
            with path.open("rb") as file:
                file.seek(offset)
                return from_bytes(name, shape, dtype, file.read(length))
        except OSError as error:
            raise ValueError(f"{what} cannot be read: {error.strerror}") from None
