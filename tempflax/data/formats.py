"""Opens a file, unpacks it, and hands it to the reader that its first bytes call for."""

import bz2
import contextlib
import dataclasses
import gzip
import io
import itertools
import lzma
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

from tempflax.data import sources
from tempflax.data.datasets import read_in_memory, read_parquet
from tempflax.data.delimited import read_delimited
from tempflax.data.scan import Cells, Layout, Scan
from tempflax.data.text import text_blocks
from tempflax.files import as_path

MAX_ARCHIVE_DEPTH = 4
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file; save it as plain xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive; unpack it first",
    b"version https://git-lfs": "a Git LFS pointer; fetch the data with `git lfs pull`",
    b"%PDF": "a PDF; export the table as CSV",
}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, gzip.BadGzipFile)

Batches = Iterator[tuple[Scan, Cells]]


def read_source(source: Any, scan: Scan) -> Batches:
    """The cells of one source, with the scan of the file (an archive has several) they are from."""
    if not isinstance(source, str):
        yield from zip(itertools.repeat(scan), read_in_memory(source, scan))
        return
    if source.startswith(sources.TFDS_PREFIX):
        from tempflax.data.tfds_sets import read_tfds

        yield from zip(itertools.repeat(scan), read_tfds(source, scan))
        return
    try:
        if source == sources.STANDARD_INPUT:
            yield from read_stream(sys.stdin.buffer, scan)
        else:
            with as_path(source).open("rb") as stream:
                yield from read_stream(stream, scan)
    except _DAMAGE as error:
        raise scan.error(f"the archive is damaged or cut off ({error}). Fetch it again.") from None
    except OSError as error:
        raise scan.error(f"cannot be read: {error.strerror or error}.") from None


def read_stream(raw: Any, scan: Scan, depth: int = 0) -> Batches:
    if depth > MAX_ARCHIVE_DEPTH:
        raise scan.error(
            f"archives are nested more than {MAX_ARCHIVE_DEPTH} deep. Unpack it first."
        )
    stream: Any = raw if hasattr(raw, "peek") else io.BufferedReader(raw)
    magic = stream.peek(32)
    for prefix, advice in _UNSUPPORTED.items():
        if magic.startswith(prefix):
            raise scan.error(f"this is {advice}.")
    for prefix, decompress in _DECOMPRESSORS.items():
        if magic.startswith(prefix):
            with decompress(stream) as unpacked:
                yield from read_stream(unpacked, scan, depth + 1)
            return
    if magic.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with _seekable(stream, depth) as file:
            yield from _read_zip(file, scan, depth)
    elif magic.startswith(b"PAR1"):
        with _seekable(stream, depth) as file:
            yield from zip(itertools.repeat(scan), read_parquet(file, scan))
    else:
        yield from zip(itertools.repeat(scan), _read_text(stream, scan))


@contextlib.contextmanager
def _seekable(stream: IO[bytes], depth: int) -> Iterator[IO[bytes]]:
    """Zip and Parquet keep their index at the end, so a pipe or an archive goes to disk first."""
    if depth == 0 and stream.seekable():
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


def _read_zip(file: IO[bytes], scan: Scan, depth: int) -> Batches:
    with zipfile.ZipFile(file) as archive:
        files = sorted(name for name in archive.namelist() if not name.endswith("/"))
        if "xl/workbook.xml" in files:
            from tempflax.data.workbook import read_workbook

            yield from zip(itertools.repeat(scan), read_workbook(file, archive, scan))
            return
        if "content.xml" in files:
            raise scan.error("this is an OpenDocument file; save it as xlsx or CSV.")
        files = [name for name in files if not sources.is_hidden(name.removeprefix("./"))]
        wanted = [name for name in files if sources.is_data_file(name.removeprefix("./"))] or files
        scan.skipped.update(["other files in an archive"] * (len(files) - len(wanted)))
        for name in wanted:
            member = dataclasses.replace(scan, layout=Layout(f"{scan.layout.name}/{name}"))
            try:
                stream = archive.open(name)
            except RuntimeError as error:  # A password, or an unusual compression.
                raise member.error(f"cannot be unpacked ({error}). Unpack it first.") from None
            with stream:
                yield from read_stream(stream, member, depth + 1)


def _read_text(stream: IO[bytes], scan: Scan) -> Iterator[Cells]:
    blocks = text_blocks(stream, scan)
    first = next(blocks, "")
    first = re.sub(r"\Awindow\.YTD\.[\w.]+ = ", "", first)  # A Twitter archive's tweets.js.
    text = itertools.chain([first], blocks)
    if re.match(r"(?i)\s*<(!doctype|html|\?xml)", first):
        raise scan.error("expected a table or JSON, found a web page or XML. Check the download.")
    named_json = re.search(r"(?i)\.(json|jsonl|jl|ndjson)(\.(gz|bz2|xz))?$", scan.layout.name)
    # A bracket alone is no sign of JSON: a table's title may start with one.
    if named_json or re.match(r'\s*(\{\s*["}]|\[\s*[{\]])', first):
        from tempflax.data.json_files import read_json

        return read_json(text, scan)
    return read_delimited(text, scan)
