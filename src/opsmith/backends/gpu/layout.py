"""The words that Python hands to the native runner."""

# A program is this header, then where each step starts, then the steps.
LAUNCH_KERNEL, SET_CONTEXT, CONTEXT, STEP_COUNT, STEP_STARTS = range(5)

# A step is this header, a frame, then (word, slot) pairs that each add an address to the frame.
FUNCTION, FRAME_WORDS, PATCHES, FRAME = range(4)

# A frame is a CUlaunchConfig, the size of the kernel's parameters, and the parameters.
FRAME_STREAM, FRAME_SIZE, FRAME_PARAMETERS = 4, 7, 8
MAX_FRAME_WORDS = FRAME_PARAMETERS + 512

# The slots hold a stream, the address of a fault record or 0, and then the plan's buffers.
STREAM, FAULT, FIRST_BUFFER = range(3)
MAX_SLOTS = 32
