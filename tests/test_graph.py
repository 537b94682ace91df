"""Graphs built by hand: the types of node, the passes, users' nodes and wrong inputs."""

import random
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from graphs import assert_close, run
from kinds import named, needs_gpu
from processes import ROOT, output_of, run_python
from reference import BFLOAT16

import opsmith
from opsmith.graph import TYPES, Graph, InputError, adapter, register
from opsmith.graph.catalogue import OPERATOR_TYPES
from opsmith.graph.explain import explain
from opsmith.graph.running import passes, runner

X = np.random.default_rng(0).random((4, 3), np.float32)
IDS, POINTS, MASK = np.array([2, 0, 2, 1], "i4"), np.array([[3], [0]], "i4"), X > 0.5
MASKS = {
    "begin_mask": 1,
    "end_mask": 2,
    "ellipsis_mask": 0,
    "new_axis_mask": 0,
    "shrink_axis_mask": 0,
}
BOX = {"begin": [1, 0], "end": [3, 1], "strides": [1, 2]}
SEGMENTS = {"x": X, "segment_ids": IDS}
SCAN = {"axis": 1, "exclusive": True, "reverse": True}
ROWS = ({"x": X, "v": X[:2]}, {"indices": [3, 1]}, "y")
# By type: its function, its inputs in order, its attributes, and its outputs.
# fmt: off
SPECIFIED = {
    "CumsumD": ("cumsum", {"x": X}, SCAN, "y"),
    "CumprodD": ("cumprod", {"x": X}, SCAN, "y"),
    "GatherV2": ("gather", {"x": X, "indices": IDS, "axis": 1}, {}, "y"),
    "GatherV2D": ("gather", {"x": X, "indices": IDS}, {"axis": 1}, "y"),
    "GatherNd": ("gather_nd", {"x": X, "indices": POINTS}, {}, "y"),
    "GatherD": ("gather_d", {"x": X, "dim": 0, "index": POINTS}, {}, "y"),
    "ScatterNdD": ("scatter_nd", {"indices": POINTS, "x": X[:2]}, {"shape": [5, 3]}, "y"),
    "ScatterNonAliasingAdd": ("scatter_nd_add", {"x": X, "indices": POINTS, "updates": X[:2]}, {}, "y"),  # noqa: E501
    "InplaceAddD": ("inplace_add", *ROWS),
    "InplaceSubD": ("inplace_sub", *ROWS),
    "InplaceUpdateD": ("inplace_update", *ROWS),
    "UnsortedSegmentSumD": ("unsorted_segment_sum", SEGMENTS, {"num_segments": 4}, "y"),
    "UnsortedSegmentProdD": ("unsorted_segment_prod", SEGMENTS, {"num_segments": 4}, "y"),
    "UnsortedSegmentMaxD": ("unsorted_segment_max", SEGMENTS, {"num_segments": 4}, "y"),
    "UnsortedSegmentMin": ("unsorted_segment_min", SEGMENTS | {"num_segments": 4}, {}, "y"),
    "TopK": ("top_k", {"x": X, "k": 2}, {"sorted": True}, "values indices"),
    "InTopKD": ("in_top_k", {"x1": X, "x2": IDS}, {"k": 2}, "y"),
    "OneHot": ("one_hot", {"x": IDS, "depth": 3, "on_value": 2.0, "off_value": -1.0}, {"axis": 0}, "y"),  # noqa: E501
    "RangeD": ("range", {"x": IDS}, {"start": 1.0, "limit": 8.0, "delta": 2.0}, "y"),
    "Select": ("select", {"condition": MASK, "x1": X, "x2": -X}, {}, "y"),
    "TileD": ("tile", {"x": X}, {"multiples": [2, 3]}, "y"),
    "ReverseV2D": ("reverse", {"x": X}, {"axis": 1}, "y"),
    "SliceD": ("slice", {"x": X}, {"offsets": [1, 0], "size": [2, -1]}, "y"),
    "StridedSlice": ("strided_slice", {"x": X} | BOX, MASKS, "y"),
    "StridedSliceV2": ("strided_slice_v2", {"x": X, "begin": [1], "end": [3], "axes": [0], "strides": [1]}, MASKS, "y"),  # noqa: E501
    "StridedSliceGrad": ("strided_slice_grad", {"dy": X[:3, :2], "shape": [4, 3]} | BOX, MASKS, "output"),  # noqa: E501
    "MaskedFill": ("masked_fill", {"x": X, "mask": MASK, "value": 2.0}, {}, "y"),
    "Logit": ("logit", {"input": X}, {"eps": 0.25}, "output"),
    "LogitGrad": ("logit_grad", {"x": X, "dy": -X}, {"eps": 0.25}, "dx"),
    "Shrink": ("shrink", {"input_x": X}, {"lambd": 0.25, "bias": 0.125}, "output_y"),
}
# fmt: on


def eagerly(function, inputs, attributes):
    if function == "range":
        return [opsmith.range(**attributes, dtype=inputs["x"].dtype)]
    if function.startswith("inplace_"):
        return [getattr(opsmith, function)(inputs["x"].copy(), v=inputs["v"], **attributes)]
    results = getattr(opsmith, function)(*inputs.values(), **attributes)
    return results if isinstance(results, tuple) else [results]


def chain(*types, shape=None, dtype=None):
    graph = Graph()
    value = graph.input("x", shape, dtype)
    for name, *arguments in types:
        value = graph.add(name, value, *arguments)
    graph.output(value)
    return graph


@pytest.fixture(autouse=True)
def own_registry():
    types = dict(TYPES)
    yield
    adapter.REGISTERED.clear()
    TYPES.clear()
    TYPES.update(types)


def test_the_thirty_types_have_the_specified_ports():
    assert [kind.name for kind in OPERATOR_TYPES] == list(SPECIFIED)
    for name, (_, inputs, attributes, outputs) in SPECIFIED.items():
        assert TYPES[name].inputs == tuple(inputs)
        assert TYPES[name].outputs == tuple(outputs.split())
        assert list(TYPES[name].attributes)[: len(attributes)] == list(attributes)
    assert TYPES["Logit"].attributes == TYPES["LogitGrad"].attributes == {"eps": -1}
    assert TYPES["Shrink"].attributes == {"lambd": 0.5, "bias": 0}


@pytest.mark.parametrize("late", [False, True], ids=["constant", "at-run-time"])
@pytest.mark.parametrize("name", SPECIFIED)
def test_a_node_gives_what_its_function_gives(real_kind, name, late):
    function, inputs, attributes, _ = SPECIFIED[name]
    given = {
        port: np.asarray(value, np.float32 if isinstance(value, float) else None)
        for port, value in (inputs | attributes).items()
        if late or isinstance(value, np.ndarray)
    }
    graph = Graph()
    graph.output(
        graph.add(name, **inputs | attributes | {port: graph.input(port) for port in given})
    )
    assert_close(run(real_kind, graph, *given.values()), eagerly(function, inputs, attributes))


def test_a_constant_input_becomes_an_attribute():
    graph = Graph()
    graph.add("TileD", graph.input("x"), graph.constant(np.array([2, 3])))
    graph.add("TileD", graph.inputs[0], graph.input("multiples"))
    early, late = graph.nodes
    assert (list(early.inputs), early.attributes) == (["x"], {"multiples": (2, 3)})
    assert (list(late.inputs), late.attributes) == (["x", "multiples"], {})


def test_a_list_of_values_is_stacked_into_an_operand(real_kind):
    graph = Graph()
    x, i = graph.input("x"), graph.input("i")
    graph.output(graph.add("GatherNd", x, [[i, 0], [1, i]]), graph.add("CumsumD", [x, x]))
    assert_close(run(real_kind, graph, X, 2), [X[[2, 1], [0, 2]], [X, 2 * X]])


def test_each_value_of_a_late_attribute_gets_its_own_plan(real_kind):
    graph = Graph()
    x, k = graph.input("x"), graph.input("k")
    best, _ = graph.add("TopK", graph.add("Neg", x), graph.add("Add", k, 1))
    graph.output(graph.add("TileD", best, multiples=(k, 1)), graph.add("Shape", best))
    for k in (1, 2, 0, 1):
        best = -np.sort(X)[:, : k + 1]
        assert_close(run(real_kind, graph, X, k), [np.tile(best, (k, 1)), best.shape])
    assert graph.infer(X, np.array(1)) == (None, None)


def test_planning_happens_once_per_signature_and_is_bounded(monkeypatch):
    traced, trace_node = [], passes.trace_node
    monkeypatch.setattr(passes, "trace_node", lambda *a: traced.append(1) or trace_node(*a))
    monkeypatch.setattr(runner, "PLANS_PER_GRAPH", 3)
    graph = chain(("CumsumD",))
    for x in (X, X + 1, X.T, X, X.T, X[:2]):
        assert_close(graph(x), [x.cumsum(0)])
    assert len(traced) == 3
    graph(X[:1])
    assert len(graph.runner.plans) == 3


def test_a_graph_follows_the_thread_count_and_its_own_edits():
    graph, before = chain(("CumsumD",)), opsmith.get_num_threads()
    x = np.ones(1 << 20, np.float32)
    try:
        for count in (1, 4, 2):
            opsmith.set_num_threads(count)
            assert graph(x)[0][-1] == graph(x)[0][-1] == 1 << 20
    finally:
        opsmith.set_num_threads(before)
    graph.output(graph.add("Neg", graph.inputs[0]))
    assert_close(graph(X), [X.cumsum(0), -X])


def test_dead_nodes_are_dropped_and_constants_fold():
    graph = Graph()
    x = graph.input("x", (4, 3), "float32")
    graph.add("GatherV2D", x, [99], name="dead")
    sums = graph.add("CumsumD", graph.add("InplaceAddD", X, X[:1], [1]), name="constant")
    graph.output(graph.add("Add", x, sums, name="live"), graph.add("Shape", graph.add("Exp", x)))
    expected = X.copy()
    expected[1] += X[0]
    assert_close(graph(X), [X + expected.cumsum(0), (4, 3)])
    assert [node.name for node in graph.profile(X)] == ["live"]
    runs = {node["name"]: node["runs"] for node in explain(graph)["nodes"]}
    assert (runs["dead"], runs["constant"]) == ("nothing: no output needs it", "nothing: folded")


def test_a_large_constant_is_computed_in_each_run_and_not_kept(monkeypatch):
    monkeypatch.setattr(passes, "GRAPH_FOLD_BYTES", 1 << 20)
    graph = Graph()
    large = graph.add("TileD", X, (100_000, 1), name="large")
    graph.output(graph.add("ReduceMax", graph.add("InplaceAddD", large, X[:1], [0])))
    assert graph()[0] == graph()[0] == max(X.max(), 2 * X[0].max())
    assert "large" in [node.name for node in graph.profile()]


def test_shapes_are_inferred_without_allocating():
    graph = chain(("TileD", (1 << 20, 1 << 20)), ("Exp",), ("ReduceSum", 0))
    spec = opsmith.TensorSpec((2, 3), "float16")
    assert graph.infer(spec) == (opsmith.TensorSpec((3 << 20,), "float16"),)


@pytest.mark.parametrize(
    ("step", "buffers"), [(("Neg",), 1), (("InplaceAddD", [1.0], [0]), 1), (("ReverseV2D", 0), 2)]
)
def test_dead_buffers_are_reused_or_freed(step, buffers):
    graph, x = chain(*[step] * 12), np.zeros(200_000, np.float32)
    graph(x)
    tracemalloc.start()
    graph(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert buffers <= peak / x.nbytes < buffers + 0.5
    assert not x.any()


def test_a_buffer_is_not_reused_while_it_or_a_view_of_it_is_needed(real_kind):
    graph = Graph()
    x = graph.input("x")
    viewed, kept, twice = (graph.add("Add", x, n) for n in (1, 2, 3))
    view = graph.add("Reshape", viewed, (2, -1))
    changed = [graph.add("Neg", value) for value in (viewed, kept, twice)]
    changed += [graph.add("InplaceUpdateD", value, [9.0], [0]) for value in (x, kept, twice)]
    graph.output(graph.add("Abs", view), kept, *changed)
    results = run(real_kind, graph, np.zeros(40_000, np.float32))
    assert [result.flat[0] for result in results] == [1, 2, -1, -2, -3, 9, 9, 9]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_gives_what_plain_numpy_gives(real_kind, seed):
    """Views, reuse, folding and stages, mixed. The tensors are large enough to be overwritten."""
    chance, graph, shape = random.Random(seed), Graph(), (128, 128)
    x = np.random.default_rng(seed).integers(-9, 9, shape, np.int32)
    register("Same", lambda x: x)
    pool, axis = [(graph.input("x"), x), (graph.constant(x + 1), x + 1)], graph.input("axis")
    for _ in range(12):
        (a, left), (b, right) = chance.choice(pool[-3:]), chance.choice(pool)
        changed = left.copy()
        changed[5] += right[0]
        row = graph.add("SliceD", b, (0, 0), (1, -1))
        choices = [
            (("Sub", a, b), left - right),
            (("Neg", a), -left),
            (("Transpose", a), left.T),
            (("Reshape", graph.add("Reshape", a, (-1,)), shape), left),
            (("BroadcastTo", row, shape), np.broadcast_to(right[0], shape)),
            (("InplaceAddD", a, row, [5]), changed),
            (("ReverseV2D", a, axis), left[:, ::-1]),
            (("Same", a), left),
        ]
        arguments, expected = chance.choice(choices)
        pool.append((graph.add(*arguments), expected))
    values, expected = zip(pool[-1], *chance.choices(pool, k=2), strict=True)
    graph.output(*values)
    assert_close(run(real_kind, graph, x, 1), expected)


def test_outputs_share_memory_with_nothing():
    graph = Graph()
    x, constant = graph.input("x"), graph.constant(X)
    made = graph.add("Neg", x)
    views = graph.add("Transpose", x), graph.add("Transpose", made)
    graph.output(
        x, constant, made, made, *views, graph.add("BroadcastTo", graph.add("Abs", x), (2, 4, 3))
    )
    x = X.copy()
    results = graph(x)
    for i, result in enumerate(results):
        result[...] = i
    results[-1][0] = -1
    assert [result.flat[-1] for result in results] == list(range(7))
    assert_close(graph(x)[:2], [X, X])


def test_a_run_keeps_no_array_alive():
    graph, x = chain(("CumsumD",), ("Neg",)), X.copy()
    references = [weakref.ref(graph(x)[0]), weakref.ref(x)]
    del x
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize("dtype", ["float16", BFLOAT16])
def test_half_types_add_up_in_float32(real_kind, dtype):
    graph = Graph()
    x = graph.input("x")
    graph.output(*(graph.add(name, x, 0) for name in ("ReduceSum", "ReduceMean", "Softmax")))
    graph.output(graph.add("MatMul", x, x, transpose_a=True))
    ones = np.ones((4096, 2), dtype)
    expected = [[4096] * 2, [1] * 2, np.full(ones.shape, 2**-12), [[4096] * 2] * 2]
    assert_close(run(real_kind, graph, ones), [np.array(item, dtype) for item in expected])


def test_overflow_is_a_result_and_not_a_warning():
    with np.errstate(all="raise"):
        assert np.isinf(chain(("Div", 0.0))(X)[0]).all()


def test_inputs_come_as_people_pass_them():
    graph = chain(("CumsumD",), shape=(None, 3), dtype="float32")
    forms = [X.tolist(), X.astype(">f4"), np.asfortranarray(X), torch.nn.Parameter(torch.tensor(X))]
    with torch.no_grad():
        for form in forms * 2:
            assert_close([np.asarray(graph(form)[0])], [X.cumsum(0)])
    assert_close(graph(x=X), [X.cumsum(0)])
    assert_close(run(named("jax"), graph, X), [X.cumsum(0)])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((X.T, IDS), r"input 'x' is float32\[3, 4\]; it must be float32\[\?, 3\]"),
        ((X, IDS[0]), r"input 'ids' is int32\[\]; it must be int32\[\?\]"),
        ((X.astype(float), IDS), r"input 'x' is float64\[4, 3\]; it must be float32\[\?, 3\]"),
        ((X, [0.5]), "input 'ids' holds floats; it must be int32"),
        ((X,), r"takes 2 inputs \('x' float32\[\?, 3\], 'ids' int32\[\?\]\); it was given 1"),
        ((X, IDS, X), "it was given 3"),
    ],
)
def test_a_wrong_input_is_named(inputs, message):
    graph = Graph()
    x, ids = graph.input("x", (-1, 3), "float32"), graph.input("ids", (None,), "int32")
    graph.output(graph.add("GatherV2D", x, ids))
    graph(X, IDS)
    with pytest.raises(InputError, match=message):
        graph(*inputs)
    with pytest.raises(InputError, match="it was given 2 and 'ids'"):
        graph(X, IDS, ids=IDS)
    with pytest.raises(TypeError, match="input 'x' is a masked array"):
        graph(np.ma.array(X), IDS)


def test_an_error_names_its_node(real_kind):
    graph = Graph()
    x = graph.add("Neg", graph.input("x"))
    graph.output(graph.add("Neg", graph.add("GatherV2D", x, graph.input("i"), 1, name="pick")))
    run(real_kind, graph, X, IDS)
    with pytest.raises(IndexError, match=r"node 'pick' \(GatherV2D\): opsmith.gather: .* holds 3"):
        run(real_kind, graph, X, IDS + 1)
    with pytest.raises(ValueError, match=r"node 'pick' \(GatherV2D\): opsmith.gather: axis is 1"):
        run(real_kind, graph, X[0], IDS)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda g, x: g.add("Cumsum", x), ValueError, "no node type 'Cumsum'; there are CumsumD"),
        (lambda g, x: g.add("TopK", x), TypeError, "TopK needs 'k'; it takes x, k, sorted"),
        (lambda g, x: g.add("TileD", x, times=2), TypeError, "TileD has no 'times'"),
        (lambda g, x: g.add("Neg", x, x=x), TypeError, "Neg takes x, each once"),
        (lambda g, x: g.add("Neg", x, x), TypeError, "Neg takes x; it has 2 inputs"),
        (lambda g, x: g.add("CumsumD", x, 0.5), TypeError, "CumsumD's axis is 0.5"),
        (lambda g, x: Graph().add("Neg", x), ValueError, "belongs to another graph"),
        (lambda g, x: g.input("x"), ValueError, "two inputs named 'x'"),
        (lambda g, x: g(X), ValueError, "no outputs"),
    ],
)
def test_a_mistake_in_building_is_refused_at_once(build, error, message):
    graph = Graph()
    with pytest.raises(error, match=message):
        build(graph, graph.input("x"))


def test_a_users_node_may_give_any_shape(real_kind):
    @register("Above", outputs="kept count")
    def above(x, *, limit=0.5):
        return x[x > limit], (x > limit).sum()

    graph = Graph()
    kept, count = graph.add("Above", graph.add("Neg", graph.input("x")), limit=-0.5)
    graph.output(graph.add("CumsumD", kept), graph.add("RangeD", start=0, limit=count))
    for x in (X, X / 2, X + 1, X):
        expected = -x[x < 0.5]
        assert_close(run(real_kind, graph, x), [expected.cumsum(), np.arange(expected.size)])


def test_an_opsmith_function_registers_with_its_shape_rule():
    register("Running", opsmith.cumsum)
    graph = chain(("Running", 1))
    assert graph.infer(X) == (opsmith.TensorSpec((4, 3), "float32"),)
    assert_close(graph(X), [X.cumsum(1)])


def test_a_users_elementwise_operator_registers_too():
    @register("Doubled")
    @opsmith.elementwise
    def doubled(x, *, plus=0.0):
        return 2 * x + plus

    graph = chain(("Doubled", 1.0), ("CumsumD",))
    assert graph.infer(X) == (opsmith.TensorSpec((4, 3), "float32"),)
    assert_close(run(named("numpy"), graph, X), [(2 * X + 1).cumsum(0)])


def test_gradients_flow_through_a_graph(torch_kind):
    graph = chain(("Exp",), ("Neg",), ("InplaceAddD", [1.0], [0]), ("Neg",), ("CumsumD",))
    x = torch.nn.Parameter(torch.zeros(20_000, device=torch_kind.device))
    for _ in range(2):
        with torch.inference_mode():
            assert not graph(x)[0].requires_grad
        (gradient,) = torch.autograd.grad(graph(x)[0].sum(), x)
        assert gradient.tolist() == list(range(20_000, 0, -1))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_graph_keeps_a_subclass(requires_grad):
    class Tagged(torch.Tensor):
        pass

    graph, x = chain(["CumsumD"], ["CumprodD"]), torch.ones(3, requires_grad=requires_grad)
    for kind in (Tagged, torch.Tensor, Tagged, torch.Tensor):
        (found,) = graph(x.as_subclass(kind))
        assert (type(found), found.tolist()) == (kind, [1, 2, 6])


def test_torch_compile_leaves_a_graph_to_run_itself():
    graph, seen = chain(("Neg",), ("CumsumD",)), []

    def backend(module, inputs):
        seen.extend(node.name for node in module.graph.nodes if node.op == "call_function")
        return module

    compiled = torch.compile(lambda x: graph(x * 2)[0] + 1, backend=backend)
    for _ in range(2):
        assert_close([compiled(torch.tensor(X)).numpy()], [1 - 2 * X.cumsum(0)])
    assert seen == ["mul", "add"]


def test_autocast_leaves_a_graphs_dtypes_alone(torch_kind):
    graph = chain(("MatMul", X.T), ("CumsumD",))
    for is_on in (False, True, False):
        with torch.autocast(torch_kind.device, torch.bfloat16, enabled=is_on):
            assert_close(run(torch_kind, graph, X), [(X @ X.T).cumsum(0)])


def test_threads_share_a_graph():
    graph = chain(("Neg",), ("CumsumD",))
    with ThreadPoolExecutor(8) as pool:
        lasts = pool.map(lambda n: graph(np.ones(n % 20 + 1, np.float32))[0][-1], range(400))
    assert list(lasts) == [-(n % 20 + 1) for n in range(400)]


@needs_gpu
def test_devices_do_not_mix_except_for_attributes_and_numbers():
    graph = Graph()
    x, y, times = (graph.input(name) for name in ("x", "y", "times"))
    graph.output(graph.add("TileD", graph.add("Add", x, y), times))
    on_gpu = torch.tensor(X).cuda()
    (result,) = graph(on_gpu, np.float32(1), np.array([2, 1]))
    assert_close([named("cuda").read(result)], [np.tile(X + 1, (2, 1))])
    with pytest.raises(InputError, match="input 'y' is on cpu; it must be on cuda:0"):
        graph(on_gpu, X, np.array([2, 1]))
    assert_close(run(named("cupy"), chain(("Neg",), ("CumsumD",)), X), [-X.cumsum(0)])


@needs_gpu
def test_a_warm_graph_can_be_captured():
    graph, x = chain(("Add", X), ("CumsumD",), ("GatherV2D", [3, 0])), torch.zeros(4, 3).cuda()
    graph(x)
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        (result,) = graph(x)
    x += 1
    captured.replay()
    assert_close([result.cpu().numpy()], [(X + 1).cumsum(0)[[3, 0]]])


def test_only_models_need_the_extra():
    program = f"""
        import sys
        sys.modules["google"] = sys.modules["onnx"] = None
        import opsmith
        graph = opsmith.graph.Graph()
        graph.output(graph.add("Neg", graph.input("x")))
        print(graph([1])[0], "torch" in sys.modules)
        try:
            opsmith.graph.load({str(ROOT / "tests/data/mindir/cumsum.mindir")!r})
        except ModuleNotFoundError as error:
            print(error)
    """
    first, second = output_of(program).splitlines()
    assert first == "[-1] False"
    assert 'pip install ".[graph]"' in second


def test_the_example_agrees_with_eager_calls(real_kind):
    device = ["--device", "cuda"] * real_kind.is_gpu
    process = run_python(ROOT / "examples/graphs.py", "--small", *device)
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("same bits") == 4


def applied(type, x, *others, **named):
    graph = Graph()
    graph.output(graph.add(type, graph.input("x"), *others, **named))
    return graph(x)[0]


def test_a_registered_adapter_serves_add():
    register("RunningSum", adapter.Adapter("CumsumD", "axis x", {"backwards": "reverse"}))
    assert applied("RunningSum", 1, [[1, 2]], backwards=True).tolist() == [[3, 2]]
    with pytest.raises(TypeError, match="takes axis, x, each once"):
        applied("RunningSum", 1, X, axis=0)
    with pytest.raises(ValueError, match="'Cumsum', which is no node type"):
        register("RunningSum", adapter.Adapter("Cumsum"))


@pytest.mark.parametrize("put", [np.asarray, torch.from_numpy])
def test_glue_keeps_the_value_of_a_number_and_of_nan(put):
    x = put(np.uint8([1, 200]))
    assert applied("Greater", x, -1).tolist() == [True, True]
    assert applied("Equal", x, 257).tolist() == [False, False]
    assert applied("Add", x, -1).tolist() == [0, 199]
    assert applied("Pow", put(np.float32([-1, 1])), 2**24 + 1).tolist() == [-1, 1]
    with pytest.raises(ValueError, match="300 does not fit uint8"):
        applied("Clip", x, max=300)
    assert str(applied("Sign", put(np.float32([-2, np.nan]))).tolist()) == "[-1.0, nan]"


@pytest.mark.parametrize("put", [np.asarray, torch.from_numpy])
def test_the_first_true_or_false_item_of_a_mask_is_found(put):
    mask = put(np.array([[False, True, True], [True, False, False]]))
    assert applied("ArgMax", mask, axis=1).tolist() == [1, 0]
    assert applied("ArgMin", mask, axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("put", [np.asarray, torch.from_numpy])
def test_a_matrix_product_of_masks_tells_which_rows_meet(put):
    rows = np.zeros((3, 256), bool)  # a count in a byte would wrap to zero
    rows[0], rows[1, 7] = True, True
    met = applied("MatMul", put(rows), put(rows), transpose_b=True)
    assert met.dtype == put(rows).dtype
    assert met.tolist() == [[True, True, False], [True, True, False], [False, False, False]]


def of_two(kind, type, x, y, is_constant):
    graph = Graph()
    graph.output(graph.add(type, graph.input("x"), y if is_constant else graph.input("y")))
    return run(kind, graph, *[x, y][: 2 - is_constant])[0]


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


ON_INTEGERS = {
    "FloorDiv": lambda a, b: a // b if b else 0,
    "FloorMod": lambda a, b: a % b if b else 0,
    "TruncateDiv": lambda a, b: truncated(a, b) if b else 0,
    "RealDiv": lambda a, b: truncated(a, b) if b else 0,
    "TruncateMod": lambda a, b: a - b * truncated(a, b) if b else 0,
    "Pow": lambda a, b: pow(a, b, 2**64) if b >= 0 else a ** (b % 2) * (abs(a) == 1),
}


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
@pytest.mark.parametrize("type", ON_INTEGERS)
def test_integers_divide_alike_in_every_library(real_kind, type, dtype, is_constant):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    items = [n for n in (low, -7, -2, -1, 0, 1, 2, 7, high) if n >= low]
    expected = [[ON_INTEGERS[type](a, b) % 2**64 for b in items] for a in items]
    y = np.array(items, dtype)
    actual = of_two(real_kind, type, y[:, None], y, is_constant)
    np.testing.assert_array_equal(actual, np.array(expected, np.uint64).astype(dtype), strict=True)


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float32, np.float64])
def test_an_integer_exponent_keeps_its_parity(real_kind, dtype, is_constant):
    odd = np.array([2049, 2**24 + 1, 2**53 + 1, 2**63 - 1])
    x = np.array([[-2], [-1], [-0.5], [-0.0], [2]], dtype)
    for y, sign in ((odd, -1), (odd - 1, 1)):
        grown = [sign * np.inf, sign, sign * 0.0, sign * 0.0, np.inf]
        shrunk = [sign * 0.0, sign, sign * np.inf, sign * np.inf, 0]
        for exponents, column in ((y, grown), (-y, shrunk)):
            actual = of_two(real_kind, "Pow", x, exponents, is_constant)
            assert actual.tobytes() == np.array([[n] * len(y) for n in column], dtype).tobytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("Square", MASK), "takes numbers, not bool"),
        (("Add", np.uint64([1]), np.int64([1])), "no integer dtype holds int64 and uint64"),
        (("Flatten", X, 3), "axis is 3"),
        (("Concat", X), "parts must be a list"),
    ],
)
def test_glue_refuses_what_has_no_right_result(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        applied(*arguments)


def test_infer_takes_what_a_call_takes_and_has_its_outputs():
    graph = Graph()
    graph.output(graph.add("Add", graph.input("x"), graph.input("y")), None)
    assert graph.infer([1.0, 2.0], 3) == (opsmith.TensorSpec((2,), "float32"),)
    assert len(graph([1.0, 2.0], 3)) == 1
    with pytest.raises(TypeError, match="input 'z' has shape"):
        graph.input("z", ("batch", 3))
