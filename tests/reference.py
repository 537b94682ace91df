"""The 29 functions in plain NumPy, for valid shapes and attributes.

An index out of range is an IndexError, and a fill value that does not fit is a ValueError.
Float arithmetic runs in float64 and rounds once. Nothing here changes its inputs: the inplace
functions return what `x` would hold afterwards.
"""

import builtins
import math

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

quiet = np.errstate(all="ignore")


def is_float(dtype):
    return np.dtype(dtype).kind == "f" or dtype == BFLOAT16


def limits(dtype):
    """The lowest and the highest finite value."""
    if is_float(dtype):
        highest = float(ml_dtypes.finfo(dtype).max)
        return -highest, highest
    return np.iinfo(dtype).min, np.iinfo(dtype).max


@quiet
def wide(x):
    """A row-major copy: floats as float64, and integers as they are, so that they wrap."""
    x = np.asarray(x)
    return x.astype(np.float64 if is_float(x.dtype) and x.itemsize < 8 else x.dtype, order="C")


@quiet
def precise(x):
    """Floats with digits to spare."""
    return x.astype(np.longdouble) if x.dtype == np.float64 else wide(x)


@quiet
def rounded(x, dtype):
    return np.asarray(x).astype(dtype)


def dtype_of(*values):
    for value in values:
        if isinstance(value, np.ndarray | np.generic):
            return value.dtype
    if any(isinstance(value, float) for value in values):
        return np.dtype("float32")
    return np.dtype("bool" if all(isinstance(value, bool) for value in values) else "int64")


@quiet
def scalar_for(x, value):
    """An attribute at the precision that arithmetic on `x` has."""
    return np.float64(value) if x.dtype == np.float64 else np.float32(value)


def positions(indices):
    """As int64. An unsigned index beyond that stays too large for any axis."""
    indices = np.asarray(indices)
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, np.uint64(2**63 - 1))
    return np.asarray(indices).astype(np.int64)


def within(indices, bounds):
    indices, bounds = positions(indices), np.array(bounds)
    if ((indices < -bounds) | (indices >= bounds)).any():
        raise IndexError
    return indices


@quiet
def converted(value, dtype):
    value = np.asarray(value)
    if value.dtype == dtype:
        return value
    if np.dtype(dtype).kind == "b":
        return np.asarray(wide(value) != 0)
    low, high = limits(dtype)
    for item in np.unique(wide(value)).tolist():  # Python compares integers and floats exactly
        if math.isfinite(item):
            fits = low <= (item if is_float(dtype) else int(item)) <= high
        else:
            fits = is_float(dtype)
        if not fits:
            raise ValueError
    return rounded(wide(value), dtype)


def masked_fill(x, mask, value):
    return np.where(mask, converted(value, x.dtype), x)


def select(condition, x1, x2):
    dtype = dtype_of(x1, x2)
    return np.where(condition, rounded(x1, dtype), rounded(x2, dtype))


@quiet
def exact_logit(x, eps=None):
    """This and the next two give the result before it is rounded, with digits to spare."""
    z = precise(x)
    if eps is not None and eps >= 0:
        eps = scalar_for(x, eps)
        z = np.where(z < eps, eps, np.where(z > 1 - eps, 1 - eps, z))
    return np.where(z < 0.25, np.log(z / (1 - z)), np.log1p((2 * z - 1) / (1 - z)))


@quiet
def exact_logit_grad(x, dy, eps=None):
    z = precise(x)
    eps, outside = (0, np.nan) if eps is None or eps < 0 else (scalar_for(x, eps), 0)
    return np.where((z < eps) | (z > 1 - eps), outside, wide(dy) / (z * (1 - z)))


@quiet
def exact_shrink(x, lambd=0.5, bias=0.0):
    z, lambd, bias = precise(x), scalar_for(x, lambd), scalar_for(x, bias)
    return np.select([z > lambd, z < -lambd, z != z], [z - bias, z + bias, z])


def rounding(exact):
    return lambda x, *args, **kwargs: rounded(exact(x, *args, **kwargs), x.dtype)


logit, logit_grad, shrink = map(rounding, (exact_logit, exact_logit_grad, exact_shrink))


@quiet
def scan(ufunc, x, axis, exclusive, reverse):
    step = -1 if reverse else 1
    items = np.moveaxis(wide(x), axis, 0)[::step]
    result = ufunc.accumulate(items, axis=0, dtype=items.dtype)
    if exclusive:
        result = np.concatenate([np.full_like(result[:1], ufunc.identity), result[:-1]])
    return rounded(np.moveaxis(result[::step], 0, axis), x.dtype)


def cumsum(x, axis=0, exclusive=False, reverse=False):
    return scan(np.add, x, axis, exclusive, reverse)


def cumprod(x, axis=0, exclusive=False, reverse=False):
    return scan(np.multiply, x, axis, exclusive, reverse)


def gather(x, indices, axis=0, batch_dims=0):
    indices, axis = within(indices, x.shape[axis]), axis % x.ndim
    batch = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    out = np.empty(x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :], x.dtype)
    if out.size:
        for at in np.ndindex(x.shape[:batch]):
            out[at] = np.take(x[at], indices[at], axis - batch)
    return out


def gather_nd(x, indices):
    indices = within(indices, x.shape[: np.shape(indices)[-1]])
    return np.array(x[tuple(np.moveaxis(indices, -1, 0))])


def gather_d(x, dim, index):
    index = within(index, x.shape[dim])
    coordinates = list(np.indices(index.shape, sparse=True))
    coordinates[dim] = index
    return x[tuple(coordinates)]


@quiet
def combine(ufunc, out, rows, values, rank=1):
    """Fold `values` into `out`, whose first `rank` axes `rows` counts through."""
    inner = math.prod(out.shape[rank:])
    places = rows.reshape(-1, 1) * inner + np.arange(inner)
    ufunc.at(out.reshape(-1), places.ravel(), values.ravel())  # several times faster when flat
    return out


def scatter_nd_add(x, indices, updates):
    indices = within(indices, x.shape[: np.shape(indices)[-1]])
    rows = np.zeros(indices.shape[:-1], np.int64)
    for size, coordinate in zip(x.shape, np.moveaxis(indices, -1, 0), strict=False):
        rows = rows * size + np.where(coordinate < 0, coordinate + size, coordinate)
    updates = wide(np.asarray(updates, x.dtype))
    return rounded(combine(np.add, wide(x), rows, updates, indices.shape[-1]), x.dtype)


def scatter_nd(indices, updates, shape):
    return scatter_nd_add(np.zeros(shape, updates.dtype), indices, updates)


def inplace_add(x, indices, v):
    return scatter_nd_add(x, positions(indices)[:, None], v)


def inplace_sub(x, indices, v):
    return inplace_add(x, indices, -np.asarray(v, x.dtype))


def inplace_update(x, indices, v):
    last = np.full(len(x), -1)
    np.maximum.at(last, within(indices, len(x)), np.arange(len(indices)))
    out = x.copy()
    out[last >= 0] = np.asarray(v, x.dtype)[last[last >= 0]]
    return out


def segments(ufunc, start, empty, x, segment_ids, num_segments):
    ids = positions(segment_ids)
    if (ids >= num_segments).any():
        raise IndexError
    items = wide(x)
    out = np.full((num_segments, *x.shape[ids.ndim :]), empty, items.dtype)
    out[ids[ids >= 0]] = start
    return rounded(combine(ufunc, out, ids[ids >= 0], items[ids >= 0]), x.dtype)


def unsorted_segment_sum(x, segment_ids, num_segments):
    return segments(np.add, 0, 0, x, segment_ids, num_segments)


def unsorted_segment_prod(x, segment_ids, num_segments):
    return segments(np.multiply, 1, 1, x, segment_ids, num_segments)


def unsorted_segment_max(x, segment_ids, num_segments):
    lowest = limits(x.dtype)[0]
    start = -np.inf if is_float(x.dtype) else lowest
    return segments(np.maximum, start, lowest, x, segment_ids, num_segments)


def unsorted_segment_min(x, segment_ids, num_segments):
    highest = limits(x.dtype)[1]
    start = np.inf if is_float(x.dtype) else highest
    return segments(np.minimum, start, highest, x, segment_ids, num_segments)


def top_k(x, k, sorted=True, dim=-1, largest=True):
    # NumPy sorts NaN last and calls the two zeros equal, which is the order we want.
    keys = np.moveaxis(wide(x), dim, -1)
    if largest:
        order = keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(keys, kind="stable")
    indices = np.moveaxis(order[..., :k], -1, dim).astype(np.int64)
    return np.take_along_axis(x, indices, dim), indices


def in_top_k(predictions, targets, k):
    scores, targets = wide(predictions), positions(targets)
    rows = np.flatnonzero((targets >= 0) & (targets < scores.shape[1]))
    own = scores[rows, targets[rows]]
    above = (scores[rows] > own[:, None]) | np.isnan(scores[rows])
    out = np.zeros(len(scores), bool)
    out[rows] = np.isfinite(own) & (above.sum(axis=1) < min(k, scores.shape[1]))
    return out


def one_hot(indices, depth, on_value=1.0, off_value=0.0, axis=-1, *, dtype=None):
    dtype = dtype_of(on_value, off_value) if dtype is None else dtype
    hot = np.moveaxis(positions(indices)[..., None] == np.arange(depth), -1, axis)
    return np.where(hot, rounded(on_value, dtype), rounded(off_value, dtype))


def range(start, limit, delta=1, *, dtype=None, device=None):
    dtype = dtype_of(start, limit, delta) if dtype is None else dtype
    start, limit, delta = numbers = [wide(value).item() for value in (start, limit, delta)]
    if any(isinstance(number, float) for number in numbers):
        count = math.ceil(max((limit - start) / delta, 0))
        return rounded(start + np.arange(count, dtype=np.float64) * delta, dtype)
    return np.array(builtins.range(start, limit, delta), dtype)


def tile(x, multiples):
    return np.tile(x, multiples)


def reverse(x, axis):
    return np.array(np.flip(x, axis if np.ndim(axis) == 0 else tuple(axis)))


def slice(x, offsets, size):
    ends = [None if n == -1 else offset + n for offset, n in zip(offsets, size, strict=True)]
    return np.array(x[tuple(map(builtins.slice, offsets, ends))])


def subscript(
    begin,
    end,
    strides,
    begin_mask=0,
    end_mask=0,
    ellipsis_mask=0,
    new_axis_mask=0,
    shrink_axis_mask=0,
):
    entries = []
    for i, (first, last, stride) in enumerate(zip(begin, end, strides, strict=True)):
        if ellipsis_mask >> i & 1:
            entries.append(...)
        elif new_axis_mask >> i & 1:
            entries.append(None)
        elif shrink_axis_mask >> i & 1:
            entries.append(first)
        else:
            first = None if begin_mask >> i & 1 else first
            last = None if end_mask >> i & 1 else last
            entries.append(builtins.slice(first, last, stride))
    return tuple(entries)


def strided_slice(x, begin, end, strides, *masks, **named_masks):
    return np.array(x[subscript(begin, end, strides, *masks, **named_masks)])


def strided_slice_v2(x, begin, end, axes=None, strides=None, *masks, **named_masks):
    strides = [1] * len(begin) if strides is None else strides
    if axes is not None:
        entries = [(0, 2**62, 1)] * x.ndim
        for axis, *entry in zip(axes, begin, end, strides, strict=True):
            entries[axis] = entry
        begin, end, strides = ([entry[part] for entry in entries] for part in (0, 1, 2))
    return strided_slice(x, begin, end, strides, *masks, **named_masks)


def strided_slice_grad(dy, shape, begin, end, strides, *masks, **named_masks):
    out = np.zeros(shape, dy.dtype)
    out[subscript(begin, end, strides, *masks, **named_masks)] = dy
    return out
