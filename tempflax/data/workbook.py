"""Reads one sheet of an xlsx workbook."""

import itertools
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import openpyxl
from openpyxl.utils.escape import unescape

from tempflax.data.scan import Cells, Scan
from tempflax.data.tables import HEADER_SEARCH_ROWS, Block, Row, find_header, read_table
from tempflax.errors import TempflaxError

MAX_SHARED_STRINGS_BYTES = 2**29  # The one part of a workbook that has to be held in memory.
_BLOCK_ROWS = 512


def read_workbook(file: IO[bytes], archive: zipfile.ZipFile, scan: Scan) -> Iterator[Cells]:
    scan.layout.format, scan.unit = "xlsx", "row"
    sizes = [part.file_size for part in archive.infolist() if "sharedStrings" in part.filename]
    if sum(sizes) > MAX_SHARED_STRINGS_BYTES:
        raise scan.error(
            f"its texts unpack to more than the limit of {MAX_SHARED_STRINGS_BYTES >> 20} MB. "
            "Save it as CSV."
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles, which we do not use.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        sheet = _choose_sheet(book, scan)
        scan.layout.sheet = sheet.title
        yield from read_table(_blocks(sheet), scan)
    except (TempflaxError, MemoryError):
        raise
    except Exception as error:  # openpyxl reports damage through many kinds of exception.
        raise scan.error(f"the workbook is damaged ({error}). Save it again.") from None


def _choose_sheet(book: Any, scan: Scan) -> Any:
    """The sheet that --sheet names, or else the only visible one with a text and a date."""
    sheets, wanted = book.worksheets, scan.options.sheet
    if wanted is not None:
        found = [sheet for sheet in sheets if sheet.title.casefold() == str(wanted).casefold()]
        found = found or [sheet for i, sheet in enumerate(sheets) if str(i) == str(wanted)]
        problem = f"there is no sheet {wanted!r}"
    else:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        heads = {
            sheet: list(itertools.islice(_rows(sheet), HEADER_SEARCH_ROWS)) for sheet in visible
        }
        found = [sheet for sheet in visible if find_header(heads[sheet], scan)[0] >= 2]
        found = found or [sheet for sheet in visible if any(map(any, heads[sheet]))] or sheets[:1]
        problem = "several sheets could hold the data"
    if len(found) != 1:
        titles = ", ".join(repr(sheet.title) for sheet in found or sheets)
        raise scan.error(f"{problem}. Choose one of {titles} with --sheet.")
    return found[0]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the sheet short.
    for row in sheet.iter_rows(values_only=True):
        yield [unescape(cell) if isinstance(cell, str) else cell for cell in row]


def _blocks(sheet: Any) -> Iterator[Block]:
    rows = _rows(sheet)
    for start in itertools.count(1, _BLOCK_ROWS):
        with warnings.catch_warnings(action="ignore"):
            block = list(itertools.islice(rows, _BLOCK_ROWS))
        if not block:
            return
        yield list(range(start, start + len(block))), block
