"""The benchmark races the right things, and notices a wrong result."""

import functools

import numpy as np
import pytest

import opsmith
from opsmith.bench import checking, data, sweep
from opsmith.bench.cases import fewest_bytes, listed_cases
from opsmith.bench.libraries import Eager, Jax, Library, OnNumpy
from opsmith.bench.problem import Operand, Problem
from opsmith.bench.race import Outcome, Race
from opsmith.bench.record import Record
from opsmith.bench.timing import Timing

SMALL = Problem("small", "cumsum", (Operand((8, 16)), 1))


def test_both_devices_have_the_same_51_cases():
    names = [case.name for case in listed_cases("cuda")]
    assert len(set(names)) == 51
    assert names == [case.name for case in listed_cases("cpu")]


def test_the_floor_counts_each_operand_and_the_result_once():
    case = next(case for case in listed_cases("cuda") if case.name == "map/select f32")
    assert fewest_bytes(case, 4 << 26) == 13 << 26


def test_a_sweep_covers_every_function_and_repeats():
    functions = set(opsmith.__all__) - {"TensorSpec", "checked"}
    functions = {name for name in functions if not name.endswith(("_threads", "_memory"))}
    draws = [sweep.draw(5, number, 1 << 20) for number in range(29)]
    assert {draw.function for draw in draws} == functions
    assert draws[17] == sweep.draw(5, 17, 1 << 20) != sweep.draw(6, 17, 1 << 20)


@pytest.mark.parametrize("library", [OnNumpy, Library, Jax])
@pytest.mark.parametrize("number", range(29), ids=sweep.function_of)
def test_the_contestants_compute_the_same_thing(library, number):
    if library is Jax:
        pytest.importorskip("jax")
    problem, referee, contestant = sweep.draw(3, number, 1 << 12), Eager("cpu"), library("cpu")
    stored = data.generate(problem, "cpu")
    with contestant.scope():
        result = contestant.prepare(problem, stored)()
    # Peers break top_k's ties as they please, so only its values are compared.
    got = np.array(result[0] if problem.function == "top_k" else result)
    want = checking.expected(problem, stored, referee)
    want = want[0] if problem.function == "top_k" else want
    assert got.shape == tuple(want.shape)
    assert checking.count_wrong(problem, referee.convert(got), want, referee.xp) == 0


def test_a_wrong_result_is_a_fault():
    class OffByOne(OnNumpy):
        def bind(self, problem, arguments):
            return functools.partial(lambda: opsmith.cumsum(*arguments) + np.eye(8, 16, dtype="f4"))

    outcome = Race("cpu", [OffByOne("cpu")], [], seconds=0).run(SMALL)
    assert outcome.faults == {"opsmith[numpy]": "8 items differ from eager's"}


def test_a_failing_peer_does_not_end_the_race():
    class Broken(Library):
        def prepare(self, problem, stored):
            raise RuntimeError("no kernel")

    outcome = Race("cpu", [OnNumpy("cpu")], [Broken("cpu")], seconds=0.001).run(SMALL)
    assert outcome.peer_errors == {"numpy": "RuntimeError: no kernel"}
    assert list(outcome.times_us) == ["opsmith[numpy]"]
    assert not outcome.faults


def test_means_are_geometric_and_leave_small_calls_out_of_the_large():
    def outcome(name, **medians):
        times = {who: Timing(time, time, time, None, 1) for who, time in medians.items()}
        return Outcome(name, "", None, times_us=times)

    record = Record("cpu", ["ours"], ["eager", "jax"], 1, None, None, {})
    record.cases = [outcome("scan/a", ours=1, eager=8, jax=4), outcome("small/b", ours=1, eager=2)]
    means = record.means("ours")
    assert means["all"] == pytest.approx({"eager": 4, "best": 8**0.5})
    assert means["large"] == pytest.approx({"eager": 8, "best": 4})
