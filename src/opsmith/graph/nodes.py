"""Values, nodes, and what a type of node is."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from opsmith.core.dtypes import DType
from opsmith.core.nested import leaves, map_leaves
from opsmith.graph.glue import shapes
from opsmith.graph.trace import Tensor, call
from opsmith.ops import attributes
from opsmith.ops.declaration import Declaration, Role

REQUIRED = inspect.Parameter.empty
# The longest tensor that is read as an attribute, and the most parts of a split.
MOST_ITEMS = 4096


@dataclass(eq=False, frozen=True, repr=False)
class Value:
    """An input, a constant or a node's output. An input's None stands for anything."""

    name: str
    shape: tuple[int | None, ...] | None = None
    dtype: DType | None = None
    data: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"Value({self.name!r})"


def is_short(shape: tuple[int, ...]) -> bool:
    return math.prod(n or 1 for n in shape) <= MOST_ITEMS


def on_host(item: Any) -> Any:
    """A constant as numbers, which keep their dtype. Anything else stays as it is."""
    if isinstance(item, Value | Tensor) and item.data is not None and is_short(item.data.shape):
        item = item.data
    if isinstance(item, np.ndarray):
        return tuple(map(on_host, item)) if item.ndim else item[()]
    return item


def single(value: Any, name: str) -> Any:
    """Front ends pass one number as a tensor of shape (1,) too."""
    return value[0] if isinstance(value, tuple) and len(value) == 1 else value


def any_value(value: Any, name: str) -> Any:
    return map_leaves(attributes.plain, value)


@dataclass(frozen=True)
class Port:
    """An input or an attribute, and the function's parameter that receives it."""

    parameter: str
    default: Any = REQUIRED
    reader: attributes.Reader | None = None  # only if the host needs the value, to plan
    convert: attributes.Reader | None = None  # what makes a traced value fit for the function

    def read(self, value: Any, name: str) -> Any:
        value = map_leaves(on_host, value)
        if self.reader in (attributes.integer, attributes.flag, attributes.real):
            value = single(value, name)
        return (self.reader or any_value)(value, name)


@dataclass(frozen=True)
class NodeType:
    """A kind of node. Its function traces it, unless it is a user's and takes real arrays."""

    name: str
    function: Callable[..., Any] = field(repr=False)
    ports: Mapping[str, Port] = field(repr=False)  # the inputs, then the attributes
    inputs: tuple[str, ...]
    outputs: tuple[str, ...] = ("y",)  # none if each node has a number of its own
    is_traced: bool = field(default=True, repr=False)

    @property
    def attributes(self) -> dict[str, Any]:
        """Each attribute's default, or REQUIRED."""
        return {name: port.default for name, port in self.ports.items() if name not in self.inputs}

    def output_names(self, stem: str) -> list[str]:
        return [stem] if len(self.outputs) == 1 else [f"{stem}.{port}" for port in self.outputs]

    @staticmethod
    def of_operator(
        name: str, declaration: Declaration[Any], inputs: str, outputs: str = "y", **defaults: Any
    ) -> NodeType:
        """An input feeds the parameter of its name or position. The others are attributes."""
        parameters = declaration.signature.parameters
        fed = {
            port: port if port in parameters else list(parameters)[position]
            for position, port in enumerate(inputs.split())
        }
        fed |= {other: other for other in parameters if other not in (*fed.values(), "device")}
        readers = declaration.attributes | dict.fromkeys(declaration.having(Role.BOUND), single)
        ports = {
            port: Port(
                own, defaults.get(port, parameters[own].default), readers.get(own), shapes.stacked
            )
            for port, own in fed.items()
        }
        function = partial(call, declaration)
        return NodeType(name, function, ports, tuple(inputs.split()), tuple(outputs.split()))

    @staticmethod
    def of_function(name: str, function: Callable[..., Any], outputs: str = "y") -> NodeType:
        """Attributes are keyword-only, or annotated as a declaration's are."""
        ports = {}
        for own, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{name} has the parameter {parameter}; each must take a keyword")
            annotated = filter(callable, getattr(parameter.annotation, "__metadata__", ()))
            reader = next(
                annotated, any_value if parameter.kind is parameter.KEYWORD_ONLY else None
            )
            convert = shapes.as_tensor if parameter.annotation is Tensor else None
            ports[own] = Port(own, parameter.default, reader, convert)
        inputs = tuple(own for own, port in ports.items() if not port.reader)
        return NodeType(name, function, ports, inputs, tuple(outputs.split()))

    def meaning(self, function: Callable[..., Any]) -> NodeType:
        """The same ports, as a front end understands them."""
        return replace(self, function=function)


@dataclass(eq=False, frozen=True)
class Node:
    """An attribute whose value arrives at run time is among the inputs."""

    name: str
    type: NodeType
    inputs: Mapping[str, Any]  # each a Value, a Python value, or a tuple of those
    attributes: Mapping[str, Any]
    outputs: tuple[Value, ...]
    source: str  # the front end's name for the operator

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.type.name})"

    @property
    def reads(self) -> list[Value]:
        return values_in(tuple(self.inputs.values()))

    @property
    def operands(self) -> dict[str, Any]:
        """The inputs that it computes with. The host reads the others, to plan it."""
        return {name: v for name, v in self.inputs.items() if not self.type.ports[name].reader}


def values_in(tree: Any) -> list[Value]:
    return [item for item in leaves((tree,)) if isinstance(item, Value)]
