"""Every kind of answer fits its schema, and comes in the format that was asked for."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

from betahat.api.schemas import models as schemas
from betahat.api.schemas.calibration import CalibrationReport, CoverageReport
from betahat.api.schemas.resources import Problem
from tests.integration.checks import answer, refusal
from tests.service.kinds import KINDS, PREDICT_OPTIONS, labelled_data

ARROW = "application/vnd.apache.arrow.stream"


@pytest.fixture(scope="module", params=KINDS)
def report(client, request):
    path, body = KINDS[request.param]
    return answer(client.post(path, json=body | {"model": request.param}), 201)


def data_for(report, **options):
    return {"model": f"{report['model']}:{report['version']}", **labelled_data(report["model"]), **options}


def test_reports_fit_their_schemas(client, report):
    schemas.ModelReport.model_validate(report)
    evaluation = schemas.ClassifierEvaluation if report["classes"] else schemas.RegressionEvaluation
    evaluation.model_validate(answer(client.post("/evaluate", json=data_for(report))))
    calibration = CalibrationReport if report["classes"] else CoverageReport
    calibration.model_validate(answer(client.get("/calibration", params={"model": report["model"]})))
    if report["validation"]["source"] != "training" or report["classes"]:
        calibration.model_validate(answer(client.post("/calibration", json=data_for(report, by=[0, 1] * 45))))
    assert client.get(f"/models/{report['model']}/summary").text.startswith(f"{report['model']}:")
    if report["classes"]:
        repaired = client.post(f"/models/{report['model']}/recalibrate", json=labelled_data(report["model"]))
        assert schemas.ModelReport.model_validate(answer(repaired, 201)).recalibrated_from == report["version"]


def can_honour(report, options):
    classes, is_calibrator = report["classes"] or [], report["family"] == "calibrator"
    if "prevalence" in options and report.get("horizon"):
        return False
    if options.keys() & {"threshold", "false_positive_cost", "prevalence"}:
        return len(classes) == 2
    if options.keys() & {"logits", "temperature"}:
        return bool(classes)
    if options.keys() & {"explain", "id_column"}:
        return not is_calibrator
    has_errors = ("least_squares", "sandwich", "logistic", "negative_binomial", "ordinal")
    return "confidence" not in options or report["model"] in has_errors


def test_predictions_fit_their_schemas_with_every_option(client, report):
    routes = {"/predict": schemas.Predictions} | (
        {"/predict_proba": schemas.Probabilities} if report["classes"] else {}
    )
    for options in PREDICT_OPTIONS:
        for path, schema in routes.items():
            body = data_for(report, **options)
            response = client.post(path, json=body)
            if response.status_code == 422 and (not can_honour(report, options) or body.get("logits") is True):
                Problem.model_validate(response.json())
                continue
            schema.model_validate(answer(response))
            table = client.post(path, json=body, headers={"accept": "text/csv"})
            assert len(pd.read_csv(io.BytesIO(table.content))) == 90, options


def test_an_artifact_serves_the_same_after_a_round_trip(client, report):
    artifact = client.get(f"/models/{report['model']}:{report['version']}/artifact").content
    copy = answer(client.post("/models/copy/artifact", files={"file": artifact}), 201)
    assert copy | {name: report[name] for name in ("model", "version", "created_at")} == report
    assert client.get("/models/copy/artifact").content == artifact
    path, field = ("/predict_proba", "probabilities") if report["classes"] else ("/predict", "predictions")
    first, second = (client.post(path, json=data_for(report, **names)) for names in ({}, {"model": "copy"}))
    assert answer(first)[field] == answer(second)[field]


FLOWERS = {"model": "iris:1", "X": [[5.1, 3.5, 1.4, 0.2], [6.3, 3.3, 6.0, None]], "coverage": 0.9, "explain": True}


@pytest.mark.parametrize("accept", ["text/csv", ARROW])
def test_a_table_holds_the_same_numbers_as_json(client, accept):
    expected = answer(client.post("/predict_proba", json=FLOWERS))
    response = client.post("/predict_proba", json=FLOWERS, headers={"accept": accept})
    assert response.headers["content-type"].startswith(accept)
    if accept == ARROW:
        table = pa.ipc.open_stream(response.content).read_pandas()
    else:
        table = pyarrow.csv.read_csv(io.BytesIO(response.content)).to_pandas()
    assert table[[f"probability_{name}" for name in expected["classes"]]].values.tolist() == expected["probabilities"]
    assert table.in_set_setosa.tolist() == [True, False]
    shares = [row["petal_length"][0] for row in expected["contributions"]]
    assert table.contribution_petal_length_setosa.tolist() == shares
    assert (response.headers["betahat-model"], response.headers["betahat-version"]) == ("iris", "1")
    assert json.loads(response.headers["betahat-calibration"]) == expected["calibration"]
    assert response.headers["betahat-warnings"] == "imputed"


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("application/json, text/plain, */*", "application/json"),
        ("text/csv, */*", "text/csv"),
        ("text/*", "text/csv"),
        ("*/*, text/csv;q=0.1", "application/json"),
        ("application/json;q=0.5, TEXT/CSV", "text/csv"),
        ("text/csv;q=0", "application/json"),
        ("text/html;q=nonsense", "application/json"),
    ],
)
def test_accept_is_weighed(client, accept, chosen):
    assert client.post("/predict", json=FLOWERS, headers={"accept": accept}).headers["content-type"].startswith(chosen)


def test_a_large_answer_to_a_small_request_is_the_same_as_a_small_one(client):
    one = answer(client.post("/predict_proba", json=FLOWERS))
    many = answer(client.post("/predict_proba", json=FLOWERS | {"X": FLOWERS["X"] * 8000}))
    np.testing.assert_allclose(many["probabilities"], one["probabilities"] * 8000, rtol=1e-12)


def test_an_error_is_a_problem_report_whatever_is_accepted(client):
    refusal(
        client.post("/predict?model=absent", json={"X": [[1]]}, headers={"accept": "text/csv"}), 404, "model_not_found"
    )
