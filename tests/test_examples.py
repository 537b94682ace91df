"""The examples, run as a user runs them."""

import importlib.util
import os

import pytest
import torch
from processes import ROOT, run_python

SAMPLING = ROOT / "examples/sampling.py"


@pytest.fixture
def logits_file(tmp_path):
    logits = 3 * torch.randn(5, 3, 2000, generator=torch.Generator().manual_seed(0))
    torch.save(logits, tmp_path / "logits.pt")
    return tmp_path / "logits.pt"


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers")
@pytest.mark.skipif(bool(os.environ.get("HF_HUB_OFFLINE")), reason="needs to fetch distilgpt2")
def test_sampling_from_the_real_model_agrees_with_pytorch(tmp_path):
    saved = tmp_path / "logits.pt"
    process = run_python(SAMPLING, "--prompt", "Once upon a", "--steps", 8, "--save-logits", saved)
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("Once upon a time") >= 2
    assert "32 of 32 tokens agree" in process.stdout
    assert torch.load(saved).shape == (8, 4, 50_257)


def test_sampling_from_saved_logits_agrees_with_pytorch(torch_kind, logits_file):
    process = run_python(SAMPLING, "--logits", logits_file, "--device", torch_kind.device)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "15 of 15 tokens agree" in process.stdout


def test_sampling_fails_when_the_tokens_differ(logits_file):
    program = (
        "import runpy, opsmith\n"
        "opsmith.gather_d = lambda tokens, dim, picks: tokens.gather(dim, picks) + 1\n"
        f"runpy.run_path({str(SAMPLING)!r}, run_name='__main__')"
    )
    process = run_python("-c", program, "--logits", logits_file)
    assert process.returncode == 1
    assert "0 of 15 tokens agree" in process.stdout
