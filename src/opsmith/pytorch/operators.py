"""Registers a declaration as an operator of `torch.ops.opsmith`.

An operand that may be a number has overloads: `masked_fill.default` takes a tensor as its value,
and `masked_fill.scalar_value` a number.
"""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from opsmith.core.errors import naming
from opsmith.ops import declaration as declared
from opsmith.ops.declaration import Role
from opsmith.pytorch import autograd, batching, internals, results
from opsmith.pytorch.rules import BUILT_IN, MASKS
from opsmith.runtime import eager
from opsmith.runtime.arrays import torch_internals
from opsmith.runtime.eager import Function

LIBRARY = torch.library.Library("opsmith", "FRAGMENT")

# By a parameter's annotation. The rest are tensors.
TYPES = {
    declared.Int: "SymInt",
    declared.Ints: "SymInt[]",
    declared.Axes: "int[]",
    declared.OptionalInts: "SymInt[]?",
    declared.Flag: "bool",
    declared.Real: "float",
    declared.OptionalReal: "float?",
    declared.OptionalDType: "ScalarType?",
    declared.Device: "Device?",
    declared.Bound: "Scalar",
}
# These integers are not lengths, so a trace is specialised on them.
STRUCTURAL = {"axis", "axes", "dim", "batch_dims", "strides", *MASKS}


def dispatch(function: Function, arguments: dict[str, Any]) -> Any:
    """Call an operator with clean arguments, which are in the order of its declaration."""
    if is_sharded(arguments.values()):
        from opsmith.pytorch import sharding

        return sharding.call(function, arguments)
    numbers = tuple(name for name in flexible(function) if not isinstance(arguments[name], Tensor))
    with eager.planning:
        op = overload_for(function, numbers).op
    result = op(*arguments.values())
    return arguments[function.declaration.mutated] if function.declaration.mutated else result


class Overload:
    """One signature of an operator, with its kernels for the dispatcher."""

    def __init__(self, function: Function, numbers: tuple[str, ...]) -> None:
        self.function, self.declaration = function, function.declaration
        self.defaults = {n: p.default for n, p in self.declaration.signature.parameters.items()}
        overload = "_".join(["scalar", *numbers]) if numbers else ""
        name = f"{function.label}.{overload}".rstrip(".")
        LIBRARY.define(name + self.schema(numbers), tags=[torch.Tag.pt2_compliant_tag])
        self.op = getattr(getattr(torch.ops.opsmith, function.label), overload or "default")

        LIBRARY.impl(name, self.run, "CompositeExplicitAutograd")
        LIBRARY.impl(name, self.differentiate, "Autograd")
        torch.library.register_fake(self.op, self.describe, lib=LIBRARY)
        torch.library.register_vmap(self.op, self.batch, lib=LIBRARY)
        if len(set(self.declaration.data) - set(numbers)) > 1:
            LIBRARY.impl(name, self.autocast, "AutocastCPU")
            LIBRARY.impl(name, self.autocast, "AutocastCUDA")

    def schema(self, numbers: tuple[str, ...]) -> str:
        declaration, parameters, has_default = self.declaration, [], True
        for name, parameter in reversed([*declaration.signature.parameters.items()]):
            tensor = "Tensor(a!)" if name == declaration.mutated else "Tensor"
            kind = "Scalar" if name in numbers else TYPES.get(parameter.annotation, tensor)
            kind = kind.replace("SymInt", "int") if name in STRUCTURAL else kind
            default = parameter.default
            is_finite = type(default) in (bool, int, float) and math.isfinite(default)
            has_default = has_default and (is_finite or default is None) and kind != "Tensor"
            parameters.append(f"{kind} {name}={default}" if has_default else f"{kind} {name}")
        returns = "(Tensor, Tensor)" if declaration is BUILT_IN["top_k"] else "Tensor"
        return f"({', '.join(reversed(parameters))}) -> {'()' if declaration.mutated else returns}"

    def named(self, values: tuple[Any, ...]) -> dict[str, Any]:
        """The dispatcher leaves out trailing arguments that have their default values."""
        return self.defaults | dict(zip(self.defaults, values, strict=False))

    def returned(self, result: Any) -> Any:
        return None if self.declaration.mutated else result

    def run(self, *values: Any) -> Any:
        arguments = self.named(values)
        if "device" in arguments:
            arguments["device"] = arguments["device"] or "cpu"
            if str(arguments["device"]) == "meta":
                return self.describe(*values)
        return self.returned(self.function.call(**arguments))

    def describe(self, *values: Any) -> Any:
        with naming(self.declaration.name):
            return results.empty_results(self.declaration, self.named(values))

    def batch(self, info: Any, dims: tuple[Any, ...], *values: Any) -> Any:
        batched = {n: d for n, d in zip(self.defaults, dims, strict=False) if isinstance(d, int)}
        return batching.call(self.function, self.named(values), batched, info.batch_size)

    def autocast(self, *values: Any) -> Any:
        """Float data operands meet in the widest of their dtypes, or in that of the one changed."""
        arguments, mutated = self.named(values), self.declaration.mutated
        data = {n: x for n in self.declaration.data if isinstance(x := arguments[n], Tensor)}
        with internals.without_autocast():
            if all(tensor.is_floating_point() for tensor in data.values()):
                widest = functools.reduce(torch.promote_types, (x.dtype for x in data.values()))
                dtype = data[mutated].dtype if mutated else widest
                arguments |= {name: tensor.to(dtype) for name, tensor in data.items()}
            return self.op(*arguments.values())

    def differentiate(self, *values: Any) -> Any:
        if is_sharded(values):
            return self.returned(dispatch(self.function, self.named(values)))
        if not autograd.is_wanted(values):
            return self.returned(self.below_autograd(*values))
        arguments = self.named(values)
        names = self.declaration.operands
        attributes = arguments | dict.fromkeys(names)  # the graph must not keep operands alive
        modes = torch.is_grad_enabled(), torch_internals.has_forward_gradients()
        # An autograd function turns gradients off, but outer transforms still need them.
        backward, tangents = modes if torch_internals.is_transforming() else (False, False)

        def forward(*operands: Any) -> Any:
            given = attributes | dict(zip(names, operands, strict=True))
            with torch.set_grad_enabled(backward), internals.forward_gradients(tangents):
                return self.below_autograd(*given.values())

        recipe = autograd.Recipe(self.function, arguments, forward)
        with internals.at_this_level():
            return self.returned(recipe(*[arguments[name] for name in names]))

    def below_autograd(self, *values: Any) -> Any:
        with internals.below_autograd():
            result = self.op(*values)
        if not self.declaration.mutated:
            return result
        torch_internals.increment_version(values[:1])
        return values[0]


internals.hide_from_dynamo(Overload.run, Overload.differentiate, Overload.autocast)


def flexible(function: Function) -> list[str]:
    """The operands that may be tensors or numbers."""
    operands = function.declaration.operands.items()
    return [name for name, kind in operands if kind.takes_number and kind.role is not Role.BOUND]


# Call it while holding `planning`, since an operator can be defined only once.
overload_for = functools.cache(Overload)


def is_sharded(values: Iterable[Any]) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # which takes a second to import
    return module is not None and any(isinstance(value, module.DTensor) for value in values)


def register(public: Callable[..., Any]) -> Any:
    """The PyTorch operator of one of opsmith's functions, or of a user's own.

    Tracing registers what it needs by itself. Loading an exported program does not.
    """
    function = next((known for known in eager.functions.values() if known.call is public), None)
    if function is None:
        raise TypeError(f"opsmith.pytorch.register: {public!r} is not an operator of opsmith")
    names = flexible(function)
    with eager.planning:
        for count in range(len(names) + 1):
            for numbers in itertools.combinations(names, count):
                overload_for(function, numbers)
    return getattr(torch.ops.opsmith, function.label)
