"""Tensors of more than 2^31 items, results that cannot be allocated, and the highest rank.

With OPSMITH_TEST_LONG=1 the large cases have their full size, which takes 7 GB on the CPU.
"""

import numpy as np
import pytest
import reference
import torch
from kinds import assert_matches, needs_gpu
from processes import IS_LONG, output_of

import opsmith
from opsmith.runtime.arrays import capacity

# Rows repeat with a period that divides no power of two, so an offset that wraps around shows.
PERIOD = 251
WIDTH = PERIOD * 256
ROWS = 2**31 // WIDTH + 5 if IS_LONG else 5
SIZE = ROWS * WIDTH


class Large:
    """Bytes on a device. Each case gives a result, and its expected rows from their numbers."""

    def __init__(self, device):
        self.numbers = torch.arange(ROWS, device=device)
        self.row = (torch.arange(WIDTH, device=device) % PERIOD).byte()

    def table(self):
        return self.row.repeat(ROWS, 1)

    def flat(self):
        return self.table().view(-1)

    def map_of_everything(self):
        x = self.flat()
        mask = (self.row < 99).repeat(ROWS)
        return opsmith.masked_fill(x, mask, 7), lambda i: self.row.masked_fill(self.row < 99, 7)

    def map_of_broadcasts(self):
        own = self.numbers.byte()[:, None]
        return opsmith.select(self.row < 99, self.row, own), lambda i: self.row.where(
            self.row < 99, i.byte()
        )

    def map_reversed(self):
        return opsmith.reverse(self.flat(), 0), lambda i: self.row.flip(0)

    def map_tiled(self):
        return opsmith.tile(self.row, [ROWS]), lambda i: self.row

    def map_one_hot(self):
        result = opsmith.one_hot(self.numbers, WIDTH, dtype="uint8")
        return result, lambda i: (torch.arange(WIDTH, device=i.device) == i).byte()

    def map_spread(self):
        dy = self.row[::2].repeat(ROWS)
        is_even = torch.arange(WIDTH, device=dy.device) % 2 == 0
        return opsmith.strided_slice_grad(
            dy, [SIZE], [0], [SIZE], [2]
        ), lambda i: self.row * is_even

    def gather_rows(self):
        x = self.table().add_(self.numbers.byte()[:, None])
        return opsmith.gather(
            x, ROWS - 1 - self.numbers
        ), lambda i: self.row + (ROWS - 1 - i).byte()

    def gather_items(self):
        return opsmith.gather(self.row[:PERIOD] + 1, self.flat()), lambda i: self.row + 1

    def gather_in_rows(self):
        return opsmith.gather_d(x := self.table(), 1, x), lambda i: self.row

    def gather_points(self):
        result = opsmith.gather_nd(self.row[:PERIOD] + 1, self.flat()[:, None])
        return result, lambda i: self.row + 1

    def scan_of_everything(self):  # the total of a row wraps to 0
        return opsmith.cumsum(self.flat()), lambda i: self.row.cumsum(0).byte()

    def scan_of_rows_reversed(self):
        result = opsmith.cumsum(self.table(), 1, reverse=True)
        return result, lambda i: self.row.flip(0).cumsum(0).flip(0).byte()

    def scan_of_columns(self):
        return opsmith.cumsum(self.table(), 0), lambda i: self.row * (i + 1).byte()

    def scatter_added_rows(self):
        v = self.numbers.byte()[:, None].repeat(1, WIDTH)
        result = opsmith.inplace_add(self.table(), ROWS - 1 - self.numbers, v)
        return result, lambda i: self.row + (ROWS - 1 - i).byte()

    def scatter_written_rows(self):
        x = torch.zeros_like(v := self.table().add_(self.numbers.byte()[:, None]))
        result = opsmith.inplace_update(x, ROWS - 1 - self.numbers, v)
        return result, lambda i: self.row + (ROWS - 1 - i).byte()

    def scatter_into_zeros(self):
        at = (self.numbers * WIDTH + self.numbers)[:, None]
        result = opsmith.scatter_nd(at, torch.ones_like(self.numbers).byte(), [SIZE])
        return result, lambda i: (torch.arange(WIDTH, device=i.device) == i).byte()


CASES = [name for name in vars(Large) if name.startswith(("map", "gather", "scan", "scatter"))]


@pytest.fixture
def large(torch_kind):
    yield Large(torch_kind.device)
    torch.cuda.empty_cache()


@pytest.mark.parametrize("case", CASES)
def test_a_large_result(large, case):
    result, rows = getattr(large, case)()
    for block, numbers in zip(
        result.view(ROWS, WIDTH).split(1024), large.numbers.split(1024), strict=True
    ):
        assert torch.equal(block, rows(numbers[:, None]).expand_as(block))


def test_a_scatter_of_many_items(large):
    ids, data = large.flat(), torch.zeros_like(large.row).repeat(ROWS)
    data[:PERIOD], data[-PERIOD:] = 1, large.row[:PERIOD] + 2
    last = large.row[:PERIOD] + 2
    assert torch.equal(opsmith.unsorted_segment_sum(data, ids, PERIOD), last + 1)
    assert torch.equal(opsmith.unsorted_segment_max(data, ids, PERIOD), last)
    assert torch.equal(opsmith.inplace_update(torch.zeros_like(last), ids, data), last)


def test_ranks_among_many_items(large):
    x, places = large.flat(), [SIZE - 2, 5, SIZE - WIDTH]
    x[places] = x.new_tensor([255, 254, 254])
    values, indices = opsmith.top_k(x, 4)
    assert (values.tolist(), indices.tolist()) == ([255, 254, 254, 250], [*places, 250])
    values, indices = opsmith.top_k(x.view(ROWS, WIDTH), 1)
    assert indices[:, 0].tolist() == [5, *[250] * (ROWS - 2), WIDTH - 2]
    target = large.numbers.new_tensor([SIZE - WIDTH])
    assert [opsmith.in_top_k(x[None], target, k).item() for k in (1, 2)] == [False, True]
    found = opsmith.in_top_k(x.view(ROWS, WIDTH), torch.full_like(large.numbers, 250), 1)
    assert found.tolist() == [False, *[True] * (ROWS - 2), False]


def test_each_family_reaches_offsets_beyond_32_bits(torch_kind):
    """Quick at full size, since only a few items of the tensor are ever touched."""
    step = 2**30 + 2**20
    whole = torch.empty(2 * step + 64, dtype=torch.uint8, device=torch_kind.device)
    x, own = whole.as_strided((3, 64), (step, 1)), np.arange(192, dtype=np.uint8).reshape(3, 64)
    x.copy_(torch.from_numpy(own))
    for function, *rest in [
        ("reverse", 0),
        ("gather", [2, 0]),
        ("cumsum", 0),
        ("top_k", 3),
        ("unsorted_segment_sum", [1, 0, 1], 2),
        ("inplace_add", [2], own[:1].tolist()),
    ]:
        result = torch_kind.run(function, x, *rest)
        found = (
            tuple(map(torch_kind.get, result)) if function == "top_k" else torch_kind.get(result)
        )
        assert_matches(found, getattr(reference, function)(own, *rest))


TOO_LARGE = {
    "tile": "x, [n]",
    "one_hot": "ids, n",
    "range": "ids[0], n",
    "unsorted_segment_sum": "x, ids, n",
    "scatter_nd": "ids[:, None], x, [n]",
    "strided_slice_grad": "x, [n], [0], [2], [1]",
}


@pytest.mark.parametrize("put", ["np.asarray", "__import__('torch').from_numpy"])
def test_under_a_memory_cap_a_huge_result_fails_before_anything_is_compiled(put, tmp_path):
    program = f"""
        import resource
        import numpy as np, opsmith
        x, ids = map({put}, (np.ones(2), np.arange(2)))
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
        for n in (2**31, 2**40, 2**62, 2**63 - 1):
            for function, arguments in {TOO_LARGE}.items():
                try:
                    eval(f"opsmith.{{function}}({{arguments}})")
                except MemoryError as error:
                    print(error)
    """
    lines = output_of(program, OPSMITH_NO_COMPILE=1, OPSMITH_CACHE_DIR=tmp_path).splitlines()
    assert [line.partition(":")[0] for line in lines] == [f"opsmith.{f}" for f in TOO_LARGE] * 4
    assert all("too large to allocate" in line for line in lines)


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/jobs/mine", "jobs/memory.max"), ("4:memory:/hidden", "memory/memory.limit_in_bytes")],
)
def test_a_containers_cap_is_heeded(tmp_path, monkeypatch, membership, file):
    monkeypatch.setattr(capacity, "GROUPS", tmp_path)
    monkeypatch.setattr(capacity, "MEMBERSHIP", tmp_path / "cgroup")
    for name, text in {"cgroup": membership, "jobs/mine/memory.max": "max", file: 2**29}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    with pytest.raises(MemoryError, match=r"takes 1\.0 GiB.*control group may use 0\.5 GiB"):
        opsmith.tile(np.ones(1, np.uint8), [2**30])


@needs_gpu
@pytest.mark.parametrize("function", TOO_LARGE)
def test_a_result_larger_than_the_gpu_is_pytorchs_usual_error(function):
    x, ids = torch.ones(2, device="cuda"), torch.arange(2, device="cuda")
    for n in (2**38, 2**50):
        with pytest.raises(torch.OutOfMemoryError):
            eval(f"opsmith.{function}({TOO_LARGE[function]})", globals(), locals() | {"n": n})
    assert opsmith.gather(x, ids).tolist() == [1, 1]


def test_every_family_works_at_rank_64(device_kind):
    """Ten of the axes are real, and in an order that lets none of them merge."""
    x = np.arange(1024, dtype=np.int32).reshape((2,) * 10).transpose(1, 3, 5, 7, 9, 0, 2, 4, 6, 8)
    x, ids = np.expand_dims(x, tuple(range(5, 59))), np.array([1, 1])
    for function, *arguments in [
        ("reverse", x, [0, 2, 63]),
        ("gather", x, ids, 2),
        ("cumsum", x, 61),
        ("top_k", x, 1),
        ("unsorted_segment_sum", x, ids, 2),
    ]:
        found = device_kind.call(function, *arguments)
        squeezed = {"reverse": [[0, 2, 9]], "cumsum": [7]}.get(function, arguments[1:])
        expected = getattr(reference, function)(x.squeeze(), *squeezed)
        found, expected = (found[0], expected[0]) if function == "top_k" else (found, expected)
        assert found.ndim == 64
        assert_matches(found.squeeze(), expected.squeeze())


def test_a_result_of_rank_65_is_refused(mutable_kind):
    with pytest.raises(ValueError, match=r"one_hot: .*rank 65.*64"):
        mutable_kind.call("one_hot", np.zeros((1,) * 64, int), 2)


@pytest.mark.parametrize("multiples", [[1] * 10**5, range(10**15), np.ones(10**5, int)], ids=type)
def test_an_attribute_longer_than_any_shape_is_refused_unread(multiples):
    with pytest.raises(ValueError, match=r"tile: multiples has \d+ entries.*at most 64 axes"):
        opsmith.tile(np.ones(2), multiples)
