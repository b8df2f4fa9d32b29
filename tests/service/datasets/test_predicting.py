"""The job that predicts a data set, a part at a time."""

import io
import secrets
from dataclasses import replace

import orjson
import pyarrow.parquet as pq
import pytest

from betahat.api import job_kinds, workers
from betahat.api.routers import probes
from betahat.operations import datasets
from betahat.store.jobs import Leases


def rows(changes=None):
    cells = ((changes or {}).get(row, f"{row % 7},{'ab'[row % 2]}") for row in range(500))
    return "id,x,city\n" + "".join(f"{row:04},{own}\n" for row, own in enumerate(cells))


@pytest.fixture
def model(call):
    file = "x,city,y\n" + "".join(f"{x},{city},{2 * x + (city == 'b')}\n" for x in range(7) for city in "ab")
    return call("POST", "/fit", file, model=secrets.token_hex(8), target="y", penalty=0, folds=0, family="linear")[
        "model"
    ]


@pytest.fixture
def attempt(call, monkeypatch):
    """Claims the job that waits. It gives the function that runs it, and returns its answer."""
    monkeypatch.setattr(workers, "_child_service", lambda _: replace(call.service))
    monkeypatch.setattr(workers.PARENT, "ask", lambda _: None)

    def claim(seconds=60):
        held, settings = Leases(call.service.database, seconds).claim(["predict"]), call.service.settings
        folder = settings.data_dir / f"{held.id}-{held.attempt}"
        return lambda: orjson.loads(job_kinds.PERFORMER.perform(settings, held, folder).answer)

    return claim


def test_warnings_count_the_rows_of_the_whole(call, model, attempt):
    dataset = call.upload(rows({3: ",a", 250: "NA,a", 499: ",b", 300: "1,c", 90: "70,a", 480: "900,a"}))
    call("POST", "/predict", model=model, dataset=dataset["id"], id_column="id", explain=True)
    result = attempt()()
    assert len(call.parts(dataset)) > 3
    found = {each["code"]: (each["rows"], each["message"].split(": ")[1][:6]) for each in result["warnings"]}
    assert found == {
        "imputed": ([3, 250, 499], "3 gaps"),
        "unseen_level": ([300], "1 row "),
        "out_of_range": ([90, 480], "2 valu"),
    }
    table = pq.read_table(io.BytesIO(call.download(result))).to_pydict()
    assert list(table) == ["id", "prediction", "baseline", "contribution_x", "contribution_city"]
    assert table["id"] == [f"{row:04}" for row in range(500)]
    assert table["prediction"][301:480] == pytest.approx([2 * (row % 7) + row % 2 for row in range(301, 480)], abs=1e-9)


def test_the_metrics_count_the_rows_of_jobs_that_succeeded(call, model, attempt):
    for file in (rows(), rows({333: "4O,a"}), rows()):
        call("POST", "/predict", model=model, dataset=call.upload(file)["id"])
        attempt()()
    shown = probes.metrics(call.service).body.decode()
    assert f'betahat_dataset_predicted_rows{{model="{model}"}} 1000.0' in shown


def test_an_error_names_its_row_and_line(call, model, attempt):
    call("POST", "/predict", model=model, dataset=call.upload(rows({333: "4O,a"}))["id"])
    message = '"4O" is not a number; bad_cells=gap reads such a cell as a gap'
    assert attempt()()["errors"] == [{"row": 333, "column": "x", "message": message, "line": 335}]


def test_a_job_keeps_the_rows_and_the_version_that_it_was_given(call, model, attempt):
    dataset = call.upload(rows())
    call("POST", "/predict", model=model, dataset=dataset["id"])
    call.append(dataset, rows())
    call("POST", "/fit", "x,y\n1,1\n2,3\n3,4\n", model=model, target="y", folds=0)
    result = attempt()()
    assert (result["row_count"], result["predicted_by"]["version"]) == (500, 1)


def test_an_attempt_that_has_lost_its_lease_leaves_nothing(call, model, attempt):
    storage = call.service.settings.data_dir / "datasets"
    call("POST", "/predict", model=model, dataset=call.upload(rows())["id"], record=True)
    before = datasets.listing(call.service, 1, 0)["total"], set(storage.iterdir())
    stale, current = attempt(seconds=-1), attempt()
    assert stale()["code"] == "job_finished"
    assert (datasets.listing(call.service, 1, 0)["total"], set(storage.iterdir())) == before
    assert current()["row_count"] == 500
    assert datasets.listing(call.service, 1, 0)["total"] == before[0] + 1
    assert call("GET", "/models/{ref}/monitor", b"", model, windows=0)["prediction_count"] == 500


def test_ids_of_several_types_become_text(call, model, attempt):
    ids = [*range(400), "last"]
    dataset = call.upload(orjson.dumps([{"id": each, "x": 1, "city": "a"} for each in ids[:1] + ids[-1:]]))
    for start in range(1, 400, 133):
        call.append(dataset, orjson.dumps([{"id": each, "x": 1, "city": "a"} for each in ids[start : start + 133]]))
    call("POST", "/predict", model=model, dataset=dataset["id"], id_column="id")
    table = pq.read_table(io.BytesIO(call.download(attempt()())))
    assert table["id"].to_pylist() == ["0", "last", *map(str, range(1, 400))]
