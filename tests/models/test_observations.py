"""What counts as one observation: kinds of weight, clusters and repeated rows."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks import inference_simulation
from betahat_models import OptionError, fit
from betahat_models.core.errors import Limits
from betahat_models.evaluation.measuring import measure_calibration
from betahat_models.fitting.fit import fit_table
from betahat_models.options import CalibrationOptions, FitOptions
from betahat_models.rows.source import on_disk
from betahat_models.schema.external_predictions import read_outputs
from betahat_models.tables import Table
from tests.models.samples import by_term, classification, column, regression, warning
from tests.models.streaming.tables import differences, in_parts


def calibration(p, y, **options):
    return measure_calibration(
        None, (outputs := read_outputs(None, p, None)).table, outputs, y, CalibrationOptions.of(options), Limits()
    )


def survey(rows=500, seed=0):
    random = np.random.default_rng(seed)
    return random.standard_normal((rows, 1)), random.integers(0, 2, rows), random.uniform(2_000, 40_000, rows)


@pytest.mark.parametrize("name", ["sampling weights", "clusters"])
def test_robust_errors_agree_with_r(reference, name):
    cases = json.loads((reference / "families" / "cases.json").read_text())
    case = next(case for case in cases if case["name"] == name)
    report = fit(pd.read_csv(reference / "families" / case["data"]), **case["options"]).report()
    assert by_term(report) == approx(case["estimate"], rel=1e-5)
    assert by_term(report, "std_error") == approx(case["std_error"], rel=1e-5)


def test_noise_in_a_survey_is_not_significant_at_any_scale_of_its_weights(reference):
    frame = pd.read_csv(reference.parent / "inputs" / "survey.csv")
    for weights in (frame.w, frame.w.round(), frame.w / frame.w.sum()):
        report = fit(frame.assign(w=weights), target="y", weights="w", penalty=0).report()
        assert report["weight_kind"] == "sampling"
        assert (by_term(report, "std_error")["noise"], by_term(report, "p_value")["noise"]) == approx(
            (0.130, 0.63), 0.011
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": 0},
        {"firth": True},
        {"penalty": 0, "covariance": "model"},
        {"penalty": 0, "covariance": "hc3"},
        {"calibrate": "isotonic"},
        {"family": "linear", "penalty": 0},
        {"loss": "absolute", "penalty": 0},
    ],
    ids=str,
)
def test_no_result_but_a_total_depends_on_the_scale_of_sampling_weights(options):
    X, y, weights = survey(200)
    y = y + X[:, 0] ** 2 if options.get("family") or options.get("loss") else y
    large, small = (fit(X, y, weights=own, **options).report() for own in (weights.round(), weights.round() / 1e7))
    totals = ("confusion", "support", "loss_by_iteration", "iterations")
    assert [found for found in differences(large, small, 1e-5) if not any(name in found for name in totals)] == []


def test_calibrated_probabilities_pass_under_whole_survey_weights():
    failed = 0
    for seed in range(20):
        random = np.random.default_rng(seed)
        p, weights = random.random(1_500).round(2 + seed % 3), random.integers(200, 3_000, 1_500).astype(float)
        y = (random.random(1_500) < p).astype(int)
        whole = calibration(p, y, weights=weights)
        weights[0] += 0.5
        assert whole["weight_kind"] == "sampling"
        assert whole["ece_interval"] == approx(calibration(p, y, weights=weights)["ece_interval"], abs=1e-4)
        assert not warning(whole, "miscalibrated")
        failed += whole["p_value"] <= 0.05
    assert failed <= 3


@pytest.mark.parametrize("thinned", [0, 1])
def test_the_noise_floor_is_the_mean_ece_of_a_calibrated_model_when_one_class_is_thinned(thinned):
    reports = []
    for seed in range(25):
        random = np.random.default_rng(seed)
        p = expit(random.normal(-2, 1, 8_000))
        y = (random.random(len(p)) < p).astype(int)
        kept = (y != thinned) | (random.random(len(p)) < 0.1)
        reports.append(calibration(p[kept], y[kept], weights=np.where(y[kept] == thinned, 10, 1)))
    assert np.mean([own["ece_noise_floor"] for own in reports]) == approx(np.mean([own["ece"] for own in reports]), 0.2)
    assert all(own["ece_interval"][0] == 0 for own in reports)


def test_a_nearly_certain_model_with_few_misses_is_covered_under_weights():
    random = np.random.default_rng(0)
    p = expit(random.normal(-8, 1, (20, 100)))
    reports = [calibration(own, random.random(100) < own, weights=random.lognormal(0, 1, 100)) for own in p]
    assert [report["ece_interval"][0] for report in reports] == [0] * 20


def test_a_thinned_class_at_its_weight_validates_as_new_rows_do():
    random = np.random.default_rng(0)
    X = random.standard_normal((60_000, 60))
    y = (random.random(len(X)) < expit(-3.4 + X[:, :4].sum(axis=1) / 2)).astype(int)
    kept = np.flatnonzero((y[:10_000] == 1) | (random.random(10_000) < 0.05))
    model = fit(X[kept], y[kept], weights=np.where(y[kept], 1, 20))
    p, fresh = model.predict_proba(X[10_000:])[:, 1], y[10_000:]
    assert model.report()["metrics"]["validation"]["auc"] == approx(roc_auc_score(fresh, p), abs=0.035)
    assert calibration(p, fresh)["ece"] < 0.015


def test_rates_weighted_by_exposure_are_lm_as_precision_and_no_surer_by_default(reference):
    frame = pd.read_csv(reference / "families" / "insurance.csv").eval("rate = Claims / Holders")
    options = {"target": "rate", "features": ["District", "Group", "Age"], "weights": "Holders", "penalty": 0}
    report, default = (fit(frame, **options, weight_kind=kind).report() for kind in ("precision", "auto"))
    assert by_term(report, "std_error")["District=d2"] == approx(0.00664, rel=1e-3)
    assert (default["weight_kind"], by_term(default, "p_value")["District=d2"] > 0.3) == ("sampling", True)


@pytest.mark.parametrize("covariance", ["model", "hc0"])
def test_precision_weights_are_weighted_least_squares(covariance):
    (X, y), weights = regression(), np.random.default_rng(1).integers(1, 500, 200)
    report = fit(X, y, weights=weights, weight_kind="precision", penalty=0, covariance=covariance).report()
    peer = sm.WLS(y, sm.add_constant(X), weights).fit()
    assert column(report, "std_error") == approx(peer.bse if covariance == "model" else peer.HC0_se)
    names = ("log_likelihood", "residual_sd", "adjusted_r_squared", "f_statistic", "df_residual")
    expected = (peer.llf, np.sqrt(peer.scale), peer.rsquared_adj, peer.fvalue, 195)
    assert [report["fit"][name] for name in names] == approx(expected)


def test_shares_of_so_many_trials_are_a_binomial_glm():
    random = np.random.default_rng(0)
    x, trials = random.standard_normal(30), random.integers(5, 80, 30)
    shares = random.binomial(trials, expit(x)) / trials
    report = fit(x[:, None], shares, family="logistic", weights=trials, weight_kind="precision", penalty=0).report()
    peer = sm.GLM(shares, sm.add_constant(x), sm.families.Binomial(), var_weights=trials).fit(tol=1e-12)
    assert column(report, "std_error") == approx(peer.bse, rel=1e-6)
    assert (report["fit"]["deviance"], report["fit"]["df_residual"]) == approx((peer.deviance, 28))


@pytest.mark.parametrize("features", [["Infl", "Type", "Cont"], ["Infl"], []], ids=str)
def test_a_published_table_of_counts_is_counts_whichever_columns_are_used(reference, features):
    frame = pd.read_csv(reference / "families" / "housing.csv")
    counted = fit(frame, target="Sat", features=features, weights="Freq", penalty=0).report()
    repeated = fit(frame.loc[frame.index.repeat(frame.Freq)], target="Sat", features=features, penalty=0).report()
    assert (counted["weight_kind"], warning(counted, "weight_kind_guessed")) == ("counts", "")
    assert column(counted, "std_error")[:2] == approx(column(repeated, "std_error")[:2])


def people(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: random.integers(0, size, rows) for name, size in (("a", 2), ("b", 4), ("c", 30))})
    return frame.assign(y=(random.random(rows) < 0.2).astype(int), grade=random.integers(1, 6, rows)), random


@pytest.mark.parametrize(("columns", "rows"), list(itertools.product(["a", "ab", "abc"], [800, 20_000])))
def test_tables_are_told_from_surveys_of_the_same_coarse_columns(columns, rows):
    frame, random = people(rows)
    for target, family in (("y", "logistic"), ("grade", "linear")):
        options = {"target": target, "family": family, "weights": "w", "penalty": 0.1, "folds": 0}
        table = frame.groupby([*columns, target]).size().reset_index(name="w")
        sample = frame[:800].assign(w=random.integers(200, 3_000, 800))
        assert fit(table, **options).report()["weight_kind"] == "counts"
        assert fit(sample, features=list(columns), **options).report()["weight_kind"] == "sampling"


def test_means_and_amounts_with_whole_weights_are_not_counts():
    frame, random = people(3_000)
    means = frame.groupby(["a", "b", "c"]).grade.agg(y="mean", w="size").reset_index()
    amounts = frame[["a", "b"]].assign(y=random.integers(0, 10**9, 3_000), w=random.integers(1, 9, 3_000))
    for table in (means, amounts):
        assert fit(table, target="y", weights="w").report()["weight_kind"] == "sampling"


def test_counted_probabilities_are_the_rows_behind_them():
    p, y, counts = np.repeat([0.1, 0.5, 0.8], 2), np.tile([0, 1], 3), np.array([700, 300, 500, 500, 200, 800])
    counted, repeated = calibration(p, y, weights=counts), calibration(np.repeat(p, counts), np.repeat(y, counts))
    assert (counted["weight_kind"], counted["verdict"]) == ("counts", repeated["verdict"])
    assert counted["ece_interval"] == approx(repeated["ece_interval"])


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_groups_cluster_the_standard_errors_as_statsmodels_does(classes):
    X, y = classification(400, 3, classes) if classes else regression(400, 3)
    groups = np.random.default_rng(1).integers(0, 40, 400)
    report = fit(X, y, groups=groups, penalty=0, reference_class=0 if classes else None).report()
    model = (sm.MNLogit if classes else sm.OLS)(y, sm.add_constant(X))
    peer = model.fit(cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}, disp=0, tol=1e-12)
    errors = column(report, "std_error")
    assert report["fit"]["covariance"] == "cluster"
    assert (errors[1:] if classes > 2 else errors).ravel() == approx(np.ravel(peer.bse.T) * np.sqrt(40 / 39), rel=1e-5)


def test_the_mean_of_equal_groups_is_tested_as_the_means_of_the_groups_are():
    y = np.random.default_rng(0).normal(0.4, 1, (8, 5))
    report = fit({"y": y.ravel()}, target="y", features=[], groups=np.repeat(np.arange(8), 5), penalty=0).report()
    assert report["coefficients"][0]["p_value"] == approx(stats.ttest_1samp(y.mean(axis=1), 0).pvalue)
    assert "only 8 groups" in warning(report, "few_groups")


def test_a_treatment_given_to_children_is_judged_by_children_and_not_by_visits(reference):
    frame = pd.read_csv(reference / "families" / "bacteria.csv").eval("treated = trt != 'placebo'")
    options = {"target": "y", "features": ["treated", "week"], "groups": "ID", "penalty": 0}
    clustered, naive = (fit(frame, **options, covariance=kind).report() for kind in ("auto", "model"))
    assert by_term(naive, "p_value")["treated"] == approx(0.019, abs=0.001)
    assert by_term(clustered, "p_value")["treated"] == approx(0.07, abs=0.01)


def test_what_one_row_or_a_separation_settles_is_not_called_certain_by_a_sandwich():
    X, y, weights = survey()
    lone, rare = np.arange(500) == 0, np.isin(np.arange(500), np.flatnonzero(y)[:3])
    for flag, target in ((lone, X[:, 0] + 2 * lone), (rare, y)):
        assert fit(flag[:, None], target, weights=weights, penalty=0).report()["coefficients"][1]["p_value"] > 0.1


def test_the_groups_own_effects_get_the_models_errors_and_the_other_terms_stay_clustered():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"site": np.repeat([f"s{k:02}" for k in range(40)], 30), "age": random.standard_normal(1_200)})
    frame["y"] = random.standard_normal(1_200)
    report = fit(frame, target="y", features=["site", "age"], groups="site", penalty=0, folds=0).report()
    model = sm.OLS.from_formula("y ~ site + age", frame)
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": frame.index // 30, "use_correction": False})
    assert column(report, "std_error")[1:-1] == approx(model.fit().bse[1:-1].to_numpy(), rel=1e-3)
    assert by_term(report, "std_error")["age"] == approx(clustered.bse["age"] * np.sqrt(40 / 39))


def test_clusters_need_groups_and_more_than_one():
    X, y = regression()
    with pytest.raises(OptionError, match="needs groups"):
        fit(X, y, penalty=0, covariance="cluster")
    assert "one group" in warning(fit(X, y, penalty=0, folds=0, groups=[1] * 200).report(), "no_standard_errors")


@pytest.mark.parametrize("design", ["weights of 2 and 20, by the outcome", "50 groups of log-normal sizes"])
def test_intervals_cover_in_simulation(design):
    assert inference_simulation.coverage(inference_simulation.DESIGNS[design], "linear", 150).mean() > 0.92


def test_clustered_outcomes_do_not_make_a_sound_model_miscalibrated():
    failed = 0
    for seed in range(10):
        random = np.random.default_rng(seed)
        groups, x = np.repeat(np.arange(60), 100), random.standard_normal(60)
        X, y = x[groups, None] + random.normal(0, 0.1, (6_000, 1)), (random.random(60) < expit(x))[groups]
        failed += bool(warning(fit(X, y, groups=groups, penalty=0).report(), "miscalibrated"))
    assert failed <= 1


def noise(rows=150, columns=60, seed=0):
    random = np.random.default_rng(seed)
    return random.standard_normal((rows, columns)), random.integers(0, 2, rows), random


@pytest.mark.parametrize("repeat", ["each four times", "a bootstrap", "the rare class", "ones and zeros"])
def test_copies_of_noise_do_not_validate_one_another(repeat):
    X, y, random = noise()
    rows = random.integers(0, 150, 600) if repeat == "a bootstrap" else np.tile(np.arange(150), 4)
    if repeat == "the rare class":
        y = (np.arange(150) < 25).astype(int)
        rows = np.append(np.arange(150), np.repeat(np.arange(25), 4))
    report = fit((X > 0 if repeat == "ones and zeros" else X)[rows], y[rows]).report()
    metrics = report["metrics"]["validation"]
    assert metrics["auc"] < 0.62 and metrics["auc_interval"][0] < 0.5
    assert warning(report, "repeated_rows") and not warning(report, "miscalibrated")


@pytest.mark.parametrize("weights", [None, [1] * 400])
def test_a_few_events_oversampled_to_balance_do_not_validate_one_another(weights):
    X, y = noise(208, 30)[0], (np.arange(208) < 8).astype(int)
    rows = np.append(np.arange(208), np.repeat(np.arange(8), 24))
    report = fit(X[rows], y[rows], weights=weights).report()
    assert warning(report, "repeated_rows") and report["metrics"]["validation"]["auc"] < 0.75


def test_cases_that_look_alike_by_chance_or_by_design_are_not_copies():
    frame, random = people(3_000)
    products = random.standard_normal((200, 6))[frame.index % 200]
    idle = np.where(frame.a.to_numpy()[:, None], random.standard_normal((3_000, 30)), 0)
    for X, y in (
        (frame[["a", "b", "c"]], frame.y),
        (frame[["c"]], frame.c % 2),
        (products, frame.y),
        (idle, frame.a * frame.y),
    ):
        assert not warning(fit(X, y, penalty=0.1).report(), "repeated_rows")


@pytest.mark.parametrize("kind", ["copies", "table", "survey", "clusters"])
def test_rows_that_stream_count_as_they_do_in_memory(kind):
    X, y, random = noise(columns=8)
    frame, options = pd.DataFrame(X).add_prefix("x").assign(y=y, w=random.integers(2, 30, 150)), {"weights": "w"}
    if kind == "copies":
        frame, options = pd.concat([frame] * 3), {"exclude": ["w"]}
    if kind == "table":
        frame, options["features"] = people(900)[0].groupby(["a", "b", "y"]).size().reset_index(name="w"), ["b"]
    if kind == "clusters":
        options = {"groups": "w"}
    settled = FitOptions.of(options | {"target": "y", "penalty": 0})
    with on_disk() as place:
        streamed = fit_table(in_parts(frame, place), None, settled).report
    assert differences(streamed, fit_table(Table.of(frame), None, settled).report, 1e-7) == []
