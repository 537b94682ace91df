"""The two measurements of the performance page that `opsmith bench` does not make, as JSON.

python tools/measure.py sizes > sizes.json
python tools/measure.py start-up --device cuda > start-up.json
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from dataclasses import replace

import opsmith
from opsmith.bench import data
from opsmith.bench.cases import listed_cases
from opsmith.bench.libraries import OnNumpy, OnTorch
from opsmith.bench.problem import Operand

CASES = (
    *("map/masked_fill f32", "copy/reverse f32", "scan/1-D", "gather/rows of 128"),
    *("scatter/segment_sum", "scatter/inplace_add", "top_k/sampling", "top_k/retrieval"),
)
FACTORS = 1, 3, 6, 10
IMPORT = "import numpy, timeit; print(timeit.timeit('import opsmith', number=1))"


def case_named(name, device):
    return next(case for case in listed_cases(device) if case.name == name)


def resized(case, change):
    """With `change` applied to each leading length, and to the bounds of the indices."""

    def changed(argument):
        if not isinstance(argument, Operand):
            return change(argument) if "segment" in case.function else argument
        shape = change(argument.shape[0]), *argument.shape[1:]
        return replace(argument, shape=shape, bound=argument.bound and change(argument.bound))

    return replace(case, arguments=tuple(map(changed, case.arguments)))


def prepared(case, device):
    """A call that also waits for the device."""
    library = (OnNumpy if device == "cpu" else OnTorch)(device)
    call = library.prepare(case, data.generate(case, device))
    library.wait(None)
    return lambda: library.wait(call())


def size_row(name):
    row = {"seconds": [], "bytes": []}
    for factor in FACTORS:
        call = prepared(resized(case_named(name, "cpu"), factor.__mul__), "cpu")
        call()
        opsmith.release_memory()
        tracemalloc.start()
        call()
        row["bytes"].append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        row["seconds"].append(statistics.median(timeit.repeat(call, number=1, repeat=7)))
    return row


def first_calls(name, device):
    """In a fresh process: the first call, and what a new shape then adds to a call."""

    def seconds(call):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    case = case_named(name, device)
    first = seconds(prepared(case, device))
    calls = (prepared(resized(case, lambda _, n=n: n), device) for n in range(33, 40))
    if case.operands[0].shape[0] == 1:  # more rows of this length would be a far larger job
        return [first, None]
    # A second call has set-up of its own, so the quickest of a few stands for a warm one.
    added = (seconds(call) - min(seconds(call) for _ in range(5)) for call in calls)
    return [first, statistics.median(added)]


def in_fresh_process(*arguments, **environment):
    command = [sys.executable, *arguments]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def start_up_row(name, device):
    with tempfile.TemporaryDirectory() as empty:
        arguments = __file__, name, "--device", device
        runs = (in_fresh_process(*arguments, OPSMITH_CACHE_DIR=empty) for _ in range(2))
        (cold, _), (warm, planning) = runs
    return {"cold": cold, "warm": warm, "planning": planning}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["sizes", "start-up", *CASES], metavar="sizes|start-up")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for start-up")
    options = parser.parse_args()
    if options.what == "sizes":
        return {"name": "sizes", "factors": FACTORS, "rows": {n: size_row(n) for n in CASES[:-1]}}
    if options.what == "start-up":
        return {
            "name": f"{'cpu' if options.device == 'cpu' else 'gpu'}-start-up",
            "import": min(in_fresh_process("-c", IMPORT) for _ in range(5)),
            "rows": {name: start_up_row(name, options.device) for name in CASES},
        }
    return first_calls(options.what, options.device)


if __name__ == "__main__":
    print(json.dumps(main()))
