"""Putting only the embedding rows that occur on the device.

Adam without weight decay never moves a row whose gradient is always zero, so this is exact.
"""

import math
from collections.abc import Iterable

import numpy as np

from tempflax.data.ragged import Ragged
from tempflax.data.tokens import Prefixes
from tempflax.model.encoder import Params


def _with_words(params: Params, words: np.ndarray) -> Params:
    return params | {"embeddings": params["embeddings"] | {"words": words}}


class Vocabulary:
    """Renumbers the token ids in use from zero."""

    def __init__(self, used: Iterable[np.ndarray], full_size: int, multiple: int = 1024) -> None:
        """Spare rows round the size up to a `multiple`, so that similar sets share a program."""
        is_kept = np.zeros(full_size, bool)
        for ids in used:
            is_kept[ids] = True
        spare = math.ceil(is_kept.sum() / multiple) * multiple - is_kept.sum()
        is_kept[np.flatnonzero(~is_kept)[:spare]] = True
        self._kept = np.flatnonzero(is_kept)
        self._numbers = np.maximum(np.cumsum(is_kept, dtype=np.int32) - 1, 0)

    def __len__(self) -> int:
        return len(self._kept)

    def renumber(self, bodies: Ragged) -> Ragged:
        return Ragged(self._numbers[bodies.values], bodies.offsets)

    def renumber_prefixes(self, prefixes: Prefixes) -> Prefixes:
        numbers = self._numbers
        return prefixes._replace(ids=numbers[prefixes.ids], end_id=numbers[prefixes.end_id])

    def shrink(self, params: Params) -> Params:
        return _with_words(params, params["embeddings"]["words"][self._kept])

    def expand(self, params: Params, start: Params) -> Params:
        """Puts the trained rows back into the whole table of `start`, in place where it can."""
        words = np.require(start["embeddings"]["words"], requirements="W")
        words[self._kept] = params["embeddings"]["words"]
        return _with_words(params, words)
