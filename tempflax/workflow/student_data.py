"""What the student trains on: pseudo-labels, smoothed and balanced."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from tempflax.config import StudentConfig
from tempflax.data.corpus import Corpus
from tempflax.data.packing import Examples
from tempflax.data.ragged import Ragged
from tempflax.data.stripping import Stripper
from tempflax.data.targets import Targets
from tempflax.data.tokens import Prefixes
from tempflax.errors import TempflaxError
from tempflax.files import atomic_write
from tempflax.progress import Progress, say
from tempflax.training import cluster, neighbours, pseudo_labels
from tempflax.training.predictor import Predictor
from tempflax.workflow.datasets import RunData

# Neighbours are sought among at most so many rows, so that the search grows linearly.
_MOST_POOLED_GOLD = 32768
_MOST_POOLED_UNLABELLED = 65536


@dataclasses.dataclass(frozen=True)
class StudentData:
    settings: StudentConfig
    data: RunData
    prefixes: Prefixes
    stripper: Stripper
    seed: int
    load_pretrained: Callable[[], Predictor]
    teacher_on_dev: Callable[[], tuple[np.ndarray, np.ndarray]]  # Probabilities, and labels.

    def make(self, folder: Any, most_rows: int, smoothed_file: Any) -> tuple[Examples, Targets]:
        """From the pseudo-labels in `folder`. Of a large corpus, only `most_rows` are loaded."""
        data, settings = self.data, self.settings
        assert data.unlabeled is not None
        corpus = data.unlabeled.corpus
        pseudo = pseudo_labels.read_pseudo_labels(folder, data.classes)
        chosen = self._sample(len(pseudo.rows), most_rows)
        rows, years, labels = pseudo.rows[chosen], pseudo.years[chosen], pseudo.labels[chosen]
        del pseudo
        targets = Targets.hard(labels)
        if settings.soft_labels:
            targets = pseudo_labels.read_soft_labels(folder, data.classes, rows)
        if settings.neighbours:
            targets = _kept_in(smoothed_file, lambda: self._smoothed(corpus, rows, targets))
        examples = self.prefixes.examples(self.stripper.bodies(corpus, rows), years)
        return examples, targets.reweighted(self._class_weights)

    @property
    def _class_weights(self) -> np.ndarray:
        weights = balancing_weights(self.data.train.labels, len(self.data.classes))
        return weights if self.settings.balance else np.ones_like(weights)

    def _sample(self, count: int, most: int) -> np.ndarray:
        rng = np.random.default_rng(self.seed)
        return np.sort(rng.choice(count, min(count, most), replace=False))

    def _smoothed(self, corpus: Corpus, rows: np.ndarray, own: Targets) -> Targets:
        train, limit = self.data.train, int(self.prefixes.max_tokens)
        gold = self._sample(len(train), _MOST_POOLED_GOLD)
        order = np.random.default_rng(self.seed).permutation(len(own))  # The pool leads it.
        pooled = order[:_MOST_POOLED_UNLABELLED]
        texts = Ragged.concatenate(
            [
                train.corpus.bodies(train.rows[gold], limit),
                corpus.bodies(rows, limit).take(order),
                *(dev.bodies(self.prefixes) for dev in self.data.dev),
            ]
        )
        embed = self.load_pretrained().embeddings
        with Progress("student: finding neighbours", len(texts), "rows") as progress:
            nearest = neighbours.find_neighbours(
                lambda part: embed(part, progress.advance),
                texts,
                len(gold) + len(pooled),
                self.settings.neighbours,
            )
        gold_targets = Targets.hard(train.labels[gold])
        opinion = neighbours.neighbours_opinion(nearest, gold_targets, own[pooled])
        on_dev, labels = self.teacher_on_dev()
        share = neighbours.choose_own_share(
            Targets.soft(on_dev), opinion[len(own) :], labels, self._class_weights
        )
        say(f"student: by dev, neighbours get {1 - share:.0%} of the say in each pseudo-label")
        return own.blend(opinion[np.argsort(order)], share)


def balancing_weights(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Undoes part of the labelled mix, which is old. The even mix bounds a rare class's gain."""
    return 1 / (np.bincount(labels, minlength=class_count) / len(labels) + 1 / class_count)


def _kept_in(path: Any, make: Callable[[], Targets]) -> Targets:
    """Every host then reads the same targets, and a resumed run does not search again."""
    if cluster.any_host(not path.exists())[0]:
        targets = make()
        if cluster.is_lead():
            path.parent.mkdir(exist_ok=True)
            with atomic_write(path, "wb") as file:
                file.write(save(vars(targets)))
        cluster.barrier("pseudo-labels smoothed")
    try:
        return Targets(**load(path.read_bytes()))
    except SafetensorError as error:
        raise TempflaxError(
            f"{path} is damaged ({error}). Delete it, and the same command makes it again."
        ) from error
