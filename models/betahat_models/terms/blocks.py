"""Blocks of the design matrix, centred and scaled without a copy, and the layers that turn them into scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import scipy

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats, Integers, Mask, by_column, product, scores_of, sums_of, take_rows
from betahat_models.core.lazy import lazy
from betahat_models.families.losses import expit
from betahat_models.options import Activation


@dataclass(frozen=True)
class Refills:
    """Gaps that a fold fills with its own median: the column `values` gains `changes` times the indicator `gaps`."""

    values: Integers
    gaps: Integers
    changes: Floats


@dataclass(frozen=True)
class Standardizer:
    """The d columns (raw[kept] − centre) / scale, after any `refills`.

    It is applied to coefficients and to sums rather than to rows, so all folds can share one copy of those.
    """

    centre: Floats
    scale: Floats
    kept: Integers | None = None
    """In rising order. None keeps all."""
    refills: Refills | None = None

    @lazy
    def is_moderate(self) -> bool:
        """Whether float32 can hold the raw columns."""
        return bool(self.scale.min(initial=1) > 1e-20 and self.scale.max(initial=1) < 1e20)

    def raw(self, coefficients: Floats, width: int) -> tuple[Floats, Floats]:
        """Find the coefficients (k, width) of the raw columns, and the constants (k,), that give the same scores."""
        raw = scaled = coefficients / self.scale
        constants = -(scaled @ self.centre)
        if self.kept is not None:
            raw = np.zeros((len(scaled), width))
            raw[:, self.kept] = scaled
        if self.refills is not None:
            raw[:, self.refills.gaps] += raw[:, self.refills.values] * self.refills.changes
        return raw, constants

    def refilled(self, columns: Floats, first: int = 0) -> Floats:
        """Apply the refills to a copy of columns that start at the raw column `first`."""
        assert self.refills is not None
        columns = columns.copy(order="K")
        columns[:, self.refills.values - first] += columns[:, self.refills.gaps - first] * self.refills.changes
        return columns

    def sums(self, raw: Floats, totals: Floats) -> Floats:
        """Turn sums of values times each raw column into those (k, d) for its own, given the values' `totals`."""
        raw = raw if self.refills is None else self.refilled(raw)
        return np.asarray(((raw if self.kept is None else raw[:, self.kept]) - totals * self.centre) / self.scale)


Products: TypeAlias = tuple[Any, ...]
"""Xᵀ·W·Y in parts that can be summed: dense by dense, and then any three corners that have sparse columns."""


@dataclass(frozen=True)
class DesignMatrix:
    """The (n, d) matrix that `basis` makes of the raw columns [1, dense, sparse].

    The column of ones is there only with `intercept`. Neither it nor a sparse column is ever centred.
    """

    dense: Floats
    sparse: Any = None
    intercept: bool = False
    basis: Standardizer | None = None

    @property
    def dense_width(self) -> int:
        """How many of the columns, the first ones, are not sparse."""
        split = self.intercept + self.dense.shape[1]
        kept = None if self.basis is None else self.basis.kept
        return split if kept is None else int(np.searchsorted(kept, split))

    def times(self, coefficients: Floats) -> Floats:
        """Scores (n, k) from coefficients (k, d)."""
        start = int(self.intercept)
        split = self.intercept + self.dense.shape[1]
        constants: Any = coefficients[:, 0] if start else None
        if self.basis is not None:
            width = split if self.sparse is None else split + self.sparse.shape[1]
            coefficients, shifts = self.basis.raw(coefficients, width)
            constants = shifts + constants if start else shifts
        scores = scores_of(self.dense, coefficients[:, start:split])
        if self.sparse is not None:
            scores += self.sparse @ coefficients[:, split:].T
        if constants is not None:
            scores += constants
        return scores

    def transposed_times(self, values: Floats) -> Floats:
        """Sums (k, d) over the rows, of values (n, k) times each column."""
        sums = sums_of(self.dense, values)
        if self.sparse is not None:
            sums = np.concatenate([sums, (self.sparse.T @ values).T], axis=1)
        if self.basis is None and not self.intercept:
            return sums
        totals = np.einsum("nk->k", values)[:, None]
        sums = np.concatenate([totals, sums], axis=1) if self.intercept else sums
        return sums if self.basis is None else self.basis.sums(sums, totals)

    def take(self, rows: Integers | Mask | slice) -> "DesignMatrix":
        sparse = None if self.sparse is None else self.sparse[rows]
        return DesignMatrix(take_rows(self.dense, rows), sparse, self.intercept, self.basis)

    def explicit(self, precision: Any = np.float64) -> "DesignMatrix":
        """The same matrix, written out. Products of two columns need this: they would cancel otherwise."""
        if self.basis is None and not self.intercept and self.dense.dtype == precision:
            return self
        order: Any = "F" if self.dense.strides[0] < self.dense.strides[1] else "C"
        dense = np.empty((len(self.dense), self.dense_width), precision, order)
        self.write(slice(0, dense.shape[1]), dense)
        return DesignMatrix(dense, self.levels())

    def write(self, columns: slice, out: Floats) -> None:
        """Write out a run of the dense columns."""
        basis = self.basis
        start = int(self.intercept)
        source = self.dense
        if basis is not None and out.dtype != np.float64 and not basis.is_moderate:
            exact = np.empty(out.shape)
            self.write(columns, exact)
            out[:] = exact
            return
        if basis is not None and basis.refills is not None:
            source = basis.refilled(source, start)
        ones = int(columns.start < start <= columns.stop)
        if basis is None or basis.kept is None:
            source = source[:, max(columns.start - start, 0) : max(columns.stop - start, 0)]
        else:
            source = take_rows(source.T, basis.kept[columns][ones:] - start).T
        out[:, :ones] = 1.0
        out[:, ones:] = source
        if basis is not None:
            by_column(np.subtract, out, basis.centre[columns].astype(out.dtype, copy=False), out)
            by_column(np.multiply, out, (1 / basis.scale[columns]).astype(out.dtype, copy=False), out)

    def levels(self) -> Any:
        """The sparse columns, scaled, if there are any."""
        basis = self.basis
        sparse = self.sparse
        split = self.dense_width
        if basis is None or sparse is None:
            return sparse
        if basis.kept is not None:
            sparse = sparse[:, basis.kept[split:] - self.intercept - self.dense.shape[1]]
        return with_values(sparse, sparse.data / basis.scale[split:][sparse.indices])

    def select(self, wanted: Mask) -> "DesignMatrix":
        """Pick some columns of an explicit matrix."""
        if wanted.all():
            return self
        split = self.dense.shape[1]
        sparse = None if self.sparse is None else self.sparse[:, np.flatnonzero(wanted[split:])]
        return DesignMatrix(self.dense[:, wanted[:split]], sparse)

    def to_array(self) -> Floats:
        whole = self.explicit(self.dense.dtype)
        return whole.dense if whole.sparse is None else np.hstack([whole.dense, whole.sparse.toarray()])

    def squares(self, weights: Floats) -> Floats:
        """Sums (k, d) over the rows, of weights (n, k) times each column squared."""
        whole = self.explicit(self.dense.dtype)
        return DesignMatrix(whole.dense**2, None if whole.sparse is None else whole.sparse**2).transposed_times(weights)

    def cross(self, weights: Floats, other: "DesignMatrix") -> Products:
        """Xᵀ·diag(weights)·Y of two explicit blocks, in their own precision."""
        columns = self.dense
        if other is self and (least := np.minimum.reduce(weights, initial=1)) >= 0:
            # One operand twice lets BLAS work out half of the symmetric result.
            unit = least == 1 and weights.max(initial=1) == 1
            rooted = columns if unit else columns * np.sqrt(weights).astype(columns.dtype, copy=False)[:, None]
            dense = product(rooted.T, rooted)
        else:
            dense = product((columns * weights.astype(columns.dtype, copy=False)[:, None]).T, other.dense)
        dense = dense.astype(np.float64, copy=False)
        if self.sparse is None:
            return (dense,)
        left = _weighted(self.sparse, weights).T
        lower = left @ other.dense
        upper = lower.T if other is self else (_weighted(other.sparse, weights).T @ columns).T
        return dense, upper, lower, left @ other.sparse


def with_values(sparse: Any, values: Floats) -> Any:
    """A matrix with other values in the same cells as this one."""
    return scipy.sparse.csr_array((values, sparse.indices, sparse.indptr), sparse.shape)


def _weighted(sparse: Any, weights: Floats) -> Any:
    return with_values(sparse, sparse.data * np.repeat(weights, np.diff(sparse.indptr)))


def assembled(parts: Products) -> Floats:
    if len(parts) == 1:
        return np.asarray(parts[0])
    return np.block([[parts[0], parts[1]], [parts[2], parts[3].toarray()]])


@dataclass(frozen=True)
class Block:
    """A design matrix (n, d), targets (n, k) and weights (n,). A held-out row has the weight 0."""

    terms: DesignMatrix
    y: Floats
    weights: Floats
    offset: Floats | None
    """(n, 1). It has no default, so that no block is made from another without it."""
    latest: list[tuple[Floats, Floats]] = field(default_factory=list, init=False, compare=False)
    """The parameters at which the loss was last worked out, and the scores there, if a row has only one."""

    def take(self, rows: Integers | Mask | slice) -> "Block":
        offset = None if self.offset is None else self.offset[rows]
        return Block(self.terms.take(rows), take_rows(self.y, rows), self.weights[rows], offset)

    def with_offset(self, scores: Floats) -> Floats:
        """Add the offset, in place, to what the parameters give."""
        if self.offset is not None:
            scores += self.offset
        return scores

    @property
    def net_y(self) -> Floats:
        """The targets less the offset, which is what least squares leaves to the terms."""
        return self.y if self.offset is None else self.y - self.offset

    @staticmethod
    def joined(blocks: Sequence["Block"]) -> "Block":
        """One block of all their rows, with its terms written out."""
        terms, y, weights, offsets = zip(*((b.terms.to_array(), b.y, b.weights, b.offset) for b in blocks), strict=True)
        offset = None if offsets[0] is None else np.concatenate(offsets)
        return Block(DesignMatrix(np.concatenate(terms)), np.concatenate(y), np.concatenate(weights), offset)

    def weighed(self) -> "Block":
        """The rows that have a weight."""
        return self if self.weights.all() else self.take(self.weights > 0)


Backward: TypeAlias = Callable[[Floats], Floats]
"""Takes a gradient with respect to the scores, and gives the one with respect to the parameters."""


@dataclass(frozen=True)
class Linear:
    """Scores that are linear in the parameters, which are the flattened (scores, width) coefficients."""

    scores: int
    width: int
    level_runs: tuple[range, ...] = ()
    """The sparse columns of each feature's levels, where the first column is an intercept."""

    def matrix(self, theta: Floats) -> Floats:
        """Arrange the parameters, or anything with a row for each, as (scores, width, ...)."""
        return theta.reshape(self.scores, self.width, *theta.shape[1:])

    def forward(self, terms: DesignMatrix, theta: Floats) -> tuple[Floats, Backward]:
        return terms.times(self.matrix(theta)), lambda gradient: self.gathered(terms.transposed_times(gradient))

    def spread(self, by_term: Floats) -> Floats:
        """A value for each parameter, from one for each term."""
        return np.concatenate([by_term] * self.scores)

    def start(self) -> Floats:
        return self.spread(np.zeros(self.width))

    def gathered(self, sums: Floats) -> Floats:
        """Turn derivatives by the coefficients (scores, width, ...) into those by the parameters."""
        return sums.reshape(self.scores * self.width, *sums.shape[2:])


@dataclass(frozen=True)
class SharedSlopes(Linear):
    """Scores that differ by their intercepts alone. The parameters are those, and then the slopes."""

    def matrix(self, theta: Floats) -> Floats:
        slopes = np.broadcast_to(theta[self.scores :], (self.scores, self.width - 1, *theta.shape[1:]))
        return np.concatenate([theta[: self.scores, None], slopes], axis=1)

    def spread(self, by_term: Floats) -> Floats:
        return np.concatenate([by_term[:1]] * self.scores + [by_term[1:]])

    def gathered(self, sums: Floats) -> Floats:
        return np.concatenate([sums[:, 0], sums[:, 1:].sum(axis=0)])


def activate(activation: Activation, inputs: Floats, corner: float = 0.0) -> tuple[Floats, Floats]:
    """The outputs of hidden units, and their slopes. Within ±`corner` of 0, a ReLU is a parabola."""
    if activation == "relu" and corner:
        slopes = np.clip(inputs / (2 * corner) + 0.5, 0, 1)
        return np.maximum(inputs, corner * slopes**2), slopes
    if activation == "relu":
        return np.maximum(inputs, 0), inputs > 0
    if activation == "sigmoid":
        outputs = expit(inputs)
        return outputs, outputs * (1 - outputs)
    return inputs, np.ones_like(inputs)


def activation_expression(activation: Activation, inputs: ex.Expression) -> ex.Expression:
    return {"relu": ex.maximum(inputs, 0.0), "sigmoid": ex.expit(inputs), "identity": inputs}[activation]


@dataclass(frozen=True)
class Network:
    """One hidden layer. The parameters are its weights (units, width), then the outputs' (scores, 1 + units)."""

    scores: int
    width: int
    units: int
    activation: Activation
    corner: float = 0.0

    def layers(self, theta: Floats) -> tuple[Floats, Floats]:
        split = self.units * self.width
        return theta[:split].reshape(self.units, -1), theta[split:].reshape(self.scores, -1)

    def forward(self, terms: DesignMatrix, theta: Floats) -> tuple[Floats, Backward]:
        hidden, output = self.layers(theta)
        values, slopes = activate(self.activation, terms.times(hidden), self.corner)
        units = DesignMatrix(values, intercept=True)

        def backward(gradient: Floats) -> Floats:
            inner = terms.transposed_times(gradient @ output[:, 1:] * slopes)
            return np.concatenate([inner.ravel(), units.transposed_times(gradient).ravel()])

        return units.times(output), backward

    def spread(self, by_term: Floats) -> Floats:
        output = np.concatenate([[0.0], np.ones(self.units)])
        return np.concatenate([np.tile(by_term, self.units), np.tile(output, self.scores)])

    def start(self, seed: int, attempt: int) -> Floats:
        """Units that bend at even steps across the data, in random directions, under outputs near zero.

        With larger outputs, the first steps would undo them by flattening the units.
        """
        random = np.random.default_rng([seed, attempt])
        slopes = random.standard_normal((self.units, self.width - 1))
        slopes /= np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300
        hidden = 3 * np.column_stack([np.linspace(-1, 1, self.units + 2)[1:-1] * 1.3, slopes])
        output = 0.01 * random.standard_normal(self.scores * (1 + self.units)) / np.sqrt(1 + self.units)
        return np.concatenate([hidden.ravel(), output])
