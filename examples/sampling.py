"""Top-k and top-p sampling from distilgpt2 with opsmith, checked against plain PyTorch.

    python examples/sampling.py                                   # needs transformers
    python examples/sampling.py --save-logits logits.pt
    python examples/sampling.py --logits logits.pt --device cuda  # needs no model

Both versions get the same random numbers. The exit status is 1 if they pick different tokens.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

import opsmith

MODEL = "distilbert/distilgpt2"

# From logits (sequences, vocabulary) and one uniform draw per sequence to one token per sequence.
Sampler = Callable[[Tensor, Tensor], Tensor]


def opsmith_sampler(k: int, p: float) -> Sampler:
    def sample(logits: Tensor, draws: Tensor) -> Tensor:
        best, tokens = opsmith.top_k(logits, k)
        weights = best.softmax(-1)
        # A token stays if the better ones hold less than p, so the best always stays.
        unlikely = opsmith.cumsum(weights, axis=-1, exclusive=True) >= p
        totals = opsmith.cumsum(opsmith.masked_fill(weights, unlikely, 0), axis=-1)
        picks = (totals < draws * totals[:, -1:]).sum(-1, keepdim=True)
        return opsmith.gather_d(tokens, -1, picks)

    return sample


def pytorch_sampler(k: int, p: float) -> Sampler:
    def sample(logits: Tensor, draws: Tensor) -> Tensor:
        best, tokens = logits.topk(k)
        weights = best.softmax(-1)
        unlikely = weights.cumsum(-1) - weights >= p
        totals = weights.masked_fill(unlikely, 0).cumsum(-1)
        picks = (totals < draws * totals[:, -1:]).sum(-1, keepdim=True)
        return tokens.gather(-1, picks)

    return sample


def uniform_draws(steps: int, sequences: int, seed: int, device: torch.device) -> Tensor:
    """Made on the CPU, so that a seed means the same on every device."""
    generator = torch.Generator().manual_seed(seed)
    return torch.rand(steps, sequences, 1, generator=generator).to(device)


@torch.no_grad()
def generate(prompt: str, draws: Tensor, sample: Sampler) -> Tensor:
    """Print continuations of `prompt`, and return their logits: (steps, sequences, vocabulary)."""
    try:
        from transformers import AutoModelForCausalLM, AutoTokenizer
    except ModuleNotFoundError:
        sys.exit("Running the model needs `pip install transformers`; or pass --logits FILE.")
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).to(draws.device)
    start = tokenizer(prompt or tokenizer.bos_token, return_tensors="pt").input_ids
    tokens, logits = start.to(draws.device).repeat(draws.shape[1], 1), []
    for step_draws in draws:
        logits.append(model(tokens, logits_to_keep=1).logits[:, -1])
        tokens = torch.cat([tokens, sample(logits[-1], step_draws)], dim=1)
    for text in tokenizer.batch_decode(tokens):
        print(repr(text))
    return torch.stack(logits)


def replay(sample: Sampler, logits: Tensor, draws: Tensor) -> tuple[Tensor, float]:
    """The tokens of every step, and the microseconds that one step takes once it is warm."""
    seconds = []
    for _ in range(9):
        start = time.perf_counter()
        # Copying the tokens to the CPU waits for a GPU to finish.
        tokens = torch.cat(list(map(sample, logits, draws)), dim=1).cpu()
        seconds.append(time.perf_counter() - start)
    return tokens, 1e6 * statistics.median(seconds[1:]) / len(logits)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--prompt", default="The best way to learn a language is")
    parser.add_argument("--steps", type=int, default=24, help="tokens to add to each sequence")
    parser.add_argument("--sequences", type=int, default=4)
    parser.add_argument("--top-k", type=int, default=50)
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu or cuda")
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--save-logits", type=Path, metavar="FILE", help="keep the model's logits")
    files.add_argument("--logits", type=Path, metavar="FILE", help="use these, and no model")
    options = parser.parse_args()
    if min(options.steps, options.sequences, options.top_k) < 1 or not 0 < options.top_p <= 1:
        parser.error("--steps, --sequences and --top-k must be at least 1, and --top-p in (0, 1]")
    return options


def main() -> int:
    options = parse_options()
    ours = opsmith_sampler(options.top_k, options.top_p)
    theirs = pytorch_sampler(options.top_k, options.top_p)
    if options.logits:
        logits = torch.load(options.logits, map_location=options.device, weights_only=True)
        draws = uniform_draws(*logits.shape[:2], options.seed, options.device)
    else:
        draws = uniform_draws(options.steps, options.sequences, options.seed, options.device)
        logits = generate(options.prompt, draws, ours)
    if options.save_logits:
        torch.save(logits.cpu(), options.save_logits)

    our_tokens, our_time = replay(ours, logits, draws)
    their_tokens, their_time = replay(theirs, logits, draws)
    print(f"{(our_tokens == their_tokens).sum()} of {our_tokens.numel()} tokens agree with PyTorch")
    print(
        f"One step on {tuple(logits.shape[1:])} logits ({logits.device}): "
        f"opsmith {our_time:.0f} us, PyTorch {their_time:.0f} us, {their_time / our_time:.1f}x"
    )
    return 0 if torch.equal(our_tokens, their_tokens) else 1


if __name__ == "__main__":
    sys.exit(main())
