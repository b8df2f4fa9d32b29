"""Dates as people write them. 2024-01-31 is day 19753: `date -ud 2024-01-31 +%s` over 86400."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from betahat_models.core.errors import DataError, OptionError
from betahat_models.tables import Notation, column_of


def dates(cells, date_format=None):
    return column_of("joined", cells, Notation(date_format=date_format)).dates()


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-31", "2024/1/31", "2024.01.31", "20240131", "2024年1月31日", "2024-Jan-31"),
        *("31/01/2024", "1/31/2024", "31.01.2024", "31. 1. 2024", "31-01-2024", "31/01/24", "1/31/24"),
        *("31 Jan 2024", "31-Jan-24", "31JAN2024", "31st of January, 2024", "Jan. 31, 2024"),
        *("Wednesday, January 31, 2024", "31. Januar 2024", "31 janv. 2024", "31 de enero de 2024"),
    ],
)
def test_a_date_is_read_in_any_usual_spelling(text):
    assert dates([text]).values.tolist() == [19753]


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-31T18:00:00Z", "2024-01-31 18:00", "2024-01-31T18:00:00.000", "2024-02-01T00:30+06:30"),
        *("1/31/2024 6:00 PM", "Wed, 31 Jan 2024 13:00:00 -0500", "Wed Jan 31 18:00:00 UTC 2024"),
    ],
)
def test_a_time_is_a_fraction_of_the_day_in_utc(text):
    assert dates([text]).values.tolist() == [19753.75]


def test_a_month_stands_for_its_first_day():
    assert dates(["2024-02", "Feb 2024", "02/2024"]).values.tolist() == [19754] * 3


@pytest.mark.parametrize("text", ["2024-02-30", "31/31/2024", "1.2.10", "12:30", "May", "2024-01-31 25:00", "45322"])
def test_text_that_is_no_date_is_unread(text):
    assert dates([text]).unread.tolist() == [0]


@settings(derandomize=True, max_examples=60, database=None, deadline=None)
@given(
    moment=st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)),
    pattern=st.sampled_from(["%Y-%m-%dT%H:%M:%S", "%d %B %Y %H:%M:%S", "%a, %b %d, %Y %I:%M:%S %p"]),
)
def test_any_moment_reads_back(moment, pattern):
    seconds = moment.replace(microsecond=0, tzinfo=UTC).timestamp()
    assert dates([moment.strftime(pattern)]).values.tolist() == [seconds / 86400]


def test_one_clear_date_settles_its_column():
    assert dates(["01/02/2024", "31/01/2024"]).values.tolist() == [19754, 19753]
    assert dates(["02/01/2024", "01/31/2024"]).values.tolist() == [19754, 19753]


def test_an_ambiguous_column_names_the_value_and_the_option():
    with pytest.raises(DataError, match=r'column "joined", row 1: "03/04/2024" .*date_format') as caught:
        dates(["01/01/2024", "03/04/2024"])
    assert caught.value.code == "ambiguous_date"


@pytest.mark.parametrize("date_format", ["dmy", "DD/MM/YYYY", "%d/%m/%Y"])
def test_the_option_settles_the_order_and_leaves_iso_dates_alone(date_format):
    assert dates(["01/02/2024", "2024-02-01"], date_format).values.tolist() == [19754, 19754]


def test_a_pattern_reads_a_spelling_of_the_user_s_own():
    assert dates(["day 031 of 2024"], "day %j of %Y").values.tolist() == [19753]


@pytest.mark.parametrize(("text", "day"), [("01.02.2024", "2024-02-01"), ("31/01/69", "1969-01-31")])
def test_a_guess_from_custom_is_shown_in_a_warning(text, day):
    (notice,) = dates([text]).notices
    assert notice.code == "notation_guessed"
    assert day in notice.message


@pytest.mark.parametrize(("cells", "date_format"), [(["31/01/2024", "01/31/2024"], None), (["31/01/2024"], "mdy")])
def test_dates_in_conflicting_orders_are_refused(cells, date_format):
    with pytest.raises(DataError, match=r"order|date_format"):
        dates(cells, date_format)


def test_a_column_of_mostly_text_is_never_ambiguous():
    assert len(dates(["03/04/2024", "a", "b"]).unread) >= 2


@pytest.mark.parametrize("date_format", ["", "tomorrow", "%d/%m", "%Y %Q", "%Y%Y", "%Y\0"])
def test_a_useless_date_format_is_refused(date_format):
    with pytest.raises(OptionError, match="date_format"):
        Notation(date_format=date_format)
