"""A sheet for people to label, which reads back under the flags that read their other files."""

import itertools
from collections.abc import Sequence
from typing import Any

from tempflax.data.columns import flag_value
from tempflax.data.reader import ReadOptions
from tempflax.data.writer import check_output, write_records
from tempflax.errors import TempflaxError
from tempflax.files import PathLike, as_path
from tempflax.progress import say
from tempflax.workflow.plain_text import printable

_ROLES = {"id": "id", "text": "text", "year": "date", "label": "label"}  # By a record's field.


def check_sheet(path: PathLike, options: ReadOptions) -> None:
    check_output(path)
    if as_path(path).exists():
        raise TempflaxError(f"{path} exists, and may hold labels. Choose another --output.")
    is_utf8 = options.encoding.lower().replace("_", "-").startswith(("utf-8", "utf8"))
    is_usual = is_utf8 and not any(flag_value(options, role) for role in _ROLES.values())
    if not is_usual and not str(path).lower().endswith((".xlsx", ".parquet")):
        raise TempflaxError(
            f"{path}: a text file may not read back exactly under --encoding or the column flags. "
            "Choose an --output ending in .xlsx or .parquet."
        )


def write_sheet(
    path: PathLike, records: Sequence[dict[str, Any]], options: ReadOptions, labels: Sequence[str]
) -> None:
    columns = _columns([f for f in _ROLES if any(f in record for record in records)], options)
    write_records(path, ({name: one.get(field) for name, field in columns} for one in records))
    say(f"Fill in the labels of {len(records):,} rows with: {printable(', '.join(labels), 400)}")
    say("Then add the file to --config.data.train. Rows that stay empty are left out.")


def _columns(fields: Sequence[str], options: ReadOptions) -> list[tuple[str, str]]:
    """Each column's name and field. A column flag decides the name, or else the position."""
    placed, others = {}, []
    for field in fields:
        flag = flag_value(options, _ROLES[field]) or field
        if flag.isdecimal():
            placed[int(flag)] = field, field
        else:
            others.append((flag, field))
    fillers = itertools.chain(others, ((f"unused {n}", "") for n in itertools.count(1)))
    width = max(len(fields), max(placed, default=0) + 1)
    return [placed.get(place) or next(fillers) for place in range(width)]
