"""A trained model, for prediction and evaluation."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tempflax import metrics
from tempflax.config import ComputeConfig
from tempflax.data import sources
from tempflax.data.corpus import tokenized
from tempflax.data.dates import to_years
from tempflax.data.labels import class_indices
from tempflax.data.ragged import Ragged
from tempflax.data.reader import Reader, ReadOptions, Rows
from tempflax.data.regrouping import regrouped
from tempflax.data.tokens import Prefixes
from tempflax.errors import TempflaxError
from tempflax.files import PathLike
from tempflax.progress import Progress, say
from tempflax.training.devices import Devices
from tempflax.training.predictor import Predictor
from tempflax.workflow import stored_model
from tempflax.workflow.datasets import set_names
from tempflax.workflow.scores import Predictions, summarise


class Classifier:
    """Made by `tempflax.load`."""

    def __init__(self, path: PathLike, compute: ComputeConfig | None = None) -> None:
        self.folder = stored_model.find_model(path)
        self.card = stored_model.ModelCard.read(self.folder)
        with ThreadPoolExecutor(1) as pool:
            weights = pool.submit(stored_model.load_weights, self.folder, self.card)
            self.tokenizer = stored_model.load_tokenizer(self.folder, self.card)
        prefixes, compute = Prefixes.of(self.tokenizer), compute or ComputeConfig()
        self.predictor = Predictor(
            self.card.spec, weights.result(), prefixes, compute, Devices.available()
        )

    @property
    def labels(self) -> tuple[str, ...]:
        return self.card.labels

    def __repr__(self) -> str:
        return f"Classifier({str(self.folder)!r}, labels={self.labels})"

    def predict(self, texts: Iterable[str], dates: Any) -> list[str]:
        """Each text's label. `dates` holds a year, date or date string per text, or one for all."""
        return [self.labels[index] for index in self.probabilities(texts, dates).argmax(-1)]

    def probabilities(
        self, texts: Iterable[str], dates: Any, literal_years: bool = False
    ) -> np.ndarray:
        """`[texts, labels]`, in the order of `self.labels`."""
        texts, years = _checked(texts, dates)
        years = years if literal_years else self.card.years_as_read(years)
        logits, cut = [np.empty((0, len(self.labels)))], 0
        for rows in regrouped([Rows(texts, years, None, None)]):
            bodies = self.tokenizer.bodies(rows.texts)
            logits.append(self.predictor.logits(bodies, rows.years))
            cut += self._count_cut(bodies, rows.years)
        self._tell_cut("predict", cut)
        return metrics.softmax(np.concatenate(logits), self.card.output_temperature)

    def predict_records(
        self, source: Any, options: ReadOptions | None = None
    ) -> Iterator[dict[str, Any]]:
        """One record for each row of a file, frame or dataset, in order, as a stream."""
        for rows, logits in self.stream_logits(Reader(source, options, "ignored")):
            probabilities = metrics.softmax(logits, self.card.output_temperature)
            columns = (
                rows.years.tolist(),
                logits.argmax(-1).tolist(),
                probabilities.round(7).tolist(),
            )
            for place, (year, best, shares) in enumerate(zip(*columns, strict=True)):
                record: dict[str, Any] = {"id": rows.ids[place]} if rows.ids else {}
                record["year"], record["label"] = year, self.labels[best]
                record["probabilities"] = dict(zip(self.labels, shares, strict=True))
                yield record

    def evaluate(self, source: Any, options: ReadOptions | None = None) -> dict[str, Any]:
        """Macro-F1 by set and year, RPD and overall. Each file, frame or dataset is a set."""
        singles = sources.expand(source)
        sets = []
        for name, single in zip(set_names(singles), singles, strict=True):
            parts = []
            for rows, logits in self.stream_logits(Reader(single, options)):
                labels = class_indices(rows.labels or [None] * len(rows), self.labels, name)
                calibrated = metrics.softmax(logits, self.card.temperature).astype(np.float32)
                parts.append(Predictions(name, rows.years, labels, calibrated))
            pooled = Predictions.pool(parts)
            sets.append(Predictions(name, pooled.years, pooled.labels, pooled.probabilities))
        return summarise(sets)

    def stream_logits(self, reader: Reader) -> Iterator[tuple[Rows, np.ndarray]]:
        cut = 0
        with Progress(f"predicting {reader.name}", None, "rows") as progress:
            for rows, bodies in tokenized(regrouped(reader), self.tokenizer):
                years = self.card.years_as_read(rows.years)
                cut += self._count_cut(bodies, years)
                yield rows, self.predictor.logits(bodies, years, progress.advance)
        for reason, count in reader.skipped.items():
            say(f"{reader.name}: skipped {count:,} {reason}")
        self._tell_cut(reader.name, cut)

    def _count_cut(self, bodies: Ragged, years: np.ndarray) -> int:
        prefixes = self.predictor.prefixes
        return int((prefixes.uncut_lengths(bodies.lengths, years) > prefixes.max_tokens).sum())

    def _tell_cut(self, name: str, count: int) -> None:
        if count:
            say(f"{name}: {count:,} texts were cut to {self.card.text_format.max_tokens} tokens")


def _checked(texts: Iterable[str], dates: Any) -> tuple[list[str], np.ndarray]:
    if isinstance(texts, str) or sources.is_frame(texts):
        raise TempflaxError(
            f"Expected a list of texts; found one {type(texts).__name__}. Put a single text in a "
            "list, or give a frame to predict_records."
        )
    texts = list(texts)
    for place, text in enumerate(texts):
        if not isinstance(text, str):
            raise TempflaxError(f"Expected a string as text {place}; found {text!r}.")
    is_single = isinstance(dates, str) or not isinstance(dates, Iterable)
    years = to_years([dates]).repeat(len(texts)) if is_single else to_years(list(dates))
    if len(years) != len(texts):
        raise TempflaxError(f"Expected {len(texts)} dates, one for each text; found {len(years)}.")
    return texts, years
