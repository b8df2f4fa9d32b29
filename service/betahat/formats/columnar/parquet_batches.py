"""A Parquet file a few rows at a time, in bounded memory however large its row groups are."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from betahat.formats.columnar.parquet import checked_groups
from betahat.formats.columnar.parquet_pages import FileBytes, unpacked_sizes
from betahat.formats.columnar.tables import Layout, dictionary_order, holds_cells, is_text
from betahat.formats.errors import unreadable
from betahat.formats.options import ReadLimits
from betahat_models.tables import Cell

_BATCH_BYTES = 2**22
_BUFFER_BYTES = 2**24
"""Shared between the columns. With no buffer, Arrow reads a column of a row group whole."""
_SMALL_COLUMN_BYTES = 2**23
"""Text of up to this size in a row group is read as a dictionary, where it takes no more room than in the file."""
_CAREFUL_ROWS = 2048
_FEWEST_ROWS = 64


class BatchedParquet:
    def __init__(self, source: Any) -> None:
        """`source` is one of Arrow's open files."""
        file = pq.ParquetFile(source, pre_buffer=False)
        self._source, self._metadata, self.fields = source, file.metadata, list(file.schema_arrow)
        self._leaves = {file.schema.column(index).path: index for index in range(file.metadata.num_columns)}
        self._groups = checked_groups(file.metadata, self.fields)
        self.row_count: int = file.metadata.num_rows

    def checked_layout(self, limits: ReadLimits) -> Layout:
        limits.check_shape(self.row_count, max(len(self.fields), self._metadata.num_columns))
        return Layout(self.fields)

    def check_pages(self, limits: ReadLimits, page_limits: ReadLimits) -> None:
        """A page is unpacked whole, so it has a limit of its own."""
        total = 0
        for size in unpacked_sizes(FileBytes(self._source), self._metadata):
            page_limits.check_bytes(size)
            limits.check_bytes(total := total + size)

    def start_of_group(self, row: int) -> tuple[int, int]:
        """The row group that holds a row, and its first row."""
        start = 0
        for index, group in enumerate(self._groups):
            if start + group.num_rows > row:
                return index, start
            start += group.num_rows
        return len(self._groups), start

    def orders(self, layout: Layout) -> dict[str, tuple[Cell, ...]]:
        """The order of the levels of each categorical column, as the first rows' dictionary has it."""
        pairs = zip(layout.names, layout.kinds, strict=True)
        names = [name for name, kind in pairs if pa.types.is_dictionary(kind) and holds_cells(kind)]
        for batch in self.batches(names) if names else ():
            return {name: dictionary_order([own]) for name, own in zip(names, batch.columns, strict=True)}
        return {}

    def batches(self, names: Sequence[str], first_group: int = 0) -> Iterator[Any]:
        """Of one column or more. Each would be of a few megabytes with its dictionaries written out."""
        wanted = set(names)
        texts = [field.name for field in self.fields if field.name in wanted and is_text(field.type)]
        widths = sum(max(8, _fixed_width(field.type)) for field in self.fields if field.name in wanted)
        for index, group in enumerate(self._groups[first_group:], first_group):
            small = [name for name in texts if _is_small_dictionary(group.column(self._leaves[name]))]
            rows = max(_BATCH_BYTES // widths, min(_FEWEST_ROWS, 16 * _BATCH_BYTES // widths), 1)
            file = pq.ParquetFile(
                self._source,
                metadata=self._metadata,
                read_dictionary=small,
                buffer_size=max(min(_BUFFER_BYTES // len(names), 2**20), 2**10),
                pre_buffer=False,
            )
            owed, rows = group.num_rows, rows if len(small) == len(texts) else min(rows, _CAREFUL_ROWS)
            for batch in file.iter_batches(rows, [index], list(names), use_threads=False):
                batch.validate(full=True)
                owed -= batch.num_rows
                yield from _small_slices(batch.select(list(names)))
            if owed:
                raise unreadable("the Parquet file is damaged: some of its rows are missing")


def _fixed_width(kind: Any) -> int:
    return int(kind.byte_width) if pa.types.is_fixed_size_binary(kind) else 0


def _is_small_dictionary(chunk: Any) -> bool:
    """Arrow makes no dictionary of delta-encoded text."""
    encodings = " ".join(chunk.encodings)
    return "DICT" in encodings and "DELTA" not in encodings and chunk.total_uncompressed_size <= _SMALL_COLUMN_BYTES


def _small_slices(batch: Any) -> Iterator[Any]:
    """One long cell in a dictionary can fill any number of rows."""
    size = sum(
        pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
        for column in batch.columns
        if pa.types.is_dictionary(column.type) and is_text(column.type.value_type)
    )
    if size <= 2 * _BATCH_BYTES or batch.num_rows < 2:
        yield batch
    else:
        yield from _small_slices(batch.slice(0, batch.num_rows // 2))
        yield from _small_slices(batch.slice(batch.num_rows // 2))
