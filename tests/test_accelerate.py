"""`opsmith.accelerate`, against PyTorch's own kernels on PyTorch's own samples."""

import gc
import sys
import threading
import warnings
import zlib
from collections import deque
from functools import partial

import pytest
import torch
from processes import output_of
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing import assert_close
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import opsmith
from opsmith.bench import takeovers
from opsmith.pytorch import accelerate
from opsmith.pytorch.accelerate import gate, override

# OpInfo's names, with the ATen operators that their samples must reach.
REACHES = {
    **{name: {name} for name in ("topk", "cumsum", "cumprod", "where", "flip", "repeat")},
    **{name: {name} for name in ("gather", "index_select")},
    **{n: {n, f"{n}_"} for n in ("masked_fill", "index_add", "scatter_add", "scatter_reduce")},
    "logit": {"logit", "logit_backward"},
    "nn.functional.softshrink": {"softshrink"},
    "nn.functional.embedding": {"index_select", "embedding_dense_backward"},
}
INFOS = [info for info in op_db if info.name in REACHES]
DTYPES = [torch.float32, torch.bfloat16, torch.int16, torch.bool, torch.complex64]


@pytest.fixture(params=["python", "gate"] if gate.IS_SUPPORTED else ["python"])
def way_back(request, monkeypatch):
    monkeypatch.setattr(gate, "IS_SUPPORTED", request.param == "gate")


def outcome(function, sample):
    """The results and gradients of a call on copies of its tensors, or the error."""

    def copy(x):
        return x.detach().clone() if x.is_contiguous() else x.detach()

    x, args, kwargs = tree_map_only(torch.Tensor, copy, (sample.input, sample.args, sample.kwargs))
    if function.__name__.endswith("_"):
        x = x.clone()
    elif getattr(sample.input, "requires_grad", False):
        x.requires_grad_()
    try:
        results = tree_leaves(function(x, *args, **kwargs))
    except Exception as error:
        return type(error), str(error)
    if results[0].requires_grad and not kwargs.get("sparse"):
        return results + list(torch.autograd.grad(results[0], x, torch.ones_like(results[0])))
    return results


def layout(x):
    strides = [stride for stride, n in zip(x.stride(), x.shape, strict=True) if n > 1]
    return strides if x.numel() else None, x.untyped_storage().resizable(), x._is_view(), x._version


def assert_same(name, sample, actual, expected):
    if isinstance(expected, tuple):
        assert actual == expected
        return
    assert list(map(layout, actual)) == list(map(layout, expected))
    if name == "topk":  # PyTorch promises no order of ties, and none at all unless it sorts
        dim = sample.args[1] if len(sample.args) > 1 else -1
        assert_close(sample.input.gather(dim, actual[1]), actual[0])
        actual, expected = (found[0].sort(dim).values for found in (actual, expected))
    # PyTorch rounds each step of some half sums, so they differ by a share of the largest term.
    is_half = sample.input.dtype == torch.bfloat16
    tolerance = {"rtol": 2**-4, "atol": 0.25} if is_half else {}
    assert_close(actual, expected, equal_nan=True, **tolerance)


@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.full_name)
def test_pytorchs_samples_give_pytorchs_results(torch_kind, info):
    reached, device = set(), torch_kind.device
    for dtype in (dtype for dtype in DTYPES if info.supports_dtype(dtype, device)):
        torch.manual_seed(zlib.crc32(info.full_name.encode()))
        tracked = dtype == torch.float32 and info.name != "topk"
        samples = list(info.sample_inputs(device, dtype, requires_grad=tracked))
        samples += [sample.noncontiguous() for sample in samples if dtype == torch.float32]
        for sample in samples:
            for function in filter(None, (info.op, info.inplace_variant)):
                expected = outcome(function, sample)
                with opsmith.accelerate(always=True) as report:
                    actual = outcome(function, sample)
                assert_same(info.name, sample, actual, expected)
                reached |= set(report.calls)
    assert reached >= REACHES[info.name]


@pytest.mark.usefixtures("way_back")
@pytest.mark.parametrize(
    "info", [info for info in INFOS if info.error_inputs_func], ids=lambda info: info.full_name
)
def test_pytorchs_error_cases_give_pytorchs_errors(torch_kind, info):
    for case in info.error_inputs(torch_kind.device):
        sample = case.sample_input
        with (
            opsmith.accelerate(always=True),
            pytest.raises(case.error_type, match=case.error_regex),
        ):
            info.op(sample.input, *sample.args, **sample.kwargs)


def expanded(index):
    return index[:, None].expand(-1, 4)


BY_INDEX = {
    "gather": lambda x, index: x.gather(0, expanded(index)),
    "index_select": lambda x, index: x.index_select(0, index),
    "index_add": lambda x, index: x.index_add(0, index, x[:2] + 1),
    "index_add_": lambda x, index: x.index_add_(0, index, x[:2] + 1, alpha=-1),
    "scatter_add": lambda x, index: x.scatter_add(0, expanded(index), x + 1),
    "scatter_add_": lambda x, index: x.scatter_add_(1, index[None], x + 1),
    "scatter_reduce": lambda x, index: x.scatter_reduce(0, expanded(index), x + 1, "amax"),
}


@pytest.mark.parametrize("name", BY_INDEX)
def test_a_negative_or_large_index_gets_pytorchs_error(name):
    def call(index):
        return BY_INDEX[name](torch.arange(12.0).view(3, 4), torch.tensor([1, index]))

    expected = call(2)
    for index in (-1, 4):
        with pytest.raises((IndexError, RuntimeError)) as theirs:
            call(index)
        with opsmith.accelerate(always=True) as report:
            assert_close(call(2), expected)
            with pytest.raises(theirs.type) as ours:
                call(index)
        assert (str(ours.value), report.calls[name]) == (str(theirs.value), 1)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "amax", "amin"])
def test_rows_that_no_index_names_keep_their_values(torch_kind, reduce, include_self):
    x = torch.tensor([-torch.inf, 3, torch.inf, 2, torch.nan], device=torch_kind.device)
    index = expanded(torch.tensor([3, 1, 3], device=x.device))
    arguments = expanded(x).contiguous(), 0, index, torch.arange(12.0, device=x.device).view(3, 4)
    expected = torch.scatter_reduce(*arguments, reduce, include_self=include_self)
    with opsmith.accelerate(always=True) as report:
        actual = torch.scatter_reduce(*arguments, reduce, include_self=include_self)
    assert_close(actual, expected, equal_nan=True)
    assert report.calls["scatter_reduce"] == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_logit_clamps_where_pytorch_does(torch_kind, dtype):
    def results():
        x = torch.tensor([0, 1, 0.25], dtype=dtype, device=torch_kind.device, requires_grad=True)
        return (y := x.logit(1e-6)), torch.autograd.grad(y.sum(), x)

    expected = results()
    with opsmith.accelerate(always=True):
        assert_close(results(), expected)


LAYOUTS = {
    "permuted": lambda x: x.permute(2, 0, 1),
    "sliced": lambda x: x[:, 1:, ::2],
    "sliced and permuted": lambda x: x[:, 1:, ::2].transpose(0, 2),
    "overlapping": lambda x: x[:, 0].unfold(1, 4, 1),
    "expanded": lambda x: x[:, :1].expand(-1, 3, -1),
    "expanded and permuted": lambda x: x[:, :1].expand(-1, 3, -1).transpose(0, 2),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_results_have_pytorchs_strides(torch_kind, name):
    x = LAYOUTS[name](torch.rand(2, 4, 6, device=torch_kind.device))

    def results():
        mask, index = x > 0.5, torch.zeros(2, dtype=torch.int32, device=x.device)
        return [
            *(x.cumsum(1), x.logit(), x.flip(0), x.repeat(1, 2, 1), x.topk(2).values),
            *(x.masked_fill(mask, 1), x.contiguous().masked_fill(mask, 1), x.where(mask, 0)),
            *(x.where(mask.contiguous(), x), torch.where(mask[0], x[:, :1], x[0])),
            *(x.index_select(1, index), x.index_add(1, index, x[:, :2])),
            torch.nn.functional.softshrink(x),
        ]

    expected = results()
    with opsmith.accelerate(always=True):
        assert_close(results(), expected, check_stride=True)


@pytest.mark.parametrize("name", ["index_add", "index_add_"])
def test_autocast_does_not_excuse_two_dtypes(name):
    add, source = getattr(torch.ones(3), name), torch.ones(1, dtype=torch.bfloat16)
    with (
        opsmith.accelerate(always=True),
        torch.autocast("cpu"),
        pytest.raises(RuntimeError, match="same scalar type"),
    ):
        add(0, torch.tensor([1]), source)


def test_large_calls_are_taken_at_once_and_small_ones_passed_on(torch_kind):
    large = torch.ones(1 << 12, 1 << 10, dtype=torch.int8, device=torch_kind.device)
    report = opsmith.accelerate()
    try:
        totals, _ = large.cumsum(0), large[0, :9].cumsum(0)
    finally:
        report.undo()
    large.cumsum(0)
    assert (totals.dtype, totals[-1, -1].item(), report.calls) == (torch.int64, 4096, {"cumsum": 1})
    assert str(report).split()[4:] == ["cumsum", torch_kind.device, "1", "1"]
    assert totals.resize_(1 << 23).shape == (1 << 23,)


needs_gate = pytest.mark.skipif(not gate.IS_SUPPORTED, reason="not checked with this PyTorch")


def reaches_python(call):
    """Whether PyTorch enters a kernel of `accelerate` during the call."""
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        call()
    finally:
        sys.setprofile(None)
    return override.__file__ in files


@needs_gate
def test_small_calls_never_reach_python(torch_kind):
    inputs = takeovers.Inputs(16, torch_kind.device)
    with opsmith.accelerate() as report:
        assert not reaches_python(lambda: [case(inputs) for case in takeovers.CASES.values()])
    assert {name.removesuffix("_") for name, _ in report.rows()} == set(accelerate.NAMES)


def test_without_a_gate_python_hands_back_small_and_declined_calls(torch_kind, monkeypatch):
    monkeypatch.setattr(gate, "IS_SUPPORTED", False)
    inputs = takeovers.Inputs(16, torch_kind.device)
    numbers = torch.rand(3, dtype=torch.cdouble, device=torch_kind.device)
    with opsmith.accelerate() as small:
        cases = takeovers.CASES.items()
        left_alone = [name for name, case in cases if not reaches_python(partial(case, inputs))]
    assert left_alone == (["masked_fill_"] if torch_kind.is_gpu else [])  # never faster there
    assert {name.removesuffix("_") for name, _ in small.rows()} == set(accelerate.NAMES)
    with opsmith.accelerate(always=True) as declined:
        flipped = [numbers.flip(0) for _ in range(2)]
    assert_close(flipped, [numbers.flip(0)] * 2)
    assert (small.calls, declined.rows()) == ({}, {("flip", torch_kind.device): [0, 2]})


def test_the_gate_is_used_only_where_it_has_run():
    for version in ("2.11.0+cu130", "2.13.0+cpu", "2.14.1", "2.16.0+cu132"):
        assert gate.has_run_on("linux", "x86_64", version)
        assert not gate.has_run_on("linux", "aarch64", version)
        assert not gate.has_run_on("darwin", "x86_64", version)
    for version in ("2.12.1", "2.15.0", "2.13.0a0+git1f2e", "2.14.0.dev20260801", "2.13.0+rocm7.1"):
        assert not gate.has_run_on("linux", "x86_64", version)


@needs_gate
def test_a_declined_call_reaches_python_once_and_others_are_still_taken(torch_kind):
    x = torch.rand(5, 7, device=torch_kind.device)
    mask, integers = x > 0.5, x.int()
    pairs = [
        (lambda: x.cfloat().cumsum(0), lambda: x.cumsum(0)),
        (lambda: x.cumprod(0, dtype=torch.cfloat), lambda: x.cumprod(0, dtype=torch.double)),
        (lambda: integers.masked_fill(mask, 0.0), lambda: integers.masked_fill(mask, 0)),
        (lambda: x.T.contiguous().T.masked_fill(mask, 1), lambda: x.masked_fill(mask, 1)),
    ]
    for declined, taken in pairs:
        expected = declined()
        with opsmith.accelerate(always=True):
            assert_close(declined(), expected)
            with opsmith.accelerate(always=True) as report:
                taken()
        assert report.calls
    with opsmith.accelerate(always=True) as report:
        numbers = x.cdouble()
        assert [reaches_python(lambda: numbers.flip(0)) for _ in range(3)] == [True, False, False]
    assert report.rows() == {("flip", torch_kind.device): [0, 3]}


def test_a_call_declined_for_its_memory_or_its_text_is_not_held_against_others():
    x, index = torch.ones(4, dtype=torch.int64), torch.arange(4)
    with opsmith.accelerate(always=True) as report:
        x.scatter_reduce(0, index, x, "mean"), x.scatter_reduce(0, index, x, "amax")
        with pytest.raises(RuntimeError, match="single memory location"):
            x.index_add_(0, index, x)
        x.index_add_(0, index, x + 1)
    assert (report.calls["scatter_reduce"], report.calls["index_add_"]) == (1, 1)


# Calls of the least size that is taken on the CPU, less `n` times a little.
AT_THE_LIMIT = {
    "topk": lambda n: torch.ones(2**12 - n).topk(1),
    "where": lambda n: torch.where(torch.tensor(True), torch.ones(1), torch.ones(2**14 - n)),
    "repeat": lambda n: torch.ones(2, dtype=torch.int8).repeat(2**10, 2**9 - n),
    "index_select": lambda n: torch.ones(2**11, 3, dtype=torch.int8).index_select(
        -1, torch.zeros(2**11 - n, dtype=torch.int64)
    ),
    "embedding_dense_backward": lambda n: torch.ops.aten.embedding_dense_backward(
        torch.ones(2, 2**7), torch.arange(2), 2**8 - 2 - n, -1, False
    ),
}


@pytest.mark.usefixtures("way_back")
@pytest.mark.parametrize("name", AT_THE_LIMIT)
def test_the_least_size_is_the_same_with_and_without_a_gate(name):
    with opsmith.accelerate(name) as report:
        AT_THE_LIMIT[name](0), AT_THE_LIMIT[name](1), AT_THE_LIMIT[name](2)
    assert report.rows() == {(name, "cpu"): [1, 2]}


def test_it_works_where_compiling_is_forbidden(monkeypatch, tmp_path):
    monkeypatch.setenv("OPSMITH_NO_COMPILE", "1")
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path))
    program = """
        import torch, opsmith
        with opsmith.accelerate() as report:
            print(torch.ones(2**14).cumsum(0)[-1].item(), torch.ones(3).cumsum(0)[-1].item())
        print(report.rows())
    """
    assert output_of(program) == "16384.0 3.0\n{('cumsum', 'cpu'): [0, 2]}"


def another_flip(result):
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):
        library.impl("flip", lambda *_: torch.tensor(result), "CPU", allow_override=True)
    return library


@pytest.mark.usefixtures("way_back")
def test_another_librarys_kernel_may_come_and_go_before_or_after():
    x, before = torch.ones(1), another_flip(2)
    with opsmith.accelerate():
        after = another_flip(3)
        found = [x.flip(0).item()]
        for library in (after, before):
            library._destroy()
            found += [x.flip(0).item()]
        assert reaches_python(lambda: x.flip(0)) != gate.IS_SUPPORTED
    assert found == [3, 2, 1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_numbers_are_rounded_as_pytorch_rounds_them(torch_kind, dtype):
    step = torch.finfo(dtype).eps
    above_ties = [1 + step / 2 + 2**-40, 0.1, 2**-25 + 2**-60]
    if dtype != torch.float16:
        above_ties += [2**30 + int(2**29 * step) + 1, 2**60 + int(2**59 * step) + 1]
    x = torch.tensor([0.1, 1, 1 + step, -1 - step, 3], dtype=dtype, device=torch_kind.device)

    def results():
        fills = [(x.masked_fill(x > 0, v), x.clone().masked_fill_(x > 0, v)) for v in above_ties]
        return fills, [torch.nn.functional.softshrink(x, v) for v in above_ties[:3]]

    expected = results()
    with opsmith.accelerate(always=True) as report:
        assert_close(results(), expected, rtol=0, atol=0)
    assert report.calls["masked_fill"] >= 3


def test_blocks_nest_and_may_end_in_any_order():
    def run():
        torch.ones(3).cumsum(0).topk(1)

    outer = opsmith.accelerate(only="cumsum", always=True)
    with opsmith.accelerate(exclude=["aten::flip"], always=True) as inner:
        run()
        torch.ones(3).flip(0)
    run()
    with opsmith.accelerate(only=[torch.cumsum, torch.ops.aten.topk.default], always=True) as last:
        outer.undo()
        outer.undo()
        (thread := threading.Thread(target=run)).start()
        thread.join()
    run()
    assert outer.calls == {"cumsum": 2}
    assert inner.calls == last.calls == {"cumsum": 1, "topk": 1}


def test_a_block_may_end_while_another_thread_is_in_a_call():
    program = """
        import threading, time, torch, opsmith
        from concurrent.futures import ThreadPoolExecutor

        def work():
            while not ended.is_set():
                total = torch.ones(8).cumsum(0).flip(0)[0]
            return total.item()

        ended = threading.Event()
        worker = ThreadPoolExecutor().submit(work)
        for _ in range(200):
            with opsmith.accelerate():
                time.sleep(0.001)
        ended.set()
        print(worker.result())
    """
    assert output_of(program) == "8.0"


@pytest.mark.usefixtures("way_back")
@pytest.mark.parametrize("starts_again", [False, True])
def test_a_block_may_end_while_a_call_is_being_declined(starts_again, monkeypatch):
    def attempt(*_):
        reports[0].undo()  # as another thread might
        reports.extend([opsmith.accelerate("flip")] if starts_again else [])

    monkeypatch.setattr(override.Override, "attempt", attempt)
    reports = [opsmith.accelerate("flip", always=True)]
    try:
        # The gate remembers what was declined, so each case has a shape that no other test has.
        x = torch.arange(37 + starts_again).view(1, -1, 1)
        assert x.flip(1).flatten().tolist() == x.flatten().tolist()[::-1]
    finally:
        reports[-1].undo()


def test_an_interrupted_start_leaves_nothing_taken_over(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = torch._C._dispatch_dump_table("aten::topk")
    monkeypatch.setattr(accelerate.OVERRIDES[-1], "install", interrupt)
    with pytest.raises(KeyboardInterrupt):
        opsmith.accelerate()
    assert torch._C._dispatch_dump_table("aten::topk") == before
    assert not any(each.reports for each in accelerate.OVERRIDES)


def test_blocks_leave_no_objects_behind(monkeypatch):
    def objects_after(blocks):
        for _ in range(blocks):
            opsmith.accelerate("flip").undo()
        gc.collect()
        return len(gc.get_objects())

    monkeypatch.setattr(override, "GRACE_SECONDS", 0)
    for each in accelerate.OVERRIDES:
        monkeypatch.setattr(each, "retired", deque())
    assert objects_after(1) > objects_after(500) - 100


def test_a_child_may_be_forked_while_a_block_starts_and_python_may_exit_inside_one():
    program = """
        import atexit
        atexit.register(lambda: print(torch.ones(2).cumsum(0)[1].item()))  # after PyTorch's own

        import os, signal, threading, time, torch, opsmith
        from opsmith.pytorch.accelerate import OVERRIDES

        def slow_start():
            started.set(), time.sleep(0.3), install()

        started, install = threading.Event(), OVERRIDES[0].install
        OVERRIDES[0].install = slow_start
        threading.Thread(target=opsmith.accelerate, kwargs={"always": True}).start()
        started.wait()
        if not os.fork():
            signal.alarm(60)
            with opsmith.accelerate() as report:
                torch.ones(2).cumsum(0)
            os._exit(report.calls["cumsum"])
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    """
    assert output_of(program).split() == ["1", "2.0"]


def test_torch_function_sees_nothing_of_what_runs_in_a_kernel():
    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, *others):
            seen.append(function)
            return super().__torch_function__(function, *others)

    seen, x = [], torch.arange(3.0).as_subclass(Watched)
    with opsmith.accelerate(always=True) as report:
        # As backward passes and TorchScript call it.
        result = torch.library.get_kernel("aten::flip", "CPU").call_boxed(
            torch.DispatchKeySet(torch.DispatchKey.CPU), x, [0]
        )
    assert (type(result), result.tolist(), report.calls) == (torch.Tensor, [2, 1, 0], {"flip": 1})
    assert set(seen) <= {torch.Tensor.numel}  # without a gate, Python asks for the size


def test_pytorch_gets_a_call_whose_workspace_does_not_fit(monkeypatch):
    def exhaust(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(override.Override, "attempt", exhaust)
    with opsmith.accelerate(always=True):
        assert torch.ones(2).cumsum(0).tolist() == [1, 2]


def test_symbolic_numbers_beside_real_tensors_count_as_their_values():
    shapes, x = ShapeEnv(), torch.arange(3.0)
    two = shapes.create_symintnode(shapes.create_symbol(2, ConstantSource("two")), hint=2)
    with opsmith.accelerate(always=True):
        assert (x.topk(two)[0].tolist(), x.masked_fill(x < 1, two).tolist()) == ([2, 1], [2, 1, 2])
    assert opsmith.tile(x, [two]).tolist() == [0, 1, 2] * 2
    assert torch.ops.opsmith.top_k(x, two)[0].tolist() == [2, 1]


def test_a_block_may_stand_in_compiled_code():
    @torch.compile(backend="aot_eager")
    def run(x):
        with opsmith.accelerate(always=True) as report:
            y = x.cumsum(0)
        return y.flip(0), report

    y, report = run(torch.ones(3))
    assert (y.tolist(), report.calls) == ([3, 2, 1], {"cumsum": 1})


def test_an_error_ends_the_block_and_pytorchs_kernel_is_back():
    before = torch._C._dispatch_dump_table("aten::cumsum")
    with pytest.raises(IndexError), opsmith.accelerate(always=True):
        torch.ones(3).cumsum(1)
    assert torch._C._dispatch_dump_table("aten::cumsum") == before


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match=r"only holds 'top_k'; it may name topk, cumsum"):
        opsmith.accelerate(only=["top_k"])


def test_it_works_under_transforms_inference_mode_and_compile():
    def loss(x):
        return x.cumprod(0).flip(0).topk(2).values.sum()

    def results(x):
        with torch.inference_mode():
            inferred = loss(x)
        compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
        return (
            inferred,
            compiled(x),
            torch.vmap(torch.func.grad(loss))(x),
            torch.func.jvp(loss, (x,), (x,)),
        )

    x = torch.rand(3, 4)
    expected = results(x)
    with opsmith.accelerate(always=True) as report:
        assert_close(results(x), expected)
    assert report.calls["topk"] == 4
