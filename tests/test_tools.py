"""What tools/ generates is whole and up to date."""

import json
import re
import shutil

import measure
import pytest
import reference_page
import stub
from processes import ROOT, run_python

import opsmith
from opsmith.cli.common import built_in

figures = pytest.importorskip("figures", reason="needs Matplotlib")


def test_the_stub_is_up_to_date():
    pytest.importorskip("ruff")
    assert stub.PATH.read_text() == stub.stub(), "run python tools/stub.py"


def test_mypy_sees_the_real_signatures(tmp_path):
    pytest.importorskip("mypy")
    calls = """\
import opsmith
values, indices = opsmith.top_k([1], k=1, largest=False)
opsmith.logit([0.5], eps=None)
opsmith.top_k([1])
opsmith.logit([0.5], eps="small")
opsmith.cumsum([1], dim=0)
opsmith.cumsun([1])
class Scalar:  # as NumPy's are
    def __index__(self) -> int: return 1
    def __float__(self) -> float: return 1.0
opsmith.top_k([1], Scalar())
opsmith.tile([1], [Scalar()])
opsmith.logit([0.5], Scalar())
"""
    # The stub alone, since following its imports would check all of PyTorch.
    shutil.copy(stub.PATH, tmp_path / "opsmith.pyi")
    (tmp_path / "calls.py").write_text(calls)
    options = "--config-file=", "--no-site-packages", "--cache-dir", tmp_path / "cache"
    printed = run_python("-m", "mypy", *options, tmp_path / "calls.py").stdout
    assert re.findall(r"calls.py:(\d+): error", printed) == ["4", "5", "6", "7"], printed


def test_the_reference_has_every_function_once_and_its_calls_run():
    page = reference_page.reference()
    assert sorted(re.findall(r"^### (\w+)", page, re.MULTILINE)) == sorted(built_in())
    assert ">>> opsmith.cumsum(x)\narray([ 1.,  3.,  6., 10.], dtype=float32)" in page
    assert "`ascend950`: float16, float32; `ascend910_93`" in page


def test_a_listed_error_must_be_one():
    with pytest.raises(AssertionError, match="it succeeds"):
        reference_page.refusal("opsmith.range(0, 1)", {"opsmith": opsmith})


@pytest.mark.parametrize("page", ["README.md", "docs/performance.md", "docs/pytorch.md"])
def test_the_figures_are_those_of_the_kept_results(page):
    text = (ROOT / page).read_text()
    assert text == figures.renewed(text), "run python tools/figures.py"


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """The pages, for `figures` to change."""
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "README.md", tmp_path)
    monkeypatch.setattr(figures, "ROOT", tmp_path)
    monkeypatch.setattr(figures, "RESULTS", tmp_path / "docs/results")
    return tmp_path


def test_new_results_reach_the_pages_and_the_chart_without_their_paths(copy):
    run = json.loads((figures.RESULTS / "gpu.json").read_text())
    run["command"] = "opsmith bench --json '/home/a b/gpu.json' --shard 1/2 --seconds 1"
    run["cases"][0]["times_us"]["opsmith[torch]"]["median"] = 987654
    run["cases"][0]["peer_errors"] = {"jax": "OSError: /home/a b"}
    halves = [copy / "odd.json", copy / "even.json"]
    for start, path in enumerate(halves):
        path.write_text(json.dumps(run | {"cases": run["cases"][start::2]}))
    with pytest.raises(SystemExit, match="the gpu results lack"):
        figures.main(halves[:1])
    figures.main(halves)
    page = (copy / "docs/performance.md").read_text()
    assert "| 987654 |" in page
    assert "\nopsmith bench --seconds 1\n" in page
    assert "/home" not in (figures.RESULTS / "gpu.json").read_text()
    for name in ("README.md", "docs/speedups.png"):
        assert (copy / name).read_bytes() != (ROOT / name).read_bytes()


@pytest.mark.parametrize("name", measure.CASES[:-1])
def test_a_resized_case_grows_in_proportion(name):
    case = measure.case_named(name, "cpu")
    larger = measure.resized(case, lambda n: 3 * n)
    assert [own.nbytes for own in larger.operands] == [3 * own.nbytes for own in case.operands]
