"""The one reader behind every command: any source in, chunks of texts, years and labels out."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any

import numpy as np

from tempflax.data import dates, formats, sources
from tempflax.data.scan import CHUNK_ROWS, Cells, LabelUse, Layout, ReadOptions, Scan, shown
from tempflax.errors import TempflaxError

__all__ = ["Layout", "ReadOptions", "Reader", "Rows", "label_key"]

# "NA" and "none" are left alone: they can be the names of classes.
_NO_LABEL = re.compile(r"|nan|NaN|#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")
_SCIENTIFIC = re.compile(r"[+-]?[0-9](\.[0-9]+)?[eE][+-][0-9]{2}")
_WHOLE_NUMBER = re.compile(r"(?:\+|(-))?([0-9]+)(?:[.,]0+)?")


@dataclass
class Rows:
    """Consecutive records. `labels` and `ids` are None where the file has no such column."""

    texts: list[str]
    years: np.ndarray
    labels: list[str | None] | None
    ids: list[str] | None

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, part: slice) -> "Rows":
        labels, ids = self.labels and self.labels[part], self.ids and self.ids[part]
        return Rows(self.texts[part], self.years[part], labels, ids)


class Reader:
    """Streams a source as Rows, in input order and constant memory.

    After a pass, `layouts` says how each file was read and `skipped` counts what was no record.
    """

    def __init__(
        self, source: Any, options: ReadOptions | None = None, labels: LabelUse = "optional"
    ):
        self.name = sources.display_name(source)
        self.layouts: list[Layout] = []
        self.skipped: Counter[str] = Counter()
        self._sources = sources.expand(source)
        self._options = options or ReadOptions()
        self._labels = labels

    def __iter__(self) -> Iterator[Rows]:
        self.layouts, self.skipped = [], Counter()
        for source in self._sources:
            layout = Layout(sources.display_name(source))
            outer = Scan(layout, self._options, self._labels, self.skipped)
            files_before = len(self.layouts)
            for scan, cells in formats.read_source(source, outer):
                if not scan.layout.rows:
                    self.layouts.append(scan.layout)
                scan.layout.rows += len(cells.text)
                yield from _chunks(to_rows(cells, scan))
            if len(self.layouts) == files_before:
                self.skipped["files without rows"] += 1
        if not self.layouts:
            raise TempflaxError(f"{self.name}: expected rows with a text and a date, found none.")


def label_key(label: str) -> str:
    """What the spellings of one class share: `Very  good.` and `very good` have one key."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".") or label


def _chunks(rows: Rows) -> Iterator[Rows]:
    return (rows[start : start + CHUNK_ROWS] for start in range(0, len(rows), CHUNK_ROWS))


def to_rows(cells: Cells, scan: Scan) -> Rows:
    layout, order = scan.layout, scan.options.date_order
    try:
        years = dates.to_years(cells.date, order)
    except dates.DateError as error:
        raise scan.error(
            f"column {layout.date_column!r}: {error.problem} "
            "Correct it, or choose another column with --date_column.",
            cells.places[error.index],
        ) from None
    layout.date_style = layout.date_style or dates.date_style(cells.date[0], order)

    def strings(role: str, values: list[Any]) -> list[str]:
        def refuse(index: int) -> TempflaxError:
            return scan.error(
                f"column {getattr(layout, f'{role}_column')!r}: expected one {role}, found "
                f"{shown(values[index])}. Correct it, or choose a column with --{role}_column.",
                cells.places[index],
            )

        return _strings(values, refuse)

    labels = ids = None
    if cells.label is not None:
        written = strings("label", cells.label)
        canonical = {label: _canonical(label) for label in set(written)}
        labels = list(map(canonical.__getitem__, written))
    if cells.id is not None:
        ids = _strings(cells.id, None)
    return Rows(strings("text", cells.text), years, labels, ids)


def _canonical(label: str) -> str | None:
    label = label.strip(" \u200b\ufeff").strip()
    if _NO_LABEL.fullmatch(label):
        return None
    if _SCIENTIFIC.fullmatch(label):
        label = str(float(label))
    if match := _WHOLE_NUMBER.fullmatch(label):
        return (match[1] or "") + match[2]
    return label


def _strings(values: list[Any], refuse: Callable[[int], Exception] | None) -> list[str]:
    """Every value as valid Unicode, with "" for a missing one."""
    try:
        "".join(values).encode()  # The quickest check that there is nothing to do.
        return values
    except (TypeError, UnicodeEncodeError):
        if set(map(type, values)) == {int}:
            return list(map(str, values))
    strings = []
    for index, value in enumerate(values):
        if type(value) is not str:
            value = _spelled(value)
            if value is None:
                if refuse:
                    raise refuse(index)
                value = str(values[index])
        if not value.isascii():  # A text cut inside an emoji ends in half a surrogate pair.
            value = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        strings.append(value)
    return strings


def _spelled(value: Any) -> str | None:
    """A typed value as its owner would write it, or None if it is not a single value."""
    if isinstance(value, list | tuple | dict | set | np.ndarray):
        return None
    if value is None or value != value:
        return ""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)
