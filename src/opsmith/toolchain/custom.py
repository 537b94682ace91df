"""`opsmith.elementwise`: a user's own operator."""

from collections.abc import Callable
from typing import Any, TypeAlias

from opsmith.core.errors import naming
from opsmith.ops import formulas
from opsmith.runtime import eager

Function: TypeAlias = Callable[..., Any]


def elementwise(
    formula: Function | None = None, /, *, gradient: Function | None = None
) -> Function:
    """Turn a formula of single numbers into an operator on float tensors of any kind and device.

    Positional parameters are tensors, which broadcast. Keyword-only ones are scalar attributes,
    whose values never cause a compile. The formula may use arithmetic, comparisons, `if`, loops of
    fixed length, other Python functions, and the common functions of `math` and NumPy.

    `gradient(*tensors, dy, **attributes)` gives each tensor's gradient, in a tuple if several.
    """
    if formula is None:
        return lambda formula: elementwise(formula, gradient=gradient)
    with naming("elementwise"):
        operator = eager.function(formulas.elementwise(gradient=gradient)(formula))
    operator.__module__, operator.__qualname__ = formula.__module__, formula.__qualname__
    vars(operator)["formula"] = formula
    return operator
