"""Folds, tuning and metrics."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from sklearn import metrics
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from betahat_models import DataError, fit
from betahat_models.fitting.folds import split
from betahat_models.fitting.spec import NEVER
from tests.models.samples import classification, regression, warning


def test_folds_are_stratified_and_follow_the_seed():
    labels = np.repeat([0, 1, 2], [70, 20, 10])
    folds = split(labels, 100, 5, None, seed=0).of_row
    assert [np.bincount(labels[folds == fold]).tolist() for fold in range(5)] == [[14, 4, 2]] * 5
    assert (split(labels, 100, 5, None, seed=0).of_row == folds).all()
    assert (split(labels, 100, 5, None, seed=1).of_row != folds).any()


def test_a_holdout_is_stratified_too():
    labels = np.repeat([0, 1], [80, 20])
    assert np.bincount(labels[split(labels, 100, 5, 0.25, seed=0).of_row == 0]).tolist() == [20, 5]


@pytest.mark.parametrize("holdout", [None, 0.3])
def test_a_group_stays_in_one_fold(holdout):
    random = np.random.default_rng(0)
    groups = random.integers(40, size=400)
    folds = split(random.integers(2, size=400), 400, 5, holdout, 0, groups=groups).of_row
    assert all(len(set(folds[groups == group])) == 1 for group in range(40))
    assert (folds == 0).mean() == approx(holdout or 0.2, abs=0.03)


def test_later_rows_validate_earlier_ones_and_a_tie_is_never_split():
    times = np.random.default_rng(0).integers(30, size=300).astype(float)
    folds = split(None, 300, 5, None, 0, times=times)
    assert len(folds.numbers) == 5
    for fold in folds.numbers:
        assert times[folds.trains(fold, folds.of_row)].max() < times[folds.of_row == fold].min()


def test_folds_shrink_for_a_rare_class_and_its_only_row_always_trains():
    labels = np.repeat([0, 1, 2], [30, 3, 1])
    folds = split(labels, 34, 5, None, 0)
    assert (folds.numbers, folds.of_row[-1]) == ((0, 1, 2), NEVER)
    report = fit(np.arange(34.0)[:, None] % 7, labels, family="softmax").report()
    assert report["validation"]["folds"] == 3
    assert "3 folds" in warning(report, "validation_reduced")


def test_scaling_and_imputation_are_learnt_inside_each_fold():
    X, y = regression(100)
    X[::7, 0] = np.nan
    folds = split(None, 100, 5, None, 0).of_row
    predicted = np.empty(100)
    for fold in range(5):
        held = folds == fold
        prepare = make_pipeline(SimpleImputer(strategy="median"), StandardScaler()).fit(X[~held])
        design = np.column_stack([prepare.transform(X), np.isnan(X[:, 0])])
        predicted[held] = Ridge(alpha=0.3 * 80).fit(design[~held], y[~held]).predict(design[held])
    found = fit(X, y, penalty=0.3).report()["metrics"]["validation"]
    expected = [metrics.root_mean_squared_error(y, predicted), metrics.mean_absolute_error(y, predicted)]
    assert [found["rmse"], found["mae"], found["r_squared"]] == approx([*expected, metrics.r2_score(y, predicted)])


def test_a_time_holdout_is_scored_by_a_model_of_the_earlier_rows():
    X, y = regression(100)
    days = np.datetime_as_string(np.datetime64("2024-01-01") + np.arange(100)[::-1]).tolist()
    report = fit(X, y, penalty=0, time=days, holdout=0.2).report()
    predicted = LinearRegression().fit(X[20:], y[20:]).predict(X[:20])
    assert report["metrics"]["validation"]["rmse"] == approx(metrics.root_mean_squared_error(y[:20], predicted))
    assert report["validation"]["source"] == "holdout"


def test_groups_expose_what_shuffled_folds_flatter():
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(40), 5)
    table = {f"x{j}": random.standard_normal(40)[person] for j in range(30)} | {"person": person}
    y = random.standard_normal(40)[person]
    shuffled, grouped = (
        fit(table, y, **option).report()
        for option in ({"exclude": ["person"], "weight_kind": "counts"}, {"groups": "person"})
    )
    assert shuffled["metrics"]["validation"]["r_squared"] > 0.5 > 0.1 > grouped["metrics"]["validation"]["r_squared"]
    assert "person" not in [feature["name"] for feature in grouped["features"]]


@pytest.mark.parametrize(
    "options", [{}, {"penalty": 0}, {"holdout": 0.3}, {"family": "linear"}, {"calibrate": "platt"}]
)
def test_a_table_of_counts_validates_like_the_rows_behind_it(options):
    doses, died, counts = np.repeat([0, 1, 2], 2), np.tile([0, 1], 3), np.array([300, 100, 210, 190, 1, 280])
    counted = fit(doses[:, None], died, weights=counts, **options).report()
    repeated = fit(np.repeat(doses, counts)[:, None], np.repeat(died, counts), **options).report()
    assert counted["penalty"] == repeated["penalty"]
    for name in ("rmse",) if counted["family"] == "linear" else ("log_loss", "auc", "auc_interval"):
        assert counted["metrics"]["validation"][name] == approx(repeated["metrics"]["validation"][name])
    assert counted["metrics"]["validation"]["row_count"] <= 6


def test_huge_counts_are_dealt_out_whole():
    counts = np.array([3, 1, 1, 3]) * 10**9 + 7
    report = fit([[0], [0], [1], [1]], [0, 1, 0, 1], weights=counts, holdout=0.5, calibrate="platt").report()
    assert report["metrics"]["validation"]["auc"] == approx(0.75, abs=0.01)
    assert (
        np.sum(fit([[0], [0], [1], [1]], [0, 1, 0, 1], weights=counts).report()["metrics"]["validation"]["confusion"])
        == counts.sum()
    )


def test_one_group_cannot_be_validated():
    with pytest.raises(DataError, match="too few"):
        fit(*regression(20), groups=[1] * 20)


@pytest.mark.parametrize("seed", range(3))
def test_the_chosen_penalty_is_as_good_as_any_on_a_fine_grid(seed):
    X, y = classification(150, 25, seed=seed)
    folds = PredefinedSplit(split(y, 150, 5, None, 0).of_row)

    def loss(penalty):
        peer = make_pipeline(
            StandardScaler(), LogisticRegression(C=1 / (120 * penalty), solver="newton-cholesky", tol=1e-10)
        )
        return metrics.log_loss(y, cross_val_predict(peer, X, y, cv=folds, method="predict_proba"))

    report = fit(X, y).report()
    assert report["metrics"]["validation"]["log_loss"] == approx(loss(report["penalty"]), rel=1e-6)
    assert loss(report["penalty"]) <= min(map(loss, np.logspace(-3, 1, 17))) * 1.001


@pytest.mark.parametrize("binary", [False, True])
def test_one_wild_value_does_not_choose_the_null_model(binary):
    random = np.random.default_rng(0)
    x, z, noise = random.standard_normal((3, 300))
    y = 2 * x + noise > 0 if binary else 2 * x + noise
    clean = fit({"x": x, "z": z}, y).report()["coefficients"][1]["estimate"]
    for wild in (9876, -9876):
        report = fit({"x": x, "z": np.where(np.arange(300) == 7, wild, z)}, y).report()
        assert report["coefficients"][1]["estimate"] == approx(clean, rel=0.1)
        assert [(w["column"], w["rows"]) for w in report["warnings"] if w["code"] == "out_of_range"] == [("z", [7])]


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}])
@pytest.mark.parametrize("binary", [False, True])
def test_tuning_reaches_a_faint_unstandardised_signal_behind_loud_noise(binary, options):
    x, z, noise = np.random.default_rng(0).standard_normal((3, 300))
    y = 2 * x + noise > 0 if binary else 2 * x + noise
    found = fit({"x": 1e-4 * x, "z": 1e5 * z}, y, standardize=False, **options).report()["metrics"]["validation"]
    assert found["auc" if binary else "r_squared"] > 0.75


def test_a_class_confined_to_one_group_does_not_choose_the_null_model():
    x, noise = np.random.default_rng(0).standard_normal((2, 600))
    groups = np.arange(600) // 20
    report = fit(x[:, None], np.where(groups == 3, "c", np.where(2 * x > noise, "a", "b")), groups=groups).report()
    assert report["metrics"]["training"]["accuracy"] > 0.75
    assert '"c"' in warning(report, "validation_reduced")


def test_folds_zero_still_tunes_but_reports_only_the_training_rows():
    X, y = classification()
    report = fit(X, y, folds=0).report()
    assert report["penalty"] == fit(X, y).report()["penalty"]
    assert (report["metrics"]["validation"], report["calibration"]["source"]) == (None, "training")
    assert warning(report, "not_validated")


def test_a_costly_fit_uses_one_holdout_unless_folds_are_asked_for(monkeypatch):
    monkeypatch.setattr("betahat_models.fitting.folds._COSTLY_PARAMETERS", 5)
    monkeypatch.setattr("betahat_models.fitting.folds._COSTLY_PRODUCTS", 100)
    X, y = classification(classes=3)
    report = fit(X, y).report()
    assert (report["calibration"]["source"], report["calibration"]["row_count"]) == ("holdout", 40)
    assert "folds=5" in warning(report, "validation_reduced")
    assert fit(X, y, folds=5).report()["calibration"]["source"] == "cross_validation"


def test_automatic_splines_bend_only_the_curved_column():
    random = np.random.default_rng(0)
    table = {name: random.uniform(-2, 2, 600) for name in ("straight", "curved", "noise")}
    line = table["straight"] + 0.3 * random.standard_normal(600)
    assert fit(table, line + np.cos(2 * table["curved"]), splines="auto").report()["splines"] == ["curved"]
    assert fit(table, line, splines="auto").report()["splines"] == []


def test_overfitting_is_warned_of_only_where_the_gap_is_wide():
    assert warning(fit(*regression(40, 30), penalty=0).report(), "overfitting")
    assert not warning(fit(*regression(400), penalty=0).report(), "overfitting")


@pytest.mark.parametrize("classes", [2, 4])
def test_classifier_metrics_match_scikit_learn_under_weights(classes):
    X, y = classification(300, classes=classes)
    X = X[:, :2].round(1)  # Ties.
    weights = np.random.default_rng(0).integers(1, 4, 300)
    model = fit(X, y, penalty=0.01, weights=weights)
    found, p, predicted = model.report()["metrics"]["training"], model.predict_proba(X), model.predict(X)
    weighted, scores = {"sample_weight": weights}, p[:, 1] if classes == 2 else p
    assert found["confusion"] == metrics.confusion_matrix(y, predicted, **weighted).tolist()
    assert found["accuracy"] == approx(metrics.accuracy_score(y, predicted, **weighted))
    assert found["log_loss"] == approx(metrics.log_loss(y, p, **weighted))
    assert found["brier"] == approx(metrics.brier_score_loss(y, scores, **weighted))
    assert found["auc"] == approx(metrics.roc_auc_score(y, scores, multi_class="ovr", **weighted))
    assert found["average_precision"] == approx(metrics.average_precision_score(y, scores, **weighted))
    headline = "binary" if classes == 2 else "macro"
    for average, ours in (
        (headline, found),
        ("macro", found["macro_average"]),
        ("weighted", found["weighted_average"]),
    ):
        theirs = metrics.precision_recall_fscore_support(y, predicted, average=average, zero_division=0, **weighted)
        assert [ours["precision"], ours["recall"], ours["f1"]] == approx(theirs[:3])
    assert [entry["recall"] for entry in found["by_class"]] == approx(
        metrics.recall_score(y, predicted, average=None, **weighted)
    )


def test_the_error_of_the_auc_is_delongs():
    X, y = classification(120)
    X = X[:, :1].round(3)
    model = fit(X, y, penalty=0)
    p = model.predict_proba(X)[:, 1]
    wins = (p[y == 1, None] > p[y == 0]) + 0.5 * (p[y == 1, None] == p[y == 0])
    error = np.sqrt(wins.mean(axis=1).var(ddof=1) / len(wins) + wins.mean(axis=0).var(ddof=1) / wins.shape[1])
    assert_allclose(
        model.report()["metrics"]["training"]["auc_interval"], wins.mean() + np.array([-1, 1]) * 1.959964 * error, 1e-6
    )
