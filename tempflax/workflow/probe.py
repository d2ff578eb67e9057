"""The paper's Table 1: the same texts under a range of years."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from tempflax.config import ComputeConfig
from tempflax.data.dates import FIRST_YEAR, LAST_YEAR
from tempflax.data.reader import Reader, ReadOptions, label_key
from tempflax.errors import TempflaxError
from tempflax.files import PathLike, as_path
from tempflax.training.devices import Devices
from tempflax.workflow.classifier import Classifier
from tempflax.workflow.plain_text import printable

MAX_TEXTS = 10_000
_YEARS = re.compile(r"\s*(\d{4})\s*(?:-\s*(\d{4})\s*)?")


def parse_years(given: str) -> list[int]:
    """Reads `2013-2016,2021`."""
    years: set[int] = set()
    for part in given.split(","):
        match = _YEARS.fullmatch(part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not FIRST_YEAR <= first <= last <= LAST_YEAR:
            raise TempflaxError(
                f"--years: expected years from {FIRST_YEAR} to {LAST_YEAR} or rising ranges, such "
                f"as 2013-2016,2021; found {part!r}."
            )
        years.update(range(first, last + 1))
    return sorted(years)


def read_texts(source: str, options: ReadOptions) -> list[str]:
    """The lines of a `.txt` file, which need no dates; else the texts of any other source."""
    if source.lower().endswith(".txt"):
        texts = _lines(source, options.encoding)
    else:
        texts = (text for rows in Reader(source, options, "ignored") for text in rows.texts)
    first = list(itertools.islice(texts, MAX_TEXTS + 1))
    if not 0 < len(first) <= MAX_TEXTS:
        raise TempflaxError(
            f"{source}: expected 1 to {MAX_TEXTS:,} texts to probe; found "
            f"{'more. Give a sample of them' if first else 'none'}."
        )
    return first


def _lines(path: str, encoding: str) -> Iterator[str]:
    try:
        with as_path(path).open(encoding=encoding) as file:
            yield from filter(str.strip, (line.strip("\ufeff\n") for line in file))
    except (UnicodeError, LookupError) as error:
        raise TempflaxError(
            f"{path}: expected {encoding} text ({error}). Give the file's --encoding."
        ) from None


@dataclasses.dataclass(frozen=True)
class Probe:
    texts: Sequence[str]
    years: Sequence[int]
    model: Classifier
    probabilities: np.ndarray  # [texts, years, classes]

    @classmethod
    def run(
        cls,
        folder: PathLike,
        compute: ComputeConfig,
        texts: Sequence[str],
        years: Sequence[int] | None,
    ) -> "Probe":
        # Never int8, whose rounding could pass for a small effect of the year.
        precision = Devices.available().float_precision(compute.precision)
        model = Classifier(folder, dataclasses.replace(compute, precision=precision))
        years = years or model.card.trained_years
        repeated = [text for text in texts for _ in years]
        flat = model.probabilities(repeated, list(years) * len(texts), literal_years=True)
        return cls(texts, years, model, flat.reshape(len(texts), len(years), -1))

    def records(self) -> Iterator[dict[str, Any]]:
        labels = self.model.labels
        for text, by_year in zip(self.texts, self.probabilities, strict=True):
            for year, shares in zip(self.years, by_year, strict=True):
                named = dict(zip(labels, shares.round(7).tolist(), strict=True))
                label = labels[shares.argmax()]
                yield {"text": text, "year": year, "label": label, "probabilities": named}

    def table(self, label: str | None = None) -> str:
        """The probability of `label`: unless given, the second of two, or a text's likeliest."""
        card, rows = self.model.card, []
        shown = self.probabilities.mean(1).argmax(-1)
        if label is not None or len(card.labels) == 2:
            shown[:] = 1 if label is None else _place_of(label, card.labels)
        for text, place, by_year in zip(self.texts, shown, self.probabilities, strict=True):
            cells = [f"{share:.3f}" for share in by_year[:, place]]
            rows.append([printable(text, 60), printable(card.labels[place], 30), *cells])
        years = [f"{year}{'*' * (year not in card.trained_years)}" for year in self.years]
        lines = [tabulate(rows, ["text", "probability of", *years], disable_numparse=True)]
        if not card.text_format.year_prefix:
            lines.append("This model reads no year prefix, so the year changes nothing.")
        elif set(self.years) - set(card.trained_years):
            instead = " predict reads the nearest that it did." * (card.unseen_years == "nearest")
            lines.append(f"* The model never trained on this year.{instead}")
        return "\n".join(lines)


def _place_of(label: str, labels: Sequence[str]) -> int:
    keys = [label_key(name) for name in labels]
    if label_key(label) not in keys:
        raise TempflaxError(
            f"--label: expected one of {printable(', '.join(labels), 400)}; found {label!r}."
        )
    return keys.index(label_key(label))
