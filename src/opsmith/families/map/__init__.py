"""The map family: out[i] = formula(a[i], b[i], ...) over strided, broadcast views."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opsmith.core.dtypes import DType
from opsmith.core.lang import Formula, identity
from opsmith.core.spec import Shape, dense_strides
from opsmith.core.view import Constant, View, merge_axes
from opsmith.families.map import cpu, gpu
from opsmith.families.shared.launch import Guard, Launch, Launches
from opsmith.families.shared.target import Target, or_general, problem_class


@dataclass(frozen=True)
class Position:
    """An operand whose value is the item's own index along an axis."""

    axis: int


class Check(NamedTuple):
    """Report the first operand's item wherever `is_bad(item, *constants)` holds."""

    is_bad: Formula
    constants: tuple[Constant, ...]
    guard: Guard
    bound: int | None = None  # for a general GPU kernel to print


@problem_class
class Map:
    formula: Formula
    out: View
    operands: tuple[View | Constant | Position, ...]
    check: Check | None = None
    widens: bool = False  # whether the first operand may be read as its `dtypes.widest`

    @or_general
    def tile(self, target: Target) -> Launches:
        if not self.out.size:
            return
        shape, strides = self.merged()
        if not target.is_gpu:
            yield from cpu.tile(self.out, shape, strides, self.arguments(), target)
        elif strides[0] == dense_strides(shape) or self.out.size == 1:
            yield gpu.tile(self.out, shape, strides, self.arguments(), target)
        else:
            yield from self.tile(target.general())

    def merged(self) -> tuple[Shape, list[Shape]]:
        """The fewest axes, in the result's order, with its strides and then each operand's."""
        order = self.out.memory_order
        own = [self.strides_of(operand) for operand in (self.out, *self.operands)]
        return merge_axes(
            tuple(self.out.shape[axis] for axis in order),
            [tuple(steps[axis] for axis in order) for steps in own],
        )

    def arguments(self) -> dict[str, Any]:
        check = self.check
        return {
            "operands": tuple(0 if isinstance(o, Position) else o for o in self.operands),
            "FORMULA": self.formula,
            "IS_BAD": check and check.is_bad,
            "limits": check and check.constants,
            "fault": check and check.guard,
        }

    def strides_of(self, operand: View | Constant | Position) -> Shape:
        if isinstance(operand, View):
            return operand.broadcast_to(self.out.shape).strides
        axis = operand.axis if isinstance(operand, Position) else None
        return tuple(int(other == axis) for other in range(self.out.ndim))


def copy(source: View, out: View) -> Map:
    return Map(identity, out.bits(), (source.bits(),))


def fill(out: View, value: Constant) -> Map:
    return Map(identity, out.bits(), (value.bits(),))


def zeroed(shape: Sequence[int], dtype: DType, target: Target) -> Generator[Launch, None, View]:
    """Workspace that starts as zeros."""
    view = View.new(shape, dtype)
    yield from fill(view, Constant(0, dtype)).tile(target)
    return view


def grouped(view: View, target: Target, *cuts: int) -> Generator[Launch, None, View]:
    """`view` with one axis per run of axes between `cuts`, copied first if its strides forbid."""
    direct = view.group(*cuts)
    if direct is None:
        dense = View.new(view.shape, view.dtype, view.name)
        yield from copy(view, dense).tile(target)
        direct = dense.group(*cuts)
        assert direct is not None
    return direct


def lines(
    view: View, order: list[int], axis: int, reverse: bool, target: Target
) -> Generator[Launch, None, View]:
    """`view`, with its axes in `order`, as (outer, n, inner) about `axis`, maybe from its end."""
    place = order.index(axis)
    found = yield from grouped(view.permute(order), target, place, place + 1)
    return found.flip(1) if reverse else found
