"""Forward-mode differentiation: a result's tangent from those of the operands.

A rule takes the call's arguments, the results among them, and the tangents by operand.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from opsmith.ops.declaration import Declaration
from opsmith.pytorch.gradients import delayed, rule_for
from opsmith.pytorch.rules import IN_PLACE, STRIDED, Rules, ops, widened
from opsmith.runtime.eager import functions

RULES = Rules()
Facts = dict[str, Any]


def tangent_of(declaration: Declaration[Any], facts: Facts, tangents: Facts, y: Tensor) -> Any:
    if not y.is_floating_point():
        return None
    if rule := RULES.get(declaration):
        return rule(declaration, facts, tangents).to(y.dtype)
    # The rest are elementwise. Their items do not mix, so a gradient is also a tangent.
    terms = (gradient(declaration, facts, n, t.to(y).expand_as(y)) for n, t in tangents.items())
    return functools.reduce(torch.add, terms).to(y.dtype)


def gradient(declaration: Declaration[Any], facts: Facts, operand: str, dy: Tensor) -> Tensor:
    rule, names = rule_for(declaration, operand)
    return rule(dy, *[facts[name] for name in names])


@RULES.of("tile", "reverse", "slice", *STRIDED, "strided_slice_grad", "cumsum", *IN_PLACE)
@RULES.of("gather", "gather_nd", "gather_d", "gather_d_grad")
@RULES.of("scatter_nd", "scatter_nd_add", "unsorted_segment_sum")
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
        own = ops.times_or_zero(tangents["factors"], facts["result"])
        terms = terms + delayed(own, axis, reverse)
    return ops.recurrence(facts["factors"], terms, axis, reverse)
