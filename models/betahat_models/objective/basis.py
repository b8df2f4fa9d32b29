"""The change from raw terms to those that a solver sees."""

from dataclasses import dataclass, field

import numpy as np

from betahat_models.arrays import Floats, Integers
from betahat_models.tables.lazy import lazy


@dataclass(frozen=True)
class Refills:
    """Gaps that a fold fills with its own median: the term `values` gains `changes` times the indicator `gaps`."""

    values: Integers
    gaps: Integers
    changes: Floats


@dataclass(frozen=True)
class Basis:
    """The d terms (raw[kept] − centre) / scale, after any `refills`.

    It is applied to coefficients and to sums rather than to rows, so all folds can share one copy of those.
    """

    centre: Floats
    scale: Floats
    kept: Integers | None = None
    """In rising order. None keeps all."""
    refills: Refills | None = None
    _latest: list[tuple[bytes, tuple[Floats, Floats]] | None] = field(default_factory=lambda: [None], init=False)
    """Every block of a pass asks for the same."""

    @lazy
    def is_moderate(self) -> bool:
        """Whether float32 can hold the raw terms."""
        return bool(self.scale.min(initial=1) > 1e-20 and self.scale.max(initial=1) < 1e20)

    def raw(self, coefficients: Floats, width: int) -> tuple[Floats, Floats]:
        """Coefficients (k, width) of the raw terms, and constants (k,), that give the same scores."""
        key, latest = coefficients.tobytes(), self._latest[0]
        if latest is None or latest[0] != key:
            latest = self._latest[0] = key, self._raw(coefficients, width)
        return latest[1]

    def _raw(self, coefficients: Floats, width: int) -> tuple[Floats, Floats]:
        raw = scaled = coefficients / self.scale
        constants = -(scaled @ self.centre)
        if self.kept is not None:
            raw = np.zeros((len(scaled), width))
            raw[:, self.kept] = scaled
        if self.refills is not None:
            raw[:, self.refills.gaps] += raw[:, self.refills.values] * self.refills.changes
        return raw, constants

    def refilled(self, columns: Floats, first: int = 0) -> Floats:
        """Of columns that start at the raw term `first`."""
        assert self.refills is not None
        columns = columns.copy(order="K")
        columns[:, self.refills.values - first] += columns[:, self.refills.gaps - first] * self.refills.changes
        return columns

    def sums(self, raw: Floats, totals: Floats) -> Floats:
        """Sums (k, d) of some values times each term, from those for the raw terms and the values' `totals` (k, 1)."""
        raw = raw if self.refills is None else self.refilled(raw)
        return np.asarray(((raw if self.kept is None else raw[:, self.kept]) - totals * self.centre) / self.scale)
