"""Graphs of opsmith's operators: built by hand, or loaded from MindIR and ONNX files."""

from typing import TYPE_CHECKING, Any

from opsmith.graph.adapter import Adapter, register
from opsmith.graph.arrays import InputError
from opsmith.graph.catalogue import TYPES
from opsmith.graph.files import load, with_extra
from opsmith.graph.model import Graph
from opsmith.graph.nodes import Node, NodeType, Value

if TYPE_CHECKING:
    from opsmith.graph.onnx.backend import OnnxBackend as OnnxBackend
    from opsmith.graph.onnx.backend import reference_ops as reference_ops

__all__ = [
    "TYPES",
    "Adapter",
    "Graph",
    "InputError",
    "Node",
    "NodeType",
    "Value",
    "load",
    "register",
]


def __getattr__(name: str) -> Any:
    """These need the onnx package, which is slow to import."""
    if name in ("OnnxBackend", "reference_ops"):
        return getattr(with_extra("onnx.backend"), name)
    raise AttributeError(f"module 'opsmith.graph' has no attribute {name!r}")
