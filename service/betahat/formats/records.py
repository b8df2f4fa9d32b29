"""Splitting delimited text into records, each with the line on which it starts, and finding its delimiter."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice

import numpy as np

from betahat.formats.errors import UnreadableError, unreadable
from betahat.formats.options import ReadLimits
from betahat.formats.sheets.grid import Kind, kind_of

_END_OF_FILE = b"\x1a"
"""The mark with which DOS ends a file."""
_LONE_RETURN = re.compile(rb"\r(?!\r?\n)")
_STRETCH = 2**17
_LONG_LINE = 2**20
_OPEN_QUOTE = 'a quote (") opens a cell and is not closed properly; inside quotes, write it twice'
_CANDIDATES = "\t;|,"
"""In a tie the earlier wins: cells hold commas far more often than they hold tabs."""
_ROWS = 50
_CELLS_A_ROW = 20
_MOST_BYTES = 2**21
_NO_LIMITS = ReadLimits(max_columns=_MOST_BYTES + 1)


def records(text: bytes, delimiter: str, first_line: int, limits: ReadLimits) -> Iterator[tuple[int, list[str]]]:
    """Yield the records of UTF-8 text whose lines end in LF, with cells trimmed. An empty line has none."""
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="\n"):
            if len(line) > _LONG_LINE:  # Splitting it would take many times its size.
                limits.check_columns(line.count(delimiter) + 1)
            taken.append(line)
            yield line.strip(" \n") + "\n" if delimiter == " " else line

    number = first_line
    try:
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True):
            # The csv module lets a stray quote swallow the lines after it.
            runs_on = len(taken) > 1 or (cells and cells[-1].endswith("\n"))
            if runs_on and not is_well_quoted("".join(taken).encode(), delimiter):
                raise unreadable(_OPEN_QUOTE, number)
            limits.check_columns(len(cells))
            yield number, list(map(str.strip, cells))
            number += len(taken)
            taken.clear()
    except csv.Error:
        too_long = f"a cell is longer than {csv.field_size_limit():,} characters"
        raise unreadable(_OPEN_QUOTE if len(taken) > 1 else too_long, number) from None


def with_line_feeds(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Make every line end LF. The end of a chunk waits for the next, as it may start a line end, or end the file."""
    held = b""
    for chunk in chunks:
        text = held + chunk
        kept = max(len(text.rstrip(b"\r" + _END_OF_FILE)), len(text) - 3)
        yield _line_feeds(text[:kept])
        held = text[kept:]
    yield _line_feeds(held.removesuffix(_END_OF_FILE))


def _line_feeds(text: bytes) -> bytes:
    """Make line ends LF. CR CR LF is one line end too: Python's csv module writes it on Windows."""
    if b"\r" not in text:
        return text
    if _LONE_RETURN.search(text):
        return re.sub(rb"\r{1,2}\n|\r", b"\n", text)
    return text.replace(b"\r", b"")


def end_of_records(text: bytes, delimiter: str) -> int:
    """Find where the last whole record that is not blank ends. The parsers drop blank lines at the end of a block."""
    end = text.rfind(b"\n") + 1 if b'"' not in text else _end_outside_quotes(text, delimiter.encode())
    if text[max(end - 2, 0) : end].isspace():
        filled = len(text[:end].rstrip())
        return text.find(b"\n", filled) + 1 if filled else 0
    return end


def _end_outside_quotes(text: bytes, delimiter: bytes) -> int:
    """Find the last line end that is not between quotes. Only a cell's first quote opens it."""
    opening = rb'(?:(?<![^\n])|(?<=%b)) *+"' % re.escape(delimiter)
    lines = re.compile(rb'(?:(?:[^" \n]++|%b[^"]*+(?:""[^"]*+)*+"|(?!%b)[ "])*+\n)++' % (opening, opening))
    # A lone quote that starts no cell leaves none open, so the search can start at one near the end.
    closing = re.compile(rb'[^" \n%b]"(?!")' % re.escape(delimiter[-1:])).search(text, max(len(text) - _STRETCH, 0))
    whole = (closing and lines.match(text, closing.end())) or lines.match(text)
    return whole.end() if whole else 0


def count_byte(text: bytes | memoryview, byte: int) -> int:
    """Count a byte, five times as fast as `bytes.count` does."""
    if isinstance(text, bytes) and byte not in text:
        return 0
    signs = np.frombuffer(text, np.uint8)
    return sum(int(np.count_nonzero(signs[at : at + _STRETCH] == byte)) for at in range(0, len(signs), _STRETCH))


def is_well_quoted(text: bytes, delimiter: str) -> bool:
    """Whether every cell that starts with a quote also ends with one."""
    if not delimiter.isascii():
        text, delimiter = text.replace(delimiter.encode(), b"\x1f"), "\x1f"
    return _well_quoted(delimiter.encode()).fullmatch(text) is not None


@lru_cache(maxsize=8)
def _well_quoted(delimiter: bytes) -> re.Pattern[bytes]:
    ends = re.escape(delimiter) + rb"\n"
    padding = b"" if delimiter == b" " else b" *+"
    # A quote within a cell, as in 5" nail, opens nothing.
    cell = rb'%b(?:"[^"]*+(?:""[^"]*+)*+"%b|(?!")[^%b]*+)' % (padding, padding, ends)
    return re.compile(rb"%b(?:[%b]%b)*+" % (cell, ends, cell))


def find_delimiter(text: bytes) -> str:
    """Find the sign that gives the most rows one width, and leaves the most numbers and dates whole."""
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
    """Take the first lines, whole unless the first alone is too long."""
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
