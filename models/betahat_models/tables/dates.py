"""Reading a column of text as days since 1970-01-01. One order of day, month and year holds for all its cells."""

import re
import unicodedata
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat_models.core.errors import DataError, Notice, quote
from betahat_models.tables.cells import (
    DATE_ORDERS,
    OFFER_GAP,
    Distinct,
    Notation,
    Reading,
    Style,
    cell_text,
    column_notice,
    excuse_placeholders,
)

if TYPE_CHECKING:
    from betahat_models.tables.column import Column

_EPOCH = date(1970, 1, 1).toordinal()
SECONDS_A_DAY = 86_400
_FIRST_SHORT_YEAR = 1969
"""Two digits stand for 1969 to 2068, as in POSIX."""

# English, German, French, Spanish, Italian, Portuguese and Dutch, without accents.
_MONTH_NAMES = (
    "january januar janner janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_MONTHS = {
    spelling: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for spelling in (name, name[:3], name[:4])
    if spelling != "jui"  # June or July
}
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "est": -5, "edt": -4, "pst": -8, "pdt": -7}

_TIME = re.compile(
    r"(?:t|,? (?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    rf" ?(?P<zone>{'|'.join(_ZONES)})?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?"
    r"(?P<year> \d{4})?$",
    re.ASCII,
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_YEAR_FIRST = re.compile(r"(\d{4})(?:([-/.])(\d\d?)\2(\d\d?)|-(\d\d)|(\d\d)(\d\d))", re.ASCII)
_YEAR_LAST = re.compile(r"(\d\d?)([-/]|\. ?)(\d\d?)\2(\d{4}|\d\d)", re.ASCII)
_MONTH_AND_YEAR = re.compile(r"(\d\d)/(\d{4})", re.ASCII)
_EAST_ASIAN = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]", re.ASCII)
_NAMED = tuple(
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?P<d>\d\d?)(?:st|nd|rd|th|er)?[-/. ]*(?:of |de )?(?P<m>[a-z]+?)[-/., ]*(?: de )?(?P<y>\d{4}|\d\d)",
        r"(?P<m>[a-z]+)[-/. ]+(?P<d>\d\d?)(?:st|nd|rd|th)?[-/, ]+(?P<y>\d{4}|\d\d)",
        r"(?P<y>\d{4})[-/. ](?P<m>[a-z]+)[-/. ]+(?P<d>\d\d?)",
        r"(?P<m>[a-z]+)[-/., ]+(?P<y>\d{4})(?P<d>)",
    )
)

MAY_BE_DATE = re.compile(r"\s*+(?:\d{8}(?:$|[\sTt])|\d{1,4}+(?:[^\da-f]|[a-f][a-z]{2})|[^\W\d]{3,}+[-/., ].*\d\d)")
"""Matches the start of every date, and of little else: a quick way to pass over text."""


class Moment(NamedTuple):
    """The days that some text stands for under each order, or None where that order cannot be meant."""

    dmy: float | None
    mdy: float | None
    ymd: float | None
    short_year: bool = False
    dotted: bool = False

    def under(self, order: str) -> float | None:
        days: float | None = getattr(self, order)
        return days


def parse_moment(text: str) -> Moment | None:
    """Parse `2024-01-31T09:30Z`, `31/01/24`, `Jan 31, 2024` and the like, or None for any other text."""
    if len(text) > 80:
        return None
    if not text.isascii():
        letters = (letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
        text = unicodedata.normalize("NFC", "".join(letters))
    text = " ".join(text.lower().split())
    time = _TIME.search(text) if ":" in text else None
    if time is None:
        return _parse_day(text)
    day = _parse_day(text[: time.start()] + (time["year"] or ""))
    seconds = _seconds(time)
    if day is None or seconds is None:
        return None
    dmy, mdy, ymd = (None if days is None else (days * SECONDS_A_DAY + seconds) / SECONDS_A_DAY for days in day[:3])
    return Moment(dmy, mdy, ymd, day.short_year, day.dotted)


def parse_time(text: str) -> float | None:
    """A time of day such as `9:30 PM`, in seconds after midnight."""
    time = _TIME.match(" " + " ".join(text.lower().split()))
    return None if time is None or time["year"] else _seconds(time)


def _parse_by_pattern(text: str, pattern: str) -> Moment | None:
    try:
        moment = datetime.strptime(text.strip(), pattern)
        days = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_A_DAY
    except (ValueError, OverflowError):
        return None
    return Moment(days, days, days)


def day_text(days: float) -> str:
    """The day as ISO 8601 writes it."""
    return date.fromordinal(min(max(_EPOCH + int(days // 1), 1), date.max.toordinal())).isoformat()


@lru_cache(maxsize=4096)  # A column of timestamps has far fewer days than cells.
def _parse_day(text: str) -> Moment | None:
    if match := _YEAR_FIRST.fullmatch(text):
        year, _, month, day, lone_month, packed_month, packed_day = match.groups()
        if (lone_month or packed_month) and not "1800" <= year < "2200":
            return None
        return _certain(year, month or lone_month or packed_month, day or packed_day or "1")
    if match := _YEAR_LAST.fullmatch(text):
        return _in_any_order(*match.groups())
    if match := _MONTH_AND_YEAR.fullmatch(text):
        return _certain(match[2], match[1], "1")
    if match := _EAST_ASIAN.fullmatch(text):
        return _certain(*match.groups())
    text = _WEEKDAY.sub("", text)
    for pattern in _NAMED:
        if (match := pattern.fullmatch(text)) and match["m"] in _MONTHS:
            return _certain(match["y"], str(_MONTHS[match["m"]]), match["d"] or "1")
    return None


def _in_any_order(first: str, separator: str, second: str, last: str) -> Moment | None:
    short_year = len(last) == 2
    dotted = separator[0] == "."
    if short_year and dotted and len(first + second) < 4:
        return None  # a version number, such as 1.2.10
    year_first = _days(first, second, last) if short_year and len(first) == 2 else None
    readings = (_days(last, second, first), _days(last, first, second), year_first)
    return None if readings == (None, None, None) else Moment(*readings, short_year, dotted)


def _certain(year: str, month: str, day: str) -> Moment | None:
    days = _days(year, month, day)
    return None if days is None else Moment(days, days, days, len(year) == 2)


def _days(year: str, month: str, day: str) -> float | None:
    full_year = int(year) if len(year) > 2 else _FIRST_SHORT_YEAR + (int(year) - _FIRST_SHORT_YEAR) % 100
    try:
        return float(date(full_year, int(month), int(day)).toordinal() - _EPOCH)
    except ValueError:
        return None


def _seconds(time: re.Match[str]) -> float | None:
    """Seconds after midnight in UTC, which is assumed where no zone is given."""
    hour, minute = int(time["hour"]), int(time["minute"])
    second = float((time["second"] or "0").replace(",", "."))
    if hour > (12 if time["half"] else 24) or minute > 59 or second >= 61:
        return None
    if time["half"]:
        hour = hour % 12 + (12 if time["half"] == "pm" else 0)
    offset = 60 * _ZONES.get(time["zone"], 0)
    if time["sign"]:
        offset += int(time["sign"] + "1") * (60 * int(time["hours"]) + int(time["minutes"] or 0))
    return 60 * (60 * hour + minute - offset) + second


def read_dates(column: "Column", distinct: Distinct) -> Reading:
    given = column.notation
    trained = _notation(column.style.date_format)
    # Training's pattern must not take 03/04 one way in a column whose 13/04 shows the other, so it comes last.
    first = given.date_pattern or (None if trained.date_order else trained.date_pattern)
    moments: dict[int, Moment] = {}
    for index, cell in enumerate(distinct.cells):
        text = cell if isinstance(cell, str) else cell_text(cell)
        moment = _parse_by_pattern(text, first) if first else None
        if moment is None and MAY_BE_DATE.match(text):
            moment = parse_moment(text)
        if moment is None and trained.date_pattern:
            moment = _parse_by_pattern(text, trained.date_pattern)
        if moment is not None:
            moments[index] = moment

    order = given.date_order
    notices = list[Notice]()
    if moments and (distinct.are_most(list(moments)) or given.bad_cells == "gap"):
        order, notices = _settle_order(column, distinct, moments, trained.date_order)
    values = np.full(len(distinct.cells), np.nan)
    values[list(moments)] = [moment.under(order or "dmy") for moment in moments.values()]
    reading = excuse_placeholders(column.name, distinct, values, notices)
    return replace(reading, style=Style(date_format=given.date_pattern or order))


@lru_cache(maxsize=32)  # Checking a pattern takes longer than reading a date by it.
def _notation(date_format: str | None) -> Notation:
    return Notation(date_format=date_format)


def _settle_order(
    column: "Column", distinct: Distinct, moments: dict[int, Moment], trained: str | None
) -> tuple[str | None, list[Notice]]:
    """Find the order of day, month and year that fits the moments, if one matters, and warn where it is a guess."""

    def error(cells: list[int], remark: str) -> DataError:
        return column.error("ambiguous_date", distinct.rows(cells), remark)

    def notice(index: int, order: str) -> list[Notice]:
        guess = f"{quote(distinct.cells[index])} was read as {day_text(moments[index].under(order) or 0)}"
        return [column_notice("notation_guessed", column.name, f"{guess}; the option date_format settles it")]

    open_cells = {index: moment for index, moment in moments.items() if len(set(moment[:3])) > 1}
    misfits = {
        order: [index for index, moment in open_cells.items() if moment.under(order) is None] for order in DATE_ORDERS
    }
    if given := column.notation.date_order:
        if misfits[given] and column.notation.bad_cells == "error":
            raise error(misfits[given], f"does not fit date_format={quote(column.notation.date_format)}")
        return given, []

    orders = [order for order in DATE_ORDERS if not misfits[order]]
    if not orders:
        orders = [min(DATE_ORDERS, key=lambda order: (distinct.counts[misfits[order]].sum(), order != trained))]
        if column.notation.bad_cells == "error":
            remark = f"has its day and month in another order than the column's other dates; use one, or {OFFER_GAP}"
            raise error(misfits[orders[0]], remark)
    if len(orders) > 1 and trained != "ymd" and not any("-" in str(distinct.cells[index]) for index in open_cells):
        # A short year hardly ever comes first, except before a dash.
        orders = [order for order in orders if order != "ymd"]
    doubtful = [index for index, moment in open_cells.items() if len(set(map(moment.under, orders))) > 1]
    if not doubtful:
        guessed = [index for index, moment in moments.items() if moment.short_year and moment.under(orders[0])]
        if trained and trained not in orders:  # Training would have read these otherwise.
            guessed += [
                index for index, moment in open_cells.items() if moment.under(trained) and moment.under(orders[0])
            ]
        return orders[0] if open_cells else None, notice(guessed[0], orders[0]) if guessed else []

    likely = column.habits.date_orders
    if trained and (len(likely) != 1 or trained == "ymd"):  # A file that plainly has one order comes before training.
        likely = frozenset({trained})
    likely = likely or frozenset({"dmy"} if moments[doubtful[0]].dotted else ())
    if len(likely) == 1 and (order := min(likely)) in orders:
        return order, notice(doubtful[0], order)
    raise error(doubtful, f"can be read in more than one order; set date_format to {' or '.join(orders)}")
