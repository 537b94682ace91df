"""General maps and gathers, and the checking of indices."""

from collections.abc import Generator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from opsmith.core.dtypes import BOOL, INT64, limits, widest
from opsmith.core.lang import Block, identity, where
from opsmith.core.spec import Shape
from opsmith.core.view import Constant, View, merge_axes
from opsmith.families.gather import Gather
from opsmith.families.gather import cpu as cpu_gathers
from opsmith.families.general.launches import layouts, loosened, portable
from opsmith.families.map import Check, Map, Position, copy, fill
from opsmith.families.map.cpu.walks import walk
from opsmith.families.map.marks import Marks
from opsmith.families.map.spread import Spread
from opsmith.families.shared import cpu
from opsmith.families.shared.coordinates import Coordinates
from opsmith.families.shared.launch import Launch, Launches
from opsmith.families.shared.target import Target

OPERANDS = "abcdefgh"  # the Triton kernel's names for them


def widened(view: View, target: Target) -> Generator[Launch, None, View]:
    if view.dtype == widest(view.dtype):
        return view
    source = (view.bits() if view.dtype == BOOL else view).without_repeats()
    wide = View.new(source.shape, widest(view.dtype))
    yield from Map(identity, wide, (source,)).tile(target)
    return wide.broadcast_to(view.shape)


def stored(value: Constant, target: Target) -> Generator[Launch, None, View]:
    single = View.new([], value.dtype)
    yield from fill(single, value).tile(target)
    return single


def map_items(problem: Map, target: Target) -> Launches:
    if not problem.out.size:
        return
    operands: list[Any] = list(problem.operands)
    if problem.widens:
        operands[0] = yield from widened(operands[0], target)
    for i, operand in enumerate(operands):
        # A word to choose may be a number in one call and a tensor in the next.
        if isinstance(operand, Constant) and operand.dtype.kind == "u" and len(operands) > 1:
            operands[i] = yield from stored(operand, target)
    problem = replace(problem, operands=tuple(operands))
    shape, strides = problem.merged()
    if not target.is_gpu:
        if len(shape) > 1 and shape[-1] < min(shape[-2], cpu.ITEM_LANES // 2):
            # Rows this short cost more to start than to walk across.
            shape, *strides = ((*own[:-2], own[-1], own[-2]) for own in (shape, *strides))
        steps = [own[-1] for own in strides]
        step = walk(problem.out, shape, strides, problem.arguments(), target, steps)
        yield loosened(step, aheads=None)
        return
    if len(operands) > len(OPERANDS):
        raise ValueError(
            f"the formula has {len(operands)} tensors and attributes; "
            f"for a bundle or a strided result on {target.arch} it may have {len(OPERANDS)}"
        )
    check, starts = problem.check, (0 if isinstance(o, Position) else o for o in operands)
    low, high = check.constants if check else (None, None)
    yield portable(
        "general.map_items",
        problem.out.size,
        out=problem.out,
        **dict(zip_longest(OPERANDS, starts)),
        layout=(yield from layouts(shape, strides)),
        low=low,
        high=high,
        bound=check and check.bound,
        fault=check and check.guard,
        FORMULA=problem.formula,
        IS_BAD=check and check.is_bad,
    )


def spread(problem: Spread, target: Target) -> Launches:
    yield from fill(problem.out, Constant(0, problem.out.dtype)).tile(target)
    yield from copy(problem.source, problem.out.pick(problem.picks)).tile(target)


def marks(problem: Marks, target: Target) -> Launches:
    return problem.plain.tile(target)


def offset_of(index: Block, before: Block, bound: Block, stride: Block, wraps: Block) -> Block:
    return before + where(index < 0, index * wraps + bound, index) * stride


def is_outside(index: Block, low: Block, high: Block) -> Block:
    return (index < low) | (index > high)


def located(
    at: Coordinates, strides: Shape, target: Target, first: int = 0
) -> Generator[Launch, None, View]:
    """Check each point, and give its offset from `first`. A dropped point lies at its bound."""
    guard = at.arguments(strides)["fault"]
    points = (yield from widened(at.view, target)).reinterpret(INT64)
    offsets = View.new(at.shape, INT64)
    before = yield from stored(Constant.of(first, INT64), target)
    for k, (bound, stride) in enumerate(zip(at.bounds, strides, strict=True)):
        index = points.narrow(points.ndim - 1, k, 1).splice(points.ndim - 1, points.ndim, [])
        # An unsigned index that reads as negative is huge.
        lowest = 0 if at.view.dtype.kind == "u" else -bound if at.wrap else limits(INT64)[0]
        low, high, *constants = (
            Constant.of(value, INT64) for value in (lowest, bound - 1, bound, stride, at.wrap)
        )
        own = replace(guard, error=lambda item, _, bound=bound: guard.error(item, bound))
        check = Check(is_outside, (low, high), own, bound)
        yield from Map(offset_of, offsets, (index, before, *constants), check).tile(target)
        before = offsets
    return offsets


def check_points(at: Coordinates, target: Target) -> Launches:
    if at.view.buffer.nbytes:
        yield from located(at.without_repeats(), at.bounds, target)


def gather(problem: Gather, target: Target) -> Launches:
    out, at = problem.out.bits(), problem.at
    if not out.size:
        yield from check_points(at, target)
        return
    # Offsets count from the lowest place, so that they are valid indices themselves.
    reaches = [stride * (n - 1) for stride, n in zip(problem.strides, at.bounds, strict=True)]
    lowest = sum(min(reach, 0) for reach in reaches)
    offsets = yield from located(at.without_repeats(), problem.strides, target, -lowest)
    offsets = offsets.broadcast_to(out.shape)
    source = problem.source.bits().restride(out.shape, problem.source.strides, lowest)
    if target.is_gpu:
        layout = yield from layouts(out.shape, [source.strides, offsets.strides])
        yield portable(
            "general.gather", out.size, out=out, source=source, offsets=offsets, layout=layout
        )
        return
    shape, strides = merge_axes(out.shape, (out.strides, source.strides, offsets.strides))
    is_long = cpu.LINE_BYTES <= shape[-1] * out.dtype.itemsize <= cpu_gathers.LONGEST_WHOLE_ROW
    if not (is_long and strides[1][-1] == 1 and strides[2][-1] == 0):  # then each item is a row
        shape, strides = (*shape, 1), [(*s, n) for s, n in zip(strides, (1, 1, 0), strict=True)]
    flat = Gather(out, source, Coordinates.along(offsets, sum(map(abs, reaches)) + 1), (1,))
    step = cpu_gathers.tile(flat, shape, strides, target)
    is_item = shape[-1] == 1
    yield loosened(
        step, WHOLE=is_item, PREFETCH=True, STREAMS=False, STAGES=False, LANES=cpu.ITEM_LANES
    )
