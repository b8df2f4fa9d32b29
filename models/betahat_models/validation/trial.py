"""One specification fitted in every fold, and scored on the rows that each held out."""

from dataclasses import dataclass, replace

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.dataset import Dataset, gather
from betahat_models.estimation.frame import learn_frame
from betahat_models.estimation.penalised import PenalisedPath
from betahat_models.estimation.spec import Estimate, Spec
from betahat_models.estimation.unpenalised import estimate_unpenalised
from betahat_models.features.training import Rows
from betahat_models.objective.families import log_softmax
from betahat_models.solvers.solution import Accuracy
from betahat_models.validation.folds import Folds


class Estimator:
    """Fits one specification to one set of rows, at any penalty."""

    def __init__(self, rows: Dataset[Rows], spec: Spec) -> None:
        self._rows, self._spec = rows, spec
        self._path: PenalisedPath | None = None

    @property
    def path(self) -> PenalisedPath:
        if self._path is None:
            self._path = PenalisedPath(learn_frame(self._rows, self._spec, penalised=True))
        return self._path

    def estimate(self, penalty: float, accuracy: Accuracy, start: Floats | None = None) -> Estimate:
        if penalty == 0 and not self._spec.options.hidden_units:
            return estimate_unpenalised(self._rows, self._spec)
        return self.path.estimate(penalty, accuracy, start)


@dataclass(frozen=True)
class Result:
    """Its arrays have the rows of `Folds.held_out`."""

    spec: Spec
    penalty: float
    estimates: list[Estimate]
    scores: Floats
    losses: Floats
    loss: float


class Trial:
    def __init__(self, rows: Dataset[Rows], folds: Folds, spec: Spec) -> None:
        self.spec = spec
        # Every solver reaches the same optimum, so the folds use the fastest, where there is just one.
        unique = spec.options.strength != 0 and not spec.options.hidden_units
        inner = replace(spec, final=False, options=replace(spec.options, solver="auto") if unique else spec.options)
        self.estimators = [Estimator(_training(rows, folds, fold), inner) for fold in folds.numbers]
        self.held = [_held_out(rows, fold) for fold in folds.numbers]
        self._y = np.concatenate([gather(held, lambda block: block.y) for held in self.held])
        self.weights = np.concatenate([gather(held, lambda block: block.weights) for held in self.held])
        if folds.ignored is not None and not (ignored := folds.ignored[folds.held_out]).all():
            self.weights = self.weights * ~ignored

    def at(self, penalty: float, accuracy: Accuracy) -> Result:
        estimates = [estimator.estimate(penalty, accuracy) for estimator in self.estimators]
        scores = np.concatenate([_scores(*pair) for pair in zip(estimates, self.held, strict=True)])
        losses = self._losses(scores)
        return Result(self.spec, penalty, estimates, scores, losses, float(np.average(losses, weights=self.weights)))

    def _losses(self, scores: Floats) -> Floats:
        """Log loss, whatever the training loss was; for a regression, the error that it minimises."""
        outcome = self.spec.outcome
        if outcome.classes:
            return np.asarray(-(self._y * log_softmax(outcome.logits(scores))).sum(axis=1))
        errors = np.abs(scores - outcome.fitted_scale(self._y))[:, 0].clip(max=1e140)
        return np.asarray(errors if outcome.loss == "absolute" else errors**2)


def _training(rows: Dataset[Rows], folds: Folds, fold: int) -> Dataset[Rows]:
    """Held-out rows get the weight 0, so that a fold needs no copy of the data."""
    return rows.map(lambda block: replace(block, weights=block.weights * folds.trains(fold, block.folds))).cached()


def _held_out(rows: Dataset[Rows], fold: int) -> Dataset[Rows]:
    return rows.map(lambda block: block.take(block.folds == fold))


def _scores(estimate: Estimate, rows: Dataset[Rows]) -> Floats:
    return np.asarray(gather(rows, lambda block: estimate.scorer.scores(block.features)))
