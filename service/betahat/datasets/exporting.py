"""A data set as one file, a piece at a time."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from betahat.datasets.description import CELLS, NUMBERS, UNREADABLE, WHOLE_NUMBERS, Field, Layout
from betahat.datasets.reading import LoadedPart, StoredPart
from betahat.datasets.storage_types import arrow_type, as_text, column_from
from betahat.formats import write_csv
from betahat.formats.columnar.buffers import array_of
from betahat.formats.writers import Values

_CELLS_AT_ONCE = 2**18


def as_parquet(layout: Layout, parts: Iterable[StoredPart]) -> Iterator[bytes]:
    fields, sink = _kept(layout), io.BytesIO()
    schema = pa.schema([(field.name, arrow_type(field.form)) for field in fields])
    repeating = [field.name for field in fields if field.form != NUMBERS]
    with pq.ParquetWriter(sink, schema, use_dictionary=repeating) as file:
        for part in parts:
            loaded = part.load(schema.names)
            file.write_table(pa.Table.from_arrays([_array(loaded, field) for field in fields], schema=schema))
            yield from _drained(sink)
    yield from _drained(sink)


def as_csv(layout: Layout, parts: Iterable[StoredPart]) -> Iterator[bytes]:
    names, header = [field.name for field in _kept(layout)], True
    step = max(_CELLS_AT_ONCE // max(len(names), 1), 1)
    for part in parts:
        loaded = part.load(names)
        for start in range(0, part.row_count, step):
            rows = slice(start, start + step)
            columns = {field.name: _cells(field, loaded.values[field.name][rows], layout) for field in loaded.fields}
            yield write_csv(columns, header)
            header = False


def _kept(layout: Layout) -> list[Field]:
    return [field for field in layout.fields if field.form != UNREADABLE]


def _array(loaded: LoadedPart, field: Field) -> Any:
    values = loaded.values[field.name]
    if field.form == CELLS:
        return as_text(loaded.only(field).column(0)).values
    if not field.is_floats:
        return values
    known = ~np.isnan(values)
    if field.form == WHOLE_NUMBERS:
        return array_of(np.where(known, values, 0).astype(np.int64), known)
    return array_of(values, known) if field.form == NUMBERS else pa.nulls(len(values))


def _cells(field: Field, values: Any, layout: Layout) -> Values:
    if field.form == "binary":
        return [None if cell is None else cell.decode(errors="backslashreplace") for cell in values.to_pylist()]
    if field.form == NUMBERS and np.isinf(values).any():  # An answer has a gap there, but these are the user's data.
        return [None if cell != cell else repr(cell).replace("inf", "1e999") for cell in values.tolist()]
    if field.form == NUMBERS or (field.is_floats and not np.isnan(values).any()):
        return np.asarray(values, np.float64 if field.form == NUMBERS else np.int64)
    return column_from(field, values, layout).verbatim()


def _drained(sink: io.BytesIO) -> Iterator[bytes]:
    """Yield what has been written, and forget it. Arrow keeps its own count of the position."""
    sink.seek(0)
    yield from iter(lambda: sink.read(2**20), b"")
    sink.seek(0)
    sink.truncate()
