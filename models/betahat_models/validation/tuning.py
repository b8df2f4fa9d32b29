"""Choosing the penalty, and the columns that get splines, by held-out loss."""

from dataclasses import dataclass, replace

import numpy as np

from betahat_models.arrays import Floats
from betahat_models.dataset import Dataset
from betahat_models.estimation.spec import Spec
from betahat_models.features.training import Rows
from betahat_models.solvers.solution import LOOSE
from betahat_models.validation.folds import Folds
from betahat_models.validation.trial import Result, Trial

_FLAT = 1e-6
"""A relative change in held-out loss that no sample could tell from none."""
_MAX_COLUMNS_TRIED_ALONE = 30


@dataclass(frozen=True)
class Tuned:
    trial: Trial
    best: Result
    path: dict[float, float]
    """The held-out loss at each penalty that was tried."""


def tune(trial: Trial, costly: bool) -> Tuned:
    """Walk down from a strong penalty until the loss has clearly turned, then try the turning point."""
    options = trial.spec.options
    if options.strength is not None:
        return Tuned(trial, trial.at(options.strength, LOOSE), {})
    high, settled, low = trial.estimators[0].path.useful_range()
    per_decade = 1 if costly or options.hidden_units else 3 if options.sparse else 2
    patience = 1 if costly else per_decade + bool(options.hidden_units)
    # A costly fit has so many rows that the strongest penalties have nothing to offer.
    high = max(high / 100, low) if costly and not options.sparse and not options.hidden_units else high
    top = np.ceil(np.log10(high) * per_decade - 1e-6)
    grid = 10 ** (np.arange(top, min(np.log10(low) * per_decade, top) - 1e-6, -1) / per_decade)
    best, losses = trial.at(float(grid[0]), LOOSE), list[float]()
    for penalty in grid.tolist():
        result = trial.at(penalty, LOOSE) if losses else best
        losses.append(result.loss)
        best = result if result.loss < best.loss * (1 - _FLAT / 10) else best
        turned = penalty <= settled / 10 and _has_turned(losses, patience)
        if turned or (penalty < 1e-5 * settled and _has_levelled(losses, per_decade)):
            break
    path = dict(zip(grid.tolist(), losses, strict=False))
    place = grid.tolist().index(best.penalty)
    if 0 < place < len(losses) - 1 and not options.hidden_units:
        before, here, after = losses[place - 1 : place + 2]
        shift = np.clip((after - before) / (2 * max(before - 2 * here + after, 1e-300)), -0.5, 0.5)
        result = trial.at(float(f"{best.penalty * 10 ** (shift / per_decade):.3g}"), LOOSE)
        path[result.penalty] = result.loss
        best = result if result.loss < best.loss else best
    return Tuned(trial, best, path)


def _has_turned(losses: list[float], patience: int) -> bool:
    recent = losses[-patience - 1 :]
    return len(losses) > patience and recent[-1] >= recent[0] and min(recent[1:]) > min(losses) * (1 + 1e-3)


def _has_levelled(losses: list[float], per_decade: int) -> bool:
    recent = losses[-per_decade - 1 :]
    return len(losses) > per_decade and max(recent) - min(recent) <= _FLAT * min(recent)


def tune_splines(rows: Dataset[Rows], folds: Folds, spec: Spec, costly: bool) -> Tuned:
    """The best of no splines, splines on all of `spec.splines`, and splines where each helps by itself."""

    def tuned(columns: tuple[int, ...]) -> Tuned:
        return tune(Trial(rows, folds, replace(spec, splines=columns)), costly)

    straight = tuned(())
    if not spec.splines:
        return straight
    weights, candidates = straight.trial.weights, [tuned(spec.splines)]
    if 1 < len(spec.splines) <= _MAX_COLUMNS_TRIED_ALONE and not costly and not spec.options.hidden_units:
        penalty = candidates[0].best.penalty
        plain = straight.trial.at(penalty, LOOSE)
        helpful = tuple(
            column
            for column in spec.splines
            if _is_better(Trial(rows, folds, replace(spec, splines=(column,))).at(penalty, LOOSE), plain, weights)
        )
        if 0 < len(helpful) < len(spec.splines):
            candidates.append(tuned(helpful))
    bent = min(candidates, key=lambda candidate: candidate.best.loss)
    return bent if _is_better(bent.best, straight.best, weights) else straight


def _is_better(result: Result, other: Result, weights: Floats) -> bool:
    """Whether the gain in held-out loss is more than its own standard error."""
    gains = other.losses - result.losses
    gain = other.loss - result.loss
    return bool(gain * weights.sum() > np.linalg.norm((gains - gain) * weights))
