"""Plans are immutable, and their cache is bounded and never confuses two calls."""

import dataclasses

import numpy as np
import pytest
import reference
from kinds import assert_matches
from planning import plan_call

import opsmith
from opsmith.families.shared.target import Target
from opsmith.ops import scans
from opsmith.runtime import eager
from opsmith.runtime.plan import make_plan

X = np.array([[1, 2], [3, 4]], np.float32)
MASK = np.array([True, False])
IDS = np.array([1, 0])

# Each group holds arguments that Python calls equal, but whose results differ.
LOOKALIKES = {
    "select": [(MASK, 1, 0), (MASK, 1.0, 0), (MASK, True, False), (MASK, 1.0, -0.0)],
    "masked_fill": [(X, MASK, zero) for zero in (0.0, -0.0, 0, np.float32(0), np.float32(-0.0))],
    "one_hot": [(IDS, 2, on, on * 0) for on in (1, 1.0, np.int8(1), np.uint8(1), np.float64(1))],
    "range": [(0, 3, 1), (0, 3, 1.0), (0.0, 3, 1), (0, np.int16(3), 1)],
}


@pytest.mark.parametrize("function", LOOKALIKES)
def test_equal_numbers_of_different_types_or_signs_get_their_own_plans(real_kind, function):
    for arguments in LOOKALIKES[function] * 2:
        expected = getattr(reference, function)(*arguments)
        assert_matches(real_kind.call(function, *arguments), expected)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        ("cumsum", [1], [1.0]),
        ("cumsum", [1], [True]),
        ("cumsum", [0, True], [0, 1.0]),
        ("tile", [[1, 2]], [[1.0, 2]]),
        ("tile", [(1, 2)], [(True, 2)]),
        ("reverse", [1], [True]),
    ],
)
def test_a_cached_plan_does_not_excuse_an_equal_attribute_of_the_wrong_type(function, good, bad):
    getattr(opsmith, function)(X, *good)
    with pytest.raises(TypeError):
        getattr(opsmith, function)(X, *bad)


def test_a_plan_for_numbers_does_not_serve_tensors_that_hold_them(torch_kind):
    start = np.array(11, np.int32)
    for _ in range(2):
        assert type(opsmith.range(start[()], 14)) is np.ndarray
        assert torch_kind.owns(opsmith.range(torch_kind.put(start), 14))


def test_a_list_changed_after_a_call_is_read_again():
    multiples = [1, 2]
    opsmith.tile(X, multiples)
    multiples[0] = 3
    assert opsmith.tile(X, multiples).shape == (6, 4)


def test_a_tensor_attribute_changed_after_a_call_is_read_again(mutable_kind):
    x, k = mutable_kind.put(X), mutable_kind.put(np.array(1))
    for count in (1, 2):
        k[...] = count
        assert mutable_kind.run("top_k", x, k)[0].shape == (2, count)


def test_one_shape_in_several_layouts_and_dtypes(kind):
    items = np.arange(40, dtype=np.int32)
    square = items[:16].reshape(4, 4)
    shifted, stepped = items[1:17].reshape(4, 4), items[:32:2].reshape(4, 4)
    for x in [square, square.T, shifted, stepped, square.astype(np.float32)] * 2:
        assert_matches(kind.call("cumsum", x, 1), reference.cumsum(x, 1))


@pytest.mark.parametrize("order", "CF")
def test_a_slice_keeps_the_order_of_its_input_in_memory(order):
    x = np.arange(120.0).reshape(4, 5, 6).copy(order)
    result = opsmith.strided_slice(x, [0, 0, 2, 5], [3, 0, 3, 0], [1, 1, 1, -2], 0, 0, 0, 2, 4)
    assert_matches(result, x[:3, None, 2, 5:0:-2])
    assert result.flags[order]


def test_the_cache_is_bounded_and_evicted_plans_are_made_again():
    for length in [*range(1, eager.PLANS_PER_FUNCTION + 50), 1]:
        assert opsmith.cumsum(np.ones(length))[-1] == length
    assert len(eager.functions[scans.cumsum].plans) == eager.PLANS_PER_FUNCTION


@pytest.mark.parametrize(
    ("device", "target"), [("cpu", Target("cpu", 4)), ("cuda:0", Target("sm_90", 132))]
)
def test_a_plan_needs_no_device_and_cannot_be_changed(device, target):
    spec = opsmith.TensorSpec((8, 4096), "float16", device)
    arguments = {"x": spec, "axis": 1, "exclusive": False, "reverse": False}
    plan = make_plan(scans.cumsum, arguments, device, target)
    assert plan.outputs == (spec,)
    assert isinstance(plan.launches, tuple)
    launch = plan.launches[0]
    for record, field in ((plan, "workspace_size"), (launch, "grid"), (spec, "shape")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(record, field, 0)
    for mapping in (plan.inputs, launch.arguments):
        with pytest.raises(TypeError):
            mapping["x"] = None


ROW = np.arange(1 << 18, dtype=np.float32)


@pytest.mark.parametrize("row", [ROW[::1024], ROW.reshape(16, -1)[:, :16]], ids=["stepped", "gaps"])
@pytest.mark.parametrize("function", ["unsorted_segment_sum", "unsorted_segment_max"])
def test_a_broadcast_row_of_updates_is_not_expanded(function, row):
    ids = np.arange(4000) % 1000
    arguments = np.broadcast_to(row, (len(ids), *row.shape)), ids, 1000
    plan, _ = plan_call(Target("cpu", cores=2), function, *arguments)
    assert plan.workspace_size < arguments[0].nbytes // 10
    assert_matches(getattr(opsmith, function)(*arguments), getattr(reference, function)(*arguments))
