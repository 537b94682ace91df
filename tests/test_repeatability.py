"""The same inputs give the same bits: on every run, for any thread count, in any process."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from kinds import assert_matches
from processes import output_of

import opsmith


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def ids(bound, *shape):
    return np.random.default_rng(1).integers(0, bound, shape)


def wild(*shape):
    """NaNs of both signs, and items that make new ones."""
    odd = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0])[ids(5, *shape)]
    return np.where(noise(*shape) > 1.8, odd, noise(*shape))


def large_segments(combiner, x):
    return f"unsorted_segment_{combiner}", x, ids(5000, len(x)), 5100


# Large enough to be split, and of values whose sum depends on the order of adding.
LARGE = {
    "one long sum": lambda: ("cumsum", noise(1_000_003)),
    "one long sum, reversed": lambda: ("cumsum", noise(1_000_003), 0, True, True),
    "one long product": lambda: ("cumprod", 1 + noise(1_000_003) / 1000),
    "sums of float64": lambda: ("cumsum", noise(1_000_003).astype(np.float64) / 3),
    "sums of a few rows": lambda: ("cumsum", noise(3, 400_001), 1),
    "sums of a few columns": lambda: ("cumsum", noise(400_001, 3), 0),
    "sums of many columns": lambda: ("cumsum", noise(1000, 1001), 0),
    "few segments": lambda: ("unsorted_segment_sum", noise(10**6), ids(7, 10**6), 7),
    "many segments": lambda: ("unsorted_segment_sum", noise(10**6), ids(10**5, 10**6), 10**5),
    "segments of rows": lambda: ("unsorted_segment_sum", noise(20_000, 64), ids(99, 20_000), 99),
    # Few threads take these through two tables, and more by sorting.
    "large sums": lambda: large_segments("sum", wild(110_001, 60) / np.float64(3)),
    "large products": lambda: large_segments("prod", wild(110_001, 60)),
    "long rows": lambda: ("unsorted_segment_sum", wild(2003, 2101) / 3, ids(70, 2003), 70),
    "large maxima": lambda: large_segments("max", noise(110_001, 60) * 0),
    "large merges": lambda: ("inplace_sub", wild(5000, 60), ids(5000, 110_001), wild(110_001, 60)),
    "scatter": lambda: ("scatter_nd", ids(300, 10**6, 2), noise(10**6), [300, 300]),
    "add in place": lambda: ("inplace_add", noise(99, 64), ids(99, 20_000), noise(20_000, 64)),
    "top of one row": lambda: ("top_k", noise(1_000_003).round(1), 500),
    "top of one row, unsorted": lambda: ("top_k", noise(1_000_003).round(1), 500, False),
    "top of many rows": lambda: ("top_k", noise(64, 20_000).round(1), 50),
}


def bits(result):
    return [array.tobytes() for array in (result if isinstance(result, tuple) else [result])]


@pytest.fixture
def restore_threads():
    before = opsmith.get_num_threads()
    yield
    opsmith.set_num_threads(before)


@pytest.mark.parametrize("case", LARGE)
def test_ten_calls_give_the_same_bits(real_kind, case):
    call = LARGE[case]()
    first = bits(real_kind.call(*call))
    assert all(bits(real_kind.call(*call)) == first for _ in range(9))


@pytest.mark.usefixtures("restore_threads")
@pytest.mark.parametrize("case", LARGE)
def test_every_thread_count_gives_the_same_bits(case):
    function, x, *others = LARGE[case]()
    results = []
    for count in (1, 2, 5):
        opsmith.set_num_threads(count)
        assert opsmith.get_num_threads() == count
        results.append(bits(getattr(opsmith, function)(x.copy(), *others)))
    assert [result == results[0] for result in results] == [True] * 3


def test_several_threads_can_call_at_once(real_kind):
    def work(seed):
        x = np.random.default_rng(seed).integers(-9, 9, 500_000 + seed % 3)
        for _ in range(5):
            assert_matches(real_kind.call("cumsum", x), reference.cumsum(x))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(12)))


def test_an_error_reaches_only_the_thread_that_caused_it(real_kind):
    def fails(index):
        try:
            real_kind.call("gather", np.arange(10), np.full(100_000, index))
        except IndexError:
            return True
        return False

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fails, [9, 10] * 20)) == [False, True] * 20


def test_a_forked_worker_gets_its_parents_result():
    program = """
        import multiprocessing
        import numpy as np
        import opsmith

        def totals(length):
            x = np.random.default_rng(0).standard_normal(length, np.float32)
            return opsmith.cumsum(x).tobytes()

        opsmith.set_num_threads(3)
        planned = totals(4_000_000)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results = pool.map_async(totals, [4_000_000, 3_000_000]).get(300)
        print(results == [planned, totals(3_000_000)])
    """
    assert output_of(program) == "True"
