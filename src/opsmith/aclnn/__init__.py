"""The two-phase calls of CANN's aclnn interface, with its names and orders of arguments.

    status, size, executor = aclnnLogitGetWorkspaceSize(x, 1e-6, out)
    status = aclnnLogit(workspace, size, executor, stream)

They run on the CPU and on GPUs. None of them raises: `aclGetRecentErrMsg` explains a status.
"""

from typing import Any

from opsmith.aclnn.executors import Request, phase_one, phase_two
from opsmith.aclnn.executors import aclDestroyAclOpExecutor as aclDestroyAclOpExecutor
from opsmith.aclnn.executors import aclSetAclOpExecutorRepeatable as aclSetAclOpExecutorRepeatable
from opsmith.aclnn.executors import aclSetInputTensorAddr as aclSetInputTensorAddr
from opsmith.aclnn.executors import aclSetOutputTensorAddr as aclSetOutputTensorAddr
from opsmith.aclnn.status import ACLNN_ERR_INNER as ACLNN_ERR_INNER
from opsmith.aclnn.status import (
    ACLNN_ERR_INNER_FIND_KERNEL_ERROR as ACLNN_ERR_INNER_FIND_KERNEL_ERROR,
)
from opsmith.aclnn.status import (
    ACLNN_ERR_INNER_INFERSHAPE_ERROR as ACLNN_ERR_INNER_INFERSHAPE_ERROR,
)
from opsmith.aclnn.status import ACLNN_ERR_INNER_NULLPTR as ACLNN_ERR_INNER_NULLPTR
from opsmith.aclnn.status import ACLNN_ERR_INNER_TILING_ERROR as ACLNN_ERR_INNER_TILING_ERROR
from opsmith.aclnn.status import ACLNN_ERR_PARAM_INVALID as ACLNN_ERR_PARAM_INVALID
from opsmith.aclnn.status import ACLNN_ERR_PARAM_NULLPTR as ACLNN_ERR_PARAM_NULLPTR
from opsmith.aclnn.status import ACLNN_ERR_RUNTIME_ERROR as ACLNN_ERR_RUNTIME_ERROR
from opsmith.aclnn.status import ACLNN_SUCCESS as ACLNN_SUCCESS
from opsmith.aclnn.status import aclGetRecentErrMsg as aclGetRecentErrMsg
from opsmith.core.dtypes import DType, as_dtype
from opsmith.ops import aclnn_only, attributes, copies, creation, elementwise, gathers, ranks, scans
from opsmith.ops.declaration import Declaration
from opsmith.runtime.arguments import host_value
from opsmith.toolchain import specs


def dtype_of(tensor: Any) -> DType:
    return specs.spec_of(tensor, "the tensor").dtype


def scalar(value: Any) -> Any:
    return attributes.number(host_value(value, "value"), "value")


def scan(plain: Declaration[Any], x: Any, dim: Any, dtype: Any, out: Any) -> Request:
    if as_dtype(dtype) == dtype_of(x):
        return Request([out], plain, x, dim)
    return Request([out], aclnn_only.scan_as, x, dim, dtype, plain is scans.cumprod)


@phase_one
def aclnnLogitGetWorkspaceSize(input: Any, eps: Any, out: Any) -> Request:
    """`logit`. A negative `eps` means none."""
    return Request([out], elementwise.logit, input, eps)


@phase_one
def aclnnLogitGradGetWorkspaceSize(x: Any, dy: Any, eps: Any, out: Any) -> Request:
    """`logit_grad`."""
    return Request([out], elementwise.logit_grad, x, dy, eps)


@phase_one
def aclnnShrinkGetWorkspaceSize(self: Any, lambd: Any, bias: Any, out: Any) -> Request:
    """`shrink`."""
    return Request([out], elementwise.shrink, self, lambd, bias)


@phase_one
def aclnnInplaceMaskedFillScalarGetWorkspaceSize(selfRef: Any, mask: Any, value: Any) -> Request:
    """`masked_fill` with a number, into `selfRef`, which must have the broadcast shape."""
    return Request([selfRef], elementwise.masked_fill, selfRef, mask, scalar(value))


@phase_one
def aclnnInplaceMaskedFillTensorGetWorkspaceSize(selfRef: Any, mask: Any, value: Any) -> Request:
    """`masked_fill` with a tensor, into `selfRef`, which must have the broadcast shape."""
    return Request([selfRef], elementwise.masked_fill, selfRef, mask, value)


@phase_one
def aclnnSWhereGetWorkspaceSize(condition: Any, self: Any, other: Any, out: Any) -> Request:
    """`select`."""
    return Request([out], elementwise.select, condition, self, other)


@phase_one
def aclnnCumsumGetWorkspaceSize(self: Any, dim: Any, dtype: Any, out: Any) -> Request:
    """`cumsum` of `self` converted to `dtype`."""
    return scan(scans.cumsum, self, dim, dtype, out)


@phase_one
def aclnnCumsumV2GetWorkspaceSize(
    self: Any, dim: Any, exclusive: Any, reverse: Any, out: Any
) -> Request:
    """`cumsum`."""
    return Request([out], scans.cumsum, self, dim, exclusive, reverse)


@phase_one
def aclnnCumprodGetWorkspaceSize(input: Any, dim: Any, dtype: Any, out: Any) -> Request:
    """`cumprod` of `input` converted to `dtype`."""
    return scan(scans.cumprod, input, dim, dtype, out)


@phase_one
def aclnnGatherV2GetWorkspaceSize(self: Any, dim: Any, index: Any, out: Any) -> Request:
    """`gather`."""
    return Request([out], gathers.gather, self, index, dim)


@phase_one
def aclnnGatherGetWorkspaceSize(self: Any, dim: Any, index: Any, out: Any) -> Request:
    """`gather_d`."""
    return Request([out], gathers.gather_d, self, dim, index)


@phase_one
def aclnnGatherNdGetWorkspaceSize(
    self: Any, indices: Any, negativeIndexSupport: Any, out: Any
) -> Request:
    """`gather_nd`. Negative indices count from the end, whatever `negativeIndexSupport` is."""
    attributes.flag(negativeIndexSupport, "negativeIndexSupport")
    return Request([out], gathers.gather_nd, self, indices)


@phase_one
def aclnnScatterNdGetWorkspaceSize(data: Any, indices: Any, updates: Any, out: Any) -> Request:
    """`data`, with `updates` written at `indices`. The last duplicate wins."""
    return Request([out], aclnn_only.scatter_nd_update, data, indices, updates)


@phase_one
def aclnnTopkGetWorkspaceSize(
    self: Any, k: Any, dim: Any, largest: Any, sorted: Any, valuesOut: Any, indicesOut: Any
) -> Request:
    """`top_k`."""
    return Request([valuesOut, indicesOut], ranks.top_k, self, k, sorted, dim, largest)


@phase_one
def aclnnOneHotGetWorkspaceSize(
    self: Any, numClasses: Any, onValue: Any, offValue: Any, axis: Any, out: Any
) -> Request:
    """`one_hot`. Values given as Python numbers take the dtype of `out`."""
    # In CANN each is a tensor of one item.
    on, off = (v[0, ...] if getattr(v, "shape", ()) == (1,) else v for v in (onValue, offValue))
    dtype = None if hasattr(onValue, "dtype") or hasattr(offValue, "dtype") else dtype_of(out)
    return Request([out], creation.one_hot, self, numClasses, on, off, axis, dtype=dtype)


@phase_one
def aclnnArangeGetWorkspaceSize(start: Any, end: Any, step: Any, out: Any) -> Request:
    """`range`, in the dtype of `out`."""
    return Request([out], creation.range, start, end, step, dtype=dtype_of(out))


@phase_one
def aclnnRepeatGetWorkspaceSize(self: Any, repeats: Any, out: Any) -> Request:
    """`tile`."""
    return Request([out], copies.tile, self, repeats)


@phase_one
def aclnnFlipGetWorkspaceSize(self: Any, dims: Any, out: Any) -> Request:
    """`reverse`."""
    return Request([out], copies.reverse, self, dims)


@phase_one
def aclnnStridedSliceGetWorkspaceSize(
    self: Any,
    begin: Any,
    end: Any,
    strides: Any,
    beginMask: Any,
    endMask: Any,
    ellipsisMask: Any,
    newAxisMask: Any,
    shrinkAxisMask: Any,
    out: Any,
) -> Request:
    """`strided_slice`."""
    masks = beginMask, endMask, ellipsisMask, newAxisMask, shrinkAxisMask
    return Request([out], copies.strided_slice, self, begin, end, strides, *masks)


@phase_one
def aclnnSliceV2GetWorkspaceSize(
    self: Any, starts: Any, ends: Any, axes: Any, steps: Any, out: Any
) -> Request:
    """`strided_slice_v2`."""
    return Request([out], copies.strided_slice_v2, self, starts, ends, axes, steps)


aclnnLogit = phase_two(aclnnLogitGetWorkspaceSize)
aclnnLogitGrad = phase_two(aclnnLogitGradGetWorkspaceSize)
aclnnShrink = phase_two(aclnnShrinkGetWorkspaceSize)
aclnnInplaceMaskedFillScalar = phase_two(aclnnInplaceMaskedFillScalarGetWorkspaceSize)
aclnnInplaceMaskedFillTensor = phase_two(aclnnInplaceMaskedFillTensorGetWorkspaceSize)
aclnnSWhere = phase_two(aclnnSWhereGetWorkspaceSize)
aclnnCumsum = phase_two(aclnnCumsumGetWorkspaceSize)
aclnnCumsumV2 = phase_two(aclnnCumsumV2GetWorkspaceSize)
aclnnCumprod = phase_two(aclnnCumprodGetWorkspaceSize)
aclnnGatherV2 = phase_two(aclnnGatherV2GetWorkspaceSize)
aclnnGather = phase_two(aclnnGatherGetWorkspaceSize)
aclnnGatherNd = phase_two(aclnnGatherNdGetWorkspaceSize)
aclnnScatterNd = phase_two(aclnnScatterNdGetWorkspaceSize)
aclnnTopk = phase_two(aclnnTopkGetWorkspaceSize)
aclnnOneHot = phase_two(aclnnOneHotGetWorkspaceSize)
aclnnArange = phase_two(aclnnArangeGetWorkspaceSize)
aclnnRepeat = phase_two(aclnnRepeatGetWorkspaceSize)
aclnnFlip = phase_two(aclnnFlipGetWorkspaceSize)
aclnnStridedSlice = phase_two(aclnnStridedSliceGetWorkspaceSize)
aclnnSliceV2 = phase_two(aclnnSliceV2GetWorkspaceSize)
