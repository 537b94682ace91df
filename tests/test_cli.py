"""The command line, as a user meets it."""

import json

import pytest
from processes import run_python
from typer.testing import CliRunner

import opsmith
from opsmith.cli import app

QUICK = ["--device", "cpu", "--peers", "eager,numpy", "--seconds", "0.002"]


def test_the_module_is_the_program():
    assert run_python("-m", "opsmith", "--version").stdout == f"opsmith {opsmith.__version__}\n"


def test_bench_prints_a_table_and_saves_it(tmp_path):
    path = tmp_path / "results.json"
    result = CliRunner().invoke(app, ["bench", "small/*um", *QUICK, "--json", str(path)])
    assert result.exit_code == 0, result.output
    assert all(word in result.output for word in ("small/cumsum", "x eager", "floor", "geometric"))
    saved = json.loads(path.read_text())
    assert saved["format"] == 1
    assert [case["name"] for case in saved["cases"]] == ["small/cumsum", "small/segment_sum"]
    assert set(saved["cases"][0]["times_us"]) == {*saved["ours"], "eager", "numpy"}


def test_a_sweep_lists_its_draws():
    options = ["--sweep", "1", "--draws", "2", "--max-bytes", "4K"]
    result = CliRunner().invoke(app, ["bench", "logit", *QUICK, *options])
    assert result.exit_code == 0, result.output
    assert "logit_grad(" in result.output
    assert "2 of 2 results are correct" in result.output


def test_a_wrong_result_is_shown_and_fails_the_run(monkeypatch):
    monkeypatch.setattr(opsmith, "cumsum", opsmith.cumprod)
    result = CliRunner().invoke(app, ["bench", "small/cumsum", *QUICK])
    assert result.exit_code == 1
    assert "WRONG/WRONG" in result.output
    assert "0 of 1 results are correct" in result.output


@pytest.mark.parametrize(("passed", "status"), [(True, 0), (False, 1)])
def test_the_demo_sets_the_exit_status(monkeypatch, passed, status):
    monkeypatch.setattr("opsmith.demo.run_demo", lambda: passed)
    assert CliRunner().invoke(app, ["demo"]).exit_code == status


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["nothing"], "no case matches 'nothing'; there are map/masked_fill causal bf16"),
        (["--peers", "fortran"], "no peer 'fortran'"),
        (["--draws", "3"], "need --sweep"),
        (["--shard", "3/2"], "--shard is '3/2'"),
        (["--json", "missing/folder/out.json"], "cannot write missing/folder/out.json"),
    ],
)
def test_a_bad_option_is_one_line(options, message):
    result = CliRunner().invoke(app, ["bench", "--device", "cpu", *options])
    assert result.exit_code == 2
    assert message in result.output
    assert result.output.count("\n") == 1
