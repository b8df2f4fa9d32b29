"""Cox's partial likelihood as an objective. A row's loss depends on all those at risk with it, so it cannot stream."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from betahat_models.core.arrays import Floats, Mask
from betahat_models.core.dataset import block_slices, collect
from betahat_models.families.survival import Hazards, RiskSets
from betahat_models.solvers.objective import Objective
from betahat_models.terms.blocks import Block, DesignMatrix, assembled


def in_order_of_risk(objective: Objective, as_repeated: bool) -> "PartialObjective":
    """Make the partial likelihood of an objective's rows, which are copied in the order of their risk sets."""
    blocks = collect(objective.data, lambda block: block)
    weights = np.concatenate([block.weights for block in blocks])
    sets = RiskSets(np.concatenate([block.y[:, 0] for block in blocks]), weights, as_repeated)
    ranks = np.empty(len(weights), dtype=int)
    ranks[sets.order] = np.arange(len(sets.order))
    dense = np.empty((len(sets.order), blocks[0].terms.dense_width))
    levels = []
    start = 0
    for block in blocks:
        terms = block.terms.explicit()
        used = slice(None) if block.weights.all() else block.weights > 0
        dense[ranks[start : start + len(block.y)][used]] = terms.dense[used]
        levels.append(terms.sparse)
        start += len(block.y)
    sparse = None if levels[0] is None else scipy.sparse.vstack(levels, format="csr")[sets.order]
    offset = None if blocks[0].offset is None else np.concatenate([block.offset for block in blocks])[sets.order]
    rows = Block(DesignMatrix(dense, sparse), sets.events[:, None], sets.weights, offset)
    return replace(PartialObjective(**vars(objective)), memo={"risk sets": (sets, rows)})


@dataclass(frozen=True)
class PartialObjective(Objective):
    """No intercept changes a partial likelihood, so ½·intercept² is added to hold it at 0."""

    @property
    def sets(self) -> RiskSets:
        sets: RiskSets = self.memo["risk sets"][0]
        return sets

    @property
    def _rows(self) -> Block:
        rows: Block = self.memo["risk sets"][1]
        return rows

    def _hazards(self, theta: Floats) -> Hazards:
        rows = self._rows
        return self._latest(
            "hazards", theta, lambda: self.sets.hazards(rows.with_offset(rows.terms.times(theta[None]))[:, 0])
        )

    def loss(self, theta: Floats) -> tuple[float, Floats]:
        sets = self.sets
        hazards = self._hazards(theta)
        residuals = (hazards.expected - sets.events) * sets.weights / self.total_weight
        gradient = self._rows.terms.transposed_times(residuals[:, None])[0]
        gradient[0] = theta[0]
        # Measuring the sets in their least weight keeps the loss above 0, and free of the weights' scale.
        value = -hazards.log_likelihood - sets.totals.sum() * np.log(sets.weights.min())
        return float(value / self.total_weight + theta[0] ** 2 / 2), gradient

    def loss_hessian(self, theta: Floats, active: Mask | None = None, precision: Any = np.float64) -> Floats:
        """Sum the covariance of the terms in each step's risk set: their mean products, less those of their means."""
        sets = self.sets
        hazards = self._hazards(theta)
        terms = self._rows.terms if active is None else self._rows.terms.select(active)
        weights = hazards.expected * sets.weights
        parts = ((terms.take(rows), weights[rows]) for rows in block_slices(len(weights), terms.dense.shape[1]))
        hessian = assembled(tuple(map(sum, zip(*(part.cross(by, part) for part, by in parts), strict=True))))
        stay, mixed, leave = self._products(hazards)
        for times, whole, rest in self._sums_at_risk(terms, hazards):
            root = np.sqrt(stay[times])
            first = whole * root[:, None] + rest * (mixed[times] / root)[:, None]
            tied = np.flatnonzero(leave[times])
            second = rest[tied] * np.sqrt(np.maximum(leave[times] - (mixed[times] / root) ** 2, 0))[tied, None]
            hessian -= first.T @ first + second.T @ second
        hessian /= self.total_weight
        hessian[0] = hessian[:, 0] = 0.0
        hessian[0, 0] = 1.0
        return hessian

    def _products(self, hazards: Hazards) -> tuple[Floats, Floats, Floats]:
        """Sum hazard / risks over each time's steps, times (1 − f)², f(1 − f) and f², where f is the share gone."""
        sets = self.sets
        scale = hazards.steps / hazards.sums
        left = 1 - sets.gone
        return sets.by_time(scale * left**2), sets.by_time(scale * left * sets.gone), sets.by_time(scale * sets.gone**2)

    def _sums_at_risk(self, terms: DesignMatrix, hazards: Hazards) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield runs of times, with the sums of risks times terms: over all at risk, and over those with no event."""
        sets = self.sets
        edges = np.append(0, np.column_stack([sets.starts, sets.ends]))
        risks = (hazards.risks * sets.weights)[: edges[-1]]
        runs = scipy.sparse.csr_array((risks, np.arange(len(risks)), edges), (len(edges) - 1, len(sets.order)))
        reached: Any = 0.0
        width = terms.dense.shape[1] + (0 if terms.sparse is None else terms.sparse.shape[1])
        for times in block_slices(len(sets.ends), 2 * width):
            part = runs[2 * times.start : 2 * times.stop]
            sums = DesignMatrix(part @ terms.dense, None if terms.sparse is None else part @ terms.sparse).to_array()
            sums[0] += reached
            np.cumsum(sums, axis=0, out=sums)
            reached = sums[-1]
            yield times, sums[1::2], sums[::2]

    def score_residuals(self, theta: Floats) -> Floats:
        """Find each row's part (n, d) of the gradient for a unit of weight, in the `order` of the risk sets."""
        sets = self.sets
        hazards = self._hazards(theta)
        runs = [sums for _, *sums in self._sums_at_risk(self._rows.terms, hazards)]
        whole, rest = map(np.concatenate, zip(*runs, strict=True))
        stay, mixed, leave = (values[:, None] for values in self._products(hazards))
        gone = mixed * whole + leave * rest
        residuals = self._rows.terms.to_array() * (sets.events - hazards.expected)[:, None]
        residuals += hazards.risks[:, None] * sets.while_at_risk(stay * whole + mixed * rest + gone, gone)
        shares = (sets.by_time(hazards.steps * share) / sets.totals for share in (1 - sets.gone, sets.gone))
        means = next(shares)[:, None] * whole + next(shares)[:, None] * rest
        residuals[sets.events] -= means[sets.time_of_row[sets.events]]
        return np.asarray(residuals)

    def log_baseline(self, theta: Floats, horizon: float) -> float:
        """Find the log cumulative hazard of a score of 0. A fold with no event by then gets half that of its first."""
        times, logs = self.sets.baseline(self._hazards(theta))
        passed = int(times.searchsorted(horizon, side="right"))
        return float(logs[passed - 1] if passed else logs[0] - np.log(2))
