"""Second derivatives of each row's loss with respect to its k scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat_models.arrays import Floats


@dataclass(frozen=True)
class Curvature:
    """For each row, the symmetric k × k matrix diag(diagonal) + Σ u·vᵀ over `pairs`. All are (n, k)."""

    diagonal: Floats
    pairs: tuple[tuple[Floats, Floats], ...] = ()

    def entry(self, a: int, b: int) -> Floats:
        own = self.diagonal[:, a] if a == b else np.zeros(len(self.diagonal))
        for u, v in self.pairs:
            own = own + u[:, a] * v[:, b]
        return own

    def own(self) -> Floats:
        """The diagonal entries, (n, k)."""
        return sum((u * v for u, v in self.pairs), self.diagonal)

    def times(self, change: Floats) -> Floats:
        product = self.diagonal * change
        for u, v in self.pairs:
            product += u * np.einsum("nk,nk->n", v, change)[:, None]
        return product

    def scaled(self, factor: Floats) -> "Curvature":
        """Each row's matrix times that row's factor."""
        column = factor[:, None]
        return Curvature(self.diagonal * column, tuple((u * column, v) for u, v in self.pairs))

    def astype(self, precision: Any) -> "Curvature":
        pairs = tuple((u.astype(precision, copy=False), v.astype(precision, copy=False)) for u, v in self.pairs)
        return Curvature(self.diagonal.astype(precision, copy=False), pairs)

    def without(self, score: int) -> "Curvature":
        def cut(values: Floats) -> Floats:
            return np.delete(values, score, axis=1)

        return Curvature(cut(self.diagonal), tuple((cut(u), cut(v)) for u, v in self.pairs))

    def matrices(self) -> Floats:
        """Written out, (n, k, k)."""
        diagonal = self.diagonal[:, :, None] * np.eye(self.diagonal.shape[1])
        return sum((u[:, :, None] * v[:, None, :] for u, v in self.pairs), diagonal)
