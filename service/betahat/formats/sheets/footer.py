"""Finding where the rows end: above any totals and footnotes."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

import numpy as np

from betahat.formats.sheets.grid import Grid, Kind, holds_values, kind_of
from betahat_models.core.errors import DataError, Notice, quote
from betahat_models.tables import Column, cell_text, fold
from betahat_models.tables.numbers import parse_numeral

_MOST_ROWS = 10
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


def find_end(grid: Grid) -> tuple[int, list[Notice]]:
    """The number of rows that are data. The first row always is."""
    end = len(grid.lines)
    if grid.width == 1:
        return end, []
    skipped: list[Notice] = []
    verdict = Verdict.DATA
    while end > 1 and len(skipped) < _MOST_ROWS:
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
    near = [found.is_near for found in islice(_sums(grid, row, 2, is_mean), _MOST_COLUMNS_SUMMED)]
    # Further along a row, `Average` may be a rating, so one number that fits is not enough.
    return Verdict.TOTALS if any(near) and (leads or 2 * sum(near) > len(near)) else Verdict.DOUBTFUL


def _judge_unlabelled(grid: Grid, row: int) -> Verdict:
    """With no label it takes nothing but sums, and more signs than chance would give."""
    cells = grid.row(row)
    if row < 3 or Kind.WORD in map(kind_of, cells):
        return Verdict.DATA
    sums = []
    for found in islice(_sums(grid, row, 3, is_mean=False), _MOST_COLUMNS_SUMMED):
        if not found.is_near:
            return Verdict.DATA
        if not found.is_zero:  # The centre of a designed experiment is the sum of its other points.
            sums.append(found)
    if not sums:
        return Verdict.DATA
    new_gaps = [cell == "" and "" not in above for cell, above in zip(cells, grid.top(row), strict=True)]
    if cells[0] == "" and (len(sums) > 1 or new_gaps[0]):
        return Verdict.TOTALS
    if any(kind_of(cell) is Kind.VALUE and not parse_numeral(cell_text(cell)) for cell in cells):
        return Verdict.DATA  # It has a date or a truth value of its own.
    signs = min(len(sums), 2) + any(new_gaps) + (row >= _MANY_ROWS)
    if signs > 2 and all(found.is_exact for found in sums):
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
