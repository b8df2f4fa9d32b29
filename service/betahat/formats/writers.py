"""Columns of an answer as CSV or Arrow."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import orjson
from numpy.typing import NDArray

from betahat_models.core.errors import Notice, counted, listed, quote

Values: TypeAlias = Sequence[Any] | NDArray[Any]

# Spreadsheets run a cell that starts with one of these signs, in either width. One set to part fields
# at semicolons or tabs starts a new cell there too, and takes no notice of our quotes.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[ \"\x00\xa0\u3000\ufeff]{0,64}[=+\-@＝＋－＠])|^(?=[\t\r]|\s{64})")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d+)?", re.ASCII)
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]|^\s|\s$')


def write_csv(columns: Mapping[str, Values], header: bool = True) -> bytes:
    """Write CSV in UTF-8. Text that a spreadsheet would run gets an apostrophe, and a gap is empty."""
    rows = map(",".join, zip(*map(_fields, columns.values()), strict=True))
    # An empty line would be skipped by most readers, and every later row would move up.
    lines = [*[",".join(map(_text_field, columns))] * header, *(row or '""' for row in rows), ""]
    return "\n".join(lines).encode(errors="replace")


def apostrophe_notices(columns: Mapping[str, Values]) -> list[Notice]:
    """Warn of each column in whose cells `write_csv` puts an apostrophe."""
    notices = []
    for name, values in columns.items():
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            continue
        texts = Counter(cell for cell in values if isinstance(cell, str))
        if changed := [text for text in texts if _defused(text) != text]:
            cells = counted(sum(texts[text] for text in changed), "cell")
            message = (
                f"column {quote(name)}: in CSV, an apostrophe is put in {cells} "
                f"that a spreadsheet would run as a formula ({listed(changed, 3)}); an .xlsx file keeps text unchanged"
            )
            notices.append(Notice("apostrophe_added", message, name))
    return notices


def _fields(values: Values) -> list[str]:
    if isinstance(values, np.ndarray):
        if values.ndim == 1 and len(values) and values.dtype in (np.int64, np.float64):
            # The shortest text that reads back the same, ten times as fast as repr.
            text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
            return text[1:-1].replace(b"null", b"").decode().split(",")
        values = values.tolist()
    if {str}.issuperset(map(type, values)):
        return list(map({text: _text_field(text) for text in set(values)}.__getitem__, values))
    return list(map(_field, values))


def _field(value: Any) -> str:
    text = text_of(value)
    return "" if text is None else _text_field(text)


def text_of(value: Any) -> str | None:
    """Write a cell as text, or give None for a gap."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if isinstance(value, bool | list | tuple | dict):
        return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return str(value)


def _defused(text: str) -> str:
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)


def without_apostrophe(text: str) -> str:
    """Take off the apostrophe that `write_csv` would have put before the rest of a text."""
    return text[1:] if _defused(text[1:]) == text else text


def _text_field(text: str) -> str:
    text = _defused(text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def arrow_columns(table: Any) -> dict[str, Values]:
    """Turn a table that `write_arrow` wrote back into the columns of its answer."""
    columns = zip(table.column_names, table.columns, strict=True)
    return {name: column.to_numpy() if column.type == "double" else column.to_pylist() for name, column in columns}


def prepare_writing_arrow() -> None:
    """Import what the first Arrow answer would, which is pandas too wherever that is installed."""
    write_arrow({"value": [0.0]}, {})


def write_arrow(columns: Mapping[str, Values], metadata: Mapping[str, str], as_file: bool = False) -> bytes:
    """Write Arrow IPC, as a stream or a file. A column of mixed types, as ids can be, becomes text."""
    import pyarrow as pa

    def array(values: Values) -> Any:
        if isinstance(values, np.ndarray) and values.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(array(values.reshape(-1)), values.shape[1])
        if not isinstance(values, np.ndarray) and {bool, float} <= set(map(type, values)):
            return pa.array(map(text_of, values), pa.string())  # Arrow would make 1.0 of true.
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            return pa.array(map(text_of, values), pa.string())

    table = pa.table({name: array(values) for name, values in columns.items()}, metadata=dict(metadata))
    sink = pa.BufferOutputStream()
    with (pa.ipc.new_file if as_file else pa.ipc.new_stream)(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())
