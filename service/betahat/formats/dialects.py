"""Finding how delimited text parts its cells: its delimiter, its quoting, or the edges of columns that line up."""

import re
from collections import Counter
from contextlib import suppress
from itertools import groupby, islice, pairwise

import numpy as np
from numpy.typing import NDArray

from betahat.formats.errors import UnreadableError
from betahat.formats.options import Quoting, ReadLimits
from betahat.formats.records import Dialect, is_well_quoted, records
from betahat.formats.sheets.grid import Kind, kind_of

_CANDIDATES = "\t;|,"
"""In a tie the earlier wins: cells hold commas far more often than they hold tabs."""
_ROWS = 50
_CELLS_A_ROW = 20
_LONG_CELL = 1000
_MARGIN = 0.1
"""Spaces may only pad the cells that a sign parts, so they must score this much more."""
_MOST_BYTES = 2**21
_NO_LIMITS = ReadLimits(max_columns=_MOST_BYTES + 1)
_MOST_TITLE_LINES = 3
_TWO_LINES = re.compile(rb"([^\n]*)\n+([^\n]*)")
_QUOTED_WORDS = re.compile(rb'"(?<!\S")[^"\n]*"\s')
_PADDING = re.compile(r"\S  +\S")


def find_dialect(text: bytes, delimiter: str | None, quoting: Quoting | None, is_all: bool) -> Dialect:
    """Find what is not given, in text whose lines all end in LF. `is_all` says that the file ends with it."""
    sign = delimiter or _find_delimiter(_first_lines(text, 4 * _ROWS), quoting)
    return _dialect_of(text, sign, quoting, is_all)


def _dialect_of(text: bytes, delimiter: str, quoting: Quoting | None, is_all: bool) -> Dialect:
    if delimiter == " " and (edges := _find_edges(_first_lines(text))):
        return Dialect(" ", "none", edges)
    return Dialect(delimiter, quoting or find_quoting(text, delimiter, is_all))


def find_quoting(text: bytes, delimiter: str, is_all: bool) -> Quoting:
    """Find how quotes are written. They are doubled, unless the text cannot be read so and can in another way."""
    if b'"' not in text or not delimiter.isascii():
        return "double"
    sign = delimiter.encode()
    if b"\\" in text and b'\\"' in text:
        ends, inside = re.escape(sign) + rb"\n", rb' *+"[^"]*+(?:""[^"]*+)*+'
        ending = rb"" if is_all else rb"?"  # More text may yet close the last quote.
        strict = re.compile(rb'(?:(?:%b"|[^"%b]*+)[%b])*+(?:%b"%b|[^"]*+)' % (inside, ends, ends, inside, ending))
        if not strict.fullmatch(text) and strict.fullmatch(masked := Dialect(delimiter, "backslash").masked(text)):
            quoted = (text[cell.start() : cell.end()] for cell in re.finditer(rb'"[^"]*"?', masked))
            if any(b'\\"' in cell for cell in quoted):  # Outside quotes, a quote needs no escape.
                return "backslash"
    # Text is full of commas, semicolons and spaces, so whatever parts cells by those has to quote.
    return "none" if delimiter not in ",; " and _has_stray_quote(text, sign, is_all) else "double"


def _has_stray_quote(text: bytes, sign: bytes, is_all: bool) -> bool:
    """Whether a line leaves a quote open, though it is a whole row and so is the next."""
    ends = re.escape(sign) + rb"\n"
    opening, rest = rb'"(?<![^%b]")' % ends, rb'[^"\n]*+(?:""[^"\n]*+)*+" *[%b]' % ends
    lines = _first_lines(text, 4 * _ROWS).splitlines(keepends=True)
    if 2 * sum(bool(re.search(opening + rest, line)) for line in lines) > len(lines):
        return False  # Its writer does quote.
    width = max(line.count(sign) for line in lines)
    whole_cell = re.compile(rb'"[^"]*+(?:""[^"]*+)*+"[%b]' % ends)
    checked = 0
    for stray in re.finditer(rb"%b(?!%b)" % (opening, rest), text):
        if stray.start() < checked or not (pair := _TWO_LINES.match(text, text.rfind(b"\n", 0, stray.start()) + 1)):
            continue
        checked = pair.end(1)
        if is_well_quoted(pair[1], sign.decode()):
            continue
        closed = whole_cell.match(text, stray.start())
        if closed and closed.end() <= pair.end() + 1:  # A cell of two lines proves nothing, whatever they look like.
            checked = closed.end()
            continue
        shapes = [[kind_of(cell.decode()) is Kind.VALUE for cell in line.split(sign)] for line in pair.groups() if line]
        if closed and shapes[0] != shapes[-1]:
            return False  # It is a cell of several lines.
        return (is_all or len(shapes) > 1) and all(len(shape) == width + 1 > 1 for shape in shapes)
    return False


def _find_delimiter(sample: bytes, quoting: Quoting | None) -> str:
    """Find the sign that gives the most rows one width, and leaves the most numbers and dates whole."""
    present = [sign for sign in _CANDIDATES if sign.encode() in sample]
    lines = [line for line in sample.decode().split("\n") if line.strip()]
    if present in ([], [","]) and _is_one_column(lines):
        return "\t"
    is_padded = 2 * sum("  " in line for line in lines) > len(lines)
    may_be_spaced = is_padded or b'" ' in sample or any(map(_PADDING.search, lines[:1]))
    if len(present) == 1 and not may_be_spaced and 2 * sum(present[0] in line for line in lines) > len(lines):
        return present[0]
    tables = {sign: _rows(sample, _dialect_of(sample, sign, quoting, False)) for sign in present}
    scores = {sign: _score(rows) for sign, rows in tables.items()}
    best = max(present, key=scores.__getitem__, default=",")
    score = scores.get(best, 0.0)
    if score < 0.5 or (may_be_spaced and not _is_parted(tables[best])):
        spaces = _dialect_of(sample, " ", quoting, False)
        rows = _rows(sample, spaces)
        is_table = (
            (may_be_spaced or _share_of_values(rows)) if spaces.edges else _is_spaced(rows, sample, may_be_spaced)
        )
        is_under_one_name = len(rows) > 1 and len(rows[0]) == 1 and rows[0][0].isidentifier() and not may_be_spaced
        if is_table and not is_under_one_name and (score < 0.5 or _score(rows) > score + _MARGIN):
            return " "
    # A sign that few rows have is part of the text of a lone column.
    return best if score >= 0.3 or sum(best in line for line in lines) > 1 else ","


def _first_lines(text: bytes, count: int = -1) -> bytes:
    """Take the first lines, whole unless the first alone is too long."""
    window = text[:_MOST_BYTES].lstrip(b"\n")
    lines = window.split(b"\n", count)[:-1]
    return b"\n".join(lines or [window.decode(errors="ignore").encode()]) + b"\n"


def _rows(sample: bytes, dialect: Dialect) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(UnreadableError):  # The sample may end inside quotes.
        rows.extend(islice((cells for _, cells in records(sample, dialect, 1, _NO_LIMITS) if any(cells)), _ROWS))
    return rows


def _score(rows: list[list[str]]) -> float:
    """Add the share of rows that have the usual width, and half the share of their digits that are in values."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0.0
    width, count = widths.most_common(1)[0]
    cells = [cell for row in [row for row in rows if len(row) == width][-10:] for cell in row[:_CELLS_A_ROW]]
    digits = [sum(map(str.isdigit, cell[:_LONG_CELL])) for cell in cells]
    in_values = sum(number for number, cell in zip(digits, cells, strict=True) if kind_of(cell) is Kind.VALUE)
    return count / len(rows) + 0.5 * in_values / max(sum(digits), 1)


def _share_of_values(rows: list[list[str]]) -> float:
    cells = [cell for row in rows[-10:] for cell in row[:_CELLS_A_ROW]]
    return sum(kind_of(cell) is Kind.VALUE for cell in cells) / max(len(cells), 1)


def _is_parted(rows: list[list[str]]) -> bool:
    """Whether the first row is as wide as the last, and has no cell that is several numbers with padding."""
    padded = filter(_PADDING.search, rows[0])
    return len(rows[0]) == len(rows[-1]) > 1 and all(any(map(str.isalpha, cell)) for cell in padded)


def _is_one_column(lines: list[str]) -> bool:
    """Whether one name stands above whole lines such as `1,5` or `Jan 31, 2024`."""
    if len(lines) < 2 or "," in lines[0] or kind_of(lines[0]) is not Kind.WORD:
        return False
    return all(kind_of(line) is not Kind.WORD for line in lines[1:])


def _is_spaced(rows: list[list[str]], sample: bytes, is_padded: bool) -> bool:
    """Whether spaces part the fields. They also part words, so there must be numbers, quotes, padding or levels."""
    rows = [row for row in rows if not row[0].startswith("#")]
    if not rows or len(rows[-1]) < 2:
        return False
    width = len(rows[-1])
    even = [row for row in rows if len(row) == width]
    has_row_names = len(rows[0]) == width - 1 > 1 or (len(rows[0]) == width - 1 and sample.startswith(b'"'))
    if len(even) + has_row_names < 0.9 * len(rows):
        return False
    is_regular = width > 2 and len(even) > 10 and len(even) + has_row_names == len(rows)
    are_levels = all(first in below for first, *below in zip(*rows, strict=False))
    is_table = b'" "' in sample or (is_regular and (is_padded or are_levels))
    return is_table or _share_of_values(even[-max(len(even) - 1, 1) :]) >= 0.3


def _find_edges(sample: bytes) -> tuple[int, ...]:
    """Find the spaces that part lined-up columns, where some cells are empty or hold spaces themselves."""
    if b"  " not in sample or b"\t" in sample or 2 * len(_QUOTED_WORDS.findall(sample)) >= sample.count(b"\n"):
        return ()
    paragraphs = groupby(sample.decode().split("\n"), lambda line: bool(line.strip()))
    lines = max((list(group) for is_filled, group in paragraphs if is_filled), key=len, default=[])
    width = max(map(len, lines), default=0) + 1
    if len({len(line.split()) for line in lines}) < 2 or width * len(lines) > 4 * _MOST_BYTES:
        return ()
    signs = np.array(lines, f"U{width}").view(np.uint32).reshape(len(lines), width)
    for top in range(min(_MOST_TITLE_LINES + 1, len(lines) - 1)):
        edges = _edges_below(signs[top:])
        dialect = Dialect(" ", "none", edges)
        # A title that hides edges leaves cells with padding in them. It has none itself, as a header usually does.
        judged = lines[top : top + 1] if "  " in lines[top] else lines[top:]
        if edges and not any(_PADDING.search(dialect.prepare(line)) for line in judged):
            return edges
    return ()


def _edges_below(signs: NDArray[np.uint32]) -> tuple[int, ...]:
    """Find the edges in a matrix of characters, whose first row is the header.

    Positions that are blank in every row part it into strips. A column has a strip with a name and cells, or first
    comes one of row labels. Any other strip is words that stick out of a column, on the side that is not flush.
    """
    filled = signs > ord(" ")
    strips = [slice(*ends) for ends in np.flatnonzero(np.diff(filled.any(axis=0), prepend=False)).reshape(-1, 2)]
    has_name = [filled[0, strip].any() for strip in strips]
    has_name[0] |= filled[1:, strips[0]].any(axis=1).all()
    has_cells = [filled[1:, strip].any() for strip in strips]
    edges = {at for at, (left, right) in enumerate(pairwise(strips)) if right.start - left.stop > 1}
    if len(strips) > 1 and signs[:, strips[0]].max() <= ord("9"):  # Row numbers are one word.
        edges.add(0)
    for left, right in pairwise(at for at in range(len(strips)) if has_name[at] and has_cells[at]):
        if edges.isdisjoint(range(left, right)):
            cells = filled[:, strips[left]]
            is_flush = cells[0, -1] and (cells[:, -1] == cells.any(axis=1)).all()
            edges.add(left if is_flush else right - 1)
    parts = [slice(start + 1, end + 1) for start, end in pairwise([-1, *sorted(edges), len(strips)])]
    lacks = [any(has_name[part]) - any(has_cells[part]) for part in parts]
    for at in range(len(parts) - 1):
        if lacks[at] * lacks[at + 1] < 0:  # A name stands to one side of its cells.
            edges.remove(parts[at].stop - 1)
            lacks[at + 1] = 0
    return tuple(int(strips[at].stop) for at in sorted(edges))
