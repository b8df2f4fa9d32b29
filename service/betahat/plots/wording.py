"""Names and numbers as people read them."""

import unicodedata
from collections.abc import Callable, Sequence

from betahat_models.tables import Cell, cell_text

SOURCES = {
    "cross_validation": "cross-validated",
    "holdout": "held-out",
    "request": "labelled",
    "outcomes": "live",
    "training": "training",
}
"""Each `source`, as the word before "rows"."""
_JOINERS = "\u200c\u200d"
"""Unprintable, but part of the spelling of Persian and of Indian scripts."""


def label(text: object, longest: int = 40) -> str:
    """A user's text, without the control characters that XML forbids or that turn the text around it."""
    shown = shortened(str(text), longest).replace("\xa0", " ").replace("\u3000", " ")
    return "".join(letter if letter.isprintable() or letter in _JOINERS else "?" for letter in shown)


def shortened(text: str, longest: int) -> str:
    """Long names often differ only at the end, so it is the middle that goes."""
    if len(text) <= longest:
        return text
    tail = (longest - 1) * 2 // 5
    return f"{text[: longest - 1 - tail]}…{text[len(text) - tail :]}"


def quoted(cell: Cell, longest: int = 30) -> str:
    """`longest` is in Latin letters, of which a Chinese character is as wide as two."""
    text = cell_text(cell)
    wide = any(unicodedata.east_asian_width(letter) in "WF" for letter in text[:longest])
    return f"“{label(text, longest * 3 // 5 if wide else longest)}”"


def figure(value: float | None, digits: int = 3) -> str:
    """With that many digits, but for whole thousands, and a true minus sign."""
    if value is None:
        return "–"
    text = f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e10 else f"{value + 0:,.{digits}g}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("-", "−")


def decimals(value: float | None, places: int = 3) -> str:
    """Of a figure from 0 to 1."""
    return figure(value) if value is None or abs(value) >= 10 else f"{value:.{places}f}".replace("-", "−")


def percent(share: float | None, digits: int = 3) -> str:
    return "–" if share is None else f"{figure(100 * share, digits)}%"


def rate(share: float | None) -> str:
    """A percentage for a table, where decimals should line up."""
    return f"{share:.1%}" if share is not None and (share == 0 or 0.01 <= share <= 1) else percent(share, 2)


def span(ends: Sequence[float] | None, shown: Callable[[float], str] = figure) -> str:
    return "–" if ends is None else " to ".join(map(shown, ends))


def p_value(value: float | None) -> str:
    return "< 0.0001" if value is not None and value < 1e-4 else figure(value, 2)
