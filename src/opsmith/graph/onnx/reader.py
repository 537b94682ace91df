"""Reads an ONNX model into a graph."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from opsmith.core.dtypes import FLOAT32, INT64
from opsmith.graph import storage
from opsmith.graph.adapter import REGISTERED, Adapter, printable
from opsmith.graph.files import Builder
from opsmith.graph.model import Graph
from opsmith.graph.onnx.table import ADAPTERS

Model = onnx.ModelProto

STANDARD = ("", "ai.onnx")
# They concern only 8-bit floats, or ask for less precision than we give.
WITHOUT_EFFECT = ("saturate", "round_mode", "stash_type")
CONSTANTS = {
    "value_float": FLOAT32,
    "value_floats": FLOAT32,
    "value_int": INT64,
    "value_ints": INT64,
}
PLAIN = {
    AttributeProto.FLOAT: "f",
    AttributeProto.INT: "i",
    AttributeProto.FLOATS: "floats",
    AttributeProto.INTS: "ints",
}


def read(model: Any, path: Path | None) -> Graph:
    versions = {entry.domain: entry.version for entry in model.opset_import}
    if not versions:
        raise ValueError("it is truncated or damaged: it names no operator set")
    reader = Reader(max(versions.get(domain, 0) for domain in STANDARD), path)
    main = model.graph
    for tensor in main.initializer:
        with reader.defining(f"initializer {printable(tensor.name)}", [tensor.name]):
            reader.values[tensor.name] = reader.constant(tensor)
    for name in (sparse.values.name for sparse in main.sparse_initializer):
        with reader.defining(f"initializer {printable(name)}", [name]):
            raise TypeError("it is sparse")
    # An input that has an initializer is a weight.
    for info in (info for info in main.input if info.name not in reader.values):
        with reader.defining(f"input {printable(info.name)}", [info.name]):
            reader.declare(info)
    for node in main.node:
        reader.node(node)
    reader.graph.output(*(reader.value(info.name) for info in main.output))
    return reader.finish()


def read_node(node: Any, attributes: Mapping[str, Any], opset: int) -> Graph:
    """A graph of one node, whose attributes are given as values, for inputs of any kind."""
    reader = Reader(opset, None)
    inputs = [reader.graph.input(str(i)) if name else None for i, name in enumerate(node.input)]
    with reader.defining(title(node), node.output):
        reader.adapt(node, inputs, attributes)
    reader.graph.output(*(reader.values[name] for name in node.output if name))
    return reader.finish()


def subgraphs(node: Any) -> list[Any]:
    singles = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return [*singles, *(graph for attribute in node.attribute for graph in attribute.graphs)]


def title(node: Any) -> str:
    domain = "" if node.domain in STANDARD else f"{printable(node.domain)}::"
    return domain + printable(node.op_type) + " (control flow)" * bool(subgraphs(node))


def adapter_for(node: Any) -> Adapter | None:
    name = title(node)
    return REGISTERED.get(name) or ADAPTERS.get(name) or REGISTERED.get(name.rpartition("::")[2])


class Reader(Builder):
    def __init__(self, opset: int, path: Path | None) -> None:
        super().__init__()
        self.opset, self.external = opset, storage.ExternalData(path, self.graph.data_files)

    def declare(self, info: Any) -> None:
        if info.type.WhichOneof("value") not in ("tensor_type", None):
            raise TypeError("it is not a tensor")
        declared = info.type.tensor_type
        dims = declared.shape.dim
        shape = [dim.dim_value if dim.HasField("dim_value") else None for dim in dims]
        self.values[info.name] = self.graph.input(
            printable(info.name),
            shape if declared.HasField("shape") else None,
            storage.dtype_of(declared.elem_type) if declared.elem_type else None,
        )

    def constant(self, tensor: Any, name: str = "") -> Any:
        name, dtype = printable(tensor.name) or name, storage.dtype_of(tensor.data_type)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            at = {entry.key: entry.value for entry in tensor.external_data}
            numbers = [str(at.get(key, 0)) for key in ("offset", "length")]
            if not all(number.isdecimal() and len(number) < 20 for number in numbers):
                raise ValueError(f"it is damaged: tensor {name!r} has offset and length {numbers}")
            location = str(at.get("location", ""))
            data = self.external.read(name, tensor.dims, dtype, location, *map(int, numbers))
        elif tensor.HasField("raw_data"):
            data = storage.from_bytes(name, tensor.dims, dtype, tensor.raw_data)
        else:
            items = getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type))
            storage.check_size(name, tensor.dims, 1, len(items))
            data = (
                np.array(items, bool) if dtype.kind == "b" else onnx.numpy_helper.to_array(tensor)
            )
        return self.graph.constant(data.reshape(tensor.dims), name)

    def attribute(self, attribute: Any, owner: str) -> Any:
        if attribute.type in PLAIN:
            value = getattr(attribute, PLAIN[attribute.type])
            return value if isinstance(value, int | float) else tuple(value)
        if attribute.type == AttributeProto.STRING:
            return attribute.s.decode(errors="backslashreplace")
        if attribute.type == AttributeProto.TENSOR:
            return self.constant(attribute.t, owner)
        raise TypeError(f"its attribute {printable(attribute.name)} is of an unsupported type")

    def node(self, node: Any) -> None:
        inputs = [self.value(name) if name else None for name in node.input]
        first = printable(next(iter(node.output), ""))
        with self.defining(title(node), node.output):
            if title(node) != "Constant" and not adapter_for(node):
                self.list_within(node)
                raise TypeError
            given = {printable(a.name): self.attribute(a, first) for a in node.attribute}
            if title(node) != "Constant":
                self.adapt(node, inputs, given)
            elif len(node.output) != 1 or len(given) != 1 or not {*given} & {"value", *CONSTANTS}:
                raise TypeError("it must hold one dense tensor, or numbers")
            else:
                ((key, value),) = given.items()
                if key in CONSTANTS:
                    value = self.graph.constant(np.array(value, CONSTANTS[key]), first)
                self.values[node.output[0]] = value

    def list_within(self, node: Any) -> None:
        for inner in (inner for graph in subgraphs(node) for inner in graph.node):
            if title(inner) != "Constant" and not adapter_for(inner):
                self.unsupported[title(inner)] += 1
                self.list_within(inner)

    def adapt(self, node: Any, inputs: list[Any], attributes: Mapping[str, Any]) -> None:
        if not (adapter := adapter_for(node)):
            raise TypeError
        kind, count = adapter.node_type(title(node)), len(node.output)
        if not 0 < count <= (len(kind.outputs) or count):
            raise TypeError(f"it has {count} outputs")
        given = {**attributes, "opset": self.opset, "output_count": count}
        for name in {*WITHOUT_EFFECT, "opset", "output_count"} - kind.ports.keys():
            given.pop(name, None)
        names = [*map(printable, node.output), *[""] * (len(kind.outputs) - count)]
        ports, name = adapter.ports(kind, inputs, given), printable(node.name) or names[0]
        added = self.graph.add_node(kind, ports, name, title(node), names)
        self.values |= zip(node.output, added.outputs, strict=False)
