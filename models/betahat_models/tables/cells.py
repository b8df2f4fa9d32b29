"""What one cell means: a gap, a truth value, a label or text."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import TypeAlias

Cell: TypeAlias = bool | int | float | str

GAPS = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "(null)", "\\n"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
"""Spellings of "no value" in any column, in lower case. The second row is a spreadsheet's errors."""

PLACEHOLDERS = frozenset({"none", "nil", "missing", "nat", "?", ".", "..", "...", "-", "--", "–", "—", "−"})
TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
TRUTH_LETTERS = {"t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0}
"""Truth values only in a column of them: elsewhere `y` is a name, and `F` a sex or a grade."""
# Python refuses to parse integers of thousands of digits, and no float holds one of 309.
_PLAIN_NUMBER = re.compile(r"[+-]?((0|[1-9]\d{0,300})(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def fold(text: str) -> str:
    """The form in which two spellings of a name or level are equal."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def is_gap(text: str) -> bool:
    return text.strip().lower() in GAPS


def is_placeholder(cell: Cell) -> bool:
    """Whether a cell is a gap among numbers or dates, though it is a level among other text."""
    return isinstance(cell, str) and cell.strip().lower() in PLACEHOLDERS


def is_code(cell: Cell) -> bool:
    """Whether a cell is digits with a leading zero, such as `007`, which no quantity has."""
    text = cell.strip() if isinstance(cell, str) else ""
    return len(text) > 1 and text[0] == "0" and text.isascii() and text.isdecimal()


def cell_text(cell: Cell) -> str:
    """A cell as text, by which levels and labels match: 1.0 is `1`, and true is `true`."""
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return str(cell)


def as_truth(cell: Cell) -> float | None:
    if isinstance(cell, str):
        return TRUTHS.get(cell.strip().lower())
    return float(cell) if cell in (0, 1) else None


def as_letter(cell: Cell) -> str:
    """The one of `TRUTH_LETTERS` that a cell is, or empty text."""
    return letter if isinstance(cell, str) and (letter := cell.strip().lower()) in TRUTH_LETTERS else ""


def as_labels(cells: Sequence[Cell]) -> list[Cell]:
    """Labels from a text file: numbers if all are plain numbers, booleans if all are true or false.

    Two spellings can give one label, as `1` and `1.0` do.
    """
    texts = [cell_text(cell).strip() for cell in cells]
    if all(_PLAIN_NUMBER.fullmatch(text) and math.isfinite(float(text)) for text in texts):
        return [int(text) if text.lstrip("+-").isdigit() else float(text) for text in texts]
    if all(text.lower() in ("true", "false") for text in texts):
        return [text.lower() == "true" for text in texts]
    return list(cells)
