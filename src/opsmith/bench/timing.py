"""Times back-to-back warm calls, host cost and allocation included."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

import opsmith
from opsmith.bench.libraries import Call, Library

ROUNDS = 3
# A batch hides the cost of the clock and of the synchronisation that ends it.
BATCH_SECONDS = {"cpu": 0.0005, "cuda": 0.005}
# A longer batch could fill the GPU's launch queue, and host time would turn into device time.
LONGEST_BATCH = 128
# Two warm calls are enough to judge a contestant this slow. One could be a garbage collection.
SLOW_SECONDS = {"cpu": 1.0, "cuda": 0.05}
# Worker threads spin for a while after a call, which would slow whoever comes next.
CPU_PAUSE_SECONDS = 0.03


@dataclass(frozen=True)
class Timing:
    """Microseconds per call. `host` is the time to queue a call on a GPU."""

    median: float
    p10: float
    p90: float
    host: float | None
    samples: int


class Stopwatch:
    """The samples of one call, gathered over rounds between which the other contestants run."""

    def __init__(self, library: Library, call: Call, seconds: float) -> None:
        self.wait, self.device = library.wait, library.device
        self.call, self.seconds = call, seconds
        self.batch, self.slow = 1, False
        self.samples: list[tuple[float, float]] = []

    def sample(self) -> tuple[float, float]:
        """Seconds per call until the batch is done, and until it is queued."""
        call, start = self.call, time.perf_counter()
        for _ in range(self.batch - 1):
            call()
        last = call()
        queued = time.perf_counter()
        self.wait(last)
        del last  # freeing a result is part of its cost
        return (time.perf_counter() - start) / self.batch, (queued - start) / self.batch

    def is_slow(self, sample: tuple[float, float]) -> bool:
        return sample[0] > max(self.seconds, SLOW_SECONDS[self.device])

    def warm_up(self) -> None:
        """Let allocators and clocks settle and size the batch. The call has been compiled."""
        deadline = time.perf_counter() + self.seconds / ROUNDS
        while True:
            sample = self.sample()
            if self.is_slow(sample) and self.is_slow(sample := self.sample()):
                self.slow, self.samples = True, [sample]
                return
            self.batch = min(int(BATCH_SECONDS[self.device] / sample[0]) + 1, LONGEST_BATCH)
            if time.perf_counter() > deadline:
                return

    def run_round(self) -> None:
        if self.slow:
            return
        if self.device == "cpu":
            time.sleep(CPU_PAUSE_SECONDS)
            self.call()  # wakes the threads and refills the caches
        deadline = time.perf_counter() + self.seconds / ROUNDS
        self.samples.append(self.sample())
        while time.perf_counter() < deadline:
            self.samples.append(self.sample())

    def timing(self) -> Timing:
        whole, queued = np.array(self.samples).T * 1e6
        median, p10, p90 = np.percentile(whole, [50, 10, 90]).tolist()
        host = float(np.median(queued)) if self.device == "cuda" else None
        return Timing(median, p10, p90, host, len(whole))


# Contestants take turns at these, so that a noisy moment does not fall on one of them.
STEPS = (Stopwatch.warm_up, *[Stopwatch.run_round] * ROUNDS)


def copy_bandwidth(device: str) -> float:
    """GB/s read plus written by a plain copy far larger than the caches, on opsmith's threads."""

    def measure(copy: Call, size: int) -> float:
        watch = Stopwatch(Library(device), copy, seconds=0.3)
        watch.wait(copy())
        watch.warm_up()
        watch.run_round()
        return 2 * size / watch.timing().median / 1e3

    if device == "cuda":
        import torch

        source, target = torch.ones((2, 1 << 28), device=device)
        return measure(lambda: target.copy_(source), source.nbytes)
    threads, arrays = opsmith.get_num_threads(), np.ones((2, 1 << 28), np.uint8)
    parts = [np.array_split(array, threads) for array in arrays]
    with ThreadPoolExecutor(threads) as pool:
        return measure(lambda: list(pool.map(np.copyto, *parts)), arrays[0].nbytes)
