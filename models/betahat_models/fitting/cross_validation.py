"""One specification fitted in every fold, and scored on the rows that each held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from betahat_models.core.arrays import Floats, grouped, product
from betahat_models.core.dataset import Dataset, add, collect
from betahat_models.core.lazy import lazy
from betahat_models.fitting.encoded import EncodedRows, FoldMask
from betahat_models.fitting.folds import NEVER, Scheme
from betahat_models.fitting.joint_folds import Stack, can_stack, share_first_pass
from betahat_models.fitting.penalised import PenalisedPath
from betahat_models.fitting.scaled import scale_problem
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.fitting.unpenalised import estimate_unpenalised
from betahat_models.model.scorer import Scorer
from betahat_models.rows.training import Rows
from betahat_models.solvers.solution import LOOSE, Accuracy
from betahat_models.terms.blocks import Standardizer


@dataclass(frozen=True)
class Estimator:
    encoded: EncodedRows
    part: FoldMask
    spec: Spec

    @lazy
    def path(self) -> PenalisedPath:
        return PenalisedPath(scale_problem(self.encoded, self.part, self.spec, penalised=True))

    def estimate(self, penalty: float, accuracy: Accuracy, guide: "Estimator | None" = None) -> Estimate:
        """Fit at one penalty. A `guide` has been asked for the same penalty, on like rows."""
        if penalty == 0 and not self.spec.options.hidden_units:
            return estimate_unpenalised(self.encoded, self.part, self.spec)
        return self.path.estimate(penalty, accuracy, None if guide is None else guide.path)


R = TypeVar("R")

_MAX_COPIED_CELLS = 1_000_000
"""Up to this size, held-out rows are picked out once and not for each penalty."""


class CrossValidation:
    def __init__(self, shared: EncodedRows, folds: Scheme, spec: Spec) -> None:
        """Set up each fold. `shared` has no requested terms: a fold learns those, and then encodes its own rows."""
        self.spec, self._shared = spec, shared
        self._numbers = numbers = folds.numbers
        # Every solver reaches the same optimum, so the folds use the fastest, where there is just one.
        unique = spec.options.strength != 0 and not spec.options.hidden_units
        inner = replace(spec, final=False, options=replace(spec.options, solver="auto") if unique else spec.options)
        parts = [folds.trains(fold, np.arange(NEVER, NEVER + shared.groups)) for fold in numbers]
        self.estimators = [
            Estimator(EncodedRows(shared.rows_of(part).cached(), inner), None, inner)
            if spec.requests
            else Estimator(shared, part, inner)
            for part in parts
        ]

        held = shared.rows.map(partial(_by_fold, numbers))
        self._held = held.cached() if shared.size(None)[0] * len(spec.schema.features) <= _MAX_COPIED_CELLS else held
        self.held_count = shared.size(np.arange(shared.groups) > 0)[0]
        self.scorers: dict[float, Scorer] = {}
        """The first fold's, at each penalty that was tried."""

    @lazy
    def _stack(self) -> Stack | None:
        paths = [estimator.path for estimator in self.estimators]
        return Stack(paths) if can_stack(paths) else None

    def estimates(self, penalty: float, accuracy: Accuracy = LOOSE) -> list[Estimate]:
        """Fit every fold. The first shows the others the way."""
        if penalty and self._stack is not None:
            estimates = self._stack.estimates(penalty, accuracy)
        else:
            leader, *others = self.estimators
            estimates = [leader.estimate(penalty, accuracy)]
            if penalty:
                share_first_pass([each.path for each in others], penalty, leader.path)
            estimates += [each.estimate(penalty, accuracy, leader) for each in others]
        self.scorers[penalty] = estimates[0].scorer
        return estimates

    def mean_losses(self, fitted: Sequence[list[Estimate]]) -> list[float]:
        """The held-out loss of the folds' estimates at each of some penalties, in one pass."""
        scorers = [[estimate.scorer for estimate in fold] for fold in zip(*fitted, strict=True)]
        linear = scorers[0][0].output is None and scorers[0][0].tau is None
        stacked = [np.concatenate([scorer.coefficients for scorer in of_fold]) for of_fold in scorers]

        if (known := self._from_products(scorers, stacked)) is not None:
            return known

        outcome = self.spec.outcome
        scorings = [of_fold[0].design.scoring(stack) for of_fold, stack in zip(scorers, stacked, strict=True) if linear]

        def sums(fold: int, rows: Rows) -> Floats:
            if linear:
                scores = rows.features.with_offset(scorings[fold](rows.features))
            else:
                scores = np.hstack([scorer.scores(rows.features) for scorer in scorers[fold]])
            weights = _counting(rows)
            return np.append(product(weights, outcome.family.errors(rows.y, scores, outcome.positive)), weights.sum())

        totals = self.summed(sums)
        return list((totals[:-1] / totals[-1]).tolist())

    def _from_products(self, scorers: list[list[Scorer]], stacked: list[Floats]) -> list[float] | None:
        """The losses of least squares with no pass, where every fold has seen every level, and every row counts."""
        shared = self._shared
        total = np.zeros(len(scorers[0]))
        weight = 0.0
        if not self.spec.family.loss.quadratic or self.spec.requests or scorers[0][0].output is not None:
            return None
        if shared.rows.reduce(lambda rows: rows.ignored is not None, max):
            return None
        for fold, estimator, coefficients in zip(self._numbers, self.estimators, stacked, strict=True):
            problem = estimator.path.problem
            if not all(
                shares[whole > 0].all()
                for shares, whole in zip(problem.design.shares, shared.design.shares, strict=True)
            ):
                return None
            ones = np.ones(len(problem.kept))
            raw = Standardizer(0 * ones, ones, problem.kept, problem.refills).raw(coefficients, shared.design.width)[0]
            held = np.arange(shared.groups) == fold - NEVER
            if problem.products is None or (sums := shared.sums.squared_errors(held, raw)) is None:
                return None
            total = total + sums
            weight = weight + shared.size(held)[1]
        return list((total / weight).tolist())

    def is_better(self, estimates: list[Estimate], other: list[Estimate]) -> bool:
        """Whether the gain in held-out loss, over other estimates of the same folds, passes its standard error."""
        outcome = self.spec.outcome
        pairs = [(a.scorer, b.scorer) for a, b in zip(estimates, other, strict=True)]

        def sums(fold: int, rows: Rows) -> Floats:
            new, old = (
                outcome.family.errors(rows.y, scorer.scores(rows.features), outcome.positive)[:, 0]
                for scorer in pairs[fold]
            )
            weights = _counting(rows)
            gains = (old - new) * weights
            return np.array([weights.sum(), gains.sum(), gains @ gains, gains @ weights, weights @ weights])

        with np.errstate(over="ignore", invalid="ignore"):
            weight, total, squares, cross, weight_squares = self.summed(sums)
            gain = total / weight
            return bool(total > np.sqrt(max(squares - 2 * gain * cross + gain**2 * weight_squares, 0)))

    def over_held_out(self, function: Callable[[int, Rows], R], rows: Dataset[Rows] | None = None) -> list[R]:
        """Fold after fold, the results on its held-out rows, or on those among `rows`. It takes the fold's index."""
        held = self._held if rows is None else rows.map(partial(_by_fold, self._numbers))
        results = collect(held, lambda runs: [[function(*pair)] if len(pair[1].y) else [] for pair in enumerate(runs)])
        return [result for fold in zip(*results, strict=True) for block in fold for result in block]

    def summed(self, function: Callable[[int, Rows], R]) -> R:
        """The sum of the same results."""

        def block_sum(runs: list[Rows]) -> list[R]:
            return _added([function(*pair) for pair in enumerate(runs) if len(pair[1].y)])

        total: list[R] = self._held.reduce(block_sum, lambda left, right: _added(left + right))
        return total[0]


def _added(results: list[R]) -> list[R]:
    """One sum, or none where a block has no held-out row."""
    return [reduce(add, results)] if results else []


def _by_fold(numbers: Sequence[int], rows: Rows) -> list[Rows]:
    order, runs = grouped(rows.folds, numbers)
    return list(map(rows.take(order).take, runs))


def _counting(rows: Rows) -> Floats:
    return rows.weights if rows.ignored is None else rows.weights * ~rows.ignored
