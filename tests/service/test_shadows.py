"""A shadow's records, outcomes and counts, and predictions that are loaded with their dates."""

import threading
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import sqlalchemy as sa

from betahat.errors import ConflictError, StoreError
from betahat.operations import cleanup, recording, scoring, shadow_scoring, shadows, training
from betahat.operations.data import Data
from betahat.operations.monitoring import monitor, paired_histories
from betahat.operations.provenance import Sent
from betahat.operations.service import Service
from betahat.settings import Settings
from betahat.store import shadows as store_shadows
from betahat.store.backup import new_backup, opened_backup, restore_rows
from betahat.store.records import Retention
from betahat.store.tables import pages
from betahat_models import FittedModel
from betahat_models.core.errors import DataError, OptionError
from betahat_models.options import FitOptions, MonitorOptions, OutcomeOptions, PredictOptions, SpanOptions
from betahat_models.tables import Notation, Table
from tests.integration.checks import warning_codes
from tests.releases.record import FOLDER

RNG = np.random.default_rng(0)
ROWS = {"id": np.arange(600), "a": RNG.normal(size=600), "b": RNG.normal(size=600)}
Y = (ROWS["a"] + 2 * ROWS["b"] + RNG.logistic(size=600) > 0).astype(int)
NOW = datetime.now(UTC).replace(microsecond=0)


@pytest.fixture(scope="module")
def opened(new_store, tmp_path_factory):
    service = Service.open(Settings(data_dir=tmp_path_factory.mktemp("shadows"), **new_store()))
    yield service
    service.close()


class Model:
    def __init__(self, service, name):
        self.service, self.name = service, name

    def fit(self, features, y=Y, **options):
        data = Data(Table.of({name: ROWS[name] for name in features}), y)
        training.fit(self.service, self.name, data, FitOptions.of({"penalty": 0, "folds": 2, **options}), Sent())

    def shadowed(self, live="a", shadow="ba", y=Y, **options):
        self.fit(live, y)
        self.service.aliases.set(self.name, "production", 1, None)
        self.fit(shadow, y, **options)
        return shadows.set_shadow(self.service, self.name, 2)

    def predict(self, rows, columns=("id", "a", "b"), version="", times=None, **options):
        table = {name: ROWS[name][rows] for name in columns} | ({} if times is None else {"at": times})
        given = {"record": True, "id_column": "id", "time_column": None if times is None else "at"} | options
        return scoring.predict(
            self.service, self.name + version, Data(Table.of(table)), PredictOptions(**given), False
        )[0]

    def send(self, rows, y=Y, version="", **options):
        given = OutcomeOptions(ids=ROWS["id"][rows].tolist(), **options)
        return recording.add_outcomes(self.service, self.name + version, Data(y=y[rows]), given)

    def counts(self):
        self.service.shadow_scorer.finish()
        found = shadows.get_shadow(self.service, self.name)
        return [found[f"{fate}_count"] for fate in ("recorded", "failed", "dropped", "pending")]

    def monitor(self, version, **options):
        return monitor(self.service, f"{self.name}:{version}", MonitorOptions(**options))

    def paired(self):
        return paired_histories(self.service, [self.service.model(f"{self.name}:{n}") for n in (1, 2)], SpanOptions())


@pytest.fixture
def model(opened, request):
    return Model(opened, request.node.originalname[5:60])


@pytest.fixture
def held(monkeypatch):
    """Keeps the shadow from writing until it is set."""
    proceed, write = threading.Event(), shadow_scoring.add_predictions
    monkeypatch.setattr(shadow_scoring, "add_predictions", lambda *given: proceed.wait(60) and write(*given))
    yield proceed
    proceed.set()


def test_outcomes_judge_both_versions_whether_they_come_before_or_after_the_shadows_record(model, held):
    assert warning_codes(model.shadowed()) == ["shadow_needs_columns"]
    assert model.predict(slice(400))["version"] == 1
    assert model.send(slice(150), weights=[2.0] * 150)["versions"] == [{"version": 1, "matched": 150, "stored": 150}]
    assert shadows.get_shadow(model.service, model.name)["pending_count"] == 400
    held.set()
    assert model.counts() == [400, 0, 0, 0]
    assert model.monitor(2)["outcome_count"] == 150
    receipt = model.send(slice(100, 410), version=":1")
    assert [receipt[name] for name in ("version", "stored", "repeated", "unknown")] == [1, 250, 50, 10]
    assert receipt["versions"] == [{"version": number, "matched": 300, "stored": 250} for number in (1, 2)]
    assert model.send(slice(1), 1 - Y, overwrite=True)["overwritten"] == 1
    live, shadow = model.paired()
    own = model.predict(slice(400), version=":2", record=False, logits=True)["logits"]
    assert shadow.scores[:, 0] == pytest.approx(own[:, 1] - own[:, 0] if own.ndim > 1 else own)
    assert model.monitor(2)["metrics"]["accuracy"] == pytest.approx(
        np.average((shadow.scores[:, 0] > 0) == live.outcomes, weights=[2] * 150 + [1] * 250)
    )


def test_an_outcome_that_the_shadow_cannot_have_is_still_stored_for_the_live_version(model):
    amounts = np.exp(ROWS["a"] + RNG.normal(size=600))
    model.shadowed(y=amounts, family="gamma")
    model.predict(slice(3))
    model.counts()
    assert model.send(slice(3), np.array([2.0, -1.0, 3.0]))["stored"] == 3
    assert [model.monitor(version)["outcome_count"] for version in (1, 2)] == [3, 2]


def test_a_call_that_the_shadow_cannot_score_is_answered_and_counted_and_a_retry_makes_up_for_it(model):
    model.shadowed()
    assert model.predict(slice(5), ("id", "a"))["warnings"] == []
    assert model.counts() == [0, 5, 0, 0]
    table = Table.of([{"id": 900, "a": 0, "b": "private"}])
    scoring.predict(model.service, model.name, Data(table), PredictOptions(record=True, id_column="id"), True)
    for _ in range(2):
        model.predict(slice(5))
        assert model.counts() == [5, 6, 0, 0]
    found = shadows.get_shadow(model.service, model.name)
    assert (found["last_failure"], warning_codes(found)) == ('invalid_value: "b"', ["shadow_failed"])
    assert model.monitor(1)["prediction_count"] == 6


def test_cells_that_the_shadow_cannot_read_fail_only_their_own_rows(model):
    model.shadowed()
    cells = [f"{b:.6f}".replace(".", ",") for b in ROWS["b"][:90]]
    cells[::3] = ["private"] * 28 + ["inf", [1]]
    times = [(NOW - timedelta(hours=row)).isoformat() for row in range(90)]
    table = Table.of({"id": ROWS["id"][:90], "a": ROWS["a"][:90], "b": cells, "at": times}, None, Notation(decimal=","))
    options = PredictOptions(record=True, id_column="id", time_column="at")
    scoring.predict(model.service, model.name, Data(table), options, True)
    assert model.counts() == [60, 30, 0, 0]
    model.send(slice(90))
    kept = np.flatnonzero(np.arange(90) % 3)[::-1]
    risks = FittedModel(model.service.model(f"{model.name}:2").state).predict_proba({n: ROWS[n][kept] for n in "ab"})
    assert model.paired()[1].scores[:, 0] == pytest.approx(np.log(risks[:, 1] / risks[:, 0]), abs=1e-4)


def test_the_rows_of_a_killed_process_turn_from_pending_to_dropped_while_others_come(model, monkeypatch):
    model.shadowed()
    start = store_shadows.milliseconds()
    for minute, (lost, counts) in enumerate([(5, [1, 0, 0, 5]), (2, [2, 0, 0, 7]), (1, [3, 0, 5, 3])]):
        monkeypatch.setattr(store_shadows, "milliseconds", lambda minute=minute: start + 60_000 * minute)
        with monkeypatch.context() as killed:
            killed.setattr(shadow_scoring.ShadowScorer, "offer", lambda *_, **__: None)
            model.predict(slice(10 * minute, 10 * minute + lost))
        model.predict([100 + minute])
        assert model.counts() == counts
    monkeypatch.setattr(store_shadows, "milliseconds", lambda: start + 60_000 * 4)
    assert model.counts() == [3, 0, 8, 0]


def test_rows_with_no_names_mean_to_the_shadow_what_they_mean_to_the_live_version(model):
    model.shadowed("ab", "ba")
    table = Table.of(np.column_stack([ROWS["a"], ROWS["b"]])[:20])
    scoring.predict(model.service, model.name, Data(table), PredictOptions(record=True), True)
    model.counts()
    assert model.monitor(2)["expected"]["log_loss"] == pytest.approx(model.monitor(1)["expected"]["log_loss"])


def test_rows_are_counted_as_dropped_if_the_backlog_is_full_or_the_database_fails(model, held, monkeypatch):
    model.shadowed()
    service = model.service
    small = shadow_scoring.ShadowScorer(service.database, service.registry, service.limits, capacity=1)
    model.service = replace(service, shadow_scorer=small)
    model.predict(slice(10))
    model.predict(slice(10, 13))
    held.set()
    assert model.counts() == [10, 0, 3, 0]

    def fail(*_):
        raise StoreError("store_unavailable", "down")

    monkeypatch.setattr(shadow_scoring, "add_predictions", fail)
    model.predict(slice(20, 24))
    assert model.counts() == [10, 0, 7, 0]
    assert model.monitor(1)["prediction_count"] == 17


def test_what_is_left_when_a_shutdown_runs_out_of_time_is_counted_as_dropped(model):
    model.shadowed()
    service = model.service
    model.service = replace(
        service, shadow_scorer=shadow_scoring.ShadowScorer(service.database, service.registry, service.limits)
    )
    with model.service.shadow_scorer._changed:  # Its thread cannot begin before the time is up.
        model.predict(slice(10))
        model.service.shadow_scorer.finish(seconds=0)
    assert model.counts() == [0, 0, 10, 0]


def test_a_store_from_before_shadows_takes_one_and_its_backup_keeps_it(store, tmp_path):
    with closing(Service.open(Settings(data_dir=tmp_path, **store))) as service:
        with opened_backup(FOLDER / "revision-0006" / "data", tmp_path) as old:
            restore_rows(service.database, old, replace=False)
        model = Model(service, "watched")
        live = service.model("watched")
        before = model.monitor(live.version.version)["outcome_count"]
        other = 3 - live.version.version
        shadows.set_shadow(service, "watched", other)
        rows = Table.of({feature.name: [None] for feature in live.state.inputs})
        made = scoring.predict(service, "watched", Data(rows), PredictOptions(record=True), True)[0]["ids"]
        assert model.counts() == [1, 0, 0, 0]
        with new_backup(service.database, tmp_path / "copy.db", replace=False):
            pass
        shadows.delete_shadow(service, "watched")
        with opened_backup(tmp_path / "copy.db", tmp_path) as copy:
            restore_rows(service.database, copy, replace=True)
        assert model.counts() == [1, 0, 0, 0]
        reference = f"watched:{live.version.version}"
        receipt = recording.add_outcomes(
            service, reference, Data(y=live.state.outcome.classes[:1]), OutcomeOptions(ids=made)
        )
        assert [entry["stored"] for entry in receipt["versions"]] == [1, 1]
        assert model.monitor(live.version.version)["outcome_count"] == before + 1


def test_a_promoted_shadow_records_once_and_takes_the_outcomes_of_a_deleted_version(model):
    model.shadowed()
    model.predict(slice(10))
    model.service.aliases.set(model.name, "production", 2, 1)
    assert model.predict(slice(10, 15))["version"] == 2
    assert model.counts() == [10, 0, 0, 0]
    assert warning_codes(shadows.get_shadow(model.service, model.name)) == ["shadow_is_live"]
    model.service.versions.delete(model.name, 1)
    assert model.send(slice(15))["stored"] == model.monitor(2)["prediction_count"] == 15


def test_a_shadow_must_predict_the_same_and_is_removed_before_it_is_deleted(model):
    model.shadowed()
    model.fit("a", ROWS["b"])
    with pytest.raises(OptionError, match="and the other a number"):
        shadows.set_shadow(model.service, model.name, 3)
    with pytest.raises(ConflictError, match="shadow"):
        model.service.versions.delete(model.name, 2)
    shadows.delete_shadow(model.service, model.name)
    model.predict(slice(5))
    model.service.shadow_scorer.finish()
    assert model.monitor(2)["prediction_count"] == 0
    model.service.versions.delete(model.name, 2)


def test_past_predictions_count_by_their_own_times_in_whatever_order_they_are_loaded(model):
    model.shadowed()
    start = np.datetime64("2025-03-01T00:00:00")
    times = start + RNG.integers(0, 3 * 86_400, 600)
    in_delhi = np.char.add((times + 19_800).astype(str), "+05:30")
    model.predict(slice(590, 600))
    for rows in np.array_split(np.arange(590), 3):
        model.predict(rows, times=in_delhi[rows].tolist())
    model.send(slice(0, 590, 2))
    assert model.counts()[0] == 600
    days = (times[:590] - start).astype(int) // 86_400
    for version in (1, 2):
        windows = model.monitor(version)["windows"]
        assert [window["start"][:10] for window in windows[:3]] == ["2025-03-01", "2025-03-02", "2025-03-03"]
        assert [window["prediction_count"] for window in windows] == [*np.bincount(days), 10]
        assert [window["expected"]["row_count"] for window in windows] == [*np.bincount(days), 10]
        assert [window["calibration"]["row_count"] for window in windows[:3]] == np.bincount(days[::2]).tolist()
    assert model.monitor(1, until="2025-03-02T10:30:00Z")["prediction_count"] == (times[:590] < start + 124_200).sum()
    assert model.monitor(1, default_outcome=0, outcome_days=30)["outcome_count"] == 590
    labelled = model.paired()[0].labelled
    order = np.argsort(times[:590:2], kind="stable")
    assert labelled.times.tolist() == (1000 * times[:590:2][order].astype(int)).tolist()
    assert labelled.outcomes.tolist() == Y[:590:2][order].tolist()
    of_version = sa.select(sa.func.count()).where(pages.c.name == model.name, pages.c.version == 1)
    assert model.service.database.rows(of_version)[0][0] <= 3 * 24 + 1


def test_a_time_that_could_not_be_kept_is_refused_by_its_row(model):
    model.fit("a")
    Retention(model.service.database).set("records", 1000, replace=True)
    wrong = {
        None: "needs the time",
        "soon": "is not a date",
        (NOW + timedelta(hours=1)).isoformat(): "in the future",
        "0001-01-01": "too early",
        (NOW - timedelta(days=1001)).isoformat(): "retention of 1000 days",
    }
    for cell, words in wrong.items():
        with pytest.raises(DataError, match=f"row 1: .*{words}"):
            model.predict(slice(2), times=[NOW.isoformat(), cell])
    with pytest.raises(OptionError, match="record=true"):
        model.predict(slice(1), times=[NOW.isoformat()], record=None)
    assert model.monitor(1)["prediction_count"] == 0
    model.predict(slice(2), times=[NOW.timestamp(), (NOW - timedelta(days=999)).timestamp()])
    Retention(model.service.database).set("records", 998, replace=True)
    cleanup.expire_records(model.service)
    assert [window["start"][:10] for window in model.monitor(1)["windows"]] == [NOW.date().isoformat()]
