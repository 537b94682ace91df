"""Turns traced steps into one straight-line Python function that calls bound plans."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opsmith.graph import arrays
from opsmith.graph.trace import COPY, Glue, Operator, Step, Tensor, blame
from opsmith.runtime import devices
from opsmith.runtime.codegen import Run, define
from opsmith.runtime.eager import function, functions

# Below this, an allocation is cheaper than telling the library where to write.
REUSED_BYTES = 1 << 16


class Lifetimes:
    """When each result of some steps dies, and whether its last reader may overwrite it."""

    def __init__(self, steps: Sequence[Step], kept: Iterable[Tensor]) -> None:
        last = {tensor: step for step in steps for tensor in (*step.outputs, *step.reads)}
        made = {tensor for step in steps for tensor in step.outputs}
        self.last = {tensor: last[tensor] for tensor in made.difference(kept)}
        # A result that is not fresh may be a view of anything that its step read.
        self.shared = {
            tensor for step in steps if not step.outputs[0].is_fresh for tensor in step.reads
        }

    def ending_at(self, step: Step) -> list[Tensor]:
        tensors = dict.fromkeys((*step.reads, *step.outputs))
        return [tensor for tensor in tensors if self.last.get(tensor) is step]

    def is_spare(self, tensor: Tensor, step: Step) -> bool:
        return tensor.is_fresh and self.last.get(tensor) is step and tensor not in self.shared


class Program:
    """The source of a function from `inputs` to `outputs`. No text of a model's enters it.

    `is_recorded` says that PyTorch is recording gradients, so every call takes its public path
    and no buffer is overwritten. `tick` is called with the node after each of its steps.
    """

    def __init__(
        self, device: str | None, is_recorded: bool, tick: Callable[[Any], None] | None
    ) -> None:
        self.device, self.is_recorded, self.tick = device, is_recorded, tick
        self.scope: dict[str, Any] = {"asarray": np.asarray}
        self.names: dict[Tensor, str] = {}

    def build(
        self, inputs: Sequence[Tensor], steps: Sequence[Step], outputs: Sequence[Tensor]
    ) -> Run:
        parameters = ", ".join(map(self.variable, inputs))
        body = []
        has_glue = any(isinstance(step.action, Glue) for step in steps)
        if has_glue and self.device:
            # Autocast would change the dtypes that the plans were bound for.
            torch, kind = devices.torch_module(), self.device.partition(":")[0]
            self.scope["autocasts"] = partial(torch.is_autocast_enabled, kind)
            self.scope["without"] = partial(torch.autocast, kind, enabled=False)
            body.append(f"if autocasts(): return without()(again)({parameters})")
        first_line = len(body) + 3
        lifetimes = Lifetimes(steps, outputs)
        lines = [f"    {self.line(step, lifetimes)}" for step in steps]
        if lines:
            body += ["try:", *lines, "except Exception as error:", "    fail(error); raise"]
        body.append(f"return ({''.join(f'{self.source(tensor)}, ' for tensor in outputs)})")

        def fail(error: Exception) -> None:
            assert error.__traceback__ is not None
            blame(error, steps[error.__traceback__.tb_lineno - first_line].node)

        self.scope["fail"] = fail
        run = define("graph", parameters, body, self.scope)
        self.scope["again"] = run
        # As in PyTorch, overflow and division by zero are results, not warnings.
        return np.errstate(all="ignore")(run) if has_glue and not self.device else run

    def variable(self, tensor: Tensor) -> str:
        self.names[tensor] = f"v{len(self.names)}"
        return self.names[tensor]

    def held(self, value: Any) -> str:
        name = f"c{len(self.scope)}"
        self.scope[name] = value
        return name

    def source(self, operand: Any) -> str:
        if isinstance(operand, np.dtype) and self.device:
            return self.held(getattr(devices.torch_module(), operand.name))
        if not isinstance(operand, Tensor):
            return self.held(operand)
        if operand.data is None:
            return self.names[operand]
        if self.device and self.device not in operand.placed:
            with devices.torch_module().inference_mode(False):
                operand.placed[self.device] = arrays.place(operand.data, self.device)
        return self.held(operand.placed[self.device] if self.device else operand.data)

    def line(self, step: Step, lifetimes: Lifetimes) -> str:
        operands = ", ".join(map(self.source, step.operands))
        spare = [t for t in step.reads if lifetimes.is_spare(t, step) and not self.is_recorded]
        if step.action is COPY and spare:
            value = operands
        elif isinstance(step.action, Operator):
            value = f"{self.operator(step.action)}({operands})"
        else:
            value = self.glue(step.action, step.outputs, operands, spare)
        parts = [f"{', '.join(map(self.variable, step.outputs))} = {value}"]
        parts += [f"del {self.names[tensor]}" for tensor in lifetimes.ending_at(step)]
        if self.tick:
            parts.append(f"{self.held(partial(self.tick, step.node))}()")
        return "; ".join(parts)

    def glue(
        self, action: Glue, outputs: Sequence[Tensor], operands: str, spare: list[Tensor]
    ) -> str:
        compute, result = action.torch if self.device else action.numpy, outputs[0]
        if isinstance(compute, str):
            compute = getattr(devices.torch_module(), compute)
        fitting = [t for t in spare if (t.shape, t.dtype) == (result.shape, result.dtype)]
        if fitting and isinstance(action.numpy, np.ufunc) and result.nbytes >= REUSED_BYTES:
            operands += f", out={self.names[fitting[0]]}"
        value = f"{self.held(compute)}({operands})"
        # NumPy gives a scalar where a result has rank 0.
        is_scalar = not (self.device or result.shape) and len(outputs) == 1
        return f"asarray({value})" if is_scalar else value

    def operator(self, action: Operator) -> str:
        """The name of a function that, after one public call, gives way to that call's plan.

        The inputs' layouts decide those of all later tensors, so nothing needs looking up again.
        """
        if "device" in action.attributes:
            action = Operator(action.declaration, action.attributes | {"device": self.device})
        public: Run = function(action.declaration)
        cache, scope, binds = functions[action.declaration], self.scope, not self.is_recorded

        def first_call(*operands: Any) -> Any:
            arguments = action.arguments(*operands)
            results = public(**arguments)
            if binds:
                scope[name] = cache.plans.get(cache.key(**arguments), first_call)
            return results

        name = self.held(first_call)
        return name
