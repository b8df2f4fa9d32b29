"""Gathering rows into segments. Each is a Parquet file of one row group, whose numbers are not encoded at all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from betahat.datasets.description import EMPTY, NUMBERS, Field, File, Segment, wider
from betahat.datasets.storage_types import StoredColumn, arrow_type
from betahat.formats import ReadLimits
from betahat.formats.columnar.buffers import array_of, floats_of, raw_of
from betahat_models.core.arrays import Integers

SEGMENT_BYTES = 20 * 2**20
"""A segment is ended once it has this much, in memory."""
SEGMENT_ROWS = 2**19
_STEP_BYTES = 2**23
"""Rows are taken in steps of no more than this, so that a segment does not end far past its size."""
_ONE_PAGE = 2**30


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
        lines = None if steps[0][1] is None else np.concatenate([own for _, own in steps if own is not None])
        if lists_lines := lines is not None and bool(lines[-1] - lines[0] >= len(lines)):
            assert lines is not None
            names.append("line" + "_" * max(map(len, names)))
            arrays.append(array_of(lines.astype(np.int64)))
        del steps
        path = self._folder / f"{len(self.written):06}.parquet"
        is_bare = _write(path, names, arrays)
        first_line = None if lines is None else int(lines[0])
        segment = Segment(File(str(path)), self._waiting_rows, self._waiting_bytes, 0, first_line, lists_lines, is_bare)
        self.written.append((segment, list(self.fields)))
        self._waiting_rows = self._waiting_bytes = 0


def _joined(arrays: list[Any], field: Field) -> Any:
    """Concatenate a field's arrays. A gap among floats is NaN rather than null, so that the values have no holes."""
    joined = pa.concat_arrays([array.cast(arrow_type(field.form)) for array in arrays])
    return array_of(floats_of(joined)) if field.form == NUMBERS and joined.null_count else joined


def is_plain(field: Any) -> bool:
    """Tell whether a field of an Arrow schema is numbers with no nulls, which are stored unencoded."""
    return not field.nullable and field.type in (pa.float64(), pa.int64())


def start_of_values(group: Any, index: int) -> int:
    """Return the offset at which a plain column's values begin, in a bare file."""
    chunk = group.column(index)
    return int(chunk.data_page_offset + chunk.total_compressed_size - 8 * group.num_rows)


def _write(path: Path, names: list[str], arrays: list[Any]) -> bool:
    """Write a segment, and tell whether it came out bare. That is Arrow's choice, so it is checked."""
    schema = pa.schema(
        pa.field(name, array.type, nullable=array.null_count > 0) for name, array in zip(names, arrays, strict=True)
    )
    packed = [field.name for field in schema if not is_plain(field)]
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
            file.read_at(8 * len(array), start_of_values(group, index)) == raw_of(array).tobytes()
            for index, (field, array) in enumerate(zip(schema, arrays, strict=True))
            if is_plain(field)
        )
