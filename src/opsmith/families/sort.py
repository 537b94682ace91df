"""A stable radix sort of each row's keys, for scatters and for top-k with a large k."""

from collections.abc import Generator

from opsmith.core.dtypes import counter_for
from opsmith.core.view import View
from opsmith.families.combiners import SUM
from opsmith.families.launch import Launch, Target, cdiv, launch
from opsmith.families.scan import Scan

CPU_DIGIT_BITS = 14  # the counters of a task stay in its first two cache levels


def sort(keys: View, bits: int, target: Target) -> Generator[Launch, None, tuple[View, View]]:
    """Sort the rows of dense `keys` by their low `bits`, overwriting them.

    Gives the sorted keys, and for each the position in its row that it came from.
    """
    rows, n = keys.shape
    counter = counter_for(n)
    if target.is_gpu:
        raise NotImplementedError
    else:
        parts, part_length = target.share(n, 64 // rows)
        widest = max(4, min(CPU_DIGIT_BITS, (part_length // 4).bit_length()))
        grid, chunk = target.share(rows * parts, 64 * part_length)
        sizes = {"total": rows * parts, "chunk": chunk, "MOST_BINS": 1 << CPU_DIGIT_BITS}
    passes = max(1, cdiv(bits, widest))
    width = cdiv(bits, passes)

    counts = View.new([rows, parts << width], counter)
    starts = View.new(counts.shape, counter)
    spare_keys = View.new(keys.shape, keys.dtype)
    positions, spare_positions = View.new(keys.shape, counter), View.new(keys.shape, counter)
    for shift in range(0, passes * width, width) if width else [0]:
        digit = {
            "keys": keys,
            "n": n,
            "parts": parts,
            "part_length": part_length,
            "shift": shift,
            "bins": 1 << width,
            "mask": (1 << min(width, bits - shift)) - 1,
            **sizes,
        }
        yield launch("sort.count", grid, counts=counts, **digit)
        yield from Scan(SUM, starts, counts, 1, exclusive=True).tile(target)
        yield launch(
            "sort.place",
            grid,
            starts=starts,
            positions=positions if shift else spare_positions,  # the first pass reads none
            out_keys=spare_keys,
            out_positions=spare_positions,
            **digit,
        )
        keys, spare_keys = spare_keys, keys
        positions, spare_positions = spare_positions, positions
    return keys, positions
