"""Maps that compute or choose each item."""

import math
from typing import Any

from opsmith.core.lang import Block, fma, quick_log, quick_quotient, twice_atanh, where
from opsmith.core.view import View
from opsmith.families.map import Map
from opsmith.ops.checks import broadcast_shape, has_shape, non_negative
from opsmith.ops.declaration import Fill, Lowered, Mask, Tensor, TensorOrNumber, operator
from opsmith.ops.formulas import elementwise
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
    largest = max(views, key=lambda view: (view.size, view.without_repeats().size))
    out = View.following(largest, broadcast_shape(condition, x1, x2), shared_dtype(x1, x2))
    chosen, _ = converted(x1, out.dtype, "x1")
    other, _ = converted(x2, out.dtype, "x2")
    return Lowered(out, Map(choose, out.bits(), (condition.bits(), chosen.bits(), other.bits())))


def read_eps(eps: float | None, **_: View) -> dict[str, float]:
    """No `eps` is a value like any other, so that it needs no binary of its own."""
    return {"eps": -math.inf if eps is None or eps < 0 else eps}


@elementwise(prepare=read_eps)
def logit(x: Any, eps: Any = None) -> Any:
    """ln(z / (1 - z)), where z is `x` held within [eps, 1 - eps].

    With no `eps` or a negative one, z is `x`: 0 gives -inf, 1 gives inf, and values outside
    [0, 1] give NaN.
    """
    z = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x))
    t = fma(z, 2.0, -1.0)
    # Near a half the ratio rounds to about 1 and loses the digits that t still has.
    return twice_atanh(t) if t * t < 1 / 16 else quick_log(quick_quotient(z, 1 - z))


def check_dy(x: View, dy: View, eps: float | None) -> dict[str, float]:
    has_shape(dy, x.shape, "the shape of x")
    return read_eps(eps)


@elementwise(prepare=check_dy)
def logit_grad(x: Any, dy: Any, eps: Any = None) -> Any:
    """The gradient of `logit`: dy / (x (1 - x)).

    It is 0 outside [eps, 1 - eps]; with no `eps` or a negative one, it is NaN outside [0, 1].
    """
    low = max(eps, 0)
    outside = where(eps < 0, math.nan, 0)
    return where((x < low) | (x > 1 - low), outside, quick_quotient(dy, x * (1 - x)))


logit.gradients = {"x": logit_grad}


def shrink_gradient(x: Any, dy: Any, lambd: Any) -> Any:
    return dy if abs(x) > lambd else 0


@elementwise(gradient=shrink_gradient, prepare=lambda lambd, **_: non_negative(lambd, "lambd"))
def shrink(x: Any, lambd: float = 0.5, bias: float = 0.0) -> Any:
    """x - bias above `lambd`, x + bias below -`lambd`, else 0. NaN stays NaN."""
    if x > lambd:
        return x - bias
    return 0 if x >= -lambd else x + bias  # NaN fails both comparisons
