"""Recognises a repeated call on PyTorch tensors in a third of the time that fingerprints take."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import torch

from opsmith.core.spec import ALIGNMENT
from opsmith.runtime.arrays import torch_internals as internals
from opsmith.runtime.binding import Run, define


def shortcut(
    run: Run,
    operands: Mapping[str, Any],
    attributes: Mapping[str, Any],
    key: Callable[[Any], Hashable],
) -> Run | None:
    """A function that does as `run` for arguments like these, and gives None for any others.

    It tests the tensors and the attributes' `key`, so the caller must have compared the rest.
    There is none while PyTorch is in a state that a test could not tell from another.
    """
    is_dual = internals.dual_state[internals.DUAL_LEVEL] >= 0
    if is_dual or internals.is_transforming() or internals.mode_count():
        return None
    scope: dict[str, Any] = {"attribute_key": key, "run": run}
    tensors: dict[str, torch.Tensor] = {}
    tests = ["not mode_count()", f"dual_state[{internals.DUAL_LEVEL!r}] < 0"]
    for name, value in attributes.items():
        if type(value) is not list:  # which may have changed, so the caller compares its key
            scope |= {f"{name}_0": value, f"{name}_1": key(value)}
            tests.append(f"({name}_ is {name}_0 or attribute_key({name}_) == {name}_1)")
    reads = []
    for name, operand in operands.items():
        if twin := next((other for other in tensors if tensors[other] is operand), None):
            tests.append(f"{name}_ is {twin}")  # a guard refuses to see one tensor twice
        elif isinstance(operand, torch.Tensor):
            tensors[f"{name}_"] = operand
        if hasattr(operand, "data_ptr"):
            reads.append(f"{name}_0 = {name}_.data_ptr()")
    for name, tensor in tensors.items():
        if tensor.numel():  # a storage that was freed has no address
            moved = f" or {name}0 % {ALIGNMENT} != {tensor.data_ptr() % ALIGNMENT}"
            reads.append(f"if not {name}0{'' if tensor.is_cpu else moved}: return None")
    if any(tensor.requires_grad for tensor in tensors.values()):
        tests.append(f"is_grad_enabled() is {torch.is_grad_enabled()}")
    scope |= {
        "guard": internals.guard_for(*tensors.values()),
        "is_grad_enabled": torch.is_grad_enabled,
        "mode_count": internals.mode_count,
        "dual_state": internals.dual_state,
    }
    names = [f"{name}_" for name in operands]
    # A bound plan's own lines follow, which spares a call and reading the addresses again.
    lines, own_scope = getattr(run, "source", ([f"return run({', '.join(names)})"], {}))
    test = f"if not (guard({', '.join(tensors)}) and {' and '.join(tests)}): return None"
    parameters = ", ".join([*names, *(f"{name}_" for name in attributes)])
    return define("shortcut", parameters, [test, *reads, *lines], own_scope | scope)
