"""Checks one call against the reference, with guard bytes around all the memory that it gets."""

import contextlib
from unittest import mock

import numpy as np
import reference
import torch
from accuracy import FORMULAS, bound, ulps
from kinds import ARITHMETIC, EXTREMA, forget_plans, named, owner_of

import opsmith
from opsmith.runtime.arrays import NUMPY, torch_kind

GUARD_BYTES = 512
RUBBISH = 0xA5

allocations = []  # of the call in progress: its results and its workspace, with their guards


def aligned(nbytes):
    memory = np.full(nbytes + 64, RUBBISH, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + nbytes]


def new_ndarray(spec):
    allocations.append(aligned(spec.nbytes + 2 * GUARD_BYTES))
    strides = [stride * spec.dtype.itemsize for stride in spec.strides]
    return np.ndarray(spec.shape, spec.dtype, allocations[-1], GUARD_BYTES, strides)


def new_tensor(spec):
    size = spec.nbytes + 2 * GUARD_BYTES
    allocations.append(torch.full([size], RUBBISH, dtype=torch.uint8, device=spec.device))
    items = allocations[-1].view(getattr(torch, spec.dtype.name))
    return items.as_strided(spec.shape, spec.strides, GUARD_BYTES // spec.dtype.itemsize)


@contextlib.contextmanager
def guarding():
    """Results and workspaces start as rubbish, and lie between guards."""
    forget_plans()
    with (
        mock.patch.object(NUMPY, "allocator", lambda spec: lambda: new_ndarray(spec)),
        mock.patch.object(torch_kind(), "allocator", lambda spec: lambda: new_tensor(spec)),
    ):
        try:
            yield
        finally:
            forget_plans()


def are_guards_intact():
    guards = [part for a in allocations for part in (a[:GUARD_BYTES], a[-GUARD_BYTES:])]
    join = torch.cat if any(getattr(part, "is_cuda", False) for part in guards) else np.concatenate
    return not guards or bool((join(guards) == RUBBISH).all())


class Inputs:
    """Copies of NumPy arrays as another kind, which share memory as the originals do."""

    def __init__(self, kind):
        self.kind, self.memories = kind, {}

    def place(self, array):
        """The bytes that its owner's copy should hold, that copy, and its offset in both."""
        owner = owner_of(array)
        if id(owner) not in self.memories:
            size = -(-owner.nbytes // 8) * 8 + 2 * GUARD_BYTES
            expected, copy = aligned(size), aligned(size)
            own = owner.reshape(-1, order="A").view(np.uint8)
            expected[GUARD_BYTES : GUARD_BYTES + owner.nbytes] = own
            copy[...] = expected
            self.memories[id(owner)] = expected, self.kind.upload(copy)
        return *self.memories[id(owner)], GUARD_BYTES + array.ctypes.data - owner.ctypes.data

    def put(self, value):
        if not isinstance(value, np.ndarray):
            return value
        copy = self.kind.view(*self.place(value)[1:], value)
        if isinstance(copy, np.ndarray):
            copy.flags.writeable = value.flags.writeable
        return copy

    def allow(self, array, changed):
        expected, _, offset = self.place(array)
        named("numpy").view(expected, offset, array)[...] = changed

    def are_intact(self):
        return all(np.array_equal(own, self.kind.get(copy)) for own, copy in self.memories.values())


def holder(kind, arguments, number):
    """A kind that can hold these layouts on `kind`'s device."""
    arrays = [value for value in arguments if isinstance(value, np.ndarray)]
    is_backwards = any(stride < 0 for array in arrays for stride in array.strides)
    if kind.name == "cuda" and is_backwards:
        return named("cupy")
    is_odd = any(array.ctypes.data % array.itemsize for array in arrays)
    if kind.name == "numpy" and number % 4 == 3 and not (is_backwards or is_odd):
        return named("torch")
    return kind


def check(kind, function, arguments, number=0):
    """Call inside `guarding()`. `number` varies how. Gives whether the call had to fail."""
    kind, refusal = holder(kind, arguments, number), ()
    try:
        expected = getattr(reference, function)(*arguments)
    except (IndexError, ValueError) as error:
        refusal = type(error)
    inputs = Inputs(kind)
    given = [inputs.put(value) for value in arguments]
    allocations.clear()
    try:
        if kind.is_gpu and number % 2 and not refusal and function != "range":
            result = getattr(opsmith, function)(*given)  # as usual, without waiting for checks
        else:
            result = kind.run(function, *given)
    except refusal as error:
        assert function in str(error), "the error does not name the function"  # noqa: PT017
    else:
        assert not refusal, f"the call should have raised {refusal}"
        if function.startswith("inplace_"):
            actual = kind.get(kind.afterwards(given[0], result))
            inputs.allow(arguments[0], actual)
        else:
            assert allocations or kind.name == "interpreter", "the result has no guards"
            actual = tuple(map(kind.get, result)) if function == "top_k" else kind.get(result)
        compare(function, arguments, actual, expected)
    assert are_guards_intact(), "a kernel wrote outside a result or the workspace"
    assert inputs.are_intact(), "a kernel wrote to an input, or beside one"
    return bool(refusal)


def by_index(best, dim):
    """The result of `top_k` in an order that does not depend on the one it came in."""
    order = np.argsort(best[1], dim)
    return tuple(np.take_along_axis(array, order, dim) for array in best)


def compare(function, arguments, actual, expected):
    if function == "top_k":
        if len(arguments) > 3 and not arguments[2]:
            actual, expected = by_index(actual, arguments[3]), by_index(expected, arguments[3])
        for pair in zip(actual, expected, strict=True):
            compare("gather", (), *pair)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    words = f"u{actual.itemsize}"
    is_right = actual.view(words) == expected.view(words)
    if reference.is_float(actual.dtype) and not is_right.all():
        own, wanted = reference.wide(actual), reference.wide(expected)
        if function in FORMULAS:
            exact = getattr(reference, f"exact_{function}")(*arguments)
            is_right = ulps(actual, exact) <= bound(function, actual.dtype)
        # Only an item that is merely moved keeps a NaN's sign and payload.
        if function in ARITHMETIC | EXTREMA or any(is_converted(v, actual) for v in arguments):
            is_right |= np.isnan(own) & np.isnan(wanted)
        # The sign of a zero may differ between x - (a + b) and x - a - b, or 0 + a and a.
        if function in {"inplace_sub", *EXTREMA} or (function == "cumsum" and any(arguments[2:3])):
            is_right |= own == wanted
    if not is_right.all():
        at = tuple(np.argwhere(~is_right)[0].tolist())
        raise AssertionError(
            f"{np.count_nonzero(~is_right)} of {actual.size} items are wrong; "
            f"item {at} is {actual[at]!r}, not {expected[at]!r}"
        )


def is_converted(value, result):
    if isinstance(value, np.ndarray):
        return reference.is_float(value.dtype) and value.dtype != result.dtype
    return isinstance(value, float | np.generic)


def spelled(function, arguments):
    """A call in a line or two, for a person who has to find out why it fails."""

    def spell(value):
        if not isinstance(value, np.ndarray):
            return repr(value)
        strides = tuple(stride // value.itemsize for stride in value.strides)
        offset = value.ctypes.data - owner_of(value).ctypes.data
        items = f" {reference.wide(value).tolist()}" if 0 < value.size <= 24 else ""
        return f"<{value.dtype}{list(value.shape)} by {strides} from byte {offset}{items}>"

    return f"{function}({', '.join(map(spell, arguments))})"
