"""The benchmark races the right things, and notices a wrong result."""

import functools
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import opsmith
from opsmith.bench import checking, data, sweep, takeovers, timing
from opsmith.bench.cases import fewest_bytes, listed_cases
from opsmith.bench.libraries import Deterministic, Eager, Jax, Library, OnNumpy, OnTorch
from opsmith.bench.problem import Operand, Problem
from opsmith.bench.race import Outcome, Race
from opsmith.bench.record import Record, load
from opsmith.bench.report import report
from opsmith.bench.selection import choose_draws, take_shard
from opsmith.bench.timing import Stopwatch, Timing
from opsmith.runtime import eager

SMALL = Problem("small", "cumsum", (Operand((8, 16)), 1))


def timed(name, **medians):
    times = {who: Timing(time, time, time, 5, 1) for who, time in medians.items()}
    return Outcome(name, "", None, times_us=times)


@pytest.mark.parametrize(("slow_calls", "is_slow"), [(1, False), (2, True)])
def test_one_stalled_call_does_not_decide_a_time(monkeypatch, slow_calls, is_slow):
    calls = []  # their lengths in seconds, which are the only time that passes
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: sum(calls)))

    def call():
        calls.append(5 if len(calls) < slow_calls else 0.001)

    watch = Stopwatch(Library("cpu"), call, seconds=0.01)
    watch.warm_up()
    assert watch.slow == is_slow


def test_both_devices_have_the_same_57_cases():
    names = [case.name for case in listed_cases("cuda")]
    assert len(set(names)) == 57
    assert names == [case.name for case in listed_cases("cpu")]


def test_the_floor_counts_each_operand_and_the_result_once():
    case = next(case for case in listed_cases("cuda") if case.name == "map/select f32")
    assert fewest_bytes(case, 4 << 26) == 13 << 26


def test_a_sweep_covers_every_function_and_repeats():
    operators = [function.call for function in eager.functions.values()]
    functions = {name for name in opsmith.__all__ if getattr(opsmith, name) in operators}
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


def test_a_gradient_is_checked_and_raced_only_by_those_who_have_one():
    class Detached(OnTorch):
        def bind(self, problem, arguments):
            x = arguments[0]
            return lambda: opsmith.cumsum(x.detach(), 1) + 0 * x

    problem, peers = replace(SMALL, backward=True), [Deterministic("cpu"), Library("cpu")]
    outcome = Race("cpu", [OnNumpy("cpu"), OnTorch("cpu")], peers, seconds=0.001).run(problem)
    assert list(outcome.times_us) == ["opsmith[torch]", "deterministic"]
    assert not outcome.faults | outcome.peer_errors
    outcome = Race("cpu", [Detached("cpu")], [], seconds=0).run(problem)
    assert outcome.faults == {"opsmith[torch]": "128 items differ from eager's"}


@pytest.mark.parametrize("name", takeovers.CASES)
def test_each_accelerated_case_reaches_its_operator(name):
    inputs = takeovers.Inputs(64, "cpu")
    with opsmith.accelerate(always=True) as ran:
        takeovers.CASES[name](inputs)
    assert ran.calls[name.split()[0]] == 1


def test_a_failing_peer_does_not_end_the_race():
    class Broken(Library):
        def prepare(self, problem, stored):
            raise RuntimeError("no kernel")

    outcome = Race("cpu", [OnNumpy("cpu")], [Broken("cpu")], seconds=0.001).run(SMALL)
    assert outcome.peer_errors == {"numpy": "RuntimeError: no kernel"}
    assert list(outcome.times_us) == ["opsmith[numpy]"]
    assert not outcome.faults


def test_means_are_geometric_and_leave_small_calls_out_of_the_large():
    record = Record("cpu", ["ours"], ["eager", "jax"], 1, None, None, {})
    record.cases = [timed("scan/a", ours=1, eager=8, jax=4), timed("small/b", ours=1, eager=2)]
    means = record.means("ours")
    assert means["all"] == pytest.approx({"eager": 4, "best": 8**0.5})
    assert means["large"] == pytest.approx({"eager": 8, "best": 4})


def test_in_top_k_is_left_out_of_its_family():
    record = Record("cpu", ["ours"], ["eager"], 1, None, None, {})
    record.cases = [timed("top_k/a", ours=1, eager=2), timed("top_k/in_top_k", ours=1, eager=8)]
    means = record.means("ours")
    assert (means["top_k"]["best"], means["large"]["best"]) == pytest.approx((2, 4))


@pytest.mark.parametrize("number", range(29), ids=sweep.function_of)
def test_the_gpu_generator_makes_valid_inputs(number):
    problem = sweep.draw(4, number, 1 << 12)
    stored = data.TorchSource(problem.seed, "cpu").generate(problem)
    wanted = [(operand.stored_shape, f"torch.{operand.dtype}") for operand in problem.operands]
    assert [(tuple(array.shape), str(array.dtype)) for array in stored] == wanted
    checking.expected(problem, stored, Eager("cpu"))  # raises on an index out of range


@pytest.mark.parametrize(
    ("indices", "fault"),
    [
        ([1, 2], None),
        ([2, 1], "tied values are not in index order"),
        ([1, 3], "the indices do not point at the values"),
        ([1, 4], "the indices have the wrong shape or range"),
    ],
)
@pytest.mark.parametrize("referee", [Eager("cpu"), Library("cpu")], ids=["eager", "numpy"])
def test_the_indices_of_top_k_are_checked(referee, indices, fault):
    problem, stored = Problem("", "top_k", (Operand((4,)), 2)), [np.float32([0, 7, 7, 1])]
    result, want = (
        (np.float32([7, 7]), np.array(indices)),
        checking.expected(problem, stored, referee),
    )
    assert checking.mismatch(problem, stored, result, want, referee) == fault


def test_an_in_place_call_leaves_the_shared_inputs_alone():
    problem = Problem("", "inplace_add", (Operand((2,)), Operand((1,), "int64"), Operand((1,))))
    stored = [np.float32([0, 0]), np.int64([1]), np.float32([5])]
    for library in (OnNumpy("cpu"), Eager("cpu"), Library("cpu")):
        assert library.prepare(problem, stored)().tolist() == [0, 5]
    assert not stored[0].any()


def test_a_draw_is_the_same_alone_and_in_a_shard():
    draws = choose_draws([], 7, 20, [], 1 << 20)
    assert choose_draws([], 7, 20, [17], 1 << 20) == [draws[17]]
    shards = [draw.name for i in (1, 2, 3) for draw in take_shard(draws, f"{i}/3")]
    assert sorted(shards) == sorted(draw.name for draw in draws)


def test_a_sweep_puts_the_worst_first_and_excuses_small_calls():
    record = Record("cpu", ["ours"], ["eager"], 1, 0, None, {"cpu": "any"})
    record.cases = [
        timed("#0", ours=10, eager=20),
        timed("#1", ours=10, eager=5),
        timed("#2", ours=2, eager=0.5),
    ]
    text = report(record, 80)
    assert text.index("#2") < text.index("#1") < text.index("#0")
    assert "2 of 3 draws (66.7%)" in text
    assert "the worst ratio is 0.50" in text


def test_the_gpu_table_shows_every_peer_uncut():
    peers = ["eager", "compile", "jax", "cupy", "flaggems", "flashinfer"]
    case = timed("scatter/segment_sum zipf bf16", ours=400, eager=370934, compile=1200)
    case.floor_bytes, case.target_us, case.peer_errors = 600_000_000, 410, {"cupy": "no bfloat16"}
    case.peak_bytes = {"ours": 51 << 20, "eager": 1126 << 20}
    record = Record("cuda", ["ours"], peers, 1, None, 3000, {"gpu": "any"}, cases=[case])
    lines = report(record, 80).splitlines()
    assert max(map(len, lines)) <= 80
    assert [
        line.removeprefix(case.name).split() for line in lines if line.startswith(case.name)
    ] == [
        ["400", "927", "3.00", "50%", "410", "5.0", "51/1126"],
        ["370934", "1200", "-", "failed", "-", "-"],
    ]


def test_a_saved_record_reads_back_the_same(tmp_path):
    record = Record("cpu", ["ours"], ["eager"], 1, None, 60, {"cpu": "any"})
    record.cases = [timed("scan/a", ours=1, eager=2)]
    (tmp_path / "run.json").write_text(json.dumps(record.content()))
    assert load(tmp_path / "run.json") == record


def test_the_chart_shows_losses_and_wrong_results_for_the_slower_kind():
    chart = pytest.importorskip("opsmith.bench.chart")
    record = Record("cpu", ["a", "b"], ["eager", "jax"], 1, None, None, {"cpu": "$any^$"})
    record.cases = [timed("won", a=1, b=2, eager=8, jax=6), timed("lost", a=1, b=4, eager=2)]
    record.cases.append(replace(timed("wrong", a=1, b=1, eager=9), faults={"a": "differs"}))
    (panel,) = chart.draw([record]).axes
    assert [(bar.get_x() + bar.get_width()) for bar in panel.patches] == [3, 0.5]
    assert panel.patches[0].get_facecolor() != panel.patches[1].get_facecolor()
    assert [text.get_text() for text in panel.texts] == ["3.00x jax", "0.50x eager", "wrong result"]
    assert chart.render([record], "svg").startswith(b"<?xml")
