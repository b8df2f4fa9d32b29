"""Answers over HTTP against R's, scikit-learn's and closed forms."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LogisticRegression, Ridge

from tests.integration.checks import answer, fitted, warning_codes


def test_one_feature_of_wdbc_gives_the_figures_of_r(client, reference):
    expected = json.loads((reference / "wdbc.json").read_text())
    query = "model=area&target=diagnosis&features=area_mean&penalty=0"
    report = answer(client.post(f"/fit?{query}", content=(reference / "wdbc_train.csv").read_bytes()), 201)
    for ours, theirs in (("estimate", "coefficients"), ("std_error", "se")):
        assert [term[ours] for term in report["coefficients"]] == pytest.approx(list(expected[theirs].values()), 1e-6)
    assert report["metrics"]["training"]["confusion"] == [[263, 18], [37, 138]]
    assert report["metrics"]["training"]["accuracy"] == pytest.approx(0.879386, abs=1e-6)

    scores = answer(client.post("/evaluate?model=area", content=(reference / "wdbc_test.csv").read_bytes()))
    assert scores["confusion"] == [[71, 5], [9, 28]]
    for name in ("accuracy", "auc", "log_loss"):
        assert scores[name] == pytest.approx(expected["test"][name], 1e-6)

    summary = client.get("/models/area/summary")
    assert summary.headers["content-type"] == "text/plain; charset=utf-8"
    assert "-7.78975" in summary.text and "0.74299" in summary.text


def test_all_of_raw_wdbc_converges_with_no_options(client, examples):
    report = answer(client.post("/fit?model=raw&target=diagnosis", content=(examples / "wdbc.csv").read_bytes()), 201)
    assert report["fit"]["converged"] and len(report["features"]) == 30
    assert report["metrics"]["validation"]["accuracy"] >= 0.96
    assert report["calibration"]["source"] == "cross_validation"
    served = answer(client.post("/predict_proba?model=raw", content=(examples / "wdbc.csv").read_bytes()))
    assert served["calibration"] == report["calibration"]
    assert answer(client.get("/calibration?model=raw"))["ece"] == report["calibration"]["ece"]


def test_ridge_on_diabetes_matches_scikit_learn(client):
    X, y = load_diabetes(return_X_y=True)
    report = fitted(client, "ridge", {"X": X.tolist(), "y": y.tolist()}, penalty=1e-3, standardize=False)
    peer = Ridge(alpha=1e-3 * len(y)).fit(X, y)
    assert [term["estimate"] for term in report["coefficients"]] == pytest.approx([peer.intercept_, *peer.coef_], 1e-6)


def test_softmax_on_digits_matches_scikit_learn(client):
    X, y = load_digits(return_X_y=True)
    fitted(client, "digits", {"X": X.tolist(), "y": y.tolist()}, penalty=0.1, standardize=False, folds=0)
    peer = LogisticRegression(C=1 / (0.1 * len(y)), solver="newton-cholesky", tol=1e-12).fit(X, y)
    served = answer(client.post("/predict_proba", json={"model": "digits", "X": X.tolist()}))
    np.testing.assert_allclose(served["probabilities"], peer.predict_proba(X), atol=1e-6)


def test_three_points_fit_with_no_other_option(client):
    report = answer(client.post("/fit", json={"X": [[1], [2], [3]], "y": [2, 4, 6]}), 201)
    assert (report["model"], report["family"]) == ("default", "linear")
    assert answer(client.post("/predict", json={"X": [[4]]}))["predictions"] == pytest.approx([8], abs=0.01)


def test_evaluating_rows_of_one_class_gives_a_null_auc_and_a_warning(client):
    fitted(client, "one-class", {"X": [[0]] * 4 + [[1]] * 4, "y": [1, 0, 0, 0, 1, 1, 1, 0]}, penalty=0)
    scores = answer(client.post("/evaluate", json={"model": "one-class", "X": [[0], [1]], "y": [1, 1]}))
    assert (scores["auc"], scores["accuracy"]) == (None, 0.5)
    assert "undefined" in warning_codes(scores)
