"""Calls whose plans show which binaries an operator needs. They are planned, never run."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from opsmith.core import dtypes
from opsmith.core.dtypes import BOOL, INT64, DType
from opsmith.core.spec import TensorSpec
from opsmith.families.shared.sizes import cdiv
from opsmith.ops.declaration import Declaration, Role
from opsmith.ops.formulas import Elementwise

# For general variants: one short row, and many long ones.
GENERAL_SHAPES = ((1, 3), (2048, 64))
# For tuned ones: a small call, one that fits the caches, long rows, and one that does not.
COMMON_SHAPES = ((32, 128), (1024, 1024), (64, 2**17), (2**13, 2**12))
# GPU binaries differ by the power of two that a length rounds up to, and by whether it is odd.
POWERS = [2**n for n in range(16)]
WIDTHS = (3, *POWERS[3:], 2**16 + 1)
COMMON_DTYPES = (dtypes.FLOAT32, dtypes.FLOAT16, dtypes.BFLOAT16)
NUMPY_DTYPES = (dtypes.FLOAT64, INT64)  # common too, on the CPU


@dataclass(frozen=True)
class Sample:
    """Tensors of one dtype signature, with about `rows` by `columns` items."""

    dtype: DType
    index: DType
    rows: int = 1
    columns: int = 3
    fills: tuple[DType, ...] = ()  # of values that are converted

    def data(self, *shape: int) -> TensorSpec:
        return TensorSpec(shape or self.shape, self.dtype)

    def ids(self, *shape: int) -> TensorSpec:
        return TensorSpec(shape or self.shape, self.index)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def of_each_width(self) -> list["Sample"]:
        """This sample and, if it is the largest kind, as many items in rows of each class."""
        widths = WIDTHS if (self.rows, self.columns) == COMMON_SHAPES[-1] else []
        return [self, *(replace(self, rows=self.size // n, columns=n) for n in widths)]

    @property
    def others(self) -> list[TensorSpec]:
        return [TensorSpec((), dtype) for dtype in self.fills]

    @property
    def embeddings(self) -> tuple[int, int]:
        """As many items, in the short rows that scatters and gathers mostly move."""
        return (self.size // 64, 64) if self.columns > 256 else self.shape


Calls = list[tuple[Any, ...]]


def segments(s: Sample) -> Calls:
    count = s.embeddings[0]
    rows = [(s.data(*s.embeddings), s.ids(count), cdiv(count, each)) for each in (2, 20)]
    return [*rows, (s.data(s.size), s.ids(s.size), 256)]


def in_place(s: Sample) -> Calls:
    places, width = s.embeddings
    return [(s.data(places, width), s.ids(cdiv(places, 4)), s.data(cdiv(places, 4), width))]


def points(s: Sample) -> Calls:
    count, width = s.embeddings
    tables = {1: s.data(count, width), 2: s.data(2, cdiv(count, 2), width)}
    return [(table, s.ids(count, k), s.data(count, width)) for k, table in tables.items()]


def scans(s: Sample) -> Calls:
    flagged = [(s.data(), 1, *flags) for flags in ((True, False), (False, True))]
    return [(s.data(), 1), (s.data(), 0), (s.data(s.size), 0), *flagged]


def slices(s: Sample) -> list[tuple[tuple[int, ...], ...]]:
    half = (s.rows, cdiv(s.columns, 2))
    return [
        ((0, 0), half, (1, 1)),
        ((0, 0), s.shape, (1, 2)),
        ((0, 1), s.shape, (1, 1)),
        ((0, 1), s.shape, (1, 2)),
    ]


def ranges(s: Sample) -> Calls:
    limit = min(s.size, int(dtypes.limits(s.dtype)[1]))
    # Fractions are computed in float64, and an integer result is then a conversion.
    starts = (0, 0.5) if dtypes.FLOAT64 in s.fills else (0,)
    return [(start, limit, 1, s.dtype) for start in starts]


def masked_fill(s: Sample) -> Calls:
    calls = [(s.data(), s.ids(), value) for value in (0, *s.others)]
    return [*calls, (s.data(4, *s.shape), s.ids(), 0), (s.data(), s.ids(s.columns), 0)]


# The arguments of each call, in the order of the signature.
PROBES: dict[str, Callable[[Sample], Calls]] = {
    "masked_fill": masked_fill,
    "select": lambda s: [(s.ids(), s.data(), other) for other in (s.data(), 0)],
    "one_hot": lambda s: [
        (s.ids(s.rows), s.columns, value, value, -1, s.dtype) for value in (1, *s.others)
    ],
    "range": ranges,
    "tile": lambda s: [(s.data(), (2, 2))],
    "reverse": lambda s: [(s.data(), 0), (s.data(), 1)],
    "slice": lambda s: [
        (s.data(), (0, 0), slices(s)[0][1]),
        *((s.data(), (0, 1), (-1, n)) for n in (-1, s.columns // 2)),
    ],
    "strided_slice": lambda s: [(s.data(), *bounds) for bounds in slices(s)],
    "strided_slice_v2": lambda s: [(s.data(), a, b, None, steps) for a, b, steps in slices(s)],
    "strided_slice_grad": lambda s: [
        (s.data(s.rows, (s.columns + 1) // 2), s.shape, *bounds) for bounds in slices(s)[:2]
    ],
    "gather": lambda s: [(s.data(), s.ids(s.rows), 0), (s.data(), s.ids(s.columns), 1)],
    "gather_nd": lambda s: [
        (s.data(*shape), s.ids(s.rows, count))
        for shape, count in ((s.shape, 1), (s.shape, 2), ((4, *s.shape), 2))
    ],
    "gather_d": lambda s: [
        (s.data(), 1, s.ids()),
        (s.data(), 0, TensorSpec(s.shape, s.index, strides=(1, 0))),
    ],
    "scatter_nd": lambda s: [(at, rows, x.shape) for x, at, rows in points(s)],
    "scatter_nd_add": points,
    "scatter_nd_update": points,
    **dict.fromkeys(("inplace_add", "inplace_sub", "inplace_update"), in_place),
    **{f"unsorted_segment_{name}": segments for name in ("sum", "prod", "max", "min")},
    "cumsum": scans,
    "cumprod": scans,
    "scan_as": lambda s: [
        (TensorSpec(s.shape, dtype), axis, s.dtype, multiplies)
        for dtype, axis, multiplies in itertools.product(s.fills, (0, 1), (False, True))
        if s.dtype != BOOL
    ],
    "top_k": lambda s: [
        (x, k) for x in (s.data(), s.data(1, s.columns)) for k in POWERS[:12] if k < s.columns
    ],
    "in_top_k": lambda s: [(s.data(), s.ids(s.rows), 5)],
}


def calls(declaration: Declaration[Any], samples: list[Sample]) -> Iterator[dict[str, Any]]:
    defaults = {name: own.default for name, own in declaration.signature.parameters.items()}
    # In a formula, only a flag or whether an attribute is None can change the code.
    values: dict[type, list[Any]] = {bool: [False, True], type(None): [1, None]}
    for sample in samples:
        if isinstance(declaration, Elementwise):
            choices = [
                [sample.data()] if name in declaration.operands else values.get(type(default), [1])
                for name, default in defaults.items()
            ]
            found = list(itertools.product(*choices))
        else:
            found = [
                call for own in sample.of_each_width() for call in PROBES[declaration.name](own)
            ]
        yield from (defaults | dict(zip(defaults, call, strict=False)) for call in found)


def data_dtypes(declaration: Declaration[Any]) -> tuple[DType, ...]:
    return declaration.operands[next(iter(declaration.data or declaration.operands))].dtypes


def index_dtypes(declaration: Declaration[Any]) -> tuple[DType, ...]:
    """Those of the indices or the mask, the usual one first."""
    indices = [declaration.operands[name].dtypes for name in declaration.having(Role.INDEX)]
    return tuple(sorted(indices[0], key=lambda dtype: dtype != INT64)) if indices else (INT64,)
