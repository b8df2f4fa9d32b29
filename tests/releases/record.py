"""Keeps what the installed release stores, and what it answers: `python -m tests.releases.record NAME`.

Run it once for each release that changes the tables or the artifact. A folder, once written, is never changed.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.integration.checks import answer, betahat
from tests.server import running_server
from tests.service.kinds import KINDS, ROWS, labelled_data

FOLDER = Path(__file__).parent
_KINDS = ("least_squares", "splines", "firth", "isotonic", "softmax", "network", "calibrator")
_ROWS = ROWS[:5]


def _fill(client):
    """Stores models, and gives the calls that show them."""
    calls = []
    for kind in _KINDS:
        path, body = KINDS[kind]
        report = answer(client.post(path, json=body | {"model": kind}), 201)
        data = {"probabilities": [0.1, 0.5, 0.8]} if kind == "calibrator" else {"rows": _ROWS, "explain": True}
        route = "/predict_proba" if report["classes"] else "/predict"
        calls += [("GET", f"/models/{kind}", None), ("POST", route, {"model": kind, "coverage": 0.8, **data})]
    answer(client.post("/models/firth/recalibrate", json=labelled_data("firth") | {"calibrate": "platt"}), 201)
    answer(client.post("/fit", json=KINDS["firth"][1] | {"model": "firth"}), 201)
    assert client.delete("/models/firth:3").status_code == 204
    return [
        *calls,
        ("POST", "/predict_proba", {"model": "firth:1", "rows": _ROWS}),
        ("GET", "/calibration?model=softmax", None),
        ("GET", "/models/firth/versions", None),
        ("GET", "/models", None),
    ]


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
                {"method": method, "url": url, "body": body, "answer": answer(client.request(method, url, json=body))}
                for method, url, body in _fill(client)
            ]
            artifact = client.get("/models/isotonic/artifact").content
        (folder / "data").mkdir(parents=True)
        shutil.copy(Path(data) / "betahat.db", folder / "data")
    (folder / "isotonic.betahat.zip").write_bytes(artifact)
    (folder / "keys.json").write_text(json.dumps({"in_force": key, "revoked": revoked}) + "\n")
    (folder / "calls.jsonl").write_text("".join(json.dumps(call) + "\n" for call in calls))


if __name__ == "__main__":
    record(FOLDER / sys.argv[1])
