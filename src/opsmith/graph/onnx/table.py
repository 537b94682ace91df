"""ONNX's operators, and what each becomes. The functions supply where ONNX's meaning differs."""

from functools import partial
from typing import Annotated, Any

from opsmith.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT64
from opsmith.families.shared.sizes import cdiv
from opsmith.graph import reading
from opsmith.graph.adapter import Adapter
from opsmith.graph.catalogue import TYPES
from opsmith.graph.glue import arithmetic, indexing, libraries, shapes
from opsmith.graph.glue.arithmetic import elementwise, times
from opsmith.graph.glue.shapes import as_tensor, cast
from opsmith.graph.nodes import NodeType, single
from opsmith.graph.trace import Tensor, call
from opsmith.ops import attributes, copies, creation, gathers
from opsmith.ops import elementwise as maps
from opsmith.ops.checks import axis_of
from opsmith.ops.declaration import Flag, Int, Ints, OptionalInts, Real

DataType = Annotated[Any, lambda value, name: reading.dtype_of(attributes.integer(value, name))]
Depth = Annotated[Any, lambda value, name: int(attributes.number(single(value, name), name))]


def gather_nd(x: Tensor, indices: Tensor, batch_dims: Int = 0) -> Any:
    if batch_dims:
        return call(indexing.batched_gather_nd, x, indices, batch_dims)
    return call(gathers.gather_nd, x, indices)


def one_hot(indices: Tensor, depth: Depth, values: Tensor, axis: Int = -1) -> Any:
    """Indices and depth may be floats, and a negative index counts from the end."""
    if indices.dtype.kind != "u":
        indices = cast(indices, INT64)
        wrapped = elementwise("Add", indices, depth)
        indices = call(maps.select, elementwise("Less", indices, 0), wrapped, indices)
    pair = shapes.split(shapes.reshape(values, (2,)), (1, 1))
    off, on = (shapes.reshape(value, ()) for value in pair)
    return call(creation.one_hot, indices, depth, on, off, axis)


def shrink(x: Any, lambd: float, bias: float) -> Any:
    """NaN gives 0, and integers and a negative `lambd` are allowed."""
    x = as_tensor(x)
    if x.dtype in FLOATS and lambd >= 0:
        return call(maps.masked_fill, call(maps.shrink, x, lambd, bias), elementwise("IsNan", x), 0)
    real = cast(x, FLOAT64)
    above, below = elementwise("Greater", real, lambd), elementwise("Less", real, -lambd)
    rest = call(maps.select, above, elementwise("Sub", real, bias), 0)
    return cast(call(maps.select, below, elementwise("Add", real, bias), rest), x.dtype)


def strided_slice(x: Any, begin: Any, end: Any, axes: Any, strides: Any, **masks: int) -> Any:
    """A start before the axis is its first item even when going backwards, unlike in Python."""
    x = as_tensor(x)
    named = range(len(begin)) if axes is None else axes
    if len(named) == len(begin):
        lengths = (x.shape[axis_of(axis, x.ndim, "axes")] for axis in named)
        begin = [max(start, -n) for start, n in zip(begin, lengths, strict=True)]
    return call(copies.strided_slice_v2, x, begin, end, axes, strides)


def cast_to(x: Tensor, to: DataType) -> Tensor:
    return cast(x, to)


def power(x: Tensor, y: Tensor) -> Tensor:
    if {x.dtype.kind, y.dtype.kind} == {"i", "u"}:  # there may be no dtype that holds both
        return cast(elementwise("Pow", cast(x, INT64), cast(y, INT64)), x.dtype)
    base = cast(x, FLOAT64) if x.dtype not in FLOATS and y.dtype in FLOATS else x
    return cast(arithmetic.power(base, y), x.dtype)


def mod(x: Tensor, y: Tensor, fmod: Flag = False) -> Tensor:
    return elementwise("TruncateMod" if fmod else "FloorMod", x, y)


def reduce(
    name: str,
    x: Tensor,
    axes: OptionalInts = None,
    keepdims: Flag = True,
    noop_with_empty_axes: Flag = False,
) -> Tensor:
    return x if noop_with_empty_axes and not axes else arithmetic.reduce(name, x, axes, keepdims)


def softmax(name: str, x: Tensor, opset: Int, axis: OptionalInts = None) -> Tensor:
    """Before opset 13 it spans all the axes from `axis` on."""
    if opset >= 13:
        return arithmetic.softmax(name, x, *axis or ())
    return shapes.reshape(arithmetic.softmax(name, shapes.flatten(x, *axis or ())), x.shape)


def gemm(
    a: Tensor,
    b: Tensor,
    c: Any = None,
    alpha: Real = 1.0,
    beta: Real = 1.0,
    transA: Flag = False,
    transB: Flag = False,
) -> Tensor:
    product = times(arithmetic.matmul(a, b, transA, transB), alpha)
    is_plain = c is None or beta == 0
    return cast(product if is_plain else elementwise("Add", product, times(c, beta)), a.dtype)


def reshape(x: Tensor, shape: Ints, allowzero: Flag = False) -> Tensor:
    """A length of 0 keeps that of `x`."""
    kept = {} if allowzero else dict(enumerate(x.shape))
    return shapes.reshape(x, [n or kept.get(axis, 0) for axis, n in enumerate(shape)])


def split(
    x: Tensor, output_count: Int, split: OptionalInts = None, axis: Int = 0, num_outputs: Int = 0
) -> Any:
    """Without lengths the parts are equal, save that the last may be shorter."""
    length = x.shape[axis_of(axis, x.ndim)]
    part = cdiv(length, max(output_count, 1))
    equal = [max(min(part, length - i * part), 0) for i in range(output_count)]
    return shapes.split(x, split or equal, axis)


# Those that opsmith's own kernels run.
OPERATORS: dict[str, Adapter] = {
    "CumSum": Adapter("CumsumD"),
    "CumProd": Adapter("CumprodD"),
    "Gather": Adapter("GatherV2D"),
    "GatherElements": Adapter("GatherD", "x index", {"axis": "dim"}, defaults={"dim": 0}),
    "GatherND": Adapter(gather_nd),
    "OneHot": Adapter(one_hot, "indices depth values"),
    "Range": Adapter("RangeD", "start limit delta"),
    "ScatterND": Adapter(indexing.scatter),
    "ScatterElements": Adapter(indexing.scatter_elements),
    "Shrink": Adapter(TYPES["Shrink"].meaning(shrink)),
    "Slice": Adapter(
        TYPES["StridedSliceV2"].meaning(strided_slice), renamed={"starts": "begin", "ends": "end"}
    ),
    "Tile": Adapter("TileD"),
    "TopK": Adapter("TopK", renamed={"axis": "dim"}),
    "Where": Adapter("Select"),
}
SAME = (
    "Add Sub Mul Neg Abs Sign Floor Ceil Round Reciprocal Sqrt Exp Log Sin Cos Tanh Sigmoid Erf "
    "Relu Clip Equal Less Greater BitwiseAnd BitwiseOr BitwiseXor MatMul Flatten Transpose Shape "
    "Identity"
)
ADAPTERS: dict[str, Adapter] = {
    **OPERATORS,
    **{name: Adapter(name) for name in SAME.split()},
    **{name: Adapter(f"Logical{name}") for name in ("And", "Or", "Xor", "Not")},
    **{f"{name}OrEqual": Adapter(f"{name}Equal") for name in ("Less", "Greater")},
    **{name: Adapter(partial(reduce, name)) for name in libraries.REDUCTIONS},
    **{name: Adapter(partial(softmax, name)) for name in ("Softmax", "LogSoftmax")},
    **{
        name: Adapter(
            name, "x", {"keepdims": "keep_dims"}, {"keep_dims": 1}, {"select_last_index": 0}
        )
        for name in ("ArgMax", "ArgMin")
    },
    "Div": Adapter("RealDiv"),
    "Pow": Adapter(power),
    "Mod": Adapter(mod),
    "Sum": Adapter("AddN", "*parts"),
    "Max": Adapter(arithmetic.joined("Maximum"), "*parts"),
    "Min": Adapter(arithmetic.joined("Minimum"), "*parts"),
    "IsNaN": Adapter("IsNan"),
    "IsInf": Adapter("IsInf", only={"detect_negative": 1, "detect_positive": 1}),
    "Gemm": Adapter(gemm),
    "Cast": Adapter(cast_to),
    "CastLike": Adapter(lambda x, model: cast(as_tensor(x), as_tensor(model).dtype)),
    "Reshape": Adapter(reshape),
    "Squeeze": Adapter("Squeeze", renamed={"axes": "axis"}),
    "Unsqueeze": Adapter("ExpandDims", renamed={"axes": "axis"}),
    "Expand": Adapter("BroadcastTo"),
    "ConstantOfShape": Adapter("Fill", defaults={"value": FLOAT32.type(0)}),
    "Concat": Adapter("Concat", "*parts"),
    "Split": Adapter(NodeType.of_function("Split", split, outputs=""), "x split"),
    "Size": Adapter(lambda x: Tensor.of(as_tensor(x).size, INT64)),
}
