"""Segments: writing rows to Parquet files of one row group, whose numbers are not encoded, and reading them back.

A part is only an address, so any process that sees the storage can read it.
"""

import functools
import threading
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from betahat.datasets.description import File, Layout, Segment
from betahat.datasets.files import S3, check_unchanged, open_file, reading_stored
from betahat.formats import ReadLimits
from betahat.formats.columnar.buffers import array_of, floats_of, matrix_of, raw_of, text_array
from betahat.formats.columnar.parquet import ParquetReader, write_parquet
from betahat.formats.columnar.stored import StoredColumn, array_from, arrow_type, cells_from, column_from, from_arrow
from betahat.formats.storage_types import EMPTY, NUMBERS, UNREADABLE, Field, wider
from betahat.formats.writers import Values
from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import Notice
from betahat_models.tables import Column, Table

SEGMENT_BYTES = 20 * 2**20
"""A segment is ended once it has this much, in memory."""
SEGMENT_ROWS = 2**19
_STEP_BYTES = 2**23
"""Rows are taken in steps of no more than this, so that a segment does not end far past its size."""
_ONE_PAGE = 2**30
_PART_BYTES = SEGMENT_BYTES * 8 // 5
_CELLS_AT_ONCE = 2**18
_FEW_REQUESTS = 4
"""For more columns than this, a file on S3 is fetched whole."""
_kept = threading.local()


class SegmentWriter:
    def __init__(self, folder: Path, names: Sequence[str], limits: ReadLimits) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._limits = folder, limits
        self.fields = [Field(name, EMPTY) for name in names]
        """Of all the rows so far."""
        self.is_mixed = False
        """Whether some column has had forms that do not go together. Its field then has the last."""
        self.written: list[tuple[Segment, list[Field]]] = []
        self.row_count = 0
        self._waiting: list[tuple[Sequence[StoredColumn], Integers | None]] = []
        self._waiting_rows = self._waiting_bytes = self._bytes = 0

    @property
    def segments(self) -> tuple[Segment, ...]:
        return tuple(segment for segment, _ in self.written)

    def add(self, columns: Sequence[StoredColumn], lines: Integers | None = None) -> None:
        rows, size = len(columns[0].values), sum(column.size for column in columns)
        if rows > 1 and (size > _STEP_BYTES or rows > SEGMENT_ROWS // 4):
            for half in (slice(rows // 2), slice(rows // 2, None)):
                halves = [column._replace(values=column.values[half]) for column in columns]
                self.add(halves, None if lines is None else lines[half])
            return
        self._bytes += size
        self._limits.check_bytes(self._bytes)
        forms = [wider(field.form, column.form) for field, column in zip(self.fields, columns, strict=True)]
        if None in forms or self._waiting_rows + rows > SEGMENT_ROWS:
            self.is_mixed |= None in forms
            self.flush()
        for index, (field, column, form) in enumerate(zip(self.fields, columns, forms, strict=True)):
            if form != field.form or form == EMPTY:
                self.fields[index] = Field(field.name, form or column.form, column.typed)
        self._waiting.append((columns, lines))
        self.row_count += rows
        self._waiting_rows += rows
        self._waiting_bytes += size
        if self._waiting_bytes >= SEGMENT_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._waiting_rows:
            return
        steps, self._waiting = self._waiting, []
        names = [field.name for field in self.fields]
        arrays = [_joined([columns[at].values for columns, _ in steps], field) for at, field in enumerate(self.fields)]
        lines = None if steps[0][1] is None else np.concatenate([step for _, step in steps if step is not None])
        if lines is not None and lines[-1] - lines[0] >= len(lines):
            names.append("line" + "_" * max(map(len, names)))
            arrays.append(array_of(lines.astype(np.int64)))
        del steps
        path = self._folder / f"{len(self.written):06}.parquet"
        is_bare = _write(path, names, arrays)
        first_line = None if lines is None else int(lines[0])
        lists_lines = len(names) > len(self.fields)
        segment = Segment(File(str(path)), self._waiting_rows, self._waiting_bytes, 0, first_line, lists_lines, is_bare)
        self.written.append((segment, list(self.fields)))
        self._waiting_rows = self._waiting_bytes = 0


def _joined(arrays: list[Any], field: Field) -> Any:
    """Concatenate a field's arrays. A gap among floats is NaN rather than null, so that the values have no holes."""
    joined = pa.concat_arrays([array.cast(arrow_type(field.form)) for array in arrays])
    return array_of(floats_of(joined)) if field.form == NUMBERS and joined.null_count else joined


def _is_plain(field: Any) -> bool:
    """Tell whether a field of an Arrow schema is numbers with no nulls, which are stored unencoded."""
    return not field.nullable and field.type in (pa.float64(), pa.int64())


def _start_of_values(group: Any, index: int) -> int:
    """Return the offset at which a plain column's values begin, in a bare file."""
    chunk = group.column(index)
    return int(chunk.data_page_offset + chunk.total_compressed_size - 8 * group.num_rows)


def _write(path: Path, names: list[str], arrays: list[Any]) -> bool:
    """Write a segment, and tell whether it came out bare. That is Arrow's choice, so it is checked."""
    schema = pa.schema(
        pa.field(name, array.type, nullable=array.null_count > 0) for name, array in zip(names, arrays, strict=True)
    )
    packed = [field.name for field in schema if not _is_plain(field)]
    pq.write_table(
        pa.Table.from_arrays(arrays, schema=schema),
        path,
        row_group_size=_ONE_PAGE,
        use_dictionary=packed,
        compression=dict.fromkeys(packed, "snappy"),
        write_statistics=False,
        data_page_size=_ONE_PAGE,
        max_rows_per_page=_ONE_PAGE,
    )
    with pa.OSFile(str(path)) as file:
        group = pq.read_metadata(file).row_group(0)
        return all(
            file.read_at(8 * len(array), _start_of_values(group, index)) == raw_of(array).tobytes()
            for index, (field, array) in enumerate(zip(schema, arrays, strict=True))
            if _is_plain(field)
        )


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
        others = {name: pa.chunked_array(pieces, arrow_type(by_name[name].form)) for name, pieces in chunks.items()}
        return LoadedPart(self, fields, block, dict(zip(floats, block, strict=True)) | others)

    def lines(self) -> Callable[[int], int] | None:
        if any(segment.first_line is None for segment in self.segments):
            return None
        starts, listed = [0, *accumulate(segment.row_count for segment in self.segments)], functools.cache(_lines_in)

        def line(row: int) -> int:
            index = min(bisect(starts, row), len(self.segments)) - 1
            segment = self.segments[index]
            offset = segment.start + row - starts[index]
            return int(listed(segment)[offset]) if segment.lists_lines else (segment.first_line or 0) + offset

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

        def column(index: int) -> Column:
            made = column_from(fields[index], self.values[fields[index].name][start:end])
            made.notation, made.habits = layout.notation, layout.habits
            return made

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
            column,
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


def as_parquet(layout: Layout, parts: Iterable[StoredPart]) -> Iterator[bytes]:
    """Yield a data set as one Parquet file, a piece at a time."""
    fields = [field for field in layout.fields if field.form != UNREADABLE]
    loaded = (part.load([field.name for field in fields]) for part in parts)
    groups = ([array_from(field, each.values[field.name]) for field in fields] for each in loaded)
    yield from write_parquet({field.name: arrow_type(field.form) for field in fields}, groups)


def as_cells(layout: Layout, parts: Iterable[StoredPart]) -> Iterator[dict[str, Values]]:
    """Yield a data set's columns as a spreadsheet is to have them, some rows at a time."""
    fields = [field for field in layout.fields if field.form != UNREADABLE]
    step = max(_CELLS_AT_ONCE // max(len(fields), 1), 1)
    for part in parts:
        values = part.load([field.name for field in fields]).values
        for start in range(0, part.row_count, step):
            yield {field.name: cells_from(field, values[field.name][start : start + step]) for field in fields}


def _fill(segment: Segment, fields: Sequence[Field], rooms: dict[str, Floats]) -> dict[str, list[Any]]:
    """Put floats in their rooms, and give the arrays of the other fields."""
    arrays = {field.name: [pa.nulls(segment.row_count)] for field in fields if field.form in (EMPTY, UNREADABLE)}
    for name, text in segment.constants:
        if any(field.name == name for field in fields):
            arrays[name] = [pa.repeat((pa.nulls(1) if text is None else text_array([text]))[0], segment.row_count)]
    if names := {field.name: field.stored_as or field.name for field in fields if field.name not in arrays}:
        is_own = segment.file.stamp is None
        arrays |= _from_own(segment, names, rooms) if is_own else _from_registered(segment, list(names))
    for name in rooms.keys() & arrays.keys():
        np.concatenate([floats_of(array.cast(pa.float64())) for array in arrays.pop(name)], out=rooms[name])
    return arrays


def _from_own(segment: Segment, names: dict[str, str], rooms: dict[str, Floats]) -> dict[str, list[Any]]:
    """Read columns from one of our own files, in which they have the values of `names` for names.

    Plain numbers go from the file straight to their rooms, which is several times as fast as decoding them.
    """
    with open_file(segment.file)[0] as opened:
        is_far = segment.file.url.startswith(S3) and len(names) > _FEW_REQUESTS
        source = pa.BufferReader(opened.read_buffer()) if is_far else opened
        reader = pq.ParquetReader()
        reader.open(source, pre_buffer=False)
        schema, group, encoded = reader.schema_arrow, reader.metadata.row_group(0), {}
        if group.num_rows != segment.start + segment.row_count:
            raise ValueError("it has another number of rows")
        for name, stored_as in names.items():
            index, field = schema.get_field_index(stored_as), schema.field(stored_as)
            if not (segment.is_bare and name in rooms and _is_plain(field)):
                encoded[name] = index
                continue
            room = rooms[name] if field.type == pa.float64() else np.empty(segment.row_count, np.int64)
            source.seek(_start_of_values(group, index) + room.itemsize * segment.start)
            if source.readinto(room.view(np.uint8)) != room.nbytes:
                raise ValueError("it is cut short")
            if room is not rooms[name]:
                rooms[name][:] = room
        if not encoded:
            return {}
        table = reader.read_all(column_indices=list(encoded.values()), use_threads=False).slice(segment.start)
        return {name: table.column(names[name]).chunks for name in encoded}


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


def _from_registered(segment: Segment, names: list[str]) -> dict[str, list[Any]]:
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
    return {name: [from_arrow(name, batch.column(name)).values for batch in batches] for name in names}
