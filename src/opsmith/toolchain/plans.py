"""`opsmith.plan`: from a call's tensors or their specs to a plan, without needing their device."""

import functools
import importlib.util
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from opsmith.core import chips, dtypes
from opsmith.core.errors import naming
from opsmith.core.spec import TensorSpec
from opsmith.families.shared.target import Target
from opsmith.ops import attributes
from opsmith.ops.declaration import Declaration, Role
from opsmith.runtime import devices, eager, lists
from opsmith.runtime.arguments import as_array, host_value, kind_for
from opsmith.runtime.plan import make_plan
from opsmith.toolchain.explicit import NPU, Plan, array_of, as_tuple

recent: dict[Hashable, Plan] = {}  # aclnn's first phase plans the same call again and again


def declarations() -> dict[Any, Declaration[Any]]:
    """By the functions that were made from them."""
    return {eager.function(declaration): declaration for declaration in list(eager.functions)}


def declaration_of(function: Any) -> Declaration[Any]:
    if not callable(function) or function not in (known := declarations()):
        raise TypeError(f"opsmith: function is {function!r}; it must be an opsmith operator")
    return known[function]


def by_name(declaration: Declaration[Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """A call's arguments, with the defaults of those that it leaves out."""
    try:
        given = declaration.signature.bind(*args, **kwargs)
    except TypeError as error:
        names = ", ".join(declaration.signature.parameters)
        raise TypeError(f"{error}; it takes {names}") from None
    given.apply_defaults()
    return given.arguments


def plan(
    function: Callable[..., Any], /, *args: Any, chip: str | None = None, out: Any = None,
    **kwargs: Any,
) -> Plan:  # fmt: skip
    """Plan `function(*args, **kwargs)`, where any tensor may be a `TensorSpec`. Needs no device.

    `chip` refuses the dtypes that this Ascend chip lacks. `out`, a tensor or spec for each
    result, plans for results with those strides.
    """
    declaration = declaration_of(function)
    if out is not None and "out" in declaration.signature.parameters:
        kwargs["out"], out = out, None  # a user's operator has the name
    with naming(declaration.name):
        given = by_name(declaration, *args, **kwargs)
        for name, value in given.items():
            if getattr(value, "requires_grad", False):  # it is only described
                given[name] = value.detach()
        return planned(declaration, given, chip, as_tuple(out))


def planned(
    declaration: Declaration[Any],
    given: Mapping[str, Any],
    chip: str | None = None,
    outs: Sequence[Any] = (),
    staged: bool = False,
) -> Plan:
    unit = None if chip is None else chips.find(chip)
    outputs = [spec_of(out, "out") for out in outs]
    arguments, device = described(declaration, given, outputs)
    for name in declaration.data:
        if unit and isinstance(arguments[name], TensorSpec):
            unit.check(declaration.name, name, arguments[name].dtype)
    target = target_for(device, unit)
    # Printed values tell apart those that Python calls equal, such as 1 and True, or 0.0 and -0.0.
    values = [v if isinstance(v, TensorSpec) else repr(v) for v in arguments.values()]
    spelled = next((v.device for v in given.values() if isinstance(v, TensorSpec)), device)
    key = (declaration, device, spelled, target, unit, staged, *values, *outputs)
    with eager.planning:
        if key not in recent:
            recipe = make_plan(declaration, arguments, device, target, outputs, staged)
            fixed = MappingProxyType(arguments)
            eager.remember(recent, key, Plan(declaration, fixed, device, spelled, unit, recipe))
        return recent[key]


def described(
    declaration: Declaration[Any], given: Mapping[str, Any], outputs: Sequence[TensorSpec]
) -> tuple[dict[str, Any], str]:
    """The arguments with a spec for each tensor and list, and the device of the call."""
    arguments, found = dict(given), {}
    for name in (*declaration.attributes, *declaration.having(Role.BOUND)):
        if isinstance(given[name], TensorSpec):
            raise TypeError(f"{name} is a TensorSpec; the plan depends on its value")
        arguments[name] = host_value(given[name], name)
    for name in sorted(declaration.operands, key=lambda name: name not in declaration.data):
        value = given[name]
        if isinstance(value, TensorSpec) or as_array(value, name) is not None:
            found[name] = spec_of(value, name)
    places = [spec.device for spec in (*found.values(), *outputs)]
    device = full_name(arguments.get("device") or next(iter(places), "cpu"))

    for name, value in lists.converted(declaration, arguments, found).items():
        is_array = isinstance(value, np.ndarray)
        arguments[name] = TensorSpec(value.shape, value.dtype, device) if is_array else value
    for name, operand in declaration.operands.items():
        if operand.role is Role.BOUND:
            # It is read on the host, but a tensor still decides the dtype.
            number = attributes.number(arguments[name], name)
            dtype = getattr(found.get(name, given[name]), "dtype", None)
            arguments[name] = number if dtype is None else dtypes.as_dtype(dtype).type(number)
        elif name in found:
            if found[name].device != device:
                raise ValueError(f"{name} is on {found[name].device}; it must be on {device}")
            arguments[name] = found[name]
    return arguments, device


def spec_of(value: Any, name: str) -> TensorSpec:
    if isinstance(value, TensorSpec):
        return replace(value, device=full_name(value.device))
    array = array_of(value, name)
    return kind_for(array).spec(array)


@functools.cache
def has_gpu() -> bool:
    return bool(importlib.util.find_spec("torch") and devices.torch_module().cuda.is_available())


def full_name(device: Any) -> str:
    name = str(device)
    if name == "cpu" or name.partition(":")[0] == NPU:
        return name.partition(":")[0]
    if not re.fullmatch(r"cuda(:\d+)?", name):
        raise ValueError(f"device is {name!r}; it must be 'cpu', 'cuda', 'cuda:N' or 'npu'")
    return (devices.canonical(name) if has_gpu() else None) or f"cuda:{int(name[5:] or 0)}"


def target_for(device: str, chip: chips.Chip | None) -> Target:
    if device == NPU:
        if chip is None:
            raise ValueError("the device is 'npu'; chip= must say which")
        return Target(chip.unit, 1).general()
    if device == "cpu" or has_gpu():
        return devices.target_of(device)
    return devices.KNOWN_GPUS["sm_90"]
