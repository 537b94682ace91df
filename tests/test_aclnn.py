"""The two-phase calls: results, statuses and the lives of executors."""

import inspect
import threading
import weakref

import numpy as np
import pytest
import reference
import torch
from kinds import HAS_GPU, assert_matches, needs_gpu
from processes import ROOT, output_of, run_python

from opsmith import aclnn
from opsmith.backends.cpu import launcher
from opsmith.families.scan import cpu as scan_tiling
from opsmith.ops import copies
from opsmith.toolchain import plans

X = np.float32([[0.1, 0.7, 0.2], [0.5, 0.9, 0.4]])
MASK = np.array([True, False, True])
IDS, POINTS = np.array([2, 0]), np.array([[1, 2], [0, -1], [1, 2]])
ON, OFF = np.array(2, np.float32), np.array(-1, np.float32)

# The arguments before the outputs, and the results.
ENTRIES = {
    "Logit": ((X, 0.2), reference.logit(X, 0.2)),
    "LogitGrad": ((X, 2 * X, -1.0), reference.logit_grad(X, 2 * X)),
    "Shrink": ((X, 0.3, 0.1), reference.shrink(X, 0.3, 0.1)),
    "InplaceMaskedFillScalar": ((X, MASK, 3), np.where(MASK, np.float32(3), X)),
    "InplaceMaskedFillTensor": ((X, MASK, np.array(3)), np.where(MASK, np.float32(3), X)),
    "SWhere": ((MASK, X, -X), np.where(MASK, X, -X)),
    "Cumsum": ((np.int8([100, 100]), 0, "int32"), np.int32([100, 200])),
    "CumsumV2": ((X, 1, True, False), reference.cumsum(X, 1, True, False)),
    "Cumprod": ((X, 1, "float32"), np.cumprod(X, 1)),
    "GatherV2": ((X, 1, IDS), X[:, IDS]),
    "Gather": ((X, 1, IDS[:, None]), np.float32([[0.2], [0.5]])),
    "GatherNd": ((X, POINTS, True), np.float32([0.4, 0.2, 0.4])),
    "ScatterNd": ((X, POINTS, np.float32([5, 6, 7])), np.float32([[0.1, 0.7, 6], [0.5, 0.9, 7]])),
    "Topk": ((X, 2, 1, False, True), reference.top_k(X, 2, True, 1, False)),
    "OneHot": ((IDS, 3, ON[None], OFF, 0), np.float32([[-1, 2], [-1, -1], [2, -1]])),
    "Arange": ((1, 8, 3), np.float32([1, 4, 7])),
    "Repeat": ((X, [2, 1]), np.tile(X, (2, 1))),
    "Flip": ((X, [1]), X[:, ::-1]),
    "StridedSlice": ((X, [1, 0], [0, 0], [1, -1], 2, 2, 0, 0, 1), X[1, ::-1]),
    "SliceV2": ((X, [0], [3], [1], [2]), X[:, ::2]),
}


def phases(name):
    return getattr(aclnn, f"aclnn{name}GetWorkspaceSize"), getattr(aclnn, f"aclnn{name}")


def call(kind, name, *arguments):
    first, second = phases(name)
    status, size, executor = first(*arguments)
    assert status == 0, aclnn.aclGetRecentErrMsg()
    workspace = kind.put(np.zeros(size, np.uint8)) if size else None
    assert second(workspace, size, executor, None) == 0, aclnn.aclGetRecentErrMsg()


def tensors_of(kind, name, strided=False):
    """An entry's arguments, its outputs, and what they should come to hold."""
    arguments, expected = ENTRIES[name]
    expected = expected if isinstance(expected, tuple) else (expected,)

    def put(array):
        return kind.put(np.stack([array] * 2, -1)[..., 1] if strided else array)

    arguments = [put(value) if isinstance(value, np.ndarray) else value for value in arguments]
    if name.startswith("Inplace"):
        return arguments, arguments[:1], expected
    outputs = [put(np.zeros_like(array, order="C")) for array in expected]
    return arguments + outputs, outputs, expected


@pytest.mark.parametrize("strided", [False, True], ids=["dense", "strided"])
@pytest.mark.parametrize("name", ENTRIES)
def test_an_entry_fills_its_outputs(real_kind, name, strided):
    arguments, outputs, expected = tensors_of(real_kind, name, strided)
    call(real_kind, name, *arguments)
    assert_matches(tuple(map(real_kind.get, outputs)), expected, "logit")


def test_every_entry_is_tested():
    names = [name for name in vars(aclnn) if name.endswith("GetWorkspaceSize")]
    assert names == [f"aclnn{name}GetWorkspaceSize" for name in ENTRIES]


@pytest.mark.parametrize("name", ENTRIES)
def test_a_null_argument_is_named(real_kind, name):
    first, _ = phases(name)
    arguments, _, _ = tensors_of(real_kind, name)
    for i, parameter in enumerate(inspect.signature(first).parameters):
        assert first(*arguments[:i], None, *arguments[i + 1 :]) == (161001, 0, None)
        assert f"{parameter} is None" in aclnn.aclGetRecentErrMsg()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Logit", (IDS, 0.1, IDS.copy()), "dtype int64"),
        ("Logit", (X, 0.1, X.T.copy()), "out is float32[3, 2]"),
        ("Logit", (X, 0.1, X.astype(float)), "out is float64[2, 3]"),
        ("Logit", (X, 0.1, X.tolist()), "out is a list"),
        ("Logit", (X, 0.1, np.broadcast_to(ON, X.shape)), "read-only"),
        ("Logit", (X, 0.1), "missing a required argument"),
        ("Shrink", (X, -0.5, 0.0, X.copy()), "lambd is -0.5"),
        ("InplaceMaskedFillScalar", (X[0].copy(), X > 0, 1), "must be float32[2, 3]"),
        ("InplaceMaskedFillScalar", (np.int8([1, 2, 3]), MASK, 300), "does not fit int8"),
        ("Cumsum", (X, 0, "float64", X.copy()), "must be float64[2, 3]"),
    ],
)
def test_an_invalid_argument_is_explained(name, arguments, message):
    assert phases(name)[0](*arguments) == (aclnn.ACLNN_ERR_PARAM_INVALID, 0, None)
    assert message in aclnn.aclGetRecentErrMsg()


def test_phase_one_computes_nothing_and_phase_two_reads_the_latest_data():
    x, out = X.copy(), np.zeros_like(X)
    _, size, executor = aclnn.aclnnFlipGetWorkspaceSize(x, [0], out)
    assert not out.any()
    x *= 2
    assert aclnn.aclnnFlip(None, size, executor, None) == 0
    assert_matches(out, 2 * X[::-1])


def test_an_output_may_be_an_input(real_kind):
    x = real_kind.put(X)
    call(real_kind, "Flip", x, [1], x)
    assert_matches(real_kind.get(x), X[:, ::-1])


def test_outputs_that_overlap_are_refused_in_phase_one(real_kind):
    x, out = real_kind.put(np.arange(8)), real_kind.put(np.zeros(4, np.int64))

    def status(indices):
        return aclnn.aclnnTopkGetWorkspaceSize(x, 2, 0, True, True, out[:2], indices)[0]

    assert status(out[2:]) == aclnn.ACLNN_SUCCESS
    assert status(out[:2]) == status(out[1:3]) == aclnn.ACLNN_ERR_PARAM_INVALID
    assert "outputs overlap" in aclnn.aclGetRecentErrMsg()


def test_an_executor_is_spent_by_one_run_and_lets_go_of_its_tensors():
    out = np.zeros_like(X)
    _, size, executor = aclnn.aclnnLogitGetWorkspaceSize(X, 0.1, out)
    assert aclnn.aclSetInputTensorAddr(executor, 0, X) == 161002
    assert aclnn.aclnnShrink(None, size, executor, None) == 161002
    assert aclnn.aclnnLogit(None, size, executor, None) == 0
    assert aclnn.aclnnLogit(None, size, executor, None) == 561103
    assert aclnn.aclSetAclOpExecutorRepeatable(executor) == 561103
    assert aclnn.aclnnLogit(None, 0, None, None) == 561103
    held, out = weakref.ref(out), None
    assert held() is None


def test_a_repeatable_executor_swaps_buffers_but_not_shapes(real_kind):
    x, doubled, out, other = map(real_kind.put, (X, 2 * X, 0 * X, 0 * X))
    _, size, executor = aclnn.aclnnFlipGetWorkspaceSize(x, [0], out)
    assert aclnn.aclSetAclOpExecutorRepeatable(executor) == 0
    assert aclnn.aclnnFlip(None, size, executor, None) == 0
    address = other.data_ptr() if real_kind.is_gpu else other.ctypes.data
    assert aclnn.aclSetInputTensorAddr(executor, 0, doubled) == 0
    assert aclnn.aclSetOutputTensorAddr(executor, 0, out, address) == 0
    assert aclnn.aclSetInputTensorAddr(executor, 0, x[:1]) == 161002
    assert aclnn.aclSetInputTensorAddr(executor, 1, x) == 161002
    assert aclnn.aclSetOutputTensorAddr(executor, 0, None) == 161001
    assert aclnn.aclnnFlip(None, size, executor, None) == 0
    assert_matches((real_kind.get(out), real_kind.get(other)), (X[::-1], 2 * X[::-1]))
    assert aclnn.aclDestroyAclOpExecutor(executor) == 0
    assert aclnn.aclnnFlip(None, size, executor, None) == 561103


def test_a_workspace_must_be_there_and_large_enough():
    out = np.zeros((3, 2), np.float32).T
    _, size, executor = aclnn.aclnnRepeatGetWorkspaceSize(X, [1, 1], out)
    workspace = np.zeros(size, np.uint8)
    assert aclnn.aclnnRepeat(None, size, executor, None) == 161001
    assert aclnn.aclnnRepeat(workspace, size - 1, executor, None) == 161002
    assert aclnn.aclnnRepeat(workspace[:-1], size, executor, None) == 161002
    assert aclnn.aclnnRepeat(workspace, size, executor, None) == 0


def test_a_bad_index_is_a_status_of_phase_two():
    _, size, executor = aclnn.aclnnGatherV2GetWorkspaceSize(X, 1, IDS + 5, np.zeros((2, 2), "f"))
    assert aclnn.aclnnGatherV2(None, size, executor, None) == 161002
    assert "holds 7" in aclnn.aclGetRecentErrMsg()


def test_inner_faults_have_the_status_of_their_step(monkeypatch):
    def broken(*arguments):
        raise ZeroDivisionError

    x = np.ones(77, np.float32)
    monkeypatch.setattr(copies, "distinct_axes", broken)
    monkeypatch.setattr(scan_tiling, "tile", broken)
    assert aclnn.aclnnFlipGetWorkspaceSize(x, [0], x.copy())[0] == 561001
    assert aclnn.aclnnCumsumV2GetWorkspaceSize(x, 0, False, False, x.copy())[0] == 561002


def test_a_missing_binary_is_561003(tmp_path):
    program = """
        import numpy as np, opsmith
        print(opsmith.aclnn.aclnnLogitGetWorkspaceSize(np.ones(3), 0.1, np.ones(3)))
    """
    assert (
        output_of(program, OPSMITH_CACHE_DIR=tmp_path, OPSMITH_NO_COMPILE=1) == "(561003, 0, None)"
    )


def test_each_thread_has_its_own_message():
    aclnn.aclDestroyAclOpExecutor(None)
    seen = []
    thread = threading.Thread(target=lambda: seen.append(aclnn.aclGetRecentErrMsg()))
    thread.start()
    thread.join()
    assert (seen, aclnn.aclGetRecentErrMsg()) == ([""], "aclDestroyAclOpExecutor: executor is None")


@needs_gpu
def test_phase_two_queues_on_the_given_stream():
    x, out, stream = (
        torch.zeros(9, device="cuda"),
        torch.ones(9, device="cuda"),
        torch.cuda.Stream(),
    )
    _, size, executor = aclnn.aclnnFlipGetWorkspaceSize(x, [0], out)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        x.fill_(5)
    assert aclnn.aclnnFlip(None, size, executor, stream) == 0
    stream.synchronize()
    assert out.tolist() == [5] * 9


@pytest.mark.parametrize("options", [[], ["cuda"]][: 1 + HAS_GPU])
def test_the_example_prints_the_right_results(options):
    process = run_python(ROOT / "examples/aclnn_calls.py", *options)
    assert process.stdout.splitlines() == [
        "Logit [-6.9068, -1.0986, 0.0, 2.1972]",
        "LogitGrad [0.0, 5.3333, 8.0, 11.1111]",
        "Shrink [0.0, 0.0, 0.4, 0.8]",
        "Shrink [-1.9, 0.0, 0.0, 1.9]",
        "InplaceMaskedFillScalar [-1.0, 0.25, 0.5, -1.0]",
        "161002 aclnnShrinkGetWorkspaceSize: lambd is -1.0; it must be at least 0",
    ], process.stderr


@pytest.mark.parametrize(("error", "status"), [(RuntimeError, 361001), (KeyError, 561000)])
def test_a_launch_that_fails_is_a_status_and_leaves_the_executor_usable(monkeypatch, error, status):
    faults, program = [error("the launch failed")], launcher.program

    def failing_once(*arguments):
        def launch(*addresses):
            if faults:
                raise faults.pop()
            return program(*arguments)(*addresses)

        return launch

    monkeypatch.setattr(plans, "recent", {})
    monkeypatch.setattr(launcher, "program", failing_once)
    out = np.zeros_like(X)
    _, size, executor = aclnn.aclnnFlipGetWorkspaceSize(X, [1], out)
    assert aclnn.aclnnFlip(None, size, executor) == status
    assert "the launch failed" in aclnn.aclGetRecentErrMsg()
    assert aclnn.aclnnFlip(None, size, executor) == 0
    assert (out == X[:, ::-1]).all()


def test_a_raw_address_may_be_any_integer_that_can_be_one():
    out, other = np.zeros_like(X), np.zeros_like(X)
    _, size, executor = aclnn.aclnnFlipGetWorkspaceSize(X, [1], out)
    aclnn.aclSetAclOpExecutorRepeatable(executor)
    assert aclnn.aclSetOutputTensorAddr(executor, 0, out, np.uint64(other.ctypes.data)) == 0
    for impossible in (-16, 2**64):
        assert aclnn.aclSetOutputTensorAddr(executor, 0, out, impossible) == 161002
    assert aclnn.aclnnFlip(None, size, executor) == 0
    assert (other == X[:, ::-1]).all()
