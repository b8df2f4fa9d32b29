"""Splitting delimited text into records, each with the line on which it starts."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

from betahat.formats.errors import unreadable
from betahat.formats.options import ReadLimits

_END_OF_FILE = b"\x1a"
"""The mark with which DOS ends a file."""
_LONE_RETURN = re.compile(rb"\r(?!\r?\n)")
_STRETCH = 2**17
_LONG_LINE = 2**20
_OPEN_QUOTE = 'a quote (") opens a cell and is not closed properly; inside quotes, write it twice'


def records(text: bytes, delimiter: str, first_line: int, limits: ReadLimits) -> Iterator[tuple[int, list[str]]]:
    """The records of UTF-8 text whose lines end in LF, with cells trimmed. An empty line has none."""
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
    """CR CR LF is one line end too: Python's csv module writes it on Windows."""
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
    found = (closing and lines.match(text, closing.end())) or lines.match(text)
    return found.end() if found else 0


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
