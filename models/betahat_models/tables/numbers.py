"""Reading a column of text as numbers, in the ways that people write them. One decimal mark holds for all."""

import re
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from betahat_models.core.errors import DataError, Notice, first_rows, quote
from betahat_models.tables.cells import cell_text
from betahat_models.tables.notation import Mark
from betahat_models.tables.reading import Distinct, Origin, Reading, cell_error, excuse_placeholders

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


_MARK_NAMES = {".": "point", ",": "comma"}


@dataclass(frozen=True)
class NumberReading:
    reading: Reading
    mark: Mark
    percent: bool
    is_settled: bool
    """Whether the column is mostly numbers, so that its mark and unit were checked."""


def read_numbers(column: Origin, distinct: Distinct) -> NumberReading:
    """Read a column as numbers. Only where digits and marks stand matters, so `distinct` may hold stand-ins."""
    values = np.full(len(distinct.cells), np.nan)
    numerals: dict[int, Numeral] = {}
    for index, cell in enumerate(distinct.cells):
        if isinstance(cell, str):
            if MAY_BE_NUMBER.match(cell) and (numeral := parse_numeral(cell)):
                numerals[index] = numeral
        elif not isinstance(cell, bool):
            values[index] = cell

    spelt = _Spelt(column, distinct, numerals)
    mark = column.notation.decimal or "."
    is_settled = bool(numerals) and distinct.are_most([*numerals, *np.flatnonzero(~np.isnan(values)).tolist()])
    if is_settled:
        mark = spelt.settle_mark()
        spelt.settle_unit()
        if column.typed:
            spelt.note_quotes()
    values[list(numerals)] = [numeral.point if mark == "." else numeral.comma for numeral in numerals.values()]
    reading = excuse_placeholders(column.name, distinct, values, spelt.notices)
    return NumberReading(reading, mark, any(numeral.unit == "%" for numeral in numerals.values()), is_settled)


class _Spelt:
    """The cells of a column that spell numbers, by their position among its distinct cells."""

    def __init__(self, column: Origin, distinct: Distinct, numerals: dict[int, Numeral]) -> None:
        self._column = column
        self._distinct = distinct
        self._numerals = numerals
        self.notices: list[Notice] = []

    def settle_mark(self) -> Mark:
        points = [index for index, numeral in self._numerals.items() if numeral.comma is None]
        commas = [index for index, numeral in self._numerals.items() if numeral.point is None]
        if given := self._column.notation.decimal:
            if misfits := commas if given == "." else points:
                raise self._error(misfits, f'does not fit the option decimal="{given}"')
            return given
        if points and commas:
            fewer, more = sorted((commas, points), key=lambda cells: self._distinct.counts[cells].sum())
            raise self._error(fewer, f"and {self._example(more)} have different decimal marks; use one")
        if points or commas:
            return "." if points else ","
        open_cells = [index for index, numeral in self._numerals.items() if numeral.point != numeral.comma]
        return self._guess_mark(open_cells) if open_cells else "."

    def _guess_mark(self, cells: list[int]) -> Mark:
        """The mark of a column in which every separator stands before three digits, as in 1,234."""
        habits = self._column.habits
        has_comma = any("," in str(self._distinct.cells[index]) for index in cells)
        if not has_comma and not habits.suggest_commas:
            return "."
        mark: Mark
        if habits.marks == {"."}:
            mark = "."
        elif (habits.marks == {","}) + habits.semicolons + has_comma >= 2 and "." not in habits.marks:
            mark = ","  # Any one of these three signs is too little.
        else:
            raise self._error(
                cells,
                'could have a decimal mark or a thousands separator; set the option decimal to "." or ","',
            )
        self._note(
            "notation_guessed",
            cells,
            f"was read with a decimal {_MARK_NAMES[mark]}, as the rest of the file suggests; "
            "the option decimal settles it",
        )
        return mark

    def settle_unit(self) -> None:
        units: dict[str, list[int]] = {}
        for index, numeral in self._numerals.items():
            if numeral.unit or numeral.point != 0:  # Zero is the same in any unit.
                units.setdefault(numeral.unit, []).append(index)
        if "%" not in units:
            units.pop("", None)  # A ledger often shows its currency on the first row alone.
        if len(units) > 1:
            fewer, *_, more = sorted(units.values(), key=lambda cells: self._distinct.counts[cells].sum())
            raise self._error(fewer, f"and {self._example(more)} are in different units; use one")
        if "%" in units:
            self._note("notation_guessed", units["%"], "was read as a fraction, so that 50% is 0.5")

    def note_quotes(self) -> None:
        self._note("number_as_text", list(self._numerals), "was sent as text, and read as a number")

    def _example(self, cells: list[int]) -> str:
        return self._quoted(int(self._distinct.rows(cells)[0]))

    def _quoted(self, row: int) -> str:
        return quote(cell_text(self._column.cell(row) or ""))

    def _note(self, code: str, cells: list[int], remark: str) -> None:
        name, rows = self._column.name, first_rows(self._distinct.rows(cells))
        self.notices.append(Notice(code, f"column {quote(name)}: {self._quoted(rows[0])} {remark}", name, rows))

    def _error(self, cells: list[int], remark: str) -> DataError:
        name, line, rows = self._column.name, self._column.line, self._distinct.rows(cells)
        return cell_error("ambiguous_number", name, rows, lambda row: f"{self._quoted(row)} {remark}", line)
