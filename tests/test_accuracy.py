"""Every arithmetic operator keeps within the error that docs/reliability.md promises."""

import numpy as np
import pytest
from accuracy import DTYPES, bound, largest_errors, ulps
from kinds import ARITHMETIC
from numpy import inf, nan


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", sorted(ARITHMETIC))
def test_the_largest_error_is_within_its_bound(torch_kind, function, dtype):
    (error,) = largest_errors(torch_kind, function, dtype)
    assert 0 < error <= bound(function, dtype)


@pytest.mark.parametrize(
    ("actual", "exact", "error"),
    [
        (1, 1 + 2**-11, 0.5),
        (1, 1 - 2**-11, 1),
        (0, 3 * 2**-24, 3),
        (inf, 65504, 1),
        (inf, 1e9, 0),
        (nan, nan, 0),
        (nan, 1, inf),
        (1, nan, inf),
    ],
)
def test_errors_are_counted_in_ulps(actual, exact, error):
    assert ulps(np.float16([actual]), np.float64([exact])) == error
