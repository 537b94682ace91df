"""The thirteen supported dtypes, and how a number becomes a value of one."""

import math
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]
Number: TypeAlias = bool | int | float

BOOL: DType = np.dtype("bool")
UINT8: DType = np.dtype("uint8")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
FLOAT16: DType = np.dtype("float16")
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

INTEGERS: tuple[DType, ...] = tuple(np.dtype(f"{k}{size}") for k in "iu" for size in (1, 2, 4, 8))
HALVES = (FLOAT16, BFLOAT16)
FLOATS = (*HALVES, FLOAT32, FLOAT64)
NUMBERS = INTEGERS + FLOATS
ALL = (BOOL, *NUMBERS)
BY_NAME = {dtype.name: dtype for dtype in ALL}
CANONICAL = {dtype: dtype for dtype in ALL}  # NumPy takes microseconds to name a dtype

# Counts and offsets below this are held in 32 bits, and so is a grid that rounds them up: none
# overshoots by more than a 64th plus a few million items.
NARROW_LIMIT = 2**31 - 2**27


def as_dtype(value: Any, argument: str = "dtype") -> DType:
    """The dtype that a name, a NumPy dtype or a PyTorch dtype stands for."""
    if isinstance(value, np.dtype) and value in CANONICAL:
        return CANONICAL[value]
    name = str(value).removeprefix("torch.")
    if name not in BY_NAME:
        try:
            name = np.dtype(value).name
        except TypeError:
            name = repr(value)
    if name not in BY_NAME:
        raise TypeError(f"{argument} is {name}; it must be {describe(ALL)}")
    return BY_NAME[name]


def describe(dtypes: tuple[DType, ...]) -> str:
    """A set of dtypes as an error message words it."""
    *others, last = (dtype.name for dtype in dtypes)
    return f"{', '.join(others)} or {last}" if others else last


def unsigned(size: int) -> DType:
    return np.dtype(f"u{size}")


def signed(size: int) -> DType:
    return np.dtype(f"i{size}")


def computed_in(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` runs in."""
    return FLOAT32 if dtype in HALVES else dtype


def widest(dtype: DType) -> DType:
    """Of int64, uint64, float32 and float64, the first that holds every value of `dtype`."""
    return computed_in(dtype) if dtype in FLOATS or dtype.itemsize == 8 else INT64


def counter_for(count: int) -> DType:
    """The narrower integer dtype that can count to `count`."""
    return INT32 if count < NARROW_LIMIT else INT64


def limits(dtype: DType) -> tuple[Number, Number]:
    """The lowest and the highest finite value."""
    if dtype in FLOATS:
        highest = float(ml_dtypes.finfo(dtype).max)
        return -highest, highest
    if dtype == BOOL:
        return False, True
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def default_for(numbers: list[Number]) -> DType:
    """The dtype of Python numbers that have no tensor to take one from."""
    if any(isinstance(number, float) for number in numbers):
        return FLOAT32
    return BOOL if numbers and all(isinstance(number, bool) for number in numbers) else INT64


def misfit(dtype: DType) -> str:
    low, high = limits(dtype)
    return f"which does not fit {dtype.name}, whose limits are {low!r} and {high!r}"


def out_of_range(argument: str, value: Number, dtype: DType) -> ValueError:
    return ValueError(f"{argument} holds {value!r}, {misfit(dtype)}")


def convert(value: Number, dtype: DType, argument: str) -> Number:
    """`value` for storing as `dtype`: fractions truncate, nonzero is True, overflow is refused."""
    if dtype == BOOL:
        return bool(value)
    if isinstance(value, float) and not math.isfinite(value):
        if dtype in FLOATS:
            return value
        raise out_of_range(argument, value, dtype)
    low, high = limits(dtype)
    converted = value if dtype in FLOATS else int(value)
    if not low <= converted <= high:
        raise out_of_range(argument, value, dtype)
    return float(converted) if dtype in FLOATS else converted


def to_bits(value: Number, dtype: DType) -> int:
    """The bit pattern of `value` rounded to `dtype`, as an unsigned integer."""
    if dtype in INTEGERS:
        return int(value) % (1 << 8 * dtype.itemsize)
    with np.errstate(over="ignore"):
        return int(np.array(value, dtype).view(unsigned(dtype.itemsize)))
