"""One specification fitted in every fold, and scored on the rows that each held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from betahat_models.arrays import Floats, grouped, product
from betahat_models.dataset import collect
from betahat_models.estimation.encoded import Encoded
from betahat_models.estimation.estimator import Estimator
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.estimation.stack import Stack, can_stack
from betahat_models.features.training import Rows
from betahat_models.objective.basis import Basis
from betahat_models.objective.families import log_softmax, softplus
from betahat_models.scorer import Scorer
from betahat_models.solvers.solution import LOOSE, Accuracy
from betahat_models.tables.lazy import lazy
from betahat_models.validation.folds import NEVER, Folds

R = TypeVar("R")

_MAX_COPIED_CELLS = 1_000_000
"""Up to this size, held-out rows are picked out once and not for each penalty."""


@dataclass(frozen=True)
class Result:
    """Its arrays have the rows of `Folds.held_out`."""

    spec: Spec
    penalty: float
    estimates: list[Estimate]
    scores: Floats
    losses: Floats
    weights: Floats
    """With which the losses count."""

    @property
    def loss(self) -> float:
        return float(np.average(self.losses, weights=self.weights))


class Trial:
    def __init__(self, shared: Encoded, folds: Folds, spec: Spec) -> None:
        """`shared` has no splines. Their knots are learnt in each fold, which then needs terms of its own."""
        self.spec, self._shared, self._numbers = spec, shared, (numbers := folds.numbers)
        # Every solver reaches the same optimum, so the folds use the fastest, where there is just one.
        unique = spec.options.strength != 0 and not spec.options.hidden_units
        inner = replace(spec, final=False, options=replace(spec.options, solver="auto") if unique else spec.options)
        parts = [folds.trains(fold, np.arange(NEVER, NEVER + shared.groups)) for fold in numbers]
        self.estimators = [
            Estimator(Encoded(shared.rows_of(part).cached(), inner), None, inner)
            if spec.splines
            else Estimator(shared, part, inner)
            for part in parts
        ]

        def by_fold(rows: Rows) -> list[Rows]:
            order, runs = grouped(rows.folds, numbers)
            return list(map(rows.take(order).take, runs))

        held = shared.rows.map(by_fold)
        self._held = held.cached() if shared.size(None)[0] * len(spec.schema.features) <= _MAX_COPIED_CELLS else held

    @lazy
    def _stack(self) -> Stack | None:
        paths = [estimator.path for estimator in self.estimators]
        return Stack(paths) if can_stack(paths) else None

    def estimates(self, penalty: float, accuracy: Accuracy = LOOSE) -> list[Estimate]:
        """One for each fold. The first shows the others the way."""
        if penalty and self._stack is not None:
            return self._stack.estimates(penalty, accuracy)
        leader, *others = self.estimators
        return [leader.estimate(penalty, accuracy), *(other.estimate(penalty, accuracy, leader) for other in others)]

    def mean_losses(self, fitted: Sequence[list[Estimate]]) -> list[float]:
        """Of the folds' estimates at each of some penalties, in one pass."""
        scorers = [[estimate.scorer for estimate in fold] for fold in zip(*fitted, strict=True)]
        linear = scorers[0][0].output is None and scorers[0][0].tau is None
        stacked = [np.concatenate([scorer.coefficients for scorer in own]) for own in scorers]

        if (known := self._from_products(scorers, stacked)) is not None:
            return known

        def sums(fold: int, rows: Rows) -> Floats:
            if linear:
                scores = scorers[fold][0].design.times(rows.features, stacked[fold])
            else:
                scores = np.hstack([scorer.scores(rows.features) for scorer in scorers[fold]])
            weights = _counting(rows)
            return np.append(product(weights, self._losses(scores, rows.y)), weights.sum())

        totals = np.sum([part for parts in self.over_held_out(sums) for part in parts], axis=0)
        return list((totals[:-1] / totals[-1]).tolist())

    def _from_products(self, scorers: list[list[Scorer]], stacked: list[Floats]) -> list[float] | None:
        """Least squares needs no pass where every fold has seen every level, and every row counts."""
        shared, total, weight = self._shared, np.zeros(len(scorers[0])), 0.0
        if (
            self.spec.outcome.loss not in ("squared", "squared_log")
            or self.spec.splines
            or scorers[0][0].output is not None
        ):
            return None
        if shared.rows.reduce(lambda rows: rows.ignored is not None, max):
            return None
        for fold, estimator, coefficients in zip(self._numbers, self.estimators, stacked, strict=True):
            frame = estimator.path.frame
            if not all(
                own[whole > 0].all() for own, whole in zip(frame.design.shares, shared.design.shares, strict=True)
            ):
                return None
            ones = np.ones(len(frame.kept))
            raw = Basis(0 * ones, ones, frame.kept, frame.refills).raw(coefficients, shared.design.width)[0]
            held = np.arange(shared.groups) == fold - NEVER
            if frame.products is None or (sums := shared.sums.squared_errors(held, raw)) is None:
                return None
            total, weight = total + sums, weight + shared.size(held)[1]
        return list((total / weight).tolist())

    def at(self, penalty: float, accuracy: Accuracy) -> Result:
        estimates = self.estimates(penalty, accuracy)

        def scored(fold: int, rows: Rows) -> tuple[Floats, Floats, Floats]:
            scores = estimates[fold].scorer.scores(rows.features)
            return scores, self._losses(scores, rows.y)[:, 0], _counting(rows)

        parts = [part for parts in self.over_held_out(scored) for part in parts]
        return Result(self.spec, penalty, estimates, *map(np.concatenate, zip(*parts, strict=True)))

    def over_held_out(self, function: Callable[[int, Rows], R]) -> list[list[R]]:
        """For each fold, by its place, the function's results on the blocks of rows that it holds out."""
        found = collect(
            self._held, lambda held: [[function(*pair)] if len(pair[1].y) else [] for pair in enumerate(held)]
        )
        return [[result for block in fold for result in block] for fold in zip(*found, strict=True)]

    def _losses(self, scores: Floats, y: Floats) -> Floats:
        """(n, m), from the scores of m models side by side.

        Log loss, whatever the training loss was; for a regression, the error that it minimises.
        """
        outcome = self.spec.outcome
        if outcome.family == "logistic":
            return np.asarray(softplus(scores) - outcome.fitted_scale(y) * scores)
        if outcome.classes:
            logs = log_softmax(outcome.logits(scores.reshape(-1, y.shape[1])))
            return np.asarray(-np.einsum("nk,nmk->nm", y, logs.reshape(len(y), -1, y.shape[1])))
        errors = np.minimum(np.abs(scores - outcome.fitted_scale(y)), 1e140)
        return np.asarray(errors if outcome.loss == "absolute" else errors**2)


def _counting(rows: Rows) -> Floats:
    return rows.weights if rows.ignored is None else rows.weights * ~rows.ignored
