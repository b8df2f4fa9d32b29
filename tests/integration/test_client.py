"""The client on a live server. Expected values come from the library, which is handed the same objects."""

import datetime
import gzip
import io
import re
from decimal import Decimal

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import betahat
import betahat_models
from tests.integration.checks import ENDLESS_FIT
from tests.integration.checks import betahat as command
from tests.server import ROOT

COUNT = 48
RANDOM = np.random.default_rng(0)
Y = RANDOM.standard_normal(COUNT)
QUICK = {"penalty": 0.01, "folds": 0}


@pytest.fixture(scope="module")
def api(client):
    with betahat.Client(str(client.base_url)) as api:
        yield api


def gapped(values, dtype=None):
    return pd.Series([None, *values[1:]], dtype=dtype)


MOMENTS = pd.date_range("2024-03-01", periods=COUNT, freq="1001min") + pd.Timedelta(microseconds=123)
TYPED = pd.DataFrame(
    {
        "single": RANDOM.standard_normal(COUNT).astype("f4"),
        "half": RANDOM.standard_normal(COUNT).astype("f2"),
        "double": gapped(RANDOM.standard_normal(COUNT) * 1e-30, float),
        "whole": gapped(RANDOM.integers(-99, 99, COUNT), "Int64"),
        "truth": gapped(RANDOM.random(COUNT) < 0.5, "boolean"),
        "code": gapped(RANDOM.choice(["01", "1", "é,x"], COUNT), "string"),
        "moment": gapped(MOMENTS),
        "zoned": MOMENTS.tz_localize("Asia/Kolkata").as_unit("ns")[RANDOM.permutation(COUNT)],
        "span": pd.to_timedelta(RANDOM.integers(1, 999, COUNT), "h"),
        "kind": pd.Categorical(RANDOM.choice(["a", "b"], COUNT)),
        7: RANDOM.standard_normal(COUNT),
    }
).set_axis(range(100, 100 + COUNT))
OBJECTS = pd.DataFrame(
    {
        "branch": pd.Categorical(gapped(RANDOM.choice([10, 20, 30], COUNT), object)),
        "band": pd.cut(RANDOM.random(COUNT), 3),
        "money": [Decimal(int(cents)) / 100 for cents in RANDOM.integers(1, 9999, COUNT)],
        "day": [datetime.date(2024, 1, int(day)) for day in RANDOM.integers(1, 29, COUNT)],
    }
)
MATRIX = RANDOM.standard_normal((COUNT, 3)).astype("f4")
FORMS = {
    "typed": TYPED,
    "objects": OBJECTS,
    "numbered categories": pd.DataFrame({"branch": pd.Categorical(RANDOM.choice([10, 20, 30], COUNT))}),
    "records": TYPED.to_dict("records"),
    "columns": {"a": MATRIX[:, 0], "b": MOMENTS.as_unit("ns").to_numpy(), "c": range(COUNT), "d": TYPED["whole"]},
    "arrow": pa.table({"a": MATRIX[:, 0], "b": ["x", "y", None] * (COUNT // 3)}),
    "array": MATRIX,
    "strided": MATRIX.astype("f8")[::-1, ::2],
    "masked": np.ma.masked_greater(MATRIX, 1),
    "structured": np.rec.fromarrays(MATRIX.T, names="a,b,c"),
    "rows of arrays": list(MATRIX),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_arrives_unchanged(api, form):
    data = FORMS[form]
    model = betahat_models.fit(data, Y, **QUICK)
    reports = [api.fit(data, Y, model="client-forms", **QUICK)]
    if isinstance(data, pd.DataFrame):
        reports.append(api.fit(data.assign(y=Y), target="y", model="client-forms", **QUICK))
    for report in reports:
        assert [(each["name"], each["type"], each.get("levels")) for each in report["features"]] == [
            (each["name"], each["type"], each.get("levels")) for each in model.report()["features"]
        ]
        answer = api.predict(data, model=f"client-forms:{report['version']}")
        assert answer["predictions"] == pytest.approx(model.predict(data), abs=1e-10)


@pytest.mark.parametrize("labels", [[False, True], [0, 1], ["0", "01"], [0.5, 1.5], [2**53 + 1, 2**53 + 3]])
def test_labels_and_ids_keep_their_type(api, labels):
    y = np.array(labels * (COUNT // 2))
    classes = api.fit(MATRIX, y, model="client-labels", feature_names=["a", "b", "c"], **QUICK)["classes"]
    assert list(map(repr, classes)) == list(map(repr, labels))
    frame = pd.DataFrame(MATRIX, columns=["a", "b", "c"]).assign(id=y)
    for data in (frame, frame.astype({"id": object})):
        ids = api.predict(data, model="client-labels", id_column="id")["ids"]
        assert list(map(repr, ids)) == list(map(repr, y.tolist()))


def test_options_arrive_unchanged_whatever_they_hold(api):
    names = ["a,b", " c", "d"]
    report = api.fit(MATRIX, Y, model="client-options", feature_names=names, weights=np.arange(COUNT), **QUICK)
    expected = betahat_models.fit(MATRIX, Y, feature_names=names, weights=np.arange(COUNT), **QUICK).report()
    assert [each["term"] for each in report["coefficients"]] == ["(intercept)", *names]
    assert report["coefficients"][1]["estimate"] == pytest.approx(expected["coefficients"][1]["estimate"])
    wide = pd.DataFrame(RANDOM.standard_normal((COUNT, 100))).add_prefix("a long name " * 9).assign(y=Y)
    report = api.fit(wide, target="y", model="client-options", features=wide.columns[:90], intercept=False, **QUICK)
    assert [each["term"] for each in report["coefficients"]] == list(wide.columns[:90])


def test_a_file_can_be_a_path_bytes_or_open(api, examples, tmp_path):
    path, packed = examples / "iris.csv", tmp_path / "iris.csv.gz"
    packed.write_bytes(gzip.compress(path.read_bytes()))
    expected = api.predict_proba(pd.read_csv(path), model="iris")["probabilities"]
    with gzip.open(packed) as unpacking:
        for file in (path, str(packed), path.read_bytes(), io.StringIO(path.read_text()), unpacking):
            np.testing.assert_allclose(api.predict_proba(file, model="iris")["probabilities"], expected, atol=1e-12)
    table = api.predict_table(path, model="iris", proba=True)
    np.testing.assert_allclose(table.to_pandas(), expected, atol=1e-12)


def test_an_error_carries_the_problem_report_from_a_request_or_a_job(api):
    for call in (api.fit, api.evaluate):
        with pytest.raises(betahat.ServiceError) as raised:
            call([[1, 2, 3, 4]] * 20 + [[1, "4O", 3, 4]], ["setosa", "virginica"] * 10 + ["setosa"], model="iris")
        error = raised.value
        assert (error.status, error.code, error.errors[0]["row"]) == (422, "invalid_value", 20)
        assert error.problem["detail"] in str(error)
    assert error.request_id


def test_a_fit_whose_answer_is_lost_adds_one_version(client, api):
    class Losing(httpx.HTTPTransport):
        lost = False

        def handle_request(self, request):
            response = super().handle_request(request)
            if not self.lost:
                self.lost = True
                response.request = request
                response.read()
                api.wait(response.json()["id"])
                raise httpx.ReadError("reset")
            return response

    with betahat.Client(str(client.base_url), transport=Losing()) as losing:
        assert losing.fit(MATRIX, Y, model="client-lost", **QUICK)["version"] == 1
    assert api.versions("client-lost")["total"] == 1


def test_giving_up_cancels_a_fit_and_a_timeout_does_not(api):
    def give_up(_share, stage):
        if stage not in ("uploading", "queued"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as raised:
        api.fit(**ENDLESS_FIT, model="client-endless", progress=give_up)
    assert api.job(raised.value.__notes__[0].split()[2])["state"] == "cancelled"
    job = api.start_fit(**ENDLESS_FIT, model="client-endless")["id"]
    with pytest.raises(TimeoutError):
        api.wait(job, timeout=0)
    assert api.cancel_job(job)["state"] == "cancelled"
    with pytest.raises(betahat.ServiceError, match="job_cancelled"):
        api.wait(job)


def test_a_model_goes_from_its_fit_to_its_deletion(api):
    name, y, ids, stages = "client-life", MATRIX[:, 0] + Y > 0, [f"r{row}" for row in range(COUNT)], []
    api.fit(MATRIX, y, model=name, progress=lambda *told: stages.append(told))
    assert stages[-1] == (1, "done")
    rows = pd.DataFrame(MATRIX).add_prefix("x").assign(id=ids)
    shares = api.predict_proba(rows, model=name, record=True, id_column="id")["probabilities"]
    api.outcomes(model=name, ids=ids, y=y)
    assert api.monitor(name, since=datetime.date(2020, 1, 1))["calibration"]["row_count"] == COUNT
    assert api.calibration(model=name)["source"] == "cross_validation"
    assert api.calibration(probabilities=shares, y=y)["ece"] == pytest.approx(
        api.calibration(rows, y, model=name)["ece"]
    )
    assert api.recalibrate(name, source="outcomes", calibrate="intercept")["version"] == 2
    assert api.fit_calibrator(probabilities=shares, y=y, model="client-repair")["family"] == "calibrator"
    assert api.upload_artifact(name, api.artifact(f"{name}:1"))["version"] == 3
    api.set_alias(name, "production", 1)
    api.set_alias(name, "production", np.int64(2), expected_version=1)
    assert api.roll_back_alias(name, "production")["version"] == api.model(name)["version"] == 1
    assert api.summary(name).startswith(f"{name}:1") and api.v2(f"models/{name}/ready")["ready"]
    api.delete_alias(name, "production")
    api.delete_model(name)
    with pytest.raises(betahat.ServiceError, match="model_not_found"):
        api.model(name)


def test_a_data_set_stands_for_rows(api, client, tmp_path):
    frame = pd.DataFrame(MATRIX, columns=["a", "b", "c"]).assign(y=Y)
    dataset = api.create_dataset(frame[:30], name="halves")["id"]
    assert api.extend_dataset(dataset, frame[30:])["row_count"] == api.dataset(dataset)["row_count"] == COUNT
    with pytest.raises(betahat.ServiceError, match="dataset_grown"):
        api.delete_dataset(dataset, expected_row_count=30)
    api.fit(dataset=dataset, target="y", model="client-stored", **QUICK)
    scored = api.predict(dataset=dataset, model="client-stored")
    expected = betahat_models.fit(frame, target="y", **QUICK).predict(frame)
    api.download_dataset(scored["id"], tmp_path / "scored.parquet")
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "scored.parquet")["prediction"], expected, atol=1e-10)
    flags = ("--dataset", dataset, "--model", "client-stored", "--url", client.base_url)
    assert command("predict", *flags, "-o", tmp_path / "scored.csv").returncode == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scored.csv")["prediction"], expected, atol=1e-10)
    api.delete_dataset(dataset)
    with pytest.raises(betahat.ServiceError, match="dataset_not_found"):
        api.download_dataset(dataset, tmp_path / "scored.csv")
    assert len(list(tmp_path.iterdir())) == 2 and len(pd.read_csv(tmp_path / "scored.csv")) == COUNT


@pytest.mark.parametrize("page", ["client.md", "comparing.md", "exports.md", "python.md", "scikit-learn.md"])
def test_the_manuals_examples_run(client, examples, tmp_path, monkeypatch, page):
    (tmp_path / "examples").symlink_to(examples)
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").replace("http://localhost:8000", str(client.base_url))
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert blocks
    for block in blocks:
        exec(block, {})


def test_columns_that_are_named_by_numbers_can_be_chosen_by_them(api):
    frame = pd.DataFrame([[x, x * x % 7, 1 + x % 2, 3 * x + 1] for x in range(12)])
    report = api.fit(frame, model="numbered", target=3, features=[0], weights=2, penalty=0, folds=0)
    assert {each["term"]: each["estimate"] for each in report["coefficients"]} == pytest.approx(
        {"(intercept)": 1, "0": 3}
    )


def test_a_name_in_place_of_y_and_a_sparse_matrix_are_told_the_way_out(api):
    with pytest.raises(ValueError, match="target='species'"):
        api.fit(ROOT / "examples/iris.csv", "species")
    with pytest.raises(TypeError, match="toarray"):
        api.fit(sparse.csr_matrix(np.eye(3)), [1, 2, 3])
