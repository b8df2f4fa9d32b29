"""The monitor of each kind of outcome, and the traps of censored times. benchmarks/ has the long simulation."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.stats import nbinom
from sklearn.metrics import brier_score_loss

from betahat_models.core.errors import DataError, Limits
from betahat_models.evaluation.measuring import stored_calibration
from betahat_models.fitting.recalibration import recalibrate_on_outcomes
from betahat_models.model import artifact
from betahat_models.monitoring.history import Recorded
from betahat_models.monitoring.report import monitor_report
from betahat_models.options import MonitorOptions, RecalibrateOptions
from tests.integration.checks import warning_codes
from tests.models.monitoring import simulation as sim

SETTINGS = {
    "negative_binomial": (sim.Counts(intercept=1, noise=0.7), {"family": "negative_binomial"}),
    "gamma": (sim.Amounts(), {}),
    "heavy": (sim.Amounts(tail=1.5), {}),
    "tweedie": (sim.Claims(intercept=-2.3), {}),
    "probit": (sim.Linked(strength=0.9, intercept=-0.7), {}),
    "cloglog": (sim.Linked(strength=1, intercept=-1.3, link="cloglog"), {}),
    "trials": (sim.Groups(), {}),
    "uneven_trials": (sim.Groups(noise=0.7, tail=1.5), {}),
    "ordinal": (sim.Grades(), {}),
    "survival20": (sim.Times(), {}),
    "survival60": (sim.Times(lost=0.65), {}),
    "tied": (sim.Times(step=0.5), {}),
}
TIMES = SETTINGS["survival60"][0]


@cache
def state_of(name):
    population, options = SETTINGS[name]
    return artifact.load(artifact.dump(sim.Life.of(population, 8_000, 0, penalty=0, folds=2, **options).state))


def life_of(name, seed=3):
    return sim.Life(state_of(name), np.random.default_rng(seed))


def report_of(life, history, population=TIMES, **options):
    recorded = Recorded(len(history), len(history.labelled), life.tallies((population, 250)), history)
    options = MonitorOptions(**options)
    return monitor_report(life.state, recorded, options, stored_calibration(life.state, options, Limits()))


def repaired(life, history, **options):
    return recalibrate_on_outcomes(life.state, history, RecalibrateOptions(source="outcomes", **options))


@pytest.mark.parametrize("name", SETTINGS)
def test_a_sound_model_is_steady_and_a_shift_either_way_is_found(name):
    life, population = life_of(name), SETTINGS[name][0]
    assert set(life.statuses(population, lambda _: 1.0, looks=5, every=1_500)) == {"steady"}
    for shift in (0.8, -0.8):
        report = report_of(
            life, life.history((population, 3_000), (population.changed(shift=shift), 4_000)), population
        )
        assert report["status"] == "miscalibrated" and not report["drift"]["drifted"]
    assert life.notices_drift(population, population.changed(moved=0.6))


@pytest.mark.parametrize("name", ["gamma", "heavy", "tweedie", "negative_binomial", "survival20", "survival60"])
def test_the_level_is_the_shift_of_the_logarithm(name):
    life = life_of(name)
    history = life.history((SETTINGS[name][0].changed(shift=0.6), 20_000))
    level = life.judge(replace(history, times=0 * history.times)).findings[0]
    assert (level.kind, level.estimate) == ("level", approx(0.6, abs=0.12))


@pytest.mark.parametrize("name", ["gamma", "heavy", "tweedie"])
def test_one_huge_amount_neither_raises_an_alarm_nor_hides_one(name):
    life, population = life_of(name), SETTINGS[name][0]
    for shift, status in [(0, "steady"), (-1, "miscalibrated")]:
        history = life.history((population.changed(shift=shift), 20_000))
        history.outcomes[-1] = 1e12
        assert life.judge(history).status == status


@pytest.mark.parametrize("exposure", [1 / 12, 5])
def test_claims_over_other_exposures_raise_no_alarm(exposure):
    assert not life_of("tweedie").false_alarm(SETTINGS["tweedie"][0].changed(exposure=exposure))


@pytest.mark.parametrize("name", ["tweedie", "survival60"])
def test_claims_and_events_that_are_reported_more_often_than_none_are_incomplete_outcomes(name):
    chance = lambda history: np.where(history.outcomes > 0, 1, 0.3)  # noqa: E731
    assert set(life_of(name).statuses(SETTINGS[name][0], chance, looks=2, every=3_000)) == {"incomplete_outcomes"}


def test_a_counts_tail_is_judged_from_the_same_records():
    life, population = life_of("negative_binomial"), SETTINGS["negative_binomial"][0]
    history = life.history((population, 2_000))
    report, theta = report_of(life, history, population, above=4), life.state.report["fit"]["theta"]
    tails = nbinom.sf(4, theta, theta / (theta + np.exp(history.scores[:, 0])))
    assert (report["above"], report["status"]) == (4, "steady")
    assert report["metrics"]["brier"] == approx(brier_score_loss(history.outcomes > 4, tails))
    shifted = life.arrived(life.history((population.changed(shift=0.7), 8_000)), lambda _: 0.5)
    assert "refit" in report_of(life, shifted, population, above=4)["verdict"]


def test_trials_are_measured_and_repaired_as_a_binomial_regression_would_be():
    life, population = life_of("trials"), SETTINGS["trials"][0].changed(shift=0.5)
    history = life.history((population, 60))
    events, options = population.labelled(history.outcomes)
    counts = np.column_stack([events, options["trials"] - events])
    shift = sm.GLM(counts, np.ones(60), sm.families.Binomial(), offset=history.scores[:, 0]).fit().params[0]
    report = report_of(life, history, population)
    assert report["findings"][0]["estimate"] == approx(shift, abs=1e-4)
    assert np.sum(report["metrics"]["confusion"], axis=1).tolist() == counts.sum(axis=0)[::-1].tolist()
    assert repaired(life, history, calibrate="intercept").report["repair"]["intercept"] == approx(shift, abs=0.01)


@pytest.mark.parametrize("name", ["probit", "cloglog", "uneven_trials", "ordinal", "survival20", "survival60"])
def test_a_repair_takes_the_outcomes_since_the_change_and_the_new_version_is_steady(name):
    life, population = life_of(name), SETTINGS[name][0]
    changed = population.changed(shift=0.8)
    state = repaired(life, life.history((population, 4_000), (changed, 3_000)))
    assert state.held_out.row_count == approx(3_000, abs=400)
    after = sim.Life(artifact.load(artifact.dump(state)), np.random.default_rng(1))
    assert after.judge(after.history((changed, 3_000))).status == "steady"
    assert after.judge(after.history((population, 3_000))).status == "miscalibrated"


@pytest.mark.parametrize("reported", [sim.so_far, sim.at_the_horizon, sim.stale])
def test_follow_up_that_is_short_or_late_raises_no_alarm_and_hides_no_shift(reported):
    life = life_of("survival60")
    statuses = life.follow_up_statuses(TIMES, reported, looks=8, every=1_000)
    assert "miscalibrated" not in statuses and statuses[-1] == "steady"
    for shift in (0.6, -0.6):
        history = life.followed(life.history((TIMES.changed(shift=shift), 8_000)), reported)
        assert life.judge(history).status == "miscalibrated"
        repair = repaired(life, history, calibrate="intercept", since="1970-01-01").report["repair"]
        assert 0.6 < repair["intercept"] / shift < 1.8  # Log odds move further than log hazards.


def test_events_that_are_ahead_of_the_other_reports_bias_neither_the_figures_nor_a_repair():
    life = life_of("survival60")
    history = life.followed(life.history((TIMES, 12_000)), sim.stale, pace=6_000)
    report = report_of(life, history)
    assert warning_codes(report) == ["follow_up_cut"]
    assert report["calibration"]["observed_over_expected"] == approx(1, abs=0.07)
    assert repaired(life, history, calibrate="intercept").report["repair"]["intercept"] == approx(0, abs=0.12)


@pytest.mark.parametrize("reported", [sim.only_events, sim.only_ended])
def test_no_word_of_those_still_at_risk_is_incomplete_outcomes(reported):
    life = life_of("survival60")
    history = life.followed(life.history((TIMES, 5_000)), reported)
    report = report_of(life, history)
    assert report["status"] == "incomplete_outcomes" and "those with no event" in report["verdict"]
    with pytest.raises(DataError, match="those with no event"):
        repaired(life, history)


def test_where_every_row_has_had_its_event_none_is_missing():
    life = life_of("survival20")
    for shift, status in [(0, "steady"), (0.6, "miscalibrated")]:
        history = life.history((TIMES.changed(lost=1e-9, shift=shift), 20_000))
        assert life.judge(life.followed(history, sim.only_events, pace=100)).status == status


def test_a_shift_is_found_before_any_row_reaches_the_horizon_but_is_measured_only_at_an_earlier_one():
    life = life_of("survival60")
    history = life.followed(life.history((TIMES.changed(shift=0.8), 3_000)), sim.so_far, pace=6_000)
    report = report_of(life, history)
    assert (report["status"], report["calibration"]) == ("miscalibrated", None)
    assert "short_follow_up" in warning_codes(report)
    with pytest.raises(DataError, match="short of the horizon"):
        repaired(life, history)
    earlier = report_of(life, history, horizon=0.25)
    assert earlier["horizon"] == 0.25 and earlier["calibration"]["observed_over_expected"] > 1.6


@pytest.mark.parametrize("slope", [0.5, 1.6])
def test_the_slope_of_the_hazards_is_near_that_of_a_cox_regression(slope):
    life = life_of("survival20")
    history = life.history((sim.Times(slope=slope), 3_000))
    findings = life.judge(replace(history, times=0 * history.times)).findings
    log_hazards = np.log(np.logaddexp(0, history.scores))
    events = (history.outcomes > 0) & (history.outcomes <= 1)
    cox = sm.PHReg(np.abs(history.outcomes).clip(max=1), log_hazards, events).fit().params[0]
    assert next(finding.estimate for finding in findings if finding.kind == "slope") == approx(cox, abs=0.05)


def test_one_wild_risk_raises_no_alarm():
    life = life_of("survival20")
    history = life.history((sim.Times(), 300))
    history.scores[-1], history.outcomes[-1] = 1e9, -2.0
    assert life.judge(history).status == "steady"


def test_weights_undo_a_sample_of_all_events_and_few_others():
    life, chance = life_of("survival60"), lambda history: np.where(history.outcomes > 0, 1, 0.1)
    assert set(life.statuses(TIMES, chance, looks=5, every=2_000, weighted=True)) == {"steady"}
    assert life.statuses(TIMES.changed(shift=0.8), chance, looks=1, every=6_000, weighted=True) == ["miscalibrated"]


def test_groups_that_were_sampled_unevenly_are_judged_as_surely_as_their_weights_allow():
    population, weights = SETTINGS["trials"][0], np.random.default_rng(0).lognormal(size=500)
    life = sim.Life.of(population, 500, 0, penalty=0, folds=2, weights=weights.tolist())
    assert life.statuses(population, sim.by_score, looks=1, weighted=True) == ["steady"]
    assert life.statuses(population.changed(shift=0.5), lambda _: 1.0, looks=1) == ["miscalibrated"]


def test_a_model_of_grouped_counts_may_be_served_groups_or_single_cases_without_drift():
    random = np.random.default_rng(0)
    X = random.standard_normal((1_000, 2))
    trials = np.ceil(20 * np.exp(X[:, 0])).astype(int)
    life = sim.Life(
        artifact.load(
            artifact.dump(sim.fit(X, random.binomial(trials, random.beta(2, 4, 1_000)), trials=trials.tolist()))
        )
    )
    cases = X[random.choice(1_000, 1_000, p=trials / trials.sum())]
    drifts = [life.drifts(life.tallies_of(rows), [4]) for rows in (X, cases, X - 0.6)]
    assert drifts == [False, False, True]
