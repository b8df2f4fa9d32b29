"""The ways in which people write one number."""

import re
import unicodedata
from typing import NamedTuple

from betahat_models.tables.notation import Mark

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
    """`1.5`, `1.234,5`, `−3`, `12%`, `($1,200)` and the like, or None for any other text."""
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
