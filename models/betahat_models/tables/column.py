"""One column of cells, and the ways to read it."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from betahat_models.core.arrays import Integers
from betahat_models.core.errors import DataError, quote
from betahat_models.core.lazy import lazy
from betahat_models.tables.cells import Cell, as_letter, is_code
from betahat_models.tables.dates import read_dates
from betahat_models.tables.notation import NO_HABITS, NO_NOTATION, Habits, Notation
from betahat_models.tables.numbers import read_numbers
from betahat_models.tables.reading import NO_ROWS, Distinct, Line, Reading, cell_error, read_truths

C = TypeVar("C", bound="Column")


def read_once(read: Callable[[C], Reading]) -> Callable[[C], Reading]:
    """Keep a reading, which a fit asks for three times, for as long as the notation and the habits stay the same."""

    @functools.wraps(read)
    def recall(column: C) -> Reading:
        key = (read, column.notation, column.habits)
        if key not in (kept := column.__dict__.setdefault("_readings", {})):
            kept[key] = read(column)
        reading: Reading = kept[key]
        return reading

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
        return self.notation.decimal == "." or not (self.notation.decimal or self.habits.suggest_commas)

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
