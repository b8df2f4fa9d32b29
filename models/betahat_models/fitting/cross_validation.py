"""One specification fitted in every fold, and the choice of its penalty and optional terms by held-out loss."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from betahat_models.core.arrays import Floats, grouped, product
from betahat_models.core.dataset import Dataset, add, collect
from betahat_models.core.errors import Notice, Progress, within
from betahat_models.core.lazy import lazy
from betahat_models.fitting.encoded import EncodedRows, FoldMask
from betahat_models.fitting.folds import Plan
from betahat_models.fitting.penalised import PenalisedPath, Stack, can_stack, share_first_pass
from betahat_models.fitting.screening import ignore_unpredictable_rows
from betahat_models.fitting.search import searched_again, with_found
from betahat_models.fitting.spec import NEVER, Estimate, Spec
from betahat_models.fitting.unpenalised import estimate_unpenalised
from betahat_models.model.scorer import Scorer
from betahat_models.rows.training import Rows
from betahat_models.solvers.solution import CLOSE, LOOSE, Accuracy
from betahat_models.terms.blocks import Standardizer
from betahat_models.terms.term import Request

R = TypeVar("R")

_MAX_COPIED_CELLS = 1_000_000
"""Up to this size, held-out rows are picked out once and not for each penalty."""


class CrossValidation:
    """The folds of one specification, and the penalty that they choose."""

    def __init__(self, shared: EncodedRows, plan: Plan, spec: Spec) -> None:
        """Set up each fold. `shared` has no requested terms: a fold learns those, and then encodes its own rows."""
        self.shared, self.plan, self.spec = shared, plan, spec
        # Every solver reaches the same optimum, so the folds use the fastest, where there is just one.
        unique = spec.options.strength != 0 and not spec.options.hidden_units
        inner = replace(spec, final=False, options=replace(spec.options, solver="auto") if unique else spec.options)
        parts = [plan.folds.trains(fold, np.arange(NEVER, NEVER + shared.groups)) for fold in plan.folds.numbers]
        self._folds = [
            _own_fold(shared.rows_of(part).cached(), inner) if spec.requests else (shared, part, inner)
            for part in parts
        ]
        held = shared.rows.map(partial(_by_fold, plan.folds.numbers))
        self._held = held.cached() if shared.size(None)[0] * len(spec.schema.features) <= _MAX_COPIED_CELLS else held
        self.held_count = shared.size(np.arange(shared.groups) > 0)[0]
        self.penalty = spec.options.strength or 0.0
        self.losses: dict[float, float] = {}
        """The held-out loss at each penalty that was tried."""
        self.scorers: dict[float, Scorer] = {}
        """The first fold's, at each of those."""
        self.reported: list[Estimate] = []
        """Each fold's at the chosen penalty, unless the folds serve only to choose it."""

    @lazy
    def paths(self) -> list[PenalisedPath]:
        return [PenalisedPath(*fold) for fold in self._folds]

    @lazy
    def _stack(self) -> Stack | None:
        return Stack(self.paths) if can_stack(self.paths) else None

    def estimates(self, penalty: float, accuracy: Accuracy = LOOSE) -> list[Estimate]:
        """Fit every fold. The first shows the others the way."""
        if self.spec.is_unpenalised:
            estimates = [estimate_unpenalised(*fold) for fold in self._folds]
        elif self._stack is not None:
            estimates = self._stack.estimates(penalty, accuracy)
        else:
            leader, *others = self.paths
            estimates = [leader.estimate(penalty, accuracy)]
            share_first_pass(others, penalty, leader)
            estimates += [path.estimate(penalty, accuracy, leader) for path in others]
        self.scorers[penalty] = estimates[0].scorer
        return estimates

    def mean_losses(self, fitted: Sequence[list[Estimate]]) -> list[float]:
        """Find the held-out loss of the folds' estimates at each of some penalties, in one pass."""
        scorers = [[estimate.scorer for estimate in fold] for fold in zip(*fitted, strict=True)]
        linear = scorers[0][0].output is None and scorers[0][0].tau is None
        stacked = [np.concatenate([scorer.coefficients for scorer in of_fold]) for of_fold in scorers]
        if linear and (known := self._from_products(stacked)) is not None:
            return known
        errors = partial(_errors, self.spec)
        scorings = [of_fold[0].design.scoring(stack) for of_fold, stack in zip(scorers, stacked, strict=True) if linear]

        def sums(fold: int, rows: Rows) -> Floats:
            if linear:
                scores = rows.features.with_offset(scorings[fold](rows.features))
            else:
                scores = np.hstack([scorer.scores(rows.features) for scorer in scorers[fold]])
            weights = _counting(rows)
            return np.append(product(weights, errors(rows, scores)), weights.sum())

        totals = self.summed(sums)
        return list((totals[:-1] / totals[-1]).tolist())

    def _from_products(self, stacked: list[Floats]) -> list[float] | None:
        """Find the losses of least squares with no pass, where every fold has seen every level and every row counts."""
        shared = self.shared
        if not self.spec.family.loss.quadratic or self.spec.requests or self.spec.is_unpenalised:
            return None
        if shared.rows.reduce(lambda rows: rows.ignored is not None, max):
            return None
        total = np.zeros(len(stacked[0]))
        for fold, path, coefficients in zip(self.plan.folds.numbers, self.paths, stacked, strict=True):
            problem = path.problem
            levels = zip(problem.design.shares, shared.design.shares, strict=True)
            if problem.products is None or not all(shares[whole > 0].all() for shares, whole in levels):
                return None
            ones = np.ones(len(problem.kept))
            raw = Standardizer(0 * ones, ones, problem.kept, problem.refills).raw(coefficients, shared.design.width)[0]
            if (sums := shared.squared_errors(np.arange(shared.groups) == fold - NEVER, raw)) is None:
                return None
            total += sums
        return list((total / shared.size(np.arange(shared.groups) > 0)[1]).tolist())

    def is_better(self, estimates: list[Estimate], other: list[Estimate]) -> bool:
        """Whether the gain in held-out loss, over other estimates of the same folds, passes its standard error."""
        errors = partial(_errors, self.spec)
        pairs = [(a.scorer, b.scorer) for a, b in zip(estimates, other, strict=True)]

        def sums(fold: int, rows: Rows) -> Floats:
            new, old = (errors(rows, scorer.scores(rows.features))[:, 0] for scorer in pairs[fold])
            weights = _counting(rows)
            gains = (old - new) * weights
            return np.array([weights.sum(), gains.sum(), gains @ gains, gains @ weights, weights @ weights])

        with np.errstate(over="ignore", invalid="ignore"):
            weight, total, squares, cross, weight_squares = self.summed(sums)
            gain = total / weight
            return bool(total > np.sqrt(max(squares - 2 * gain * cross + gain**2 * weight_squares, 0)))

    def over_held_out(self, function: Callable[[int, Rows], R], rows: Dataset[Rows] | None = None) -> list[R]:
        """Apply a function to each fold's index and its held-out rows, or those among `rows`, fold after fold."""
        held = self._held if rows is None else rows.map(partial(_by_fold, self.plan.folds.numbers))
        results = collect(held, lambda runs: [[function(*pair)] if len(pair[1].y) else [] for pair in enumerate(runs)])
        return [result for fold in zip(*results, strict=True) for block in fold for result in block]

    def summed(self, function: Callable[[int, Rows], R]) -> R:
        """Sum a function of each fold's index and its held-out rows."""

        def block_sum(runs: list[Rows]) -> list[R]:
            return _added([function(*pair) for pair in enumerate(runs) if len(pair[1].y)])

        total: list[R] = self._held.reduce(block_sum, lambda left, right: _added(left + right))
        return total[0]


def _own_fold(rows: Dataset[Rows], spec: Spec) -> tuple[EncodedRows, FoldMask, Spec]:
    """Set up a fold that learns its own terms."""
    spec = searched_again(rows, spec)
    return EncodedRows(rows, spec), None, spec


def _added(results: list[R]) -> list[R]:
    """One sum, or none where a block has no held-out row."""
    return [reduce(add, results)] if results else []


def _by_fold(numbers: Sequence[int], rows: Rows) -> list[Rows]:
    order, runs = grouped(rows.folds, numbers)
    return list(map(rows.take(order).take, runs))


def _errors(spec: Spec, rows: Rows, scores: Floats) -> Floats:
    """Find the held-out losses (n, m) of m models whose scores stand side by side."""
    counting = rows if rows.ignored is None else replace(rows, weights=_counting(rows))
    return spec.family.held_out_errors(spec.scored(counting, scores))


def _counting(rows: Rows) -> Floats:
    return rows.weights if rows.ignored is None else rows.weights * ~rows.ignored


_FLAT = 1e-6
"""A relative change in held-out loss that no sample could tell from none."""
_MAX_TERMS_TRIED_ALONE = 30
_ROWS_A_PARAMETER = 100
"""With this many, the weakest penalties hardly move the answer, and so cost next to nothing."""
_SCORED_TOGETHER = 24


def cross_validate(
    spec: Spec, plan: Plan, row_count: int, notices: list[Notice], progress: Progress
) -> CrossValidation:
    """Choose whatever the options leave open, and then fit the folds closely enough to be reported."""
    options, rows = spec.options, plan.rows
    if options.strength is None or options.chooses_terms:
        rows = ignore_unpredictable_rows(rows, spec, plan.folds, row_count, notices)
    shared = EncodedRows(rows, replace(spec, requests=()), plan.folds.numbers[-1] + 2)
    if options.chooses_terms:
        share = 0.5 if options.searches_pairs else 1.0
        validation = _tune_terms(shared, plan, spec, within(progress, 0.0, share))
        if options.searches_pairs:
            validation = _tune_pairs(validation, within(progress, share, 1.0))
    else:
        validation = _tune(CrossValidation(shared, plan, spec), progress)
    if plan.reported:
        accuracy = LOOSE if plan.costly or options.hidden_units else CLOSE
        validation.reported = validation.estimates(validation.penalty, accuracy)
    return validation


def _tune(validation: CrossValidation, progress: Progress) -> CrossValidation:
    """Set a validation's penalty, unless one was given."""
    options = validation.spec.options
    if options.strength is None and options.penalty_grid is None:
        validation.penalty = _search(validation, progress)
    elif options.strength is None:
        validation.losses = dict(_walk(validation, options.candidates, progress))
        validation.penalty = _best(validation.losses)
    return validation


def _search(validation: CrossValidation, progress: Progress) -> float:
    """Walk down from a strong penalty until the loss has clearly turned, then try the turning point."""
    options, costly = validation.spec.options, validation.plan.costly
    high, settled, low = validation.paths[0].useful_range()
    per_decade = 1 if costly or options.hidden_units else 3 if options.sparse else 2
    patience = 1 if costly else per_decade + bool(options.hidden_units)
    # A costly fit has so many rows that the strongest penalties have nothing to offer.
    high = max(high / 100, low) if costly and not options.sparse and not options.hidden_units else high
    top = np.ceil(np.log10(high) * per_decade - 1e-6)
    grid = (10 ** (np.arange(top, min(np.log10(low) * per_decade, top) - 1e-6, -1) / per_decade)).tolist()
    losses: list[float] = []
    for penalty, loss in _walk(validation, grid, progress, patience):
        losses.append(loss)
        turned = penalty <= settled / 10 and _has_turned(losses, patience)
        if turned or (penalty < 1e-5 * settled and _has_levelled(losses, per_decade)):
            break
    validation.losses = dict(zip(grid, losses, strict=False))
    best = _best(validation.losses)
    index = grid.index(best)
    if not 0 < index < len(losses) - 1 or options.hidden_units:
        return best
    before, here, after = losses[index - 1 : index + 2]
    shift = np.clip((after - before) / (2 * max(before - 2 * here + after, 1e-300)), -0.5, 0.5)
    between = float(f"{best * 10 ** (shift / per_decade):.3g}")
    (validation.losses[between],) = validation.mean_losses([validation.estimates(between)])
    return between if validation.losses[between] < here else best


def _walk(
    validation: CrossValidation, penalties: list[float], progress: Progress, least: int = 1
) -> Iterator[tuple[float, float]]:
    """Yield each penalty with its held-out loss. Where a fit costs less than its scoring, several share one pass.

    So do the `least` that will be wanted in any case after the best so far.
    """
    problem = validation.paths[0].problem
    tall = problem.row_count >= _ROWS_A_PARAMETER * problem.design.width * validation.spec.scores
    start = 0
    best = math.inf
    cheap = tall and not _is_dear(validation.plan, validation.spec)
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


def _is_dear(plan: Plan, spec: Spec) -> bool:
    """Whether the fit takes so long as it is that no fold should be fitted on the off chance."""
    return plan.costly or spec.options.hidden_units > 0 or spec.options.searches_pairs


def _best(path: dict[float, float]) -> float:
    """Pick the penalty with the least loss; of those that do equally well, the strongest."""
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


def _tune_terms(shared: EncodedRows, plan: Plan, spec: Spec, progress: Progress) -> CrossValidation:
    """Choose among none of the optional terms, all of them, and those that each help by themselves."""

    def validation(chosen: list[Request]) -> CrossValidation:
        return CrossValidation(shared, plan, spec.with_optional(chosen))

    def tuned(chosen: list[Request], start: float) -> tuple[CrossValidation, list[Estimate]]:
        best = _tune(validation(chosen), within(progress, start, start + 0.3))
        return best, best.estimates(best.penalty)

    simplest, baseline = tuned([], 0.0)
    optional = [request for request in spec.requests if request.is_optional]
    if not optional:
        return simplest
    candidates = [tuned(optional, 0.3)]
    if 1 < len(optional) <= _MAX_TERMS_TRIED_ALONE and not _is_dear(plan, spec):
        penalty = candidates[0][0].penalty
        without = simplest.estimates(penalty)
        helpful = [each for each in optional if simplest.is_better(validation([each]).estimates(penalty), without)]
        if 0 < len(helpful) < len(optional):
            candidates.append(tuned(helpful, 0.7))
    richer, estimates = min(candidates, key=lambda candidate: candidate[0].mean_losses([candidate[1]]))
    return richer if simplest.is_better(estimates, baseline) else simplest


def _tune_pairs(plain: CrossValidation, progress: Progress) -> CrossValidation:
    """Keep what the search finds, if the same search in each fold does better on the rows that it has not seen."""
    spec = with_found(plain.shared.rows, plain.spec)
    if spec.requests == plain.spec.requests:
        return plain
    searched = _tune(CrossValidation(plain.shared, plain.plan, spec), progress)
    return min(plain, searched, key=lambda each: each.mean_losses([each.estimates(each.penalty)]))
