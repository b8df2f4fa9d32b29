"""Splitting delimited text into records, each with the line on which it starts."""

import csv
import io
import re
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from betahat.formats.errors import unreadable
from betahat.formats.options import ReadLimits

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


def count_lines(text: bytes, start: int, end: int) -> int:
    return count_byte(memoryview(text)[start:end], ord("\n"))


def count_byte(text: bytes | memoryview, byte: int) -> int:
    """Count a byte, five times as fast as `bytes.count` does."""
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
