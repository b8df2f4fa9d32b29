"""Fitted coefficients, in the user's own units, and the scores that they give."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any

import numpy as np

from betahat_models.core import expressions as ex
from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import block_slices
from betahat_models.core.lazy import lazy
from betahat_models.families.losses import soft_norm
from betahat_models.options import Activation
from betahat_models.schema.features import Features
from betahat_models.schema.words import entry_rows
from betahat_models.terms.blocks import activate, activation_expression
from betahat_models.terms.design import Design
from betahat_models.terms.term import Inputs

LARGEST_SCORE = 1e150
"""A row whose score reaches this is refused."""
_TAME = 1e30
"""No feature passes 1e100, so with coefficients below this even a sum of squared scores is finite."""


def sum_of_squares(scores: Floats) -> float:
    """Sum the squared scores, which is the quickest way to learn that none is NaN or huge."""
    return float((one := scores.item()) * one if scores.size == 1 else np.vdot(scores, scores))


@dataclass(frozen=True)
class Scorer:
    design: Design
    coefficients: Floats
    """(k, d), or the hidden layer's (units, d)."""
    output: Floats | None = None
    """After a hidden layer, (k, 1 + units) with the intercept first."""
    activation: Activation = "identity"
    tau: float | None = None
    """Of logit normalisation, which is part of the served scores."""

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what was prepared for scoring, whose functions cannot be pickled."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def scores(self, features: Features) -> Floats:
        """Score rows (n, k), on the scale of the family's link. The scores may overflow."""
        if self._plain is not None:
            slopes, intercepts = self._plain
            rows = features.numbers
            scores: Floats = rows.dot(slopes) if rows.flags.forc else rows @ slopes  # `dot` would copy a strided view.
            scores += intercepts
            scores = features.with_offset(scores)
            if not math.isnan(sum_of_squares(scores)):  # A gap spreads to its row's score.
                return scores
        parts = [self._scores(block) for block in self._blocks(features, self.design.dense_width)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def std_errors(self, features: Features, root: Floats) -> Floats:
        """The standard error of each row's single score, from a root of the coefficients' covariance."""
        blocks = self._blocks(features, self.design.width)
        scoring = self.design.scoring(root.T)
        return np.concatenate([np.linalg.norm(scoring(block), axis=1) for block in blocks])

    def explain(self, features: Features) -> tuple[Floats, Floats]:
        """Each feature's share (n, features, k) of the distance from the baseline (k,) to the score.

        The baseline is the score of the training average of every term. Through a hidden layer or a
        normalisation, shares follow the secant from there, so they still add up exactly.
        """
        start = self.design.means[None] @ self.coefficients.T
        shares = [self._shares(block, start) for block in self._blocks(features, self.design.width)]
        return np.concatenate(shares), self._normalised(self._outputs(start))[0]

    def explain_words(self, features: Features, is_one_score: bool) -> dict[str, list[dict[str, Any]]]:
        """For each free text and each row, what each word adds to the score, or to each, from the largest."""
        start = self.design.means[None] @ self.coefficients.T
        inputs = Inputs.of(features, self.design.fill)
        reached = self._scoring(features)
        explained = {}
        for term, slopes, _ in self.design.word_terms(self.coefficients):
            values = term.encode(inputs)
            rows = entry_rows(values)
            shares = self._passed_on((values.data[:, None] * slopes[values.indices])[:, None], reached[rows], start)
            order = np.lexsort((-np.abs(shares).max(axis=(1, 2)), rows))
            added = shares[order, 0, 0] if is_one_score else shares[order, 0]
            pairs = list(zip(map(term.words.__getitem__, values.indices[order]), added.tolist(), strict=True))
            explained[term.label] = [dict(pairs[first:end]) for first, end in pairwise(values.indptr)]
        return explained

    def expression(self) -> ex.Expression:
        """Express `scores` for an export. A row whose score is too large to serve is refused."""
        scores = self.design.expression(self.coefficients)
        if self.output is not None:
            scores = activation_expression(self.activation, scores) @ self.output[:, 1:].T + self.output[:, 0]
        if self.tau is not None:
            scores = scores / (ex.apply("sqrt", ex.Reduce("sum", scores * scores) + 1.0) * self.tau)
        for offset in self.design.schema.offsets:
            scores = scores + offset.expression()
        return ex.Checked(scores, ~(abs(scores) < LARGEST_SCORE))

    @lazy
    def stated(self) -> Floats:
        """The coefficients as the report and the plots give them."""
        return self.design.stated(self.coefficients)

    @np.errstate(over="ignore", invalid="ignore")
    def influences(self, deviations: Floats | None) -> Floats:
        """For each of `Schema.indexed`, about the variance of its part of the scores.

        Without the numbers' `deviations`, a quarter of each range stands in. A hidden layer is taken to be straight.
        """
        coefficients = self.coefficients
        if self.output is not None:
            coefficients = coefficients * np.linalg.norm(self.output[:, 1:], axis=0)[:, None]
        elif np.ptp(coefficients[:, self.design.intercept :], axis=0).any():  # Only differences between classes count.
            coefficients = coefficients - coefficients.mean(axis=0)
        if deviations is None:
            deviations = np.diff(self.design.schema.ranges, axis=0)[0] / 4
        return np.nan_to_num(self.design.variances(coefficients, deviations))

    def by_influence(self, deviations: Floats | None) -> list[int]:
        """The indices of the features, from the most influential."""
        return list(np.argsort(-self.influences(deviations), kind="stable").tolist())

    @lazy
    def _scoring(self) -> Callable[[Features], Floats]:
        return self.design.scoring(self.coefficients)

    def _blocks(self, features: Features, width: int) -> list[Features]:
        return [features.take(rows) for rows in block_slices(len(features.numbers), width + len(self.coefficients))]

    def _scores(self, features: Features) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.from_layer(self._scoring(features), features)

    def from_layer(self, sums: Floats, features: Features) -> Floats:
        """Finish the scores from the sums of terms times `coefficients`, which may be overwritten."""
        return features.with_offset(self._normalised(self._outputs(sums)))

    @lazy
    def _plain(self) -> tuple[Floats, Floats | float] | None:
        """The slopes (p, k) and the intercepts, where a row with no gaps is one product that cannot overflow."""
        if not self.design.is_plain or self.output is not None or self.tau is not None:
            return None
        if not np.abs(self.coefficients).max(initial=0) < _TAME:
            return None
        intercepts = self.coefficients[None, :, 0].copy() if self.design.intercept else 0.0
        return self.design.padded(self.coefficients), intercepts

    def _outputs(self, inputs: Floats) -> Floats:
        if self.output is None:
            return inputs
        return np.asarray(activate(self.activation, inputs)[0] @ self.output[:, 1:].T + self.output[:, 0])

    def _normalised(self, outputs: Floats) -> Floats:
        return outputs if self.tau is None else outputs / (self.tau * soft_norm(outputs))

    def _shares(self, features: Features, start: Floats) -> Floats:
        shares = self.design.contributions(features, self.coefficients)
        return self._passed_on(shares, start + shares.sum(axis=1), start)

    def _passed_on(self, shares: Floats, inputs: Floats, start: Floats) -> Floats:
        """Take shares of the way from `start` to each row's linear scores, its `inputs`, through what follows those."""
        if self.output is not None:
            values, slopes = activate(self.activation, inputs)
            before = activate(self.activation, start)[0]
            apart = np.abs(inputs - start) > 1e-9
            secants = np.where(apart, (values - before) / np.where(apart, inputs - start, 1), slopes)
            shares = (shares * secants[:, None]) @ self.output[:, 1:].T
        if self.tau is not None:
            # 1/r − 1/r₀ = −(z − z₀)·(z + z₀) / (r·r₀·(r + r₀)), which is linear in the shares of z − z₀.
            z = self._outputs(inputs)
            z0 = self._outputs(start)
            r = soft_norm(z)
            r0 = soft_norm(z0)
            along = np.einsum("nfk,nk->nf", shares, (z + z0) / (r * r0 * (r + r0)))
            shares = (shares / r[:, None] - along[:, :, None] * z0) / self.tau
        return shares
