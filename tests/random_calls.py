"""Random calls of each function, on small arrays with awkward layouts and values."""

import math
import random

import numpy as np
import random_values
import reference
from numpy import inf

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
NUMBERS = INTEGERS + FLOATS
ALL = ["bool", *NUMBERS]

TAPE_BYTES = 256
MOST_RANK, MOST_ITEMS = 8, 1200
# Empty, or either side of whole vectors and tiles.
LENGTHS = (1, 0, 2, 4, 5, 7, 8, 9, 15, 16, 17, 19, 31, 32, 33, 37, 63, 64, 65, 128, 129, 257)
HUGE = (2**31 - 1, 2**31, 2**32 + 1, 2**63 - 1, 2**63, 2**70)

# Each function's dtypes, and what draws its arguments.
CALLS = {}


class Draw:
    """Reads a call's shapes, layouts and attributes from a tape of bytes, or from a seed's.

    Zeros give the simplest call, so that Hypothesis can shrink the tape. The items also depend on
    `number`, so that many cases can share one call's kernels. With `may_fail` some cases hold a bad
    index or value. With `is_host` items may lie at any byte, and arrays may be read-only.
    """

    def __init__(self, tape, dtype, number=0, may_fail=False, is_host=False):
        self.tape = random.Random(tape).randbytes(TAPE_BYTES) if isinstance(tape, int) else tape
        self.used, self.dtype = 0, np.dtype(dtype)
        self.may_fail, self.is_host = may_fail, is_host
        self.rng = np.random.default_rng([number, self.between(0, 2**16 - 1)])
        self.shares = self.rarely()
        self.terms_of_one_scale = random_values.terms(self.rng, self.dtype)
        self.memory = None  # of the first data operand, if others may lie in it

    def between(self, low, high):
        start, self.used = self.used, self.used + 1 + (high - low > 255)
        return low + int.from_bytes(self.tape[start : self.used], "little") % (high - low + 1)

    def one_of(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def flag(self):
        return self.one_of(False, True)

    def rarely(self):
        return self.between(0, 4) == 4

    def varying(self, *choices):
        """A choice that needs no other kernel, so that each case makes its own."""
        return choices[self.rng.integers(len(choices))]

    def axis(self, rank):
        return self.between(0, rank - 1) - rank * self.flag()

    def order(self, rank):
        left = list(range(rank))
        return [left.pop(self.between(0, len(left) - 1)) for _ in range(rank)]

    def axes(self, rank):
        return [axis - rank * self.flag() for axis in self.order(rank)[: self.between(0, rank)]]

    def shape(self, least=0, most=MOST_RANK, items=MOST_ITEMS):
        rank = self.between(least, most if self.flag() else min(most, 3))
        sizes = [self.between(1, 3 if rank < 6 else 2) for _ in range(rank)]
        for _ in range(self.between(1, 2) if sizes else 0):
            axis, length = self.axis(rank), self.one_of(*LENGTHS)
            if math.prod(max(size, 1) for size in sizes) // max(sizes[axis], 1) * length <= items:
                sizes[axis] = length
        return tuple(sizes)

    def broadcastable(self, shape):
        if self.flag():
            return shape
        return tuple(self.one_of(size, size, 1) for size in shape[self.between(0, len(shape)) :])

    def strides(self, shape, distinct):
        """Row-major; or transposed, stepped and reversed, and maybe repeating or overlapping."""
        axes, steps, gaps = range(len(shape)), (1,), (0,)
        if self.flag():
            axes = self.order(len(shape)) if self.flag() else axes
            steps, gaps = self.one_of((1,), (1, 1, 2, 3), (1, -1), (1, 1, -1, 2, -2)), (0, 0, 0, 1)
            if not distinct and self.rarely():
                steps, gaps = (*steps, 0), (0, -1, -MOST_ITEMS)
        strides, reach = [0] * len(shape), 1
        for axis in reversed(axes):
            strides[axis] = reach * self.one_of(*steps)
            reach = abs(strides[axis] or reach) * max(1, shape[axis] + self.one_of(*gaps))
        return strides

    def array(self, shape, dtype, items, distinct=False, is_written=False):
        """A view of memory that `items(rng, count, dtype)` fills."""
        dtype, strides = np.dtype(dtype), self.strides(shape, distinct or is_written)
        count, first = extent(shape, strides)
        skipped = self.one_of(0, 0, 0, 1, 3)
        is_inside = self.memory is not None and dtype == self.dtype
        if is_inside and skipped + count <= len(self.memory):
            memory = self.memory
            if items in (random_values.bits, self.terms_of_one_scale):
                items = None  # what lies there will do
        else:
            is_shared = self.shares and self.memory is None and dtype == self.dtype
            total = skipped + count + MOST_ITEMS * is_shared
            odd = self.is_host and self.rarely()
            memory = np.zeros(total * dtype.itemsize + odd, np.uint8)[odd:].view(dtype)
            memory[...], items = items(self.rng, total, dtype), None
            self.memory = memory if is_shared else self.memory
        view = strided(memory, shape, strides, skipped + first)
        if items:
            view[...] = items(self.rng, view.size, dtype).reshape(shape)
        view.flags.writeable = distinct or is_written or not (self.is_host and self.rarely())
        return view

    def data(self, shape, items=random_values.bits, **options):
        """Items of the dtype under test."""
        return self.array(shape, self.dtype, items, **options)

    def terms(self, shape, **options):
        return self.data(shape, self.terms_of_one_scale, **options)

    def factors(self, shape):
        # A factor that repeats could take a product beyond what is exact.
        x = self.data(shape, random_values.signs)
        if x.flags.writeable and len(set(offsets(x))) == x.size:
            x[...] = random_values.factors(self.rng, x.size, x.dtype).reshape(shape)
        return x

    def mask(self, shape):
        return self.array(shape, "bool", random_values.bits)

    def index_dtype(self):
        own = [self.dtype.name] * 9 if self.shares and self.dtype.name in INTEGERS else []
        return np.dtype(self.one_of(*["int64"] * 9, *["int32"] * 3, *INTEGERS, *own))

    def integers(self, shape, low, high, any_is_valid=False):
        """Indices in [low, high), of any integer dtype. Now and then one is far outside."""

        def items(rng, count, dtype):
            return random_values.indices(rng, count, dtype, low, high)

        indices = self.array(shape, self.index_dtype(), items)
        return self.spoilt(indices, high) if self.may_fail or any_is_valid else indices

    def spoilt(self, indices, bound):
        if indices.size and self.rng.random() < 0.15:
            is_writable, indices.flags.writeable = indices.flags.writeable, True
            place = np.unravel_index(self.rng.integers(indices.size), indices.shape)
            indices[place] = random_values.bad_index(self.rng, indices.dtype, bound)
            indices.flags.writeable = is_writable
        return indices

    def picks(self, length, least, most):
        """The shape of indices into an axis. An empty axis admits none."""
        return self.shape(least, most, 130) if length or (self.may_fail and self.flag()) else (0,)

    def points(self, shape):
        bounds = shape[: self.between(1, len(shape))]
        count = self.picks(min(bounds), 0, 3)
        # Repeating one coordinate along the last axis could put it out of another's bounds.
        points = self.array((*count, len(bounds)), self.index_dtype(), random_values.bits, True)
        for k, n in enumerate(bounds):
            items = random_values.indices(self.rng, math.prod(count), points.dtype, -n, n)
            points[..., k] = items.reshape(count)
        return self.spoilt(points, self.varying(*bounds)) if self.may_fail else points

    def number(self):
        """A Python number that the dtype can hold."""
        return reference.wide(random_values.bits(self.rng, 1, self.dtype)).item()

    def bounds(self, count):
        """Begins, ends and strides, which often need clamping."""
        huge = self.one_of(50, 50, 50, *HUGE)
        begin = [self.one_of(0, 0, 0, 1, -1, -2, 5, -huge, huge) for _ in range(count)]
        strides = [self.one_of(1, 1, 1, 2, 3, -1, -1, -2, huge, -huge) for _ in range(count)]
        end = [self.one_of(*[300 * huge * stride] * 4, 2, -1) for stride in strides]
        return begin, end, strides

    def subscript(self, shape):
        """The lists and the five masks of a strided slice that NumPy accepts."""
        while True:
            count = self.between(0, len(shape) + 1)
            begin, end, strides = self.bounds(count)
            masks = [self.between(0, 2**count - 1) | self.rarely() << 70 for _ in range(2)]
            masks += [self.rarely() << self.between(0, count) for _ in range(3)]
            masks[3:] = (mask | self.rarely() << self.between(0, count) for mask in masks[3:])
            strides = [abs(step) if masks[4] >> i & 1 else step for i, step in enumerate(strides)]
            try:
                np.empty(shape)[reference.subscript(begin, end, strides, *masks)]
            except (IndexError, OverflowError):
                continue
            return begin, end, strides, *masks


def extent(shape, strides):
    """How many items a view's memory must hold, and which of them is its first."""
    reaches = [stride * max(n - 1, 0) for n, stride in zip(shape, strides, strict=True)]
    return 1 + sum(map(abs, reaches)), -sum(min(reach, 0) for reach in reaches)


def strided(memory, shape, strides, first):
    size = memory.itemsize
    steps = [stride * size for stride in strides]
    return np.ndarray(shape, memory.dtype, memory.view(np.uint8), first * size, steps)


def offsets(x):
    return np.tensordot(np.array(x.strides, int), np.indices(x.shape), 1).ravel().tolist()


def draws(dtypes, *functions):
    def register(arguments):
        CALLS.update(dict.fromkeys(functions, (dtypes, arguments)))
        return arguments

    return register


@draws(ALL, "masked_fill")
def filling(draw):
    x, mask, value = (draw.broadcastable(shape) for shape in [draw.shape()] * 3)
    x, mask = draw.data(x), draw.mask(mask)
    if draw.flag():
        bad = (2.0**64, -(2**63), 65520, -1, -0.5, 255.5, inf, math.nan) if draw.may_fail else ()
        return x, mask, draw.varying(draw.number(), draw.varying(0, 2.75, True, *bad))
    if draw.may_fail and draw.flag():
        return x, mask, draw.array(value, draw.one_of(*ALL), random_values.fills(draw.dtype))
    return x, mask, draw.data(value)


@draws(ALL, "select")
def selecting(draw):
    condition, x1, x2 = (draw.broadcastable(shape) for shape in [draw.shape()] * 3)
    return draw.mask(condition), draw.data(x1), draw.number() if draw.rarely() else draw.data(x2)


EPSILONS = (None, None, None, -1.0, 0.0, -0.0, 1e-6, 0.125, 0.5, 0.7, 1.5, 1e-45, 5e-324, inf)


@draws(FLOATS, "logit")
def logits(draw):
    return draw.data(draw.shape(), random_values.probabilities), draw.varying(*EPSILONS)


@draws(FLOATS, "logit_grad")
def logit_gradients(draw):
    shape = draw.shape()
    return draw.data(shape, random_values.probabilities), draw.data(shape), draw.varying(*EPSILONS)


@draws(FLOATS, "shrink")
def shrinking(draw):
    lambd = draw.varying(0.0, -0.0, 0.5, 1.0, 1.3, 1e-45, 5e-324, 1e300, inf, 2**63)
    bias = draw.varying(0.0, -0.0, 0.5, -2.1, 1e-45, -1e38, inf, -(2**63))
    return draw.data(draw.shape()), lambd, bias


@draws(NUMBERS, "cumsum")
def summing(draw):
    x = draw.terms(draw.shape(1))
    return x, draw.axis(x.ndim), draw.flag(), draw.flag()


@draws(NUMBERS, "cumprod")
def multiplying(draw):
    x = draw.factors(draw.shape(1))
    return x, draw.axis(x.ndim), draw.flag(), draw.flag()


@draws(ALL, "gather")
def gathering(draw):
    x = draw.data(draw.shape(1))
    axis = draw.axis(x.ndim)
    batch, length = draw.between(0, axis % x.ndim), x.shape[axis]
    picks = draw.picks(length, 0, 3)
    indices = draw.integers(x.shape[:batch] + picks, -length, length)
    return x, indices, axis, batch - indices.ndim if picks and draw.flag() else batch


@draws(ALL, "gather_nd")
def gathering_points(draw):
    x = draw.data(draw.shape(1))
    return x, draw.points(x.shape)


@draws(ALL, "gather_d")
def gathering_items(draw):
    x = draw.data(draw.shape(1))
    dim = draw.axis(x.ndim)
    shape = [draw.one_of(size, size, (size + 1) // 2) for size in x.shape]
    shape[dim] = draw.picks(x.shape[dim], 1, 1)[0]
    return x, dim, draw.integers(shape, -x.shape[dim], x.shape[dim])


@draws(NUMBERS, "scatter_nd_add")
def scattering_onto(draw):
    x = draw.terms(draw.shape(1))
    points = draw.points(x.shape)
    return x, points, draw.terms(points.shape[:-1] + x.shape[points.shape[-1] :])


@draws(NUMBERS, "scatter_nd")
def scattering(draw):
    x, points, updates = scattering_onto(draw)
    return points, updates, x.shape


@draws(ALL, "inplace_update")
def changing_rows(draw, items=Draw.data):
    x = items(draw, draw.shape(1), is_written=True)
    indices = draw.integers(draw.picks(len(x), 1, 1), -len(x), len(x))
    return x, indices, items(draw, indices.shape + x.shape[1:])


@draws(NUMBERS, "inplace_add", "inplace_sub")
def adding_rows(draw):
    return changing_rows(draw, Draw.terms)


@draws(NUMBERS, "unsorted_segment_max", "unsorted_segment_min")
def segmenting(draw, items=Draw.data):
    x, count = (
        items(draw, draw.shape()),
        draw.one_of(1, 2, 3, 6, 33, 200, 0 if draw.may_fail else 1),
    )
    return x, draw.integers(x.shape[: draw.between(0, x.ndim)], -2, count), count


@draws(NUMBERS, "unsorted_segment_sum")
def segmenting_terms(draw):
    return segmenting(draw, Draw.terms)


@draws(NUMBERS, "unsorted_segment_prod")
def segmenting_factors(draw):
    return segmenting(draw, Draw.factors)


@draws(NUMBERS, "top_k")
def ranking(draw):
    x = draw.data(draw.shape(1), random_values.scores)
    dim = draw.one_of(draw.axis(x.ndim), int(np.argmax(x.shape)))
    k = (1 + draw.between(0, x.shape[dim])) % (x.shape[dim] + 1)
    return x, k, draw.flag(), dim, draw.varying(True, False)


@draws(NUMBERS, "in_top_k")
def ranking_targets(draw):
    rows, classes = draw.one_of(1, 0, 9, 9, 33, 33), draw.one_of(*LENGTHS)
    scores = draw.data((rows, classes), random_values.scores)
    k = draw.varying(*[int(draw.rng.integers(classes + 2))] * 12, *HUGE)
    return scores, draw.integers((rows,), -1, classes + 1, any_is_valid=True), k


@draws(ALL, "one_hot")
def encoding(draw):
    depth = draw.one_of(*LENGTHS)
    indices = draw.integers(draw.shape(items=130), -2, depth + 2, any_is_valid=True)
    on, off = (draw.one_of(value, value[()]) for value in (draw.data(()), draw.data(())))
    return indices, depth, on, off, draw.axis(indices.ndim + 1)


@draws(NUMBERS, "range")
def counting(draw):
    if reference.is_float(draw.dtype):
        scale = draw.varying(1, 1, *random_values.scales(draw.dtype))
        start, limit = draw.rng.uniform(-90, 90, 2) * scale
        delta = draw.varying(0.7, 1.0, 2.5, 200) * scale
    else:
        low, high = reference.limits(draw.dtype)
        base = draw.varying(low, 0, high - 100)
        start, limit = (base + int(n) for n in draw.rng.integers(101, size=2))
        delta = draw.varying(1, 1, 2, 3, 7, high)
        if draw.rng.random() < 0.2:  # from end to end
            start, limit = draw.varying((low, high), (high, low))
            delta = high // draw.varying(1, 2, 50)
    if limit < start and draw.varying(True, True, False):
        return draw.dtype.type(start), draw.dtype.type(limit), -type(delta)(draw.dtype.type(delta))
    return draw.dtype.type(start), draw.dtype.type(limit), draw.dtype.type(delta)


@draws(ALL, "tile")
def tiling(draw):
    multiples = draw.shape(items=40)
    return draw.data(draw.shape(items=300)), list(multiples)


@draws(ALL, "reverse")
def reversing(draw):
    x = draw.data(draw.shape())
    return x, draw.axes(x.ndim)


@draws(ALL, "slice")
def slicing(draw):
    x = draw.data(draw.shape())
    offsets = [draw.between(0, size // 2) for size in x.shape]
    rests = [size - offset for size, offset in zip(x.shape, offsets, strict=True)]
    return x, offsets, [draw.one_of(-1, rest, (rest + 1) // 2) for rest in rests]


@draws(ALL, "strided_slice")
def subscripting(draw):
    x = draw.data(draw.shape())
    return x, *draw.subscript(x.shape)


@draws(ALL, "strided_slice_v2")
def subscripting_axes(draw):
    x, begin, end, strides, *masks = subscripting(draw)
    if draw.flag():
        return x, begin, end, None, strides, *masks
    axes = draw.axes(x.ndim)
    begin, end, strides = draw.bounds(len(axes))
    return x, begin, end, axes, draw.one_of(None, strides), *masks[:2]


@draws(ALL, "strided_slice_grad")
def unslicing(draw):
    shape = draw.shape()
    subscript = draw.subscript(shape)
    return draw.data(reference.strided_slice(np.empty(shape), *subscript).shape), shape, *subscript
