"""Fitted coefficients, in the user's own units, and the scores that they give."""

import math
from dataclasses import dataclass

import numpy as np

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import block_slices
from betahat_models.core.lazy import lazy
from betahat_models.families.losses import soft_norm
from betahat_models.options.fitting import Activation
from betahat_models.schema.features import Features
from betahat_models.terms.design import Design
from betahat_models.terms.layers import activate

LARGEST_SCORE = 1e150
"""A row whose score reaches this is refused."""
_TAME = 1e30
"""No feature passes 1e100, so with coefficients below this even a sum of squared scores is finite."""


def sum_of_squares(scores: Floats) -> float:
    """The quickest way to learn that no score is NaN or huge."""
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

    def scores(self, features: Features) -> Floats:
        """(n, k): a regression's value, a logistic model's log odds, or a logit for each class. They may overflow."""
        if self._plain is not None:
            (slopes, intercepts), rows = self._plain, features.numbers
            scores: Floats = rows.dot(slopes) if rows.flags.forc else rows @ slopes  # `dot` would copy a strided view.
            scores += intercepts
            scores = features.with_offset(scores)
            if not math.isnan(sum_of_squares(scores)):  # A gap spreads to its row's score.
                return scores
        parts = [self._scores(block) for block in self._blocks(features, self.design.dense_width)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def std_errors(self, features: Features, root: Floats) -> Floats:
        """Of a single score, from a root of the coefficients' covariance."""
        blocks = self._blocks(features, self.design.width)
        return np.concatenate([np.linalg.norm(self.design.times(block, root.T), axis=1) for block in blocks])

    def explain(self, features: Features) -> tuple[Floats, Floats]:
        """Each feature's share (n, features, k) of the distance from the baseline (k,) to the score.

        The baseline is the score of the training average of every term. Through a hidden layer or a
        normalisation, shares follow the secant from there, so they still add up exactly.
        """
        start = self.design.means[None] @ self.coefficients.T
        shares = [self._shares(block, start) for block in self._blocks(features, self.design.width)]
        return np.concatenate(shares), self._normalised(self._outputs(start))[0]

    def _blocks(self, features: Features, width: int) -> list[Features]:
        return [features.take(rows) for rows in block_slices(len(features.numbers), width + len(self.coefficients))]

    def _scores(self, features: Features) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return features.with_offset(self._normalised(self._outputs(self.design.times(features, self.coefficients))))

    @lazy
    def _plain(self) -> tuple[Floats, Floats | float] | None:
        """The slopes (p, k) and the intercepts, where a row with no gaps is one product that cannot overflow."""
        if not self.design.is_plain or self.output is not None or self.tau is not None:
            return None
        if not np.abs(self.coefficients).max(initial=0) < _TAME:
            return None
        intercept = self.design.intercept
        return self.coefficients[:, int(intercept) :].T, self.coefficients[None, :, 0].copy() if intercept else 0.0

    def _outputs(self, inputs: Floats) -> Floats:
        if self.output is None:
            return inputs
        return np.asarray(activate(self.activation, inputs)[0] @ self.output[:, 1:].T + self.output[:, 0])

    def _normalised(self, outputs: Floats) -> Floats:
        return outputs if self.tau is None else outputs / (self.tau * soft_norm(outputs))

    def _shares(self, features: Features, start: Floats) -> Floats:
        design = self.design
        moved = design.matrix(features) - design.means
        inputs = start + moved @ self.coefficients.T
        owners = np.array([None] * design.intercept + design.owners, dtype=object)
        shares = np.zeros((len(moved), len(design.schema.features), len(self.coefficients)))
        for place, feature in enumerate(design.schema.features):
            own = owners == feature.name
            shares[:, place] = moved[:, own] @ self.coefficients[:, own].T
        if self.output is not None:
            (values, slopes), before = activate(self.activation, inputs), activate(self.activation, start)[0]
            apart = np.abs(inputs - start) > 1e-9
            secants = np.where(apart, (values - before) / np.where(apart, inputs - start, 1), slopes)
            shares = (shares * secants[:, None]) @ self.output[:, 1:].T
        if self.tau is not None:
            # 1/r − 1/r₀ = −(z − z₀)·(z + z₀) / (r·r₀·(r + r₀)), which is linear in the shares of z − z₀.
            z, z0 = self._outputs(inputs), self._outputs(start)
            r, r0 = soft_norm(z), soft_norm(z0)
            along = np.einsum("nfk,nk->nf", shares, (z + z0) / (r * r0 * (r + r0)))
            shares = (shares / r[:, None] - along[:, :, None] * z0) / self.tau
        return shares
