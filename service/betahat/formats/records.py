"""Splitting delimited text into records, each with the line on which it starts."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from betahat.formats.errors import unreadable
from betahat.formats.options import Quoting, ReadLimits

_END_OF_FILE = b"\x1a"
"""The mark with which DOS ends a file."""
_LONE_RETURN = re.compile(rb"\r(?!\r?\n)")
_STRETCH = 2**17
_LONG_LINE = 2**20
_OPEN_QUOTE = (
    'a quote (") opens a cell and is not closed properly; inside quotes, write it twice, '
    "or set the option quoting to none or backslash"
)


class Dialect(NamedTuple):
    """How a file parts its cells."""

    delimiter: str
    quoting: Quoting = "double"
    edges: tuple[int, ...] = ()
    """Where columns are lined up, the positions of the spaces that part them."""

    def is_standard(self, text: bytes) -> bool:
        """Whether a parser that knows only the delimiter reads this text rightly."""
        if self.edges or (self.delimiter == " " and b"\t" in text):
            return False
        return self.quoting == "double" or (b'"' if self.quoting == "none" else b"\\") not in text

    def masked(self, text: bytes) -> bytes:
        """Blot out the signs that this quoting makes plain text, and keep the length."""
        if self.quoting == "backslash":
            return re.sub(rb'\\[\\"\n]', b"__", text)
        return text.replace(b'"', b"_") if self.quoting == "none" else text

    def prepare(self, line: str) -> str:
        """Write a line as the csv module must have it."""
        if self.edges:  # A line that crosses an edge, as a title does, is one cell.
            edges = self.edges if all(not line[edge : edge + 1].strip() for edge in self.edges) else ()
            return "\t".join(line[start:end].strip() for start, end in pairwise((0, *edges, None))) + "\n"
        if self.quoting == "backslash" and "\\" in line:  # One that escapes nothing stays, as in \N or C:\data.
            line = re.sub(r"\\(.)", lambda pair: "\\" * (pair[1] not in f'\\"{self.delimiter}') + pair[0], line)
        return line.replace("\t", " ").strip(" \n") + "\n" if self.delimiter == " " else line


def records(text: bytes, dialect: Dialect, first_line: int, limits: ReadLimits) -> Iterator[tuple[int, list[str]]]:
    """Yield the records of UTF-8 text whose lines end in LF, with cells trimmed. An empty line has none."""
    delimiter = "\t" if dialect.edges else dialect.delimiter
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="\n"):
            if len(line) > _LONG_LINE:  # Splitting it would take many times its size.
                limits.check_columns(line.count(delimiter) + 1)
            taken.append(line)
            yield dialect.prepare(line)

    reader = csv.reader(
        lines(),
        delimiter=delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if dialect.quoting == "none" else csv.QUOTE_MINIMAL,
        escapechar="\\" if dialect.quoting == "backslash" else None,
    )
    number = first_line
    try:
        for cells in reader:
            # The csv module lets a stray quote swallow the lines after it.
            runs_on = len(taken) > 1 or (cells and cells[-1].endswith("\n"))
            if runs_on and not is_well_quoted(dialect.masked("".join(taken).encode()), delimiter):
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
