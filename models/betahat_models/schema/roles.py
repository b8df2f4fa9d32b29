"""Reading the columns that are neither features nor the target: offsets, trials, and weights with their kind.

An offset enters the score with a coefficient of 1, as it is, and an exposure by its logarithm.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import Dataset, gather, mixed, row_hashes
from betahat_models.core.errors import BetahatError, Notice, quote
from betahat_models.core.statistics import Moments, Weighting, are_counts
from betahat_models.options import LabelledOptions
from betahat_models.schema.columns import LARGEST, column_for, finite_numbers, group_keys, read_as
from betahat_models.tables import Column, Table
from betahat_models.tables.cells import NO_STYLE, Style
from betahat_models.tables.marks import GapMark, codes_of, without_marks

OffsetRole: TypeAlias = Literal["offset", "exposure"]

_FAR_EXPOSURE = 10
"""An exposure this many times the greatest of training is likelier to be in other units, such as months for years."""


@dataclass(frozen=True)
class Offset:
    role: OffsetRole
    name: str
    missing_values: tuple[GapMark, ...] = ()
    low: float = 0.0
    high: float = 0.0
    """The range of the column in training."""
    mean: float = 0.0
    """Of what it added to the training rows' scores."""
    style: Style = NO_STYLE

    def read(self, table: Table, column: Column, used: Mask | None, notices: list[Notice]) -> Floats:
        """Return the column's numbers. Nothing can stand in for one, so a gap in a `used` row is an error."""
        reading = read_as("number", table, without_marks(column, self.missing_values), takes_gaps=False)
        notices += (notice for notice in reading.notices if notice.code in ("notation_guessed", "flags_ignored"))
        values = reading.values
        is_sound = (np.abs(values) <= LARGEST) & ((values > 0) | (self.role == "offset"))
        if is_sound.all():
            return values

        def fault(row: int) -> str:
            cell = column.cell(row)
            if np.isnan(values[row]):
                gap = "no value" if cell is None else f"{quote(cell)} stands for no value (see missing_values)"
                return f"{gap}; every row needs its {self.role}"
            if abs(values[row]) > LARGEST:
                return f"{quote(cell)} is too large"
            return f"an exposure must be above 0, and this is {quote(cell)}"

        if len(rows := np.flatnonzero(~is_sound if used is None else ~is_sound & used)):
            raise table.error("missing_value" if np.isnan(values[rows[0]]) else "invalid_value", self.name, rows, fault)
        return np.where(is_sound, values, 1.0)

    def on_score_scale(self, values: Floats) -> Floats:
        return np.log(values) if self.role == "exposure" else values

    def expression(self) -> ex.Expression:
        """What it adds to the score, for an export. A row that `read` refuses is refused."""
        values = ex.Input(self.name)
        refused = ~(abs(values) < np.nextafter(LARGEST, np.inf))
        for code in codes_of(self.missing_values).tolist():
            refused = refused | ex.equal(values, code)
        if self.role == "offset":
            return ex.Checked(values, refused)
        return ex.log(ex.Checked(values, refused | ~(values > 0.0)))

    def is_far(self, values: Floats) -> Mask:
        """Which values are far outside the training range. No exposure is too small: one of 1 asks for the rate."""
        if self.role == "exposure":
            return values > _FAR_EXPOSURE * self.high
        width = self.high - self.low or abs(self.high) + 1
        # Nor is an offset of 0, which asks for the score without it.
        return np.asarray((values < min(self.low - width, 0)) | (values > max(self.high + width, 0)))

    def measured(self, added: Moments) -> "Offset":
        """Take the range and the mean from what it added to the training rows' scores."""
        low, high = float(added.low), float(added.high)
        if self.role == "exposure":  # The last digits are the logarithm's rounding.
            low, high = (float(f"{np.exp(end):.13g}") for end in (low, high))
        return replace(self, low=low, high=high, mean=float(added.mean))


_MOST_TABLE_ROWS = 200_000
_MOST_OTHER_COLUMNS = 20
_LOG_CHANCE = -10.0
"""A weighted sample looks like a table of counts no more often than this."""
_FULL_ENOUGH = 0.75
"""A small table cannot rule out chance, and is known by having this share of all its possible rows."""


def read_weights(table: Table, given: Any) -> Floats:
    if given is None:
        return np.ones(table.row_count)
    column = column_for(table, given, "weights")
    weights = finite_numbers(table, column)
    if len(wrong := np.flatnonzero(~((weights == 0) | ((weights >= 1e-12) & (weights <= 1e12))))):
        message = "a weight must be 0, or a number from 1e-12 to 1e12"
        raise table.error("invalid_value", column.name, wrong, message)
    return weights


def read_trials(table: Table, given: Any) -> Floats:
    column = column_for(table, given, "trials")
    trials = finite_numbers(table, column)
    if len(wrong := np.flatnonzero(~((trials >= 0) & (trials <= 1e12) & (trials == np.round(trials))))):
        raise table.error("invalid_value", column.name, wrong, "trials must be a whole number from 0 to 1e12")
    return trials


_FOLLOW_UP = re.compile(r"follow|surv|fu_?time|duration|tenure|time_?to|(days|weeks|months|years)$", re.IGNORECASE)
_STATUS = re.compile(r"status|event|cens|dea(d|th)|died", re.IGNORECASE)
"""Beside a target that has such a name, a column that is only called time is most likely a follow-up."""
_TELLING = 0.3
"""A correlation with the class that a calendar seldom has, and a follow-up that an event cuts short often does."""


def follow_up_warning(time: Column, target: str | None, shares: Floats, used: Mask) -> list[Notice]:
    """Warn of a `time` that looks like how long each row was followed: it starts near 0, and is named or acts so."""
    values = time.numbers().values
    used = used & np.isfinite(values)
    values, shares = values[used], shares[used]
    if len(values) < 20 or not 0 <= values.min() < values.max() / 4 or values.max() > 1e6 or not np.ptp(shares):
        return []
    is_named = _FOLLOW_UP.search(time.name) or (time.name.lower() == "time" and _STATUS.search(target or ""))
    if not is_named and abs(np.corrcoef(values, shares)[0, 1]) < _TELLING:
        return []
    message = (
        f"time={time.name} only makes later rows validate earlier ones; if it is how long each row was followed, "
        f"use family=survival, with target={time.name} and the present target as event"
    )
    return [Notice("follow_up_time", message, time.name)]


@dataclass(frozen=True)
class WeightSums:
    """What some rows show of the kind of their weights. Those of parts add up."""

    are_whole: bool
    any_heavy: bool
    is_quantity: bool
    cases: Integers | None
    """A hash of each row's inputs, and of its true value (2, n), for as long as they could be a table of counts."""

    @staticmethod
    def of(weights: Floats, inputs: tuple[Floats, ...], y: Floats) -> "WeightSums":
        are_whole = are_counts(weights)
        is_quantity = y.shape[1] == 1
        cases = None
        # Shares of the classes are no one case's value.
        if are_whole and len(y) <= _MOST_TABLE_ROWS and (is_quantity or y.max(axis=1).min(initial=1) == 1):
            cases = np.array([row_hashes(*inputs), row_hashes(y)])
        return WeightSums(are_whole, bool((weights > 1).any()), is_quantity, cases)

    def __add__(self, other: "WeightSums") -> "WeightSums":
        cases = None if self.cases is None or other.cases is None else np.hstack([self.cases, other.cases])
        cases = None if cases is None or cases.shape[1] > _MOST_TABLE_ROWS else cases
        are_whole = self.are_whole and other.are_whole
        return WeightSums(are_whole, self.any_heavy or other.any_heavy, self.is_quantity, cases)


def weighting_of(
    options: LabelledOptions, sums: WeightSums | None, parts: Dataset[tuple[Table, Mask]]
) -> tuple[Weighting, list[Notice]]:
    """Give the kind of the weights: as it was named, or else the one that does not overstate what the rows show.

    `sums` are needed where it must be guessed. `parts` has each table with its used rows, and is seldom read.
    """
    if sums is None:
        return Weighting(None if options.weight_kind == "auto" else options.weight_kind), []
    if sums.are_whole and (not sums.any_heavy or _is_table(sums, parts, options.weights)):
        return Weighting("counts"), []
    message = (
        "the weights were taken as sampling weights, so each row is one observation; weight_kind=sampling confirms "
        "that, counts makes a row as many separate cases, and precision makes it a mean over that much exposure"
    )
    return Weighting("sampling"), [Notice("weight_kind_guessed", message)]


def _is_table(sums: WeightSums, parts: Dataset[tuple[Table, Mask]], weights: Any) -> bool:
    """Whether separate cases look alike, and yet no two rows do, so that someone must have counted them.

    The table may have been counted by more columns than the model takes.
    """
    if sums.cases is None:
        return False
    cells, targets = sums.cases
    if not _cases_recur(cells, targets, sums.is_quantity):
        return False
    if _all_differ(cells, targets):
        return True
    for column in gather(parts, lambda part: _other_columns(*part, weights)).T:
        finer = mixed(cells) + column
        if _cases_recur(finer, targets, sums.is_quantity):
            cells = finer
            if _all_differ(cells, targets):
                return True
    return False


def _all_differ(cells: Integers, targets: Integers) -> bool:
    return len(np.unique(mixed(cells) + targets)) == len(cells)


def _cases_recur(cells: Integers, targets: Integers, is_quantity: bool) -> bool:
    """Whether so many cells have several targets that, among separate cases, some would share both."""
    first = np.unique(mixed(cells) + targets, return_index=True)[1]
    of_cell, of_target = (np.unique(keys[first], return_counts=True)[1] for keys in (cells, targets))
    if len(of_target) < 2 or (is_quantity and len(of_target) > len(first) / 2):
        return False
    same_target = of_target @ (of_target - 1) / (len(first) * (len(first) - 1))
    log_chance = of_cell @ (of_cell - 1) / 2 * np.log1p(-same_target)
    return bool(log_chance < _LOG_CHANCE or len(first) >= _FULL_ENOUGH * len(of_cell) * len(of_target))


def _other_columns(table: Table, used: Mask, weights: Any) -> Integers:
    """Hash the cells of a table's first few columns, but for its weights."""
    skipped = table.find(weights) if isinstance(weights, str) else None
    names = (name for index, name in enumerate(table.names) if index != skipped)
    keys = np.zeros((table.row_count, _MOST_OTHER_COLUMNS), np.uint64)
    for column, name in zip(keys.T, names, strict=False):
        with suppress(BetahatError):  # A column that nothing uses need not be readable.
            column[:] = group_keys(table, name, "weights", is_whole=False)
    return keys[used]
