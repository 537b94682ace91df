"""PyTorch's OpenMP threads.

They spin for milliseconds after each of PyTorch's operators. A second pool would have to share
their cores, so calls on tensors give them the work instead.
"""

import ctypes
import functools
import os
import sys

OMP_PAUSE_SOFT = 1
FUNCTIONS = ("GOMP_parallel", "omp_get_max_threads", "omp_get_thread_num", "omp_get_num_threads")


@functools.cache
def pytorch_team() -> list[int] | None:
    """The addresses of `FUNCTIONS`, if PyTorch has them."""
    try:
        library = ctypes.CDLL(sys.modules["torch._C"].__file__)
        functions = [library[name] for name in FUNCTIONS]
        dismiss = library.omp_pause_resource_all
    except (KeyError, OSError, AttributeError):
        return None
    # A team that we started would hang PyTorch's own operators in a forked child.
    os.register_at_fork(before=lambda: dismiss(OMP_PAUSE_SOFT))
    return [ctypes.c_void_p.from_buffer(function).value or 0 for function in functions]
