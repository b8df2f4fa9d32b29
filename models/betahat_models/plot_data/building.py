"""From a fit to its summaries, at a cost that is bounded whatever the size of its rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from betahat_models.core.arrays import Floats, Integers, take_rows
from betahat_models.model.scorer import Scorer
from betahat_models.model.state import ModelState
from betahat_models.plot_data.content import MOST_PATHS, MOST_PROFILED, Paths, Summaries, rounded
from betahat_models.plot_data.effects import term_scales
from betahat_models.plot_data.held_out import drawn, profiles_of, residuals_of, scores_of
from betahat_models.plot_data.storage import read_summaries, write_summaries
from betahat_models.rows.training import Rows

_MOST_ROWS = 30_000
_MOST_TALLIED = 400_000
"""Rows × features."""
_MOST_MEASURED = 1_000_000
_FEWEST_MEASURED = 100


def summaries_of(
    state: ModelState, rows: Rows, places: Integers, scores: Floats, weights: Floats, path: Mapping[float, Scorer]
) -> bytes:
    """`rows` are the training rows, or a uniform sample of them.

    Those at `places` were held out, and got these `scores` and `weights`. `path` has one fold's model at each penalty.
    """
    assert state.scorer is not None
    deviations = _deviations(rows)
    chosen = np.array(state.scorer.by_influence(deviations)[:MOST_PROFILED], dtype=int)
    judged = drawn(state, rows.y, places, scores, weights, min(_MOST_ROWS, _MOST_TALLIED // max(len(chosen), 1)))
    classifier = bool(state.outcome.classes)
    return write_summaries(
        Summaries(
            scores_of(state) if classifier else None,
            deviations,
            profiles_of(state, rows.features, judged, chosen),
            None if classifier else residuals_of(state.outcome.family, judged),
            _paths(path, deviations, state.report["penalty"]),
        )
    )


def with_new_probabilities(state: ModelState) -> bytes:
    """For a state whose calibrator and held-out rows are new, and whose summaries, if it has any, are not."""
    summaries = read_summaries(state)
    if (profiles := summaries.profiles) is not None:
        profiles = replace(profiles, singles=replace(profiles.singles, predicted=None))
    return write_summaries(replace(summaries, scores=scores_of(state), profiles=profiles))


def _deviations(rows: Rows) -> Floats:
    """Of the known values, with the divisor n, as the penalty has them."""
    numbers, weights = rows.features.numbers, rows.weights
    most = min(max(_MOST_MEASURED // max(numbers.shape[1], 1), _FEWEST_MEASURED), _MOST_ROWS)
    if len(weights) > most:
        some = np.sort(np.random.default_rng(0).choice(len(weights), most, replace=False))
        numbers, weights = take_rows(numbers, some), weights[some]
    gaps, totals = np.isnan(numbers), weights.sum()
    if has_gaps := gaps.any():
        numbers, totals = np.where(gaps, 0.0, numbers), np.maximum(weights @ ~gaps, 1e-300)
    centred = numbers - weights @ numbers / totals
    if has_gaps:
        centred[gaps] = 0.0
    return rounded(np.sqrt(weights @ np.square(centred, out=centred) / totals))


def _paths(path: Mapping[float, Scorer], deviations: Floats, chosen: float) -> Paths | None:
    penalties = sorted(penalty for penalty in path if penalty > 0)
    if len(penalties) < 2 or chosen not in path or path[chosen].output is not None:
        return None
    design = path[chosen].design
    first, scales = int(design.intercept), term_scales(design, deviations)
    # Where the lasso has left a coefficient at 0, the weakest penalty tells which would come in.
    sizes = sum(share * np.abs(path[at].stated[:, first:]) for at, share in ((chosen, 1), (penalties[0], 1e-9)))
    scores, terms = np.divmod(np.argsort(-(sizes * scales), axis=None, kind="stable")[:MOST_PATHS], max(len(scales), 1))
    if not len(terms):
        return None
    values = np.column_stack([path[penalty].stated[scores, first + terms] for penalty in penalties])
    names = tuple(design.names[first + term] for term in terms.tolist())
    return Paths(np.array(penalties), names, scores, rounded((values * scales[terms, None]).clip(-1e150, 1e150)))
