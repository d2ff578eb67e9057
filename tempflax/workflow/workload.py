"""What a benchmark runs on: a file or generated texts, with pretrained or random weights."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tempflax.config import DEFAULT_ENCODER, Config
from tempflax.data.corpus import Corpus
from tempflax.data.dates import FIRST_YEAR, LAST_YEAR
from tempflax.data.packing import Examples
from tempflax.data.ragged import Ragged
from tempflax.data.tokens import Prefixes
from tempflax.model.encoder import Params
from tempflax.model.pretrained import Pretrained
from tempflax.model.spec import ModelSpec
from tempflax.model.weights import load_params, random_params
from tempflax.workflow.base_model import BaseModel
from tempflax.workflow.datasets import read_options

_ROBERTA = {"max_position_embeddings": 514, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
_XLM_ROBERTA = {"model_type": "xlm-roberta", "vocab_size": 250002, **_ROBERTA}
# The sizes of common encoders, so that random weights need no network.
ARCHITECTURES: dict[str, dict[str, Any]] = {
    DEFAULT_ENCODER: _XLM_ROBERTA,
    "FacebookAI/xlm-roberta-base": _XLM_ROBERTA,
    "FacebookAI/roberta-base": {"model_type": "roberta", "vocab_size": 50265, **_ROBERTA},
    "sentence-transformers/all-MiniLM-L6-v2": {
        "model_type": "bert",
        "vocab_size": 30522,
        "hidden_size": 384,
        "num_hidden_layers": 6,
        "intermediate_size": 1536,
        "pad_token_id": 0,
    },
}
# Ways to draw the token counts of bodies.
LENGTHS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "tweets": lambda rng, count: 2 + rng.gamma(4.0, 4.75, count),
    "long": lambda rng, count: rng.uniform(249, 505, count),
    "mixed": lambda rng, count: np.where(rng.random(count) < 0.1, 450, 3) + 9 * rng.random(count),
}
_GENERATED_ROWS = 50_000
_GENERATED_WORDS = 21_000  # As many as LongEval's training set uses.
_PREFIX_TOKENS = 6


@dataclasses.dataclass(frozen=True)
class Workload:
    spec: ModelSpec
    load_params: Callable[[], Params]
    examples: Examples
    labels: np.ndarray
    prefixes: Prefixes

    @classmethod
    def make(cls, config: Config, source: Any, lengths: str, random_weights: bool) -> "Workload":
        rng = np.random.default_rng(config.seed)
        name = config.model.name
        if source:
            base = BaseModel.open(config.model, weights=not random_weights)
            spec, prefixes = base.spec(2), Prefixes.of(base.tokenizer)
            corpus = Corpus.open(source, read_options(config.data), "ignored", base.tokenizer)
            bodies = corpus.bodies(np.arange(len(corpus)), int(prefixes.max_tokens))
            examples = prefixes.examples(bodies, corpus.years)
        else:
            known = ARCHITECTURES.get(name) or Pretrained.find(name, weights=False).config
            spec = ModelSpec.from_config(known, 2)
            if config.model.dropout is not None:
                spec = spec.with_dropout(config.model.dropout)
            examples, prefixes = _generate(spec, LENGTHS[lengths](rng, _GENERATED_ROWS), rng)
        load = functools.partial(random_params, spec, config.seed)
        if not random_weights:
            load = functools.partial(load_params, Pretrained.find(name).folder, spec, config.seed)
        return cls(spec, load, examples, rng.integers(0, 2, len(examples), np.int32), prefixes)

    def token_ids(self, index: int) -> list[int]:
        """One text as the encoder reads it, for a peer."""
        year = self.examples.years[index] - FIRST_YEAR
        ids = [
            *self.prefixes.ids[year, : self.prefixes.lengths[year]],
            *self.examples.bodies[index],
        ]
        return [*map(int, ids[: self.prefixes.max_tokens - 1]), int(self.prefixes.end_id)]


def _generate(
    spec: ModelSpec, lengths: np.ndarray, rng: np.random.Generator
) -> tuple[Examples, Prefixes]:
    def words(*shape: int) -> np.ndarray:
        return rng.integers(5, min(_GENERATED_WORDS, spec.vocab_size), shape, np.int32)

    years = LAST_YEAR - FIRST_YEAR + 1
    end_id, max_tokens = np.array([2, spec.max_tokens], np.int32)
    prefix_lengths = np.full(years, _PREFIX_TOKENS, np.int32)
    prefixes = Prefixes(words(years, _PREFIX_TOKENS), prefix_lengths, end_id, max_tokens)
    lengths = lengths.round().astype(np.int64)
    bodies = Ragged.from_lengths(words(lengths.sum()), lengths)
    dates = rng.integers(2014, 2017, len(lengths))
    return prefixes.examples(bodies, dates), prefixes
