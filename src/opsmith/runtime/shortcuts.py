"""Recognises a repeated call on PyTorch tensors in a third of the time that fingerprints take."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opsmith.core.spec import ALIGNMENT
from opsmith.runtime.arrays import torch_internals as internals
from opsmith.runtime.binding import define


def recogniser(operands: Sequence[Any]) -> Callable[..., Any] | None:
    """A test of whether other operands have the same fingerprints, if one can be made now.

    It looks only at tensors, so the caller must have compared the rest.
    """
    is_dual = internals.dual_state[internals.DUAL_LEVEL] >= 0
    if is_dual or internals.is_transforming() or internals.mode_count():
        return None
    names = [f"x{position}" for position in range(len(operands))]
    tensors: dict[str, torch.Tensor] = {}
    tests = []
    for name, operand in zip(names, operands, strict=True):
        if twin := next((other for other in tensors if tensors[other] is operand), None):
            tests.append(f"{name} is {twin}")  # a guard refuses to see one tensor twice
        elif isinstance(operand, torch.Tensor):
            tensors[name], rest = operand, operand.data_ptr() % ALIGNMENT
            if operand.numel():  # a storage that was freed has no address
                tests.append(f"(address := {name}.data_ptr()) and address % {ALIGNMENT} == {rest}")
    if any(tensor.requires_grad for tensor in tensors.values()):
        tests.append(f"is_grad_enabled() is {torch.is_grad_enabled()}")
    tests = [f"guard({', '.join(tensors)})", "not mode_count()", *tests]
    tests.append(f"dual_state[{internals.DUAL_LEVEL!r}] < 0")
    scope = {
        "guard": internals.guard_for(*tensors.values()),
        "is_grad_enabled": torch.is_grad_enabled,
        "mode_count": internals.mode_count,
        "dual_state": internals.dual_state,
    }
    return define("recognise", ", ".join(names), [f"return {' and '.join(tests)}"], scope)
