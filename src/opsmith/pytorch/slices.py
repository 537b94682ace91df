"""The attributes of strided slices in other forms. Unlike in planning, lengths may be symbols."""

from collections.abc import Sequence
from typing import Any

MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def plain_slice(shape: Sequence[int], arguments: dict[str, Any]) -> dict[str, Any]:
    """The attributes of the `strided_slice` that equals a call of it or of `strided_slice_v2`."""
    begin, end, strides = arguments["begin"], arguments["end"], arguments["strides"]
    entries = list(zip(begin, end, strides or [1] * len(begin), strict=True))
    if (axes := arguments.get("axes")) is not None:
        named = {axis % len(shape): entry for axis, entry in zip(axes, entries, strict=True)}
        entries = [named.get(axis, (0, sum(shape), 1)) for axis in range(len(shape))]
    begin, end, strides = ([entry[part] for entry in entries] for part in range(3))
    return {"begin": begin, "end": end, "strides": strides} | {m: arguments[m] for m in MASKS}


def subscript(shape: Sequence[int], arguments: dict[str, Any]) -> list[Any]:
    """A valid strided slice as a Python subscript, with an entry for every axis."""
    plain = plain_slice(shape, arguments)
    key: list[Any] = []
    for i, (begin, end, step) in enumerate(zip(*list(plain.values())[:3], strict=True)):
        no_begin, no_end, is_ellipsis, is_new, is_shrunk = (plain[m] >> i & 1 for m in MASKS)
        span = slice(None if no_begin else begin, None if no_end else end, step)
        key.append(... if is_ellipsis else None if is_new else begin if is_shrunk else span)
    place = next((i for i, entry in enumerate(key) if entry is ...), len(key))
    spare = len(shape) - sum(entry is not None and entry is not ... for entry in key)
    return [*key[:place], *[slice(None, None, 1)] * spare, *key[place + 1 :]]
