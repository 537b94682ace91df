"""The demo runs, checks its own results, and needs only the base dependencies."""

import dataclasses

import pytest
from kinds import HAS_GPU
from processes import output_of

from opsmith import demo


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")


def test_every_job_agrees_with_numpy_on_every_device(capsys):
    assert demo.run_demo() is True
    table = capsys.readouterr().out
    assert all(job.name in table for job in demo.JOBS)
    assert table.count("agrees") == 3
    assert ("opsmith GPU" in table) == HAS_GPU


def test_a_token_that_is_off_by_one_fails_the_demo(capsys, monkeypatch):
    wrong = dataclasses.replace(demo.JOBS[0], with_opsmith=lambda *inputs: demo.sample(*inputs) + 1)
    monkeypatch.setattr(demo, "JOBS", [wrong, demo.JOBS[2]])
    assert demo.run_demo() is False
    assert "differs on CPU" in capsys.readouterr().out


def test_the_demo_runs_without_pytorch():
    program = """
        import sys
        sys.modules["torch"] = sys.modules["triton"] = None
        from opsmith.demo import run_demo
        print(run_demo())
    """
    assert output_of(program).endswith("True")
