"""Parquet files."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from betahat.formats.columnar.parquet_pages import unpacked_sizes
from betahat.formats.columnar.tables import Layout, holds_cells, is_text, to_table
from betahat.formats.errors import decoding, unreadable
from betahat.formats.options import ReadLimits, ReadOptions
from betahat_models.tables import Table
from betahat_models.tables.shapes import unique_names

_CAREFUL_ROWS = 256
"""Rows read at a time where a few bytes of the file can stand for any amount of text."""


def read_parquet(data: bytes, options: ReadOptions, limits: ReadLimits) -> Table:
    pa.set_cpu_count(limits.threads)
    with decoding("Parquet file"):
        file = pq.ParquetFile(pa.BufferReader(data))
        metadata, fields = file.metadata, list(file.schema_arrow)
        groups = checked_groups(metadata, fields)
        limits.check_shape(metadata.num_rows, max(len(fields), metadata.num_columns))
        limits.check_bytes(sum(unpacked_sizes(data, metadata)))
        widths = (getattr(field.type, "byte_width", 0) for field in fields if pa.types.is_fixed_size_binary(field.type))
        limits.check_bytes(metadata.num_rows * sum(widths))

        wanted = [field for field in fields if holds_cells(field.type)]
        try:
            # As dictionaries, a long string that fills a million rows is held once.
            texts = [field.name for field in wanted if is_text(field.type)]
            encoded = pq.ParquetFile(pa.BufferReader(data), metadata=metadata, read_dictionary=texts)
            table = _read(encoded, wanted, max([1, *(group.num_rows for group in groups)]), limits)
        except OSError as error:
            if "Not yet implemented" not in str(error):  # Arrow makes no dictionary of delta-encoded text.
                raise
            table = _read(file, wanted, _CAREFUL_ROWS, limits)
        if wanted and table.num_rows != metadata.num_rows:
            raise unreadable("the Parquet file is damaged: some of its rows are missing")
        table.validate(full=True)
        return to_table(Layout(fields), lambda at: table.column(fields[at].name), metadata.num_rows, options.notation)


def checked_groups(metadata: Any, fields: list[Any]) -> list[Any]:
    unique_names([field.name for field in fields])
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    if any(group.num_rows < 0 for group in groups) or sum(g.num_rows for g in groups) != metadata.num_rows:
        raise unreadable("the Parquet file is damaged: its counts of rows disagree")
    return groups


def _read(file: Any, fields: list[Any], batch_size: int, limits: ReadLimits) -> Any:
    """A page's encoding can stand for more than its size, so the batches are weighed as they come."""
    batches, size = [], 0
    names = [field.name for field in fields]
    for batch in file.iter_batches(batch_size, columns=names) if names else ():
        size += batch.get_total_buffer_size()
        limits.check_bytes(size)
        batches.append(batch.select(names))
    return pa.Table.from_batches(batches, batches[0].schema if batches else pa.schema(fields))
