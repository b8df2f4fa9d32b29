"""Empty rows: left out of a fit, but kept in their places where each row is owed an answer."""

from collections.abc import Sequence

import numpy as np

from betahat.formats.sheets.grid import Grid
from betahat_models.errors import Notice, counted


def skip_empty_rows(grid: Grid, row_count: int) -> list[Notice]:
    return _skipped(grid.empty_lines[: int(np.searchsorted(grid.empty_lines, _last_line(grid, row_count)))])


def keep_empty_rows(grid: Grid, row_count: int, lines: Sequence[int]) -> tuple[Grid, list[Notice]]:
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
