"""Wrong answers that users have met in other libraries' versions of these operators.

Those of gradients, repeats, threads and streams are in test_gradients.py, test_repeatability.py and
test_streams.py. test_random.py looks for faults of values, layouts and indices in every variant.
"""

import itertools
import re
from collections import Counter

import numpy as np
import pytest
import reference
import torch
import variants
from boundaries import Stretchable
from kinds import assert_matches, named, needs_gpu
from numpy import inf, nan
from planning import H100, plan_call
from random_calls import NUMBERS

import opsmith
from opsmith.families.shared.target import Target
from opsmith.runtime.arrays import dlpack
from opsmith.runtime.plan import kernel_of


def f16(values):
    return np.array(values, np.float16)


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


@pytest.mark.parametrize(("dtype", "count"), [("float16", 5000), ("bfloat16", 1000)])
def test_a_half_precision_running_total_does_not_stick(device_kind, dtype, count):
    totals = device_kind.call("cumsum", np.ones(count, dtype))
    assert_matches(totals, np.arange(1.0, count + 1).astype(dtype))


def test_a_float32_running_total_passes_two_to_the_24(real_kind):
    assert real_kind.call("cumsum", np.ones(20_000_000, np.float32))[-1] == 20_000_000


def test_a_million_tenths_do_not_drift(real_kind):
    totals = real_kind.call("cumsum", np.full(1_000_000, 0.1, np.float32))
    assert totals[-1] == pytest.approx(100_000, rel=1e-5)


ONES, ZERO_IDS = np.ones(4096, np.float16), np.zeros(4096, np.int64)
SUMS_OF_4096 = {
    "unsorted_segment_sum": (ONES, ZERO_IDS, 1),
    "scatter_nd": (ZERO_IDS[:, None], ONES, [1]),
    "scatter_nd_add": (f16([0]), ZERO_IDS[:, None], ONES),
    "inplace_add": (f16([0]), ZERO_IDS, ONES),
    "inplace_sub": (f16([0]), ZERO_IDS, -ONES),
}


@pytest.mark.parametrize("function", SUMS_OF_4096)
def test_half_precision_scatters_do_not_stick(device_kind, function):
    assert_matches(device_kind.call(function, *SUMS_OF_4096[function]), f16([4096]))


def test_a_zero_factor_outweighs_later_factors_that_would_overflow(device_kind):
    products = device_kind.call("cumprod", f32([0] + [2] * 3000))
    assert_matches(products, np.zeros(3001, np.float32))


def test_cumprod_overflows_only_where_its_result_does(device_kind):
    products = device_kind.call("cumprod", f32([1e-30, 1e30, 1e30, 1e-30]))
    np.testing.assert_allclose(products, [1e-30, 1, 1e30, 1], rtol=1e-5)


@pytest.mark.parametrize("count", [100, 20_000])
@pytest.mark.parametrize("width", [1, 16])
def test_a_segment_product_overflows_only_where_its_running_product_does(device_kind, count, width):
    ids = np.zeros(count, int)
    for factors, expected in (([0] + [10] * (count - 1), 0), ([4, 0.25] * (count // 2), 1)):
        x = np.tile(np.float32(factors)[:, None], width)
        actual = device_kind.call("unsorted_segment_prod", x, ids, 1)
        assert_matches(actual, np.full((1, width), expected, np.float32))


@pytest.mark.parametrize("count", [5, 6, 11, 3000])
@pytest.mark.parametrize("width", [1, 16])
@pytest.mark.parametrize("first", [2.0**100, 2.0**-100])
def test_a_product_that_has_left_the_range_does_not_come_back_wrong(
    device_kind, count, width, first
):
    x = np.tile(np.repeat(f32([first, 1 / first]), count)[:, None], width)
    actual = device_kind.call("unsorted_segment_prod", x, np.zeros(len(x), int), 1)
    assert set(actual.ravel()) <= {1, 0, inf}


def test_a_range_wider_than_float64_says_so():
    with pytest.raises(ValueError, match="their distance must fit float64"):
        opsmith.range(-1e308, 1e308, 1e307, dtype="float64")


def test_a_segment_product_keeps_true_infinities(device_kind):
    x = np.float32([1e30, -1e30, 0, np.inf, np.inf, 1e-30])
    actual = device_kind.call("unsorted_segment_prod", x, [0, 0, 1, 1, 2, 2], 3)
    assert_matches(actual, np.float32([-np.inf, np.nan, np.inf]))


def test_logit_keeps_its_digits_near_a_half(device_kind):
    result = device_kind.call("logit", f32([0.5 - 2**-25]))
    np.testing.assert_allclose(result, [-1.1920929e-7], rtol=1e-6)


def test_logit_clamps_float16_in_float32(device_kind):
    assert_matches(device_kind.call("logit", f16([0, 1]), eps=1e-5), f16([-11.51, 11.51]), "logit")


def test_range_multiplies_its_step_rather_than_adding_it_up(device_kind):
    assert_matches(device_kind.call("range", 0.0, 30.0, 0.01), f32(np.arange(3000) * 0.01))


@pytest.mark.parametrize(("bounds", "length"), [((1.0, 1.3, 0.1), 4), ((0.0, 1.0, 0.1), 10)])
def test_the_length_of_a_range_is_computed_in_float64(device_kind, bounds, length):
    assert device_kind.call("range", *bounds).shape == (length,)


@pytest.mark.parametrize(
    ("x", "largest", "order"),
    [
        ([1, 3, 3, 0, 3], True, [1, 2, 4, 0, 3]),
        ([1, 3, 3, 0, 3], False, [3, 0, 1, 2, 4]),
        ([0] * 6, True, range(6)),
        ([-0.0, 0.0, -0.0, 0.0], True, range(4)),
        ([0.0, -0.0, 0.0, -0.0], False, range(4)),
    ],
)
def test_ties_go_to_the_lower_index_for_every_k(device_kind, x, largest, order):
    for k in range(len(x) + 1):
        indices = i64(order)[:k]
        best = device_kind.call("top_k", f32(x), k, largest=largest)
        assert_matches(best, (f32(x)[indices], indices))


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("odd", [nan, -nan], ids=["nan", "negative nan"])
def test_nan_ranks_highest_wherever_it_sits(device_kind, place, odd):
    x = np.insert(f32([5, 1, 9]), place, odd)
    values, _ = device_kind.call("top_k", x, 2)
    assert_matches(values.view(np.uint32), f32([odd, 9]).view(np.uint32))
    assert_matches(device_kind.call("top_k", x, 2, largest=False)[0], f32([1, 5]))


def test_top_k_loses_no_winner_when_values_share_their_leading_bits(real_kind):
    _, indices = real_kind.call("top_k", f32(1 + np.arange(50_000) * 2.0**-23), 2048)
    assert_matches(indices, np.arange(49_999, 47_951, -1))


@pytest.mark.parametrize("repeats", [1, 67])
def test_shrink_keeps_nan_in_whole_vectors_and_in_the_tail(device_kind, repeats):
    result = device_kind.call("shrink", f32([nan, -2, 0.5, 3] * repeats), 0.5, 0.5)
    assert_matches(result, f32([nan, -1.5, 0, 2.5] * repeats))


@pytest.mark.parametrize("function", ["unsorted_segment_min", "unsorted_segment_max"])
def test_segment_extrema_keep_nan_in_any_order_of_rows(device_kind, function):
    x, ids = f32([2, nan, 6, 4]), i64([0, 0, 0, 1])
    for order in map(list, itertools.permutations(range(4))):
        assert_matches(device_kind.call(function, x[order], ids[order], 2), f32([nan, 4]))


def test_a_segment_of_only_infinities_is_not_mistaken_for_an_empty_one(device_kind):
    result = device_kind.call("unsorted_segment_max", f16([-inf]), i64([0]), 2)
    assert_matches(result, f16([-inf, -65504]))


def test_a_fill_value_that_overflows_names_the_limit(device_kind):
    with pytest.raises(ValueError, match="65504"):
        device_kind.call("masked_fill", f16([1, 1]), np.array([True, False]), -1e9)


@pytest.mark.parametrize("value", [-65504, -inf])
def test_the_lowest_fill_values_are_accepted(device_kind, value):
    result = device_kind.call("masked_fill", f16([1, 1]), np.array([True, False]), value)
    assert_matches(result, f16([value, 1]))


@pytest.mark.parametrize("function", ["inplace_add", "inplace_sub", "inplace_update"])
def test_autograd_notices_a_change_in_place(torch_kind, function):
    for _ in ("planned", "cached"):
        weights, c = torch_kind.put(f32([1, 2])).requires_grad_(), torch_kind.put(f32([3, 4]))
        loss = (weights * c).sum()
        torch_kind.run(function, c, torch_kind.put(i64([0])), torch_kind.put(f32([10])))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize(
    ("function", "x", "indices"),
    [
        ("gather", [10, 20, 30], [3]),
        ("gather", [10, 20, 30], [-4]),
        ("gather_nd", [[0, 1, 2], [3, 4, 5]], [[0, 4]]),  # its flat offset is in range
    ],
)
def test_a_bad_index_is_an_error_and_the_next_call_works(device_kind, function, x, indices):
    with pytest.raises(IndexError):
        device_kind.call(function, i64(x), i64(indices))
    assert_matches(device_kind.call("gather", i64([10, 20, 30]), i64([-1])), i64([30]))


@pytest.mark.parametrize(("function", "middle"), [("inplace_add", 18), ("inplace_update", 7)])
def test_duplicates_accumulate_or_the_last_wins(device_kind, function, middle):
    result = device_kind.call(function, f32([0, 0, 0]), i64([1, 1, -2]), f32([5, 6, 7]))
    assert_matches(result, f32([0, middle, 0]))


def test_the_last_duplicate_wins_when_the_work_is_split(real_kind):
    indices = np.random.default_rng(0).integers(-100, 100, 1_000_000)
    arguments = np.zeros(100, np.int64), indices, np.arange(len(indices))
    result = real_kind.call("inplace_update", *arguments)
    assert_matches(result, reference.inplace_update(*arguments))


def test_an_offset_beyond_32_bits_from_an_index_within_them(torch_kind):
    # Left uninitialised, so that on a CPU only the last row takes up memory.
    table = torch.empty((300_000, 8192), dtype=torch.uint8, device=torch_kind.device)
    table[-1] = 7
    row = torch_kind.run("gather", table, torch_kind.put(np.array([299_999], np.int32)))
    assert_matches(torch_kind.get(row), np.full((1, 8192), 7, np.uint8))


def test_more_scans_than_a_grid_axis_can_count(real_kind):
    totals = real_kind.call("cumsum", np.ones((70_000, 2, 3), np.float32), axis=1)
    assert_matches(totals, np.broadcast_to(f32([[1], [2]]), (70_000, 2, 3)))


def test_an_index_with_stride_zero(device_kind):
    index = np.broadcast_to(i64([[1]]), (1, 3))
    result = device_kind.call("gather_d", i64([[0, 1, 2], [3, 4, 5]]), 0, index)
    assert_matches(result, i64([[3, 4, 5]]))


def test_a_scan_over_a_negative_stride(kind):
    result = kind.call("cumsum", i64([[0, 1, 2], [3, 4, 5]])[:, ::-1], 1)
    assert_matches(result, i64([[2, 3, 3], [5, 9, 12]]))


def test_a_change_through_a_transposed_view_reaches_its_base(mutable_kind):
    y = mutable_kind.put(np.zeros((2, 3), np.float32))
    mutable_kind.run("inplace_add", y.T, [2], [[1, 2]])
    assert_matches(mutable_kind.get(y), f32([[0, 0, 1], [0, 0, 2]]))


EMPTY = {
    "cumsum": ((np.zeros((0, 4)), 1), np.zeros((0, 4))),
    "top_k": ((f32([1, 2]), 0), (f32([]), i64([]))),
    "unsorted_segment_sum": ((f32([]), i64([]), 2), f32([0, 0])),
}


@pytest.mark.parametrize("function", EMPTY)
def test_empty_inputs_and_results(kind, function):
    arguments, expected = EMPTY[function]
    assert_matches(kind.call(function, *arguments), expected)


@pytest.mark.parametrize("length", [2, 33, 1025])
def test_the_first_call_at_a_new_shape_adds_once(device_kind, length):
    opsmith.set_num_threads(opsmith.get_num_threads())  # forgets every plan
    x = np.arange(1, length + 1)
    assert_matches(device_kind.call("inplace_add", x, [0], [10]), i64([11, *x[1:]]))


def test_a_busy_place_among_many_keeps_its_digits(real_kind):
    ids, tenths = np.full(1_000_000, 77), np.full(1_000_000, 0.1, np.float32)
    totals = real_kind.call("unsorted_segment_sum", tenths, ids, 900_000)
    assert totals[77] == pytest.approx(100_000, rel=1e-5)
    assert np.count_nonzero(totals) == 1


@pytest.mark.parametrize("function", SUMS_OF_4096)
def test_float32_scatters_pass_two_to_the_24(real_kind, function):
    def longer(value):
        if not isinstance(value, np.ndarray):
            return value
        value = value.astype(np.float32) if value.dtype == np.float16 else value
        return (
            np.broadcast_to(value[:1], (20_000_000, *value.shape[1:])) if value.size > 1 else value
        )

    assert real_kind.call(function, *map(longer, SUMS_OF_4096[function])) == 20_000_000


@pytest.mark.parametrize("shape", [(3000,), (3000, 2), (3000, 70), (40, 3000), (150_000,)])
def test_running_totals_do_not_stick_in_any_variant(real_kind, shape):
    axis = int(np.argmax(shape))
    x = np.ones(shape, np.float32)
    np.moveaxis(x, axis, 0)[0] = 2**24
    # A GPU rounds up to 256 times in a row within a tile, and some 20 times between tiles.
    tolerance = 276 * 2.0**-24 if real_kind.is_gpu else 2e-6
    actual = real_kind.call("cumsum", x, axis)
    np.testing.assert_allclose(actual, reference.cumsum(x, axis), rtol=tolerance)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_every_stored_number_that_overflows_names_the_limit(dtype):
    x, mask, high = np.ones(1, dtype), np.ones(1, bool), reference.limits(dtype)[1]
    beyond = 2 * int(high)
    calls = [
        lambda: opsmith.masked_fill(x, mask, beyond),
        lambda: opsmith.select(mask, x, beyond),
        lambda: opsmith.one_hot([0], 2, beyond, 0, dtype=dtype),
        lambda: opsmith.one_hot([0], 2, x[0], beyond),
        lambda: opsmith.inplace_update(x, [0], [beyond]),
        lambda: opsmith.scatter_nd_add(x, [[0]], [beyond]),
        lambda: opsmith.range(0, beyond, beyond * 3 // 4, dtype=dtype),
    ]
    for call in calls[: -1 if dtype == "float64" else None]:  # such a bound is not finite
        with pytest.raises(ValueError, match=re.escape(repr(high))):
            call()


ROWS, ROW_IDS, POINTS = np.arange(120).reshape(3, 40), i64([2, 0, 2]), i64([[2, 39], [0, 1]])
FAR_APART = {
    "masked_fill": lambda x: (x, ROWS % 3 == 0, x[:, :1]),
    "one_hot": lambda x: (x, 130),
    "tile": lambda x: (x, [2, 2]),
    "reverse": lambda x: (x, [0, 1]),
    "strided_slice": lambda x: (x, [2, 1], [0, 40], [-1, 3]),
    "strided_slice_grad": lambda x: (x, [3, 80], [0, 1], [3, 80], [1, 2]),
    "gather": lambda x: (x, ROW_IDS.astype(np.int32)),
    "gather_nd": lambda x: (x, POINTS.astype(np.int8)),
    "gather_d": lambda x: (x, 1, x[:1]),
    "scatter_nd_add": lambda x: (x, ROW_IDS[:, None], x),
    "inplace_add": lambda x: (x, ROW_IDS, ROWS.astype(np.int8)),
    "inplace_update": lambda x: (x, ROW_IDS, ROWS.astype(np.int8)),
    "unsorted_segment_max": lambda x: (x, x, 120),
    "cumsum": lambda x: (x, 0),
    "cumprod": lambda x: (x, 1, True, True),
    "top_k": lambda x: (x, 2, True, 0),
    "in_top_k": lambda x: (x, i64([39, 0, 38]), 2),
}


@pytest.mark.parametrize("stride", [2**30 + 16, 2**31 + 16], ids=["31 bits", "32 bits"])
@pytest.mark.parametrize("function", FAR_APART)
def test_few_items_whose_offsets_pass_32_bits(torch_kind, function, stride):
    x = torch.empty_strided((3, 40), (stride, 1), dtype=torch.int8, device=torch_kind.device)
    x.copy_(torch.from_numpy(ROWS))
    given = [torch_kind.put(v) if isinstance(v, np.ndarray) else v for v in FAR_APART[function](x)]
    result = torch_kind.run(function, *given)
    actual = tuple(map(torch_kind.get, result)) if function == "top_k" else torch_kind.get(result)
    assert_matches(actual, getattr(reference, function)(*FAR_APART[function](ROWS.astype(np.int8))))


@pytest.mark.parametrize("target", [Target("cpu", 2), H100], ids=["cpu", "sm_90"])
def test_a_hundred_lengths_need_a_handful_of_kernels_in_every_function(target):
    calls = {call[0]: call for call in (make(2) for make in variants.CALLS.values())}
    for function, arguments in calls.items():
        call = Stretchable(target, *arguments)
        plans = [call.plan(max(call.lengths()), n) for n in range(1000, 1101)]
        steps = [step for plan in plans if plan for step in plan.launches]
        kernels = Counter(k.name for k in {kernel_of(step, function, target) for step in steps})
        assert max(kernels.values(), default=0) <= 6, function


def test_a_few_gpu_rows_of_any_length_up_to_1024_are_scanned_by_one_binary():
    plans = [plan_call(H100, "cumsum", np.ones((64, n), np.float32), 1)[0] for n in range(2, 1025)]
    assert len({kernel_of(step, "cumsum", H100) for plan in plans for step in plan.launches}) == 1


@needs_gpu
@pytest.mark.parametrize("name", variants.CALLS)
def test_every_variant_replays_from_a_cuda_graph_on_new_data(name):
    function, *arguments = variants.CALLS[name](H100.cores)
    cuda = named("cuda")
    given = [cuda.put(value) if isinstance(value, np.ndarray) else value for value in arguments]
    tensors = [value for value in given if isinstance(value, torch.Tensor)]

    def call():
        result = getattr(opsmith, function)(*given, **({} if tensors else {"device": "cuda"}))
        return result if isinstance(result, tuple) else (result,)

    def words(tensor):
        return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}"))

    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = call()
    for tensor in map(words, tensors):
        tensor.copy_(tensor.flip(0))
    before = [words(result).clone() for result in replayed]
    expected = [words(result).clone() for result in call()]
    for result, old in zip(replayed, before, strict=True):
        words(result).copy_(old)  # undoes a call in place
    graph.replay()
    assert all(map(torch.equal, map(words, replayed), expected))


class LikeCuPy:
    """It divides a negative byte stride by the item size as if it were unsigned."""

    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self):
        capsule = self.array.__dlpack__()
        tensor = dlpack.DLTensor.from_address(dlpack.capsule_pointer(capsule, b"dltensor"))
        for axis, stride in enumerate(self.array.strides):
            tensor.strides[axis] = stride % 2**64 // self.array.itemsize
        return capsule


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_a_negative_stride_that_is_exported_as_a_huge_one(dtype):
    y = np.zeros((2, 3), dtype)
    opsmith.inplace_add(LikeCuPy(y[::-1, ::-2]), [0], [[1, 2]])
    assert_matches(y, np.array([[0, 0, 0], [2, 0, 1]], dtype))


@pytest.mark.parametrize("lead", [0, 1, 31, 32])
def test_a_copy_is_right_wherever_its_ends_lie_in_their_pages(lead):
    memory = np.random.default_rng(0).integers(0, 256, 20_000, np.uint8)
    expected, x, v = memory.copy(), memory[8192 + lead :][:3001], memory[:3001]
    opsmith.inplace_update(x[None], np.array([0]), v[None])
    expected[8192 + lead :][:3001] = v
    assert np.array_equal(memory, expected)
