"""The scatter family: out[at[j]] = combine(out[at[j]], updates[j]), in an order that is fixed."""

import math
from collections.abc import Generator
from dataclasses import replace
from typing import Any, Self

from opsmith.core.lang import Formula
from opsmith.core.view import Constant, View, merge_axes
from opsmith.families.map import copy, fill
from opsmith.families.shared.combiners import Combiner
from opsmith.families.shared.coordinates import Coordinates
from opsmith.families.shared.launch import Launch, Launches
from opsmith.families.shared.sizes import stride, unit, vector_items
from opsmith.families.shared.target import Target, or_general, problem_class


@problem_class
class Scatter:
    """The updates of each place are combined, then merged with the row that `base` has there."""

    combiner: Combiner | None  # None: the last update overwrites the row
    out: View  # its leading axes are the places; dense unless it is `base` itself
    at: Coordinates
    updates: View
    base: View | None = None  # None: a place without updates holds the combiner's empty result
    merge: Formula | None = None

    def __post_init__(self) -> None:
        assert self.combiner or self.is_in_place, "the kernels overwrite only in place"

    @property
    def inner(self) -> int:
        return math.prod(self.out.shape[len(self.at.bounds) :])

    @property
    def is_in_place(self) -> bool:
        return self.base == self.out

    @or_general
    def tile(self, target: Target) -> Launches:
        if target.is_gpu:
            from opsmith.families.scatter.gpu import tile
        else:
            from opsmith.families.scatter.cpu import tile
        if not self.out.size or not self.at.count:
            yield from self.at.check(target)
            yield from self.prefill(target)
        elif not has_rows(self.updates, len(self.at.shape)):
            dense = yield from self.with_dense_updates(target)
            yield from dense.tile(target)
        elif self.base and not self.is_in_place and not has_rows(self.base, len(self.at.bounds)):
            yield from self.prefill(target)
            yield from replace(self, base=self.out).tile(target)
        else:
            yield from tile(self, target)

    def with_dense_updates(self, target: Target) -> Generator[Launch, None, Self]:
        """A row that all points share is copied only once."""
        updates, depth = self.updates, len(self.at.shape)
        if not any(updates.strides[:depth]):
            updates = updates.restride(updates.shape[depth:], updates.strides[depth:])
        dense = View.new(updates.shape, updates.dtype)
        yield from copy(updates, dense).tile(target)
        return replace(self, updates=dense.broadcast_to(self.updates.shape))

    def prefill(self, target: Target) -> Launches:
        """Give every place the row that it has if no update reaches it."""
        if self.base is None:
            yield from fill(self.out, self.empty(self.out)).tile(target)
        elif not self.is_in_place:
            yield from copy(self.base, self.out).tile(target)

    def empty(self, like: View) -> Constant:
        assert self.combiner is not None
        return Constant.of(self.combiner.empty(like.dtype), like.dtype)

    def neutral(self, target: Target, serial: bool = False) -> Constant:
        """What an accumulator starts from."""
        assert self.combiner is not None
        dtype = self.combiner.accumulator(self.combiner.operand(self.out).dtype, target, serial)
        if self.base is None and self.combiner.rounds:
            return Constant.of(self.combiner.empty(dtype), dtype)
        return self.combiner.identity(dtype)

    def rows(self, view: View) -> tuple[Any, ...]:
        """A view as kernels take it: pointer, row stride, and the columns' axes from the innermost.

        Columns come in the order in which the output has them in memory.
        """
        view = self.combiner.operand(view) if self.combiner else view.bits()
        own = self.out.strides[len(self.at.bounds) :]
        depth = view.ndim - len(own)
        order = [depth + axis for axis in sorted(range(len(own)), key=lambda a: -abs(own[a]))]
        _, ((row,),) = merge_axes(view.shape[:depth], [view.strides[:depth]])
        columns = view.permute(order)
        sizes, (steps,) = merge_axes(columns.shape, [columns.strides])
        innermost = unit(steps[-1] if self.inner > 1 else 1)
        # Triton 3.6 would lose a constant among the steps if the row stride were one too.
        is_plain = row == 1 and len(sizes) > 1
        between = row if is_plain else stride(row, math.gcd(self.inner, vector_items(view)))
        return view, between, sizes[:0:-1], (innermost, *steps[-2::-1])


def has_rows(view: View, depth: int) -> bool:
    """Whether the first `depth` axes act as one."""
    return len(merge_axes(view.shape[:depth], [view.strides[:depth]])[0]) == 1
