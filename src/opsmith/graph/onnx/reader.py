"""Reads an ONNX model into a graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from opsmith.core.dtypes import BOOL, FLOAT32, INT64
from opsmith.core.errors import printable
from opsmith.graph import reading
from opsmith.graph.adapter import REGISTERED, Adapter
from opsmith.graph.model import Graph
from opsmith.graph.onnx.table import ADAPTERS

Model = onnx.ModelProto

STANDARD = ("", "ai.onnx")
# They concern only 8-bit floats, or ask for less precision than we give.
WITHOUT_EFFECT = ("saturate", "round_mode", "stash_type")
ATTRIBUTE_TYPES = ("FLOAT", "FLOATS", "INT", "INTS", "STRING", "TENSOR")
# The attributes that can hold a Constant's numbers in place of a tensor.
NUMBERS = {"value_float": FLOAT32, "value_floats": FLOAT32, "value_int": INT64, "value_ints": INT64}


def subgraphs(node: Any) -> list[Any]:
    singles = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return [*singles, *(graph for attribute in node.attribute for graph in attribute.graphs)]


def title(node: Any) -> str:
    domain = "" if node.domain in STANDARD else f"{printable(node.domain)}::"
    return domain + printable(node.op_type) + " (control flow)" * bool(subgraphs(node))


def adapter_for(node: Any) -> Adapter | None:
    name = title(node)
    return REGISTERED.get(name) or ADAPTERS.get(name) or REGISTERED.get(name.rpartition("::")[2])


class Reader(reading.Reading):
    def read(self) -> Graph:
        versions = {entry.domain: entry.version for entry in self.model.opset_import}
        if not versions:
            raise ValueError("it is truncated or damaged: it names no operator set")
        main, opset = self.model.graph, max(versions.get(domain, 0) for domain in STANDARD)
        for tensor in main.initializer:
            with self.defining(f"initializer {printable(tensor.name)}", [tensor.name]):
                self.values[tensor.name] = self.constant(tensor)
        for name in (sparse.values.name for sparse in main.sparse_initializer):
            with self.defining(f"initializer {printable(name)}", [name]):
                raise TypeError("it is sparse")
        # An input that has an initializer is a weight.
        for info in (info for info in main.input if info.name not in self.values):
            with self.defining(f"input {printable(info.name)}", [info.name]):
                self.declare(info)
        for node in main.node:
            with self.defining(title(node), node.output):
                self.values |= zip(node.output, self.results(node, opset), strict=False)
        self.graph.output(*(self.value(info.name) for info in main.output))
        return self.finish()

    def declare(self, info: Any) -> None:
        if info.type.WhichOneof("value") not in ("tensor_type", None):
            raise TypeError("it is not a tensor")
        declared = info.type.tensor_type
        dims = declared.shape.dim
        shape = [dim.dim_value if dim.HasField("dim_value") else None for dim in dims]
        self.values[info.name] = self.graph.input(
            printable(info.name),
            shape if declared.HasField("shape") else None,
            reading.dtype_of(declared.elem_type) if declared.elem_type else None,
        )

    def constant(self, tensor: Any, name: str = "") -> Any:
        name, dtype = printable(tensor.name) or name, reading.dtype_of(tensor.data_type)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            at = {entry.key: entry.value for entry in tensor.external_data}
            numbers = [str(at.get(key, 0)) for key in ("offset", "length")]
            if not all(number.isdecimal() and len(number) < 20 for number in numbers):
                raise ValueError(f"it is damaged: tensor {name!r} has offset and length {numbers}")
            location = str(at.get("location", ""))
            data = self.external(name, tensor.dims, dtype, location, *map(int, numbers))
        elif tensor.HasField("raw_data"):
            data = reading.from_bytes(name, tensor.dims, dtype, tensor.raw_data)
        else:
            items = getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type))
            reading.check_size(name, tensor.dims, 1, len(items))
            data = np.array(items, bool) if dtype == BOOL else onnx.numpy_helper.to_array(tensor)
        return self.graph.constant(data.reshape(tensor.dims), name)

    def attributes(self, node: Any) -> dict[str, Any]:
        found = {}
        for attribute in node.attribute:
            name = printable(attribute.name)
            if attribute.AttributeType.Name(attribute.type) not in ATTRIBUTE_TYPES:
                raise TypeError(f"its attribute {name} is of an unsupported type")
            value = onnx.helper.get_attribute_value(attribute)
            if isinstance(value, onnx.TensorProto):
                value = self.constant(value, printable(next(iter(node.output), "")))
            found[name] = value.decode(errors="backslashreplace") if type(value) is bytes else value
        return found

    def results(self, node: Any, opset: int) -> Sequence[Any]:
        inputs = [self.value(name) if name else None for name in node.input]
        names, count = [*map(printable, node.output)], len(node.output)
        if title(node) == "Constant":
            given = self.attributes(node)
            if count != 1 or len(given) != 1 or not {*given} & {"value", *NUMBERS}:
                raise TypeError("it must hold one dense tensor, or numbers")
            ((key, value),) = given.items()
            if key in NUMBERS:
                value = self.graph.constant(np.array(value, NUMBERS[key]), names[0])
            return [value]
        if not (adapter := adapter_for(node)):
            self.list_within(node)
            raise TypeError
        kind = adapter.node_type(title(node))
        if not 0 < count <= (len(kind.outputs) or count):
            raise TypeError(f"it has {count} outputs")
        given = self.attributes(node) | {"opset": opset, "output_count": count}
        for name in {*WITHOUT_EFFECT, "opset", "output_count"} - kind.ports.keys():
            given.pop(name, None)
        names += [""] * (len(kind.outputs) - count)
        ports, name = adapter.ports(kind, inputs, given), printable(node.name) or names[0]
        return self.graph.add_node(kind, ports, name, title(node), names).outputs

    def list_within(self, node: Any) -> None:
        for inner in (inner for graph in subgraphs(node) for inner in graph.node):
            if title(inner) != "Constant" and not adapter_for(inner):
                self.unsupported[title(inner)] += 1
                self.list_within(inner)
