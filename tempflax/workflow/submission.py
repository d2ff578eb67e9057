"""The zip that LongEval 2023 Task 2 takes, for its practice round or its test round."""

import re
import zipfile
from typing import Any

import numpy as np

from tempflax.data import sources
from tempflax.data.reader import Reader, ReadOptions, label_key
from tempflax.errors import TempflaxError
from tempflax.files import PathLike, atomic_write
from tempflax.progress import say
from tempflax.workflow.classifier import Classifier
from tempflax.workflow.plain_text import printable

SETS = ("within", "short", "long")
ROUNDS = {"test": ("test", 3), "practice": ("eval", 2)}  # The files' infix, and how many sets.
_LABELS = {"negative", "positive"}
_SEPARATORS = re.compile(r"[\t\n\r]")


def write_submission(
    model: Classifier, inputs: Any, round_name: str, output: PathLike, options: ReadOptions
) -> None:
    """The inputs may come in any order: their years say which is which."""
    if set(map(label_key, model.labels)) != _LABELS:
        raise TempflaxError(
            "Expected a model with the competition's labels, negative and positive; found "
            f"{printable(', '.join(model.labels), 200)}. Choose another --model."
        )
    if round_name not in ROUNDS:
        raise TempflaxError(f"--round: expected {' or '.join(ROUNDS)}; found {round_name!r}.")
    infix, count = ROUNDS[round_name]
    singles = sources.expand(inputs)
    if len(singles) != count:
        raise TempflaxError(
            f"Expected {count} files for the {round_name} round ({', '.join(SETS[:count])}); "
            f"found {len(singles)}. Check --input and --round."
        )
    by_year: dict[int, tuple[str, list[str], np.ndarray]] = {}
    for single in singles:
        reader = Reader(single, options, "ignored")
        chunks = list(reader)
        years = np.concatenate([rows.years for rows in chunks])
        year = int(np.median(years))
        if year in by_year:
            raise TempflaxError(
                f"Expected each file to be from another year; found {by_year[year][0]} and "
                f"{reader.name} both from {year}. Check --input."
            )
        by_year[year] = reader.name, [text for rows in chunks for text in rows.texts], years

    contents = dict.fromkeys(SETS, "")
    for role, year in zip(SETS, sorted(by_year), strict=False):
        name, texts, years = by_year[year]
        say(f"{role}: {name}, {len(texts):,} rows, {year}")
        contents[role] = _lines(texts, model.predict(texts, years))
    with atomic_write(output, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        for role, lines in contents.items():
            # Without a time, equal predictions give equal bytes.
            entry = zipfile.ZipInfo(f"submission/predicted_{infix}_{role}.txt")
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, lines, zipfile.ZIP_DEFLATED)


def _lines(texts: list[str], labels: list[str]) -> str:
    if broken := sum(bool(_SEPARATORS.search(text)) for text in texts):
        say(f"{broken:,} texts have tabs or line breaks, which the format can only hold as spaces")
    return "".join(
        f"{number}\t{_SEPARATORS.sub(' ', text)}\t{label_key(label)}\n"
        for number, (text, label) in enumerate(zip(texts, labels, strict=True), 1)
    )
