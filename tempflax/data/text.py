"""Streams a file's bytes as blocks of text of bounded size."""

import codecs
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from tempflax.data.scan import CHUNK_CHARS, MAX_RECORD_CHARS, Scan, shown

_FIX = "Give the file's encoding, such as --encoding=cp1252 or --encoding=utf-16"


def text_blocks(stream: IO[bytes], scan: Scan) -> Iterator[str]:
    """Decoded blocks that end anywhere, without the byte-order mark."""
    encoding = scan.options.encoding
    try:
        "".encode(encoding)
    except LookupError:
        raise scan.error(f"there is no encoding {encoding!r}. {_FIX}.") from None

    def chunks() -> Iterator[bytes]:
        while chunk := stream.read(CHUNK_CHARS):
            yield chunk
            scan.last_line += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))

    try:
        for number, block in enumerate(codecs.iterdecode(chunks(), encoding)):
            if number == 0 and "\0" in block[:8]:
                raise scan.error(f"expected {encoding} text, found {shown(block[:8])}. {_FIX}.", 1)
            yield block if number else block.lstrip("\ufeff")
    except UnicodeDecodeError as error:
        before, found = error.object[: error.start], error.object[error.start : error.end]
        raise scan.error(
            f"expected {encoding} text, found the bytes {found.hex(' ')}. {_FIX}, "
            "or save it as UTF-8.",
            scan.last_line + before.count(b"\n"),
        ) from None
    except UnicodeError as error:
        raise scan.error(f"expected {encoding} text: {error}. {_FIX}.") from None


def whole_lines(blocks: Iterable[str], scan: Scan) -> Iterator[str]:
    """The same text in blocks that end at the end of a line."""
    rest = ""
    for block in blocks:
        # A final \r may be half of a \r\n.
        end = block.rfind("\n") + 1 or block.rfind("\r", 0, -1) + 1
        if end:
            yield rest + block[:end]
            rest = ""
        rest += block[end:]
        if len(rest) > MAX_RECORD_CHARS:
            raise scan.too_long(scan.last_line)
    if rest:
        yield rest
