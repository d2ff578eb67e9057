"""One run at a time in a folder. A dead run's lock is never in the way for long."""

import _thread
import contextlib
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

import filelock

from tempflax.errors import TempflaxError
from tempflax.files import is_remote
from tempflax.progress import say

LOCK_FILE = ".lock"
_RENEW_SECONDS = 10.0


def _in_use(folder: Any) -> TempflaxError:
    return TempflaxError(
        f"{folder} is in use by another run. Wait for it, stop it, or choose another --workdir."
    )


@contextlib.contextmanager
def exclusive(folder: Any) -> Iterator[None]:
    if is_remote(folder):
        with lease(folder, _RENEW_SECONDS):
            yield
        return
    lock = filelock.FileLock(folder / LOCK_FILE)  # The system frees it when its holder dies.
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise _in_use(folder) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def lease(folder: Any, renew_seconds: float) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps rewriting a file, and a newcomer watches it."""
    path = folder / LOCK_FILE
    holder = f"{uuid.uuid4().hex} "

    def read() -> str:
        try:
            return str(path.read_text())
        except FileNotFoundError:
            return ""

    if seen := read():
        say(f"{folder} has a lock; checking whether its run is still alive")
        time.sleep(4 * renew_seconds)
        if read() not in (seen, ""):
            raise _in_use(folder)
    path.write_text(holder)
    time.sleep(renew_seconds / 5)  # Of two that start together, the later write wins.
    if not read().startswith(holder):
        raise _in_use(folder)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(renew_seconds):
            with contextlib.suppress(OSError):  # The next attempt may get through.
                if (found := read()) and not found.startswith(holder):
                    say(f"Another run took over {folder} while this one was silent; stopping")
                    _thread.interrupt_main()
                    return
                path.write_text(f"{holder}{time.time()}")

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        if read().startswith(holder):
            path.unlink()
