"""An operator's results without their data, for meta tensors and tracing.

The declaration checks the call and gives dtypes and layouts, as it does for a plan. It needs plain
integers, so for symbolic lengths it sees their example values, and a rule here gives the shape.
"""

import math
from collections.abc import Container, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from opsmith.core.spec import TensorSpec, dense_strides
from opsmith.core.view import View
from opsmith.ops.declaration import Declaration
from opsmith.pytorch.internals import example_value
from opsmith.pytorch.rules import IN_PLACE, SEGMENTS, STRIDED, Rules, spliced, subscript, tiling
from opsmith.runtime.arrays.tensor import SYMBOLS
from opsmith.runtime.plan import symbolic

LONG = 1 << 16  # the first guess at a length that depends on data


def empty_results(declaration: Declaration[Any], arguments: dict[str, Any]) -> Any:
    device, views = device_of(declaration, arguments), lowered(declaration, arguments)
    if declaration.mutated:
        return None
    shape = shape_of(declaration, arguments, views)
    results = []
    for view in views:
        is_row_major = view.strides == dense_strides(view.shape)
        order = range(view.ndim) if is_row_major else view.memory_order
        dtype = getattr(torch, view.dtype.name)
        results.append(torch.empty_permuted(shape, list(order), dtype=dtype, device=device))
    return tuple(results) if results[1:] else results[0]


def device_of(declaration: Declaration[Any], arguments: dict[str, Any]) -> Any:
    """That of the operands. As in a real call, only a single number may stay on the CPU."""
    devices = {
        name: x.device
        for name in (*declaration.data, *declaration.operands)
        if isinstance(x := arguments[name], Tensor)
        and (x.ndim or x.device.type != "cpu" or not declaration.operands[name].takes_number)
    }
    lead = next(iter(devices), "")
    for name, device in devices.items():
        if device != devices[lead]:
            raise ValueError(f"{name} is on {device}; it must be on {devices[lead]}, like {lead}")
    return devices.get(lead) or arguments.get("device") or "cpu"


def shape_of(
    declaration: Declaration[Any], arguments: dict[str, Any], views: Sequence[View]
) -> Any:
    if not any(isinstance(number, SYMBOLS) for number in numbers_in(arguments)):
        return views[0].shape
    if rule := SHAPES.get(declaration):
        return rule(**arguments)
    return torch.broadcast_shapes(*(x.shape for x in arguments.values() if isinstance(x, Tensor)))


def numbers_in(arguments: dict[str, Any]) -> Iterator[Any]:
    for value in arguments.values():
        if isinstance(value, Tensor):
            yield from (*value.shape, *value.stride())
        else:
            yield from value if isinstance(value, list | tuple) else [value]


def lowered(
    declaration: Declaration[Any], arguments: dict[str, Any], batched: Container[str] = ()
) -> tuple[View, ...]:
    """Check a call, in which `batched` operands have a first axis to ignore, and give its results.

    A length that depends on data is guessed to be long, or else equal to another. The kernel
    checks the truth later.
    """
    known = {n for n in example(tuple(numbers_in(arguments)), 0) if type(n) is int and n >= 0}
    errors = []
    for guess in (LONG, *sorted(known, reverse=True)):
        described = {
            name: example(value, guess, name in batched) for name, value in arguments.items()
        }
        given = symbolic(declaration, described)
        try:
            return declaration.lower(**given).results
        except (IndexError, ValueError) as error:
            errors.append(error)
    raise errors[0]


def example(value: Any, guess: int, first_axis: int = 0) -> Any:
    if isinstance(value, Tensor):
        shape, strides = example(value.shape, guess), example(value.stride(), guess)
        return TensorSpec(shape[first_axis:], value.dtype, strides=strides[first_axis:])
    if isinstance(value, list | tuple):
        return tuple(example(item, guess) for item in value)
    return example_value(value, guess) if isinstance(value, SYMBOLS) else value


def range_(start: Any, limit: Any, delta: Any, **_: Any) -> Any:
    if any(isinstance(bound, float | torch.SymFloat) for bound in (start, limit, delta)):
        return [torch.sym_max(0, math.ceil((torch.sym_float(limit) - start) / delta))]
    return [torch.sym_max(0, -((start - limit) // delta))]


def slice_(x: Tensor, offsets: list[int], size: list[int]) -> Any:
    axes = zip(x.shape, offsets, size, strict=True)
    return [n - start if example(count, LONG) == -1 else count for n, start, count in axes]


def strided_slice(x: Tensor, **arguments: Any) -> Any:
    def forwards(entry: Any) -> Any:
        """PyTorch has no negative steps, but a slice's mirror image is just as long."""
        if not isinstance(entry, slice) or entry.step > 0:
            return entry
        start, stop = (None if i is None else -1 - i for i in (entry.start, entry.stop))
        return slice(start, stop, -entry.step)

    return x[tuple(map(forwards, subscript(x.shape, arguments)))].shape


# An operator without a rule has the shape to which its operands broadcast.
BY_NAME = {
    "one_hot": lambda indices, depth, axis, **_: spliced(
        indices.unsqueeze(axis).shape, axis, depth
    ),
    "range": range_,
    "tile": lambda x, multiples: [count * length for count, length in tiling(x.shape, multiples)],
    "slice": slice_,
    STRIDED: strided_slice,
    "gather": lambda x, indices, axis, batch_dims: spliced(
        x.shape, axis, *indices.shape[batch_dims:]
    ),
    "gather_nd": lambda x, indices: (*indices.shape[:-1], *x.shape[int(indices.shape[-1]) :]),
    "gather_d": lambda index, **_: index.shape,
    ("scatter_nd", "strided_slice_grad", "gather_d_grad"): lambda shape, **_: shape,
    ("scatter_nd_add", *IN_PLACE): lambda x, **_: x.shape,
    SEGMENTS: lambda x, segment_ids, num_segments: (num_segments, *x.shape[segment_ids.ndim :]),
    "top_k": lambda x, k, dim, **_: spliced(x.shape, dim, k),
    "in_top_k": lambda targets, **_: targets.shape,
}
SHAPES = Rules(BY_NAME)
