"""Trains a message-passing network twice, and compares the weights bit for bit.

    python examples/graph_network.py
    python examples/graph_network.py --device cuda --nodes 200000

The task is to find the communities of a random graph from noisy features. The exit status is 1 if
opsmith's two runs differ.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

import opsmith

COMMUNITIES, DEGREE, WIDTH = 8, 16, 64
# From the nodes' states and the edges' ends, the sum and the maximum of what each node receives.
Passing = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]


def with_opsmith(states: Tensor, senders: Tensor, receivers: Tensor) -> tuple[Tensor, Tensor]:
    messages = opsmith.gather(states, senders)
    return (
        opsmith.unsorted_segment_sum(messages, receivers, len(states)),
        opsmith.unsorted_segment_max(messages, receivers, len(states)),
    )


def with_pytorch(states: Tensor, senders: Tensor, receivers: Tensor) -> tuple[Tensor, Tensor]:
    messages = states.index_select(0, senders)
    places = receivers[:, None].expand_as(messages)
    return (
        torch.zeros_like(states).index_add_(0, receivers, messages),
        torch.full_like(states, -torch.inf).scatter_reduce_(0, places, messages, "amax"),
    )


def random_graph(nodes: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Features, labels and edges. Each node hears itself, and mostly its own community."""
    labels, own = torch.arange(nodes) % COMMUNITIES, torch.arange(nodes)
    receivers, senders = torch.randint(nodes, (2, nodes * DEGREE))
    relatives = (senders - labels[senders] + labels[receivers]).clamp(max=nodes - 1)
    senders = relatives.where(torch.rand(len(senders)) < 0.7, senders)
    features = torch.randn(nodes, WIDTH) + 0.15 * torch.randn(COMMUNITIES, WIDTH)[labels]
    return features, labels, torch.cat([senders, own]), torch.cat([receivers, own])


def train(passing: Passing, options: argparse.Namespace) -> tuple[Tensor, float, float]:
    """The final weights, the accuracy on held-out nodes, and a typical step's milliseconds."""
    torch.manual_seed(0)
    features, labels, *edges = (x.to(options.device) for x in random_graph(options.nodes))
    layers = nn.ModuleList(nn.Linear(3 * WIDTH, n) for n in (WIDTH, WIDTH, COMMUNITIES))
    optimizer = torch.optim.Adam(layers.to(options.device).parameters(), 3e-3)
    half, seconds = options.nodes // 2, []
    for _ in range(options.steps):
        began = time.perf_counter()
        states = features
        for layer in layers:
            total, largest = passing(states, *edges)
            scores = layer(torch.cat([states, total / DEGREE, largest], 1))
            states = scores.tanh()
        optimizer.zero_grad()
        nn.functional.cross_entropy(scores[:half], labels[:half]).backward()
        optimizer.step()
        accuracy = (scores.argmax(1) == labels)[half:].float().mean().item()  # waits for a GPU
        seconds.append(time.perf_counter() - began)
    weights = nn.utils.parameters_to_vector(layers.parameters()).detach()
    return weights.view(torch.int32), accuracy, 1e3 * statistics.median(seconds[1:])


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--device", type=torch.device, default="cpu", help="cpu or cuda")
    options = parser.parse_args()
    if min(options.nodes, options.steps) < 2:
        parser.error("--nodes and --steps must be at least 2")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # for the deterministic mode
    torch.utils.deterministic.fill_uninitialized_memory = False  # which would only slow it

    repeats = {}
    for name, passing in (
        ("opsmith", with_opsmith),
        ("PyTorch", with_pytorch),
        ("PyTorch, deterministic", with_pytorch),
    ):
        torch.use_deterministic_algorithms(name.endswith("deterministic"))
        (first, _, _), (second, accuracy, step) = train(passing, options), train(passing, options)
        repeats[name] = torch.equal(first, second)
        print(
            f"{name:22}  {step:7.2f} ms a step, accuracy {accuracy:.1%}, "
            f"{(first != second).sum()} of {len(first)} weights differ between two runs"
        )
    return 0 if repeats["opsmith"] else 1


if __name__ == "__main__":
    sys.exit(main())
