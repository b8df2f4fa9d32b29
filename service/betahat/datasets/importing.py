"""From an upload to segments: a table at once, and a large CSV or Parquet file a batch at a time."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from betahat.datasets.description import TEXT, UNREADABLE, Imported, Layout
from betahat.datasets.reading import StoredPart
from betahat.datasets.storage_types import StoredColumn, as_text
from betahat.datasets.upload_schema import UploadSchema
from betahat.datasets.writing import SegmentWriter
from betahat.formats import ReadLimits
from betahat.formats.columnar.parquet import open_parquet
from betahat.formats.columnar.tables import holds_cells
from betahat.formats.columnar.text_grid import TextGrid, collect
from betahat.formats.errors import decoding, unreadable
from betahat.formats.files import LargeCsv, LargeFile, LargeParquet
from betahat.formats.sheets.grid import MOST_RAGGED, Grid, Ragged
from betahat.formats.sheets.layout import check_widths, find_locale_hints, made_name
from betahat.formats.text.delimited import CsvReader
from betahat_models.core.arrays import Integers
from betahat_models.core.errors import DataError, Notice, counted, first_rows, quote
from betahat_models.core.threads import each
from betahat_models.rows.source import renumbering
from betahat_models.tables import Cell, Column, Notation, Table
from betahat_models.tables.notation import NO_HABITS
from betahat_models.tables.shapes import default_names, unique_names

_HELD_ROWS = 80
"""More than the rows from which the header is found, and those that can be a footer, together."""


def import_rows(rows: LargeFile | Table, schema: UploadSchema, notation: Notation, page_limits: ReadLimits) -> Imported:
    if isinstance(rows, LargeCsv):
        imported = _import_csv(rows, schema)
    elif isinstance(rows, LargeParquet):
        imported = _import_parquet(rows, schema, notation, page_limits)
    else:
        imported = _import_table(rows, schema, notation)
    check_not_empty(imported)
    schema.check_text(imported.layout.names)
    return imported


def check_not_empty(imported: Imported) -> None:
    if not imported.segments or not imported.layout.fields:
        raise DataError("too_few_rows", "there are no rows to store")


def _import_table(table: Table, schema: UploadSchema, notation: Notation) -> Imported:
    if not table.row_count or not table.names:
        return Imported(Layout(()), ())
    names = unique_names(schema.names(table.names))
    columns, orders, habits = [], {}, NO_HABITS
    for index, name in enumerate(names):
        try:
            column = table.column(index)
            column.cell(0)  # It fails if any cell is a list or an object.
        except DataError:
            columns.append(StoredColumn(UNREADABLE, pa.nulls(table.row_count)))
            continue
        habits = column.habits
        columns.append(schema.of_column(name, column))
        orders[name] = column.order
        if len(column.absent):
            message = f"column {quote(name)}: the key is absent from {counted(len(column.absent), 'row')}, as if null"
            schema.remarks.append(Notice("read_as_missing", message, name, first_rows(column.absent)))
    writer = SegmentWriter(schema.folder, names, schema.limits)
    writer.add(columns, table.line and np.fromiter(map(table.line, range(table.row_count)), np.int64))
    writer.flush()
    layout = Layout(tuple(writer.fields), table.named, notation, habits)
    layout = layout.with_orders(orders.get(name, ()) for name in names)
    return Imported(layout, writer.segments, table.notices, tuple(schema.remarks))


def _import_parquet(file: LargeParquet, schema: UploadSchema, notation: Notation, page_limits: ReadLimits) -> Imported:
    with open_parquet(file.source) as parquet:
        with decoding("Parquet file"):
            found = parquet.checked_layout(schema.limits)
            parquet.check_pages(schema.limits, page_limits)
            orders = parquet.orders(found)
        names = unique_names(schema.names(found.names))
        readable = [name for name, kind in zip(found.names, found.kinds, strict=True) if holds_cells(kind)]
        writer = SegmentWriter(schema.folder, names, schema.limits)
        for batch in _decoded(parquet.batches(readable)):
            arrays = dict(zip(readable, batch.columns, strict=True))
            with decoding("Parquet file"):
                columns = [
                    schema.of_arrow(name, arrays[own])
                    if own in arrays
                    else StoredColumn(UNREADABLE, pa.nulls(len(batch)))
                    for own, name in zip(found.names, names, strict=True)
                ]
            writer.add(columns)
    writer.flush()
    if writer.is_mixed:
        raise unreadable("a column has whole numbers of 2⁶³ or more in only some rows; send it as text")
    layout = Layout(tuple(writer.fields), notation=notation).with_orders(orders.get(own, ()) for own in found.names)
    return Imported(layout, writer.segments, found.notices)


def _decoded(batches: Iterable[Any]) -> Iterable[Any]:
    """Only what the reader raises is the file's fault. A full disk is not."""
    with decoding("Parquet file"):
        yield from batches


def _import_csv(file: LargeCsv, schema: UploadSchema) -> Imported:
    """Store a CSV file a batch at a time.

    Only its end shows whether the last rows are totals or footnotes, and whether a column is numbers throughout. So
    the last rows are held back, and a file in which a column turns to text is read a second time.
    """
    texts: set[int] = set()
    while (imported := _CsvPass(file, schema, texts).run()) is None:
        shutil.rmtree(schema.folder)
    return imported


class _CsvPass(Grid):
    """The grid of all the rows so far, of which only the first and the last are in memory."""

    def __init__(self, file: LargeCsv, schema: UploadSchema, texts: set[int]) -> None:
        self._schema, self._texts = schema, texts
        self._reader = CsvReader(file.text, file.options, schema.limits)
        self._opening = self._reader.opening
        width, written = self._opening.width, self._opening.header.names
        names = default_names(width) if written is None else [name or made_name(at) for at, name in enumerate(written)]
        self._names = unique_names(schema.names(names, written is not None))
        self._writer = SegmentWriter(schema.folder, self._names, schema.limits)
        self._lines, self._empty_lines = (_NumbersOnDisk(schema.folder / name) for name in ("lines", "empty-lines"))
        self._ragged: list[Ragged] = []
        super().__init__(width, self._lines.all(), self._ragged, ())
        self._semicolons = self._opening.delimiter == ";"
        self._layout = Layout((), True, file.options.notation, find_locale_hints(self._opening.rows, self._semicolons))
        self._first_rows: list[Sequence[Cell]] = []
        self._held = TextGrid(collect([], width), self.lines, (), ())

    def run(self) -> Imported | None:
        """None where numbers were written of a column that proved to be text."""
        opening, writer = self._opening, self._writer
        for grid, _ in self._reader.batches():
            self._hold(grid)
            if self._ragged:
                self.lines = self._lines.all()
                is_hopeless = len(self._ragged) > MOST_RAGGED
                end = len(self.lines) - (0 if is_hopeless else _HELD_ROWS)
                check_widths(self, end, opening.header.names is not None, are_all=False)
            self._write(len(self._held.lines) - _HELD_ROWS)
        writer.flush()
        self.lines, self.empty_lines = self._lines.all(), self._empty_lines.all()  # type: ignore[assignment]
        table = self._reader.to_table(self)
        habits = find_locale_hints(opening.rows[: table.row_count], self._semicolons)
        self._layout = replace(self._layout, habits=habits)
        self._write(table.row_count - writer.row_count)
        writer.flush()
        if writer.is_mixed:
            return None
        by_name = {field.name: field for field in writer.fields}
        fields = tuple(by_name[name] for name in self._schema.names(table.names, table.named))
        layout = replace(self._layout, fields=fields, named=table.named or bool(self._schema.feature_names))
        return Imported(layout, writer.segments, table.notices, tuple(self._schema.remarks))

    def _hold(self, grid: Grid) -> None:
        self._ragged += (ragged._replace(row=self._lines.count + ragged.row) for ragged in grid.ragged)
        self._first_rows += map(grid.row, range(min(_HELD_ROWS - len(self._first_rows), len(grid.lines))))
        self._lines.add(grid.lines)
        self._empty_lines.add(grid.empty_lines)
        self._held = self._held.followed_by([grid])

    def _write(self, count: int) -> None:
        if count <= 0:
            return

        def stored(index: int) -> StoredColumn:
            column = self._held_column(index, count)
            return as_text(column) if index in self._texts else self._schema.of_column(self._names[index], column)

        with renumbering(self._writer.row_count.__add__):
            columns = each(stored, range(self.width), self._schema.limits.threads)
        self._texts.update(index for index, column in enumerate(columns) if column.form == TEXT)
        self._writer.add(columns, self._held.lines[:count])
        self._held = self._held.rows_from(count)

    def _held_column(self, index: int, count: int) -> Column:
        column = self._held.column(index, self._names[index], count)
        column.notation, column.habits, column.line = self._layout.notation, self._layout.habits, self._held.lines.item
        return column

    def row(self, index: int) -> Sequence[Cell]:
        written = self._writer.row_count
        return self._held.row(index - written) if index >= written else self._first_rows[index]

    def stretches(self, index: int, row_count: int) -> Iterator[Column]:
        for segment, fields in self._writer.written:
            yield StoredPart(replace(self._layout, fields=(fields[index],)), (segment,)).read().column(0)
        yield self._held_column(index, row_count - self._writer.row_count)

    def column(self, index: int, name: str, row_count: int) -> Column:
        raise NotImplementedError("a column of a large file is had in stretches")

    def spread(self, rows: Integers, lines: Integers) -> Grid:
        raise NotImplementedError("a data set keeps no empty rows")


class _NumbersOnDisk:
    """A list of whole numbers that grows on disk."""

    def __init__(self, path: Path) -> None:
        self._path, self.count = path, 0

    def add(self, numbers: Any) -> None:
        with self._path.open("ab") as file:
            file.write(np.asarray(numbers, dtype=np.intp).tobytes())
        self.count += len(numbers)

    def all(self) -> Integers:
        return np.memmap(self._path, np.intp, "r") if self.count else np.empty(0, np.intp)
