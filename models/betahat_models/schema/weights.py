"""Reading the rows' weights, and telling a table of counts from a weighted sample."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from betahat_models.core.arrays import Floats, Integers, Mask
from betahat_models.core.dataset import Dataset, gather
from betahat_models.core.errors import BetahatError, DataError, Notice
from betahat_models.core.hashing import mixed, row_hashes
from betahat_models.core.weights import Weighting, are_counts
from betahat_models.options.scoring import LabelledOptions
from betahat_models.schema.columns import column_for, finite_numbers, group_keys
from betahat_models.tables import Table

_MOST_TABLE_ROWS = 200_000
_MOST_OTHER_COLUMNS = 20
_LOG_CHANCE = -10.0
"""A weighted sample looks like a table of counts no more often than this."""
_FULL_ENOUGH = 0.75
"""A small table cannot rule out chance, and is known by having this share of all its possible rows."""


class Cases(NamedTuple):
    """The `used` rows of a table, with what a model takes from each and its true value."""

    table: Table
    used: Mask
    inputs: tuple[Floats, ...]
    y: Floats


def read_weights(table: Table, given: Any, is_whole: bool = True) -> Floats:
    """A table that is not the whole may have no weight but 0."""
    if given is None:
        return np.ones(table.row_count)
    column = column_for(table, given, "weights")
    weights = finite_numbers(table, column)
    if len(wrong := np.flatnonzero(~((weights == 0) | ((weights >= 1e-12) & (weights <= 1e12))))):
        message = "a weight must be 0, or a number from 1e-12 to 1e12"
        raise table.error("invalid_value", column.name, wrong, lambda _: message)
    if is_whole and table.row_count and not weights.any():
        raise DataError("too_few_rows", "every weight is 0")
    return weights


def weighting_of(
    options: LabelledOptions, weights: Dataset[Floats], cases: Dataset[Cases], notices: list[Notice]
) -> Weighting:
    """The kind of the weights: as it was given, or else the one that does not overstate what the rows show."""
    if options.weight_kind != "auto":
        return Weighting(options.weight_kind)
    if options.weights is None:
        return Weighting()
    count, fractional, heavy = weights.reduce(lambda own: (np.count_nonzero(own), not are_counts(own), (own > 1).sum()))
    if not fractional and (not heavy or (count <= _MOST_TABLE_ROWS and _is_table(cases, options.weights))):
        return Weighting("counts")
    message = (
        "the weights were taken as sampling weights, so each row is one observation; weight_kind=sampling confirms "
        "that, counts makes a row as many separate cases, and precision makes it a mean over that much exposure"
    )
    notices.append(Notice("weight_kind_guessed", message))
    return Weighting("sampling")


def _is_table(cases: Dataset[Cases], weights: Any) -> bool:
    """Whether separate cases look alike, and yet no two rows do, so that someone must have counted them.

    The table may have been counted by more columns than the model takes.
    """
    if cases.reduce(lambda own: own.y.shape[1] > 1 and own.y.max(axis=1).min(initial=1) < 1, max):
        return False  # Shares of the classes are no one case's value.
    cells, targets = gather(cases, lambda own: np.column_stack([row_hashes(*own.inputs), row_hashes(own.y)])).T
    is_quantity = cases.reduce(lambda own: own.y.shape[1] == 1, max)
    if not _cases_recur(cells, targets, is_quantity):
        return False
    if _all_differ(cells, targets):
        return True
    for column in gather(cases, _other_columns(weights)).T:
        finer = mixed(cells) + column
        if _cases_recur(finer, targets, is_quantity):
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


def _other_columns(weights: Any) -> Callable[[Cases], Integers]:
    def keys(cases: Cases) -> Integers:
        table = cases.table
        skipped = table.find(weights) if isinstance(weights, str) else None
        names: Iterable[str] = (name for index, name in enumerate(table.names) if index != skipped)
        found = np.zeros((table.row_count, _MOST_OTHER_COLUMNS), np.uint64)
        for column, name in zip(found.T, names, strict=False):
            with suppress(BetahatError):  # A column that nothing uses need not be readable.
                column[:] = group_keys(table, name, "weights", is_whole=False)
        return found[cases.used]

    return keys
