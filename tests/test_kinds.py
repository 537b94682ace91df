"""The fixtures keep the layouts, and the comparison sees the differences, that tests rely on."""

import guarded
import numpy as np
import pytest
from kinds import assert_matches, named
from numpy import nan
from numpy.lib.stride_tricks import as_strided

import opsmith

ITEMS = np.arange(30).astype("bfloat16").reshape(5, 6)


@pytest.mark.parametrize(
    ("array", "strides", "offset"),
    [
        (ITEMS.T, (1, 6), 0),
        (ITEMS[1:, 1::2], (6, 2), 7),
        (np.broadcast_to(ITEMS[2], (3, 6)), (0, 1), 12),
        (ITEMS[::-2], (12, 1), 0),
    ],
    ids=["transposed", "stepped", "repeated", "reversed"],
)
def test_a_copy_keeps_its_layout(torch_kind, array, strides, offset):
    tensor, copy = torch_kind.put(array), named("numpy").put(array)
    assert (tensor.stride(), tensor.storage_offset()) == (strides, offset)
    assert copy.strides == array.strides
    assert_matches((torch_kind.get(tensor), copy), (array, array))


@pytest.mark.parametrize(
    ("actual", "expected", "function"),
    [
        ([0.0], [-0.0], "gather"),
        ([1.0], [1 + 2**-52], "gather"),
        ([1.0], [1 + 1e-11], "cumsum"),
        ([nan], [1.0], "cumsum"),
        ([2**62], [2**62 + 1], "cumsum"),
        ([1.0], [1], "cumsum"),
        ([1.0], [[1.0]], "cumsum"),
    ],
)
def test_a_difference_is_seen(actual, expected, function):
    with pytest.raises(AssertionError):
        assert_matches(np.array(actual), np.array(expected), function)


def beyond(array):
    """The item after a dense array's last."""
    return as_strided(array.reshape(-1), [array.size + 1])[-1:]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x, result: beyond(result).fill(0), "outside a result"),
        (lambda x, result: beyond(x).fill(0), "beside one"),
        (lambda x, result: x.fill(0), "wrote to an input"),
        (lambda x, result: result[:1].fill(-nan), "1 of 3 items are wrong"),
    ],
)
def test_a_stray_write_or_a_changed_bit_is_seen(fault, message, monkeypatch):
    def faulty(x, axis, reverse=opsmith.reverse):
        result = reverse(x, axis)
        fault(x, result)
        return result

    monkeypatch.setattr(opsmith, "reverse", faulty)
    with guarded.guarding(), pytest.raises(AssertionError, match=message):
        guarded.check(named("numpy"), "reverse", [np.float32([1, 2, nan]), 0])
