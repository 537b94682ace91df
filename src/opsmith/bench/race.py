"""Runs one problem through every contestant."""

import contextlib
import gc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from opsmith.bench import checking, data
from opsmith.bench.cases import fewest_bytes
from opsmith.bench.libraries import Call, Eager, Library, OnTorch, installed
from opsmith.bench.problem import Problem
from opsmith.bench.timing import STEPS, Stopwatch, Timing


@dataclass
class Outcome:
    """How one problem went. The dictionaries are keyed by contestant."""

    name: str
    call: str
    target_us: float | None
    floor_bytes: int | None = None
    times_us: dict[str, Timing] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    peer_errors: dict[str, str] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)  # opsmith's errors and wrong results

    def fastest(self, names: Sequence[str]) -> str | None:
        timed = [name for name in names if name in self.times_us]
        return min(timed, key=lambda name: self.times_us[name].median, default=None)


@contextlib.contextmanager
def noting(errors: dict[str, str], name: str, prefix: str = "") -> Iterator[None]:
    """Record a failure under `name` instead of ending the run."""
    try:
        yield
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        errors.setdefault(name, f"{prefix}{type(error).__name__}: {first_line}")


def first_call(library: Library, call: Call, outcome: Outcome) -> Any:
    """Compile and run a call, noting what PyTorch's allocator lent it beyond the inputs."""
    measured = library.device == "cuda" and type(library) in (Eager, OnTorch)
    if measured:
        gc.collect()  # tensors freed during the call would hide what it takes
        library.xp.cuda.reset_peak_memory_stats()
        before = library.xp.cuda.memory_allocated()
    result = call()
    library.wait(result)
    if measured:
        outcome.peak_bytes[library.name] = library.xp.cuda.max_memory_allocated() - before
    return result


@dataclass(frozen=True)
class Race:
    """`ours` holds opsmith once per kind of array. `seconds` is each contestant's budget."""

    device: str
    ours: Sequence[Library]
    peers: Sequence[Library]
    seconds: float
    floors: bool = True

    def run(self, problem: Problem) -> Outcome:
        outcome = Outcome(problem.name, str(problem), problem.target)
        with noting(outcome.faults, "inputs"):
            self.time(self.start(problem, outcome), outcome)
        for library in (*self.ours, *self.peers):
            with self.guarded(library, outcome):
                library.release()
        return outcome

    def guarded(self, library: Library, outcome: Outcome) -> contextlib.AbstractContextManager[Any]:
        return noting(outcome.faults if library in self.ours else outcome.peer_errors, library.name)

    def start(self, problem: Problem, outcome: Outcome) -> dict[Library, Call]:
        """Run everyone once, check opsmith's results, and return the calls that work."""
        stored = data.generate(problem, self.device)
        referee = (Eager if installed("torch") else Library)(self.device)
        calls, want = {}, None
        for library in (*self.ours, *self.peers):
            if not library.supports(problem):
                continue
            with self.guarded(library, outcome), library.scope():
                call = library.prepare(problem, stored)
                result = first_call(library, call, outcome)
                calls[library] = call
                if library not in self.ours:
                    continue
                if self.floors and not problem.backward:
                    values = result[0] if isinstance(result, tuple) else result
                    outcome.floor_bytes = fewest_bytes(problem, values.nbytes)
                with noting(outcome.faults, library.name, "could not be checked: "):
                    want = checking.expected(problem, stored, referee) if want is None else want
                    if fault := checking.mismatch(problem, stored, result, want, referee):
                        outcome.faults[library.name] = fault
        return calls

    def time(self, calls: dict[Library, Call], outcome: Outcome) -> None:
        if not self.seconds:
            return
        watches = {who: Stopwatch(who, call, self.seconds) for who, call in calls.items()}
        for step in STEPS:
            for library in list(watches):
                watch = watches.pop(library)  # one that fails stays out
                with self.guarded(library, outcome), library.scope():
                    step(watch)
                    watches[library] = watch
        outcome.times_us = {library.name: watch.timing() for library, watch in watches.items()}
