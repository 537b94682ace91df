"""Three graphs built by hand, checked and timed against the same calls made eagerly.

python examples/graphs.py                 # NumPy arrays
python examples/graphs.py --device cpu    # PyTorch tensors; or cuda
"""

import argparse
import sys
import time

import numpy as np

import opsmith
from opsmith.graph import Graph

ROUNDS = 60
ROUND_SECONDS = 0.003
# More calls than this could fill the GPU's queue, and host time would turn into device time.
MOST_CALLS = 20


def routing(random, put, tokens, experts):
    """Each token's two best experts, its slot with the first, and each expert's load."""
    graph = Graph()
    weights, chosen = graph.add("TopK", graph.input("gates", (None, experts), "float32"), k=2)
    first = graph.add("SliceD", chosen, offsets=(0, 0), size=(-1, 1))
    best = graph.add("StridedSlice", chosen, (0, 0), (0, 1), (1, 1), 1, 1, shrink_axis_mask=2)
    before = graph.add("CumsumD", graph.add("OneHot", best, experts, 1, 0), axis=0, exclusive=True)
    load = graph.add("UnsortedSegmentSumD", weights, chosen, num_segments=experts)
    graph.output(chosen, graph.add("GatherD", before, 1, first), load)

    def eager(gates):
        weights, chosen = opsmith.top_k(gates, 2)
        first = opsmith.slice(chosen, (0, 0), (-1, 1))
        best = opsmith.strided_slice(chosen, (0, 0), (0, 1), (1, 1), 1, 1, shrink_axis_mask=2)
        before = opsmith.cumsum(opsmith.one_hot(best, experts, 1, 0), axis=0, exclusive=True)
        load = opsmith.unsorted_segment_sum(weights, chosen, experts)
        return chosen, opsmith.gather_d(before, 1, first), load

    return graph, eager, [random.random((tokens, experts), np.float32)]


def sampling(random, put, batch, vocabulary):
    """The 50 likeliest tokens that are not banned, cut where their probabilities reach 0.9."""
    graph = Graph()
    logits = graph.input("logits", (None, vocabulary), "float32")
    allowed = graph.add("MaskedFill", logits, graph.input("banned", (vocabulary,), bool), -np.inf)
    scores, tokens = graph.add("TopK", allowed, k=50)
    chances = graph.add("Softmax", scores)
    is_cut = graph.add("Greater", graph.add("CumsumD", chances, axis=1, exclusive=True), 0.9)
    graph.output(graph.add("MaskedFill", chances, is_cut, 0.0), tokens)

    def eager(logits, banned):
        scores, tokens = opsmith.top_k(opsmith.masked_fill(logits, banned, -np.inf), 50)
        if isinstance(scores, np.ndarray):
            chances = np.exp(scores - scores.max(1, keepdims=True))
            chances /= chances.sum(1, keepdims=True)
        else:
            chances = scores.softmax(1)
        is_cut = opsmith.cumsum(chances, axis=1, exclusive=True) > 0.9
        return opsmith.masked_fill(chances, is_cut, 0.0), tokens

    logits = 3 * random.standard_normal((batch, vocabulary), np.float32)
    return graph, eager, [logits, random.random(vocabulary) < 0.01]


def pooling(random, put, ids, bags):
    """The sum and the maximum of each bag's rows of a table."""
    table = put(random.standard_normal((100_000, 128), np.float32))
    graph = Graph()
    rows = graph.add("GatherV2D", table, graph.input("ids", (None,), "int64"))
    owners = graph.input("bags", (None,), "int64")
    for kind in ("UnsortedSegmentSumD", "UnsortedSegmentMaxD"):
        graph.output(graph.add(kind, rows, owners, num_segments=bags))

    def eager(ids, owners):
        rows = opsmith.gather(table, ids)
        sums = opsmith.unsorted_segment_sum(rows, owners, bags)
        return sums, opsmith.unsorted_segment_max(rows, owners, bags)

    return (
        graph,
        eager,
        [random.integers(100_000, size=ids), np.sort(random.integers(bags, size=ids))],
    )


def one_node(random, put, length):
    """What a graph costs by itself."""
    graph = Graph()
    graph.output(graph.add("CumsumD", graph.input("x", (None,), "float32")))
    return graph, lambda x: (opsmith.cumsum(x),), [random.random(length, np.float32)]


CASES = [
    (routing, {"tokens": 16_384, "experts": 64}),
    (sampling, {"batch": 64, "vocabulary": 128_256}),
    (pooling, {"ids": 65_536, "bags": 2048}),
    (routing, {"tokens": 16, "experts": 8}),
    (sampling, {"batch": 1, "vocabulary": 1000}),
    (pooling, {"ids": 32, "bags": 4}),
    (one_node, {"length": 16}),
]


def race(contestants, inputs, wait):
    """For each, the least microseconds per call until it is done, and until it is queued."""
    best, calls = [(np.inf, np.inf)] * len(contestants), 1
    for _ in range(ROUNDS):
        for i, contestant in enumerate(contestants):
            wait()
            start = time.perf_counter()
            for _ in range(calls):
                contestant(*inputs)
            queued = time.perf_counter()
            wait()
            times = np.array([time.perf_counter() - start, queued - start]) / calls
            best[i] = np.minimum(best[i], times * 1e6)
        calls = min(int(ROUND_SECONDS / times[0]) + 1, MOST_CALLS)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", help="use PyTorch tensors on this device, not NumPy arrays")
    parser.add_argument("--small", action="store_true", help="leave out the large cases")
    options = parser.parse_args()
    put, wait = np.asarray, lambda: None
    if options.device:
        import torch

        put = lambda array: torch.from_numpy(array).to(options.device)  # noqa: E731
        wait = getattr(torch, torch.device(options.device).type).synchronize

    print(f"{'microseconds':46} {'graph':>9} {'eager':>9} {'graph host':>11} {'eager host':>11}")
    all_agree = True
    for build, sizes in CASES[3 * options.small :]:
        graph, eager, arrays = build(np.random.default_rng(0), put, **sizes)
        inputs = [put(array) for array in arrays]
        pairs = zip(graph(*inputs), eager(*inputs), strict=True)
        agrees = all(ours.shape == other.shape and (ours == other).all() for ours, other in pairs)
        (whole, host), (eager_whole, eager_host) = race([graph, eager], inputs, wait)
        name = f"{build.__name__}, {', '.join(f'{n} {key}' for key, n in sizes.items())}"
        figures = f"{whole:9.1f} {eager_whole:9.1f} {host:11.1f} {eager_host:11.1f}"
        print(f"{name:46} {figures}  {'same bits' if agrees else 'DIFFERENT'}")
        all_agree &= agrees
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
