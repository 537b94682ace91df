"""The scan family: a running combination along the middle axis of (outer, n, inner)."""

from dataclasses import dataclass
from typing import Any

from opsmith.core.dtypes import FLOATS
from opsmith.core.view import Constant, View
from opsmith.families.combiners import PRODUCT, Combiner
from opsmith.families.launch import Launches, Target
from opsmith.families.map import grouped
from opsmith.families.scan import cpu, gpu


@dataclass(frozen=True)
class Scan:
    combiner: Combiner
    out: View  # dense, with its axes in any order
    x: View
    axis: int
    exclusive: bool = False
    reverse: bool = False

    def tile(self, target: Target) -> Launches:
        if not self.out.size:
            return
        order = self.out.memory_order
        cuts = (order.index(self.axis), order.index(self.axis) + 1)
        out = yield from grouped(self.combiner.operand(self.out).permute(order), target, *cuts)
        x = yield from grouped(self.combiner.operand(self.x).permute(order), target, *cuts)
        if self.reverse:
            out, x = out.flip(1), x.flip(1)
        yield from (gpu if target.is_gpu else cpu).tile(self, out, x, target)

    def arithmetic(self, target: Target) -> dict[str, Any]:
        """The arguments that say what a kernel computes."""
        accumulator = self.combiner.accumulator(self.combiner.operand(self.x).dtype, target)
        neutral = self.combiner.identity(accumulator)
        empty = Constant.of(self.combiner.empty(accumulator), accumulator)
        return {
            "neutral": neutral,
            "start": empty if self.exclusive else neutral,
            "COMBINE": self.combiner.formula,
            "EXCLUSIVE": self.exclusive,
        }

    @property
    def multiplies_floats(self) -> bool:
        """A stretch of such a product can overflow although no running product does."""
        return self.combiner is PRODUCT and self.x.dtype in FLOATS
