"""Where the buffers that a call makes for itself lie. Those never in use together share memory."""

from collections.abc import Container, Iterable

from opsmith.core.nested import leaves
from opsmith.core.view import Buffer, View
from opsmith.families.shared.launch import Launch
from opsmith.families.shared.sizes import cdiv

ALIGNMENT = 256  # suits any device


def laid_out(launches: Iterable[Launch], given: Container[Buffer]) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer that is not `given`, and the bytes that they take in all."""
    uses: dict[Buffer, list[int]] = {}
    for number, launch in enumerate(launches):
        for value in leaves(tuple(launch.arguments.values())):
            if isinstance(value, View) and value.buffer not in given:
                uses.setdefault(value.buffer, []).append(number)
    offsets, size = {}, 0
    taken: list[tuple[int, int, int]] = []  # a buffer's start, its end, and its last launch
    for buffer, numbers in uses.items():
        taken = sorted(entry for entry in taken if entry[2] >= numbers[0])
        offset, length = 0, cdiv(buffer.nbytes, ALIGNMENT) * ALIGNMENT
        for start, end, _ in taken:
            if start < offset + length:
                offset = max(offset, end)
        taken.append((offset, offset + length, numbers[-1]))
        offsets[buffer], size = offset, max(size, offset + length)
    return offsets, size
