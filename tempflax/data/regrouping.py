"""Chunks whose bounds depend on the rows alone, and not on the format that held them.

Prediction picks its arithmetic chunk by chunk, so this gives a CSV and an xlsx equal results.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from tempflax.data.reader import Rows
from tempflax.data.scan import CHUNK_ROWS

_MOST_CHARS = 2**21


def regrouped(chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Each ends at `CHUNK_ROWS` rows, or with the text that passes `_MOST_CHARS`."""
    for _, alike in itertools.groupby(chunks, lambda rows: rows.ids is None):
        held: list[Rows] = []
        count = chars = 0
        for rows in alike:
            ends = np.cumsum([0, *map(len, rows.texts)])
            start = 0
            while start < len(rows):
                filled = int(np.searchsorted(ends, ends[start] + _MOST_CHARS - chars))
                stop = min(len(rows), start + CHUNK_ROWS - count, filled)
                held.append(rows[start:stop])
                count, chars = count + stop - start, chars + int(ends[stop] - ends[start])
                start = stop
                if count == CHUNK_ROWS or chars >= _MOST_CHARS:
                    yield _joined(held)
                    held, count, chars = [], 0, 0
        if held:
            yield _joined(held)


def _joined(parts: list[Rows]) -> Rows:
    return Rows(
        [text for part in parts for text in part.texts],
        np.concatenate([part.years for part in parts]),
        [label for part in parts for label in part.labels or [None] * len(part)],
        [id_ for part in parts for id_ in part.ids or []] or None,
    )
