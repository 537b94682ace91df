"""A stable radix sort of each row's keys, for scatters and for top-k with a large k."""

from collections.abc import Generator
from typing import Any

from opsmith.core.dtypes import counter_for
from opsmith.core.view import Constant, View
from opsmith.families.combiners import SUM
from opsmith.families.launch import Launch, Target, cdiv, launch, multiple
from opsmith.families.map import fill
from opsmith.families.scan import Scan

CPU_DIGIT_BITS = 14  # a task's counters stay in its first two cache levels
GPU_DIGIT_BITS = 8
GPU_WARPS = 8
GPU_ITEMS = (4, 16)
REGISTERS = 64


def sort(keys: View, bits: int, target: Target) -> Generator[Launch, None, tuple[View, View]]:
    """Sort the rows of dense `keys` by their low `bits`, overwriting them.

    Gives the sorted keys, and for each the position in its row that it came from.
    """
    rows, n = keys.shape
    sizes: dict[str, Any]
    if target.is_gpu:
        items = GPU_ITEMS[keys.size >= target.cores << 12]
        parts, widest = cdiv(n, 32 * GPU_WARPS * items), GPU_DIGIT_BITS
        grid, sizes = rows * parts, {"THREADS": 32 * GPU_WARPS, "ITEMS": items}
    else:
        parts, part_length = target.share(n, 64 // rows)
        widest = max(4, min(CPU_DIGIT_BITS, (part_length // 4).bit_length()))
        grid, chunk = target.share(rows * parts, 64 * part_length)
        sizes = {"part_length": part_length, "total": rows * parts, "chunk": chunk}
        sizes["MOST_BINS"] = 1 << CPU_DIGIT_BITS
    width = cdiv(bits, cdiv(bits, widest))
    if target.is_gpu:
        sizes["BITS"] = max(6, width)

    counter = counter_for(n)
    counts, totals = (View.new([rows, 1 << width, parts], counter) for _ in range(2))
    spare_keys = View.new(keys.shape, keys.dtype)
    positions, spare_positions = View.new(keys.shape, counter), View.new(keys.shape, counter)
    original, disorder = keys, None
    if target.is_gpu and rows == 1 and n >= target.cores << 12:
        # Ids often come sorted, as a graph's edges or a ragged batch's do.
        disorder = View.new([1], counter)
        yield from fill(disorder, Constant(0, counter)).tile(target)
    needs_totals = parts > 1 or not target.is_gpu
    for shift in range(0, bits, width):
        mask = (1 << min(width, bits - shift)) - 1
        digit = {"keys": keys, "n": multiple(n, 4), "parts": parts, "shift": shift, "mask": mask, **sizes}
        placing = {}
        if target.is_gpu:
            digit["disorder"] = disorder
            placing["original"] = original if disorder and shift + width >= bits else None
        if needs_totals:
            yield launch("sort.count", grid, GPU_WARPS, counts=counts, bins=1 << width, **digit)
            yield from Scan(SUM, totals, counts, 2).tile(target)
        yield launch(
            "sort.place",
            grid,
            GPU_WARPS,
            REGISTERS if keys.dtype.itemsize < 8 else None,
            totals=totals if needs_totals else None,
            bins=1 << width,
            positions=positions if shift else spare_positions,  # the first pass reads none
            out_keys=spare_keys,
            out_positions=spare_positions,
            **digit,
            **placing,
        )
        keys, spare_keys = spare_keys, keys
        positions, spare_positions = spare_positions, positions
    return keys, positions
