"""Arrow IPC, as a file (Feather) or a stream."""

import functools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from betahat.formats.columnar.buffers import valid_of
from betahat.formats.columnar.tables import Layout, as_matrix, to_table
from betahat.formats.errors import decoding, unreadable
from betahat.formats.options import ReadLimits, ReadOptions
from betahat_models.tables import Table

# Positions of fields in the tables of Arrow's Message.fbs and File.fbs.
_MESSAGE_HEADER = 2
_DICTIONARY_DATA = 1
_BATCH_BUFFERS, _BATCH_COMPRESSION = 2, 3
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3

_PIECES_A_PART = 4
"""A message or a column costs about as much to read as this many cells of text."""
_MOST_LAYOUTS, _LONGEST_SCHEMA = 32, 2**17
_LAYOUTS: dict[bytes, Layout] = {}


def read_ipc(data: bytes, options: ReadOptions, limits: ReadLimits) -> Table:
    is_file = data.startswith(b"ARROW1")
    pa.set_cpu_count(limits.threads)
    with decoding("Arrow file" if is_file else "Arrow stream"):
        size, pieces, schema = 0, 0, b""
        for message in _file_messages(data) if is_file else pa.ipc.MessageReader.open_stream(data):
            if not pieces and not is_file:
                schema = message.metadata.to_pybytes()
            size, pieces = size + _unpacked_size(message), pieces + _PIECES_A_PART
            limits.check_bytes(size)
            limits.check_pieces(pieces)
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

        def values(at: int) -> Any:
            return pa.chunked_array([table.column(at)]) if len(batches) == 1 else table.column(at)

        for at in layout.unusual:
            size += sum(map(_viewed_size, values(at).chunks))
        limits.check_bytes(size)
        return to_table(layout, values, table.num_rows, options.notation, functools.partial(as_matrix, layout, table))


def _layout(schema: bytes, reader: Any) -> Layout:
    """A stream's first message is its schema, and callers send the same one again and again."""
    if (layout := _LAYOUTS.get(schema)) is None:
        layout = Layout(list(reader.schema))
        if len(_LAYOUTS) >= _MOST_LAYOUTS:
            _LAYOUTS.clear()
        if 0 < len(schema) <= _LONGEST_SCHEMA:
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


def _file_messages(data: bytes) -> Iterator[Any]:
    """The messages that the footer lists, which are the ones that pyarrow will read."""
    if not data.endswith(b"ARROW1"):
        raise unreadable("the Arrow file is cut short")
    (length,) = struct.unpack("<I", data[-10:-6])
    footer = _FlatTable.root(data[-10 - length : -10])
    whole = pa.py_buffer(data)
    for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        for offset, _, _ in footer.structs(field, "<qqq"):
            yield pa.ipc.read_message(whole.slice(offset))


def _unpacked_size(message: Any) -> int:
    """pyarrow unpacks a message as it reads it, and has no call that tells the size first."""
    if message.type not in ("record batch", "dictionary"):
        return 0
    metadata = message.metadata.to_pybytes()
    measure = _measure if len(metadata) <= _LONGEST_SCHEMA else _measure.__wrapped__
    size, compressed = measure(metadata, message.type == "dictionary")
    # Each compressed buffer starts with its full size, or with −1 if it was left as it is.
    for offset, length in compressed:
        size += max(struct.unpack_from("<q", message.body, offset)[0], length)
    return size


@functools.lru_cache(_MOST_LAYOUTS)
def _measure(metadata: bytes, is_dictionary: bool) -> tuple[int, list[tuple[int, int]]]:
    """The size of a message's plain buffers, and the offset and length of its compressed ones."""
    batch = _FlatTable.root(metadata).table(_MESSAGE_HEADER)
    if is_dictionary:
        batch = batch.table(_DICTIONARY_DATA)
    buffers = [(offset, length) for offset, length in batch.structs(_BATCH_BUFFERS, "<qq") if length > 0]
    if batch.has(_BATCH_COMPRESSION) or b"ARROW:experimental_compression" in metadata:
        return 0, buffers
    return sum(length for _, length in buffers), []


class _FlatTable:
    """As much of a FlatBuffers table as finding those sizes needs. Bad offsets raise."""

    def __init__(self, data: bytes, start: int) -> None:
        self._data = data
        self._start = start

    @classmethod
    def root(cls, data: bytes) -> "_FlatTable":
        return cls(data, struct.unpack_from("<I", data)[0])

    def has(self, field: int) -> bool:
        return self._offset(field) != 0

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
