"""A compiler that is interrupted while it is imported stays broken for the life of the process."""

import contextlib
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Ctrl-C takes effect when the block ends, or at once if it is pressed twice."""
    import signal

    usual, pressed = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: pressed.append(signal.signal(signal.SIGINT, usual)))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if pressed:
            signal.raise_signal(signal.SIGINT)
