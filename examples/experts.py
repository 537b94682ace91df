"""Trains a mixture-of-experts layer whose routing and dispatch are opsmith's, then PyTorch's.

    python examples/experts.py
    python examples/experts.py --device cuda --tokens 65536 --width 512

The exit status is 1 if the two runs do not reach the same loss.
"""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

import opsmith

EXPERTS, CHOICES = 64, 2
# From tokens, the router's scores, the seats of each expert and the experts themselves.
Mixture = Callable[[Tensor, Tensor, int, Callable[[Tensor], Tensor]], Tensor]


def with_opsmith(x: Tensor, scores: Tensor, seats: int, experts: Callable[..., Tensor]) -> Tensor:
    best, chosen = opsmith.top_k(scores, CHOICES)
    # Tokens queue at their experts in order. Those that find no seat get the id -1.
    queues = opsmith.cumsum(opsmith.one_hot(chosen.flatten(), EXPERTS, dtype="int32"))
    places = opsmith.gather_d(queues, 1, chosen.view(-1, 1)).view_as(chosen) - 1
    is_late = places >= seats
    slots = opsmith.masked_fill(chosen * seats + places, is_late, -1)
    offers = x[:, None].expand(-1, CHOICES, -1)
    answers = experts(opsmith.unsorted_segment_sum(offers, slots, EXPERTS * seats))
    weights = opsmith.masked_fill(best.softmax(-1), is_late, 0)
    return (opsmith.gather(answers, slots) * weights[..., None]).sum(1)


def with_pytorch(x: Tensor, scores: Tensor, seats: int, experts: Callable[..., Tensor]) -> Tensor:
    best, chosen = scores.topk(CHOICES)
    # PyTorch scans a leading axis slowly, so here each expert's queue is a row.
    wishes = chosen.view(1, -1)
    queues = (wishes == torch.arange(EXPERTS, device=x.device)[:, None]).cumsum(
        1, dtype=torch.int32
    )
    places = queues.gather(0, wishes).view_as(chosen) - 1
    is_late = places >= seats
    slots = (chosen * seats + places).masked_fill(is_late, EXPERTS * seats).flatten()
    offers = x[:, None].expand(-1, CHOICES, -1).flatten(0, 1)
    answers = experts(
        x.new_zeros(EXPERTS * seats + 1, x.shape[1]).index_add_(0, slots, offers)[:-1]
    )
    weights = best.softmax(-1).masked_fill(is_late, 0)
    picked = answers.index_select(0, slots.clamp(max=len(answers) - 1)).view(len(x), CHOICES, -1)
    return (picked * weights[..., None]).sum(1)


class Layer(nn.Module):
    def __init__(self, width: int, mixture: Mixture) -> None:
        super().__init__()
        self.mixture = mixture
        self.embed, self.router = nn.Linear(width, width), nn.Linear(width, EXPERTS)
        self.up = nn.Parameter(torch.randn(EXPERTS, width, width) / math.sqrt(width))
        self.down = nn.Parameter(torch.randn(EXPERTS, width, width) / math.sqrt(width))

    def experts(self, rows: Tensor) -> Tensor:
        return ((rows.view(EXPERTS, -1, rows.shape[1]) @ self.up).relu() @ self.down).flatten(0, 1)

    def forward(self, x: Tensor) -> Tensor:
        seats = math.ceil(1.25 * CHOICES * len(x) / EXPERTS)
        return self.mixture(self.embed(x), self.router(x), seats, self.experts)


def train(mixture: Mixture, options: argparse.Namespace) -> tuple[list[float], float]:
    """The losses, and the milliseconds of a typical step."""
    torch.manual_seed(0)
    layer = Layer(options.width, mixture).to(options.device)
    x = torch.randn(options.tokens, options.width).to(options.device)
    target = x.roll(1, 1) * x[:, :1].sign()  # no single linear map gives this
    optimizer = torch.optim.Adam(layer.parameters(), 3e-3, fused=True)
    losses, seconds = [], []
    for _ in range(options.steps):
        began = time.perf_counter()
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(layer(x), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())  # which waits for a GPU
        seconds.append(time.perf_counter() - began)
    return losses, 1e3 * statistics.median(seconds[1:])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tokens", type=int, default=16384)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu or cuda")
    options = parser.parse_args()
    if min(options.tokens, options.width, options.steps) < 2:
        parser.error("--tokens, --width and --steps must be at least 2")
    torch.set_float32_matmul_precision("high")

    (ours, our_time), (theirs, their_time) = (
        train(with_opsmith, options),
        train(with_pytorch, options),
    )
    print(f"Loss: opsmith {ours[0]:.4f} to {ours[-1]:.4f}, PyTorch to {theirs[-1]:.4f}")
    gain = their_time / our_time
    print(f"A step: opsmith {our_time:.2f} ms, PyTorch {their_time:.2f} ms, {gain:.2f}x")
    # Rounding sends the odd token to another expert, so the runs drift apart a little.
    return 0 if math.isclose(ours[-1], theirs[-1], rel_tol=0.02) else 1


if __name__ == "__main__":
    sys.exit(main())
