"""DTensors under real processes, which talk through gloo on loopback."""

from concurrent.futures import ThreadPoolExecutor

from processes import ROOT, run_python

CHECKS = ["every_sharding", "local_work", "candidates", "carries", "partials", "compiled"]


def test_two_processes_agree_with_one_and_exchange_little(tmp_path):
    def run(rank):
        arguments = ROOT / "tests/sharded.py", tmp_path / "store", rank, 2
        return run_python(*arguments, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS=1)

    with ThreadPoolExecutor(2) as pool:
        processes = list(pool.map(run, range(2)))
    errors = "".join(process.stderr for process in processes)
    assert [process.stdout.split() for process in processes] == [CHECKS] * 2, errors
