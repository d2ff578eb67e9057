"""Holding back SIGTERM and Ctrl-C until the work in hand is saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from tempflax.errors import Interrupted
from tempflax.training import cluster

_received = threading.Event()


def _note(*_: object) -> None:
    _received.set()


@contextlib.contextmanager
def deferred_signals() -> Iterator[threading.Event]:
    """Yields an event that a signal sets. If the block still runs to its end, it stops there.

    Blocks may nest. Only the main thread can receive signals.
    """
    if signal.getsignal(signal.SIGTERM) is _note:
        yield _received
        return
    with contextlib.ExitStack() as restore:
        restore.callback(_received.clear)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                previous = signal.signal(number, _note)
                restore.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield _received
        if cluster.any_host(_received.is_set())[0]:
            raise Interrupted("Stopped; the work so far is saved.")
