"""Every kernel variant gives the reference's result, and every GPU variant compiles."""

import re

import numpy as np
import planning
import pytest
import reference
import torch
import variants
import variants_cpu
from kinds import HAS_GPU, assert_matches, forget_plans, named, needs_gpu
from planning import H100, plan_call
from processes import ROOT, run_python

import opsmith
from opsmith.core import dtypes
from opsmith.core.spec import TensorSpec
from opsmith.families.rank.gpu import turns
from opsmith.families.scan import gpu as scan_tiling
from opsmith.families.scatter.gpu import piles
from opsmith.families.shared.target import Target
from opsmith.runtime.plan import make_plan
from opsmith.toolchain.plans import declaration_of

CORES = {"interpreter": 2, "numpy": 40, "cuda": 132}


@pytest.mark.parametrize("name", variants.CALLS)
def test_variant_matches_the_reference(device_kind, name):
    function, *arguments = variants.CALLS[name](CORES[device_kind.name])
    actual = device_kind.call(function, *arguments)
    assert_matches(actual, getattr(reference, function)(*arguments), function)


def check_with_new_plans(kind, name):
    forget_plans()
    test_variant_matches_the_reference(kind, name)
    forget_plans()


@pytest.mark.parametrize("name", variants.WIDE)
def test_variant_with_64_bit_offsets(device_kind, name, monkeypatch):
    monkeypatch.setattr(dtypes, "NARROW_LIMIT", 0)
    check_with_new_plans(device_kind, name)


@needs_gpu
@pytest.mark.parametrize("name", variants.WIDE)
def test_variant_with_64_bit_offsets_and_32_bit_counters_on_a_gpu(name, monkeypatch):
    monkeypatch.setattr(dtypes, "NARROW_LIMIT", variants.NARROW_LIMITS[1])
    check_with_new_plans(named("cuda"), name)


@pytest.mark.parametrize("tiles", [3, 70])
@pytest.mark.parametrize(
    "name", ["scan strips in turns", "scan product in turns", "scan product vector"]
)
def test_a_scan_in_short_turns(device_kind, name, tiles, monkeypatch):
    in_turns = scan_tiling.in_turns
    monkeypatch.setattr(scan_tiling, "in_turns", lambda *sizes: in_turns(*sizes[:2], tiles))
    check_with_new_plans(device_kind, name)


@pytest.mark.parametrize("function", ["cumsum", "cumprod"])
@pytest.mark.parametrize("shape", [(1 << 30,), (1 << 24, 60), (1 << 15, 1 << 15), (600, 1 << 21)])
def test_a_gpu_scan_needs_no_more_than_a_megabyte(function, shape):
    plan, _ = plan_call(H100, function, np.broadcast_to(np.float16(1), shape))
    assert plan.workspace_size <= 1 << 20


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("k", [50, 1000, 2048, 2049, 4096])
@pytest.mark.parametrize(
    ("rows", "n"),
    [
        *((1024, 50_257), (256, 1 << 17), (64, 1 << 20), (16, 1_000_001)),
        *((2, 1 << 24), (1, 1 << 24), (1, 42_000_001), (1, 1 << 26)),
    ],
)
def test_a_gpu_top_k_needs_little_more_memory_than_pytorch(rows, n, k, dtype):
    for shape, dim in ((rows, n), 1), ((n, rows), 0):
        plan, _ = plan_call(H100, "top_k", np.empty(shape, dtype), k, dim=dim)
        assert plan.workspace_size <= rows * (n // 32 + 24 * k) + (1 << 20)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int64])
@pytest.mark.parametrize("function", ["inplace_add", "inplace_update"])
def test_a_gpu_scatter_needs_no_more_than_24_bytes_an_index_and_a_megabyte(function, dtype):
    rng = np.random.default_rng(0)
    for places, count, inner in (
        np.exp2(rng.uniform(0, [24, 24, 10], (1000, 3))).astype(int).tolist()
    ):
        x, v = (TensorSpec((rows, inner), dtype) for rows in (places, count))
        arguments = {"x": x, "indices": TensorSpec((count,), np.int64), "v": v}
        plan = make_plan(declaration_of(getattr(opsmith, function)), arguments, "cpu", H100)
        assert plan.workspace_size <= 24 * count + (1 << 20), arguments


def test_a_sum_into_very_few_places_is_not_left_to_one_program():
    x, ids = np.empty((23_659, 4), np.float32), np.empty(23_659, np.int64)
    plan, _ = plan_call(H100, "unsorted_segment_sum", x, ids, 4)
    assert plan.launches[0].kernel == "tables.accumulate"


def test_padding_alone_does_not_make_rows_take_turns():
    plan, _ = plan_call(H100, "top_k", np.empty((10_914, 3658), np.float32), 1)
    assert [launch.kernel for launch in plan.launches].count("groups.descend") == 1


@pytest.mark.parametrize(
    ("shape", "dim"), [((7, 20_000), 1), ((7, 20_001), 1), ((20_000, 5), 0), ((3, 20_000, 2), 1)]
)
@pytest.mark.parametrize("k", [1, 20])
@pytest.mark.parametrize("share", [0.7, 0.01])
def test_a_top_k_whose_rows_take_turns(device_kind, shape, dim, k, share, monkeypatch):
    call = "top_k", variants.integers(*shape, high=999, dtype=np.float64), k, True, dim
    whole, _ = plan_call(H100, *call)
    monkeypatch.setattr(turns, "room_for", lambda _: int(whole.workspace_size * share))
    assert len(plan_call(H100, *call)[0].launches) > len(whole.launches)
    monkeypatch.setitem(variants.CALLS, "in turns", lambda _: call)
    check_with_new_plans(device_kind, "in turns")


@pytest.mark.parametrize("family", sorted({name.split()[0] for name in variants.CALLS}))
def test_variants_compile_for_sm_90(family):
    names = [name for name in variants.CALLS if name.split()[0] == family]
    process = run_python(planning.__file__, *names, TRITON_INTERPRET=0)
    assert process.returncode == 0, process.stderr
    assert process.stdout.splitlines() == names


@pytest.mark.parametrize(
    ("backend", "target", "cores"),
    [
        ("cpu", Target("cpu", 2), CORES["numpy"]),
        ("gpu", Target("sm_90", 2), CORES["interpreter"]),
        ("gpu", planning.H100, CORES["cuda"]),
    ],
)
def test_the_calls_reach_every_kernel(backend, target, cores):
    files = (ROOT / "src/opsmith/families").rglob("*.py")
    # test_general.py and test_gradients.py reach the kernels of these.
    own = (file for file in files if not {"general", "recurrence.py"} & set(file.parts[-2:]))
    source = "".join(file.read_text() for file in own)
    mentioned = set(re.findall(r'"(\w+)\.(\w+)"', source))
    folder = ROOT / "src/opsmith/backends" / backend / "kernels"
    kernels = {
        f"{module}.{function}"
        for module, function in mentioned
        if (folder / f"{module}.py").exists()
        and f"def {function}(" in (folder / f"{module}.py").read_text()
    }
    plans = [planning.plan_call(target, *call(cores))[0] for call in variants.CALLS.values()]
    if backend == "cpu":
        plans += [planning.plan_call(target, *call())[0] for call in variants_cpu.CALLS.values()]
    assert {launch.kernel for plan in plans for launch in plan.launches} == kernels


@needs_gpu
@pytest.mark.parametrize("name", [n for n in variants.CALLS if n.startswith(("scan", "scatter"))])
def test_a_hundred_repeats_on_a_gpu_give_the_same_bits(name):
    function, *arguments = variants.CALLS[name](CORES["cuda"])
    cuda = named("cuda")

    def inexact(value):
        """With digits all the way down, so that another order of arithmetic would show."""
        if not isinstance(value, np.ndarray):
            return value
        tensor = cuda.put(value)
        if tensor.is_floating_point():
            tensor *= 1 + (torch.rand_like(tensor) - 0.5) / 64
        return tensor

    first, *rest = map(inexact, arguments)
    original = first.clone()

    def bits():
        result = getattr(opsmith, function)(first.copy_(original), *rest)
        return result.contiguous().view(torch.uint8).clone()

    expected = bits()
    assert all(torch.equal(bits(), expected) for _ in range(100))


@pytest.mark.parametrize("name", ["top_k sampling", "top_k many", "top_k own maxima"])
def test_top_k_with_the_shared_memory_of_an_older_card(device_kind, name, monkeypatch):
    monkeypatch.setattr(Target, "has_room", False)
    check_with_new_plans(device_kind, name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", ["inplace_add", "inplace_sub"])
def test_sums_of_odd_rows_keep_subnormals_and_signed_zeros(device_kind, function, dtype):
    """A GPU sends these by atomics, which would flush them."""
    rng, tiny = np.random.default_rng(0), np.finfo(dtype).smallest_normal
    values = dtype([0, -0.0, tiny / 8, -tiny / 8, tiny, -1.5 * tiny, 2.0**-101, 2.0**-100, 1])
    x, v = rng.choice(values, (2509, 7)), rng.choice(values, (2500, 7))
    ids = rng.permutation(len(x))[: len(v)]
    for target in H100, Target("sm_90", CORES["interpreter"]):
        assert plan_call(target, function, x, ids, v)[0].launches[-1].arguments["SENDS"].value
    expected = x.copy()
    expected[ids] += v if function == "inplace_add" else -v
    assert device_kind.call(function, x, ids, v).tobytes() == expected.tobytes()


@pytest.mark.skipif(HAS_GPU, reason="a GPU reaches them through the variants")
def test_busy_piles_are_summed_in_strips_if_cores_are_spare(monkeypatch):
    target = Target("sm_90", cores=8)
    monkeypatch.setattr("interpreter.SMALL_GPU", target)
    monkeypatch.setattr("opsmith.families.scatter.gpu.tile", piles.by_piling)
    call = variants.counts(90, 19), variants.skewed(1500, 90), variants.counts(1500, 19)
    assert plan_call(target, "inplace_add", *call)[0].launches[0].grid == 2 * 3
    expected = reference.inplace_add(*call)
    assert_matches(named("interpreter").call("inplace_add", *call), expected)


@pytest.mark.parametrize("name", ["scatter busy piles", "scatter piles of few places"])
def test_piles_with_room_for_few_sums(device_kind, name, monkeypatch):
    monkeypatch.setattr(piles, "SUMS", [min(piles.SUMS)])
    check_with_new_plans(device_kind, name)
