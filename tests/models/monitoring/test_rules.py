"""When the monitor says `miscalibrated`, and when it keeps quiet. benchmarks/ has the long simulation."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx

from betahat_models.core.errors import DataError
from betahat_models.fitting.recalibration import recalibrate_on_outcomes
from betahat_models.monitoring.history import History, stretch_starts
from betahat_models.monitoring.rules import ClassifierRule, since_last_change
from betahat_models.options import AdjustOptions, RecalibrateOptions
from tests.integration.checks import warning_codes
from tests.models.monitoring.simulation import Life, Population, fit

USUAL, RARE = Population(), Population(intercept=-5.63)
FOUR, LINEAR = Population(classes=4, strength=1, intercept=0), Population(classes=0)


@pytest.fixture
def life():
    return Life.of(USUAL, 5_000, 0, penalty=0)


def found(life, *stages):
    return [(each.kind, each.about) for each in life.judge(life.history(*stages)).findings if each.changed]


@pytest.mark.parametrize("rows", [1_000, 20_000])
def test_a_shift_is_flagged_within_500_outcomes_and_steady_runs_are_left_alone(rows):
    lives = [Life.of(USUAL, rows, seed, penalty=0) for seed in range(21)]
    assert USUAL.draw(20_000, np.random.default_rng(0))[1].mean() == approx(0.3, abs=0.015)
    for shift in (1, -1):
        assert np.mean([each.notices(USUAL, USUAL.changed(shift=shift), past=2_000) for each in lives]) >= 0.95
    assert np.mean([each.false_alarm(USUAL) for each in lives]) < 0.05


@pytest.mark.parametrize(
    ("change", "kind"), [({"shift": -1}, "level"), ({"slope": 0.5}, "slope"), ({"slope": 2}, "slope")]
)
def test_the_estimate_is_that_of_a_logistic_regression(life, change, kind):
    history = life.history((USUAL.changed(**change), 1_500))
    history = replace(history, times=0 * history.times)
    x, y = history.scores[:, 0], history.outcomes
    terms, offset = (np.ones(len(x)), x) if kind == "level" else (sm.add_constant(x), None)
    expected = sm.GLM(y, terms, sm.families.Binomial(), offset=offset).fit().params[-1]
    assert [each.estimate for each in life.judge(history).findings if each.kind == kind] == [approx(expected)]


def test_a_significant_shift_that_is_too_small_to_matter_is_no_alarm():
    life = Life.of(USUAL, 50_000, 0, penalty=0)
    history = life.history((USUAL.changed(shift=0.15), 200_000))
    assert life.judge(replace(history, times=0 * history.times)).status == "steady"


def test_a_recent_shift_is_not_drowned_by_a_long_steady_past(life):
    assert life.notices(USUAL, USUAL.changed(shift=1), past=300_000)


def test_new_kinds_of_row_with_the_old_rule_are_no_alarm(life):
    assert found(life, (USUAL.changed(moved=2), 5_000)) == []


def test_a_request_sorted_by_its_outcomes_is_not_split(life):
    history = life.history((USUAL, 2_000))
    history = replace(history.take(np.argsort(history.outcomes)), times=np.arange(2_000))
    assert life.judge(history).status == "miscalibrated"
    assert life.judge(replace(history, times=0 * history.times)).status == "steady"
    assert stretch_starts(np.repeat([1, 2, 3, 4], [5_000, 700, 200, 100]), None) == [5_900, 5_700, 5_000, 0]


def test_one_wild_row_is_no_alarm(life):
    history = life.history((USUAL, 1_000))
    history.scores[-2:, 0], history.outcomes[-2:] = [np.inf, -1e140], [0, 0]
    assert life.judge(history).status == "steady"


def test_it_says_when_events_are_too_few_and_finds_a_shift_in_rare_ones_once_they_are_not():
    life = Life.of(RARE, 20_000, 0, penalty=0)
    assert [life.judge(life.history((RARE, count))).status for count in (10, 500, 10_000)] == [
        "too_few_outcomes",
        "too_few_outcomes",
        "steady",
    ]
    assert life.notices(RARE, RARE.changed(shift=1), within=8_000)
    poor = Life.of(RARE, 1_000, 0, penalty=0.001)
    judgement = poor.judge(poor.history((RARE, 100_000)))
    assert (judgement.status, judgement.limited_by_training) == ("too_few_outcomes", True)


def test_a_run_with_no_events_at_all_is_an_alarm(life):
    history = life.history((USUAL, 300))
    finding = life.judge(replace(history, outcomes=np.zeros(300))).findings[0].describe()
    assert (finding["kind"], finding["estimate"]) == ("level", None)


@pytest.mark.parametrize("population", [USUAL, LINEAR], ids=["logistic", "linear"])
def test_an_error_that_validation_showed_is_told_from_a_change(population):
    life = Life.of(population, 3_000, 0, penalty=1)
    assert life.judge(life.history((population, 3_000))).status == "never_calibrated"
    assert life.notices(population, population.changed(shift=2))


def test_a_model_fitted_to_rows_sampled_by_class_is_judged_at_its_prevalence():
    population, random = Population(intercept=-3.9), np.random.default_rng(0)
    X, y = population.draw(30_000, random)
    kept = (y == 1) | (random.random(len(y)) < 0.05)
    life = Life(fit(X[kept], y[kept], prevalence=y.mean().item(), penalty=0), random)
    assert life.judge(life.history((population, 5_000))).status == "steady"
    assert not life.drifts(life.tallies((population, 5_000)), [20])
    assert life.notices(population, population.changed(shift=1), within=2_000)


@pytest.mark.parametrize("family", ["softmax", "one_vs_rest"])
def test_of_several_classes_the_one_that_shifted_is_named(family):
    life = Life.of(FOUR, 3_000, 0, family=family, penalty=0)
    assert not life.false_alarm(FOUR)
    assert found(life, (FOUR, 3_000), (FOUR.changed(shift=1), 500))[0] == ("level", 0)
    assert ("level", None) in found(life, (FOUR.changed(slope=0.5), 2_000))


@pytest.mark.parametrize("options", [{"penalty": 0}, {"penalty": 0.01}, {"loss": "absolute", "penalty": 0}], ids=str)
def test_a_linear_model_is_flagged_for_bias_trend_and_narrow_intervals(options):
    life = Life.of(LINEAR, 1_000, 0, **options)
    assert not life.false_alarm(LINEAR)
    for change, kind in (
        ({"shift": 0.6}, "level"),
        ({"slope": 0.6, "shift": -0.48}, "slope"),
        ({"noise": 1.6}, "coverage"),
    ):
        assert found(life, (LINEAR, 3_000), (LINEAR.changed(**change), 500))[0] == (kind, None)


@pytest.mark.parametrize("options", [{}, {"loss": "absolute"}], ids=str)
def test_skewed_errors_and_a_mistyped_outcome_are_no_alarm_for_a_linear_model(options):
    random = np.random.default_rng(0)
    X = random.standard_normal((6_000, 3))
    y = X[:, 0] + random.lognormal(size=6_000)
    y[-1] = 1e12
    life = Life(fit(X[:1_000], y[:1_000], penalty=0, **options))
    assert not life.alarms(life.history_of(X[1_000:], y[1_000:]), range(250, 5_001, 250))


def test_an_overfitted_or_a_perfect_linear_model_raises_no_alarm_by_that_alone():
    for population in (Population(classes=0, features=50, strength=0.3), LINEAR.changed(noise=0)):
        life = Life.of(population, 150, 0, penalty=0)
        assert not life.false_alarm(population)
        assert not life.drifts(life.tallies((population, 2_000)), [8])


@pytest.mark.parametrize("change", [{"shift": 1}, {"slope": 0.4, "shift": -0.4}], ids=str)
def test_recalibration_starts_where_the_change_did(life, change):
    changed = USUAL.changed(**change)
    misfit = ClassifierRule(life.state, AdjustOptions()).misfit
    assert len(since_last_change(life.history((USUAL, 8_000), (changed, 1_000)), misfit)) == approx(1_000, abs=150)
    assert len(since_last_change(life.history((changed, 9_000)), misfit)) == 9_000


def test_a_recalibrated_version_is_judged_against_its_own_rows(life):
    shifted = USUAL.changed(shift=1)
    state = recalibrate_on_outcomes(life.state, life.history((shifted, 300)), RecalibrateOptions(source="outcomes"))
    new = Life(state, np.random.default_rng(1))
    old_reach, new_reach = (each.judge(each.history((USUAL, 20_000))).detectable_shift for each in (life, new))
    assert state.baseline is life.state.baseline and new_reach > 1.5 * old_reach
    assert not new.false_alarm(shifted)
    assert new.notices(shifted, USUAL.changed(shift=-0.5))


def test_a_shift_in_one_of_several_classes_is_repaired_or_said_to_remain():
    life, shifted = Life.of(FOUR, 1_500, 0, penalty=0), FOUR.changed(shift=1)
    history = life.history((shifted, 2_000))
    repaired, heated = (
        recalibrate_on_outcomes(life.state, history, RecalibrateOptions(source="outcomes", calibrate=method))
        for method in (None, "temperature")
    )
    new = Life(repaired, np.random.default_rng(1))
    assert new.judge(new.history((shifted, 2_000))).status == "steady"
    assert ["miscalibrated" in warning_codes(each.report) for each in (repaired, heated)] == [False, True]


def test_a_repair_on_few_outcomes_is_made_only_of_a_clear_error_or_when_it_is_named(life):
    steady, shifted = life.history((USUAL, 29)), life.history((USUAL.changed(shift=2.5), 80))
    with pytest.raises(DataError, match="wait for more"):
        recalibrate_on_outcomes(life.state, steady, RecalibrateOptions(source="outcomes"))
    for history, method in ((steady, "intercept"), (shifted, None)):
        state = recalibrate_on_outcomes(life.state, history, RecalibrateOptions(source="outcomes", calibrate=method))
        assert state.calibrator.method == "intercept" and "too_few_outcomes" in warning_codes(state.report)


def test_a_version_that_outcomes_only_measured_names_them_as_its_source(life):
    options = RecalibrateOptions(source="outcomes", calibrate="none")
    report = recalibrate_on_outcomes(life.state, life.history((USUAL, 300)), options).report
    assert (report["validation"]["source"], report["calibration"]["source"]) == ("outcomes", "outcomes")


def test_no_outcomes_are_too_few(life):
    assert life.judge(History(np.empty(0, int), np.empty((0, 1)), np.empty(0))).status == "too_few_outcomes"
