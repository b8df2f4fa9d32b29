"""Segments as tables. A part is only an address, so any process that sees the storage can read it."""

import functools
import threading
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from betahat.datasets.description import EMPTY, UNREADABLE, Field, File, Layout, Segment
from betahat.datasets.files import S3, check_unchanged, open_file, reading_stored
from betahat.datasets.storage_types import arrow_type, column_from, from_arrow
from betahat.datasets.writing import SEGMENT_BYTES, SEGMENT_ROWS, is_plain, start_of_values
from betahat.formats.columnar.buffers import floats_of, matrix_of, raw_of, text_array
from betahat.formats.columnar.parquet import ParquetReader
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import Notice
from betahat_models.tables import Table

_PART_BYTES = SEGMENT_BYTES * 8 // 5
_FEW_REQUESTS = 4
"""For more columns than this, a file on S3 is fetched whole."""
_kept = threading.local()


@dataclass(frozen=True)
class StoredPart:
    layout: Layout
    segments: tuple[Segment, ...]
    notices: tuple[Notice, ...] = ()

    @property
    def row_count(self) -> int:
        return sum(segment.row_count for segment in self.segments)

    def read(self, names: Sequence[str] | None = None) -> Table:
        return self.load(names).table()

    def load(self, names: Sequence[str] | None = None) -> "LoadedPart":
        by_name = {field.name: field for field in self.layout.fields}
        fields = self.layout.fields if names is None else tuple(by_name[name] for name in names)
        floats = [field.name for field in fields if field.is_floats]
        block = np.empty((len(floats), self.row_count))
        chunks: dict[str, list[Any]] = {field.name: [] for field in fields if not field.is_floats}
        start = 0
        for segment in self.segments:
            rooms = dict(zip(floats, block[:, start : (start := start + segment.row_count)], strict=True))
            with reading_stored(segment.file):
                for name, arrays in _fill(segment, fields, rooms).items():
                    chunks[name] += (array.cast(arrow_type(by_name[name].form)) for array in arrays)
        others = {name: pa.chunked_array(own, arrow_type(by_name[name].form)) for name, own in chunks.items()}
        return LoadedPart(self, fields, block, dict(zip(floats, block, strict=True)) | others)

    def lines(self) -> Callable[[int], int] | None:
        if any(segment.first_line is None for segment in self.segments):
            return None
        starts, listed = [0, *accumulate(segment.row_count for segment in self.segments)], functools.cache(_lines_in)

        def line(row: int) -> int:
            index = min(bisect(starts, row), len(self.segments)) - 1
            segment, own = self.segments[index], row - starts[index]
            return int(listed(segment)[own]) if segment.lists_lines else (segment.first_line or 0) + own

        return line


@dataclass(frozen=True)
class LoadedPart:
    part: StoredPart
    fields: tuple[Field, ...]
    block: Floats
    """A row for each field of floats."""
    values: dict[str, Any]
    """Of each field: its row of the block, or one of Arrow's chunked arrays."""

    def only(self, field: Field) -> Table:
        """Return a table of one field.

        A table keeps all that is worked out of its columns, so going through them takes one for each.
        """
        block = self.values[field.name][None] if field.is_floats else self.block[:0]
        return replace(self, fields=(field,), block=block).table()

    def table(self, start: int = 0, end: int | None = None, as_matrix: bool = True) -> Table:
        fields, layout, block = self.fields, self.part.layout, self.block[:, start:end]
        slots = {index: slot for slot, index in enumerate(at for at, field in enumerate(fields) if field.is_floats)}

        def gather(indices: Sequence[int]) -> Floats | None:
            if not all(index in slots for index in indices):
                return None
            return matrix_of(block, [slots[index] for index in indices])

        # With a pattern such as %d%m%Y, any number may be a date, and a matrix would not be asked.
        is_matrix = as_matrix and len(slots) == len(fields) > 0 and not layout.notation.date_pattern
        line = self.part.lines()
        return Table(
            tuple(field.name for field in fields),
            block.shape[1],
            lambda index: column_from(fields[index], self.values[fields[index].name][start:end], layout),
            block.T if is_matrix else None,
            layout.named,
            line and (lambda row: line(start + row)),
            () if start else self.part.notices,
            gather,
        )


def parts_of(layout: Layout, segments: Iterable[Segment], notices: tuple[Notice, ...] = ()) -> Iterator[StoredPart]:
    """Group segments into parts. Small segments are read together. The first part has the notices."""
    run, size, rows = list[Segment](), 0, 0
    for segment in segments:
        if run and (size + segment.size > _PART_BYTES or rows + segment.row_count > SEGMENT_ROWS):
            yield StoredPart(layout, tuple(run), notices)
            run, size, rows, notices = [], 0, 0, ()
        run.append(segment)
        size, rows = size + segment.size, rows + segment.row_count
    yield StoredPart(layout, tuple(run), notices)


def _fill(segment: Segment, fields: Sequence[Field], rooms: dict[str, Floats]) -> dict[str, list[Any]]:
    """Put floats in their rooms, and give the arrays of the other fields."""
    arrays = {field.name: [pa.nulls(segment.row_count)] for field in fields if field.form in (EMPTY, UNREADABLE)}
    for name, text in segment.constants:
        if any(field.name == name for field in fields):
            arrays[name] = [pa.repeat((pa.nulls(1) if text is None else text_array([text]))[0], segment.row_count)]
    if names := [field.name for field in fields if field.name not in arrays]:
        arrays |= _from_own(segment, names, rooms) if segment.file.stamp is None else _from_registered(segment, names)
    for name in rooms.keys() & arrays.keys():
        np.concatenate([floats_of(array.cast(pa.float64())) for array in arrays.pop(name)], out=rooms[name])
    return arrays


def _from_own(segment: Segment, names: list[str], rooms: dict[str, Floats]) -> dict[str, list[Any]]:
    """Read columns from one of our own files.

    Plain numbers go from the file straight to their rooms, which is several times as fast as decoding them.
    """
    with open_file(segment.file)[0] as opened:
        is_far = segment.file.url.startswith(S3) and len(names) > _FEW_REQUESTS
        source = pa.BufferReader(opened.read_buffer()) if is_far else opened
        reader = pq.ParquetReader()
        reader.open(source, pre_buffer=False)
        schema, group, encoded = reader.schema_arrow, reader.metadata.row_group(0), []
        if group.num_rows != segment.row_count:
            raise ValueError("it has another number of rows")
        for name in names:
            index, field = schema.get_field_index(name), schema.field(name)
            if not (segment.is_bare and name in rooms and is_plain(field)):
                encoded.append(index)
                continue
            room = rooms[name] if field.type == pa.float64() else np.empty(segment.row_count, np.int64)
            source.seek(start_of_values(group, index))
            if source.readinto(room.view(np.uint8)) != room.nbytes:
                raise ValueError("it is cut short")
            if room is not rooms[name]:
                rooms[name][:] = room
        if not encoded:
            return {}
        table = reader.read_all(column_indices=encoded, use_threads=False)
        return {name: column.chunks for name, column in zip(table.column_names, table.columns, strict=True)}


def _from_registered(segment: Segment, names: list[str]) -> dict[str, list[Any]]:
    batches = batches_of(segment, names)
    return {name: [from_arrow(name, batch.column(at)).values for batch in batches] for at, name in enumerate(names)}


def _lines_in(segment: Segment) -> Integers:
    with reading_stored(segment.file), open_file(segment.file)[0] as source:
        file = pq.ParquetFile(source, pre_buffer=False)
        return raw_of(file.read(file.schema_arrow.names[-1:], use_threads=False).column(0))


class _Cursor:
    """A thread's position in a registered file.

    Parquet can be entered only at the start of a row group, and a group can be of any size. So each thread keeps its
    position, and reading a file's segments in order decodes it once.
    """

    def __init__(self, file: File, names: list[str]) -> None:
        self.key, self._names = (file, names), names
        self.source = open_file(file)[0]
        self.parquet = ParquetReader(self.source)
        self._row, self._batches, self._rest = -1, iter(list[Any]()), None

    def read(self, start: int, end: int) -> Iterator[Any]:
        group, first = self.parquet.start_of_group(start)
        if not first <= self._row <= start:
            self._row, self._batches, self._rest = first, self.parquet.batches(self._names, group), None
        while self._row < end:
            batch = self._rest or next(self._batches)
            taken = min(batch.num_rows, end - self._row)
            if (skipped := max(start - self._row, 0)) < taken:
                yield batch.slice(skipped, taken - skipped)
            self._row, self._rest = self._row + taken, batch.slice(taken)


def batches_of(segment: Segment, names: list[str]) -> list[Any]:
    check_unchanged(segment.file)
    cursor, _kept.cursor = getattr(_kept, "cursor", None), None
    if cursor is None or cursor.key != (segment.file, names):
        del cursor
        cursor = _Cursor(segment.file, names)
    end = segment.start + segment.row_count
    batches = list(cursor.read(segment.start, end))
    check_unchanged(segment.file)
    if end < cursor.parquet.row_count:
        _kept.cursor = cursor
    else:
        cursor.source.close()
    return batches
