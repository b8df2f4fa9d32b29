"""From an upload to segments: a table at once, a large file a batch at a time, and registered Parquet in place."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from betahat.datasets.description import Description, File, Imported, Layout, Segment, joined
from betahat.datasets.files import S3, open_file, reaching_storage
from betahat.datasets.segments import SEGMENT_BYTES, SEGMENT_ROWS, SegmentWriter, StoredPart
from betahat.errors import NotFoundError
from betahat.formats import ReadLimits
from betahat.formats.columnar.buffers import array_of
from betahat.formats.columnar.parquet import ParquetReader, open_parquet
from betahat.formats.columnar.stored import (
    StoredColumn,
    as_cells,
    as_text,
    from_arrow,
    from_column,
    parsed_as,
    unreadable_column,
)
from betahat.formats.columnar.tables import arrow_column
from betahat.formats.columnar.text import TextGrid, collect
from betahat.formats.delimited import CsvReader
from betahat.formats.errors import decoding, unknown_format, unreadable
from betahat.formats.files import LargeFile, is_parquet
from betahat.formats.options import ReadOptions, given_names
from betahat.formats.sheets.grid import MOST_RAGGED, Grid, Ragged
from betahat.formats.sheets.layout import check_widths, find_locale_hints, made_name
from betahat.formats.sources import Source, Text
from betahat.formats.storage_types import CELLS, DATES, EMPTY, NUMBERS, TEXT, UNREADABLE, WHOLE_NUMBERS, Field, wider
from betahat_models.core.arrays import Integers
from betahat_models.core.dataset import each
from betahat_models.core.errors import DataError, Notice, OptionError, counted, first_rows, quote, suggestion
from betahat_models.rows.source import renumbering
from betahat_models.schema.columns import read_as
from betahat_models.tables import Cell, Column, Notation, Table, fold
from betahat_models.tables.cells import NO_HABITS, is_code
from betahat_models.tables.table import default_names, unique_names

_TYPED: dict[str | None, tuple[str, ...]] = {"date": DATES, "boolean": ("bool",)}
_HELD_ROWS = 80
"""More than the rows from which the header is found, and those that can be a footer, together."""
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class UploadSchema:
    """The names and forms that the user, or the data set that an upload joins, asks of its columns."""

    folder: Path
    """For the segments."""
    limits: ReadLimits
    text: Sequence[str] = ()
    earlier: Description | None = None
    """Of the data set to which these rows are added."""
    feature_names: Sequence[str] | None = None
    remarks: list[Notice] = field(default_factory=list)

    def __post_init__(self) -> None:
        known = list(zip(self.earlier.layout.fields, self.earlier.profiles, strict=True)) if self.earlier else []
        self._forms = {each.name: each.form for each, _ in known}
        self._spelt = {each.name: _TYPED.get(profile.type, ()) for each, profile in known if each.form == TEXT}
        """For a column of text, the forms of what it spells."""
        self._by_fold = {fold(name): name for name in self._forms}
        self._text = set(map(fold, self.text))

    def names(self, names: Sequence[str], named: bool = True) -> tuple[str, ...]:
        """Return the columns' names as the data set spells them."""
        names = given_names(self.feature_names, names, named)
        return tuple(name if name in self._forms else self._by_fold.get(fold(name), name) for name in names)

    def check_text(self, names: Sequence[str]) -> None:
        known = set(map(fold, names))
        if unknown := [name for name in self.text if fold(name) not in known]:
            detail = f"text names the column {quote(unknown[0])}, which is not there{suggestion(unknown[0], names)}"
            raise OptionError("unknown_column", detail)

    def of_arrow(self, name: str, values: Any) -> StoredColumn:
        stored = from_arrow(name, values)
        form = self._forms.get(name)
        is_respelt = stored.form in self._spelt.get(name, ()) or (stored.form == TEXT and form in (*DATES, "bool"))
        if stored.form != UNREADABLE and (fold(name) in self._text or form == CELLS or is_respelt):
            return self.of_column(name, arrow_column(name, values))
        return stored

    def of_column(self, name: str, column: Column) -> StoredColumn:
        form = self._forms.get(name)
        if form == CELLS:
            return as_cells(column)
        if fold(name) in self._text or (form == TEXT and not column.typed):
            return as_text(column)
        stored = from_column(column)
        if form in (NUMBERS, WHOLE_NUMBERS) and stored.form in (TEXT, CELLS):
            return self._as_numbers(name, column)
        if stored.form in self._spelt.get(name, ()):
            return as_text(column)
        if form in (*DATES, "bool") and stored.form == TEXT:
            return parsed_as(form, name, stored) or stored
        return stored

    def _as_numbers(self, name: str, column: Column) -> StoredColumn:
        """Read a column as numbers. How the earlier ones were spelt is no longer known, so it cannot become text."""
        way_out = f"; the data set has numbers there, and would have text had it been made with text={name}"
        table = Table((name,), len(column.distinct.codes), lambda _: column, line=column.line)
        reading = read_as("number", table, column, way_out)
        if len(rows := column.distinct.rows(np.array(list(map(_is_no_quantity, column.distinct.cells)), dtype=bool))):
            raise table.error("invalid_value", name, rows, lambda row: f"{quote(column.cell(row))} is a code{way_out}")
        if all(remark.column != column.name for remark in self.remarks):
            self.remarks += (replace(notice, rows=()) for notice in reading.notices)
        return StoredColumn(NUMBERS, array_of(reading.values), column.typed)


def _is_no_quantity(cell: Any) -> bool:
    return is_code(cell) or (isinstance(cell, str) and len(cell) > 15 and cell.isdecimal())


def import_rows(rows: LargeFile | Table, schema: UploadSchema, notation: Notation, page_limits: ReadLimits) -> Imported:
    if isinstance(rows, Table):
        imported = _import_table(rows, schema, notation)
    elif isinstance(rows.content, Text):
        imported = _import_csv(rows.content, rows.options, schema)
    else:
        imported = _import_parquet(rows.content, schema, notation, page_limits)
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
            columns.append(unreadable_column(table.row_count))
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


def _import_parquet(source: Source, schema: UploadSchema, notation: Notation, page_limits: ReadLimits) -> Imported:
    with open_parquet(source, schema.limits, page_limits) as parquet:
        names = dict(zip(parquet.layout.names, unique_names(schema.names(parquet.layout.names)), strict=True))

        def batches() -> Iterator[list[StoredColumn]]:
            with decoding("Parquet file"):  # Only what the reader raises is the file's fault. A full disk is not.
                for batch in parquet.batches(parquet.readable):
                    read = {sent: schema.of_arrow(names[sent], batch.column(sent)) for sent in parquet.readable}
                    yield [read.get(sent) or unreadable_column(len(batch)) for sent in names]

        with decoding("Parquet file"):
            orders = parquet.orders()
        writer = SegmentWriter(schema.folder, list(names.values()), schema.limits)
        for columns in batches():
            writer.add(columns)
    writer.flush()
    if writer.is_mixed:
        raise unreadable("a column has whole numbers of 2⁶³ or more in only some rows; send it as text")
    layout = Layout(tuple(writer.fields), notation=notation).with_orders(orders.get(sent, ()) for sent in names)
    return Imported(layout, writer.segments, parquet.layout.notices)


def _import_csv(text: Text, options: ReadOptions, schema: UploadSchema) -> Imported:
    """Store a CSV file a batch at a time.

    Only its end shows whether the last rows are totals or footnotes, and whether a column is numbers throughout. So
    the last rows are held back, and a file in which a column turns to text is read a second time.
    """
    texts: set[int] = set()
    while (imported := _CsvPass(text, options, schema, texts).run()) is None:
        shutil.rmtree(schema.folder)
    return imported


class _CsvPass(Grid):
    """The grid of all the rows so far, of which only the first and the last are in memory."""

    def __init__(self, text: Text, options: ReadOptions, schema: UploadSchema, texts: set[int]) -> None:
        self._schema, self._texts = schema, texts
        self._blanked = set[int]()
        """The columns of which a batch was stored as gaps alone. If they prove to be text, its `NA` may be a level."""
        self._reader = CsvReader(text, options, schema.limits)
        self._opening = self._reader.opening
        width, written = self._opening.width, self._opening.header.names
        names = default_names(width) if written is None else [name or made_name(at) for at, name in enumerate(written)]
        self._names = unique_names(schema.names(names, written is not None))
        self._writer = SegmentWriter(schema.folder, self._names, schema.limits)
        self._lines, self._empty_lines = (_NumbersOnDisk(schema.folder / name) for name in ("lines", "empty-lines"))
        self._ragged: list[Ragged] = []
        super().__init__(width, self._lines.all(), self._ragged, ())
        self._semicolons = self._opening.dialect.delimiter == ";"
        self._layout = Layout((), True, options.notation, find_locale_hints(self._opening.rows, self._semicolons))
        self._first_rows: list[Sequence[Cell]] = []
        self._held = TextGrid(collect([], width), self.lines, (), ())

    def run(self) -> Imported | None:
        """Store the rows. Return None where numbers were written of a column that proved to be text."""
        opening, writer = self._opening, self._writer
        for grid, _ in self._reader.batches():
            self._hold(grid)
            if self._ragged:
                self.lines = self._lines.all()
                is_refused = len(self._ragged) > MOST_RAGGED
                end = len(self.lines) - (0 if is_refused else _HELD_ROWS)
                check_widths(self, end, opening.header.names is not None, are_all=False)
            self._write(len(self._held.lines) - _HELD_ROWS)
        writer.flush()
        self.lines, self.empty_lines = self._lines.all(), self._empty_lines.all()  # type: ignore[assignment]
        table = self._reader.to_table(self)
        habits = find_locale_hints(opening.rows[: table.row_count], self._semicolons)
        self._layout = replace(self._layout, habits=habits)
        self._write(table.row_count - writer.row_count)
        writer.flush()
        if writer.is_mixed or self._blanked & self._texts:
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
        empty = (index for index, column in enumerate(columns) if column.form == EMPTY)
        self._blanked.update(index for index in empty if any(self._held_column(index, count).verbatim()))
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


def register_files(
    urls: dict[str, str], endpoint: str | None, notation: Notation, limits: ReadLimits, page_limits: ReadLimits
) -> Imported:
    """Check Parquet files and cut them into segments. `urls` is as `Roots.find` gives it."""
    whole, segments, size = None, list[Segment](), 0
    for name, url in urls.items():
        part = _register(name, File(url, endpoint, stamp=""), limits, page_limits)
        if part.segments:
            whole = part if whole is None else replace(whole, layout=joined(whole.layout, part.layout, quote(name)))
            segments += part.segments
            limits.check_bytes(size := size + sum(segment.size for segment in part.segments))
    whole = whole or Imported(Layout(()), ())
    return replace(whole, layout=replace(whole.layout, notation=notation), segments=tuple(segments))


def _register(name: str, file: File, limits: ReadLimits, page_limits: ReadLimits) -> Imported:
    try:
        with reaching_storage():
            source, stamp = open_file(file)
    except OSError as error:
        raise NotFoundError("path_not_found", f"{quote(name)} cannot be opened: {error.strerror or error}") from error
    with source, decoding(f"Parquet file {quote(name)}"), reaching_storage():
        if not is_parquet(source.read_at(5, 0), source.read_at(4, max(source.size() - 4, 0))):
            raise unknown_format(f"not Parquet in {quote(name)}", "only that can be registered, so upload it")
        parquet = ParquetReader(source)
        # On S3, checking the pages would take a request for each.
        parquet.check(limits, None if file.url.startswith(S3) else page_limits)
        forms = dict.fromkeys(parquet.layout.names, UNREADABLE) | dict.fromkeys(parquet.readable, EMPTY)
        constants = tuple((key, value) for key, value in _constants(name).items() if key not in forms)
        first = Segment(replace(file, stamp=stamp), 0, 0, constants=constants)
        segments = tuple(_segments(parquet, first, forms))
        orders = parquet.orders()
    fields = [Field(column, form) for column, form in forms.items()] + [Field(key, TEXT, False) for key, _ in constants]
    layout = Layout(tuple(fields)).with_orders(orders.get(column.name, ()) for column in fields)
    return Imported(layout, segments, parquet.layout.notices)


def _constants(name: str) -> dict[str, str | None]:
    """Read the columns that a file's folders name, as Spark, Hive and Arrow do for a partitioned table."""
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    return {unquote(key): None if value == _NO_VALUE else unquote(value) for key, sign, value in pairs if sign}


def _segments(parquet: ParquetReader, segment: Segment, forms: dict[str, str]) -> Iterator[Segment]:
    """Cut a file into segments, and widen `forms` to what it holds."""
    names = parquet.readable
    beside = 8 * (len(forms) - len(names)) + sum(8 + len(value or "") for _, value in segment.constants)
    for batch in parquet.batches(names):
        size = beside * batch.num_rows
        for name, stored in zip(names, map(from_arrow, names, batch.columns), strict=True):
            if (form := wider(forms[name], stored.form)) is None:
                raise unreadable(f"column {quote(name)} has whole numbers of 2⁶³ or more in only some rows")
            forms[name], size = form, size + stored.size
        if segment.size >= SEGMENT_BYTES or 0 < segment.row_count > SEGMENT_ROWS - batch.num_rows:
            yield segment
            segment = replace(segment, start=segment.start + segment.row_count, row_count=0, size=0)
        segment = replace(segment, row_count=segment.row_count + batch.num_rows, size=segment.size + size)
    if segment.row_count:
        yield segment
