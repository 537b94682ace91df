"""After repeated calls, an argument that differs in any way that matters is still told apart."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import opsmith
from opsmith.ops import copies, scans
from opsmith.runtime import eager


@pytest.fixture
def x(torch_kind):
    x = torch.arange(16.0, device=torch_kind.device).view(4, 4)
    eager.functions[scans.cumsum].forget()
    for _ in range(5):
        opsmith.cumsum(x)
    assert eager.functions[scans.cumsum].shortcuts
    return x


LOOKALIKES = {
    "transposed": lambda x: x.T,
    "reshaped": lambda x: x.view(2, 8),
    "integers": lambda x: x.int(),
    "misaligned": lambda x: torch.cat([x.view(-1)[:1], x.view(-1)])[1:].view(4, 4),
    "negated": torch._neg_view,
    "on the CPU": lambda x: x.cpu(),
    "meta": lambda x: x.to("meta"),
    "tracked": lambda x: x.clone().requires_grad_(),
    "parameter": torch.nn.Parameter,
}


def test_tensors_of_the_same_size_take_turns(x):
    for name in list(LOOKALIKES) * 4:
        other = LOOKALIKES[name](x)
        result = opsmith.cumsum(other)
        assert_close(result, other.cumsum(0, dtype=other.dtype), msg=name)
        assert result.requires_grad == other.requires_grad


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_tensor_of_the_same_size_interrupts_a_run(x, name):
    other = LOOKALIKES[name](x)
    for tensor in [other] * 5 + [x]:
        assert_close(opsmith.cumsum(tensor), tensor.cumsum(0, dtype=tensor.dtype))


def test_other_attributes_interrupt_a_run(real_kind):
    x = np.arange(16.0).reshape(4, 4)
    own = real_kind.put(x)
    for axis in [0] * 5 + [1] * 5:
        assert opsmith.cumsum(own, axis).tolist() == x.cumsum(axis).tolist()
    for equal in (1.0, True):
        with pytest.raises(TypeError, match="must be an integer"):
            opsmith.cumsum(own, equal)
    for value in [0.0] * 5 + [-0.0] * 5:
        filled = opsmith.masked_fill(own, own >= 0, value)
        assert repr(float(filled[0, 0])) == repr(value)


def test_an_array_may_change_its_shape_or_become_read_only_in_a_run():
    x, at, v = np.zeros(6), np.array([1]), np.ones(1)
    for _ in range(5):
        opsmith.inplace_add(x, at, v)
        opsmith.cumsum(x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        opsmith.inplace_add(x, at, v)
    x = np.ones(6)
    opsmith.cumsum(x)
    x.resize((2, 3), refcheck=False)
    assert opsmith.cumsum(x).tolist() == [[1, 1, 1], [2, 2, 2]]


def test_a_tracer_interrupts_a_run_of_calls_without_tensors():
    for _ in range(5):
        opsmith.range(0, 4, device="cpu")
    traced = make_fx(lambda: opsmith.range(0, 4, device="cpu"))()
    assert "opsmith" in traced.code


def test_a_parameter_follows_the_gradient_mode(x):
    parameter = torch.nn.Parameter(x)
    for mode in [torch.no_grad, torch.enable_grad, torch.inference_mode] * 4:
        with mode():
            assert opsmith.cumsum(parameter).requires_grad == (mode is torch.enable_grad)


def test_tangents_transforms_and_tracers_are_noticed(x):
    with forward_ad.dual_level():
        dual = opsmith.cumsum(forward_ad.make_dual(x, 2 * x))
        assert_close(forward_ad.unpack_dual(dual).tangent, 2 * x.cumsum(0))
    assert_close(torch.vmap(opsmith.cumsum)(torch.stack([x, -x]))[1], -x.cumsum(0))
    assert_close(make_fx(lambda x: opsmith.cumsum(x))(x)(-x), -x.cumsum(0))


def test_a_freed_storage_is_refused(x):
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="x has no storage"):
        opsmith.cumsum(x)


def test_operands_may_stop_being_one_tensor_or_become_numbers(x):
    mask, one = x > 5, x[1, 0]
    for pair in [(x, x), (x, -x), (x, x.T), (x, one + 1), (x, 4.0), (x, 4), (x, 5)] * 4:
        assert_close(opsmith.select(mask, *pair), torch.where(mask, *pair))


def test_attributes_that_python_calls_equal_are_told_apart(x):
    for _ in range(3):
        assert opsmith.tile(x, (1, 2)).shape == (4, 8)
        assert opsmith.tile(x, tuple(range(1, 3))).shape == (4, 8)
    for equal in [(1.0, 2), (True, 2)]:
        with pytest.raises(TypeError, match="must be an integer"):
            opsmith.tile(x, equal)


def test_a_list_of_attributes_may_change(x):
    multiples = [1, 1]
    for multiples[1] in [1] * 5 + [2] * 5 + [1]:
        assert opsmith.tile(x, multiples).shape == (4, 4 * multiples[1])


def test_a_tensors_shape_finds_the_plan_of_a_tuple(x):
    function = eager.functions[copies.tile]
    opsmith.tile(x, (4, 4))
    assert function.key(x, x.shape) in function.plans


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_trace_records_a_warm_call(pre_dispatch):
    x = torch.ones(5)
    for _ in range(5):
        opsmith.cumsum(x)
    traced = make_fx(lambda x: opsmith.cumsum(x), pre_dispatch=pre_dispatch)(x)
    assert traced(2 * x).tolist() == [2, 4, 6, 8, 10]
