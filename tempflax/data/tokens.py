"""Writing the year prefix into packed bodies, on the device."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tempflax.data.dates import FIRST_YEAR, LAST_YEAR
from tempflax.data.packing import Batch, Examples
from tempflax.data.ragged import Ragged, spans
from tempflax.data.tokenizer import Tokenizer

_PREFIX_WIDTH = 16


class Tokens(NamedTuple):
    """What the encoder reads. The first three are `[shards, rows, length]`."""

    ids: jax.Array
    positions: jax.Array  # From 0 in each text.
    texts: jax.Array  # The text's slot, or -1 for padding.
    starts: jax.Array  # [shards, slots]: each text's first token, counted along the shard's rows.


class Prefixes(NamedTuple):
    """The prefix tokens of every year, and what else it takes to finish a text."""

    ids: np.ndarray  # [years, width]
    lengths: np.ndarray
    end_id: np.ndarray
    max_tokens: np.ndarray

    @classmethod
    def of(cls, tokenizer: Tokenizer) -> "Prefixes":
        ragged = tokenizer.prefixes(range(FIRST_YEAR, LAST_YEAR + 1))
        lengths = ragged.lengths.astype(np.int32)
        ids = np.zeros((len(ragged), max(_PREFIX_WIDTH, lengths.max())), np.int32)
        np.put(ids, spans(np.arange(len(ids)) * ids.shape[1], lengths), ragged.values)
        end_id, max_tokens = np.array([tokenizer.end_id, tokenizer.format.max_tokens], np.int32)
        return cls(ids, lengths, end_id, max_tokens)

    def reading(self, as_read: Callable[[np.ndarray], np.ndarray]) -> "Prefixes":
        """A table in which each year has the prefix of `as_read(year)`."""
        rows = as_read(np.arange(FIRST_YEAR, LAST_YEAR + 1)) - FIRST_YEAR
        return self._replace(ids=self.ids[rows], lengths=self.lengths[rows])

    def uncut_lengths(self, body_lengths: np.ndarray, years: np.ndarray) -> np.ndarray:
        return self.lengths[years - FIRST_YEAR] + body_lengths + 1

    def examples(self, bodies: Ragged, years: np.ndarray) -> Examples:
        lengths = np.minimum(self.uncut_lengths(bodies.lengths, years), self.max_tokens)
        return Examples(bodies, years, lengths)

    def longest_year(self, first: int, last: int) -> int:
        """The year to leave room for, when the device may draw any from `first` to `last`."""
        return first + int(self.lengths[first - FIRST_YEAR : last - FIRST_YEAR + 1].argmax())


def assemble(batch: Batch, prefixes: Prefixes) -> Tokens:
    """Builds `prefix + body + end` in each text's span. Room left over becomes padding."""

    def one_shard(shard: Batch) -> Tokens:
        slots = shard.slots.ravel()
        cells = jnp.arange(slots.size)
        positions = cells - shard.starts[slots]
        years = shard.years[slots] - FIRST_YEAR
        prefix_lengths = jnp.asarray(prefixes.lengths)[years]
        lengths = jnp.minimum(prefix_lengths + shard.body_lengths[slots] + 1, prefixes.max_tokens)

        prefix_ids = jnp.asarray(prefixes.ids).at[years, positions].get(mode="clip")
        body_ids = shard.bodies.ravel()[cells - prefix_lengths]
        ids = jnp.where(positions < prefix_lengths, prefix_ids, body_ids)
        is_real = (slots >= 0) & (positions < lengths)
        ids = jnp.where(is_real & (positions < lengths - 1), ids, prefixes.end_id)
        per_token = ids, jnp.where(is_real, positions, 0), jnp.where(is_real, slots, -1)
        ids, positions, texts = (array.reshape(shard.slots.shape) for array in per_token)
        return Tokens(ids, positions, texts, jnp.asarray(shard.starts))

    return jax.vmap(one_shard)(batch)
