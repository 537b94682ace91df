"""Seeded random calls of every function, and every variant at its boundaries, between guards.

OPSMITH_TEST_CASES=200000 asks for a long search with at least so many cases. A new kernel costs a
thousand times what a case does, so with OPSMITH_TEST_SECONDS=600 the search passes over calls that
need one whenever it would otherwise overrun that time. OPSMITH_TEST_SEED gives other cases.
"""

import contextlib
import itertools
import os
import time
import zlib
from collections import Counter, defaultdict
from dataclasses import replace

import boundaries
import guarded
import hypothesis
import numpy as np
import pytest
import torch
import variants
import variants_cpu
from hypothesis import Phase
from hypothesis.strategies import binary
from kinds import ONE_PER_BACKEND, ONE_PER_DEVICE, named
from planning import plan_call
from random_calls import CALLS, TAPE_BYTES, Draw

from opsmith.cli.common import built_in
from opsmith.core import dtypes
from opsmith.runtime import devices
from opsmith.runtime.plan import kernel_of

CASES = int(os.environ.get("OPSMITH_TEST_CASES", "0"))
SECONDS = float(os.environ.get("OPSMITH_TEST_SECONDS", "inf"))
SEED = os.environ.get("OPSMITH_TEST_SEED", "0")
REPLAY = os.environ.get("OPSMITH_TEST_REPLAY")
WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))

# The general variants and 64-bit offsets are otherwise reached only by bundles and huge tensors.
SEARCHES = [(f, dtype, "tuned") for f, (own, _) in CALLS.items() for dtype in own]
SEARCHES += [(f, "any" if CASES else "float32", "general") for f in CALLS]
SEARCHES += [(f, "any", "wide") for f in CALLS if CASES]
KINDS = ONE_PER_BACKEND if CASES else ONE_PER_DEVICE
ROWS = [(kind, name) for kind in KINDS for name in variants.CALLS]
ROWS += [("numpy", f"cpu {name}") for name in variants_cpu.CALLS]
SETTINGS = hypothesis.settings(
    database=None,
    deadline=None,
    phases=[Phase.generate, Phase.shrink],
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)

known = set()  # the kernels that this process has run
crossed = set()  # the boundaries that it has been on both sides of


def target_of(kind):
    if kind.name == "interpreter":
        import interpreter

        return interpreter.SMALL_GPU
    return devices.target_of("cuda:0" if kind.is_gpu else "cpu")


def retarget(kind, monkeypatch, change):
    if kind.name == "interpreter":
        monkeypatch.setattr("interpreter.SMALL_GPU", change(target_of(kind)))
    else:
        real = devices.target_of
        monkeypatch.setattr(devices, "target_of", lambda device: change(real(device)))


class Search:
    """One test's share of the time, and the tally of what it has run."""

    spare = 0.0  # the seconds that earlier tests have left over, or overrun by

    def __init__(self, kind, tests):
        self.kind, self.start, self.share = kind, time.monotonic(), SECONDS * WORKERS / 2 / tests
        self.seconds = max(self.share / 4, self.share + Search.spare / 4)
        self.counts, self.found, self.failure = Counter(), defaultdict(set), None

    def has_used(self, share):
        return time.monotonic() - self.start > share * self.seconds

    def admits(self, plans, may_compile):
        kernels = {kernel_of(s, p.function, p.target) for p in plans for s in p.launches}
        if self.kind.name != "interpreter" and not may_compile and not kernels <= known:
            return False
        known.update(kernels)
        self.found["binaries"] |= {(k.name, zlib.crc32(k.signature().encode())) for k in kernels}
        return True

    def check(self, function, arguments, number, reproducer):
        try:
            self.counts["refusals"] += guarded.check(self.kind, function, arguments, number)
        except Exception as error:
            call = guarded.spelled(function, arguments)
            self.failure = f"{type(error).__name__}: {error}\n{call}\n{reproducer}"
            raise
        self.counts["cases"] += 1


def is_usable(kind):
    try:
        return not kind.is_gpu or torch.cuda.synchronize() is None
    except RuntimeError:
        return False


@contextlib.contextmanager
def searching(kind, tests, record_property):
    if not is_usable(kind):
        os._exit(1)  # an earlier failure has stopped the GPU; pytest-xdist starts a new worker
    search = Search(kind, tests)
    try:
        with guarded.guarding():
            yield search
    except Exception:
        if not search.failure:
            raise
    finally:
        Search.spare += search.share - (time.monotonic() - search.start)
        found = {name: list(items) for name, items in search.found.items()}
        record_property("search", (kind.name, dict(search.counts), found))  # see conftest.py
    if search.failure:
        raise pytest.fail.Exception(search.failure, pytrace=False) from None


@pytest.mark.parametrize(("function", "dtype", "variant"), SEARCHES)
def test_random_calls(device_kind, function, dtype, variant, monkeypatch, record_property, request):
    kind, tapes = device_kind, []
    if variant == "wide":
        monkeypatch.setattr(dtypes, "NARROW_LIMIT", 0)
    if variant == "general":  # in the interpreter these are the plans for Ascend
        chip = {"arch": "ascend910b", "cores": 1} if kind.name == "interpreter" else {}
        retarget(kind, monkeypatch, lambda target: replace(target, **chip).general())
    names, draw_arguments = CALLS[function]

    def drawn(tape, number):
        name = names[tape[-1] % len(names)] if dtype == "any" else dtype
        draw = Draw(tape, name, number, may_fail=True, is_host=kind.name == "numpy")
        return draw_arguments(draw), tape[: draw.used] + tape[-1:]

    def plans_of(arguments):
        try:
            return [plan_call(target_of(kind), function, *arguments)[0]]
        except ValueError:  # a fill value that does not fit
            return []

    def run(tape, number):
        arguments, used = drawn(tape, number)
        reproducer = f"OPSMITH_TEST_REPLAY={used.hex()}:{number} pytest '{request.node.nodeid}'"
        search.check(function, arguments, number, reproducer)

    @hypothesis.settings(SETTINGS, max_examples=12 if CASES else 3)
    @hypothesis.given(binary(min_size=TAPE_BYTES, max_size=TAPE_BYTES))
    def attempt(tape):
        if not (any(tape) or search.failure):
            return  # every batch starts with the simplest call, which is not worth its kernels
        if search.failure and (search.has_used(3) or not is_usable(kind)):
            return  # the shrinking must end
        plans = plans_of(drawn(tape, 0)[0])
        if search.admits(plans, may_compile=not tapes or not search.has_used(0.6)):
            is_empty = not any(plan.launches for plan in plans)
            for number in range(1 if is_empty else cases_per_call):
                run(tape, number)
            search.counts["calls"] += 1
            tapes.extend([] if is_empty else [tape])

    cases_per_call = 1 if kind.name == "interpreter" else 8 if CASES else 4
    with searching(kind, len(SEARCHES), record_property) as search:
        if REPLAY:
            text, number = REPLAY.split(":")
            used = bytes.fromhex(text)
            run(used[:-1].ljust(TAPE_BYTES - 1, b"\0") + used[-1:], int(number))
            return
        for batch in itertools.count():
            if tapes and search.has_used(1):  # more items for the same calls come cheapest
                run(tapes[batch % len(tapes)], cases_per_call + batch)
            else:
                seed = zlib.crc32(f"{SEED} {function} {dtype} {variant} {batch}".encode())
                hypothesis.seed(seed)(attempt)()
            if tapes and search.counts["cases"] * len(SEARCHES) >= CASES:
                break


@pytest.mark.parametrize(("kind", "row"), ROWS)
def test_both_sides_of_a_variants_boundaries(kind, row, monkeypatch, record_property):
    """A quick run keeps to the variant's own kernels, which test_variants.py compiles too."""
    kind = named(kind)
    if row in variants.CALLS:  # at the smallest scale that reaches the variant
        function, *arguments = variants.CALLS[row](40 if kind.name == "numpy" else 2)
    else:
        function, *arguments = variants_cpu.CALLS[row.removeprefix("cpu ")]()
    retarget(kind, monkeypatch, lambda target: replace(target, cores=2))
    call = boundaries.Stretchable(target_of(kind), function, *arguments)
    rng = np.random.default_rng(zlib.crc32(f"{SEED} {row}".encode()))

    def run(old, *lengths):
        for new in lengths:
            number = int(rng.integers(4))
            search.check(function, call.call(old, new, rng), number, f"{old} stretched to {new}")
            search.counts["stretched"] += 1

    with searching(kind, len(ROWS) / len(KINDS), record_property) as search:
        search.admits([call.own], may_compile=True)
        run(0, 0)
        levels = (boundaries.KERNELS, boundaries.CONSTANTS) if CASES else ()
        for level in (*levels, boundaries.GRID):
            for old, n in call.boundaries(level):
                plans = [call.plan(old, n), call.plan(old, n + 1)]
                sides = repr([boundaries.outline(plan, level) for plan in plans])
                sides += f"{n}" if level == boundaries.GRID else ""
                key = (kind.name, level, zlib.crc32(sides.encode()))
                if key in crossed:
                    continue
                search.found["boundaries"].add(key[1:])
                is_due = level == boundaries.KERNELS or (CASES and not search.has_used(1))
                if (is_due or not search.has_used(1.5)) and search.admits(plans, is_due):
                    run(old, n, n + 1)
                    crossed.add(key)
                    search.found["crossed"].add(key[1:])
                    if not CASES:
                        return


def test_every_operator_has_random_calls():
    assert set(CALLS) == set(built_in())
