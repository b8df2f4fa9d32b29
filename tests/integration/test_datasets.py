"""Data sets on a live server: uploading, using, predicting and downloading them."""

import gzip
import hashlib
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from betahat.api.schemas.models import ModelReport
from betahat.api.schemas.resources import Dataset, DatasetList, Job
from tests.integration.checks import ASYNC, answer, job_when, refusal


@pytest.fixture(scope="module")
def wdbc(examples):
    return (examples / "wdbc.csv").read_bytes()


@pytest.fixture(scope="module")
def dataset(client, wdbc):
    return answer(client.post("/datasets", content=wdbc), 201)["id"]


def predictions(client, route, **options):
    job = job_when(client, answer(client.post(route, json=options), 202)["id"], "succeeded", "failed")
    Job.model_validate(job)
    return job


def test_a_data_set_from_its_upload_to_its_deletion(client, wdbc):
    response = client.post("/datasets", files={"file": ("tumours, 1995.csv.gz", gzip.compress(wdbc))})
    made = Dataset.model_validate(answer(response, 201))
    assert (made.name, made.row_count, made.column_count) == ("tumours, 1995.csv.gz", 569, 31)
    [diagnosis] = (column for column in made.columns if column.name == "diagnosis")
    assert [(level.value, level.count) for level in diagnosis.levels] == [("B", 357), ("M", 212)]
    assert answer(client.get(response.headers["location"])) == response.json()
    assert DatasetList.model_validate(answer(client.get("/datasets?limit=1"))).datasets[0].id == made.id
    grown = answer(client.post(f"/datasets/{made.id}/parts?expected_row_count=569", content=wdbc))
    assert (grown["row_count"], grown["part_count"]) == (1138, 2) and grown["sha256"] != made.sha256
    refusal(client.post(f"/datasets/{made.id}/parts?expected_row_count=569", content=wdbc), 409, "dataset_grown")
    assert client.delete(f"/datasets/{made.id}").status_code == 204
    for gone in (
        client.get(f"/datasets/{made.id}"),
        client.get(f"/datasets/{made.id}/rows"),
        client.delete(f"/datasets/{made.id}"),
        client.post("/fit", json={"dataset": made.id, "target": "diagnosis"}, headers=ASYNC),
        client.post("/predict", json={"dataset": made.id, "model": "wdbc"}),
        client.get("/datasets/%00"),
    ):
        refusal(gone, 404, "dataset_not_found")


def test_a_fit_records_its_data_set(client, dataset, wdbc):
    options = {"model": "from-dataset", "target": "diagnosis", "folds": 0, "penalty": 0.1}
    posted = answer(client.post("/fit", params=options, content=wdbc), 201)
    job = answer(client.post("/fit", json=options | {"dataset": dataset}, headers=ASYNC), 202)["id"]
    report = job_when(client, job, "succeeded")["result"]
    origin = ModelReport.model_validate(report).provenance
    assert report["coefficients"] == posted["coefficients"]
    assert (origin.dataset, origin.data_sha256) == (dataset, hashlib.sha256(wdbc).hexdigest())
    assert [each["id"] for each in answer(client.get("/jobs?model=from-dataset"))["jobs"]] == [job]
    assert answer(client.get("/jobs?model=from"))["total"] == 0
    repaired = answer(client.post(f"/models/from-dataset/recalibrate?dataset={dataset}&calibrate=platt"), 201)
    assert repaired["provenance"]["dataset"] == dataset


@pytest.mark.parametrize("route", ["/evaluate", "/calibration"])
def test_measuring_on_a_data_set(client, dataset, wdbc, route):
    posted = answer(client.post(f"{route}?model=wdbc", content=wdbc))
    assert answer(client.post(route, json={"model": "wdbc", "dataset": dataset})) == posted


def test_predictions_are_a_data_set(client, dataset, wdbc):
    job = predictions(client, "/predict_proba", model="wdbc", dataset=dataset, id_column="diagnosis", coverage=0.9)
    assert (job["kind"], job["model"], job["result"]["predicted_by"]["classes"]) == (
        "predict_proba",
        "wdbc",
        ["B", "M"],
    )
    posted = client.post(
        "/predict_proba?model=wdbc&id_column=diagnosis&coverage=0.9", content=wdbc, headers={"accept": "text/csv"}
    )
    ours = client.get(f"{job['location']}/rows", headers={"accept": "text/csv"})
    assert ours.headers["transfer-encoding"] == "chunked"
    expected, found = (
        np.genfromtxt(io.StringIO(each.text), None, delimiter=",", names=True) for each in (posted, ours)
    )
    table = pq.read_table(io.BytesIO(client.get(f"{job['location']}/rows").content))
    assert found.dtype.names == expected.dtype.names == tuple(table.column_names)
    for name in table.column_names:
        same = pytest.approx(expected[name].tolist(), rel=1e-12) if "probability" in name else expected[name].tolist()
        assert found[name].tolist() == same and table[name].to_pylist() == same


def test_what_cannot_be_predicted_makes_no_job(client, dataset):
    refusal(client.post(f"/predict?model=iris&dataset={dataset}"), 422, "missing_feature")
    refusal(client.post(f"/predict?model=wdbc&dataset={dataset}&id_column=patient"), 422, "unknown_column")
    refusal(client.post(f"/predict?model=absent&dataset={dataset}"), 404, "model_not_found")


def test_a_data_set_stands_in_place_of_rows(client, dataset, wdbc):
    refusal(client.post(f"/fit?dataset={dataset}&target=diagnosis", content=wdbc), 422, "conflicting_option")
    refusal(client.post(f"/fit?dataset={dataset}&target=diagnosis&delimiter=tab"), 422, "conflicting_option")
    assert '"target"' in refusal(client.post("/fit", json={"dataset": dataset, "targt": "y"}), 422, "unknown_option")
    columns = {"model": "column-named-dataset", "target": "z", "dataset": [1, 2, 3], "z": [2, 4, 6]}
    assert answer(client.post("/fit", json=columns), 201)["features"][0]["name"] == "dataset"


def test_predictions_as_an_arrow_file(client, wdbc):
    response = client.post("/predict?model=wdbc", content=wdbc, headers={"accept": "application/vnd.apache.arrow.file"})
    assert pa.ipc.open_file(response.content).read_all().num_rows == 569
