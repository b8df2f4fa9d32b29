"""From Arrow's typed columns to a table."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.formats.columnar.buffers import chunks_in, floats_of, integers_of, mask_of, raw_of
from betahat.formats.columnar.text import TextColumn
from betahat.formats.errors import decoding
from betahat_models.core.arrays import Floats
from betahat_models.core.errors import DataError, Notice, quote
from betahat_models.tables import Cell, Column, Notation, Table, column_of
from betahat_models.tables.column import EncodedColumn
from betahat_models.tables.table import Gather, unique_names

_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_UNNAMED_INDEX = re.compile(r"index|level_\d+")
"""What fastparquet calls an index with no name. A column may have such a name too."""
_MOST_ORDERED = 1_000
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
_types = pa.types


def holds_cells(kind: Any) -> bool:
    """Whether a column of this type can be read. Lists, maps and the like cannot."""
    if _types.is_dictionary(kind):
        kind = kind.value_type
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    if _types.is_interval(kind):
        return False
    tests = (_types.is_null, _types.is_primitive, _types.is_decimal, is_text, _types.is_fixed_size_binary)
    return any(test(kind) for test in tests)


def is_text(kind: Any) -> bool:
    """Strings, or the bytes that some writers put in their place."""
    return kind in _TEXT_TYPES


class Layout:
    """What a schema says, worked out once. Arrow makes a new Python object for every field that it is asked for."""

    def __init__(self, schema: Any) -> None:
        fields = list(schema)
        self.width = len(fields)
        self.positions = [index for index, field in enumerate(fields) if not _is_index(field.name, schema)]
        self.names = unique_names([fields[index].name for index in self.positions])
        self.kinds = [fields[index].type for index in self.positions]
        self.readable = [index for index, field in enumerate(fields) if holds_cells(field.type)]
        self.unusual = [index for index in self.readable if not _types.is_primitive(fields[index].type)]
        """The columns that have cells, but not of one size."""
        self.doubles = {index for index, kind in enumerate(self.kinds) if _types.is_float64(kind)}
        self.numbers = {index for index, kind in enumerate(self.kinds) if _is_number(kind)}
        dropped = Notice("index_dropped", "the index that pandas added was left out")
        self.notices = (dropped,) if len(self.positions) < self.width else ()


def _is_index(name: str, schema: Any) -> bool:
    """Whether a column is the row labels that a writer added. An index that the user named is data."""
    if _UNNAMED_INDEX.fullmatch(name):
        with suppress(ValueError, LookupError, TypeError):  # There are no notes from pandas, or they are damaged.
            return name in schema.pandas_metadata["index_columns"]
    return _INDEX.fullmatch(name) is not None


def _is_number(kind: Any) -> bool:
    return bool(_types.is_integer(kind) or _types.is_float32(kind) or _types.is_float64(kind))


def to_table(
    layout: Layout, values: Callable[[int], Any], row_count: int, notation: Notation, gather: Gather | None = None
) -> Table:
    """Make a table. `values` gives the array of a field, and is asked only for those that hold cells."""
    names, kinds, positions = layout.names, layout.kinds, layout.positions

    def column(index: int) -> Column:
        if not holds_cells(kinds[index]):
            detail = f"column {quote(names[index])} holds {str(kinds[index])[:60]}, not numbers, dates or text"
            raise DataError("invalid_value", detail)
        with decoding(f"column {quote(names[index])}"):
            made = arrow_column(names[index], cells := values(positions[index]))
            if _types.is_dictionary(kinds[index]):  # As the file says: Parquet's plain text is read as one too.
                made.order = dictionary_order(chunks_in(cells))
        made.notation = notation
        return made

    return Table(names, row_count, column, notices=layout.notices, gather=gather)


def dictionary_order(chunks: Sequence[Any]) -> tuple[Cell, ...]:
    """The levels of a categorical, in the order of its dictionaries. Of very many, only the first keep their places."""
    levels: dict[Cell | None, None] = {}
    for chunk in chunks[:_MOST_ORDERED]:
        if _types.is_dictionary(chunk.type) and len(levels) < _MOST_ORDERED:
            firsts = pa.chunked_array([chunk.dictionary.slice(0, _MOST_ORDERED)])
            levels |= dict.fromkeys(arrow_column("levels", firsts).verbatim())
    return tuple(level for level in levels if level is not None)


def as_matrix(layout: Layout, table: Any, indices: Sequence[int]) -> Floats | None:
    """Columns of numbers, from a table or a batch, as a matrix, in one call."""
    if not layout.numbers.issuperset(indices) or not table.num_rows:
        return None
    if indices != range(layout.width):
        table = table.select([layout.positions[index] for index in indices])
    [batch] = table.combine_chunks().to_batches() if isinstance(table, pa.Table) else [table]
    if layout.doubles.isdisjoint(indices):  # Arrow would choose a narrower type, which some integers may not fit.
        batch = batch.cast(pa.schema([(name, pa.float64()) for name in batch.schema.names]), safe=False)
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False))


def arrow_column(name: str, values: Any) -> Column:
    values = pa.chunked_array([values]) if isinstance(values, pa.Array) else values
    kind = values.type
    if _types.is_dictionary(kind):
        return _dictionary(name, values)
    if isinstance(kind, pa.BaseExtensionType):
        if kind.extension_name == "arrow.uuid":
            return column_of(name, values.to_pylist())
        return arrow_column(name, pa.chunked_array([chunk.storage for chunk in values.chunks], kind.storage_type))
    if _types.is_floating(kind):
        return column_of(name, floats_of(values))
    if _types.is_integer(kind):
        if values.null_count:
            return _encoded(name, pc.dictionary_encode(values).combine_chunks())
        return column_of(name, raw_of(values))
    if _types.is_boolean(kind) and not values.null_count:
        return column_of(name, mask_of(values))
    if _types.is_decimal(kind):  # By way of text, which rounds correctly where Arrow's direct cast may not.
        return column_of(name, floats_of(values.cast(pa.large_string()).cast(pa.float64())))
    if _types.is_time(kind):
        return TextColumn(name, values.cast(pa.large_string()), typed=True)
    if _types.is_temporal(kind):
        unit = "D" if _types.is_date32(kind) else getattr(kind, "unit", "ms")
        ticks = integers_of(values, np.iinfo(np.int64).min)  # NumPy's NaT
        return column_of(name, ticks.view(f"{'m' if _types.is_duration(kind) else 'M'}8[{unit}]"))
    if is_text(kind):
        try:
            return TextColumn(name, values.cast(pa.large_string()), typed=True)
        except pa.ArrowInvalid:
            raise DataError("invalid_value", f"column {quote(name)} holds bytes that are not text") from None
    return column_of(name, values.to_pylist())


def _dictionary(name: str, values: Any) -> Column:
    if not is_text(values.type.value_type):
        return arrow_column(name, values.cast(values.type.value_type))
    widened = values.cast(pa.dictionary(pa.int32(), pa.large_string()))
    # Arrow cannot unify dictionaries that list a null, so it moves to the rows.
    chunks = [
        chunk.dictionary.dictionary_encode().take(chunk.indices) if chunk.dictionary.null_count else chunk
        for chunk in widened.chunks
    ]
    return _encoded(name, pa.chunked_array(chunks, widened.type).unify_dictionaries().combine_chunks())


def _encoded(name: str, values: Any) -> Column:
    return EncodedColumn(name, values.dictionary.to_pylist(), integers_of(values.indices, -1))
