"""Answers from R and NIST, over HTTP."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.models.samples import column, warning


@pytest.fixture
def fitted(client, reference):
    """Fits the model that a reference file describes. Gives that file, the report, and the data's first rows."""

    def fit(name, **options):
        path = reference / name
        expected = json.loads(path.read_text())
        roles = ("target", "features", "positive_class", "reference_class", "weights")
        options = {
            "model": f"r-{path.stem}",
            "penalty": 0,
            **{k: expected[k] for k in roles if k in expected},
            **({"weight_kind": "counts"} if "weights" in expected else {}),
            **options,
        }
        data = path.parent / expected["data"]
        response = client.post("/fit", params=options, content=data.read_bytes())
        assert response.status_code == 201, response.text
        assert response.json()["fit"]["converged"]
        return expected, response.json(), pd.read_csv(data).head(3).to_dict("records")

    return fit


def as_in_r(report, name="estimate", label=None):
    entries = [entry for entry in report["coefficients"] if label in (None, entry["class"])]
    return {entry["term"].replace("(intercept)", "(Intercept)").replace("=", ""): entry[name] for entry in entries}


def limits(report, side):
    return {term: interval[side] for term, interval in as_in_r(report, "interval").items()}


def close(expected, tolerance=1e-8):
    return approx(expected, rel=tolerance, abs=0)


@pytest.mark.parametrize("name", ["wdbc.json", "r/binomial.json", "r/binomial_weighted.json"])
def test_logistic_tables_match_glm(fitted, name):
    expected, report, _ = fitted(name)
    for ours, theirs in {"estimate": "coefficients", "std_error": "se", "statistic": "z", "p_value": "p"}.items():
        assert as_in_r(report, ours) == close(expected[theirs])
    for figure in {"log_likelihood", "deviance", "null_deviance", "aic", "bic", "df_residual", "df_null"} & set(
        expected
    ):
        assert report["fit"][figure] == close(expected[figure])
    assert as_in_r(report, "odds_ratio") == close({term: np.exp(b) for term, b in expected["coefficients"].items()})


def test_wdbc_residuals_and_metrics_match_r(fitted, client, reference):
    expected, report, _ = fitted("wdbc.json")
    assert report["fit"]["deviance_residual_quantiles"] == close(expected["deviance_residual_quantiles"])
    test = (reference / expected["test_data"]).read_bytes()
    evaluated = client.post("/evaluate", params={"model": "r-wdbc"}, content=test).json()
    for metrics, theirs in ((report["metrics"]["training"], expected["train"]), (evaluated, expected["test"])):
        cells = theirs["confusion"]
        assert metrics["confusion"] == [[cells["tn"], cells["fp"]], [cells["fn"], cells["tp"]]]
        assert [metrics[name] for name in ("accuracy", "auc", "log_loss")] == close(
            [theirs[name] for name in ("accuracy", "auc", "log_loss")]
        )


@pytest.mark.parametrize("covariance", ["hc0", "hc3"])
@pytest.mark.parametrize("name", ["r/binomial.json", "r/binomial_weighted.json", "r/gaussian.json"])
def test_robust_errors_match_sandwich(fitted, name, covariance):
    expected, report, _ = fitted(name, covariance=covariance)
    assert as_in_r(report, "std_error") == close(expected[f"se_{covariance}"])


@pytest.mark.parametrize("name", ["r/binomial.json", "r/binomial_weighted.json"])
def test_probabilities_and_their_intervals_match_predict_glm(fitted, client, name):
    expected, report, rows = fitted(name)
    body = {"model": report["model"], "rows": rows, "logits": True, "confidence": 0.95}
    answer = client.post("/predict_proba", json=body).json()
    for row, theirs in enumerate(expected["predictions"][:3]):
        ours = [answer["logits"][row], answer["std_errors"][row], answer["probabilities"][row][1]]
        assert [*ours, *answer["confidence_intervals"][row]] == close(
            [theirs[name] for name in ("link", "link_se", "probability", "lower95", "upper95")]
        )


def test_least_squares_matches_lm(fitted, client):
    expected, report, rows = fitted("r/gaussian.json")
    for ours, theirs in {"estimate": "coefficients", "std_error": "se", "statistic": "t", "p_value": "p"}.items():
        assert as_in_r(report, ours) == close(expected[theirs])
    assert (limits(report, 0), limits(report, 1)) == (close(expected["lower95"]), close(expected["upper95"]))
    renamed = {"adjusted_r_squared": "adj_r_squared", "f_statistic": "f", "f_p_value": "f_p"}
    for figure in ("residual_sd", "r_squared", "f_df", "log_likelihood", "aic", *renamed):
        assert report["fit"][figure] == close(expected[renamed.get(figure, figure)])
    body = {"model": "r-gaussian", "rows": rows, "coverage": 0.95, "confidence": 0.95}
    answer = client.post("/predict", json=body).json()
    for row, theirs in enumerate(expected["predictions"][:3]):
        assert [answer["predictions"][row], answer["std_errors"][row]] == close([theirs["fit"], theirs["fit_se"]])
        for ours, kind in (("intervals", "prediction"), ("confidence_intervals", "confidence")):
            assert answer[ours][row] == close([theirs[f"{kind}_lower95"], theirs[f"{kind}_upper95"]])


def test_softmax_matches_multinom(fitted, client):
    expected, report, rows = fitted("r/multinomial.json")
    for label in ("other", "white"):
        assert as_in_r(report, label=label) == close(expected["coefficients"][label], 1e-6)
        assert as_in_r(report, "std_error", label) == close(expected["se"][label], 1e-6)
    assert set(as_in_r(report, label="black").values()) == {0}
    for figure in ("log_likelihood", "deviance", "aic"):
        assert report["fit"][figure] == close(expected[figure], 1e-6)
    answer = client.post("/predict_proba", json={"model": "r-multinomial", "rows": rows}).json()
    for ours, theirs in zip(answer["probabilities"], expected["predictions"], strict=False):
        assert dict(zip(answer["classes"], ours, strict=True)) == close(theirs["probabilities"], 1e-6)


@pytest.mark.parametrize("asked", [True, False])
@pytest.mark.parametrize("name", ["r/firth_complete.json", "r/firth_quasi.json"])
def test_firth_matches_logistf_whether_asked_for_or_forced_by_separation(fitted, name, asked):
    expected, report, _ = fitted(name, firth=asked, folds=0)
    assert report["firth"]
    assert as_in_r(report) == close(expected["coefficients"])
    assert as_in_r(report, "std_error") == close(expected["se_fisher"])
    assert as_in_r(report, "augmented_std_error") == close(expected["se_logistf"])
    assert limits(report, 0) == close(expected["profile_lower95"])
    assert limits(report, 1) == close(expected["profile_upper95"])
    assert report["fit"]["penalized_log_likelihood"] == close(expected["penalized_log_likelihood"])
    named = [feature for feature in expected["features"] if f'"{feature}"' in warning(report, "separation")]
    assert named == ([] if asked else [expected["separating_feature"]])


@pytest.mark.parametrize("kind", ["lasso", "elastic_net", "ridge"])
@pytest.mark.parametrize("name", ["r/glmnet_binomial.json", "r/glmnet_gaussian.json"])
def test_penalised_fits_match_glmnet_with_exact_zeros(fitted, reference, name, kind):
    expected = json.loads((reference / name).read_text())["fits"][kind]
    penalty = expected["l1"] + expected["l2"]
    _, report, _ = fitted(name, penalty=penalty, l1_ratio=expected["l1"] / penalty, folds=0)
    assert as_in_r(report) == close(expected["coefficients"], 1e-7)
    assert report["fit"]["objective"] == close(expected["objective_value"], 1e-10)


@pytest.mark.parametrize("name", ["Norris", "NoInt1", "NoInt2", "Filip", "Longley", "Wampler1", "Wampler2", "Wampler3"])
def test_nist_coefficients_have_twelve_digits_and_seven_on_filip(client, reference, name):
    certified = json.loads((reference / "nist/certified.json").read_text())[name]
    table = pd.read_csv(reference / "nist" / certified["file"], dtype=str).map(float)
    X = table[certified["features"]].to_numpy(float)
    X = np.hstack([X**power for power in range(1, certified["degree"] + 1)])
    body = {"model": "nist", "X": X.tolist(), "y": table["y"].tolist(), "intercept": certified["intercept"]}
    report = client.post("/fit", json=body | {"family": "linear", "penalty": 0}).json()
    tolerance = 1e-7 if name == "Filip" else 1e-12
    assert report["fit"]["converged"]
    assert list(column(report)) == close([float(value) for value in certified["coefficients"]], tolerance)
    errors = [float(value) for value in certified["standard_deviations"]]
    assert list(column(report, "std_error")) == approx(errors, rel=1e-6 if name == "Filip" else 1e-10, abs=1e-13)
    assert report["fit"]["r_squared"] == close(float(certified["r_squared"]), 1e-10)
