"""Metrics, request ids and the JSON log."""

import json
import logging
import re
from contextlib import ExitStack

import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from betahat.api.metrics import MOST_MODELS, RequestMetrics
from betahat.logs import JsonFormatter
from tests.integration.checks import LINE, answer, eventually, fitted
from tests.processes import NEW_INTERPRETER
from tests.server import ROOT, client_of, running_server

ODD_NAME = 'a "b"\\\n} 1'
KEY = "bh_0123abcd_" + "f" * 64


def scrape(client):
    response = client.get("/metrics")
    assert response.headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"
    samples = [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]
    return {(sample.name, *(label for _, label in sorted(sample.labels.items()))): sample.value for sample in samples}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_server(
        tmp_path_factory.mktemp("seen"), "--workers", "2", command=NEW_INTERPRETER, access_log=True, log_format="json"
    ) as server:
        eventually(lambda: server.log.count("Application startup complete") == 2)
        fitted(server.client, "line")
        yield server


def test_every_worker_reports_the_counts_of_all(server):
    with ExitStack() as stack:
        clients = [stack.enter_context(client_of(server.port)) for _ in range(12)]

        def workers_used():
            for each in clients:
                answer(each.post("/evaluate?model=line", json=LINE))
                each.get("/healthz", headers={"connection": "close"})
            return len({entry["pid"] for entry in map(json.loads, server.log.splitlines()) if "path" in entry})

        eventually(lambda: workers_used() == 2)
        for each in clients:
            answer(each.post("/predict?model=line:1", json={"X": [[1], [2]]}))
            answer(each.post("/predict?model=line", content="x0\n1\n2\n3\n"))
            answer(each.post("/predict?model=absent", json={"X": [[1]]}), 404)
        expected = {
            ("betahat_requests_total", "POST", "/predict", "200"): 24,
            ("betahat_requests_total", "POST", "/predict", "404"): 12,
            ("betahat_request_duration_seconds_count", "POST", "/predict"): 36,
            ("betahat_predicted_rows_total", "line"): 60,
            ("betahat_database_up",): 1,
        }
        eventually(lambda: all(scrape(each).items() >= expected.items() for each in clients))


def test_what_callers_write_makes_no_label(client):
    for number in range(3):
        client.get(f"/nowhere-{number}"), client.get(f"/models/nowhere-{number}"), client.request("PURGE", "/fit")
    labels = {label for key in scrape(client) for label in key}
    assert {"/models/{ref}", "(other)"} < labels and not any("nowhere" in label or label == "PURGE" for label in labels)


def test_models_past_the_limit_share_a_label():
    metrics = RequestMetrics()
    for number in [*range(MOST_MODELS + 5), 0]:
        metrics.count_rows(f"m{number}", 2)
    rows = metrics.registry.get_sample_value
    assert [rows("betahat_predicted_rows_total", {"model": name}) for name in ("m0", "(other)")] == [4, 10]


def test_jobs_and_the_monitor_are_shown_and_the_alerts_use_only_what_is(server):
    client, rng = server.client, np.random.default_rng(0)
    x = rng.standard_normal(2000)
    request = {"model": "risk", "X": x[:, None].tolist(), "feature_names": [ODD_NAME]}
    labels = (rng.random(2000) < 1 / (1 + np.exp(-2 * x))).tolist()
    answer(client.post("/fit", json=request | {"y": labels}, headers={"prefer": "respond-async"}), 202)
    eventually(lambda: scrape(client)["betahat_jobs", "succeeded"] == 1)
    ids = answer(client.post("/predict_proba", json=request | {"X": (x[:, None] + 2).tolist(), "record": True}))["ids"]
    answer(client.post("/outcomes", json={"model": "risk", "ids": ids, "y": labels}))
    monitor = answer(client.get("/models/risk/monitor"))
    found = eventually(lambda: ("betahat_live_ece", "risk", "1") in (found := scrape(client)) and found)
    names = ("recorded_outcomes", "live_ece", "score_psi", "miscalibrated", "drift")
    expected = [2000, monitor["calibration"]["ece"], monitor["drift"]["score"]["psi"], 1, 1]
    assert [found[f"betahat_{name}", "risk", "1"] for name in names] == expected
    assert found["betahat_feature_psi", ODD_NAME, "risk", "1"] == monitor["drift"]["features"][0]["psi"]

    shown = {name for name, *_ in found}
    [group] = yaml.safe_load((ROOT / "examples" / "alerts.yml").read_bytes())["groups"]
    used = {name for rule in group["rules"] for name in re.findall(r"betahat_\w+", rule["expr"])}
    assert len(used) > 4 and used <= shown
    page = (ROOT / "docs" / "observability.md").read_text()
    assert {name for name in shown if f"`{re.sub('_(bucket|count|sum)$', '', name)}`" not in page} == set()


def test_a_request_keeps_a_usable_id_and_is_otherwise_given_one(client):
    def id_for(path, sent=None):
        return client.get(path, headers={} if sent is None else {"x-request-id": sent}).headers["x-request-id"]

    assert [id_for(path, "trace-7") for path in ("/healthz", "/nowhere", "/docs", "/v2")] == ["trace-7"] * 4
    made = [id_for("/healthz", sent) for sent in (None, None, "two words", "x" * 129)]
    assert len(set(made)) == 4 and all(re.fullmatch("[0-9a-f]{32}", each) for each in made)


def test_each_line_of_the_log_is_json_with_its_request_and_no_value_or_key(server):
    path = f"/predict?model=line&salary=987654&ids=c1&987655&key={KEY}"
    server.client.post(path, json={"X": [["secret"]]}, headers={"x-request-id": "mine"})
    server.client.post("/predict?model=line", json={"X": [["secret"]]}, headers={"x-request-id": KEY})
    [entry] = [entry for entry in map(json.loads, server.log.splitlines()) if entry.get("request_id") == "mine"]
    assert entry["path"] == "/predict?model=line&salary=...&ids=...&...&key=bh_0123abcd_..."
    assert (entry["method"], entry["status"], entry["level"]) == ("POST", 422, "info") and entry["seconds"] > 0
    assert "secret" not in server.log and KEY not in server.log


def test_a_logged_failure_has_its_place_but_not_the_value_that_caused_it(caplog):
    try:
        float("sec" + "ret")
    except ValueError as error:
        logging.getLogger("test").error("It failed", exc_info=error)
    line = JsonFormatter().format(caplog.records[-1])
    [cause] = json.loads(line)["exceptions"]
    assert cause["type"] == "ValueError" and __file__ in cause["frames"][0] and "secret" not in line
