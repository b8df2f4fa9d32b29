"""The size to which a Parquet file's pages unpack.

The footer states it too, but nothing holds it to the truth: pyarrow believes each page's own header, and
has no call that shows those. They are in Thrift's compact protocol, of which this reads just enough.
"""

from collections.abc import Iterator
from typing import Any

_UNPACKED_SIZE, _PACKED_SIZE = 2, 3
_TRUE, _FALSE, _I16, _I32, _I64, _BINARY, _STRUCT = 1, 2, 4, 5, 6, 8, 12
_MOST_DEPTH = 4


def unpacked_sizes(file: Any, metadata: Any) -> Iterator[int]:
    """Yield the size of each page of one of Arrow's open files. A damaged file raises ValueError or IndexError."""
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
                yield from _pages(_Cursor(file, start), start + length)


def _pages(cursor: "_Cursor", end: int) -> Iterator[int]:
    while cursor.position < end:
        header = cursor.struct()
        unpacked, packed = header.get(_UNPACKED_SIZE, -1), header.get(_PACKED_SIZE, -1)
        if min(unpacked, packed) < 0:
            raise ValueError("a page has no size")
        cursor.position += packed
        yield unpacked


class _Cursor:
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
