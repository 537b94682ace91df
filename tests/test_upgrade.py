"""A bundle of any earlier opsmith is rebuilt whole by `opsmith build --upgrade`."""

import shlex
import shutil

import pytest
from processes import ROOT, output_of, run_python
from test_bundles import LOGIT, resealed

from opsmith.backends import bundles
from opsmith.backends.cpu import processor
from opsmith.toolchain.folders import Folder

CALL = ["f32[90,3]@[4,1]", "eps=0.1"]
PROGRAM = """
    import runpy, sys
    import numpy as np, opsmith
    soft_clip = runpy.run_path({own!r})["soft_clip"]
    x = np.full((90, 4), 0.5, "f4")[:, :3]
    print(opsmith.logit(x).max(), soft_clip(x, limit=0.001).max(), "numba" in sys.modules)
    print(opsmith.plan(opsmith.logit, x).tiling_key)
"""


@pytest.fixture
def own(tmp_path):
    return shutil.copy(ROOT / "examples/own_operator.py", tmp_path)


@pytest.fixture
def stored(tmp_path):
    """A stored bundle, as if an earlier opsmith had built it on this machine."""

    def place(format):
        root = shutil.copytree(ROOT / f"tests/data/bundles/format_{format}", tmp_path / "my bundle")
        cpu = dict(zip(("name", "features"), processor.host(), strict=True))
        resealed(cpu=cpu, source="0", platform=bundles.needs("cpu")["platform"])(root / "cpu")
        return root

    return place


def command(*arguments):
    return run_python("-m", "opsmith", "build", *arguments, TRITON_INTERPRET=0)


def succeed(*arguments):
    process = command(*arguments)
    assert process.returncode == 0, process.stderr
    return process


def run_from(root, own):
    cache = root.parent / "empty cache"
    settings = {"OPSMITH_BUNDLES": root, "OPSMITH_CACHE_DIR": cache, "OPSMITH_NO_COMPILE": 1}
    return output_of(PROGRAM.format(own=own), PYTHONWARNINGS="error::RuntimeWarning", **settings)


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_every_format_has_a_stored_bundle():
    manifests = ROOT.glob("tests/data/bundles/*/*/bundle.json")
    formats = {bundles.read_manifest(path.parent)["format"] for path in manifests}
    assert formats == set(range(1, bundles.FORMAT + 1))


def test_the_command_in_the_refusal_restores_operators_and_calls(stored, own):
    root = stored(2)
    (notes := root / "cpu/notes.txt").write_text("mine")
    refusal = run_python("-c", LOGIT, OPSMITH_BUNDLES=root).stderr
    assert "another version of opsmith" in refusal
    opsmith, build, *options = shlex.split(refusal.split("`")[1])
    assert (opsmith, build) == ("opsmith", "build")
    before = Folder(root / "cpu").recipe
    succeed(*options)
    tuned_key = output_of(PROGRAM.format(own=own)).split()[-1]
    assert run_from(root, own).split() == ["0.0", "0.001", "False", tuned_key]
    assert Folder(root / "cpu").recipe == before
    assert (before.operators["logit"].calls, notes.read_text()) == ([CALL], "mine")


def test_format_1_migrates_with_all_its_targets(stored, own):
    root = stored(1)
    (stale := root / f"cpu/binaries/map.old.{'0' * 24}.o").touch()
    before = contents(root)
    refusal = command("--upgrade", root)
    assert "add FILE.py:soft_clip to the command" in refusal.stderr
    assert (refusal.returncode, contents(root)) == (2, before)

    process = succeed("--upgrade", root, f"{own}:soft_clip")
    assert "no record of --call" in process.stderr
    assert run_from(root, own).split()[:3] == ["0.0", "0.001", "False"]
    assert not stale.exists()
    tuned = {
        folder.name: {name: own.tuned for name, own in Folder(folder).recipe.operators.items()}
        for folder in root.iterdir()
        if not bundles.difference(bundles.read_manifest(folder))
    }
    assert tuned == {
        "cpu": {"logit": True, "soft_clip": False},
        "sm_90": {"shrink": False},
        "ascend950": {"shrink": True},  # its lists are empty, and a chip has no tuned kernels
    }


def test_format_1_without_its_lists_gets_tuned_binaries(stored):
    shutil.rmtree((folder := stored(1) / "cpu") / "binaries")
    assert [own.tuned for own in Folder(folder).recipe.operators.values()] == [True, True]


def test_with_an_output_the_old_bundle_stays_and_the_new_one_can_move_alone(stored, own, tmp_path):
    before = contents(root := stored(2))
    succeed("--upgrade", root / "cpu", "-o", tmp_path / "new")
    assert contents(root) == before
    moved = shutil.copytree(tmp_path / "new", tmp_path / "far/away")
    assert Folder(moved / "cpu").recipe == Folder(root / "cpu").recipe


def test_adding_to_an_old_bundle_keeps_what_it_had(stored, own):
    root = stored(2)
    assert "all of it was rebuilt" in succeed("logit", "--no-tuned", "-o", root).stderr
    assert run_from(root, own).split()[:3] == ["0.0", "0.001", "False"]
    assert Folder(root / "cpu").recipe.operators["logit"].calls == [CALL]


def test_a_bundle_for_another_cpu_stays_one(stored):
    folder, cpu = stored(2) / "cpu", {"name": "generic", "features": ""}
    logit = {"sources": ["logit"], "tuned": False, "calls": []}
    resealed(cpu=cpu, recipe={"operators": {"logit": logit}, "aclnn": False})(folder)
    succeed("--upgrade", folder)
    assert bundles.read_manifest(folder)["cpu"] == cpu


@pytest.mark.parametrize(
    ("target", "changes", "message"),
    [
        ("cpu", {"format": 99}, "needs a newer opsmith"),
        ("cpu", {"operators": 7}, "must be built afresh"),
        ("ascend950", {"binaries": {"kernel.mlir": "0"}}, "has kernels from Ascend's compiler"),
    ],
)
def test_what_cannot_be_rebuilt_is_left_alone(stored, monkeypatch, target, changes, message):
    monkeypatch.chdir(root := stored(1))  # where there is no Ascend compiler
    resealed(**changes)(root / target)
    before = contents(root)
    process = command("--upgrade", root / target)
    assert (process.returncode, contents(root)) == (2, before)
    assert message in process.stderr
