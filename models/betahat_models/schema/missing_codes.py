"""Which cells of a column mean "no value": those that `missing_values` names, and the codes that its numbers show.

A code is a number of a kind that people and programs write for a gap, and that stands apart from the rest of its
column. Both are needed: 99 among ages up to 97 is an age, and 5,312 among counts up to 40 is a heavy tail.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import Dataset, MemoryDataset
from betahat_models.core.errors import OptionError, quote
from betahat_models.families.registry import family_named
from betahat_models.options import FitOptions
from betahat_models.schema.columns import LARGEST, column_and_cell
from betahat_models.tables import Cell, Column, Table, cell_text
from betahat_models.tables.marks import MOST_MARKS, GapMark, as_mark, codes_of, without_marks

_NINES = [10.0**digits - 1 for digits in range(3, 16)]
_DECIMAL_NINES = [float(f"{'9' * whole}.{'9' * places}") for whole in range(2, 7) for places in (1, 2, 3)]
_LIMITS = [2.0**15 - 1, -(2.0**15), 2.0**16 - 1, 2.0**31 - 1, -(2.0**31), 2.0**32 - 1, 2.0**63, 1e20, 1e30, 1e36]
_FLOAT_FILLS = [3.4028234663852886e38, 3.4028235e38, 3.402823e38, 9.969209968386869e36, 9.96921e36]
_REFUSALS = [nines - less for nines in [99.0, *_NINES] for less in (0, 1, 2, 3, 4)]
_REPEATED_DIGITS = [nines / 9 * digit for nines in [99.0, *_NINES[:6]] for digit in (6, 7, 8)]


def _signed(codes: Sequence[float]) -> set[float]:
    return {sign * code for code in codes for sign in (1, -1)}


SURE = frozenset(_signed(_NINES + _DECIMAL_NINES + _LIMITS + _FLOAT_FILLS) | {-99.0, -200.0, -999.25})
"""Codes that a measurement next to never is, so that one row of them is enough."""
LIKELY = frozenset(SURE | _signed(_REFUSALS + _REPEATED_DIGITS) | {-9.9, -9.99})
"""Also the likes of 97, 998 and 7777, by which surveys tell "refused" from "not known"."""
POSSIBLE = frozenset(LIKELY | {-float(digit) for digit in range(1, 10)} | {-(10.0**power) for power in range(2, 7)})
"""Also −1 to −9, −100 and the like, which are codes only in a column with no other negative number."""
_MEANT = {form: code for code in POSSIBLE for form in codes_of([code]).tolist()}
"""The code that a value stands for, though a column of float32 has rounded it."""

_APART = 2.5
"""A code is this many times as far from 0 as any value on its side, and twice that if only one row has it."""
_STANDS_OUT = 5
"""A small negative code is this many steps from the least value, or this many times as common as the least few."""
_FEWEST_VALUES = 5
_TAIL = 12
_GLANCE = 32


ColumnReader: TypeAlias = Callable[[str, Sequence[GapMark]], Dataset[Floats]]
"""Gives the numbers of a column of a table that is in parts, with gaps in place of the marks."""


class GapMarks:
    """The cells that mean a gap in each column: those that `missing_values` names, and the codes found so far."""

    def __init__(self, header: Table, options: FitOptions, read_column: ColumnReader | None = None) -> None:
        """Without `read_column`, the values that a search is shown are the whole column."""
        named: dict[str | None, dict[GapMark, None]] = {}
        self._settled = set[str | None]()  # The columns in which no more codes are looked for. None stands for all.
        for item in _items(options):
            name, cell = column_and_cell(header, item, "missing_values") if isinstance(item, str) else (None, item)
            if cell == "":
                self._settled.add(name)
            else:
                named.setdefault(name, {})[as_mark(cell)] = None
        self._of_all = tuple(of_all := named.pop(None, {}))
        self._of_columns = {name: tuple(of_all | marks) for name, marks in named.items()}
        self._read_column = read_column
        if max(map(len, [of_all, *self._of_columns.values()])) > MOST_MARKS // 2:  # The rest is room for those found.
            raise OptionError("invalid_option", f"missing_values takes at most {MOST_MARKS // 2} cells for a column")

    def of_column(self, name: str) -> tuple[GapMark, ...]:
        return self._of_columns.get(name, self._of_all)

    def search(self, name: str, values: Floats, used: Mask | None, low: float, high: float) -> bool:
        """Look for more codes in a feature with this range, and say whether any were added to its marks."""
        if not may_hold_codes(low, high) or self._settled & {None, name}:
            return False
        # One ordinary value near an end clears that end, and saves sorting the column.
        glance = values[:_GLANCE] if used is None else values[:_GLANCE][used[:_GLANCE]]
        ordinary = [_APART * value for value in glance.tolist() if value not in _MEANT]
        is_top_clear = high not in _MEANT or high < 0 or any(value >= high for value in ordinary)
        is_bottom_clear = low not in _MEANT or low > 0 or any(value <= low for value in ordinary)
        if is_top_clear and is_bottom_clear:
            return False
        codes = self._whole(name, values if used is None else values[used]).reduce(Tails.of, Tails.joined).codes()
        if codes:
            self._of_columns[name] = self.of_column(name) + codes
        else:
            self._settled.add(name)
        return bool(codes)

    def of_target(self, table: Table, column: Column, options: FitOptions) -> tuple[GapMark, ...]:
        """Give the marks of a target, with the codes that it holds."""
        marks = self.of_column(column.name)
        if self._settled & {None, column.name} or _names_classes(table, options):
            return marks
        whole = self._whole(column.name, without_marks(column, marks).numbers().values)
        if not may_hold_codes(*whole.reduce(_ends, lambda left, right: _ends(np.array([*left, *right])))):
            return marks
        return marks + whole.reduce(Tails.of, Tails.joined).codes(is_target=True)

    def _whole(self, name: str, values: Floats) -> Dataset[Floats]:
        return MemoryDataset([values]) if self._read_column is None else self._read_column(name, self.of_column(name))


def _ends(values: Floats) -> tuple[float, float]:
    return float(np.fmin.reduce(values)), float(np.fmax.reduce(values))


def _items(options: FitOptions) -> list[Cell]:
    """The option as a list, in which empty text says to look for no codes."""
    given: Any = options.missing_values
    if given is None:
        return []
    items = [given] if isinstance(given, Cell) else list(given) or [""]
    items = [item.item() if isinstance(item, np.generic) else item for item in items]
    for item in items:
        if not (isinstance(item, str) or (isinstance(item, int | float) and abs(item) < 1e300)):
            raise OptionError("invalid_option", f"missing_values must hold numbers and text, not {quote(item)}")
    return items


class Tails(NamedTuple):
    """The least and the greatest few distinct values of a column, in order, with their counts."""

    values: Floats
    counts: Integers

    @staticmethod
    def of(column: Floats) -> "Tails":
        return Tails._trimmed(*np.unique(column[~np.isnan(column)], return_counts=True))

    def joined(self, other: "Tails") -> "Tails":
        values, places = np.unique(np.concatenate([self.values, other.values]), return_inverse=True)
        return Tails._trimmed(values, np.bincount(places, np.concatenate([self.counts, other.counts])).astype(int))

    @staticmethod
    def _trimmed(values: Floats, counts: Integers) -> "Tails":
        middle = slice(_TAIL, -_TAIL)
        return Tails(np.delete(values, middle), np.delete(counts, middle))

    def codes(self, is_target: bool = False) -> tuple[float, ...]:
        """Find the codes at both ends. A code in a target costs its rows, so there only the surest kind counts."""
        values, counts = np.array([_MEANT.get(value, value) for value in self.values.tolist()]), self.counts
        if len(values) < 3 or np.abs(values).max() > LARGEST:
            return ()
        kinds = SURE if is_target else LIKELY
        low = _count_apart(values, counts, -1, kinds) or (0 if is_target else _count_negative(values, counts))
        high = _count_apart(values[low:][::-1], counts[low:][::-1], 1, kinds)
        return tuple(np.unique([*values[:low], *values[len(values) - high :]]).tolist())


def may_hold_codes(low: float, high: float) -> bool:
    """Whether a column's range leaves any doubt. It clears nearly every column, at no cost."""
    if _MEANT.get(high, 0) > 0:
        return True
    # A scale such as −3 to 3 is no column of amounts with a negative code.
    return _MEANT.get(low, 0) < 0 and low != -high


def _names_classes(table: Table, options: FitOptions) -> bool:
    """Whether the options say that a target's numbers are any number of labels, of which 999 may well be one."""
    as_text = options.target is not None and table.find(options.target) in map(table.find, options.categorical or ())
    return as_text or (options.family != "auto" and family_named(options.family).score_per_class)


def _longest_run(values: Floats, counts: Integers, is_code: Callable[[float], bool]) -> range:
    """The lengths, longest first, of the runs of codes that start `values` and leave enough of a column behind."""
    length = 0
    while length < len(values) - 2 and is_code(values[length]) and counts[length + 1 :].sum() >= _FEWEST_VALUES:
        length += 1
    return range(length, 0, -1)


def _count_apart(values: Floats, counts: Integers, sign: int, kinds: frozenset[float]) -> int:
    """How many of the first values, which run inwards from the end with this sign, are codes far beyond the rest."""
    for length in _longest_run(values, counts, lambda value: sign * value > 0 and value in kinds):
        code, rest = values[length - 1], values[length:]
        is_lone = counts[:length].sum() == 1
        are_prices = sign > 0 and rest[1] > 9 and all(cell_text(value).endswith("9") for value in rest[:3].tolist())
        if sign * code > _APART * (1 + is_lone) * sign * rest[0] and (code in SURE or not is_lone) and not are_prices:
            return length
    return 0


def _count_negative(values: Floats, counts: Integers) -> int:
    """How many of the least values are codes such as −1 or −9, in a column that is otherwise never negative."""
    length = int(np.count_nonzero(values < 0))
    if length not in _longest_run(values, counts, POSSIBLE.__contains__) or not may_hold_codes(values[0], values[-1]):
        return 0
    rest, count = values[length:], counts[:length].sum()
    step = np.diff(rest[:_FEWEST_VALUES]).mean()
    is_apart = rest[0] - values[length - 1] >= _STANDS_OUT * step
    is_spike = len(rest) >= _TAIL and count >= _STANDS_OUT * counts[length : length + 3].max()
    return length if count > 2 and (is_apart or is_spike) else 0
