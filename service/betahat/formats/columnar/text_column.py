"""A column of text held by Arrow, read without a Python loop over its rows where it is regular."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.formats.columnar.buffers import (
    floats_of,
    integers_of,
    mask_array,
    text_array,
    text_parts,
    valid_of,
)
from betahat_models.arrays import Floats
from betahat_models.tables import Cell, Column, Distinct, Reading
from betahat_models.tables.cells import GAPS, is_gap
from betahat_models.tables.datetimes import parse_moment
from betahat_models.tables.lazy import lazy
from betahat_models.tables.number_reading import read_numbers
from betahat_models.tables.numerals import parse_numeral

_SAMPLE = 32
_SECONDS_A_DAY = 86_400
_ISO_DATE = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?$"


class TextColumn(Column):
    """Every shortcut gives what `Column` would give, or else leaves the work to it."""

    def __init__(self, name: str, texts: Any, typed: bool) -> None:
        self.name = name
        self.typed = typed
        self._sent = texts
        self._is_trim = False

    @lazy
    def _texts(self) -> Any:
        """The cells trimmed, and with null for a gap."""
        texts = pc.utf8_trim_whitespace(self._sent)
        gaps = pc.is_in(pc.ascii_lower(texts), value_set=text_array(sorted(GAPS)).cast(texts.type))
        return pc.if_else(gaps, pa.nulls(1, texts.type)[0], texts) if pc.any(gaps).as_py() else texts

    @lazy
    def _sample(self) -> list[str]:
        rows = (
            self._sent.slice(0, _SAMPLE).to_pylist()
            + self._sent.slice(len(self._sent) // 2, _SAMPLE).to_pylist()
        )
        return [text for text in rows if text is not None and not is_gap(text)]

    def _find_distinct(self) -> Distinct:
        encoded = pc.dictionary_encode(self._sent).combine_chunks()
        # Cleaning the distinct cells is far less work than cleaning the rows.
        cleaned = TextColumn(self.name, encoded.dictionary, self.typed)._texts
        if self.typed:
            cleaned = pc.if_else(pc.is_valid(cleaned), encoded.dictionary, cleaned)
        merged = cleaned.dictionary_encode()
        codes = np.append(integers_of(merged.indices, -1), -1)[integers_of(encoded.indices, -1)]
        return Distinct(merged.dictionary.to_pylist(), codes)

    def cell(self, row: int) -> Cell | None:
        text: str | None = self._sent[int(row)].as_py()
        if text is None or is_gap(text):
            return None
        return text if self.typed else text.strip()

    def verbatim(self) -> list[Cell | None]:
        if self.typed:
            return list(self._sent.to_pylist())
        return [text or None for text in pc.utf8_trim_whitespace(self._sent).to_pylist()]

    def looks_like_codes(self) -> bool:
        # Cells that were cast as they came have no spaces to trim.
        texts = self._sent if self._is_trim else self._texts
        digits = pc.ascii_is_decimal(texts)
        if not pc.any(digits).as_py():
            return False
        zeros = texts.filter(pc.and_(digits, pc.starts_with(texts, "0")))
        return bool((pc.max(pc.binary_length(zeros)).as_py() or 0) > 1)

    def _plain(self) -> Any:
        """The cells as Arrow's floats, if all are written as a program would write them."""
        if not all(map(_is_float, self._sample)):
            return None
        floats = _cast(self._sent, pa.float64())
        self._is_trim = floats is not None
        # Arrow also takes "nan(1)" and "+nan" for NaN, so its NaNs are left to our own list of gaps.
        if floats is None or pc.any(pc.is_nan(floats)).as_py():
            floats = _cast(self._texts, pa.float64())
            if floats is not None and pc.any(pc.is_nan(floats)).as_py():
                return None
        return floats

    def numbers(self) -> Reading:
        expects_points = self.notation.decimal == "." or not (
            self.notation.decimal or self.habits.suggest_commas
        )
        if expects_points and not self.typed and (floats := self._plain()) is not None:
            return Reading(floats_of(floats))
        if 2 * sum(parse_numeral(text) is not None for text in self._sample) > len(self._sample):
            return self._numbers_by_shape() or super().numbers()
        return super().numbers()

    def _numbers_by_shape(self) -> Reading | None:
        """A million amounts have only a few shapes, such as `$9,999.99`. We judge those, and Arrow the digits."""
        texts = self._texts.cast(pa.large_string()).combine_chunks()
        shapes = _shapes(texts)
        judged = read_numbers(self, shapes)
        signs, kept = judged.reading.values, f"0123456789+-eE{judged.mark}"
        readable = ~np.isnan(signs)
        if not readable.all():
            texts = texts.filter(mask_array(readable))
        for sign in _characters(shapes.cells[code] for code in np.unique(shapes.codes[readable])) - set(kept):
            if sign.isnumeric() or sign in "−–‐－．，":
                return None
            texts = pc.replace_substring(texts, sign, "")
        if judged.mark == ",":
            texts = pc.replace_substring(texts, ",", ".")
        if judged.percent:
            texts = pc.binary_join_element_wise(texts, text_array(["e-2"])[0], text_array([""])[0])
        floats = _cast(texts, pa.float64())
        if floats is None:
            return None
        signs[readable] = np.copysign(floats_of(floats), signs[readable])
        return judged.reading

    def dates(self) -> Reading:
        is_iso = all(re.match(_ISO_DATE, text.strip()) and parse_moment(text) for text in self._sample)
        if self._sample and is_iso and not self.notation.date_pattern:
            days = self._iso_days()
            if days is not None:
                return Reading(days)
        return super().dates()

    def _iso_days(self) -> Floats | None:
        if not pc.all(pc.match_substring_regex(self._texts, _ISO_DATE)).as_py():
            return None
        for zone in (None, "UTC"):
            if (moments := _cast(self._texts, pa.timestamp("us", zone))) is not None:
                return floats_of(moments.cast(pa.int64())) / (_SECONDS_A_DAY * 1e6)
        return None


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _cast(texts: Any, kind: Any) -> Any:
    try:
        return pc.cast(texts, kind)
    except pa.ArrowInvalid:
        return None


def _characters(shapes: Iterable[Cell]) -> set[str]:
    return set("".join(map(str, shapes)))


def _shapes(texts: Any) -> Distinct:
    """The cells with 9 for every digit. A leading zero stays, because 0,123 cannot be thousands."""
    offsets, data = text_parts(texts)
    digits = (data >= ord("0")) & (data <= ord("9"))
    follows_digit = np.concatenate(([False], digits))
    follows_digit[offsets] = False
    shaped = np.where(digits & (follows_digit[:-1] | (data != ord("0"))), np.uint8(ord("9")), data)
    buffers = [mask_array(valid_of(texts)).buffers()[1], pa.py_buffer(offsets), pa.py_buffer(shaped)]
    encoded = pa.Array.from_buffers(pa.large_string(), len(texts), buffers).dictionary_encode()
    return Distinct(encoded.dictionary.to_pylist(), integers_of(encoded.indices, -1))
