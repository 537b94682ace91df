"""What the readers of both formats share. A file is not trusted: sizes are checked first."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.dtypes import BOOL, DType
from opsmith.graph.model import Graph
from opsmith.graph.nodes import Value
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


class Reading:
    """A parsed model and the graph that it fills, with its values and all that is unsupported."""

    def __init__(self, model: Any, path: Path | None = None) -> None:
        self.model, self.path, self.graph = model, path, Graph()
        self.values: dict[str, Any] = {}
        self.unsupported: Counter[str] = Counter()
        self.claimed: Counter[int] = Counter()  # bytes of external data, by inode

    def value(self, name: str) -> Any:
        if name not in self.values:
            raise ValueError(f"it is damaged: {name!r} is used, but nothing before defines it")
        return self.values[name]

    @contextmanager
    def defining(self, what: str, names: Iterable[str]) -> Iterator[None]:
        """On a TypeError, note `what` as unsupported and go on with stand-ins for its values."""
        try:
            yield
        except (TypeError, OverflowError) as error:
            self.unsupported[f"{what} ({error})" if error.args else what] += 1
            self.values |= {name: self.graph.new_value(Value(name)) for name in names}

    def finish(self) -> Graph:
        if self.unsupported:
            counts = sorted(self.unsupported.items())
            listed = ", ".join(what + f" x{count}" * (count > 1) for what, count in counts)
            raise ValueError(f"opsmith cannot run {listed}")
        if not self.graph.outputs:
            raise ValueError("it is damaged: the graph has no output")
        return self.graph

    def external(
        self, name: str, shape: Sequence[int], dtype: DType, location: str, offset: int, length: int
    ) -> np.ndarray:
        """A tensor in or below the model's folder. A `length` of 0 means all that it needs."""
        what = f"the external data of tensor {name!r}, {location!r},"
        if self.path is None:
            raise ValueError(f"{what} has no folder to be found in; load the model by its path")
        length = length or math.prod(shape[:MOST_AXES]) * dtype.itemsize
        check_size(name, shape, dtype.itemsize, length)
        path = Path(os.path.realpath(self.path.parent / location))
        # A download cache links both the model and its data to files that lie together elsewhere.
        folders = (self.path.parent.resolve(), self.path.resolve().parent)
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
            self.graph.data_files.add(path)
            with path.open("rb") as file:
                file.seek(offset)
                return from_bytes(name, shape, dtype, file.read(length))
        except OSError as error:
            raise ValueError(f"{what} cannot be read: {error.strerror}") from None
