"""The host's side of a GPU launch. In Python it would cost half as much again as the driver."""

from opsmith.backends.cpu import layout as at
from opsmith.backends.cpu.layout import MAX_FRAME_WORDS
from opsmith.backends.cpu.memory import stack
from opsmith.backends.cpu.threads import address_of, call, words_at

INVALID_CONTEXT, INVALID_HANDLE = 201, 400
BUFFER_POINTER, BUFFER_SIZE, END = 1, 2, 0  # CU_LAUNCH_PARAM_*


def launch(_task: int, words_address: int, slots_address: int) -> None:
    """A failure is reported as a fault whose item is the driver's status."""
    words, slots = words_at(words_address), words_at(slots_address)
    frame, extra = stack(words, MAX_FRAME_WORDS), stack(words, 5)
    for i in range(words[at.FRAME_WORDS]):
        frame[i] = words[at.FRAME + i]
    patches = words + (at.FRAME + words[at.FRAME_WORDS])
    for i in range(words[at.PATCHES]):
        frame[patches[2 * i]] += slots[patches[2 * i + 1]]
    extra[0], extra[1] = BUFFER_POINTER, address_of(frame + at.FRAME_PARAMETERS)
    extra[2], extra[3], extra[4] = BUFFER_SIZE, address_of(frame + at.FRAME_SIZE), END

    status = call(words[at.LAUNCH_KERNEL], frame, words[at.FUNCTION], 0, extra) & 0xFFFF
    if (status == INVALID_CONTEXT) | (status == INVALID_HANDLE):
        # This thread has not used the device yet.
        call(words[at.SET_CONTEXT], words[at.CONTEXT])
        status = call(words[at.LAUNCH_KERNEL], frame, words[at.FUNCTION], 0, extra) & 0xFFFF
    if status:
        fault = words_at(slots[0])
        fault[0], fault[1] = at.DRIVER_FAULT, status
