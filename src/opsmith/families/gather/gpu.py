"""Tiling of gathers for the GPU."""

import math

from opsmith.core.spec import Shape
from opsmith.families.gather import Gather
from opsmith.families.map.gpu import wrap_divisors, wrapping
from opsmith.families.shared.launch import Launch, launch
from opsmith.families.shared.sizes import cdiv, eviction, multiple, power_of_two, vector_items
from opsmith.families.shared.target import Target

# A row up to this size fits in a GPU program's shared memory, with room for other programs.
STAGED_BYTES = 1 << 15


def tile(problem: Gather, shape: Shape, strides: list[Shape], target: Target) -> Launch:
    out, source, at = problem.out.bits(), problem.source.bits(), problem.at
    _, source_strides, index_strides = strides
    length, columns, vector = at.bounds[0], shape[-1], vector_items(out)
    if (
        problem.strides == (1,)
        and len(shape) == 2
        and (source_strides[1], index_strides[1]) == (0, 1)
        and 512 <= length <= min(4 * columns, STAGED_BYTES // out.dtype.itemsize)
        and shape[0] >= 2 * target.cores
    ):
        size = power_of_two(length)
        return launch(
            "gather.staged",
            shape[0],
            warps=8 if size > 2048 else 4,
            out=out,
            source=source,
            source_row=multiple(source_strides[0], vector),
            index_row=multiple(index_strides[0], vector),
            length=multiple(length, vector),
            columns=multiple(columns, vector),
            LENGTH=size,
            COLUMNS=min(size, 2048),
            **at.arguments(problem.strides),
        )

    width = math.gcd(columns, vector) if index_strides[-1] == 0 else 1
    # Programs start at about one per nanosecond, so each needs enough to do.
    groups = 256 if index_strides[-1] else 512
    if index_strides[-1] and at.view.buffer.nbytes < out.size and out.size > target.cores << 13:
        groups = 1024  # the same few points serve many lines, so nothing waits for them
    return launch(
        "gather.direct",
        cdiv(out.size // width, groups),
        # Single items go to neighbouring lanes, not four to a thread, so that reads coalesce too.
        out=out if width > 1 else out.unaligned(),
        source=source,
        source_strides=wrapping(shape, source_strides, width),
        index_strides=wrapping(shape, index_strides, 1),
        divisors=wrap_divisors(shape, width),
        total=out.size // width,
        GROUPS=groups,
        WIDTH=width,
        EVICT=eviction(out),
        EVICT_INDEX=eviction(at.view),
        **at.arguments(problem.strides, width),
    )
