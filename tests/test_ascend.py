"""Lowering through Ascend's compiler. `make ascend` installs it, and lowers every operator."""

import json
import platform
import sys

import pytest
from processes import ROOT
from typer.testing import CliRunner

from opsmith.backends.ascend import lowering
from opsmith.cli import app

PYTHON = ROOT / ".venv-ascend/bin/python"
needs_ascend = pytest.mark.skipif(not PYTHON.exists(), reason="needs `make ascend`")


def build(folder, *options):
    return CliRunner().invoke(app, ["build", *map(str, options), "-o", str(folder), "--json"])


@needs_ascend
def test_the_report_says_what_lowers(tmp_path):
    own = f"{ROOT}/examples/own_operator.py:soft_clip"
    result = build(tmp_path, own, "--target", "ascend910b", "--ascend-python", PYTHON)
    (outcome,) = json.loads(result.stdout)[0]["operators"]
    assert (result.exit_code, outcome["signatures"], outcome["built"]) == (0, 4, 3)
    assert outcome["refusals"] == {"Ascend has no float64": ["float64"]}
    lowered = [file.read_text() for file in tmp_path.glob("ascend910b/binaries/*.mlir")]
    assert sum("vexp" in text for text in lowered) == 3


@needs_ascend
@pytest.mark.parametrize("chip", ["ascend910b", "ascend950"])
def test_lowered_kernels_do_not_depend_on_the_machine(tmp_path, monkeypatch, chip):
    def lowered(folder):
        assert build(folder, "logit", "--target", chip, "--ascend-python", PYTHON).exit_code == 0
        return {file.name: file.read_text() for file in folder.glob("*/binaries/*.mlir")}

    kernels = lowered(tmp_path / "without")
    assert kernels
    assert not any('"/' in text for text in kernels.values())

    record = tmp_path / f"cann/{platform.machine()}-linux/ascend_toolkit_install.info"
    record.parent.mkdir(parents=True)
    record.write_text("version=9.2.0")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "cann"))
    assert lowered(tmp_path / "with") == kernels


@needs_ascend
def test_a_kernel_that_does_not_lower_fails_the_build(tmp_path, monkeypatch):
    job = lowering.job

    def too_large(kernel):
        own = job(kernel)
        if "BLOCK" in own["constants"]:
            own["constants"]["BLOCK"] = 1 << 16
        return own

    monkeypatch.setattr(lowering, "job", too_large)
    result = build(tmp_path, "logit", "--target", "ascend910b", "--ascend-python", PYTHON)
    (outcome,) = json.loads(result.stdout)[0]["operators"]
    assert (result.exit_code, outcome["built"]) == (1, 0)
    assert "overflow" in str(outcome["refusals"])


def test_without_the_compiler_only_the_configs_are_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = build("out", "logit", "--target", "ascend910_95")
    assert (result.exit_code, json.loads(result.stdout)[0]["binaries"]) == (0, 0)
    assert "make ascend" in result.stderr
    assert (tmp_path / "out/ascend950/logit_binary.json").exists()


def test_a_python_without_the_compiler_is_an_error(tmp_path):
    result = build(tmp_path, "logit", "--target", "ascend910b", "--ascend-python", sys.executable)
    assert result.exit_code == 2
    assert "cannot run Ascend's compiler" in result.stderr
