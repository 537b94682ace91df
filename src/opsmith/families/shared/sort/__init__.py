"""A stable radix sort of each row's keys, for scatters and for top-k with a large k."""

from collections.abc import Generator

from opsmith.core.dtypes import DType, counter_for
from opsmith.core.view import View
from opsmith.families.scan import Scan
from opsmith.families.shared.combiners import SUM
from opsmith.families.shared.launch import Launch, launch
from opsmith.families.shared.sort import cpu, gpu
from opsmith.families.shared.target import Target


def sort(
    keys: View, bits: int, target: Target, counter: DType | None = None, carried: View | None = None
) -> Generator[Launch, None, tuple[View, View]]:
    """Sort the rows of dense `keys` by their low `bits`, overwriting them.

    Gives the sorted keys, and for each the position in its row that it came from. A GPU can
    give its item of `carried` instead, which is dense and has the counter's dtype.
    """
    rows, n = keys.shape
    passes = (gpu if target.is_gpu else cpu).Passes(keys, bits, target)
    yield from passes.preparation
    counter, bins = counter or counter_for(n), 1 << passes.width
    counts, totals = (View.new([rows, bins, passes.parts], counter) for _ in range(2))
    spare_keys = View.new(keys.shape, keys.dtype)
    positions, spare_positions = View.new(keys.shape, counter), View.new(keys.shape, counter)
    for shift in range(0, bits, passes.width):
        digit = {
            "keys": keys.unaligned(),
            "n": n,
            "parts": passes.parts,
            "shift": shift,
            "bins": bins,
            "mask": (1 << min(passes.width, bits - shift)) - 1,
            **passes.arguments,
        }
        if passes.needs_totals:
            yield launch("sort.count", passes.grid, counts=counts, **digit)
            yield from Scan(SUM, totals, counts, 2, varies=rows == 1).tile(target)
        yield launch(
            "sort.place",
            passes.grid,
            totals=totals if passes.needs_totals else None,
            positions=(positions if shift else carried or spare_positions).unaligned(),
            out_keys=spare_keys.unaligned(),
            out_positions=spare_positions.unaligned(),
            **digit,
            **passes.placing(shift + passes.width >= bits, carried),
        )
        keys, spare_keys = spare_keys, keys
        positions, spare_positions = spare_positions, positions
    return keys, positions
