"""Loading a model file, in whichever format its first bytes show."""

import importlib
import os
from pathlib import Path
from types import ModuleType

from opsmith.core.errors import printable
from opsmith.graph.model import Graph

MOST_BYTES = 2**31 - 1  # protobuf's limit

FOREIGN = {
    b"PK\x03\x04": "a zip archive, such as an .npz or a PyTorch checkpoint",
    b"\x93NUMPY": "a NumPy array",
    b"\x1f\x8b": "compressed with gzip",
    b"\x89HDF": "an HDF5 file",
    b"version https://git-lfs": "a Git LFS pointer, whose file has not been fetched",
    b"\xd8\x5e\x3a\x7f": "encrypted",
    b"\xd9\x5e\x3a\x7f": "encrypted",
}


def with_extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(f"opsmith.graph.{module}")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'models need protobuf and onnx: run pip install ".[graph]" in the opsmith folder'
        ) from error


def load(path: str | os.PathLike[str]) -> Graph:
    """Read a MindIR or ONNX file.

    A file that is damaged or of another kind is a ValueError, and so is one with nodes that
    opsmith cannot run, all of which it lists.
    """
    path = Path(path)
    try:
        if (size := path.stat().st_size) > MOST_BYTES:
            raise ValueError(f"it has {size} bytes, and no MindIR or ONNX file reaches 2 GiB")
        if not path.is_file():
            raise ValueError("it is not a regular file")
        return parse(path.read_bytes(), path)
    except ValueError as error:
        raise ValueError(printable(f"{path}: {error}")) from None


def parse(data: bytes, path: Path) -> Graph:
    if not data:
        raise ValueError("the file is empty")
    for start, kind in FOREIGN.items():
        if data.startswith(start):
            raise ValueError(f"it is {kind}; it must be a plain MindIR or ONNX model")
    # Both open with field 1, their version: ONNX's is a number and MindIR's is text.
    is_onnx = {0x08: True, 0x0A: False}.get(data[0], path.suffix.lower() == ".onnx")
    reader = with_extra("onnx.reader" if is_onnx else "mindir.reader")
    from google.protobuf.message import DecodeError

    try:
        model = reader.Model.FromString(data)
    except DecodeError:
        model = None
    if model is None or not model.HasField("graph"):
        raise ValueError("it is truncated or damaged, or is not a MindIR or ONNX model")
    graph: Graph = reader.Reader(model, path).read()
    return graph
