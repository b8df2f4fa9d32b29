"""From a grid and its header to a table: its columns' names, its empty rows, and the totals and notes below it."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np

from betahat.formats.options import ReadOptions
from betahat.formats.sheets.grid import MOST_RAGGED, Grid, Kind, holds_values, kind_of
from betahat.formats.sheets.header import Header, Row
from betahat_models.core.errors import DataError, Notice, counted, quote
from betahat_models.tables import Column, Table, cell_text, fold
from betahat_models.tables.cells import Habits, Mark, cell_error, is_gap, is_placeholder
from betahat_models.tables.dates import parse_moment
from betahat_models.tables.numbers import parse_numeral
from betahat_models.tables.table import default_names, unique_names

_INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)?|\.\.\.1")
"""What pandas and R write above their row labels, or call them after a round trip."""
_DAY_AND_MONTH = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{4}")
_MOST_FOOTER_ROWS = 10
_NOTE = re.compile(r"[#*(©]|.*[^\W\d]{2}.*[ :]|.*[ :].*[^\W\d]{2}")
_MOST_COLUMNS_SUMMED = 8
_MANY_ROWS = 10
"""Below fewer rows than this, a sum may well be chance."""
_LABEL = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|totaux|sum|summe|summa|suma|somme|gesamt(summe|ergebnis)?"
    r"|insgesamt|итого|всего|合計|合计|总计|합계|(?P<mean>average|avg|mean|mittelwert|moyenne))"
    r"( (general|général|result))?( ?\(.*\))? ?:?"
)
_DECIMALS = re.compile(r"[.,](\d{1,20})$")


def to_table(
    grid: Grid,
    header: Header,
    head: Sequence[Row],
    options: ReadOptions,
    empty_rows: Sequence[int] = (),
    semicolons: bool = False,
) -> Table:
    """Lay a grid out as a table. `head` is its first rows, and `empty_rows` the lines of empty ones to keep."""
    row_count, footer_notices = find_end(grid)
    check_widths(grid, row_count, header.names is not None, len(grid.ragged) <= MOST_RAGGED)
    name_notices: list[Notice] = []
    if header.names is None:
        names, positions = default_names(grid.width), list(range(grid.width))
    else:
        names, positions = _name_columns(grid, header.names, row_count, options, name_notices)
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
            f"{grid.width:,}; {advice}, or set the option delimiter, quoting or header"
        )

    if counts:
        raise cell_error("shape_mismatch", None, list(counts), message, grid.lines.item, are_all)


def _name_columns(
    grid: Grid, written: Sequence[str], row_count: int, options: ReadOptions, notices: list[Notice]
) -> tuple[tuple[str, ...], list[int]]:
    """The names and positions of the columns, without empty ones and row labels."""
    names: list[str] = []
    positions: list[int] = []
    for position, name in enumerate(written):
        may_be_index = not names and any(written[position + 1 : position + 3]) and _INDEX_NAME.fullmatch(name)
        if may_be_index and options.keeps_row_labels:
            name = made_name(position)
        elif may_be_index or not name:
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


def find_end(grid: Grid) -> tuple[int, list[Notice]]:
    """Count the rows that are data, above any totals and notes. The first row always is."""
    end = len(grid.lines)
    if grid.width == 1:
        return end, []
    skipped: list[Notice] = []
    verdict = Verdict.DATA
    while end > 1 and len(skipped) < _MOST_FOOTER_ROWS:
        is_note = _is_note(grid, end - 1)
        if not is_note and (verdict := _judge_totals(grid, end - 1)) is not Verdict.TOTALS:
            break
        end -= 1
        what = "a note" if is_note else "totals"
        message = f"line {grid.lines[end]} ({quote(_label(grid, end)[1])}) was skipped as {what}"
        skipped.insert(0, Notice("rows_skipped", message))
    if verdict is Verdict.DOUBTFUL:
        message = f"line {grid.lines[end - 1]} was kept as data; if it holds totals, remove it"
        skipped.insert(0, Notice("possible_totals", message, rows=(end - 1,)))
    return end, skipped


def _label(grid: Grid, row: int) -> tuple[int, str]:
    """The first cell of a row that is not empty, and its column."""
    return next(((index, cell_text(cell)) for index, cell in enumerate(grid.row(row)) if cell != ""), (0, ""))


def _is_note(grid: Grid, row: int) -> bool:
    cells = grid.row(row)
    column, text = _label(grid, row)
    if cells.count("") != len(cells) - 1 or kind_of(text) is not Kind.WORD or not _NOTE.match(text[:200]):
        return False
    above = grid.top(row)
    if any(cell != "" for cells in above[:column] for cell in cells):
        return False
    is_short = any(ragged.row == row for ragged in grid.ragged)
    is_double_spaced = 2 * bisect(grid.empty_lines, grid.lines[row]) > row + 2
    stands_apart = any(line - 1 in grid.empty_lines[-_MOST_FOOTER_ROWS * 10 :] for line in _block(grid, row))
    return is_short or (stands_apart and not is_double_spaced) or holds_values(above[column])


def _block(grid: Grid, row: int) -> list[int]:
    """The lines of the run of one-cell rows that ends here."""
    lines = []
    for index in range(row, max(row - _MOST_FOOTER_ROWS, 0), -1):
        if grid.row(index).count("") != grid.width - 1:
            break
        lines.append(int(grid.lines[index]))
    return lines


class Verdict(Enum):
    DATA = auto()
    DOUBTFUL = auto()
    TOTALS = auto()


class _Sum(NamedTuple):
    """How a number compares with the sum, or the mean, of the column above it."""

    is_near: bool
    is_exact: bool
    is_zero: bool


def _judge_totals(grid: Grid, row: int) -> Verdict:
    cells = grid.row(row)
    for column, cell in enumerate(cells):
        if isinstance(cell, str) and (label := _LABEL.fullmatch(fold(cell[:100]))):
            is_level = any(cell in stretch.distinct.cells for stretch in grid.stretches(column, row))
            return Verdict.DATA if is_level else _judge_labelled(grid, row, column, bool(label["mean"]))
    return _judge_unlabelled(grid, row)


def _judge_labelled(grid: Grid, row: int, column: int, is_mean: bool) -> Verdict:
    leads = all(cell == "" for cell in grid.row(row)[:column])
    if leads and holds_values(grid.top(row)[column]):
        return Verdict.TOTALS
    near = [claim.is_near for claim in islice(_sums(grid, row, 2, is_mean), _MOST_COLUMNS_SUMMED)]
    # Further along a row, `Average` may be a rating, so one number that fits is not enough.
    return Verdict.TOTALS if any(near) and (leads or 2 * sum(near) > len(near)) else Verdict.DOUBTFUL


def _judge_unlabelled(grid: Grid, row: int) -> Verdict:
    """Judge a row with no label. It takes nothing but sums, and more signs than chance would give."""
    cells = grid.row(row)
    if row < 3 or Kind.WORD in map(kind_of, cells):
        return Verdict.DATA
    sums = []
    for claim in islice(_sums(grid, row, 3, is_mean=False), _MOST_COLUMNS_SUMMED):
        if not claim.is_near:
            return Verdict.DATA
        if not claim.is_zero:  # The centre of a designed experiment is the sum of its other points.
            sums.append(claim)
    if not sums:
        return Verdict.DATA
    new_gaps = [cell == "" and "" not in above for cell, above in zip(cells, grid.top(row), strict=True)]
    if cells[0] == "" and (len(sums) > 1 or new_gaps[0]):
        return Verdict.TOTALS
    if any(kind_of(cell) is Kind.VALUE and not parse_numeral(cell_text(cell)) for cell in cells):
        return Verdict.DATA  # It has a date or a truth value of its own.
    signs = min(len(sums), 2) + any(new_gaps) + (row >= _MANY_ROWS)
    if signs > 2 and all(claim.is_exact for claim in sums):
        return Verdict.TOTALS
    return Verdict.DOUBTFUL if signs > 1 else Verdict.DATA


def _sums(grid: Grid, row: int, fewest_terms: int, is_mean: bool) -> Iterator[_Sum]:
    for index, text in enumerate(map(cell_text, grid.row(row))):
        if (numeral := parse_numeral(text)) is None:
            continue
        try:
            total, count, terms = _sum_of(grid.stretches(index, row))
        except DataError:
            continue
        if terms < fewest_terms:
            continue
        total /= count if is_mean else 1
        claims = [claim for claim in (numeral.point, numeral.comma) if claim is not None]
        error = min((abs(claim - total) for claim in claims), default=np.inf)
        # The cells that a spreadsheet shows are rounded, and so no longer add up exactly.
        rounding = 0.5 * 10.0 ** -len(decimals[1]) if (decimals := _DECIMALS.search(text)) else 0.0
        is_near = bool(np.isfinite(total)) and error <= max(1e-3 * abs(total), rounding)
        yield _Sum(is_near, error <= max(1e-9 * abs(total), rounding), not any(claims))


def _sum_of(stretches: Iterable[Column]) -> tuple[float, int, int]:
    """The sum of a column's numbers, how many there are, and how many of them are not 0."""
    total, count, terms = 0.0, 0, 0
    for stretch in stretches:
        values = stretch.numbers().values
        values = values[np.isfinite(values)]
        with np.errstate(over="ignore", invalid="ignore"):
            total += float(values.sum())
        count += len(values)
        terms += int(np.count_nonzero(values))
    return total, count, terms
