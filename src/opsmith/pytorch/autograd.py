"""Records a call for autograd, and applies the rules of `gradients.py` to it later."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from opsmith.core.errors import named, naming
from opsmith.pytorch import gradients, internals
from opsmith.pytorch.tangents import tangent_of
from opsmith.runtime.arrays.tensor import admit
from opsmith.runtime.arrays.torch_internals import DUAL_LEVEL, dual_state, may_be_dual
from opsmith.runtime.codegen import Run
from opsmith.runtime.eager import Function, remember


def call(function: Function, arguments: dict[str, Any], clean: dict[str, Any]) -> Any:
    """An eager call. Its recipe joins the function's plans, where the next such call finds it."""
    names = list(function.declaration.operands)
    operands = [arguments[name] for name in names]
    for name, operand in zip(names, operands, strict=True):
        if isinstance(operand, Tensor):
            with naming(function.declaration.name):
                admit(operand, name)
    attributes = {name: arguments[name] for name in function.declaration.attributes}

    def run_and_learn(*operands: Any) -> Any:
        plain = dict(zip(names, operands, strict=True)) | attributes
        result = function.call(**plain)
        recipe.run = function.plans.get(function.key(**plain), run_and_learn)
        return result

    key = function.key(**arguments)
    if known := function.plans.get(key):
        return known(*operands)
    recipe = Recipe(function, clean, run_and_learn)
    result = recipe(*operands)
    remember(function.plans, key, recipe)
    return result


def is_wanted(values: Iterable[Any]) -> bool:
    """Whether any of `values` may need a gradient, in either mode."""
    return any(
        isinstance(x, Tensor) and ((x.requires_grad and torch.is_grad_enabled()) or may_be_dual(x))
        for x in values
    )


class Recipe:
    """How to run and differentiate every call with the same fingerprints and attributes."""

    def __init__(self, function: Function, arguments: dict[str, Any], run: Run) -> None:
        declaration = function.declaration
        self.declaration, self.mutates, self.run = declaration, bool(declaration.mutated), run
        self.apply = node_type(function.label)
        self.operands = list(declaration.operands)
        tensors = {name: x for name, x in arguments.items() if isinstance(x, Tensor)}
        self.layouts = {name: (x.shape, x.dtype, x.device) for name, x in tensors.items()}
        self.rules = {
            name: gradients.rule_for(declaration, name)
            for name, tensor in tensors.items()
            if is_wanted([tensor])
        }
        constants = {name: value for name, value in arguments.items() if name not in tensors}
        shapes = {f"{name}_shape": tensor.shape for name, tensor in tensors.items()}
        # A user's parameter may have any name, so it hides whatever else goes by that name.
        self.facts = {"arguments": constants} | shapes | constants
        # Only the tensors that a rule reads stay alive until the backward pass.
        read = {name for _, names in self.rules.values() for name in names}
        self.saved = sorted(name for name in read if name in tensors or name not in self.facts)
        places = [*self.operands, *gradients.RESULTS]
        self.places = [places.index(name) for name in self.saved]

    def __call__(self, *operands: Any) -> Any:
        if self.mutates and torch.is_grad_enabled() and not internals.can_be_rewritten(operands[0]):
            message = (
                f"{self.operands[0]} is a leaf that requires a gradient, or a view that autograd "
                "cannot follow; change its .clone(), or call under torch.no_grad()"
            )
            raise named(self.declaration.name, RuntimeError(message))
        return self.apply(*operands, self)

    def gradient(self, name: str, dy: Tensor, facts: dict[str, Any]) -> Tensor:
        rule, names = self.rules[name]
        return gradients.reduced(rule(dy, *[facts[n] for n in names]), *self.layouts[name])


class Node(internals.SingleLevelFunction):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        ctx.recipe = recipe = inputs[-1]
        operands = inputs[:-1]
        result = recipe.run(*operands)
        known = operands + (result if type(result) is tuple else (result,))
        ctx.save_for_backward(*[known[place] for place in recipe.places])
        ctx.set_materialize_grads(False)
        if recipe.mutates:
            ctx.mark_dirty(result)
        if dual_state[DUAL_LEVEL] >= 0:
            ctx.save_for_forward(*[x if isinstance(x, Tensor) else None for x in known])
        return result

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *_: Any) -> Any:
        recipe = ctx.recipe
        if dy is not None and dy.is_sparse:  # as from an embedding with `sparse=True`
            dy = dy.to_dense()
        facts = recipe.facts | dict(zip(recipe.saved, ctx.saved_tensors, strict=True))
        wanted = zip(recipe.operands, ctx.needs_input_grad, strict=False)
        found = [
            recipe.gradient(name, dy, facts) if is_needed and dy is not None else None
            for name, is_needed in wanted
        ]
        return *found, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        recipe = ctx.recipe
        given = {n: t for n, t in zip(recipe.operands, tangents, strict=False) if t is not None}
        with internals.forward_gradients(True):  # for outer levels
            known = [x if x is None else forward_ad.unpack_dual(x)[0] for x in ctx.saved_tensors]
            results: list[Any] = known[len(recipe.operands) :]
            facts = dict(zip(gradients.RESULTS, results, strict=False)) | recipe.facts
            facts |= {n: x for n, x in zip(recipe.operands, known, strict=False) if x is not None}
            tangent = tangent_of(recipe.declaration, facts, given, results[0])
        return (tangent, None) if results[1:] else tangent


internals.hide_from_dynamo(Node.backward, Node.jvp)


@functools.cache
def node_type(label: str) -> Run:
    """A subclass for each operator, so that a `grad_fn` has a telling name."""
    subclass: Any = type(f"Opsmith{label.title().replace('_', '')}", (Node,), {})
    apply: Run = subclass.apply
    return apply
