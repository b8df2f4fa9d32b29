"""Parquet, in batches: in bounded memory, however large its row groups are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from betahat.formats.columnar.parquet_pages import unpacked_sizes
from betahat.formats.columnar.tables import Layout, dictionary_order, holds_cells, is_text, to_table
from betahat.formats.errors import decoding, unreadable
from betahat.formats.options import ReadLimits, ReadOptions
from betahat.formats.sources import Source
from betahat_models.tables import Cell, Table
from betahat_models.tables.shapes import unique_names

_BATCH_BYTES = 2**22
_BUFFER_BYTES = 2**24
"""Shared between the columns. With no buffer, Arrow reads a column of a row group whole."""
_FEWEST_ROWS = 64
_LARGE_TEXT_ROWS, _DELTA_TEXT_ROWS = 2048, 256
"""Rows read at a time where text is written out, so that a few bytes of the file can stand for any amount."""


def read_parquet(source: Source, options: ReadOptions, limits: ReadLimits) -> Table:
    """Read a whole file, as the concatenation of its batches."""
    pa.set_cpu_count(limits.threads)
    with open_parquet(source) as reader, decoding("Parquet file"):
        layout = reader.checked_layout(limits)
        reader.check_pages(limits, limits)
        wanted = [field for field in reader.fields if holds_cells(field.type)]
        batches = []
        size = 0
        for batch in reader.decode([field.name for field in wanted], limits.max_decompressed_bytes, limits.threads):
            size += batch.get_total_buffer_size()  # A page's encoding can stand for more than its size.
            limits.check_bytes(size)
            batches.append(batch)
        table = pa.Table.from_batches(batches, batches[0].schema if batches else pa.schema(wanted))
    return to_table(layout, lambda index: table.column(reader.fields[index].name), reader.row_count, options.notation)


@contextmanager
def open_parquet(source: Source) -> Iterator["ParquetReader"]:
    with pa.BufferReader(source) if isinstance(source, bytes) else pa.OSFile(str(source)) as file:
        with decoding("Parquet file"):
            reader = ParquetReader(file)
        yield reader


class ParquetReader:
    def __init__(self, file: Any) -> None:
        """`file` is one of Arrow's open files."""
        parquet = pq.ParquetFile(file, pre_buffer=False)
        self._file = file
        self._metadata = metadata = parquet.metadata
        self._leaves = {parquet.schema.column(index).path: index for index in range(metadata.num_columns)}
        self._groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self.fields = list(parquet.schema_arrow)
        self.row_count: int = metadata.num_rows
        unique_names([field.name for field in self.fields])
        counts = [group.num_rows for group in self._groups]
        if min(counts, default=0) < 0 or sum(counts) != self.row_count:
            raise unreadable("the Parquet file is damaged: its counts of rows disagree")

    def checked_layout(self, limits: ReadLimits) -> Layout:
        limits.check_shape(self.row_count, max(len(self.fields), self._metadata.num_columns))
        limits.check_bytes(self.row_count * sum(_fixed_width(field.type) for field in self.fields))
        return Layout(self.fields)

    def check_pages(self, limits: ReadLimits, page_limits: ReadLimits) -> None:
        """A page is unpacked whole, so it has a limit of its own."""
        total = 0
        for size in unpacked_sizes(self._file, self._metadata):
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
        for batch in self.batches(names):
            return {name: dictionary_order([own]) for name, own in zip(names, batch.columns, strict=True)}
        return {}

    def batches(self, names: Sequence[str], first_group: int = 0) -> Iterator[Any]:
        """Yield batches that would each be of a few megabytes with their dictionaries written out."""
        for batch in self.decode(names, _BATCH_BYTES, first_group=first_group):
            yield from _small_slices(batch)

    def decode(self, names: Sequence[str], batch_bytes: int, threads: int = 1, first_group: int = 0) -> Iterator[Any]:
        """Yield validated batches of these columns, all of one schema."""
        if not names:
            return
        rows, dictionaries = self._plan(set(names), batch_bytes)
        file = pq.ParquetFile(
            self._file,
            metadata=self._metadata,
            read_dictionary=dictionaries,
            buffer_size=max(min(_BUFFER_BYTES // len(names), 2**20), 2**10),
            pre_buffer=False,
        )
        for index, group in enumerate(self._groups[first_group:], first_group):
            owed = group.num_rows
            for batch in file.iter_batches(max(min(rows, owed), 1), [index], list(names), use_threads=threads > 1):
                batch.validate(full=True)
                owed -= batch.num_rows
                yield batch.select(list(names))
            if owed:
                raise unreadable("the Parquet file is damaged: some of its rows are missing")

    def _plan(self, names: set[str], batch_bytes: int) -> tuple[int, list[str]]:
        """Choose the rows of a batch, and the text to read as dictionaries, which hold a repeated cell once."""
        fields = [field for field in self.fields if field.name in names]
        width = sum(max(8, _fixed_width(field.type)) for field in fields)
        rows = max(batch_bytes // width, min(_FEWEST_ROWS, 16 * batch_bytes // width), 1)
        dictionaries = []
        for name in (field.name for field in fields if is_text(field.type)):
            chunks = [group.column(self._leaves[name]) for group in self._groups]
            if any("DELTA" in " ".join(chunk.encodings) for chunk in chunks):  # Arrow makes no dictionary of these.
                rows = min(rows, _DELTA_TEXT_ROWS)
            elif any(chunk.total_uncompressed_size > 2 * batch_bytes for chunk in chunks):
                rows = min(rows, _LARGE_TEXT_ROWS)
            else:
                dictionaries.append(name)
        return rows, dictionaries


def _fixed_width(kind: Any) -> int:
    return int(kind.byte_width) if pa.types.is_fixed_size_binary(kind) else 0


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
