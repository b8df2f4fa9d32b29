"""What cells mean, the notation that they are written in, and the result of reading them as one type."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.errors import (
    MAX_LISTED,
    DataError,
    Fault,
    Notice,
    OptionError,
    counted,
    first_rows,
    listed,
    quote,
)
from betahat_models.core.lazy import lazy

Cell: TypeAlias = bool | int | float | str

GAPS = frozenset(
    {"", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "(null)", "\\n"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
"""Spellings of "no value" in any column, in lower case. The second row is a spreadsheet's errors."""

PLACEHOLDERS = frozenset(
    {"none", "nil", "missing", "nat", "?", ".", "..", "...", "....", "…", "·", "-", "--", "---", "–", "—", "−"}
    | {":", "n.d.", "[c]", "[u]", "[w]", "[x]", "[z]", "(d)", "(n)", "(s)", "(x)", "(z)", "(na)"}
)
"""Spellings of "no value" among numbers or dates, in lower case. The second row is statistical offices'."""
FLAGGED_GAP = ": ?@?[a-z]{1,4}"
"""Eurostat's gap with its reason, such as `: c` for confidential."""
_FLAGGED_GAP = re.compile(FLAGGED_GAP)
CROSSES = frozenset({"x", "×", "*", "**", "***", "/"})
"""They stand for a suppressed figure too, but as often for a tick, a rating or a column's name."""
TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
TRUTH_LETTERS = {"t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0}
"""Truth values only in a column of them: elsewhere `y` is a name, and `F` a sex or a grade."""
# Python refuses to parse integers of thousands of digits, and no float holds one of 309.
_PLAIN_NUMBER = re.compile(r"[+-]?((0|[1-9]\d{0,300})(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def fold(text: str) -> str:
    """The form in which two spellings of a name or level are equal."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def is_gap(text: str) -> bool:
    return text.strip().lower() in GAPS


def is_placeholder(cell: Cell) -> bool:
    """Whether a cell is a gap among numbers or dates, though it is a level among other text."""
    text = cell.strip().lower() if isinstance(cell, str) else ""
    return text in PLACEHOLDERS or (text.startswith(":") and _FLAGGED_GAP.fullmatch(text) is not None)


def is_withheld(cell: Cell) -> bool:
    """Whether a cell is a gap in a column that is known to hold numbers or dates."""
    return is_placeholder(cell) or (isinstance(cell, str) and cell.strip().lower() in CROSSES)


def is_code(cell: Cell) -> bool:
    """Whether a cell is digits with a leading zero, such as `007`, which no quantity has."""
    text = cell.strip() if isinstance(cell, str) else ""
    return len(text) > 1 and text[0] == "0" and text.isascii() and text.isdecimal()


def cell_text(cell: Cell) -> str:
    """A cell as text, by which levels and labels match: 1.0 is `1`, and true is `true`."""
    if isinstance(cell, bool):
        return "true" if cell else "false"
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return str(cell)


def as_truth(cell: Cell) -> float | None:
    if isinstance(cell, str):
        return TRUTHS.get(cell.strip().lower())
    return float(cell) if cell in (0, 1) else None


def as_letter(cell: Cell) -> str:
    """The one of `TRUTH_LETTERS` that a cell is, or empty text."""
    return letter if isinstance(cell, str) and (letter := cell.strip().lower()) in TRUTH_LETTERS else ""


def as_labels(cells: Sequence[Cell]) -> list[Cell]:
    """Labels from a text file: numbers if all are plain numbers, booleans if all are true or false.

    Two spellings can give one label, as `1` and `1.0` do.
    """
    texts = [cell_text(cell).strip() for cell in cells]
    if all(_PLAIN_NUMBER.fullmatch(text) and math.isfinite(float(text)) for text in texts):
        return [int(text) if text.lstrip("+-").isdigit() else float(text) for text in texts]
    if all(text.lower() in ("true", "false") for text in texts):
        return [text.lower() == "true" for text in texts]
    return list(cells)


Mark: TypeAlias = Literal[".", ","]

DATE_ORDERS = ("dmy", "mdy", "ymd")
_DIRECTIVES = {"d": "d", "m": "m", "b": "m", "B": "m", "y": "y", "Y": "y"}


@dataclass(frozen=True)
class Notation:
    """The options that say how to read numbers and dates, where the cells cannot settle it."""

    decimal: Mark | None = None
    date_format: str | None = None
    """An order such as `dmy`, a picture such as `DD/MM/YYYY`, or a pattern for `strptime`."""
    bad_cells: Literal["error", "gap"] = "error"
    """What a cell is that is not of its column's type."""

    @staticmethod
    def taken_from(options: dict[str, Any]) -> "Notation | None":
        """Take these options out of a call's, if it has any."""
        given = {name: options.pop(name) for name in NOTATION_OPTIONS if name in options}
        return Notation(**{name: value for name, value in given.items() if value is not None}) if given else None

    def __post_init__(self) -> None:
        if self.bad_cells not in ("error", "gap"):
            raise OptionError("invalid_option", f'bad_cells must be "error" or "gap", not {quote(self.bad_cells)}')
        if self.decimal not in (None, ".", ","):
            raise OptionError("invalid_option", f'decimal must be "." or ",", not {quote(self.decimal)}')
        if self.date_format is not None and not self._has_usable_date_format():
            raise OptionError(
                "invalid_option",
                "date_format must be dmy, mdy, ymd or a pattern with a year such as %d/%m/%Y, "
                f"not {quote(self.date_format)}",
            )

    @property
    def date_pattern(self) -> str | None:
        return self.date_format if self.date_format and "%" in self.date_format else None

    @property
    def date_order(self) -> str | None:
        """The one of `DATE_ORDERS` that `date_format` implies."""
        if self.date_format is None:
            return None
        if self.date_pattern:
            order = "".join(_DIRECTIVES.get(letter, "") for letter in re.findall("%(.)", self.date_pattern))
        else:
            order = "".join(dict.fromkeys(re.sub("[-/. ]|[ t]h.*", "", self.date_format.lower())))
        return order if order in DATE_ORDERS else None

    def _has_usable_date_format(self) -> bool:
        if not isinstance(self.date_format, str) or len(self.date_format) > 100:
            return False
        if self.date_pattern is None:
            return self.date_order is not None
        if not re.search("%[yYG]", self.date_pattern):
            return False
        try:
            example = datetime(2001, 2, 3, tzinfo=UTC).strftime(self.date_pattern)
            datetime.strptime(example, self.date_pattern)
        except (ValueError, re.error):
            return False
        return True


@dataclass(frozen=True)
class Habits:
    """What a whole file shows about its notation, for a column whose own cells could be read two ways."""

    marks: frozenset[Mark] = frozenset()
    """The decimal marks of its numbers that can be read only one way."""
    semicolons: bool = False
    """Whether semicolons part its fields, as they do where the decimal mark is a comma."""
    date_orders: frozenset[str] = frozenset()
    """The orders of its dates that can be read only one way."""

    @property
    def suggest_commas(self) -> bool:
        return "," in self.marks or (self.semicolons and not self.marks)


class Style(NamedTuple):
    """How one column is written. A model keeps that of each of its own, and reads later cells by it."""

    decimal: Mark | None = None
    date_format: str | None = None
    unit: str = ""
    """A currency, the percent sign, or a measure such as `kg`."""
    is_large: bool = False
    """Whether its numbers come near a thousand, so that `1.234` beside decimal commas is likelier 1234 than 1.234."""


NOTATION_OPTIONS = ("decimal", "date_format", "bad_cells")
OFFER_GAP = "bad_cells=gap reads such a cell as a gap"
NEAR_A_THOUSAND = 500
NO_STYLE = Style()
NO_NOTATION = Notation()
NO_HABITS = Habits()


Line: TypeAlias = Callable[[int], int] | None
"""Gives the line of the file on which a row stands."""

NO_ROWS: Integers = np.empty(0, dtype=np.intp)


@dataclass(frozen=True)
class Distinct:
    """Row i holds `cells[codes[i]]`, or a gap where its code is −1."""

    cells: Sequence[Cell]
    codes: Integers

    @lazy
    def counts(self) -> Integers:
        """The number of rows that hold each cell."""
        return np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:]

    def among(self, used: Mask) -> "Distinct":
        """The same cells in only some of the rows, so that a cell may have none."""
        return Distinct(self.cells, self.codes[used])

    def rows(self, cells: Any) -> Integers:
        """The rows that hold any of some cells, which are given by position or as a mask."""
        chosen: Mask = np.zeros(len(self.cells) + 1, dtype=bool)
        chosen[:-1][cells] = True
        return np.flatnonzero(chosen[self.codes])

    def are_most(self, cells: Sequence[int]) -> bool:
        """Whether the cells at these positions fill more rows than all other text does."""
        if len(cells) == len(self.cells):
            return True
        count = int(self.counts[list(cells)].sum())
        if count == 0 or 2 * count > self.counts.sum():
            return count > 0
        placeholders = [index for index, cell in enumerate(self.cells) if is_placeholder(cell)]
        return bool(2 * count > self.counts.sum() - self.counts[placeholders].sum())


@dataclass(frozen=True)
class Reading:
    """A column read as one type. `values` is NaN in gaps, and in the `unread` rows of another type."""

    values: Floats
    unread: Integers = field(default_factory=lambda: NO_ROWS)
    notices: tuple[Notice, ...] = ()
    style: Style = NO_STYLE
    """What the cells showed of it. Plain numbers show nothing."""
    flags: frozenset[str] = frozenset()
    """If any number has a flag after it, all the flags, with empty text for a number that has none."""


def spread(distinct: Distinct, values: Floats, notices: Sequence[Notice] = ()) -> Reading:
    """Give each row its cell's value. A cell whose value is NaN is unread."""
    failed = np.isnan(values)
    unread = distinct.rows(failed) if failed.any() else NO_ROWS
    return Reading(np.append(values, np.nan)[distinct.codes], unread, tuple(notices))


def read_truths(distinct: Distinct) -> Reading:
    values = [TRUTH_LETTERS.get(as_letter(cell), as_truth(cell)) for cell in distinct.cells]
    return spread(distinct, np.array(values, dtype=np.float64))


def excuse_placeholders(name: str, distinct: Distinct, values: Floats, notices: Sequence[Notice]) -> Reading:
    """Spread values to their rows, with `?`, `-` or `None` as a gap where the column is otherwise of the type."""
    reading = spread(distinct, values, notices)
    if not len(reading.unread):
        return reading
    failed = np.isnan(values)
    if len(values) > 1 and not distinct.are_most(np.flatnonzero(~failed).tolist()):
        return reading
    excused = [index for index in np.flatnonzero(failed).tolist() if is_placeholder(distinct.cells[index])]
    if not excused:
        return reading
    failed[excused] = False
    rows = distinct.rows(excused)
    notice = missing_notice(name, (distinct.cells[index] for index in excused), rows)
    return Reading(reading.values, distinct.rows(failed), (*notices, notice))


def as_gaps(name: str, distinct: Distinct) -> Reading | None:
    """Read a column of numbers or dates as all gaps, if it holds placeholders and nothing else."""
    if not distinct.cells or not all(map(is_placeholder, distinct.cells)):
        return None
    notice = missing_notice(name, distinct.cells, np.flatnonzero(distinct.codes >= 0))
    return Reading(np.full(len(distinct.codes), np.nan), notices=(notice,))


def missing_notice(name: str, cells: Iterable[Cell], rows: Integers, advice: str = "") -> Notice:
    """Warn that these cells of a column were read as gaps."""
    remark = f"{listed(cells)} was read as a missing value in {counted(len(rows), 'row')}{advice}"
    return column_notice("read_as_missing", name, remark, rows, "row")


def column_notice(code: str, name: str, remark: str, rows: Any = (), noun: str | None = None) -> Notice:
    """Warn about a column. Where the remark counts the `rows`, `noun` is its word for them."""
    return Notice(code, f"column {quote(name)}: {remark}", name, first_rows(rows), (len(rows), noun) if noun else None)


def cell_error(
    code: str, column: str | None, rows: Any, message: Callable[[int], str] | str, line: Line, are_all: bool = True
) -> DataError:
    """The error for the wrong cells in `rows`, whose detail describes the first. `message` may depend on the row."""
    describe = message if callable(message) else lambda _: message
    faults = [Fault(row, column, describe(row), line(row) if line else None) for row in map(int, rows[:MAX_LISTED])]
    first = faults[0]
    where = f"row {first.row}" if first.line is None else f"line {first.line}"
    if column is not None:
        where = f"column {quote(column)}, {where}"
    more = f" (and {'' if are_all else 'at least '}{counted(len(rows) - 1, 'more row')})" if len(rows) > 1 else ""
    error = DataError(code, f"{where}: {first.message}{more}", faults)
    error.rows = rows
    return error
