"""opsmith behind the onnx package's two interfaces: Backend and ReferenceEvaluator."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ValueInfoProto, defs, helper
from onnx.backend.base import Backend, BackendRep, namedtupledict
from onnx.reference.op_run import OpRun

from opsmith.graph import arrays
from opsmith.graph.model import Graph
from opsmith.graph.onnx.reader import Reader
from opsmith.graph.onnx.table import OPERATORS
from opsmith.runtime import devices


def model_of(node: Any, attributes: Any, opset: int) -> Any:
    """One node as a model, for inputs of any kind. They are numbered, as a name may come twice."""
    inputs = [name and str(i) for i, name in enumerate(node.input)]
    alone = helper.make_node(node.op_type, inputs, node.output, node.name, domain=node.domain)
    alone.attribute.extend(attributes)
    takes, gives = ([ValueInfoProto(name=n) for n in side if n] for side in (inputs, node.output))
    graph = helper.make_graph([alone], "node", takes, gives)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


class Prepared(BackendRep):
    def __init__(self, model: Any, device: str) -> None:
        self.graph, self.device = Reader(model).read(), devices.canonical(device.lower())
        self.results = namedtupledict("Outputs", [info.name for info in model.graph.output])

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
        return Prepared(model, device)

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        opset = kwargs.get("opset_version", defs.onnx_opset_version())
        if isinstance(inputs, Mapping):
            inputs = [inputs[name] for name in node.input if name]
        return Prepared(model_of(node, node.attribute, opset), device).run(inputs)

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            Reader(model).read()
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
        node, key = self.onnx_node, repr(attributes)
        if key not in self.graphs:
            # The evaluator adds the newest schema's defaults, which older forms may not have.
            given = [
                helper.make_attribute(a.name, attributes[a.name], "", a.type or None)
                for a in node.attribute
            ]
            model = model_of(node, given, self.run_params["opsets"][node.domain])
            self.graphs[key] = Reader(model).read()
        return self.graphs[key](*(x for x, name in zip(inputs, node.input, strict=True) if name))


def reference_ops() -> list[type[OpRun]]:
    """The operators that our kernels run, for `ReferenceEvaluator(model, new_ops=...)`."""
    return [type(name, (Evaluated,), {}) for name in OPERATORS]
