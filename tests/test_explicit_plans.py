"""`opsmith.plan`, and the chips that it can be bound to."""

import json
import tracemalloc

import numpy as np
import pytest
import reference
import torch
from kinds import assert_matches, needs_gpu
from processes import output_of

import opsmith
from opsmith import TensorSpec

X = np.arange(24, dtype=np.float32).reshape(4, 6)
IDS = np.array([3, 0, 3, -1])


def test_a_plan_shows_its_outputs_key_tiling_and_workspace():
    plan = opsmith.plan(opsmith.top_k, TensorSpec((8, 4096), "float16"), 5)
    assert plan.outputs == (TensorSpec((8, 5), "float16"), TensorSpec((8, 5), "int64"))
    assert plan.workspace_size > 0
    assert json.loads(json.dumps(plan.tiling))["launches"][0]["arguments"]["k"] == 5
    assert f"tiling key {plan.tiling_key}" in repr(plan)
    with pytest.raises(AttributeError):
        plan.workspace_size = 0


def test_the_key_follows_the_binaries_and_the_tiling_follows_the_scalars():
    half, single = TensorSpec((8, 4096), "float16"), TensorSpec((8, 4096), "float32")
    first, second, third = (
        opsmith.plan(opsmith.logit, *call) for call in [(half, 0.25), (half, 0.125), (single, 0.25)]
    )
    assert first.tiling_key == second.tiling_key != third.tiling_key
    assert first.tiling != second.tiling


def test_planning_for_a_gpu_needs_no_device_and_no_compiler():
    program = """
        import sys
        sys.modules["torch"] = sys.modules["triton"] = sys.modules["numba"] = None
        import opsmith
        plan = opsmith.plan(opsmith.gather, opsmith.TensorSpec((9, 4), "int8", "cuda"), [1, 2])
        print(plan.outputs[0], plan.tiling["target"])
    """
    assert output_of(program) == "int8[2, 4] on cuda sm_90"


def test_a_plan_gives_what_the_function_gives(kind):
    if kind.name == "interpreter":
        pytest.skip("the interpreter stands in for eager calls only")
    x, ids = kind.put(X), kind.put(IDS)
    plan = opsmith.plan(opsmith.unsorted_segment_sum, x, ids, 5)
    for result in (plan(x, ids), plan(x, ids), plan(x, segment_ids=IDS.tolist())):
        assert_matches(kind.read(result), reference.unsorted_segment_sum(X, IDS, 5))


def test_results_go_to_the_outputs_given(mutable_kind):
    x = mutable_kind.put(X)
    plan = opsmith.plan(opsmith.top_k, x, 2)
    out = tuple(mutable_kind.put(np.zeros(spec.shape, spec.dtype)) for spec in plan.outputs)
    workspace = mutable_kind.put(np.full(plan.workspace_size + 8, 0xAB, np.uint8))
    for _ in range(2):
        results = plan(x, out=out, workspace=workspace)
        assert all(result is own for result, own in zip(results, out, strict=True))
        assert_matches(tuple(map(mutable_kind.get, out)), reference.top_k(X, 2))


def test_with_output_and_workspace_nothing_is_allocated(real_kind):
    x, ids = real_kind.put(np.ones((1 << 16, 4), np.float32)), real_kind.put(np.arange(1 << 16))
    plan = opsmith.plan(opsmith.unsorted_segment_sum, x, ids, 1 << 16)
    out, workspace = x * 0, real_kind.put(np.zeros(plan.workspace_size, np.uint8))
    plan(x, ids, out=out, workspace=workspace)

    def allocations():
        return torch.cuda.memory_stats()["allocation.all.allocated"] if real_kind.is_gpu else 0

    before = allocations()
    tracemalloc.start()
    plan(x, ids, out=out, workspace=workspace)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak < 4096 < plan.workspace_size, allocations()) == (True, before)
    assert (real_kind.get(out) == 1).all()


@pytest.mark.parametrize(
    ("x", "lent", "message"),
    [
        (X[:2], {}, r"x is float32\[2, 6\] on cpu; the plan is for float32\[4, 6\]"),
        (X.astype(float), {}, "x is float64"),
        (np.asfortranarray(X), {}, r"with strides \(1, 4\)"),
        (X, {"out": X.T.copy()}, r"out is float32\[6, 4\]"),
        (X, {"out": (X.copy(), X.copy())}, "out holds 2 tensors"),
        (X, {"out": np.frombuffer(X.tobytes(), "f").reshape(4, 6)}, "out is read-only"),
        (X, {"out": X}, "out overlaps x"),
        (X, {"stream": 7}, "on the CPU it must be None"),
    ],
)
def test_what_does_not_fit_is_a_value_error(x, lent, message):
    plan = opsmith.plan(opsmith.reverse, X, 1)
    plan(X, out=X.copy())
    with pytest.raises(ValueError, match=message):
        plan(x, **lent)


def test_a_number_may_be_given_again_but_not_changed():
    plan = opsmith.plan(opsmith.masked_fill, torch.ones(2, requires_grad=True), [True, False], 5)
    x, mask = torch.ones(2), torch.tensor([True, False])
    assert plan(x, mask).tolist() == plan(x, mask, 5).tolist() == [5, 1]
    with pytest.raises(ValueError, match="value is 6; the plan is for 5"):
        plan(x, mask, 6)


def test_a_list_of_fractions_is_no_list_of_indices():
    with pytest.raises(ValueError, match="indices is a list of float64"):
        opsmith.plan(opsmith.gather, X, [1, 2])(X, [1.5, 2])


def test_a_workspace_must_be_large_enough_and_apart():
    x = np.ones((4, 4096), np.float32)
    plan = opsmith.plan(opsmith.top_k, x, 2)
    with pytest.raises(ValueError, match=f"at least {plan.workspace_size} contiguous bytes"):
        plan(x, workspace=np.zeros(plan.workspace_size - 1, np.uint8))
    with pytest.raises(ValueError, match="workspace overlaps x"):
        plan(x, workspace=x)


@pytest.mark.parametrize("put", [np.asarray, torch.from_numpy])
def test_a_warm_plan_still_refuses_a_workspace_off_its_boundary(put):
    x = np.arange(4096, dtype=np.float32)
    plan = opsmith.plan(opsmith.top_k, x, 2)
    memory = np.zeros(plan.workspace_size + 32, np.uint8)
    first = -memory.ctypes.data % 16
    aligned, shifted = (put(memory[first + by :][: plan.workspace_size]) for by in (0, 13))
    assert plan(put(x), workspace=aligned)[1].tolist() == [4095, 4094]
    with pytest.raises(ValueError, match="from a 16-byte boundary"):
        plan(put(x), workspace=shifted)


def test_a_map_can_write_over_its_operand(real_kind):
    x = real_kind.put(X)
    opsmith.plan(opsmith.shrink, x, 2.0, 1.0)(x, out=x)
    assert_matches(real_kind.get(x), reference.shrink(X, 2.0, 1.0))


def test_a_plan_for_a_strided_output_leaves_its_gaps_alone(real_kind):
    x, wide = real_kind.put(X), real_kind.put(np.zeros((4, 12), np.float32))
    opsmith.plan(opsmith.cumsum, x, 1, out=wide[:, ::2])(x, out=wide[:, ::2])
    assert_matches(real_kind.get(wide), np.stack([X.cumsum(1), 0 * X], -1).reshape(4, 12))


def test_a_plan_in_place_reads_an_overlapping_operand_first(real_kind):
    x, ids = real_kind.put(np.float32([1, 2, 3])), real_kind.put(np.array([1, 2]))
    plan = opsmith.plan(opsmith.inplace_add, x, ids, x[:2])
    assert plan(x, ids, x[:2]) is x
    assert x.tolist() == [1, 3, 5]


def test_writing_to_a_tensor_that_autograd_saved_is_noticed():
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * saved).sum()
    opsmith.plan(opsmith.shrink, saved)(torch.ones(3), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@needs_gpu
@pytest.mark.parametrize("owns_output", [True, False])
def test_a_plan_runs_on_the_given_stream(owns_output):
    x, stream = torch.zeros(9, device="cuda"), torch.cuda.Stream()
    plan = opsmith.plan(opsmith.cumsum, TensorSpec((9,), "float32", "cuda"))
    out = torch.empty_like(x) if owns_output else None
    for value in (1, 2, 3):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)
            x.fill_(value)
        result = plan(x, out=out, stream=stream)
        stream.synchronize()
        assert result[-1] == 9 * value


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("ascend910_95", "ascend950"),
        ("Ascend 950DT", "ascend950"),
        ("Atlas A3 training and inference", "ascend910_93"),
        ("atlas-a2", "ascend910b"),
        (" Ascend910B ", "ascend910b"),
        ("Atlas 200I/500 A2 inference", "ascend310b"),
        ("Atlas inference series", "ascend310p"),
        ("Atlas training series", "ascend910"),
    ],
)
def test_a_chip_is_found_by_unit_or_product(name, unit):
    assert opsmith.plan(opsmith.cumsum, X.astype(float), chip=name).chip.unit == unit


NEWER = ["ascend950", "ascend910_93", "ascend910b"]
UNITS = [*NEWER, "ascend310b", "ascend310p", "ascend910"]


@pytest.mark.parametrize(
    ("function", "dtype", "units"),
    [
        ("masked_fill", "int8", UNITS),
        ("masked_fill", "bool", UNITS),
        ("masked_fill", "bfloat16", NEWER),
        ("masked_fill", "int64", []),
        ("logit", "bfloat16", NEWER),
        ("logit", "float64", []),
        ("logit_grad", "float16", NEWER),
        ("shrink", "float32", ["ascend950"]),
        ("shrink", "bfloat16", []),
    ],
)
def test_a_chip_refuses_a_dtype_and_names_those_that_take_it(function, dtype, units):
    x = TensorSpec((4,), dtype)
    rest = {"masked_fill": (TensorSpec((4,), "bool"), 0), "logit_grad": (x,)}.get(function, ())
    for unit in units:
        assert opsmith.plan(getattr(opsmith, function), x, *rest, chip=unit).outputs == (x,)
    for unit in set(UNITS) - set(units):
        with pytest.raises(TypeError, match=f"{dtype}.*{unit}.*: {', '.join(units) or 'none'}$"):
            opsmith.plan(getattr(opsmith, function), x, *rest, chip=unit)


def test_an_npu_plan_can_be_read_but_not_run():
    plan = opsmith.plan(opsmith.cumsum, TensorSpec((1 << 30, 2), "int8", "npu"), chip="Atlas A2")
    assert max(launch["grid"] for launch in plan.tiling["launches"]) == 65535
    with pytest.raises(ValueError, match="cannot run"):
        plan(X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: opsmith.plan(np.cumsum, X), TypeError, "must be an opsmith operator"),
        (lambda: opsmith.plan(opsmith.cumsum, X, chip="h100"), ValueError, "one of ascend950"),
        (lambda: opsmith.plan(opsmith.cumsum, X, 2), ValueError, "cumsum: axis is 2"),
        (lambda: opsmith.plan(opsmith.top_k, X, TensorSpec((), int)), TypeError, "its value"),
        (lambda: opsmith.plan(opsmith.cumsum, X)(X, 0), TypeError, r"takes the tensors \(x\)"),
    ],
)
def test_a_mistake_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()
