"""ONNX: the package's node tests, where its meaning differs from ours, and whole models."""

import functools
import os
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from graphs import assert_close, run
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator
from reference import BFLOAT16

import opsmith
from opsmith.graph import OnnxBackend, load, reference_ops
from opsmith.graph.glue import indexing
from opsmith.graph.onnx.table import ADAPTERS, OPERATORS
from opsmith.runtime.eager import function

COUNTS = {
    "CumSum": 9,
    "CumProd": 9,
    "Gather": 4,
    "GatherElements": 3,
    "GatherND": 4,
    "OneHot": 6,
    "Range": 4,
    "ScatterND": 10,
    "Shrink": 2,
    "Slice": 8,
    "Tile": 2,
    "TopK": 7,
    "Where": 2,
}
X = np.arange(12, dtype=np.float32).reshape(3, 4)
COMBINED = {
    "none": lambda rows: rows[-1],
    "mul": lambda rows: rows.prod(0),
    "max": lambda rows: rows.max(0),
    "min": lambda rows: rows.min(0),
    "mean": lambda rows: (
        rows.astype(object).sum(0) // len(rows) if rows.dtype == int else rows.mean(0)
    ),
}


@functools.cache
def node_tests():
    with warnings.catch_warnings(action="ignore"):
        return [case for case in load_model_tests(kind="node") if len(case.model.graph.node) == 1]


def cases_of(operator):
    return [case for case in node_tests() if case.model.graph.node[0].op_type == operator]


def arrays(values):
    return [
        numpy_helper.to_array(v) if isinstance(v, TensorProto) else np.asarray(v) for v in values
    ]


def assert_passes(case, compute):
    for inputs, outputs in case.data_sets:
        found = compute(arrays(inputs))
        Runner.assert_similar_outputs(arrays(outputs), found, case.rtol, case.atol)


def model_of(nodes, inputs, opset=21, constants=()):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in nodes[-1].output]
    graph = helper.make_graph(nodes, "graph", declared, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def one_node(operator, *inputs, opset=21, outputs=1, **attributes):
    feed = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs)}
    node = helper.make_node(operator, feed, [f"y{i}" for i in range(outputs)], **attributes)
    return model_of([node], feed, opset), feed


def by_runtime(model, feed):
    data = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]).run(None, feed)


@pytest.mark.parametrize("operator", COUNTS)
def test_the_backend_passes_the_node_tests(real_kind, operator):
    device = "CUDA" if real_kind.is_gpu else "CPU"
    assert OnnxBackend.supports_device(device)
    assert cases_of(operator)
    for case in cases_of(operator):
        assert_passes(case, OnnxBackend.prepare(case.model, device).run)


@pytest.mark.skipif(not onnx.__version__.startswith("1.24."), reason="other releases have others")
def test_there_are_seventy_node_tests():
    assert {operator: len(cases_of(operator)) for operator in COUNTS} == COUNTS


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_reference_evaluator_and_run_node_pass_them_too(operator):
    for case in cases_of(operator):
        evaluator = ReferenceEvaluator(case.model, new_ops=reference_ops())
        (node,), names = case.model.graph.node, evaluator.input_names
        assert_passes(case, lambda x: evaluator.run(None, dict(zip(names, x, strict=True))))  # noqa: B023
        assert evaluator.rt_nodes_[0].graphs
        assert_passes(case, functools.partial(OnnxBackend.run_node, node))


def test_glue_passes_the_node_tests_that_it_accepts(torch_kind):
    passed = set()
    for operator in ADAPTERS.keys() - COUNTS.keys():
        for case in cases_of(operator):
            # Neither library keeps the relative precision of a log probability near 0.
            if not OnnxBackend.is_compatible(case.model) or "small_log_probability" in case.name:
                continue
            prepared = OnnxBackend.prepare(case.model)
            assert_passes(case, prepared.run)
            passed.add(operator)
            # PyTorch has no arithmetic on the wider unsigned types.
            if not any(
                x.dtype.kind == "u" and x.itemsize > 1 for x in arrays(case.data_sets[0][0])
            ):
                assert_passes(case, lambda x: run(torch_kind, prepared.graph, *x))  # noqa: B023
    assert passed == ADAPTERS.keys() - COUNTS.keys()


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        one_node("Shrink", np.float32([np.nan, -2, 0.5, 3]), bias=0.5),
        one_node("Shrink", np.int32([-5, -1, 0, 2, 7]), lambd=1.5, bias=1.5),
        one_node("Shrink", X - 5, lambd=-2.0, bias=1.0),
        one_node("OneHot", [-4, -3, -1, 2, 3], [3], np.float32([-1, 5]), axis=0),
        one_node("Slice", X, [-9], [-99], [1], [-1]),
        one_node("Slice", X, [2**63 - 1, -9], [-(2**63), 2], [-1, 0], [-2, 1]),
        one_node("Slice", X, opset=9, starts=[1], ends=[99], axes=[1]),
        one_node("TopK", X, opset=9, outputs=2, k=2, axis=0),
        one_node(
            "GatherND", X.reshape(2, 3, 2), [[[-1], [0], [1]], [[1], [1], [-2]]], batch_dims=2
        ),
        one_node("ScatterND", X > 5, [[0], [0]], X[:2] % 3 == 0, reduction="add"),
        one_node("ScatterElements", X, [[1, 1], [0, -1]], X[:2, :2], axis=1, reduction="add"),
        one_node("Softmax", X.reshape(2, 3, 2), opset=11),
        one_node("Div", [7, -7, 7], [2, 2, -2]),
        one_node("ReduceMean", [[7, -8], [2, 3]], opset=11, axes=[0]),
    ],
    ids=lambda value: value.graph.node[0].op_type if hasattr(value, "graph") else "",
)
def test_onnxs_meaning_is_that_of_onnx_runtime(real_kind, model, feed):
    graph = OnnxBackend.prepare(model).graph
    assert_close(run(real_kind, graph, *feed.values()), by_runtime(model, feed))


@pytest.mark.parametrize("reduction", ["none", "mul", "max", "min", "mean"])
@pytest.mark.parametrize(("places", "inner", "count"), [(9, 1, 6), (40, 33, 70), (3000, 4, 9000)])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_scatter_nd_combines_each_item_with_its_updates(
    real_kind, dtype, places, inner, count, reduction
):
    random = np.random.default_rng(0)
    x, updates = (random.integers(-3, 4, (n, inner)).astype(dtype) for n in (places, count))
    if dtype == "float32":
        x[::4], x[1], updates[0] = -np.inf, np.inf, np.nan
    elif reduction == "mean":
        x, updates = x << 61, updates << 61
    indices = random.integers(-places, places, (count, 1), np.int32)
    groups = [[row] for row in x]
    for (index,), row in zip(indices, updates, strict=True):
        groups[index].append(row)
    with np.errstate(all="ignore"):
        expected = np.array([COMBINED[reduction](np.array(rows)) for rows in groups], dtype)
    model, _ = one_node("ScatterND", x, indices, updates, reduction=reduction)
    assert_close(run(real_kind, OnnxBackend.prepare(model).graph, x, indices, updates), [expected])


@pytest.mark.parametrize("reduction", ["none", "mul", "max", "min"])
def test_both_backends_scatter_into_a_copy(device_kind, monkeypatch, reduction):
    own = function(indexing.scatter_nd_reduce)
    monkeypatch.setattr(opsmith, "scatter_nd_reduce", own, raising=False)
    expected = X.copy()
    expected[2] = COMBINED[reduction](np.array([X[2], 9 - X[0], 9 - X[1]]))
    found = device_kind.call("scatter_nd_reduce", X, np.array([[2], [-1]]), 9 - X[:2], reduction)
    assert_close([found], [expected])


def test_scatter_nd_takes_no_coordinates_and_refuses_bad_ones():
    model, feed = one_node("ScatterND", X, np.zeros((2, 0), int), [X, X], reduction="add")
    assert_close(OnnxBackend.run_model(model, feed), [3 * X])
    model, feed = one_node("ScatterND", X, [[0, 4]], np.float32([1]), reduction="max")
    with pytest.raises(IndexError, match="holds 4"):
        OnnxBackend.run_model(model, feed)


class Sampler(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = torch.nn.Embedding(9, 4), torch.nn.Linear(4, 6)

    def forward(self, ids):
        scores = self.layer(self.table(ids))
        best, tokens = scores.masked_fill(scores < -1, -9.0).topk(3)
        totals = best.softmax(-1).cumsum(-1).flip(1)
        scores[torch.arange(ids.shape[0]), tokens[:, 0]] = 0.0
        return totals, scores.view(ids.shape[0], 2, 3)[:, :, 1:], tokens.repeat(1, 2) // 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [11, 13, 18])
def test_pytorchs_exports_give_what_onnx_runtime_gives(real_kind, tmp_path, opset):
    torch.manual_seed(0)
    path, options = (
        tmp_path / "sampler.onnx",
        {"input_names": ["ids"], "dynamic_axes": {"ids": [0]}},
    )
    torch.onnx.export(
        Sampler(), (torch.arange(3),), path, opset_version=opset, dynamo=False, **options
    )
    graph = load(path)
    for ids in (np.arange(9), np.array([4])):
        assert_close(run(real_kind, graph, ids), by_runtime(path, {"ids": ids}))


@pytest.mark.skipif(bool(os.environ.get("HF_HUB_OFFLINE")), reason="needs to fetch the model")
def test_a_real_model_gives_what_onnx_runtime_gives():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(1000, 30_000, (2, 9))
    mask = (np.arange(9) < [[9], [6]]).astype(np.int64)
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    (expected,) = by_runtime(path, feed)
    evaluator = ReferenceEvaluator(path, new_ops=reference_ops())
    for (found,) in (evaluator.run(None, feed), load(path)(**feed)):
        np.testing.assert_allclose(found, expected, atol=2e-5, rtol=0, strict=True)
    assert sum(bool(getattr(node, "graphs", None)) for node in evaluator.rt_nodes_) == 53


def weighted(weight):
    return model_of([helper.make_node("Add", ["x", "w"], ["y"])], {"x": X}, constants=[weight])


def test_external_data_is_read_from_the_models_folder_only(tmp_path):
    path = tmp_path / "folder/net.onnx"
    path.parent.mkdir()
    model = weighted(numpy_helper.from_array(X, "w"))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert_close(load(path)(X), [2 * X])
    with pytest.raises(ValueError, match="load the model by its path"):
        OnnxBackend.prepare(model)
    (path.parent / "weights").rename(tmp_path / "weights")
    model.graph.initializer[0].external_data[0].value = "../weights"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="outside the model's folder"):
        load(path)


@pytest.mark.parametrize("dtype", [np.dtype("float16"), BFLOAT16, np.dtype("int8"), np.dtype(bool)])
def test_tensors_are_read_from_typed_fields_and_their_size_is_checked(dtype):
    values = np.array([0, 1, 1, 3], dtype)
    weight = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(dtype), [4], values)
    assert_close(OnnxBackend.run_model(weighted(weight), X), [X + values.astype(np.float32)])
    weight.dims[:] = [1 << 40]
    with pytest.raises(ValueError, match="tensor 'w' has shape"):
        OnnxBackend.prepare(weighted(weight))


def test_all_that_is_unsupported_is_listed_together():
    branch = helper.make_graph([helper.make_node("Det", ["x"], ["d"])], "branch", [], [])
    nodes = [
        helper.make_node("Celu", ["x"], ["a"]),
        helper.make_node("Celu", ["a"], ["b"]),
        helper.make_node("Gather", ["b", "x"], ["c"], domain="com.example"),
        helper.make_node("Cast", ["c"], ["d"], to=TensorProto.STRING),
        helper.make_node("Add", ["d", "d"], ["e"], broadcast=1),
        helper.make_node("ScatterND", ["e", "e", "e"], ["f"], reduction="median"),
        helper.make_node("If", ["f"], ["g"], then_branch=branch, else_branch=branch),
    ]
    model = model_of(nodes, {"x": X})
    assert not OnnxBackend.is_compatible(model)
    with pytest.raises(ValueError, match="cannot run") as raised:
        OnnxBackend.prepare(model)
    listed = [
        "Celu x2",
        "com.example::Gather",
        "(text)",
        "broadcast",
        "median",
        "If (control",
        "Det",
    ]
    assert [name for name in listed if name not in str(raised.value)] == []


def test_every_truncation_is_refused(tmp_path):
    whole = weighted(numpy_helper.from_array(X, "w")).SerializeToString()
    for length in range(1, len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            opsmith.graph.load(tmp_path / "cut.onnx")


def test_the_backend_takes_and_gives_values_by_name():
    model, feed = one_node("TopK", X, [1], outputs=2)
    assert OnnxBackend.run_model(model, dict(reversed(feed.items())))["y1"].tolist() == [[3]] * 3
    assert not OnnxBackend.supports_device("CUDA:99")


def test_an_integer_power_is_exact_with_an_unsigned_exponent():
    node = onnx.helper.make_node("Pow", ["x", "y"], ["z"])
    assert OnnxBackend.run_node(node, [np.int64([-3]), np.uint64([39])])[0].tolist() == [-(3**39)]


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64])
def test_a_large_odd_power_keeps_the_sign(dtype):
    node = helper.make_node("Pow", ["x", "y"], ["z"])
    (found,) = OnnxBackend.run_node(node, [np.float32([-2, -1]), np.array([2**24 + 1], dtype)])
    assert (found.dtype, found.tolist()) == (np.float32, [-np.inf, -1])


def test_a_single_node_may_take_one_tensor_twice_and_leave_one_out():
    node = helper.make_node("Clip", ["x", "", "x"], ["y"])
    assert_close(OnnxBackend.run_node(node, {"x": X}), [X])


def test_the_reference_evaluator_passes_a_functions_attributes_on():
    text = '<domain: "own", opset_import: ["": 21]> Soft <limit> (x) => (y) '
    soft = onnx.parser.parse_function(text + "{ y = Shrink<lambd: float = @limit>(x) }")
    evaluator = ReferenceEvaluator(soft, new_ops=reference_ops())
    for limit in (0.5, 2.5):
        found = evaluator.run(None, {"x": X[0]}, attributes={"limit": np.float32(limit)})
        assert_close(found, [X[0] * (X[0] > limit)])
    assert len(evaluator.rt_nodes_[0].graphs) == 2
