"""The map family: out[i] = formula(a[i], b[i], ...) over strided, broadcast views."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from opsmith.core.lang import Formula, identity
from opsmith.core.spec import Shape, dense_strides
from opsmith.core.view import Constant, View, merge_axes
from opsmith.families.launch import (
    Fixed,
    Guard,
    Launch,
    Launches,
    Table,
    Target,
    cdiv,
    divisor,
    launch,
    multiple,
    vector_items,
)


@dataclass(frozen=True)
class Position:
    """An operand whose value is the item's own index along an axis."""

    axis: int


@dataclass(frozen=True)
class Check:
    """Report the first operand's item wherever `is_bad(item, *constants)` holds."""

    is_bad: Formula
    constants: tuple[Constant, ...]
    guard: Guard


@dataclass(frozen=True)
class Map:
    formula: Formula
    out: View
    operands: tuple[View | Constant | Position, ...]
    check: Check | None = None

    def tile(self, target: Target) -> Launches:
        if not self.out.size:
            return
        # Walk the output in memory order.
        order = sorted(range(self.out.ndim), key=lambda axis: -abs(self.out.strides[axis]))
        own = [self.strides_of(operand) for operand in (self.out, *self.operands)]
        shape, strides = merge_axes(
            tuple(self.out.shape[axis] for axis in order),
            [tuple(steps[axis] for axis in order) for steps in own],
        )
        check = self.check
        shared = {
            "operands": tuple(0 if isinstance(o, Position) else o for o in self.operands),
            "FORMULA": self.formula,
            "IS_BAD": check and check.is_bad,
            "limits": check and check.constants,
            "fault": check and check.guard,
        }
        yield (on_gpu if target.is_gpu else on_cpu)(self.out, shape, strides, shared, target)

    def strides_of(self, operand: View | Constant | Position) -> Shape:
        if isinstance(operand, View):
            return operand.broadcast_to(self.out.shape).strides
        axis = operand.axis if isinstance(operand, Position) else None
        return tuple(int(other == axis) for other in range(self.out.ndim))


def copy(source: View, out: View) -> Map:
    return Map(identity, out.bits(), (source.bits(),))


def fill(out: View, value: Constant) -> Map:
    return Map(identity, out.bits(), (value.bits(),))


def grouped(view: View, target: Target, *cuts: int) -> Generator[Launch, None, View]:
    """`view` with one axis per run of axes between `cuts`, copied first if its strides forbid."""
    direct = view.group(*cuts)
    if direct is None:
        dense = View.new(view.shape, view.dtype, view.name)
        yield from copy(view, dense).tile(target)
        direct = dense.group(*cuts)
        assert direct is not None
    return direct


def walk_table(shape: Shape, strides: list[Shape]) -> Table:
    """What the CPU's `walk` reads: for each axis, innermost first, its length and its strides."""
    axes = [(size, *steps) for size, *steps in zip(shape, *strides, strict=True)][::-1]
    padding = [(1, *[0] * len(strides))] * (2 - len(axes))
    return Table(tuple(word for axis in axes + padding for word in axis))


# A CPU kernel reads these strides with one wide load and a shuffle.
SHUFFLED_STEPS = (-1, 0, 1, 2)
LONGEST_GROUP = 4


def on_cpu(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any], target: Target
) -> Launch:
    group = shape[-1]
    if (
        len(shape) > 1
        and group <= LONGEST_GROUP
        and strides[0][-2:] == (group, 1)
        and all(abs(s[-1]) <= 1 and abs(s[-2]) <= LONGEST_GROUP for s in strides)
    ):
        # Rows this short, such as pixels, share a vector.
        groups = [tuple(member * s[-1] for member in range(group)) for s in strides]
        shape, strides = shape[:-1], [s[:-1] for s in strides]
        steps: list[Any] = [Fixed(s[-1]) for s in strides]
    else:
        groups = [(0,)] * len(strides)
        steps = [Fixed(s[-1]) if s[-1] in SHUFFLED_STEPS else s[-1] for s in strides]
    total = math.prod(shape)
    tasks, chunk = target.share(total, 2 * out.dtype.itemsize * len(groups[0]))
    return launch(
        "map.strided",
        tasks,
        out=out,
        steps=tuple(steps),
        GROUPS=tuple(groups),
        axes=walk_table(shape, strides),
        total=total,
        chunk=chunk,
        LANES=max(16, 64 // out.dtype.itemsize),
        **shared,
    )


def wrapping(shape: Shape, strides: Shape, width: int) -> tuple[Any, ...]:
    """The innermost stride, then what each wrap of an axis adds to an offset that follows it."""
    innermost = strides[-1]
    jumps = (strides[axis - 1] - shape[axis] * strides[axis] for axis in range(len(shape) - 1, 0, -1))
    is_regular = innermost == 1 and not any(s % width for s in strides[:-1])
    return (
        Fixed(innermost) if innermost in (0, 1) else innermost,
        *(multiple(jump, width if is_regular else 1) if jump else Fixed(0) for jump in jumps),
    )


def wrap_divisors(shape: Shape, width: int) -> tuple[Any, ...]:
    """How many groups of `width` items pass between the wraps of each axis, innermost first."""
    return tuple(divisor(math.prod(shape[axis:]) // width) for axis in range(len(shape) - 1, 0, -1))


def group_width(length: int, out: View) -> int:
    """A thread takes the items of a row 16 bytes at a time if the length allows, else singly."""
    return vector_items(out) if length % vector_items(out) == 0 else 1


# Bytes of output per GPU program: two wide stores for each thread.
PROGRAM_BYTES = 4096
REPEATED_BYTES = 1 << 20


def on_gpu(
    out: View, shape: Shape, strides: list[Shape], shared: dict[str, Any], target: Target
) -> Launch:
    assert strides[0] == dense_strides(shape) or out.size == 1
    width = group_width(shape[-1], out) if len(shape) > 1 else 1

    def access(operand: Any, steps: Shape) -> str:
        if isinstance(operand, View):
            return "varying" if steps[-1] else "repeated"
        return "constant" if isinstance(operand, Constant) else "position"

    groups = min(PROGRAM_BYTES // out.dtype.itemsize, 2048 if width == 1 else PROGRAM_BYTES) // width
    is_repeated = any(
        isinstance(operand, View) and not steps[0] and operand.buffer.nbytes >= REPEATED_BYTES
        for operand, steps in zip(shared["operands"], strides[1:], strict=True)
    )
    repeats = shape[0] if is_repeated and out.size // shape[0] >= 64 * groups else 1
    return launch(
        "map.strided",
        cdiv(out.size // width, groups * repeats) * repeats,
        out=out,
        strides=tuple(wrapping(shape, steps, width) for steps in strides[1:]),
        divisors=wrap_divisors(shape, width),
        total=out.size // width,
        ACCESS=tuple(map(access, shared["operands"], strides[1:])),
        repeats=repeats if repeats > 1 else None,
        GROUPS=groups,
        WIDTH=width,
        **shared,
    )
