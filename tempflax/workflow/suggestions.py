"""Picks the unlabelled rows that are most worth labelling: uncertain, recent and varied."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tempflax import metrics
from tempflax.data.corpus import BLANK_KEY, text_keys
from tempflax.data.reader import Reader, ReadOptions
from tempflax.errors import TempflaxError
from tempflax.progress import Progress, say
from tempflax.training.similarity import representatives
from tempflax.workflow.classifier import Classifier
from tempflax.workflow.datasets import is_among

MAX_ROWS = 10_000
_CANDIDATES_PER_ROW = 8
_HALF_LIFE_YEARS = 4


class _Candidate(NamedTuple):
    priority: float
    key: int  # Shared by the copies of a text.
    record: dict[str, Any]


def suggest(
    model: Classifier,
    source: Any,
    count: int,
    labelled: Any = None,
    options: ReadOptions | None = None,
) -> list[dict[str, Any]]:
    """Records with an empty label, the most useful first. Memory grows with `count` alone."""
    if not 1 <= count <= MAX_ROWS:
        raise TempflaxError(
            f"rows: expected 1 to {MAX_ROWS:,}; found {count:,}. For more, label in rounds."
        )
    reader = Reader(source, options, "ignored")
    passed_over = np.concatenate([[BLANK_KEY], *_labelled_keys(labelled, options)])
    best: list[_Candidate] = []
    for chunk in _candidates(model, reader, passed_over, count * _CANDIDATES_PER_ROW):
        best = _best_distinct(best + chunk, count * _CANDIDATES_PER_ROW)
    if not best:
        raise TempflaxError(f"{reader.name}: every text is blank or already labelled.")
    records = [candidate.record for candidate in best]
    if len(records) <= count:
        say(f"{reader.name}: there are only {len(records):,} different texts to label")
        return records
    bodies = model.tokenizer.bodies([record["text"] for record in records])
    with Progress("comparing the candidates", len(records), "rows") as progress:
        vectors = model.predictor.embeddings(bodies, progress.advance)
    return [records[place] for place in representatives(vectors, count)]


def priorities(probabilities: np.ndarray, years: np.ndarray) -> np.ndarray:
    """Log doubt between the two likeliest classes, less one bit for each half-life of age."""
    second, first = np.sort(probabilities)[:, -2:].T
    return np.log2(1 - (first - second) + 1e-12) + years / _HALF_LIFE_YEARS


def _labelled_keys(source: Any, options: ReadOptions | None) -> Iterator[np.ndarray]:
    for rows in [] if source is None else Reader(source, options, "required"):
        yield text_keys(rows.texts)[[label is not None for label in rows.labels or ()]]


def _candidates(
    model: Classifier, reader: Reader, passed_over: np.ndarray, most: int
) -> Iterator[list[_Candidate]]:
    """The best `most` different texts of each chunk."""
    for rows, logits in model.stream_logits(reader):
        scores = priorities(metrics.softmax(logits, model.card.temperature), rows.years)
        keys = text_keys(rows.texts)
        ranked = np.argsort(-scores, kind="stable")
        ranked = ranked[~is_among(keys[ranked], passed_over)]
        chunk = []
        for row in ranked[np.sort(np.unique(keys[ranked], return_index=True)[1])[:most]]:
            record: dict[str, Any] = {"id": rows.ids[row]} if rows.ids else {}
            record |= {"text": rows.texts[row], "year": int(rows.years[row]), "label": None}
            chunk.append(_Candidate(scores[row], keys[row], record))
        yield chunk


def _best_distinct(candidates: list[_Candidate], most: int) -> list[_Candidate]:
    by_key: dict[int, _Candidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: -candidate.priority):
        by_key.setdefault(candidate.key, candidate)
    return list(by_key.values())[:most]
