"""Names as people read them."""

import re
import unicodedata

from betahat_models.tables import Cell, cell_text

SOURCES = {
    "cross_validation": "cross-validated",
    "holdout": "held-out",
    "request": "labelled",
    "outcomes": "live",
    "training": "training",
}
"""Each `source`, as the word before "rows"."""
_SPACE = re.compile(r"\r\n|\s")
"""Any kind, such as the line break in a spreadsheet's heading."""
_JOINERS = "\u200c\u200d"
"""Unprintable, but part of the spelling of Persian and of Indian scripts."""


def label(text: object, longest: int = 40) -> str:
    """A user's text, without the control characters that XML forbids or that turn the text around it."""
    shown = _SPACE.sub(" ", shortened(str(text), longest))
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
