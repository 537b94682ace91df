"""What a bundle holds for a target: for each operator and dtype signature, a set of kernels."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from opsmith.backends.kernel import Kernel
from opsmith.core import chips, dtypes
from opsmith.core.chips import Chip
from opsmith.core.dtypes import DType
from opsmith.core.view import Constant, View
from opsmith.families.launch import Target
from opsmith.families.map import copy, fill
from opsmith.ops.declaration import Declaration
from opsmith.runtime import devices
from opsmith.runtime.plan import Plan, kernel_of, make_plan
from opsmith.toolchain import plans, probes
from opsmith.toolchain.probes import Sample


@dataclass(frozen=True)
class Entry:
    """One dtype signature of an operator."""

    sample: Sample
    outputs: tuple[DType, ...]
    general: frozenset[Kernel]
    tuned: frozenset[Kernel]


def find_target(name: str) -> tuple[Target, Chip | None]:
    plain = re.sub(r"^sm_?", "sm_", name.strip().lower())
    if plain == "cpu":
        return Target("cpu", 1), None
    if plain in devices.KNOWN_GPUS:
        return devices.KNOWN_GPUS[plain], None
    try:
        chip = chips.find(name)
    except ValueError:
        known = ", ".join(target_names())
        raise ValueError(f"target is {name!r}; it must be one of {known}, or a product") from None
    return Target(chip.unit, 1), chip


def target_names() -> list[str]:
    return ["cpu", *devices.KNOWN_GPUS, *(chip.unit for chip in chips.CHIPS)]


def dtypes_on(declaration: Declaration[Any], chip: Chip | None) -> list[DType]:
    own = probes.data_dtypes(declaration)
    return [dtype for dtype in own if chip is None or chip.takes(declaration.name, dtype)]


def probed(declaration: Declaration[Any], samples: Iterable[Sample], target: Target) -> list[Plan]:
    return [
        make_plan(declaration, arguments, "cpu", target, uses_bundles=False)
        for sample in samples
        for arguments in probes.calls(declaration, sample)
    ]


def kernels(found: Iterable[Plan]) -> frozenset[Kernel]:
    return frozenset(
        kernel_of(launch, plan.function, plan.target) for plan in found for launch in plan.launches
    )


def movers(sample: Sample, target: Target) -> frozenset[Kernel]:
    """Any call may need these: for an odd layout, an overlap, or an empty operand."""
    items = View.new([2], sample.dtype)
    problems = copy(items, items), fill(items, Constant(0, sample.dtype))
    launches = (launch for problem in problems for launch in problem.tile(target.general()))
    return frozenset(kernel_of(launch, "", target) for launch in launches)


def alike(target: Target) -> list[Target]:
    """A CPU's tuned variants can follow the number of threads."""
    return [target] if target.is_gpu else [Target("cpu", threads) for threads in (1, 2, 8, 64)]


def with_call(entries: list[Entry], call: plans.Plan, target: Target) -> list[Entry]:
    """The entries, where those of the call's dtype also have its tuned kernels."""
    declaration = call.declaration
    own = kernels(
        make_plan(declaration, call.arguments, "cpu", t, uses_bundles=False) for t in alike(target)
    )
    data = [spec for name, spec in call.inputs.items() if name in declaration.data]
    dtype = (data or call.outputs)[0].dtype
    return [replace(e, tuned=e.tuned | own) if e.sample.dtype == dtype else e for e in entries]


def entries(
    declaration: Declaration[Any], target: Target, chip: Chip | None, tuned: bool
) -> Iterator[Entry]:
    """On a chip, a fill value has the dtype of the result, as in CANN."""
    usual, *others = probes.index_dtypes(declaration)
    # Gradient formulas belong to their operator, unless they are operators in their own right.
    helpers = [d for d in declaration.gradients.values() if d.name not in chips.DEFINED]
    for dtype in dtypes_on(declaration, chip):
        small = Sample(dtype, usual)
        samples = [Sample(dtype, usual, *shape) for shape in probes.GENERAL_SHAPES]
        samples.append(replace(small, fills=(dtype,) if chip else dtypes.ALL))
        common = [Sample(dtype, usual, *shape) for shape in probes.COMMON_SHAPES]
        is_common = dtype in probes.COMMON_DTYPES + probes.NUMPY_DTYPES * (not target.is_gpu)
        if chip or not tuned or not is_common:
            common = []
        own = [declaration] if chip else [declaration, *helpers]
        found = [plan for d in own for plan in probed(d, samples, target.general())]
        results = found[0].outputs if found and found[0].outputs else [small.data()]
        outputs, general = tuple(spec.dtype for spec in results), kernels(found)
        general |= movers(small, target)
        yield Entry(
            small,
            outputs,
            general,
            kernels(p for d in own for t in alike(target) for p in probed(d, common, t)),
        )
        for index in others:
            sample = Sample(dtype, index)
            widening = kernels(probed(declaration, [sample], target.general()))
            yield Entry(sample, outputs, general | widening, frozenset())
