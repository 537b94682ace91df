"""opsmith behind the onnx package's two interfaces: Backend and ReferenceEvaluator."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict
from onnx.reference.op_run import OpRun

from opsmith.graph import arrays
from opsmith.graph.model import Graph
from opsmith.graph.onnx import reader
from opsmith.graph.onnx.table import OPERATORS
from opsmith.runtime import devices


class Prepared(BackendRep):
    def __init__(self, graph: Graph, outputs: Sequence[str], device: str) -> None:
        self.graph, self.device = graph, devices.canonical(device.lower())
        self.results = namedtupledict("Outputs", outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """NumPy results, by position or by name, for one input, a list or a dict of them."""
        if isinstance(inputs, Mapping):
            inputs = arrays.in_order(self.graph.inputs, (), inputs)
        given = inputs if isinstance(inputs, list | tuple) else [inputs]
        return self.results(*self.graph.run_numpy(given, self.device))


class OnnxBackend(Backend):
    """Runs ONNX models on the devices "CPU", "CUDA" and "CUDA:N"."""

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> Prepared:
        return Prepared(
            reader.read(model, None), [info.name for info in model.graph.output], device
        )

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        opset = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        values = reader.Reader(opset, None)
        attributes = {a.name: values.attribute(a, a.name) for a in node.attribute}
        attributes = {name: getattr(value, "data", value) for name, value in attributes.items()}
        if isinstance(inputs, Mapping):
            inputs = [inputs[name] for name in node.input if name]
        outputs = [name for name in node.output if name]
        return Prepared(reader.read_node(node, attributes, opset), outputs, device).run(inputs)

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            reader.read(model, None)
        except ValueError:
            return False
        return cls.supports_device(device)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            devices.canonical(device.lower())
        except (ValueError, ModuleNotFoundError):
            return False
        return True


class Evaluated(OpRun):
    """One node of a ReferenceEvaluator's. Inside a function, its attributes may differ by call."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.graphs: dict[str, Graph] = {}

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[np.ndarray, ...]:
        if (key := repr(attributes)) not in self.graphs:
            # The evaluator adds the newest schema's defaults, which older forms may not have.
            given = {a.name: attributes[a.name] for a in self.onnx_node.attribute}
            opset = self.run_params["opsets"][self.onnx_node.domain]
            self.graphs[key] = reader.read_node(self.onnx_node, given, opset)
        present = zip(inputs, self.onnx_node.input, strict=True)
        return self.graphs[key](*(array for array, name in present if name))


def reference_ops() -> list[type[OpRun]]:
    """The operators that our kernels run, for `ReferenceEvaluator(model, new_ops=...)`."""
    return [type(name, (Evaluated,), {}) for name in OPERATORS]
