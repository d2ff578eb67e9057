"""Rows of cells, from CSV or a spreadsheet: finds the header and picks out the columns."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from tempflax.data.columns import choose_columns, flag_value, named
from tempflax.data.dates import date_style
from tempflax.data.scan import Cells, Scan, shown

HEADER_SEARCH_ROWS = 100
MAX_COLUMNS = 16_384

Row = Sequence[Any]
Block = tuple[list[int], list[Row]]  # Rows, and the line on which each starts.


def _names(row: Row) -> list[str]:
    return ["" if cell is None else str(cell) for cell in row[:MAX_COLUMNS]]


def _filled(row: Row) -> int:
    return sum(cell is not None and bool(str(cell).strip()) for cell in row[:MAX_COLUMNS])


def _is_position(role: str, scan: Scan) -> bool:
    return (flag_value(scan.options, role) or "").isdecimal()


def find_header(rows: Sequence[Row], scan: Scan) -> tuple[int, int]:
    """How many of text, date and label the best header names, and its index (the first best)."""
    best = (0, 0)
    # A position says nothing about the header, and would match a cell that holds that number.
    roles = [role for role in ("text", "date", "label") if not _is_position(role, scan)]
    for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
        names = _names(row)
        score = sum(bool(named(names, role, scan.options)) for role in roles)
        if _filled(row) > 1 and score > best[0]:
            best = (score, index)
        if best[0] == len(roles):
            break
    return best


def _find_start(rows: Sequence[Row], scan: Scan) -> tuple[int, bool]:
    """The index of the header, or else of the first record; and whether it is a header."""
    score, header = find_header(rows, scan)
    if score >= 2:
        return header, True
    top = next(i for i, row in enumerate(rows) if _filled(row))
    if not score and len(rows[top]) == 1 and named(_names(rows[top]), "text", scan.options):
        return top, True  # Nothing but texts, which their commas would split at random.
    # Unfamiliar names, or none: the records start at the first row that holds a date.
    wanted = flag_value(scan.options, "date") or ""
    dates = slice(int(wanted), int(wanted) + 1) if wanted.isdecimal() else slice(50)
    table = [i for i, row in enumerate(rows[:HEADER_SEARCH_ROWS]) if _filled(row) > 1]
    order = scan.options.date_order
    dated = (i for i in table if any(date_style(cell, order) for cell in rows[i][dates]))
    first = next(dated, None)
    # A lone usual name among the records is just a short text, such as "review".
    in_records = first is not None and first <= header and len(rows[first]) >= len(rows[header])
    if score and not (in_records and wanted.isdecimal()):
        return header, True
    above = [i for i in table if first is None or i < first]
    if above:
        scan.skipped["rows taken for a header"] += 1  # It could be a record with a bad date.
        return max(above, key=lambda i: _filled(rows[i])), True
    if first is not None:
        return first, False
    return top, True


def read_table(blocks: Iterable[Block], scan: Scan) -> Iterator[Cells]:
    blocks = iter(blocks)
    places: list[int] = []
    rows: list[Row] = []
    for more_places, more_rows in itertools.islice(blocks, 4):
        places, rows = places + more_places, rows + more_rows
        if len(rows) >= HEADER_SEARCH_ROWS:
            break
    if not any(map(_filled, rows)):
        if any(_filled(row) for _, more_rows in blocks for row in more_rows):
            raise scan.error("expected a header near the top, found only blank rows.")
        return
    start, has_header = _find_start(rows, scan)
    header = rows[start]
    if len(header) > MAX_COLUMNS:
        raise scan.error(f"a row has more than the limit of {MAX_COLUMNS:,} cells.", places[start])
    columns = choose_columns(_names(header), scan, headerless=not has_header)
    scan.layout.header_line = places[start] if has_header else None
    scan.skipped.update("title lines" if _filled(row) else "blank rows" for row in rows[:start])

    first_block = places[start + has_header :], rows[start + has_header :]
    for places, rows in itertools.chain([first_block], blocks):
        if not _is_tidy(rows, header, columns["date"]):
            places, rows = _tidy(places, rows, header, has_header, columns, scan)
        if rows:
            picked = {role: list(map(itemgetter(i), rows)) for role, i in columns.items()}
            yield Cells(places, **picked)


def _is_tidy(rows: list[Row], header: Row, date: int) -> bool:
    """The quick check for the usual case. A blank row or a second header shows in its date."""
    if set(map(len, rows)) != {len(header)}:
        return False
    dates = list(map(itemgetter(date), rows))
    return all(dates) and header[date] not in dates and not any(map(str.isspace, map(str, dates)))


def _tidy(
    places: list[int],
    rows: list[Row],
    header: Row,
    has_header: bool,
    columns: dict[str, int],
    scan: Scan,
) -> Block:
    """Drops and counts the rows that are no records, and brings the rest to the header's width."""
    width, date, needed = len(header), columns["date"], max(columns["text"], columns["date"]) + 1
    delimited = scan.layout.delimiter is not None
    kept: Block = ([], [])
    for place, row in zip(places, rows, strict=True):
        if not (len(row) > date and str(row[date] or "").strip()) and not _filled(row):
            scan.skipped["blank rows"] += 1
            continue
        if has_header and row[1:] == header[1:] and row[0] in (header[0], f"\ufeff{header[0]}"):
            scan.skipped["repeated headers"] += 1
            continue
        if len(row) != width:
            if delimited and (len(row) < needed or _filled(row[width:])):
                raise scan.error(
                    f"expected {width} fields, found {len(row)}, starting {shown(row[0])}. Put "
                    f"double quotes around a text that holds {scan.layout.delimiter!r} or a line "
                    "break, and remove any line that is not a record.",
                    place,
                )
            row = [*row, *[None] * (width - len(row))]
        kept[0].append(place)
        kept[1].append(row)
    return kept
