"""The types of node: the 30 of MindSpore's Ascend adapter and of CANN, and the glue."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from opsmith.graph.glue import arithmetic, libraries, shapes
from opsmith.graph.nodes import NodeType, Port
from opsmith.graph.trace import Tensor, call
from opsmith.ops import copies, creation, elementwise, gathers, ranks, scans, scatters

operator = NodeType.of_operator


def range_d(x: Tensor | None, dtype: Any, **bounds: Any) -> Any:
    return call(creation.range, **bounds, dtype=dtype if x is None else x.dtype)


def range_type() -> NodeType:
    """Its input only lends the result a dtype, so it may be left out."""
    plain = operator("RangeD", creation.range, "")
    ports = {"x": Port("x", None, convert=shapes.as_tensor), **plain.ports}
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
    if getattr(libraries.TABLE[name].numpy, "nin", 1) == 1:
        return lambda x: arithmetic.elementwise(name, x)
    return lambda x, y: arithmetic.elementwise(name, x, y)


GLUE: dict[str, Callable[..., Any]] = {
    **{name: item_by_item(name) for name in libraries.ELEMENTWISE},
    **{name: partial(arithmetic.reduce, name) for name in libraries.REDUCTIONS},
    **{name: partial(arithmetic.arg_extreme, name) for name in ("ArgMax", "ArgMin")},
    **{name: partial(arithmetic.softmax, name) for name in ("Softmax", "LogSoftmax")},
    "Pow": arithmetic.power,
    "RealDiv": arithmetic.real_div,
    "TruncateDiv": arithmetic.truncate_div,
    "Clip": arithmetic.clip,
    "Relu": arithmetic.relu,
    "AddN": arithmetic.joined("Add"),
    "MatMul": arithmetic.matmul,
    "Cast": shapes.cast,
    "Reshape": shapes.reshape,
    "Flatten": shapes.flatten,
    "ExpandDims": shapes.expand_dims,
    "Squeeze": shapes.squeeze,
    "Transpose": shapes.transpose,
    "BroadcastTo": shapes.broadcast_to,
    "Fill": shapes.fill,
    "Concat": shapes.concat,
    "Stack": shapes.stack,
    "Shape": shapes.shape_of,
    "Identity": shapes.identity,
}

TYPES = {kind.name: kind for kind in OPERATOR_TYPES}
TYPES |= {name: NodeType.of_function(name, function) for name, function in GLUE.items()}
