"""What one cell means: a gap, a number, a truth value or text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

Cell: TypeAlias = bool | int | float | str

_GAPS = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_PLAIN_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


@dataclass(frozen=True)
class Notation:
    """How numbers and dates are written, where the cells cannot settle it themselves."""

    decimal: Literal[".", ","] | None = None
    date_format: str | None = None


def fold(text: str) -> str:
    """The form in which two spellings of a name or level are equal."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def is_gap(text: str) -> bool:
    return fold(text) in _GAPS


def cell_text(cell: Cell) -> str:
    """A cell as text, by which levels and labels match: 1.0 is `1`, and true is `true`."""
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return str(cell)


def as_number(cell: Cell) -> float | None:
    if isinstance(cell, str):
        return float(cell) if _NUMBER.fullmatch(cell.strip()) else None
    return None if isinstance(cell, bool) else float(cell)


def as_truth(cell: Cell) -> float | None:
    if isinstance(cell, str):
        return _TRUTHS.get(fold(cell))
    return float(cell) if isinstance(cell, bool) else None


def as_labels(cells: Sequence[Cell]) -> list[Cell]:
    """Labels from a text file: numbers if all are plain numbers, booleans if all are true or false."""
    texts = [cell_text(cell).strip() for cell in cells]
    if all(_PLAIN_NUMBER.fullmatch(text) for text in texts):
        return [int(text) if text.lstrip("+-").isdigit() else float(text) for text in texts]
    if all(text.lower() in ("true", "false") for text in texts):
        return [text.lower() == "true" for text in texts]
    return list(cells)
