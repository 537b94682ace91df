"""Compares a result with a trusted peer's, on the device that holds it."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes

from opsmith.bench.libraries import Library
from opsmith.bench.numpy_idioms import along
from opsmith.bench.problem import Problem
from opsmith.core.dtypes import as_dtype

# Peers add long runs of float32 one by one, so these are compared with a float64 run.
ACCUMULATING = {
    *("cumsum", "cumprod", "unsorted_segment_sum", "unsorted_segment_prod"),
    *("scatter_nd", "scatter_nd_add", "inplace_add", "inplace_sub"),
}
# These keep float32, because where `eps` clamps depends on the precision it is rounded to.
ELEMENTWISE = {"logit", "logit_grad", "shrink", "range"}

CHUNK = 1 << 24  # items compared at a time, which bounds the temporaries


def is_float(array: Any) -> bool:
    return "float" in str(array.dtype)


def accumulates(problem: Problem) -> bool:
    return problem.backward or problem.function in ACCUMULATING


def expected(problem: Problem, stored: Sequence[Any], referee: Library) -> Any:
    def widened(array: Any) -> Any:
        if is_float(array) and accumulates(problem):
            return referee.xp.asarray(array, dtype=referee.xp.float64)
        if is_float(array) and problem.function in ELEMENTWISE and array.itemsize == 2:
            return referee.xp.asarray(array, dtype=referee.xp.float32)
        return array

    return referee.prepare(problem, [widened(referee.convert(array)) for array in stored])()


def count_wrong(problem: Problem, got: Any, want: Any, xp: Any) -> int:
    inexact = is_float(got) and (accumulates(problem) or problem.function in ELEMENTWISE)
    if inexact:
        # One rounding to the result's dtype, after arithmetic in float32 or better. A sum's error
        # follows its largest partial sum, however small the total.
        working = 2.0**-52 if got.itemsize == 8 else 2.0**-23
        relative = float(ml_dtypes.finfo(as_dtype(got.dtype)).eps) + 16 * working
        largest = max(float(want.max()), -float(want.min()), 1)
        absolute = working * (512 * largest if accumulates(problem) else 16)
    got, want, wrong = got.reshape(-1), want.reshape(-1), 0
    for start in range(0, len(got), CHUNK):
        ours, theirs = got[start : start + CHUNK], want[start : start + CHUNK]
        good = (ours == xp.asarray(theirs, dtype=ours.dtype)) | (ours != ours) & (theirs != theirs)
        if inexact:
            error = abs(xp.asarray(ours, dtype=theirs.dtype) - theirs)
            good |= xp.isfinite(theirs) & (error <= relative * abs(theirs) + absolute)
        wrong += int((~good).sum())
    return wrong


def index_fault(x: Any, values: Any, indices: Any, dim: int, referee: Library) -> str | None:
    """Peers break ties as they please, so top_k's indices are checked against the input."""
    if indices.shape != values.shape or indices.min() < 0 or indices.max() >= x.shape[dim]:
        return "the indices have the wrong shape or range"
    if (referee.idioms().gather_d(x, dim, indices) != values).any():
        return "the indices do not point at the values"
    before, after = along(dim, slice(-1)), along(dim, slice(1, None))
    if ((values[before] == values[after]) & (indices[before] >= indices[after])).any():
        return "tied values are not in index order"
    return None


def mismatch(
    problem: Problem, stored: Sequence[Any], result: Any, want: Any, referee: Library
) -> str | None:
    """What is wrong with `result`, given what `expected` returned, or None."""
    ranked = problem.function == "top_k" and not problem.backward
    got, want = referee.convert(result[0] if ranked else result), want[0] if ranked else want
    # A widened reference no longer has the dtype of the data.
    floats = [operand.dtype for operand in problem.operands if "float" in operand.dtype]
    dtype = as_dtype(floats[0] if floats and is_float(want) else want.dtype)
    if (as_dtype(got.dtype), tuple(got.shape)) != (dtype, tuple(want.shape)):
        found = f"{as_dtype(got.dtype)}{list(got.shape)}"
        return f"the result is {found}, not {dtype}{list(want.shape)}"
    if wrong := count_wrong(problem, got, want, referee.xp):
        return f"{wrong} items differ from {referee.name}'s"
    if not ranked:
        return None
    x, _, *options = referee.arguments(problem, stored)
    dim = options[1] if options else x.ndim - 1
    return index_fault(x, got, referee.convert(result[1]), dim, referee)
