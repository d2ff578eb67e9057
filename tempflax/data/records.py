"""Nested records, from JSON: names their fields and picks out the columns."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tempflax.data.columns import USUAL_NAMES, choose_columns, named
from tempflax.data.scan import Cells, Scan

MAX_NAME_DEPTH = 8
Path = tuple[str, ...]

# Where Twitter keeps a post's text, longest first.
_TWEET_TEXTS: list[Path] = [
    ("extended_tweet", "full_text"),
    ("note_tweet", "text"),
    ("full_text",),
    ("text",),
]


def _paths(record: dict[str, Any], parent: Path = ()) -> Iterator[Path]:
    for key, value in record.items():
        if isinstance(value, dict) and value and len(parent) + 1 < MAX_NAME_DEPTH:
            yield from _paths(value, (*parent, key))
        else:
            yield (*parent, key)


def field_paths(records: Iterable[dict[str, Any]]) -> list[Path]:
    """Every field that any of the records has, the shallow ones first."""
    return sorted(dict.fromkeys(path for record in records for path in _paths(record)), key=len)


def _values(records: Sequence[Any], path: Path) -> list[Any]:
    values = [record.get(path[0]) for record in records]
    for key in path[1:]:
        values = [value.get(key) if isinstance(value, dict) else None for value in values]
    return values


class Picker:
    """Chooses the columns among some field paths, then takes them from records."""

    def __init__(self, paths: list[Path], scan: Scan):
        chosen = choose_columns([".".join(path) for path in paths], scan)
        self.scan = scan
        self.paths = {role: paths[position] for role, position in chosen.items()}
        automatic = not scan.options.text_column and self.paths["text"] in _TWEET_TEXTS
        self.text_paths = _TWEET_TEXTS if automatic else [self.paths["text"]]
        # Writers leave out empty fields, so the first label may come long after the first record.
        awaited = "label" not in self.paths and scan.labels != "ignored"
        self.late_labels = set(USUAL_NAMES["label"][0].split() if awaited else ())
        self.late_labels -= {path[0] for path in paths}
        self.keys = {path[0] for path in (*self.paths.values(), *self.text_paths)}
        self.keys |= self.late_labels
        self._checked: set[tuple[str, ...]] = set()

    def pick(self, places: Sequence[int], records: Sequence[dict[str, Any]]) -> Cells:
        present = set().union(*records)
        if "label" not in self.paths and (late := self.late_labels & present):
            self.scan.layout.label_column = min(late)
            self.paths["label"] = (min(late),)
        picked = {role: _values(records, path) for role, path in self.paths.items()}
        text_paths = [path for path in self.text_paths if path[0] in present]
        if text_paths != [self.paths["text"]]:
            for path in reversed(text_paths):
                pairs = zip(_values(records, path), picked["text"], strict=True)
                picked["text"] = [old if new in (None, "") else new for new, old in pairs]
        return Cells(places, **picked)

    def check_names(self, place: int, record: dict[str, Any]) -> None:
        """Refuses a record that keeps a column under another name, which would read as blank."""
        if tuple(record) in self._checked:
            return
        if len(self._checked) < 1000:
            self._checked.add(tuple(record))
        for role in ("text", "label"):
            path = self.paths.get(role)
            if not path or path[0] in record:
                continue
            names = [key for key in record if key not in self.keys]
            names.insert(0, path[0])  # So that a lesser name, such as `title`, is no rival.
            if rivals := [i for i in named(names, role, self.scan.options) if i]:
                raise self.scan.error(
                    f"expected the {role} in {'.'.join(path)!r}, as in other records, but found "
                    f"{names[rivals[0]]!r}. Use one name throughout, or give --{role}_column.",
                    place,
                )
