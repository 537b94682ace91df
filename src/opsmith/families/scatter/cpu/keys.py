"""Integers that are ordered as floats are, with NaN beyond them all."""

from opsmith.core.dtypes import limits
from opsmith.core.lang import Block, where
from opsmith.core.view import Constant, View
from opsmith.families.scatter import Scatter
from opsmith.families.shared.combiners import MAXIMUM


def ordered(bits: Block) -> Block:
    """A float's bits as an integer that is ordered as the float is, and back."""
    sign = 8 * bits.dtype.itemsize - 1
    return bits ^ (bits >> sign & (1 << sign) - 1)


def to_key(x: Block, nan: Block) -> Block:
    return where(x != x, nan, ordered(x.view(nan.dtype)))


def from_key(key: Block, unreached: Block, empty: Block) -> Block:
    return where(key == unreached, empty, ordered(key).view(empty.dtype))


def nan_key(scatter: Scatter, keys: View) -> Constant:
    """The key that beats all others."""
    return Constant.of(limits(keys.dtype)[scatter.combiner is MAXIMUM], keys.dtype)
