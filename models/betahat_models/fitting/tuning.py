"""Choosing the penalty, and the optional terms, by held-out loss."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from betahat_models.core.limits import Progress, unwatched, within
from betahat_models.fitting.cross_validation import CrossValidation
from betahat_models.fitting.encoded import EncodedRows
from betahat_models.fitting.folds import Scheme
from betahat_models.fitting.spec import Estimate, Spec
from betahat_models.terms.term import Request

_FLAT = 1e-6
"""A relative change in held-out loss that no sample could tell from none."""
_MAX_TERMS_TRIED_ALONE = 30
_ROWS_A_PARAMETER = 100
"""With this many, the weakest penalties hardly move the answer, and so cost next to nothing."""
_SCORED_TOGETHER = 24


@dataclass(frozen=True)
class Tuned:
    trial: CrossValidation
    penalty: float
    path: dict[float, float]
    """The held-out loss at each penalty that was tried."""


def tune(validation: CrossValidation, costly: bool, progress: Progress = unwatched) -> Tuned:
    """Walk down from a strong penalty until the loss has clearly turned, then try the turning point."""
    options = validation.spec.options
    if options.strength is not None:
        return Tuned(validation, options.strength, {})
    if options.penalty_grid is not None:
        path = dict(_walk(validation, options.candidates, costly, progress))
        return Tuned(validation, _best(path), path)
    high, settled, low = validation.estimators[0].path.useful_range()
    per_decade = 1 if costly or options.hidden_units else 3 if options.sparse else 2
    patience = 1 if costly else per_decade + bool(options.hidden_units)
    # A costly fit has so many rows that the strongest penalties have nothing to offer.
    high = max(high / 100, low) if costly and not options.sparse and not options.hidden_units else high
    top = np.ceil(np.log10(high) * per_decade - 1e-6)
    grid = (10 ** (np.arange(top, min(np.log10(low) * per_decade, top) - 1e-6, -1) / per_decade)).tolist()
    losses: list[float] = []
    for penalty, loss in _walk(validation, grid, costly, progress, patience):
        losses.append(loss)
        turned = penalty <= settled / 10 and _has_turned(losses, patience)
        if turned or (penalty < 1e-5 * settled and _has_levelled(losses, per_decade)):
            break
    path = dict(zip(grid, losses, strict=False))
    best = _best(path)
    index = grid.index(best)
    if 0 < index < len(losses) - 1 and not options.hidden_units:
        before, here, after = losses[index - 1 : index + 2]
        shift = np.clip((after - before) / (2 * max(before - 2 * here + after, 1e-300)), -0.5, 0.5)
        between = float(f"{best * 10 ** (shift / per_decade):.3g}")
        (path[between],) = validation.mean_losses([validation.estimates(between)])
        best = between if path[between] < here else best
    return Tuned(validation, best, path)


def _walk(
    validation: CrossValidation, penalties: list[float], costly: bool, progress: Progress, least: int = 1
) -> Iterator[tuple[float, float]]:
    """Each penalty with its held-out loss. Where a fit costs less than scoring it, several are scored in one pass.

    So are the `least` that will be wanted in any case after the best so far.
    """
    problem = validation.estimators[0].path.problem
    tall = problem.row_count >= _ROWS_A_PARAMETER * problem.design.width * validation.spec.scores
    start = 0
    best = math.inf
    cheap = tall and not costly and not validation.spec.options.hidden_units
    size = _SCORED_TOGETHER if cheap else least
    while start < len(penalties):
        fitted = []
        for index, penalty in enumerate(penalties[start : start + size], start):
            fitted.append(validation.estimates(penalty))
            progress((index + 1) / len(penalties), "validating")
        losses = validation.mean_losses(fitted)
        yield from zip(penalties[start:], losses, strict=False)
        start = start + size
        best = min(best, *losses)
        size = size if cheap else least if losses[-1] == best else 1


def _best(path: dict[float, float]) -> float:
    """The penalty with the least loss; of those that do equally well, the strongest."""
    best = max(path)
    for penalty, loss in path.items():
        best = penalty if loss < path[best] * (1 - _FLAT / 10) else best
    return best


def _has_turned(losses: list[float], patience: int) -> bool:
    recent = losses[-patience - 1 :]
    return len(losses) > patience and recent[-1] >= recent[0] and min(recent[1:]) > min(losses) * (1 + 1e-3)


def _has_levelled(losses: list[float], per_decade: int) -> bool:
    recent = losses[-per_decade - 1 :]
    return len(losses) > per_decade and max(recent) - min(recent) <= _FLAT * min(recent)


def tune_terms(shared: EncodedRows, folds: Scheme, spec: Spec, costly: bool, progress: Progress) -> Tuned:
    """Choose among none of the optional terms, all of them, and those that each help by themselves."""

    def validation(chosen: list[Request]) -> CrossValidation:
        return CrossValidation(shared, folds, spec.with_optional(chosen))

    def tuned(chosen: list[Request], start: float) -> tuple[Tuned, list[Estimate]]:
        best = tune(validation(chosen), costly, within(progress, start, start + 0.3))
        return best, best.trial.estimates(best.penalty)

    simplest, baseline = tuned([], 0.0)
    optional = [request for request in spec.requests if request.is_optional]
    if not optional:
        return simplest
    judge = simplest.trial
    candidates = [tuned(optional, 0.3)]
    if 1 < len(optional) <= _MAX_TERMS_TRIED_ALONE and not costly and not spec.options.hidden_units:
        penalty = candidates[0][0].penalty
        without = judge.estimates(penalty)
        helpful = [each for each in optional if judge.is_better(validation([each]).estimates(penalty), without)]
        if 0 < len(helpful) < len(optional):
            candidates.append(tuned(helpful, 0.7))
    richer, estimates = min(candidates, key=lambda candidate: candidate[0].trial.mean_losses([candidate[1]]))
    return richer if judge.is_better(estimates, baseline) else simplest
