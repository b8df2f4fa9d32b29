"""The monitor's report on rows that are too many to measure one by one, and on rows of many days."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import betahat_models
from betahat_models.core.errors import OptionError
from betahat_models.monitoring.history import Recorded
from betahat_models.monitoring.report import monitor_report
from betahat_models.options import MonitorOptions
from tests.integration.checks import warning_codes
from tests.models.monitoring.simulation import Life, Population

USUAL = Population()


def milliseconds(*times):
    return np.array(times, "datetime64[ms]").astype(np.int64)


def report_of(state, history, tallies, **options):
    recorded = Recorded(len(history), len(history), tallies, history)
    return monitor_report(state, recorded, MonitorOptions.of(options), state.calibration)


def test_pooled_rows_give_the_figures_of_the_rows_themselves():
    life = Life.of(USUAL, 1_000, 0, penalty=0)
    history = life.history((USUAL.changed(shift=0.5), 150_000))
    report, p, y = (
        report_of(life.state, history, life.tallies((USUAL, 250))),
        expit(history.scores[:, 0]),
        history.outcomes,
    )
    expected = [roc_auc_score(y, p), log_loss(y, p), brier_score_loss(y, p)]
    assert [report["metrics"][name] for name in ("auc", "log_loss", "brier")] == approx(expected, abs=1e-5)
    ece = abs(np.bincount(np.ceil(p * 10).astype(int), y - p)).sum() / len(y)
    assert (report["calibration"]["ece"], report["calibration"]["row_count"]) == (approx(ece, abs=1e-4), 150_000)
    assert warning_codes(report) == ["miscalibrated"]


def test_a_sample_of_many_rows_of_several_classes_is_said_to_be_one():
    population = Population(classes=10)
    life = Life.of(population, 3_000, 0, penalty=0.001, folds=2)
    report = report_of(life.state, life.history((population, 21_000)), life.tallies((population, 250)))
    assert "sampled" in warning_codes(report) and report["calibration"]["row_count"] == 20_000


@pytest.mark.parametrize(
    ("window", "starts", "counts"),
    [
        ("day", ["2026-02-28", "2026-03-01", "2026-03-02"], [250, 500, 250]),
        ("week", ["2026-02-23", "2026-03-02"], [750, 250]),
        ("month", ["2026-02-01", "2026-03-01"], [250, 750]),
    ],
)
def test_windows_follow_the_calendar(window, starts, counts):
    life = Life.of(USUAL, 1_000, 0, penalty=0)
    times = milliseconds("2026-02-28T23:59:59.999", "2026-03-01T00:00", "2026-03-01T13:00", "2026-03-02T00:00")
    history = replace(life.history((USUAL, 1_000)), times=np.repeat(times, 250))
    tallies = replace(life.tallies((USUAL, 750), (USUAL.changed(moved=2), 250)), times=times)
    windows = report_of(life.state, history, tallies, window=window)["windows"]
    assert [(each["start"], each["prediction_count"]) for each in windows] == [
        (f"{start}T00:00:00Z", count) for start, count in zip(starts, counts, strict=True)
    ]
    last = history.take(slice(-counts[-1], None))
    assert windows[-1]["metrics"]["log_loss"] == approx(log_loss(last.outcomes, expit(last.scores[:, 0])))
    assert windows[0]["drift"]["features"]["x0"] < 0.15 < windows[-1]["drift"]["features"]["x0"]
    assert report_of(life.state, history, tallies, window=window, windows=1)["windows"] == windows[-1:]


def test_a_model_with_no_baseline_is_still_judged_on_outcomes():
    life = Life.of(USUAL, 1_000, 0, penalty=0)
    history, tallies = life.history((USUAL.changed(shift=1.5), 500)), life.tallies((USUAL, 500))
    report = report_of(replace(life.state, baseline=None), history, replace(tallies, cells=tallies.cells[:, :0]))
    assert (warning_codes(report), report["drift"]["features"]) == (["miscalibrated", "no_baseline"], [])


@pytest.mark.parametrize("text", ["2026-03-01T09:00:00Z", "2026-03-01 09:00", "2026-03-01T11:00:00 02:00"])
def test_a_time_is_in_utc_unless_it_says_otherwise(text):
    assert MonitorOptions.of({"since": text}).span[0] == milliseconds("2026-03-01T09:00")[0]


def test_the_library_has_nowhere_to_record():
    with pytest.raises(OptionError, match="record"):
        betahat_models.fit([[1], [2], [3]], [2, 4, 6]).predict([[1]], record=True)
