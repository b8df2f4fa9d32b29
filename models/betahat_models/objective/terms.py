"""A block of the design matrix, which is centred and scaled without being copied."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from betahat_models.arrays import Floats, Integers, Mask


@dataclass(frozen=True)
class Terms:
    """The (n, d) matrix ([1, dense, sparse] − centre) / scale.

    The column of ones is there only with `intercept`. `centre` and `scale` are (d,), or both None;
    the centre of the intercept and of a sparse column is 0.
    """

    dense: Floats
    sparse: Any = None
    intercept: bool = False
    centre: Floats | None = None
    scale: Floats | None = None

    @property
    def _dense_columns(self) -> slice:
        return slice(int(self.intercept), self.intercept + self.dense.shape[1])

    def times(self, coefficients: Floats) -> Floats:
        """Scores (n, k) from coefficients (k, d)."""
        constant = coefficients[:, 0] if self.intercept else 0.0
        if self.centre is not None:
            coefficients = coefficients / self.scale
            constant = constant - coefficients @ self.centre
        scores: Floats = self.dense @ coefficients[:, self._dense_columns].T
        if self.sparse is not None:
            scores += self.sparse @ coefficients[:, self._dense_columns.stop :].T
        scores += constant
        return scores

    def transposed_times(self, values: Floats) -> Floats:
        """Sums (k, d) over the rows, of values (n, k) times each term."""
        total = values.sum(axis=0)[:, None]
        parts = [total] * self.intercept + [values.T @ self.dense]
        if self.sparse is not None:
            parts.append((self.sparse.T @ values).T)
        sums = np.concatenate(parts, axis=1)
        return sums if self.centre is None else (sums - total * self.centre) / self.scale

    def take(self, rows: Integers | Mask | slice) -> "Terms":
        return replace(self, dense=self.dense[rows], sparse=None if self.sparse is None else self.sparse[rows])

    def explicit(self) -> "Terms":
        """The same matrix, written out. Products of two terms need this: they would cancel otherwise."""
        if self.centre is None and not self.intercept:
            return self
        columns, sparse = self._dense_columns, self.sparse
        dense = np.empty((len(self.dense), columns.stop))
        dense[:, : columns.start] = 1.0
        if self.centre is None or self.scale is None:
            dense[:, columns] = self.dense
        else:
            np.subtract(self.dense, self.centre[columns], out=dense[:, columns])
            dense *= 1 / self.scale[: columns.stop]
            if sparse is not None:
                sparse = sparse @ scipy.sparse.diags_array(1 / self.scale[columns.stop :])
        return Terms(dense, sparse)

    def select(self, wanted: Mask) -> "Terms":
        """Some of the columns, written out."""
        whole = self.explicit()
        if wanted.all():
            return whole
        split = whole.dense.shape[1]
        sparse = None if whole.sparse is None else whole.sparse[:, np.flatnonzero(wanted[split:])]
        return Terms(whole.dense[:, wanted[:split]], sparse)

    def to_array(self) -> Floats:
        whole = self.explicit()
        return whole.dense if whole.sparse is None else np.hstack([whole.dense, whole.sparse.toarray()])

    def squares(self, weights: Floats) -> Floats:
        """Sums (k, d) over the rows, of weights (n, k) times each term squared."""
        whole = self.explicit()
        return Terms(whole.dense**2, None if whole.sparse is None else whole.sparse**2).transposed_times(weights)

    def cross(self, weights: Floats, other: "Terms") -> Any:
        """Xᵀ·diag(weights)·Y of two explicit blocks: an array, or a sparse array where they have one."""
        if other is self and weights.min() >= 0:
            # One operand twice lets BLAS work out half of the symmetric result.
            rooted = self.dense * np.sqrt(weights)[:, None]
            dense = rooted.T @ rooted
        else:
            dense = (self.dense * weights[:, None]).T @ other.dense
        if self.sparse is None:
            return dense
        left, right = self.sparse * weights[:, None], other.sparse * weights[:, None]
        corners = [[dense, (right.T @ self.dense).T], [left.T @ other.dense, left.T @ other.sparse]]
        return scipy.sparse.block_array(
            [[scipy.sparse.coo_array(part) for part in row] for row in corners], format="csr"
        )


@dataclass(frozen=True)
class Block:
    """Terms (n, d), targets (n, k) and weights (n,). A held-out row has the weight 0."""

    terms: Terms
    y: Floats
    weights: Floats

    def take(self, rows: Integers | Mask | slice) -> "Block":
        return Block(self.terms.take(rows), self.y[rows], self.weights[rows])
