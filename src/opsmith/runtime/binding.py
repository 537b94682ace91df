"""Binds a plan to its binaries and to a kind of array, giving a function of the operands."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from opsmith.backends.cpu import launcher as cpu
from opsmith.core.dtypes import UINT8
from opsmith.core.errors import is_checked, named
from opsmith.core.spec import TensorSpec
from opsmith.families.shared.cpu import LINE_BYTES
from opsmith.families.shared.launch import fault_error
from opsmith.families.shared.target import WAKING_BYTES
from opsmith.runtime import devices
from opsmith.runtime.arguments import Call, kind_for
from opsmith.runtime.arrays import NUMPY
from opsmith.runtime.arrays.kind import Kind
from opsmith.runtime.codegen import Run, define
from opsmith.runtime.plan import Plan


class Slot(NamedTuple):
    spec: TensorSpec
    kind: Kind


def bind(
    plan: Plan, call: Call, operands: list[str], copy: Run, lent: Mapping[str, Any] | None = None
) -> Run:
    """A function of `operands` that allocates, launches and returns the results.

    It then takes whatever `lent` has an example of, among "out0", "out1", "workspace" and "stream".
    """
    lent = lent or {}
    # The mark keeps a user's name for an operand apart from the names in this function.
    inputs = {
        f"{name}_": Slot(spec, kind_for(call.arguments[name])) for name, spec in plan.inputs.items()
    }
    specs = {f"out{i}": spec for i, spec in enumerate(plan.outputs)}
    results = f"{plan.mutated}_" if plan.mutated else ", ".join(specs)
    makers, slack = dict.fromkeys([*specs, "workspace"], call.kind), 0
    if plan.workspace_size:
        if not plan.target.is_gpu and "workspace" not in lent:
            makers["workspace"], slack = NUMPY, LINE_BYTES - 1  # NumPy allocates it sooner
        specs["workspace"] = TensorSpec((plan.workspace_size + slack,), UINT8, call.device)
    outputs = {
        name: Slot(spec, kind_for(lent[name]) if name in lent else makers[name])
        for name, spec in specs.items()
    }
    slots, fresh = inputs | outputs, [name for name in outputs if name not in lent]
    scope: dict[str, Any] = {f"new_{name}": makers[name].allocator(specs[name]) for name in fresh}
    scope["error"] = lambda record: named(plan.function, fault_error(plan.launches, record))
    # The address of a caller's tensor is read once, into its name followed by 0.
    read = [name for name, slot in slots.items() if slot.kind is not NUMPY and name not in fresh]
    addresses = [
        f"{name}0" if name in read else name + slot.kind.address_suffix
        for name, slot in slots.items()
    ]
    parameters = ", ".join([*(f"{name}_" for name in operands), *lent])
    body, launch = [], "launch"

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
        addresses = ["stream" if "stream" in lent else f"current_stream({index})", "0", *addresses]
    else:
        moved = sum(spec.nbytes for spec in (*plan.inputs.values(), *plan.outputs))
        is_long = moved > WAKING_BYTES
        scope["launch"] = cpu.program(plan.launches, is_long, call.kind is not NUMPY, slack)

    written = [results] * bool(plan.mutated) + [name for name in outputs if name in lent]
    scope["refuse"] = lambda message: named(plan.function, ValueError(message))
    scope |= {"may_share_memory": np.may_share_memory, "copy": copy}
    for name in written:
        kind = slots[name].kind
        scope |= {f"may_write_{name}0": kind.is_writable, f"wrote_{name}0": kind.mark_changed}
        message = f"{shown(name)} is read-only; to change in place it must be writable"
        body.append(f"if not may_write_{name}0({name}): raise refuse({message!r})")
    body += overlap_checks(plan, {n: s for n, s in slots.items() if n not in fresh}, parameters)
    body += [f"{name} = new_{name}()" for name in fresh]
    body += [
        f"if fault := {launch}({', '.join(addresses)}): raise error(fault)",
        *(f"wrote_{name}0({name})" for name in written),
        f"return {results}",
    ]
    reads = [f"{name}0 = {name}{slots[name].kind.pointer}" for name in read]
    run = define("run", parameters, reads + body, scope)
    vars(run)["source"] = body, scope  # for a shortcut to continue with
    return run


def shown(name: str) -> str:
    return name[:-1] if name.endswith("_") else name.rstrip("01")


def address(name: str, slot: Slot) -> str:
    return name + (slot.kind.pointer if slot.kind is NUMPY else "0")


def overlap_checks(plan: Plan, slots: Mapping[str, Slot], parameters: str) -> list[str]:
    """The lines that deal with a caller's tensor that overlaps one that is written."""
    lines = []
    for (position, (first, a)), (later, (second, b)) in combinations(enumerate(slots.items()), 2):
        is_input = later < len(plan.inputs)
        if is_input and (position or not plan.mutated):
            continue
        if plan.is_staged and position < len(plan.inputs) and second != "workspace":
            continue
        (low, high), (start, end) = a.spec.byte_range, b.spec.byte_range
        if low == high or start == end:
            continue
        distance = f"{address(second, b)} - {address(first, a)}"
        overlaps = f"{low - end} < {distance} < {high - start}"
        if a.kind is b.kind is NUMPY:
            overlaps = f"may_share_memory({first}, {second})"
        if second == "out0" and shown(first) in plan.overwritable:
            overlaps += f" and {distance}"
        message = f"{shown(second)} overlaps {shown(first)}; it must have memory of its own"
        action = f"return copy({parameters}, position={later})"
        lines.append(f"if {overlaps}: {action if is_input else f'raise refuse({message!r})'}")
    return lines
