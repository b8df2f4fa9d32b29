"""The monitor of a version that came as an equation, and so has no rows of its own to be compared with."""

import json

import numpy as np
import pytest

import betahat_models
from betahat_models.model.equation import equation_text
from betahat_models.monitoring.history import NO_HISTORY, Recorded, Tallies
from betahat_models.monitoring.report import monitor_report
from betahat_models.options import MonitorOptions
from tests.integration.checks import warning_codes
from tests.models.monitoring import simulation as sim

POPULATIONS = {
    "logistic": sim.Population(),
    "ordinal": sim.Grades(),
    "counts": sim.Counts(intercept=1, noise=0.7),
    "gamma": sim.Amounts(),
    "tweedie": sim.Claims(intercept=-1),
    "survival": sim.Times(),
}


def imported(population, seed=0):
    state = sim.Life.of(population, 10_000, seed, penalty=0, folds=2).state
    return sim.Life(betahat_models.from_equation(json.loads(equation_text(state)))._state, np.random.default_rng(seed))


def report_of(life, history):
    counts = np.array([[len(history)], [len(history.labelled)]])[:, : len(history)]
    tallies = Tallies(history.times[:1], *counts, np.zeros((counts.shape[1], 0)))
    return monitor_report(life.state, Recorded(len(history), counts[1].sum(), tallies, history), MonitorOptions(), None)


@pytest.mark.parametrize("name", POPULATIONS)
def test_it_is_held_to_what_it_states_and_shows_nothing_that_was_not_measured(name):
    population = POPULATIONS[name]
    life = imported(population)
    assert report_of(life, NO_HISTORY)["expected"] is None
    unlabelled = report_of(life, life.arrived(life.history((population, 50)), lambda _: 0.0))
    assert unlabelled["training"] == {"calibration": None, "metrics": None}
    assert unlabelled["calibration"] is unlabelled["drift"]["score"] is None
    assert "has not been checked" in unlabelled["expected"]["assumes"] and "no_baseline" in warning_codes(unlabelled)
    sound = report_of(life, life.arrived(life.history((population, 4_000)), lambda _: 0.8))
    assert sound["status"] == "steady" and sound["metrics"]["row_count"] > 3_000
    assert (sound["calibration"] is None) == (not life.state.outcome.classes)
    for shift in (0.8, -0.8):
        report = report_of(life, life.history((population, 3_000), (population.changed(shift=shift), 3_000)))
        assert report["status"] == "miscalibrated"
