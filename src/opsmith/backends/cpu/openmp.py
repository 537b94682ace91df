"""PyTorch's OpenMP threads.

They spin for milliseconds after each of PyTorch's operators. A second pool would have to share
their cores, so calls on tensors give them the work instead.
"""

import ctypes
import functools
import os
import sys

OMP_PAUSE_SOFT = 1


@functools.cache
def pytorch_team() -> tuple[int, int] | None:
    """The addresses of the functions that run a team and that tell its size, if there are any."""
    try:
        library = ctypes.CDLL(sys.modules["torch._C"].__file__)
        run, size = library.GOMP_parallel, library.omp_get_max_threads
        dismiss = library.omp_pause_resource_all
    except (KeyError, OSError, AttributeError):
        return None
    # A team that we started would hang PyTorch's own operators in a forked child.
    os.register_at_fork(before=lambda: dismiss(OMP_PAUSE_SOFT))
    return ctypes.c_void_p.from_buffer(run).value or 0, ctypes.c_void_p.from_buffer(size).value or 0
