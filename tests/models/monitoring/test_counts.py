"""The monitor of a Poisson model, on rows of very unequal exposure."""

from functools import cache

import numpy as np
import pytest

from betahat_models.model import artifact
from betahat_models.monitoring.history import Recorded
from betahat_models.monitoring.report import monitor_report
from betahat_models.options import MonitorOptions
from tests.models.monitoring.simulation import Counts, Life

POPULATIONS = {
    "rare": Counts(intercept=-2.3),
    "large": Counts(intercept=3.0),
    "overdispersed": Counts(intercept=1.0, noise=0.7),
}


@cache
def state_of(name):
    return artifact.load(artifact.dump(Life.of(POPULATIONS[name], 4_000, 0, penalty=0).state))


def life_of(name):
    return Life(state_of(name), np.random.default_rng(5))


@pytest.mark.parametrize("name", POPULATIONS)
def test_a_sound_model_is_steady(name):
    assert set(life_of(name).statuses(POPULATIONS[name], lambda _: 1.0, looks=6, every=1_500)) == {"steady"}


@pytest.mark.parametrize("exposure", [1 / 12, 10])
def test_other_exposures_are_neither_an_error_nor_drift(exposure):
    life, population = life_of("rare"), POPULATIONS["rare"].changed(exposure=exposure)
    assert not life.false_alarm(population)
    assert not life.false_drift(population)


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize("factor", [0.5, 1.5])
def test_a_rate_that_moves_by_half_is_found_and_measured(name, factor):
    life, population = life_of(name), POPULATIONS[name]
    judgement = life.judge(life.history((population.changed(shift=np.log(factor)), 4_000)))
    level = next(finding for finding in judgement.findings if finding.kind == "level")
    assert judgement.status == "miscalibrated"
    assert level.estimate == pytest.approx(np.log(factor), abs=0.15)
    assert ("too low" if factor > 1 else "too high") in level.words


def test_counts_that_stop_are_found():
    life = life_of("rare")
    assert life.judge(life.history((POPULATIONS["rare"].changed(shift=-30), 500))).status == "miscalibrated"


def test_a_small_move_of_large_counts_is_no_error_of_the_level():
    life = life_of("large")
    findings = life.judge(life.history((POPULATIONS["large"].changed(shift=0.04), 4_000))).findings
    assert "level" not in [finding.kind for finding in findings]


@pytest.mark.parametrize(("change", "kind"), [({"slope": 0.2}, "slope"), ({"noise": 0.4}, "coverage")])
def test_features_that_lose_their_effect_and_counts_that_scatter_are_found(change, kind):
    life = life_of("large")
    findings = life.judge(life.history((POPULATIONS["large"].changed(**change), 1_000))).findings
    assert kind in [finding.kind for finding in findings]


def test_claims_that_are_reported_while_zeros_are_not_are_incomplete_outcomes():
    life, population = life_of("rare"), POPULATIONS["rare"]
    statuses = life.statuses(population, lambda history: np.where(history.outcomes > 0, 1, 0.3), looks=3, every=2_000)
    assert set(statuses) == {"incomplete_outcomes"}
    assert life.statuses(population.changed(shift=0.7), lambda _: 0.3, looks=1, every=12_000) == ["miscalibrated"]


def test_the_report_gives_the_observed_total_over_the_expected_one():
    life, population = life_of("rare"), POPULATIONS["rare"].changed(shift=0.7)
    history = life.history((population, 2_000))
    recorded = Recorded(2_000, 2_000, life.tallies((population, 2_000)), history)
    report = monitor_report(life.state, recorded, MonitorOptions(), life.state.calibration)
    (window,) = report["windows"]
    expected = history.outcomes.sum() / np.exp(history.scores[:, 0]).sum()
    assert window["calibration"]["observed_over_expected"] == pytest.approx(expected)
    assert window["metrics"]["deviance"] == pytest.approx(report["metrics"]["deviance"])
