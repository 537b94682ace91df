"""MindIR files: MindSpore's own exports, and damaged ones."""

import contextlib
import random
import shutil

import numpy as np
import pytest
from graphs import MINDIR, assert_close, recorded, run
from kinds import MUTABLE, named

from opsmith.graph import Adapter, adapter, load, register
from opsmith.graph.explain import explain
from opsmith.graph.mindir.schema import Model

MORE = MINDIR / "more"
WITHOUT_OUTPUTS = ("stateful_branch", "tuple_input")
EXPORTS = [path for path in sorted(MINDIR.rglob("*.mindir")) if path.stem not in WITHOUT_OUTPUTS]


@pytest.fixture
def edited(tmp_path):
    """Loads a copy of a model, after a function has changed it."""
    folder = tmp_path / "model"
    shutil.copytree(MORE / "external_variables", folder / "external_variables")

    def load_edited(name, change):
        model = Model.FromString((MINDIR / f"{name}.mindir").read_bytes())
        change(model)
        (folder / "net.mindir").write_bytes(model.SerializeToString())
        return load(folder / "net.mindir")

    return load_edited


def rename(model, old, new):
    next(entry for entry in model.primitives if entry.op_type == old).op_type = new


@pytest.mark.parametrize("kind_name", [name for name in MUTABLE if name != "cupy"])
@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_an_export_gives_mindspores_outputs(kind_name, path):
    inputs, outputs = recorded(path)
    assert_close(run(named(kind_name), load(path), *inputs), outputs)


def test_every_export_is_there():
    assert (len(list(MINDIR.glob("*.mindir"))), len(EXPORTS)) == (36, 49)


def test_dynamic_lengths_take_any_size():
    graph = load(str(MINDIR / "dynamic_batch.mindir"))
    for rows in (1, 9, 0):
        x = np.random.default_rng(rows).random((rows, 7), np.float32)
        order = np.argsort(-x)[:, :3].astype(np.int32)
        assert_close(graph(x), [np.take_along_axis(x, order, 1).cumsum(1), order[:, ::-1]])
    assert [value["type"] for value in explain(graph)["outputs"]] == [
        "float32[?, 3]",
        "int32[?, 3]",
    ]
    assert load(MORE / "any_rank.mindir")([[[1, 2]]])[0].tolist() == [[[1, 3]]]


def test_a_tuple_input_is_taken_item_by_item():
    assert load(MORE / "tuple_input.mindir")([1, 1, 1], [1, 2, 3], 0.5)[0].tolist() == [1.5, 3, 4.5]


def test_unsupported_nodes_and_control_flow_are_listed_together():
    with pytest.raises(ValueError, match=r"stateful_branch\.mindir") as raised:
        load(MORE / "stateful_branch.mindir")
    for name in ("Assign", "Lgamma", "Sort", "Partial (control flow) x2", "Switch (control flow)"):
        assert name in str(raised.value)


def test_a_user_supplies_a_missing_primitive(edited, monkeypatch):
    def change(model):
        rename(model, b"TopK", b"Best")
        rename(model, b"CumSum", b"Running")

    with pytest.raises(ValueError, match=r"cannot run Best, Running$"):
        edited("dynamic_batch", change)
    monkeypatch.setattr(adapter, "TYPES", dict(adapter.TYPES))
    try:
        register("Running", Adapter("CumsumD"))

        @register("Best", outputs="values indices")
        def best(x, *, k, sorted=False):
            assert sorted
            return -np.sort(-x)[:, :k], np.argsort(-x)[:, :k].astype(np.int32)

        inputs, outputs = recorded(MINDIR / "dynamic_batch.mindir")
        assert_close(edited("dynamic_batch", change)(*inputs), outputs)
    finally:
        adapter.REGISTERED.clear()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"just some words\n", "not a MindIR or ONNX model"),
        (b"\x0a\x031.1", "truncated"),
        ((MINDIR / "cumsum.npz").read_bytes(), "a zip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\xd8\x5e\x3a\x7f" + bytes(60), "encrypted"),
    ],
)
@pytest.mark.parametrize("name", ["net.mindir", "net.onnx"])
def test_a_foreign_file_is_named_for_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        load(tmp_path / name)


def test_a_file_past_protobufs_limit_is_not_read(tmp_path):
    with (tmp_path / "huge.mindir").open("wb") as file:
        file.truncate(1 << 31)
    with pytest.raises(ValueError, match="2 GiB"):
        load(tmp_path / "huge.mindir")


def test_every_truncation_is_refused(tmp_path):
    whole = (MINDIR / "dynamic_batch.mindir").read_bytes()
    # The last two bytes are a version number, without which the model is complete.
    for length in range(1, len(whole) - 2):
        (tmp_path / "cut.mindir").write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            load(tmp_path / "cut.mindir")


def test_damaged_bytes_give_a_graph_or_a_value_error(tmp_path):
    chance, loaded = random.Random(0), 0
    for path in EXPORTS * 20:
        data = bytearray(path.read_bytes())
        data[chance.randrange(len(data))] = chance.randrange(256)
        (tmp_path / "net.mindir").write_bytes(data)
        with contextlib.suppress(ValueError):
            loaded += bool(load(tmp_path / "net.mindir").outputs)
    assert 0 < loaded < 20 * len(EXPORTS)


@pytest.mark.parametrize(
    "dims", [[1 << 40, 1 << 10], [-10, -4], [10, 3], [1] * 99 + [40], [1 << 62] * 9]
)
def test_a_declared_size_is_checked_against_the_data(edited, dims):
    def change(model):
        model.graph.parameters[0].dims[:] = dims

    with pytest.raises(ValueError, match=r"tensor '.*table' has"):
        edited("embedding_pooling", change)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("location", b"../secret", "outside the model's folder"),
        ("location", b"external_variables/../../secret", "outside the model's folder"),
        ("location", b"link", "outside the model's folder"),
        ("location", None, "outside the model's folder"),
        ("location", b"nothing", "is missing"),
        ("location", b"external_variables", "is missing"),
        ("offset", 1 << 40, "is truncated"),
        ("offset", -8, "is truncated"),
        ("length", 1 << 40, "does not match the size"),
    ],
)
def test_external_data_stays_in_the_folder_and_in_its_file(edited, tmp_path, field, value, message):
    secret = tmp_path / "secret"
    shutil.copy(MORE / "external_variables/data_0", secret)
    (tmp_path / "model/link").symlink_to(secret)

    def change(model):
        setattr(model.graph.parameters[0].external_data, field, value or bytes(secret))

    with pytest.raises(ValueError, match=message):
        edited("more/external_graph", change)


def test_one_external_file_cannot_fill_the_memory(edited):
    def change(model):
        model.graph.parameters.extend(list(model.graph.parameters) * 9)

    with pytest.raises(ValueError, match="smaller than the tensors"):
        edited("more/external_graph", change)


@pytest.mark.parametrize("width", [1, 2])
def test_tuples_cannot_grow_without_bound(edited, width):
    def change(model):
        name = model.graph.outputs[0].name
        for level in range(2000):
            inputs, name = [name] * width, b"%d" % level
            model.graph.nodes.add(op_type=b"MakeTuple", inputs=inputs, outputs=[name])
        model.graph.outputs[0].name = name

    with pytest.raises(ValueError, match="its tuples"):
        edited("cumsum", change)


def test_a_shared_attribute_cannot_fill_the_memory(edited):
    def change(model):
        (indices,) = (a for p in model.primitives for a in p.attributes if a.name == b"indices")
        indices.values.extend(list(indices.values) * 2000)
        model.graph.nodes.extend(list(model.graph.nodes) * 1000)

    with pytest.raises(ValueError, match="too large for a model of its size"):
        edited("inplace_add", change)


def test_a_models_text_reaches_an_error_escaped(edited):
    with pytest.raises(ValueError, match=r"cannot run \\x1b\[2J\\n\\xff$"):
        edited("cumsum", lambda model: rename(model, b"CumSum", b"\x1b[2J\n\xff"))
