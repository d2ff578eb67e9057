"""Reads CSV and TSV."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tempflax.data.scan import MAX_RECORD_CHARS, Cells, Scan
from tempflax.data.tables import HEADER_SEARCH_ROWS, Block, find_header, read_table
from tempflax.data.text import whole_lines

DELIMITERS = ",\t;|"
# What a spreadsheet would run. Guarding '=A1 as well makes the guard reversible.
FORMULA = re.compile(r"(?![+-][\d.]+\Z)'*[=+\-@\t\r]")


def read_delimited(text: Iterable[str], scan: Scan) -> Iterator[Cells]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARS))
    blocks = whole_lines(text, scan)
    first = next(blocks, "")
    dialect = _dialect(first, scan)
    scan.layout.delimiter = dialect["delimiter"]
    scan.layout.format = "TSV" if dialect["delimiter"] == "\t" else "CSV"
    ours = re.match(r"(id[,\t])?text[,\t]year([,\t](label|id))*\r\n", first)
    for cells in read_table(_rows(itertools.chain([first], blocks), dialect, scan), scan):
        if ours:
            _remove_formula_guards(cells)
        yield cells


def _lines(block: str) -> Iterator[str]:
    return io.StringIO(block, newline="")  # Unlike splitlines, this leaves U+2028 in its text.


def _dialect(block: str, scan: Scan) -> dict[str, Any]:
    """The delimiter that reveals a header, or else the one that splits the most rows."""
    head = list(itertools.islice(_lines(block[: 2**16]), HEADER_SEARCH_ROWS))
    trials = []
    for delimiter in DELIMITERS:
        rows = list(csv.reader(head, delimiter=delimiter))
        score, index = find_header(rows, scan)
        widths = [len(row) for row in rows if len(row) > 1]
        steadiness = max(map(widths.count, widths), default=0)
        rank = (score > 1, score > 1 and -index, steadiness, score, delimiter == "\t")
        trials.append((rank, delimiter, rows[index] if score else []))
    _, delimiter, header = max(trials, key=lambda trial: trial[0])
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    bare = delimiter == "\t" and _has_bare_quotes(block)
    quoting = csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL
    return {"delimiter": delimiter, "skipinitialspace": spaced, "quoting": quoting}


def _has_bare_quotes(block: str) -> bool:
    """Many programs write TSV with no quoting, so that a text may simply start with a quote."""
    lines = [line for line in _lines(block) if line.strip("\r\n")]
    if '"' not in block or len({line.count("\t") for line in lines}) > 1:
        return False
    if re.search(r'(?m)(^|\t)[^"\t\r\n]+"', block) and '""' not in block:
        return True  # A program that quotes would have quoted this field.
    with contextlib.suppress(csv.Error):
        return len(list(csv.reader(lines, delimiter="\t", strict=True))) < len(lines)
    return True


def _rows(blocks: Iterable[str], dialect: dict[str, Any], scan: Scan) -> Iterator[Block]:
    """Parses rows, handing them on whenever another block of text has been started."""
    pending = 0  # Characters read since rows were last handed on.
    ended = True

    def open_block(block: str) -> Iterator[str]:
        nonlocal pending, ended
        if pending > MAX_RECORD_CHARS:
            raise scan.too_long(line)
        pending, ended = pending + len(block), block.endswith(("\n", "\r"))
        return _lines(block)

    lines = itertools.chain.from_iterable(map(open_block, blocks))
    reader = csv.reader(lines, strict=True, **dialect)
    places: list[int] = []
    rows: list[Any] = []
    line, width = 1, 0
    try:
        for row in reader:
            if pending:
                if rows:
                    width = len(rows[-1])
                    yield places, rows
                places, rows, pending = [], [], 0
            places.append(line)
            rows.append(row)
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise scan.too_long(line) from None
        raise scan.error(
            "a field opens with a double quote but does not end with one, or the file is cut off. "
            'Write a text that holds quotes like this: "she said ""no"" twice".',
            line,
        ) from None
    if not ended and len(rows) == 1 and len(rows[0]) < width and any(map(str.strip, rows[0])):
        raise scan.error(
            f"expected {width} fields, found {len(rows[0])}: the file seems to be cut off. "
            "Complete or remove this line.",
            places[0],
        )
    yield places, rows


def _remove_formula_guards(cells: Cells) -> None:
    """Undoes the writer's apostrophes, unless a bare formula shows that it did not write this."""
    for column in filter(None, (cells.text, cells.label, cells.id)):
        guarded = [i for i, cell in enumerate(column) if cell and FORMULA.match(cell)]
        if all(column[i].startswith("'") for i in guarded):
            for i in guarded:
                column[i] = column[i][1:] if FORMULA.match(column[i], 1) else column[i]
