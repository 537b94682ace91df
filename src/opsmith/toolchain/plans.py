"""`opsmith.plan`: a call is planned once, then run on memory and a stream of the caller's."""

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from types import MappingProxyType
from typing import Any

from opsmith.backends.kernel import Kernel
from opsmith.core import chips
from opsmith.core.errors import naming
from opsmith.core.spec import ALIGNMENT, TensorSpec
from opsmith.ops.declaration import Declaration
from opsmith.runtime import eager
from opsmith.runtime import plan as planning
from opsmith.runtime.arguments import Call, kind_for
from opsmith.runtime.arrays import NUMPY, dlpack, kind_of, torch_kind
from opsmith.runtime.arrays.kind import FINGERPRINTS
from opsmith.runtime.binding import Run, bind
from opsmith.toolchain import specs, tiling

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
        return tiling.data(self.recipe)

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
        if workspace is not None and self.recipe.workspace_size:
            given += (workspace,)
        try:
            run = self.bindings[key_of(given, len(tensors), out, stream)]
        except (KeyError, TypeError, ValueError, RuntimeError):
            run = None
        if run and not by_name:
            return run(*given) if stream is None else run(*given, specs.stream_handle(stream))
        return self.prepare(*tensors, out=out, workspace=workspace, stream=stream, **by_name)()

    def prepare(
        self, /, *tensors: Any, out: Any = None, workspace: Any = None, stream: Any = None,
        **by_name: Any,
    ) -> Callable[[], Any]:  # fmt: skip
        """Check a call's tensors and load its binaries. Gives the function that then runs it."""
        with naming(self.recipe.function):
            if self.device == specs.NPU:
                raise ValueError("this plan is for an NPU, and opsmith cannot run on one")
            given, operands = self.named(tensors, by_name), self.declaration.operands
            handle = specs.checked_stream(stream, self.device)
            with specs.on_stream(handle, self.device):
                arrays = {
                    name: specs.fitting(given[name], name, spec, operands[name].role)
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
            with specs.on_stream(handle, self.device):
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
                lent[f"out{i}"] = specs.fitting(array, "out", spec)
            for pair in combinations(lent.values(), 2):
                if specs.overlap(*(specs.extent(array, "out") for array in pair)):
                    raise ValueError("the outputs overlap; each must have memory of its own")
        if workspace is not None and self.workspace_size:
            array = specs.array_of(workspace, "workspace")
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
        with specs.on_stream(handle, self.device):
            return eager.function(self.declaration)(*values[:count])


recent: dict[Hashable, Plan] = {}  # aclnn's first phase plans the same call again and again


def as_tuple(out: Any) -> tuple[Any, ...]:
    return () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)


def key_of(arrays: Sequence[Any], inputs: int, out: Any, stream: Any) -> Hashable:
    prints = [FINGERPRINTS[type(array)](array) for array in arrays]
    return inputs, out is None, stream is None, *prints


def declarations() -> dict[Any, Declaration[Any]]:
    """By the functions that were made from them."""
    return {eager.function(declaration): declaration for declaration in list(eager.functions)}


def declaration_of(function: Any) -> Declaration[Any]:
    if not callable(function) or function not in (known := declarations()):
        raise TypeError(f"opsmith: function is {function!r}; it must be an opsmith operator")
    return known[function]


def plan(
    function: Callable[..., Any], /, *args: Any, chip: str | None = None, out: Any = None,
    **kwargs: Any,
) -> Plan:  # fmt: skip
    """Plan `function(*args, **kwargs)`, where any tensor may be a `TensorSpec`. Needs no device.

    `chip` refuses the dtypes that this Ascend chip lacks. `out`, a tensor or spec for each
    result, plans for results with those strides.
    """
    declaration = declaration_of(function)
    if out is not None and "out" in declaration.signature.parameters:
        kwargs["out"], out = out, None  # a user's operator has the name
    with naming(declaration.name):
        given = declaration.signature.bind(*args, **kwargs)
        given.apply_defaults()
        for name, value in given.arguments.items():
            if getattr(value, "requires_grad", False):  # it is only described
                given.arguments[name] = value.detach()
        return planned(declaration, given.arguments, chip, as_tuple(out))


def planned(
    declaration: Declaration[Any],
    given: Mapping[str, Any],
    chip: str | None = None,
    outs: Sequence[Any] = (),
    staged: bool = False,
) -> Plan:
    unit = None if chip is None else chips.find(chip)
    outputs = [specs.spec_of(out, "out") for out in outs]
    arguments, device = specs.described(declaration, given, outputs)
    for name in declaration.data:
        if unit and isinstance(arguments[name], TensorSpec):
            unit.check(declaration.name, name, arguments[name].dtype)
    target = specs.target_for(device, unit)
    # Printed values tell apart those that Python calls equal, such as 1 and True, or 0.0 and -0.0.
    values = [v if isinstance(v, TensorSpec) else repr(v) for v in arguments.values()]
    spelled = next((v.device for v in given.values() if isinstance(v, TensorSpec)), device)
    key = (declaration, device, spelled, target, unit, staged, *values, *outputs)
    with eager.planning:
        if key not in recent:
            recipe = planning.make_plan(declaration, arguments, device, target, outputs, staged)
            fixed = MappingProxyType(arguments)
            eager.remember(recent, key, Plan(declaration, fixed, device, spelled, unit, recipe))
        return recent[key]
