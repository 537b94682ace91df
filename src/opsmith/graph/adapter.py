"""From a front end's operators to types of node. Each front end has a table of adapters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opsmith.graph.catalogue import TYPES
from opsmith.graph.nodes import NodeType
from opsmith.toolchain.plans import declarations


@dataclass(frozen=True)
class Adapter:
    """How one operator of a front end becomes a node.

    `inputs` names the port of each of the operator's inputs, by default the type's own order;
    `_` drops an input and `*port` takes all the rest. Attributes keep their names, unless
    `renamed`. `defaults` are the front end's own, and `only` holds the one value that is
    supported for an input or attribute that has no port.
    """

    type: str | NodeType | Callable[..., Any]  # a function is traced, as a type of its own
    inputs: str = ""
    renamed: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    only: Mapping[str, Any] = field(default_factory=dict)

    def node_type(self, source: str) -> NodeType:
        if isinstance(self.type, str):
            return TYPES[self.type]
        return NodeType.of_function(source, self.type) if callable(self.type) else self.type

    def order(self, kind: NodeType) -> list[str]:
        return self.inputs.split() or list(kind.ports)

    def ports(
        self, kind: NodeType, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> dict[str, Any]:
        names = self.order(kind)
        if names and names[-1].startswith("*"):
            inputs = [*inputs[: len(names) - 1], tuple(inputs[len(names) - 1 :])]
        if len(inputs) > len(names):
            raise TypeError(f"{kind.name} takes {', '.join(names)}; it has {len(inputs)} inputs")
        given = {self.renamed.get(name, name): value for name, value in attributes.items()}
        pairs = zip(names, inputs, strict=False)
        given |= {name.lstrip("*"): v for name, v in pairs if name != "_" and v is not None}
        for name, value in self.only.items():
            if given.pop(name, value) != value:
                raise TypeError(f"only {name} = {value!r} is supported")
        return {**self.defaults, **given}


# The adapters that users have registered, for every front end and for `Graph.add`.
REGISTERED: dict[str, Adapter] = {}


def register(name: str, function: Any = None, *, outputs: str = "y") -> Any:
    """Make `function` a type of node, which also runs any model's operator of that name.

    It takes arrays by its positional parameters, which it must not change, and attributes by its
    keyword-only ones. `outputs` names its results, such as "values indices". It may instead be
    an opsmith operator, or an `Adapter` to a type that exists. Usable as a decorator.
    """
    if function is None:
        return lambda function: register(name, function, outputs=outputs)
    if isinstance(function, Adapter):
        if isinstance(function.type, str) and function.type not in TYPES:
            raise ValueError(f"{name} is adapted to {function.type!r}, which is no node type")
        REGISTERED[name] = function
        return function
    if declaration := declarations().get(function):
        kind = NodeType.of_operator(name, declaration, " ".join(declaration.operands), outputs)
    else:
        kind = replace(NodeType.of_function(name, function, outputs), is_traced=False)
    if not kind.outputs:
        raise ValueError(f"outputs is {outputs!r}; it must name at least one")
    TYPES[name], REGISTERED[name] = kind, Adapter(kind)
    return function
