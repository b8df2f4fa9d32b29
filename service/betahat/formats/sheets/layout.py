"""From a grid and its header to a table."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betahat.formats.options import ReadOptions
from betahat.formats.sheets.empty_rows import keep_empty_rows, skip_empty_rows
from betahat.formats.sheets.footer import find_end
from betahat.formats.sheets.grid import MOST_RAGGED, Grid
from betahat.formats.sheets.habits import find_habits
from betahat.formats.sheets.header import Header, Row
from betahat.formats.sheets.kinds import Kind, kind_of
from betahat_models.errors import Notice, counted, quote
from betahat_models.tables import Column, Table, cell_text
from betahat_models.tables.reading import cell_error
from betahat_models.tables.shapes import default_names, unique_names

_INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)?|\.\.\.1")
"""What pandas and R write above their row labels, or call them after a round trip."""


def to_table(
    grid: Grid,
    header: Header,
    head: Sequence[Row],
    options: ReadOptions,
    empty_rows: Sequence[int] = (),
    semicolons: bool = False,
) -> Table:
    """`head` is the first rows of the grid, and `empty_rows` the lines of the empty ones that may be kept."""
    row_count, footer_notices = find_end(grid)
    check_widths(grid, row_count, header.names is not None, len(grid.ragged) <= MOST_RAGGED)
    name_notices: list[Notice] = []
    if header.names is None:
        names, positions = default_names(grid.width), list(range(grid.width))
    else:
        names, positions = _name_columns(grid, header.names, row_count, name_notices)
        names = names if options.predicting else unique_names(names)
    habits, notation = find_habits(head[:row_count], semicolons), options.notation
    if empty_rows:
        lines = grid.lines
        grid, empty_notices = keep_empty_rows(grid, row_count, empty_rows)
        row_count = len(grid.lines)
        footer_notices = [
            replace(notice, rows=tuple(np.searchsorted(grid.lines, lines[list(notice.rows)]).tolist()))
            for notice in footer_notices
        ]
    else:
        empty_notices = skip_empty_rows(grid, row_count)
    notices = (*header.notices, *empty_notices, *footer_notices, *name_notices)

    def column(index: int) -> Column:
        made = grid.column(positions[index], names[index], row_count)
        made.notation, made.habits = notation, habits
        return made

    return Table(names, row_count, column, None, header.names is not None, grid.lines.item, notices)


def check_widths(grid: Grid, row_count: int, named: bool, are_all: bool) -> None:
    counts = {row: count for row, count in grid.ragged if row < row_count}

    def message(row: int) -> str:
        advice = "quote any cell that holds the delimiter" if counts[row] > grid.width else "write every empty cell"
        return (
            f"it has {counted(counts[row], 'field')}, but the {'header' if named else 'first row'} has "
            f"{grid.width:,}; {advice}, or set the option delimiter or header"
        )

    if counts:
        raise cell_error("shape_mismatch", None, list(counts), message, grid.lines.item, are_all)


def _name_columns(
    grid: Grid, written: Sequence[str], row_count: int, notices: list[Notice]
) -> tuple[tuple[str, ...], list[int]]:
    """The names and positions of the columns, without empty ones and row labels."""
    names: list[str] = []
    positions: list[int] = []
    for position, name in enumerate(written):
        may_be_index = not names and any(written[position + 1 : position + 3]) and _INDEX_NAME.fullmatch(name)
        if may_be_index or not name:
            if not any(stretch.distinct.cells for stretch in grid.stretches(position, row_count)):
                continue
            if may_be_index and all(map(_is_index, grid.stretches(position, row_count))):
                message = f"column {position + 1} has no name of its own, and was left out as row labels"
                notices.append(Notice("index_dropped", message))
                continue
            if not name:
                name = made_name(position)
                message = f"column {position + 1} has no name, and was called {quote(name)}"
                notices.append(Notice("header_guessed", message, name))
        names.append(name)
        positions.append(position)
    return tuple(names), positions


def made_name(position: int) -> str:
    return f"column_{position + 1}"


def _is_index(column: Column) -> bool:
    """Whether a column holds row numbers, or a different name for each row."""
    cells, codes = column.distinct.cells, column.distinct.codes
    if (codes < 0).any():
        return False
    if all(cell_text(cell).isdecimal() for cell in cells[:1000]):
        return True
    return len(cells) == len(codes) and all(kind_of(cell) is Kind.WORD for cell in cells[:20])
