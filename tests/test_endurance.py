"""Threads, worker processes, Ctrl-C, long runs and a troubled cache all end with right answers.

With OPSMITH_TEST_LONG=1 the long run makes a million calls.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
import torch
from kinds import assert_matches, forget_plans, named, needs_gpu
from processes import IS_LONG, output_of, run_python

import opsmith
from opsmith.runtime import eager

CALLS = [
    lambda x, ids: ("masked_fill", x, x > 0, 3),
    lambda x, ids: ("gather", x, ids),
    lambda x, ids: ("unsorted_segment_sum", x, ids, len(ids)),
    lambda x, ids: ("cumsum", x, 1),
    lambda x, ids: ("top_k", x, 3),
]


def calls_of(seed, rows):
    """One of each family, on whole numbers, so that every sum is exact."""
    rng = np.random.default_rng(seed)
    x, ids = rng.integers(-99, 99, (rows, 1024)).astype(np.float32), rng.integers(0, rows, rows)
    return [call(x, ids) for call in CALLS]


@pytest.mark.parametrize("name", ["numpy", "torch", pytest.param("cuda", marks=needs_gpu)])
def test_eight_threads_plan_evict_and_call_at_once(name, monkeypatch):
    kind, start = named(name), threading.Barrier(8)
    monkeypatch.setattr(eager.remember, "__defaults__", (3,))
    # Threads share some shapes. Long calls release the GIL and compete for the workers.
    work = [[c for rows in (2, 3 + seed, 600) for c in calls_of(seed, rows)] for seed in range(8)]
    expected = [[getattr(reference, f)(*rest) for f, *rest in calls] for calls in work]

    def run(number):
        start.wait()
        with torch.cuda.stream(torch.cuda.Stream() if kind.is_gpu else None):
            for call, result in [*zip(work[number], expected[number], strict=True)] * 3:
                assert_matches(kind.call(*call), result)

    forget_plans()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(run, range(8)))
    finally:
        sys.setswitchinterval(interval)


@needs_gpu
def test_two_streams_run_the_same_plans_side_by_side():
    """Nothing waits between the calls, so any scratch memory that they shared would show."""
    cuda, streams = named("cuda"), [torch.cuda.Stream(), torch.cuda.Stream()]
    work = [
        [*calls_of(seed, 2048), ("cumsum", calls_of(seed, 2048)[0][1].ravel())] for seed in (0, 1)
    ]
    placed = [
        [(f, [cuda.put(a) if isinstance(a, np.ndarray) else a for a in rest]) for f, *rest in calls]
        for calls in work
    ]
    for function, arguments in placed[0]:
        getattr(opsmith, function)(*arguments)
    torch.cuda.synchronize()
    results = {}
    for stream in streams:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(200_000_000)  # so that both queues are full when they start
    for position in [*range(len(work[0]))] * 10:
        for side, stream in enumerate(streams):
            function, arguments = placed[side][position]
            with torch.cuda.stream(stream):
                result = getattr(opsmith, function)(*arguments)
            results.setdefault((side, position), []).append(result)
    torch.cuda.synchronize()
    for (side, position), (first, *later) in results.items():
        function, *arguments = work[side][position]
        found = tuple(map(cuda.get, first)) if function == "top_k" else cuda.get(first)
        assert_matches(found, getattr(reference, function)(*arguments))
        torch.testing.assert_close(later, [first] * 9, rtol=0, atol=0)


WORKERS = """
import multiprocessing, sys
import numpy as np
import opsmith

@opsmith.elementwise
def twice(x):
    return x + x

if __name__ == "__main__":
    arrays = [np.arange(n, dtype=float) for n in (10**6, 10**6 + 1, 5)]
    opsmith.cumsum(arrays[0])  # the parent has started its threads
    for method in ("fork", "spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            for ours, plain in ((opsmith.cumsum, np.cumsum), (twice, lambda x: 2 * x)):
                print(all(map(np.array_equal, pool.map(ours, arrays, 1), map(plain, arrays))))
"""


def test_workers_of_every_start_method_can_be_sent_our_functions(tmp_path):
    (program := tmp_path / "program.py").write_text(WORKERS)
    process = run_python(program)
    assert process.stdout.split() == ["True"] * 6, process.stderr


def test_ctrl_c_during_a_long_call_leaves_a_whole_result_and_working_threads():
    program = """
        import os, signal, threading
        import numpy as np, opsmith
        opsmith.set_num_threads(3)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x, count = np.zeros((2, 2**16), int), 2**13
        ids, v = np.arange(count) % 2, np.broadcast_to(np.ones(2**16, int), (count, 2**16))
        def press_once_it_has_begun():
            while not x[0, 0]:
                pass
            os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=press_once_it_has_begun).start()
        try:
            while True:
                opsmith.inplace_add(x, ids, v)
        except KeyboardInterrupt:
            print((x == x[0, 0]).all(), x[0, 0] % (count // 2))
        print(opsmith.cumsum(np.ones(10**6))[-1])
    """
    assert output_of(program).split() == ["True", "0", "1000000.0"]


@pytest.mark.parametrize("module", ["llvmlite.binding.value", "numba.core.typing"])
def test_ctrl_c_while_a_compiler_is_imported_does_not_break_it(tmp_path, module):
    program = f"""
        import signal, sys
        import numpy as np, opsmith
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Press:
            def find_spec(name, *_):
                if name == {module!r}:
                    sys.meta_path[0] = Press.Done
                    signal.raise_signal(signal.SIGINT)
            class Done:
                find_spec = lambda *_: None
        sys.meta_path.insert(0, Press)
        try:
            opsmith.cumsum(np.arange(4))
        except KeyboardInterrupt:
            print(opsmith.cumsum(np.arange(4)))
    """
    assert output_of(program, OPSMITH_CACHE_DIR=tmp_path) == "[0 1 3 6]"


LONG_RUN = """
    import gc, os, sys
    import numpy as np, opsmith
    put = {put}
    items = np.arange(60_000.0) % 7
    data, sums, zeros = put(items), items.cumsum(), put(np.zeros(60_000, int))

    def run(rounds):
        for i in rounds:
            # A shape comes back only after it has left the cache. Each is called twice.
            n = 9 + i // 2 % 4999
            x, ids = data[:n], zeros[:n]
            assert opsmith.masked_fill(x, x > 3, i // 2)[4] == i // 2
            assert opsmith.gather(x, ids)[-1] == 0
            assert opsmith.unsorted_segment_sum(x, ids, 1 + n % 5)[0] == sums[n - 1]
            assert opsmith.cumsum(x)[-1] == sums[n - 1]
            assert opsmith.top_k(x, 1)[1][0] == 6
        gc.collect()
        pages = int(open("/proc/self/statm").read().split()[1])
        cuda = sys.modules["torch"].cuda.memory_allocated() if "cuda" in str(data.device) else 0
        return np.array([pages * os.sysconf("SC_PAGE_SIZE") + cuda, sys.getallocatedblocks()])

    run(range(0, 10_000, 100))  # compiles every class of size
    full = run(range(4096))  # past the lengths whose integers Python shares
    print(*run(range(4096, 4096 + {rounds})) - full)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("device", [None, "cpu", pytest.param("cuda", marks=needs_gpu)])
def test_calls_of_ever_new_shapes_keep_memory_flat(device):
    put = f"lambda x: __import__('torch').from_numpy(x).to({device!r})" if device else "np.asarray"
    rounds = 200_000 if IS_LONG and device != "cuda" else 2048
    size, objects = map(int, output_of(LONG_RUN.format(put=put, rounds=rounds)).split())
    print(f"after {5 * rounds} calls: {size:+} bytes, {objects:+} objects")
    assert size < 16 << 20
    assert objects < 4000  # fewer than the quick run makes plans


CUMSUM = """
import resource, signal, sys
import numpy as np, opsmith
{}
print(opsmith.cumsum(np.arange(4)).tolist(), "compiled" if "numba" in sys.modules else "loaded")
"""
RIGHT = "[0, 1, 3, 6]"


def cumsum(cache, before="", **options):
    settings = {"OPSMITH_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": 1}
    return run_python("-c", CUMSUM.format(before), **settings, **options)


def test_processes_fill_an_empty_cache_together_while_one_dies_in_mid_write(tmp_path):
    # Past the limit, the system kills a process in its write; or, as on a full disk, fails it.
    full_disk = "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    killed = f"{full_disk}; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); "
    killed += "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"
    cache = tmp_path / "new/cache"
    assert cumsum(cache, killed).returncode == -signal.SIGXFSZ
    (draft,) = cache.iterdir()
    assert draft.stat().st_size == 100
    with ThreadPoolExecutor(4) as threads:
        processes = list(threads.map(cumsum, [cache] * 4, ["", "", "", full_disk]))
    assert [process.stdout[: len(RIGHT)] for process in processes] == [RIGHT] * 4
    assert cumsum(cache).stdout.strip() == f"{RIGHT} loaded"
    assert [*cache.glob("*.*")] == [draft]


def heed_permissions():
    """In a child of root: give up the capability to write to what is read-only."""
    drop_from_bounding_set, override_permissions = 24, 1
    ctypes.CDLL(None).prctl(drop_from_bounding_set, override_permissions, 0, 0, 0)


def test_a_read_only_cache_is_read_and_its_damaged_entry_passed_over(tmp_path):
    cache = tmp_path / "cache"
    assert cumsum(cache).stdout.strip() == f"{RIGHT} compiled"
    cache.chmod(0o555)
    restrict = heed_permissions if os.geteuid() == 0 else None
    if not subprocess.run(
        ["touch", cache / "x"], preexec_fn=restrict, capture_output=True
    ).returncode:
        pytest.skip("permissions do not bind this user")
    assert cumsum(cache, preexec_fn=restrict).stdout.strip() == f"{RIGHT} loaded"
    os.truncate(entry := min(cache.iterdir()), 40)
    assert cumsum(cache, preexec_fn=restrict).stdout.strip() == f"{RIGHT} compiled"
    assert entry.stat().st_size == 40
