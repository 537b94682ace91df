"""Three short jobs from machine learning, each written with opsmith and again in plain NumPy."""

import importlib.util
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import opsmith
from opsmith.runtime.devices import torch_module
from opsmith.toolchain.plans import has_gpu

# A NumPy array or a PyTorch tensor: the opsmith version of each job takes either.
Array = Any

SEQUENCES, VOCABULARY, TOP_K, TOP_P = 32, 50_257, 50, 0.9
TOKENS, WIDTH, EXPERTS, CHOICES, CAPACITY = 8192, 128, 64, 2, 272
NODES, EDGES, FEATURES = 20_000, 200_000, 32
REPEATS = 7


def sampling_inputs(rng: np.random.Generator) -> list[Array]:
    logits = 3 * rng.standard_normal((SEQUENCES, VOCABULARY), np.float32)
    return [logits, rng.random((SEQUENCES, 1), np.float32)]


def sample(logits: Array, draws: Array) -> Array:
    """Each sequence's next token, from the fewest of its best that hold TOP_P of their weight."""
    best, tokens = opsmith.top_k(logits, TOP_K)
    weights = np.e ** (best - best[:, :1])
    before = opsmith.cumsum(weights, axis=1, exclusive=True)
    unlikely = before >= TOP_P * weights.sum(1)[:, None]
    totals = opsmith.cumsum(opsmith.masked_fill(weights, unlikely, 0), axis=1)
    return opsmith.gather(tokens, (totals < draws * totals[:, -1:]).sum(1), axis=1, batch_dims=1)


def best_in_numpy(scores: Array, k: int) -> Array:
    """The indices of each row's `k` highest scores, best first."""
    unordered = np.argpartition(scores, -k, axis=1)[:, -k:]
    order = np.argsort(-np.take_along_axis(scores, unordered, 1), axis=1)
    return np.take_along_axis(unordered, order, 1)


def sample_in_numpy(logits: Array, draws: Array) -> Array:
    tokens = best_in_numpy(logits, TOP_K)
    best = np.take_along_axis(logits, tokens, 1)
    weights = np.exp(best - best[:, :1])
    weights[weights.cumsum(1) - weights >= TOP_P * weights.sum(1, keepdims=True)] = 0
    totals = weights.cumsum(1)
    return tokens[np.arange(len(tokens)), (totals < draws * totals[:, -1:]).sum(1)]


def routing_inputs(rng: np.random.Generator) -> list[Array]:
    return [rng.standard_normal((TOKENS, size), np.float32) for size in (WIDTH, EXPERTS)]


def route(tokens: Array, scores: Array) -> Array:
    """Each expert's queue of tokens, in order of arrival. A full queue drops the rest."""
    _, experts = opsmith.top_k(scores, CHOICES)
    arrivals = opsmith.one_hot(experts.reshape(-1), EXPERTS, dtype="int32")
    queued = opsmith.cumsum(arrivals, exclusive=True)
    places = opsmith.gather_d(queued, 1, experts.reshape(-1, 1)).reshape(experts.shape)
    slots = opsmith.masked_fill(experts * CAPACITY + places, places >= CAPACITY, -1)
    copies = opsmith.tile(tokens[:, None], [1, CHOICES, 1])
    return opsmith.unsorted_segment_sum(copies, slots, EXPERTS * CAPACITY)


def route_in_numpy(tokens: Array, scores: Array) -> Array:
    choices = best_in_numpy(scores, CHOICES).ravel()
    order = np.argsort(choices.astype(np.uint8), kind="stable")  # bytes get a radix sort
    experts = choices[order]
    places = np.arange(len(experts)) - np.searchsorted(experts, np.arange(EXPERTS))[experts]
    kept = places < CAPACITY
    queues = np.zeros((EXPERTS * CAPACITY, WIDTH), np.float32)
    queues[(experts * CAPACITY + places)[kept]] = tokens[order[kept] // CHOICES]
    return queues


def graph_inputs(rng: np.random.Generator) -> list[Array]:
    features = rng.standard_normal((NODES, FEATURES), np.float32)
    return [features, *rng.integers(0, NODES, (2, EDGES))]


def aggregate(features: Array, sources: Array, targets: Array) -> Array:
    """For each node, the sum of the features of the nodes that point to it."""
    return opsmith.unsorted_segment_sum(opsmith.gather(features, sources), targets, NODES)


def aggregate_in_numpy(features: Array, sources: Array, targets: Array) -> Array:
    # A bincount per feature is several times faster than np.add.at or reduceat on whole rows.
    columns = np.ascontiguousarray(features.T)
    sums = [np.bincount(targets, column.take(sources), NODES) for column in columns]
    return np.array(sums, np.float32).T


@dataclass(frozen=True)
class Job:
    name: str
    size: str
    inputs: Callable[[np.random.Generator], list[Array]]
    with_opsmith: Callable[..., Array]
    with_numpy: Callable[..., Array]


JOBS = (
    Job(
        "Next-token sampling",
        f"{SEQUENCES} x {VOCABULARY:,} logits",
        sampling_inputs,
        sample,
        sample_in_numpy,
    ),
    Job(
        "Mixture-of-experts routing",
        f"{TOKENS:,} tokens, {EXPERTS} experts",
        routing_inputs,
        route,
        route_in_numpy,
    ),
    Job(
        "Graph aggregation",
        f"{NODES:,} nodes, {EDGES:,} edges",
        graph_inputs,
        aggregate,
        aggregate_in_numpy,
    ),
)


def timed(function: Callable[..., Array], inputs: list[Array], device: str) -> tuple[Array, float]:
    """The result, and the best time in milliseconds. The first call compiles, so is not timed."""
    is_gpu = device == "GPU"
    arrays = [torch_module().from_numpy(x).cuda() for x in inputs] if is_gpu else inputs

    def work() -> Array:
        result = function(*arrays)
        if is_gpu:
            torch_module().cuda.synchronize()
        return result

    result = work().cpu().numpy() if is_gpu else work()
    return result, 1000 * min(timeit.repeat(work, number=1, repeat=REPEATS))


def measure(job: Job) -> dict[str, Any]:
    """A row of the table, with opsmith's time on each device and those where it was wrong."""
    inputs = job.inputs(np.random.default_rng(0))
    expected, baseline = timed(job.with_numpy, inputs, "CPU")
    times, wrong = {}, []
    for device in ["CPU", "GPU"] if importlib.util.find_spec("triton") and has_gpu() else ["CPU"]:
        result, times[device] = timed(job.with_opsmith, inputs, device)
        # No relative tolerance, which would let a neighbouring token pass for the right one.
        if result.shape != expected.shape or not np.allclose(result, expected, rtol=0, atol=1e-4):
            wrong.append(device)
    measured = {"numpy_ms": baseline, "opsmith_ms": times, "differs_on": wrong}
    return {"job": job.name, "size": job.size, **measured}
