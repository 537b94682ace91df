"""The state that the worker threads share, which starts with how many of them to use."""

import ctypes
import os

from opsmith.backends import native
from opsmith.backends.cpu import layout


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    count = int(wanted) if wanted.isdecimal() and int(wanted) > 0 else cores or 1
    return min(count, cores or 1, layout.MAX_THREADS)


pool = native.immortal((ctypes.c_int64 * layout.POOL_WORDS)(default_threads()))


def forget_workers() -> None:
    """A forked child has none of its parent's threads."""
    pool[layout.IS_FORKED] = 1
    rest = layout.POOL_WORDS - layout.STARTED
    ctypes.memset(ctypes.byref(pool, 8 * layout.STARTED), 0, 8 * rest)


os.register_at_fork(after_in_child=forget_workers)
