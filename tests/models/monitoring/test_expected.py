"""The metrics that scores imply, against scikit-learn and against what then happens under covariate shift."""

import numpy as np
import pytest
from sklearn import metrics

import betahat_models
from betahat_models.model import answers
from betahat_models.monitoring.expected import expected_metrics
from betahat_models.monitoring.history import History
from betahat_models.monitoring.records import kept_scores
from betahat_models.options import MonitorOptions
from betahat_models.tables import Table

SLOPES = {2: np.array([[0, 1.5], [0, -1.0]]), 3: np.array([[0, 1.5, -1.0], [0, 0.5, 1.0]])}


def draw(rng, count, classes, centre=0.0, spread=1.0):
    X = centre * np.array([1, -1]) + spread * rng.normal(size=(count, 2))
    return X, (X @ SLOPES[classes] + rng.gumbel(size=(count, classes))).argmax(axis=1)


def expected_of(model, rows, **options):
    scored = answers.score(model._state, Table.of(rows), None)
    scores = kept_scores(model._state, scored.scores, scored.features)
    history = History(np.zeros(len(scores), dtype=np.int64), scores, np.full(len(scores), np.nan))
    return expected_metrics(model._state, history, MonitorOptions(**options), 100_000)


def observed_of(model, X, y):
    p = model.predict_proba(X)
    auc = metrics.roc_auc_score(y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr")
    return {"accuracy": np.mean(p.argmax(axis=1) == y), "log_loss": metrics.log_loss(y, p), "auc": auc}


@pytest.mark.parametrize("classes", [2, 3])
def test_the_expected_metrics_follow_a_covariate_shift(classes):
    rng = np.random.default_rng(classes)
    model = betahat_models.fit(*draw(rng, 20_000, classes), penalty=0, folds=2)
    X, y = draw(rng, 20_000, classes, centre=-0.2, spread=0.4)
    expected, observed = expected_of(model, X), observed_of(model, X, y)
    for name, value in observed.items():
        assert expected[name] == pytest.approx(value, abs=0.012)
        assert abs(model._state.report["metrics"]["validation"][name] - value) > 0.05
    rates = [1 - expected["rate"], expected["rate"]] if classes == 2 else [each["rate"] for each in expected["rates"]]
    assert rates == pytest.approx(np.bincount(y) / len(y), abs=0.012)


def test_they_are_those_of_rows_that_are_split_by_their_probabilities():
    rng = np.random.default_rng(0)
    model = betahat_models.fit(*draw(rng, 500, 2), penalty=0, positive_class=0)
    X = draw(rng, 40, 2)[0].round()
    p = model.predict_proba(X)[:, 0]
    y, twice, weights = np.repeat([1, 0], 40), np.tile(p, 2), np.concatenate([p, 1 - p])
    pairs = np.outer(p, 1 - p) * (1 - np.eye(40))
    expected = expected_of(model, X, threshold=0.3)
    assert expected.pop("rates") == [{"class": 0, "rate": pytest.approx(p.mean())}]
    assert expected == pytest.approx(
        {
            "row_count": 40,
            "accuracy": metrics.accuracy_score(y, twice > 0.3, sample_weight=weights),
            "precision": metrics.precision_score(y, twice > 0.3, sample_weight=weights),
            "recall": metrics.recall_score(y, twice > 0.3, sample_weight=weights),
            "log_loss": metrics.log_loss(y, twice, sample_weight=weights),
            "brier": metrics.brier_score_loss(y, twice, sample_weight=weights),
            "auc": np.average((1 + np.sign(p[:, None] - p)) / 2, weights=pairs),
            "rate": p.mean(),
        }
    )


def test_counts_have_a_mean_and_a_rate_for_a_unit_of_exposure():
    rng = np.random.default_rng(0)
    rows = {"x": rng.normal(size=20_000), "years": rng.uniform(1, 5, 20_000)}
    y = rng.poisson(rows["years"] * np.exp(0.5 * rows["x"]))
    model = betahat_models.fit(rows, y, family="poisson", exposure="years", penalty=0, folds=2)
    expected = expected_of(model, {"x": [1.0, 1.0], "years": [1.0, 9.0]})
    assert (expected["mean"], expected["rate"]) == pytest.approx((5 * np.exp(0.5), np.exp(0.5)), rel=0.02)
