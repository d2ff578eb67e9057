"""Sequences of different lengths, held end to end in one array."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start .. start + length`, concatenated."""
    ends = np.cumsum(lengths, dtype=np.int64)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(lengths.sum())


@dataclasses.dataclass(frozen=True)
class Ragged:
    values: np.ndarray
    offsets: np.ndarray  # Sequence i is values[offsets[i] : offsets[i + 1]].

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> "Ragged":
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> "Ragged":
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        values = np.fromiter(itertools.chain.from_iterable(lists), np.int32, lengths.sum())
        return cls.from_lengths(values, lengths)

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        values = np.concatenate([part.values for part in parts])
        return cls.from_lengths(values, np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def take(self, indices: np.ndarray, limit: int | None = None) -> "Ragged":
        """A copy of the chosen sequences, each cut to `limit`."""
        starts = self.offsets[indices]
        lengths = np.clip(self.offsets[indices + 1] - starts, 0, limit)
        return Ragged.from_lengths(np.asarray(self.values[spans(starts, lengths)]), lengths)
