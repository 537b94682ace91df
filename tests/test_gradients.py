"""Gradients in both modes and of any order."""

import weakref
from array import array
from collections import Counter
from fractions import Fraction
from math import inf, nan, prod

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close
from torch_calls import DIFFERENTIABLE, first, floats, prepared, with_gradients

import opsmith
from opsmith.ops import derivatives
from opsmith.runtime.eager import function


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_first_and_second_derivatives_match_finite_differences(torch_kind, name):
    call, tensors = prepared(name, torch_kind.device, requires_grad=True)
    assert gradcheck(call, tensors, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(call, tensors, check_fwd_over_rev=True, fast_mode=True)


def gradient_of(function, x, *arguments):
    x = x.detach().requires_grad_()
    function(x, *arguments).sum().backward()
    return x.grad


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([3, 0, 5, 2], [1, 48, 0, 0]),
        ([3, 0, 5, 0], [1, 18, 0, 0]),
        ([2.0**-100, 2.0**-100, 1], [1, 2.0**-99, 0]),  # dividing the results would lose it
        ([1, 0, 2.0**100, 2.0**100, 2.0**100], [1, inf, 0, 0, 0]),
        ([2, inf], [inf, 2]),
    ],
)
def test_the_gradient_of_cumprod_is_exact(torch_kind, x, expected, dtype):
    x = torch.tensor(x, dtype=dtype, device=torch_kind.device)
    assert gradient_of(opsmith.cumprod, x).tolist() == expected


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(5, 7, 1), (2, 2100, 1), (2, 1100, 35), (3, 3, 3), (2, 0, 2)])
def test_the_recurrence_behind_cumprod(device_kind, shape, reverse, monkeypatch):
    monkeypatch.setattr(opsmith, "recurrence", function(derivatives.recurrence), raising=False)
    factors, terms = np.random.default_rng(0).uniform(-1.2, 1.2, (2, *shape))
    expected = terms.copy()
    ours, own = (np.flip(a, 1) if reverse else a for a in (expected, factors))
    for i in range(1, shape[1]):
        ours[:, i] += own[:, i - 1] * ours[:, i - 1]
    actual = device_kind.call("recurrence", factors, terms, 1, reverse)
    np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_a_segment_product_has_exact_gradients_at_zeros_and_infinities(torch_kind):
    x = torch.tensor(
        [3, 0, 5, 0, 0, 2, inf, 2, 2.0**-100, 2.0**-100, nan], device=torch_kind.device
    )
    ids = [0, 0, 0, 1, 1, 1, 2, 2, 3, 3, -1]
    gradient = gradient_of(opsmith.unsorted_segment_prod, x, ids, 4)
    assert gradient.tolist() == [0, 15, 0, 0, 0, 0, 2, inf, 2.0**-100, 2.0**-100, 0]


def rounded(number):
    return float(number) if abs(number) < 2**1024 else inf if number > 0 else -inf


@pytest.mark.parametrize(
    "members",
    [
        [1e-200, 1e-200, 1e200],
        [1e200, -1e200, 1e-200],
        [1e-300, 1e-300, 1e300, 1e300, 3],
        [5e-324, 1.7e308, -2],
        [1e-200, 1e-200, 0, 1e200, 1e200],
        [1e200, 1e200, 1e200, 0],
        [1.4] * 3000 + [-0.7] * 2831,  # its mantissas overflow too
    ],
    ids=lambda members: str(members[:5]),
)
def test_a_segment_products_gradient_holds_where_the_product_leaves_float64(torch_kind, members):
    x = torch.tensor([3, *members, 5], dtype=torch.float64, device=torch_kind.device)
    gradient = gradient_of(opsmith.unsorted_segment_prod, x, [0, *[1] * len(members), 0], 2)
    counts = Counter(members)
    others = {
        own: rounded(prod(Fraction(item) ** (n - (item == own)) for item, n in counts.items()))
        for own in counts
    }
    assert gradient[[0, -1]].tolist() == [5, 3]
    assert_close(gradient[1:-1].tolist(), [others[own] for own in members], rtol=1e-11, atol=0)


def test_a_segment_products_gradient_does_not_depend_on_other_segments(torch_kind):
    def gradient(last):
        x = torch.cat([floats(40) * 3, torch.tensor([last], dtype=torch.float64)])
        ids = [0, 1] * 20 + [2]
        return gradient_of(opsmith.unsorted_segment_prod, x.to(torch_kind.device), ids, 3).tolist()

    assert gradient(1.0) == gradient(1e300)  # on the CPU only the second has exponents kept apart


def test_the_gradient_of_cumprod_survives_a_product_that_underflows(torch_kind):
    x = torch.tensor([1e-200, 1e-200, 1e200], dtype=torch.float64, device=torch_kind.device)
    assert_close(gradient_of(opsmith.cumprod, x).tolist(), [2.0, 1.0, 0.0], rtol=1e-15, atol=0)


def test_ties_share_the_gradient_of_a_maximum(torch_kind):
    x = torch.tensor([2, 2, 1, -inf, -inf, nan, 7, 0, nan], device=torch_kind.device)
    gradient = gradient_of(opsmith.unsorted_segment_max, x, [0, 0, 0, 1, 1, 2, 2, -1, -5], 4)
    assert gradient.tolist() == [0.5, 0.5, 0, 0.5, 0.5, 1, 0, 0, 0]


def test_half_gradients_accumulate_in_float32(torch_kind):
    x = torch.ones(2, dtype=torch.float16, device=torch_kind.device)
    picks = torch.zeros(4096, dtype=torch.uint8, device=x.device)
    assert gradient_of(opsmith.gather, x, picks).tolist() == [4096, 0]
    assert gradient_of(opsmith.gather_d, x, 0, picks).tolist() == [4096, 0]
    assert gradient_of(opsmith.tile, x, [4096]).tolist() == [4096, 4096]
    shares = gradient_of(opsmith.unsorted_segment_min, x.repeat(2048), picks, 1)
    assert set(shares.tolist()) == {1 / 4096}


def test_a_fill_value_of_another_dtype_on_the_cpu_gets_its_gradient(torch_kind):
    x = torch.ones(4097, dtype=torch.float16, device=torch_kind.device)
    gradient = gradient_of(lambda value: opsmith.masked_fill(x, x > 0, value), torch.tensor(2.0))
    assert_close(gradient, torch.tensor(4097.0), rtol=0, atol=0)


def test_a_broadcast_gradient_has_the_same_bits_for_any_thread_count():
    dy, threads = (
        torch.randn(1 << 20, generator=torch.Generator().manual_seed(0)),
        torch.get_num_threads(),
    )
    found = set()
    for count in (1, 2, 3, threads):
        torch.set_num_threads(count)
        found.add(gradient_of(lambda x: opsmith.select(dy > 0, x, 0) * dy, torch.ones(())).item())
    assert len(found) == 1


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_cached_call_records_a_gradient_exactly_when_one_is_needed(name):
    call, tensors = prepared(name, requires_grad=True)
    expected = with_gradients(call, tensors)
    for _ in range(2):
        with torch.no_grad():
            assert not first(call(*tensors)).requires_grad
        assert not first(call(*(x.detach() for x in tensors))).requires_grad
        assert_close(with_gradients(call, tensors), expected, rtol=0, atol=0)


def test_lists_arrays_and_parameters_can_be_mixed(torch_kind):
    table = torch.nn.Parameter(torch.ones(3, device=torch_kind.device))
    indices = np.array([2, 2]) if table.is_cpu else (2, 2)
    opsmith.select([True, False], opsmith.gather(table, indices), [5, 6]).sum().backward()
    assert table.grad.tolist() == [0, 0, 1]
    with pytest.raises(IndexError, match=r"opsmith.gather: indices holds 3"):
        opsmith.gather(table, [3])


LOOSE = {
    "a range": lambda x: opsmith.gather(x, range(2)),
    "a buffer": lambda x: opsmith.gather(x, array("i", [1, 0])),
    "a NumPy index": lambda x: opsmith.gather(x, np.int8(1)),
    "a NumPy number": lambda x: opsmith.masked_fill(x, [True, False, True], np.float64(0.1)),
    "a list of data": lambda x: opsmith.select([True, False, True], [1, 2, 3], x),
    "a ragged list": lambda x: opsmith.gather(x, [[0], [1, 2]]),
    "text": lambda x: opsmith.masked_fill(x, True, "1"),
    "a huge index": lambda x: opsmith.gather(x, [2**70]),
    "a complex operand": lambda x: opsmith.select([True], x, x.detach().cfloat()),
}


@pytest.mark.parametrize("name", LOOSE)
def test_arguments_are_read_alike_with_and_without_gradients(torch_kind, name):
    def outcome(call, x):
        try:
            return call(x).flatten().tolist()
        except (IndexError, TypeError, ValueError) as error:
            return repr(error)

    x, call = torch.arange(3.0, device=torch_kind.device), LOOSE[name]
    expected = outcome(call, x)
    assert outcome(torch.vmap(call), x[None]) == expected
    assert outcome(call, x.requires_grad_()) == expected


def test_an_input_that_no_gradient_reads_is_not_kept_alive():
    x = torch.ones(3, requires_grad=True) * 2
    result, alive = opsmith.gather(x, torch.tensor([0])), weakref.ref(x)
    del x
    assert result.requires_grad
    assert alive() is None


def test_a_change_in_place_reaches_the_base_of_a_view(torch_kind):
    def call(x, v):
        x = x * 1
        opsmith.inplace_update(x.T[1:], [0, -2], v)
        return x

    tensors = [floats(2, n).to(torch_kind.device).requires_grad_() for n in (3, 2)]
    assert gradcheck(call, tensors)


def test_a_change_in_place_is_noticed_by_a_saved_tensor(torch_kind):
    x, v = (torch.ones(2, device=torch_kind.device, requires_grad=True) for _ in range(2))
    y = x.exp()
    opsmith.inplace_add(y, [0, 1], v)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[0], lambda x: (x * 1).unbind()[0]])
def test_what_autograd_cannot_follow_is_refused_before_it_changes(view):
    x = view(torch.ones(2, 2, requires_grad=True))
    with pytest.raises(RuntimeError, match=r"opsmith.inplace_add: x is a leaf.*no_grad"):
        opsmith.inplace_add(x, [0], torch.ones_like(x[:1]))
    assert x.min() == x.max() == 1


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "range: start requires a gradient", lambda x: opsmith.range(x[0], 5)),
        (ValueError, "logit: eps requires a gradient", lambda x: opsmith.logit(x, x[0])),
        (TypeError, "cumsum: x is a sparse", lambda x: opsmith.cumsum(x.to_sparse())),
        (TypeError, "x is a ndarray", lambda x: opsmith.inplace_add(np.ones(2, "f4"), [0, 1], x)),
    ],
)
def test_a_gradient_that_has_nowhere_to_go_is_refused(error, message, call):
    with pytest.raises(error, match=message):
        call(torch.ones(2, requires_grad=True))


def test_zeros_without_memory_are_read_as_zeros(torch_kind):
    x = floats(3, 4).to(torch_kind.device).requires_grad_()
    for _ in range(2):  # cold and warm
        assert_close(torch.autograd.grad(opsmith.cumsum(x).sgn().sum(), x)[0], 0 * x)
        (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
        assert zeros._is_zerotensor()
        assert_close(opsmith.select(x > 0.5, x, zeros), x * (x > 0.5))
        assert_close(opsmith.cumsum(zeros), 0 * x)


def test_a_sparse_gradient_is_passed_on(torch_kind):
    x = floats(3, 2).to(torch_kind.device).requires_grad_()
    ids = torch.tensor([0, 2, 0], device=x.device)
    torch.nn.functional.embedding(ids, opsmith.cumsum(x), sparse=True).sum().backward()
    assert x.grad.tolist() == [[3, 3], [1, 1], [1, 1]]
