"""The examples, run as a user runs them."""

import importlib.util
import os
import re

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


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers")
def test_generate_picks_the_same_tokens_when_accelerated(torch_kind):
    options = "--random-weights", "--steps", 3, "--sequences", 4, "--rounds", 1
    process = run_python(ROOT / "examples/generate.py", *options, "--device", torch_kind.device)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "12 of 12 tokens agree" in process.stdout
    assert re.search(rf"topk +{torch_kind.device} +3 +0", process.stdout)


def test_the_experts_learn_as_they_do_with_pytorch(torch_kind):
    options = "--tokens", 512, "--width", 16, "--device", torch_kind.device
    process = run_python(ROOT / "examples/experts.py", *options)
    assert process.returncode == 0, process.stdout + process.stderr
    first, last = map(float, re.search(r"opsmith (\S+) to (\S+),", process.stdout).groups())
    assert last < 0.7 * first


def test_the_graph_network_learns_and_repeats(torch_kind):
    options = "--nodes", 600, "--steps", 12, "--device", torch_kind.device
    process = run_python(ROOT / "examples/graph_network.py", *options)
    assert process.returncode == 0, process.stdout + process.stderr
    accuracy, differing = re.match(r"opsmith .* accuracy (\S+)%, (\d+) of", process.stdout).groups()
    assert float(accuracy) > 50  # chance gives 12.5
    assert differing == "0"
