"""Delimited text that is too large to hold, cut between records into blocks that the usual parsers read."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from betahat.formats.columnar.text_grid import TextGrid
from betahat.formats.errors import UnreadableError, unreadable
from betahat.formats.options import ReadLimits, ReadOptions
from betahat.formats.text.delimited import (
    END_OF_FILE,
    Opening,
    arrow_grid,
    check_lone_line,
    find_opening,
    with_line_feeds,
)
from betahat.formats.text.records import count_lines

_BLOCK_BYTES = 2**23
_FEWEST_LINES = 500
"""Each block costs something for each column, so a wide file needs larger ones. The header is among the first."""
_MOST_BYTES = 2**26
"""No block is larger, and so no record."""


def split_text(chunks: Iterable[bytes], options: ReadOptions, limits: ReadLimits) -> tuple[Opening, Iterator[TextGrid]]:
    """The grids number their lines as the file does, and their rows each from 0."""
    rest = _with_line_feeds(chunks, options)
    text, opening = b"", None
    while opening is None:
        text, is_all = _gathered(text, rest, _FEWEST_LINES + (options.header_line or 0))
        if not (end := text.rfind(b"\n") + 1):
            raise _too_long(1)
        try:
            opening = find_opening(text[:end], options, limits)
        except UnreadableError:  # The first rows may be longer than this text, which then ends between quotes.
            if is_all or len(text) >= _MOST_BYTES:
                raise
    line = 1 + count_lines(text, 0, opening.start)
    return opening, _grids(chain([text[opening.start :]], rest), line, opening, limits)


def _with_line_feeds(chunks: Iterable[bytes], options: ReadOptions) -> Iterator[bytes]:
    """The end of a chunk waits for the next, since it may be the start of a line end, or the end of the file."""
    held, first, has_lines, is_ended = b"", b"", False, False
    for chunk in chunks:
        text = held + chunk
        kept = len(text) - min(len(text) - len(text.rstrip(b"\r" + END_OF_FILE)), 3)
        if text := with_line_feeds(text[:kept]):
            first, has_lines, is_ended = first or text, has_lines or b"\n" in text, text.endswith(b"\n")
            yield text
        held = (held + chunk)[kept:]
    text = with_line_feeds(held.removesuffix(END_OF_FILE))
    if not has_lines and b"\n" not in text and options.header is not False:
        check_lone_line(first)
    yield text if text.endswith(b"\n") or (is_ended and not text) else text + b"\n"


def _gathered(start: bytes, rest: Iterator[bytes], lines: int) -> tuple[bytes, bool]:
    """Enough text for a block, always more than `start`, and whether that is all."""
    pieces, size = [start], len(start)
    for chunk in rest:
        pieces.append(chunk)
        size += len(chunk)
        if lines > 0:
            lines -= chunk.count(b"\n")
        if size >= _MOST_BYTES or (size >= len(start) + _BLOCK_BYTES and lines <= 0):
            return b"".join(pieces), False
    return b"".join(pieces), True


def _grids(rest: Iterator[bytes], line: int, opening: Opening, limits: ReadLimits) -> Iterator[TextGrid]:
    def grid_of(block: bytes) -> TextGrid:
        header = replace(opening.header, data_line=line)
        return arrow_grid(block, opening._replace(header=header, start=0), limits)

    whole_records, text, is_all = _whole_records(opening.delimiter), b"", False
    while not is_all:
        text, is_all = _gathered(text, rest, _FEWEST_LINES)
        end = len(text) if is_all else _end_of_block(text, whole_records)
        if end:
            block, text = text[:end], text[end:]
            yield grid_of(block)
            line += count_lines(block, 0, end)
        elif len(text) >= _MOST_BYTES:
            if b'"' in text:
                grid_of(text[: text.rfind(b"\n") + 1])  # It names the quote that is not closed.
            raise _too_long(line)


def _end_of_block(text: bytes, whole_records: re.Pattern[bytes]) -> int:
    """After the last record that is not blank. The parsers drop blank lines at the end, as they should at a file's."""
    found = whole_records.match(text) if b'"' in text else None
    end = text.rfind(b"\n") + 1 if found is None else found.end()
    if text[max(end - 2, 0) : end].isspace():
        filled = len(text[:end].rstrip())
        return text.find(b"\n", filled) + 1 if filled else 0
    return end


def _whole_records(delimiter: str) -> re.Pattern[bytes]:
    """Matches as many as there are. A line end between quotes ends none, and only a cell's first quote opens it."""
    opening = rb'(?:(?<![^\n])|(?<=%b)) *+"' % re.escape(delimiter.encode())
    return re.compile(rb'(?:(?:[^" \n]++|%b[^"]*+(?:""[^"]*+)*+"|(?!%b)[ "])*+\n)*+' % (opening, opening))


def _too_long(line: int) -> UnreadableError:
    return unreadable(f"no row ends within the next {_MOST_BYTES:,} bytes", line)
