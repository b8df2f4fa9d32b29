"""Arrow IPC, as a file (Feather) or a stream. Its messages are weighed before pyarrow unpacks them."""

import functools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from betahat.formats.columnar.buffers import chunks_in, valid_of
from betahat.formats.columnar.tables import Layout, as_matrix, to_table
from betahat.formats.errors import decoding, unreadable
from betahat.formats.options import ReadLimits, ReadOptions
from betahat_models.core.arrays import Floats
from betahat_models.tables import Notation, Table, column_of

_PIECES_A_PART = 4
"""A message or a column costs about as much to read as this many cells of text."""
_LAYOUTS: dict[bytes, Layout] = {}
_MOST_KEPT, _LONGEST_KEPT = 32, 2**17
"""Of the messages whose meaning is remembered: how many, and the bytes of each one's metadata."""

# Positions of fields in the tables of Arrow's Message.fbs, Schema.fbs and File.fbs.
_MESSAGE_HEADER = 2
_SCHEMA_BIG_ENDIAN = 0
_DICTIONARY_DATA = 1
_BATCH_LENGTH, _BATCH_NODES, _BATCH_BUFFERS, _BATCH_COMPRESSION = range(4)
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3


def read_ipc(data: memoryview, options: ReadOptions, limits: ReadLimits) -> Table:
    is_file = bytes(data[:6]) == b"ARROW1"
    with decoding("Arrow file" if is_file else "Arrow stream"):
        size, pieces, schema = 0, 0, b""
        for message in _file_messages(data) if is_file else pa.ipc.MessageReader.open_stream(data):
            if not pieces and not is_file:
                schema = message.metadata.to_pybytes()
            size, pieces = size + _unpacked_size(message), pieces + _PIECES_A_PART
            limits.check_bytes(size)
            limits.check_pieces(pieces)
        known = _LAYOUTS.get(schema) if pieces == 2 * _PIECES_A_PART else None
        if known is not None and len(known.doubles) == known.width:
            limits.check_pieces(pieces + _PIECES_A_PART * known.width)
            if (matrix := _doubles_in_place(schema, message, known.width)) is not None:
                limits.check_shape(*matrix.shape)
                return _of_doubles(known.names, matrix, options.notation)
        pa.set_cpu_count(limits.threads)
        reader = pa.ipc.open_file(data) if is_file else pa.ipc.open_stream(data)
        limits.check_columns(width := len(reader.schema))
        limits.check_pieces(pieces + _PIECES_A_PART * width)
        batches = list(map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader)
        table = batches[0] if len(batches) == 1 else pa.Table.from_batches(batches, reader.schema)
        limits.check_shape(table.num_rows, width)
        layout = _layout(schema, reader)
        limits.check_pieces(table.num_rows * (width - len(layout.numbers)))
        table.validate(full=len(layout.readable) == width)
        if len(layout.readable) < width:
            table.select(layout.readable).validate(full=True)
        for at in layout.unusual:
            size += sum(map(_viewed_size, chunks_in(table.column(at))))
        limits.check_bytes(size)
        return to_table(
            layout, table.column, table.num_rows, options.notation, functools.partial(as_matrix, layout, table)
        )


def _of_doubles(names: tuple[str, ...], matrix: Floats, notation: Notation) -> Table:
    """Make the table of a batch that was read in place. pyarrow would take longer to read it than we to score it."""

    def gather(indices: Sequence[int]) -> Floats:
        return matrix if indices == range(len(names)) else matrix[:, indices]

    return Table(names, len(matrix), lambda at: column_of(names[at], matrix[:, at], notation), gather=gather)


def _layout(schema: bytes, reader: Any) -> Layout:
    """Recall the layout of a stream's schema, since callers send the same one again and again."""
    if (layout := _LAYOUTS.get(schema)) is None:
        layout = Layout(reader.schema)
        if len(_LAYOUTS) >= _MOST_KEPT:
            _LAYOUTS.clear()
        if 0 < len(schema) <= _LONGEST_KEPT:
            _LAYOUTS[schema] = layout
    return layout


def _viewed_size(chunk: Any) -> int:
    """The text that an array of views stands for: many views may share the same bytes."""
    if pa.types.is_dictionary(chunk.type):
        chunk = chunk.dictionary
    if isinstance(chunk.type, pa.BaseExtensionType):
        chunk = chunk.storage
    if chunk.type not in (pa.string_view(), pa.binary_view()) or not len(chunk):
        return 0
    lengths = np.frombuffer(chunk.buffers()[1], np.int32, 4 * len(chunk), 16 * chunk.offset)[::4]
    return int(lengths[valid_of(chunk)].sum(dtype=np.int64))


def _file_messages(data: memoryview) -> Iterator[Any]:
    """The messages that the footer lists, which are the ones that pyarrow will read."""
    if bytes(data[-6:]) != b"ARROW1":
        raise unreadable("the Arrow file is cut short")
    (length,) = struct.unpack("<I", data[-10:-6])
    footer = _FlatTable.root(bytes(data[-10 - length : -10]))
    whole = pa.py_buffer(data)
    for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        for offset, _, _ in footer.structs(field, "<qqq"):
            yield pa.ipc.read_message(whole.slice(offset))


def _unpacked_size(message: Any) -> int:
    """Measure a message. pyarrow unpacks one as it reads it, and has no call that tells the size first."""
    if message.type not in ("record batch", "dictionary"):
        return 0
    metadata = message.metadata.to_pybytes()
    measure = _measure if len(metadata) <= _LONGEST_KEPT else _measure.__wrapped__
    size, compressed = measure(metadata, message.type == "dictionary")
    # Each compressed buffer starts with its full size, or with −1 if it was left as it is.
    for offset, length in compressed:
        size += max(struct.unpack_from("<q", message.body, offset)[0], length)
    return size


@functools.lru_cache(_MOST_KEPT)
def _measure(metadata: bytes, is_dictionary: bool) -> tuple[int, list[tuple[int, int]]]:
    """The size of a message's plain buffers, and the offset and length of its compressed ones."""
    batch = _FlatTable.root(metadata).table(_MESSAGE_HEADER)
    if is_dictionary:
        batch = batch.table(_DICTIONARY_DATA)
    buffers = [(offset, length) for offset, length in batch.structs(_BATCH_BUFFERS, "<qq") if length > 0]
    if batch.has(_BATCH_COMPRESSION) or b"ARROW:experimental_compression" in metadata:
        return 0, buffers
    return sum(length for _, length in buffers), []


def _doubles_in_place(schema: bytes, message: Any, width: int) -> Floats | None:
    """A view of a batch of doubles, if it has no nulls and its columns lie one after another, as they usually do."""
    metadata = message.metadata.to_pybytes()
    if message.type != "record batch" or len(metadata) > _LONGEST_KEPT:
        return None
    rows = _rows_of_plain_doubles(schema, metadata, width)
    return np.frombuffer(message.body, "<f8", rows * width).reshape(width, rows).T if rows > 0 else None


@functools.lru_cache(_MOST_KEPT)
def _rows_of_plain_doubles(schema: bytes, metadata: bytes, width: int) -> int:
    """Count the rows of a batch of doubles laid end to end, or return 0 for any other batch."""
    batch = _FlatTable.root(metadata).table(_MESSAGE_HEADER)
    if _FlatTable.root(schema).table(_MESSAGE_HEADER).has(_SCHEMA_BIG_ENDIAN) or _measure(metadata, False)[1]:
        return 0
    rows = batch.long(_BATCH_LENGTH)
    # Each column has a length and a count of nulls, and then a buffer for its nulls and one for its values.
    whole = list(batch.structs(_BATCH_NODES, "<qq")) == [(rows, 0)] * width
    values = list(batch.structs(_BATCH_BUFFERS, "<qq"))[1::2]
    return rows if whole and values == [(8 * rows * column, 8 * rows) for column in range(width)] else 0


class _FlatTable:
    """As much of a FlatBuffers table as is needed here. Bad offsets raise."""

    def __init__(self, data: bytes, start: int) -> None:
        self._data = data
        self._start = start

    @classmethod
    def root(cls, data: bytes) -> "_FlatTable":
        return cls(data, struct.unpack_from("<I", data)[0])

    def has(self, field: int) -> bool:
        return self._offset(field) != 0

    def long(self, field: int) -> int:
        return self._number("<q", self._start + self._offset(field)) if self.has(field) else 0

    def table(self, field: int) -> "_FlatTable":
        return _FlatTable(self._data, self._target(field))

    def structs(self, field: int, layout: str) -> Iterator[tuple[Any, ...]]:
        if not self.has(field):
            return iter(())
        start = self._target(field)
        size = self._number("<I", start) * struct.calcsize(layout)
        return struct.iter_unpack(layout, self._data[start + 4 : start + 4 + size])

    def _number(self, layout: str, position: int) -> int:
        return int(struct.unpack_from(layout, self._data, position)[0])

    def _offset(self, field: int) -> int:
        directory, entry = self._start - self._number("<i", self._start), 4 + 2 * field
        return self._number("<H", directory + entry) if entry < self._number("<H", directory) else 0

    def _target(self, field: int) -> int:
        position = self._start + self._offset(field)
        return position + self._number("<I", position)
