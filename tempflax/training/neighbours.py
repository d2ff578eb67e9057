"""Smoothing pseudo-labels over similar texts.

The teacher errs where words are new to it. The pretrained encoder still knows which texts are
alike, so a text's neighbours there give a second opinion.
"""

from collections.abc import Callable

import jax
import numpy as np

from tempflax import metrics
from tempflax.data.ragged import Ragged
from tempflax.data.targets import Targets

_EMBEDDED_AT_ONCE = 32768
_QUERIES_AT_ONCE = 256
_OWN_SHARES = (0.2, 0.4, 0.6, 0.8, 1.0)

Embed = Callable[[Ragged], np.ndarray]


@jax.jit(static_argnums=2)
def _most_similar(queries: jax.Array, pool: jax.Array, count: int) -> jax.Array:
    return jax.lax.top_k(queries @ pool, count)[1]


def _centred_units(vectors: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """An encoder's vectors share a large common part, which would swamp their cosines."""
    vectors = vectors - centre
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def find_neighbours(embed: Embed, bodies: Ragged, pool_size: int, count: int) -> np.ndarray:
    """For each text, the `count` most similar among the first `pool_size`, itself included."""
    pool = embed(bodies.take(np.arange(pool_size)))
    centre, count = pool.mean(0), min(count, pool_size)
    on_device = jax.device_put(_centred_units(pool, centre).T.copy())

    def search(vectors: np.ndarray) -> np.ndarray:
        blocks = np.split(vectors, range(_QUERIES_AT_ONCE, len(vectors), _QUERIES_AT_ONCE))
        found = (_most_similar(_centred_units(b, centre), on_device, count) for b in blocks)
        return np.concatenate([np.asarray(block) for block in found])

    found = [search(pool)]
    del pool
    for start in range(pool_size, len(bodies), _EMBEDDED_AT_ONCE):
        rows = np.arange(start, min(start + _EMBEDDED_AT_ONCE, len(bodies)))
        found.append(search(embed(bodies.take(rows))))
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
