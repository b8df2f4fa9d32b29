"""Another horizon, and counts above a value, through a live server."""

import io

import pandas as pd
from pytest import approx

from betahat.api.schemas.calibration import CalibrationReport
from betahat.api.schemas.models import ClassifierEvaluation, Probabilities
from tests.integration.checks import answer, job_when, refusal
from tests.models.calibration.test_events import COUNTS, SURVIVAL, patients, ratings, visits


def post(client, path, frame, headers=None, **options):
    return client.post(path, params=options, content=frame.to_csv(index=False), headers=headers)


def test_probabilities_come_with_the_calibration_of_their_own_event(client):
    for name, frame, fit, asked in [
        ("events-times", patients(400, 0), SURVIVAL | {"horizon": 10, "calibrate": "platt"}, {"horizon": 4}),
        ("events-counts", visits(400, 0), COUNTS | {"family": "poisson"}, {"above": 2}),
    ]:
        answer(post(client, "/fit", frame, model=name, **fit), 201)
        usual, found = (answer(post(client, "/predict_proba", frame[:3], model=name, **each)) for each in ({}, asked))
        report = answer(client.get("/calibration", params={"model": name, **asked}))
        scores = answer(post(client, "/evaluate", frame, model=name, **asked))
        for schema, document in [(Probabilities, found), (CalibrationReport, report), (ClassifierEvaluation, scores)]:
            schema.model_validate(document)
            assert document.items() >= asked.items() and document["classes"] == [False, True]
        assert found["calibration"] == {field: report[field] for field in usual["calibration"]} != usual["calibration"]
        assert all(
            now[1] < before[1] for now, before in zip(found["probabilities"], usual["probabilities"], strict=True)
        )

        risks = [row[1] for row in found["probabilities"]]
        table = post(client, "/predict_proba", frame[:3], {"accept": "text/csv"}, model=name, **asked)
        assert pd.read_csv(io.StringIO(table.text)).probability_true.tolist() == approx(risks)
        dataset = answer(post(client, "/datasets", frame), 201)["id"]
        of_dataset = answer(client.post("/evaluate", params={"model": name, "dataset": dataset, **asked}))
        assert of_dataset["brier"] == approx(scores["brier"])
        job = answer(client.post("/predict_proba", params={"model": name, "dataset": dataset, **asked}), 202)
        result = job_when(client, job["id"], "succeeded")["result"]
        table = client.get(f"/datasets/{result['id']}/rows", params={"format": "csv"})
        assert pd.read_csv(io.StringIO(table.text)).probability_true[:3].tolist() == approx(risks)


def test_a_report_of_grades_has_its_cuts(client):
    answer(post(client, "/fit", ratings(300, 0), model="events-grades", family="ordinal", target="stars"), 201)
    report = CalibrationReport.model_validate(answer(client.get("/calibration?model=events-grades")))
    assert [cut.class_ for cut in report.cuts] == [0, 1, 2]
    assert "survival" in refusal(client.get("/calibration?model=events-grades&horizon=3"), 422, "conflicting_option")
