"""Maps that compute or choose each item."""

import math

from opsmith.core.dtypes import computed_in
from opsmith.core.lang import Block, Formula, fma, log, twice_atanh, where
from opsmith.core.view import Constant, View
from opsmith.families.map import Map
from opsmith.ops.checks import broadcast_shape, has_shape, non_negative
from opsmith.ops.declaration import (
    Fill,
    Floats,
    Lowered,
    Mask,
    OptionalReal,
    Real,
    Tensor,
    TensorOrNumber,
    operator,
)
from opsmith.ops.values import converted, shared_dtype


def choose(condition: Block, chosen: Block, other: Block) -> Block:
    return where(condition != 0, chosen, other)


@operator
def masked_fill(x: Tensor, mask: Mask, value: Fill) -> Lowered:
    """`value` where `mask` is true, else `x`. All three broadcast together.

    `value` is a number or a tensor of any dtype. It is converted to `x`'s dtype, and one that
    does not fit is a ValueError.
    """
    out = View.following(x, broadcast_shape(x, mask, value), x.dtype)
    fill, steps = converted(value, x.dtype, "value")
    return Lowered(out, *steps, Map(choose, out.bits(), (mask.bits(), fill.bits(), x.bits())))


@operator
def select(condition: Mask, x1: TensorOrNumber, x2: TensorOrNumber) -> Lowered:
    """`x1` where `condition` is true, else `x2`. All three broadcast together."""
    views = [operand for operand in (x1, x2, condition) if isinstance(operand, View)]
    largest = max(views, key=lambda view: view.size)
    out = View.following(largest, broadcast_shape(condition, x1, x2), shared_dtype(x1, x2))
    chosen, _ = converted(x1, out.dtype, "x1")
    other, _ = converted(x2, out.dtype, "x2")
    return Lowered(out, Map(choose, out.bits(), (condition.bits(), chosen.bits(), other.bits())))


def arithmetic(formula: Formula, tensors: tuple[View, ...], scalars: tuple[float, ...]) -> Lowered:
    """Apply `formula(*tensors, *scalars)`, computing half types in float32."""
    out = View.following(tensors[0], broadcast_shape(*tensors), tensors[0].dtype)
    constants = (Constant.of(scalar, computed_in(out.dtype)) for scalar in scalars)
    return Lowered(out, Map(formula, out, (*tensors, *constants)))


def logit_formula(x: Block, eps: Block) -> Block:
    z = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    t = fma(z, 2.0, -1.0)
    # Near a half the ratio rounds to about 1 and loses the digits that t still has.
    return where(t * t < 1 / 16, twice_atanh(t), log(z / (1 - z)))


@operator
def logit(x: Floats, eps: OptionalReal = None) -> Lowered:
    """ln(z / (1 - z)), where z is `x` held within [eps, 1 - eps].

    With no `eps` or a negative one, z is `x`: 0 gives -inf, 1 gives inf, and values outside
    [0, 1] give NaN.
    """
    return arithmetic(logit_formula, (x,), (-math.inf if eps is None or eps < 0 else eps,))


def logit_grad_formula(x: Block, dy: Block, eps: Block, outside: Block) -> Block:
    return where((x < eps) | (x > 1 - eps), outside, dy / (x * (1 - x)))


@operator
def logit_grad(x: Floats, dy: Floats, eps: OptionalReal = None) -> Lowered:
    """The gradient of `logit`: dy / (x (1 - x)).

    It is 0 outside [eps, 1 - eps]; with no `eps` or a negative one, it is NaN outside [0, 1].
    """
    has_shape(dy, x.shape, "the shape of x")
    scalars = (0.0, math.nan) if eps is None or eps < 0 else (eps, 0.0)
    return arithmetic(logit_grad_formula, (x, dy), scalars)


logit.gradients["x"] = logit_grad


def shrink_formula(x: Block, lambd: Block, bias: Block) -> Block:
    # NaN fails both comparisons, so it takes the last branch and stays NaN.
    return where(x > lambd, x - bias, where(x >= -lambd, 0.0, x + bias))


@operator
def shrink(x: Floats, lambd: Real = 0.5, bias: Real = 0.0) -> Lowered:
    """x - bias above `lambd`, x + bias below -`lambd`, else 0. NaN stays NaN."""
    non_negative(lambd, "lambd")
    return arithmetic(shrink_formula, (x,), (lambd, bias))
