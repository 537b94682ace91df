"""What is worked out before anything runs: dead nodes, shapes, constants and lifetimes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from opsmith.graph.nodes import MOST_ITEMS, Node, Value, is_short
from opsmith.graph.trace import COPY, Step, Tensor, Trace, current, leaves, map_leaves

# How many bytes of results are folded: once for the graph, and then in each plan.
GRAPH_FOLD_BYTES = 64 << 20
PLAN_FOLD_BYTES = 1 << 20

# What each value has been traced to: a Tensor, a Python value, or a tuple of those.
Known = dict[Value, Any]
Work = TypeVar("Work", Node, Step)


def live(work: Sequence[Work], outputs: Iterable[Any]) -> list[Work]:
    """The nodes or steps that the outputs depend on. A step dies if only its shape is needed."""
    needed, found = set(outputs), []
    for item in reversed(work):
        if needed.intersection(item.outputs):
            found.append(item)
            needed.update(item.reads)
    return found[::-1]


def blame(error: Exception, node: object) -> None:
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{node}: {error}",)
    else:
        error.add_note(f"in {node}")


@contextmanager
def tracing(trace: Trace, node: object) -> Iterator[None]:
    trace.node, token = node, current.set(trace)
    try:
        yield
    except Exception as error:
        blame(error, node)
        raise
    finally:
        current.reset(token)


def resolved(tree: Any, known: Any) -> Any:
    return map_leaves(lambda item: known[item] if isinstance(item, Value) else item, tree)


def variables(tree: Any) -> list[Tensor]:
    """The distinct tensors whose contents are known only at run time."""
    found = (item for item in leaves(tree) if isinstance(item, Tensor) and item.data is None)
    return list(dict.fromkeys(found))


def awaited(node: Node, known: Any) -> list[Tensor]:
    """The run-time tensors that the host has to read before it can plan `node`."""
    found = []
    for name, value in node.inputs.items():
        if node.type.ports[name].reader:
            given = resolved(value, known)
            for item in leaves(given):
                if isinstance(item, Tensor) and not is_short(item.shape):
                    raise ValueError(
                        f"{node}: {name} has shape {item.shape}; "
                        f"as an attribute it may have {MOST_ITEMS} items at most"
                    )
            found.append(given)
    return variables(tuple(found))


def arguments_of(node: Node, known: Any) -> dict[str, Any]:
    inputs = {name: resolved(value, known) for name, value in node.inputs.items()}
    return node.type.arguments(inputs, node.attributes)


def trace_node(node: Node, known: Any, trace: Trace) -> Known:
    """Infer the node's outputs, and record or fold its steps."""
    with tracing(trace, node):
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
        if node.type.is_traced and all(value in known for value in node.reads):
            awaited(node, known)
            results = trace_node(node, known, trace)
            if not variables(tuple(results.values())):
                known |= results
                continue
        remaining.append(node)
    return remaining, known


def infer(nodes: Sequence[Node], known: Known, trace: Trace) -> None:
    """Add to `known` every value whose shape follows from those that it holds."""
    for node in nodes:
        if node.type.is_traced and known.keys() >= {*node.reads} and not awaited(node, known):
            known |= trace_node(node, known, trace)


class Lifetimes:
    """When each result of some steps dies, and whether its last reader may overwrite it."""

    def __init__(self, steps: Sequence[Step], kept: Iterable[Tensor]) -> None:
        last = {tensor: step for step in steps for tensor in (*step.outputs, *step.reads)}
        made = [tensor for step in steps for tensor in step.outputs]
        self.last = {tensor: last[tensor] for tensor in made}
        for tensor in kept:
            self.last.pop(tensor, None)
        # A result that is not fresh may be a view of anything that its step read.
        self.shared = {
            tensor for step in steps if not step.outputs[0].is_fresh for tensor in step.reads
        }

    def ending_at(self, step: Step) -> list[Tensor]:
        tensors = dict.fromkeys((*step.reads, *step.outputs))
        return [tensor for tensor in tensors if self.last.get(tensor) is step]

    def is_spare(self, tensor: Tensor, step: Step) -> bool:
        return tensor.is_fresh and self.last.get(tensor) is step and tensor not in self.shared

    def is_needless_copy(self, step: Step) -> bool:
        return step.action is COPY and self.is_spare(step.reads[0], step)


def owned_outputs(outputs: Sequence[Tensor], trace: Trace) -> list[Tensor]:
    """The outputs, with a copy for each that shares memory with anything the caller can reach."""
    owners, results = set(), []
    for tensor in outputs:
        owner = tensor.base or tensor
        if not owner.is_fresh or owner in owners or tensor.is_broadcast:
            owner = Tensor(tensor.shape, tensor.dtype, is_fresh=True)
            trace.steps.append(Step(COPY, (tensor,), (owner,), "the outputs"))
            tensor = owner
        owners.add(owner)
        results.append(tensor)
    return results
