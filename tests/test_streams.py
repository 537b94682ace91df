"""GPU calls follow the caller's device and stream, and never wait for it unless asked."""

import numpy as np
import pytest
import reference
import torch
from kinds import assert_matches, named, needs_gpu
from processes import output_of, run_python

import opsmith

pytestmark = needs_gpu

CALLS = {
    "top_k": lambda library, x, ids: library.top_k(x, 5),
    "cumsum": lambda library, x, ids: library.cumsum(x.reshape(-1)),
    "gather": lambda library, x, ids: library.gather(x, ids),
    "segment sum": lambda library, x, ids: library.unsorted_segment_sum(x, ids, 64),
    "masked_fill": lambda library, x, ids: library.masked_fill(x, x > 0, ids[0]),
}


def inputs(seed):
    """Whole numbers, so that every sum is exact."""
    rng = np.random.default_rng(seed)
    return rng.integers(-99, 100, (64, 4096)).astype(np.float32), rng.integers(0, 64, 64)


def on_gpu(arrays, device="cuda"):
    return [torch.from_numpy(array).to(device) for array in arrays]


def on_host(result):
    read = named("cuda").read
    return tuple(map(read, result)) if isinstance(result, tuple) else read(result)


@pytest.mark.parametrize("case", CALLS)
def test_a_call_runs_on_the_stream_that_is_current(case):
    call, (x, ids), (new_x, new_ids) = CALLS[case], on_gpu(inputs(0)), on_gpu(inputs(1))
    call(opsmith, x, ids)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # On any other stream the call would overtake the copies and see the old data.
        torch.cuda._sleep(200_000_000)
        x.copy_(new_x)
        ids.copy_(new_ids)
        result = call(opsmith, x, ids)
    torch.cuda.synchronize()
    assert_matches(on_host(result), call(reference, *inputs(1)))


@pytest.mark.parametrize("case", CALLS)
def test_a_captured_call_replays_on_new_data(case):
    call, (x, ids) = CALLS[case], on_gpu(inputs(0))
    call(opsmith, x, ids)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call(opsmith, x, ids)
    for seed in (1, 2):
        new_x, new_ids = on_gpu(inputs(seed))
        x.copy_(new_x)
        ids.copy_(new_ids)
        graph.replay()
        assert_matches(on_host(result), call(reference, *inputs(seed)))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_call_runs_on_its_inputs_device_while_another_is_current():
    x, _ = on_gpu(inputs(0), "cuda:1")
    with torch.cuda.device(0):
        result = opsmith.top_k(x, 5)
        assert torch.cuda.current_device() == 0
    assert [array.device for array in result] == [x.device] * 2
    assert_matches(on_host(result), reference.top_k(inputs(0)[0], 5))


def test_operands_on_different_devices_are_refused():
    with pytest.raises(ValueError, match="gather: indices is on cpu; it must be on cuda:0, like x"):
        opsmith.gather(torch.ones(3, device="cuda:0"), torch.tensor([0]))


def test_an_unchecked_bad_index_is_reported_and_stops_the_stream():
    program = (
        "import torch, opsmith\n"
        "opsmith.gather(torch.ones(4321, device='cuda'), torch.tensor([98765], device='cuda'))\n"
        "torch.cuda.synchronize()\n"
        "print('carried', 'on')\n"
    )
    process = run_python("-c", program)
    lines = (process.stdout + process.stderr).splitlines()
    assert process.returncode != 0
    assert "carried on" not in lines
    for fact in ("holds: 98765", "out of range for the length: 4321"):
        assert any("opsmith.gather: indices" in line and fact in line for line in lines), lines


def test_a_hundred_lengths_compile_a_handful_of_kernels(tmp_path):
    program = """
        import torch, opsmith
        lengths = range(1000, 1101)
        print(all(opsmith.cumsum(torch.ones(n, device="cuda"))[-1] == n for n in lengths))
    """
    assert output_of(program, OPSMITH_CACHE_DIR=tmp_path) == "True"
    assert 1 <= sum(path.is_file() for path in tmp_path.iterdir()) <= 6
