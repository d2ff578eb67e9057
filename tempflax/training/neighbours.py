"""Smoothing pseudo-labels over similar texts.

The teacher errs where words are new to it. The pretrained encoder still knows which texts are
alike, so a text's neighbours there give a second opinion.
"""

from collections.abc import Callable

import numpy as np

from tempflax import metrics
from tempflax.data.ragged import Ragged
from tempflax.data.targets import Targets
from tempflax.training.similarity import Index, centred_units

_EMBEDDED_AT_ONCE = 32768
_OWN_SHARES = (0.2, 0.4, 0.6, 0.8, 1.0)

Embed = Callable[[Ragged], np.ndarray]


def find_neighbours(embed: Embed, bodies: Ragged, pool_size: int, count: int) -> np.ndarray:
    """For each text, the `count` most similar among the first `pool_size`, itself included."""
    pool = embed(bodies.take(np.arange(pool_size)))
    centre, count = pool.mean(0), min(count, pool_size)
    pool = centred_units(pool, centre)
    index = Index(pool)
    found = [index.most_similar(pool, count)]
    del pool
    for start in range(pool_size, len(bodies), _EMBEDDED_AT_ONCE):
        rows = np.arange(start, min(start + _EMBEDDED_AT_ONCE, len(bodies)))
        found.append(index.most_similar(centred_units(embed(bodies.take(rows)), centre), count))
    return np.concatenate(found)


def neighbours_opinion(neighbours: np.ndarray, gold: Targets, pseudo: Targets) -> Targets:
    """The mean label two steps away from each text after the gold ones, which lead the pool.

    `pseudo` holds the labels of the rest of the pool. Gold labels stay as they are.
    """
    after_gold = neighbours[len(gold) :]
    one_step = Targets.concatenate([gold, pseudo]).mean_over(after_gold[: len(pseudo)])
    return Targets.concatenate([gold, one_step]).mean_over(after_gold)


def choose_own_share(
    own: Targets, opinion: Targets, labels: np.ndarray, class_weights: np.ndarray
) -> float:
    """The teacher's share of a label: the least within a standard error of the best on dev.

    Dev is old text, where the teacher is at its strongest, so a tie goes to the neighbours.
    """
    blends = (own.blend(opinion, share).dense(len(class_weights)) for share in _OWN_SHARES)
    guesses = np.array([(blend * class_weights).argmax(1) for blend in blends])
    draws = metrics.bootstrap_f1(labels, guesses)
    shortfalls = draws[:, [draws.mean(0).argmax()]] - draws
    return _OWN_SHARES[(shortfalls.mean(0) <= shortfalls.std(0)).argmax()]
