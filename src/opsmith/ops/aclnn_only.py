"""What aclnn entries do that none of the public functions does."""

from opsmith.core.view import View
from opsmith.families.map import copy
from opsmith.families.scan import Scan
from opsmith.families.scatter import Scatter
from opsmith.families.shared.combiners import PRODUCT, SUM
from opsmith.ops.checks import axis_of
from opsmith.ops.declaration import Flag, Indices, Int, Lowered, OptionalDType, Tensor, operator
from opsmith.ops.scatters import nd_coordinates
from opsmith.ops.values import converted


@operator
def scatter_nd_update(x: Tensor, indices: Indices, updates: Tensor) -> Lowered:
    """A copy of `x`, with `updates` at the coordinates in `indices`. The last duplicate wins."""
    out = View.new(x.shape, x.dtype)
    at = nd_coordinates(out, indices, updates)
    return Lowered(out, copy(x, out), Scatter(None, out, at, updates, out))


@operator
def scan_as(x: Tensor, axis: Int, dtype: OptionalDType, multiplies: Flag) -> Lowered:
    """Running sums or products of `x`, which is first converted to `dtype` as a fill value is."""
    if dtype.kind == "b":
        raise TypeError("dtype is bool; it must be a dtype of numbers")
    items, steps = converted(x, dtype, "x")
    assert isinstance(items, View)
    out = View.new(x.shape, dtype)
    scan = Scan(PRODUCT if multiplies else SUM, out, items, axis_of(axis, x.ndim))
    return Lowered(out, *steps, scan)
