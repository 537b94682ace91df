"""Awkward items for random calls. Each function gives `count` of them.

Terms and factors are chosen so that every order of combining them is exact in float32. A sum or
a product then has one right answer, and needs no tolerance that could hide a lost item.
"""

import functools

import ml_dtypes
import numpy as np
import reference
from numpy import inf, nan
from reference import is_float, limits, quiet

NOT_FINITE = [nan, -nan, inf, -inf]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def among(rng, count, dtype, choices):
    return np.array(choices, dtype)[rng.integers(len(choices), size=count)]


def sprinkled(rng, items, special):
    """With none, a few or many of the items replaced by `special` ones."""
    count = pick(rng, 0, 0, 1, 3, len(items) // 20, len(items) // 3) if len(items) else 0
    items[rng.integers(len(items) or 1, size=count)] = among(rng, count, items.dtype, special)
    return items


@functools.cache
def extremes(dtype):
    low, high = limits(dtype)
    if not is_float(dtype):
        return [low, low + 1, high - 1, high, high // 2, high // 2 + 1, 0]
    info = ml_dtypes.finfo(dtype)
    tiny, normal = float(info.smallest_subnormal), float(info.smallest_normal)
    return [*NOT_FINITE, 0.0, -0.0, tiny, -tiny, normal, tiny - normal, low, high, 1.0]


def scales(dtype):
    """Powers of two by which whole numbers up to 256 become subnormal, and huge."""
    info = ml_dtypes.finfo(dtype)
    return float(info.smallest_subnormal), 2.0 ** max(7, info.maxexp - 28)


def bits(rng, count, dtype):
    """Any bit patterns, so NaNs with payloads too; or small numbers, which often tie."""
    if dtype.kind == "b":
        return rng.random(count) < pick(rng, 0.5, 0.5, 0.03, 0.97)
    if pick(rng, True, False):
        items = np.frombuffer(bytearray(rng.bytes(count * dtype.itemsize)), dtype)
    else:
        items = (rng.integers(-9, 10, count) / (4 if is_float(dtype) else 1)).astype(np.float32)
        items = (abs(items) if dtype.kind == "u" else items).astype(dtype)
    return sprinkled(rng, items, extremes(dtype))


def scores(rng, count, dtype):
    """Also in order, or crowded into neighbouring bit patterns."""
    items = bits(rng, count, dtype)
    words = items.view(f"u{dtype.itemsize}")
    if pick(rng, True, False, False):
        words[...] = words[:1] ^ (words & pick(rng, 0, 3, 255))
    if pick(rng, True, False, False):
        words[:: pick(rng, 1, -1)].sort()
    return items


def probabilities(rng, count, dtype):
    if pick(rng, True, False, False):
        return bits(rng, count, dtype)
    near = among(rng, count, np.float64, [0, 0.375, 0.5, 0.625, 1])
    items = near + rng.uniform(-1, 1, count) * 2.0 ** -rng.integers(2, pick(rng, 4, 55), count)
    return sprinkled(rng, items.astype(dtype), [*extremes(dtype), 0.125, 0.5, 0.875])


def terms(rng, dtype):
    """The function for one call's terms, which must all have the same scale."""
    if not is_float(dtype):
        return bits
    scale, most = pick(rng, 1 / 64, 1 / 64, *scales(dtype)), pick(rng, 256, 256, 256, 1, 0)

    def items(rng, count, dtype):
        signs = among(rng, count, np.float64, [scale, -scale])
        usual = (rng.integers(most + 1, size=count) * signs).astype(dtype)
        return sprinkled(rng, usual, pick(rng, NOT_FINITE, [inf], [0.0, -0.0]))

    return items


def signs(rng, count, dtype):
    if not is_float(dtype):  # a few even factors would make every product zero
        return sprinkled(rng, bits(rng, count, dtype) | 1, extremes(dtype))
    return sprinkled(rng, among(rng, count, dtype, [1, -1]), [*NOT_FINITE, 0.0, -0.0])


def factors(rng, count, dtype):
    if not is_float(dtype) or not count:
        return signs(rng, count, dtype)
    if pick(rng, True, False, False):
        items, others = among(rng, count, dtype, [1, -1]), [2, -3, scales(dtype)[0]]
    else:
        items, others = signs(rng, count, dtype), [2, -3, 0.5, -0.75]
    items[rng.integers(count, size=14)] = among(rng, 14, dtype, others)  # 3**14 has 23 bits
    return items


def fills(target):
    """The function for items of another dtype. Some are at the limits of `target`, or beyond."""

    @quiet
    def items(rng, count, dtype):
        if "b" in (dtype.kind, target.kind):
            return bits(rng, count, dtype)
        near = [n + step for n in limits(target) for step in (-1, -0.5, 0, 0.5, 1)]
        low, high = limits(dtype)
        held = [(float if is_float(dtype) else int)(n) for n in near if low <= n <= high]
        special = np.concatenate([np.array(held, dtype), np.array(extremes(dtype), dtype)])
        if pick(rng, True, True, False):
            special = [item for item in special if fits(item, target)]
        return sprinkled(rng, (127 * rng.random(count, np.float32)).astype(dtype), special)

    return items


def fits(value, dtype):
    try:
        reference.converted(value, dtype)
    except ValueError:
        return False
    return True


def indices(rng, count, dtype, low, high):
    """In [low, high) as far as the dtype reaches: spread out, sorted, or at both ends."""
    low = max(low, limits(dtype)[0])
    high = max(low + 1, min(high, limits(dtype)[1] + 1))
    items = rng.integers(low, high, count)
    if pick(rng, True, False, False):
        items = pick(rng, np.sort(items), np.where(items % 2, low, high - 1))
    return items.astype(dtype)


def bad_index(rng, dtype, bound):
    """Just out of range, or so far out that narrowing or scaling it would wrap back in."""
    low, high = limits(dtype)
    far = [sign * 2**power for sign in (1, -1) for power in (8, 16, 31, 32, 61, 62, 63)]
    return pick(rng, *(n for n in (*[bound, -bound - 1] * 3, low, high, *far) if low <= n <= high))
