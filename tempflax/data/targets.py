"""What a model is trained towards: one class for each row, or shares of a few."""

import dataclasses
from collections.abc import Sequence

import numpy as np

_MOST_CLASSES = 8  # In a soft label. The tail teaches little, and there may be 10,000 classes.


@dataclasses.dataclass(frozen=True)
class Targets:
    classes: np.ndarray  # [rows, width]. A class may be listed twice; its shares then add up.
    shares: np.ndarray  # [rows, width]; each row sums to one.

    @classmethod
    def hard(cls, labels: np.ndarray) -> "Targets":
        return cls(labels[:, None].astype(np.int32), np.ones((len(labels), 1), np.float32))

    @classmethod
    def soft(cls, weights: np.ndarray) -> "Targets":
        """The heaviest classes of `[rows, classes]` weights."""
        width = min(_MOST_CLASSES, weights.shape[1])
        classes = np.argpartition(weights, -width)[:, -width:].astype(np.int32)
        return cls._normalised(classes, np.take_along_axis(weights, classes, 1))

    @classmethod
    def concatenate(cls, parts: Sequence["Targets"]) -> "Targets":
        width = max(part.classes.shape[1] for part in parts)

        def joined(arrays: list[np.ndarray]) -> np.ndarray:
            return np.concatenate([np.pad(a, [(0, 0), (0, width - a.shape[1])]) for a in arrays])

        return cls(joined([p.classes for p in parts]), joined([p.shares for p in parts]))

    @classmethod
    def _normalised(cls, classes: np.ndarray, weights: np.ndarray) -> "Targets":
        return cls(classes, (weights / weights.sum(1, keepdims=True)).astype(np.float32))

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, rows: np.ndarray | slice) -> "Targets":
        return Targets(self.classes[rows], self.shares[rows])

    def dense(self, class_count: int) -> np.ndarray:
        cells = self.classes + class_count * np.arange(len(self))[:, None]
        sums = np.bincount(cells.ravel(), self.shares.ravel(), len(self) * class_count)
        return sums.reshape(len(self), class_count)

    def mean_over(self, groups: np.ndarray) -> "Targets":
        """One target for each row of `groups`, which lists rows of these targets."""
        class_count, parts = int(self.classes.max()) + 1, []
        for block in np.split(groups, range(1024, len(groups), 1024)):
            flat = (array[block].reshape(len(block), -1) for array in (self.classes, self.shares))
            parts.append(Targets.soft(Targets(*flat).dense(class_count)))
        return Targets.concatenate(parts)

    def blend(self, other: "Targets", own_share: float) -> "Targets":
        shares = np.hstack([own_share * self.shares, (1 - own_share) * other.shares])
        return Targets(np.hstack([self.classes, other.classes]), shares)

    def reweighted(self, class_weights: np.ndarray) -> "Targets":
        return self._normalised(self.classes, self.shares * class_weights[self.classes])
