"""Maps that only move items: each describes a view, which is then copied."""

import builtins
from collections.abc import Mapping, Sequence

from opsmith.core.spec import Shape
from opsmith.core.view import View
from opsmith.families.map import copy
from opsmith.families.map.spread import Spread
from opsmith.ops.checks import allocatable, distinct_axes, has_shape, non_negative
from opsmith.ops.declaration import Axes, Int, Ints, Lowered, OptionalInts, Tensor, operator


def copied(view: View) -> Lowered:
    """In the order that the items have in memory, so that nothing is transposed."""
    out = View.following(view, view.shape, view.dtype)
    return Lowered(out, copy(view, out))


def with_unit_axes(view: View, shape: Sequence[int]) -> View:
    """`view` in a shape that differs from its own only by axes of length 1."""
    longer = iter(stride for n, stride in zip(view.shape, view.strides, strict=True) if n != 1)
    return view.restride(shape, [0 if n == 1 else next(longer) for n in shape])


def sliced(x: View, picks: Sequence[range], shape: Sequence[int]) -> Lowered:
    return copied(with_unit_axes(x.pick(picks), shape))


@operator
def tile(x: Tensor, multiples: Ints) -> Lowered:
    """`x` repeated whole along each axis. The shorter of shape and multiples gains leading 1s."""
    non_negative(multiples, "multiples")
    counts = [1] * (x.ndim - len(multiples)) + list(multiples)
    x = x.splice(0, 0, [1] * (len(counts) - x.ndim))
    shape = [count * size for count, size in zip(counts, x.shape, strict=True)]
    for axis, count in enumerate(counts):
        x = x.splice(2 * axis, 2 * axis, [count])
    out = View.new(shape, x.dtype)
    return Lowered(out, copy(x, out.reshape(x.shape)))


@operator
def reverse(x: Tensor, axis: Axes) -> Lowered:
    """`x` flipped along an axis or a list of distinct axes."""
    for flipped in distinct_axes(axis, x.ndim, "axis"):
        x = x.flip(flipped)
    return copied(x)


@operator
def slice(x: Tensor, offsets: Ints, size: Ints) -> Lowered:
    """The block of `x` that starts at `offsets`. A size of -1 takes the rest of its axis."""
    for name, entries in (("offsets", offsets), ("size", size)):
        if len(entries) != x.ndim:
            raise ValueError(f"{name} is {list(entries)}; it needs one entry per axis of {x.shape}")
    picks = []
    for axis, (start, count, n) in enumerate(zip(offsets, size, x.shape, strict=True)):
        stop = n if count == -1 else start + count
        if not 0 <= start <= stop <= n:
            raise ValueError(
                f"offsets[{axis}] is {start} and size[{axis}] is {count}; "
                f"they must satisfy 0 <= offset <= offset + size <= {n}"
            )
        picks.append(range(start, stop))
    return sliced(x, picks, [len(pick) for pick in picks])


def subscript(
    shape: Shape,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int],
    masks: Sequence[int],
    numbers: Mapping[int, int] | None = None,
) -> tuple[list[range], Shape]:
    """What a strided slice picks along each axis of `shape`, and the shape of its result.

    `numbers` says where entries stood in the caller's lists, if they were moved.
    """
    same_length(begin=begin, end=end, strides=strides)
    names = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    for name, mask in zip(names, masks, strict=True):
        non_negative(mask, name)
    entries = range(len(begin))
    no_begin, no_end, ellipses, new, shrunk = ({i for i in entries if m >> i & 1} for m in masks)
    if len(ellipses) > 1:
        raise ValueError(f"ellipsis_mask is {masks[2]}; it may mark one entry at most")
    spare = len(shape) - len(set(entries) - ellipses - new)
    if spare < 0:
        raise ValueError(
            f"begin has {len(shape) - spare} entries that index an axis; "
            f"shape {shape} allows {len(shape)}"
        )

    picks: list[range] = []
    result: list[int] = []
    for i in entries:
        j = (numbers or {}).get(i, i)
        if i in ellipses:
            whole = shape[len(picks) : len(picks) + spare]
            picks += map(range, whole)
            result += whole
        elif i in new:
            result.append(1)
        elif i in shrunk:
            n = shape[len(picks)]
            if strides[i] <= 0:
                raise ValueError(f"strides[{j}] is {strides[i]}; on a shrunk axis it must be > 0")
            if not -n <= begin[i] < n:
                raise IndexError(f"begin[{j}] is {begin[i]}; it must lie in [{-n}, {n})")
            picks.append(range(begin[i] % n, begin[i] % n + 1))
        else:
            if strides[i] == 0:
                raise ValueError(f"strides[{j}] is 0; it must be positive or negative")
            bounds = (None if i in no_begin else begin[i], None if i in no_end else end[i])
            picks.append(range(shape[len(picks)])[builtins.slice(*bounds, strides[i])])
            result.append(len(picks[-1]))
    rest = shape[len(picks) :]
    return [*picks, *map(range, rest)], (*result, *rest)


def same_length(**lists: Sequence[int]) -> None:
    if len({len(entries) for entries in lists.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(entries)}" for name, entries in lists.items())
        raise ValueError(f"the lists must have equally many entries, but {lengths}")


@operator
def strided_slice(
    x: Tensor,
    begin: Ints,
    end: Ints,
    strides: Ints,
    begin_mask: Int = 0,
    end_mask: Int = 0,
    ellipsis_mask: Int = 0,
    new_axis_mask: Int = 0,
    shrink_axis_mask: Int = 0,
) -> Lowered:
    """A copy of a NumPy subscript of `x`. Bit i of each mask describes entry i of the lists.

    An entry is `...`, `None`, the integer `begin[i]` or `begin[i]:end[i]:strides[i]`: the first
    of these that its ellipsis, new-axis and shrink bits allow. Masked bounds are omitted.
    """
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return sliced(x, *subscript(x.shape, begin, end, strides, masks))


@operator
def strided_slice_v2(
    x: Tensor,
    begin: Ints,
    end: Ints,
    axes: OptionalInts = None,
    strides: OptionalInts = None,
    begin_mask: Int = 0,
    end_mask: Int = 0,
    ellipsis_mask: Int = 0,
    new_axis_mask: Int = 0,
    shrink_axis_mask: Int = 0,
) -> Lowered:
    """`strided_slice` with optional strides, and entries that may name their `axes`.

    With `axes`, the other axes are taken whole and bit i of each mask describes axis i.
    """
    if strides is None:
        strides = [1] * len(begin)
    numbers = {}
    if axes is not None:
        same_length(begin=begin, end=end, axes=axes, strides=strides)
        # The end lies past any axis, since new axes and an ellipsis shift which one it meets.
        entries = [(0, max(x.shape, default=0), 1)] * x.ndim
        for j, axis in enumerate(distinct_axes(axes, x.ndim, "axes")):
            entries[axis], numbers[axis] = (begin[j], end[j], strides[j]), j
        begin, end, strides = ([entry[part] for entry in entries] for part in range(3))
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return sliced(x, *subscript(x.shape, begin, end, strides, masks, numbers))


@operator
def strided_slice_grad(
    dy: Tensor,
    shape: Ints,
    begin: Ints,
    end: Ints,
    strides: Ints,
    begin_mask: Int = 0,
    end_mask: Int = 0,
    ellipsis_mask: Int = 0,
    new_axis_mask: Int = 0,
    shrink_axis_mask: Int = 0,
) -> Lowered:
    """Zeros of `shape`, with `dy` written to the slice that `strided_slice` would read."""
    non_negative(shape, "shape")
    out = View.new(shape, dy.dtype)
    allocatable(out)
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    picks, slice_shape = subscript(out.shape, begin, end, strides, masks)
    has_shape(dy, slice_shape, "the shape of the slice")
    source = with_unit_axes(dy, [len(pick) for pick in picks])
    return Lowered(out, Spread(out.bits(), source.bits(), tuple(picks)))
