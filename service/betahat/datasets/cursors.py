"""Rows from the middle of a registered file.

Parquet can be entered only at the start of a row group, and a group can be of any size. So each thread keeps its
place, and reading a file's segments in order decodes it once.
"""

import threading
from collections.abc import Iterator
from typing import Any

from betahat.datasets.description import File, Segment
from betahat.datasets.files import check_unchanged, open_file
from betahat.formats.columnar.parquet import ParquetReader

_kept = threading.local()


class _Cursor:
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
