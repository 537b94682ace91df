"""Hugging Face's `generate` on distilgpt2, unchanged, with and without `opsmith.accelerate()`.

    python examples/generate.py                                  # needs transformers
    python examples/generate.py --random-weights --device cuda   # needs no download

The exit status is 1 if the two pick different tokens.
"""

import argparse
import sys
import time

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

import opsmith

MODEL = "distilbert/distilgpt2"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--prompt", default="The best way to learn a language is")
    parser.add_argument("--steps", type=int, default=24, help="tokens to add to each sequence")
    parser.add_argument("--sequences", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3, help="timed runs; the best counts")
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu or cuda")
    parser.add_argument("--random-weights", action="store_true", help="in distilgpt2's shapes")
    options = parser.parse_args()
    if min(options.steps, options.sequences, options.rounds) < 1:
        parser.error("--steps, --sequences and --rounds must be at least 1")

    torch.manual_seed(0)
    if options.random_weights:
        tokenizer, model = None, GPT2LMHeadModel(GPT2Config(n_layer=6))
        start = torch.randint(model.config.vocab_size, (1, 8))
    else:
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        model = AutoModelForCausalLM.from_pretrained(MODEL)
        start = tokenizer(options.prompt or tokenizer.bos_token, return_tensors="pt").input_ids
    model = model.to(options.device).eval()
    prompts = start.to(options.device).repeat(options.sequences, 1)

    def generate() -> tuple[float, Tensor]:
        torch.manual_seed(0)
        began = time.perf_counter()
        tokens = model.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            do_sample=True,
            top_k=50,
            top_p=0.9,
            min_new_tokens=options.steps,
            max_new_tokens=options.steps,
            pad_token_id=model.config.eos_token_id,
        ).cpu()
        return time.perf_counter() - began, tokens

    their_times, our_times = [], []
    for _ in range(1 + options.rounds):  # the first warms up
        seconds, theirs = generate()
        their_times.append(seconds)
        with opsmith.accelerate() as report:
            seconds, ours = generate()
        our_times.append(seconds)

    if tokenizer:
        print(repr(tokenizer.decode(ours[0])))
    print(report)
    same = (ours == theirs)[:, -options.steps :]
    print(f"{same.sum()} of {same.numel()} tokens agree with PyTorch")
    our_time, their_time = 1e3 * min(our_times[1:]), 1e3 * min(their_times[1:])
    print(f"opsmith {our_time:.1f} ms, PyTorch {their_time:.1f} ms, {their_time / our_time:.2f}x")
    return 0 if same.all() else 1


if __name__ == "__main__":
    sys.exit(main())
