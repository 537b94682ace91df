"""One digit of a radix sort. Counts are laid out by row, then digit, then part of the row."""

from typing import Any

from opsmith.backends.cpu.memory import stack


def count(
    task: int, keys: Any, counts: Any, n: int, parts: int, part_length: int, shift: int, bins: int,
    mask: int, total: int, chunk: int, MOST_BINS: int,
) -> None:  # fmt: skip
    own = stack(counts, MOST_BINS)
    for piece in range(task * chunk, min(total, (task + 1) * chunk)):
        row, part = divmod(piece, parts)
        for digit in range(bins):
            own[digit] = 0
        for i in range(part * part_length, min(n, (part + 1) * part_length)):
            own[keys[row * n + i] >> shift & mask] += 1
        for digit in range(bins):
            counts[(row * bins + digit) * parts + part] = own[digit]


def place(
    task: int, keys: Any, positions: Any, totals: Any, out_keys: Any, out_positions: Any, n: int,
    parts: int, part_length: int, shift: int, bins: int, mask: int, total: int, chunk: int,
    MOST_BINS: int,
) -> None:  # fmt: skip
    own = stack(totals, MOST_BINS)
    for piece in range(task * chunk, min(total, (task + 1) * chunk)):
        row, part = divmod(piece, parts)
        start = 0
        for digit in range(bins):
            line = totals + (row * bins + digit) * parts
            own[digit] = start + (line[part - 1] if part else 0)
            start += line[parts - 1]
        for i in range(part * part_length, min(n, (part + 1) * part_length)):
            key = keys[row * n + i]
            slot = own[key >> shift & mask]
            own[key >> shift & mask] = slot + 1
            out_keys[row * n + slot] = key
            out_positions[row * n + slot] = positions[row * n + i] if shift else i
