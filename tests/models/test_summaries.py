"""The summaries that plots are drawn from, against scikit-learn, pandas and closed forms."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit, ndtr
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import confusion_matrix, roc_auc_score, roc_curve

from betahat.plots.classification import area, by_threshold, rates
from betahat_models.core.errors import ArtifactError
from betahat_models.fitting.fit import fit_table
from betahat_models.fitting.recalibration import recalibrate
from betahat_models.model import artifact
from betahat_models.options import FitOptions, RepairOptions
from betahat_models.plot_data.content import SLOTS, read_summaries, write_summaries
from betahat_models.plot_data.effects import answers, followed
from betahat_models.tables import Table
from tests.service.tampering import changed, members_of

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((600, 3)) @ [[1, 0.5, 0], [0, 2, 0.3], [0, 0, 5]] + [0, 10, -3]
SCORE = (X - X.mean(axis=0)) @ [1.5, -0.4, 0.05] + RANDOM.logistic(size=600)
Y, THREE, WEIGHTS = (SCORE > 0.5) * 1, np.digitize(SCORE, [-1, 1]), RANDOM.integers(1, 4, 600)
IN_SAMPLE = {"penalty": 0, "folds": 0}
"""Then the judged scores are the model's own, which a peer can give too."""


def fitted(rows, y, **options):
    state = fit_table(Table.of(rows), y, FitOptions.of(options), baseline=True)
    return state, read_summaries(artifact.load(artifact.dump(state)))


def peer(y, weights=None):
    return LogisticRegression(C=1e12, solver="newton-cg", tol=1e-12).fit(X, y, weights)


def cut(values, axis):
    return np.digitize(values, axis.edges[1:-1])


@pytest.mark.parametrize("weights", [None, WEIGHTS, WEIGHTS / 7], ids=["plain", "counts", "fractions"])
@pytest.mark.parametrize("y", [Y, THREE], ids=["two", "three"])
def test_every_point_is_on_scikit_learns_roc_curve(y, weights):
    rankings = fitted(X, y, weights=weights, **IN_SAMPLE)[1].scores.rankings
    probabilities = peer(y, weights).predict_proba(X)
    assert [each.place for each in rankings] == ([1] if y is Y else [0, 1, 2])
    for ranking in rankings:
        truth, scores = y == ranking.place, probabilities[:, ranking.place]
        curve = np.column_stack(roc_curve(truth, scores, sample_weight=weights, drop_intermediate=False)[:2])
        points = np.column_stack(rates(ranking))
        assert len(points) > 60 and np.abs(points[:, None] - curve).sum(axis=2).min(axis=1).max() < 1e-9
        assert area(ranking) == approx(roc_auc_score(truth, scores, sample_weight=weights), abs=2e-3)


def test_each_threshold_flags_what_scikit_learn_would_and_the_models_own_is_one_of_them():
    (ranking,) = fitted(X, Y, threshold=0.317, **IN_SAMPLE)[1].scores.rankings
    thresholds, found, false = by_threshold(ranking)
    scores = peer(Y).predict_proba(X)[:, 1]
    assert np.abs(thresholds - 0.317).min() < 1e-4
    for threshold, *flagged in list(zip(thresholds, false, found, strict=True))[::7]:
        assert flagged == approx(confusion_matrix(Y, scores > threshold, normalize="all")[:, 1])


def test_tied_scores_are_never_split():
    x, y = np.repeat([0, 1], 40)[:, None], np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
    (ranking,) = fitted(x, y, **IN_SAMPLE)[1].scores.rankings
    assert set(zip(*rates(ranking), strict=True)) == {(0, 0), (0.25, 0.75), (1, 1)}
    assert area(ranking.opposite()) == area(ranking) == 0.75


def test_a_model_of_noise_has_the_curve_and_the_residuals_of_chance():
    random = np.random.default_rng(1)
    noise, y = random.standard_normal((200, 60)), random.standard_normal(200)
    state, kept = fitted(noise, (y > 0) * 1, penalty=1e-3)
    assert state.report["metrics"]["training"]["auc"] > 0.75 and area(kept.scores.rankings[0]) < 0.55
    assert fitted(noise, y, penalty=0)[1].residuals.deviation > y.std()


@pytest.mark.parametrize("weights", [np.ones(600), WEIGHTS / 7], ids=["plain", "fractions"])
def test_a_features_bins_hold_what_pandas_finds_in_them(weights):
    profiles = fitted(X, Y, weights=weights, **IN_SAMPLE)[1].profiles
    sums = pd.DataFrame({"rows": 1, "w": weights, "y": weights * Y})
    sums["p"] = weights * peer(Y, weights).predict_proba(X)[:, 1]
    for index, (place, axis) in enumerate(zip(profiles.numbers, profiles.axes, strict=True)):
        tally, bins = profiles.singles.part(index, SLOTS), sums.groupby(cut(X[:, place], axis)).sum().query("rows >= 3")
        assert tally.cells.tolist() == bins.index.tolist() and tally.weights == approx(bins.w, rel=1e-3)
        assert tally.observed[:, 0] == approx(bins.y / bins.w, abs=1e-6)
        assert tally.predicted[:, 0] == approx(bins.p / bins.w, abs=2e-6)
    first, second = (cut(X[:, profiles.numbers[at]], profiles.coarse_axes[at]) for at in (0, 2))
    cells = sums.groupby(first * SLOTS + second).sum().query("rows >= 3")
    assert profiles.pair(0, 2).cells.tolist() == cells.index.tolist()
    assert profiles.pair(0, 2).observed[:, 0] == approx(cells.y / cells.w, abs=1e-6)


def test_levels_and_gaps_have_cells_of_their_own():
    city = np.array(["Oslo", "Lima", "Lima", "Pune", "Lima", "Oslo"] * 100)
    rows = pd.DataFrame({"a": np.where(np.arange(600) % 10, X[:, 0], np.nan), "city": city})
    state, kept = fitted(rows, SCORE + 1e6, **IN_SAMPLE)
    names = [state.scorer.design.schema.texts[0].levels[code] for code in kept.profiles.levels[0]]
    number, text = (kept.profiles.singles.part(index, SLOTS) for index in (0, 1))
    assert names == ["Lima", "Oslo", "Pune"] and text.weights.tolist() == [300, 200, 100]
    assert text.observed[:, 0] - 1e6 == approx([SCORE[city == name].mean() for name in names], abs=1e-3)
    assert (number.cells[-1], number.weights[-1]) == (SLOTS - 1, 60)
    assert kept.deviations == approx([np.nanstd(rows.a)], rel=1e-3)


def test_no_total_is_of_fewer_than_three_rows_and_a_far_row_leaves_no_mark():
    rows = np.vstack([X, [987.654, 987.654, 987.654]])
    state, kept = fitted(rows, np.append(Y, 1))
    (ranking,), profiles = kept.scores.rankings, kept.profiles
    totals = np.concatenate([ranking.events + ranking.others, profiles.singles.weights, profiles.pairs.weights])
    assert totals[totals > 0].min() == 3
    assert b"987.6" not in state.summaries and max(axis.edges[-1] for axis in profiles.axes) < 50
    few = fitted(X[:5], SCORE[:5], **IN_SAMPLE)[1]
    assert few.residuals is None and few.profiles.correlations is None


def test_a_sample_of_many_rows_keeps_a_rare_class_and_its_share():
    random = np.random.default_rng(2)
    x = random.standard_normal((90_000, 1))
    y = (random.random(90_000) < expit(x[:, 0] - 7)) * 1
    profiles = fitted(x, y, **IN_SAMPLE)[1].profiles
    tally = profiles.singles.part(0, SLOTS)
    assert profiles.row_count < 31_000 and profiles.total == approx(90_000, rel=0.02)
    assert tally.weights @ tally.observed[:, 0] == approx(y.sum(), rel=0.02)


def test_residuals_are_scikit_learns():
    kept = fitted(X, SCORE, **IN_SAMPLE)[1].residuals
    predicted = LinearRegression().fit(X, SCORE).predict(X)
    errors = SCORE - predicted
    assert (kept.row_count, kept.mean, kept.deviation) == approx((600, 0, errors.std()))
    for group, rows in zip(kept.groups, np.split(np.argsort(predicted), len(kept.groups)), strict=True):
        bands = np.quantile(errors[rows], [0.1, 0.25, 0.75, 0.9], method="averaged_inverted_cdf")
        expected = [predicted[rows].mean(), errors[rows].mean(), errors[rows].std() / len(rows) ** 0.5, *bands]
        assert group == approx(expected, rel=1e-3)
    normal, own = kept.quantiles.T
    assert own == approx(np.quantile(errors, ndtr(normal), method="averaged_inverted_cdf"), rel=1e-3)
    counts = np.bincount(cut(errors, kept.axis), minlength=kept.axis.count)
    assert kept.shares * 600 == approx(counts * (counts >= 3), rel=1e-3)


def test_the_path_is_of_ridge_on_the_rows_that_were_not_held_out():
    grid, early = [0.01, 0.1, 1.0], slice(450)
    paths = fitted(X, SCORE, penalty_grid=grid, holdout=0.25, time=list(range(600)))[1].paths
    standard = X[early] / X[early].std(axis=0)
    assert paths.penalties.tolist() == grid and paths.terms == ("x0", "x1", "x2")
    for penalty, found in zip(grid, paths.coefficients.T, strict=True):
        slopes = Ridge(450 * penalty).fit(standard, SCORE[early]).coef_ / X[early].std(axis=0)
        assert found == approx(slopes * X.std(axis=0), rel=2e-3)


def test_influence_is_the_variance_of_a_features_part_of_the_score():
    level = np.array(["a", "b", "c"])[THREE]
    state, kept = fitted(pd.DataFrame({"x": X[:, 0], "level": level}), SCORE, **IN_SAMPLE)
    terms = np.column_stack([X[:, 0], THREE == 1, THREE == 2])
    parts = terms * LinearRegression().fit(terms, SCORE).coef_
    assert state.scorer.influences(kept.deviations) == approx([parts[:, 0].var(), parts[:, 1:].sum(1).var()], rel=2e-3)


def test_a_slice_has_the_others_at_their_medians_or_on_their_regression():
    (state, kept), values = fitted(X, Y, **IN_SAMPLE), np.array([[-1.0, 8.0], [0.5, 13.0]])
    rows = np.column_stack([values, np.full(2, np.median(X[:, 2]))])
    varied = dict(enumerate(values.T))
    assert np.exp(answers(state, varied)) == approx(peer(Y).predict_proba(rows))
    third = LinearRegression().fit(X[:, :2], X[:, 2]).predict(values)
    assert followed(kept.profiles, kept.deviations, varied)[2] == approx(third, abs=5e-3)


@pytest.mark.parametrize("stored", [True, False], ids=["with summaries", "of an earlier release"])
def test_a_recalibrated_version_has_the_curves_of_its_own_rows_and_probabilities(stored):
    state, old = fitted(X, Y, **IN_SAMPLE)
    state, fresh = state if stored else replace(state, summaries=None), (SCORE[:300] > 2.5) * 1
    new = read_summaries(recalibrate(state, Table.of(X[:300]), None, fresh, RepairOptions()))
    thresholds, found, false = by_threshold(new.scores.rankings[0])
    assert (new.scores.row_count, found[0]) == (300, approx(fresh.mean()))
    # The area under the share flagged is the mean probability, which the repair has brought to the new rate.
    assert np.trapezoid(found + false, thresholds) == approx(fresh.mean(), abs=0.01) != Y.mean()
    if stored:
        assert new.profiles.singles.predicted is None and old.profiles.singles.predicted is not None
    else:
        assert new.profiles is None


@pytest.fixture(scope="module")
def content():
    return artifact.dump(fitted(X, Y)[0])


def test_they_are_a_document_that_earlier_readers_pass_over_and_loading_does_not_parse(content):
    state = artifact.load(content)
    assert json.loads(state.summaries) == members_of(content)["summaries.json"]
    assert write_summaries(read_summaries(state)) == state.summaries
    assert artifact.load(changed(content, "summaries.json", to=b"{{{")).summaries == b"{{{"


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ([], b"[" * 100_000),
        (["scores"], None),
        (["scores", "rankings", 0, "place"], 0),
        (["scores", "rankings", 0, "events", 0], -1),
        (["scores", "rankings", 0, "thresholds"], lambda values: values[::-1]),
        (["scores", "rankings", 0, "axis", "count"], 10**9),
        (["deviations"], [1.0]),
        (["profiles", "numbers", 0], 3),
        (["profiles", "axes", 0, "step"], 0),
        (["profiles", "singles", "observed", 0], 10**7),
        (["profiles", "singles", "weights", 0], "many"),
        (["profiles", "pairs", "cells", -1], 10**6),
        (["profiles", "correlations", 0], float("nan")),
        (["paths", "terms", 0], "\ud800"),
        (["paths", "scores", 0], 1),
    ],
)
def test_damaged_summaries_are_refused_when_they_are_read(content, place, value):
    state = artifact.load(changed(content, "summaries.json", *place, to=value))
    with pytest.raises(ArtifactError, match=r"summaries|not finite"):
        read_summaries(state)
