"""A server that records by default: opting out, restarts, outages and retention."""

import sqlite3
from contextlib import closing

from tests.integration.checks import answer, eventually, fitted, refusal, warning_codes
from tests.postgresql import running_postgresql
from tests.server import running_server


def predict(client, **options):
    return client.post("/predict", json={"model": "line", "X": [[4], [5]]} | options)


def counts(client):
    report = answer(client.get("/models/line/monitor"))
    return report["prediction_count"], report["outcome_count"]


def test_what_was_answered_outlives_a_kill(store, tmp_path):
    with running_server(tmp_path, record=True, **store) as server:
        fitted(server.client, "line")
        assert "ids" not in answer(predict(server.client, record=False))
        rows = [{"x0": 1, "id": None}, {"x0": 1, "id": 7}]
        (warning,) = answer(predict(server.client, X=None, rows=rows, id_column="id"))["warnings"]
        assert (warning["code"], warning["rows"]) == ("not_recorded", [0])
        answer(server.client.post("/outcomes", json={"model": "line", "ids": [7], "y": [2]}))
        made = answer(predict(server.client))["ids"]
        server.process.kill()
    with running_server(tmp_path, **store) as server:
        assert answer(server.client.post("/outcomes", json={"model": "line", "ids": made, "y": [8, 10]}))["stored"] == 2
        assert counts(server.client) == (3, 3)


def test_while_the_database_is_down_only_a_call_that_asked_for_recording_fails(postgresql, tmp_path):
    with (
        running_postgresql() as cluster,
        running_server(tmp_path, record=True, database_url=cluster.new_database()) as server,
    ):
        client = server.client
        fitted(client, "line")
        made = answer(predict(client))["ids"]
        cluster.stop()
        unrecorded = answer(predict(client))
        assert (warning_codes(unrecorded), "ids" in unrecorded) == (["not_recorded"], False)
        refusal(predict(client, record=True), 503, "store_unavailable")
        refusal(client.post("/outcomes", json={"model": "line", "ids": made, "y": [8, 10]}), 503, "store_unavailable")
        cluster.start()
        eventually(lambda: "ids" in answer(predict(client)))
        assert counts(client) == (4, 0)


def test_a_database_that_does_not_answer_holds_up_no_prediction_that_did_not_ask_for_recording(tmp_path):
    with running_server(tmp_path, record=True) as server:
        fitted(server.client, "line")
        answer(predict(server.client))
        with closing(sqlite3.connect(tmp_path / "betahat.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert [warning_codes(answer(predict(server.client))) for _ in range(5)] == [["not_recorded"]] * 5
        eventually(lambda: "ids" in answer(predict(server.client)))


def test_the_server_deletes_records_when_their_time_is_up(store, tmp_path):
    with running_server(tmp_path, record=True, retention_days=2 / 86_400, **store) as server:
        fitted(server.client, "line")
        made = answer(predict(server.client))["ids"]
        eventually(lambda: counts(server.client) == (0, 0))
        receipt = answer(server.client.post("/outcomes", json={"model": "line", "ids": made, "y": [8, 10]}))
        assert receipt["unknown_ids"] == made
