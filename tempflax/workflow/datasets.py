"""Reads and checks all of a run's data, and decides which rows serve which purpose."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import xxhash

from tempflax.config import Config, DataConfig
from tempflax.data import sources
from tempflax.data.corpus import BLANK_KEY, Corpus
from tempflax.data.labels import class_indices, class_names
from tempflax.data.ragged import Ragged
from tempflax.data.reader import ReadOptions
from tempflax.data.scan import LabelUse
from tempflax.data.tokenizer import Tokenizer
from tempflax.data.tokens import Prefixes
from tempflax.errors import TempflaxError

_MOST_HELD_OUT = 2000
HELD_OUT = "held out of train"


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Some rows of a corpus, with an account of the others."""

    name: str
    corpus: Corpus
    rows: np.ndarray
    labels: np.ndarray  # -1 where a row has none.
    left_out: dict[str, int]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def years(self) -> np.ndarray:
        return self.corpus.years[self.rows]

    @property
    def keys(self) -> np.ndarray:
        return self.corpus.keys[self.rows]

    @functools.cached_property
    def rows_fingerprint(self) -> str:
        digest = xxhash.xxh3_64()
        for array in (self.rows, self.labels, self.years, self.keys):
            digest.update(array.data)
        return digest.hexdigest()

    def without(self, is_left_out: np.ndarray, reason: str) -> "Dataset":
        if not is_left_out.any():
            return self
        left_out = self.left_out | {reason: int(is_left_out.sum())}
        kept = ~is_left_out
        return Dataset(self.name, self.corpus, self.rows[kept], self.labels[kept], left_out)

    def bodies(self, prefixes: Prefixes) -> Ragged:
        return self.corpus.bodies(self.rows, int(prefixes.max_tokens))

    def describe(self, prefixes: Prefixes) -> dict[str, Any]:
        years = self.years
        lengths = prefixes.uncut_lengths(self.corpus.body_lengths()[self.rows], years)
        return {
            "name": self.name,
            "rows": len(self),
            "years": [int(years.min()), int(years.max())],
            "cut_short": int((lengths > prefixes.max_tokens).sum()),
            "left_out": self.left_out,
        }


@dataclasses.dataclass(frozen=True)
class RunData:
    classes: tuple[str, ...]
    train: Dataset
    dev: list[Dataset]
    unlabeled: Dataset | None
    eval: list[Dataset]

    def by_role(self) -> list[tuple[str, Dataset]]:
        unlabeled = [self.unlabeled] if self.unlabeled else []
        roles = {"train": [self.train], "dev": self.dev, "unlabeled": unlabeled, "eval": self.eval}
        return [(role, dataset) for role, datasets in roles.items() for dataset in datasets]


def read_options(data: DataConfig) -> ReadOptions:
    return ReadOptions(**{f.name: getattr(data, f.name) for f in dataclasses.fields(ReadOptions)})


def set_names(singles: Sequence[Any]) -> list[str]:
    """A short name for each source, with as much of its path as tells it from the others."""
    full = [sources.display_name(single) for single in singles]
    short = [name if name.startswith(sources.TFDS_PREFIX) else PurePath(name).name for name in full]
    names = short if len(set(short)) == len(set(full)) else full
    return [f"{name} ({n + 1})" if names.count(name) > 1 else name for n, name in enumerate(names)]


def load_data(config: Config, tokenizer: Tokenizer) -> RunData:
    data = config.data
    files = {
        role: sources.expand(given) if (given := getattr(data, role)) else []
        for role in ("train", "dev", "eval", "unlabeled")
    }

    def open_corpus(source: Any, labels: LabelUse) -> Corpus:
        options = read_options(data)
        if labels == "ignored":
            options = dataclasses.replace(options, label_column=None)
        return Corpus.open(source, options, labels, tokenizer)

    def each_file(role: str, labels: LabelUse) -> list[Dataset]:
        named = zip(set_names(files[role]), files[role], strict=True)
        return [_whole(name, open_corpus(file, labels), classes) for name, file in named]

    corpus = open_corpus(files["train"], "required")
    counts = np.bincount(corpus.labels + 1)[1:]
    classes = class_names(corpus.label_names, counts.tolist())
    if len(classes) < 2:
        raise TempflaxError(
            f"{corpus.name}: expected at least two classes; found {list(classes)}. "
            "Check --label_column."
        )
    train = _with_text(_labelled(_whole(_joint_name(files["train"]), corpus, classes)))
    dev = [_labelled(dataset) for dataset in each_file("dev", "required")]
    evals = each_file("eval", "optional")
    unlabeled = None
    if files["unlabeled"]:
        corpus = open_corpus(files["unlabeled"], "ignored")
        unlabeled = _with_text(_whole(_joint_name(files["unlabeled"]), corpus, classes))

    if data.exclude_eval_texts:
        train = _apart_from(train, dev + evals)
    if not dev and len(train):
        train, held_out = _hold_out(train, data.dev_fraction, config.seed)
        dev = [held_out]
    if unlabeled and data.exclude_eval_texts:
        unlabeled = _apart_from(unlabeled, dev + evals)
    if unlabeled and config.pseudo_labels.max_rows:
        ranks = np.random.default_rng(config.seed).permutation(len(unlabeled))
        unlabeled = unlabeled.without(ranks >= config.pseudo_labels.max_rows, "past max_rows")
    for dataset in [train, *dev, *([] if unlabeled is None else [unlabeled])]:
        if not len(dataset):
            account = ", ".join(f"{count:,} {why}" for why, count in dataset.left_out.items())
            raise TempflaxError(f"{dataset.name}: no rows are left to use ({account}).")
    return RunData(classes, train, dev, unlabeled, evals)


def _joint_name(singles: Sequence[Any]) -> str:
    return sources.display_name(set_names(singles))


def _whole(name: str, corpus: Corpus, classes: Sequence[str]) -> Dataset:
    # A blank's code is -1, which picks the None at the end.
    labels = class_indices([*corpus.label_names, None], classes, corpus.name)[corpus.labels]
    return Dataset(name, corpus, np.arange(len(corpus)), labels, dict(corpus.skipped))


def _labelled(dataset: Dataset) -> Dataset:
    return dataset.without(dataset.labels < 0, "without a label")


def _with_text(dataset: Dataset) -> Dataset:
    return dataset.without(dataset.keys == BLANK_KEY, "without a text")


def is_among(keys: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`np.isin`, without sorting the millions of `keys`."""
    others = np.sort(others)
    return others[np.searchsorted(others, keys) % len(others)] == keys


def _apart_from(dataset: Dataset, scored: Sequence[Dataset]) -> Dataset:
    if not any(scored):
        return dataset
    keys = np.concatenate([other.keys for other in scored])
    return dataset.without(is_among(dataset.keys, keys), "also in dev or eval")


def _hold_out(train: Dataset, fraction: float, seed: int) -> tuple[Dataset, Dataset]:
    """Copies of a text stay together, and every class keeps a text in train."""
    keys, first_rows = np.unique(train.keys, return_index=True)
    order = np.random.default_rng(seed).permutation(len(keys))
    _, one_per_class = np.unique(train.labels[first_rows[order]], return_index=True)
    spare = np.delete(keys[order], one_per_class)
    if not len(spare):
        raise TempflaxError(
            f"{train.name}: too few different texts to hold some out. Give --config.data.dev."
        )
    count = max(1, round(min(fraction, _MOST_HELD_OUT / len(train)) * len(keys)))
    is_dev = is_among(train.keys, spare[:count])
    dev = Dataset(HELD_OUT, train.corpus, train.rows[is_dev], train.labels[is_dev], {})
    return train.without(is_dev, "held out as dev"), dev
