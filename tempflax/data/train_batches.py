"""Which examples each training step holds, and how they are packed.

Both are functions of the seed and the step, so a resumed run needs no saved data position.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from tempflax.data.packing import Shape, Shard, fill_rows, round_up_doubling

_WINDOW_STEPS = 256
_SHORTEST_ROW = 64  # Attention costs less in short rows, but they are harder to fill.
_GROWTHS = (0.33, 1.02, 1.1, 1.3, 1.6, 2, 3, 5, 8, 16)


def deal(indices: np.ndarray, lengths: np.ndarray, hands: int) -> list[np.ndarray]:
    """Splits `indices` into hands of equal count and nearly equal total length.

    Longest first, each round gives one to every hand, the lightest hand choosing first.
    """
    by_length = indices[np.argsort(-lengths[indices], kind="stable")]
    totals = np.zeros(hands, np.int64)
    dealt = np.full((math.ceil(len(indices) / hands), hands), -1)
    for number, cards in enumerate(np.split(by_length, range(hands, len(indices), hands))):
        takers = np.argsort(totals, kind="stable")[: len(cards)]
        dealt[number, takers] = cards
        totals[takers] += lengths[cards]
    return [hand[hand >= 0] for hand in dealt.T]


class StepOrder:
    """Shuffles the whole set for each epoch, then evens out token counts between nearby steps.

    Every step is then a sample of all lengths, and one tight shape fits nearly all of them.
    """

    def __init__(self, lengths: np.ndarray, batch_size: int, steps: int, seed: int) -> None:
        self._lengths, self._batch_size, self._steps, self._seed = lengths, batch_size, steps, seed
        per_epoch = math.ceil(len(lengths) / batch_size)
        self._window_steps = math.ceil(per_epoch / math.ceil(per_epoch / _WINDOW_STEPS))
        self._epoch = functools.lru_cache(2)(self._shuffle)
        self._window = functools.lru_cache(1)(self._deal_window)

    def __getitem__(self, step: int) -> np.ndarray:
        window, place = divmod(step, self._window_steps)
        return self._window(window)[place]

    def _shuffle(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, epoch]).permutation(len(self._lengths))

    def _deal_window(self, window: int) -> list[np.ndarray]:
        first = window * self._window_steps
        steps = min(self._window_steps, self._steps - first)
        stream = np.arange(first * self._batch_size, (first + steps) * self._batch_size)
        epochs, places = np.divmod(stream, len(self._lengths))
        indices = [self._epoch(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs)]
        return deal(np.concatenate(indices), self._lengths, steps)


class StepPacker:
    """Fits a step's examples into `shards` equal shards, in the cheapest shape that holds them.

    `width` is the encoder's: in a row of about that length, attention costs as much as the rest.
    """

    def __init__(
        self, lengths: np.ndarray, batch_size: int, shards: int, width: int, pack: bool
    ) -> None:
        self._lengths, self._shards, self._pack = lengths, shards, pack
        self._slots = math.ceil(batch_size / shards)
        shapes = _ladder(float(lengths.mean()) * self._slots, self._slots, int(lengths.max()))
        self._shapes = sorted(
            set(shapes), key=lambda s: (s.rows * s.length * (width + s.length), s)
        )

    def __call__(self, indices: np.ndarray) -> tuple[Shape, list[Shard]]:
        hands = deal(indices, self._lengths, self._shards) if self._shards > 1 else [indices]
        texts = [(hand.tolist(), self._lengths[hand].tolist()) for hand in hands]
        longest = int(self._lengths[indices].max())
        if not self._pack:
            shape = Shape(self._slots, round_up_doubling(longest, 32), self._slots)
            return shape, [[[index] for index in hand] for hand, _ in texts]
        heaviest = max(sum(lengths) for _, lengths in texts)
        for shape in self._shapes:
            if shape.length >= longest and shape.rows * shape.length >= heaviest:
                shards = [list(fill_rows(*hand, shape.length)) for hand in texts]
                if max(map(len, shards)) <= shape.rows:
                    return shape, shards
        raise AssertionError("the ladder ends in a shape that holds anything")


def _ladder(usual_tokens: float, slots: int, longest: int) -> Iterator[Shape]:
    """Close rungs just above the usual size, where nearly all steps fall, and few elsewhere."""
    yield Shape(slots, longest, slots)
    for growth in _GROWTHS:
        tokens = usual_tokens * growth
        row_counts = (round(tokens / (_SHORTEST_ROW << power)) for power in range(5))
        for rows in {1, slots // 2, *row_counts} & {*range(1, slots + 1)}:
            if tokens / rows >= 0.85 * _SHORTEST_ROW or rows == 1:
                yield Shape(rows, math.ceil(tokens / rows), slots)
