"""Launches that compile in no size, stride or alignment."""

from collections.abc import Generator
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from opsmith.core.dtypes import INT64
from opsmith.core.nested import map_leaves
from opsmith.core.spec import Shape
from opsmith.core.view import View, merge_axes
from opsmith.families.shared.launch import Fixed, Launch, launch
from opsmith.families.shared.sizes import cdiv

BLOCK = 512
MOST_PROGRAMS = 65535  # Ascend's limit; a program takes every so many blocks
WORDS_PER_LAUNCH = 8


def loosened(step: Launch, **constants: Any) -> Launch:
    """A CPU launch with all its strides left to run time, and with these constants."""

    def loose(value: Any) -> Any:
        return value.value if isinstance(value, Fixed) and type(value.value) is int else value

    arguments = {
        name: value if name.isupper() else map_leaves(loose, value)
        for name, value in step.arguments.items()
    }
    arguments |= {name: Fixed(value) for name, value in constants.items()}
    return replace(step, arguments=MappingProxyType(arguments))


def portable(kernel: str, total: int, block: int = BLOCK, **arguments: Any) -> Launch:
    """A launch of a general Triton kernel, with a lane for each of `total`."""
    arguments = {
        name: value.unaligned() if isinstance(value, View) else value
        for name, value in arguments.items()
    }
    grid = min(cdiv(total, block), MOST_PROGRAMS)
    return replace(launch(kernel, grid, total=total, BLOCK=block, **arguments), integer=INT64)


def layouts(shape: Shape, strides: list[Shape]) -> Generator[Launch, None, View]:
    """Write into the workspace what a Triton kernel needs to walk each operand, at any rank.

    For each: the number of inner axes, the outermost stride, then the inner lengths and strides.
    """
    words = []
    for steps in strides:
        sizes, (merged,) = merge_axes(shape, [steps])
        words += [len(sizes) - 1, merged[0]]
        words += [word for axis in zip(sizes[:0:-1], merged[:0:-1], strict=True) for word in axis]
    words += [0] * (-len(words) % WORDS_PER_LAUNCH)
    table = View.new([len(words)], INT64)
    for start in range(0, len(words), WORDS_PER_LAUNCH):
        own = dict(zip("abcdefgh", words[start:], strict=False))
        part = table.narrow(0, start, WORDS_PER_LAUNCH).unaligned()
        yield replace(launch("general.write_words", 1, warps=1, out=part, **own), integer=INT64)
    return table
