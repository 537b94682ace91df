"""Finds the sizes at which a call's tiling changes, by stretching it and planning it again.

The calls come from the tables of variants, so a new variant or threshold needs no entry here.
"""

from itertools import islice, pairwise

import numpy as np
import random_values
from planning import plan_call
from random_calls import extent, strided

import opsmith
from opsmith.core.spec import TensorSpec
from opsmith.families.shared.launch import Fixed
from opsmith.ops.declaration import Role
from opsmith.runtime.plan import make_plan
from opsmith.toolchain.plans import declaration_of

SIZES = {"k", "depth", "num_segments", "limit"}  # the attributes that are lengths
SHAPES = {"shape", "end", "size"}  # and those that may repeat one
MOST_ITEMS = 1 << 22  # no call is stretched beyond this, or a quarter more than it had
# From the coarsest: what may differ between the plans on the two sides of a boundary.
KERNELS, CONSTANTS, GRID = range(3)


def stretched_spec(spec, old, new):
    """With the same order of axes, steps and gaps between rows."""
    shape = [new if n == old else n for n in spec.shape]
    strides, growth = list(spec.strides), 0
    for axis in sorted(range(len(shape)), key=lambda a: (abs(strides[a]), spec.shape[a] > 1)):
        if before := abs(strides[axis]):
            after = max(1, before + growth)
            strides[axis] = after * strides[axis] // before
            growth = after * shape[axis] - before * spec.shape[axis]
    return TensorSpec(shape, spec.dtype, "cpu", strides, spec.aligned)


def outline(plan, level):
    def constants(launch):
        # The other compiled values only follow the alignment, and change at every other length.
        fixed = {
            n: getattr(v.value, "__name__", v.value)
            for n, v in launch.arguments.items()
            if isinstance(v, Fixed)
        }
        return launch.warps, *((n, v) for n, v in fixed.items() if n.isupper() or v is None)

    return plan and tuple((s.kernel, constants(s), s.grid)[: level + 1] for s in plan.launches)


class Stretchable:
    """A call in which every length that equals `old` can be made `new`."""

    def __init__(self, target, function, *arguments):
        self.target, self.function = target, function
        self.declaration = declaration_of(getattr(opsmith, function))
        self.own, self.arguments = plan_call(target, function, *arguments)
        self.count, self.plans = len(arguments), {}

    def lengths(self):
        found = {n for spec in self.own.inputs.values() for n in spec.shape}
        return sorted(found | {int(self.arguments[name]) for name in SIZES & set(self.arguments)})

    def described(self, old, new):
        def stretched(name, value):
            if name in self.own.inputs:
                return stretched_spec(self.own.inputs[name], old, new)
            if name in SHAPES:
                return tuple(new if n == old else n for n in value)
            return type(value)(new) if name in SIZES and value == old else value

        return {name: stretched(name, value) for name, value in self.arguments.items()}

    def plan(self, old, new):
        """None if the stretched call is not valid, or too large."""
        if (old, new) not in self.plans:
            try:
                plan = make_plan(self.declaration, self.described(old, new), "cpu", self.target)
            except ValueError:
                plan = None
            is_small = plan and items_of(plan) <= max(MOST_ITEMS, 1.25 * items_of(self.own))
            self.plans[old, new] = plan if is_small else None
        return self.plans[old, new]

    def edges(self, old, low, high, level):
        """Each n in [low, high) that is tiled otherwise than n + 1, as far as bisection sees."""
        first, last = (outline(self.plan(old, n), level) for n in (low, high))
        if first == last:
            return
        if high - low > 1:
            # Round lengths come first, so that a threshold is not hidden by a change of alignment.
            step = 1 << (low ^ high - 1).bit_length() - 1 if high - low > 2 else 1
            middle = max((high - 1) // step * step, low + 1)
            yield from self.edges(old, low, middle, level)
            yield from self.edges(old, middle, high, level)
        elif first and last:
            yield low

    def boundaries(self, level):
        """Pairs (old, n). The grid changes too often to try every step, so the nearest must do.

        Loops inside a kernel do not show in a plan, but their steps divide a power of two.
        """
        for old in reversed(self.lengths()):
            if level == GRID:
                yield from ((old, n) for n in islice(self.edges(old, old, 2 * old, level), 1))
                round_length = 1 << old.bit_length() >> 1
                for n in (round_length - 1, round_length) if old > 8 else ():
                    yield from [(old, n)] * bool(self.plan(old, n) and self.plan(old, n + 1))
            else:
                ladder = [1 << power for power in range((8 * old).bit_length())]
                for low, high in pairwise(ladder):
                    yield from ((old, n) for n in self.edges(old, low, high, level))

    def call(self, old, new, rng):
        """The arguments, with awkward data, and indices that are spread as the call's own are."""
        described = self.described(old, new)
        data = self.declaration.data
        own = data and self.own.inputs.get(data[0])
        items = own and items_for(self.function, rng, own.dtype)

        def filled(name, spec):
            if name not in self.own.inputs:
                return spec
            count, first = extent(spec.shape, spec.strides)
            skipped = not spec.aligned
            array = strided(
                np.zeros(count + 1, spec.dtype), spec.shape, spec.strides, first + skipped
            )
            if self.declaration.operands[name].role in (Role.DATA, Role.MUTABLE):
                array[...] = items(rng, array.size, spec.dtype).reshape(spec.shape)
            else:
                array[...] = np.resize(self.arguments[name], spec.shape)
                if spec.dtype.kind in "iu" and new < old:
                    array[...] = np.fmod(array.astype(np.int64), new)
            return array

        return [filled(*pair) for pair in described.items()][: self.count]


def items_of(plan):
    return max(
        spec.nbytes // spec.dtype.itemsize for spec in (*plan.inputs.values(), *plan.outputs)
    )


def items_for(function, rng, dtype):
    if function.endswith("prod"):
        return random_values.factors
    if function.endswith(("sum", "add", "sub", "scatter_nd")):
        return random_values.terms(rng, dtype)
    if function.startswith("logit"):
        return random_values.probabilities
    return random_values.scores if function.endswith("top_k") else random_values.bits
