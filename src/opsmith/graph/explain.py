"""What each node of a graph was adapted to, what runs for it, and its shapes."""

import contextlib
from collections import defaultdict
from typing import Any

from opsmith.core.nested import map_leaves
from opsmith.graph.arrays import describe
from opsmith.graph.model import Graph
from opsmith.graph.nodes import Node, Value, values_in
from opsmith.graph.running import passes
from opsmith.graph.trace import COPY, Tensor, Trace
from opsmith.ops.attributes import plain

# Shapes are inferred with each of these for every dynamic length, and a length that differs
# between the trials is dynamic too. They have many divisors, to suit most reshapes.
TRIAL_LENGTHS = (24, 48, 5040, 10080)


def explain(graph: Graph) -> dict[str, Any]:
    """Plain data, ready for JSON."""
    outputs = values_in(graph.outputs)
    live = passes.live(graph.nodes, outputs)
    remaining, constants = passes.fold_constants(
        live, (v for v in graph.values if v.data is not None)
    )
    is_dynamic = any(None in (value.shape or ()) for value in graph.inputs)
    seen: dict[Value, list[Any]] = defaultdict(list)
    runs = dict.fromkeys(graph.nodes, "nothing: no output needs it")
    runs |= dict.fromkeys(live, "nothing: folded")
    runs |= {n: "planned at run time" if n.type.is_traced else "its function" for n in remaining}

    for length in TRIAL_LENGTHS if is_dynamic else (0,):
        known = constants | {
            value: Tensor(tuple(length if n is None else n for n in value.shape), value.dtype)
            for value in graph.inputs
            if value.shape is not None and value.dtype is not None
        }
        # A trial length may not suit a node. Without one, a failure is the model's own.
        unsuitable = (ArithmeticError, IndexError, MemoryError, TypeError, ValueError) * is_dynamic
        for node in remaining:
            with contextlib.suppress(*unsuitable):
                trace = Trace(0)
                passes.infer([node], known, trace)
                if node.outputs[0] in known:
                    names = ("copy" if s.action is COPY else s.action.name for s in trace.steps)
                    runs[node] = ", ".join(dict.fromkeys(names)) or "nothing: settled by planning"
        for value, traced in known.items():
            seen[value].append(traced)

    def entry(value: Value) -> dict[str, Any]:
        trials = seen[value]
        if value.dtype is not None or not isinstance(next(iter(trials), None), Tensor):
            shape, dtype = value.shape, value.dtype
        else:
            shape, dtype = common_shape(trials, 1 + is_dynamic), trials[0].dtype
        is_tensor = all(isinstance(traced, Tensor) for traced in trials)
        return {
            "name": value.name,
            "dtype": None if dtype is None else dtype.name,
            "shape": shape,
            "type": describe(shape, dtype) if is_tensor else type(trials[0]).__name__,
        }

    return {
        "inputs": [entry(value) for value in graph.inputs],
        "nodes": [
            row(node, runs[node]) | {"outputs": [*map(entry, node.outputs)]} for node in graph.nodes
        ],
        "outputs": [entry(value) for value in outputs],
    }


def common_shape(trials: list[Tensor], needed: int) -> tuple[int | None, ...] | None:
    if len({tensor.ndim for tensor in trials}) > 1:
        return None
    lengths = zip(*(tensor.shape for tensor in trials), strict=True)
    return tuple(n[0] if len(set(n)) == 1 and len(n) >= needed else None for n in lengths)


def row(node: Node, runs: str) -> dict[str, Any]:
    def shown(item: Any) -> Any:
        if isinstance(item, Value):
            return item.name if item.data is None or item.shape else shown(item.data[()])
        item = plain(item)
        # JSON has no infinity.
        is_json = isinstance(item, int | None) or (isinstance(item, float) and item - item == 0)
        return item if is_json else str(item)

    return {
        "name": node.name,
        "operator": node.source,
        "type": node.type.name,
        "runs": runs,
        "inputs": {port: map_leaves(shown, given) for port, given in node.inputs.items()},
        "attributes": {port: map_leaves(shown, given) for port, given in node.attributes.items()},
    }
