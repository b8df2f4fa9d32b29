"""The store of recorded predictions: shared commits, expiry, deletion, and what it keeps."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa

from betahat.errors import StoreError
from betahat.operations import cleanup, recording, scoring, training
from betahat.operations.data import Data
from betahat.operations.gauges import Gauges
from betahat.operations.monitoring import monitor
from betahat.operations.provenance import Sent
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store import predictions, records
from betahat.store.tables import ids, pages
from betahat_models.options import FitOptions, MonitorOptions, OutcomeOptions, PredictOptions
from betahat_models.tables import Table
from tests.integration.checks import eventually, warning_codes
from tests.models.monitoring.simulation import Population

DAY = 86_400_000
USUAL = Population(features=2)


@pytest.fixture
def service(store, tmp_path):
    opened = Service.open(Settings(data_dir=tmp_path, retention_days=10, **store))
    X, y = USUAL.draw(1_000, np.random.default_rng(0))
    training.fit(opened, "m", Data(Table.of(X), y), FitOptions.of({"penalty": 0}), Sent())
    yield opened
    opened.database.close()


def record(service, count, population=USUAL):
    """The ids, and the outcomes that they will have."""
    X, y = population.draw(count, np.random.default_rng(count))
    return scoring.predict(service, "m", Data(Table.of(X)), PredictOptions(record=True), True)[0]["ids"], y


def send(service, made, y):
    return recording.add_outcomes(service, "m", Data(y=y), OutcomeOptions(ids=made))


def sizes(service):
    with service.database.reading() as connection:
        return [connection.scalar(sa.select(sa.func.count()).select_from(table)) for table in (pages, ids)]


def test_predictions_that_arrive_during_a_commit_share_the_next(service):
    commits, proceed, recorder = [], threading.Event(), service.recorder

    def commit(_connection):
        if threading.current_thread().name == "recorder":
            commits.append(None)
            proceed.wait(20)

    sa.event.listen(service.database.engine.pool, "commit", commit)
    with ThreadPoolExecutor(9) as pool:
        calls = [pool.submit(record, service, 1)]
        eventually(lambda: commits)
        calls += [pool.submit(record, service, 1) for _ in range(8)]
        eventually(lambda: len(recorder._waiting) == 8)
        assert not any(call.done() for call in calls)
        proceed.set()
    assert (len(commits), sizes(service)[1]) == (2, 9)


def test_a_retry_under_one_key_gets_the_same_ids_and_other_rows_do_not(service):
    first, retry, other_rows, other_key = (
        scoring.predict(service, "m", Data(Table.of([[x, 0]])), PredictOptions(record=True), True, key)[0]["ids"]
        for x, key in ((1, "a"), (1, "a"), (2, "a"), (1, "b"))
    )
    assert first == retry and len({*first, *other_rows, *other_key}) == sizes(service)[1] == 3


def test_recording_leaves_loaded_models_alone(service):
    epoch = service.database.epoch()
    send(service, *record(service, 3))
    assert service.database.epoch() == epoch


def test_records_past_the_retention_are_deleted_with_their_ids_and_outcomes(service, monkeypatch):
    made = {}
    for days, count in ((10.1, 5_600), (9.9, 40), (0, 3)):
        monkeypatch.setattr(recording, "milliseconds", lambda days=days: predictions.milliseconds() - int(days * DAY))
        made[days] = record(service, count)
        assert send(service, *made[days])["stored"] == count
    cleanup.store_retention(service, is_server=True)
    cleanup.expire_records(service)
    assert sizes(service) == [2, 43]
    assert send(service, *made[10.1])["unknown"] == 5_600
    assert [window["outcome_count"] for window in monitor(service, "m", MonitorOptions())["windows"]] == [40, 3]


def test_a_span_that_cuts_a_page_counts_just_its_own_rows(service, monkeypatch):
    start = predictions.milliseconds() // DAY * DAY
    for second, count in ((1, 30), (2, 20), (3, 10)):
        monkeypatch.setattr(recording, "milliseconds", lambda second=second: start + 1000 * second)
        made, y = record(service, count)
        send(service, made[5:], y[5:])
    second = [str(np.datetime64(start + 1000 * at, "ms")) for at in range(4)]
    report = monitor(service, "m", MonitorOptions(since=second[2], until=second[3]))
    assert sizes(service)[0] == 1
    assert (report["prediction_count"], report["outcome_count"], report["metrics"]["row_count"]) == (20, 15, 15)


def test_of_more_outcomes_than_are_read_the_newest_are_measured_and_that_is_said(service, monkeypatch):
    monkeypatch.setattr(records, "_MOST_ROWS", 600)
    send(service, *record(service, 1_000))
    send(service, *record(service, 500, replace(USUAL, shift=2)))
    report = monitor(service, "m", MonitorOptions())
    assert (report["outcome_count"], report["calibration"]["row_count"]) == (1_500, 500)
    assert warning_codes(report) == ["miscalibrated", "sampled"]


def test_outcomes_are_stored_wholly_or_not_at_all(service):
    many, y = record(service, 126_000)
    X, labels = USUAL.draw(200, np.random.default_rng(0))
    training.fit(service, "m", Data(Table.of(X), labels), FitOptions.of({"penalty": 0}), Sent())
    made, y = many[::100] + record(service, 1)[0], np.append(y[::100], 1.0)
    allowed = []

    def fail(_connection, _cursor, statement, *_):
        if statement.startswith("UPDATE recorded_pages") and not allowed.pop():
            raise sa.exc.OperationalError(statement, None, OSError("cut off"))

    def stored():
        with service.database.reading() as connection:
            return connection.scalar(sa.select(sa.func.sum(pages.c.outcome_count)))

    sa.event.listen(service.database.engine.pool, "before_cursor_execute", fail)
    for writes in (1, 2):  # Within the first version's pages, and then between the versions.
        allowed[:] = [False] + [True] * writes
        with pytest.raises(StoreError, match="cut off"):
            send(service, made, y)
        assert stored() == 0
    allowed[:] = [True] * 3
    assert send(service, made, y)["stored"] == stored() == 1_261


def test_a_default_outcome_fills_the_old_predictions_and_leaves_out_the_young(service, monkeypatch):
    rates = []
    for days, count in ((9, 700), (6, 800), (2, 300)):
        monkeypatch.setattr(recording, "milliseconds", lambda days=days: predictions.milliseconds() - days * DAY)
        made, y = record(service, count)
        if days != 9:  # Those pages have no outcome at all.
            send(service, [each for each, positive in zip(made, y, strict=True) if positive], y[y == 1])
        rates.append(y.sum())
    report = monitor(service, "m", MonitorOptions(default_outcome=0, outcome_days=5))
    assert (report["prediction_count"], report["outcome_count"]) == (1_800, 1_500)
    assert [entry["support"] for entry in report["metrics"]["by_class"]] == [1_500 - rates[1], rates[1]]
    assert [window["outcome_count"] for window in report["windows"]] == [700, 800, 0]
    assert monitor(service, "m", MonitorOptions(default_outcome=0, outcome_days=9.5))["outcome_count"] == 0


def test_pages_with_no_outcome_count_as_rows_whose_outcomes_are_missing(service, monkeypatch):
    X, y = USUAL.draw(150, np.random.default_rng(1))
    start, made = predictions.milliseconds() - 7 * DAY, []
    for row in range(150):
        monkeypatch.setattr(recording, "milliseconds", lambda row=row: start + row * DAY // 24)
        made += scoring.predict(service, "m", Data(Table.of(X[[row]])), PredictOptions(record=True), True)[0]["ids"]
    send(service, [each for each, positive in zip(made, y, strict=True) if positive], y[y == 1])
    (reading,) = Gauges(service).read()
    assert (reading.miscalibrated, reading.incomplete_outcomes, reading.ece) == (False, True, None)


def test_deleting_a_model_deletes_its_records(service):
    send(service, *record(service, 300))
    service.versions.delete("m", None)
    assert sizes(service) == [0, 0]


def test_no_feature_value_is_stored(service):
    scoring.predict(service, "m", Data(Table.of([[0.123456789, 987.654321]])), PredictOptions(record=True), True)
    with service.database.reading() as connection:
        page = connection.execute(sa.select(pages)).one()
    stored = b"".join(value for value in page if isinstance(value, bytes))
    assert len(page.scores) == 8 and np.float64(0.123456789).tobytes() not in stored


def test_gauges_follow_the_records_and_cost_one_query_while_those_stay_the_same(service, monkeypatch):
    monkeypatch.setattr("betahat.operations.gauges._REST", 0)
    gauges, queries = Gauges(service), []
    assert gauges.read() == []
    made, y = record(service, 500, replace(USUAL, shift=1.5, moved=1))
    assert [(each.ece, each.drift, each.miscalibrated) for each in gauges.read()] == [(None, True, False)]
    send(service, made, y)
    (reading,) = gauges.read()
    assert reading.miscalibrated and reading.ece == monitor(service, "m", MonitorOptions())["calibration"]["ece"]
    assert list(reading.feature_psi) == ["x0", "x1"]
    sa.event.listen(service.database.engine.pool, "before_cursor_execute", lambda *call: queries.append(call[2]))
    assert gauges.read() == [reading] and sum("recorded_pages" in query for query in queries) == 1
