"""Overlapping host work with the device or the tokenizer."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetch(items: Iterable[T]) -> Iterator[T]:
    """Yields `items` (none of which is None) while a thread prepares the next."""
    iterator, pool = iter(items), ThreadPoolExecutor(1)
    try:
        upcoming = pool.submit(next, iterator, None)
        while (item := upcoming.result()) is not None:
            upcoming = pool.submit(next, iterator, None)
            yield item
    finally:
        pool.shutdown(wait=False)  # Ctrl-C must not wait for a thread that waits on a pipe.
