"""Tiling of the radix sort for the CPU."""

from typing import Any

from opsmith.core.view import View
from opsmith.families.shared.launch import Launch
from opsmith.families.shared.sizes import cdiv
from opsmith.families.shared.target import Target

DIGIT_BITS = 14  # a task's counters stay in its first two cache levels


class Passes:
    needs_totals = True
    preparation: tuple[Launch, ...] = ()

    def __init__(self, keys: View, bits: int, target: Target) -> None:
        rows, n = keys.shape
        # Parts that fill the same digit's slots take cache lines from each other, so they are few.
        self.parts = target.threads_for(n, 64 // rows)
        length = cdiv(n, self.parts)
        widest = max(4, min(DIGIT_BITS, (length // (4 if self.parts <= 2 else 64)).bit_length()))
        self.width = cdiv(bits, cdiv(bits, widest))
        self.grid, chunk = target.share(rows * self.parts, 64 * length)
        self.arguments: dict[str, Any] = {
            "part_length": length,
            "total": rows * self.parts,
            "chunk": chunk,
            "MOST_BINS": 1 << DIGIT_BITS,
        }

    def placing(self, is_last: bool, carried: View | None) -> dict[str, Any]:
        assert carried is None
        return {}
