"""Finding where the rows end: above any totals and footnotes."""

import re
from bisect import bisect

from betahat.formats.sheets.grid import Grid
from betahat.formats.sheets.kinds import Kind, holds_values, kind_of
from betahat.formats.sheets.totals import Verdict, judge_totals
from betahat_models.errors import Notice, quote
from betahat_models.tables import cell_text

_MOST_ROWS = 10
_NOTE = re.compile(r"[#*(©]|.*[^\W\d]{2}.*[ :]|.*[ :].*[^\W\d]{2}")


def find_end(grid: Grid) -> tuple[int, list[Notice]]:
    """The number of rows that are data. The first row always is."""
    end = len(grid.lines)
    if grid.width == 1:
        return end, []
    skipped: list[Notice] = []
    verdict = Verdict.DATA
    while end > 1 and len(skipped) < _MOST_ROWS:
        is_note = _is_note(grid, end - 1)
        if not is_note and (verdict := judge_totals(grid, end - 1)) is not Verdict.TOTALS:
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
    stands_apart = any(line - 1 in grid.empty_lines[-_MOST_ROWS * 10 :] for line in _block(grid, row))
    return is_short or (stands_apart and not is_double_spaced) or holds_values(above[column])


def _block(grid: Grid, row: int) -> list[int]:
    """The lines of the run of one-cell rows that ends here."""
    lines = []
    for index in range(row, max(row - _MOST_ROWS, 0), -1):
        if grid.row(index).count("") != grid.width - 1:
            break
        lines.append(int(grid.lines[index]))
    return lines
