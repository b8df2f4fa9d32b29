"""Calibration of censored times, of counts above a value, of trials and of grades."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats
from scipy.special import expit
from sklearn import metrics
from statsmodels.duration.survfunc import SurvfuncRight

from benchmarks.calibration_simulation import PROCESSES, Study
from betahat_models import BetahatError, FittedModel, fit
from betahat_models.core.errors import Limits
from betahat_models.evaluation import measuring
from betahat_models.fitting.fit import fit_table
from betahat_models.fitting.recalibration import recalibrate
from betahat_models.model import artifact
from betahat_models.options import (
    CalibrationOptions,
    EvaluateOptions,
    FitOptions,
    RepairOptions,
    StoredCalibrationOptions,
)
from betahat_models.rows.source import RowSource, on_disk
from betahat_models.schema.external_predictions import read_outputs
from betahat_models.tables import Table
from tests.models.streaming.tables import differences, in_parts


def stored(state):
    return artifact.load(artifact.dump(state))


def fitted(frame, **options):
    return stored(fit_table(source_of(frame), None, FitOptions.of({"penalty": 0} | options), baseline=True))


def source_of(rows):
    return rows if isinstance(rows, RowSource) else Table.of(rows)


def calibration(state, rows, **options):
    return measuring.measure_calibration(state, source_of(rows), None, None, CalibrationOptions.of(options), Limits())


def of_outputs(probabilities, y, **options):
    outputs = read_outputs(None, np.asarray(probabilities), None)
    return measuring.measure_calibration(None, outputs.table, outputs, y, CalibrationOptions.of(options), Limits())


def evaluation(state, rows, **options):
    return measuring.evaluate(state, source_of(rows), None, None, EvaluateOptions.of(options))


def held_out(state, **options):
    return measuring.stored_calibration(state, StoredCalibrationOptions.of(options), Limits())


def risks(state, frame, **options):
    return FittedModel(state).predict_proba(frame, **options)[:, 1]


def patients(count, seed, hazard=1.0):
    """Times with many ties, of which those at most risk are censored soonest. The risk by 10 is `true_risk`."""
    random = np.random.default_rng(seed)
    x = random.normal(size=count)
    event = np.ceil(random.exponential(20 / (hazard * np.exp(x))))
    loss = np.ceil(random.exponential(15 / np.exp(x / 2)))
    ward = random.choice(["a", "b"], count)
    return pd.DataFrame({"x": x, "ward": ward, "time": np.minimum(event, loss), "died": (event <= loss).astype(int)})


def true_risk(frame, horizon=10, hazard=1.0):
    return -np.expm1(-horizon / 20 * hazard * np.exp(frame.x.to_numpy()))


def kaplan_meier(frame, horizon=10):
    """Give the risk by the horizon, and Greenwood's standard error."""
    curve = SurvfuncRight(frame.time, frame.died)
    last = np.searchsorted(curve.surv_times, horizon, side="right") - 1
    return (0.0, 0.0) if last < 0 else (1 - curve.surv_prob[last], curve.surv_prob_se[last])


SURVIVAL = {"family": "survival", "target": "time", "event": "died", "features": ["x"]}
FRESH = patients(3_000, 1)


@pytest.fixture(scope="module")
def cox():
    return fitted(patients(2_000, 0), **SURVIVAL, horizon=10)


@pytest.mark.parametrize("options", [{}, {"bins": 7, "binning": "mass"}, {"bins": 3, "horizon": 4, "by": "ward"}])
def test_each_bin_has_all_its_rows_and_their_kaplan_meier_risk(cox, options):
    horizon = options.get("horizon", 10)
    frame = FRESH.assign(p=risks(cox, FRESH, horizon=horizon))
    report = calibration(cox, FRESH, **options)
    assert (report["horizon"], report["weight_kind"]) == (horizon, None)
    for part in [report, *report.get("subgroups", ())]:
        rows = frame[frame.ward == part["group"]] if "group" in part else frame
        assert part["row_count"] == sum(part["histogram"]) == len(rows)
        assert part["observed_over_expected"] == approx(kaplan_meier(rows, horizon)[0] / rows.p.mean())
        for entry in part["bins"]:
            lowered = rows.p * (1 - 1e-12)  # An edge is a row's own risk, to rounding.
            inside = rows[(lowered > entry["lower"]) & (lowered <= entry["upper"])]
            assert entry["count"] == len(inside)
            assert entry["predicted"] == approx(inside.p.mean())
            assert entry["observed"] == approx(kaplan_meier(inside, horizon)[0], abs=1e-12)


def test_a_bins_interval_is_as_wide_as_greenwoods(cox):
    [entry] = calibration(cox, FRESH, bins=1)["bins"]
    assert np.ptp(entry["observed_interval"]) == approx(2 * 1.96 * kaplan_meier(FRESH)[1], rel=0.01)


def test_the_other_class_has_the_same_error(cox):
    eces = [calibration(cox, FRESH, **each)["ece"] for each in ({}, {"positive_class": False}, {"kind": "classwise"})]
    assert eces == approx([eces[0]] * 3)


def test_times_that_are_never_censored_measure_as_two_classes_do():
    frame = FRESH[FRESH.died == 1]
    found = of_outputs(true_risk(frame), frame.time.tolist(), event=frame.died.tolist(), horizon=10)
    expected = of_outputs(true_risk(frame), (frame.time <= 10).tolist())
    assert differences(found, expected | {"horizon": 10}, 5e-3) == []


def test_counted_times_measure_as_repeated_ones_do(cox):
    frame = FRESH[:400].assign(copies=np.arange(400) % 4 + 1)
    counted = calibration(cox, frame, weights="copies", weight_kind="counts")
    repeated = calibration(cox, frame.loc[frame.index.repeat(frame.copies)])
    for name in ("bins", "ece_interval", "brier", "slope"):
        assert differences(counted[name], repeated[name], 1e-9) == []


def test_metrics_are_those_of_uncensored_rows_though_censoring_follows_the_risk(cox):
    frame = patients(40_000, 2)
    p, true = risks(cox, frame), true_risk(frame)
    found = evaluation(cox, frame)
    labels, weights = np.repeat([0, 1], len(p)), np.append(1 - true, true)
    assert found["brier"] == approx(np.mean((p - true) ** 2 + true * (1 - true)), abs=0.003)
    assert found["auc"] == approx(metrics.roc_auc_score(labels, np.tile(p, 2), sample_weight=weights), abs=0.007)
    assert found["calibration"]["ece"] < 0.02


def test_a_model_of_rotterdam_is_validated_on_gbsg_as_r_does(reference):
    """R's figures are from `coxph`, `survfit`, `concordance` and the weights of `rttright`."""
    rotterdam, gbsg = (pd.read_csv(reference / "families" / f"{name}.csv") for name in ("rotterdam", "gbsg"))
    state = fitted(rotterdam, family="survival", target="days", event="event", horizon=1826)
    assert state.report["metrics"]["training"]["concordance"] == approx(0.667499346845, abs=1e-6)
    assert 0.65 < state.report["metrics"]["validation"]["concordance"] < 0.667499
    expected = {
        1826: [0.434818864475, 0.508355129706, 1.265993838895, 0.224402889193, 0.638265424965, 0.719612793272],
        730: [0.220498572400, 0.253769373730, 0.845718635276, 0.173898445252, 0.538434854624, 0.696901948671],
    }
    for horizon, figures in expected.items():
        report, scores = calibration(state, gbsg, bins=1, horizon=horizon), evaluation(state, gbsg, horizon=horizon)
        found = [report["bins"][0]["predicted"], report["bins"][0]["observed"], report["slope"]]
        assert [*found, scores["brier"], scores["log_loss"], scores["auc"]] == approx(figures, rel=0.02)
        assert found[:2] == approx(figures[:2], abs=1e-6)
        assert scores["concordance"] == approx(0.663268756763, abs=1e-6)
    # With so few rows left at five years there is one stratum, and the weights are R's.
    assert evaluation(state, gbsg)["brier"] == approx(expected[1826][3], abs=1e-6)


def test_another_horizon_answers_as_a_model_fitted_for_it_does(cox):
    other = fitted(patients(2_000, 0), **SURVIVAL, horizon=4)
    asked = FittedModel(cox).answer(FRESH[:5], horizon=4, logits=True, explain=True)
    assert risks(cox, FRESH, horizon=4) == approx(risks(other, FRESH))
    assert asked["logits"] == approx(np.log(-np.log1p(-risks(other, FRESH[:5]))))
    assert asked["logits"] == approx([asked["baseline"] + row["x"] for row in asked["contributions"]])
    assert held_out(cox, horizon=4)["brier"] == approx(held_out(other)["brier"], abs=2e-4)


@pytest.mark.parametrize("method", ["platt", "isotonic"])
def test_a_repair_holds_at_every_horizon(cox, method):
    sicker = patients(8_000, 3, hazard=2)
    state = stored(recalibrate(cox, Table.of(sicker), None, None, RepairOptions(calibrate=method)))
    assert state.report["repair"]["before"]["ece"] > 0.15
    for horizon in (10, 2):
        assert np.abs(risks(state, FRESH, horizon=horizon) - true_risk(FRESH, horizon, 2)).mean() < 0.025
        assert held_out(state, horizon=horizon)["method"] == method
    assert risks(state, FRESH, horizon=2, calibrated=False) == approx(risks(cox, FRESH, horizon=2))


def test_sets_hold_the_outcome_by_the_horizon_as_often_as_they_say(cox):
    for horizon in (10, 20):
        sets, true = FittedModel(cox).answer(FRESH, coverage=0.9, horizon=horizon)["sets"], true_risk(FRESH, horizon)
        held = true * [True in each for each in sets] + (1 - true) * [False in each for each in sets]
        assert held.mean() == approx(0.9, abs=0.025)


def test_rows_that_stop_short_of_the_horizon_are_not_judged(cox):
    short = FRESH.assign(time=FRESH.time.clip(upper=5), died=FRESH.died * (FRESH.time < 5))
    for measure in (
        calibration,
        evaluation,
        lambda *both: recalibrate(cox, Table.of(short), None, None, RepairOptions()),
    ):
        with pytest.raises(BetahatError, match="longer than 5, which is short of the horizon of 10"):
            measure(cox, short)
    mixed = pd.concat([short[short.ward == "a"], FRESH[FRESH.ward == "b"]])
    cut_short, followed = calibration(cox, mixed, by="ward")["subgroups"]
    assert cut_short["verdict"].startswith("Not checked") and not followed["verdict"].startswith("Not checked")
    repaired = recalibrate(cox, Table.of(short.assign(time=short.time * 2)), None, None, RepairOptions())
    with pytest.raises(BetahatError, match="calibrated=false"):
        risks(repaired, FRESH, horizon=20)


def test_a_last_row_that_happens_to_be_an_event_does_not_make_a_short_study_whole(cox):
    short = FRESH.assign(time=FRESH.time.clip(upper=2), died=FRESH.died * (FRESH.time < 2))
    short.loc[0, ["time", "died"]] = 3, 1
    with pytest.raises(BetahatError, match="longer than 3, which is short of the horizon"):
        calibration(cox, short)
    assert calibration(cox, short.assign(died=1))["verdict"].startswith("Miscalibrated")


def visits(count, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(size=count), "years": random.uniform(0.5, 2, count)})
    return frame.assign(visits=random.negative_binomial(2, 2 / (2 + frame.years * np.exp(frame.x / 2))))


COUNTS = {"target": "visits", "exposure": "years"}


@pytest.fixture(scope="module")
def counts():
    return {name: fitted(visits(3_000, 0), family=name, **COUNTS) for name in ("poisson", "negative_binomial")}


def test_a_count_is_above_a_value_as_its_distribution_says(counts):
    frame, poisson, negative = visits(500, 1), counts["poisson"], counts["negative_binomial"]
    assert risks(poisson, frame) == approx(stats.poisson.sf(0, FittedModel(poisson).predict(frame, above=2)))
    theta = negative.report["fit"]["theta"]
    p = stats.nbinom.sf(2, theta, theta / (theta + FittedModel(negative).predict(frame)))
    assert risks(negative, frame, above=2.5) == approx(p)
    expected = of_outputs(p, (frame.visits > 2).tolist())
    assert differences(calibration(negative, frame, above=2), expected | {"above": 2}, 1e-6) == []
    assert evaluation(negative, frame, above=2)["auc"] == approx(metrics.roc_auc_score(frame.visits > 2, p))


def test_poisson_is_found_to_miss_the_zeros_of_overdispersed_counts(counts):
    assert held_out(counts["poisson"], above=0)["verdict"].startswith("Miscalibrated: the probabilities are too high")
    assert held_out(counts["negative_binomial"], above=0)["verdict"].startswith("Calibrated to within")
    assert held_out(counts["poisson"])["kind"] == "interval_coverage"


def test_training_rows_are_known_whatever_the_event(counts):
    assert calibration(counts["negative_binomial"], visits(3_000, 0), above=1)["verdict"].startswith("Not checked")


def test_what_an_outcome_does_not_have_is_refused(cox, counts):
    frame = visits(200, 1)
    amounts, rates = (
        fitted(frame.assign(visits=frame.visits / 3), family=name, **COUNTS) for name in ("tweedie", "poisson")
    )
    for call, words in [
        (lambda: risks(amounts, frame, above=1), "no distribution of counts"),
        (lambda: FittedModel(amounts).predict(frame, above=1), "no distribution of counts"),
        (lambda: held_out(rates, above=0), "no whole counts"),
        (lambda: risks(counts["poisson"], frame, horizon=1), "horizon is for a survival model"),
        (lambda: risks(counts["poisson"], frame, prevalence=0.1), "sampled by class"),
        (lambda: risks(cox, frame, above=1), "above is for a model of counts"),
        (lambda: risks(cox, frame, horizon=1e6), "no training row was followed"),
        (lambda: risks(cox, frame, confidence=0.9), "baseline hazard"),
        (lambda: recalibrate(cox, None, None, None, RepairOptions(prevalence=0.1)), "sampled by class"),
        (lambda: calibration(cox, FRESH, trials="died"), "trials for two classes"),
        (lambda: of_outputs([0.5, 0.5], [1, 0], horizon=3), "event and horizon go together"),
    ]:
        with pytest.raises(BetahatError, match=words):
            call()


def batches(count, seed, spread=0.0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": random.normal(size=count), "size": random.integers(1, 50, count)})
    return frame.assign(faulty=random.binomial(frame["size"], expit(frame.x - 1 + spread * random.normal(size=count))))


TRIALS = {"target": "faulty", "trials": "size"}


@pytest.fixture(scope="module")
def grouped():
    return fitted(batches(300, 0), **TRIALS)


def test_trials_measure_as_their_separate_cases_do(grouped):
    frame = batches(200, 1)
    cases = frame.loc[frame.index.repeat(frame["size"])]
    cases = cases.assign(faulty=cases.groupby(level=0).cumcount() < cases.faulty).drop(columns="size")
    for measure in (calibration, evaluation):
        found = differences(measure(grouped, frame), measure(grouped, cases), 1e-7)
        assert {each.split(":")[0].split(".")[-1] for each in found} == {"row_count"}
    assert evaluation(grouped, frame)["auc"] == approx(metrics.roc_auc_score(cases.faulty, cases.x))
    slopes = [
        recalibrate(grouped, Table.of(rows), None, None, RepairOptions()).calibrator.slope for rows in (frame, cases)
    ]
    assert slopes[0] == approx(slopes[1])


def test_overdispersed_trials_widen_the_interval_to_that_of_clusters(grouped):
    frame = batches(600, 2, spread=0.8)
    cases = frame.loc[frame.index.repeat(frame["size"])]
    cases = cases.assign(error=(cases.groupby(level=0).cumcount() < cases.faulty) - risks(grouped, cases))
    error = smf.ols("error ~ 1", cases).fit(cov_type="cluster", cov_kwds={"groups": cases.index.to_numpy()}).bse.iloc[0]
    [entry] = calibration(grouped, frame, bins=1)["bins"]
    assert 0.9 < np.ptp(entry["observed_interval"]) / (2 * 1.96 * error) < 1.15
    assert fitted(frame, **TRIALS, calibrate="platt", holdout=0.5).held_out.weighting.design_effect > 2


def ratings(count, seed, cuts=(-1.0, 0.0, 1.5)):
    random = np.random.default_rng(seed)
    x = random.normal(size=count)
    return pd.DataFrame({"x": x + 3, "stars": np.searchsorted(cuts, 1.5 * x + random.logistic(size=count))})


@pytest.fixture(scope="module")
def ordinal():
    return fitted(ratings(3_000, 0), family="ordinal", target="stars")


def test_each_cut_is_measured_as_two_classes_and_repaired(ordinal):
    frame = ratings(4_000, 1, cuts=(-1.0, 0.5, 1.5))
    report = calibration(ordinal, frame)
    at_most = FittedModel(ordinal).predict_proba(frame).cumsum(axis=1)
    for grade, cut in enumerate(report["cuts"]):
        expected = of_outputs(at_most[:, grade], (frame.stars <= grade).tolist())
        assert [cut["class"], cut["ece"], *cut["ece_interval"]] == approx(
            [grade, expected["ece"], *expected["ece_interval"]]
        )
    assert [cut["ece_interval"][0] > 0.03 for cut in report["cuts"]] == [False, True, False]
    assert report["verdict"].startswith("Miscalibrated")
    repaired = stored(recalibrate(ordinal, Table.of(frame), None, None, RepairOptions(calibrate="platt")))
    assert max(cut["ece"] for cut in repaired.calibration["cuts"]) < 0.025


def test_grades_show_one_score(ordinal):
    [slope] = [entry for entry in ordinal.report["coefficients"] if entry["term"] == "x"][:1]
    found = FittedModel(ordinal).answer({"x": [2.0, 5.0]}, logits=True, explain=True, confidence=0.95)
    assert found["logits"] == approx(np.multiply([2, 5], slope["estimate"]))
    assert found["std_errors"] == approx(np.multiply([2, 5], slope["std_error"]))
    assert found["confidence_intervals"][0] == approx(np.multiply(2, slope["interval"]))
    assert found["logits"] == approx([found["baseline"] + row["x"] for row in found["contributions"]])


def test_a_bent_score_of_grades_is_the_one_that_the_cut_points_divide():
    frame = ratings(500, 0)
    model = fit(frame, family="ordinal", target="stars", penalty=0, splines=["x"], folds=0)
    z = np.array(model.answer(frame[:5], logits=True)["logits"])
    at_most = model.predict_proba(frame[:5]).cumsum(axis=1)[:, :-1]
    assert at_most == approx(expit(np.array(model.report()["cutpoints"]) - z[:, None]))


def test_rows_that_stream_measure_as_those_in_memory_do(cox, counts, grouped):
    with on_disk(threads=1) as disk:
        assert differences(calibration(cox, in_parts(FRESH, disk)), calibration(cox, FRESH), 1e-9) == []
        drawn = evaluation(cox, in_parts(FRESH, disk, sample_rows=1_500))
        assert [each["code"] for each in drawn["warnings"]] == ["sampled"]
        assert drawn["brier"] == approx(evaluation(cox, FRESH)["brier"], abs=0.02)
        for state, frame, options in [
            (grouped, batches(3_000, 1), {}),
            (counts["poisson"], visits(3_000, 1), {"above": 2}),
        ]:
            found, expected = (
                evaluation(state, rows, **options) for rows in (in_parts(frame, disk, sample_rows=500), frame)
            )
            for name in ("row_count", "confusion", "brier", "log_loss", "auc", "calibration"):
                assert differences(found[name], expected[name], 1e-3) == []
        frame = batches(3_000, 1)
        found, expected = (fitted(rows, **TRIALS).report for rows in (in_parts(frame, disk, sample_rows=500), frame))
        for name in ("row_count", "confusion", "brier", "log_loss", "auc"):
            assert differences(found["metrics"]["training"][name], expected["metrics"]["training"][name], 1e-3) == []


@pytest.mark.parametrize("name", PROCESSES)
def test_each_familys_interval_covers_the_true_error(name):
    random = np.random.default_rng(0)
    study = Study.of(PROCESSES[name], 1_000, random)
    assert study.fresh_coverage(1_000, 1, 0.5, 100, random) >= 0.93
    assert study.fresh_intervals(5_000, 1, 0.5, random)[-1][0] > 0.02
