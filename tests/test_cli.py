"""The command line, as a user meets it."""

import json

import numpy as np
import pytest
from kinds import HAS_GPU
from processes import ROOT, run_python
from typer.testing import CliRunner

import opsmith
from opsmith.cli import app

GPU, SWEEP = ROOT / "docs/results/gpu.json", ROOT / "docs/results/gpu-sweep.json"
QUICK = ["--device", "cpu", "--peers", "eager,numpy", "--seconds", "0.002"]


def test_the_module_is_the_program():
    assert run_python("-m", "opsmith", "--version").stdout == f"opsmith {opsmith.__version__}\n"


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_ops_lists_dtypes_by_target():
    table = json.loads(invoke("ops", "--json").output)
    assert len(table) == 29
    assert (table["shrink"]["ascend950"], table["shrink"]["ascend910b"]) == (
        ["float16", "float32"],
        [],
    )
    lines = invoke("ops", "Logit", "shrink", "--chip", "Atlas A2", "--dtype", "bf16").output
    assert lines.splitlines()[1:] == ["logit     float16, bfloat16, float32  ascend910b"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["float16[8,4096]", "5", "dim=-1"],
        ["f16:8x4096", "k=5"],
        ["fp16[8, 4096]@[4096,1]", "5", "true", "-1"],
    ],
)
def test_explain_prints_the_plan(arguments):
    plan = opsmith.plan(opsmith.top_k, opsmith.TensorSpec((8, 4096), "float16"), 5)
    shown = json.loads(invoke("explain", "top_k", *arguments, "--json").output)
    facts = plan.tiling_key, plan.tiling, plan.workspace_size
    assert (shown["tiling_key"], shown["tiling"], shown["workspace_size"]) == facts
    text = invoke("explain", "top_k", *arguments).output
    assert all(fact in text for fact in ("int64[8, 5]", str(plan.tiling_key), "rank.select"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "logti"], "did you mean logit?"),
        (["explain", "logit", "f32[3"], "cannot read"),
        (["explain", "cumsum", "f32[3]", "--axis", "0"], "no option --axis; give a parameter as"),
        (["explain", "cumsum", "f32[3]", "dim=0"], "'dim'; it takes x, axis, exclusive, reverse"),
        (["explain", "own.py"], "as own.py:NAME"),
        (["explain", "logit", "complex64[3]"], "dtype is complex64"),
        (["explain", "cumsum", "f32[3]", "1"], "axis is 1"),
        (["explain", "shrink", "f32[3]", "--chip", "Atlas A3"], "chips that do: ascend950"),
        (["ops", "--target", "tpu"], "one of cpu, sm_80, sm_90, ascend950"),
        (["build", "shrink", "--target", "ascend910b", "-o", "out"], "chips that do: ascend950"),
        (["build", "nowhere.py:own", "-o", "out"], "No such file"),
        (["build", "math:exp", "-o", "out"], "must be an opsmith operator"),
        (["build", "logit", "-o", __file__], "is not a folder"),
        (["build", "logit", "-o", f"{__file__}/bundle"], "cannot write to"),
    ],
)
def test_a_bad_call_is_one_line(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke(*arguments)
    assert (result.exit_code, result.output.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert message in result.output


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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--nothing"], "--nothing"),
        (["nothing"], "No such command"),
        (["run", "model.onnx", "inputs.npz"], "--output"),
        (["bench", "--device", "tpu"], "--device"),
        (["bench", "--plot", "top_k"], "must end in .png, .svg or .pdf"),
        (["bench", "--plot", "missing/chart.png"], "cannot write missing/chart.png"),
        (["bench", "--plot", "--seconds", "0"], "--seconds above 0"),
        (["bench", "--plot", "a.png", "--json", "a.png"], "the same file"),
        (["bench", "--json", "top_k"], "filters before --json"),
        (["bench", "--from", GPU, "--from", GPU, "--json"], "takes one --from"),
        (["bench", "--accelerate", "--sweep", "0"], "--accelerate takes no --sweep"),
        (["bench", "--from", GPU, "--threads", "1"], "--from takes no --threads"),
        (["bench", "--from", "nowhere.json", "--plot"], "nowhere.json: No such file"),
        (["bench", "--from", __file__], "is damaged, or holds no cases"),
        (["bench", "--from", GPU, "--from", SWEEP, "--plot"], "cannot share a chart"),
    ],
)
def test_bad_usage_is_one_line(arguments, message, tmp_path, monkeypatch):
    if "--plot" in arguments:
        pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    result = invoke(*arguments)
    assert (result.exit_code, result.stderr.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert message in result.stderr


def test_an_unforeseen_error_is_one_line_unless_a_traceback_is_wanted(monkeypatch):
    monkeypatch.setattr("opsmith.demo.measure", lambda job: 1 / 0)
    assert invoke("demo").stderr.strip() == "Error: division by zero"
    assert isinstance(invoke("--traceback", "demo").exception, ZeroDivisionError)


def test_bench_prints_json_and_draws_its_run(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    result = invoke("bench", "small/cumsum", "--json", *QUICK, "--plot")
    assert [case["name"] for case in json.loads(result.stdout)["cases"]] == ["small/cumsum"]
    assert [path.name for path in tmp_path.iterdir()] == ["speedups.png"]
    assert (tmp_path / "speedups.png").read_bytes().startswith(b"\x89PNG")


def test_saved_results_are_shown_again_and_a_later_format_is_refused(tmp_path):
    assert "8 of 8 results are correct" in invoke("bench", "scan/", "--from", GPU).stdout
    (tmp_path / "later.json").write_text('{"format": 2}')
    assert "has format 2" in invoke("bench", "--from", tmp_path / "later.json").stderr


def test_saved_results_are_filtered_into_json_but_not_over_their_file(tmp_path):
    path = tmp_path / "scans.json"
    assert invoke("bench", "scan/", "--from", GPU, "--json", path).exit_code == 0
    saved, whole = json.loads(path.read_text()), json.loads(GPU.read_text())
    assert (len(saved["cases"]), saved["versions"]) == (8, whole["versions"])
    assert json.loads(invoke("bench", "--from", path, "--json").stdout) == saved
    assert "is read by this run" in invoke("bench", "rows", "--from", path, "--json", path).stderr
    assert json.loads(path.read_text()) == saved


@pytest.mark.parametrize("option", ["--json", "--plot"])
def test_a_short_option_is_not_taken_for_a_file(option):
    assert invoke("bench", option, "-h").stdout.startswith("Usage:")


@pytest.mark.parametrize(
    ("missing", "arguments", "extra"),
    [
        ("matplotlib", ["bench", "--plot"], "plot"),
        ("torch", ["bench", "--accelerate"], "torch"),
        ("torch", ["bench", "--peers", "eager"], "torch"),
        ("torch", ["bench", "--kind", "torch"], "torch"),
        ("torch", ["bench", "--device", "cuda"], "torch"),
        ("torch", ["bench", "train"], "torch"),
        ("google", ["explain", str(ROOT / "tests/data/mindir/topk.mindir")], "graph"),
    ],
)
def test_a_missing_extra_names_its_install_command(missing, arguments, extra):
    program = f"import sys; sys.modules[{missing!r}] = None; from opsmith.cli import app; app()"
    process = run_python("-c", program, *arguments)
    assert (process.returncode, process.stderr.count("\n")) == (2, 1)
    assert f'pip install ".[{extra}]"' in process.stderr


def test_info_has_what_a_bug_report_needs(tmp_path, monkeypatch):
    (tmp_path / "entry").write_bytes(b"12345")
    monkeypatch.setenv("OPSMITH_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("SOME_TOKEN", "secret")
    facts = json.loads(invoke("info", "--json").stdout)
    assert facts["cache"] == {"folder": str(tmp_path), "files": 1, "bytes": 5, "writable": True}
    assert facts["threads"] == {"cpu": opsmith.get_num_threads()}
    assert facts["versions"]["numpy"] == np.__version__
    assert ("cuda:0" in facts["devices"]) == HAS_GPU
    text = invoke("info").stdout
    assert "OPSMITH_CACHE_DIR" in text
    assert "secret" not in text
