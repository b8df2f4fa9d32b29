"""Score tests of proportional odds and proportional hazards: whether the slopes change along the cuts, or with time.

Each slope β becomes β + Σ δ·g for some known functions g, and the test is of δ = 0. What refitting β would explain
is first taken out of the score, as in Neyman's C(α), so that the test holds for a penalised fit too.
"""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy

from betahat_models.core.arrays import Floats
from betahat_models.core.dataset import uniform
from betahat_models.core.errors import Notice, listed
from betahat_models.core.statistics import effective_count
from betahat_models.families.losses import expit
from betahat_models.families.survival import RiskSets
from betahat_models.fitting.assessment import ScoredFit
from betahat_models.fitting.feature_tests import columns_by_owner
from betahat_models.fitting.spec import Spec
from betahat_models.rows.training import Rows

_MOST_TERMS = 300
_MOST_ROWS = 50_000
_MOST_CELLS = 2_000_000
_HIGHEST_DEGREE = 3
"""Of a slope's change along the cuts. Up to five grades that is any change at all."""
_SIGNIFICANT = 0.02
"""For all the features together, by Bonferroni's rule."""
_MATTERS = 0.0015
"""An excess of χ² for each event, or row of grades. It is about what an even split of the rows shows whose ratio
changes by a third from first to last."""
_LEAST_SUPPORT = 5
"""A level with fewer events, or rows of grades, has a score that is far from normal, and so raises no warning."""
_SINGULAR = 1e-10
"""Information below this share of the total weight is that of collinear terms, which a penalty keeps."""


def assumption_checks(fit: ScoredFit, notices: list[Notice]) -> dict[str, Any]:
    """Give the report's field for whichever of the two the family assumes, and warn of the features that break it."""
    spec = fit.spec
    if spec.family.is_ordered:
        name, sums = "proportional_odds", _along_cuts
        finding = (
            "differs from one cut to another, and its odds ratio is an average; family=softmax does not assume this"
        )
    elif spec.family.is_censored:
        name, sums = "proportional_hazards", _along_time
        finding = "changes with time, and its hazard ratio is an average; check the calibration at each horizon you use"
    else:
        return {}
    design = fit.estimate.scorer.design
    if not 1 < design.width <= _MOST_TERMS + 1:
        return {name: None}
    rows, scores = fit.trained.among, fit.trained.scores
    if (share := min(_MOST_ROWS, _MOST_CELLS / design.width) / len(scores)) < 1:
        drawn = uniform(rows.row_numbers, spec.options.seed + 2) < share
        rows, scores = rows.take(drawn), scores[drawn]
    terms = design.matrix(rows.features)
    terms[:, 1:] -= terms[:, 1:].mean(axis=0)
    terms /= np.maximum(np.abs(terms).max(axis=0), 1e-300)
    terms /= np.maximum(np.sqrt(np.square(terms).mean(axis=0)), 1e-300)
    score, information, weight = sums(spec, rows, terms, scores)
    if not weight:
        return {name: None}
    worth = effective_count(rows.weights, fit.judged.weighting.draws(rows.weights)) / rows.weights.sum()
    squares = np.square(terms)
    support = weight * worth * len(terms) / np.maximum(np.einsum("nd,nd->d", squares, squares), 1.0)
    check = _score_tests(score / weight, information / weight, weight * worth, columns_by_owner(design), support)
    if broken := [entry["feature"] for entry in check["features"] if entry["violated"]]:
        message = f"the effect of {'each of ' * (len(broken) > 1)}{listed(broken)} {finding}"
        notices.append(Notice(f"non_{name}", f"{name.replace('_', ' ')} do not hold: {message}", broken[0]))
    return {name: check}


def _score_tests(
    score: Floats, information: Floats, count: float, owned: dict[str, list[int]], support: Floats
) -> dict[str, Any]:
    """Test from the mean score (functions, d) and information of `count` observations. The first function is 1.

    `support` is about how many of them carry each column: their number over its kurtosis.
    """
    cells = np.arange(score.size).reshape(score.shape)
    fitted = np.union1d(cells[0], cells[:, 0])
    score = score.ravel()
    whitener = _whitener(information[np.ix_(fitted, fitted)])
    explained = information[:, fitted] @ whitener
    score = score - explained @ (score[fitted] @ whitener)
    information = information - explained @ explained.T

    def test(columns: Any) -> dict[str, Any]:
        tested = cells[1:, columns].ravel()
        whitened = score[tested] @ _whitener(information[np.ix_(tested, tested)])
        statistic = count * float(whitened @ whitened)
        p = float(scipy.special.chdtrc(len(whitened), statistic)) if len(whitened) else 1.0
        return {"statistic": statistic, "df": len(whitened), "p_value": p}

    features = [{"feature": name, **test(columns)} for name, columns in owned.items()]
    for entry in features:
        columns = owned[entry["feature"]]
        steady = [column for column in columns if support[column] >= _LEAST_SUPPORT]
        judged = entry if steady == columns else test(steady)
        is_clear = judged["p_value"] * len(features) < _SIGNIFICANT
        entry["violated"] = is_clear and judged["statistic"] - judged["df"] > _MATTERS * count
    return test(slice(1, None)) | {"features": features}


def _whitener(information: Floats) -> Floats:
    """Find a root of the pseudo-inverse, with a column for each direction that has information."""
    sizes, directions = np.linalg.eigh(information)
    return np.asarray(directions[:, sizes > _SINGULAR] / np.sqrt(sizes[sizes > _SINGULAR]))


def _along_cuts(spec: Spec, rows: Rows, terms: Floats, scores: Floats) -> tuple[Floats, Floats, float]:
    """Sum the score and the expected information, for polynomials in the number of the cut, and the weights."""
    cuts = scores.shape[1]
    functions = np.linalg.qr(np.vander(np.linspace(-1, 1, cuts), min(cuts, _HIGHEST_DEGREE + 1), increasing=True))[0]
    probabilities = np.maximum(spec.family.mean(scores), 1e-100)
    densities = expit(scores) * expit(-scores)
    steps = np.diff(np.eye(cuts + 1), axis=0)
    # How each function moves the logarithm of each grade's probability.
    moves = [(densities * function) @ steps / probabilities for function in functions.T]
    score = np.array([(rows.weights * np.einsum("nk,nk->n", move, rows.y)) @ terms for move in moves])
    blocks = {}
    for a, b in combinations_with_replacement(range(len(moves)), 2):
        weights = rows.weights * np.einsum("nk,nk,nk->n", moves[a], moves[b], probabilities)
        blocks[a, b] = blocks[b, a] = (terms.T * weights) @ terms
    information = np.block([[blocks[a, b] for b in range(len(moves))] for a in range(len(moves))])
    return score, information, float(rows.weights.sum())


def _along_time(spec: Spec, rows: Rows, terms: Floats, scores: Floats) -> tuple[Floats, Floats, float]:
    """Sum the same for Grambsch and Therneau's test, with time on Kaplan and Meier's scale, and the events' weights."""
    sets = RiskSets(spec.outcome.fitted_scale(rows.y)[:, 0], rows.weights, spec.weighting.counts_cases)
    if len(sets.times) < 2:
        return np.zeros(0), np.zeros(0), 0.0
    hazards = sets.hazards(scores[sets.order, 0])
    terms = terms[sets.order]
    surviving = np.cumprod((1 - sets.totals / np.cumsum(sets.weights)[sets.ends - 1])[::-1])
    elapsed = 1 - np.append(1.0, surviving[:-1])[::-1]
    elapsed = (elapsed - elapsed.mean()) / elapsed.std()
    risks = sets.weights * hazards.risks
    reached = np.zeros((len(terms) + 1, terms.shape[1]))
    np.cumsum(terms * risks[:, None], axis=0, out=reached[1:])
    times, gone = sets.time_of_step, sets.gone[:, None]
    means = ((1 - gone) * reached[sets.ends[times]] + gone * reached[sets.starts[times]]) / hazards.sums[:, None]
    score, blocks = [], []
    for power in range(3):
        steps = hazards.steps * elapsed[times] ** power
        expected = risks * sets.while_at_risk(sets.by_time(steps), sets.by_time(steps * sets.gone))
        observed = sets.weights * sets.events * elapsed.take(sets.time_of_row, mode="clip") ** power
        score.append((observed - expected) @ terms)
        blocks.append((terms.T * expected) @ terms - (means.T * (steps * hazards.sums)) @ means)
    return np.array(score[:2]), np.block([blocks[:2], blocks[1:]]), float(sets.totals.sum())
