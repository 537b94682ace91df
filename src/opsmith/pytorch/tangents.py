"""Forward-mode differentiation: a result's tangent from those of the operands.

A rule takes the call's arguments, the results among them, and the tangents by operand.
"""

from typing import Any

import torch
from torch import Tensor

from opsmith.ops.declaration import Declaration
from opsmith.pytorch import gradients
from opsmith.pytorch.functions import IN_PLACE, Rules, ops, widened
from opsmith.pytorch.gradients import delayed
from opsmith.runtime.eager import functions

RULES = Rules()
Facts = dict[str, Any]


def tangent_of(declaration: Declaration[Any], facts: Facts, tangents: dict[str, Tensor]) -> Any:
    tangent = RULES.get(declaration, elementwise)(declaration, facts, tangents)
    return tangent.to(facts["result"].dtype)


def gradient(declaration: Declaration[Any], facts: Facts, operand: str, dy: Tensor) -> Tensor:
    rule, names = gradients.rule_for(declaration, operand)
    return rule(dy, *[facts[name] for name in names])


def elementwise(declaration: Declaration[Any], facts: Facts, tangents: dict[str, Tensor]) -> Any:
    """Items do not mix, so a gradient is also a tangent."""
    y = facts["result"]
    first, *rest = (
        gradient(declaration, facts, name, tangent.to(y).expand_as(y))
        for name, tangent in tangents.items()
    )
    return sum(rest, first)


@RULES.of("tile", "reverse", "slice", "strided_slice", "strided_slice_v2", "strided_slice_grad")
@RULES.of("gather", "gather_nd", "gather_d", "scatter_nd", "scatter_nd_add", *IN_PLACE)
@RULES.of("unsorted_segment_sum", "cumsum", "gather_d_grad")
def linear(declaration: Declaration[Any], facts: Facts, tangents: dict[str, Tensor]) -> Any:
    arguments = {name: facts[name] for name in declaration.signature.parameters} | tangents
    model = next(iter(tangents.values()))
    zeros = {n: model.new_zeros(facts[n].shape) for n in declaration.data if n not in tangents}
    return functions[declaration].call(**arguments | zeros)


@RULES.of("top_k")
def top_k(_: Declaration[Any], facts: Facts, tangents: dict[str, Tensor]) -> Any:
    return ops.gather_d(tangents["x"], facts["dim"], facts["result_indices"])


@RULES.of("unsorted_segment_prod", "unsorted_segment_max", "unsorted_segment_min")
def segments(declaration: Declaration[Any], facts: Facts, tangents: dict[str, Tensor]) -> Any:
    weights = gradient(declaration, facts, "x", torch.ones_like(facts["result"]))
    terms = widened(weights) * tangents["x"]
    return ops.unsorted_segment_sum(terms, facts["segment_ids"], facts["num_segments"])


@RULES.of("cumprod")
def cumprod(_: Declaration[Any], facts: Facts, tangents: dict[str, Tensor]) -> Any:
    x, axis, reverse = widened(facts["x"]), facts["axis"], facts["reverse"]
    own = ops.times_or_zero(ops.cumprod(x, axis, True, reverse), widened(tangents["x"]))
    earlier = ops.recurrence(x, delayed(own, axis, reverse), axis, reverse)
    return earlier if facts["exclusive"] else own + ops.times_or_zero(x, earlier)


@RULES.of("recurrence")
def recurrence(_: Declaration[Any], facts: Facts, tangents: dict[str, Tensor]) -> Any:
    axis, reverse, terms = facts["axis"], facts["reverse"], tangents.get("terms", 0)
    if "factors" in tangents:
        terms = terms + delayed(
            ops.times_or_zero(tangents["factors"], facts["result"]), axis, reverse
        )
    return ops.recurrence(facts["factors"], terms, axis, reverse)
