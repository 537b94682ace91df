"""Large results reuse memory, and still behave as ordinary arrays."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opsmith
from opsmith.runtime.arrays import host_memory

ITEMS = host_memory.LARGE_BYTES // 8


@pytest.fixture(autouse=True)
def empty_pool():
    opsmith.release_memory()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def filled(value, like=np.asarray, items=ITEMS):
    return opsmith.tile(like([value]), [items])


def test_the_memory_of_a_dropped_result_is_used_again(torch):
    for like in (np.asarray, torch.tensor):
        opsmith.release_memory()
        for value in range(3):
            assert (filled(value, like) == value).all()
        assert len(host_memory.kept) == 1


@pytest.mark.parametrize(
    "keep", [lambda a: a, lambda a: a[5:][::2], memoryview, np.from_dlpack, lambda a: a.flat]
)
def test_whatever_refers_to_an_array_keeps_its_memory(keep):
    held = keep(filled(1))
    filled(2)
    assert held[0] == 1


@pytest.mark.parametrize(
    "keep",
    [
        lambda t: t,
        lambda t: t[5:],
        lambda t: t.detach(),
        lambda t: t.numpy(),
        lambda t: t.untyped_storage(),
        np.from_dlpack,
    ],
)
def test_whatever_refers_to_a_tensor_keeps_its_memory(torch, keep):
    held = keep(filled(1, torch.tensor))
    filled(2, torch.tensor)
    assert held[0] == 1


def test_a_tensor_saved_for_backward_keeps_its_memory(torch):
    weight = torch.ones(1, requires_grad=True)
    loss = (weight * filled(1, torch.tensor)).sum()
    filled(2, torch.tensor)
    loss.backward()
    assert weight.grad == ITEMS


@pytest.mark.parametrize(
    "use",
    [
        lambda t: t,
        lambda t: t.numpy(),
        lambda t: t.share_memory_(),
        lambda t: t.resize_(2 * ITEMS),
        lambda t: t.untyped_storage().resize_(0),
    ],
)
def test_a_tensor_is_ordinary_whatever_became_of_the_last_one(torch, use):
    use(filled(1, torch.tensor))
    result = filled(2, torch.tensor)
    assert not result.is_shared()
    assert result.untyped_storage().nbytes() == result.nbytes
    assert (result.resize_(2 * ITEMS)[:ITEMS] == 2).all()


def test_threads_never_get_the_same_memory():
    def work(value):
        return all((filled(value) == value).all() for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_the_pool_is_bounded_and_can_be_released(monkeypatch):
    for extra in range(2 * host_memory.MOST_KEPT):
        filled(1, items=ITEMS + extra)
    assert len(host_memory.kept) == host_memory.MOST_KEPT
    monkeypatch.setattr(host_memory, "room", lambda: 3 * host_memory.LARGE_BYTES)
    filled(1, items=2 * ITEMS)
    result = filled(3, items=4 * ITEMS)
    assert [allocation.nbytes for allocation in host_memory.kept] == [16 * ITEMS]
    opsmith.release_memory()
    assert not host_memory.kept
    assert (result == 3).all()


def test_what_is_kept_follows_the_tightest_limit(monkeypatch):
    monkeypatch.setattr(host_memory, "limits", lambda: [(1 << 40, "machine"), (1 << 28, "group")])
    assert host_memory.room.__wrapped__() == 1 << 24
