"""What a model says of itself: its positive class, its served coefficients, its verdict and its validation."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit, softmax

from betahat_models import OptionError, fit
from betahat_models.core.errors import Limits
from betahat_models.evaluation.measuring import evaluate, measure_calibration, stored_calibration
from betahat_models.evaluation.summary import summary_text
from betahat_models.fitting.fit import fit_table
from betahat_models.fitting.recalibration import new_calibrator, recalibrate
from betahat_models.model import artifact
from betahat_models.model.answers import FittedModel
from betahat_models.options import (
    CalibrationOptions,
    EvaluateOptions,
    FitOptions,
    RepairOptions,
    StoredCalibrationOptions,
)
from betahat_models.rows.source import on_disk
from betahat_models.schema.external_predictions import read_outputs
from betahat_models.tables import Table
from tests.models.samples import classification, column, regression, warning
from tests.models.streaming.tables import in_parts

COSTS = {"false_positive_cost": 1, "false_negative_cost": 20}


def stored(X, y, **options):
    """As the service would keep it."""
    return artifact.load(artifact.dump(fit_table(Table.of(X), y, FitOptions.of(options), baseline=True)))


def measured(state, X, y, **options):
    return measure_calibration(state, Table.of(X), None, y, CalibrationOptions.of(options), Limits())


def loans():
    X, y = classification(400)
    return X, np.where(y, "bad", "good")


@pytest.mark.parametrize("option", [{"prevalence": 0.05}, COSTS], ids=str)
def test_a_guessed_positive_class_decides_nothing(option):
    X, y = loans()
    state = stored(X, y)
    for use in (
        lambda: fit(X, y, **option),
        lambda: FittedModel(state).predict(X, **option),
        lambda: evaluate(state, Table.of(X), None, y, EvaluateOptions.of(option)),
    ):
        with pytest.raises(OptionError, match=r'applied to "good".*"bad", "good" with positive_class'):
            use()
    with pytest.raises(OptionError, match="fit it again with positive_class=bad"):
        FittedModel(state).predict(X, positive_class="bad", **option)
    confirmed = FittedModel(state).predict(X, positive_class="good", **option)
    assert confirmed.tolist() == fit(X, y, positive_class="good", **option).predict(X).tolist()


def test_a_repair_for_a_prevalence_needs_the_positive_class_too():
    X, y = loans()
    state, outputs = stored(X, y), read_outputs(None, expit(X[:, 0]), None)
    with pytest.raises(OptionError, match="positive_class"):
        recalibrate(state, None, None, None, RepairOptions(prevalence=0.9))
    with pytest.raises(OptionError, match="positive_class"):
        new_calibrator(outputs, y, RepairOptions(prevalence=0.9), Limits())
    confirmed = recalibrate(state, None, None, None, RepairOptions(prevalence=0.9, positive_class="good"))
    assert not warning(confirmed.report, "positive_class_guessed")
    assert len(FittedModel(confirmed).predict(X, **COSTS)) == 400


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), ("N", "Y"), ("no", "Yes"), ("negative", "positive")], ids=str)
def test_labels_that_say_which_is_positive_are_no_guess(labels):
    X, y = classification()
    assert fit(X, np.array(labels)[y], prevalence=0.1).report()["positive_class"] == labels[1]


def by_table(report, X):
    scores = np.column_stack([np.ones(len(X)), X]) @ column(report).T
    return expit(scores) if scores.ndim == 1 else softmax(scores, axis=1)


@pytest.mark.parametrize("options", [{}, {"penalty": 0}, {"firth": True}], ids=str)
def test_a_prevalence_is_in_the_intercept_of_the_table_the_logits_and_the_explanation(options):
    X, y = loans()
    plain, model = (fit(X, y, positive_class="bad", prevalence=own, **options) for own in (None, 0.05))
    report, rate = model.report(), np.mean(y == "bad")
    answer = model.answer(X, logits=True, explain=True)
    assert column(report)[0] - column(plain.report())[0] == approx(np.log(0.05 / 0.95 * (1 - rate) / rate))
    assert by_table(report, X) == approx(model.predict_proba(X)[:, 0])
    assert expit(answer["logits"]) == approx(by_table(report, X))
    assert answer["baseline"] + sum(answer["contributions"][0].values()) == approx(answer["logits"][0])
    assert model.predict_proba(X, calibrated=False) == approx(plain.predict_proba(X))
    if options:
        entry, (lower, upper) = report["coefficients"][0], model.answer(X, confidence=0.9)["confidence_intervals"][0]
        assert entry["interval"][0] < entry["estimate"] == approx(np.log(entry["odds_ratio"]))
        assert lower < by_table(report, X)[0] < upper


@pytest.mark.parametrize("penalty", [0, 0.01])
def test_the_table_stays_the_served_model_through_later_prevalences_and_repairs(penalty):
    X, y = classification(600, classes=3)
    first = stored(X[:300], y[:300], penalty=penalty, prevalence=[0.8, 0.1, 0.1])
    second = recalibrate(first, None, None, None, RepairOptions(prevalence=[0.1, 0.3, 0.6]))
    for state in (first, second):
        assert by_table(state.report, X) == approx(FittedModel(state).predict_proba(X))
    third = recalibrate(second, Table.of(X[300:]), None, y[300:], RepairOptions(calibrate="temperature"))
    assert column(third.report) == approx(column(fit(X[:300], y[:300], penalty=penalty).report()))


@pytest.mark.parametrize("method", ["temperature", "platt", "intercept", "isotonic"])
def test_any_other_repair_is_stated_with_all_that_it_takes_to_serve_the_table(method):
    X, y = classification(400)
    model = fit(X, y, calibrate=method, prevalence=0.1)
    report = model.report()
    repair, p = report["repair"], by_table(report, X)
    if method == "isotonic":
        p = np.interp(p, expit(repair["curves"][0]["log_odds"]), repair["curves"][0]["probabilities"])
    z = np.log(p / (1 - p)) * repair.get("slope", 1) / repair.get("temperature", 1) + repair.get("intercept", 0)
    assert expit(z + repair["prevalence_shift"]) == approx(model.predict_proba(X)[:, 1])
    text = " ".join(summary_text("m", report, "").split())
    assert f"before the repair {method}" in text
    assert all(
        f"{repair[name]:.6g}" in text
        for name in {"slope", "temperature", "intercept", "prevalence_shift"} & set(repair)
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_model_of_noise_is_never_ready_to_use(seed):
    random = np.random.default_rng(seed)
    X = random.standard_normal((4_000, 3))
    classifier, linear = (stored(X, y) for y in (random.random(4_000) < 0.3, random.standard_normal(4_000)))
    assert classifier.calibration["verdict"].startswith("No better than the base rate")
    assert linear.calibration["verdict"].startswith("No better than the mean")
    asked = stored_calibration(linear, StoredCalibrationOptions(coverage=0.8), Limits())
    assert asked["verdict"].startswith("No better than the mean: the 80% intervals")


def test_a_weak_but_real_model_is_ready_to_use():
    random = np.random.default_rng(0)
    X = random.standard_normal((6_000, 3))
    for y in (random.random(6_000) < expit(0.3 * X[:, 0]), 0.15 * X[:, 0] + random.standard_normal(6_000)):
        assert "as they are" in stored(X, y).calibration["verdict"]


@pytest.mark.parametrize("loss", ["squared_log", "absolute"])
def test_the_verdict_says_when_predictions_of_skewed_costs_have_the_wrong_mean(loss):
    random = np.random.default_rng(0)
    X = random.standard_normal((3_000, 2))
    y = np.exp(3 + X[:, 0] / 2 + 1.4 * random.standard_normal(3_000))
    state = stored(X[:2_000], y[:2_000], loss=loss)
    for report, rows in ((state.calibration, y[:2_000]), (measured(state, X[2_000:], y[2_000:]), y[2_000:])):
        assert report["verdict"].startswith("The mean is off") and f"true values {rows.mean():.3g}" in report["verdict"]
    assert warning(state.report, "biased_mean")


def test_a_small_risk_that_is_a_third_too_low_is_not_ready_to_use():
    random = np.random.default_rng(0)
    p = expit(random.normal(-4.5, 1, 60_000))
    y = random.random(len(p)) < p
    verdicts = [
        measure_calibration(
            None, (outputs := read_outputs(None, own, None)).table, outputs, y, CalibrationOptions(), Limits()
        )["verdict"]
        for own in (p, p * 0.7)
    ]
    assert [verdict[:10] for verdict in verdicts] == ["Calibrated", "Off for ra"]


@pytest.mark.parametrize("rows", [300, 20_000])
@pytest.mark.parametrize("sample", [classification, regression])
def test_training_rows_are_recognised_in_any_order_and_among_others(sample, rows):
    X, y = sample(2 * rows)
    state, shuffled = stored(X[:rows], y[:rows], penalty=0), np.random.default_rng(0).permutation(rows)
    for some, words in ((shuffled, "these rows trained"), (shuffled[:100], "trained"), (slice(None), "about ")):
        report = measured(state, X[some], y[some])
        assert words in warning(report, "training_rows") and report["verdict"].startswith("Not checked")
    assert warning(evaluate(state, Table.of(X[:rows]), None, y[:rows], EvaluateOptions()), "training_rows")
    assert not warning(measured(state, X[rows:], y[rows:]), "training_rows")


def test_new_rows_of_a_coarse_table_are_not_taken_for_training_rows():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (2_000, 4)), columns=list("abcy"))
    old, new = frame[:1_000], frame[1_000:]
    tables = (own.groupby(list("abcy")).size().reset_index(name="n") for own in (old, new))
    for (training, fresh), options in (((old, new), {}), (tables, {"weights": "n"})):
        state = stored(training, None, target="y", **options)
        assert warning(measured(state, training, None, **options), "training_rows")
        assert not warning(measured(state, fresh, None, **options), "training_rows")


def test_training_rows_are_recognised_in_parts_and_so_are_those_of_a_calibrator():
    X, y = classification(900)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    first = stored(frame[:300], None, target="y")
    state = recalibrate(first, Table.of(frame[300:600]), None, None, RepairOptions(calibrate="isotonic"))
    with on_disk() as place:
        parts = (in_parts(frame[start : start + 300], place) for start in (0, 300, 600))
        reports = [measure_calibration(state, own, None, None, CalibrationOptions(), Limits()) for own in parts]
    assert [bool(warning(report, "training_rows")) for report in reports] == [True, True, False]
    again = recalibrate(first, Table.of(frame[:300]), None, None, RepairOptions())
    assert warning(again.report, "training_rows") and again.calibration["verdict"].startswith("Not checked")


def test_an_overfitted_model_is_not_repaired_from_its_own_training_rows():
    X, y = classification(300, 50)
    state = stored(X[:150], y[:150], penalty=0.001)
    report = recalibrate(state, Table.of(X[:150]), None, y[:150], RepairOptions()).report
    assert warning(report, "held_out_used") and report["repair"]["slope"] < 0.5


def test_an_out_of_time_validation_is_named_with_its_cut_offs():
    X, y = classification(120)
    days = pd.date_range("2024-01-01", periods=120).strftime("%Y-%m-%d")
    frame = pd.DataFrame(X).add_prefix("x").assign(opened=days, y=y)
    report = fit(frame, target="y", time="opened", holdout=0.25).report()
    assert report["validation"]["out_of_time"] == {"column": "opened", "cutoffs": [days[90]]}
    assert f"Out-of-time validation: rows with opened from {days[90]} on" in summary_text("m", report, "")
    spans = fit(X, y, time=list(range(120)), folds=3).report()["validation"]["out_of_time"]
    assert spans == {"column": None, "cutoffs": [30, 60, 90]}
    assert fit(X, y).report()["validation"]["out_of_time"] is None
