"""The scan family: a running combination along the middle axis of (outer, n, inner)."""

from collections.abc import Generator
from typing import Any

from opsmith.core.dtypes import FLOATS
from opsmith.core.view import Constant, View
from opsmith.families.map import lines
from opsmith.families.shared.combiners import PRODUCT, Combiner
from opsmith.families.shared.launch import Launch, Launches
from opsmith.families.shared.target import Target, or_general, problem_class


@problem_class
class Scan:
    combiner: Combiner
    out: View  # dense, with its axes in any order
    x: View
    axis: int
    exclusive: bool = False
    reverse: bool = False
    varies: bool = False  # its length follows a batch's, so on a GPU all short lines share a binary

    @or_general
    def tile(self, target: Target) -> Launches:
        if target.is_gpu:
            from opsmith.families.scan.gpu import tile
        else:
            from opsmith.families.scan.cpu import tile
        if self.out.size:
            out, x = yield from self.lines(target)
            yield from tile(self, out, x, target)

    def lines(self, target: Target) -> Generator[Launch, None, tuple[View, View]]:
        """The result and the items as (outer, n, inner), in the order that they are scanned in."""
        along = (self.out.memory_order, self.axis, self.reverse, target)
        out = yield from lines(self.combiner.operand(self.out), *along)
        return out, (yield from lines(self.combiner.operand(self.x), *along))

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
