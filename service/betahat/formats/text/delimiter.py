"""Finding the sign that parts the fields of a file."""

from collections import Counter
from contextlib import suppress
from itertools import islice

from betahat.formats.errors import UnreadableError
from betahat.formats.options import ReadLimits
from betahat.formats.sheets.grid import Kind, kind_of
from betahat.formats.text.records import records

_CANDIDATES = "\t;|,"
"""In a tie the earlier wins: cells hold commas far more often than they hold tabs."""
_ROWS = 50
_CELLS_A_ROW = 20
_MOST_BYTES = 2**21
_NO_LIMITS = ReadLimits(max_columns=_MOST_BYTES + 1)


def find_delimiter(text: bytes) -> str:
    """The sign that gives the most rows one width, and leaves the most numbers and dates whole."""
    sample = _first_lines(text)
    present = [sign for sign in _CANDIDATES if sign.encode() in sample]
    lines = [line for line in sample.decode().split("\n") if line.strip()]
    if present in ([], [","]) and _is_one_column(lines):
        return "\t"
    if len(present) < 2 and (not present or 2 * sum(present[0] in line for line in lines) > len(lines)):
        return present[0] if present else " " if _is_spaced(sample) else ","
    scores = {sign: _score(_rows(sample, sign)) for sign in present}
    best = max(present, key=scores.__getitem__)
    if scores[best] < 0.5 and _is_spaced(sample):
        return " "
    # A sign that few rows have is part of the text of a lone column.
    return best if scores[best] >= 0.3 or sum(best in line for line in lines) > 1 else ","


def _first_lines(text: bytes) -> bytes:
    """Whole lines, unless the first alone is too long."""
    window = text[:_MOST_BYTES].lstrip(b"\n")
    lines = window.split(b"\n", 4 * _ROWS)[:-1]
    return b"\n".join(lines or [window.decode(errors="ignore").encode()]) + b"\n"


def _rows(sample: bytes, delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(UnreadableError):  # The sample may end inside quotes.
        rows.extend(islice((cells for _, cells in records(sample, delimiter, 1, _NO_LIMITS) if any(cells)), _ROWS))
    return rows


def _score(rows: list[list[str]]) -> float:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0.0
    width, count = widths.most_common(1)[0]
    return count / len(rows) + 0.5 * _share_of_values([row for row in rows if len(row) == width])


def _share_of_values(rows: list[list[str]]) -> float:
    cells = [cell for row in rows[-10:] for cell in row[:_CELLS_A_ROW]]
    return sum(kind_of(cell) is Kind.VALUE for cell in cells) / max(len(cells), 1)


def _is_one_column(lines: list[str]) -> bool:
    """Whether one name stands above whole lines such as `1,5` or `Jan 31, 2024`."""
    if len(lines) < 2 or "," in lines[0] or kind_of(lines[0]) is not Kind.WORD:
        return False
    return all(kind_of(line) is not Kind.WORD for line in lines[1:])


def _is_spaced(sample: bytes) -> bool:
    """Whether spaces part the fields. They also part words, so there must be numbers among them."""
    rows = [row for row in _rows(sample, " ") if not row[0].startswith("#")]
    if not rows or len(rows[-1]) < 2:
        return False
    width = len(rows[-1])
    even = [row for row in rows if len(row) == width]
    # R leaves its column of row names out of the header.
    has_row_names = len(rows[0]) == width - 1 and sample.startswith(b'"')
    return len(even) + has_row_names >= 0.9 * len(rows) and _share_of_values(even[-max(len(even) - 1, 1) :]) >= 0.3
