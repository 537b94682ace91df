"""Reads a MindIR model into a graph.

Tuples, monads and the nodes that only order effects are resolved here, and leave no node behind.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np

from opsmith.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS
from opsmith.core.errors import printable
from opsmith.graph import reading
from opsmith.graph.adapter import REGISTERED
from opsmith.graph.mindir.schema import Model as Model
from opsmith.graph.mindir.table import ADAPTERS
from opsmith.graph.model import Graph

DTYPES = reading.DTYPES | {17: FLOAT64}
# An attribute's types. Those up to 16 are a scalar's dtype.
STRING, TENSORS, SEQUENCES, MONADS, NONE = 8, (17, 19), (20, 21), (23, 24), 25
ANY_RANK = [-2]
DEEPEST_TUPLE = 32
# Nodes share tuples and attributes, so a small file could describe billions of items. All its
# nodes together may refer to this many, and to so many more for each node.
SPARE_ITEMS, ITEMS_PER_NODE = 1 << 19, 256

MONAD = object()
TUPLES = ("MakeTuple", "MakeList", "make_list")
ITEMS = ("TupleGetItem", "ListGetItem", "list_getitem", "RealTupleGetItem")
STRUCTURE = ("Constant", "UpdateState", "Load", "Depend", *TUPLES)
CALL = "call"
CONTROL_FLOW = (CALL, "Partial", "Switch", "SwitchLayer", "switch_layer")


def short(name: str) -> str:
    """A name without that of its function, which every name in the file starts with.

    A value that the program left unnamed keeps only its number.
    """
    return re.sub(r"^CNode_.*:", "%", name.partition(":")[2] or name)


class Reader(reading.Reading):
    def __init__(self, model: Any, path: Path) -> None:
        super().__init__(model, path)
        self.primitives = {primitive.name: primitive for primitive in model.primitives}
        self.spare = SPARE_ITEMS + ITEMS_PER_NODE * len(model.graph.nodes)
        self.spare += sum(primitive.ByteSize() for primitive in model.primitives)

    def spend(self, count: int) -> None:
        self.spare -= count
        if self.spare < 0:
            raise ValueError("its tuples and attributes are too large for a model of its size")

    def measured(self, items: list[Any]) -> tuple[Any, ...]:
        level: list[Any] = [items]
        for _ in range(DEEPEST_TUPLE):
            self.spend(sum(map(len, level)))
            if not (level := [item for outer in level for item in outer if type(item) is tuple]):
                return tuple(items)
        raise ValueError(f"its tuples are nested more than {DEEPEST_TUPLE} deep")

    def read(self) -> Graph:
        main = self.model.graph
        if self.model.HasField("little_endian") and not self.model.little_endian:
            raise ValueError("it was exported on a big-endian machine, which is not supported")
        for info in main.inputs:
            name = printable(info.name)
            with self.defining(f"input {short(name)}", [name]):
                self.values[name] = self.declare(short(name), info.tensors, info.description)
        for tensor in main.parameters:
            name = printable(tensor.name)
            with self.defining(f"parameter {short(name)}", [name]):
                self.values[name] = self.graph.constant(self.tensor(tensor), short(name))
        for node in main.nodes:
            self.node(node)
        for node in (node for function in self.model.functions for node in function.nodes):
            operator, _ = self.primitive(node)
            if operator not in (*STRUCTURE, *ITEMS) and not self.adapter(operator):
                self.unsupported[self.title(operator)] += 1
        results = [self.value(printable(info.name)) for info in main.outputs]
        self.graph.output(*(result for result in self.measured(results) if result is not MONAD))
        return self.finish()

    def declare(self, name: str, tensors: Any, description: Any) -> Any:
        """An input. A tuple becomes one per item, and a scalar a tensor of rank 0."""
        if description.type in SEQUENCES and description.values:
            items = enumerate(description.values)
            return tuple(self.declare(f"{name}.{i}", item.tensors, item) for i, item in items)
        if not (tensors := tensors or description.tensors):
            raise TypeError("it is not a tensor")
        dims, dtype = list(tensors[0].dims), reading.dtype_of(tensors[0].data_type, DTYPES)
        is_scalar = description.type not in (0, *TENSORS)
        shape = () if is_scalar else None if dims == ANY_RANK else dims
        return self.graph.input(name, shape, dtype)

    def tensor(self, tensor: Any) -> np.ndarray:
        name, dtype = printable(tensor.name), reading.dtype_of(tensor.data_type, DTYPES)
        if tensor.compression:
            raise TypeError("compressed tensors are not supported")
        if tensor.HasField("external_data"):
            at = tensor.external_data
            location = at.location.decode(errors="surrogateescape")
            return self.external(name, tensor.dims, dtype, location, at.offset, at.length)
        return reading.from_bytes(name, tensor.dims, dtype, tensor.raw_data)

    def attribute(self, attribute: Any, name: str) -> Any:
        """Within a tuple, a scalar is the first item of a repeated field."""
        kind = attribute.type
        if kind in SEQUENCES:
            return tuple(self.attribute(item, name) for item in attribute.values)
        if kind in TENSORS and attribute.tensors:
            if attribute.reference.startswith(b"type:"):
                return reading.dtype_of(attribute.tensors[0].data_type, DTYPES)
            return self.graph.constant(self.tensor(attribute.tensors[0]), name)
        if kind == STRING:
            return printable(next(iter(attribute.strings), attribute.s))
        if kind in (*MONADS, NONE):
            return None if kind == NONE else MONAD
        if kind not in reading.DTYPES:
            raise TypeError(f"values of type {kind} are not supported")
        if DTYPES[kind] in FLOATS:
            is_single = DTYPES[kind] == FLOAT32 or attribute.HasField("f")
            single = attribute.f if is_single else attribute.d
            return next(iter(attribute.floats or attribute.doubles), single)
        number = next(iter(attribute.ints), attribute.i)
        return bool(number) if DTYPES[kind] == BOOL else number

    def primitive(self, node: Any) -> tuple[str, Any]:
        """The operator's name and attributes."""
        if not node.op_type.startswith(b"REF::"):
            return printable(node.op_type), node.attributes
        target = node.op_type.removeprefix(b"REF::")
        if target in self.primitives:
            return printable(self.primitives[target].op_type), self.primitives[target].attributes
        if self.model.functions or printable(target) in self.values:
            return CALL, ()
        raise ValueError(f"it is truncated or damaged: it lacks the primitive {printable(target)}")

    def adapter(self, operator: str) -> Any:
        return REGISTERED.get(operator) or ADAPTERS.get(operator)

    def title(self, operator: str) -> str:
        return f"{operator} (control flow)" if operator in CONTROL_FLOW else operator or "''"

    def node(self, node: Any) -> None:
        operator, attributes = self.primitive(node)
        if len(node.outputs) != 1:
            raise ValueError(f"it is damaged: a {operator} node has {len(node.outputs)} outputs")
        output = printable(node.outputs[0])
        with self.defining(self.title(operator), [output]):
            if operator in CONTROL_FLOW:
                raise TypeError  # its inputs name functions, not values
            inputs = [self.value(printable(name)) for name in node.inputs]
            name = printable(node.scope).rpartition("/")[2] or short(output)
            self.values[output] = self.result(operator, attributes, inputs, name, short(output))

    def result(
        self, operator: str, attributes: Any, inputs: list[Any], name: str, output: str
    ) -> Any:
        if operator == "Constant" and attributes:
            value = next((a for a in attributes if a.name == b"value"), attributes[0])
            return self.attribute(value, output)
        if operator == "UpdateState":
            return MONAD
        if operator in ("Load", "Depend") and inputs:
            return inputs[0]
        inputs = [item for item in inputs if item is not MONAD]
        if operator in TUPLES:
            return self.measured(inputs)
        if operator in ITEMS and list(map(type, inputs)) == [tuple, int]:
            items, index = inputs
            if not -len(items) <= index < len(items):
                raise ValueError(f"it is damaged: {name} takes item {index} of {len(items)}")
            return items[index]

        if not (adapter := self.adapter("TupleGetItem" if operator in ITEMS else operator)):
            raise TypeError
        kind = adapter.node_type(operator)
        # A primitive also carries notes for MindSpore's compiler, which have no port.
        wanted = {*kind.ports, *adapter.renamed, *adapter.only}
        named = {printable(attribute.name): attribute for attribute in attributes}
        wanted &= named.keys()
        self.spend(len(attributes) + sum(named[key].ByteSize() for key in wanted))
        given = {key: self.attribute(named[key], key) for key in wanted}
        ports, names = adapter.ports(kind, self.measured(inputs), given), kind.output_names(output)
        results = self.graph.add_node(kind, ports, name, operator, names).outputs
        return results if results[1:] else results[0]
