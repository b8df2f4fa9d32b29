"""Calibrators, recalibration, prevalence and prediction sets, over HTTP."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import log_loss

from betahat.api.schemas.calibration import Repair
from tests.integration.checks import answer, fitted, refusal, warning_codes
from tests.models.calibration.populations import binary, several

METHODS = ("temperature", "platt", "intercept", "isotonic")


def listed(body):
    return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in body.items()}


def stored(client, model, **body):
    report = answer(client.post("/calibrators", json=listed(body | {"model": model})), 201)
    Repair.model_validate(report["repair"])
    return report


def served(client, model, **body):
    return answer(client.post("/predict_proba", json=listed(body | {"model": model})))


def shares(client, model, **body):
    return np.array(served(client, model, **body)["probabilities"])


def recalibrated(client, model, **body):
    return answer(client.post(f"/models/{model}/recalibrate", json=listed(body)), 201)


def features(rows, **fault):
    p, y = binary(rows, **fault)
    return {"X": logit(p)[:, None], "y": y}


@pytest.mark.parametrize("method", ["temperature", "platt", "intercept"])
def test_the_scaling_repairs_of_two_classes_are_logistic_regressions(client, method):
    p, y = binary(500, slope=0.6, shift=0.4)
    z, ones = logit(p), np.ones(500)
    terms = np.column_stack({"temperature": [z], "platt": [z, ones], "intercept": [ones]}[method])
    weights = 1 + np.arange(500) % 3
    peer = sm.GLM(y, terms, sm.families.Binomial(), offset=z * (method == "intercept"), freq_weights=weights)
    peer = peer.fit(tol=1e-13)
    repair = stored(client, "cal-two", probabilities=p, y=y, weights=weights, calibrate=method)["repair"]
    found = [1 / repair["temperature"]] if method == "temperature" else [repair.get("slope"), repair["intercept"]]
    assert found[-len(peer.params) :] == pytest.approx(peer.params)
    assert shares(client, "cal-two", probabilities=p)[:, 1] == pytest.approx(peer.fittedvalues)


def test_isotonic_repair_is_scikit_learns_with_half_an_outcome_at_each_end(client):
    p, y = binary(400, slope=0.5)
    p, fresh = p.round(2).clip(0.01, 0.99), np.linspace(0, 1, 78)
    peer = IsotonicRegression(out_of_bounds="clip").fit([*p, p.min(), p.max()], [*y, 1, 0], [1] * 400 + [0.5, 0.5])
    stored(client, "cal-steps", probabilities=p, y=y, calibrate="isotonic")
    assert shares(client, "cal-steps", probabilities=fresh)[:, 1] == pytest.approx(peer.predict(fresh))


def test_isotonic_repair_of_many_classes_normalises_a_curve_for_each(client):
    logits, y = several(300, 3, temperature=2)
    p = softmax(logits, axis=1)
    curves = [
        IsotonicRegression().fit([*own, own.min(), own.max()], [*(y == k), 1, 0], [1] * 300 + [0.5, 0.5]).predict(own)
        for k, own in enumerate(p.T)
    ]
    stored(client, "cal-curves", probabilities=p, y=y, calibrate="isotonic")
    assert shares(client, "cal-curves", probabilities=p) == pytest.approx((curves / np.sum(curves, axis=0)).T)


def test_temperature_scaling_finds_the_best_temperature_and_changes_no_label(client):
    logits, y = several(1500, 5, temperature=3)
    best = minimize_scalar(lambda t: log_loss(y, softmax(logits / t, axis=1)), (1, 5), tol=1e-10).x
    report = stored(client, "cal-hot", logits=logits, y=y)
    repair = report["repair"]
    assert (repair["method"], repair["temperature"]) == ("temperature", pytest.approx(best, rel=1e-5))
    assert repair["before"]["log_loss"] == pytest.approx(log_loss(y, softmax(logits, axis=1)))
    assert repair["after"]["ece"] < repair["before"]["ece"] / 2 and report["warnings"] == []
    assert (shares(client, "cal-hot", logits=logits).argmax(axis=1) == logits.argmax(axis=1)).all()


@pytest.mark.parametrize("method", ["platt", "intercept"])
def test_the_scaling_repairs_of_many_classes_are_scipys_optimum(client, method):
    logits, y = several(400, 4, temperature=2)
    logits = logits + np.array([1, 0, -1, 0])

    def logs(theta):
        return log_softmax((theta[0] if method == "platt" else 1) * logits + theta[1:], axis=1)

    best = minimize(lambda theta: -logs(theta)[np.arange(400), y].mean(), np.ones(5), tol=1e-9).x
    stored(client, "cal-many", logits=logits, y=y, calibrate=method)
    assert shares(client, "cal-many", logits=logits) == pytest.approx(np.exp(logs(best)), abs=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("classes", [2, 3])
def test_no_repair_returns_zero_or_one_even_from_a_model_that_was_always_right(client, method, classes):
    y = np.arange(30) % classes
    stored(client, "cal-sure", probabilities=np.eye(classes)[y], y=y, calibrate=method)
    for body in ({"probabilities": np.eye(classes)}, {"logits": 1e6 * np.eye(classes)}):
        found = shares(client, "cal-sure", **body)
        assert found.min() > 0 and found.max() < 1 and found.sum(axis=1) == pytest.approx(1)
        assert found.argmax(axis=1).tolist() == list(range(classes))


def test_a_forests_zeros_and_ones_are_repaired_in_order(client):
    p, y = binary(1000, slope=0.5)
    votes = np.round(p * 5) / 5
    report = stored(client, "cal-forest", probabilities=votes, y=y)
    assert report["repair"]["before"]["log_loss"] is None and report["repair"]["after"]["log_loss"] < np.log(2)
    assert (np.diff(shares(client, "cal-forest", probabilities=[0, 1e-9, 0.2, 0.8, 1 - 1e-9, 1])[:, 1]) >= 0).all()
    unrepaired = answer(client.get("/calibration?model=cal-forest&calibrated=false"))
    sent = answer(client.post("/calibration", json=listed({"probabilities": votes, "y": y})))
    assert [at["count"] for at in unrepaired["bins"]] == [at["count"] for at in sent["bins"]]
    assert unrepaired["ece"] == pytest.approx(sent["ece"])


def test_a_calibrator_expects_columns_in_the_order_in_which_it_was_given_them(client):
    logits, y = several(300, 3, temperature=2)
    names = np.array(["dog", "cat", "bee"])
    stored(client, "cal-order", logits=logits, y=names[y], classes=names, calibrate="platt")
    for again in ({}, {"logits": logits, "y": names[y]}, {"prevalence": [0.3, 0.3, 0.4]}):
        if again:
            recalibrated(client, "cal-order", **again)
        found = served(client, "cal-order", logits=[[5, 0, 0]])
        assert found["classes"] == ["bee", "cat", "dog"] and np.argmax(found["probabilities"]) == 2
    named = answer(client.post("/predict_proba?model=cal-order", content="logit_cat,logit_dog,logit_bee\n0,5,0\n"))
    assert named["probabilities"] == found["probabilities"]


def test_a_calibrator_is_made_from_a_file_and_applied_to_one(client):
    p, y = binary(400, slope=0.5)
    file = pd.DataFrame({"score": p, "paid": np.where(y, "yes", "no")}).to_csv(index=False)
    repair = answer(client.post("/calibrators?model=cal-file&probabilities=score&target=paid", content=file), 201)[
        "repair"
    ]
    expected = expit(repair["slope"] * logit(p) + repair["intercept"])
    reply = client.post(
        "/predict_proba?model=cal-file&probabilities=score", content=file, headers={"accept": "text/csv"}
    )
    assert pd.read_csv(io.StringIO(reply.text)).probability_yes.to_numpy() == pytest.approx(expected)
    other = answer(client.post("/predict_proba?model=cal-file", content=f"p_no\n{1 - p[0]}\n"))
    assert other["probabilities"][0][1] == pytest.approx(expected[0])
    assert (
        answer(client.post("/predict_proba", json={"model": "cal-file", "probabilities": [0.1, 7]}), 422)["errors"][0][
            "row"
        ]
        == 1
    )


def test_a_repair_is_judged_on_rows_that_it_has_not_seen(client):
    p, y = binary(200)
    report = stored(client, "cal-needless", probabilities=p, y=y, calibrate="isotonic")
    in_sample = log_loss(y, shares(client, "cal-needless", probabilities=p))
    assert in_sample < log_loss(y, p) < report["repair"]["after"]["log_loss"]
    assert "repair_did_not_help" in warning_codes(report)
    assert report["calibration"]["ece"] == pytest.approx(report["repair"]["after"]["ece"])


@pytest.mark.parametrize("method", METHODS)
def test_a_repair_at_fit_time_undoes_too_strong_a_penalty(client, method):
    rows, fresh = listed(features(1500)), features(3000, seed=1)
    plain = fitted(client, "cal-shrunk", rows, penalty=1)
    report = fitted(client, "cal-mended", rows, penalty=1, calibrate=method)
    assert "miscalibrated" in warning_codes(plain) and report["coefficients"] == plain["coefficients"]
    assert report["repair"]["before"]["ece"] == pytest.approx(plain["calibration"]["ece"])
    found = served(client, "cal-mended", X=fresh["X"])
    assert (found["calibration"]["method"], found["calibration"]["source"]) == (method, "cross_validation")
    error = np.abs(np.array(found["probabilities"])[:, 1] - expit(fresh["X"][:, 0])).mean()
    if method == "intercept":  # It cannot change a slope.
        assert "repair_did_not_help" in warning_codes(report)
    else:
        assert error < 0.04 and not {"miscalibrated", "repair_did_not_help"} & {*warning_codes(report)}


def test_recalibrating_after_drift_adds_a_version_with_the_same_coefficients(client):
    first, drifted = fitted(client, "cal-drift", listed(features(1000))), features(1500, shift=1, seed=1)
    old = shares(client, "cal-drift", X=drifted["X"])
    second = recalibrated(client, "cal-drift", **drifted, calibrate="intercept")
    assert (second["version"], second["coefficients"]) == (2, first["coefficients"])
    assert second["repair"]["before"]["log_loss"] == pytest.approx(log_loss(drifted["y"], old))
    assert second["repair"]["after"]["ece"] < 0.05 < second["repair"]["before"]["ece"]
    assert second["warnings"] == first["warnings"]
    assert shares(client, "cal-drift", X=drifted["X"])[:, 1].mean() == pytest.approx(drifted["y"].mean())
    assert shares(client, "cal-drift:1", X=drifted["X"]) == pytest.approx(old)
    assert shares(client, "cal-drift", X=drifted["X"], calibrated=False) == pytest.approx(old)
    assert "repair_did_not_help" in warning_codes(recalibrated(client, "cal-drift", **drifted, calibrate="isotonic"))


def test_prevalence_shifts_the_odds_by_bayes_rule_at_fit_time_later_or_for_one_call(client):
    rows, X = listed(features(2000)), [[-1.0], [2.0]]
    fitted(client, "cal-balanced", rows, penalty=0)
    expected = expit(logit(shares(client, "cal-balanced", X=X)[:, 1]) + logit(0.1) - logit(np.mean(rows["y"])))
    assert shares(client, "cal-balanced", X=X, prevalence=0.1)[:, 1] == pytest.approx(expected)
    asked = answer(client.get("/calibration?model=cal-balanced&prevalence=0.1"))
    reports = {
        "cal-rare": fitted(client, "cal-rare", rows, penalty=0, prevalence=0.1),
        "cal-balanced": recalibrated(client, "cal-balanced", prevalence=0.1),
    }
    for name, report in reports.items():
        assert shares(client, name, X=X)[:, 1] == pytest.approx(expected)
        assert report["calibration"]["ece"] == pytest.approx(asked["ece"]) and report["warnings"] == []
        assert report["repair"]["after"]["ece"] < 0.02 < 0.2 < report["repair"]["before"]["ece"]
        assert shares(client, name, X=X, prevalence=0.1)[:, 1] == pytest.approx(expected)


def test_prevalence_takes_a_share_for_each_of_many_classes(client):
    logits, y = several(600, 3)
    wanted = np.array([0.7, 0.2, 0.1])
    stored(client, "cal-shares", logits=logits, y=y, prevalence=wanted)
    expected = softmax(logits + np.log(wanted / (np.bincount(y) / 600)), axis=1)
    assert shares(client, "cal-shares", logits=logits) == pytest.approx(expected)
    for wrong in (0.3, [0.5, 0.5], [0.5, 0.4, 0.4]):
        body = {"model": "cal-shares", "logits": [[0, 0, 0]], "prevalence": wrong}
        refusal(client.post("/predict_proba", json=body), 422, "invalid_option")


@pytest.mark.parametrize(
    ("option", "kept"),
    [
        ({"temperature": 2}, False),
        ({"calibrated": False}, False),
        ({"prevalence": 0.2}, False),
        ({"temperature": 1}, True),
        ({"threshold": 0.2}, True),
        ({"coverage": 0.9}, True),
    ],
)
def test_the_stored_ece_is_never_shown_beside_other_probabilities(client, option, kept):
    p, y = binary(100, slope=0.5)
    headline = stored(client, "cal-null", probabilities=p, y=y)["calibration"]
    assert served(client, "cal-null", probabilities=[0.3], **option)["calibration"] == (headline if kept else None)


@pytest.mark.parametrize("option", [{}, {"temperature": 4}, {"calibrated": False}])
def test_sets_hold_the_truth_as_often_as_asked_and_always_the_likeliest_class(client, option):
    (logits, y), (fresh, truth) = (several(3000, 5, temperature=2, seed=seed) for seed in (0, 1))
    stored(client, "cal-sets", logits=logits, y=y)
    sets = served(client, "cal-sets", logits=fresh, coverage=0.9, **option)["sets"]
    assert np.mean([label in own for label, own in zip(truth, sets, strict=True)]) == pytest.approx(0.9, abs=0.02)
    assert all(top in own for top, own in zip(fresh.argmax(axis=1), sets, strict=True))


def test_too_few_held_out_rows_for_the_coverage_give_every_class_and_a_warning(client):
    logits, y = several(20, 3)
    stored(client, "cal-few", logits=logits, y=y)
    found = served(client, "cal-few", logits=[[9, 0, 0]], coverage=0.96)
    assert found["sets"] == [[0, 1, 2]] and warning_codes(found) == ["coverage_too_high"]
    assert served(client, "cal-few", logits=[[30, 0, 0]], coverage=0.95)["sets"] == [[0]]


def test_what_cannot_be_repaired_is_refused(client):
    for body in ({"probabilities": [0.2, 0.8], "y": [0, 1]}, {"probabilities": [0.2] * 20, "y": [1] * 20}):
        refusal(client.post("/calibrators?model=cal-never", json=body), 422, "too_few_rows")
    refusal(client.post("/models/diabetes/recalibrate", json={"prevalence": 0.1}), 422, "not_a_classifier")
    refusal(client.post("/models/wdbc/recalibrate", json={"calibrate": "platt"}), 422, "missing_option")
