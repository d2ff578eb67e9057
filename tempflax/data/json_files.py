"""Reads JSON Lines, JSON arrays and pages of records, one block of text at a time."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypedDict

import msgspec

from tempflax.data.columns import named
from tempflax.data.records import Picker, field_paths
from tempflax.data.scan import CHUNK_CHARS, MAX_RECORD_CHARS, Cells, Scan, shown
from tempflax.data.text import whole_lines
from tempflax.errors import TempflaxError

# Slower than msgspec, but it takes what real files hold: NaN, raw tabs, half a surrogate pair.
# Fractions stay strings, so the id 1105.1060 keeps its last digit.
_LENIENT = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None, strict=False)
_GAP = re.compile(r"[\s,\ufeff]*")
_FIRST_LIST = re.compile(r":\s*\[(?=\s*\{)")
_NOTICES = {"delete", "limit", "scrub_geo", "status_withheld", "user_withheld", "warning", "info"}
_PAGE_KEYS = ("data", "statuses", "results", "records", "rows", "items", "tweets", "messages")


def read_json(text: Iterable[str], scan: Scan) -> Iterator[Cells]:
    text = iter(text)
    first = next(text)
    blocks = itertools.chain([first], text)
    head, newline, _ = first.lstrip().partition("\n")
    if newline and head.startswith("{") and _is_json(head):
        scan.layout.format = "JSON Lines"
        return _read_lines(whole_lines(blocks, scan), _Records(scan))
    scan.layout.format = "JSON"
    return _read_document(blocks, _Records(scan))


def _after_gap(text: str, at: int) -> int:
    return _GAP.match(text, at).end()  # type: ignore[union-attr]  # It matches "" too.


def _is_json(text: str) -> bool:
    try:
        _LENIENT.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


class _Records:
    """Collects the records among JSON values. The first batch decides the columns."""

    def __init__(self, scan: Scan):
        self.scan = scan
        self.picker: Picker | None = None
        self.expected: frozenset[str] = frozenset()  # With these keys, a record needs no checks.
        self.places: list[int] = []
        self.records: list[dict[str, Any]] = []

    def add(self, place: int, value: Any) -> None:
        if self.expected and type(value) is dict and value.keys() >= self.expected:
            self.places.append(place)
            self.records.append(value)
            return
        for record in _unpack(value, self.scan):
            if record is None or record == {}:
                self.scan.skipped["blank rows"] += 1
            elif not isinstance(record, dict):
                raise self.scan.error(
                    f'expected a record like {{"text": ..., "date": ...}}, found {shown(record)}.',
                    place,
                )
            elif record.keys() <= _NOTICES and isinstance(next(iter(record.values())), dict):
                self.scan.skipped["Twitter notices"] += 1
            elif "meta" in record and record.keys() <= {"meta", "errors", "__twarc"}:
                self.scan.skipped["empty pages"] += 1
            else:
                if self.picker:
                    self.picker.check_names(place, record)
                self.places.append(place)
                self.records.append(record)

    def flush(self) -> Iterator[Cells]:
        if not self.records:
            return
        if self.picker is None:
            self.picker = Picker(field_paths(self.records), self.scan)
            self.expected = frozenset(path[0] for path in self.picker.paths.values())
        yield self.picker.pick(self.places, self.records)
        self.places, self.records = [], []


def _unpack(value: Any, scan: Scan) -> list[Any]:
    """The records in a value: itself, an API page's list, or the rows of pandas' column forms."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if isinstance(value.get("columns"), list) and _is_list_of(value.get("data"), list):
        names = list(map(str, value["columns"]))
        return [dict(zip(names, row, strict=False)) for row in value["data"]]
    columns = list(value.values())
    if _is_list_of(columns, dict) and all(map(str.isdecimal, value)):
        return columns
    if len(columns) > 1 and _is_list_of(columns, dict) and all(map(str.isdecimal, columns[0])):
        rows = dict.fromkeys(row for column in columns for row in column)
        return [{name: column.get(row) for name, column in value.items()} for row in rows]
    flat_lists = _is_list_of(columns, list) and not any(_is_list_of(c, dict) for c in columns)
    if len(columns) > 1 and flat_lists and len(set(map(len, columns))) == 1:
        return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    lists = [key for key, item in value.items() if _is_list_of(item, dict) or item == []]
    if not lists:
        return [value]
    names = [key for key, item in value.items() if not isinstance(item, list | dict)]
    if named(names, "text", scan.options) and named(names, "date", scan.options):
        return [value]
    pages = [key for key in lists if value[key] and _has_text(value[key][0], scan)]
    pages = pages or [key for key in lists if key in _PAGE_KEYS]
    if len(pages) > 1:
        raise scan.error(f"records are listed under {' and '.join(pages[:5])}. Save one per file.")
    return value[pages[0]] if pages else [value]


def _has_text(record: dict[str, Any], scan: Scan) -> bool:
    return all(named(list(record), role, scan.options) for role in ("text", "date"))


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is kind for item in value)


def _malformed(error: Exception, scan: Scan, line: int) -> TempflaxError:
    if isinstance(error, RecursionError):
        return scan.error("a record is nested too deeply; 500 levels are always read.", line)
    if not isinstance(error, json.JSONDecodeError):
        return scan.error("a number has thousands of digits. Write it as a string.", line)
    cut = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
    cause = "the record is cut off" if cut else f"found {shown(error.doc[error.pos :][:30])}"
    fix = (
        "Complete or remove it."
        if cut
        else ("JSON has no comments or trailing commas, and needs double quotes.")
    )
    return scan.error(
        f"expected valid JSON, but {cause} ({error.msg.removesuffix(' at')} at column "
        f"{error.colno}). {fix}",
        line + error.doc.count("\n", 0, min(error.pos, len(error.doc.rstrip()))),
    )


def _read_lines(blocks: Iterable[str], found: _Records) -> Iterator[Cells]:
    """After the first block, msgspec builds only the chosen fields and skips the rest."""
    decode: Callable[[str], Any] | None = None
    place = 0
    for block in blocks:
        places, records, expected = found.places, found.records, found.expected
        for line in block.removesuffix("\n").split("\n"):
            place += 1
            if decode:
                try:
                    record = decode(line)
                    if record.keys() >= expected:
                        places.append(place)
                        records.append(record)
                        continue
                except (ValueError, msgspec.MsgspecError, RecursionError):
                    pass  # The lenient decoder accepts it or says why not.
            if not (line := line.strip(" \t\r,\ufeff")):
                found.scan.skipped["blank rows"] += 1
                continue
            at = 0
            while at < len(line):  # Joined files can leave two records on a line.
                try:
                    value, at = _LENIENT.raw_decode(line, at)
                except (ValueError, RecursionError) as error:
                    raise _malformed(error, found.scan, place) from None
                found.add(place, value)
                at = _after_gap(line, at)
        yield from found.flush()
        if found.picker and not decode:
            fields = dict.fromkeys(found.picker.keys, Any)
            chosen = TypedDict("chosen", fields, total=False)  # type: ignore[misc]
            decode = msgspec.json.Decoder(chosen, float_hook=str).decode


def _read_document(blocks: Iterator[str], found: _Records) -> Iterator[Cells]:
    """Values in any layout. An array, bare or in a large wrapper, is read element by element."""
    scan = found.scan
    text, at, line = "", 0, 1  # `line` is the line of text[at].
    in_array = in_wrapper = ended = False
    while True:
        start = _after_gap(text, at)
        line += text.count("\n", at, start)
        at, mark = start, text[start : start + 1]
        if mark == ("]" if in_array else "["):
            at, in_array = at + 1, not in_array
            if in_wrapper:  # Read what is left of the wrapper as an object of its own.
                text, at = '{"": 0' + text[at:], 0
            continue
        try:
            value, end = _LENIENT.raw_decode(text, at)
        except json.JSONDecodeError as error:
            # An error near the end, or inside a string, may only mean that more is to come.
            unfinished = error.pos > len(text) - 16 or error.msg.startswith("Unterminated")
            if ended and not mark and not in_array:
                break
            if ended or not unfinished:
                error = json.JSONDecodeError(error.msg, text[at:], error.pos - at)
                raise _malformed(error, scan, line) from None
        except (ValueError, RecursionError) as error:
            raise _malformed(error, scan, line) from None
        else:
            if in_wrapper and not in_array:
                in_wrapper = False
                if any(_is_list_of(v, dict) and _has_text(v[0], scan) for v in value.values()):
                    raise scan.error("there is a second list of records. Save one per file.", line)
            else:
                found.add(line, value)
            line += text.count("\n", at, end)
            at = end
            continue
        yield from found.flush()
        if len(text) - at > MAX_RECORD_CHARS:
            opening = None if in_array else _wrapped_list(text, at, scan)
            if opening is None:
                raise scan.too_long(line)
            line += text.count("\n", at, opening)
            at, in_array, in_wrapper = opening, True, True
            continue
        # Doubling what is held keeps the retries on a long value linear.
        wanted = min(len(text) - at, MAX_RECORD_CHARS - (len(text) - at))
        more = "".join(itertools.islice(blocks, 1 + wanted // CHUNK_CHARS))
        text, at, ended = text[at:] + more, 0, not more
    yield from found.flush()


def _wrapped_list(text: str, at: int, scan: Scan) -> int | None:
    """Where the records start in an object such as {"meta": ..., "data": [{...}, ...."""
    for match in itertools.islice(_FIRST_LIST.finditer(text, at, at + CHUNK_CHARS), 20):
        if _is_json(text[at : match.end()] + "]}"):
            try:
                first, _ = _LENIENT.raw_decode(text, text.index("{", match.end()))
            except (ValueError, RecursionError):
                return None
            if _has_text(first, scan):
                return match.end()
    return None
