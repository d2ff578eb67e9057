"""What every format's reader is given (a Scan) and what it hands back (Cells)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tempflax.errors import TempflaxError

CHUNK_ROWS = 8192
CHUNK_CHARS = 2**20
MAX_RECORD_CHARS = 2**24

LabelUse = Literal["required", "optional", "ignored"]


@dataclass(frozen=True)
class ReadOptions:
    """The flags of every command that reads a file. A column is a name, a path or a position."""

    text_column: str | None = None
    date_column: str | None = None
    label_column: str | None = None
    encoding: str = "utf-8"
    date_order: str | None = None
    sheet: str | None = None


@dataclass
class Layout:
    """How one file was read."""

    name: str
    format: str = ""
    sheet: str | None = None
    delimiter: str | None = None
    header_line: int | None = None
    text_column: str | None = None
    date_column: str | None = None
    label_column: str | None = None
    id_column: str | None = None
    date_style: str | None = None
    rows: int = 0


@dataclass
class Cells:
    """The chosen columns of some records, as stored. `places` says where each record starts."""

    places: Sequence[int]
    text: list[Any]
    date: list[Any]
    label: list[Any] | None = None
    id: list[Any] | None = None


@dataclass
class Scan:
    """The state of one pass over one file."""

    layout: Layout
    options: ReadOptions
    labels: LabelUse
    skipped: Counter[str] = field(default_factory=Counter)
    unit: str = "line"  # What `Cells.places` counts.
    last_line: int = 1  # The line that decoding has reached.

    def error(self, problem: str, place: int | None = None) -> TempflaxError:
        where = "" if place is None else f", {self.unit} {place}"
        return TempflaxError(f"{self.layout.name}{where}: {problem}")

    def too_long(self, place: int) -> TempflaxError:
        return self.error(
            f"a record is longer than the limit of {MAX_RECORD_CHARS:,} characters. "
            "Check for a quote or bracket left open, and save one text per record.",
            place,
        )


def shown(value: object) -> str:
    """A value as quoted in a message."""
    text = repr(value[:80] if isinstance(value, str | bytes) else value)
    return text if len(text) <= 70 else text[:67] + "..."
