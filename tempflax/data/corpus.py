"""A source, read and tokenized once into flat files that are memory-mapped from then on."""

import contextlib
import dataclasses
import functools
import itertools
import string
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

import tempflax
from tempflax.background import prefetch
from tempflax.cache import cached
from tempflax.data import sources
from tempflax.data.ragged import Ragged
from tempflax.data.reader import Reader, ReadOptions, Rows
from tempflax.data.scan import LabelUse
from tempflax.data.tokenizer import Tokenizer
from tempflax.errors import TempflaxError
from tempflax.files import read_json, write_json
from tempflax.progress import Progress

MAX_CLASSES = 10_000
_COLUMNS = {"years": np.int16, "labels": np.int32, "keys": np.uint64}
_RAGGED = {"tokens": np.int32, "texts": np.uint8, "ids": np.uint8}
_BLOCK_ROWS = 1 << 16
_NOT_WORDS = (string.punctuation + string.whitespace).encode()


def text_keys(texts: Sequence[str]) -> np.ndarray:
    """Hashes that are equal for texts that differ only in case, spacing and ASCII punctuation."""
    digest = xxhash.xxh3_64_intdigest
    keys = [
        digest(text.lower().encode().translate(None, _NOT_WORDS) or text.strip().encode())
        for text in texts
    ]
    return np.array(keys, np.uint64)


BLANK_KEY = text_keys([""])[0]


def tokenized(chunks: Iterable[Rows], tokenizer: Tokenizer) -> Iterator[tuple[Rows, Ragged]]:
    """Reading, tokenizing and the caller's work each get a thread."""
    return prefetch((rows, tokenizer.bodies(rows.texts)) for rows in prefetch(chunks))


class Corpus:
    def __init__(self, folder: Path, name: str, fingerprint: str) -> None:
        self._folder, self.name, self.fingerprint = folder, name, fingerprint
        about = read_json(folder / "about.json")
        self.label_names: list[str] = about["label_names"]  # As spelled; `labels` indexes them.
        self.has_ids: bool = about["has_ids"]
        self.skipped: dict[str, int] = about["skipped"]
        self.years, self.labels, self.keys = (self._map(*item) for item in _COLUMNS.items())

    @classmethod
    def open(
        cls, source: Any, options: ReadOptions, labels: LabelUse, tokenizer: Tokenizer
    ) -> "Corpus":
        reader = Reader(source, options, labels)
        contents = sources.fingerprint(source)
        how = [dataclasses.astuple(options), labels, tokenizer.fingerprint, tempflax.__version__]
        folder = cached("tokens", [contents, how], functools.partial(_write, reader, tokenizer))
        return cls(folder, reader.name, contents)

    def __len__(self) -> int:
        return len(self.years)

    def body_lengths(self) -> np.ndarray:
        return np.diff(self._map("tokens.offsets", np.int64)).astype(np.int32)

    def bodies(self, rows: np.ndarray, limit: int) -> Ragged:
        """`rows` must be in rising order, here and below."""
        return self._take("tokens", rows, limit)

    def texts(self, rows: np.ndarray) -> list[str]:
        return self._strings("texts", rows)

    def ids(self, rows: np.ndarray) -> list[str]:
        return self._strings("ids", rows)

    def _strings(self, name: str, rows: np.ndarray) -> list[str]:
        ragged = self._take(name, rows)
        data, offsets = ragged.values.tobytes(), ragged.offsets.tolist()
        return [data[start:end].decode() for start, end in itertools.pairwise(offsets)]

    def _take(self, name: str, rows: np.ndarray, limit: int | None = None) -> Ragged:
        # Each block maps the files anew, so the pages that it touched do not stay resident.
        parts = []
        for block in np.split(rows, np.flatnonzero(np.diff(rows // _BLOCK_ROWS)) + 1):
            whole = Ragged(self._map(name, _RAGGED[name]), self._map(f"{name}.offsets", np.int64))
            parts.append(whole.take(block, limit))
        return Ragged.concatenate(parts)

    def _map(self, name: str, dtype: Any) -> np.ndarray:
        path = self._folder / name
        return (
            np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)
        )


def _utf8(strings: Sequence[str]) -> Ragged:
    encoded = [string.encode() for string in strings]
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return Ragged.from_lengths(np.frombuffer(b"".join(encoded), np.uint8), lengths)


def _write(reader: Reader, tokenizer: Tokenizer, folder: Path) -> None:
    codes: dict[str | None, int] = {None: -1}
    ends = dict.fromkeys(_RAGGED, 0)
    has_ids = False
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(Progress(f"reading {reader.name}", None, "rows"))
        names = [*_COLUMNS, *_RAGGED, *(f"{name}.offsets" for name in _RAGGED)]
        files = {name: stack.enter_context((folder / name).open("wb")) for name in names}
        for name in _RAGGED:
            files[f"{name}.offsets"].write(np.int64(0).tobytes())
        for rows, bodies in tokenized(reader, tokenizer):
            labels = [codes.setdefault(label, len(codes) - 1) for label in rows.labels or ()]
            if len(codes) - 1 > MAX_CLASSES:
                raise TempflaxError(
                    f"{reader.name}: expected at most {MAX_CLASSES:,} different labels; found "
                    "more. Is this the right column? Choose another with --label_column."
                )
            has_ids |= rows.ids is not None
            columns = rows.years, labels or [-1] * len(rows), text_keys(rows.texts)
            for (name, dtype), values in zip(_COLUMNS.items(), columns, strict=True):
                files[name].write(np.asarray(values, dtype).tobytes())
            raggeds = bodies, _utf8(rows.texts), _utf8(rows.ids or [""] * len(rows))
            for name, ragged in zip(_RAGGED, raggeds, strict=True):
                files[name].write(ragged.values.tobytes())
                files[f"{name}.offsets"].write((ragged.offsets[1:] + ends[name]).tobytes())
                ends[name] += len(ragged.values)
            progress.advance(len(rows))
    about = {"label_names": list(codes)[1:], "has_ids": has_ids, "skipped": reader.skipped}
    write_json(folder / "about.json", about)
