"""Comparing texts by the cosine of their vectors."""

import jax
import numpy as np

_QUERIES_AT_ONCE = 256
_CLUSTERING_ROUNDS = 5


def centred_units(vectors: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
    """An encoder's vectors share a large common part, which would swamp their cosines."""
    vectors = vectors - centre
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


@jax.jit(static_argnums=2)
def _most_similar(queries: jax.Array, pool: jax.Array, count: int) -> jax.Array:
    return jax.lax.top_k(queries @ pool, count)[1]


class Index:
    """An exact search among unit vectors, on the device."""

    def __init__(self, units: np.ndarray) -> None:
        self._pool = jax.device_put(units.T.copy())

    def most_similar(self, units: np.ndarray, count: int) -> np.ndarray:
        blocks = np.split(units, range(_QUERIES_AT_ONCE, len(units), _QUERIES_AT_ONCE))
        return np.concatenate([np.asarray(_most_similar(b, self._pool, count)) for b in blocks])


def representatives(vectors: np.ndarray, count: int) -> np.ndarray:
    """The most central row of each of `count` clusters, by spherical k-means, in rising order."""
    units = centred_units(vectors, vectors.mean(0))
    centres = units[np.arange(count) * len(units) // count]
    for _ in range(_CLUSTERING_ROUNDS):
        clusters = Index(centres).most_similar(units, 1)[:, 0]
        centres = centred_units(np.asarray(jax.ops.segment_sum(units, clusters, count)), 0)
    by_centrality = np.argsort(-np.einsum("ij,ij->i", units, centres[clusters]), kind="stable")
    chosen = by_centrality[np.unique(clusters[by_centrality], return_index=True)[1]]
    for_empty_clusters = np.setdiff1d(np.arange(len(units)), chosen)[: count - len(chosen)]
    return np.union1d(chosen, for_empty_clusters)
