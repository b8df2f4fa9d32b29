"""Shadows, dated predictions and expected metrics, through a live server."""

import numpy as np

from betahat import Client
from tests.integration.checks import answer, betahat, eventually, job_when, refusal, warning_codes
from tests.server import running_server

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 200)).round(3)
Y = (A + B + RNG.logistic(size=200) > 0).astype(int)


def csv_of(first, count=200):
    lines = [f"{first + row},2025-0{1 + row % 3}-15,{A[row]},{B[row]},{Y[row]}" for row in range(count)]
    return "\n".join(["id,seen,a,b,y", *lines]).encode()


def shadowed(client, name):
    for features in ("a", "a,b"):
        answer(client.post(f"/fit?model={name}&target=y&penalty=0&features={features}", content=csv_of(0)), 201)
    assert warning_codes(answer(client.put(f"/models/{name}/shadow", json={"version": 2}))) == ["shadow_is_live"]
    answer(client.put(f"/models/{name}/aliases/production", json={"version": 1}))


def test_every_route_that_records_is_shadowed_and_the_shadow_is_shown_with_the_aliases(client):
    shadowed(client, "shaded")
    url = str(client.base_url)
    api = Client(url)
    recorded = {"model": "shaded", "record": True, "id_column": "id", "time_column": "seen"}
    answer(client.post("/predict", json=recorded | {"rows": [{"id": "x", "seen": "2025-01-02", "a": 1, "b": 2}]}))
    answer(client.post("/predict_proba", params=recorded, content=csv_of(0)))
    tensors = [{"name": name, "datatype": "FP64", "shape": [1], "data": [0.5]} for name in "ab"]
    answer(client.post("/v2/models/shaded/infer", json={"inputs": tensors, "parameters": {"record": True}}))
    late = api.create_dataset(csv_of(2000).replace(b"2199,2025", b"2199,2999"))["id"]
    job = job_when(client, answer(client.post("/predict", json=recorded | {"dataset": late}), 202)["id"], "failed")
    assert "line 201" in str(job)
    api.predict(dataset=api.create_dataset(csv_of(1000))["id"], **recorded)
    eventually(lambda: api.shadow("shaded")["recorded_count"] == 402)
    assert api.outcomes(csv_of(1000), model="shaded")["stored"] == 200
    for version in (1, 2):
        windows = api.monitor(f"shaded:{version}", window="month")["windows"]
        assert [window["prediction_count"] for window in windows] == [135, 134, 132, 1]
        assert [window["outcome_count"] for window in windows] == [67, 67, 66, 0]

    assert api.aliases("shaded")["shadow"] == api.set_shadow("shaded", 2) | {"warnings": []}
    assert "402 rows recorded" in client.get("/console/models/shaded/versions").text
    assert "Expected AUC" in client.get("/console/models/shaded/monitor").text
    assert "402 recorded" in betahat("shadow", "shaded", "--url", url).stdout
    assert "These assume" in betahat("monitor", "shaded", "--url", url).stdout
    api.delete_shadow("shaded")
    assert "no shadow" in refusal(client.get("/models/shaded/shadow"), 404, "model_not_found")


def test_the_live_plot_of_an_imported_regression_claims_no_intervals(client):
    equation = {"family": "linear", "coefficients": {"(intercept)": 0.5, "a": 0.2}}
    answer(client.post("/models/stated-line/equation", json=equation), 201)
    answer(client.post("/predict?model=stated-line&record=true&id_column=id&time_column=seen", content=csv_of(0)))
    answer(client.post("/outcomes?model=stated-line&target=y", content=csv_of(0)))
    plot = client.get("/models/stated-line/plots/live_calibration.svg")
    assert "mean absolute error" in plot.text and "Inside the interval" not in plot.text


def test_a_server_that_is_stopped_finishes_its_backlog_and_that_of_its_children(tmp_path):
    with running_server(tmp_path) as server:
        client = server.client
        shadowed(client, "m")
        answer(client.post("/predict?model=m&record=true", content=csv_of(0)))
        answer(client.post("/predict", json={"model": "m", "record": True, "rows": [{"a": 1, "b": 2}]}))
    assert "201 recorded, 0 pending" in betahat("shadow", "m", "--data-dir", tmp_path).stdout
