"""`opsmith run` and `opsmith explain MODEL`."""

import json

import numpy as np
import onnx
import pytest
from graphs import MINDIR, assert_close, recorded
from onnx import TensorProto, helper
from reference import BFLOAT16
from typer.testing import CliRunner

from opsmith.cli import app

ROUTING, POOLING = MINDIR / "moe_routing.mindir", MINDIR / "embedding_pooling.mindir"


def opsmith(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def negation(path, name, dtype):
    x, y = (helper.make_tensor_value_info(value, dtype, ["n"]) for value in (name, "y"))
    graph = helper.make_graph([helper.make_node("Neg", [name], ["y"], name)], "graph", [x], [y])
    onnx.save(helper.make_model(graph), path)
    return path


def test_run_saves_the_outputs_and_profiles_each_node(real_kind, tmp_path):
    options = ["-o", tmp_path / "out.npz", "--device", "cuda" if real_kind.is_gpu else "cpu"]
    result = opsmith("run", ROUTING, ROUTING.with_suffix(".npz"), *options, "--profile")
    assert result.exit_code == 0, result.output
    assert all(word in result.stdout for word in ("out2", "float32[4]", "CumsumD", "100%"))
    with np.load(tmp_path / "out.npz") as saved:
        assert list(saved) == ["out0", "out1", "out2"]
        assert_close(saved.values(), recorded(ROUTING)[1])
    result = opsmith("run", ROUTING, ROUTING.with_suffix(".npz"), *options, "--profile", "--json")
    assert [node["seconds"] > 0 for node in json.loads(result.stdout)["profile"]] == [True] * 7
    assert [path.name for path in tmp_path.iterdir()] == ["out.npz"]


@pytest.mark.parametrize("by_name", [True, False])
def test_inputs_are_found_by_name_or_in_order(tmp_path, by_name):
    (ids, bags), outputs = recorded(POOLING)
    saved = {"bags": bags, "ids": ids} if by_name else {"arr_0": ids, "arr_1": bags}
    np.savez_compressed(tmp_path / "in.npz", **saved)
    assert opsmith("run", POOLING, tmp_path / "in.npz", "-o", tmp_path / "out").exit_code == 0
    with np.load(tmp_path / "out") as found:
        assert_close(found.values(), outputs)


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32])
def test_bfloat16_passes_through_npz_files(tmp_path, dtype):
    model = negation(tmp_path / "net.onnx", "x", TensorProto.BFLOAT16)
    np.savez(tmp_path / "in.npz", x=np.array([1.5, -2], dtype))
    assert opsmith("run", model, tmp_path / "in.npz", "-o", tmp_path / "out.npz").exit_code == 0
    with np.load(tmp_path / "out.npz") as found:
        assert found["out0"].tolist() == [-1.5, 2]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"ids": np.full(7, 10, np.int32)}, [], "node 'Gather-op0' (GatherV2D): opsmith.gather"),
        ({"ids": np.zeros(7)}, [], "input 'ids' is float64[7]; it must be int32[7]"),
        ({"ids": np.array([print])}, [], "the array 'ids' cannot be read"),
        ({"ids": None}, [], "holds ['bags']; the model needs ['ids', 'bags']"),
        ({}, ["--device", "tpu"], "device is 'tpu'"),
        ({}, ["-o", "in.npz"], "in.npz is read by this run"),
        ({}, ["-o", "."], "not a regular file"),
        ({}, ["-o", "missing/out.npz"], "cannot write missing/out.npz"),
    ],
)
def test_a_failed_run_is_one_line_and_changes_no_file(
    tmp_path, monkeypatch, changes, options, message
):
    monkeypatch.chdir(tmp_path)
    inputs = dict(zip(("ids", "bags"), recorded(POOLING)[0], strict=True)) | changes
    np.savez("in.npz", **{name: array for name, array in inputs.items() if array is not None})
    (tmp_path / "out.npz").write_text("earlier results")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = opsmith("run", POOLING, "in.npz", "-o", "out.npz", *options)
    assert (result.exit_code, result.output.count("\n")) == (2, 1)
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        ("missing.mindir", ROUTING.with_suffix(".npz"), "missing.mindir: No such file"),
        (ROUTING.with_suffix(".npz"), ROUTING, "it is a zip archive"),
        (ROUTING, ROUTING, "is not a whole .npz file"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, model, inputs, message):
    result = opsmith("run", model, inputs, "-o", tmp_path / "out.npz")
    assert result.exit_code == 2
    assert message in result.stderr


def test_explain_shows_each_node_its_type_and_its_shapes():
    line = next(row for row in opsmith("explain", ROUTING).stdout.splitlines() if "CumSum" in row)
    assert line.split()[1:7] == ["CumSum", "CumsumD", "cumsum", "before:10", "int32[8,", "4]"]
    assert "@axis=0, @exclusive=True" in line
    report = json.loads(opsmith("explain", MINDIR / "dynamic_batch.mindir", "--json").stdout)
    assert [node["type"] for node in report["nodes"]] == ["TopK", "CumsumD", "ReverseV2D"]
    assert [value["shape"] for value in report["nodes"][0]["outputs"]] == [[None, 3]] * 2


def test_a_models_text_is_printed_as_text(tmp_path):
    model = negation(tmp_path / "net.onnx", "[/b][red]:smile:\x1b[2J\u202e\n", TensorProto.FLOAT)
    np.savez(tmp_path / "in.npz", np.ones(2, np.float32))
    ran = opsmith("run", model, tmp_path / "in.npz", "-o", tmp_path / "out.npz", "--profile")
    for result in (opsmith("explain", model), ran):
        assert r"[/b][red]:smile:\x1b[2J\u202e\n" in result.stdout


def test_run_does_not_save_over_external_data(tmp_path):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [3]) for name in "xy")
    weight = onnx.numpy_helper.from_array(np.ones(3, "f4"), "w")
    graph = helper.make_graph([helper.make_node("Add", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    model, data, inputs = (tmp_path / name for name in ("m.onnx", "m.data", "in.npz"))
    external = {"save_as_external_data": True, "size_threshold": 0, "location": data.name}
    onnx.save(helper.make_model(graph), model, **external)
    np.savez(inputs, x=np.ones(3, "f4"))
    assert "is read by this run" in opsmith("run", model, inputs, "-o", data).stderr
    assert data.read_bytes() == weight.raw_data


def test_run_refuses_more_numbered_inputs_than_the_model_takes(tmp_path):
    np.savez(tmp_path / "in.npz", *[np.ones((8, 4), "f4")] * 2)
    result = opsmith("run", ROUTING, tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert "also holds 'arr_1'; the model takes only ['gates']" in result.stderr


@pytest.mark.parametrize(
    ("source", "cause"),
    [("def f(:", "SyntaxError"), ("\nmissing", "line 2: NameError"), ("raise SystemExit", "Exit")],
)
def test_a_users_file_that_fails_to_load_is_one_line(tmp_path, source, cause):
    (tmp_path / "own.py").write_text(source)
    result = opsmith("explain", f"{tmp_path}/own.py:f", "f32:3")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr


def test_what_a_users_file_prints_stays_out_of_the_json(tmp_path):
    source = "import opsmith\nprint('hello')\n@opsmith.elementwise\ndef f(x): return -x\n"
    (tmp_path / "own.py").write_text(source)
    result = opsmith("explain", f"{tmp_path}/own.py:f", "f32:3", "--json")
    assert json.loads(result.stdout)["function"] == "f"


def test_explain_refuses_an_argument_given_twice():
    assert "eps is given twice" in opsmith("explain", "logit", "f32:3", "eps=0", "eps=1").stderr
