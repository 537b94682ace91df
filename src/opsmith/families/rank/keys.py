"""Keys that order every dtype.

Kernels read items as signed integers and turn them into keys, so that one integer comparison
orders them, and only an item's width and whether it is a float decide which binary runs.
"""

from typing import Any

from opsmith.core.dtypes import FLOATS, DType, limits, signed, to_bits
from opsmith.core.lang import Block, where
from opsmith.core.view import Constant, View


def float_key(bits: Block, highest: Block, infinity: Block, flip: Block) -> Block:
    """Both zeros get the key 0, and every NaN the highest."""
    magnitude = bits & highest
    return where(magnitude > infinity, highest, where(bits < 0, -magnitude, magnitude)) ^ flip


def integer_key(bits: Block, highest: Block, infinity: Block, flip: Block) -> Block:
    return bits ^ flip


def ordering(dtype: DType, largest: bool, flip: int = 0) -> dict[str, Any]:
    """The arguments that give each item a key, the best item the highest, then XOR `flip`."""
    lowest, highest = map(int, limits(signed(dtype.itemsize)))
    flip ^= (lowest if dtype.kind == "u" else 0) ^ (0 if largest else -1)
    infinity = to_bits(float("inf"), dtype) if dtype in FLOATS else 0
    key = signed(max(4, dtype.itemsize))
    return {
        "KEY": float_key if dtype in FLOATS else integer_key,
        "key_constants": tuple(Constant.of(value, key) for value in (highest, infinity, flip)),
    }


def ascending(dtype: DType, largest: bool) -> dict[str, Any]:
    """The same for keys whose low bits, read as unsigned, are lowest for the best item."""
    return ordering(dtype, largest, flip=int(limits(signed(dtype.itemsize))[1]))


def as_signed(view: View) -> View:
    return view.reinterpret(signed(view.dtype.itemsize))
