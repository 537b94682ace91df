"""The indices of gathers and scatters, and their checking."""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opsmith.core.dtypes import counter_for
from opsmith.core.spec import Shape, dense_strides
from opsmith.core.view import View
from opsmith.families.map import grouped
from opsmith.families.shared.launch import Fixed, Guard, Launch, Launches, launch
from opsmith.families.shared.sizes import cdiv, stride, unit
from opsmith.families.shared.target import Target

BLOCK = 512


@dataclass(frozen=True)
class Coordinates:
    """A tensor of points. Its last axis holds one coordinate for each of `bounds`."""

    view: View
    bounds: Shape
    wrap: bool = True  # a negative coordinate counts from the end; otherwise its point is dropped

    @staticmethod
    def along(indices: View, bound: int, wrap: bool = True) -> Coordinates:
        return Coordinates(indices.splice(indices.ndim, indices.ndim, [1]), (bound,), wrap)

    def repeated(self, axis: int, sizes: Sequence[int]) -> Coordinates:
        return replace(self, view=self.view.splice(axis, axis, sizes))

    def without_repeats(self) -> Coordinates:
        """Each point once, still with all its coordinates."""
        shape = (*self.view.without_repeats().shape[:-1], len(self.bounds))
        return replace(self, view=self.view.restride(shape, self.view.strides))

    @property
    def shape(self) -> Shape:
        return self.view.shape[:-1]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def places(self) -> int:
        """How many different points there can be."""
        return math.prod(self.bounds)

    @property
    def keys(self) -> int:
        """How many different numbers `locate` can give."""
        return self.places if self.wrap else self.places + 1

    @property
    def key_bits(self) -> int:
        return max(1, (self.keys - 1).bit_length())

    def arguments(self, strides: Shape, width: int = 1) -> dict[str, Any]:
        """What a kernel needs to turn a point into an offset along axes of these `strides`."""
        name, is_unsigned = self.view.name, self.view.dtype.kind == "u"

        def error(index: int, bound: int) -> Exception:
            found = index % 2**64 if is_unsigned else index
            allowed = f"lie in [{-bound}, {bound})" if self.wrap else f"be less than {bound}"
            return IndexError(
                f"{name} holds {found}, out of range for length {bound}; it must {allowed}"
            )

        between = self.view.strides[-1]
        axes = zip(self.bounds, strides, strict=True)
        return {
            "index": self.view,
            "axes": tuple(
                (k * between if k else Fixed(0), bound, stride(step, width))
                for k, (bound, step) in enumerate(axes)
            ),
            "fault": Guard(name, "which is out of range for the length", error),
        }

    def listed(self, target: Target) -> Generator[Launch, None, dict[str, Any]]:
        """The arguments of a kernel that reads the points in order and numbers their places.

        It reads them singly, so that a batch with another number of them needs no other binary.
        """
        view = yield from grouped(self.view, target, self.view.ndim - 1)
        arguments = replace(self, view=view.unaligned()).arguments(dense_strides(self.bounds))
        return {**arguments, "index_step": unit(view.strides[0]), "WRAP": self.wrap}

    def locate(self, target: Target) -> Generator[Launch, None, View]:
        """Check every point and give the number of its place, or `places` if it is dropped."""
        keys = View.new([self.count], counter_for(self.places))
        points = yield from self.listed(target)
        yield self.locating(target, keys=keys.unaligned(), **points)
        return keys

    def locating(self, target: Target, **arguments: Any) -> Launch:
        grid, chunk = target.share(self.count, 32)
        sizes: dict[str, Any] = {"chunk": chunk}
        if target.is_gpu:
            grid, sizes = cdiv(self.count, BLOCK), {"BLOCK": BLOCK}
        return launch(
            "coordinates.locate", grid, count=self.count, places=self.places, **sizes, **arguments
        )

    def check(self, target: Target, only_checked: bool = False) -> Launches:
        """Only check the points.

        `only_checked` is for a kernel that checks as it writes, as an error must change no input.
        """
        if self.view.buffer.nbytes:
            compact = self.without_repeats()
            points = yield from compact.listed(target)
            yield compact.locating(target, keys=None, only_checked=only_checked, **points)
