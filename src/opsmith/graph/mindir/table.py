"""MindSpore's primitives, and what each becomes."""

from functools import partial
from typing import Annotated, Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.dtypes import FLOATS, INT32, INT64
from opsmith.graph import reading
from opsmith.graph.adapter import Adapter
from opsmith.graph.catalogue import GLUE, OPERATOR_TYPES, TYPES
from opsmith.graph.glue import arithmetic, indexing, libraries, shapes
from opsmith.graph.glue.arithmetic import elementwise
from opsmith.graph.glue.shapes import as_tensor, cast
from opsmith.graph.nodes import MOST_ITEMS, NodeType, single
from opsmith.graph.trace import Tensor, call
from opsmith.ops import attributes, copies, creation, ranks, scans, scatters
from opsmith.ops import elementwise as maps
from opsmith.ops.checks import axis_of
from opsmith.ops.declaration import Flag, Int, Ints, OptionalInts, Real

# Where a primitive takes a dtype, it takes one of these numbers, which differ from a tensor's.
TYPE_IDS = reading.numbered(30, "bool - int8 int16 int32 int64 - uint8 uint16 uint32 uint64")
TYPE_IDS |= reading.numbered(42, "float16 float32 float64 bfloat16")

TRUNCATE = 1  # the other rounding mode is to the floor


def type_id(value: Any, name: str) -> Any:
    if value is None or isinstance(value, np.dtype):
        return value
    return reading.dtype_of(attributes.integer(value, name), TYPE_IDS)


TypeId = Annotated[Any, type_id]
Number = Annotated[Any, lambda value, name: attributes.number(single(value, name), name)]


def top_k(**arguments: Any) -> Any:
    values, indices = call(ranks.top_k, **arguments)
    return values, cast(indices, INT32)


def masked_fill(x: Any, mask: Any, value: Any) -> Any:
    """A value that does not fit is cast, not refused: -1e9 in float16 is -inf."""
    return call(maps.masked_fill, x, mask, cast(value, as_tensor(x).dtype))


def select(condition: Any, x1: Any, x2: Any) -> Any:
    return call(maps.select, condition, *shapes.promoted(x1, x2))


def inplace_update(x: Any, indices: Any, v: Any) -> Any:
    """One index may come without a list."""
    return call(scatters.inplace_update, x, shapes.reshape(as_tensor(indices), (-1,)), v)


def soft_shrink(x: Tensor, lambd: Real = 0.5) -> Any:
    return call(maps.shrink, x, lambd, lambd)


def slice_grad(dy: Tensor, x: Tensor, begin: Ints, size: Ints) -> Any:
    end = [start + n for start, n in zip(begin, dy.shape, strict=True)]
    return call(copies.strided_slice_grad, dy, x.shape, begin, end, [1] * len(end))


def scatter_sub(x: Tensor, indices: Tensor, updates: Tensor) -> Any:
    return indexing.scatter(x, indices, elementwise("Neg", updates), "add")


def gather_d_grad(x: Tensor, dim: Int, index: Tensor, dy: Tensor) -> Any:
    return indexing.scatter_elements(filled_like(0, x), index, dy, dim, "add")


def slice_along(x: Tensor, dim: Int, start: Int, end: Int, step: Int = 1) -> Any:
    return call(copies.strided_slice_v2, x, (start,), (end,), (dim,), (step,))


def narrow(x: Tensor, dim: Int, start: Int, length: Int) -> Any:
    first = start + x.shape[axis_of(dim, x.ndim, "dim")] * (start < 0)
    return slice_along(x, dim, first, first + length)


def arange(start: Number, end: Number, step: Number, dtype: TypeId = None) -> Any:
    return call(creation.range, start, end, step, dtype=dtype)


def totalled(x: Tensor, dtype: Any) -> Tensor:
    """The primitives whose names end in Ext follow PyTorch, where integers add up as int64."""
    return cast(x, INT64 if dtype is None and x.dtype not in FLOATS else dtype)


def cumsum_ext(x: Tensor, dim: Int, dtype: TypeId = None) -> Any:
    return call(scans.cumsum, totalled(x, dtype), dim)


def reduce_ext(
    name: str, x: Tensor, axis: OptionalInts = None, keep_dims: Flag = False, dtype: TypeId = None
) -> Tensor:
    return arithmetic.reduce(name, totalled(x, dtype), axis, keep_dims)


def reduce_sum(
    x: Tensor, axis: OptionalInts = None, keep_dims: Flag = False, skip_mode: Flag = False
) -> Tensor:
    return x if skip_mode and not axis else arithmetic.reduce("ReduceSum", x, axis, keep_dims)


def logical(name: str, x: Tensor, axis: OptionalInts = None, keep_dims: Flag = False) -> Tensor:
    return arithmetic.reduce(name, cast(x, dtypes.BOOL), axis, keep_dims)


def arg_extreme(name: str, x: Tensor, axis: Int = -1, output_type: TypeId = INT32) -> Tensor:
    return cast(arithmetic.arg_extreme(name, x, axis), output_type)


def with_value(end: str) -> NodeType:
    def extreme(x: Tensor, axis: Int = 0, keep_dims: Flag = False) -> tuple[Tensor, Tensor]:
        index = arithmetic.arg_extreme(f"Arg{end}", x, axis, keep_dims)
        return index, arithmetic.reduce(f"Reduce{end}", x, (axis,), keep_dims)

    return NodeType.of_function(f"Arg{end}WithValue", extreme, "index values")


def scaled(name: str, x: Any, y: Any, alpha: Number = 1) -> Tensor:
    return elementwise(name, x, arithmetic.times(y, alpha))


def div_mod(x: Any, y: Any, *, rounding_mode: Any = None) -> Tensor:
    if rounding_mode == TRUNCATE:
        return arithmetic.truncate_div(x, y)
    return elementwise("Div" if rounding_mode is None else "FloorDiv", x, y)


def bias_add(x: Tensor, bias: Tensor) -> Tensor:
    return elementwise("Add", x, shapes.reshape(bias, (-1, *[1] * (x.ndim - 2))))


def dense(x: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    product = arithmetic.matmul(x, weight, transpose_b=weight.ndim > 1)
    return product if bias is None else elementwise("Add", product, bias)


def cast_to(x: Any, dtype: TypeId) -> Tensor:
    return cast(x, dtype)


def filled(value: int, shape: Ints, dtype: TypeId = dtypes.FLOAT32) -> Tensor:
    return shapes.fill(shape, cast(value, dtype))


def filled_like(value: int, x: Tensor, dtype: TypeId = None) -> Tensor:
    return filled(value, x.shape, x.dtype if dtype is None else dtype)


def split(x: Tensor, axis: Int = 0, output_num: Int = 1) -> tuple[Tensor, ...]:
    length = x.shape[axis_of(axis, x.ndim)]
    if not 0 < output_num <= min(max(length, 1), MOST_ITEMS):
        raise ValueError(f"length {length} cannot be split into {output_num} parts")
    return shapes.split(x, [length // output_num] * output_num, axis)


def unstack(x: Tensor, axis: Int = 0) -> tuple[Tensor, ...]:
    parts = split(x, axis, x.shape[axis_of(axis, x.ndim)])
    return tuple(shapes.squeeze(part, (axis,)) for part in parts)


def item(items: Any, index: Int) -> Any:
    return items[index]


def scalar(x: Number) -> Any:
    return x


def sequence(x: Ints) -> Any:
    return x


def on_scalars(name: str, x: Number, y: Number) -> Any:
    with np.errstate(all="ignore"):
        return libraries.TABLE[name].numpy(x, y).item()


# A line may name several primitives.
LINES: dict[str, Adapter] = {
    # A primitive with the name of a type has that type's ports, unless a later line says otherwise.
    **{kind.name: Adapter(kind) for kind in OPERATOR_TYPES},
    "CumSum": Adapter("CumsumD"),
    "CumProd": Adapter("CumprodD"),
    "Gather": Adapter("GatherV2D"),
    "ScatterNd": Adapter("ScatterNdD"),
    "TensorScatterAdd": Adapter("ScatterNonAliasingAdd"),
    "InplaceAdd": Adapter("InplaceAddD"),
    "InplaceSub": Adapter("InplaceSubD"),
    "InplaceUpdate": Adapter("InplaceUpdateD"),
    "InplaceUpdateV2": Adapter(TYPES["InplaceUpdateD"].meaning(inplace_update), "x indices v"),
    "UnsortedSegmentSum": Adapter("UnsortedSegmentSumD"),
    "UnsortedSegmentProd": Adapter("UnsortedSegmentProdD"),
    "UnsortedSegmentMax": Adapter("UnsortedSegmentMaxD"),
    "TopK": Adapter(TYPES["TopK"].meaning(top_k)),
    "InTopK": Adapter("InTopKD"),
    "Range": Adapter("RangeD", "start limit delta _"),
    "Select": Adapter(TYPES["Select"].meaning(select)),
    "Tile Repeat": Adapter("TileD"),
    "ReverseV2": Adapter("ReverseV2D"),
    "Slice": Adapter("SliceD"),
    "MaskedFill MaskedFillScalar": Adapter(TYPES["MaskedFill"].meaning(masked_fill)),
    "LogitGrad": Adapter("LogitGrad", "dy x eps"),
    # Their relatives.
    "HShrink": Adapter("Shrink", "input_x lambd"),
    "SoftShrink": Adapter(soft_shrink),
    "SliceGrad": Adapter(slice_grad),
    "TensorScatterUpdate": Adapter(indexing.scatter),
    "TensorScatterSub": Adapter(scatter_sub),
    "TensorScatterMul": Adapter(indexing.scatter, defaults={"reduction": "mul"}),
    "TensorScatterMax": Adapter(indexing.scatter, defaults={"reduction": "max"}),
    "TensorScatterMin": Adapter(indexing.scatter, defaults={"reduction": "min"}),
    "GatherDGradV2": Adapter(gather_d_grad),
    "Narrow NarrowView": Adapter(narrow),
    "IndexSelect SelectExtView": Adapter("GatherV2D", "x axis indices"),
    "OneHotExt": Adapter("OneHot"),
    "Arange": Adapter(arange),
    "SliceExt SliceExtView": Adapter(slice_along),
    "CumsumExt": Adapter(cumsum_ext),
    "TopkExt": Adapter("TopK", "x k dim largest sorted"),
    # Glue.
    **{name: Adapter(name) for name in GLUE},
    "Muls": Adapter("Mul"),
    "Divs": Adapter("Div"),
    "LessScalar": Adapter("Less"),
    "GreaterEqualScalar": Adapter("GreaterEqual"),
    "AddExt AddScalar": Adapter(partial(scaled, "Add")),
    "SubExt SubScalar": Adapter(partial(scaled, "Sub")),
    "SumExt": Adapter(partial(reduce_ext, "ReduceSum")),
    "MeanExt": Adapter(partial(reduce_ext, "ReduceMean")),
    "ProdExt": Adapter(partial(reduce_ext, "ReduceProd")),
    "RemainderTensorTensor RemainderTensorScalar": Adapter("FloorMod"),
    "PowTensorScalar PowScalarTensor": Adapter("Pow"),
    "ClampScalar ClampTensor": Adapter("Clip"),
    "BatchMatMul MatMulExt BatchMatMulExt": Adapter("MatMul"),
    "DivMod DivMods": Adapter(div_mod),
    "Max": Adapter("ReduceMax"),
    "Min": Adapter("ReduceMin"),
    "ReduceAny": Adapter(partial(logical, "ReduceMax")),
    "ReduceAll": Adapter(partial(logical, "ReduceMin")),
    "EqScalar": Adapter("Equal"),
    **{f"{name}View": Adapter(name) for name in ("ExpandDims", "Transpose", "BroadcastTo")},
    "StackExt": Adapter("Stack"),
    "TensorMove StopGradient Contiguous Clone TupleToList ListToTuple": Adapter("Identity"),
    "Cast ScalarToTensor TupleToTensor ListToTensor": Adapter(cast_to),
    "ZerosLike ZerosLikeExt": Adapter(partial(filled_like, 0)),
    "OnesLike OnesLikeExt": Adapter(partial(filled_like, 1)),
    "Zeros": Adapter(partial(filled, 0)),
    "Ones": Adapter(partial(filled, 1)),
    "FillV2": Adapter("Fill"),
    "Mod": Adapter("TruncateMod"),
    "Round": Adapter("Round", "x decimals", only={"decimals": 0}),
    "ReLU": Adapter("Relu"),
    "BiasAdd": Adapter(bias_add, "x bias data_format", only={"data_format": 0}),
    "Dense": Adapter(dense),
    "ReduceSum": Adapter(reduce_sum),
    "Argmax": Adapter(partial(arg_extreme, "ArgMax")),
    "Argmin": Adapter(partial(arg_extreme, "ArgMin")),
    "ArgMaxWithValue": Adapter(with_value("Max")),
    "ArgMinWithValue": Adapter(with_value("Min")),
    "Split": Adapter(split),
    "Unstack": Adapter(unstack),
    "TensorShape": Adapter("Shape"),
    # Scalars and tuples are Python's own while a graph is traced.
    "Shape": Adapter(lambda x: as_tensor(x).shape),
    "Size": Adapter(lambda x: as_tensor(x).size),
    "array_len": Adapter(lambda x: as_tensor(x).shape[0]),
    "Rank": Adapter(lambda x: as_tensor(x).ndim),
    "TupleGetItem": Adapter(item),
    "TensorToScalar": Adapter(scalar),
    "TensorToTuple TensorToList": Adapter(sequence),
    "ScalarAdd": Adapter(partial(on_scalars, "Add")),
    "ScalarSub": Adapter(partial(on_scalars, "Sub")),
    "ScalarMul": Adapter(partial(on_scalars, "Mul")),
    "ScalarDiv": Adapter(partial(on_scalars, "Div")),
    "ScalarFloorDiv": Adapter(partial(on_scalars, "FloorDiv")),
    "ScalarMod": Adapter(partial(on_scalars, "FloorMod")),
}
ADAPTERS = {name: adapter for names, adapter in LINES.items() for name in names.split()}
