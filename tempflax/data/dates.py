"""Turns dates, however they are written, into years in UTC."""

import contextlib
import functools
import numbers
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from tempflax.data.scan import shown
from tempflax.errors import TempflaxError

FIRST_YEAR, LAST_YEAR = 1000, 2999
DATE_ORDERS = ("day-first", "month-first", "year-first")

# Counts are read from 1980 to 2099, where the units overlap neither each other nor 20140325.
_EPOCH_RANGE = (315_532_800, 4_102_444_800)
_EPOCH_UNITS = {
    "epoch seconds": 1,
    "epoch milliseconds": 10**3,
    "epoch microseconds": 10**6,
    "epoch nanoseconds": 10**9,
}
_SERIAL_RANGE = (10_000, 73_051)  # A spreadsheet's days since 1899-12-30: 1927 to 2099.
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_ZONE_HOURS = {
    "UT": 0, "UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3,
    "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5,
    "MST": -7, "MDT": -6, "PST": -8, "PDT": -7,
}  # fmt: skip

_NUMBER = re.compile(r"\d+([.,]\d+)?([eE]\+?\d\d?)?", re.ASCII)
_TIME = re.compile(r"[ T](?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:[.,][0-9]+)?)?")
_TWITTER = re.compile(
    r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) (?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) "
    r"[0-3][0-9] [0-2][0-9]:[0-5][0-9]:[0-5][0-9] \+0000 ([0-9]{4})"
)
_SHORT_NUMERIC = re.compile(r"(?<![\w:./-])(\d\d?)([-/.])(\d\d?)\2(\d\d?)(?![\d:./-])")
_SHORT_NAMED = re.compile(r"^(\d\d?[- ][^\W\d]+\.?[- ]|[^\W\d]+\.? \d\d?, )'?(\d\d)(?![\d:])")
_QUARTER = re.compile(r"(\d{4})[- ]?Q[1-4]|Q[1-4][- /]?(\d{4})", re.IGNORECASE)
_FOREIGN = re.compile(r"\d\d?\.? (?:de )?([^\W\d]{3,})\.? (?:de )?(\d{4})(?:,? \d\d?:[\d:]+)?")
_EXPECTED = "expected a date such as 2014-03-25, 25/03/2014, Mar 2014, 2014 or epoch seconds"


class DateError(TempflaxError):
    """Says which value was unreadable, so that a reader can name its line."""

    def __init__(self, index: int, problem: str):
        super().__init__(f"Date {index} (counting from 0): {problem}")
        self.index, self.problem = index, problem


class _Ambiguous(ValueError):
    """A date with two readings in different years."""


def to_years(values: Sequence[object], date_order: str | None = None) -> np.ndarray:
    """The UTC year of each value, as int16. A time without a zone is taken to be in UTC."""
    if date_order not in (None, *DATE_ORDERS):
        raise TempflaxError(f"--date_order is one of {', '.join(DATE_ORDERS)}, not {date_order!r}.")
    values = list(values)
    years = np.zeros(len(values), np.int16)
    by_day = functools.partial(_years_by_day, order=date_order)
    for shortcut in (_epoch_years, _iso_years, _twitter_years, by_day) if values else ():
        with contextlib.suppress(ValueError, TypeError, LookupError, OverflowError):
            years[:] = shortcut(values)
            break
    for index in np.flatnonzero((years < FIRST_YEAR) | (years > LAST_YEAR)).tolist():
        value = values[index]
        try:
            years[index] = _year(_read(value, date_order)[0])
        except _Ambiguous as error:
            raise DateError(index, f"{shown(value)} is ambiguous: {error}.") from None
        except (ValueError, OverflowError):
            found = "none" if value is None or str(value).strip() == "" else shown(value)
            raise DateError(index, f"{_EXPECTED}, found {found}.") from None
    return years


def date_style(value: object, date_order: str | None = None) -> str | None:
    """Names the way in which a value is read as a date, or gives None if it is not one."""
    try:
        moment, style = _read(value, date_order)
        _year(moment)
    except _Ambiguous:
        return "ambiguous"
    except (ValueError, OverflowError):
        return None
    return style


# Shortcuts for a whole column. Each raises if it does not apply, and gives 0 where it is unsure.


def _epoch_years(values: list[Any]) -> np.ndarray:
    unit = _NUMBER.fullmatch(str(values[0])) and date_style(values[0])
    if unit not in _EPOCH_UNITS or not set(map(type, values)) <= {int, float, str}:
        raise ValueError
    seconds = np.fromiter(map(float, values), float) / _EPOCH_UNITS[unit]
    usable = (seconds >= _EPOCH_RANGE[0]) & (seconds < _EPOCH_RANGE[1])
    moments = np.where(usable, seconds, 0).astype(np.int64).astype("datetime64[s]")
    years = moments.astype("datetime64[Y]")
    usable &= moments != years  # Rounding to a float can carry nanoseconds into the new year.
    return (years.astype(int) + 1970) * usable


def _twitter_years(values: list[Any]) -> list[int]:
    matches = _TWITTER.findall("\n".join(values)) if _TWITTER.match(values[0]) else []
    if len(matches) != len(values) or set(map(len, values)) != {30}:
        raise ValueError
    return list(map(int, matches))


def _iso_years(values: list[Any]) -> list[int]:
    # Without the dash, fromisoformat would take some epoch counts for 20140325T08.
    if {value[4:5] for value in values} != {"-"}:
        raise ValueError
    moments = map(datetime.fromisoformat, values)
    return [m.year if m.tzinfo is UTC or 1 < m.month < 12 else _year(m) for m in moments]


def _years_by_day(values: list[Any], order: str | None) -> list[int]:
    """Parses each day once: the time of day matters only around New Year."""
    if set(map(type, values)) == {int}:
        values = list(map(str, values))
    days = _TIME.sub(" 12:00", "\n".join(values)).split("\n")
    if len(days) != len(values):
        raise ValueError
    years = {day: _year_of_day(day, order) for day in set(days)}
    return list(map(years.__getitem__, days))


@functools.lru_cache(maxsize=2**16)
def _year_of_day(day: str, order: str | None) -> int:
    try:
        moment = _read(day, order)[0]
        near_new_year = (moment.month, moment.day) in ((12, 31), (1, 1))
        return 0 if near_new_year and ":" in day else _year(moment)
    except (ValueError, OverflowError):
        return 0


# One value at a time. This is the definition; the shortcuts above must agree with it.


def _year(moment: datetime) -> int:
    year = (moment.astimezone(UTC) if moment.tzinfo else moment).year
    if not FIRST_YEAR <= year <= LAST_YEAR:
        raise ValueError
    return year


def _read(value: object, order: str | None) -> tuple[datetime, str]:
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[s]").item()
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, datetime) and value == value:  # pandas' NaT is unequal to itself.
        return value, "date value"
    if isinstance(value, date) and value == value:
        return datetime(value.year, value.month, value.day), "date value"
    if isinstance(value, numbers.Real | Decimal) or type(value).__name__ == "Period":
        value = str(value)
    if not isinstance(value, str) or len(value) > 200:
        raise ValueError
    text = " ".join(value.split()).removeprefix("'")
    if _NUMBER.fullmatch(text):
        return _read_number(Decimal(text.replace(",", ".")))
    if match := _TWITTER.fullmatch(text):
        return datetime(int(match[1]), 7, 1), "Twitter's spelling"  # In UTC, so the year stands.
    if text[4:5] == "-" or text[8:9] == "T":
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text), "ISO 8601"
    return _read_written(text, order)


def _read_number(number: Decimal) -> tuple[datetime, str]:
    whole = int(number)
    if FIRST_YEAR <= whole <= LAST_YEAR:
        return datetime(whole, 1, 1), "year"
    if _SERIAL_RANGE[0] <= whole < _SERIAL_RANGE[1]:
        return datetime(1899, 12, 30) + timedelta(days=whole), "spreadsheet day number"
    for unit, per_second in _EPOCH_UNITS.items():
        if _EPOCH_RANGE[0] <= whole // per_second < _EPOCH_RANGE[1]:
            return datetime.fromtimestamp(whole // per_second, UTC), unit
    digits = str(whole)
    if len(digits) in _COMPACT and digits[:2] in ("19", "20"):
        return datetime.strptime(digits, _COMPACT[len(digits)]), "digits, year first"
    raise ValueError


def _read_written(text: str, order: str | None) -> tuple[datetime, str]:
    from dateutil import parser

    if match := _QUARTER.fullmatch(text):
        return datetime(int(match[1] or match[2]), 1, 1), "quarter"
    # dateutil knows English months only, but without a zone the month cannot change the year.
    if (match := _FOREIGN.fullmatch(text)) and not parser.parserinfo().month(match[1]):
        return datetime(int(match[2]), 1, 1), "written date"

    # dateutil reads GMT+1 as an hour behind, and stumbles over a zone's name after its offset.
    text = re.sub(r"(?:GMT|UTC) ?(?=[+-]\d)| ?[(\[][^\d]*[)\]]$", "", text)
    text = re.sub(r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]", r"\1-\2-\3 ", text)
    full = _with_century(text, order)
    unknown_zones = []

    def zone(name: str | None, offset: int | None) -> int | None:
        if offset is None and name in _ZONE_HOURS:
            return _ZONE_HOURS[name] * 3600
        if offset is None and name:
            unknown_zones.append(name)
        return offset

    moment = parser.parse(full, default=datetime(4, 1, 1), tzinfos=zone)
    if f"{moment.year:04}" not in full:  # dateutil makes a year of any number that is too large.
        raise ValueError
    if unknown_zones and _near_new_year(moment):
        raise _Ambiguous(f"its year depends on the zone {unknown_zones[0]}; write it as +0100")
    return moment, "written date" if full == text else "written date, two-digit year"


def _near_new_year(moment: datetime) -> bool:
    reach = timedelta(hours=14)
    return (moment - reach).year != (moment + reach).year


def _with_century(text: str, order: str | None) -> str:
    """Spells out a two-digit year, as POSIX does: 69 is 1969 and 68 is 2068."""

    def century(digits: str) -> str:
        return f"{19 if int(digits) >= 69 else 20}{digits}"

    def numeric(match: re.Match[str]) -> str:
        first, mark, second, last = match.groups()
        if order == "year-first" and len(first) == 2:
            return f"{century(first)}-{second}-{last}"
        if len(last) == 1:
            raise ValueError
        if order is None and mark == "-" and len(first) == 2 and int(second) <= 12:
            raise _Ambiguous(
                f"the year is first or last; give --date_order={'|'.join(DATE_ORDERS)}"
            )
        return f"{first}/{second}/{century(last)}"

    text = _SHORT_NUMERIC.sub(numeric, text, count=1)
    return _SHORT_NAMED.sub(lambda match: match[1] + century(match[2]), text)
