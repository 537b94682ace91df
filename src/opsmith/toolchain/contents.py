"""What a bundle holds for a target: for each operator and dtype signature, a set of kernels."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opsmith.backends.kernel import Kernel
from opsmith.core import chips, dtypes
from opsmith.core.chips import Chip
from opsmith.core.dtypes import DType
from opsmith.core.view import Constant, View
from opsmith.families.map import copy, fill
from opsmith.families.shared.target import Target
from opsmith.ops.declaration import Declaration
from opsmith.runtime import devices
from opsmith.runtime.plan import Plan, kernel_of, make_plan
from opsmith.toolchain import explicit, probes
from opsmith.toolchain.probes import Sample

TARGETS = ["cpu", *devices.KNOWN_GPUS, *(chip.unit for chip in chips.CHIPS)]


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
        known = ", ".join(TARGETS)
        raise ValueError(f"target is {name!r}; it must be one of {known}, or a product") from None
    return Target(chip.unit, 1), chip


def dtypes_on(declaration: Declaration[Any], chip: Chip | None) -> list[DType]:
    own = probes.data_dtypes(declaration)
    return [dtype for dtype in own if chip is None or chip.takes(declaration.name, dtype)]


def planned(
    declaration: Declaration[Any], calls: Iterable[Mapping[str, Any]], *targets: Target
) -> list[Plan]:
    return [make_plan(declaration, c, "cpu", t, uses_bundles=False) for c in calls for t in targets]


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


def dtype_of(call: explicit.Plan) -> DType:
    data = [spec for name, spec in call.inputs.items() if name in call.declaration.data]
    return (data or call.outputs)[0].dtype


def entries(
    declaration: Declaration[Any],
    target: Target,
    chip: Chip | None,
    tuned: bool,
    calls: Sequence[explicit.Plan] = (),
) -> Iterator[Entry]:
    """`calls` get their tuned kernels too, whichever device they were planned for."""
    usual, *others = probes.index_dtypes(declaration)
    # Gradient formulas belong to their operator, unless they are operators in their own right.
    helpers = [d for d in declaration.gradients.values() if d.name not in chips.DEFINED]
    operators = [declaration] if chip else [declaration, *helpers]
    # A CPU's tuned variants can follow the number of threads.
    alike = [target] if target.is_gpu else [Target("cpu", threads) for threads in (1, 2, 8, 64)]
    common_dtypes = probes.COMMON_DTYPES + probes.NUMPY_DTYPES * (not target.is_gpu)

    def probed(samples: list[Sample], *targets: Target) -> list[Plan]:
        return [p for d in operators for p in planned(d, probes.calls(d, samples), *targets)]

    for dtype in dtypes_on(declaration, chip):
        small = Sample(dtype, usual)
        samples = [Sample(dtype, usual, *shape) for shape in probes.GENERAL_SHAPES]
        # On a chip, a fill value has the dtype of the result, as in CANN.
        samples.append(replace(small, fills=(dtype,) if chip else dtypes.ALL))
        found = probed(samples, target.general())
        results = found[0].outputs if found and found[0].outputs else [small.data()]
        outputs = tuple(spec.dtype for spec in results)
        general = kernels(found) | movers(small, target)

        asked = [call.arguments for call in calls if not chip and dtype_of(call) == dtype]
        called = kernels(planned(declaration, asked, *alike))
        shapes = probes.COMMON_SHAPES if tuned and not chip and dtype in common_dtypes else ()
        common = kernels(probed([Sample(dtype, usual, *shape) for shape in shapes], *alike))
        yield Entry(small, outputs, general, common | called)
        for sample in (Sample(dtype, index) for index in others):
            widening = kernels(probed([sample], target.general()))
            yield Entry(sample, outputs, general | widening, called)
