"""The general variants, which bundles fall back on, keep every promise of the tuned ones.

test_random.py gives them random calls.
"""

import numpy as np
import pytest
import reference
from kinds import HAS_GPU, assert_matches, forget_plans

from opsmith.families.shared.target import Target
from opsmith.runtime import devices

random = np.random.default_rng(0)
F32 = np.float32


@pytest.fixture
def general(device_kind, monkeypatch):
    """In the interpreter these are the plans for Ascend, which accumulate in float32."""
    target_of = devices.target_of
    monkeypatch.setattr(devices, "target_of", lambda device: target_of(device).general())
    if not HAS_GPU:
        monkeypatch.setattr("interpreter.SMALL_GPU", Target("ascend910b", 1).general())
    forget_plans()
    yield device_kind
    forget_plans()


def counts(*shape):
    return random.integers(-3, 4, shape).astype(F32)


def ids(count, places, low=0):
    return random.integers(low, places, count)


LONG = {
    "three levels of chunks": ("cumsum", counts(2, 1100, 2), 1, True, True),
    "a zero before an overflow": ("cumprod", np.r_[F32(0), np.full(1100, 2, F32)]),
    "a stretch that overflows": ("cumprod", np.repeat(F32([2**-30, 2**30, 2**-30]), [4, 8, 70])),
    "runs across chunks": ("unsorted_segment_sum", counts(1100, 2), ids(1100, 3, -1), 4),
    "one long run": ("unsorted_segment_prod", np.tile(F32([4, 0.25]), 550), ids(1100, 1), 2),
    "the last update": ("inplace_update", counts(40, 3), ids(300, 40, -40), counts(300, 3)),
    "strided in place": ("inplace_sub", counts(3, 4, 5).T, ids(70, 5), counts(70, 4, 3)),
    "huge unsigned": ("unsorted_segment_min", ids(99, 9, -9).astype(np.uint32), ids(99, 30), 31),
    "ties": ("top_k", counts(2, 700), 37),
    "winners in a short last group": ("top_k", np.c_[counts(3, 900), counts(3, 3) + 2], 9),
    "all the worst": ("top_k", np.full((2, 99, 2), -(2**63)), 5, True, 1),
    "every item": ("top_k", counts(133, 2), 133, True, 0, False),
    "long rows": ("in_top_k", counts(5, 1100), ids(5, 1200, -50), 400),
    "rank twelve": ("tile", counts(2, 2, 2, 2, 2, 2), [2] * 6),
    "reversed table": ("gather_nd", counts(5, 6, 40)[::-1, ::-2], ids((9, 2), 3, -3)),
}


@pytest.mark.parametrize("name", LONG)
def test_long_calls_match_the_reference(general, name):
    function, *arguments = LONG[name]
    expected = getattr(reference, function)(*arguments)
    assert_matches(general.call(function, *arguments), expected, function)


def test_a_float32_sum_does_not_stall(general):
    x = np.r_[F32(2**24), np.zeros(31, F32), np.ones(64, F32)]
    assert general.call("cumsum", x)[-1] == 2**24 + 64


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("gather", (counts(3), np.array([0, -4])), "holds -4, out of range for length 3"),
        ("gather", (counts(3), np.array([2**64 - 1], np.uint64)), f"holds {2**64 - 1},"),
        ("gather", (counts(3, 0), np.array([3])), "holds 3, out of range for length 3"),
        ("gather_nd", (counts(2, 3), np.array([[0, 4]])), "holds 4, out of range for length 3"),
        ("inplace_add", (counts(3), np.array([0, 3]), counts(2)), "holds 3,"),
        ("unsorted_segment_sum", (counts(2), np.array([-9, 2]), 2), "holds 2,"),
    ],
)
def test_a_bad_index_is_named(general, function, arguments, message):
    with pytest.raises(IndexError, match=message):
        general.call(function, *arguments)


def test_a_fill_value_that_does_not_fit_is_named(general):
    with pytest.raises(ValueError, match="holds -129, which does not fit int8"):
        general.call("masked_fill", np.int8([1]), np.array([True]), np.int16([-129]))
