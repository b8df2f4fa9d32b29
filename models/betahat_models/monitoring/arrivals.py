"""Outcomes as they are sent, and the ids by which each finds its prediction."""

import hashlib
import re
import secrets
import time
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.core.arrays import Floats, Integers
from betahat_models.core.errors import DataError, OptionError, listed
from betahat_models.model.state import ModelState
from betahat_models.monitoring.records import kept_outcomes
from betahat_models.options.scoring import OutcomeOptions
from betahat_models.schema.columns import column_for
from betahat_models.schema.external_predictions import label_column
from betahat_models.schema.outcome import Truth, find_truth
from betahat_models.schema.weights import read_weights
from betahat_models.tables import Cell, Column, Table, cell_text, column_of

_LONGEST = 64
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


def keys_of(ids: Sequence[Cell | None]) -> list[bytes]:
    """The form in which ids are equal: 7, "7", 7.0 and "7.0" are one, but "007" is another.

    It is empty for what cannot be an id: a gap, or a number so large that it has lost its last digits.
    """
    return [b"%d" % cell if type(cell) is int and abs(cell) < 2**64 else _key(cell) for cell in ids]


def _key(cell: Cell | None) -> bytes:
    if cell is None or (isinstance(cell, float) and not abs(cell) < 2**53):
        return b""
    text = cell_text(cell).strip()
    if text.endswith("0") and (whole := _WHOLE.fullmatch(text)):
        text = whole[1]
    key = text.encode(errors="surrogatepass")
    # No UTF-8 holds the byte FF, so a digest is never taken for an id.
    return key if len(key) <= _LONGEST else b"\xff" + hashlib.sha256(key).digest()


def why_no_id(cell: Cell | None) -> str:
    if isinstance(cell, float):
        return f"{cell:g} has too many digits for a number to hold exactly; send such an id as text"
    return "every row needs an id"


def made_ids(count: int) -> list[str]:
    """Make an id for each of some predictions.

    They start with a letter, so that no spreadsheet takes one for a number, and rise with time.
    """
    start = f"p{time.time_ns() // 10**6:011x}{secrets.token_hex(7)}"
    return [f"{start}-{row}" for row in range(count)]


def repeatable_ids(key: str, scores: Floats) -> list[str]:
    """Make ids from an idempotency key and the rows' scores.

    The same for a retry, even on a machine that rounds otherwise, but not for other rows sent under the same key.
    """
    digest = hashlib.sha256(key.encode(errors="surrogatepass") + (np.arcsinh(scores).round(6) + 0.0).tobytes())
    return [f"k{digest.hexdigest()[:25]}-{row}" for row in range(len(scores))]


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
    """Read the ids, the true values and the weights of POST /outcomes, from a table or from lists."""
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
    if len(weights) and not weights.any():
        raise DataError("too_few_rows", "every weight is 0")
    return Arrivals(table, ids, keys, truth, weights)


def _id_column(table: Table, *taken: Any) -> str:
    """`id`, or else the one column that is neither the target nor the weights."""
    positions = [table.find(name) for name in taken if isinstance(name, str)]
    others = [name for index, name in enumerate(table.names) if index not in positions]
    for name in ("id", "ids", *(others if len(others) == 1 else ())):
        if table.find(name) is not None:
            return name
    raise OptionError("missing_option", f"give id_column to name the column of ids: one of {listed(table.names)}")
