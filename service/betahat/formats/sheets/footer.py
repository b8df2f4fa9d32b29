"""Finding where the rows end: above any totals and footnotes."""

import re
from bisect import bisect

import numpy as np

from betahat.formats.sheets.grid import Grid
from betahat.formats.sheets.kinds import Kind, kind_of
from betahat_models.errors import DataError, Notice, quote
from betahat_models.tables import Cell, cell_text, fold
from betahat_models.tables.numerals import parse_numeral

_MOST_ROWS = 10
_ROWS_COMPARED = 20
_MOST_COLUMNS_SUMMED = 8
_TOTAL = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|totaux|sum|summe|summa|suma|somme|gesamt(summe|ergebnis)?"
    r"|insgesamt|итого|всего|合計|合计|总计|합계|average|mean|mittelwert|moyenne)"
    r"( (general|général|result))?( ?\(.*\))? ?:?"
)
_NOTE = re.compile(r"[#*(©]|.*[^\W\d]{2}.*[ :]|.*[ :].*[^\W\d]{2}")


def find_end(grid: Grid) -> tuple[int, list[Notice]]:
    """The number of rows that are data. The first row always is."""
    end = len(grid.lines)
    if grid.width == 1:
        return end, []
    skipped: list[Notice] = []
    while end > 1 and len(skipped) < _MOST_ROWS:
        what = "a note" if _is_note(grid, end - 1) else "totals" if _is_totals(grid, end - 1) else None
        if what is None:
            break
        end -= 1
        message = f"line {grid.lines[end]} ({quote(_label(grid, end)[1])}) was skipped as {what}"
        skipped.insert(0, Notice("rows_skipped", message))
    if end > 1 and _has_totals_label(grid, end - 1):
        message = f"line {grid.lines[end - 1]} was kept as data; if it holds totals, remove it"
        skipped.insert(0, Notice("possible_totals", message, rows=(end - 1,)))
    return end, skipped


def _label(grid: Grid, row: int) -> tuple[int, str]:
    """The first cell of a row that is not empty, and its column."""
    return next(((index, cell_text(cell)) for index, cell in enumerate(grid.row(row)) if cell != ""), (0, ""))


def _above(grid: Grid, row: int) -> list[tuple[Cell, ...]]:
    """Column by column, some cells from the top of the table."""
    return list(zip(*map(grid.row, range(min(row, _ROWS_COMPARED))), strict=True))


def _holds_values(cells: tuple[Cell, ...]) -> bool:
    kinds = list(map(kind_of, cells))
    return kinds.count(Kind.VALUE) > kinds.count(Kind.WORD)


def _is_note(grid: Grid, row: int) -> bool:
    cells = grid.row(row)
    column, text = _label(grid, row)
    if cells.count("") != len(cells) - 1 or kind_of(text) is not Kind.WORD or not _NOTE.match(text[:200]):
        return False
    above = _above(grid, row)
    if any(cell != "" for cells in above[:column] for cell in cells):
        return False
    is_short = any(ragged.row == row for ragged in grid.ragged)
    is_double_spaced = 2 * bisect(grid.empty_lines, grid.lines[row]) > row + 2
    stands_apart = any(line - 1 in grid.empty_lines[-_MOST_ROWS * 10 :] for line in _block(grid, row))
    return is_short or (stands_apart and not is_double_spaced) or _holds_values(above[column])


def _block(grid: Grid, row: int) -> list[int]:
    """The lines of the run of one-cell rows that ends here."""
    lines = []
    for index in range(row, max(row - _MOST_ROWS, 0), -1):
        if grid.row(index).count("") != grid.width - 1:
            break
        lines.append(int(grid.lines[index]))
    return lines


def _has_totals_label(grid: Grid, row: int) -> bool:
    column, text = _label(grid, row)
    if not _TOTAL.fullmatch(fold(text[:100])):
        return False
    return text not in grid.column(column, "", row).distinct.cells  # or it is a level like any other


def _is_totals(grid: Grid, row: int) -> bool:
    cells = grid.row(row)
    if _has_totals_label(grid, row):
        above = _above(grid, row)
        return _holds_values(above[_label(grid, row)[0]]) or (row > 1 and any(_sums(grid, row, 2)))
    # With no label, it takes an empty first cell and nothing but sums.
    if cells[0] != "" or Kind.WORD in map(kind_of, cells):
        return False
    sums = _sums(grid, row, 3)
    return bool(sums) and all(sums) and (len(sums) > 1 or "" not in _above(grid, row)[0])


def _sums(grid: Grid, row: int, fewest_terms: int) -> list[bool]:
    """For some numbers of a row, whether each is the sum of its column, or the mean in a row so labelled."""
    answers: list[bool] = []
    is_mean = fold(_label(grid, row)[1]).startswith(("average", "m"))
    for index, cell in enumerate(grid.row(row)):
        if len(answers) == _MOST_COLUMNS_SUMMED:
            break
        if (numeral := parse_numeral(cell_text(cell))) is None:
            continue
        try:
            values = grid.column(index, "", row).numbers().values
        except DataError:
            continue
        values = values[np.isfinite(values)]
        if np.count_nonzero(values) >= fewest_terms:
            with np.errstate(over="ignore", invalid="ignore"):
                total = float(values.mean() if is_mean else values.sum())
            claims = (claim for claim in (numeral.point, numeral.comma) if claim is not None)
            # The cells that a spreadsheet shows are rounded, and so no longer add up exactly.
            answers.append(any(abs(claim - total) <= 1e-3 * abs(total) for claim in claims))
    return answers
