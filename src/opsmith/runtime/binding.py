"""Binds a plan to its binaries and to a kind of array, giving a function of the operands."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opsmith.backends.cpu import launcher as cpu
from opsmith.core.dtypes import UINT8
from opsmith.core.errors import is_checked, named
from opsmith.core.spec import TensorSpec
from opsmith.families.launch import TASK_BYTES, fault_error
from opsmith.runtime import devices
from opsmith.runtime.arguments import Call, kind_for
from opsmith.runtime.arrays import NUMPY
from opsmith.runtime.plan import Plan

Run = Callable[..., Any]

# Plans that differ only in their sizes have the same source.
compiled = functools.lru_cache(maxsize=256)(compile)


def define(name: str, parameters: str, body: list[str], scope: dict[str, Any]) -> Run:
    """Build a function from source, as `dataclasses` does.

    Straight-line code over named arguments takes a third of the time of a generic loop, and a
    small call has only a microsecond or two to spend.
    """
    source = "\n    ".join([f"def {name}({parameters}):", *body])
    exec(compiled(source, f"<opsmith.{name}>", "exec"), scope)
    function: Run = scope.pop(name)
    return function


def bind(plan: Plan, call: Call, operands: list[str], copy: Run) -> Run:
    """A function of `operands` that allocates, launches and returns the results."""
    fresh = {f"result{i}": spec for i, spec in enumerate(plan.outputs)}
    results = plan.mutated or ", ".join(fresh)
    if plan.workspace_size:
        fresh["workspace"] = TensorSpec((plan.workspace_size,), UINT8, call.device)
    scope: dict[str, Any] = {f"new_{name}": call.kind.allocator(s) for name, s in fresh.items()}
    scope["error"] = lambda record: named(plan.function, fault_error(plan.launches, record))
    addresses = [name + kind_for(call.arguments[name]).address_suffix for name in plan.inputs]
    addresses += [name + call.kind.address_suffix for name in fresh]
    parameters, body, launch = ", ".join(operands), [], "launch"

    if plan.target.is_gpu:
        from opsmith.backends.gpu import launcher as gpu
        from opsmith.runtime.arrays.torch_internals import cuda_state

        index = int(call.device.removeprefix("cuda:"))
        cuda = devices.torch_module().cuda

        def on_own_device(*arrays: Any) -> Any:
            with cuda.device(index):
                return run(*arrays)

        scope["current_device"], scope["current_stream"] = cuda_state()
        scope["on_own_device"] = on_own_device
        program = gpu.Program(plan.launches, plan.function, plan.target.arch, index)
        scope |= {"launch": program.run, "checked": program.run_checked, "waits": is_checked.get}
        scope["error"] = lambda record: named(plan.function, program.error(record))
        if any(step.guard for step in plan.launches):
            launch = "(checked if waits() else launch)"
        body.append(f"if current_device() != {index}: return on_own_device({parameters})")
        addresses = [f"current_stream({index})", "0", *addresses]
    else:
        moved = sum(spec.nbytes for spec in (*plan.inputs.values(), *plan.outputs))
        scope["launch"] = cpu.program(plan.launches, moved > TASK_BYTES, call.kind is not NUMPY)

    if plan.mutated:
        scope["copy"] = copy
        body += in_place_checks(plan, call, parameters, scope)
    body += [f"{name} = new_{name}()" for name in fresh]
    body += [
        f"if fault := {launch}({', '.join(addresses)}): raise error(fault)",
        *([f"mark_changed({plan.mutated})"] if plan.mutated else []),
        f"return {results}",
    ]
    run = define("run", parameters, body, scope)
    return run


def in_place_checks(plan: Plan, call: Call, parameters: str, scope: dict[str, Any]) -> list[str]:
    """The lines that come before changing the first operand, which the others may overlap."""
    target, *sources = plan.inputs
    kinds = {name: kind_for(call.arguments[name]) for name in plan.inputs}
    message = f"{target} is read-only; to change in place it must be writable"
    scope["read_only"] = lambda: named(plan.function, ValueError(message))
    scope["is_writable"], scope["mark_changed"] = (
        kinds[target].is_writable,
        kinds[target].mark_changed,
    )
    scope["may_share_memory"] = np.may_share_memory
    lines = [f"if not is_writable({target}): raise read_only()"]
    low, high = plan.inputs[target].byte_range
    for position, name in enumerate(sources, 1):
        first, last = plan.inputs[name].byte_range
        if kinds[name] is kinds[target] is NUMPY:
            overlaps = f"may_share_memory({target}, {name})"
        else:
            distance = f"{name}{kinds[name].pointer} - {target}{kinds[target].pointer}"
            overlaps = f"{low - last} < {distance} < {high - first}"
        if low < high and first < last:
            lines.append(f"if {overlaps}: return copy({parameters}, position={position})")
    return lines
