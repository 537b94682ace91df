"""The scan family: a running combination along the middle axis of (outer, n, inner)."""

from dataclasses import dataclass
from typing import Any

from opsmith.core.dtypes import FLOAT64 as FLOAT64
from opsmith.core.dtypes import FLOATS
from opsmith.core.dtypes import INT64 as INT64
from opsmith.core.view import Constant, View
from opsmith.families.combiners import PRODUCT, Combiner
from opsmith.families.launch import Fixed as Fixed
from opsmith.families.launch import (
    Launches,
    Target,
)
from opsmith.families.launch import cdiv as cdiv
from opsmith.families.launch import launch as launch
from opsmith.families.launch import multiple as multiple
from opsmith.families.launch import power_of_two as power_of_two
from opsmith.families.launch import stride as stride
from opsmith.families.launch import unit as unit
from opsmith.families.launch import vector_items as vector_items
from opsmith.families.map import fill as fill
from opsmith.families.map import grouped
from opsmith.families.scan import cpu, gpu


@dataclass(frozen=True)
class Scan:
    combiner: Combiner
    out: View  # dense
    x: View
    axis: int
    exclusive: bool = False
    reverse: bool = False

    def tile(self, target: Target) -> Launches:
        if not self.out.size:
            return
        cuts = (self.axis, self.axis + 1)
        out = yield from grouped(self.combiner.operand(self.out), target, *cuts)
        x = yield from grouped(self.combiner.operand(self.x), target, *cuts)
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
