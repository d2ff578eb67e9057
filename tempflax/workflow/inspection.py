"""One pass over some files that counts what is in them, before any training."""

import contextlib
import dataclasses
import pickle
import re
import string
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from tempflax.background import prefetch
from tempflax.cache import cache_folder
from tempflax.config import Config
from tempflax.data import sources
from tempflax.data.corpus import BLANK_KEY, MAX_CLASSES, text_keys, tokenized
from tempflax.data.labels import class_names
from tempflax.data.reader import Reader, Rows, label_key
from tempflax.data.tokenizer import Tokenizer
from tempflax.data.tokens import Prefixes
from tempflax.data.writer import write_records
from tempflax.errors import TempflaxError
from tempflax.files import PathLike
from tempflax.progress import Progress
from tempflax.workflow.base_model import BaseModel
from tempflax.workflow.datasets import read_options, set_names

# Marks that one text pipeline keeps and another removes.
TRAITS = {
    "punctuation": re.compile(f"[{re.escape(string.punctuation)}]"),
    "capitals": re.compile(r"[A-ZÀ-ÖØ-Þ\u0391-\u03a9\u0410-\u042f]"),
    "digits": re.compile(r"\d"),
    "non-ASCII": re.compile(r"[^\x00-\x7f]"),
    "emoji": re.compile(r"[\u2600-\u27bf\U0001f000-\U0001faff]"),
    "@handles": re.compile(r"@\w"),
    "#hashtags": re.compile(r"#\w"),
    "links": re.compile(r"https?://|www\."),
    "HTML": re.compile(r"&(amp|lt|gt|quot|#\d+);|<(br|/\w+) ?/?>"),
    "line breaks": re.compile(r"\n"),
}
_ROWS_SEARCHED_IN_FULL = 10_000
_MOST_FILES_APART = 12


class Contents:
    """What one source holds. Of each row, only a hash stays in memory."""

    def __init__(self, name: str, reader: Reader) -> None:
        self.name, self.reader = name, reader
        self.rows = self.blank_texts = 0
        self.has_labels = False
        self.counts: Counter[tuple[int, str | None]] = Counter()  # By year and spelling.
        self.lengths: Counter[int] = Counter()  # Texts by their tokens, the prefix included.
        self.keys = np.empty(0, np.uint64)  # Of the different texts, sorted.
        self._with_trait: Counter[str] = Counter()
        self._searched = 0

    def read(self, tokenizer: Tokenizer | None) -> Iterator[Rows]:
        """Counts the rows as it yields them."""
        keys, spellings = [], set()
        with Progress(f"reading {self.name}", None, "rows") as progress:
            for rows in self._measured(tokenizer) if tokenizer else prefetch(self.reader):
                labels = rows.labels or [None] * len(rows)
                spellings.update(labels)
                if len(spellings - {None}) > MAX_CLASSES:
                    raise TempflaxError(
                        f"{self.reader.name}: expected at most {MAX_CLASSES:,} different labels; "
                        "found more. Choose the right column with --label_column."
                    )
                self.counts.update(zip(rows.years.tolist(), labels, strict=True))
                self.has_labels |= rows.labels is not None
                self._search(rows.texts)
                keys.append(text_keys(rows.texts))
                self.rows += len(rows)
                progress.advance(len(rows))
                yield rows
        every = np.sort(np.concatenate(keys))
        self.blank_texts = int((every == BLANK_KEY).sum())
        self.keys = every[np.append(True, every[1:] != every[:-1]) & (every != BLANK_KEY)]

    @property
    def repeats(self) -> int:
        return self.rows - self.blank_texts - len(self.keys)

    def share_with(self, trait: str) -> float:
        return self._with_trait[trait] / self._searched

    def _measured(self, tokenizer: Tokenizer) -> Iterator[Rows]:
        prefixes = Prefixes.of(tokenizer)
        for rows, bodies in tokenized(self.reader, tokenizer):
            self.lengths.update(prefixes.uncut_lengths(bodies.lengths, rows.years).tolist())
            yield rows

    def _search(self, texts: Sequence[str]) -> None:
        """The sample thins out as the file goes on, and each text counts for those passed over."""
        stride = 1 + self.rows // _ROWS_SEARCHED_IN_FULL
        sample = texts[-self.rows % stride :: stride]
        self._searched += stride * len(sample)
        for trait, pattern in TRAITS.items():
            self._with_trait[trait] += stride * sum(map(bool, map(pattern.search, sample)))


@dataclasses.dataclass(frozen=True)
class Inspection:
    files: list[Contents]
    classes: dict[str, str]  # Each spelling's class, named as a run would name it.
    model: str
    max_tokens: int | None
    tokenizer_problem: str | None


def inspect(inputs: Sequence[Any], config: Config, output: PathLike | None = None) -> Inspection:
    """Each file is counted apart; past a dozen, the files of each input are counted together."""
    singles = sources.expand(inputs)
    groups = singles if len(singles) <= _MOST_FILES_APART else inputs
    options = read_options(config.data)
    named = zip(set_names(groups), groups, strict=True)
    files = [Contents(name, Reader(group, options)) for name, group in named]
    tokenizer = problem = None
    try:
        tokenizer = BaseModel.open(config.model, weights=False).tokenizer
    except TempflaxError as error:
        problem = str(error)

    with contextlib.ExitStack() as stack:
        # A class's name is known only at the end, and a pipe cannot be read twice.
        spool = output and stack.enter_context(tempfile.TemporaryFile(dir=cache_folder("tokens")))
        for file in files:
            for rows in file.read(tokenizer):
                if spool:
                    pickle.dump(rows, spool)
        classes = _classes(files)
        if spool:
            write_records(output, _records(spool, classes, any(f.has_labels for f in files)))
    max_tokens = tokenizer.format.max_tokens if tokenizer else None
    return Inspection(files, classes, config.model.name, max_tokens, problem)


def _classes(files: Sequence[Contents]) -> dict[str, str]:
    spellings: Counter[str] = Counter()
    for file in files:
        for (_, label), count in file.counts.items():
            if label is not None:
                spellings[label] += count
    names = {label_key(n): n for n in class_names(list(spellings), list(spellings.values()))}
    return {spelling: names[label_key(spelling)] for spelling in spellings}


def _records(spool: IO[bytes], classes: dict[str, str], labelled: bool) -> Iterator[dict[str, Any]]:
    end = spool.tell()
    spool.seek(0)
    while spool.tell() < end:
        rows = pickle.load(spool)
        labels = rows.labels or [None] * len(rows)
        for text, year, label in zip(rows.texts, rows.years.tolist(), labels, strict=True):
            record = {"text": text, "year": year}
            yield record | {"label": classes.get(label)} if labelled else record
