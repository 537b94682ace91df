"""The two-phase calls of CANN's aclnn interface, with its names and orders of arguments.

    status, size, executor = aclnnLogitGetWorkspaceSize(x, 1e-6, out)
    status = aclnnLogit(workspace, size, executor, stream)

They run on the CPU and on GPUs. None of them raises: `aclGetRecentErrMsg` explains a status.
"""

import functools
import inspect
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

from opsmith.core.dtypes import DType, as_dtype
from opsmith.core.errors import MissingBinary
from opsmith.core.spec import ALIGNMENT
from opsmith.ops import aclnn_only, attributes, copies, creation, elementwise, gathers, ranks, scans
from opsmith.ops.declaration import Declaration
from opsmith.runtime.arguments import as_array, host_value, kind_for
from opsmith.runtime.arrays import dlpack
from opsmith.runtime.plan import make_plan, tiled
from opsmith.toolchain import explicit, plans

ACLNN_SUCCESS = 0
ACLNN_ERR_PARAM_NULLPTR = 161001
ACLNN_ERR_PARAM_INVALID = 161002
ACLNN_ERR_RUNTIME_ERROR = 361001
ACLNN_ERR_INNER = 561000
ACLNN_ERR_INNER_INFERSHAPE_ERROR = 561001
ACLNN_ERR_INNER_TILING_ERROR = 561002
ACLNN_ERR_INNER_FIND_KERNEL_ERROR = 561003
ACLNN_ERR_INNER_NULLPTR = 561103

recent = threading.local()


class Failure(Exception):
    """Its arguments are a status and a message."""


def required(**arguments: Any) -> None:
    for name, value in arguments.items():
        if value is None:
            raise Failure(ACLNN_ERR_PARAM_NULLPTR, f"{name} is None; it is required")


def status_of(error: Exception) -> int:
    if isinstance(error, MissingBinary):
        return ACLNN_ERR_INNER_FIND_KERNEL_ERROR
    steps = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    if tiled.__code__ in steps:
        return ACLNN_ERR_INNER_TILING_ERROR
    if isinstance(error, IndexError | TypeError | ValueError):
        return ACLNN_ERR_PARAM_INVALID
    if make_plan.__code__ in steps:
        return ACLNN_ERR_INNER_INFERSHAPE_ERROR
    return ACLNN_ERR_RUNTIME_ERROR if isinstance(error, RuntimeError) else ACLNN_ERR_INNER


def failed(entry: str, error: Exception) -> int:
    """Record the error's message, and give its status."""
    status, text = error.args if isinstance(error, Failure) else (status_of(error), error)
    recent.message = f"{entry}: {text}"
    return int(status)


def gives_status[**P](function: Callable[P, Any]) -> Callable[P, int]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> int:
        try:
            function(*args, **kwargs)
        except Exception as error:
            return failed(function.__name__, error)
        return ACLNN_SUCCESS

    return call


def aclGetRecentErrMsg() -> str:
    """What went wrong in this thread's latest call that failed; empty if none has."""
    return getattr(recent, "message", "")


class Executor:
    """A call that is planned to fill `outputs`. It keeps its tensors alive until it is spent."""

    entry, is_repeatable = "", False

    def __init__(self, outputs: list[Any], declaration: Declaration[Any], *args: Any, **named: Any):
        for array in (explicit.array_of(tensor, "out") for tensor in outputs):
            if not kind_for(array).is_writable(array):
                raise ValueError("the output is read-only; it must be writable")
        given = plans.by_name(declaration, *args, **named)
        plan = plans.planned(declaration, given, outs=outputs)
        self.inputs, self.outputs = [given[name] for name in plan.recipe.inputs], outputs
        if self.clashes(plan):
            plan = plans.planned(declaration, given, outs=outputs, staged=True)
        # Now, so that a missing binary is a status of the first phase.
        plan.prepare(*self.inputs, out=outputs)
        self.plan: explicit.Plan | None = plan

    def clashes(self, plan: explicit.Plan) -> bool:
        """Whether writing the outputs could change an input that has yet to be read."""
        written = [explicit.extent(tensor, "out") for tensor in self.outputs]
        for name, tensor in zip(plan.recipe.inputs, self.inputs, strict=True):
            if as_array(tensor, name) is not None:
                own = explicit.extent(tensor, name)
                others = [e for e in written if e != own or name not in plan.recipe.overwritable]
                if any(explicit.overlap(own, other) for other in others):
                    return True
        return False

    def release(self) -> None:
        self.plan, self.inputs, self.outputs = None, [], []


def live(executor: Any) -> explicit.Plan:
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(f"executor is a {type(executor).__name__}; it must come from phase one")
    if executor is None or executor.plan is None:
        state = "None" if executor is None else "spent: it has run, or has been destroyed"
        raise Failure(ACLNN_ERR_INNER_NULLPTR, f"executor is {state}")
    return executor.plan


@gives_status
def aclSetAclOpExecutorRepeatable(executor: Any) -> None:
    """Keep an executor that has not run yet, until `aclDestroyAclOpExecutor`."""
    live(executor)
    executor.is_repeatable = True


@gives_status
def aclDestroyAclOpExecutor(executor: Any) -> None:
    """Let go of an executor's tensors. It cannot run again."""
    live(executor)
    executor.release()


@gives_status
def aclSetInputTensorAddr(executor: Any, index: int, tensor: Any, addr: Any = None) -> None:
    """Give a repeatable executor's `index`th input tensor another buffer of the same layout.

    That is `addr`, an array or a raw address, or else `tensor` itself.
    """
    swap(executor, "input", index, tensor, addr)


@gives_status
def aclSetOutputTensorAddr(executor: Any, index: int, tensor: Any, addr: Any = None) -> None:
    """The same for an output."""
    swap(executor, "output", index, tensor, addr)


def swap(executor: Executor, role: str, index: Any, tensor: Any, addr: Any) -> None:
    recipe = live(executor).recipe
    specs = list(recipe.inputs.values() if role == "input" else recipe.outputs)
    if not executor.is_repeatable:
        raise ValueError("executor is not repeatable; call aclSetAclOpExecutorRepeatable first")
    if not 0 <= attributes.integer(index, "index") < len(specs):
        raise ValueError(f"index is {index}; the executor has {len(specs)} {role}s")
    fresh = tensor if addr is None else addr
    required(tensor=None if isinstance(fresh, Integral) and fresh == 0 else fresh)
    if isinstance(addr, Integral):
        addr = attributes.integer(addr, "addr")
        if not 0 <= addr < 2**64:
            raise ValueError(f"addr is {addr}; no address is negative or has more than 64 bits")
        spec = replace(specs[index], aligned=addr % ALIGNMENT == 0)
        fresh = dlpack.Borrowed(None, addr, spec, writable=True)
    explicit.fitting(fresh, f"{role} {index}", specs[index])
    (executor.inputs if role == "input" else executor.outputs)[index] = fresh
    if executor.entry.startswith("aclnnInplace") and index == 0:  # selfRef is both
        executor.inputs[0] = executor.outputs[0] = fresh


def phases[**P](
    name: str, make: Callable[P, Executor]
) -> tuple[Callable[P, tuple[int, int, Executor | None]], Callable[..., int]]:
    """An entry's two functions. The first has the parameters of `make`."""
    entry, signature = f"aclnn{name}", inspect.signature(make)

    def first(*args: P.args, **kwargs: P.kwargs) -> tuple[int, int, Executor | None]:
        """Validate and plan, computing nothing. Gives (status, workspace size, executor)."""
        try:
            required(**signature.bind(*args, **kwargs).arguments)
            executor = make(*args, **kwargs)
        except Exception as error:
            return failed(first.__name__, error), 0, None
        executor.entry = entry
        return ACLNN_SUCCESS, live(executor).workspace_size, executor

    def second(workspace: Any, workspaceSize: int, executor: Any, stream: Any = None) -> None:
        """Queue the executor's work on `stream`, or on the current stream if that is None."""
        plan = live(executor)
        if executor.entry != entry:
            raise ValueError(f"executor is one of {executor.entry}")
        if plan.workspace_size:
            required(workspace=workspace)
        if attributes.integer(workspaceSize, "workspaceSize") < plan.workspace_size:
            raise ValueError(f"workspaceSize is {workspaceSize}; it must be {plan.workspace_size}")
        plan(*executor.inputs, out=executor.outputs, workspace=workspace, stream=stream)
        if not executor.is_repeatable:
            executor.release()

    vars(first)["__signature__"] = signature
    first.__name__ = first.__qualname__ = f"{entry}GetWorkspaceSize"
    second.__name__ = second.__qualname__ = entry
    return first, gives_status(second)


def dtype_of(tensor: Any) -> DType:
    return plans.spec_of(tensor, "the tensor").dtype


def fill_with_number(selfRef: Any, mask: Any, value: Any) -> Executor:
    number = attributes.number(host_value(value, "value"), "value")
    return Executor([selfRef], elementwise.masked_fill, selfRef, mask, number)


def scan(plain: Declaration[Any], x: Any, dim: Any, dtype: Any, out: Any) -> Executor:
    if as_dtype(dtype) == dtype_of(x):
        return Executor([out], plain, x, dim)
    return Executor([out], aclnn_only.scan_as, x, dim, dtype, plain is scans.cumprod)


def gather_nd(self: Any, indices: Any, negativeIndexSupport: Any, out: Any) -> Executor:
    """Negative indices count from the end, whatever the flag says."""
    attributes.flag(negativeIndexSupport, "negativeIndexSupport")
    return Executor([out], gathers.gather_nd, self, indices)


def one_hot(
    self: Any, numClasses: Any, onValue: Any, offValue: Any, axis: Any, out: Any
) -> Executor:
    """In CANN each value is a tensor of one item. Python's numbers take the dtype of `out`."""
    on, off = (v[0, ...] if getattr(v, "shape", ()) == (1,) else v for v in (onValue, offValue))
    dtype = None if hasattr(onValue, "dtype") or hasattr(offValue, "dtype") else dtype_of(out)
    return Executor([out], creation.one_hot, self, numClasses, on, off, axis, dtype=dtype)


def strided_slice(
    self: Any, begin: Any, end: Any, strides: Any, beginMask: Any, endMask: Any,
    ellipsisMask: Any, newAxisMask: Any, shrinkAxisMask: Any, out: Any,
) -> Executor:  # fmt: skip
    masks = beginMask, endMask, ellipsisMask, newAxisMask, shrinkAxisMask
    return Executor([out], copies.strided_slice, self, begin, end, strides, *masks)


aclnnLogitGetWorkspaceSize, aclnnLogit = phases(
    "Logit", lambda input, eps, out: Executor([out], elementwise.logit, input, eps)
)
aclnnLogitGradGetWorkspaceSize, aclnnLogitGrad = phases(
    "LogitGrad", lambda x, dy, eps, out: Executor([out], elementwise.logit_grad, x, dy, eps)
)
aclnnShrinkGetWorkspaceSize, aclnnShrink = phases(
    "Shrink", lambda self, lambd, bias, out: Executor([out], elementwise.shrink, self, lambd, bias)
)
aclnnInplaceMaskedFillScalarGetWorkspaceSize, aclnnInplaceMaskedFillScalar = phases(
    "InplaceMaskedFillScalar", fill_with_number
)
aclnnInplaceMaskedFillTensorGetWorkspaceSize, aclnnInplaceMaskedFillTensor = phases(
    "InplaceMaskedFillTensor",
    lambda selfRef, mask, value: Executor([selfRef], elementwise.masked_fill, selfRef, mask, value),
)
aclnnSWhereGetWorkspaceSize, aclnnSWhere = phases(
    "SWhere",
    lambda condition, self, other, out: Executor([out], elementwise.select, condition, self, other),
)
aclnnCumsumGetWorkspaceSize, aclnnCumsum = phases(
    "Cumsum", lambda self, dim, dtype, out: scan(scans.cumsum, self, dim, dtype, out)
)
aclnnCumsumV2GetWorkspaceSize, aclnnCumsumV2 = phases(
    "CumsumV2",
    lambda self, dim, exclusive, reverse, out: Executor(
        [out], scans.cumsum, self, dim, exclusive, reverse
    ),
)
aclnnCumprodGetWorkspaceSize, aclnnCumprod = phases(
    "Cumprod", lambda input, dim, dtype, out: scan(scans.cumprod, input, dim, dtype, out)
)
aclnnGatherV2GetWorkspaceSize, aclnnGatherV2 = phases(
    "GatherV2", lambda self, dim, index, out: Executor([out], gathers.gather, self, index, dim)
)
aclnnGatherGetWorkspaceSize, aclnnGather = phases(
    "Gather", lambda self, dim, index, out: Executor([out], gathers.gather_d, self, dim, index)
)
aclnnGatherNdGetWorkspaceSize, aclnnGatherNd = phases("GatherNd", gather_nd)
aclnnScatterNdGetWorkspaceSize, aclnnScatterNd = phases(
    "ScatterNd",
    lambda data, indices, updates, out: Executor(
        [out], aclnn_only.scatter_nd_update, data, indices, updates
    ),
)
aclnnTopkGetWorkspaceSize, aclnnTopk = phases(
    "Topk",
    lambda self, k, dim, largest, sorted, valuesOut, indicesOut: Executor(
        [valuesOut, indicesOut], ranks.top_k, self, k, sorted, dim, largest
    ),
)
aclnnOneHotGetWorkspaceSize, aclnnOneHot = phases("OneHot", one_hot)
aclnnArangeGetWorkspaceSize, aclnnArange = phases(
    "Arange",
    lambda start, end, step, out: Executor(
        [out], creation.range, start, end, step, dtype=dtype_of(out)
    ),
)
aclnnRepeatGetWorkspaceSize, aclnnRepeat = phases(
    "Repeat", lambda self, repeats, out: Executor([out], copies.tile, self, repeats)
)
aclnnFlipGetWorkspaceSize, aclnnFlip = phases(
    "Flip", lambda self, dims, out: Executor([out], copies.reverse, self, dims)
)
aclnnStridedSliceGetWorkspaceSize, aclnnStridedSlice = phases("StridedSlice", strided_slice)
aclnnSliceV2GetWorkspaceSize, aclnnSliceV2 = phases(
    "SliceV2",
    lambda self, starts, ends, axes, steps, out: Executor(
        [out], copies.strided_slice_v2, self, starts, ends, axes, steps
    ),
)
