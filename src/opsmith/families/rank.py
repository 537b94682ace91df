"""The rank family: order along the middle axis of (outer, n, inner).

Kernels read items as signed integers and turn them into keys, so that one integer comparison
orders every dtype, and only an item's width decides which binary runs.
"""

from dataclasses import dataclass, replace
from typing import Any

from opsmith.core.dtypes import FLOATS, INT64, DType, counter_for, limits, signed, to_bits
from opsmith.core.lang import Block, identity, where
from opsmith.core.view import Constant, View
from opsmith.families.gather import Gather
from opsmith.families.launch import Launches, Target, cdiv, launch, unit
from opsmith.families.map import Map, grouped
from opsmith.families.sort import sort


def float_key(bits: Block, highest: Block, infinity: Block, flip: Block) -> Block:
    """Both zeros get the key 0, and every NaN the highest."""
    magnitude = bits & highest
    return where(magnitude > infinity, highest, where(bits < 0, -magnitude, magnitude)) ^ flip


def integer_key(bits: Block, highest: Block, infinity: Block, flip: Block) -> Block:
    return bits ^ flip


def ordering(dtype: DType, largest: bool, flip: int = 0) -> dict[str, Any]:
    """The arguments that give each item a key, the best item the highest, then XOR `flip`."""
    lowest, highest = map(int, limits(signed(dtype.itemsize)))
    flip ^= (lowest if dtype.kind == "u" else 0) ^ (0 if largest else -1)
    infinity = to_bits(float("inf"), dtype) if dtype in FLOATS else 0
    key = signed(max(4, dtype.itemsize))
    return {
        "KEY": float_key if dtype in FLOATS else integer_key,
        "key_constants": tuple(Constant.of(value, key) for value in (highest, infinity, flip)),
    }


def as_signed(view: View) -> View:
    return view.reinterpret(signed(view.dtype.itemsize))


@dataclass(frozen=True)
class TopK:
    values: View  # dense
    indices: View  # dense
    x: View
    axis: int
    largest: bool
    sorted: bool = True  # if not, the winners come in any order that keeps ties in theirs

    def tile(self, target: Target) -> Launches:
        if not self.values.size:
            return
        cuts = (self.axis, self.axis + 1)
        values = yield from grouped(self.values, target, *cuts)
        indices = yield from grouped(self.indices, target, *cuts)
        x = yield from grouped(self.x, target, *cuts)
        problem = replace(self, values=values, indices=indices, x=x, axis=1)
        yield from (on_gpu if target.is_gpu else on_cpu)(problem, target)

    @property
    def k(self) -> int:
        return self.values.shape[self.axis]

    def arguments(self) -> dict[str, Any]:
        """What every kernel that reads the rows of a three-axis problem needs."""
        outer, n, inner = self.x.shape
        first, step, last = self.x.strides
        return {
            "x": (as_signed(self.x), first, unit(step), last),
            "rows": outer * inner,
            "inner": unit(inner),
            "n": n,
            **ordering(self.x.dtype, self.largest),
        }

    def candidates(self, count: int) -> "TopK":
        """The same problem for `count` winners in any order, which go to the workspace."""
        outer, _, inner = self.x.shape
        values, indices = (View.new((outer, count, inner), d) for d in (self.x.dtype, INT64))
        return replace(self, values=values, indices=indices, sorted=False)

    def among(self, candidates: "TopK", target: Target, by_sorting: bool = False) -> Launches:
        """Finish from the results of `candidates`."""
        positions = View.new(self.indices.shape, INT64)
        final = replace(self, indices=positions, x=candidates.values)
        yield from final.by_sorting(target) if by_sorting else final.tile(target)
        yield from Gather.items(self.indices, candidates.indices, 1, positions).tile(target)

    def by_sorting(self, target: Target) -> Launches:
        """The general variant: sort whole rows and take their heads."""
        outer, n, inner = self.x.shape
        rows = as_signed(self.x).permute((0, 2, 1))
        keys = View.new(rows.shape, rows.dtype)
        # The sort ascends through unsigned digits, so all but the sign bit are flipped.
        order = ordering(self.x.dtype, self.largest, flip=int(limits(rows.dtype)[1]))
        yield from Map(order["KEY"], keys, (rows, *order["key_constants"])).tile(target)
        _, positions = yield from sort(
            keys.reshape((outer * inner, n)), 8 * rows.dtype.itemsize, target
        )
        heads = positions.reshape(rows.shape).narrow(2, 0, self.k).permute((0, 2, 1))
        yield from Map(identity, self.indices, (heads,)).tile(target)
        yield from Gather.items(self.values, self.x, 1, self.indices).tile(target)


# Up to this many winners are ordered by comparing all pairs.
MOST_RANKED = 256
LANES = 16


def on_cpu(problem: TopK, target: Target) -> Launches:
    outer, n, inner = problem.x.shape
    rows, k = outer * inner, problem.k
    wanted, _ = target.share(problem.x.size, problem.x.dtype.itemsize)
    parts = min(cdiv(min(wanted, target.cores), rows), n // (64 * k))
    if parts > 1:
        candidates = problem.candidates(parts * k)
        yield from select(candidates, parts, target)
        # The order must not depend on the number of parts, which follows the threads.
        yield from problem.among(candidates, target)
    elif k <= MOST_RANKED or not problem.sorted:
        yield from select(problem, 1, target)
    elif 2 * k > n:
        yield from problem.by_sorting(target)
    else:
        candidates = problem.candidates(k)
        yield from select(candidates, 1, target)
        yield from problem.among(candidates, target, by_sorting=True)


def select(problem: TopK, parts: int, target: Target) -> Launches:
    """Find the best of each of `parts` stretches of every row, and put them side by side."""
    arguments = problem.arguments()
    k, longest = problem.k // parts, cdiv(problem.x.shape[1], parts) + parts
    total = arguments.pop("rows") * parts
    tasks, chunk = target.share(total, longest * problem.x.dtype.itemsize + 256)
    # A block of vectors yields one maximum per lane. With some four blocks per winner, most
    # blocks are never read again; a short row still needs twice as many maxima as winners.
    vectors = cdiv(longest, LANES)
    block = min(max(4, vectors // (4 * k)), 64)
    block = vectors if vectors <= 32 and 2 * k <= LANES else block
    block = min(block, longest // (2 * k))
    capacity = min(longest, 4 * k + 64)
    room = cdiv(capacity + (block + 2) * LANES, LANES) * LANES
    maxima = (cdiv(vectors, block) + 1) * LANES if block > 1 else 0
    key = arguments["key_constants"][0].dtype
    yield launch(
        "rank.select",
        tasks,
        values=as_signed(problem.values),
        indices=problem.indices,
        k=k,
        parts=parts,
        block=block * LANES if block > 1 else 0,
        capacity=capacity,
        keys=(View.new((tasks, room + maxima), key), room + maxima),
        positions=(View.new((tasks, room), counter_for(longest)), room),
        total=total,
        chunk=chunk,
        SORTED=problem.sorted,
        **arguments,
    )


@dataclass(frozen=True)
class InTopK:
    out: View
    scores: View  # (rows, n)
    targets: View
    k: int

    def tile(self, target: Target) -> Launches:
        rows, n = self.scores.shape
        if not rows:
            return
        order = ordering(self.scores.dtype, largest=True)
        key = order["key_constants"][0].dtype
        finite = limits(key)
        if self.scores.dtype in FLOATS:
            largest = order["key_constants"][1].pattern - 1
            finite = (-largest, largest)
        arguments = {
            "out": self.out.bits(),
            "scores": (
                as_signed(self.scores),
                self.scores.strides[0],
                unit(self.scores.strides[1]),
            ),
            "targets": (self.targets, self.targets.strides[0]),
            "finite": tuple(Constant.of(bound, key) for bound in finite),
            "rows": rows,
            "n": n,
            "k": self.k,
            **order,
        }
        if target.is_gpu:
            raise NotImplementedError
        else:
            tasks, chunk = target.share(rows, n * self.scores.dtype.itemsize + 64)
            yield launch("rank.count_above", tasks, chunk=chunk, **arguments)
