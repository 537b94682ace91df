"""The fixtures keep the layouts, and the comparison sees the differences, that tests rely on."""

import numpy as np
import pytest
from kinds import assert_matches, named
from numpy import nan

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
