"""Running sums and products."""

from opsmith.core.view import View
from opsmith.families.scan import Scan
from opsmith.families.shared.combiners import PRODUCT, SUM
from opsmith.ops.checks import axis_of
from opsmith.ops.declaration import Flag, Int, Lowered, Numbers, operator


@operator
def cumsum(x: Numbers, axis: Int = 0, exclusive: Flag = False, reverse: Flag = False) -> Lowered:
    """Running sums along `axis`, in `x`'s dtype.

    `exclusive` leaves each item out of its own sum; `reverse` runs from the far end.
    """
    out = View.following(x, x.shape, x.dtype)
    return Lowered(out, Scan(SUM, out, x, axis_of(axis, x.ndim), exclusive, reverse))


@operator
def cumprod(x: Numbers, axis: Int = 0, exclusive: Flag = False, reverse: Flag = False) -> Lowered:
    """Running products along `axis`, in `x`'s dtype.

    `exclusive` leaves each item out of its own product; `reverse` runs from the far end.
    """
    out = View.following(x, x.shape, x.dtype)
    return Lowered(out, Scan(PRODUCT, out, x, axis_of(axis, x.ndim), exclusive, reverse))
