"""What the messages of Arrow IPC say of themselves, before pyarrow reads their rows."""

import functools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from betahat.formats.errors import unreadable
from betahat_models.arrays import Floats

MOST_KEPT, LONGEST_KEPT = 32, 2**17
"""Of the messages whose meaning is remembered: how many, and the bytes of each one's metadata."""

# Positions of fields in the tables of Arrow's Message.fbs, Schema.fbs and File.fbs.
_MESSAGE_HEADER = 2
_SCHEMA_BIG_ENDIAN = 0
_DICTIONARY_DATA = 1
_BATCH_LENGTH, _BATCH_NODES, _BATCH_BUFFERS, _BATCH_COMPRESSION = range(4)
_FOOTER_DICTIONARIES, _FOOTER_BATCHES = 2, 3


def file_messages(data: bytes) -> Iterator[Any]:
    """The messages that the footer lists, which are the ones that pyarrow will read."""
    if not data.endswith(b"ARROW1"):
        raise unreadable("the Arrow file is cut short")
    (length,) = struct.unpack("<I", data[-10:-6])
    footer = _FlatTable.root(data[-10 - length : -10])
    whole = pa.py_buffer(data)
    for field in (_FOOTER_DICTIONARIES, _FOOTER_BATCHES):
        for offset, _, _ in footer.structs(field, "<qqq"):
            yield pa.ipc.read_message(whole.slice(offset))


def unpacked_size(message: Any) -> int:
    """pyarrow unpacks a message as it reads it, and has no call that tells the size first."""
    if message.type not in ("record batch", "dictionary"):
        return 0
    metadata = message.metadata.to_pybytes()
    measure = _measure if len(metadata) <= LONGEST_KEPT else _measure.__wrapped__
    size, compressed = measure(metadata, message.type == "dictionary")
    # Each compressed buffer starts with its full size, or with −1 if it was left as it is.
    for offset, length in compressed:
        size += max(struct.unpack_from("<q", message.body, offset)[0], length)
    return size


@functools.lru_cache(MOST_KEPT)
def _measure(metadata: bytes, is_dictionary: bool) -> tuple[int, list[tuple[int, int]]]:
    """The size of a message's plain buffers, and the offset and length of its compressed ones."""
    batch = _FlatTable.root(metadata).table(_MESSAGE_HEADER)
    if is_dictionary:
        batch = batch.table(_DICTIONARY_DATA)
    buffers = [(offset, length) for offset, length in batch.structs(_BATCH_BUFFERS, "<qq") if length > 0]
    if batch.has(_BATCH_COMPRESSION) or b"ARROW:experimental_compression" in metadata:
        return 0, buffers
    return sum(length for _, length in buffers), []


def doubles_in_place(schema: bytes, message: Any, width: int) -> Floats | None:
    """A view of a batch of doubles, if it has no nulls and its columns lie one after another, as they usually do."""
    metadata = message.metadata.to_pybytes()
    if message.type != "record batch" or len(metadata) > LONGEST_KEPT:
        return None
    rows = _rows_of_plain_doubles(schema, metadata, width)
    return np.frombuffer(message.body, "<f8", rows * width).reshape(width, rows).T if rows > 0 else None


@functools.lru_cache(MOST_KEPT)
def _rows_of_plain_doubles(schema: bytes, metadata: bytes, width: int) -> int:
    """0 where the batch is laid out in any other way."""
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
