"""Scatters whose result is the same in any order, so that atomics can find it."""

from opsmith.core.dtypes import FLOATS, limits
from opsmith.core.lang import Block, where
from opsmith.core.view import Constant, View
from opsmith.families.map import Map, fill
from opsmith.families.rank.keys import as_signed, ordering
from opsmith.families.scatter import Scatter
from opsmith.families.scatter.gpu.arguments import items_of
from opsmith.families.shared.combiners import MAXIMUM
from opsmith.families.shared.launch import Launches, launch
from opsmith.families.shared.sizes import cdiv
from opsmith.families.shared.target import Target

BLOCK, WARPS = 2048, 16  # the larger a block, the fewer atomics reach a busy place


def by_adding(scatter: Scatter, target: Target) -> Launches:
    yield from scatter.prefill(target)
    if scatter.is_in_place:
        yield from scatter.at.check(target, only_checked=True)
    points = yield from scatter.at.listed(target)
    yield launch(
        "scatter.add_integers",
        cdiv(scatter.updates.size, BLOCK),
        out=scatter.rows(scatter.out),
        updates=scatter.rows(scatter.updates),
        MERGE=scatter.merge,
        warps=WARPS,
        BLOCK=BLOCK,
        **items_of(scatter),
        **points,
    )


def extreme_key(bits: Block, highest: Block, infinity: Block, flip: Block) -> Block:
    """A float's key that `from_key` can undo. NaN has the highest, whichever way `flip` points."""
    return where((bits & highest) > infinity, highest, where(bits < 0, bits ^ highest, bits) ^ flip)


def from_key(key: Block, magnitude: Block, flip: Block, nothing: Block, empty: Block) -> Block:
    bits = key ^ flip
    return where(key == nothing, empty, where(bits < 0, bits ^ magnitude, bits))


def by_extremes(scatter: Scatter, target: Target) -> Launches:
    dtype = scatter.out.dtype
    order = ordering(dtype, largest=scatter.combiner is MAXIMUM)
    highest, _, flip = order["key_constants"]
    nothing = Constant.of(limits(flip.dtype)[0], flip.dtype)
    table = View.new(scatter.out.shape, flip.dtype)
    yield from fill(table, nothing).tile(target)
    points = yield from scatter.at.listed(target)
    updates, *layout = scatter.rows(scatter.updates)
    yield launch(
        "scatter.raise_keys",
        cdiv(scatter.updates.size, BLOCK),
        table=scatter.rows(table),
        updates=(as_signed(updates), *layout),
        key_constants=order["key_constants"],
        KEY=extreme_key if dtype in FLOATS else order["KEY"],
        warps=WARPS,
        BLOCK=BLOCK,
        **items_of(scatter),
        **points,
    )
    magnitude = highest if dtype in FLOATS else Constant(0, flip.dtype)
    empty = Constant(scatter.empty(scatter.out).pattern, flip.dtype)
    operands = table, magnitude, flip, nothing, empty
    yield from Map(from_key, as_signed(scatter.out), operands).tile(target)
