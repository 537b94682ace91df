"""Both calls in each row of docs/names.md give the same result.

PyTorch and ONNX's evaluator compute their own. So do TensorFlow and MindSpore where they are
installed; MindSpore's rows also run through the adapters, and aclnn's through both phases.
"""

import functools
import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import opsmith
from opsmith import aclnn
from opsmith.graph.mindir.table import ADAPTERS

PAGE = (Path(__file__).parents[1] / "docs/names.md").read_text()
SECTIONS = dict(re.findall(r"^## (\w+)\n(.*?)(?=^## |\Z)", PAGE, re.DOTALL | re.MULTILINE))
ATTRIBUTES = {
    "axis": 1,
    "k": 2,
    "n": 5,
    "start": 1,
    "limit": 4,
    "delta": 2,
    "eps": 0.2,
    "lambd": 0.3,
    "bias": 0.1,
    "exclusive": True,
    "reverse": False,
    "largest": False,
    "sorted": True,
    "masks": (1, 0, 0, 0, 0),
    "begin": (1, 0),
    "end": (4, 3),
    "strides": (1, 2),
    "size": (2, 3),
    "shape": (4, 4),
    "multiples": (2, 3),
    "axes": (1,),
    "rows": (2, 0, 3),
}


def rows(section):
    cells = re.findall(r"^\| (`.*?`) \| `(.*?)` \|", SECTIONS[section], re.MULTILINE)
    return [(theirs, ours) for calls, ours in cells for theirs in re.findall("`(.*?)`", calls)]


def each_row(section):
    return pytest.mark.parametrize(("theirs", "ours"), rows(section))


def name_of(call):
    return call.partition("(")[0]


def arguments(convert=np.asarray, index="int64"):
    random = functools.partial(np.random.default_rng(0).random, dtype=np.float32)
    shapes = {"x": (4, 4), "y": (4, 4), "dy": (4, 4), "v": (3, 4), "updates": 3, "part": (3, 2)}
    arrays = {name: random(shape) for name, shape in shapes.items()}
    arrays |= {"mask": random((4, 4)) < 0.5, "on": np.float32(3), "off": np.float32(-1)}
    arrays["value"] = np.float32(-2)
    indices = {"indices": [2, 0, 1], "ids": [3, 0, 2, 1], "points": [[0, 3], [2, 1], [0, 3]]}
    indices["index"] = random((4, 4)) * 4
    arrays |= {name: np.array(items, index) for name, items in indices.items()}
    return ATTRIBUTES | {name: convert(array) for name, array in arrays.items()}


def arrays_of(results):
    return [
        np.asarray(one) for one in (results if isinstance(results, tuple | list) else [results])
    ]


def our_results(call, index="int64"):
    return arrays_of(eval(f"opsmith.{call}", {"opsmith": opsmith, **arguments(index=index)}))


def assert_same(results, ours, index="int64"):
    """Where indices are int32, so are those that `top_k` gives."""
    for got, want in zip(our_results(ours, index), arrays_of(results), strict=True):
        is_narrow = index == "int32" and ours.startswith("top_k") and got.dtype == np.int64
        np.testing.assert_allclose(got.astype(index) if is_narrow else got, want, 1e-5, strict=True)


@each_row("PyTorch")
def test_pytorch(theirs, ours):
    torch = pytest.importorskip("torch")
    scope = {"torch": torch, "F": torch.nn.functional, **arguments(torch.as_tensor)}
    assert_same(eval(theirs, scope), ours)


@each_row("TensorFlow")
def test_tensorflow(theirs, ours):
    assert our_results(ours)[0].size
    tf = pytest.importorskip("tensorflow")
    assert_same(eval(theirs, {"tf": tf, **arguments(tf.constant, "int32")}), ours, "int32")


@each_row("MindSpore")
def test_mindspore(theirs, ours):
    mindspore, name = pytest.importorskip("mindspore"), name_of(theirs)
    gradients = importlib.import_module("mindspore.ops.operations._grad_ops")
    primitive = getattr(gradients if name.endswith("Grad") else mindspore.ops, name)
    scope = {name: primitive, **arguments(mindspore.Tensor, "int32")}
    assert_same(eval(theirs, scope), ours, "int32")


@each_row("MindSpore")
def test_the_mindspore_adapters(theirs, ours):
    name = name_of(theirs)

    def run(*inputs, **attributes):
        graph, kind = opsmith.graph.Graph(), ADAPTERS[name].node_type(name)
        node = graph.add_node(kind, ADAPTERS[name].ports(kind, inputs, attributes), name, name)
        graph.output(*node.outputs)
        return graph()

    scope = {name: functools.partial(functools.partial, run), **arguments(index="int32")}
    assert_same(eval(theirs, scope), ours, "int32")


@each_row("ONNX")
def test_onnx(theirs, ours):
    from onnx import helper, reference

    name = name_of(theirs)

    def run(*inputs, **attributes):
        given = {f"in{i}": np.asarray(value) for i, value in enumerate(inputs)}
        outputs = ["y", "indices"][: 1 + (name == "TopK")]
        node = helper.make_node(name, list(given), outputs, **attributes)
        return reference.ReferenceEvaluator(node).run(None, given)

    assert_same(eval(theirs, {name: run, **arguments()}), ours)


@each_row("aclnn")
def test_aclnn(theirs, ours):
    name, outs = name_of(theirs), [np.zeros_like(result) for result in our_results(ours)]
    scope = {name: getattr(aclnn, f"{name}GetWorkspaceSize"), "out": outs[0], "outs": outs}
    scope |= arguments()
    status, size, executor = eval(theirs, scope)
    assert (status, getattr(aclnn, name)(np.empty(size, np.uint8), size, executor, None)) == (0, 0)
    assert_same(scope["x"] if "Inplace" in name else outs, ours)


def test_no_name_is_left_out():
    from opsmith.cli.common import built_in
    from opsmith.graph.onnx.table import OPERATORS

    entries = {name for name in dir(aclnn) if f"{name}GetWorkspaceSize" in dir(aclnn)}
    assert {name_of(theirs) for theirs, _ in rows("aclnn")} == entries
    assert {name_of(theirs) for theirs, _ in rows("ONNX")} == set(OPERATORS)
    assert {name_of(ours) for section in SECTIONS for _, ours in rows(section)} == set(built_in())
