"""The two phases of a call, and the executor that passes between them."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ParamSpec

from opsmith.aclnn.status import (
    ACLNN_ERR_INNER_NULLPTR,
    ACLNN_SUCCESS,
    Failure,
    failed,
    gives_status,
    required,
)
from opsmith.core.spec import ALIGNMENT, TensorSpec
from opsmith.ops import attributes
from opsmith.ops.declaration import Declaration
from opsmith.runtime.arguments import as_array, kind_for
from opsmith.runtime.arrays import dlpack
from opsmith.toolchain import specs
from opsmith.toolchain.plans import Plan, planned

P = ParamSpec("P")


class Request:
    """What an entry asks for: `outputs` are to receive the results of a declaration."""

    def __init__(
        self, outputs: list[Any], declaration: Declaration[Any], *args: Any, **kwargs: Any
    ):
        given = declaration.signature.bind(*args, **kwargs)
        given.apply_defaults()
        self.outputs, self.declaration, self.arguments = outputs, declaration, given.arguments


@dataclass
class Executor:
    """A planned call and its tensors, which it keeps alive until it is spent."""

    entry: str
    plan: Plan | None  # None once it is spent
    inputs: list[Any]
    outputs: list[Any]
    is_repeatable: bool = False

    def release(self) -> None:
        self.plan, self.inputs, self.outputs = None, [], []


def live(executor: Any) -> Plan:
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(f"executor is a {type(executor).__name__}; it must come from phase one")
    if executor is None or executor.plan is None:
        state = "None" if executor is None else "spent: it has run, or has been destroyed"
        raise Failure(ACLNN_ERR_INNER_NULLPTR, f"executor is {state}")
    return executor.plan


def clashes(plan: Plan, inputs: list[Any], outputs: list[Any]) -> bool:
    """Whether writing the outputs could change an input that has yet to be read."""
    written = [specs.extent(tensor, "out") for tensor in outputs]
    for name, tensor in zip(plan.recipe.inputs, inputs, strict=True):
        if as_array(tensor, name) is not None:
            own = specs.extent(tensor, name)
            others = [e for e in written if e != own or name not in plan.recipe.overwritable]
            if any(specs.overlap(own, other) for other in others):
                return True
    return False


def executor_for(entry: str, request: Request) -> Executor:
    outputs = request.outputs
    for array in (specs.array_of(tensor, "out") for tensor in outputs):
        if not kind_for(array).is_writable(array):
            raise ValueError("the output is read-only; it must be writable")
    plan = planned(request.declaration, request.arguments, outs=outputs)
    inputs = [request.arguments[name] for name in plan.recipe.inputs]
    if clashes(plan, inputs, outputs):
        plan = planned(request.declaration, request.arguments, outs=outputs, staged=True)
    plan.prepare(*inputs, out=outputs)  # so that a missing binary is a status of this phase
    return Executor(entry, plan, inputs, outputs)


def phase_one(describe: Callable[P, Request]) -> Callable[P, tuple[int, int, Executor | None]]:
    """Validate and plan, computing nothing. Gives (status, workspace size, executor)."""
    name, signature = describe.__name__, inspect.signature(describe)

    @functools.wraps(describe)
    def call(*args: P.args, **kwargs: P.kwargs) -> tuple[int, int, Executor | None]:
        try:
            for argument, value in signature.bind(*args, **kwargs).arguments.items():
                required(**{argument: value})
            executor = executor_for(
                name.removesuffix("GetWorkspaceSize"), describe(*args, **kwargs)
            )
        except Exception as error:
            return failed(name, error), 0, None
        return ACLNN_SUCCESS, live(executor).workspace_size, executor

    return call


def phase_two(first: Callable[..., Any]) -> Callable[..., int]:
    name = first.__name__.removesuffix("GetWorkspaceSize")

    def run(workspace: Any, workspaceSize: int, executor: Any, stream: Any = None) -> None:
        """Queue the executor's work on `stream`, or on the current stream if that is None."""
        plan = live(executor)
        if executor.entry != name:
            raise ValueError(f"executor is one of {executor.entry}")
        if plan.workspace_size:
            required(workspace=workspace)
        if attributes.integer(workspaceSize, "workspaceSize") < plan.workspace_size:
            raise ValueError(f"workspaceSize is {workspaceSize}; it must be {plan.workspace_size}")
        plan(*executor.inputs, out=executor.outputs, workspace=workspace, stream=stream)
        if not executor.is_repeatable:
            executor.release()

    run.__name__ = run.__qualname__ = name
    return gives_status(run)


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


def swap(executor: Executor, is_input: bool, index: Any, tensor: Any, addr: Any) -> None:
    plan, role = live(executor), "input" if is_input else "output"
    planned_for = list(plan.recipe.inputs.values() if is_input else plan.recipe.outputs)
    if not executor.is_repeatable:
        raise ValueError("executor is not repeatable; call aclSetAclOpExecutorRepeatable first")
    if not 0 <= attributes.integer(index, "index") < len(planned_for):
        raise ValueError(f"index is {index}; the executor has {len(planned_for)} {role}s")
    if isinstance(addr, Integral):
        addr = attributes.integer(addr, "addr")
        if not 0 <= addr < 2**64:
            raise ValueError(f"addr is {addr}; no address is negative or has more than 64 bits")
    fresh = tensor if addr is None else addr
    required(tensor=None if type(fresh) is int and fresh == 0 else fresh)
    spec: TensorSpec = planned_for[index]
    if type(addr) is int:
        fresh = dlpack.Borrowed(None, addr, replace(spec, aligned=addr % ALIGNMENT == 0), True)
    specs.fitting(fresh, f"{role} {index}", spec)
    (executor.inputs if is_input else executor.outputs)[index] = fresh
    if executor.entry.startswith("aclnnInplace") and index == 0:  # selfRef is both
        executor.inputs[0] = executor.outputs[0] = fresh


@gives_status
def aclSetInputTensorAddr(executor: Any, index: int, tensor: Any, addr: Any = None) -> None:
    """Give a repeatable executor's `index`th input tensor another buffer of the same layout.

    That is `addr`, an array or a raw address, or else `tensor` itself.
    """
    swap(executor, True, index, tensor, addr)


@gives_status
def aclSetOutputTensorAddr(executor: Any, index: int, tensor: Any, addr: Any = None) -> None:
    """The same for an output."""
    swap(executor, False, index, tensor, addr)
