"""Which cells of a column mean "no value": those that `missing_values` names, and the codes that its numbers show.

A code is a number of a kind that people and programs write for a gap, and that stands out from the rest of its
column. Both are needed: 99 among ages up to 97 is an age, and 5,312 among counts up to 40 is a heavy tail.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import Dataset, MemoryDataset
from betahat_models.core.errors import OptionError, quote
from betahat_models.families.registry import family_named
from betahat_models.options import CalibrationOptions, FitOptions, RepairOptions
from betahat_models.schema.columns import LARGEST, column_and_cell, target_is_categorical
from betahat_models.tables import Cell, Column, Table, cell_text
from betahat_models.tables.marks import (
    MOST_MARKS,
    GapMark,
    as_mark,
    codes_of,
    gap_spellings,
    without_marks,
)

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
_NEVER_REAL = frozenset(code for code in SURE if code != -200 and not 0 < code < 10_000)
"""Those that are no price or limit either, as 999 and −200 can be."""
LIKELY = frozenset(SURE | _signed(_REFUSALS + _REPEATED_DIGITS) | {-9.9, -9.99})
"""Also the likes of 97, 998 and 7777, by which surveys tell "refused" from "not known"."""
POSSIBLE = frozenset(LIKELY | {-float(digit) for digit in range(1, 10)} | {-(10.0**power) for power in range(2, 7)})
"""Also −1 to −9, −100 and the like, which are codes only in a column with no other negative number."""
_MEANT = {form: code for code in POSSIBLE for form in codes_of([code]).tolist()}
"""The code that a value stands for, though a column of float32 has rounded it."""
_INNER = np.array(sorted(_signed(_NINES[:6]) | {-99.0, -99.9, -200.0, -999.25, -999.9}))
"""The codes that are also looked for inside a column's range."""
_HEAPS = sorted(
    _signed([digit * 10.0**power - less for digit in range(1, 10) for power in range(9) for less in (0, 1)])
)
"""Where real prices and amounts pile up: 500, 499 and the like."""

_APART = 2.5
"""A code is this many times as far from 0 as any value on its side, and twice that if only one row has it."""
_NEAREST = 1.1
"""The same, for a sure code that many rows have."""
_STANDS_OUT = 5
"""A code is this many steps from the nearest value, or this many times as common as those around it."""
_LEAST_SHARE = 0.02
"""Of the rows, for a code inside the range. So many cannot hide from a look at `SPREAD_ROWS` of them."""
SPREAD_ROWS = 1000
_FEWEST_VALUES = 5
_TAIL = 12
_HANDFUL = 20
_GLANCE = 32


ColumnReader: TypeAlias = Callable[[str, Sequence[GapMark]], Dataset[Floats]]
"""Gives the numbers of a column of a table that is in parts, with gaps in place of the marks."""


class GapMarks:
    """The cells that mean a gap in each column: those that `missing_values` names, and the codes found so far.

    A class or a level that an option names is none, however it is spelt.
    """

    def __init__(self, header: Table, options: FitOptions, read_column: ColumnReader | None = None) -> None:
        """Read the option. Without `read_column`, the values that a search is shown are the whole column."""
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
        self._classes = named_labels(options)
        self._labels = _labels_by_column(header, options)
        for name, labels in self._labels.items():
            self._of_columns[name] = _other_than(self.of_column(name), labels)
        if max(map(len, [of_all, *self._of_columns.values()])) > MOST_MARKS // 2:  # The rest is room for those found.
            raise OptionError("invalid_option", f"missing_values takes at most {MOST_MARKS // 2} cells for a column")

    def of_column(self, name: str) -> tuple[GapMark, ...]:
        return self._of_columns.get(name, self._of_all)

    def labels(self, name: str) -> frozenset[str]:
        """The spellings of a gap that are a class or a level in this column."""
        return gap_spellings(self._labels.get(name, ()))

    @property
    def all_labels(self) -> dict[str, frozenset[str]]:
        return {name: self.labels(name) for name in self._labels}

    def search(self, name: str, values: Floats, used: Mask | None, low: float, high: float) -> bool:
        """Look for more codes in a feature with this range, and say whether any were added to its marks."""
        if self._settled & {None, name}:
            return False
        if not _ends_are_in_doubt(values, used, low, high) and not repeats_codes(values, low, high):
            return False
        codes = self._whole(name, values if used is None else values[used]).reduce(Tails.of, Tails.joined).codes()
        if codes:
            self._of_columns[name] = self.of_column(name) + codes
        else:
            self._settled.add(name)
        return bool(codes)

    def of_target(self, table: Table, column: Column, options: FitOptions) -> tuple[GapMark, ...]:
        """Give the marks of a target, with the codes that it holds."""
        marks = _other_than(self.of_column(column.name), self._classes)
        if self._settled & {None, column.name} or _names_classes(table, options):
            return marks
        values = without_marks(column, marks).numbers().values
        whole = self._whole(column.name, values)
        low, high = whole.reduce(_ends, lambda left, right: _ends(np.array([*left, *right])))
        if not may_hold_codes(low, high) and not repeats_codes(values, low, high):
            return marks
        return marks + _other_than(whole.reduce(Tails.of, Tails.joined).codes(is_target=True), self._classes)

    def _whole(self, name: str, values: Floats) -> Dataset[Floats]:
        return MemoryDataset([values]) if self._read_column is None else self._read_column(name, self.of_column(name))


def named_labels(options: FitOptions | CalibrationOptions | RepairOptions) -> list[Cell]:
    """List the classes that the options name."""
    given = [*(() if options.classes is None else options.classes), options.positive_class]
    given += [options.reference_class] if isinstance(options, FitOptions) else []
    labels = (label.item() if isinstance(label, np.generic) else label for label in given)
    return [label for label in labels if isinstance(label, Cell)]


def _labels_by_column(header: Table, options: FitOptions) -> dict[str, list[Cell]]:
    items = (column_and_cell(header, item, "reference_levels") for item in options.reference_levels or ())
    labels: dict[str, list[Cell]] = {name: [level] for name, level in items if name is not None}
    if options.target is not None and (position := header.find(options.target)) is not None:
        labels[header.names[position]] = named_labels(options)
    return labels


def _other_than(marks: Sequence[GapMark], labels: Sequence[Cell]) -> tuple[GapMark, ...]:
    named = set(map(as_mark, labels))
    return tuple(mark for mark in marks if mark not in named)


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
    """A column's distinct values near its ends and near the usual codes, in order, with their counts."""

    values: Floats
    counts: Integers
    row_count: int

    @staticmethod
    def of(column: Floats) -> "Tails":
        return Tails._trimmed(*np.unique(column[~np.isnan(column)], return_counts=True), len(column))

    def joined(self, other: "Tails") -> "Tails":
        values, members = np.unique(np.concatenate([self.values, other.values]), return_inverse=True)
        counts = np.bincount(members, np.concatenate([self.counts, other.counts])).astype(int)
        return Tails._trimmed(values, counts, self.row_count + other.row_count)

    @staticmethod
    def _trimmed(values: Floats, counts: Integers, row_count: int) -> "Tails":
        is_kept = np.isin(values, _HEAPS)
        for index in {0, len(values), *np.searchsorted(values, _INNER).tolist()}:
            is_kept[max(index - _TAIL, 0) : index + _TAIL] = True
        return Tails(values[is_kept], counts[is_kept], row_count)

    def codes(self, is_target: bool = False) -> tuple[float, ...]:
        """Find the codes. One in a target costs its rows, so there only the surest kinds count."""
        values = np.array([_MEANT.get(value, value) for value in self.values.tolist()])
        counts = self.counts
        if len(values) < 3 or np.abs(values).max() > LARGEST:
            return ()
        far, near = (SURE, _NEVER_REAL) if is_target else (LIKELY, SURE)
        low = _count_apart(values, counts, -1, far, near) or (0 if is_target else _count_negative(values, counts))
        high = _count_apart(values[low:][::-1], counts[low:][::-1], 1, far, near)
        common = np.flatnonzero(np.isin(values, _INNER) & (counts >= _LEAST_SHARE * self.row_count)).tolist()
        spikes = [values[index] for index in common if values[index] in near and _is_spike(values, counts, index)]
        return tuple(np.unique([*values[:low], *spikes, *values[len(values) - high :]]).tolist())


def may_hold_codes(low: float, high: float) -> bool:
    """Whether either end of a column's range could be a code. It clears nearly every column, at no cost."""
    if _MEANT.get(high, 0) > 0:
        return True
    # A scale such as −3 to 3 is no column of amounts with a negative code.
    return _MEANT.get(low, 0) < 0 and low != -high


def _ends_are_in_doubt(values: Floats, used: Mask | None, low: float, high: float) -> bool:
    """Whether an end could be a code. One ordinary value near it can clear it, and saves sorting the column."""
    if not may_hold_codes(low, high):
        return False
    glance = values[:_GLANCE] if used is None else values[:_GLANCE][used[:_GLANCE]]
    ordinary = [value for value in glance.tolist() if value not in _MEANT]
    for sign, end in ((-1, low), (1, high)):
        reach = _NEAREST if _MEANT.get(end) in SURE else _APART
        if sign * _MEANT.get(end, 0) > 0 and all(sign * reach * value < sign * end for value in ordinary):
            return True
    return False


def inner_codes(low: float, high: float) -> list[float]:
    """List the codes that could lie within a range."""
    return [] if low > -99 and high < 999 else [code for code in _INNER.tolist() if low <= code <= high]


def spread_rows(values: Floats, count: int = SPREAD_ROWS) -> Floats:
    """Take rows from all over an array. Steps of the golden ratio fall in with no period that the rows may have."""
    if len(values) <= 2 * count:
        return values
    rows: Integers = (np.arange(count) * (5**0.5 - 1) / 2 % 1 * len(values)).astype(int)
    return values[rows]


def repeats_codes(values: Floats, low: float, high: float) -> Any:
    """Whether a column, or each column of a matrix, may have a spike at a code within this range."""
    codes = inner_codes(low, high)
    if not codes:
        return np.zeros(values.shape[1:], dtype=bool)
    glance = spread_rows(values)
    counts = [(glance == code).sum(axis=0) for code in codes_of(codes)]
    return np.max(counts, axis=0) >= max(3, _LEAST_SHARE / 4 * len(glance))


def _names_classes(table: Table, options: FitOptions) -> bool:
    """Whether the options say that a target's numbers are any number of labels, of which 999 may well be one."""
    family = None if options.family == "auto" else family_named(options.family)
    has_many = family is not None and (family.score_per_class or family.is_ordered)
    return has_many or target_is_categorical(table, options)


def _longest_run(values: Floats, counts: Integers, is_code: Callable[[float], bool]) -> range:
    """The lengths, longest first, of the runs of codes that start `values` and leave enough of a column behind."""
    length = 0
    while length < len(values) - 2 and is_code(values[length]) and counts[length + 1 :].sum() >= _FEWEST_VALUES:
        length += 1
    return range(length, 0, -1)


def _are_few(counts: Integers) -> bool:
    """Whether a column repeats a handful of values, as plans, limits and time zones do. Distance says little there."""
    return len(counts) <= _HANDFUL and counts.sum() >= 2 * len(counts)


def _is_scale(values: Floats) -> bool:
    """Whether these are whole numbers that fill most of their range, as answers from 1 to 5 do."""
    return bool(np.all(values % 1 == 0) and np.ptp(values) < 2 * len(values))


def _count_apart(values: Floats, counts: Integers, sign: int, far: frozenset[float], near: frozenset[float]) -> int:
    """Count the codes that start `values`, which run inwards from the end with this sign.

    Those of the kinds `far` must lie far beyond the rest. For the kinds `near`, a spike beyond a gap is enough.
    """
    for length in _longest_run(values, counts, lambda value: sign * value > 0 and value in far):
        code, rest = values[length - 1], values[length:]
        count = counts[:length].sum()
        are_prices = sign > 0 and rest[1] > 9 and all(cell_text(value).endswith("9") for value in rest[:3].tolist())
        if are_prices or (_are_few(counts[length:]) and code not in _NEVER_REAL and not _is_scale(rest)):
            continue
        is_lone = count == 1
        if sign * code > _APART * (1 + is_lone) * sign * rest[0] and (code in SURE or not is_lone):
            return length
        is_spike = len(rest) > _HANDFUL and count >= _STANDS_OUT * counts[length : length + 3].max()
        if code in near and is_spike and sign * code > _NEAREST * sign * rest[0]:
            # Where a tail runs up to a cap, each step times the rows beyond it is about the same (Rényi).
            steps = (np.abs(np.diff(values)) * counts.cumsum()[:-1])[length - 1 : length + _TAIL - 2]
            if steps[0] >= _STANDS_OUT * steps[1:].mean():
                return length
    return 0


def _is_spike(values: Floats, counts: Integers, index: int) -> bool:
    """Whether a code is far more common than any value of about its size, in a column that is otherwise continuous."""
    code = values[index]
    may_be_cap = index in (0, len(values) - 1) and (code > 0 or code not in _NEVER_REAL)
    is_rival = (values / code > 0.2) & (values / code < 5)
    is_rival[max(index - 3, 0) : index + 4] = True
    is_rival &= ~np.isin(values, [0, *_INNER[_INNER < -200], code])
    is_common = counts[index] >= 2 * _STANDS_OUT * counts[is_rival].max(initial=1)
    return bool(is_common and len(values) > _HANDFUL and not may_be_cap)


def _count_negative(values: Floats, counts: Integers) -> int:
    """How many of the least values are codes such as −1 or −9, in a column that is otherwise never negative."""
    length = int(np.count_nonzero(values < 0))
    if length not in _longest_run(values, counts, POSSIBLE.__contains__) or not may_hold_codes(values[0], values[-1]):
        return 0
    rest = values[length:]
    count = counts[:length].sum()
    gap = rest[0] - values[length - 1]
    is_apart = gap >= _STANDS_OUT * np.diff(rest[:_FEWEST_VALUES]).mean()
    if _are_few(counts[length:]):  # Surveys use −9, with −8 and −7 beside it. A time zone of −8 or −5 is nearer.
        is_apart = _is_scale(rest) and gap >= 7 and rest[0] - values[0] >= 9
    is_spike = len(rest) >= _TAIL and count >= _STANDS_OUT * counts[length : length + 3].max()
    return length if count > 2 and (is_apart or is_spike) else 0
