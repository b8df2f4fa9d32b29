"""Columns of cells: over lists, arrays, Series and dictionaries."""

import copy
import datetime
import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from types import NoneType
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from betahat_models.core.arrays import Integers
from betahat_models.core.errors import DataError, quote
from betahat_models.core.lazy import lazy
from betahat_models.tables.cells import (
    NEAR_A_THOUSAND,
    NO_HABITS,
    NO_NOTATION,
    NO_ROWS,
    NO_STYLE,
    Cell,
    Distinct,
    Habits,
    Line,
    Notation,
    Reading,
    Style,
    as_letter,
    as_truth,
    cell_error,
    is_code,
    is_gap,
    is_withheld,
    read_truths,
)
from betahat_models.tables.dates import MAY_BE_DATE, SECONDS_A_DAY, parse_moment, read_dates
from betahat_models.tables.numbers import MAY_BE_NUMBER, parse_numeral, read_numbers

C = TypeVar("C", bound="Column")

_GLANCE = 32
_MOST_JUDGED = 20_000
"""Past this many distinct cells, a source's own way to pass over text is the quicker."""


def read_once(read: Callable[[C], Reading]) -> Callable[[C], Reading]:
    """Keep a reading, which a fit asks for three times, for as long as what guides it stays the same."""

    @functools.wraps(read)
    def recall(column: C) -> Reading:
        kept: dict[Any, Reading] = column.__dict__.setdefault("_readings", {})
        key = (read, column.notation, column.habits)
        # What was read ahead as plain numbers is the same in any style that has no decimal comma.
        ahead = kept.get((*key, NO_STYLE))
        if ahead and ahead.style == NO_STYLE and not len(ahead.unread) and column.style.decimal != ",":
            return ahead
        if (*key, column.style) not in kept:
            kept[*key, column.style] = read(column)
        return kept[*key, column.style]

    return recall


class Column(ABC):
    """Cells of any type. A subclass finds its distinct cells, and may give faster ways to read itself."""

    name: str
    typed: bool = True
    """Whether the source tells the number 1 from the text "1", as JSON does and CSV does not."""
    absent: Integers = NO_ROWS
    """Records that lack this key altogether."""
    order: Sequence[Cell] = ()
    """The levels of a categorical, in the order that its source gives them."""
    notation: Notation = NO_NOTATION
    habits: Habits = NO_HABITS
    style: Style = NO_STYLE
    """How a model's training rows wrote this column."""
    _own_style: Style = NO_STYLE
    line: Line = None

    @abstractmethod
    def _find_distinct(self) -> Distinct: ...

    @abstractmethod
    def verbatim(self) -> list[Cell | None]:
        """Every cell as it was sent, even one that spells a gap: for ids."""

    @lazy
    def distinct(self) -> Distinct:
        return self._find_distinct()

    @property
    def expects_points(self) -> bool:
        """Whether `1.234` needs no second thought here."""
        if self.notation.decimal:
            return self.notation.decimal == "."
        return not self.habits.suggest_commas and self.style.decimal != ","

    def style_of(self, reading: Reading) -> Style:
        """Say how the column is written: as its cells show, or else as its file does."""
        marks, orders = self.habits.marks, self.habits.date_orders
        decimal = reading.style.decimal or self.notation.decimal or (min(marks) if len(marks) == 1 else None)
        order = reading.style.date_format or self.notation.date_format or (min(orders) if len(orders) == 1 else None)
        is_large = decimal == "," and bool((np.abs(reading.values) >= NEAR_A_THOUSAND).any())
        self._own_style = Style(decimal, order, reading.style.unit, is_large)
        return self._own_style

    def in_style(self, style: Style, habits: Habits | None = None) -> "Column":
        """The same cells, to be read as a model's training rows were. Other models may be reading this column too."""
        if style in (NO_STYLE, self._own_style) and habits is None:
            return self
        styled = copy.copy(self)
        styled.style = style
        styled.habits = habits or self.habits
        return styled

    def take(self, rows: Integers) -> "Column":
        """Some of the rows, to be read as they are among the rest."""
        taken = self._of_rows(rows)
        taken.typed, taken.notation, taken.habits = self.typed, self.notation, self.habits
        taken.absent = np.flatnonzero(np.isin(rows, self.absent))
        return taken

    def _of_rows(self, rows: Integers) -> "Column":
        return EncodedColumn(self.name, self.verbatim(), rows)

    def glance(self) -> Sequence[Any]:
        """A few of the cells, where those can be had without finding all the distinct ones."""
        return self.distinct.cells[:_GLANCE]

    def holds_only_words(self) -> bool:
        """Whether no cell could be anything but a level. It costs the distinct cells, and not the rows."""
        if self.notation.date_pattern or not all(map(_is_word, glance := self.glance())) or not glance:
            return False
        cells = self.distinct.cells
        could_be_more = (as_truth(cell) is not None or as_letter(cell) or is_withheld(cell) for cell in cells)
        return len(cells) <= _MOST_JUDGED and all(map(_is_word, cells)) and not all(could_be_more)

    def forget_readings(self) -> None:
        """Drop the cached readings, which take several times the memory of a column that turns out to be text."""
        self.__dict__.pop("_readings", None)

    def cell(self, row: int) -> Cell | None:
        code = int(self.distinct.codes[row])
        return None if code < 0 else self.distinct.cells[code]

    def error(self, code: str, rows: Any, remark: str, name: str | None = None) -> DataError:
        """The error that quotes each row's cell before a remark. `name` is a model's own spelling of the column."""
        return cell_error(code, name or self.name, rows, lambda row: f"{quote(self.cell(row))} {remark}", self.line)

    def looks_like_codes(self) -> bool:
        """Whether these are no quantities: some cell is like `007`, or the source calls them categories."""
        return any(map(is_code, self.distinct.cells))

    def looks_like_truths(self) -> bool:
        """Whether a column of unknown type is boolean. Letters count only as a pair: T with F, or Y with N."""
        if len(self.truths().unread):
            return False
        return set(map(as_letter, self.distinct.cells)) - {""} in (set(), {"t", "f"}, {"y", "n"})

    @read_once
    def numbers(self) -> Reading:
        """Read the cells as numbers. Infinite ones are left for the caller to refuse."""
        return read_numbers(self, self.distinct).reading

    def truths(self) -> Reading:
        """1 for true, yes, T, Y or 1, and 0 for false, no, F, N or 0."""
        return read_truths(self.distinct)

    @read_once
    def dates(self) -> Reading:
        """Days since 1970-01-01, with a time of day as their fraction."""
        return read_dates(self, self.distinct)


def _is_word(cell: Any) -> bool:
    if not isinstance(cell, str):
        return False
    return not (MAY_BE_NUMBER.match(cell) and parse_numeral(cell)) and not (
        MAY_BE_DATE.match(cell) and parse_moment(cell)
    )


NUMBER_TYPES = frozenset({int, float, NoneType, np.float64, np.float32, np.int64, np.int32})
"""The cells that NumPy turns into floats as we would."""
_WORTH_COUNTING = 256
_PLAIN_TYPES = frozenset({str, float, bool, NoneType})


def column_of(name: str, values: Any, notation: Notation | None = None) -> Column:
    """A column from a list, a one-dimensional array or a pandas Series."""
    column = ListColumn(name, values) if isinstance(values, (list, tuple)) else _array_column(name, values)
    column.notation = notation or NO_NOTATION
    return column


def _array_column(name: str, values: Any) -> Column:
    if not hasattr(values, "__array__"):
        if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
            raise DataError("shape_mismatch", f"{quote(name)} must be a list with one value for each row")
        return ListColumn(name, list(values))
    if hasattr(values, "iloc") and values.ndim == 1 and not isinstance(values.dtype, np.dtype):
        if hasattr(values, "cat"):
            return _Categories(name, values.array)
        # NumPy would turn pandas' nullable integers into floats, and round the large ones.
        return ListColumn(name, values.astype(object).to_numpy(dtype=object, na_value=None).tolist())
    if hasattr(values, "categories") and hasattr(values, "codes"):  # a pandas Categorical that is in no Series
        return _Categories(name, values)
    if hasattr(getattr(values, "type", None), "index_type"):  # one of Arrow's dictionaries
        column = ListColumn(name, values.to_pylist())
        chunks = getattr(values, "chunks", [values])
        column.order = _levels(level for chunk in chunks for level in chunk.dictionary.to_pylist())
        return column
    array = values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        detail = f"{quote(name)} must have one value for each row, but its shape is {array.shape}"
        raise DataError("shape_mismatch", detail)
    kind = array.dtype.kind
    if isinstance(array, np.ma.MaskedArray) or kind not in "fiubMm":
        return ListColumn(name, array.tolist())
    if kind == "m":
        array = _in_days(array)
    elif array.dtype.itemsize > 8:  # No number of Python's own can hold these.
        array = as_floats(array)
    return {"M": DateColumn, "b": _Truths}.get(kind, NumberColumn)(name, array)


def as_floats(array: NDArray[Any]) -> NDArray[Any]:
    """The array itself if it is of float64. A number too large for that becomes infinite."""
    if array.dtype == np.float64:
        return array
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(np.float64)


def _in_days(times: NDArray[Any]) -> NDArray[Any]:
    unit, count = np.datetime_data(times.dtype)
    per_day = {"h": 24, "m": 1440, "s": 86_400, "ms": 864e5, "us": 864e8, "ns": 864e11}.get(unit)
    if per_day is None:
        times, per_day, count = times.astype(f"{times.dtype.kind}8[D]", casting="unsafe"), 1, 1
    return np.where(np.isnat(times), np.nan, times.astype(np.int64) / (per_day / count))


class _ArrayColumn(Column):
    def __init__(self, name: str, values: NDArray[Any]) -> None:
        self.name = name
        self._values = values

    def glance(self) -> Sequence[Any]:
        return ()

    def looks_like_codes(self) -> bool:
        return False


class NumberColumn(_ArrayColumn):
    """An array of real numbers, in which NaN is a gap."""

    def _find_distinct(self) -> Distinct:
        if (counted := _count_whole_numbers(self._values)) is not None:
            return counted
        cells, codes = np.unique(self._values, return_inverse=True)
        if len(cells) and cells[-1] != cells[-1]:
            cells, codes = cells[:-1], np.where(codes == len(cells) - 1, -1, codes)
        return Distinct(cells.tolist(), codes)

    def cell(self, row: int) -> Cell | None:
        cell: Cell = self._values[row].item()
        return cell if cell == cell else None

    def verbatim(self) -> list[Cell | None]:
        return [cell if cell == cell else None for cell in self._values.tolist()]

    def numbers(self) -> Reading:
        return Reading(as_floats(self._values))


def _count_whole_numbers(values: NDArray[Any]) -> Distinct | None:
    """Count whole numbers that lie close together, as most labels do. That is ten times as fast as sorting them."""
    if len(values) < _WORTH_COUNTING:
        return None
    low, high = values.min().item(), values.max().item()
    if not (-(2**31) < low <= high < 2**31 and high - low < len(values)):  # NaN fails this too.
        return None
    whole = values.astype(np.intp)
    if values.dtype.kind == "f" and not (whole == values).all():
        return None
    whole -= int(low)
    present = np.bincount(whole) > 0
    cells = (np.flatnonzero(present) + int(low)).astype(values.dtype)
    return Distinct(cells.tolist(), whole if present.all() else (np.cumsum(present) - 1)[whole])


class _Truths(NumberColumn):
    def numbers(self) -> Reading:
        return Reading(np.full(len(self._values), np.nan), np.arange(len(self._values)))

    def truths(self) -> Reading:
        return Reading(self._values.astype(np.float64))


class DateColumn(_ArrayColumn):
    """An array of datetime64, whose cells are ISO 8601 text."""

    def _find_distinct(self) -> Distinct:
        known = ~np.isnat(self._values)
        codes = np.full(len(known), -1)
        moments, codes[known] = np.unique(self._values[known], return_inverse=True)
        return Distinct(np.datetime_as_string(moments, unit="auto").tolist(), codes)

    def verbatim(self) -> list[Cell | None]:
        cells = [*self.distinct.cells, None]
        return [cells[code] for code in self.distinct.codes.tolist()]

    def numbers(self) -> Reading:
        return Reading(np.full(len(self._values), np.nan), np.flatnonzero(~np.isnat(self._values)))

    def truths(self) -> Reading:
        return self.numbers()

    def dates(self) -> Reading:
        return Reading(_in_days(self._values))


class ListColumn(Column):
    """Python objects of any type, as JSON or a spreadsheet gives them."""

    def __init__(self, name: str, cells: Sequence[Any]) -> None:
        self.name = name
        self._raw = cells
        self._types = set(map(type, cells))

    def _of_rows(self, rows: Integers) -> Column:
        return type(self)(self.name, [self._raw[row] for row in rows.tolist()])

    @lazy
    def _cells(self) -> Sequence[Any]:
        """Every cell as a bool, an int that a float can hold, a float, a str or None."""
        if self._types <= _PLAIN_TYPES:
            return self._raw
        if self._types <= {int, float, NoneType} and self._floats is not None:
            return self._raw
        cells = [_plain(cell) for cell in self._raw]
        if rows := [row for row, cell in enumerate(cells) if isinstance(cell, _Refusal)]:
            raise cell_error("invalid_value", self.name, rows, lambda row: str(cells[row]), self.line)
        return cells

    @lazy
    def _floats(self) -> NDArray[Any] | None:
        if self._types <= NUMBER_TYPES:
            with suppress(OverflowError):
                return np.array(self._raw, dtype=np.float64)
        return None

    def _find_distinct(self) -> Distinct:
        keys = self._cells
        if not (self._types <= {str, int, float, NoneType} or self._types <= {str, bool, NoneType}):
            keys = [(cell,) if isinstance(cell, bool) else cell for cell in keys]  # To a dict, True is 1.
        code_of = dict.fromkeys(keys, -1)
        cells: list[Cell] = []
        for key in code_of:
            if not is_gap(key) if isinstance(key, str) else key is not None and key == key:
                code_of[key] = len(cells)
                cells.append(key[0] if isinstance(key, tuple) else key)
        return Distinct(cells, np.fromiter(map(code_of.__getitem__, keys), np.intp, len(keys)))

    def glance(self) -> Sequence[Any]:
        return [cell for cell in self._raw[:_GLANCE] if isinstance(cell, str | int | float) and cell == cell != ""]

    def verbatim(self) -> list[Cell | None]:
        return [cell if cell == cell else None for cell in self._cells]

    def looks_like_codes(self) -> bool:
        return not self._types <= NUMBER_TYPES and super().looks_like_codes()

    def numbers(self) -> Reading:
        return super().numbers() if self._floats is None else Reading(self._floats)

    def truths(self) -> Reading:
        if self._types <= {bool, NoneType}:
            return Reading(np.array(self._raw, dtype=np.float64))
        return super().truths()


def _levels(categories: Iterable[Any]) -> list[Cell]:
    return [cell for cell in map(_plain, categories) if cell is not None]


class EncodedColumn(Column):
    """Positions in a list of cells, with −1 for a gap. A cell that many rows share is looked at once."""

    def __init__(self, name: str, cells: Sequence[Any], positions: Integers) -> None:
        self.name = name
        self._positions = positions
        # A dictionary may list cells that no row holds, and they are no levels.
        used = np.zeros(len(cells) + 1, dtype=bool)
        used[positions] = True
        self._cells = [cell if is_used else None for cell, is_used in zip([*cells, None], used.tolist(), strict=True)]

    def _find_distinct(self) -> Distinct:
        distinct = ListColumn(self.name, self._cells).distinct
        return Distinct(distinct.cells, distinct.codes[self._positions])

    def verbatim(self) -> list[Cell | None]:
        return list(map(ListColumn(self.name, self._cells).verbatim().__getitem__, self._positions.tolist()))


class _Categories(EncodedColumn):
    def __init__(self, name: str, categorical: Any) -> None:
        super().__init__(name, categorical.categories.tolist(), categorical.codes.astype(np.intp))
        self._categories = categorical.categories

    @lazy
    def order(self) -> Sequence[Cell]:
        return _levels(self._categories)

    def looks_like_codes(self) -> bool:
        return True


class _Refusal(str):
    """Why some object cannot be a cell."""


def _plain(cell: Any) -> Cell | None:
    if isinstance(cell, np.datetime64):
        return None if np.isnat(cell) else str(cell)
    if isinstance(cell, np.timedelta64):
        return float(_in_days(np.array([cell]))[0])
    if isinstance(cell, np.generic):
        cell = cell.item()
    if cell is None or type(cell).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None
    if isinstance(cell, str):
        return str.__str__(cell)
    if isinstance(cell, bool):
        return cell
    if isinstance(cell, int):
        return int(cell) if abs(cell) <= sys.float_info.max else _Refusal("the number is too large")
    if isinstance(cell, Real | Decimal):
        try:
            return float(cell)
        except (OverflowError, ValueError):
            return _Refusal("the number is too large")
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds() / SECONDS_A_DAY
    if isinstance(cell, bytes):
        with suppress(UnicodeDecodeError):
            return cell.decode()
    if type(cell).__name__ in ("Interval", "Period", "UUID"):
        return str(cell)
    kind = "an object" if isinstance(cell, Mapping) else f"a {type(cell).__name__}"
    return _Refusal(f"a cell must be a number, text, true, false or null, not {kind}")
