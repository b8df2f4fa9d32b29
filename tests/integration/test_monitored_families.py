"""Outcomes that are times, events among trials, counts, amounts or grades, through a live server."""

import itertools

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from statsmodels.duration.survfunc import SurvfuncRight

from betahat.api.schemas.monitoring import MonitorReport
from tests.integration.checks import answer, fitted, warning_codes
from tests.integration.test_monitoring import counts, record, send
from tests.server import running_server

_names = (f"followed-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("followed")) as server:
        yield server.client


def patients(count, seed, shift=0.0):
    random = np.random.default_rng(seed)
    a = random.standard_normal(count)
    z = 0.8 * a + shift
    death, loss = random.exponential(1_000 * np.exp(-z)), random.exponential(900, count)
    doses = random.integers(1, 30, count)
    columns = {
        "a": a,
        "days": np.ceil(np.minimum(death, loss)),
        "died": death <= loss,
        "doses": doses,
        "missed": random.binomial(doses, expit(z - 1)),
        "visits": random.negative_binomial(2, 2 / (2 + np.exp(z))),
        "cost": random.gamma(2, np.exp(z)),
        "grade": np.searchsorted([-1, 1], z + random.logistic(size=count)),
    }
    return [{"id": f"{seed}-{row}"} | {key: each[row].item() for key, each in columns.items()} for row in range(count)]


SURVIVAL = {"family": "survival", "target": "days", "event": "died", "horizon": 365}
TRIALS = {"target": "missed", "trials": "doses"}


def watched(live, options, rows, **asked):
    name = next(_names)
    fitted(live, name, {"rows": patients(1_500, 0)}, features=["a"], penalty=0, **options)
    body = {"model": name, "rows": rows, "record": True, "id_column": "id"}
    answer(live.post("/predict", json=body | asked))
    return name


def monitored(live, name, **params):
    report = answer(live.get(f"/models/{name}/monitor", params=params))
    MonitorReport.model_validate(report)
    return report


@pytest.mark.parametrize(
    "options",
    [
        SURVIVAL,
        TRIALS,
        {"family": "negative_binomial", "target": "visits"},
        {"family": "gamma", "target": "cost"},
        {"family": "tweedie", "target": "cost"},
        {"family": "ordinal", "target": "grade"},
        {"link": "probit", "target": "died"},
    ],
    ids=lambda options: options.get("family", options["target"]),
)
def test_the_monitor_measures_as_evaluate_does_and_finds_a_shift(live, options):
    rows, shifted = patients(600, 1), patients(1_000, 2, shift=1)
    name = watched(live, options, rows)
    assert answer(live.post("/outcomes", json={"model": name, "rows": rows}))["stored"] == 600
    report = monitored(live, name)
    evaluated = answer(live.post("/evaluate", json={"model": name, "rows": rows}))
    figures = {key: value for key, value in evaluated.items() if isinstance(value, float) and key in report["metrics"]}
    assert len(figures) >= 4
    assert report["status"] == "steady" and {key: report["metrics"][key] for key in figures} == approx(figures)
    answer(live.post("/predict", json={"model": name, "rows": shifted, "record": True, "id_column": "id"}))
    answer(live.post("/outcomes", json={"model": name, "rows": shifted}))
    report = monitored(live, name)
    assert report["status"] == "miscalibrated"
    if "recalibrate" in report["verdict"]:
        repaired = answer(live.post(f"/models/{name}/recalibrate", params={"source": "outcomes"}), 201)
        assert repaired["calibration"]["row_count"] == 1_000


def test_risks_that_were_asked_at_one_horizon_are_measured_at_any_by_kaplan_meier(live):
    rows = patients(800, 1)
    name = watched(live, SURVIVAL, rows, horizon=100)
    assert "id_reused" not in warning_codes(record(live, name, rows))
    days, died = ([row[key] for row in rows] for key in ("days", "died"))
    send(live, name, [row["id"] for row in rows], days, event=died)
    curve = SurvfuncRight(days, died)
    for horizon in (365, 730):
        report = monitored(live, name, horizon=horizon)
        risks = np.array(record(live, name, rows, horizon=horizon)["probabilities"])[:, 1]
        observed = 1 - curve.surv_prob[curve.surv_times <= horizon][-1]
        assert (report["horizon"], report["status"]) == (horizon, "steady")
        assert report["calibration"]["observed_over_expected"] == approx(observed / risks.mean(), rel=0.02)
        assert report["windows"][-1]["metrics"]["concordance"] == approx(report["metrics"]["concordance"])
    assert live.get(f"/models/{name}/monitor", params={"horizon": 1e6}).status_code == 422


def test_a_later_report_carries_a_follow_up_on_and_an_earlier_one_changes_nothing(live):
    name = watched(live, SURVIVAL, patients(2, 1))

    def report(time, event, **options):
        return counts(send(live, name, ["1-0"], [time], event=[event], **options))

    assert [report(0, False), report(100, False), report(200, False), report(200, True)] == [{"stored": 1}] * 4
    assert [report(100, False), report(200, False), report(200, True)] == [{"repeated": 1}] * 3
    assert [report(150, True), report(300, True), report(300, False)] == [{"conflicting": 1}] * 3
    assert report(100, False, overwrite=True) == {"overwritten": 1}
    assert report(90, True) == {"conflicting": 1}
    assert report(50, None) == {"skipped": 1}
    together = send(live, name, ["1-1"] * 3, [10, 30, 20], event=[0, 1, 0])
    assert counts(together) == {"stored": 1, "repeated": 2} and monitored(live, name)["outcome_count"] == 2


def test_a_negative_true_value_of_a_regression_is_not_carried_on(live):
    name = watched(live, {"target": "cost", "family": "linear"}, patients(1, 1))
    assert [counts(send(live, name, ["1-0"], [y])) for y in (-1, -2)] == [{"stored": 1}, {"conflicting": 1}]


def test_where_only_events_are_reported_a_default_stands_for_no_event_by_the_horizon(live):
    rows = patients(1_000, 1)
    name = watched(live, SURVIVAL, rows)
    deaths = np.random.default_rng(1).exponential([1_000 * np.exp(-0.8 * row["a"]) for row in rows])
    lines = [f"{row['id']},{day},yes" for row, day in zip(rows, deaths, strict=True) if day < 500]
    answer(live.post("/outcomes", params={"model": name}, content="\n".join(["key,days,died", *lines])))
    assert monitored(live, name)["status"] == "incomplete_outcomes"
    report = monitored(live, name, default_outcome="false", outcome_days=0)
    assert (report["status"], report["warnings"]) == ("steady", [])
    assert report["metrics"]["by_class"][1]["support"] == approx(np.sum(deaths <= 365))
    refused = live.get(f"/models/{name}/monitor", params={"default_outcome": "true", "outcome_days": 0})
    assert refused.status_code == 422 and "needs its time" in refused.text


def test_an_outcome_of_trials_is_a_case_or_a_group(live):
    name = watched(live, TRIALS, patients(4, 1))
    assert counts(send(live, name, ["1-0"], [True])) == {"stored": 1}
    receipt = send(live, name, ["1-0", "1-1", "1-2", "1-3"], [1, 3, 59_999_999, 0], trials=[1, 10, 60_000_000, 0])
    assert counts(receipt) == {"repeated": 1, "stored": 2, "skipped": 1}
    assert counts(send(live, name, ["1-1"], [6], trials=[20])) == {"conflicting": 1}
    assert [each["support"] for each in monitored(live, name)["metrics"]["by_class"]] == approx(
        [8, 60_000_003], abs=1e-3
    )
    refused = live.get(f"/models/{name}/monitor", params={"default_outcome": "false", "outcome_days": 0})
    assert refused.status_code == 422 and "of groups" in refused.text


@pytest.mark.parametrize(
    ("options", "body", "words"),
    [
        (SURVIVAL, {"y": [5]}, "give event"),
        (SURVIVAL, {"y": [-5], "event": [1]}, "negative"),
        (SURVIVAL, {"y": [5], "event": [2]}, "neither"),
        (SURVIVAL, {"y": [1], "trials": [1]}, "trials for two"),
        (TRIALS, {"y": [1], "event": [1]}, "event is for"),
        (TRIALS, {"y": [3]}, "not one case's outcome"),
        (TRIALS, {"y": [3], "trials": [2]}, "trials"),
        (TRIALS, {"y": [3], "trials": [10**8]}, "fewer than 67,108,864"),
    ],
)
def test_an_outcome_that_cannot_be_read_is_refused(live, options, body, words):
    name = watched(live, options, patients(1, 1))
    refused = live.post("/outcomes", json={"model": name, "ids": ["1-0"]} | body)
    assert refused.status_code == 422 and words in refused.text
