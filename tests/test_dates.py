from datetime import UTC, date, datetime, timedelta, timezone
from email.utils import format_datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tempflax.data.dates import DateError, date_style, to_years
from tempflax.errors import TempflaxError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)

zones = st.integers(-48, 56).map(lambda quarters: timezone(timedelta(minutes=15 * quarters)))
any_time = st.datetimes(datetime(1981, 1, 1), datetime(2067, 12, 31))
around_new_year = st.builds(
    lambda year, microseconds: datetime(year, 1, 1) + timedelta(microseconds=microseconds),
    st.integers(1982, 2067),
    st.integers(-1, 1) | st.integers(-(10**11), 10**11),
)
moments = st.builds(lambda t, zone: t.replace(tzinfo=zone), any_time | around_new_year, zones)


def microseconds(moment):
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


def in_utc(pattern):
    return lambda moment: moment.astimezone(UTC).strftime(pattern)


SPELLINGS = {
    "datetime": lambda moment: moment,
    "Timestamp": pd.Timestamp,
    "datetime64": lambda moment: np.datetime64(microseconds(moment) * 1000, "ns"),
    "date": lambda moment: moment.astimezone(UTC).date(),
    "year": lambda moment: moment.astimezone(UTC).year,
    "ISO": datetime.isoformat,
    "ISO with a space": str,
    "email": format_datetime,
    "Twitter": in_utc("%a %b %d %H:%M:%S +0000 %Y"),
    "Twitter with an offset": lambda moment: moment.strftime("%a %b %d %H:%M:%S %z %Y"),
    "JavaScript": lambda moment: moment.strftime("%a %b %d %Y %H:%M:%S GMT%z (Local Time)"),
    "day first with an offset": lambda moment: moment.strftime("%d/%m/%Y %H:%M %z"),
    "month first with an offset": lambda moment: moment.strftime("%m/%d/%Y %I:%M %p %z"),
    "seconds": lambda moment: microseconds(moment) // 10**6,
    "fractional seconds": lambda moment: microseconds(moment) / 10**6,
    "milliseconds": lambda moment: str(microseconds(moment) // 1000),
    "microseconds": microseconds,
    "nanoseconds": lambda moment: microseconds(moment) * 1000 + 999,
    "spreadsheet": lambda moment: (moment.astimezone(UTC).date() - date(1899, 12, 30)).days,
} | {
    pattern: in_utc(pattern)
    for pattern in (
        *("%Y", "%Y-%m", "%m/%Y", "%Y%m", "%Y%m%d", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ", "%Y/%m/%d"),
        *("%d.%m.%Y", "%d-%m-%Y %H:%M", "%d/%m/%y", "%m/%d/%y %H:%M", "%d-%b-%y", "%B %d, %Y"),
        *("%b %Y", "%d %B %Y", "%Y-%m-%d %H:%M:%S UTC"),
    )
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@seeded
@given(st.lists(moments, min_size=1, max_size=4))
def test_every_spelling_gives_the_utc_year(spelling, column):
    years = to_years([SPELLINGS[spelling](moment) for moment in column])
    assert years.tolist() == [moment.astimezone(UTC).year for moment in column]


@settings(seeded, max_examples=200)
@given(st.lists(st.tuples(moments, st.sampled_from(list(SPELLINGS))), max_size=5))
def test_spellings_can_be_mixed(column):
    years = to_years([SPELLINGS[spelling](moment) for moment, spelling in column])
    assert years.dtype == np.int16
    assert years.tolist() == [moment.astimezone(UTC).year for moment, _ in column]


@settings(seeded, max_examples=500)
@given(st.text("0123456789-/.:+ TZMare", max_size=24) | st.text() | st.integers() | st.floats())
def test_anything_is_a_year_in_range_or_a_clear_refusal(value):
    if date_style(value) in (None, "ambiguous"):
        with pytest.raises(DateError):
            to_years([value])
    else:
        assert 1000 <= to_years([value])[0] <= 2999


@pytest.mark.parametrize(
    ("value", "year"),
    [
        ("Wed Dec 31 20:00:00 PST 2014", 2015),
        ("25 March 2014 10:00 WAT", 2014),
        ("March 25th, 2014 at 8:15pm", 2014),
        ("25. März 2014", 2014),
        ("25 de marzo de 2014", 2014),
        ("2014年3月25日", 2014),
        ("2014-Q1", 2014),
        (" 2014 ", 2014),
        (2014.0, 2014),
        ("1.39574E+12", 2014),
        ("41723,5", 2014),
        ("1851-09-18", 1851),
        ("3/25/69", 1969),
        (pd.Period("2014-03"), 2014),
    ],
)
def test_other_spellings(value, year):
    assert to_years([value]).tolist() == [year]


@pytest.mark.parametrize(
    "value",
    [
        *(None, "", float("nan"), pd.NaT, np.datetime64("NaT"), True, 0, 14, 140325, [2014]),
        *("last tuesday", "Monday", "10:30", "25 March", "Mar-14", "3/25", "45/03/14", "Mar 45"),
        *("2014-02-30", "31/31/2014", "0001-01-01", "9999-12-31", "2014-2015", "2014 2015"),
        *("1.2.3", "2014-03-25\n2015-03-25"),
    ],
)
def test_nothing_is_guessed(value):
    with pytest.raises(DateError) as raised:
        to_years(["2014-03-25", value])
    assert raised.value.index == 1


def test_an_unknown_zone_is_refused_only_where_it_decides_the_year():
    with pytest.raises(DateError, match="zone WAT"):
        to_years(["31 Dec 2014 23:30 WAT"])


def test_date_order_settles_a_year_that_could_be_first_or_last():
    with pytest.raises(DateError, match="--date_order"):
        to_years(["14-03-25"])
    assert to_years(["14-03-25"], "day-first").tolist() == [2025]
    assert to_years(["14-03-25", "14/03/25"], "year-first").tolist() == [2014, 2014]
    with pytest.raises(TempflaxError, match="day-first"):
        to_years(["2014"], "dmy")
