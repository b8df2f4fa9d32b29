"""Text held by Arrow: the grid of a large CSV file, and a column that is read without a Python loop over its rows."""

import re
from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from betahat.formats.columnar.buffers import (
    array_of,
    copy_floats,
    floats_of,
    integers_of,
    mask_array,
    mask_of,
    matrix_of,
    text_array,
    text_parts,
    valid_of,
)
from betahat.formats.records import count_byte, is_well_quoted
from betahat.formats.sheets.grid import Grid, Ragged
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import each
from betahat_models.core.errors import DataError
from betahat_models.core.lazy import lazy
from betahat_models.tables import Cell, Column, Distinct, Reading, Table
from betahat_models.tables.cells import (
    FLAGGED_GAP,
    GAPS,
    PLACEHOLDERS,
    TRUTH_LETTERS,
    TRUTHS,
    Style,
    is_gap,
    read_truths,
)
from betahat_models.tables.column import read_once
from betahat_models.tables.dates import SECONDS_A_DAY, parse_moment, parse_time, read_dates
from betahat_models.tables.numbers import CURRENCY, FLAG, Numeral, parse_numeral, read_numbers

_SAMPLE = 32

# Loose patterns for RE2: every number, date or truth value matches its own, and most other text does not.
_DIGIT, _SIGNS = "[0-9０-９]", "[^A-Za-z0-9]*"
_NUMBER = rf"^{_SIGNS}({CURRENCY})?{_SIGNS}{_DIGIT}([^A-Za-z:/-]|[eE]-?)*({CURRENCY}|{FLAG})?{_SIGNS}$|^.?(?i:inf)"
_DATE = rf"^({_DIGIT}{{8}}($|[\sTt])|{_DIGIT}{{1,4}}([^0-9a-f]|[a-f].?[^ -f]|dec|feb)|[^ -@]{{3,}}\W.*\d\d)"
_TRUTH = rf"^(?i:{'|'.join(TRUTHS | TRUTH_LETTERS)})$"
_PLACEHOLDER = rf"^(?i:{'|'.join(map(re.escape, PLACEHOLDERS))}|{FLAGGED_GAP})$"
_ISO_DATE = r"^[1-9]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?$"
_DAY_AND_TIME = r"^(?P<day>[^:]*[^:,]),? (?P<time>\d\d?:\d\d.*)$"
_BLOCK = 2**22
_MOST_NOTES = 20
_FEWEST_ROWS_A_BLOCK = 500
"""Each block makes an array for each column, so a wide file needs larger blocks."""


class TextColumn(Column):
    """Every shortcut gives what `Column` would give, or else leaves the work to it."""

    def __init__(self, name: str, texts: Any, typed: bool) -> None:
        self.name = name
        self.typed = typed
        self.sent = texts
        """Arrow's strings, as they came."""
        self._is_trim = False
        self._room: Floats | None = None

    @property
    def seems_text(self) -> bool:
        return len(self._numerals) < len(self._sample)

    @property
    def seems_numbers(self) -> bool:
        return bool(self._sample) and len(self._numerals) == len(self._sample)

    def read_ahead(self, room: Floats | None) -> None:
        """Do now what will most likely be asked for. Plain numbers are put in `room`. A fault waits to be asked for."""
        self._room = room
        with suppress(DataError):
            if self.seems_numbers:
                self.numbers()
                self.looks_like_codes()
            elif self._repeats:
                self.distinct  # noqa: B018

    @lazy
    def _numerals(self) -> list[Numeral]:
        return list(filter(None, map(parse_numeral, self._sample)))

    @lazy
    def cleaned(self) -> Any:
        """The strings trimmed, and with null for a gap."""
        return _cleaned(self.sent)

    @lazy
    def _sample(self) -> list[str]:
        parts = (self.sent.slice(start, _SAMPLE).to_pylist() for start in (0, len(self.sent) // 2))
        return [text for part in parts for text in part if text is not None and not is_gap(text)]

    def glance(self) -> Sequence[str]:
        return self._sample

    def _find_distinct(self) -> Distinct:
        encoded = pc.dictionary_encode(self.sent).combine_chunks()
        # Cleaning the distinct cells is far less work than cleaning the rows.
        cleaned = _cleaned(encoded.dictionary)
        if self.typed:
            cleaned = pc.if_else(pc.is_valid(cleaned), encoded.dictionary, cleaned)
        merged = cleaned.dictionary_encode()
        codes = np.append(integers_of(merged.indices, -1), -1)[integers_of(encoded.indices, -1)]
        return Distinct(merged.dictionary.to_pylist(), codes)

    def cell(self, row: int) -> Cell | None:
        text: str | None = self.sent[int(row)].as_py()
        if text is None or is_gap(text):
            return None
        return text if self.typed else text.strip()

    def verbatim(self) -> list[Cell | None]:
        if self.typed:
            return list(self.sent.to_pylist())
        return [text or None for text in pc.utf8_trim_whitespace(self.sent).to_pylist()]

    def looks_like_codes(self) -> bool:
        return self._has_codes

    @lazy
    def _has_codes(self) -> bool:
        texts = self.sent if self._is_trim else self.cleaned
        digits = pc.ascii_is_decimal(texts)
        if not pc.any(digits).as_py():
            return False
        zeros = texts.filter(pc.and_(digits, pc.starts_with(texts, "0")))
        return bool((pc.max(pc.binary_length(zeros)).as_py() or 0) > 1)

    @read_once
    def numbers(self) -> Reading:
        numerals = self._numerals
        if 2 * len(numerals) <= len(self._sample):
            return read_numbers(self, self._shortlist(_NUMBER)).reading
        if len(numerals) == len(self._sample) and not self.typed:
            shows_commas = self.notation.decimal != "." and any(numeral.mark == "," for numeral in numerals)
            floats = self._with_commas() if shows_commas else self._with_points() if self.expects_points else None
            if floats is not None:
                values = floats_of(floats) if self._room is None else copy_floats(floats, self._room)
                return Reading(values, style=Style("," if shows_commas else None))
        return _numbers_by_shape(self, self.cleaned) or super().numbers()

    def _with_points(self) -> Any:
        if all(text == text.strip() and text[-1].isdigit() and "," not in text for text in self._sample):
            floats = plain_floats(self.sent)
            if floats is not None:
                self._is_trim = True  # or the cast would have failed
                return floats
        return plain_floats(self.cleaned)

    def _with_commas(self) -> Any:
        if pc.any(pc.match_substring(self.sent, ".")).as_py():
            return None
        floats = plain_floats(pc.replace_substring(self.sent, ",", "."))
        self._is_trim = floats is not None
        return floats

    def truths(self) -> Reading:
        return read_truths(self._shortlist(_TRUTH))

    @read_once
    def dates(self) -> Reading:
        if self.notation.date_pattern or "%" in (self.style.date_format or ""):
            return super().dates()
        if self._repeats or 2 * sum(map(bool, map(parse_moment, self._sample))) <= len(self._sample):
            return read_dates(self, self._shortlist(_DATE))
        if (days := _iso_days(self.cleaned)) is not None:
            return Reading(days)
        return _dates_by_parts(self, self.cleaned) or super().dates()

    @property
    def _repeats(self) -> bool:
        """Whether the column seems to have few distinct cells, which are then the quickest way to read it."""
        return 2 * len(set(self._sample)) <= len(self._sample)

    def _shortlist(self, pattern: str) -> Distinct:
        """The cells that match, with a single stand-in for all other text."""
        if self._repeats:
            return self.distinct
        matches = pc.match_substring_regex(self.cleaned, f"{pattern}|{_PLACEHOLDER}")
        known = mask_of(pc.is_valid(matches))
        listed = known & mask_of(matches)
        encoded = pc.dictionary_encode(self.cleaned.filter(mask_array(listed))).combine_chunks()
        cells = encoded.dictionary.to_pylist()
        codes = np.where(known, len(cells), -1)
        codes[listed] = integers_of(encoded.indices, -1)
        return Distinct(cells if listed.sum() == known.sum() else [*cells, "other text"], codes)


def _cleaned(texts: Any) -> Any:
    """The cells trimmed, and with null for a gap."""
    texts = pc.utf8_trim_whitespace(texts)
    gaps = pc.is_in(pc.ascii_lower(texts), value_set=text_array(sorted(GAPS)).cast(texts.type))
    return pc.if_else(gaps, pa.nulls(1, texts.type)[0], texts) if pc.any(gaps).as_py() else texts


# The shortcuts below take trimmed cells with null for a gap, and give None where they do not apply.


def _cast(texts: Any, kind: Any) -> Any:
    try:
        return pc.cast(texts, kind)
    except pa.ArrowInvalid:
        return None


def _distinct(texts: Any) -> Distinct:
    encoded = texts.dictionary_encode()
    return Distinct(encoded.dictionary.to_pylist(), integers_of(encoded.indices, -1))


def plain_floats(texts: Any) -> Any:
    """Arrow's floats, if all cells are written as a program would write them."""
    floats = _cast(texts, pa.float64())
    # Arrow also takes "nan(1)" for NaN, so what is a gap is left to our own list.
    return None if floats is None or pc.any(pc.is_nan(floats)).as_py() else floats


def _numbers_by_shape(column: Column, texts: Any) -> Reading | None:
    """Read amounts by their few shapes, such as `$9,999.99`. We judge those, and Arrow reads the digits."""
    texts = texts.cast(pa.large_string()).combine_chunks()
    shapes = _shapes(texts)
    judged = read_numbers(column, shapes)
    values = judged.reading.values  # So far only their signs are right.
    readable = ~np.isnan(values)
    texts = texts if readable.all() else texts.filter(mask_array(readable))
    used = np.flatnonzero(np.bincount(shapes.codes[readable])).tolist()
    signs = set("".join(str(shapes.cells[code]) for code in used))
    if not judged.is_settled or any(sign.isnumeric() or sign in "−–‐－．，ｅＥ" for sign in signs - set("09")):
        return None
    for sign in signs - set(f"09+-eE{judged.mark}"):
        texts = pc.replace_substring(texts, sign, "")
    if judged.mark == ",":
        texts = pc.replace_substring(texts, ",", ".")
    if judged.percent:
        texts = pc.binary_join_element_wise(texts, *text_array(["e-2", ""]))
    if (floats := plain_floats(texts)) is None:
        return None
    values[readable] = np.copysign(floats_of(floats), values[readable])
    return judged.reading


def _shapes(texts: Any) -> Distinct:
    """The cells with 9 for every digit. Leading zeros stay, because 0,123 cannot be thousands."""
    offsets, data = text_parts(texts)
    digits = (data >= ord("0")) & (data <= ord("9"))
    follows_digit = np.concatenate(([False], digits))
    follows_digit[offsets] = False
    shaped = np.where(digits & (follows_digit[:-1] | (data != ord("0"))), np.uint8(ord("9")), data)
    buffers = [mask_array(valid_of(texts)).buffers()[1], pa.py_buffer(offsets), pa.py_buffer(shaped)]
    return _distinct(pa.Array.from_buffers(pa.large_string(), len(texts), buffers))


def _iso_days(texts: Any) -> Floats | None:
    if not pc.all(pc.match_substring_regex(texts, _ISO_DATE)).as_py():
        return None
    for zone in (None, "UTC"):
        if (moments := _cast(texts, pa.timestamp("us", zone))) is not None:
            return floats_of(moments.cast(pa.int64())) / (SECONDS_A_DAY * 1e6)
    return None


def _dates_by_parts(column: Column, texts: Any) -> Reading | None:
    """Read timestamps by their few days and few times of day, each of which is parsed once."""
    parts = pc.extract_regex(texts, _DAY_AND_TIME).combine_chunks()
    if parts.null_count != texts.null_count:
        return None
    days, times = map(_distinct, parts.flatten())
    seconds = np.array([*(parse_time(str(time)) for time in times.cells), 0.0], dtype=np.float64)
    if np.isnan(seconds).any():
        return None
    reading = read_dates(column, days)
    if len(reading.unread) or np.isnan(reading.values).sum() != texts.null_count:
        return None
    return replace(reading, values=(reading.values * SECONDS_A_DAY + seconds[times.codes]) / SECONDS_A_DAY)


class TextGrid(Grid):
    def __init__(
        self, columns: list[Any], lines: Integers, ragged: Sequence[Ragged], empty_lines: Sequence[int]
    ) -> None:
        super().__init__(len(columns), lines, ragged, empty_lines)
        self.columns = columns
        self._rows: dict[int, list[Cell]] = {}

    def row(self, index: int) -> Sequence[Cell]:
        if index not in self._rows:
            self._rows[index] = [(column[index].as_py() or "").strip() for column in self.columns]
        return self._rows[index]

    def column(self, index: int, name: str, row_count: int) -> Column:
        return TextColumn(name, self.columns[index].slice(0, row_count), typed=False)

    def followed_by(self, others: Sequence[Grid]) -> "TextGrid":
        grids = [self, *cast(Sequence[TextGrid], others)]
        columns = [
            pa.chunked_array([chunk for part in parts for chunk in part.chunks], pa.string())
            for parts in zip(*(grid.columns for grid in grids), strict=True)
        ]
        starts = accumulate((len(grid.lines) for grid in grids), initial=0)
        ragged = [
            Ragged(start + row, count) for grid, start in zip(grids, starts, strict=False) for row, count in grid.ragged
        ]
        empty_lines = array("q", chain.from_iterable(grid.empty_lines for grid in grids))
        return TextGrid(columns, np.concatenate([grid.lines for grid in grids]), ragged, empty_lines)

    def rows_from(self, row: int) -> "TextGrid":
        return TextGrid([column.slice(row) for column in self.columns], self.lines[row:], (), ())

    def read_ahead(self, table: Table, threads: int) -> Table:
        """Read the columns side by side, and the numbers straight into the matrix that a fit will use."""
        columns = [cast(TextColumn, table.column(index)) for index in range(len(table.names))]
        numeric = [index for index, column in enumerate(columns) if column.seems_numbers]
        slots = {index: slot for slot, index in enumerate(numeric)}
        block = np.empty((len(slots), table.row_count))
        rooms = {index: block[slot] for index, slot in slots.items()}
        waiting = iter(enumerate(columns))

        def work(_share: object) -> None:
            for index, column in waiting:
                column.read_ahead(rooms.get(index))

        each(work, range(threads), threads)

        def gather(indices: Sequence[int]) -> Floats | None:
            if not all(index in rooms and columns[index].numbers().values is rooms[index] for index in indices):
                return None
            return matrix_of(block, [slots[index] for index in indices])

        return replace(table, gather=gather)

    def spread(self, rows: Integers, lines: Integers) -> Grid:
        indices = array_of(np.where(rows < 0, len(self.lines), rows).astype(np.int64))
        padded = (pa.chunked_array([*column.chunks, pa.nulls(1, column.type)]) for column in self.columns)
        return TextGrid([column.take(indices) for column in padded], lines, (), ())


def parse(text: bytes, delimiter: str, width: int, first_line: int, threads: int) -> TextGrid | None:
    """Parse a block of regular rows. For any other it is None, and the slower parser finds what is amiss."""
    if not delimiter.isascii() or (delimiter == " " and _is_padded(text)):
        return None
    has_quotes = b'"' in text
    if has_quotes and _has_space_before_quote(text, delimiter.encode()):
        return None
    text, end, note_count = _pad_notes(text, delimiter.encode(), width)
    line_count = count_byte(memoryview(text)[:end], ord("\n")) + 1
    if line_count * width > 2 * len(text):  # Mostly empty lines, each of which Arrow would make a whole row.
        return None
    pa.set_cpu_count(threads)
    names = [str(index) for index in range(width)]
    block = min(max(_BLOCK, _FEWEST_ROWS_A_BLOCK * len(text) // line_count), 2**30)
    try:
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(text).slice(0, end)),
            csv.ReadOptions(column_names=names, block_size=block, use_threads=threads > 1),
            csv.ParseOptions(delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None

    lines = first_line + np.arange(table.num_rows)
    # Only a quote that is left open, on the last line or over several, can cost a row.
    suspect = 0 if table.num_rows != line_count else text.rfind(b"\n", 0, end) + 1
    if has_quotes and not is_well_quoted(text[suspect:], delimiter):
        return None
    if table.num_rows != line_count:
        breaks = sum(integers_of(pc.count_substring(column, "\n"), 0) for column in table.columns)
        lines += np.cumsum(breaks) - breaks
    if width == 1 or not (empty := _empty_rows(table)).any():
        return TextGrid(table.columns, lines, _notes(len(lines), note_count), ())
    kept = table.filter(mask_array(~empty))
    return TextGrid(kept.columns, lines[~empty], _notes(kept.num_rows, note_count), lines[empty].tolist())


def _is_padded(body: bytes) -> bool:
    """Whether some spaces do more than part two fields. Arrow would see an empty field there."""
    return body.startswith(b" ") or b"  " in body or b"\n " in body or b" \n" in body


def _empty_rows(table: Any) -> Mask:
    empty = np.ones(table.num_rows, dtype=bool)
    for column in table.columns:
        empty &= integers_of(pc.binary_length(pc.utf8_trim_whitespace(column)), 0) == 0
        if not empty.any():
            break
    return empty


def _has_space_before_quote(text: bytes, delimiter: bytes) -> bool:
    """Tell whether a space may precede an opening quote, which Arrow would take as part of the cell."""
    if text.startswith(b" "):
        return True
    return b" " in text and b' "' in text and any(b'%b "' % end in text for end in (b"\n", delimiter))


def _pad_notes(text: bytes, delimiter: bytes, width: int) -> tuple[bytes, int, int]:
    """Give footnotes a full row of fields. Also returns where the text ends, and the number of notes."""
    end = len(text)
    while end and text[end - 1] in b"\n ":
        end -= 1
    start, tail = end, list[bytes]()
    while width > 1 and len(tail) < _MOST_NOTES and (above := text.rfind(b"\n", 0, start)) > 0:
        line = text[above + 1 : start]
        if delimiter in line or b'"' in line:
            break
        start, tail = above, [line.decode().strip().encode(), *tail]
    if not tail:
        return text, end, 0
    text = b"\n".join([memoryview(text)[:start], *(line + delimiter * (width - 1) for line in tail)])
    return text, len(text), sum(map(bool, tail))


def _notes(row_count: int, note_count: int) -> list[Ragged]:
    return [Ragged(row, 1) for row in range(row_count - note_count, row_count)]


def collect(batches: Iterable[list[list[str]]], width: int) -> list[Any]:
    """Columns from batches of rows, so that Python's own strings never hold the whole file."""
    chunks: list[list[Any]] = [[] for _ in range(width)]
    for batch in filter(None, batches):
        for column, texts in zip(chunks, zip(*batch, strict=True), strict=True):
            column.append(text_array(texts).cast(pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]
