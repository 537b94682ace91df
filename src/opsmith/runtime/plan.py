"""Planning: a pure function from an operator's arguments and a target to kernel launches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from opsmith.backends import bundles
from opsmith.backends.kernel import Kernel
from opsmith.core import dtypes
from opsmith.core.nested import map_leaves
from opsmith.core.spec import TensorSpec
from opsmith.core.view import Buffer, View
from opsmith.families.map import Map, copy
from opsmith.families.shared.launch import Launch, Pointer
from opsmith.families.shared.target import Problem, Target
from opsmith.families.shared.workspace import laid_out
from opsmith.ops.checks import allocatable
from opsmith.ops.declaration import Declaration


@dataclass(frozen=True)
class Plan:
    """An immutable recipe for every call with the same specs and attributes.

    Its launches address buffers by slot: the inputs, then the outputs, then the workspace.
    """

    function: str
    target: Target
    inputs: Mapping[str, TensorSpec]
    outputs: tuple[TensorSpec, ...]  # the fresh results; none if an input changes in place
    mutated: str | None
    launches: tuple[Launch, ...]
    workspace_size: int
    overwritable: frozenset[str]  # the inputs whose own memory can take the result
    is_staged: bool  # whether the results are copied from the workspace, after all reading


def make_plan(
    declaration: Declaration[Any],
    arguments: Mapping[str, Any],
    device: str,
    target: Target,
    outputs: Sequence[TensorSpec] = (),
    staged: bool = False,
    uses_bundles: bool = True,
) -> Plan:
    """Infer, lower and tile. Tensors among `arguments` are given as specs.

    The results go to tensors like `outputs`, if there are any. They pass through the workspace if
    their layouts need it, or if `staged` asks for it.
    """
    given = symbolic(declaration, arguments)
    inputs = {name: value for name, value in arguments.items() if isinstance(value, TensorSpec)}
    views = {name: given[name] for name in inputs}
    if declaration.mutated:
        check_distinct_items(views[declaration.mutated])

    lowered = declaration.lower(**given)
    fresh = () if declaration.mutated else lowered.results
    for view in fresh:
        allocatable(view)
    problems = lowered.problems
    specs = tuple(TensorSpec(view.shape, view.dtype, device, view.strides) for view in fresh)
    if outputs:
        check_outputs(outputs, specs)
        staged = staged or not all(map(TensorSpec.fits, outputs, specs))
    if staged:
        own = tuple(View.of("out", spec) for spec in outputs)
        for view in own:
            check_distinct_items(view)
        problems, fresh, specs = (*problems, *map(copy, fresh, own)), own, tuple(outputs)
    launches = uses_bundles and prebuilt(
        problems, declaration.name, target, (*inputs.values(), *specs)
    )
    launches = launches or tiled(problems, target)

    places = Places([view.buffer for view in (*views.values(), *fresh)], launches)
    return Plan(
        function=declaration.name,
        target=target,
        inputs=MappingProxyType(inputs),
        outputs=specs,
        mutated=declaration.mutated,
        launches=tuple([places.resolve(launch) for launch in launches]),
        workspace_size=places.workspace_size,
        overwritable=overwritable(problems[-1]),
        is_staged=staged,
    )


def symbolic(declaration: Declaration[Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as a declaration's body takes them: specs as views, and attributes read."""
    check_dtypes(declaration, arguments)
    views = {name: View.of(name, v) for name, v in arguments.items() if isinstance(v, TensorSpec)}
    attributes = {
        name: read(arguments[name], name) for name, read in declaration.attributes.items()
    }
    return {**arguments, **views, **attributes}


def tiled(problems: Sequence[Problem], target: Target) -> list[Launch]:
    return [launch for problem in problems for launch in problem.tile(target)]


def prebuilt(
    problems: Sequence[Problem], function: str, target: Target, specs: Sequence[TensorSpec]
) -> list[Launch] | None:
    """Launches whose binaries are all in bundles: tuned where they have those, else general.

    The cache has no say, since it would make a result's bits depend on what ran before.
    """
    held, answers = bundles.to_choose_from(target.arch), []
    if not held or target.is_prebuilt:
        return None

    def is_prebuilt(launch: Launch) -> bool:
        answers.append(bundles.file_name(kernel_of(launch, function, target), target.arch) in held)
        return answers[-1]

    try:
        launches = tiled(problems, replace(target, is_prebuilt=is_prebuilt))
    except ValueError:  # a formula with more operands than a general kernel takes
        return None
    if not all(map(is_prebuilt, launches)):
        return None
    if not all(answers):
        bundles.note_general(function, sum(spec.nbytes for spec in specs))
    return launches


def kernel_of(launch: Launch, function: str, target: Target) -> Kernel:
    launch = Places([], [launch]).resolve(launch)
    if target.arch.startswith("sm_"):
        from opsmith.backends.gpu.launcher import with_reporting

        launch = with_reporting(launch, function)
    return Kernel.of(launch, target.is_gpu)


def overwritable(last: Problem) -> frozenset[str]:
    """A map reads each item before it writes the same item of its result."""
    if not isinstance(last, Map):
        return frozenset()
    out = last.out
    return frozenset(
        view.name
        for view in last.operands
        if isinstance(view, View)
        and replace(view, buffer=out.buffer) == out
        and view.buffer.nbytes == out.buffer.nbytes
    )


def check_outputs(given: Sequence[TensorSpec], inferred: Sequence[TensorSpec]) -> None:
    if len(given) != len(inferred):
        raise ValueError(f"out holds {len(given)} tensors; it must hold {len(inferred)}")
    for spec, wanted in zip(given, inferred, strict=True):
        dense = TensorSpec(wanted.shape, wanted.dtype, wanted.device)
        if TensorSpec(spec.shape, spec.dtype, spec.device) != dense:
            raise ValueError(f"out is {spec}; it must be {dense}")


class Places:
    """Gives each buffer a slot and an offset. Those it has not been told of are workspace."""

    def __init__(self, buffers: list[Buffer], launches: Sequence[Launch]) -> None:
        self.places = {buffer: (slot, 0) for slot, buffer in enumerate(buffers)}
        offsets, self.workspace_size = laid_out(launches, self.places)
        self.places |= {buffer: (len(buffers), offset) for buffer, offset in offsets.items()}

    def pointer(self, view: Any) -> Any:
        if not isinstance(view, View):
            return view
        slot, start = self.places[view.buffer]
        return Pointer(slot, start + view.offset * view.dtype.itemsize, view.dtype, view.aligned)

    def resolve(self, launch: Launch) -> Launch:
        arguments = {name: map_leaves(self.pointer, v) for name, v in launch.arguments.items()}
        return replace(launch, arguments=MappingProxyType(arguments))


def check_dtypes(declaration: Declaration[Any], arguments: Mapping[str, Any]) -> None:
    typed = {
        name: arguments[name].dtype
        for name in declaration.operands
        if isinstance(arguments[name], TensorSpec | np.generic)
    }
    for name, dtype in typed.items():
        allowed = declaration.operands[name].dtypes
        if dtype not in allowed:
            raise TypeError(f"{name} has dtype {dtype}; it must be {dtypes.describe(allowed)}")
    shared = [name for name in declaration.data if name in typed]
    for name in shared[1:]:
        if typed[name] != typed[shared[0]]:
            raise TypeError(
                f"{name} has dtype {typed[name]}; it must be {typed[shared[0]]}, like {shared[0]}"
            )


def check_distinct_items(view: View) -> None:
    """Refuse to write in place where one address may stand for two items."""
    reach = 0
    for stride, size in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if size > 1 and stride <= reach and view.size:
            raise ValueError(
                f"{view.name} has shape {view.shape} and strides {view.strides}, so its items may "
                "share memory; to be changed in place it must be copied first"
            )
        reach += stride * (size - 1)
