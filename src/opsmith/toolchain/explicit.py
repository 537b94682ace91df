"""What `opsmith.plan` gives: a plan that can be read, and run on the caller's memory and stream."""

import contextlib
import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from ctypes import addressof, c_char
from dataclasses import dataclass, field, replace
from itertools import combinations
from types import FunctionType
from typing import Any

import numpy as np

from opsmith.backends.kernel import Kernel
from opsmith.core import chips, dtypes
from opsmith.core.errors import naming
from opsmith.core.spec import ALIGNMENT, TensorSpec
from opsmith.core.view import Constant
from opsmith.families.shared.launch import Fixed, Guard, Multiple, Pointer, Table
from opsmith.ops.declaration import Declaration, Role
from opsmith.runtime import devices, eager, lists
from opsmith.runtime import plan as planning
from opsmith.runtime.arguments import Call, as_array, kind_for
from opsmith.runtime.arrays import NUMPY, dlpack, kind_of, torch_kind
from opsmith.runtime.arrays.kind import FINGERPRINTS
from opsmith.runtime.binding import bind
from opsmith.runtime.codegen import Run

NPU = "npu"
# A plan is bound once for each mixture of array types, and each shape of workspace, under two keys.
MOST_BINDINGS = 32


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """One call, for all tensors of the same shapes, dtypes, strides and device.

    Call it with its tensors. With `out` and a `workspace` of `workspace_size` bytes it allocates
    nothing. Its first call loads or compiles the binaries.
    """

    declaration: Declaration[Any]
    arguments: Mapping[str, Any]  # with specs for tensors
    device: str
    device_name: str  # as the caller's specs have it, which may leave the index out
    chip: chips.Chip | None
    recipe: planning.Plan
    bindings: dict[Hashable, Run] = field(default_factory=dict)

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        return {name: replace(s, device=self.device_name) for name, s in self.recipe.inputs.items()}

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """The specs of the results. For a call in place, that of the tensor it changes."""
        mutated = self.recipe.mutated
        found = (self.recipe.inputs[mutated],) if mutated else self.recipe.outputs
        return tuple(replace(spec, device=self.device_name) for spec in found)

    @property
    def workspace_size(self) -> int:
        return self.recipe.workspace_size

    @property
    def tiling_key(self) -> int:
        """A number for the kernel variants that run: equal for plans with the same binaries."""
        kernels = (Kernel.of(step, self.recipe.target.is_gpu) for step in self.recipe.launches)
        return zlib.crc32("".join(kernel.signature() for kernel in kernels).encode())

    @property
    def tiling(self) -> dict[str, Any]:
        """The tiling data, as plain values: the target, and each launch with its arguments."""
        recipe, launches = self.recipe, []
        slots = [*recipe.inputs, *(f"out{i}" for i in range(len(recipe.outputs))), "workspace"]
        for launch in recipe.launches:
            arguments = {name: plain(value, slots) for name, value in launch.arguments.items()}
            launches.append({"kernel": launch.kernel, "grid": launch.grid, "arguments": arguments})
        return {"target": recipe.target.arch, "cores": recipe.target.cores, "launches": launches}

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, s)) for s in (self.inputs.values(), self.outputs))
        return (
            f"<plan of {self.recipe.function}({inputs}) -> {outputs}; "
            f"tiling key {self.tiling_key}, workspace {self.workspace_size} bytes>"
        )

    def __call__(
        self, /, *tensors: Any, out: Any = None, workspace: Any = None, stream: Any = None,
        **by_name: Any,
    ) -> Any:  # fmt: skip
        given = tensors if out is None else (*tensors, *as_tuple(out))
        if lends := workspace is not None and self.recipe.workspace_size:
            given += (workspace,)
        try:
            run = self.bindings.get(key_of(given, len(tensors), out, stream))
            # An ndarray's key leaves out its address, but kernels use atomics in the workspace.
            if lends and type(workspace) is np.ndarray:
                address = addressof(c_char.from_buffer(given[-1]))  # `.ctypes` is slower by 1 µs
                run = None if address % ALIGNMENT else run
        except (KeyError, TypeError, ValueError, RuntimeError):
            run = None
        if run and not by_name:
            return run(*given) if stream is None else run(*given, stream_handle(stream))
        return self.prepare(*tensors, out=out, workspace=workspace, stream=stream, **by_name)()

    def prepare(
        self, /, *tensors: Any, out: Any = None, workspace: Any = None, stream: Any = None,
        **by_name: Any,
    ) -> Callable[[], Any]:  # fmt: skip
        """Check a call's tensors and load its binaries. Gives the function that then runs it."""
        with naming(self.recipe.function):
            if self.device == NPU:
                raise ValueError("this plan is for an NPU, and opsmith cannot run on one")
            given, operands = self.named(tensors, by_name), self.declaration.operands
            if self.device == "cpu" and stream not in (None, 0):
                raise ValueError(f"stream is {stream!r}; on the CPU it must be None")
            handle = None if stream is None or self.device == "cpu" else stream_handle(stream)
            with on_stream(handle, self.device):
                arrays = {
                    name: fitting(given[name], name, spec, operands[name].role)
                    for name, spec in self.recipe.inputs.items()
                }
                lent = self.lent(given, out, workspace)
            leaders = [given[name] for name in self.declaration.data if name in given]
            leaders += [*given.values(), *as_tuple(out)]
            lead = next((x for x in leaders if kind_of(x) or dlpack.is_producer(x)), None)
            is_numpy = self.device == "cpu" and kind_of(lead) in (None, NUMPY)
            is_numpy &= self.arguments.get("device") is None
            call = Call(arrays, self.device, NUMPY if is_numpy else torch_kind(), None, False)
            values = (*arrays.values(), *lent.values())
            # What is allocated must belong to the stream, which only the slow path arranges.
            allocates = len(lent) < len(self.recipe.outputs) + bool(self.workspace_size)
            if handle is not None:
                lent["stream"] = handle
            key = key_of(values, len(arrays), out, handle), call.kind
            with eager.planning:
                run = self.bindings.get(key) or bind(
                    self.recipe, call, list(arrays), self.with_copy, lent
                )
                eager.remember(self.bindings, key, run, MOST_BINDINGS)
                is_plain = all(arrays[name] is given[name] for name in arrays)
                if is_plain and (handle is None or not allocates):
                    eager.remember(self.bindings, key[0], run, MOST_BINDINGS)

        def finish() -> Any:
            with on_stream(handle, self.device):
                results = run(*arrays.values(), *lent.values())
                if self.recipe.mutated:
                    return eager.written_back(given[self.recipe.mutated], results)
                if out is not None:
                    kept = tuple(map(eager.written_back, as_tuple(out), as_tuple(results)))
                elif lead is None or kind_of(lead):
                    return results
                else:
                    kept = tuple(dlpack.give_back(result, lead) for result in as_tuple(results))
                return kept if len(kept) > 1 else kept[0]

        return finish

    def named(self, tensors: Sequence[Any], by_name: Mapping[str, Any]) -> dict[str, Any]:
        names, operands = self.recipe.inputs.keys(), self.declaration.operands
        if len(tensors) == len(operands) > len(names):  # the numbers among them may be repeated
            every = dict(zip(operands, tensors, strict=True))
            for name in operands.keys() - names:
                if repr(every[name]) != repr(self.arguments[name]):
                    raise ValueError(
                        f"{name} is {every[name]}; the plan is for {self.arguments[name]}"
                    )
            tensors = [every[name] for name in names]
        given = dict(zip(names, tensors, strict=False), **by_name)
        if given.keys() != names or len(given) != len(tensors) + len(by_name):
            raise TypeError(
                f"this plan takes the tensors ({', '.join(names)}); "
                "its other arguments were fixed when it was made"
            )
        return given

    def lent(self, given: Mapping[str, Any], out: Any, workspace: Any) -> dict[str, Any]:
        """The caller's outputs and workspace, by the names that `bind` knows."""
        lent, outs = {}, as_tuple(out)
        if self.recipe.mutated:
            if out is not None and out is not given[self.recipe.mutated]:
                raise ValueError(f"this call changes {self.recipe.mutated}; it takes no other out")
        elif out is not None:
            if len(outs) != len(self.outputs):
                raise ValueError(f"out holds {len(outs)} tensors; it must hold {len(self.outputs)}")
            for i, (array, spec) in enumerate(zip(outs, self.recipe.outputs, strict=True)):
                lent[f"out{i}"] = fitting(array, "out", spec)
            for pair in combinations(lent.values(), 2):
                if overlap(*(extent(array, "out") for array in pair)):
                    raise ValueError("the outputs overlap; each must have memory of its own")
        if workspace is not None and self.workspace_size:
            array = array_of(workspace, "workspace")
            found = kind_for(array).spec(array)
            is_whole = found.byte_range == (0, found.nbytes) and found.aligned
            if found.device != self.device or found.nbytes < self.workspace_size or not is_whole:
                raise ValueError(
                    f"workspace is {found}; it must be at least {self.workspace_size} contiguous "
                    f"bytes on {self.device}, from a {ALIGNMENT}-byte boundary"
                )
            lent["workspace"] = array
        return lent

    def with_copy(self, *values: Any, position: int) -> Any:
        """An operand overlaps the tensor that is being changed, so an eager call copies it."""
        count = len(self.recipe.inputs)
        handle = values[-1] if isinstance(values[-1], int) else None
        with on_stream(handle, self.device):
            return eager.function(self.declaration)(*values[:count])


def plain(value: Any, slots: Sequence[str]) -> Any:
    """A launch's argument, as a value that can be printed or saved as JSON."""
    match value:
        case Fixed(inner) | Multiple(inner):
            return plain(inner, slots)
        case Table(members) | tuple(members):
            return [plain(member, slots) for member in members]
        case Pointer(slot, offset):
            return slots[slot] + f"{offset:+}" * bool(offset)
        case Constant(pattern, dtype):
            number = np.array(pattern, dtypes.unsigned(dtype.itemsize)).view(dtype)
            if dtype not in dtypes.FLOATS:
                return number.item()
            return float(str(number)) if np.isfinite(number) else str(number)
        case Guard(name) | FunctionType(__name__=name):
            return name
    return value if value is None or isinstance(value, int | float) else str(value)


def as_tuple(out: Any) -> tuple[Any, ...]:
    return () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)


def key_of(arrays: Sequence[Any], inputs: int, out: Any, stream: Any) -> Hashable:
    prints = [FINGERPRINTS[type(array)](array) for array in arrays]
    return inputs, out is None, stream is None, *prints


def array_of(value: Any, name: str) -> Any:
    if (array := as_array(value, name)) is None:
        raise TypeError(f"{name} is a {type(value).__name__}; it must be an array")
    return array


def extent(value: Any, name: str) -> range:
    """The addresses from a tensor's lowest byte to its highest."""
    array = array_of(value, name)
    kind = kind_for(array)
    return range(*(kind.address(array) + end for end in kind.spec(array).byte_range))


def overlap(a: range, b: range) -> bool:
    return max(a.start, b.start) < min(a.stop, b.stop)


def fitting(value: Any, name: str, planned: TensorSpec, role: Role = Role.MUTABLE) -> Any:
    """`value` as an array that kernels can read, if it is like the tensor that was planned for."""
    if role is not Role.MUTABLE and isinstance(value, list | tuple | int | float | np.generic):
        if role is Role.INDEX:
            own = lists.as_indices(value, name, (planned.dtype,)).dtype
            if own != planned.dtype and not {own, planned.dtype} <= set(dtypes.INTEGERS):
                raise ValueError(f"{name} is a list of {own}; the plan is for {planned}")
        kind = NUMPY if planned.device == "cpu" else torch_kind()
        value = kind.from_numpy(lists.as_data(value, name, planned.dtype), planned.device)
    array = array_of(value, name)
    found = kind_for(array).spec(array)
    if not found.fits(planned):
        raise ValueError(f"{name} is {found}; the plan is for {planned}")
    return array


def stream_handle(stream: Any) -> int:
    """The CUDA handle of a PyTorch or CuPy stream, or the handle itself."""
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle) is not int:
        raise TypeError(f"stream is a {type(stream).__name__}; it must be a CUDA stream")
    return handle


def on_stream(handle: int | None, device: str) -> Any:
    """A context in which PyTorch allocates for this stream, and other libraries wait for it."""
    if handle is None:
        return contextlib.nullcontext()
    cuda = devices.torch_module().cuda
    stream = cuda.ExternalStream(handle, device) if handle else cuda.default_stream(device)
    return cuda.stream(stream)
