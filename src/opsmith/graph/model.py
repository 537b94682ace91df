"""The graph."""

import operator
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.errors import checked
from opsmith.core.nested import leaves, map_leaves
from opsmith.core.spec import TensorSpec
from opsmith.graph import arrays
from opsmith.graph.adapter import REGISTERED, Adapter
from opsmith.graph.catalogue import TYPES
from opsmith.graph.nodes import REQUIRED, Node, NodeType, Value, on_host, values_in
from opsmith.graph.running import passes
from opsmith.graph.running.runner import Runner
from opsmith.graph.trace import Tensor, Trace
from opsmith.runtime import devices
from opsmith.runtime.arrays.dlpack import is_producer

PROFILED_RUNS = 5


class Graph:
    """Nodes in the order in which they run. Calling it gives a flat tuple of fresh arrays.

    >>> graph = Graph()
    >>> scores = graph.input("scores", (None, 8), "float32")
    >>> best, experts = graph.add("TopK", x=scores, k=2)
    >>> graph.output(graph.add("CumsumD", x=best, axis=1), experts)
    >>> totals, chosen = graph(np.ones((4, 8), np.float32))
    """

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.input_names: set[str] = set()
        self.nodes: list[Node] = []
        self.outputs: tuple[Any, ...] = ()
        self.values: set[Value] = set()
        self.data_files: set[Path] = set()  # that a model's external data came from

    if TYPE_CHECKING:

        def __call__(self, *inputs: Any, **named: Any) -> tuple[Any, ...]: ...
    else:
        # A method would put one more Python call before every run.
        __call__ = property(operator.attrgetter("runner.call"))

    def __repr__(self) -> str:
        inputs = ", ".join(f"{v.name!r}: {arrays.describe(v.shape, v.dtype)}" for v in self.inputs)
        return f"<Graph({inputs}) of {len(self.nodes)} nodes>"

    @cached_property
    def runner(self) -> Runner:
        if not self.outputs:
            raise ValueError("the graph has no outputs; name them with its output()")
        return Runner(tuple(self.inputs), self.nodes, self.outputs)

    def new_value(self, value: Value) -> Value:
        vars(self).pop("runner", None)
        self.values.add(value)
        return value

    def input(
        self, name: str, shape: Sequence[int | None] | None = None, dtype: Any = None
    ) -> Value:
        """Add an input. None stands for any shape or dtype, and None or -1 for any length."""
        if name in self.input_names:
            raise ValueError(f"there are two inputs named {name!r}")
        if shape is not None:
            try:
                shape = tuple(None if n is None or n == -1 else operator.index(n) for n in shape)
            except TypeError:
                raise TypeError(
                    f"input {name!r} has shape {shape!r}; it must be a list of integers and Nones"
                ) from None
            if any(n and n < 0 for n in shape):
                raise ValueError(f"input {name!r} has shape {shape}; no length may be negative")
        dtype = None if dtype is None else dtypes.as_dtype(dtype, f"the dtype of input {name!r}")
        self.input_names.add(name)
        self.inputs.append(self.new_value(Value(name, shape, dtype)))
        return self.inputs[-1]

    def constant(self, array: Any, name: str = "constant") -> Value:
        """Add a copy of an array. Arrays given to `add` become constants by themselves."""
        data = np.array(arrays.to_numpy(arrays.as_array(array, name)), order="C")
        return self.new_value(Value(name, data.shape, data.dtype, data))

    def add(self, type: str, /, *inputs: Any, name: str | None = None, **named: Any) -> Any:
        """Add a node, and give its output, or a tuple of them.

        Inputs and attributes go by name, or in the type's order. Each may be a value of this
        graph, an array, a number or a list.
        """
        if type not in TYPES and type not in REGISTERED:
            raise ValueError(f"there is no node type {type!r}; there are {', '.join(TYPES)}")
        adapter = REGISTERED.get(type) or Adapter(type)
        kind = adapter.node_type(type)
        if named.keys() & (order := adapter.order(kind))[: len(inputs)]:
            raise TypeError(f"{type} takes {', '.join(order)}, each once")
        given, name = adapter.ports(kind, inputs, named), name or f"{type}{len(self.nodes)}"
        outputs = self.add_node(kind, given, name, type if type in REGISTERED else "").outputs
        return outputs[0] if len(outputs) == 1 else outputs

    def add_node(
        self,
        kind: NodeType,
        given: Mapping[str, Any],
        name: str,
        source: str,
        outputs: Sequence[str] = (),
    ) -> Node:
        """A constant that is given for an attribute becomes its value. `outputs` are names."""
        given = {port: self.own(value) for port, value in given.items() if value is not None}
        required = {port for port in kind.ports if kind.ports[port].default is REQUIRED}
        for fault, ports in (("has no", given.keys() - kind.ports), ("needs", required - {*given})):
            if ports:
                names = ", ".join(map(repr, sorted(ports)))
                raise TypeError(f"{kind.name} {fault} {names}; it takes {', '.join(kind.ports)}")
        inputs, attributes = {}, {}
        for port in filter(given.__contains__, kind.ports):
            if port in kind.inputs or values_in(map_leaves(on_host, given[port])):
                inputs[port] = given[port]
            else:
                attributes[port] = kind.ports[port].read(given[port], f"{kind.name}'s {port}")
        values = tuple(self.new_value(Value(own)) for own in outputs or kind.output_names(name))
        self.nodes.append(Node(name, kind, inputs, attributes, values, source))
        return self.nodes[-1]

    def own(self, item: Any) -> Any:
        """With constants for arrays, and tuples for lists."""
        if isinstance(item, tuple | list):
            return tuple(map(self.own, item))
        if isinstance(item, Value) and item not in self.values:
            raise ValueError(f"{item} belongs to another graph")
        return self.constant(item) if is_producer(item) and not isinstance(item, type) else item

    def output(self, *values: Any) -> None:
        """Add outputs, after those that the graph has."""
        vars(self).pop("runner", None)
        self.outputs += self.own(values)

    def run_numpy(self, inputs: Sequence[Any], device: str | None) -> list[np.ndarray]:
        """Run on a device, from and to NumPy arrays. A bad index is an error on a GPU too."""
        with checked():
            return [arrays.to_numpy(result) for result in self(*self.placed(inputs, device))]

    def placed(self, inputs: Sequence[Any], device: str | None) -> list[Any]:
        """The inputs, checked, as NumPy arrays for the CPU and as PyTorch tensors for a GPU."""
        found, _ = arrays.adopt(self.inputs, arrays.in_order(self.inputs, inputs, {}), ())
        return [arrays.place(array, None if device == "cpu" else device) for array in found]

    def infer(self, *inputs: Any) -> tuple[TensorSpec | None, ...]:
        """The outputs' shapes and dtypes, for inputs given as arrays or as specs.

        An output that depends on a run-time attribute or on a user's function is None.
        """
        known = dict(self.runner.constants)
        for value, given in zip(self.inputs, arrays.in_order(self.inputs, inputs, {}), strict=True):
            if not hasattr(given, "shape"):
                given = arrays.as_array(given, f"input {value.name!r}", value.dtype)
            known[value] = Tensor.like(given)
            arrays.check(value, known[value])
        passes.infer(self.runner.nodes, known, Trace(passes.PLAN_FOLD_BYTES))
        specs: list[TensorSpec | None] = []
        for output in leaves(self.outputs):
            if isinstance(output, Value) and output not in known:
                specs.append(None)
            else:
                specs += (
                    TensorSpec(t.shape, t.dtype) for t in passes.output_tensors((output,), known)
                )
        return tuple(specs)

    def profile(self, /, *inputs: Any, **named: Any) -> dict[Node, float]:
        """The seconds that each node takes in a warm run, waiting for the device after each.

        Each is the least of five runs. Nodes that leave nothing to run are left out.
        """
        runs: list[dict[Any, float]] = []
        start = 0.0
        is_gpu = any(getattr(array, "is_cuda", False) for array in (*inputs, *named.values()))
        wait = devices.torch_module().cuda.synchronize if is_gpu else lambda: None

        def tick(node: Any) -> None:
            nonlocal start
            wait()
            runs[-1][node] += time.perf_counter() - start
            start = time.perf_counter()

        runner = Runner(self.inputs, self.nodes, self.outputs, tick)
        for _ in range(1 + PROFILED_RUNS):
            runs.append(defaultdict(float))
            start = time.perf_counter()
            runner.call(*inputs, **named)
        return {node: min(run[node] for run in runs) for node in self.nodes if node in runs[0]}
