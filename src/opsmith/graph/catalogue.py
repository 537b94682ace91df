"""The types of node: the 30 of MindSpore's Ascend adapter and of CANN, and the glue."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from opsmith.graph import glue
from opsmith.graph.nodes import NodeType, Port
from opsmith.graph.trace import Tensor, call
from opsmith.ops import copies, creation, elementwise, gathers, ranks, scans, scatters

operator = NodeType.of_operator


def range_d(x: Tensor | None, dtype: Any, **bounds: Any) -> Any:
    return call(creation.range, **bounds, dtype=dtype if x is None else x.dtype)


def range_type() -> NodeType:
    """Its input only lends the result a dtype, so it may be left out."""
    plain = operator("RangeD", creation.range, "")
    ports = {"x": Port("x", None, convert=glue.as_tensor), **plain.ports}
    return replace(plain, function=range_d, ports=ports, inputs=("x",))


# A name, a declaration, the inputs and the outputs. Every other parameter is an attribute.
OPERATOR_TYPES = [
    operator("CumsumD", scans.cumsum, "x"),
    operator("CumprodD", scans.cumprod, "x"),
    operator("GatherV2", gathers.gather, "x indices axis"),
    operator("GatherV2D", gathers.gather, "x indices"),
    operator("GatherNd", gathers.gather_nd, "x indices"),
    operator("GatherD", gathers.gather_d, "x dim index"),
    operator("ScatterNdD", scatters.scatter_nd, "indices x"),
    operator("ScatterNonAliasingAdd", scatters.scatter_nd_add, "x indices updates"),
    operator("InplaceAddD", scatters.inplace_add, "x v"),
    operator("InplaceSubD", scatters.inplace_sub, "x v"),
    operator("InplaceUpdateD", scatters.inplace_update, "x v"),
    operator("UnsortedSegmentSumD", scatters.unsorted_segment_sum, "x segment_ids"),
    operator("UnsortedSegmentProdD", scatters.unsorted_segment_prod, "x segment_ids"),
    operator("UnsortedSegmentMaxD", scatters.unsorted_segment_max, "x segment_ids"),
    operator("UnsortedSegmentMin", scatters.unsorted_segment_min, "x segment_ids num_segments"),
    operator("TopK", ranks.top_k, "x k", "values indices"),
    operator("InTopKD", ranks.in_top_k, "x1 x2"),
    operator("OneHot", creation.one_hot, "x depth on_value off_value"),
    range_type(),
    operator("Select", elementwise.select, "condition x1 x2"),
    operator("TileD", copies.tile, "x"),
    operator("ReverseV2D", copies.reverse, "x"),
    operator("SliceD", copies.slice, "x"),
    operator("StridedSlice", copies.strided_slice, "x begin end strides"),
    operator("StridedSliceV2", copies.strided_slice_v2, "x begin end axes strides"),
    operator("StridedSliceGrad", copies.strided_slice_grad, "dy shape begin end strides", "output"),
    operator("MaskedFill", elementwise.masked_fill, "x mask value"),
    operator("Logit", elementwise.logit, "input", "output", eps=-1.0),
    operator("LogitGrad", elementwise.logit_grad, "x dy", "dx", eps=-1.0),
    operator("Shrink", elementwise.shrink, "input_x", "output_y"),
]


def item_by_item(name: str) -> Callable[..., Tensor]:
    if getattr(glue.TABLE[name].numpy, "nin", 1) == 1:
        return lambda x: glue.elementwise(name, x)
    return lambda x, y: glue.elementwise(name, x, y)


GLUE: dict[str, Callable[..., Any]] = {
    **{name: item_by_item(name) for name in glue.ELEMENTWISE},
    **{name: partial(glue.reduce, name) for name in glue.REDUCTIONS},
    **{name: partial(glue.arg_extreme, name) for name in ("ArgMax", "ArgMin")},
    **{name: partial(glue.softmax, name) for name in ("Softmax", "LogSoftmax")},
    "RealDiv": glue.real_div,
    "TruncateDiv": glue.truncate_div,
    "Clip": glue.clip,
    "Relu": glue.relu,
    "AddN": glue.joined("Add"),
    "MatMul": glue.matmul,
    "Cast": glue.cast,
    "Reshape": glue.reshape,
    "Flatten": glue.flatten,
    "ExpandDims": glue.expand_dims,
    "Squeeze": glue.squeeze,
    "Transpose": glue.transpose,
    "BroadcastTo": glue.broadcast_to,
    "Fill": glue.fill,
    "Concat": glue.concat,
    "Stack": glue.stack,
    "Shape": glue.shape_of,
    "Identity": glue.identity,
}

# The adapters that users have registered, for every front end and for `Graph.add`.
REGISTERED: dict[str, Any] = {}

TYPES = {kind.name: kind for kind in OPERATOR_TYPES}
TYPES |= {name: NodeType.of_function(name, function) for name, function in GLUE.items()}
