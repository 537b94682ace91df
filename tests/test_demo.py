"""The demo runs, checks its own results, and needs only the base dependencies."""

import dataclasses
import json

import pytest
from kinds import HAS_GPU
from processes import output_of
from typer.testing import CliRunner

from opsmith import demo
from opsmith.cli import app


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")


def test_every_job_agrees_with_numpy_on_every_device():
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 0
    assert all(job.name in result.stdout for job in demo.JOBS)
    assert result.stdout.count("agrees") == 3
    assert ("opsmith GPU" in result.stdout) == HAS_GPU


def test_a_token_that_is_off_by_one_fails_the_demo(monkeypatch):
    wrong = dataclasses.replace(demo.JOBS[0], with_opsmith=lambda *inputs: demo.sample(*inputs) + 1)
    monkeypatch.setattr(demo, "JOBS", [wrong, demo.JOBS[2]])
    result = CliRunner().invoke(app, ["demo"])
    assert result.exit_code == 1
    assert "differs on CPU" in result.stdout


def test_the_demo_runs_without_pytorch():
    program = """
        import sys
        sys.modules["torch"] = sys.modules["triton"] = None
        from opsmith.cli import app
        app(["demo", "--json"])
    """
    rows = json.loads(output_of(program))
    assert [(list(row["opsmith_ms"]), row["differs_on"]) for row in rows] == [(["CPU"], [])] * 3
