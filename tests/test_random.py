"""Seeded random calls of every function, in every dtype, against the reference.

Set OPSMITH_TEST_ROUNDS for a longer search.
"""

import os
import zlib

import numpy as np
import pytest
import reference
from kinds import assert_matches
from random_calls import CALLS, Draw

import opsmith

# Most calls need a kernel of their own, so each round costs some 300 compiles per backend.
ROUNDS = int(os.environ.get("OPSMITH_TEST_ROUNDS", "2"))
CASES = [(function, dtype) for function, (dtypes, _) in CALLS.items() for dtype in dtypes]


def by_index(best, dim):
    """The result of `top_k` in an order that does not depend on the one it came in."""
    order = np.argsort(best[1], dim)
    return tuple(np.take_along_axis(array, order, dim) for array in best)


@pytest.mark.parametrize("number", range(ROUNDS))
@pytest.mark.parametrize(("function", "dtype"), CASES)
def test_a_random_call_matches_the_reference(device_kind, function, dtype, number):
    draw = Draw(zlib.crc32(f"{function} {dtype} {number}".encode()), dtype)
    arguments = CALLS[function][1](draw)
    expected = getattr(reference, function)(*arguments)
    actual = device_kind.call(function, *arguments)
    if function == "top_k":
        _, _, is_sorted, dim, _ = arguments
        if not is_sorted:
            actual, expected = by_index(actual, dim), by_index(expected, dim)
    assert_matches(actual, expected, function)


def test_every_operator_has_random_calls():
    others = {"TensorSpec", "checked", "get_num_threads", "release_memory", "set_num_threads"}
    assert set(CALLS) == set(opsmith.__all__) - others - {"elementwise", "plan"}
