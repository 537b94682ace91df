"""Recognises a repeated call in a third of the time that making its key takes."""

from collections.abc import Hashable, Mapping
from typing import Any

from opsmith.core.spec import ALIGNMENT
from opsmith.ops.declaration import Declaration
from opsmith.runtime.arrays.kind import FINGERPRINTS, TENSOR_TYPES
from opsmith.runtime.codegen import Run, define
from opsmith.runtime.keys import attribute_key, device_key


def shortcut(run: Run, given: Mapping[str, Any], declaration: Declaration[Any]) -> Run | None:
    """A function that does as `run` for arguments like these, and gives None for any others.

    There is none for tensor subclasses and DLPack arrays, whose fingerprints can raise.
    """
    scope: dict[str, Any] = {"run": run}
    tensors: dict[str, Any] = {}
    tests, reads = [], []
    for name, value in given.items():
        own = f"{name}_"  # as `bind` has it
        if name not in declaration.operands:
            key: Any = device_key if name == "device" else attribute_key
        elif type(value) in TENSOR_TYPES:
            reads.append(f"{own}0 = {own}.data_ptr()")
            if twin := next((other for other in tensors if tensors[other] is value), None):
                tests.append(f"{own} is {twin}")  # a guard refuses to see one tensor twice
            else:
                tensors[own] = value
            continue
        elif hasattr(value, "data_ptr"):
            return None
        else:
            key = FINGERPRINTS[type(value)]
        scope |= {f"{own}1": type(value), f"{own}2": key, f"{own}3": key(value)}
        test = f"type({own}) is {own}1 and {own}2({own}) == {own}3"
        if isinstance(value, Hashable):  # those in a plan's key cannot change
            scope[f"{own}4"] = value
            if key is device_key and value is not None:  # its key also shows tracers
                test = f"type({own}) is {own}1 and {own} == {own}4 and {own}2({own}) == {own}3"
            else:
                test = f"({own} is {own}4 or {test})"
        tests.append(test)
    if tensors and not add_guard(tensors, tests, reads, scope):
        return None
    operands = ", ".join(f"{name}_" for name in declaration.operands)
    # A bound plan's own lines follow, which spares a call and reading the addresses again.
    lines, own_scope = getattr(run, "source", ([f"return run({operands})"], {}))
    body = [f"if not ({' and '.join(tests)}): return None", *reads, *lines]
    return define("shortcut", ", ".join(f"{name}_" for name in given), body, own_scope | scope)


def add_guard(
    tensors: Mapping[str, Any], tests: list[str], reads: list[str], scope: dict[str, Any]
) -> bool:
    """Add the tests for tensors; False if they could not tell PyTorch's state from another."""
    import torch

    from opsmith.runtime.arrays import torch_internals as internals

    is_dual = internals.dual_state[internals.DUAL_LEVEL] >= 0
    if is_dual or internals.is_transforming() or internals.mode_count():
        return False
    tests.append(f"guard({', '.join(tensors)}) and not mode_count()")
    tests.append(f"dual_state[{internals.DUAL_LEVEL!r}] < 0")
    if any(tensor.requires_grad for tensor in tensors.values()):
        tests.append(f"is_grad_enabled() is {torch.is_grad_enabled()}")
    for name, tensor in tensors.items():
        if tensor.numel():  # a storage that was freed has no address
            moved = f" or {name}0 % {ALIGNMENT} != {tensor.data_ptr() % ALIGNMENT}"
            reads.append(f"if not {name}0{'' if tensor.is_cpu else moved}: return None")
    scope |= {
        "guard": internals.guard_for(*tensors.values()),
        "is_grad_enabled": torch.is_grad_enabled,
        "mode_count": internals.mode_count,
        "dual_state": internals.dual_state,
    }
    return True
