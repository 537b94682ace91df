"""Random calls of every function, to find the cliffs between the listed cases."""

import math
import random
from dataclasses import replace
from typing import Any

from opsmith.bench.problem import LAYOUTS, Operand, Problem
from opsmith.core.dtypes import as_dtype
from opsmith.core.spec import Shape

FEWEST_BYTES = 1 << 10
MOST_BYTES = {"cpu": 1 << 28, "cuda": 1 << 30}

# Repeats are weights. The lists stop at what PyTorch takes, and takes in reasonable time: it
# emulates atomics on narrow integers, which crawls when many ids collide.
FLOATS = ("float32", "float32", "float32", "float16", "bfloat16", "bfloat16", "float64")
WORDS = (*FLOATS, "int32", "int64")
NUMBERS = (*WORDS, "int8", "uint8", "int16")
ANY = (*NUMBERS, "bool")

# On a GPU, PyTorch scans a leading axis one item at a time, at 0.4 s a million.
LONGEST_LEADING_SCAN = 1 << 20

Arguments = tuple[Any, ...]


def without_repeats(x: Operand) -> Operand:
    return replace(x, layout="contiguous") if x.layout == "broadcast" else x


class Draw:
    """One draw's choices. Each public method gives the arguments of one or more functions."""

    def __init__(self, function: str, dtypes: tuple[str, ...], key: str, max_bytes: int) -> None:
        self.function, self.random = function, random.Random(key)
        self.keywords: dict[str, Any] = {}
        self.dtype = self.random.choice(dtypes)
        self.itemsize = as_dtype(self.dtype).itemsize
        self.bytes = self.between(FEWEST_BYTES, max_bytes)
        self.items = self.bytes // self.itemsize

    def between(self, low: int, high: int) -> int:
        """Log-uniform, both ends included."""
        return min(int(low * ((high + 1) / low) ** self.random.random()), max(high, low))

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def shape(self, items: int | None = None, rank: int | None = None) -> Shape:
        """Sizes whose product is near `items` and no more; a third are powers of two."""
        left, sizes = max(self.items if items is None else items, 1), []
        for _ in range((rank or self.random.randint(1, 4)) - 1):
            size = self.between(1, left)
            sizes.append(1 << size.bit_length() - 1 if self.chance(1 / 3) else size)
            left //= sizes[-1]
        return tuple(self.random.sample([*sizes, left], len(sizes) + 1))

    def data(self, shape: Shape, fill: str = "normal", bound: int | None = None) -> Operand:
        layout = "contiguous" if self.chance(0.7) else self.random.choice(LAYOUTS[1:])
        return Operand(shape, self.dtype, fill, bound, layout)

    def ids(self, shape: Shape, bound: int | Shape, fill: str | None = None) -> Operand:
        fill = fill or self.random.choice(("uniform", "uniform", "skewed", "sorted", "few_bins"))
        return Operand(shape, "int32" if self.chance(0.25) else "int64", fill, bound)

    def rows(self, row_items: int, ids_per_row: int = 1) -> int:
        """How many rows fit in the draw's bytes together with their ids."""
        return max(self.bytes // (row_items * self.itemsize + 8 * ids_per_row), 1)

    def table(self) -> tuple[int, Shape]:
        """A number of indexed rows and the shape of each. Very long rows are rare in practice."""
        rank = self.random.randint(0, 3)
        row = self.shape(self.between(1, min(self.items, 1 << 14)), rank) if rank else ()
        return self.rows(math.prod(row)), row

    def mask(self, shape: Shape) -> Operand:
        if self.chance(0.3):
            shape = tuple(self.random.choice((1, size)) for size in shape)
        return replace(self.data(shape), dtype="bool")

    def masked_fill(self) -> Arguments:
        shape = self.shape()
        return self.data(shape), self.mask(shape), 1

    def select(self) -> Arguments:
        shape = self.shape()
        return self.mask(shape), self.data(shape), self.data(shape)

    def logit(self) -> Arguments:
        x = self.data(self.shape(), "probabilities")
        dy = [self.data(x.shape)] if self.function == "logit_grad" else []
        return x, *dy, self.random.choice((None, 1e-6, 0.125))

    def shrink(self) -> Arguments:
        return self.data(self.shape()), 0.5, self.random.choice((0.0, 0.25, 0.5))

    def one_hot(self) -> Arguments:
        self.keywords["dtype"] = self.dtype
        depth = self.between(2, min(self.items, 1 << 17))
        return self.ids(self.shape(self.rows(depth), self.random.randint(1, 3)), depth), depth

    def range(self) -> Arguments:
        self.keywords["dtype"] = self.dtype
        start, delta = self.random.randint(-100, 100), self.random.choice((1, 1, 3, -2))
        step = delta / 4 if "float" in self.dtype else delta
        return start, start + self.items * step, step

    def tile(self) -> Arguments:
        multiples = self.shape(self.between(2, 64))
        return self.data(self.shape(self.items // math.prod(multiples), len(multiples))), multiples

    def axes(self, rank: int) -> Shape:
        return tuple(self.random.sample(range(rank), self.random.randint(1, rank)))

    def reverse(self) -> Arguments:
        x = self.data(self.shape())
        return x, self.axes(len(x.shape))

    def slices(self) -> Arguments:
        shape = self.shape()
        axes = self.axes(len(shape)) if self.function == "strided_slice_v2" else range(len(shape))
        picks = []
        for axis in axes:
            n = shape[axis]
            start, cut = (self.random.choice((0, self.random.randint(0, n // 3))) for _ in "ab")
            step = 1 if self.function == "slice" else self.random.choice((1, 1, 1, 2, 3, -1, -2))
            picks.append(range(start, n - cut)[::step])
        begin, sizes = tuple(pick.start for pick in picks), tuple(map(len, picks))
        steps = tuple(pick.step for pick in picks)
        # A negative end would count from the far side, unless it lies before the whole axis.
        end = tuple(
            pick.stop if pick.stop >= 0 else -shape[axis] - 1
            for axis, pick in zip(axes, picks, strict=True)
        )
        if self.function == "strided_slice_grad":
            return self.data(sizes), shape, begin, end, steps
        return self.data(shape), *{
            "slice": (begin, sizes),
            "strided_slice": (begin, end, steps),
            "strided_slice_v2": (begin, end, axes, steps),
        }[self.function]

    def gather(self) -> Arguments:
        shape = self.shape()
        axis = self.random.randrange(len(shape))
        most = self.rows(math.prod(shape) // shape[axis])
        shape = (*shape[:axis], self.around(most), *shape[axis + 1 :])
        return self.data(shape), self.ids((self.around(most),), shape[axis]), axis

    def around(self, most: int) -> int:
        """`most` half the time, else up to 256 times fewer."""
        return most if self.chance(0.5) else self.between(max(most // 256, 1), most)

    def gather_d(self) -> Arguments:
        shape = self.shape(self.rows(1))
        dim = self.random.randrange(len(shape))
        index = (*shape[:dim], self.around(shape[dim]), *shape[dim + 1 :])
        return self.data(shape), dim, self.ids(index, shape[dim])

    def nd(self) -> Arguments:
        most, row = self.table()
        grid = self.shape(self.around(most), self.random.randint(1, min(3, 4 - len(row))))
        count, shape = self.around(self.rows(math.prod(row), len(grid))), grid + row
        if len(grid) == 1 and self.chance(0.5):
            indices = self.ids((count, 1), grid[0], self.random.choice(("skewed", "few_bins")))
        else:
            indices = self.ids((count, len(grid)), grid, "coordinates")
        x, updates = self.data(shape), self.data((count, *row))
        return {
            "gather_nd": (x, indices),
            "scatter_nd": (indices, updates, shape),
            "scatter_nd_add": (x, indices, updates),
        }[self.function]

    def in_place(self) -> Arguments:
        rows, row = self.table()
        count, x = self.around(rows), self.data((rows, *row))
        # Peers leave it to chance which duplicate an update keeps.
        indices = self.ids((count,), rows, "distinct" if "update" in self.function else None)
        return without_repeats(x), indices, self.data((count, *row))

    def terms(self, shape: Shape, count: int) -> Operand:
        """Data of which up to `count` items are combined."""
        if not self.function.endswith("prod"):
            return self.data(shape)
        # A factor repeated along a whole axis would overflow.
        return without_repeats(self.data(shape, "factors", count))

    def segments(self) -> Arguments:
        rows, row = self.table()
        bins = self.between(1, rows)
        return self.terms((rows, *row), rows), self.ids((rows,), bins), bins

    def scan(self) -> Arguments:
        shape = list(self.shape())
        axis = self.random.randrange(len(shape))
        if axis < len(shape) - 1 and shape[axis] > LONGEST_LEADING_SCAN:
            excess = math.ceil(shape[axis] / LONGEST_LEADING_SCAN)
            shape[axis], shape[-1] = shape[axis] // excess, shape[-1] * excess
        return self.terms(tuple(shape), shape[axis]), axis, self.chance(0.25), self.chance(0.25)

    def top_k(self) -> Arguments:
        shape = self.shape()
        dim = len(shape) - 1 if self.chance(0.7) else self.random.randrange(len(shape))
        last_fill = "clustered" if "float" in self.dtype else "normal"
        fills = ("normal", "normal", "ascending", last_fill)
        k = self.between(1, shape[dim] if self.chance(0.3) else min(shape[dim], 256))
        return self.data(shape, self.random.choice(fills)), k, True, dim, self.chance(0.8)

    def in_top_k(self) -> Arguments:
        classes = self.between(2, self.items)
        x = self.data((self.rows(classes), classes))
        return x, self.ids(x.shape[:1], classes, "labels"), self.between(1, min(classes, 100))


FUNCTIONS = {
    function: (method, dtypes)
    for functions, method, dtypes in (
        ("masked_fill", Draw.masked_fill, ANY),
        ("select", Draw.select, ANY),
        ("logit logit_grad", Draw.logit, FLOATS),
        ("shrink", Draw.shrink, FLOATS),
        ("one_hot", Draw.one_hot, NUMBERS),
        ("range", Draw.range, ("float32", "float64", "int32", "int64")),
        ("tile", Draw.tile, ANY),
        ("reverse", Draw.reverse, ANY),
        ("slice strided_slice strided_slice_v2 strided_slice_grad", Draw.slices, ANY),
        ("gather", Draw.gather, ANY),
        ("gather_d", Draw.gather_d, ANY),
        ("gather_nd", Draw.nd, ANY),
        ("scatter_nd scatter_nd_add", Draw.nd, WORDS),
        ("inplace_add inplace_sub", Draw.in_place, WORDS),
        ("inplace_update", Draw.in_place, ANY),
        ("unsorted_segment_sum unsorted_segment_prod", Draw.segments, WORDS),
        ("unsorted_segment_max unsorted_segment_min", Draw.segments, WORDS),
        ("cumsum cumprod", Draw.scan, NUMBERS),
        ("top_k", Draw.top_k, NUMBERS),
        ("in_top_k", Draw.in_top_k, NUMBERS),
    )
    for function in functions.split()
}


def function_of(number: int) -> str:
    """The functions take turns, so that a sweep covers them evenly."""
    return list(FUNCTIONS)[number % len(FUNCTIONS)]


def draw(seed: int, number: int, max_bytes: int) -> Problem:
    """A call whose largest array has at most about `max_bytes`. No other draw affects it."""
    function = function_of(number)
    method, dtypes = FUNCTIONS[function]
    choices = Draw(function, dtypes, f"{seed}/{number}", max_bytes)
    arguments = method(choices)
    data_seed = choices.random.getrandbits(32)
    return Problem(f"#{number}", function, arguments, choices.keywords, seed=data_seed)
