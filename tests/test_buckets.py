"""The GPU's buckets: each sum keeps its digits, and a bucket may outgrow shared memory."""

import math

import numpy as np
import pytest
from kinds import HAS_GPU, named, needs_gpu
from planning import H100, plan_call

import opsmith
from opsmith.families.scatter.gpu.buckets import GROUP_BITS
from opsmith.families.shared.target import Target

TARGET = H100 if HAS_GPU else Target("sm_90", cores=2)
PLACES, COUNT = 20_000, 40_000
FLOATS = [np.float32, np.float64]


def launch_of(*call):
    last = plan_call(TARGET, *call)[0].launches[-1]
    assert last.kernel == "bucket_sums.collect"
    return last


def run(*call):
    launch_of(*call)
    return named("cuda" if HAS_GPU else "interpreter").call(*call)


def spread(rng, busy):
    """Ids. Busy places make each chunk sum its repeats before it is dealt."""
    ids = rng.integers(0, PLACES, COUNT)
    return np.where(rng.random(COUNT) < 0.5, ids % 8, ids) if busy else ids


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_each_place_has_its_own_scale(dtype, busy):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    ids = spread(rng, busy)
    scales = rng.integers(info.minexp - info.nmant, info.maxexp - 18, PLACES)  # subnormals too
    x = np.ldexp(rng.standard_normal(COUNT), scales[ids] - rng.integers(0, 30, COUNT)).astype(dtype)
    totals = run("unsorted_segment_sum", x, ids, PLACES)
    cuts = np.cumsum(np.bincount(ids, minlength=PLACES))[:-1]
    groups = np.split(x[np.argsort(ids)], cuts)
    errors = [math.fsum([*group, -total]) for group, total in zip(groups, totals, strict=True)]
    assert (np.abs(errors) <= info.eps * np.bincount(ids, np.abs(x), PLACES)).all()


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("dtype", FLOATS)
def test_zeros_and_infinities_add_as_floats_do(dtype, busy):
    rng = np.random.default_rng(1)
    ids = spread(rng, busy)
    values = np.array([-0.0, -0.0, -0.0, 0.0, 1, -1, np.inf, -np.inf, np.nan], dtype)
    x = np.where(ids < 6, values[2:][ids % 6], rng.choice(values, COUNT))
    base = rng.choice(values[:5], PLACES)
    expected = base.copy()
    with np.errstate(invalid="ignore"):
        np.add.at(expected, ids, x)
    totals = run("scatter_nd_add", base, ids[:, None], x)
    np.testing.assert_array_equal(totals, expected)
    assert (np.signbit(totals) == np.signbit(expected))[expected == 0].all()


def ascending_call(dtype):
    """With runs of up to 32 items, many of which cross from one chunk into the next."""
    rng, count = np.random.default_rng(3), 1100 * TARGET.cores + COUNT
    ids = np.repeat(np.arange(count) * 3, rng.integers(1, 33, count))[:count]
    x, v = (rng.integers(-99, 99, n).astype(dtype) for n in (ids[-1] + 1, count))
    return x, ids, v


def check_difference(x, ids, v):
    expected = x - np.bincount(ids, v, len(x))
    assert np.array_equal(run("inplace_sub", x, ids, v), expected)


@pytest.mark.skipif(HAS_GPU, reason="only the interpreter lets a function be replaced")
@pytest.mark.parametrize("dtype", FLOATS)
def test_ascending_places_are_not_dealt(dtype, monkeypatch):
    monkeypatch.setattr("opsmith.backends.gpu.kernels.bucket_sums.visit_bucket", None)
    check_difference(*ascending_call(dtype))


@pytest.mark.parametrize("flaw", ["none", "stray", "stray start", "long run", "two lists"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_places_that_nearly_ascend(dtype, flaw):
    x, ids, v = ascending_call(dtype)
    chunk = launch_of("inplace_sub", x, ids, v).arguments["CHUNK"].value
    match flaw:
        case "stray":  # to the place that an earlier chunk carries
            ids[chunk - 2 : chunk + 2], ids[5 * chunk + 77] = ids[chunk], ids[chunk]
        case "stray start":
            ids[5 * chunk] = ids[chunk + 9]
        case "long run":
            ids[2 * chunk - 5 : 4 * chunk + 5] = ids[2 * chunk]
        case "two lists":
            ids = np.roll(ids, 3 * chunk)
    check_difference(x, ids, v)


def test_a_bad_index_after_ascending_chunks_changes_nothing():
    x, ids, v = ascending_call(np.float32)
    ids[-1] = len(x)
    kind = named("cuda" if HAS_GPU else "interpreter")
    target = kind.put(x.copy())
    with pytest.raises(IndexError), opsmith.checked():
        kind.run("inplace_add", target, kind.put(ids), kind.put(v))
    assert np.array_equal(kind.get(target), x)


def in_first_bucket(count, buckets):
    rounds, members = np.divmod(np.arange(count), 1 << GROUP_BITS)
    scrambled = rounds * 0x9E3779B9 % 2**32 >> 16
    return (rounds * buckets + -scrambled % buckets << GROUP_BITS) + members


@needs_gpu  # the interpreter would take minutes
def test_a_bucket_with_more_places_than_cells_is_summed_in_parts():
    x, places = np.arange(COUNT, dtype=np.float32), 1 << 23
    last = launch_of("unsorted_segment_sum", x, np.arange(COUNT), places)
    assert 1 << last.arguments["cell_bits"] < COUNT
    ids = in_first_bucket(COUNT, last.grid)
    totals = run("unsorted_segment_sum", x, ids, places)
    assert np.array_equal(totals, np.bincount(ids, x, places))


@needs_gpu
def test_a_bucket_with_more_places_than_cells_is_updated_in_parts():
    expected, v = np.zeros(1 << 23, np.int32), np.arange(1, COUNT + 1, dtype=np.int32)
    last = plan_call(TARGET, "inplace_update", expected, v, v)[0].launches[-1]
    assert 1 << last.arguments["cell_bits"] < COUNT // 2
    ids = np.tile(in_first_bucket(COUNT // 2, last.grid), 2)
    result = named("cuda").call("inplace_update", expected.copy(), ids, v)
    expected[ids] = v
    assert np.array_equal(result, expected)


@needs_gpu
@pytest.mark.parametrize("count", [3_000_000, 20_000_000])  # items are fetched, or dealt
def test_an_update_with_more_places_than_cells_goes_range_by_range(count):
    rng, places = np.random.default_rng(2), 39_999_999
    ids, v = rng.integers(0, places, count), rng.integers(1, 256, count, np.uint8)
    expected = np.zeros(places, np.uint8)
    last = plan_call(TARGET, "inplace_update", expected, ids, v)[0].launches[-1]
    assert last.arguments["ranges"] > 1
    result = named("cuda").call("inplace_update", expected.copy(), ids, v)
    expected[ids] = v
    assert np.array_equal(result, expected)
