"""Parquet, read and written in batches: in bounded memory, however large its row groups are."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from betahat.formats.columnar.tables import Layout, dictionary_order, holds_cells, is_text, to_table
from betahat.formats.errors import decoding, unreadable
from betahat.formats.options import ReadLimits, ReadOptions
from betahat.formats.sources import Source
from betahat_models.tables import Cell, Table

_BATCH_BYTES = 2**22
_BUFFER_BYTES = 2**24
"""Shared between the columns. With no buffer, Arrow reads a column of a row group whole."""
_FEWEST_ROWS = 64
_LARGE_TEXT_ROWS, _DELTA_TEXT_ROWS = 2048, 256
"""Rows read at a time where text is written out, so that a few bytes of the file can stand for any amount."""
_UNPACKED_SIZE, _PACKED_SIZE = 2, 3
_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT = 1, 2, 4, 5, 6, 8, 12
_MOST_DEPTH = 4


def read_parquet(source: Source, options: ReadOptions, limits: ReadLimits) -> Table:
    """Read a whole file, as the concatenation of its batches."""
    pa.set_cpu_count(limits.threads)
    with open_parquet(source, limits, limits) as reader, decoding("Parquet file"):
        batches = []
        size = 0
        for batch in reader.decode(reader.readable, limits.max_decompressed_bytes, limits.threads):
            size += batch.get_total_buffer_size()  # A page's encoding can stand for more than its size.
            limits.check_bytes(size)
            batches.append(batch)
        table = pa.Table.from_batches(batches, None if batches else pa.schema(reader.fields))
    names = [field.name for field in reader.fields]
    return to_table(reader.layout, lambda index: table.column(names[index]), reader.row_count, options.notation)


def write_parquet(types: Mapping[str, Any], groups: Iterable[list[Any]]) -> Iterator[bytes]:
    """Yield a file a piece at a time. Each of `groups` is a row group, with an array for each column."""
    schema = pa.schema(types)
    repeating = [name for name, kind in types.items() if kind != pa.float64()]
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, schema, use_dictionary=repeating) as file:
        for arrays in groups:
            file.write_table(pa.Table.from_arrays(arrays, schema=schema))
            yield from _drained(sink)
    yield from _drained(sink)


def _drained(sink: io.BytesIO) -> Iterator[bytes]:
    """Yield what has been written, and forget it. Arrow keeps its own count of the position."""
    sink.seek(0)
    yield from iter(lambda: sink.read(2**20), b"")
    sink.seek(0)
    sink.truncate()


@contextmanager
def open_parquet(source: Source, limits: ReadLimits, page_limits: ReadLimits) -> Iterator["ParquetReader"]:
    """Open a file, and check it against the limits."""
    with pa.BufferReader(source) if isinstance(source, bytes) else pa.OSFile(str(source)) as file:
        with decoding("Parquet file"):
            reader = ParquetReader(file)
            reader.check(limits, page_limits)
        yield reader


class ParquetReader:
    def __init__(self, file: Any) -> None:
        """Read the footer of one of Arrow's open files."""
        parquet = pq.ParquetFile(file, pre_buffer=False)
        self._file = file
        self._metadata = metadata = parquet.metadata
        self._leaves = {parquet.schema.column(index).path: index for index in range(metadata.num_columns)}
        self._groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self.fields = list(parquet.schema_arrow)
        self.layout = Layout(parquet.schema_arrow)
        self._kinds = dict(zip(self.layout.names, self.layout.kinds, strict=True))
        self.readable = [name for name, kind in self._kinds.items() if holds_cells(kind)]
        self.row_count: int = metadata.num_rows
        counts = [group.num_rows for group in self._groups]
        if min(counts, default=0) < 0 or sum(counts) != self.row_count:
            raise unreadable("the Parquet file is damaged: its counts of rows disagree")

    def check(self, limits: ReadLimits, page_limits: ReadLimits | None) -> None:
        """Refuse a file that is too large. A page is unpacked whole, so it has a limit of its own."""
        limits.check_shape(self.row_count, max(len(self.fields), self._metadata.num_columns))
        limits.check_bytes(self.row_count * sum(_fixed_width(field.type) for field in self.fields))
        if page_limits is not None:
            total = 0
            for size in _unpacked_sizes(self._file, self._metadata):
                page_limits.check_bytes(size)
                total += size
                limits.check_bytes(total)

    def start_of_group(self, row: int) -> tuple[int, int]:
        """The row group that holds a row, and its first row."""
        start = 0
        for index, group in enumerate(self._groups):
            if start + group.num_rows > row:
                return index, start
            start += group.num_rows
        return len(self._groups), start

    def orders(self) -> dict[str, tuple[Cell, ...]]:
        """Find the order of the levels of each categorical column, as the first rows' dictionary has it."""
        for batch in self.batches([name for name in self.readable if pa.types.is_dictionary(self._kinds[name])]):
            return {name: dictionary_order([batch.column(name)]) for name in batch.schema.names}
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
    """Halve a batch until it is small. One long cell in a dictionary can fill any number of rows."""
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


def _unpacked_sizes(file: Any, metadata: Any) -> Iterator[int]:
    """Yield the size to which each page unpacks. A damaged file raises ValueError or IndexError.

    The footer states it too, but nothing holds it to the truth: pyarrow believes each page's own header, and
    has no call that shows those. They are in Thrift's compact protocol, of which `_Thrift` reads just enough.
    """
    unclaimed = file.size()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            start, length = chunk.data_page_offset, chunk.total_compressed_size
            if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
                start = chunk.dictionary_page_offset
            unclaimed -= length
            if min(start, length, unclaimed) < 0:
                raise ValueError("its columns do not fit in it")
            if chunk.num_values:
                yield from _pages(_Thrift(file, start), start + length)


def _pages(cursor: "_Thrift", end: int) -> Iterator[int]:
    while cursor.position < end:
        header = cursor.struct()
        unpacked, packed = header.get(_UNPACKED_SIZE, -1), header.get(_PACKED_SIZE, -1)
        if min(unpacked, packed) < 0:
            raise ValueError("a page has no size")
        cursor.position += packed
        yield unpacked


class _Thrift:
    def __init__(self, file: Any, position: int) -> None:
        self._file = file
        self._near = b""
        self._near_start = 0
        self.position = position

    def struct(self, depth: int = 0) -> dict[int, int]:
        """The 32-bit integers of a struct, by field number. Its other fields are stepped over."""
        integers, field = {}, 0
        while tag := self._byte():
            step, kind = divmod(tag, 16)
            field = field + step if step else self._integer(16)
            if kind == _I32:
                integers[field] = self._integer(32)
            elif kind in (_I16, _I64):
                self._varint(64)
            elif kind == _BINARY:
                length = self._varint(31)
                self.position += length
            elif kind == _STRUCT and depth < _MOST_DEPTH:
                self.struct(depth + 1)
            elif kind not in (_TRUE, _FALSE):
                raise ValueError("a page's header is not valid")
        return integers

    def _byte(self) -> int:
        if self.position >= self._near_start + len(self._near):
            self._near = self._file.read_at(512, self.position)
            self._near_start = self.position
        self.position += 1
        return self._near[self.position - 1 - self._near_start]

    def _varint(self, bits: int) -> int:
        value = 0
        for shift in range(0, bits, 7):
            byte = self._byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80 and value >> bits == 0:
                return value
        raise ValueError("a number in a page's header is too long")

    def _integer(self, bits: int) -> int:
        zigzag = self._varint(bits)
        return (zigzag >> 1) ^ -(zigzag & 1)
