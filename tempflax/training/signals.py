"""Holding back SIGTERM and Ctrl-C until the loop has saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def deferred_signals() -> Iterator[threading.Event]:
    """Yields an event that a signal sets. Only the main thread can receive them."""
    received = threading.Event()
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                previous = signal.signal(number, lambda *_: received.set())
                restore.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield received
