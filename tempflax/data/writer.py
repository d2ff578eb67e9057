"""Writes records in the format that a file's ending names. A file appears whole or not at all."""

import contextlib
import csv
import gzip
import io
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import msgspec

from tempflax.data.delimited import FORMULA
from tempflax.data.scan import CHUNK_ROWS
from tempflax.data.sources import expand
from tempflax.errors import TempflaxError
from tempflax.files import PathLike, as_path, atomic_write, is_remote

XLSX_MAX_ROWS = 1_048_575
XLSX_MAX_CHARS = 32_767

Record = dict[str, Any]
Batches = Iterator[list[Record]]


def write_records(path: PathLike | None, records: Iterable[Record]) -> int:
    """Writes to `path`, or JSON Lines to standard output for None. Returns how many it wrote."""
    count = 0

    def batches(size: int) -> Batches:
        nonlocal count
        remaining = iter(records)
        while batch := list(itertools.islice(remaining, size)):
            count += len(batch)
            yield batch

    if path is None:
        sys.stdout.flush()
        for batch in batches(64):
            _to_standard_output(_ENCODER.encode_lines(batch))
        return count
    check_output(path)
    ending, compressed = _ending(path)
    with atomic_write(path, "wb") as file, contextlib.ExitStack() as stack:
        stream: Any = file
        if compressed:  # No name or time in the header: equal records give equal bytes.
            stream = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        _WRITERS[ending](stream, batches(CHUNK_ROWS))
    return count


def check_output(path: PathLike | None, inputs: Any = None, only: str | None = None) -> None:
    """Refuses an output that could not or must not be written, before the work that fills it."""
    if path is None:
        return
    if inputs and as_path(path).resolve() in [as_path(s).resolve() for s in expand(inputs)]:
        raise TempflaxError(f"{path} is also an input, and would be lost. Choose another --output.")
    ending, compressed = _ending(path)
    if only:
        if not str(path).lower().endswith(only):
            raise TempflaxError(f"{path}: expected an output ending in {only}.")
    elif ending not in _WRITERS or (compressed and ending in (".parquet", ".xlsx")):
        raise TempflaxError(
            f"{path}: expected an output ending in {', '.join(_WRITERS)}; "
            "the text formats may add .gz."
        )
    if is_remote(path):
        return
    target = as_path(path)
    if not target.parent.is_dir():
        raise TempflaxError(f"{path}: there is no folder {target.parent}. Create it first.")
    if target.is_dir():
        raise TempflaxError(f"{path}: expected a file name, found a folder.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise TempflaxError(f"{path}: the folder {target.parent} is not writable.")


def _ending(path: PathLike) -> tuple[str, bool]:
    name = str(path).lower()
    return os.path.splitext(name.removesuffix(".gz"))[1], name.endswith(".gz")


def _to_standard_output(data: bytes) -> None:
    if hasattr(sys.stdout, "buffer"):  # UTF-8 whatever the locale. A notebook has no buffer.
        sys.stdout.buffer.write(data)
    else:
        sys.stdout.write(data.decode())
    sys.stdout.flush()


_ENCODER = msgspec.json.Encoder(enc_hook=lambda numpy_value: numpy_value.tolist())


def _write_json_lines(stream: IO[bytes], batches: Batches) -> None:
    for batch in batches:
        stream.write(_ENCODER.encode_lines(batch))


def _write_json(stream: IO[bytes], batches: Batches) -> None:
    stream.write(b"[")
    for number, batch in enumerate(batches):
        stream.write((b",\n" if number else b"\n") + b",\n".join(map(_ENCODER.encode, batch)))
    stream.write(b"\n]\n")


def _flat(record: Record) -> Record:
    flat = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat.update({f"{name}.{key}": item for key, item in value.items()})
        else:
            flat[name] = value
    return flat


def _uniform(batches: Batches) -> Batches:
    """Gives every record the fields of the first batch, since a table's columns are fixed."""
    blank: Record = {}
    for batch in batches:
        fields = dict.fromkeys(itertools.chain.from_iterable(batch))
        blank = blank or fields
        if late := fields.keys() - blank.keys():
            raise TempflaxError(
                f"Only later rows have {min(late)!r}, and a table cannot gain a column midway. "
                "Give the inputs the same columns, or write .jsonl."
            )
        yield [blank | record for record in batch]


def _table(batches: Batches) -> Iterator[Iterable[Any]]:
    """A header, then the rows."""
    for number, batch in enumerate(_uniform(list(map(_flat, batch)) for batch in batches)):
        if number == 0:
            yield batch[0].keys()
        yield from map(dict.values, batch)


def _delimited(delimiter: str) -> Callable[[IO[bytes], Batches], None]:
    def write(stream: IO[bytes], batches: Batches) -> None:
        rows = _table(batches)
        while part := list(itertools.islice(rows, CHUNK_ROWS)):
            text = io.StringIO(newline="")
            csv.writer(text, delimiter=delimiter).writerows(
                # A leading apostrophe keeps a spreadsheet from running the cell.
                [
                    f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
                    for cell in row
                ]
                for row in part
            )
            stream.write(text.getvalue().encode())

    return write


def _write_parquet(stream: IO[bytes], batches: Batches) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    batches = _uniform(batches)
    first = next(batches, [])
    # A column that starts with blanks only is a label or an id.
    inferred = pa.Table.from_pylist(first).schema
    schema = pa.schema(f.with_type(pa.string()) if f.type == pa.null() else f for f in inferred)
    with pq.ParquetWriter(stream, schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_table(pa.Table.from_pylist(batch, schema))


def _write_xlsx(stream: IO[bytes], batches: Batches) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(stream, {"constant_memory": True, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(_table(batches)):
            if number > XLSX_MAX_ROWS:
                raise TempflaxError(
                    f"A sheet holds {XLSX_MAX_ROWS:,} rows. Write .csv or .parquet."
                )
            for column, cell in enumerate(row):
                if isinstance(cell, str) and len(cell) > XLSX_MAX_CHARS:
                    raise TempflaxError(
                        f"Record {number} has a text of {len(cell):,} characters, but an xlsx "
                        f"cell holds {XLSX_MAX_CHARS:,}. Write .csv or .jsonl."
                    )
                if not isinstance(cell, str):
                    sheet.write(number, column, cell)
                elif cell.startswith("<r>"):  # In one piece, xlsxwriter would take it for XML.
                    sheet.write_rich_string(number, column, "<", "r", cell[2:])
                else:  # `write` would make formulas and links of some texts.
                    sheet.write_string(number, column, cell)


_WRITERS: dict[str, Callable[[IO[bytes], Batches], None]] = {
    ".jsonl": _write_json_lines,
    ".jl": _write_json_lines,
    ".json": _write_json,
    ".csv": _delimited(","),
    ".tsv": _delimited("\t"),
    ".parquet": _write_parquet,
    ".xlsx": _write_xlsx,
}
