"""Plans a graph once per signature of its inputs, and runs it.

Tracing stops where it needs something that only a run can tell: the value of an attribute that
arrives as a tensor, or what a user's function returns. The steps so far become one stage, and the
next stage is planned once per answer.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.nested import map_leaves
from opsmith.graph import arrays
from opsmith.graph.glue import shapes
from opsmith.graph.nodes import Node, Value, values_in
from opsmith.graph.running import passes
from opsmith.graph.running.passes import Known
from opsmith.graph.running.program import Program
from opsmith.graph.trace import Glue, Step, Tensor, Trace
from opsmith.runtime.arguments import is_foreign
from opsmith.runtime.arrays import dlpack
from opsmith.runtime.arrays.kind import FINGERPRINTS
from opsmith.runtime.bridge import is_compiling
from opsmith.runtime.codegen import Run, define
from opsmith.runtime.eager import get_num_threads, remember

PLANS_PER_GRAPH = 128


@dataclass(eq=False)
class Stage:
    run: Run  # gives the graph's outputs or, if another stage follows, an array for each of `kept`
    position: int  # of the node that the next stage starts with
    known: Known
    kept: Sequence[Tensor]
    awaited: Sequence[int]  # which of `kept` the next stage depends on
    is_read: bool  # whether on their values, as attributes, or only on their layouts

    def answers(self, found: Sequence[Any]) -> Hashable:
        if self.is_read:  # as text, so that NaN equals itself and -0.0 differs from 0.0
            return (self, *[repr(found[i].tolist()) for i in self.awaited])
        return (self, *[FINGERPRINTS[type(found[i])](found[i]) for i in self.awaited])


class Runner:
    def __init__(
        self,
        inputs: Sequence[Value],
        nodes: Sequence[Node],
        outputs: tuple[Any, ...],
        tick: Callable[[Any], None] | None = None,
    ) -> None:
        self.inputs, self.outputs, self.tick = inputs, outputs, tick
        results = values_in(outputs)
        live = passes.live(nodes, results)
        reads = [*results, *(value for node in live for value in node.reads)]
        self.nodes, known = passes.fold_constants(live, [v for v in reads if v.data is not None])
        self.last_read = {value: i for i, node in enumerate(self.nodes) for value in node.reads}
        self.last_read |= dict.fromkeys(results, len(self.nodes))
        self.constants = {value: known[value] for value in known if value in self.last_read}
        computed_with = [given for node in self.nodes for given in node.operands.values()]
        self.host_read = set(inputs) - set(values_in((*computed_with, outputs)))

        self.plans: dict[Hashable, Run] = {}
        names = "".join(f"x{i}, " for i in range(len(inputs)))
        key = "".join(f", fingerprints[type(x{i})](x{i})" for i in range(len(inputs)))
        scope = {"fingerprints": FINGERPRINTS, "threads": get_num_threads}
        scope |= {"plans": self.plans, "miss": self.miss}
        scope |= {"is_compiling": is_compiling, "uncompiled": self.uncompiled}
        self.key = define("key", names, [f"return threads(){key},"], scope)
        # As in an eager call, `miss` converts or explains whatever cannot be fingerprinted.
        body = [
            "if is_compiling(): return uncompiled(inputs, named)",
            f"try: ({names}) = inputs; run = plans[threads(){key},]",
            "except (KeyError, TypeError, ValueError, RuntimeError): run = None",
            f"return run({names}) if run and not named else miss(inputs, named)",
        ]
        self.call = define("graph", "*inputs, **named", body, scope)

    def uncompiled(self, inputs: Sequence[Any], named: dict[str, Any]) -> Any:
        """`torch.compile` could give the glue's results other layouts than the plans expect."""
        import torch

        return torch.compiler.disable(self.call)(*inputs, **named)

    def miss(self, positional: Sequence[Any], named: dict[str, Any]) -> Any:
        given = arrays.in_order(self.inputs, positional, named)
        if named:
            return self.call(*given)
        found, device = arrays.adopt(self.inputs, given, self.host_read)
        key = self.key(*found)
        if not (run := self.plans.get(key)):
            known = dict(zip(self.inputs, map(Tensor.like, found), strict=True))
            first = self.plan(0, known, list(known.values()), found, device)
            run = partial(self.run_stages, first, {}, device) if first.kept else first.run
            remember(self.plans, key, run, PLANS_PER_GRAPH)
        results = run(*found)
        foreign = list(filter(is_foreign, given))
        return tuple(dlpack.give_back(r, foreign[0]) for r in results) if foreign else results

    def run_stages(
        self, stage: Stage, later: dict[Hashable, Stage], device: str | None, *found: Any
    ) -> Any:
        while True:
            found = stage.run(*found)
            if not stage.kept:
                return found
            key = stage.answers(found)
            if not (following := later.get(key)):
                following = self.plan_after(stage, found, device)
                remember(later, key, following, PLANS_PER_GRAPH + 2 * len(self.nodes))
            stage = following

    def plan_after(self, stage: Stage, found: Sequence[Any], device: str | None) -> Stage:
        learnt = {}
        for i in stage.awaited:
            tensor = learnt[stage.kept[i]] = Tensor.like(found[i])
            if stage.is_read:
                tensor.data = np.array(found[i].tolist(), tensor.dtype).reshape(tensor.shape)

        def update(item: Any) -> Any:
            return learnt.get(item, item) if isinstance(item, Tensor) else item

        known = {value: map_leaves(update, traced) for value, traced in stage.known.items()}
        return self.plan(stage.position, known, list(map(update, stage.kept)), found, device)

    def plan(
        self,
        position: int,
        known: Known,
        inputs: Sequence[Tensor],
        found: Sequence[Any],
        device: str | None,
    ) -> Stage:
        """Trace from the node at `position`, as far as possible."""
        trace, scope = Trace(passes.PLAN_FOLD_BYTES), ChainMap(known, self.constants)
        read: Sequence[Tensor] = ()
        opaque: Sequence[Tensor] = ()
        while position < len(self.nodes) and not opaque:
            node = self.nodes[position]
            if read := passes.awaited(node, scope):
                break
            if node.type.is_traced:
                known |= passes.trace_node(node, scope, trace)
            else:
                opaque = user_step(node, scope, trace, device)
                known |= zip(node.outputs, opaque, strict=True)
            position += 1

        known = {v: traced for v, traced in known.items() if self.last_read.get(v, -1) >= position}
        if read or opaque:
            outputs = kept = passes.variables((*known.values(), *opaque))
        else:
            with trace.of("the outputs"):
                outputs, kept = passes.owned(passes.output_tensors(self.outputs, scope), trace), []
        program = Program(device, any(map(arrays.needs_gradient, found)), self.tick)
        run = program.build(inputs, passes.live(trace.steps, outputs), outputs)
        return Stage(run, position, known, kept, [*map(kept.index, read or opaque)], bool(read))


def user_step(node: Node, known: Any, trace: Trace, device: str | None) -> tuple[Tensor, ...]:
    """Record a call of a user's function. Its results' shapes and dtypes are yet to be seen."""
    with trace.of(node):
        arguments = passes.arguments_of(node, known)
        tensors = {name: shapes.as_tensor(arguments[name], name) for name in node.operands}
    count = len(node.outputs)

    def compute(*operands: Any) -> Any:
        results = node.type.function(**arguments | dict(zip(tensors, operands, strict=True)))
        if count > 1 and not (isinstance(results, tuple | list) and len(results) == count):
            raise ValueError(f"its function must return a tuple of {count} arrays")
        found = (arrays.as_array(r, "its result") for r in (results if count > 1 else [results]))
        placed = [arrays.place(array, device) for array in found]
        return placed if count > 1 else placed[0]

    results = tuple(Tensor((), dtypes.BOOL) for _ in node.outputs)
    action = Glue(node.type.name, compute, compute)
    trace.steps.append(Step(action, tuple(tensors.values()), results, node))
    return results
