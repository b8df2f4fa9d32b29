"""A JSON object whose `X` is rows of numbers, read without making a Python object of each number."""

from typing import Any

import numpy as np
import orjson
import simdjson

from betahat_models.tables.shapes import PackedRows


def with_packed_rows(text: bytes, key_count: int) -> dict[str, Any] | None:
    """The text must nest no deeper than such rows do. On any doubt this is None, and the usual parser decides."""
    try:
        document: Any = simdjson.Parser().parse(text)
        rows = document["X"]
        [width] = set(map(len, rows))
        matrix = np.frombuffer(rows.as_buffer(of_type="d")).reshape(len(rows), width)
        content = {key: _plain(document[key]) for key in document if key != "X"}
    except (ValueError, TypeError, KeyError, AttributeError, RuntimeError):
        return None
    if len(content) + 1 != key_count:  # A key is given twice.
        return None
    return content | {"X": PackedRows(matrix, lambda: orjson.loads(text)["X"])}


def _plain(value: Any) -> Any:
    return (
        value.as_list()
        if isinstance(value, simdjson.Array)
        else value.as_dict()
        if hasattr(value, "as_dict")
        else value
    )
