"""One pass through every dependency. `.ci/lowest` runs it with each at its floor, so it imports few others."""

import io

import joblib
import numpy as np
import onnx
import pandas as pd
import pytest

from tests.integration.checks import answer, betahat, fitted
from tests.processes import NEW_INTERPRETER
from tests.server import running_server

# Three in four are sick in Oslo, and one in four in Köln: with no penalty, those are the probabilities.
ROWS = pd.DataFrame({"city": ["Oslo"] * 4 + ["Köln"] * 4, "sick": [1, 1, 1, 0, 0, 0, 0, 1]}).loc[list(range(8)) * 10]
NEW = {"model": "sick", "rows": [{"city": "Oslo"}, {"city": "Köln"}]}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("main"), command=NEW_INTERPRETER) as server:
        fitted(server.client, "sick", {"rows": ROWS.to_dict("records")}, target="sick", penalty=0)
        yield server.client


def probabilities(client, model):
    return np.array(answer(client.post("/predict_proba", json=NEW | {"model": model}))["probabilities"])


def test_a_model_predicts_the_rates_that_it_saw(client):
    assert answer(client.post("/predict", json=NEW))["predictions"] == [1, 0]
    assert probabilities(client, "sick")[:, 1] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("method", ["to_csv", "to_parquet", "to_feather", "to_excel"])
def test_an_uploaded_file_gives_the_same_model(client, method):
    getattr(ROWS.reset_index(drop=True), method)(file := io.BytesIO())
    options = {"model": method, "target": "sick", "penalty": "0"}
    answer(client.post("/fit", data=options, files={"file": file.getvalue()}), 201)
    assert probabilities(client, method)[:, 1] == pytest.approx([0.75, 0.25])


def test_calibration_measures_the_gap(client):
    report = answer(client.post("/calibration", json={"probabilities": [0.75] * 100, "y": [0, 1] * 50}))
    assert report["ece"] == pytest.approx(0.25)


def test_a_model_is_exported(client):
    def exported(format):
        return client.get("/models/sick/export", params={"format": format}).raise_for_status().content

    onnx.checker.check_model(onnx.load_from_string(exported("onnx")))
    assert joblib.load(io.BytesIO(exported("joblib"))) is not None


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/", "sick"),
        ("/docs", "swagger"),
        ("/openapi.json", "/predict_proba"),
        ("/metrics", "betahat_"),
        ("/models/sick/plots/reliability.svg", "<svg"),
        ("/models/sick/report", "city"),
    ],
)
def test_a_page_is_served(client, path, words):
    assert (
        words in client.get(path, headers={"accept": "text/html, */*"}, follow_redirects=True).raise_for_status().text
    )


@pytest.mark.parametrize("command", ["", "serve", "fit", "keys create"])
def test_a_command_has_help(command):
    done = betahat(*command.split(), "--help")
    assert (done.returncode, done.stderr) == (0, "") and f"Usage: betahat {command}" in done.stdout


def test_the_command_predicts_through_the_client(client, tmp_path):
    (tmp_path / "new.csv").write_text("city\nOslo\n")
    done = betahat("predict", tmp_path / "new.csv", "--model", "sick", "--url", client.base_url)
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(io.StringIO(done.stdout))["prediction"].tolist() == [1]
