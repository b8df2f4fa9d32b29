"""Outcomes as they are sent: an id and a true value for each row, in lists or in the columns of a table."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.errors import OptionError, listed
from betahat_models.features.columns import column_for
from betahat_models.features.outcome import Truth, find_truth
from betahat_models.features.weights import read_weights
from betahat_models.monitoring.ids import keys_of, why_no_id
from betahat_models.monitoring.records import kept_outcomes
from betahat_models.options.scoring import OutcomeOptions
from betahat_models.outputs import label_column
from betahat_models.state import ModelState
from betahat_models.tables import Cell, Column, Table, column_of


@dataclass(frozen=True)
class Arrivals:
    table: Table
    ids: list[Cell | None]
    keys: list[bytes]
    truth: Truth
    weights: Floats
    """NaN where none were sent."""

    def values(self, state: ModelState, rows: Integers) -> Floats:
        """The outcomes of some rows, as this model keeps them. Other rows may be of a version with other classes."""
        truth = self.truth
        if isinstance(truth, Column) and state.outcome.classes and len(rows) < len(self.ids):
            cells: list[Cell | None] = [None] * len(self.ids)
            for row, code in zip(rows.tolist(), truth.distinct.codes[rows].tolist(), strict=True):
                cells[row] = None if code < 0 else truth.distinct.cells[code]
            truth = column_of(truth.name, cells, truth.notation)
        return kept_outcomes(state, self.table, truth)[rows]


def read_arrivals(table: Table | None, y: Any, options: OutcomeOptions, trained_on: str | None) -> Arrivals:
    if table is None:
        if options.ids is None or y is None:
            raise OptionError("missing_option", "send ids and y, or a file with a column of ids and one of true values")
        table = Table.of(np.empty((len(options.ids), 0)))
    if not table.row_count and not options.ids and (y is None or (isinstance(y, Sized) and not len(y))):
        return Arrivals(table, [], [], column_of("y", []), np.empty(0))
    if trained_on is None or table.find(trained_on) is None:
        trained_on = label_column(table) or trained_on
    given: Any = options.id_column if options.ids is None else options.ids
    column = column_for(
        table,
        _id_column(table, options.target or trained_on, options.weights) if given is None else given,
        "id_column" if options.ids is None else "ids",
    )
    truth = find_truth(table, y, options.target, trained_on)
    ids = column.verbatim()
    keys = keys_of(ids)
    if lacking := [row for row, key in enumerate(keys) if not key]:
        raise table.error("invalid_value", column.name, lacking, lambda row: why_no_id(ids[row]))
    weights = np.full(len(ids), np.nan) if options.weights is None else read_weights(table, options.weights)
    return Arrivals(table, ids, keys, truth, weights)


def _id_column(table: Table, *taken: Any) -> str:
    """`id`, or else the one column that is neither the target nor the weights."""
    places = [table.find(name) for name in taken if isinstance(name, str)]
    others = [name for at, name in enumerate(table.names) if at not in places]
    for name in ("id", "ids", *(others if len(others) == 1 else ())):
        if table.find(name) is not None:
            return name
    raise OptionError("missing_option", f"give id_column to name the column of ids: one of {listed(table.names)}")
