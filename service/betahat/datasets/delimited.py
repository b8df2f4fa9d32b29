"""From a large CSV file to segments, a block at a time.

Only its end shows whether the last rows are totals or footnotes, and whether a column is numbers throughout. So the
last rows are held back, and a file in which a column turns to text is read a second time.
"""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from betahat.datasets.description import TEXT, Layout
from betahat.datasets.forms import Stored, as_text
from betahat.datasets.intake import Imported, Intake
from betahat.datasets.reading import StoredPart
from betahat.datasets.writing import SegmentWriter
from betahat.formats.columnar.text_column import TextColumn
from betahat.formats.columnar.text_grid import TextGrid
from betahat.formats.large import LargeText
from betahat.formats.sheets.grid import MOST_RAGGED, Grid, Ragged
from betahat.formats.sheets.habits import find_habits
from betahat.formats.sheets.layout import check_widths, made_name, to_table
from betahat.formats.text.blocks import split_text
from betahat_models.arrays import Integers
from betahat_models.streaming.remarks import renumbering
from betahat_models.tables import Cell, Column
from betahat_models.tables.shapes import default_names, unique_names
from betahat_models.threads import each

_HELD_ROWS = 80
"""More than the rows from which the header is found, and those that can be a footer, together."""


def import_text(file: LargeText, intake: Intake) -> Imported:
    texts: set[int] = set()
    while (imported := _Pass(file, intake, texts).run()) is None:
        shutil.rmtree(intake.folder)
    return imported


class _Pass(Grid):
    """The grid of all the rows so far, of which only the first and the last are in memory."""

    def __init__(self, file: LargeText, intake: Intake, texts: set[int]) -> None:
        self._file, self._intake, self._texts = file, intake, texts
        self._opening, self._grids = split_text(file.chunks(), file.options, intake.limits)
        width, written = self._opening.width, self._opening.header.names
        names = default_names(width) if written is None else [name or made_name(at) for at, name in enumerate(written)]
        self._names = unique_names(intake.names(names, written is not None))
        self._writer = SegmentWriter(intake.folder, self._names, intake.limits)
        self._lines, self._empty_lines = (_Spilt(intake.folder / name) for name in ("lines", "empty-lines"))
        self._ragged: list[Ragged] = []
        super().__init__(width, self._lines.all(), self._ragged, ())
        self._semicolons = self._opening.delimiter == ";"
        self._layout = Layout((), True, file.options.notation, find_habits(self._opening.rows, self._semicolons))
        self._first_rows: list[Sequence[Cell]] = []
        self._held = TextGrid([pa.chunked_array([], pa.string())] * width, self.lines, (), ())

    def run(self) -> Imported | None:
        """None where numbers were written of a column that proved to be text."""
        opening, writer = self._opening, self._writer
        for grid in self._grids:
            self._hold(grid)
            if self._ragged:
                self.lines = self._lines.all()
                is_hopeless = len(self._ragged) > MOST_RAGGED
                end = len(self.lines) - (0 if is_hopeless else _HELD_ROWS)
                check_widths(self, end, opening.header.names is not None, are_all=False)
            self._write(len(self._held.lines) - _HELD_ROWS)
        writer.flush()
        self.lines, self.empty_lines = self._lines.all(), self._empty_lines.all()  # type: ignore[assignment]
        table = to_table(self, opening.header, opening.rows, self._file.options, semicolons=self._semicolons)
        self._layout = replace(self._layout, habits=find_habits(opening.rows[: table.row_count], self._semicolons))
        self._write(table.row_count - writer.row_count)
        writer.flush()
        if writer.is_mixed:
            return None
        fields = {field.name: field for field in writer.fields}
        layout = replace(
            self._layout, fields=tuple(map(fields.__getitem__, self._intake.names(table.names, table.named)))
        )
        notices, is_named = (*self._file.notices, *table.notices), table.named or bool(self._intake.feature_names)
        return Imported(replace(layout, named=is_named), writer.segments, notices, tuple(self._intake.remarks))

    def _hold(self, grid: TextGrid) -> None:
        self._ragged += (ragged._replace(row=self._lines.count + ragged.row) for ragged in grid.ragged)
        self._first_rows += map(grid.row, range(min(_HELD_ROWS - len(self._first_rows), len(grid.lines))))
        self._lines.add(grid.lines)
        self._empty_lines.add(grid.empty_lines)
        columns = [
            pa.chunked_array([*held.chunks, *new.cast(pa.string()).chunks], pa.string())
            for held, new in zip(self._held.columns, grid.columns, strict=True)
        ]
        self._held = TextGrid(columns, np.concatenate([self._held.lines, grid.lines]).astype(np.intp), (), ())

    def _write(self, count: int) -> None:
        if count <= 0:
            return

        def stored(place: int) -> Stored:
            column = self._held_column(place, count)
            return as_text(column) if place in self._texts else self._intake.of_column(self._names[place], column)

        with renumbering(self._writer.row_count.__add__):
            columns = each(stored, range(self.width), self._intake.limits.threads)
        self._texts.update(place for place, column in enumerate(columns) if column.form == TEXT)
        self._writer.add(columns, self._held.lines[:count])
        self._held = TextGrid([column.slice(count) for column in self._held.columns], self._held.lines[count:], (), ())

    def _held_column(self, place: int, count: int) -> Column:
        column = TextColumn(self._names[place], self._held.columns[place].slice(0, count), typed=False)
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


class _Spilt:
    """A list of whole numbers that grows on disk."""

    def __init__(self, path: Path) -> None:
        self._path, self.count = path, 0

    def add(self, numbers: Any) -> None:
        with self._path.open("ab") as file:
            file.write(np.asarray(numbers, dtype=np.intp).tobytes())
        self.count += len(numbers)

    def all(self) -> Integers:
        return np.memmap(self._path, np.intp, "r") if self.count else np.empty(0, np.intp)
