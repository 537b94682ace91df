"""Random valid calls of each function, on small arrays with awkward layouts and values."""

import math

import numpy as np
import reference
from numpy import inf, nan

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
NUMBERS = INTEGERS + FLOATS
ALL = ["bool", *NUMBERS]

# Each function's dtypes, and what draws its arguments.
CALLS = {}


class Draw:
    def __init__(self, seed, dtype):
        self.rng, self.dtype = np.random.default_rng(seed), np.dtype(dtype)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def one_of(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def flag(self):
        return self.one_of(False, True)

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.between(0, rank)]
        return [int(axis) - rank * self.flag() for axis in chosen]

    def shape(self, least=0, most=5):
        sizes = [self.between(1, 3) for _ in range(self.between(least, most))]
        if sizes:
            # One axis may be empty, or long enough for whole vectors and a tail.
            odd = self.one_of(0, 1, 2, 4, 5, 7, 8, 16, 19, 37)
            sizes[self.axis(len(sizes))] = odd if math.prod(sizes) * odd < 400 else 4
        return tuple(sizes)

    def broadcastable(self, shape):
        kept = shape[self.one_of(0, self.between(0, len(shape))) :]
        return tuple(self.one_of(size, size, 1) for size in kept)

    def laid_out(self, items, distinct=False):
        """`items` as they are, or transposed, stepped, reversed, offset and repeated at random."""
        if not items.ndim or self.one_of(True, False, False):
            return items
        order = self.rng.permutation(items.ndim) if self.flag() else np.arange(items.ndim)
        steps = [self.one_of(1, 1, 1, -1, 2, -2) for _ in order]
        sizes = [items.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
        offset = self.one_of(0, 0, 1, 3)
        memory = np.zeros(offset + math.prod(sizes), items.dtype)[offset:].reshape(sizes)
        view = memory[tuple(slice(None, None, step) for step in steps)].transpose(order.argsort())
        view[...] = items
        if distinct or self.one_of(True, True, True, False):
            return view
        first = view[tuple(slice(self.one_of(1, None)) for _ in order)]
        return np.broadcast_to(first, view.shape)

    def data(self, shape, floats=None, distinct=False):
        """Items of the dtype under test, some of them special."""
        if self.dtype.kind == "b":
            return self.laid_out(np.asarray(self.rng.random(shape) < 0.5), distinct)
        if reference.is_float(self.dtype):
            # Sums of these are exact in float32, so cancellation cannot blur a comparison.
            usual = np.arange(-256, 257) / 64 if floats is None else floats
            special = [nan, -nan, inf, -inf, 0.0, -0.0, 1.0]
        else:
            low, high = reference.limits(self.dtype)
            usual, special = range(max(low, -9), 10), [low, low + 1, high - 1, high]
        usual, special = (self.rng.choice(np.array(x, self.dtype), shape) for x in (usual, special))
        rare = self.rng.random(shape) < self.one_of(0, 0.05, 0.3)
        return self.laid_out(np.where(rare, special, usual), distinct)

    def factors(self, shape):
        return self.data(shape, [0.5, 0.75, 1.25, 2, -0.5, -0.75, -1.25, -2])

    def probabilities(self, shape):
        return self.data(shape, np.append(self.rng.uniform(-0.1, 1.1, 50), [0.125, 0.5, 0.875]))

    def mask(self, shape):
        return self.laid_out(np.asarray(self.rng.random(shape) < 0.5))

    def integers(self, shape, low, high):
        """Indices in [low, high), of any integer dtype."""
        dtype = np.dtype(self.one_of(*INTEGERS, "int32", "int64", "int64"))
        if not math.prod(shape):
            return np.zeros(shape, dtype)
        low = 0 if dtype.kind == "u" else low
        return self.laid_out(np.asarray(self.rng.integers(low, high, shape), dtype))

    def indices(self, length, least=0, most=2):
        """Indices into an axis. An empty axis admits none."""
        return self.integers(self.shape(least, most) if length else (0,), -length, length)

    def points(self, shape):
        bounds = np.array(shape[: self.between(1, len(shape))])
        count = self.shape(0, 2) if bounds.all() else (0,)
        items = self.rng.integers(-bounds, np.maximum(bounds, 1), (*count, len(bounds)))
        # Repeating one coordinate along the last axis could put it out of another's bounds.
        return self.laid_out(items.astype(self.one_of("int8", "int32", "int64")), distinct=True)

    def bounds(self, count):
        """Begins, ends and strides, which often need clamping."""
        begin = [self.one_of(0, 0, 1, -1, -2, 5, -50) for _ in range(count)]
        strides = [self.one_of(1, 1, 2, 3, -1, -2) for _ in range(count)]
        end = [self.one_of(50 * stride, 50 * stride, 2, -1) for stride in strides]
        return begin, end, strides

    def subscript(self, shape):
        """The lists and the five masks of a strided slice that NumPy accepts."""
        while True:
            count = self.between(0, len(shape) + 2)
            begin, end, strides = self.bounds(count)
            masks = [self.between(0, 2**count - 1) for _ in range(2)]
            masks += [sum(1 << i for i in range(count) if self.rng.random() < 0.2) for _ in "ens"]
            strides = [abs(step) if masks[4] >> i & 1 else step for i, step in enumerate(strides)]
            try:
                np.empty(shape)[reference.subscript(begin, end, strides, *masks)]
            except IndexError:
                continue
            return begin, end, strides, *masks


def draws(dtypes, *functions):
    def register(arguments):
        CALLS.update(dict.fromkeys(functions, (dtypes, arguments)))
        return arguments

    return register


@draws(ALL, "masked_fill")
def filling(draw):
    x, mask, value = (draw.broadcastable(shape) for shape in [draw.shape()] * 3)
    return draw.data(x), draw.mask(mask), draw.one_of(draw.data(value), draw.one_of(0, 2.75, True))


@draws(ALL, "select")
def selecting(draw):
    condition, x1, x2 = (draw.broadcastable(shape) for shape in [draw.shape()] * 3)
    return draw.mask(condition), draw.data(x1), draw.one_of(draw.data(x2), draw.data(x2), 1)


EPSILONS = (None, -1.0, 0.0, 1e-6, 0.125, 0.7, 1.5)


@draws(FLOATS, "logit")
def logits(draw):
    return draw.probabilities(draw.shape()), draw.one_of(*EPSILONS)


@draws(FLOATS, "logit_grad")
def logit_gradients(draw):
    shape = draw.shape()
    return draw.probabilities(shape), draw.data(shape), draw.one_of(*EPSILONS)


@draws(FLOATS, "shrink")
def shrinking(draw):
    return draw.data(draw.shape()), draw.one_of(0.0, 0.5, 1.0, 1.3), draw.one_of(0.0, 0.5, -2.1)


@draws(NUMBERS, "cumsum")
def summing(draw):
    x = draw.data(draw.shape(1))
    return x, draw.axis(x.ndim), draw.flag(), draw.flag()


@draws(NUMBERS, "cumprod")
def multiplying(draw):
    x = draw.factors(draw.shape(1))
    return x, draw.axis(x.ndim), draw.flag(), draw.flag()


@draws(ALL, "gather")
def gathering(draw):
    x = draw.data(draw.shape(1, 4))
    axis = draw.axis(x.ndim)
    batch, length = draw.between(0, axis % x.ndim), x.shape[axis]
    picks = draw.shape(0, 2) if length else (0,)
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
    shape[dim] = draw.between(1, 9) if x.shape[dim] else 0
    return x, dim, draw.integers(shape, -x.shape[dim], x.shape[dim])


@draws(NUMBERS, "scatter_nd_add")
def scattering_onto(draw):
    x = draw.data(draw.shape(1))
    points = draw.points(x.shape)
    return x, points, draw.data(points.shape[:-1] + x.shape[points.shape[-1] :])


@draws(NUMBERS, "scatter_nd")
def scattering(draw):
    x, points, updates = scattering_onto(draw)
    return points, updates, x.shape


@draws(ALL, "inplace_update")
@draws(NUMBERS, "inplace_add", "inplace_sub")
def changing_rows(draw):
    x = draw.data(draw.shape(1), distinct=True)
    indices = draw.indices(len(x), 1, 1)
    return x, indices, draw.data(indices.shape + x.shape[1:])


@draws(NUMBERS, "unsorted_segment_sum", "unsorted_segment_max", "unsorted_segment_min")
def segmenting(draw, items=Draw.data):
    x, count = items(draw, draw.shape()), draw.between(1, 6)
    return x, draw.integers(x.shape[: draw.between(0, x.ndim)], -2, count), count


@draws(NUMBERS, "unsorted_segment_prod")
def segmenting_factors(draw):
    return segmenting(draw, Draw.factors)


@draws(NUMBERS, "top_k")
def ranking(draw):
    x = draw.data(draw.shape(1), np.arange(-8, 8) / 4)
    dim = draw.one_of(draw.axis(x.ndim), int(np.argmax(x.shape)))
    return x, draw.between(min(1, x.shape[dim]), x.shape[dim]), draw.flag(), dim, draw.flag()


@draws(NUMBERS, "in_top_k")
def ranking_targets(draw):
    rows, classes = draw.one_of(0, 1, 9, 9, 33, 33), draw.one_of(0, 1, 3, 8, 19, 37)
    scores = draw.data((rows, classes), np.arange(-8, 8) / 4)
    return scores, draw.integers((rows,), -1, classes + 1), draw.between(0, classes + 1)


@draws(ALL, "one_hot")
def encoding(draw):
    depth = draw.one_of(0, 1, 3, 8, 19)
    indices = draw.integers(draw.shape(0, 4), -2, depth + 2)
    on, off = (draw.one_of(value, value[()]) for value in (draw.data(()), draw.data(())))
    return indices, depth, on, off, draw.axis(indices.ndim + 1)


@draws(NUMBERS, "range")
def counting(draw):
    if reference.is_float(draw.dtype):
        start, limit, delta = *draw.rng.uniform(-9, 9, 2), draw.one_of(0.1, 1.0, 2.5)
    else:
        low, high = reference.limits(draw.dtype)
        base = draw.one_of(low, 0, high - 100)
        start, limit = (base + draw.between(0, 100) for _ in range(2))
        delta = draw.between(1, 7)
    if limit < start and draw.one_of(True, True, False):
        return draw.dtype.type(start), draw.dtype.type(limit), -delta
    return draw.dtype.type(start), draw.dtype.type(limit), draw.dtype.type(delta)


@draws(ALL, "tile")
def tiling(draw):
    multiples = [draw.one_of(0, *[1, 2, 3] * 4) for _ in range(draw.between(0, 4))]
    return draw.data(draw.shape()), multiples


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
