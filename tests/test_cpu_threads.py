"""Worker threads, ours and PyTorch's, survive forks, concurrent callers and exit."""

import os

import pytest
from processes import output_of

SETUP = """
        import os, signal, threading
        import numpy as np
        import opsmith
        opsmith.set_num_threads(3)
        x = np.arange(1_000_000)
        expected = x.cumsum()
"""
ON_TENSORS = """
        import torch
        torch.set_num_threads(3)
        x = torch.from_numpy(x)
"""
CHECK = """
        def is_right():
            return np.array_equal(np.asarray(opsmith.cumsum(x)), expected)
"""


@pytest.fixture(params=["numpy", "torch"])
def setup(request):
    if request.param == "torch":
        pytest.importorskip("torch")
    return SETUP + ON_TENSORS * (request.param == "torch") + CHECK


def test_a_child_forked_during_another_threads_first_call_works():
    program = """
        import sys, time

        class Slow:
            def find_spec(self, name, *_):
                if name == "opsmith.backends.store" and not importing.is_set():
                    importing.set()
                    time.sleep(0.5)

        importing = threading.Event()
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=is_right).start()
        assert importing.wait(60)
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(not is_right())
        print(os.waitpid(child, 0)[1])
    """
    assert output_of(SETUP + CHECK + program) == "0"


def test_a_child_forked_among_busy_callers_works(setup):
    program = """
        done, results = threading.Event(), set()
        def call_repeatedly():
            while not done.is_set():
                results.add(is_right())
        callers = [threading.Thread(target=call_repeatedly) for _ in range(3)]
        for caller in callers:
            caller.start()
        for _ in range(10):
            results.add(is_right())
            if not (child := os.fork()):
                signal.alarm(300)
                os._exit(0 if is_right() else 1)
            results.add(os.waitpid(child, 0)[1] == 0)
        done.set()
        for caller in callers:
            caller.join()
        print(results)
    """
    assert output_of(setup + program) == "{True}"


def test_calls_work_at_exit_and_a_busy_daemon_does_not_block_it(setup):
    program = """
        import atexit
        def call_forever():
            plain = np.arange(1_000_000)
            while True:
                opsmith.cumsum(plain)
        atexit.register(lambda: print(is_right()))
        is_right()
        threading.Thread(target=call_forever, daemon=True).start()
    """
    assert output_of(setup + program) == "True"


def test_pytorch_still_works_in_a_child_after_we_used_its_threads():
    pytest.importorskip("torch")
    program = """
        is_right()
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(0 if (x + 1).sum() > 0 else 1)
        print(os.waitpid(child, 0)[1], is_right())
    """
    assert output_of(SETUP + ON_TENSORS + CHECK + program) == "0 True"


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")
def test_a_call_on_tensors_starts_no_threads_beside_pytorchs():
    pytest.importorskip("torch")
    program = """
        x + 1
        before = len(os.listdir("/proc/self/task"))
        print(is_right(), len(os.listdir("/proc/self/task")) - before)
    """
    assert output_of(SETUP + ON_TENSORS + CHECK + program) == "True 0"


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")
def test_brief_calls_are_shared_only_when_they_follow_closely():
    program = """
        import time
        def threads_after(calls, pause):
            before = len(os.listdir("/proc/self/task"))
            for _ in range(calls):
                result = opsmith.reverse(x[:40_000], 0)
                if pause:
                    time.sleep(pause)
            assert (result == x[:40_000][::-1]).all()
            return len(os.listdir("/proc/self/task")) - before
        threads_after(1, 0.01)  # the compiler may start threads of its own
        print(threads_after(5, 0.01), threads_after(5000, 0))
    """
    assert output_of(SETUP + program) == "0 2"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_count_respects_affinity_and_omp_num_threads():
    count = "import opsmith; print(opsmith.get_num_threads())"
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert output_of(count, OMP_NUM_THREADS="") == str(len(os.sched_getaffinity(0)))
    assert output_of(count, OMP_NUM_THREADS=1) == "1"
    assert output_of(pin + count, OMP_NUM_THREADS=8) == "1"
