"""Calls that reach the tilings that only the CPU has.

As a program, it runs those named on its command line between pages that may not be touched.
"""

import ctypes
import mmap
import sys

import numpy as np
import reference
from kinds import assert_matches
from numpy.lib.array_utils import byte_bounds
from reference import BFLOAT16
from variants import F16, F64, counts, factors, integers, mask, normal, skewed, special

import opsmith

U8 = np.uint8
EVERY_HALF = np.arange(1 << 16).astype(np.uint16).view(F16)


def pixels(*shape):
    return integers(*shape, high=256, dtype=U8)


def with_infinities(x):
    x[::3] = -np.inf
    return x


# fmt: off
CALLS = {
    "map streamed": lambda: ("masked_fill", normal(4099, 1031)[:, 1:], mask(1030), 2.5),
    "map every half": lambda: ("shrink", EVERY_HALF, 0.0, 0.0),
    "map rounded halves": lambda: ("logit_grad", np.full(1 << 16, 0.3, F16), EVERY_HALF[::-1]),
    "map short rows": lambda: ("shrink", normal(701, 8, dtype=BFLOAT16)[:, 1:6], 0.5, 0.25),
    "map short axes": lambda: ("select", mask(2, 337, 4, 2).T, pixels(2, 4, 337, 2), 7),
    "map short positions": lambda: ("one_hot", integers(1001, low=-1, high=6), 5),
    "map grouped positions": lambda: ("one_hot", integers(1001, high=4, dtype=U8), 3),
    "map crossing": lambda: ("select", mask(300, 3, 70), normal(70, 3, 300).T, normal(300, 3, 70)),
    "map checked short rows": lambda: ("masked_fill", pixels(99, 3), mask(99, 3), counts(99, 5)[:, :3] + 3),
    "map one_hot deep": lambda: ("one_hot", integers(31, 9, low=-2, high=305, dtype=np.int16).T, 301, np.int8(3), np.int8(-1)),
    "map one_hot streamed": lambda: ("one_hot", integers(17_001, low=-1, high=1002), 1001, F16(1), F16(0.5)),
    "map rows in one block": lambda: ("select", mask(5, 1, 23), normal(5, 41, 50)[..., 1:47:2], normal(41, 23)[:, ::-1]),
    "copy short rows by item": lambda: ("strided_slice", pixels(41, 201), [0, 3], [41, 99], [1, 5]),
    "copy slow repeats": lambda: ("tile", pixels(997, 17).T, [7, 1]),
    "copy long rows": lambda: ("slice", normal(3, 70_001), [1, 5], [2, 69_990]),
    "spread every third of short rows": lambda: ("strided_slice_grad", pixels(501, 22), [503, 72], [1, 2], [502, 66], [1, 3]),
    "gather short strided rows": lambda: ("gather", normal(11, 34, 9, dtype=F16)[..., ::2], integers(127, high=34), 1),
    "scan tiny exclusive planes": lambda: ("cumsum", counts(999, 3, 2), 1, True),
    "scatter widened sparsely": lambda: ("inplace_sub", counts(900_001, 4)[:, 1::2], skewed(40_000, 900_001), counts(40_000, 2)),
    "scatter long updates": lambda: ("inplace_update", normal(70, 5003), integers(90, high=70), normal(90, 5003)),
    "scatter transposed rows": lambda: ("unsorted_segment_sum", counts(5, 140_001).T, integers(140_001, high=99_999), 99_999),
    "scatter long transposed rows": lambda: ("unsorted_segment_sum", counts(2100, 301).T, integers(301, high=40), 40),
    "gather staged rows": lambda: ("gather", normal(2, 70_001, 3), integers(700_001, low=-9, high=70_001), 1),
    "scatter widened densely": lambda: ("unsorted_segment_prod", factors(400_001), integers(400_001, low=-9, high=300_007), 300_007),
    "copy crossing": lambda: ("tile", normal(531, 154, dtype=F64)[:, ::2].T, [1, 1]),
    "copy turned": lambda: ("tile", normal(531, 77, dtype=F64).T, [1, 1]),
    "copy turned planes": lambda: ("tile", pixels(301, 3, 2, 139).T[:, ::-1, :, ::-1], [1, 1, 1, 1]),
    "copy turned small": lambda: ("tile", normal(33, 17, dtype=F16).T, [2, 1]),
    "copy turned streamed": lambda: ("tile", normal(2051, 2111).T, [1, 1]),
    "copy pixels": lambda: ("reverse", pixels(5, 203, 3), 1),
    "copy pairs": lambda: ("reverse", normal(203, 2, dtype=F64), [0]),
    "copy every third": lambda: ("strided_slice", pixels(1000), [0], [1000], [3]),
    "copy every other backwards": lambda: ("strided_slice", normal(999, dtype=F16), [998], [-1000], [-2]),
    "copy far apart": lambda: ("strided_slice", normal(1000), [999], [-1001], [-9]),
    "spread streamed": lambda: ("strided_slice_grad", normal(2800, 1025), [2803, 2051], [3, 1], [2803, 2051], [1, 2]),
    "spread skipped rows streamed": lambda: ("strided_slice_grad", normal(1400, 2049), [2801, 2051], [1, 1], [2801, 2050], [2, 1]),
    "spread every third": lambda: ("strided_slice_grad", pixels(1001), [3001], [3000], [-3002], [-3]),
    "spread every third streamed": lambda: ("strided_slice_grad", pixels(9_000_001), [27_000_001], [27_000_000], [-27_000_002], [-3]),
    "spread wide margins streamed": lambda: ("strided_slice_grad", normal(1500, 2002)[:, ::-1], [1600, 3001], [51, 700], [1551, 2702], [1, 1]),
    "spread far apart": lambda: ("strided_slice_grad", normal(3, 202)[:, ::2], [3, 701], [0, 0], [3, 701], [1, 7]),
    "spread short rows": lambda: ("strided_slice_grad", normal(50, 3), [150, 7], [149, 0], [0, 7], [-3, 3]),
    "gather streamed": lambda: ("gather", normal(3000, 64), integers(66_001, low=-3000, high=3000)),
    "gather odd rows": lambda: ("gather", pixels(9000, 77), integers(1100, high=9000, dtype=np.uint16)),
    "gather tables in turn": lambda: ("gather", normal(300, 600)[:, ::-1], integers(601, high=600), 1),
    "gather few columns": lambda: ("gather_d", normal(300, 5, dtype=F16), 1, integers(300, 3, high=5)),
    "gather down columns": lambda: ("gather_d", normal(9, 1031), 0, integers(4, 1031, low=-9, high=9, dtype=np.int8)),
    "gather strided rows": lambda: ("gather", normal(30, 4, 42, dtype=F16)[:, :, ::2], integers(33, high=4), 1),
    "gather points": lambda: ("gather_nd", normal(9, 11, 5, 3), integers(555, 3, low=-5, high=5)),
    "scan streamed rows": lambda: ("cumsum", counts(1030, 4096), 1, True, True),
    "scan streamed columns": lambda: ("cumsum", counts(1027, 4112), 0, False, True),
    "scan streamed pages": lambda: ("cumsum", counts(1027, 4096), 0, True),
    "scan chained halves": lambda: ("cumsum", counts(140_001, dtype=F16), 0, True),
    "scan chained columns": lambda: ("cumsum", counts(2, 7001, 21), 1, True, True),
    "scan chained pairs": lambda: ("cumprod", factors(70_001, 2).astype(np.int32) | 1, 0),
    "scan tiny planes": lambda: ("cumsum", counts(99, 6, 2), 1, True, True),
    "scan tiny rows": lambda: ("cumsum", counts(99, 6)[:, ::2], 1),
    "scan across short rows": lambda: ("cumsum", counts(203, 11, dtype=BFLOAT16), 1, True, True),
    "scan across short products": lambda: ("cumprod", factors(99, 34)[:, ::2], 1),
    "scan strided rows": lambda: ("cumsum", counts(3, 505, dtype=np.int16)[:, ::5], 1),
    "scatter direct": lambda: ("inplace_sub", counts(50_000, dtype=np.int32), skewed(40_001, 50_000), counts(40_001, dtype=np.int32)),
    "scatter direct extremes": lambda: ("unsorted_segment_max", with_infinities(special(normal(999, 3, dtype=F16))), integers(999, low=-9, high=700), 700),
    "scatter wide table": lambda: ("scatter_nd_add", counts(9000, 2, dtype=BFLOAT16), skewed(20_001, 9000)[:, None], counts(20_001, 2, dtype=BFLOAT16)),
    "scatter wide table from nothing": lambda: ("unsorted_segment_prod", factors(3001), integers(3001, low=-9, high=2000), 2000),
    "scatter sparse table": lambda: ("inplace_add", counts(600_000)[::2], skewed(20_001, 300_000), counts(20_001)),
    "scatter tables of extremes": lambda: ("unsorted_segment_min", special(normal(70_001, dtype=F16)), skewed(70_001, 300), 333),
    "scatter strips": lambda: ("inplace_add", counts(5, 70_001), np.array([4, 0, 4]), counts(3, 70_001)),
    "scatter direct strips": lambda: ("inplace_update", normal(5, 70_001), np.array([4, 0, 4]), normal(3, 70_001)),
    "scatter strided columns": lambda: ("inplace_add", counts(9, 7, 30).T, integers(21, high=30), counts(21, 7, 9)),
    "scatter sorted rows": lambda: ("unsorted_segment_sum", counts(9001, 70), skewed(9001, 20_000), 20_000),
    "scatter wide copy of rows": lambda: ("inplace_sub", counts(3, 2, 901).T, skewed(2001, 901), counts(2001, 2, 3)),
    "scatter wide copy of padded rows": lambda: ("unsorted_segment_prod", factors(2001, 19), integers(2001, low=-9, high=301), 301),
    "scatter totals that take turns": lambda: ("inplace_sub", counts(11), np.sort(integers(70_001, high=9)), counts(70_001)),
    "scatter padded tables": lambda: ("scatter_nd_add", counts(9, 19), integers(7001, 1, high=7), counts(7001, 19)),
    "scatter tables of integer extremes": lambda: ("unsorted_segment_max", pixels(70_001), skewed(70_001, 30), 33),
    "scatter plain extremes": lambda: ("unsorted_segment_min", normal(999), integers(999, high=700), 700),
    "scatter rows with gaps": lambda: ("inplace_add", counts(99, 3, 11), integers(60, high=99), counts(60, 3, 14)[..., 1:12]),
    "scatter long sorted rows": lambda: ("unsorted_segment_sum", counts(99, 1031), skewed(99, 80), 80),
    "gather shared columns": lambda: ("gather", normal(7, 3001, 9, dtype=F16)[:, 1:], integers(5, low=-9, high=9), 2),
    "gather shared pairs": lambda: ("gather", normal(203, 30, 2)[::-1], integers(511, high=30, dtype=np.int32), 1),
    "gather folded rows": lambda: ("gather_d", normal(3, 9001, 5), 1, integers(3, 7003, 3, low=-9001, high=9001)),
    "gather long odd rows": lambda: ("gather", pixels(30, 1031), integers(55, high=30)),
    "copy rows as wide items": lambda: ("reverse", normal(3, 203, 6, dtype=F16), [0, 1]),
    "copy repeated short rows": lambda: ("tile", pixels(2, 301, 1, 5), [1, 5, 1, 7]),
    "scan products of bytes": lambda: ("cumprod", pixels(31, 43) | 1, 1, True),
    "map one_hot narrow": lambda: ("one_hot", integers(301, low=-2, high=55), 53, np.int8(3), np.int8(0)),
    "scatter into rows with gaps": lambda: ("inplace_add", counts(29, 3, 45)[..., 1:42], integers(40, low=-29, high=29), counts(40, 3, 41)),
    "scatter across places": lambda: ("inplace_update", pixels(130, 3, 701).T, integers(600, high=701), pixels(600, 3, 130)),
    "scatter sums across places": lambda: ("inplace_sub", counts(7, 99, dtype=np.int32).T, integers(300, high=99), counts(300, 7, dtype=np.int32)),
    "scatter sparse extremes": lambda: ("unsorted_segment_max", with_infinities(special(normal(301, 2))), integers(301, low=-9, high=1500), 1500),
    "scatter extremes of doubles": lambda: ("unsorted_segment_min", -with_infinities(special(normal(999, dtype=F64))), integers(999, low=-9, high=700), 700),
    "scatter extremes of long rows": lambda: ("unsorted_segment_max", with_infinities(special(normal(99, 41))), integers(99, low=-9, high=90), 90),
    "scatter busy and idle blocks": lambda: ("unsorted_segment_sum", counts(70_001), skewed(70_001, 300_000) - 1, 300_000),
    "copy many short repeats": lambda: ("tile", pixels(2, 1, 3), [1, 30_001, 1]),
    "copy rows in short planes": lambda: ("tile", pixels(3, 5, 301, 113)[:, 1:, 1:], [1, 1, 1, 2]),
    "copy short rows in short planes": lambda: ("tile", pixels(3, 5, 1301, 29)[:, 1:, 1:], [1, 1, 1, 2]),
    "map costly short rows": lambda: ("logit", np.linspace(0, 1, 6020).reshape(301, 20)[:, 1:18], 0.125),
    "map streamed halves": lambda: ("shrink", normal(8_400_001, dtype=F16), 0.5, 0.25),
    "scatter stepped rows": lambda: ("inplace_add", counts(99, 41), integers(70, high=99), counts(70, 82)[:, ::-2]),
    "scan products of words": lambda: ("cumprod", integers(140_001, high=99) | 1, 0, True, True),
    "scan thin columns": lambda: ("cumsum", pixels(2, 1001, 3), 1, True, True),
    "scatter long runs of long rows": lambda: ("inplace_sub", counts(90, 2101), skewed(2003, 90), counts(2003, 2101)),
    "scatter many singles into as many": lambda: ("inplace_add", counts(4_200_001), skewed(4_200_001, 4_200_001), counts(4_200_001)),
    "scatter two large tables": lambda: ("inplace_sub", counts(3100, 70), integers(99_001, low=-3000, high=3000), counts(99_001, 70)),
    "top_k across short rows": lambda: ("top_k", special(normal(203, 11, dtype=F16)), 11),
    "top_k across columns": lambda: ("top_k", integers(2, 500, 37, high=40, dtype=U8), 32, True, 1, False),
    "top_k across tall columns": lambda: ("top_k", normal(30_001, 9).round(1), 7, True, 0),
    "top_k across doubles": lambda: ("top_k", special(normal(99, 9, 2, dtype=F64)), 3, True, 1),
    "top_k ties among all pairs": lambda: ("top_k", integers(9, 101, high=7, dtype=np.int32), 99),
    "top_k rising rows": lambda: ("top_k", np.sort(special(normal(99, 70).round(1))), 33),
    "top_k rows that rise until their end": lambda: ("top_k", np.roll(np.sort(pixels(99, 65)), -1, 1), 40),
    "top_k across rising rows": lambda: ("top_k", np.sort(integers(99, 40, high=12)), 5),
    "top_k long rows": lambda: ("top_k", special(normal(2, 20_003)), 300),
    "top_k whole rows": lambda: ("top_k", special(normal(3, 2001, dtype=F64)), 2001, True, 1, False),
    "top_k long ties": lambda: ("top_k", np.int32([-(2**31), 0, 2**31 - 1])[integers(2, 999, high=3)], 900),
    "top_k radix sort": lambda: ("top_k", normal(70_001, dtype=F16), 33_000),
    "in_top_k across short rows": lambda: ("in_top_k", special(normal(203, 11, dtype=F16)), integers(203, low=-2, high=13), 4),
    "in_top_k across columns": lambda: ("in_top_k", pixels(77, 1003).T, integers(1003, low=-2, high=79), 30),
    "in_top_k rows": lambda: ("in_top_k", special(normal(9, 1003, dtype=BFLOAT16)), integers(9, high=1003), 500),
}
# fmt: on


def fenced(array, at_end):
    """A copy at the same strides, whose last or first byte is next to a forbidden page."""
    low, high = byte_bounds(array)
    page = mmap.PAGESIZE
    room = -((low - high) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), U8)
    for fence in (memory.ctypes.data, memory.ctypes.data + page + room):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence), ctypes.c_size_t(page), 0) == 0
    offset = page + (room - (high - low)) * at_end + array.ctypes.data - low
    copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    copy[...] = array
    return copy


def check(name):
    function, *arguments = CALLS[name]()
    with np.errstate(all="ignore"):
        expected = getattr(reference, function)(*(copied(value, 0) for value in arguments))
    for at_end, threads in ((True, 2), (False, 16)):
        opsmith.set_num_threads(threads)
        actual = getattr(opsmith, function)(*(copied(value, at_end) for value in arguments))
        assert_matches(actual, expected, function)


def copied(value, at_end):
    return fenced(value, at_end) if isinstance(value, np.ndarray) else value


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(name, flush=True)
        check(name)
