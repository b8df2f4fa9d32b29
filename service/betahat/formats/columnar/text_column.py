"""A column of text held by Arrow, read without a Python loop over its rows where it is regular."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.formats.columnar.buffers import (
    copy_floats,
    floats_of,
    integers_of,
    mask_array,
    mask_of,
    text_array,
    text_parts,
    valid_of,
)
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import DataError
from betahat_models.core.lazy import lazy
from betahat_models.tables import Cell, Column, Distinct, Reading
from betahat_models.tables.cells import GAPS, PLACEHOLDERS, TRUTH_LETTERS, TRUTHS, is_gap
from betahat_models.tables.column import read_once
from betahat_models.tables.dates import SECONDS_A_DAY, parse_moment, parse_time, read_dates
from betahat_models.tables.numbers import CURRENCY, Numeral, parse_numeral, read_numbers
from betahat_models.tables.reading import read_truths

_SAMPLE = 32

# Loose patterns for RE2: every number, date or truth value matches its own, and most other text does not.
_DIGIT, _SIGNS = "[0-9０-９]", "[^A-Za-z0-9]*"
_NUMBER = rf"^{_SIGNS}({CURRENCY})?{_SIGNS}{_DIGIT}([^A-Za-z:/-]|[eE]-?)*({CURRENCY})?{_SIGNS}$|^.?(?i:inf)"
_DATE = rf"^({_DIGIT}{{8}}($|[\sTt])|{_DIGIT}{{1,4}}([^0-9a-f]|[a-f].?[^ -f]|dec|feb)|[^ -@]{{3,}}\W.*\d\d)"
_TRUTH = rf"^(?i:{'|'.join(TRUTHS | TRUTH_LETTERS)})$"
_PLACEHOLDER = rf"^(?i:{'|'.join(map(re.escape, PLACEHOLDERS))})$"
_ISO_DATE = r"^[1-9]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?$"
_DAY_AND_TIME = r"^(?P<day>[^:]*[^:,]),? (?P<time>\d\d?:\d\d.*)$"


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
                return Reading(floats_of(floats) if self._room is None else copy_floats(floats, self._room))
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
        if self.notation.date_pattern:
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
    """A million amounts have few shapes, such as `$9,999.99`. We judge those, and Arrow reads the digits."""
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
    """A million timestamps have few days and few times of day, and each of those is read once."""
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
