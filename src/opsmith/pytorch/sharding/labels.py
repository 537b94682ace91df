"""Which axes of a call go together.

A rule labels the axes of the operands and of the result. Work along a label is local: operands that
have the label are sharded on it, the others are replicated. A label that the result lacks is summed
over, or otherwise combined. An axis labelled None is needed whole.
"""

from collections.abc import Container, Hashable, Sequence
from typing import Any

from torch import Tensor

from opsmith.pytorch.functions import IN_PLACE, SEGMENTS, Rules
from opsmith.pytorch.slices import subscript

Labels = dict[str, Sequence[Hashable]]  # by operand, and for the "result"

LABELS = Rules()
ALONG = "along"  # the axis of a scan or a rank, whose shards exchange carries or candidates


def axes(x: Tensor, tag: str = "") -> list[Hashable]:
    return [(tag, axis) for axis in range(x.ndim)]


def replaced(labels: Sequence[Hashable], axis: int, *others: Hashable) -> list[Hashable]:
    axis %= len(labels)
    return [*labels[:axis], *others, *labels[axis + 1 :]]


def alike(shape: Sequence[int], whole: Container[int] = (), **operands: Any) -> Labels:
    """Counted from the end, an axis goes with the result's if it is as long and not `whole`."""
    rank = len(shape)
    labels: Labels = {"result": range(rank)}
    for name, x in operands.items():
        if isinstance(x, Tensor):
            own = enumerate(x.shape, rank - x.ndim)
            labels[name] = [a if n == shape[a] and a not in whole else None for a, n in own]
    return labels


@LABELS.of("reverse")
def reverse(shape: Sequence[int], x: Tensor, arguments: dict[str, Any]) -> Labels:
    return alike(shape, {axis % x.ndim for axis in arguments["axis"]}, x=x)


@LABELS.of("strided_slice", "strided_slice_v2", "strided_slice_grad")
def strided_slice(shape: Sequence[int], arguments: dict[str, Any], **operand: Tensor) -> Labels:
    ((name, x),) = operand.items()
    source, part = (x.shape, shape) if name == "x" else (shape, x.shape)
    before: list[Hashable] = []
    after: list[Hashable] = []
    for entry in subscript(source, arguments):
        is_span = isinstance(entry, slice) and entry.step == 1
        label = len(before) if is_span and source[len(before)] == part[len(after)] else None
        before += [] if entry is None else [label]
        after += [label] if entry is None or isinstance(entry, slice) else []
    return {"x": before, "result": after} if name == "x" else {"dy": after, "result": before}


@LABELS.of("one_hot")
def one_hot(indices: Tensor, arguments: dict[str, Any], **_: Any) -> Labels:
    result = axes(indices)
    result.insert(arguments["axis"] % (indices.ndim + 1), None)
    return {"indices": axes(indices), "on_value": [], "off_value": [], "result": result}


@LABELS.of("gather")
def gather(x: Tensor, indices: Tensor, arguments: dict[str, Any], **_: Any) -> Labels:
    axis, batch = arguments["axis"], arguments["batch_dims"]
    own = axes(indices, "index")[batch:]
    return {
        "x": replaced(axes(x), axis, None),
        "indices": axes(x)[: indices.ndim - len(own)] + own,
        "result": replaced(axes(x), axis, *own),
    }


@LABELS.of("gather_nd", "scatter_nd", "scatter_nd_add")
def by_coordinates(shape: Sequence[int], indices: Tensor, **others: Any) -> Labels:
    count, points = indices.shape[-1], axes(indices, "index")[:-1]
    rank = others["x"].ndim if "x" in others else len(shape)
    if "x" in others and "updates" in others:  # x must not be added once per shard
        points = [None] * len(points)
    table, rows = [*[None] * count, *range(count, rank)], [*points, *range(count, rank)]
    result = table if "updates" in others else rows
    return {"x": table, "indices": [*points, None], "updates": rows, "result": result}


@LABELS.of("gather_d")
def gather_d(shape: Sequence[int], x: Tensor, arguments: dict[str, Any], **_: Any) -> Labels:
    own, dim = alike(shape, x=x)["x"], arguments["dim"]
    result = replaced(own, dim, "index")
    return {"x": replaced(own, dim, None), "index": result, "result": result}


@LABELS.of(*IN_PLACE)
def rows_in_place(x: Tensor, **_: Any) -> Labels:
    own = replaced(axes(x), 0, None)
    return {"x": own, "indices": [None], "v": own, "result": own}


@LABELS.of(*SEGMENTS)
def segments(x: Tensor, segment_ids: Tensor, **_: Any) -> Labels:
    own, depth = axes(x), segment_ids.ndim
    return {"x": own, "segment_ids": own[:depth], "result": [None, *own[depth:]]}


@LABELS.of("in_top_k")
def in_top_k(**_: Any) -> Labels:
    return {"predictions": [0, None], "targets": [0], "result": [0]}


@LABELS.of("cumsum", "cumprod")
def scans(x: Tensor, arguments: dict[str, Any], **_: Any) -> Labels:
    return dict.fromkeys(["x", "result"], replaced(axes(x), arguments["axis"], ALONG))


@LABELS.of("top_k")
def top_k(x: Tensor, arguments: dict[str, Any], **_: Any) -> Labels:
    dim = arguments["dim"]
    return {"x": replaced(axes(x), dim, ALONG), "result": replaced(axes(x), dim, None)}
