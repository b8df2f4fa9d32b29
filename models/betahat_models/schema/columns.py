"""Finding the column that an option names, reading one as the type that it must have, and the ranges of numbers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from hashlib import blake2b
from statistics import mode
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask, column_extremes, take_rows
from betahat_models.core.dataset import Threads, block_slices, each
from betahat_models.core.errors import MAX_LISTED, DataError, Notice, OptionError, counted, listed, quote, suggestion
from betahat_models.options import FitOptions
from betahat_models.tables import Cell, Column, Reading, Table, as_labels, cell_text, column_of, fold
from betahat_models.tables.cells import NO_ROWS, OFFER_GAP, is_gap, is_withheld, missing_notice
from betahat_models.tables.marks import without_unit
from betahat_models.tables.numbers import parse_numeral

LARGEST = 1e100
"""Sums of squares of values up to this stay finite."""

NEEDS_TIME = "every row needs a time; missing=drop leaves out the rows that have gaps"

_FEW_LEVELS = 12
_FLAGS_LIKE_UNITS = frozenset("cdfs")
"""They may as well be degrees, days or seconds."""
_MEASURE = re.compile(r"\s*[-+−]?[\d.,' ]{0,30}\d\s?((?:°|[^\W\d_])[^\d\s]{0,9})\s*")
_UNITS_SAMPLED = 9
_MOST_MISTAKES = 0.02
"""More cells without a column's suffix, as `1st` is among `4th` to `20th`, show that it is no unit."""
_EXPECTED = {"number": "a number", "boolean": "true or false", "date": "a date"}


def position_of(table: Table, name: str, option: str) -> int:
    position = table.find(name)
    if position is None:
        detail = f"{option} names the column {quote(name)}, which is not there{suggestion(name, table.names)}"
        if table.line and not table.named:
            detail += "; the file was read as having no header, and header=true takes its first row for one"
        raise OptionError("unknown_column", detail)
    return position


def column_and_cell(table: Table, item: str, option: str) -> tuple[str | None, str]:
    """Split an option's item such as `race=white`. One that starts with no name, as `:` and `=` do, is all cell."""
    splits = [(item[:index], item[index + 1 :].strip()) for index, sign in enumerate(item) if sign == "="]
    for name, cell in reversed(splits):
        if (position := table.find(name)) is not None:
            return table.names[position], cell
    if splits and any(map(str.isalnum, splits[0][0])):
        position_of(table, splits[0][0], option)
    return None, item.strip()


def column_for(table: Table, given: Any, option: str) -> Column:
    """The column of an option that is either its name or a value for each row."""
    if isinstance(given, str):
        column = table.column(position_of(table, given, option))
        check_present(table, column)
        return column
    check_length(table, len(given), option)
    column = column_of(option, given, table.column(0).notation if table.names else None)
    column.line = table.line
    return column


def target_is_categorical(table: Table, options: FitOptions) -> bool:
    return options.target is not None and table.find(options.target) in map(table.find, options.categorical or ())


def check_length(table: Table, length: int, name: str) -> None:
    if length != table.row_count:
        detail = f"{name} has {counted(length, 'value')} for {counted(table.row_count, 'row')}"
        fault = table.error("", name, [min(length, table.row_count)], "only one of them has this row")
        raise DataError("shape_mismatch", f"{detail}: row {fault.faults[0].row} is in only one", fault.faults)


def check_present(table: Table, column: Column, way_out: str = "") -> None:
    if len(column.absent):
        message = f"the key is absent; send null for a value that is not known{way_out}"
        raise table.error("missing_feature", column.name, column.absent, message)


def read_as(kind: str, table: Table, column: Column, way_out: str = "", takes_gaps: bool = True) -> Reading:
    """Every cell as a number, boolean or date, or an error that names those that are not.

    In a column that `takes_gaps`, the option bad_cells can make gaps of them instead.
    """
    check_present(table, column)
    reading = {"number": column.numbers, "boolean": column.truths, "date": column.dates}[kind]()
    if not len(reading.unread):
        return reading
    notices = list(reading.notices)
    if kind == "boolean":
        numbers = column.numbers().values
        reading = replace(reading, values=np.where((numbers == 0) | (numbers == 1), numbers, reading.values))
        bad = reading.unread[np.isnan(reading.values[reading.unread])]
    else:
        bad = strays(column, reading)
        if len(withheld := np.setdiff1d(reading.unread, bad, assume_unique=True)):
            notices.append(missing_notice(column.name, _examples(column, withheld), withheld))
    if len(bad):
        fault = f"is not {_EXPECTED[kind]}{way_out}"
        if column.style.unit:
            fault = f"is not a number in {column.style.unit}, as in training"
        if not takes_gaps or column.notation.bad_cells == "error":
            raise column.error("invalid_value", bad, f"{fault}; {OFFER_GAP}" if takes_gaps else fault)
        notices.append(bad_cells_notice(column, bad))
    return replace(reading, unread=NO_ROWS, notices=tuple(notices))


def bad_cells_notice(column: Column, rows: Integers) -> Notice:
    return missing_notice(column.name, _examples(column, rows), rows, "; bad_cells=error refuses it")


def _examples(column: Column, rows: Integers) -> Iterable[Any]:
    return dict.fromkeys(map(column.cell, rows[:MAX_LISTED].tolist()))


def check_not_lost(column: Column, labels: Iterable[str], noun: str) -> None:
    """Refuse a named class or level such as `NA` that no row has, if it may have become a gap."""
    lost = [label for label in labels if label.strip() and is_gap(label)]
    if lost and (column.distinct.codes < 0).any():
        detail = (
            f"no row has the {noun} {quote(lost[0])}, and some have a gap; if that is what became of it, keep it "
            f"as text: with text={column.name} for a data set, or keep_default_na=False in pandas"
        )
        raise OptionError("invalid_option", detail)


def strays(column: Column, reading: Reading) -> Integers:
    """Find the unread rows, less those such as `:` and `x` that say that there is no figure."""
    if not len(reading.unread):
        return reading.unread
    cells = column.distinct.cells
    codes = column.distinct.codes[reading.unread]
    withheld = [code for code in np.unique(codes).tolist() if is_withheld(cells[code])]
    return np.asarray(reading.unread[~np.isin(codes, withheld)])


def is_mostly(column: Column, reading: Reading) -> bool:
    """Whether at least half of the cells that say anything were read."""
    read = int(np.count_nonzero(~np.isnan(reading.values)))
    return read > 0 and (read >= len(reading.unread) or read >= len(strays(column, reading)))


def has_strays(column: Column, reading: Reading) -> bool:
    """Whether the unread cells look like mistakes or gaps, rather than like levels such as the `3+` of 0, 1, 2, 3+."""
    cells = column.distinct.cells
    has_few = len(cells) <= _FEW_LEVELS
    read = int(np.isfinite(reading.values).sum())
    # Beside a few repeated numbers, as in a football result or a tumour's grade, an `x` may be a level like any other.
    are_codes = len(cells) <= 3 or (has_few and read >= 2 * len(np.unique(reading.values)))
    rows = reading.unread if are_codes else strays(column, reading)
    if not len(rows):
        return True
    codes, repeats = np.unique(column.distinct.codes[rows], return_counts=True)
    if has_few and repeats.max() >= 3:
        return False
    if column.notation.bad_cells == "gap":
        return True
    # Among a few repeated numbers a whole word is a level, as `rotary` is among 4, 6 and 8 cylinders.
    are_words = all(len(str(cells[code])) > 3 and str(cells[code]).isalpha() for code in codes)
    if are_words and has_few and len(cells) - len(codes) > 2 and read >= 5 * len(cells):
        return False
    return len(repeats) <= 3 or len(rows) <= 0.1 * read


def has_suffixes(column: Column, reading: Reading) -> bool:
    """Whether the numbers' suffixes are likelier no flags: units, as in `5 d` and `3 s`, or part of a level, `2 b`."""
    if not reading.flags:
        return False
    are_all_flagged = "" not in reading.flags
    if are_all_flagged and len(reading.flags & _FLAGS_LIKE_UNITS) > 1:
        return True
    distinct = column.distinct
    if len(distinct.cells) > _FEW_LEVELS or np.any(reading.values % 1 > 0):
        return False
    flagged = [bool((numeral := parse_numeral(str(cell))) and numeral.flag) for cell in distinct.cells]
    return are_all_flagged or bool(np.median(distinct.counts[flagged]) >= 3)


def shared_unit(column: Column, is_numeric: bool) -> str:
    """Find the unit, such as `kg`, after a column's numbers. A few that recur are levels, unless `is_numeric`."""
    cells = list(map(str, column.glance()[:_UNITS_SAMPLED]))
    units = [parts[1] for cell in cells if (parts := _MEASURE.fullmatch(cell)) and not parse_numeral(cell)]
    if 2 * len(units) <= len(cells):
        return ""
    unit = mode(units)
    if is_numeric:
        return unit
    row_count = len(column.distinct.codes)
    if len(column.distinct.cells) <= min(_FEW_LEVELS, max(row_count / 2, 3)):
        return ""
    bare = without_unit(column, unit)
    return unit if len(strays(bare, bare.numbers())) <= max(_MOST_MISTAKES * row_count, 1) else ""


def finite_numbers(table: Table, column: Column, way_out: str = "", notices: list[Notice] | None = None) -> Floats:
    """Numbers of a size that can be worked with, and NaN in gaps.

    A bad cell can be a gap only where there are `notices` to say so in.
    """
    reading = read_as("number", table, column, way_out, takes_gaps=notices is not None)
    check_size(table, column.name, reading.values)
    if notices is not None:
        notices += (notice for notice in reading.notices if notice.code != "number_as_text")
    elif reading.flags:
        rows = next(notice.rows for notice in reading.notices if notice.code == "flags_ignored")
        raise column.error("invalid_value", rows, f"is not a number{way_out}")
    return reading.values


def check_size(table: Table, name: str, values: Floats) -> None:
    if len(huge := np.flatnonzero(np.abs(values) > LARGEST)):
        raise table.error("invalid_value", name, huge, lambda row: f"{values[row]} is too large")


def level_names(cells: Sequence[Cell]) -> list[str]:
    """Cells as the names of levels. Where all are plain numbers, `1.0` and `1` are one level."""
    return [cell_text(cell).strip() for cell in as_labels(cells)]


def merge_spellings(counts: Iterable[tuple[Any, int]], key: Callable[[Any], str]) -> tuple[dict[Any, int], str]:
    """Add up the counts of spellings that share a key, under the commonest. Also quote the first that were merged."""
    spellings: dict[str, dict[Any, int]] = defaultdict(lambda: defaultdict(int))
    for spelling, count in counts:
        spellings[key(spelling)][spelling] += count
    totals = {min(ways, key=lambda way: (-ways[way], way)): sum(ways.values()) for ways in spellings.values()}
    return totals, listed(next((sorted(ways) for ways in spellings.values() if len(ways) > 1), []))


def cell_keys(column: Column, is_whole: bool) -> Integers:
    """Give 64 bits for each distinct cell, and last for a gap, which are the same for the cells of one group.

    One part of a column cannot tell that all its text is numbers, so only in the whole are `1.0` and `1` one group.
    """
    cells = as_labels(column.distinct.cells) if is_whole and not column.typed else column.distinct.cells
    hashes = [blake2b(fold(cell_text(cell)).encode(errors="replace"), digest_size=8).digest() for cell in cells]
    return np.frombuffer(b"".join([*hashes, bytes(8)]), "<u8")


def group_keys(table: Table, given: Any, option: str, is_whole: bool) -> Integers:
    """Give the key of each row's group."""
    column = column_for(table, given, option)
    return cell_keys(column, is_whole)[column.distinct.codes]


def time_kind(column: Column) -> str:
    """Say whether the column that `time` names holds dates or numbers."""
    return "date" if len(column.dates().unread) < len(column.numbers().unread) else "number"


def read_times(table: Table, given: Any, kind: str | None, used: Mask | None) -> Floats:
    """Read the column of `time`, as this `kind` or else as its own. A gap in a `used` row is an error."""
    column = column_for(table, given, "time")
    way_out = "; time must hold numbers or dates"
    times = read_as(kind or time_kind(column), table, column, way_out, takes_gaps=False).values
    if used is not None and len(gaps := np.flatnonzero(~np.isfinite(times) & used)):
        raise table.error("missing_value", column.name, gaps, NEEDS_TIME)
    return times


def column_ranges(values: Floats, used: Mask | None, threads: Threads = 1) -> Floats:
    """Measure the `used` rows, or all: each column's least value, its greatest, and 1 if it has gaps (3, columns)."""

    def block_ranges(rows: slice) -> Floats:
        block = values[rows] if used is None else take_rows(values[rows], used[rows])
        ranges = np.zeros((3, block.shape[1]))
        if not block.size:
            ranges[:2] = np.nan
            return ranges
        ranges[:2] = column_extremes(block)
        ranges[2] = gaps = np.isnan(ranges[0])
        if gaps.any():
            ranges[:2, gaps] = np.fmin.reduce(block[:, gaps]), np.fmax.reduce(block[:, gaps])
        return ranges

    blocks = block_slices(*values.shape) if values.shape[1] > 1 else [slice(None)]
    return reduce(join_ranges, each(block_ranges, blocks, threads))


def join_ranges(left: Floats, right: Floats) -> Floats:
    return np.vstack([np.fmin(left[0], right[0]), np.fmax(left[1:], right[1:])])


def extents_of(ranges: Floats) -> list[tuple[float, ...]]:
    """List each column's range, as a tuple for the cycle collector to pass over. One with no values is 0 to 0."""
    finite = np.minimum(np.maximum(ranges, -1e300), 1e300)
    finite[np.isnan(finite)] = 0
    return list(zip(*finite.tolist(), strict=True))
