"""A GPU sorts a scatter's points in several ways. A product's bits show that all are stable."""

import numpy as np
import pytest
import reference
from kinds import assert_matches, forget_plans, named, needs_gpu
from planning import H100, plan_call
from variants import integers, skewed, uniform

from opsmith.families.scatter.gpu import order

SPREADS = {
    "uniform": lambda count, places: integers(count, high=places),
    "skewed": skewed,
    "sorted": lambda count, places: np.sort(skewed(count, places)),
    "falling": lambda count, places: np.arange(count)[::-1] * places // count,
    "padded": lambda count, places: np.maximum(integers(count, low=-places, high=places), -1),
    "one place": lambda count, places: np.full(count, places - 1),
    "both ends": lambda count, places: integers(count, high=2) * (places - 1),
}
# Each length of chunk, with the most places and the most points.
LARGE = [(40_001, 70_000), (900_001, 262_143), (2_000_001, 70_000), (1 << 22, 209_715)]
LARGE += [(4_200_001, 1000), (1 << 23, 524_287)]


def check_against_the_radix_sort(kind, ids, places, monkeypatch):
    factors = uniform(len(ids), low=0.999, high=1.001, dtype=np.float64)
    call = "unsorted_segment_prod", factors, ids, places
    actual = kind.call(*call)
    assert_matches(actual, reference.unsorted_segment_prod(*call[1:]), call[0])
    with monkeypatch.context() as patch:
        patch.setattr(order, "suits_partition", lambda *_: False)
        forget_plans()
        assert kind.call(*call).tobytes() == actual.tobytes()
    forget_plans()


@pytest.mark.parametrize("spread", SPREADS)
def test_two_levels_in_the_interpreter(spread, monkeypatch):
    ids = SPREADS[spread](4001, 3000)
    check_against_the_radix_sort(named("interpreter"), ids, 3000, monkeypatch)


@needs_gpu
@pytest.mark.parametrize(("count", "places"), LARGE)
@pytest.mark.parametrize("spread", SPREADS)
def test_two_levels_on_a_gpu(spread, count, places, monkeypatch):
    check_against_the_radix_sort(named("cuda"), SPREADS[spread](count, places), places, monkeypatch)


@pytest.mark.parametrize(("count", "places"), LARGE)
def test_the_large_sizes_are_sorted_in_two_levels(count, places):
    call = "unsorted_segment_prod", np.empty(count), np.empty(count, np.int64), places
    assert "partition.join" in {launch.kernel for launch in plan_call(H100, *call)[0].launches}


@pytest.mark.parametrize("count", [40_001, 261_121, *(1 << bits for bits in range(18, 24))])
@pytest.mark.parametrize("places", [1000, 300_000, 5_000_000])
def test_sorting_keeps_to_24_bytes_an_index_and_a_megabyte(count, places):
    call = "unsorted_segment_prod", np.empty(count, np.float32), np.empty(count, np.int64), places
    assert plan_call(H100, *call)[0].workspace_size <= 24 * count + (1 << 20)
