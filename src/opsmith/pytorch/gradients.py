"""The gradient of each operand, written with functions that have gradients themselves.

A rule takes dy and then, by name, what it needs of the call: an operand or an attribute, an
operand's `_shape`, all the attributes as `arguments`, or one of RESULTS. What it returns is summed
over broadcast axes afterwards.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opsmith.ops.declaration import Declaration
from opsmith.pytorch import rules
from opsmith.pytorch.rules import Shape, counting, ops, plain_slice, widened, with_trailing
from opsmith.runtime.arrays.tensor import is_symbolic
from opsmith.runtime.arrays.torch_internals import is_recording
from opsmith.runtime.eager import function

Rule = tuple[Callable[..., Tensor], list[str]]  # with the names of its parameters after dy

RESULTS = ("result", "result_indices")
MOST_DRIFT = 500  # binary orders of magnitude, which float64 holds with room to spare


def rule_for(declaration: Declaration[Any], operand: str) -> Rule:
    if rule := RULES.get(declaration, {}).get(operand):
        return rule, list(inspect.signature(rule).parameters)[1:]

    def elementwise(dy: Tensor, *values: Any) -> Any:
        if operand not in declaration.gradients:
            raise NotImplementedError(f"opsmith.{declaration.name}: {operand} has no gradient")
        count = len(declaration.operands)
        attributes = dict(zip(declaration.attributes, values[count:], strict=True))
        derivative: Any = function(declaration.gradients[operand])
        return derivative(*values[:count], dy, **attributes)

    return elementwise, [*declaration.operands, *declaration.attributes]


def reduced(gradient: Tensor, shape: Shape, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A gradient for an operand that may have been broadcast, converted or moved."""
    if gradient.shape != shape:
        padded = [1] * (gradient.ndim - len(shape)) + list(shape)
        axes = [axis for axis, length in enumerate(padded) if length == 1]
        if gradient.dtype != dtype:
            gradient = gradient.to(torch.promote_types(gradient.dtype, dtype))
        gradient = summed(gradient, axes).reshape(shape)
    is_ready = gradient.dtype == dtype and gradient.device == device
    return gradient if is_ready else gradient.to(device, dtype)


def summed(x: Tensor, axes: list[int]) -> Tensor:
    if not x.is_cpu:
        return x.sum(axes)
    # PyTorch's sum on the CPU would round differently for each number of threads.
    rows = x.movedim(axes, list(range(len(axes))))
    ids = torch.zeros((), dtype=torch.int32).expand(rows.shape[: len(axes)])
    total: Tensor = ops.unsorted_segment_sum(rows, ids, 1)[0]
    return total


def logit_grad_x(dy_of_result: Tensor, x: Tensor, dy: Tensor, eps: float | None) -> Any:
    wide = widened(x)
    slope = ops.logit_grad(wide, widened(dy_of_result) * dy * (2 * wide - 1), eps)
    return ops.logit_grad(wide, slope, eps)


def one_hot(is_on: bool) -> Callable[..., Any]:
    return lambda dy, indices, depth, axis: ops.select(
        ops.one_hot(indices, depth, is_on, not is_on, axis), dy, 0
    )


def tile(dy: Tensor, x_shape: Shape, multiples: Shape) -> Tensor:
    copies = dy.reshape([n for pair in rules.tiling(x_shape, multiples) for n in pair])
    return summed(copies, list(range(0, copies.ndim, 2))).reshape(x_shape)


def slice_(dy: Tensor, x_shape: Shape, offsets: Shape) -> Any:
    ends = [start + length for start, length in zip(offsets, dy.shape, strict=True)]
    return ops.strided_slice_grad(dy, x_shape, offsets, ends, [1] * dy.ndim)


def strided_slice(dy: Tensor, x_shape: Shape, arguments: dict[str, Any]) -> Any:
    return ops.strided_slice_grad(dy, x_shape, **plain_slice(x_shape, arguments))


def gather(dy: Tensor, x_shape: Shape, indices: Tensor, axis: int, batch_dims: int) -> Any:
    axis, batch = axis % len(x_shape), len(indices.shape[:batch_dims])
    points = indices.unsqueeze(-1)
    if batch:
        leading = [counting(indices.shape, own, dy).expand_as(indices) for own in range(batch)]
        points = torch.stack([*leading, indices.long()], -1)
    if axis == batch:
        return ops.scatter_nd(points, dy, x_shape)
    # The indexed axes go in front of those that were taken whole.
    indexed = list(range(batch, indices.ndim))
    rows = dy.movedim([own + axis - batch for own in indexed], indexed)
    shape = [*x_shape[:batch], x_shape[axis], *x_shape[batch:axis], *x_shape[axis + 1 :]]
    return ops.scatter_nd(points, rows, shape).movedim(batch, axis)


def gather_d(dy: Tensor, x_shape: Shape, dim: int, index: Tensor) -> Any:
    return ops.gather_d_grad(dy, dim, index.long(), x_shape)


def last_updates(indices: Tensor, length: int) -> Any:
    """For each row, the position of the last index that names it; negative if none does."""
    rows = indices.long().remainder(torch.sym_max(length, 1))
    return ops.unsorted_segment_max(counting(rows.shape, 0, rows), rows, length)


def inplace_update_x(dy: Tensor, indices: Tensor) -> Any:
    is_replaced = last_updates(indices, dy.shape[0]) >= 0
    return ops.masked_fill(dy, with_trailing(is_replaced, dy.ndim), 0)


def inplace_update_v(dy: Tensor, indices: Tensor) -> Any:
    winners = ops.gather(last_updates(indices, dy.shape[0]), indices)
    is_lost = winners != counting(indices.shape, 0, indices)
    return ops.masked_fill(ops.gather(dy, indices), with_trailing(is_lost, dy.ndim), 0)


def per_member(dy: Tensor, segment_ids: Tensor) -> Any:
    """Each segment's row for each of its members, and zeros for those that were dropped."""
    if not segment_ids.dtype.is_signed:
        return ops.gather(dy, segment_ids)
    padded = torch.cat([dy, dy.new_zeros(1, *dy.shape[1:])])
    return ops.gather(padded, segment_ids.clamp(min=-1))


def segment_extreme(dy: Tensor, x: Tensor, segment_ids: Tensor, result: Tensor) -> Any:
    ties = ops.segment_ties(x.detach(), per_member(result.detach(), segment_ids))
    shares = dy / ops.unsorted_segment_sum(ties, segment_ids, dy.shape[0]).clamp(min=1)
    return ops.masked_fill(per_member(shares.to(dy.dtype), segment_ids), ties == 0, 0)


def segment_prod(dy: Tensor, x: Tensor, segment_ids: Tensor) -> Any:
    """The product of the other members. Only finite factors other than zero are divided out."""

    def over_segment(reduce: Any, items: Tensor) -> Any:
        return per_member(reduce(items, segment_ids, dy.shape[0]), segment_ids)

    def product_of(is_member: Tensor) -> Any:
        return over_segment(ops.unsorted_segment_prod, ops.select(is_member, wide, 1))

    wide = x.double()
    is_plain = (wide != 0) & wide.isfinite()
    plain, exponents = ops.select(is_plain, wide, 1), None
    # No wider dtype holds the products of float64, so its exponents are kept apart.
    if x.dtype == torch.float64 and may_drift(logs := plain.detach().abs().log2(), segment_ids, dy):
        whole = logs.round()
        drift = ops.unsorted_segment_sum((logs - whole).abs(), segment_ids, dy.shape[0])
        # Whole exponents scale exactly, but in a long segment the rest could still overflow.
        is_long = per_member(drift >= MOST_DRIFT, segment_ids)
        exponents = ops.select(is_long, (logs * 2**20).round() / 2**20, whole)
        plain = times_power_of_two(plain, -exponents)
    others = over_segment(ops.unsorted_segment_prod, plain) / plain
    # The first of the rest is kept apart, which makes second derivatives exact at two zeros.
    order = torch.arange(segment_ids.numel(), device=x.device).view(segment_ids.shape)
    order = ops.select(is_plain, segment_ids.numel(), with_trailing(order, x.ndim))
    is_first = ~is_plain & (order == over_segment(ops.unsorted_segment_min, order))
    is_later = ~is_plain & ~is_first
    is_alone = is_later & (over_segment(ops.unsorted_segment_sum, is_later.int()) == 1)
    others = ops.times_or_zero(others, ops.select(is_first, 1, product_of(is_first)))
    others = ops.times_or_zero(others, ops.select(is_alone, 1, product_of(is_later)))
    if exponents is not None:
        totals = over_segment(ops.unsorted_segment_sum, exponents)
        others = times_power_of_two(others, totals - exponents)
    return ops.times_or_zero(others, per_member(dy.double(), segment_ids))


def may_drift(logs: Tensor, segment_ids: Tensor, dy: Tensor) -> bool:
    """Only real data on the CPU can be asked. If it says no, scaling would change no bit."""
    if not logs.is_cpu or is_recording() or is_symbolic([logs, segment_ids]):
        return True
    return bool((ops.unsorted_segment_sum(logs.abs(), segment_ids, len(dy)) >= MOST_DRIFT).any())


def times_power_of_two(x: Tensor, exponents: Tensor) -> Tensor:
    """In two steps, since the power alone may be beyond float64."""
    exponents = exponents.clamp(-2000, 2000)
    half = (exponents / 2).trunc()
    return x * half.exp2() * (exponents - half).exp2()


def delayed(x: Tensor, axis: int, reverse: bool) -> Any:
    """Each item moved one place along `axis`, or back if `reverse`, with a zero moving in."""
    zeros = x.new_zeros(rules.spliced(x.shape, axis, 1))
    longer = torch.cat([x, zeros] if reverse else [zeros, x], axis)
    return longer.narrow(axis, int(reverse), x.shape[axis])


def cumprod(dy: Tensor, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Any:
    """The factors before an item, times the sum of each later dy with the factors up to it."""
    x, dy = widened(x), widened(delayed(dy, axis, not reverse) if exclusive else dy)
    later = ops.recurrence(x, dy, axis, not reverse)
    return ops.times_or_zero(ops.cumprod(x, axis, True, reverse), later)


def recurrence_terms(dy: Tensor, factors: Tensor, axis: int, reverse: bool) -> Any:
    return ops.recurrence(delayed(factors, axis, reverse), dy, axis, not reverse)


def recurrence_factors(
    dy: Tensor, factors: Tensor, axis: int, reverse: bool, result: Tensor
) -> Any:
    passed_on = recurrence_terms(dy, factors, axis, reverse)
    return ops.times_or_zero(result, delayed(passed_on, axis, not reverse))


BY_NAME = {
    "masked_fill": {
        "x": lambda dy, mask: ops.masked_fill(dy, mask, 0),
        "value": lambda dy, mask: ops.select(mask, dy, 0),
    },
    "select": {
        "x1": lambda dy, condition: ops.select(condition, dy, 0),
        "x2": lambda dy, condition: ops.select(condition, 0, dy),
    },
    "logit_grad": {"x": logit_grad_x, "dy": lambda dy, x, eps: ops.logit_grad(x, dy, eps)},
    "one_hot": {"on_value": one_hot(True), "off_value": one_hot(False)},
    "tile": {"x": tile},
    "reverse": {"x": lambda dy, axis: ops.reverse(dy, axis)},
    "slice": {"x": slice_},
    rules.STRIDED: {"x": strided_slice},
    "strided_slice_grad": {
        "dy": lambda dy, arguments: ops.strided_slice(dy, **plain_slice(dy.shape, arguments))
    },
    "gather": {"x": gather},
    "gather_nd": {"x": lambda dy, x_shape, indices: ops.scatter_nd(indices, dy, x_shape)},
    "gather_d": {"x": gather_d},
    ("scatter_nd", "scatter_nd_add"): {
        "x": lambda dy: dy,
        "updates": lambda dy, indices: ops.gather_nd(dy, indices),
    },
    "inplace_add": {"x": lambda dy: dy, "v": lambda dy, indices: ops.gather(dy, indices)},
    "inplace_sub": {"x": lambda dy: dy, "v": lambda dy, indices: -ops.gather(dy, indices)},
    "inplace_update": {"x": inplace_update_x, "v": inplace_update_v},
    "unsorted_segment_sum": {"x": per_member},
    "unsorted_segment_prod": {"x": segment_prod},
    ("unsorted_segment_max", "unsorted_segment_min"): {"x": segment_extreme},
    "cumsum": {
        "x": lambda dy, axis, exclusive, reverse: ops.cumsum(dy, axis, exclusive, not reverse)
    },
    "cumprod": {"x": cumprod},
    "top_k": {
        "x": lambda dy, x_shape, dim, result_indices: gather_d(dy, x_shape, dim, result_indices)
    },
    "gather_d_grad": {"dy": lambda dy, dim, index: ops.gather_d(dy, dim, index)},
    "recurrence": {"factors": recurrence_factors, "terms": recurrence_terms},
    "times_or_zero": {
        "a": lambda dy, b: ops.times_or_zero(dy, b),
        "b": lambda dy, a: ops.times_or_zero(dy, a),
    },
}
RULES = rules.Rules(BY_NAME)
