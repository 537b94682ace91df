"""Which axes of a call go together.

A rule gets the call's arguments and the result's `shape`, and labels the axes of the operands and
of the result. Work along a label is local: operands that have the label are sharded on it, the
others are replicated. A label that the result lacks is summed over, or otherwise combined. An axis
labelled None is needed whole.
"""

from collections.abc import Container, Hashable, Sequence
from typing import Any

from torch import Tensor

from opsmith.pytorch.rules import IN_PLACE, SEGMENTS, STRIDED, Rules, Shape, spliced, subscript

Labels = dict[str, Sequence[Hashable]]  # by operand, and for the RESULT

LABELS = Rules()
RESULT = "the result"  # which no operand can be called
ALONG = "along"  # the axis of a scan or a rank, whose shards exchange carries or candidates


def axes(x: Tensor, tag: str = "") -> list[Hashable]:
    return [(tag, axis) for axis in range(x.ndim)]


def alike(shape: Shape, operands: dict[str, Any], whole: Container[int] = ()) -> Labels:
    """Counted from the end, an axis goes with the result's if it is as long and not `whole`."""
    labels: Labels = {RESULT: range(len(shape))}
    for name, x in operands.items():
        own = enumerate(x.shape, len(shape) - x.ndim)
        labels[name] = [a if n == shape[a] and a not in whole else None for a, n in own]
    return labels


@LABELS.of("reverse")
def reverse(shape: Shape, x: Tensor, axis: Shape) -> Labels:
    return alike(shape, {"x": x}, {own % x.ndim for own in axis})


@LABELS.of(*STRIDED, "strided_slice_grad")
def strided_slice(shape: Shape, x: Any = None, dy: Any = None, **attributes: Any) -> Labels:
    source, part = (x.shape, shape) if dy is None else (shape, dy.shape)
    before: list[Hashable] = []
    after: list[Hashable] = []
    for entry in subscript(source, attributes):
        is_span = isinstance(entry, slice) and entry.step == 1
        label = len(before) if is_span and source[len(before)] == part[len(after)] else None
        before += [] if entry is None else [label]
        after += [label] if entry is None or isinstance(entry, slice) else []
    return {"x": before, RESULT: after} if dy is None else {"dy": after, RESULT: before}


@LABELS.of("one_hot")
def one_hot(indices: Tensor, axis: int, **_: Any) -> Labels:
    result = axes(indices)
    result.insert(axis % (indices.ndim + 1), None)
    return {"indices": axes(indices), "on_value": [], "off_value": [], RESULT: result}


@LABELS.of("gather")
def gather(x: Tensor, indices: Tensor, axis: int, batch_dims: int, **_: Any) -> Labels:
    own = axes(indices, "index")[batch_dims:]
    leading, result = axes(x)[: indices.ndim - len(own)], spliced(axes(x), axis, *own)
    return {"x": spliced(axes(x), axis, None), "indices": leading + own, RESULT: result}


@LABELS.of("gather_nd", "scatter_nd", "scatter_nd_add")
def by_coordinates(shape: Shape, indices: Tensor, x: Any = None, updates: Any = None) -> Labels:
    count, points = indices.shape[-1], axes(indices, "index")[:-1]
    if x is not None and updates is not None:  # x must not be added once per shard
        points = [None] * len(points)
    inner = range(count, len(shape) if x is None else x.ndim)
    table, rows = [*[None] * count, *inner], [*points, *inner]
    result = rows if updates is None else table
    return {"x": table, "indices": [*points, None], "updates": rows, RESULT: result}


@LABELS.of("gather_d")
def gather_d(shape: Shape, x: Tensor, dim: int, **_: Any) -> Labels:
    own = alike(shape, {"x": x})["x"]
    result = spliced(own, dim, "index")
    return {"x": spliced(own, dim, None), "index": result, RESULT: result}


@LABELS.of(*IN_PLACE)
def rows_in_place(x: Tensor, **_: Any) -> Labels:
    own = spliced(axes(x), 0, None)
    return {"x": own, "indices": [None], "v": own, RESULT: own}


@LABELS.of(*SEGMENTS)
def segments(x: Tensor, segment_ids: Tensor, **_: Any) -> Labels:
    own, depth = axes(x), segment_ids.ndim
    return {"x": own, "segment_ids": own[:depth], RESULT: [None, *own[depth:]]}


@LABELS.of("in_top_k")
def in_top_k(**_: Any) -> Labels:
    return {"predictions": [0, None], "targets": [0], RESULT: [0]}


@LABELS.of("cumsum", "cumprod")
def scans(x: Tensor, axis: int, **_: Any) -> Labels:
    return dict.fromkeys(["x", RESULT], spliced(axes(x), axis, ALONG))


@LABELS.of("top_k")
def top_k(x: Tensor, dim: int, **_: Any) -> Labels:
    return {"x": spliced(axes(x), dim, ALONG), RESULT: spliced(axes(x), dim, None)}
