"""Reading Arrow's strings as numbers or dates, a whole column at a time.

Each function takes trimmed cells with null for a gap, and gives None where its way does not apply.
"""

from dataclasses import replace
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
from betahat_models.tables import Column, Distinct, Reading
from betahat_models.tables.date_reading import read_dates
from betahat_models.tables.datetimes import SECONDS_A_DAY, parse_time
from betahat_models.tables.number_reading import read_numbers

_ISO_DATE = r"^[1-9]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?$"
_DAY_AND_TIME = r"^(?P<day>[^:]*[^:,]),? (?P<time>\d\d?:\d\d.*)$"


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


def numbers_by_shape(column: Column, texts: Any) -> Reading | None:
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


def iso_days(texts: Any) -> Floats | None:
    if not pc.all(pc.match_substring_regex(texts, _ISO_DATE)).as_py():
        return None
    for zone in (None, "UTC"):
        if (moments := _cast(texts, pa.timestamp("us", zone))) is not None:
            return floats_of(moments.cast(pa.int64())) / (SECONDS_A_DAY * 1e6)
    return None


def dates_by_parts(column: Column, texts: Any) -> Reading | None:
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
