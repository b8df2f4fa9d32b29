"""Exports from a live server, against its own answers."""

import io
import json
import pickletools
import sqlite3
import subprocess
import sys

import joblib
import numpy as np
import pytest

from betahat.exports.sql_dialects import DIALECTS
from tests.databases import Database
from tests.integration.checks import answer, fitted, refusal
from tests.server import ROOT
from tests.service.kinds import FEATURES, KINDS, ROWS
from tests.service.test_onnx import STRANGERS, Exported


@pytest.fixture(scope="module")
def expected(client):
    fitted(client, "exported", KINDS["isotonic"][1])
    return answer(client.post("/predict_proba", json={"model": "exported", "rows": ROWS + STRANGERS}))


def test_onnx_answers_as_the_service_does_and_says_where_it_would_not(client, expected):
    response = client.get("/models/exported/export?format=onnx")
    assert response.headers["content-disposition"] == 'attachment; filename="exported-1.onnx"'
    assert response.headers["betahat-warnings"] == "export_differs"
    exported = Exported(response.content)
    np.testing.assert_allclose(exported.run(ROWS + STRANGERS), expected["probabilities"], atol=1e-9)
    assert json.loads(exported.metadata["calibration"]) == expected["calibration"]


def test_sql_answers_as_the_service_does_and_says_where_it_would_not(client, expected):
    table = "new rows, 'all'"
    response = client.get("/models/exported/export", params={"format": "sql", "dialect": "sqlite", "table": table})
    assert response.headers["content-disposition"] == 'attachment; filename="exported-1.sql"'
    assert response.headers["betahat-warnings"] == "export_differs" and "-- export_differs: in " in response.text
    database = Database("sqlite", sqlite3.connect(":memory:"))
    names, rows = database.run(f"SELECT * FROM ({response.text})", dict.fromkeys(FEATURES, ""), ROWS + STRANGERS, table)
    assert names == ["place", *FEATURES, "probability_no", "probability_yes"]
    np.testing.assert_allclose([row[-2:] for row in rows], expected["probabilities"], atol=1e-9)
    assert 'FROM "rows" AS' in client.get("/models/exported/export?format=sql").text


@pytest.mark.parametrize("table", ["2024", "null", "true", "[a]", "a,b"])
def test_a_tables_name_is_never_read_as_anything_but_text(client, table):
    assert f'FROM "{table}" AS' in client.get("/models/iris/export", params={"format": "sql", "table": table}).text


def test_joblib_loads_where_the_service_cannot_be_imported(client, expected, tmp_path):
    (tmp_path / "model.joblib").write_bytes(client.get("/models/exported/export?format=joblib").content)
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['betahat', 'pydantic', 'pyarrow', 'orjson', 'pandas']));"
        "import joblib, json; print(joblib.load('model.joblib').predict_proba(json.load(sys.stdin)).tolist())"
    )
    rows = json.dumps(ROWS + STRANGERS)
    run = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, input=rows, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    np.testing.assert_allclose(json.loads(run.stdout), expected["probabilities"], atol=1e-12)


def test_joblib_holds_only_the_public_loader_and_the_artifact(client):
    content, artifact = (client.get(f"/models/iris/{end}").content for end in ("export?format=joblib", "artifact"))
    held = [value for _, value, _ in pickletools.genops(content) if isinstance(value, str | bytes)]
    assert held == ["betahat_models", "load", artifact]


def test_a_joblib_file_of_the_first_release_that_wrote_them_still_loads():
    artifact = (ROOT / "tests/releases/revision-0001/isotonic.betahat.zip").read_bytes()
    content = b"\x80\x04cbetahat_models\nload\nB" + len(artifact).to_bytes(4, "little") + artifact + b"\x85R."
    assert joblib.load(io.BytesIO(content)).report()["calibration"]["method"] == "isotonic"


@pytest.mark.parametrize("method", ["isotonic", "platt", "temperature"])
def test_a_calibrator_is_exported_in_both_forms(client, method):
    random = np.random.default_rng(0)
    shares = random.dirichlet([1, 1, 1], 200)
    classes = ["top", "low", "mid"]
    y = [classes[random.choice(3, p=row)] for row in shares]
    body = {"model": "repair-out", "probabilities": shares.tolist()}
    answer(client.post("/calibrators", json=body | {"y": y, "classes": classes, "calibrate": method}), 201)
    shares[:2] = [0, 1, 0], [0.33, 0.33, 0.33]
    expected = answer(client.post("/predict_proba", json=body | {"probabilities": shares.tolist()}))["probabilities"]
    exported = Exported(client.get("/models/repair-out/export").content)
    assert json.loads(exported.metadata["input_classes"]) == classes
    [output] = exported.session.run(None, {"input": np.vstack([shares, [0.5, 0.4, 0.3], [1.2, -0.2, 0]])})
    np.testing.assert_allclose(output[:-2], expected, atol=1e-9)
    assert np.isnan(output[-2:]).all()
    query = client.get("/models/repair-out/export?format=sql&dialect=sqlite").text
    types = {f"input_{label}": "REAL" for label in classes}
    given = [dict(zip(types, row, strict=True)) for row in [*shares.tolist(), [0.5, 0.4, 0.3], [1, 0, None]]]
    scored = Database("sqlite", sqlite3.connect(":memory:")).run(query, types, given)[1]
    np.testing.assert_allclose(np.array(scored, dtype=float)[:, 4:], output, atol=1e-9)
    model = joblib.load(io.BytesIO(client.get("/models/repair-out/export?format=joblib").content))
    np.testing.assert_allclose(model.predict_proba(shares), expected, atol=1e-12)


def test_what_is_not_there_or_not_a_format_is_refused(client):
    assert '"onnx", "joblib"' in refusal(client.get("/models/iris/export?format=pmml"), 422, "invalid_option")
    detail = refusal(client.get("/models/iris/export?format=sql&dialect=oracle"), 422, "invalid_option")
    assert all(dialect in detail for dialect in DIALECTS)
    assert "format=sql" in client.get("/models/iris/export?dialect=sqlite").json()["detail"]
    refusal(client.get("/models/absent/export"), 404, "model_not_found")
