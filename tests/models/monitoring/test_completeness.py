"""Outcomes that arrive unevenly, and those that come with weights. benchmarks/ has the long simulation."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score

from betahat_models.core.errors import DataError
from betahat_models.fitting.recalibration import recalibrate_on_outcomes
from betahat_models.monitoring.history import Recorded, shown_time
from betahat_models.monitoring.report import monitor_report
from betahat_models.options import MonitorOptions, RecalibrateOptions
from tests.integration.checks import warning_codes
from tests.models.monitoring.simulation import Life, Population, approved, by_class, by_score, by_value, delayed

USUAL, WEAK, RARE = Population(), Population(strength=0.2, intercept=-0.9), Population(intercept=-5.63)
FOUR, LINEAR = Population(classes=4, strength=1, intercept=0), Population(classes=0)
UNCOMMON = Population(strength=1.12, intercept=-2.5)
UNEVEN = {
    "positives sooner": (USUAL, by_class(0.3, 1)),
    "negatives sooner": (USUAL, by_class(1, 0.3)),
    "only positives": (USUAL, by_class(0, 1)),
    "only the newest are biased": (USUAL, delayed(1_000, 100)),
    "a weak model": (WEAK, by_class(0.3, 1)),
    "rare events come late": (RARE, by_class(1, 0.2)),
    "only rare events": (RARE, by_class(0, 1)),
    "one of four classes": (FOUR, by_class(1, 0.3, 0.3, 0.3)),
    "large values": (LINEAR, by_value),
    "under a cut-off": (USUAL, approved(by_class(0.3, 1))),
    "against a policy's slope": (USUAL, lambda history: by_score(history) * by_class(0.3, 1)(history)),
}


@cache
def state_of(population):
    return Life.of(population, 20_000 if population.intercept < -5 else 3_000, 0, penalty=0, folds=2).state


def life_of(population, seed=0):
    return Life(state_of(population), np.random.default_rng(seed))


def arrived(population, chance, count=6_000, weighted=False, **changes):
    life = life_of(population)
    return life, life.arrived(life.history((population.changed(**changes), count)), chance, weighted)


def report_of(life, history):
    recorded = Recorded(len(history), len(history.labelled), life.tallies((USUAL, 250)), history)
    return monitor_report(life.state, recorded, MonitorOptions(), life.state.calibration)


def repaired(life, history, **options):
    return recalibrate_on_outcomes(life.state, history, RecalibrateOptions(source="outcomes", **options))


@pytest.mark.parametrize("case", UNEVEN)
def test_a_sound_model_whose_outcomes_arrive_unevenly_is_neither_blamed_nor_repaired(case):
    life, history = arrived(*UNEVEN[case], count=20_000 if "rare" in case else 6_000)
    assert life.judge(history.labelled).status == "miscalibrated"
    report = report_of(life, history)
    assert (report["status"], report["findings"]) == ("incomplete_outcomes", [])
    assert set(warning_codes(report)) - {"undefined"} == {"incomplete_outcomes"}
    live = str({name: value for name, value in report.items() if name != "training"}).lower()
    assert "miscalibrated" not in live and "recalibrate" not in live and "refit" not in live
    if life.state.outcome.classes:
        with pytest.raises(DataError, match=r"until.*default_outcome.*weights") as refusal:
            repaired(life, history)
        assert refusal.value.code == "incomplete_outcomes"


def test_false_alarms_are_rare_and_a_shift_in_a_random_sample_is_found():
    lives = [Life.of(USUAL, 1_000, seed, penalty=0, folds=2) for seed in range(21)]
    runs = [life.statuses(USUAL, by_class(0.3, 1), looks=4, every=1_000) for life in lives]
    assert np.mean(["miscalibrated" in statuses for statuses in runs]) < 0.05
    for shift in (1, -1):
        runs = [life.statuses(USUAL.changed(shift=shift), lambda _: 0.3, looks=2, every=3_300) for life in lives]
        assert np.mean(["miscalibrated" in statuses for statuses in runs]) >= 0.9


def test_a_fall_in_uncommon_events_is_found_in_a_random_sample_and_can_then_be_repaired():
    lives = [life_of(UNCOMMON, seed) for seed in range(20)]
    runs = [(life, life.arrived(life.history((UNCOMMON.changed(shift=-1), 6_600)), lambda _: 0.3)) for life in lives]
    found = [(life, history) for life, history in runs if life.judge(history).status == "miscalibrated"]
    shifts = [repaired(*run, calibrate="intercept").report["repair"]["intercept"] for run in found]
    assert len(found) >= 17 and np.mean(shifts) == approx(-1, abs=0.15)


@pytest.mark.parametrize(("count", "rates"), [(600, (0.6, 1)), (1_500, (0.15, 0.3)), (1_500, (0.3, 0.12))])
def test_a_skew_too_slight_for_a_finding_does_not_go_into_a_repair(count, rates):
    for seed in range(10):
        life = life_of(UNCOMMON, seed)
        with pytest.raises(DataError, match="would bias a repair"):
            repaired(life, life.arrived(life.history((UNCOMMON, count)), by_class(*rates)))


@pytest.mark.parametrize("share", [1, 0.99])
def test_a_slight_shift_is_repaired_from_outcomes_that_are_all_but_complete(share):
    life, history = arrived(UNCOMMON, lambda _: share, 600, shift=0.3)
    rows = history.labelled
    shift = sm.GLM(rows.outcomes, np.ones(len(rows)), sm.families.Binomial(), offset=rows.scores[:, 0]).fit().params[0]
    assert repaired(life, history, calibrate="intercept").report["repair"]["intercept"] == approx(shift, abs=0.03)


@pytest.mark.parametrize(
    ("population", "change"),
    [(USUAL, {"slope": 0.5, "shift": -0.3}), (FOUR, {"shift": 1}), (LINEAR, {"shift": 1}), (LINEAR, {"shift": 30})],
)
def test_other_changes_are_found_in_a_random_sample(population, change):
    life, history = arrived(population, lambda _: 0.3, **change)
    assert life.judge(history).status == "miscalibrated"


@pytest.mark.parametrize("chance", [approved(), by_score, lambda history: 0.1 + 0.9 * (history.scores[:, 0] > 0)])
def test_labelling_by_the_score_alone_biases_nothing(chance):
    life, history = arrived(USUAL, chance)
    assert life.judge(history).status == "steady"
    assert repaired(life, history, calibrate="intercept").report["repair"]["intercept"] == approx(0, abs=0.2)


@pytest.mark.parametrize("chance", [approved(), lambda history: 0.1 + 0.9 * (history.scores[:, 0] > 0)])
def test_a_shift_is_found_and_repaired_where_a_cut_off_decides_what_is_labelled(chance):
    life, history = arrived(USUAL, chance, shift=1)
    assert life.judge(history).status == "miscalibrated"
    assert repaired(life, history, calibrate="intercept").report["repair"]["intercept"] == approx(1, abs=0.2)


def test_outcomes_that_are_still_due_do_not_hide_a_shift_in_older_ones():
    life, history = arrived(USUAL, delayed(500, 50), shift=-1)
    report, until = report_of(life, history), life.judge(history).until
    assert (report["status"], report["settled_until"]) == ("miscalibrated", shown_time(until))
    assert f"until={report['settled_until']}" in report["verdict"]
    with pytest.raises(DataError, match=f"until={report['settled_until']}"):
        repaired(life, history)
    state = repaired(life, history.between(0, until), calibrate="intercept")
    assert state.report["repair"]["intercept"] == approx(-1, abs=0.2)


def test_a_weak_model_is_judged_on_a_sample_only_with_the_word_of_its_weights_or_when_few_are_missing():
    statuses = [
        life.judge(history).status
        for life, history in (
            arrived(WEAK, lambda _: 0.3, 1_500, shift=1),
            arrived(WEAK, lambda _: 0.3, 1_500, weighted=True, shift=1),
            arrived(WEAK, lambda _: 0.98, 1_500, shift=1),
        )
    ]
    assert statuses == ["incomplete_outcomes", "miscalibrated", "miscalibrated"]


def test_weights_that_do_not_undo_the_bias_are_not_believed():
    life, history = arrived(USUAL, by_class(0.3, 1))
    assert life.judge(replace(history, sent_weights=np.ones(len(history)))).status == "incomplete_outcomes"


def test_a_handful_of_positives_is_too_few_to_judge_and_is_no_ground_for_a_repair():
    life, history = arrived(USUAL, by_class(0, 1), 50)
    assert life.judge(history).status == "too_few_outcomes"
    with pytest.raises(DataError, match="default_outcome"):
        repaired(life, history)


@pytest.mark.parametrize(
    ("population", "chance"), [(USUAL, by_class(0.1, 1)), (USUAL, by_class(1, 0.05)), (LINEAR, by_value)]
)
def test_weights_undo_a_planned_sample_and_raise_no_false_alarm(population, chance):
    for seed in range(3):
        statuses = life_of(population, seed).statuses(population, chance, looks=5, every=1_500, weighted=True)
        assert set(statuses) <= {"steady", "too_few_outcomes"} and statuses[-1] == "steady"
    life, history = arrived(population, chance, weighted=True, shift=1)
    assert life.judge(history).status == "miscalibrated"


@pytest.mark.parametrize("scale", [1e-6, 1, 1_000])
def test_weighted_figures_are_the_usual_ones_at_any_scale(scale):
    life, history = arrived(USUAL, by_class(0.125, 1), 4_000, weighted=True, shift=1)
    history = replace(history, times=0 * history.times)
    scaled, rows = replace(history, sent_weights=scale * history.sent_weights), history.labelled
    x, y, weights = rows.scores[:, 0], rows.outcomes, rows.sent_weights
    report, unscaled = report_of(life, scaled), report_of(life, history)
    assert (report["metrics"]["auc"], report["metrics"]["log_loss"]) == approx(
        (roc_auc_score(y, x, sample_weight=weights), log_loss(y, expit(x), sample_weight=weights))
    )
    shift = sm.GLM(y, np.ones(len(y)), sm.families.Binomial(), offset=x, var_weights=weights).fit().params[0]
    assert report["findings"][0]["estimate"] == approx(shift, abs=1e-4)
    assert repaired(life, scaled, calibrate="intercept").report["repair"]["intercept"] == approx(shift, abs=0.01)
    assert report["findings"][0]["p_value"] == approx(unscaled["findings"][0]["p_value"], rel=1e-6, abs=0)
    assert report["calibration"]["ece_interval"] == approx(unscaled["calibration"]["ece_interval"])


@pytest.mark.parametrize("population", [USUAL, LINEAR], ids=["logistic", "linear"])
def test_certainty_follows_the_effective_sample_size(population):
    life = life_of(population)
    history = life.history((population, 5_000))
    history = replace(history, times=0 * history.times)
    weighted = replace(history, sent_weights=np.where(np.arange(5_000) < 200, 1e6, 1.0))
    few = life.judge(history.take(slice(200))).detectable_shift
    assert life.judge(weighted).detectable_shift == approx(few, rel=0.02)
    assert life.judge(history).detectable_shift < 0.8 * few


def test_a_linear_models_figures_are_weighted():
    life, history = arrived(LINEAR, by_value, 1_000, weighted=True)
    rows = history.labelled
    expected = mean_absolute_error(rows.outcomes, rows.scores[:, 0], sample_weight=rows.sent_weights)
    assert report_of(life, history)["metrics"]["mae"] == approx(expected)
