"""Arguments that several of the GPU's scatter kernels take."""

import math
from typing import Any

from opsmith.core.view import Constant, View
from opsmith.families.scatter import Scatter
from opsmith.families.shared.launch import Fixed, Multiple
from opsmith.families.shared.sizes import cdiv, divisor, power_of_two, stride, vector_items
from opsmith.families.shared.target import Target

THREADS = 128
BATCH = 8  # rows that a thread has in flight
CACHED_BYTES = 1 << 24  # of an operand that is read all over


def writing(scatter: Scatter) -> dict[str, Any]:
    base = scatter.base and scatter.rows(scatter.base)
    return {"out": scatter.rows(scatter.out), "base": base, "MERGE": scatter.merge}


def empty_result(scatter: Scatter, target: Target) -> Constant | None:
    """For a kernel that also writes the places without updates; None if they stay as they are."""
    if scatter.is_in_place:
        return None
    assert scatter.combiner is not None
    dtype = scatter.neutral(target).dtype
    return Constant.of(scatter.combiner.empty(scatter.out.dtype), dtype)


def suits_prefill(scatter: Scatter, target: Target) -> bool:
    """Not if the result is large and most places get updates: they would be written twice."""
    is_large = scatter.out.buffer.nbytes > target.cores << 17
    return scatter.is_in_place or scatter.at.places > 4 * scatter.at.count or not is_large


def is_transposed(scatter: Scatter, view: View) -> bool:
    """Whether neighbouring rows share cache lines, and only a strip of the rows stays cached."""
    *_, steps = scatter.rows(view)
    is_far = isinstance(steps[0], int) and abs(steps[0]) >= view.size // scatter.inner
    return is_far and view.buffer.span > CACHED_BYTES


def items_of(scatter: Scatter) -> dict[str, Any]:
    """For a kernel that takes the updates item by item."""
    inner = divisor(scatter.inner) if scatter.inner > 1 else None
    return {"items": scatter.updates.size, "inner": inner}


def per_thread(scatter: Scatter) -> int:
    """How many items of a row one load brings."""
    return math.gcd(scatter.inner, vector_items(scatter.out))


def per_move(scatter: Scatter) -> int:
    """`per_thread` if the rows of both the output and the updates are whole vectors, else 1."""
    for view, row, sizes, steps in map(scatter.rows, (scatter.out, scatter.updates)):
        if not (view.aligned and isinstance(row, Multiple) and not sizes and steps == (Fixed(1),)):
            return 1
    return per_thread(scatter)


def columns_of(scatter: Scatter, most: int) -> dict[str, Any]:
    inner = stride(scatter.inner, per_thread(scatter))
    return {"inner": inner, "COLUMNS": min(most, power_of_two(scatter.inner))}


def row_tiles(
    scatter: Scatter, rows: int, vectors: int, most: int = 2048
) -> tuple[int, dict[str, Any]]:
    """The grid and the tile of a kernel that copies `rows` rows, `vectors` to a thread."""
    items = vectors * THREADS * vector_items(scatter.out)
    columns = columns_of(scatter, items)
    each = min(most, items // columns["COLUMNS"])
    return cdiv(rows, each) * cdiv(scatter.inner, columns["COLUMNS"]), {"ROWS": each, **columns}
