"""Reading a column of text as numbers, in the ways that people write them. One decimal mark holds for all."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat_models.core.arrays import Integers
from betahat_models.core.errors import DataError, Notice, quote
from betahat_models.tables.cells import Distinct, Mark, Reading, column_notice, excuse_placeholders

if TYPE_CHECKING:
    from betahat_models.tables.column import Column

CURRENCY = (
    r"(?:US|AU|CA|NZ|HK|[ACRS])?\$|[¢£¤¥₠-₿฿円元]|kr\.?|zł|Kč|Ft|Rs\.?|Fr\."
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR"
)
_PLAIN = re.compile(r"[+-]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[+-]?\d++)?|inf(?:inity)?)", re.ASCII | re.IGNORECASE)
_DRESSED = re.compile(
    rf"(?P<open>\()?(?P<sign>[+-])? ?(?:(?P<before>{CURRENCY}|%) ?(?P<inner>[+(-])?)?"
    r"(?P<digits>[.,]?\d(?:[\d.,]|[ '](?=\d))*+)(?P<exponent>[eE][+-]?\d++)?"
    rf"(?P<close>\))? ?(?P<after>{CURRENCY}|%)?(?P<last>[)-])?",
    re.ASCII,
)
_TYPOGRAPHY = str.maketrans({"−": "-", "–": "-", "‐": "-", "’": "'", "\u200e": None, "\u200f": None})
# NFKC would turn 10² into 102, and ½ into digits around a slash.
_RAISED = re.compile("[²³¹\u2070-\u209f\u2460-\u24ff]")

MAY_BE_NUMBER = re.compile(rf"[\s(+-]*+(?:[\d.,%$]|[^\x00-\x7f]|(?i:inf)|{CURRENCY})(?![\d-]*+[a-df-jl-y:/])")
"""Matches the start of every number, and of little else: a quick way to pass over text."""


def _digits(mark: str, separator: str) -> re.Pattern[str]:
    # Thousands come in threes, or in India in twos before the last three.
    grouped = rf"[1-9]\d{{0,2}}([{separator} '])\d{{3}}(?:\1\d{{3}})*"
    indian = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if separator == "," else ""
    return re.compile(rf"(?:\d*|{grouped}{indian})(?:[{mark}]\d*)?")


_WITH_POINT = _digits(".", ",")
_WITH_COMMA = _digits(",", ".")
_FROM_POINT = str.maketrans("", "", ", '")
_FROM_COMMA = str.maketrans(",", ".", ". '")


class Numeral(NamedTuple):
    """The value of some text under each decimal mark, or None where that mark cannot be meant."""

    point: float | None
    comma: float | None
    unit: str = ""
    """A percent or currency sign. A percentage's value is already divided by 100."""

    @property
    def mark(self) -> Mark | None:
        """The decimal mark, if only one can be meant."""
        if self.comma is None:
            return "."
        return "," if self.point is None else None


def parse_numeral(text: str) -> Numeral | None:
    """Parse `1.5`, `1.234,5`, `−3`, `12%`, `($1,200)` and the like, or None for any other text."""
    text = text.strip()
    if not text.isascii():
        if _RAISED.search(text):
            return None
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    if _PLAIN.fullmatch(text):
        if "." not in text:
            return Numeral(float(text), float(text))
        if text[-4:-3] != ".":
            return Numeral(float(text), None)
    parts = _DRESSED.fullmatch(text)
    if parts is None or (parts["before"] and parts["after"]):
        return None
    signs = "".join(filter(None, parts.group("open", "sign", "inner", "close", "last")))
    unit = parts["before"] or parts["after"] or ""
    if signs not in ("", "+", "-", "()") or (unit and parts["exponent"]):
        return None
    sign = "-" if signs in ("-", "()") else ""
    # Moving the point in the text rounds once, where dividing by 100 would round twice.
    exponent = "e-2" if unit == "%" else parts["exponent"] or ""
    digits = parts["digits"]
    point = float(sign + digits.translate(_FROM_POINT) + exponent) if _WITH_POINT.fullmatch(digits) else None
    comma = float(sign + digits.translate(_FROM_COMMA) + exponent) if _WITH_COMMA.fullmatch(digits) else None
    if parts["exponent"] and point is not None and comma is not None and point != comma:
        # Nobody groups thousands before an exponent.
        return Numeral(point, None) if "." in digits else Numeral(None, comma)
    return None if point is None and comma is None else Numeral(point, comma, unit)


@dataclass(frozen=True)
class NumberReading:
    reading: Reading
    mark: Mark
    percent: bool
    is_settled: bool
    """Whether the column is mostly numbers, so that its mark and unit were checked."""


def read_numbers(column: "Column", distinct: Distinct) -> NumberReading:
    """Read a column as numbers. Only where digits and marks stand matters, so `distinct` may hold stand-ins."""
    values = np.full(len(distinct.cells), np.nan)
    numerals: dict[int, Numeral] = {}
    for index, cell in enumerate(distinct.cells):
        if isinstance(cell, str):
            if MAY_BE_NUMBER.match(cell) and (numeral := parse_numeral(cell)):
                numerals[index] = numeral
        elif not isinstance(cell, bool):
            values[index] = cell

    notices = list[Notice]()
    mark = column.notation.decimal or "."
    is_settled = bool(numerals) and distinct.are_most([*numerals, *np.flatnonzero(~np.isnan(values)).tolist()])
    if is_settled:
        mark, notices = _settle_mark(column, distinct, numerals)
        if percentages := _check_units(column, distinct, numerals):
            notices.append(_notice(column, distinct.rows(percentages), "was read as a fraction, so that 50% is 0.5"))
        if column.typed:
            remark = "was sent as text, and read as a number"
            notices.append(_notice(column, distinct.rows(list(numerals)), remark, "number_as_text"))
    values[list(numerals)] = [numeral.point if mark == "." else numeral.comma for numeral in numerals.values()]
    reading = excuse_placeholders(column.name, distinct, values, notices)
    return NumberReading(reading, mark, any(numeral.unit == "%" for numeral in numerals.values()), is_settled)


def _settle_mark(column: "Column", distinct: Distinct, numerals: dict[int, Numeral]) -> tuple[Mark, list[Notice]]:
    """Find the decimal mark that fits all the numerals, which are keyed by their index among the distinct cells."""
    points = [index for index, numeral in numerals.items() if numeral.comma is None]
    commas = [index for index, numeral in numerals.items() if numeral.point is None]
    if given := column.notation.decimal:
        if misfits := commas if given == "." else points:
            raise column.error("ambiguous_number", distinct.rows(misfits), f'does not fit the option decimal="{given}"')
        return given, []
    if points and commas:
        raise _mixture(column, distinct, (commas, points), "have different decimal marks")
    if points or commas:
        return "." if points else ",", []

    # Every separator stands before three digits, as in 1,234, so only the rest of the file can tell.
    doubtful = [index for index, numeral in numerals.items() if numeral.point != numeral.comma]
    habits = column.habits
    has_comma = any("," in str(distinct.cells[index]) for index in doubtful)
    if not doubtful or not (has_comma or habits.suggest_commas):
        return ".", []
    rows = distinct.rows(doubtful)
    reason = "as the rest of the file suggests; the option decimal settles it"
    if habits.marks == {"."}:
        return ".", [_notice(column, rows, f"was read with a decimal point, {reason}")]
    if (habits.marks == {","}) + habits.semicolons + has_comma >= 2 and "." not in habits.marks:  # One is too little.
        return ",", [_notice(column, rows, f"was read with a decimal comma, {reason}")]
    remark = 'could have a decimal mark or a thousands separator; set the option decimal to "." or ","'
    raise column.error("ambiguous_number", rows, remark)


def _check_units(column: "Column", distinct: Distinct, numerals: dict[int, Numeral]) -> list[int]:
    """Refuse a mixture of units, and list the cells that are percentages."""
    units: dict[str, list[int]] = {}
    for index, numeral in numerals.items():
        if numeral.unit or numeral.point != 0:  # Zero is the same in any unit.
            units.setdefault(numeral.unit, []).append(index)
    if "%" not in units:
        units.pop("", None)  # A ledger often shows its currency on the first row alone.
    if len(units) > 1:
        raise _mixture(column, distinct, units.values(), "are in different units")
    return units.get("%", [])


def _mixture(column: "Column", distinct: Distinct, kinds: Iterable[list[int]], remark: str) -> DataError:
    """Blame the rarest of several kinds of cell, beside an example of the commonest."""
    rarest, *_, commonest = sorted(kinds, key=lambda cells: distinct.counts[cells].sum())
    example = quote(column.cell(int(distinct.rows(commonest)[0])))
    return column.error("ambiguous_number", distinct.rows(rarest), f"and {example} {remark}; use one")


def _notice(column: "Column", rows: Integers, remark: str, code: str = "notation_guessed") -> Notice:
    return column_notice(code, column.name, f"{quote(column.cell(int(rows[0])))} {remark}", rows)
