"""From a grid and its header to a table: the columns' names, the empty rows, and how numbers and dates are written."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from betahat.formats.options import ReadOptions
from betahat.formats.sheets.footer import find_end
from betahat.formats.sheets.grid import MOST_RAGGED, Grid, Kind, kind_of
from betahat.formats.sheets.header import Header, Row
from betahat_models.core.errors import Notice, counted, quote
from betahat_models.tables import Column, Table, cell_text
from betahat_models.tables.cells import is_gap, is_placeholder
from betahat_models.tables.dates import parse_moment
from betahat_models.tables.notation import Habits, Mark
from betahat_models.tables.numbers import parse_numeral
from betahat_models.tables.reading import cell_error
from betahat_models.tables.shapes import default_names, unique_names

_INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)?|\.\.\.1")
"""What pandas and R write above their row labels, or call them after a round trip."""
_DAY_AND_MONTH = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{4}")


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
    habits, notation = find_locale_hints(head[:row_count], semicolons), options.notation
    if empty_rows:
        lines = grid.lines
        grid, empty_notices = _keep_empty_rows(grid, row_count, empty_rows)
        row_count = len(grid.lines)
        footer_notices = [
            replace(notice, rows=tuple(np.searchsorted(grid.lines, lines[list(notice.rows)]).tolist()))
            for notice in footer_notices
        ]
    else:
        empty_notices = _skip_empty_rows(grid, row_count)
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


def _skip_empty_rows(grid: Grid, row_count: int) -> list[Notice]:
    return _skipped(grid.empty_lines[: int(np.searchsorted(grid.empty_lines, _last_line(grid, row_count)))])


def _keep_empty_rows(grid: Grid, row_count: int, lines: Sequence[int]) -> tuple[Grid, list[Notice]]:
    """The first `row_count` rows, with an empty row on each of `lines` that is among them.

    One such line at the very end is a row too, as pandas writes one. Several are a spreadsheet's padding,
    and any above totals or footnotes are spacing.
    """
    last = _last_line(grid, row_count)
    count = int(np.searchsorted(lines, last))
    if row_count == len(grid.lines) and (len(lines) == count + 1 or not row_count):
        count = len(lines)
    blank = np.setdiff1d(grid.empty_lines, lines)
    notices = _skipped([*blank[blank < last].tolist(), *lines[count:]])
    merged = np.concatenate([grid.lines[:row_count], lines[:count]]).astype(np.intp)
    order = np.argsort(merged)
    return grid.spread(np.where(order < row_count, order, -1), merged[order]), notices


def _last_line(grid: Grid, row_count: int) -> int:
    return int(grid.lines[row_count - 1]) if row_count else 0


def _skipped(lines: Sequence[int]) -> list[Notice]:
    if not len(lines):
        return []
    return [Notice("rows_skipped", f"skipped {counted(len(lines), 'empty row')}, from line {lines[0]}")]


def find_locale_hints(rows: Sequence[Row], semicolons: bool) -> Habits:
    """Find what the first rows of a file show about the way it writes numbers and dates."""
    marks: set[Mark] = set()
    orders: set[str] = set()
    for column in zip_longest(*(row.cells for row in rows), fillvalue=""):
        texts = [cell for cell in column if isinstance(cell, str)]
        joined = "".join(texts)
        if ("," in joined and "," not in marks) or ("." in joined and "." not in marks):
            marks |= _marks(texts)
        if texts and _DAY_AND_MONTH.match(texts[0] or texts[-1]):
            moments = filter(None, map(parse_moment, texts))
            orders |= {"mdy" if moment.dmy is None else "dmy" for moment in moments if None in moment[:2]}
    return Habits(frozenset(marks), semicolons, frozenset(orders))


def _marks(texts: list[str]) -> set[Mark]:
    """The marks that a column's cells can only have. A column of other text, such as `1,2,3`, has none."""
    marks: set[Mark] = set()
    strays = 0
    for text in texts:
        if numeral := parse_numeral(text):
            if numeral.mark:
                marks.add(numeral.mark)
        elif not is_gap(text) and not is_placeholder(text):
            strays += 1
    return marks if strays <= (len(texts) > 2) else set()  # One stray may label the totals.
