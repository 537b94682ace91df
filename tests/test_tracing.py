"""The registered operators: compiling, exporting, transforms, autocast and meta tensors."""

import io

import numpy as np
import pytest
import torch
from kinds import needs_gpu
from processes import output_of
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_calls import CALLS, DIFFERENTIABLE, clashing, first, floats, prepared, with_gradients

import opsmith
import opsmith.pytorch


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "opsmith":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


class Module(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, *tensors):
        return self.call(*tensors)


# One call of each function, and the other overloads.
PLAIN = [name for name in CALLS if " " not in name]
OVERLOADS = [*PLAIN, "masked_fill broadcast", "select number", "one_hot values"]


@pytest.mark.parametrize("name", OVERLOADS)
def test_opcheck_passes(torch_kind, name):
    call, tensors = prepared(name, torch_kind.device, requires_grad=not name.startswith("inplace"))
    call(*tensors)  # a warm cache must not hide a call from the mode
    with Recorder() as recorder:
        call(*tensors)
    ((op, args),) = recorder.calls
    assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("bounds", [(2, 11, 3), (1.0, 1.3, 0.1), (5, 2, 1)])
def test_opcheck_passes_for_range(torch_kind, bounds):
    args = (*bounds, None, torch.device(torch_kind.device))
    assert set(torch.library.opcheck(torch.ops.opsmith.range.default, args).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", [n for n in CALLS if n not in OVERLOADS or "inplace" in n])
def test_a_dynamic_full_graph_gives_the_same_results_and_gradients(torch_kind, name):
    call, tensors = prepared(name, torch_kind.device, requires_grad=True)
    compiled = torch.compile(call, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_close(with_gradients(compiled, tensors), with_gradients(call, tensors))


def every_length(x, ids):
    """Uses the lengths of x (n, m) and ids (n,) in every way that an operator can."""
    n, m = x.shape
    values, places = opsmith.top_k(opsmith.cumprod(x, 1), m - 1)
    sums = opsmith.unsorted_segment_max(values, ids, n + 1)
    rows = opsmith.gather(sums, ids) + opsmith.gather_d(x, 1, places)
    rows = opsmith.inplace_update(opsmith.tile(rows, [2, 1]), ids, values)
    rows = opsmith.strided_slice(rows, [-1], [0], [-2]) * opsmith.slice(x, [0, 1], [n, -1])
    weights = opsmith.one_hot(ids, m - 1) + opsmith.range(1, m, device=x.device)
    return opsmith.masked_fill(rows * weights, places > 2, -1.0)


def lengths(n, m, device):
    return floats(n, m).to(device).requires_grad_(), torch.arange(n, device=device) % 3


def test_one_compiled_graph_serves_every_length(torch_kind):
    compiled = torch.compile(every_length, fullgraph=True, dynamic=True)
    for number, shape in enumerate([(7, 5), (12, 9), (5, 6)]):
        tensors = lengths(*shape, torch_kind.device)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert_close(with_gradients(compiled, tensors), with_gradients(every_length, tensors))


def test_a_length_may_depend_on_data():
    def routed(x):
        rows = opsmith.gather(x, (x[:, 0] > 0.5).nonzero()[:, 0])
        return opsmith.unsorted_segment_sum(opsmith.cumsum(rows), rows.argmax(1), 3)

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(routed, backend="aot_eager", fullgraph=True)
        for x in (floats(9, 3), floats(9, 3) ** 3):
            tensors = [x.requires_grad_()]
            assert_close(with_gradients(compiled, tensors), with_gradients(routed, tensors))


def test_a_compiled_function_changes_its_input_in_place(torch_kind):
    def step(cache, rows):
        opsmith.inplace_add(cache[1], [0, -1, 0], rows)
        return cache.sum()

    cache, rows = torch.zeros(2, 3, device=torch_kind.device), floats(3).float()
    total = torch.compile(step, backend="aot_eager", fullgraph=True)(cache, rows.to(cache))
    assert_close(cache.cpu(), torch.tensor([[0, 0, 0], [rows[0] + rows[2], 0, rows[1]]]))
    assert_close(total.cpu(), rows.sum())


def test_arrays_stay_arrays_in_a_compiled_function():
    compiled = torch.compile(lambda x: opsmith.cumsum(x, 0), backend="aot_eager", fullgraph=True)
    result = compiled(np.arange(3.0))
    assert (type(result), result.tolist()) == (np.ndarray, [0, 1, 3])


def test_a_call_without_tensors_takes_symbols():
    def arrays(n):
        return opsmith.range(0, n), opsmith.one_hot([0, 1], n)

    compiled = torch.compile(arrays, backend="aot_eager", fullgraph=True, dynamic=True)
    for n in (3, 5):
        assert_close(compiled(n), arrays(n))


def test_a_range_is_traced_although_it_has_a_plan(torch_kind):
    def ramps(x):
        return x + opsmith.range(0, 3, device=x.device), opsmith.range(0, 2)

    x = torch.ones(3, device=torch_kind.device)
    expected = ramps(x)
    assert_close(torch.compile(ramps, backend="aot_eager", fullgraph=True)(x), expected)
    traced = make_fx(lambda x: ramps(x)[0])(x)
    assert torch.ops.opsmith.range.default in {node.target for node in traced.graph.nodes}


@pytest.mark.parametrize("imports", ["opsmith, torch", "torch, opsmith"])
def test_compiling_needs_no_set_up(imports):
    program = f"""
        import {imports}
        options = dict(backend="aot_eager", fullgraph=True)
        print(torch.compile(lambda x: opsmith.cumsum(x, axis=0) + 1, **options)(torch.ones(2)))
        print(torch.compile(opsmith.cumsum, **options)(torch.ones(2)))
    """
    assert output_of(program).splitlines() == ["tensor([2., 3.])", "tensor([1., 2.])"]


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_is_saved_and_runs_at_other_lengths(torch_kind, strict):
    dynamic = torch.export.Dim.DYNAMIC
    program = torch.export.export(
        Module(every_length),
        lengths(7, 5, torch_kind.device),
        dynamic_shapes=[({0: dynamic, 1: dynamic}, {0: dynamic})],
        strict=strict,
    )
    assert torch.ops.opsmith.top_k.default in {node.target for node in program.graph.nodes}
    torch.export.save(program.run_decompositions(), saved := io.BytesIO())
    tensors = lengths(12, 9, torch_kind.device)
    assert_close(torch.export.load(saved).module()(*tensors), every_length(*tensors))


def test_a_users_operator_can_be_registered_and_declared_again():
    def declare(gain):
        def scaled(x):
            return gain * x

        return opsmith.elementwise(scaled)

    x = torch.ones(2)
    for gain in (2, 3):
        scaled = declare(gain)
        assert_close(torch.compile(scaled, backend="aot_eager", fullgraph=True)(x), gain * x)
        assert_close(opsmith.pytorch.register(scaled)(x), gain * x)
    with pytest.raises(NotImplementedError, match="scaled: x has no gradient"):
        scaled(x.requires_grad_()).sum().backward()


def test_a_users_parameters_may_have_the_names_that_rules_use(torch_kind):
    x = floats(2, 3).to(torch_kind.device)
    tensors = [(x + n).requires_grad_() for n in range(4)]
    assert torch.autograd.gradcheck(clashing, tensors, check_forward_ad=True)
    assert_close(torch.vmap(clashing)(*tensors), clashing(*tensors))


class Tagged(torch.Tensor):
    pass


class Narrower(Tagged):
    pass


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("name", [name for name in CALLS if " " not in name])
def test_results_keep_a_subclass_of_any_operand(torch_kind, name, requires_grad):
    call, tensors = prepared(name, torch_kind.device, requires_grad)
    expected = first(call(*tensors))
    for place in [*range(len(tensors))] * 3:  # later rounds meet plans, and then shortcuts
        found = first(
            call(*[x.as_subclass(Tagged) if i == place else x for i, x in enumerate(tensors)])
        )
        assert (type(found), found.requires_grad) == (Tagged, expected.requires_grad)
        assert torch.equal(found, expected)
        assert type(first(call(*tensors))) is torch.Tensor


def test_subclasses_meet_as_they_do_in_built_in_operators():
    x, mask = torch.ones(3), torch.ones(3, dtype=torch.bool)
    tagged, narrower = x.as_subclass(Tagged), x.as_subclass(Narrower)
    assert type(opsmith.select(mask, tagged, narrower)) is Narrower
    assert list(map(type, opsmith.top_k(tagged, 1))) == [Tagged, Tagged]
    assert opsmith.inplace_add(tagged, [0], [1]) is tagged
    assert type(opsmith.cumsum(torch.nn.Parameter(x))) is torch.Tensor
    compiled = torch.compile(lambda x: opsmith.cumsum(x), backend="eager", fullgraph=True)
    with torch.device("cpu"):  # a mode, which sees the call first
        assert type(opsmith.cumsum(tagged)) is Tagged
    assert type(compiled(tagged)) is Tagged
    with opsmith.accelerate(always=True) as report:
        assert type(tagged.cumsum(0)) is Tagged
    assert report.calls == {"cumsum": 1}


def test_a_subclass_sees_the_public_function_and_nothing_else():
    class Watcher(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append((function, args[1:]))
            return super().__torch_function__(function, types, args, kwargs)

    seen, x = [], torch.ones(2, 3).as_subclass(Watcher)
    for _ in range(3):
        opsmith.cumsum(x, axis=1)
    assert seen == [(opsmith.cumsum, (1, False, False))] * 3


def test_fx_records_a_call():
    traced = torch.fx.symbolic_trace(lambda x: opsmith.top_k(opsmith.cumsum(x), 2)[0])
    assert traced(torch.ones(3)).tolist() == [3, 2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracers_of_real_tensors_see_the_call():
    def scan(x):
        return opsmith.cumsum(x)

    x = torch.ones(3)
    scan(x)
    assert make_fx(scan)(x)(2 * x).tolist() == [2, 4, 6]
    if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has none
        assert torch.jit.trace(scan, x)(2 * x).tolist() == [2, 4, 6]


@pytest.mark.parametrize("name", CALLS)
def test_meta_tensors_give_the_shapes_dtypes_and_strides(name):
    def layouts(device):
        results, gradients = with_gradients(*prepared(name, device, requires_grad=True))
        results = results if isinstance(results, tuple) else (results,)
        assert {x.device.type for x in results + gradients} == {device}
        return [(x.shape, x.dtype, x.stride()) for x in results], [x.shape for x in gradients]

    assert layouts("meta") == layouts("cpu")


def test_meta_tensors_are_checked():
    assert opsmith.range(0, 5, device="meta").shape == (5,)
    with pytest.raises(ValueError, match=r"opsmith.top_k: k is 4; it must lie in \[0, 3\]"):
        opsmith.top_k(torch.ones(3, device="meta"), 4)
    x, index = torch.ones(3), torch.tensor([0])
    with pytest.raises(ValueError, match="gather: indices is on meta; it must be on cpu, like x"):
        opsmith.gather(x, index.to("meta"))
    with pytest.raises(ValueError, match="v is on meta; it must be on cpu, like x"):
        opsmith.inplace_add(x, index, x[:1].to("meta"))
    with pytest.raises(ValueError, match="axis is a meta tensor; it must have a value"):
        opsmith.cumsum(x, index[0].to("meta"))
    assert opsmith.masked_fill(x.to("meta"), [True], x[0]).is_meta


def variation(x, number):
    """Another valid operand of the same shape."""
    return x * (1 - number / 8) if x.is_floating_point() else x.roll(number, 0) if x.ndim else x


@pytest.mark.parametrize("name", CALLS)
def test_vmap_equals_a_loop_whichever_operands_are_batched(torch_kind, name):
    call, tensors = prepared(name, torch_kind.device, requires_grad=True)
    for choice in range(1, 2 ** len(tensors), 2 if name.startswith("inplace") else 1):
        dims = tuple(-1 if choice >> i & 1 else None for i in range(len(tensors)))

        def members(tensors, dims=dims):
            pairs = list(zip(tensors, dims, strict=True))
            return [[variation(x, n) if dim else x for x, dim in pairs] for n in range(3)]

        def mapped(*tensors, dims=dims):
            groups = zip(zip(*members(tensors), strict=True), dims, strict=True)
            return torch.vmap(call, dims)(*(torch.stack(x, -1) if d else x[0] for x, d in groups))

        def looped(*tensors):
            results = [call(*member) for member in members(tensors)]
            is_pair = isinstance(results[0], tuple)
            return (
                tuple(map(torch.stack, zip(*results, strict=True)))
                if is_pair
                else torch.stack(results)
            )

        assert_close(with_gradients(mapped, tensors), with_gradients(looped, tensors))


@pytest.mark.parametrize("ids", [[[0, 2], [0, 1]], [[0, 1], [-3, 0]]])
def test_under_vmap_a_bad_index_does_not_reach_another_member(ids):
    x = torch.zeros(2, 2)
    with pytest.raises(IndexError):
        torch.vmap(opsmith.inplace_add)(x, torch.tensor(ids), torch.ones(2, 2))
    assert not x.any()


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_function_transforms_agree_with_autograd(name):
    call, tensors = prepared(name)
    place = next(i for i, x in enumerate(tensors) if x.is_floating_point())

    def loss(x):
        return first(call(*tensors[:place], x, *tensors[place + 1 :])).sin().sum()

    expected = torch.autograd.functional.hessian(loss, tensors[place])
    assert_close(torch.func.hessian(loss)(tensors[place]), expected)
    assert_close(torch.func.jacrev(torch.func.grad(loss))(tensors[place]), expected)
    assert_close(torch.func.jacfwd(torch.func.jacfwd(loss))(tensors[place]), expected)


def test_autocast_keeps_dtypes_and_reconciles_mixed_ones(torch_kind):
    def layer(x):
        narrow = x @ x
        return (
            opsmith.cumsum(narrow),
            opsmith.select(x > 0.5, narrow, x),
            opsmith.inplace_add(narrow.clone(), torch.arange(3, device=x.device), x),
        )

    x = floats(3, 3).float().to(torch_kind.device).requires_grad_()
    for run in (layer, torch.compile(layer, backend="aot_eager", fullgraph=True)):
        with torch.autocast(torch_kind.device, torch.bfloat16):
            results, narrow = run(x), x @ x
        assert [y.dtype for y in results] == [torch.bfloat16, torch.float32, torch.bfloat16]
        expected = torch.where(x > 0.5, narrow, x)
        assert_close(results[1], expected)
        gradients = (torch.autograd.grad(y.sum(), x) for y in (results[1], expected))
        assert_close(*gradients, rtol=2**-7, atol=0)  # summed in bfloat16, in either order
    with pytest.raises(TypeError, match="x2 has dtype float32"):
        opsmith.select(x > 0.5, narrow, x)


@needs_gpu
@pytest.mark.parametrize("name", CALLS)
def test_a_cuda_graph_replays_forward_and_backward_on_new_data(name):
    call, tensors = prepared(name, "cuda", requires_grad=True)
    leaves = [x for x in tensors if x.requires_grad]

    def step():
        y = first(call(*tensors))
        return y.detach(), torch.autograd.grad(y.sin().sum(), leaves) if y.requires_grad else ()

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    for x in tensors:
        x.detach().copy_(variation(x.detach(), 1))
    graph.replay()
    assert_close(captured, step())
