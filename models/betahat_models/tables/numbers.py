"""Reading a column of text as numbers, in the ways that people write them. One decimal mark holds for all."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat_models.core.arrays import Integers
from betahat_models.core.errors import Notice, counted, listed, quote
from betahat_models.tables.cells import OFFER_GAP, Distinct, Mark, Reading, Style, column_notice, excuse_placeholders

if TYPE_CHECKING:
    from betahat_models.tables.column import Column

CURRENCY = (
    r"(?:US|AU|CA|NZ|HK|[ACRS])?\$|[¢£¤¥₠-₿฿円元]|kr\.?|zł|Kč|Ft|Rs\.?|Fr\."
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR"
)
_STANDS_FOR = {
    "$": "USD CAD AUD NZD MXN BRL HK$ S$",
    **dict.fromkeys(("kr", "kr."), "SEK NOK DKK"),
    **dict.fromkeys(("₹", "Rs", "Rs."), "INR"),
    "US$": "USD",
    "AU$": "AUD",
    "A$": "AUD",
    "CA$": "CAD",
    "C$": "CAD",
    "NZ$": "NZD",
    "R$": "BRL",
    "€": "EUR",
    "£": "GBP",
    "¥": "JPY CNY",
    "円": "JPY",
    "元": "CNY",
    "zł": "PLN",
    "Kč": "CZK",
    "Fr.": "CHF",
}
"""The currencies that a sign may mean."""
_BESIDE_POINTS = frozenset({"$", "US$", "£", "¥", "₹", "円", "元"})
_BESIDE_COMMAS = frozenset({"€", "kr", "kr.", "zł", "Kč", "Ft", "R$", "₽", "₺"})
"""Signs that tell which decimal mark is usual where they are written."""

# Eurostat's and the ONS's letters, which come in the order of the alphabet. `k`, `m` and `bn` are none, and a
# capital is one only in brackets, as the US Bureau of Labor Statistics writes it.
_LETTERS = r"(?:b?c?d?e?f?i?p?r?s?u?z?|n)"
FLAG = rf" ?(?:\*{{1,3}}|[†‡]|\[{_LETTERS}\]|\((?:{_LETTERS}|[EPR])\))| {_LETTERS}"
_FLAGGED = re.compile(rf"(?P<number>.{{0,60}}[\d%])(?P<flag>{FLAG})", re.ASCII)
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
    flag: str = ""
    """A footnote after it, such as `p` for provisional."""

    @property
    def mark(self) -> Mark | None:
        """The decimal mark, if only one can be meant."""
        if self.comma is None:
            return "."
        return "," if self.point is None else None


def units_differ(first: str, second: str) -> bool:
    """Tell whether two units clash. A ledger often shows its currency on some rows alone, but 5 is never 5%."""
    if "" in (first, second):
        return "%" in (first, second)
    return set(_STANDS_FOR.get(first, first).split()).isdisjoint(_STANDS_FOR.get(second, second).split())


def parse_numeral(text: str) -> Numeral | None:
    """Parse `1.5`, `1.234,5`, `−3`, `12%`, `($1,200)`, `41.6 p` and the like, or None for any other text."""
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
    if parts is None:
        return _parse_flagged(text)
    if parts["before"] and parts["after"]:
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


def _parse_flagged(text: str) -> Numeral | None:
    parts = _FLAGGED.fullmatch(text)
    if parts is None or not parts["flag"].strip(" [()]") or (numeral := parse_numeral(parts["number"])) is None:
        return None
    is_billions = parts["flag"] == " b" and numeral.unit not in ("", "%")
    return None if is_billions else numeral._replace(flag=parts["flag"].strip())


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

    _check_trained_unit(column, distinct, numerals)
    notices = list[Notice]()
    style = Style(column.notation.decimal)
    flags = frozenset[str]()
    plain = np.flatnonzero(~np.isnan(values)).tolist()
    is_settled = bool(numerals) and distinct.are_most([*numerals, *plain])
    # Bad cells may be most of a few rows, and the rest must still be read rightly.
    if is_settled or (numerals and (column.style.decimal or column.notation.bad_cells == "gap")):
        unit, misfits = _settle_unit(column, distinct, numerals)
        for index in misfits:
            del numerals[index]
        decimal, notices = _settle_mark(column, distinct, numerals)
        style = Style(decimal, unit=unit)
        if unit == "%":
            rows = distinct.rows([index for index, numeral in numerals.items() if numeral.unit])
            notices.append(_notice(column, rows, "was read as a fraction, so that 50% is 0.5"))
        if column.typed:
            remark = "was sent as text, and read as a number"
            notices.append(_notice(column, distinct.rows(list(numerals)), remark, "number_as_text"))
    if flagged := [index for index, numeral in numerals.items() if numeral.flag]:
        flags = frozenset(numeral.flag for numeral in numerals.values()) | ({""} if plain else set())
        notices.append(_flag_notice(column, distinct.rows(flagged), flags))
    mark = style.decimal or "."
    values[list(numerals)] = [numeral.point if mark == "." else numeral.comma for numeral in numerals.values()]
    reading = replace(excuse_placeholders(column.name, distinct, values, notices), style=style, flags=flags)
    return NumberReading(reading, mark, style.unit == "%", is_settled)


def _settle_mark(
    column: "Column", distinct: Distinct, numerals: dict[int, Numeral]
) -> tuple[Mark | None, list[Notice]]:
    """Find the decimal mark that fits the numerals, which are keyed by their index. Whole numbers may show none."""
    points = [index for index, numeral in numerals.items() if numeral.comma is None]
    commas = [index for index, numeral in numerals.items() if numeral.point is None]
    if given := column.notation.decimal:
        if (misfits := commas if given == "." else points) and column.notation.bad_cells == "error":
            raise column.error("ambiguous_number", distinct.rows(misfits), f'does not fit the option decimal="{given}"')
        return given, []
    if points and commas:
        commonest = _commonest(column, distinct, (points, commas), "have different decimal marks")
        return "." if commonest is points else ",", []
    if points or commas:
        return "." if points else ",", []

    # Every separator stands before three digits, as in 1,234, so the digits cannot tell.
    doubtful = [index for index, numeral in numerals.items() if numeral.point != numeral.comma]
    if not doubtful:
        return None, []
    has_comma = any("," in str(distinct.cells[index]) for index in doubtful)
    rows = distinct.rows(doubtful)
    mark, reason = _mark_by_context(column, has_comma, _are_thousands(column, distinct, numerals, doubtful))
    if mark is None:
        remark = 'could have a decimal mark or a thousands separator; set the option decimal to "." or ","'
        raise column.error("ambiguous_number", rows, remark)
    remark = f"was read with a decimal {'point' if mark == '.' else 'comma'}, {reason}; the option decimal settles it"
    return mark, [_notice(column, rows, remark)] if reason else []


def _mark_by_context(column: "Column", has_comma: bool, are_thousands: bool) -> tuple[Mark | None, str]:
    """Choose the decimal mark of cells like `1,234`, or else like `1.234`, and give the reason, if one is owed.

    A file that plainly has one mark comes first, then training, then the look of the amounts, then the delimiter.
    """
    habits = column.habits
    trained = column.style.decimal if len(habits.marks) != 1 or column.style.decimal in habits.marks else None
    by_file = "as the rest of the file suggests"
    is_plain = not (has_comma or habits.suggest_commas)
    if is_plain and trained != ",":
        return ".", ""
    if is_plain and not column.style.is_large:
        return ".", "since training had decimal commas but no thousands"
    if trained:
        return trained, by_file if trained in habits.marks else "as in training"
    if habits.marks == {"."}:
        return ".", by_file
    if habits.marks == {","} and (habits.semicolons or has_comma):
        return ",", by_file
    if are_thousands:
        return "." if has_comma else ",", "as a whole amount with a thousands separator"
    return "," if habits.semicolons and has_comma and not habits.marks else None, by_file


_FEWEST_GROUPED = 3
"""Fewer cells like 1,234 beside hundreds could be typing mistakes."""


def _are_thousands(column: "Column", distinct: Distinct, numerals: dict[int, Numeral], doubtful: list[int]) -> bool:
    """Whether cells like `1,234` are whole: they are money, or stand beside hundreds and no ungrouped thousands."""
    text = str(distinct.cells[doubtful[0]]).strip()
    unit = numerals[doubtful[0]].unit
    if unit not in ("", "%"):
        # Fuel is priced as $3.459 and as 1,659 €, so a currency counts only where that mark is not its decimal one.
        suits_commas = unit not in _BESIDE_POINTS if column.habits.semicolons else unit in _BESIDE_COMMAS
        if ("," in text) != (suits_commas and not text.startswith("€")):
            return True
    whole = (abs(numeral.point or 0) for numeral in numerals.values() if numeral.point == numeral.comma)
    return 100 <= max(whole, default=0) < 1000 and distinct.counts[doubtful].sum() >= _FEWEST_GROUPED


def _check_trained_unit(column: "Column", distinct: Distinct, numerals: dict[int, Numeral]) -> None:
    """Refuse another unit than training had. A plain number is taken to be in that one."""
    if not (trained := column.style.unit):
        return
    units = {numeral.unit for numeral in numerals.values()} - {""}
    if other := min((unit for unit in units if units_differ(unit, trained)), default=None):
        rows = distinct.rows([index for index, numeral in numerals.items() if numeral.unit == other])
        raise column.error("invalid_value", rows, f"is in {other}, and the model was trained on {trained}; convert it")


def _settle_unit(column: "Column", distinct: Distinct, numerals: dict[int, Numeral]) -> tuple[str, list[int]]:
    """Find the column's unit, and the cells that are in another."""
    units: dict[str, list[int]] = {}
    for index, numeral in numerals.items():
        if numeral.unit or numeral.point != 0:  # Zero is the same in any unit.
            units.setdefault(numeral.unit, []).append(index)
    if "%" not in units:
        units.pop("", None)
    if not any(units_differ(first, second) for first in units for second in units):
        return min(units, key=lambda unit: (" " in _STANDS_FOR.get(unit, ""), unit), default=""), []
    unit = numerals[_commonest(column, distinct, units.values(), "are in different units")[0]].unit
    return unit, [index for other, cells in units.items() if units_differ(unit, other) for index in cells]


def _commonest(column: "Column", distinct: Distinct, kinds: Collection[list[int]], remark: str) -> list[int]:
    """Give the commonest of several kinds of cell if bad cells are gaps, and otherwise blame the rarest."""
    commonest, *_, rarest = sorted(kinds, key=lambda cells: -distinct.counts[cells].sum())
    if column.notation.bad_cells == "gap":
        return commonest
    example = quote(column.cell(int(distinct.rows(commonest)[0])))
    raise column.error("ambiguous_number", distinct.rows(rarest), f"and {example} {remark}; use one, or {OFFER_GAP}")


def _flag_notice(column: "Column", rows: Integers, flags: frozenset[str]) -> Notice:
    remark = (
        f"{listed(sorted(flags - {''}))} after a number, as in {quote(column.cell(int(rows[0])))}, was taken for a "
        f"flag and passed over in {counted(len(rows), 'row')}; correct it if it is a unit, or use categorical for codes"
    )
    return column_notice("flags_ignored", column.name, remark, rows, "row")


def _notice(column: "Column", rows: Integers, remark: str, code: str = "notation_guessed") -> Notice:
    return column_notice(code, column.name, f"{quote(column.cell(int(rows[0])))} {remark}", rows)
