"""Tracing: a node, given tensors that are only a shape and a dtype, records the calls it needs.

A call whose operands are all constant is made at once instead, which is how constants fold.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opsmith.core import dtypes
from opsmith.core.dtypes import DType
from opsmith.core.errors import naming
from opsmith.core.spec import Shape, TensorSpec
from opsmith.ops import copies
from opsmith.ops.declaration import Declaration
from opsmith.runtime import devices, lists
from opsmith.runtime.eager import function
from opsmith.runtime.plan import make_plan
from opsmith.toolchain.plans import by_name

# Results this small always fold, as shapes and axes are computed with them.
SHAPE_BYTES = 512


@dataclass(eq=False)
class Tensor:
    shape: Shape
    dtype: DType
    data: np.ndarray | None = None  # of a constant
    base: Tensor | None = None  # the tensor whose memory this one views
    is_fresh: bool = False  # a step allocated it, so no caller has seen it
    is_broadcast: bool = False  # some of its items may share an address
    placed: dict[str, Any] = field(default_factory=dict)  # a constant in PyTorch, by device

    @staticmethod
    def of(data: Any, dtype: DType | None = None) -> Tensor:
        array = np.asarray(data, dtype)
        return Tensor(array.shape, array.dtype, array)

    @staticmethod
    def like(array: Any) -> Tensor:
        return Tensor(tuple(array.shape), dtypes.as_dtype(array.dtype))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Glue:
    """A function of the array's own library. PyTorch's may be named, so as not to import it."""

    name: str
    numpy: Callable[..., Any]
    torch: Callable[..., Any] | str


@dataclass(frozen=True)
class Operator:
    """One of our operators with its attributes, as a function of its operands."""

    declaration: Declaration[Any]
    attributes: dict[str, Any]

    @property
    def name(self) -> str:
        return self.declaration.name

    def arguments(self, *operands: Any) -> dict[str, Any]:
        return {**dict(zip(self.declaration.operands, operands, strict=True)), **self.attributes}

    def numpy(self, *operands: Any) -> Any:
        return function(self.declaration)(**self.arguments(*operands))


@dataclass(frozen=True)
class Step:
    action: Operator | Glue
    operands: tuple[Any, ...]
    outputs: tuple[Tensor, ...]
    node: Any  # that errors and profiles are put down to

    @property
    def reads(self) -> list[Tensor]:
        return [operand for operand in self.operands if isinstance(operand, Tensor)]


@dataclass
class Trace:
    spare_bytes: int  # for folded results; a call that exceeds them stays a step
    steps: list[Step] = field(default_factory=list)
    node: Any = None

    @contextmanager
    def of(self, node: object) -> Iterator[None]:
        """Inside the block, calls are recorded here, and they and errors are put down to `node`."""
        self.node, token = node, current.set(self)
        try:
            yield
        except Exception as error:
            blame(error, node)
            raise
        finally:
            current.reset(token)

    def copy(self, x: Tensor) -> Tensor:
        """Not folded, whatever `x` is: each run has to have a copy of its own."""
        copied = Tensor(x.shape, x.dtype, is_fresh=True)
        self.steps.append(Step(COPY, (x,), (copied,), self.node))
        return copied


current: ContextVar[Trace] = ContextVar("opsmith.graph.trace")
COPY = Operator(copies.reverse, {"axis": ()})


def blame(error: Exception, node: object) -> None:
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{node}: {error}",)
    else:
        error.add_note(f"in {node}")


def record(action: Operator | Glue, operands: tuple[Any, ...], *results: Tensor) -> Any:
    """Note a call, or make it if it folds, and give its one result or a tuple of them."""
    trace, nbytes = current.get(), sum(result.nbytes for result in results)
    is_in_place = isinstance(action, Operator) and action.declaration.mutated
    is_constant = all(item.data is not None for item in operands if isinstance(item, Tensor))
    if is_constant and nbytes <= max(trace.spare_bytes, SHAPE_BYTES):
        trace.spare_bytes -= nbytes
        first, *rest = (item.data if isinstance(item, Tensor) else item for item in operands)
        with np.errstate(all="ignore"):
            found = action.numpy(np.array(first) if is_in_place else first, *rest)
        results = tuple(map(Tensor.of, found if isinstance(found, tuple) else (found,)))
    else:
        operands = (trace.copy(operands[0]), *operands[1:]) if is_in_place else operands
        trace.steps.append(Step(action, operands, results, trace.node))
    return results[0] if len(results) == 1 else results


def call(declaration: Declaration[Any], /, *args: Any, **kwargs: Any) -> Any:
    """Trace one of our operators. An in-place one gives a new value."""
    given = by_name(declaration, *args, **kwargs)
    with naming(declaration.name):
        operands = as_operands(declaration, given)
        specs = {
            name: TensorSpec(value.shape, value.dtype)
            for name, value in operands.items()
            if isinstance(value, Tensor)
        }
        described, cpu = given | operands | specs, devices.target_of("cpu")
        plan = make_plan(declaration, described, "cpu", cpu, uses_bundles=False)
    outputs = [specs[declaration.mutated]] if declaration.mutated else plan.outputs
    action = Operator(declaration, {name: given[name] for name in declaration.attributes})
    results = (Tensor(spec.shape, spec.dtype, is_fresh=True) for spec in outputs)
    return record(action, tuple(operands.values()), *results)


def as_operands(declaration: Declaration[Any], given: dict[str, Any]) -> dict[str, Any]:
    """Tensors or, where the operator takes one, a number: kernels get those as arguments."""
    operands = {name: given[name] for name in declaration.operands}
    tensors = {name: value for name, value in operands.items() if isinstance(value, Tensor)}
    for name, value in lists.converted(declaration, given, tensors).items():
        operands[name] = Tensor.of(value) if isinstance(value, np.ndarray) else value
    for name, tensor in tensors.items():
        if declaration.operands[name].takes_number and tensor.data is not None and not tensor.shape:
            operands[name] = tensor.data[()]
    return operands


def literal(value: Any, name: str, dtype: DType | None = None) -> Tensor:
    """Numbers, or tuples of them, as a constant. Python's floats default to float32."""
    if dtype is None and not isinstance(value, np.generic):
        dtype = dtypes.default_for(lists.items_of(value, name)[0])
    return Tensor.of(lists.as_data(value, name, dtype))
