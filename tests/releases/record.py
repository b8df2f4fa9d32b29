"""Keeps what the installed release stores, and what it answers: `python -m tests.releases.record NAME`.

Run it once for each release that changes the tables or the artifact. A folder, once written, is never changed.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.integration.checks import ASYNC, LINE, answer, betahat, eventually, job_when, submitted
from tests.server import running_server
from tests.service.kinds import FAMILY_KINDS, KINDS, ROWS, labelled_data

FOLDER = Path(__file__).parent
WAITING = {
    "url": "/fit?model=waiting&target=y",
    "content": "x,y\n1,2\n2,4\n3,6\n",
    "headers": ASYNC | {"idempotency-key": "waiting"},
}
"""A job that one release accepts, and a later one runs."""
_KINDS = ("least_squares", "splines", "firth", "isotonic", "softmax", "network", "calibrator")
_KINDS += ("negative_binomial", "tweedie", "trials", "ordinal", "survival")
_TERMS = {
    "steps": {"binned": ["a"], "increasing": ["a"], "min_level_count": 30},
    "logged": {"target": "a", "features": ["amount", "b"], "logged": ["amount"]},
    "words": {"features": ["a", "note"], "free_text": ["note"]},
    "found": {"target": "product", "interactions": "auto"},
}
_NOTED = [
    row | {"note": f"a {row['tier']} customer from {row['city']}", "product": row["a"] * (row["city"] == "Oslo")}
    for row in ROWS
]
_ROWS = ROWS[:5]
_WRITTEN = "Sales\nday;price;y\n" + "".join(
    f"{day:02}/01/2024;{day * day % 7},5;{day % 5 * day}\n\n" for day in range(1, 31)
)


def _fill(client):
    """Stores models, and gives the calls that show them."""
    calls = []
    for kind in _KINDS:
        path, body = (KINDS | FAMILY_KINDS)[kind]
        report = answer(client.post(path, json=body | {"model": kind}), 201)
        data = {"probabilities": [0.1, 0.5, 0.8]} if kind == "calibrator" else {"rows": _ROWS, "explain": True}
        route = "/predict_proba" if report["classes"] else "/predict"
        calls += [("GET", f"/models/{kind}", None), ("POST", route, {"model": kind, "coverage": 0.8, **data})]
    for name, options in _TERMS.items():
        answer(client.post("/fit", json=KINDS["ridge"][1] | {"model": name, "rows": _NOTED} | options), 201)
        calls.append(("POST", "/predict", {"model": name, "rows": _NOTED[:5], "explain": True}))
    calls.append(("POST", "/predict_proba", {"model": "survival", "rows": _ROWS, "horizon": 30}))
    calls.append(("POST", "/predict_proba", {"model": "negative_binomial", "rows": _ROWS, "above": 2}))
    answer(client.post("/models/firth/recalibrate", json=labelled_data("firth") | {"calibrate": "platt"}), 201)
    answer(client.post("/fit", json=KINDS["firth"][1] | {"model": "firth"}), 201)
    assert client.delete("/models/firth:3").status_code == 204
    return [
        *calls,
        ("POST", "/predict_proba", {"model": "firth:1", "rows": _ROWS}),
        ("GET", "/calibration?model=softmax", None),
        ("GET", "/models/firth/versions", None),
        ("GET", "/models?limit=3", None),
        *_release_and_record(client),
        *_store_rows(client),
        *_import_and_shadow(client),
    ]


def _release_and_record(client):
    jobs = [submitted(client, "watched", KINDS["logistic"][1], **{"idempotency-key": str(key)}) for key in (1, 2)]
    for job in jobs:
        answer(
            client.put(
                "/models/watched/aliases/production",
                json={"version": job_when(client, job, "succeeded")["result"]["version"]},
            )
        )
    answer(client.post("/models/watched/aliases/production/rollback"))
    jobs.append(job_when(client, submitted(client, "failed", LINE | {"y": [1]}), "failed")["id"])
    rows = [row | {"id": place} for place, row in enumerate(ROWS)]
    answer(client.post("/predict", json={"model": "watched", "rows": rows, "record": True, "id_column": "id"}))
    outcomes = {"model": "watched", "ids": list(range(60)), "y": [row["bought"] for row in ROWS[:60]]}
    answer(client.post("/outcomes", json=outcomes))
    return [
        *(("GET", f"/jobs/{job}", None) for job in jobs),
        ("GET", "/models/watched", None),
        ("GET", "/models/watched/aliases/production", None),
        ("GET", "/models/watched/monitor?windows=0", None),
        ("POST", "/outcomes", outcomes),
    ]


def _import_and_shadow(client):
    equation = {"family": "logistic", "classes": [0, 1], "coefficients": {"(intercept)": -0.5, "a": 0.8}}
    answer(client.post("/models/stated/equation", json=equation), 201)
    rows = [{"id": place, "a": row["a"] or 0.0, "y": place % 3 % 2} for place, row in enumerate(ROWS)]
    answer(client.post("/models/stated/recalibrate", json={"rows": rows, "target": "y", "calibrate": "none"}), 201)
    answer(client.put("/models/stated/aliases/production", json={"version": 2}))
    answer(client.put("/models/stated/shadow", json={"version": 1}))
    answer(client.post("/predict", json={"model": "stated", "rows": rows, "record": True, "id_column": "id"}))
    eventually(lambda: not answer(client.get("/models/stated/shadow"))["pending_count"])
    prices = [{"price": f"{place * 150:,} EUR", "y": place * place % 11} for place in range(1, 30)]
    answer(client.post("/fit", json={"model": "priced", "rows": prices, "target": "y", "family": "linear"}), 201)
    return [
        *(("GET", f"/models/stated{path}", None) for path in (":1", ":2", "/shadow", ":1/monitor?windows=0")),
        ("POST", "/predict_proba", {"model": "stated:1", "rows": rows[:5]}),
        ("POST", "/predict", {"model": "priced", "rows": [{"price": "2,500 EUR"}]}),
    ]


def _store_rows(client):
    dataset = answer(client.post("/datasets", json={"name": "customers", "rows": ROWS[:60]}), 201)["id"]
    answer(client.post(f"/datasets/{dataset}/parts", json={"rows": ROWS[60:]}))
    written = answer(client.post("/datasets", content=_WRITTEN), 201)["id"]
    job = answer(client.post("/predict_proba", json={"model": "watched", "dataset": dataset}), 202)["id"]
    answer(client.post("/fit", json={"model": "written", "dataset": written, "target": "y", "folds": 0}), 201)
    return [
        ("GET", job_when(client, job, "succeeded")["location"], None),
        ("GET", "/datasets", None),
        ("GET", f"/datasets/{written}", None),
        ("POST", "/evaluate", {"model": "watched", "dataset": dataset}),
        ("POST", "/evaluate", {"model": "written", "dataset": written}),
    ]


def _answer(client, method, url, body):
    """Of the monitor, what follows from the records alone. Its rules for warning may change."""
    given = answer(client.request(method, url, json=body))
    return (
        {name: given[name] for name in ("prediction_count", "outcome_count", "metrics")} if "/monitor" in url else given
    )


def record(folder):
    with tempfile.TemporaryDirectory() as data:
        key, revoked = (
            betahat("keys", "create", name, "--scope", "admin", "--data-dir", data, check=True).stdout.strip()
            for name in ("fixture", "revoked")
        )
        betahat("keys", "revoke", "revoked", "--data-dir", data, check=True)
        with running_server(data) as server:
            client = server.client
            client.headers["authorization"] = f"Bearer {key}"
            calls = [
                {"method": method, "url": url, "body": body, "answer": _answer(client, method, url, body)}
                for method, url, body in _fill(client)
            ]
            artifact = client.get("/models/isotonic/artifact").content
        with running_server(data, "--no-run-jobs") as server:
            server.client.headers["authorization"] = f"Bearer {key}"
            answer(server.client.post(**WAITING), 202)
        (folder / "data").mkdir(parents=True)
        shutil.copy(Path(data) / "betahat.db", folder / "data")
        shutil.copytree(Path(data) / "datasets", folder / "data" / "datasets")
    (folder / "isotonic.betahat.zip").write_bytes(artifact)
    (folder / "keys.json").write_text(json.dumps({"in_force": key, "revoked": revoked}) + "\n")
    (folder / "calls.jsonl").write_text("".join(json.dumps(call) + "\n" for call in calls))


if __name__ == "__main__":
    record(FOLDER / sys.argv[1])
