"""Columns that enter the score with a coefficient of 1: an offset as it is, and an exposure by its logarithm."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.errors import quote
from betahat_models.core.weights import Moments
from betahat_models.schema.columns import LARGEST, read_as
from betahat_models.tables import Column, Table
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

    def read(self, table: Table, column: Column, used: Mask | None) -> Floats:
        """Return the column's numbers. Nothing can stand in for one, so a gap in a `used` row is an error."""
        values = read_as("number", table, without_marks(column, self.missing_values)).values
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
