"""Tiling of the radix sort for the GPU."""

from typing import Any

from opsmith.core.dtypes import INT32, counter_for
from opsmith.core.view import Constant, View
from opsmith.families.map import fill
from opsmith.families.shared.launch import Launch
from opsmith.families.shared.sizes import cdiv
from opsmith.families.shared.target import Target

# Wider digits save passes, but their runs are too short to write whole cache lines.
DIGIT_BITS = 8
# Up to this many parts, counting the whole row in each program beats two more launches.
MOST_RECOUNTED = 32


class Passes:
    def __init__(self, keys: View, bits: int, target: Target) -> None:
        rows, n = keys.shape
        is_large = keys.size >= target.cores << 12
        items = 16 if is_large else 4
        # Past the cache, longer runs of a digit repay the larger program.
        is_narrow = keys.dtype.itemsize < 8 and counter_for(keys.size) == INT32  # so its tile fits
        warps = 16 if is_narrow and n > target.cores << 16 else 8
        self.keys, self.parts = keys, cdiv(n, 32 * warps * items)
        self.width, self.grid = cdiv(bits, cdiv(bits, DIGIT_BITS)), rows * self.parts
        self.needs_totals = self.parts > (1 if is_large else MOST_RECOUNTED)
        # Ids often come sorted, as a graph's edges or a ragged batch's do.
        self.disorder = (
            View.new([1], INT32) if rows == 1 and is_large and self.needs_totals else None
        )
        self.preparation: tuple[Launch, ...] = ()
        if self.disorder:
            self.preparation = tuple(fill(self.disorder, Constant(0, INT32)).tile(target))
        self.arguments: dict[str, Any] = {
            "warps": warps,
            "disorder": self.disorder,
            "BITS": max(6, self.width),
            "THREADS": 32 * warps,
            "ITEMS": items,
        }

    def placing(self, is_last: bool, carried: View | None) -> dict[str, Any]:
        return {
            "original": self.keys.unaligned() if self.disorder else None,
            "carried": carried and carried.unaligned(),
            "is_last": int(is_last),
            "registers": 64 if self.keys.dtype.itemsize < 8 else None,  # 1024 threads on a core
        }
