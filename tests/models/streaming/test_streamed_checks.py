from functools import partial

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics
from statsmodels.stats.proportion import proportion_confint

from betahat_models.core.errors import LimitError, Limits
from betahat_models.evaluation.measuring import evaluate, measure_calibration
from betahat_models.fitting.fit import fit_table
from betahat_models.options import CalibrationOptions, EvaluateOptions, FitOptions
from betahat_models.rows.source import on_disk
from betahat_models.schema.external_predictions import read_outputs
from betahat_models.tables import Table
from tests.models.streaming.tables import FramePart, customers, differences, in_parts

FRAME = customers(30_000, seed=1)
FRAME.loc[[4, 20_000], "city"] = "Molde"


@pytest.fixture(scope="module")
def models():
    table, features = Table.of(customers(2_000)), ["age", "debt", "city"]
    return {
        name: fit_table(table, None, FitOptions(target=name, features=features, penalty=0))
        for name in ("spend", "churn", "plan")
    }


@pytest.fixture
def place():
    with on_disk(threads=2) as disk:
        yield disk


@pytest.fixture
def few(place):
    """Cuts a table into parts, all of whose rows can be drawn."""
    return partial(in_parts, store=place)


@pytest.fixture
def many(place):
    """The same, where a few thousand rows take every path that billions would."""
    return partial(in_parts, store=place, sample_rows=5_000)


def both_calibrations(state, frame, cut, **given):
    outputs = read_outputs(Table.of(frame), None, None) if state is None else None
    return tuple(
        measure_calibration(state, rows, outputs, None, CalibrationOptions.of(given), Limits())
        for rows in (cut(frame), Table.of(frame))
    )


@pytest.mark.parametrize("target", ["spend", "churn", "plan"])
def test_rows_that_can_all_be_drawn_are_measured_as_in_memory(models, few, target):
    state, options = models[target], EvaluateOptions(weights="count")
    found = evaluate(state, few(FRAME), None, None, options)
    expected = evaluate(state, Table.of(FRAME), None, None, options)
    for report in (found, expected):
        report["warnings"].sort(key=str)
    assert differences(found, expected, 1e-10) == []
    found, expected = both_calibrations(state, FRAME.fillna({"debt": 1}), few, by="count")
    assert differences(found["subgroups"], expected["subgroups"], 1e-10) == []


@pytest.mark.parametrize("weights", [None, "count", "share"])
def test_pooled_metrics_are_those_of_scikit_learn(models, many, weights):
    state = models["churn"]
    found = evaluate(state, many(FRAME), None, None, EvaluateOptions(weights=weights, threshold=0.37))
    features = state.scorer.design.schema.conform(Table.of(FRAME))[0]
    y, p = FRAME.churn == "yes", 1 / (1 + np.exp(-state.scorer.scores(features)[:, 0]))
    by = {"sample_weight": FRAME.get(weights)}
    assert np.ravel(found["confusion"]) == approx(metrics.confusion_matrix(y, p > 0.37, **by).ravel(), rel=1e-12)
    assert found["log_loss"] == approx(metrics.log_loss(y, p, **by), rel=1e-12)
    assert found["brier"] == approx(metrics.brier_score_loss(y, p, **by), abs=1e-7)
    assert found["auc"] == approx(metrics.roc_auc_score(y, p, **by), abs=1e-4)
    assert found["average_precision"] == approx(metrics.average_precision_score(y, p, **by), abs=1e-3)
    exact = evaluate(state, Table.of(FRAME), None, None, EvaluateOptions(weights=weights))
    assert found["auc_std_error"] == approx(exact["auc_std_error"], rel=0.03)
    assert "sampled" not in [own["code"] for own in found["warnings"]]


@pytest.mark.parametrize(
    ("target", "options"),
    [("churn", {"bins": 7}), ("churn", {"kind": "top_label"}), ("plan", {}), ("plan", {"positive_class": "b"})],
)
def test_pooled_calibration_is_of_every_row_in_every_subgroup(models, many, target, options):
    found, expected = both_calibrations(models[target], FRAME, many, by="count", **options)
    for own, exact in zip([found, *found["subgroups"]], [expected, *expected["subgroups"]], strict=True):
        for name in ("row_count", "ece", "mce", "log_loss", "bins", "histogram", "kind"):
            assert differences(own[name], exact[name], 1e-9) == []
        for name in ("ece_interval", "slope", "intercept", "smooth_ece", "brier", "slope_std_error"):
            assert own[name] == approx(exact[name], abs=5e-4)


def test_no_subgroup_is_merged_or_lost(models, many):
    frame = FRAME.assign(release=["1.1", "1.10", "V1"] * 10_000)
    frame.loc[(frame.release == "V1") & (frame.index > 6), "churn"] = None
    found, _ = both_calibrations(models["churn"], frame, many, by="release")
    assert {own["group"]: own["row_count"] for own in found["subgroups"]} == {"1.1": 10_000, "1.10": 10_000, "V1": 2}


def test_only_groups_with_a_row_that_counts_are_limited(models, few):
    frame = FRAME[:900].assign(ward=["1", "2"] * 300 + [f"w{row}" for row in range(300)], w=[1] * 750 + [0] * 150)
    frame.loc[600:749, "churn"] = None
    options = CalibrationOptions(by="ward", weights="w")
    measure = partial(measure_calibration, models["churn"], few(frame), None, None, options)
    found = measure(Limits(max_subgroups=2))
    assert {own["group"]: own["row_count"] for own in found["subgroups"]} == {"1": 300, "2": 300}
    with pytest.raises(LimitError, match="max_subgroups"):
        measure(Limits(max_subgroups=1))


def test_one_fractional_weight_makes_each_row_one_draw_in_every_subgroup(models, few):
    frame = FRAME[:400].assign(ward=["a", "b"] * 200, w=[0.5] + [9] * 399)
    found, _ = both_calibrations(models["churn"], frame, few, by="ward", weights="w", bins=1)
    expected = proportion_confint((frame.churn[1::2] == "yes").sum(), 200, method="wilson")
    assert found["subgroups"][1]["bins"][0]["observed_interval"] == approx(expected, abs=0.005)


def test_what_is_measured_on_a_sample_says_so(models, many):
    for target, options in (("plan", {"kind": "classwise"}), ("spend", {})):
        found, _ = both_calibrations(models[target], FRAME, many, **options)
        assert found["row_count"] == approx(5_000, rel=0.05) and "sampled" in [own["code"] for own in found["warnings"]]


def test_another_models_probabilities_stay_in_their_bins(many):
    random = np.random.default_rng(0)
    p = np.sort(random.integers(0, 11, 30_000) / 10)
    found, expected = both_calibrations(None, pd.DataFrame({"p": p, "y": (random.random(30_000) < p) * 1}), many)
    assert [own["count"] for own in found["bins"]] == [(p <= 0.1).sum(), *((p == k / 10).sum() for k in range(2, 11))]
    for name in ("ece", "slope", "brier", "log_loss", "verdict", "warnings"):
        assert differences(found[name], expected[name], 1e-9) == []


@pytest.mark.parametrize(
    ("target", "sample_rows", "passes"), [("spend", 500, 1), ("churn", 5_000, 1), ("churn", 500, 3)]
)
def test_training_rows_and_the_kind_of_weights_cost_no_pass_of_their_own(
    place, monkeypatch, target, sample_rows, passes
):
    """Too many rows to keep are counted, drawn from and pooled."""
    frame, reads = FRAME[:2_000], []
    options = FitOptions(target=target, features=["age", "debt"], weights="count", penalty=0)
    state, read = fit_table(Table.of(frame), None, options, baseline=True), FramePart.read
    monkeypatch.setattr(FramePart, "read", lambda *arguments: reads.append(1) or read(*arguments))
    parts = in_parts(frame, place, 0.5, sample_rows=sample_rows)
    report = evaluate(state, parts, None, None, EvaluateOptions(weights="count"))
    assert {"training_rows", "weight_kind_guessed"} <= {warning["code"] for warning in report["warnings"]}
    assert len(reads) == 2 * passes
