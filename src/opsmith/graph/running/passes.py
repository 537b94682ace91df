"""What is worked out before anything runs: dead nodes, shapes and constants."""

from collections.abc import Iterable, Sequence
from typing import Any

from opsmith.core.nested import leaves, map_leaves
from opsmith.graph.glue.shapes import as_tensor
from opsmith.graph.nodes import MOST_ITEMS, Node, Value, is_short
from opsmith.graph.trace import Step, Tensor, Trace

# How many bytes of results are folded: once for the graph, and then in each plan.
GRAPH_FOLD_BYTES = 64 << 20
PLAN_FOLD_BYTES = 1 << 20

# What each value has been traced to: a Tensor, a Python value, or a tuple of those.
Known = dict[Value, Any]


def live[Work: (Node, Step)](work: Sequence[Work], outputs: Iterable[Any]) -> list[Work]:
    """The nodes or steps that the outputs depend on. A step dies if only its shape is needed."""
    needed, found = set(outputs), []
    for item in reversed(work):
        if needed.intersection(item.outputs):
            found.append(item)
            needed.update(item.reads)
    return found[::-1]


def resolved(tree: Any, known: Any) -> Any:
    return map_leaves(lambda item: known[item] if isinstance(item, Value) else item, tree)


def variables(trees: Iterable[Any]) -> list[Tensor]:
    """The distinct tensors whose contents are known only at run time."""
    found = (t for t in leaves(tuple(trees)) if isinstance(t, Tensor) and t.data is None)
    return list(dict.fromkeys(found))


def awaited(node: Node, known: Any) -> list[Tensor]:
    """The run-time tensors that the host has to read before it can plan `node`."""
    read = {n: resolved(v, known) for n, v in node.inputs.items() if node.type.ports[n].reader}
    for name, given in read.items():
        for item in leaves((given,)):
            if isinstance(item, Tensor) and not is_short(item.shape):
                raise ValueError(
                    f"{node}: {name} has shape {item.shape}; "
                    f"as an attribute it may have {MOST_ITEMS} items at most"
                )
    return variables(read.values())


def is_traceable(node: Node, known: Known) -> bool:
    return node.type.is_traced and known.keys() >= {*node.reads} and not awaited(node, known)


def arguments_of(node: Node, known: Any) -> dict[str, Any]:
    """Those of its type's function, from its traced inputs and its attributes."""
    inputs, arguments = {name: resolved(v, known) for name, v in node.inputs.items()}, {}
    for name, port in node.type.ports.items():
        value = inputs.get(name, node.attributes.get(name, port.default))
        if port.reader and name in inputs:
            value = port.read(value, name)
        elif port.convert and value is not None:
            value = port.convert(value, name)
        arguments[port.parameter] = value
    return arguments


def trace_node(node: Node, known: Any, trace: Trace) -> Known:
    """Infer the node's outputs, and record or fold its steps."""
    with trace.of(node):
        results = node.type.function(**arguments_of(node, known))
        if len(node.type.outputs) == 1:
            results = (results,)
        elif len(results) != len(node.outputs):
            raise ValueError(f"it gives {len(results)} results to {len(node.outputs)} outputs")
        return dict(zip(node.outputs, results, strict=True))


def fold_constants(nodes: Sequence[Node], constants: Iterable[Value]) -> tuple[list[Node], Known]:
    """The nodes that remain, and the values that are the same in every run."""
    known: Known = {value: Tensor.of(value.data) for value in constants}
    remaining, trace = [], Trace(GRAPH_FOLD_BYTES)
    for node in nodes:
        results = trace_node(node, known, trace) if is_traceable(node, known) else None
        if results is None or variables(results.values()):
            remaining.append(node)
        else:
            known |= results
    return remaining, known


def infer(nodes: Sequence[Node], known: Known, trace: Trace) -> None:
    """Add to `known` every value whose shape follows from those that it holds."""
    for node in nodes:
        if is_traceable(node, known):
            known |= trace_node(node, known, trace)


def output_tensors(outputs: tuple[Any, ...], known: Any) -> list[Tensor]:
    """A tuple gives its items, and None gives nothing."""
    return [as_tensor(item) for item in leaves(resolved(outputs, known)) if item is not None]


def owned(outputs: Sequence[Tensor], trace: Trace) -> list[Tensor]:
    """The outputs, with a copy for each that shares memory with anything the caller can reach."""
    owners, results = set(), []
    for tensor in outputs:
        owner = tensor.base or tensor
        if not owner.is_fresh or owner in owners or tensor.is_broadcast:
            tensor = owner = trace.copy(tensor)
        owners.add(owner)
        results.append(tensor)
    return results
