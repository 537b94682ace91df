"""Calls whose sizes reach each kernel variant and its tails.

Tiling follows the number of cores, so each call is a function of `cores`: the same variant then
runs on a real GPU and, at a fraction of the size, on the two multiprocessors of the interpreter.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view as windows
from reference import BFLOAT16

F16, F32, F64 = np.float16, np.float32, np.float64
random = np.random.default_rng


def normal(*shape, dtype=F32):
    return random(shape).standard_normal(shape).astype(dtype)


def uniform(*shape, low=0.0, high=1.0, dtype=F32):
    return random(shape).uniform(low, high, shape).astype(dtype)


def integers(*shape, high, low=0, dtype=np.int64):
    return random((1, *shape)).integers(low, high, shape).astype(dtype)


def counts(*shape, dtype=F32):
    """Small whole numbers, whose sums are exact in any order."""
    return integers(*shape, low=-3, high=4, dtype=dtype)


def factors(*shape, dtype=F32):
    """Mostly signs, and few enough powers of two that any order of multiplying is exact."""
    powers = np.where(uniform(*shape) < 0.01, integers(*shape, low=-1, high=2), 0)
    return (np.where(normal(*shape) < 0, -1.0, 1.0) * 2.0**powers).astype(dtype)


def near_one(rows, columns):
    """Factors followed by their reciprocals, so that products keep rounding about 1."""
    factors = uniform(rows // 2, 1, columns, low=0.5, high=2)
    return np.concatenate([factors, 1 / factors], 1).reshape(rows, columns)


def mask(*shape):
    return normal(*shape) > 0


def skewed(count, places):
    return (places ** uniform(count, dtype=F64)).astype(np.int64) - 1


def nearly_ascending(count, places):
    """In runs of about 7, but for one long run and one stray place."""
    ids = np.sort(integers(count, high=count // 7)) * (places // count)
    ids[count // 3 : count // 3 + 99], ids[count // 2 + 1] = ids[count // 3], ids[5]
    return ids


def special(x):
    """With NaNs of both signs, infinities and signed zeros sprinkled in."""
    values = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], x.dtype)
    x.flat[integers(24, high=x.size)] = np.tile(values, 4)
    return x


# fmt: off
CALLS = {
    "map flat with a tail": lambda c: ("masked_fill", normal(c * 2500 + 3), mask(c * 2500 + 3), 2.5),
    "map broadcast rows": lambda c: ("masked_fill", normal(c, 5, 264, dtype=BFLOAT16), mask(5, 264), -np.inf),
    "map broadcast odd rows": lambda c: ("select", mask(c * 9, 1), normal(c * 9, 131, dtype=F64), normal(131, dtype=F64)),
    "map transposed": lambda c: ("select", mask(c * 40, 70), normal(c * 40, 70), normal(70, c * 40).T),
    "map converted fill": lambda c: ("masked_fill", counts(c * 999, dtype=np.int8), mask(c * 999), uniform(c * 999, high=127)),
    "map logit": lambda c: ("logit", special(uniform(c * 2001)), 1e-3),
    "map logit double": lambda c: ("logit", special(uniform(c * 1001, dtype=F64))),
    "map logit_grad": lambda c: ("logit_grad", uniform(c * 2001, dtype=BFLOAT16), normal(c * 2001, dtype=BFLOAT16)),
    "map shrink": lambda c: ("shrink", special(normal(c * 2001, dtype=F16)), 0.5, 0.25),
    "map one_hot": lambda c: ("one_hot", integers(c * 11, low=-2, high=102), 100),
    "map one_hot deep": lambda c: ("one_hot", integers(c * 50, low=-2, high=417), 415, np.uint8(1), np.uint8(0)),
    "map one_hot leading": lambda c: ("one_hot", integers(c * 301, high=3, dtype=np.uint8), 3, 1, 0, 0),
    "map range": lambda c: ("range", 0.5, c * 300.0, 0.25),
    "copy tile large": lambda c: ("tile", normal(515, 512), [3, 1]),
    "copy tile": lambda c: ("tile", normal(c * 3, 64), [3, 2]),
    "copy transposed": lambda c: ("tile", normal(3, 70, c * 37, dtype=F16).swapaxes(1, 2), [1, 1, 2]),
    "copy transposed pairs": lambda c: ("tile", integers(2, c * 50 + 1, 46, high=256, dtype=np.uint8).T, [1]),
    "copy long rows": lambda c: ("reverse", normal(c, 4100), 0),
    "copy short rows": lambda c: ("slice", normal(c * 9, 15, dtype=F16), [1, 3], [-1, 11]),
    "copy unaligned": lambda c: ("slice", normal(c * 9, 256, dtype=F16), [1, 3], [-1, 248]),
    "copy every other": lambda c: ("strided_slice", normal(c * 9, 264), [0, 1], [c * 9, 264], [1, 2]),
    "copy reversed": lambda c: ("reverse", normal(c * 9, 264), 1),
    "copy pixels": lambda c: ("reverse", integers(c * 3, 208, 3, high=256, dtype=np.uint8), 1),
    "copy channels": lambda c: ("reverse", integers(c * 3, 203, 3, high=256, dtype=np.uint8), 2),
    "spread every other": lambda c: ("strided_slice_grad", normal(c * 3, 1100), [c * 3, 2200], [0, 1], [c * 3, 2200], [1, 2]),
    "spread whole vectors": lambda c: ("strided_slice_grad", normal(c, 20, 30, dtype=F16), [c + 2, 61, 72], [1, 59, 2], [-1, 0, 62], [1, -3, 2]),
    "spread far apart": lambda c: ("strided_slice_grad", integers(c + 1, high=256, dtype=np.uint8), [c * 9000 + 7], [5], [c * 9000 + 6], [9000]),
    "spread block": lambda c: ("strided_slice_grad", normal(c, 20, 70, dtype=F16), [c + 2, 61, 75], [1, 59, 2], [-1, 0, 72], [1, -3, 1]),
    "gather rows": lambda c: ("gather", normal(c * 600, 128), integers(c * 21, low=-50, high=50)),
    "gather narrow rows": lambda c: ("gather", normal(c * 400, 3), integers(c * 700, high=c * 400, dtype=np.int32)),
    "gather from a small vector": lambda c: ("gather", normal(999), integers(c * 8200, high=999)),
    "gather from a larger vector": lambda c: ("gather", normal(30_000), integers(c * 8200, high=30_000)),
    "gather odd rows": lambda c: ("gather", normal(c * 40, 70, dtype=F16), integers(c * 21, high=50)),
    "gather long rows": lambda c: ("gather", normal(5, 4200), integers(c, high=5)),
    "gather in strips": lambda c: ("gather", normal(4200, 1024), integers(2201, low=-4200, high=4200)),
    "gather in ranges": lambda c: ("gather", normal(c * 1200, 64), integers(c * 2400 + 1, low=-c * 1200, high=c * 1200)),
    "gather points in ranges": lambda c: ("gather_nd", normal(c * 6, 101, 264, dtype=F16)[..., :256], np.stack([skewed(c * 1300, c * 6), integers(c * 1300, low=-101, high=101)], 1).astype(np.int32)),
    "gather strided rows": lambda c: ("gather", normal(40, 50).T, integers(c * 9, high=50)),
    "gather reread strided rows": lambda c: ("gather", normal(3, 5, 40)[..., ::2], integers(4400, low=-5, high=5), 1),
    "gather columns": lambda c: ("gather", normal(c * 2, 1000), integers(1100, low=-1000, high=1000), 1),
    "gather items": lambda c: ("gather_d", normal(c * 2, 4100, dtype=F16), 1, integers(c * 2, 4200, high=4100)),
    "gather points": lambda c: ("gather_nd", normal(9, 11, 64), integers(c * 19, 2, low=-9, high=9)),
    "scan short rows": lambda c: ("cumsum", counts(c * 300, 16), 1),
    "scan odd rows": lambda c: ("cumsum", counts(c * 30, 191, dtype=np.int8), 1, True),
    "scan long rows": lambda c: ("cumsum", counts(c * 4, 9000, dtype=BFLOAT16), 1),
    "scan reversed rows": lambda c: ("cumsum", counts(c, 9000), 1, True, True),
    "scan ragged rows": lambda c: ("cumsum", counts(c + 7, 1021, dtype=F16), 1),
    "scan long ragged rows": lambda c: ("cumsum", counts(c + 3, 16_383), 1, True),
    "scan transposed": lambda c: ("cumsum", counts(c * 20, 3, 50).transpose(2, 0, 1), 0),
    "scan vector": lambda c: ("cumsum", counts(c * 75_000 + 1)),
    "scan narrow vector": lambda c: ("cumsum", counts(c * 131_200, dtype=np.int16), 0, True),
    "scan double vector": lambda c: ("cumsum", counts(2, c * 10_001, dtype=F64), 1, False, True),
    "scan columns": lambda c: ("cumsum", counts(300, c * 64 + 4)),
    "scan wide columns": lambda c: ("cumsum", counts(c, 5, 2100, dtype=np.int64), 1, True, True),
    "scan tall columns": lambda c: ("cumsum", counts(c * 2500, 16, dtype=np.int32)),
    "scan tall odd columns": lambda c: ("cumsum", counts(c * 9000, 3, dtype=F64), 0, True),
    "scan product rows": lambda c: ("cumprod", uniform(c * 30, 192, low=0.9, high=1.1), 1, True),
    "scan product wild rows": lambda c: ("cumprod", np.tile(F32([2.0**-120, 2.0**100, 2.0**100, 2.0**-80]), (c * 3, 40)), 1),
    "scan product vector": lambda c: ("cumprod", factors(c * 6000)),
    "scan product mild and wild": lambda c: ("cumprod", np.repeat(np.tile(F32([2.0**-120, 1, *[-(2.0**24), 1] * 10, 2.0**-120, 1]), c // 2), np.tile([1, 4200], 6 * c))),
    "scan product near powers of two": lambda c: ("cumprod", near_one(180, c * 64)),
    "scan product extremes": lambda c: ("cumprod", np.tile([5e-324, 2.0**1000, -(2.0**1000), 2.0**-926], c * 900)),
    "scan product columns": lambda c: ("cumprod", factors(700, c * 20, dtype=F64), 0, False, True),
    "scan strips in turns": lambda c: ("cumsum", counts(4000, c * 31 - 4, dtype=F16), 0, True),
    "scan one strip in turns": lambda c: ("cumsum", counts(c * 4001, 33, dtype=F16), 0, True),
    "scan product in turns": lambda c: ("cumprod", (2.0 ** np.tile(np.repeat([[1], [0], [-1], [0]], 90, 0), (c * 3, 60)) * np.sign(normal(c * 1080, 60))).astype(BFLOAT16), 0, False, True),
    "scatter tiny": lambda c: ("unsorted_segment_sum", counts(256, 16), integers(256, low=-2, high=32), 34),
    "scatter tiny sparse": lambda c: ("inplace_sub", counts(5000, 70, dtype=F16), integers(20, low=-9, high=9), counts(20, 70, dtype=F16)),
    "scatter small wide": lambda c: ("inplace_add", counts(900, 300), skewed(c * 3 + 30, 900), counts(c * 3 + 30, 300)),
    "scatter small narrow": lambda c: ("unsorted_segment_max", counts(3000, dtype=np.int8), skewed(3000, 20), 25),
    "scatter few of many": lambda c: ("inplace_add", counts(c * 900), integers(c * 90, high=c * 900), counts(c * 90)),
    "scatter overlapping updates": lambda c: ("inplace_add", counts(3, 2, 4), integers(2, high=3), windows(counts(2, 6), 4, 1).swapaxes(0, 1)[:2]),
    "scatter medium": lambda c: ("scatter_nd", skewed(8200, 70_000)[:, None], counts(8200), [70_000]),
    "scatter ranges": lambda c: ("scatter_nd_add", counts(c * 200, 2), skewed(8001, c * 200)[:, None], counts(8001, 2)),
    "scatter ranges double": lambda c: ("unsorted_segment_min", special(normal(9001, dtype=F64)), integers(9001, low=-9, high=c * 250), c * 250),
    "scatter integers": lambda c: ("inplace_sub", counts(c * 9000, dtype=np.int64), skewed(c * 4200, 50) * (c * 99), counts(c * 4200, dtype=np.int64)),
    "scatter integer rows": lambda c: ("scatter_nd", integers(c * 1500, 1, high=c * 900), counts(c * 1500, 5, dtype=np.int32), [c * 900, 5]),
    "scatter tiny update": lambda c: ("inplace_update", normal(50, 5), integers(20, high=9), normal(20, 5)),
    "scatter few places": lambda c: ("unsorted_segment_sum", counts(c * 9001), integers(c * 9001, low=-9, high=256), 256),
    "scatter tables": lambda c: ("unsorted_segment_sum", counts(c * 2000 + 66_000), integers(c * 2000 + 66_000, low=-9, high=256), 256),
    "scatter tables in ranges": lambda c: ("scatter_nd_add", counts(1100, 3, dtype=F16), skewed(c * 900 + 22_000, 1100)[:, None], counts(c * 900 + 22_000, 3, dtype=F16)),
    "scatter few places max": lambda c: ("unsorted_segment_max", special(normal(c * 4500, 3, dtype=F16)), skewed(c * 4500, 200), 300),
    "scatter few places add": lambda c: ("scatter_nd_add", counts(9, 9, dtype=np.int64), integers(c * 4500, 2, high=8), counts(c * 4500, dtype=np.int64)),
    "scatter segments": lambda c: ("unsorted_segment_sum", counts(c * 4200, 64), integers(c * 4200, low=-5, high=c * 700), c * 700),
    "scatter few points": lambda c: ("unsorted_segment_prod", factors(c * 39, 40), integers(c * 39, low=-3, high=c * 4), c * 4),
    "scatter segments product": lambda c: ("unsorted_segment_prod", factors(c * 4200, 64), integers(c * 4200, high=c * 700), c * 700),
    "scatter odd rows": lambda c: ("unsorted_segment_sum", counts(c * 4200, 42, dtype=F16), skewed(c * 4200, 3000), 3000),
    "scatter skewed": lambda c: ("unsorted_segment_sum", counts(c * 4100, 128, dtype=BFLOAT16), skewed(c * 4100, 3000), 3000),
    "scatter sorted": lambda c: ("unsorted_segment_min", special(normal(c * 4200, 20)), np.sort(skewed(c * 4200, 999)), 999),
    "scatter sorted widely": lambda c: ("unsorted_segment_prod", factors(c * 4200), np.sort(skewed(c * 4200, 99_999)), 99_999),
    "scatter sorted sparsely": lambda c: ("unsorted_segment_prod", factors(c * 4200), np.sort(skewed(c * 4200, 1_100_000)), 1_100_000),
    "scatter nearly sorted sparsely": lambda c: ("unsorted_segment_prod", factors(c * 4200), np.arange(c * 4200) % 4096, 1_100_000),
    "scatter narrow products": lambda c: ("unsorted_segment_prod", factors(c * 2700, 3, dtype=F16), skewed(c * 2700, 200_000), 200_000),
    "scatter nearly sorted": lambda c: ("unsorted_segment_prod", factors(c * 4200), np.arange(c * 4200) % 4096, 5000),
    "scatter one segment": lambda c: ("unsorted_segment_prod", factors(c * 4200, 9, dtype=F64), np.full(c * 4200, 77), 200),
    "scatter extremes": lambda c: ("unsorted_segment_min", special(normal(c * 4500, 3, dtype=BFLOAT16)), skewed(c * 4500, c * 2000) - 1, c * 2000),
    "scatter extremes unsigned": lambda c: ("unsorted_segment_min", counts(c * 4500, dtype=np.int8).view(np.uint8), skewed(c * 4500, 9000), 9000),
    "scatter extremes double": lambda c: ("unsorted_segment_max", special(normal(c * 4500, dtype=F64)), integers(c * 4500, high=c * 4000), c * 4000),
    "scatter narrow": lambda c: ("unsorted_segment_max", counts(c * 9000, dtype=np.int16), skewed(c * 9000, c * 150_000), c * 150_000),
    "scatter dense add": lambda c: ("scatter_nd_add", counts(c * 250, 600), integers(c * 600, 1, high=c * 250), counts(c * 600, 600)),
    "scatter dense points": lambda c: ("scatter_nd", integers(c * 600, 2, high=c, dtype=np.int32), counts(c * 600, 500), [c, 260, 500]),
    "scatter strided target": lambda c: ("inplace_add", counts(900, 6, 8)[:, ::2, 1:6], integers(c * 4200, high=900), counts(c * 4200, 3, 5)),
    "scatter buckets": lambda c: ("unsorted_segment_sum", counts(c * 2100 + 66_000), integers(c * 2100 + 66_000, low=-9, high=c * 7000), c * 7000),
    "scatter busy buckets": lambda c: ("inplace_sub", counts(c * 900 + 5000, 3, dtype=F16), skewed(22_001, c * 900 + 5000), special(counts(22_001, 3, dtype=F16))),
    "scatter double buckets": lambda c: ("scatter_nd_add", counts(c, 9000, dtype=F64), integers(c * 900 + 9000, 2, high=c), special(counts(c * 900 + 9000, dtype=F64))),
    "scatter hashed buckets": lambda c: ("inplace_add", counts(c * 200_000), skewed(c * 900 + 31_000, c * 200_000), counts(c * 900 + 31_000)),
    "scatter ascending buckets": lambda c: ("inplace_sub", counts(c * 3000 + 9000), np.sort(integers(c * 3000 + 20_001, high=c * 3000 + 9000)), special(counts(c * 3000 + 20_001))),
    "scatter nearly ascending buckets": lambda c: ("inplace_add", counts(c * 90_000, dtype=F64), nearly_ascending(c * 900 + 20_000, c * 90_000), counts(c * 900 + 20_000, dtype=F64)),
    "scatter piles": lambda c: ("inplace_sub", counts(c * 3000, 24), integers(c * 200 + 8601, low=-9, high=c * 3000), special(counts(c * 200 + 8601, 24))),
    "scatter busy piles": lambda c: ("unsorted_segment_sum", counts(c * 300 + 9000, 12, dtype=F64), skewed(c * 300 + 9000, 70_000) - 1, 70_000),
    "scatter piles of few places": lambda c: ("scatter_nd_add", counts(90, 9, 20), integers(c * 900 + 11_000, 2, high=3), counts(c * 900 + 11_000, 20)),
    "scatter piles of short runs": lambda c: ("inplace_add", counts(9000, 4, 9)[:, :, 3:8], np.maximum(np.arange(c * 200 + 11_800) % 1024 // 5 - 120, 0), counts(c * 200 + 11_800, 4, 5)),
    "scatter sifted": lambda c: ("inplace_sub", counts(70_000, 26), integers(c * 9 + 2001, low=-9, high=70_000), special(counts(c * 9 + 2001, 26))),
    "scatter sifted strips": lambda c: ("unsorted_segment_sum", counts(c * 9 + 780, 70, dtype=F64), skewed(c * 9 + 780, 3000) - 1, 3000),
    "scatter sifted busy items": lambda c: ("inplace_add", counts(c * 99, dtype=F64), skewed(16_384, 9), counts(16_384, dtype=F64)),
    "scatter piles in turns": lambda c: ("inplace_add", counts(c * 3000, 9), integers(c * 2800 + 12_001, high=c * 3000), counts(c * 2800 + 12_001, 9)),
    "scatter busy piles in strips": lambda c: ("inplace_add", counts(9000, 19, dtype=F64), skewed(c * 130 + 8200, 9000), counts(c * 130 + 8200, 19, dtype=F64)),
    "scatter carried items": lambda c: ("unsorted_segment_prod", factors(c * 65_537, dtype=F16), integers(c * 65_537, low=-9, high=c * 9000), c * 9000),
    "scatter carried sorted items": lambda c: ("unsorted_segment_prod", factors(c * 65_537), np.sort(skewed(c * 65_537, c * 9000)), c * 9000),
    "scatter transposed rows": lambda c: ("unsorted_segment_prod", factors(2201, 2001)[::50].T, skewed(2001, 300), 300),
    "scatter very wide rows": lambda c: ("unsorted_segment_prod", factors(c + 38, c * 300), integers(c + 38, low=-1, high=3), 4),
    "scatter dealt update": lambda c: ("inplace_update", normal(c * 3000, 7, dtype=F16), skewed(5001, c * 3000), normal(5001, 7, dtype=F16)),
    "scatter busy update": lambda c: ("inplace_update", normal(c * 9000, 3), skewed(c * 4200, 300), normal(c * 4200, 3)),
    "scatter dense update": lambda c: ("inplace_update", normal(c * 13_000, dtype=F16), integers(c * 7000 + 20_000, high=c * 13_000), normal(c * 7000 + 20_000, dtype=F16)),
    "scatter huge update": lambda c: ("inplace_update", mask(c * 70_000), skewed(c * 20_000, c * 70_000), mask(c * 20_000)),
    "scatter huge sparse update": lambda c: ("inplace_update", normal(c * 99_000, dtype=F16), np.tile(integers(c * 5000, high=c * 99_000), 2), normal(c * 10_000, dtype=F16)),
    "scatter update": lambda c: ("inplace_update", normal(c * 9000, 24), integers(c * 4200, high=c * 900), normal(c * 4200, 24)),
    "scatter sparse update": lambda c: ("inplace_update", mask(c * 150_000, 2), skewed(c * 4200, c * 150_000), mask(c * 4200, 2)),
    "scatter sparse row update": lambda c: ("inplace_update", normal(c * 9000, 32, dtype=F16), np.tile(integers(4501, high=c * 9000), 2), normal(9002, 32, dtype=F16)),
    "scatter long row update": lambda c: ("inplace_update", normal(c * 99, 300, dtype=F16), integers(9001, high=c * 99), normal(9001, 300, dtype=F16)),
    "scatter wide update": lambda c: ("inplace_update", normal(c * 9000, 40), integers(c * 4200, high=c * 900), normal(c * 4200, 40)),
    "scatter transposed update": lambda c: ("inplace_update", np.zeros((41, 110_000), F32).T, skewed(c * 900 + 24_001, 110_000), normal(c * 900 + 24_001, 41)),
    "scatter wide sparse update": lambda c: ("inplace_update", np.zeros((c * 9000 + 132_000, 33), np.int8), skewed(c * 2100, c * 9000 + 132_000), counts(c * 2100, 33, dtype=np.int8)),
    "top_k routing": lambda c: ("top_k", special(normal(c * 64 + 1, 256, dtype=BFLOAT16)), 8),
    "top_k short odd rows": lambda c: ("top_k", integers(c * 3, 77, high=20, dtype=np.uint32), 30, True, 1, False),
    "top_k leading axis": lambda c: ("top_k", normal(100, c, 3, dtype=F64), 5, True, 0),
    "top_k sampling": lambda c: ("top_k", special(normal(c, 50_257)), 50),
    "top_k ascending": lambda c: ("top_k", np.sort(normal(2, c * 5000, dtype=F16)), 50),
    "top_k all equal": lambda c: ("top_k", np.full((2, c * 5000), -128, np.int8), 70),
    "top_k many": lambda c: ("top_k", normal(2, 70_000), 2048),
    "top_k clustered": lambda c: ("top_k", 1 + integers(2, 20_000, high=5000, dtype=F32) * F32(2**-23), 1000, True, 1, False),
    "top_k retrieval": lambda c: ("top_k", normal(c * 150_000), 1000),
    "top_k few of very many": lambda c: ("top_k", normal(4_195_329), 3),
    "top_k within groups": lambda c: ("top_k", integers(2, c * 70_000 + 140_001, high=99_999, dtype=np.int32), 1000, True, 1, False),
    "top_k own maxima": lambda c: ("top_k", special(normal(c * 2, 33_000)), 300),
    "top_k own maxima of halves": lambda c: ("top_k", np.minimum(normal(c * 9, 4104, dtype=BFLOAT16), 2), 10),
    "top_k in larger groups for room": lambda c: ("top_k", integers(90, 65_001, high=9999, dtype=np.int16), 129),
    "top_k own maxima of odd rows": lambda c: ("top_k", integers(30, 131_071, high=9999, dtype=np.int16), 1025),
    "top_k own maxima within groups": lambda c: ("top_k", integers(17, 263_000, high=30_000, dtype=np.int16), 600),
    "top_k in two levels for room": lambda c: ("top_k", integers(c - 1, 530_001, high=30_000, dtype=np.int16), 129),
    "top_k within large groups": lambda c: ("top_k", integers(5_600_001, high=30_000, dtype=np.int16), 2100),
    "top_k in one warp": lambda c: ("top_k", normal(c, 20, dtype=F64), 3),
    "top_k whole row": lambda c: ("top_k", integers(c, 300, low=-(2**63), high=2**63), 300),
    "top_k by radix": lambda c: ("top_k", special(normal(2, c * 500 + 20_000)), 5000),
    "top_k by radix with ties": lambda c: ("top_k", integers(c * 500 + 30_000, high=9, dtype=np.uint16), 9000, True, 0, False),
    "top_k by radix double": lambda c: ("top_k", normal(c * 500 + 9000, 2, dtype=F64), 4100, True, 0),
    "top_k by sorting": lambda c: ("top_k", special(normal(2, c * 20 + 6000)), 5000),
    "top_k by sorting halves": lambda c: ("top_k", np.repeat(np.int8([-1, 1]), c * 5000), c * 10_000),
    "top_k by sorting double": lambda c: ("top_k", special(normal(4200, dtype=F64)), 4100, True, 0, False),
    "in_top_k long rows": lambda c: ("in_top_k", special(normal(c * 3, 5003)), integers(c * 3, low=-9, high=5010), 2500),
    "in_top_k few rows": lambda c: ("in_top_k", special(normal(5, 70_001)), np.array([-1, 5, 70_000, 9, 77]), 30_000),
    "in_top_k columns": lambda c: ("in_top_k", special(normal(1100, 70, dtype=F16)).T, integers(70, low=-9, high=1110), 500),
    "in_top_k short rows": lambda c: ("in_top_k", counts(c * 70, 10, dtype=np.int8), integers(c * 70, high=10), 3),
}
# fmt: on

# Between them these run every kernel. They are also tried with 64-bit counters and offsets, and at a
# GPU's sizes with 64-bit offsets beside 32-bit counters.
NARROW_LIMITS = (0, 1 << 20)
WIDE = [
    "map broadcast rows",
    "map one_hot",
    "map one_hot deep",
    "map transposed",
    "spread whole vectors",
    "spread block",
    "gather points",
    "gather columns",
    "gather long rows",
    "gather in strips",
    "gather in ranges",
    "scan tall columns",
    "scan product vector",
    "scan product in turns",
    "scatter tiny",
    "scatter small wide",
    "scatter few places max",
    "scatter extremes",
    "scatter segments",
    "scatter dense add",
    "scatter sorted widely",
    "scatter sorted sparsely",
    "scatter integers",
    "scatter tables in ranges",
    "scatter busy buckets",
    "scatter hashed buckets",
    "scatter ascending buckets",
    "scatter busy piles",
    "scatter sifted",
    "scatter dealt update",
    "scatter few points",
    "scatter dense update",
    "scatter huge update",
    "scatter sparse update",
    "scatter wide sparse update",
    "top_k routing",
    "top_k sampling",
    "top_k many",
    "top_k own maxima",
    "top_k within groups",
    "top_k own maxima within groups",
    "top_k by radix",
    "in_top_k few rows",
]
