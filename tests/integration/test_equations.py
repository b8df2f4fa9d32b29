"""An imported version on every route, before it is validated and after."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from betahat import Client
from betahat.api.schemas.models import ModelReport

COUNT = 150
_random = np.random.default_rng(0)
ROWS = pd.DataFrame({"age": _random.uniform(20, 70, COUNT).round(), "race": _random.choice(["white", "black"], COUNT)})
ROWS = ROWS.assign(t=_random.uniform(1, 2, COUNT), id=[f"r{row}" for row in range(COUNT)])
SCORES = (-1 + 0.02 * ROWS.age + 0.7 * (ROWS.race == "black")).to_numpy()
TERMS = {"(intercept)": -1, "age": 0.02, "race=black": 0.7}
SHARED = {"target": "y", "levels": {"race": ["white", "black"]}, "coefficients": TERMS}
GRADES = np.digitize(SCORES + _random.logistic(size=COUNT), [0, 1])
KINDS = {
    "logistic": ({}, (_random.random(COUNT) < expit(SCORES)) * 1),
    "softmax": ({"classes": [0, 1, 2], "coefficients": {term: [0, b / 2, b] for term, b in TERMS.items()}}, GRADES),
    "ordinal": ({"classes": [0, 1, 2], "cutpoints": [0, 1]}, GRADES),
    "linear": ({}, SCORES + _random.normal(size=COUNT)),
    "poisson": ({"exposure": "t"}, _random.poisson(ROWS.t * np.exp(SCORES))),
    "survival": ({"horizon": 1, "baseline_risk": 0.4, "event": "ended"}, _random.exponential(2 * np.exp(-SCORES))),
}


def succeeded(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if "json" in response.headers["content-type"] else response


def walk(client, ref, rows, is_validated):
    """Call every route that takes a version. Each answers, or says that it has no evidence."""

    def answer(response):
        assert response.status_code in (200, 409, 422), response.text
        assert not (is_validated and response.status_code == 422 and response.json()["code"] == "not_validated")
        assert is_validated or response.status_code != 200 or "ECE:" not in response.text

    report = succeeded(client.get(f"/models/{ref}"))
    ModelReport.model_validate(report)
    assert (report["calibration"] is not None) == (is_validated and report["classes"] is not None)
    assert ("not_validated" in [each["code"] for each in report["warnings"]]) != is_validated
    for route in ("summary", "schema", "artifact", "monitor", *(f"export?format={each}" for each in ("json", "sql"))):
        succeeded(client.get(f"/models/{ref}/{route}"))
    for page in ("", "/plots", "/try", "/versions", "/monitor", "/recalibrate", "/export", "/scorecard"):
        succeeded(client.get(f"/console/models/{ref}{page}"))
    answer(client.get(f"/models/{ref}/scorecard"))
    answer(client.get("/calibration", params={"model": ref}))
    answer(client.post("/calibration", json={"model": ref, "rows": rows}))
    succeeded(client.post("/evaluate", json={"model": ref, "rows": rows}))
    succeeded(client.post("/predict", json={"model": ref, "rows": rows, "explain": True}))
    name, version = ref.split(":")
    succeeded(client.get(f"/v2/models/{name}/versions/{version}"))


@pytest.mark.parametrize("family", KINDS)
def test_an_imported_version_goes_through_every_route(client, family):
    more, y = KINDS[family]
    name = f"brought-{family}"
    rows = ROWS.assign(y=y, ended=1).to_dict("records")
    succeeded(client.post(f"/models/{name}/equation", json=SHARED | {"family": family} | more), 201)
    route = "/predict" if family in ("linear", "poisson") else "/predict_proba"

    def predicted(ref, **options):
        answer = succeeded(client.post(route, json={"model": ref, "rows": rows, **options}))
        return answer.get("probabilities") or answer["predictions"]

    first = predicted(name, record=True, id_column="id")
    succeeded(client.post("/outcomes", json={"model": name, "rows": rows, "id_column": "id"}))
    walk(client, f"{name}:1", rows, is_validated=False)
    for plot in succeeded(client.get(f"/models/{name}:1/plots"))["plots"]:
        assert plot["available"] == (plot["name"] in ("coefficients", "live_calibration"))
    exported = client.get(f"/models/{name}:1/export?format=json").content
    succeeded(client.post(f"/models/{name}-copy/equation", content=exported), 201)
    succeeded(
        client.post(f"/models/{name}-copy/artifact", content=client.get(f"/models/{name}:1/artifact").content), 201
    )
    assert predicted(f"{name}-copy:1") == predicted(f"{name}-copy:2") == first

    for version, sent in enumerate([{"rows": rows}, {"source": "outcomes"}], 2):
        report = succeeded(client.post(f"/models/{name}:1/recalibrate", json={"calibrate": "none", **sent}), 201)
        assert report["metrics"]["validation"]["row_count"] == report["row_count"] == COUNT
        calibration = succeeded(client.get("/calibration", params={"model": f"{name}:{version}"}))
        assert report["validation"]["source"] == calibration["source"] == sent.get("source", "request")
        assert predicted(f"{name}:{version}", record=True, id_column="id") == first
        drift = succeeded(client.get(f"/models/{name}:{version}/monitor"))["drift"]
        assert drift["score"]["psi"] < 0.01 and len(drift["features"]) == 2 * ("rows" in sent)
    walk(client, f"{name}:2", rows, is_validated=True)
    artifact = client.get(f"/models/{name}:2/artifact").content
    succeeded(client.post(f"/models/{name}-copy/artifact", content=artifact), 201)


def test_an_imported_version_has_a_printed_report_and_the_other_exports(client):
    succeeded(client.post("/models/brought-printed/equation", json=SHARED | {"family": "logistic"}), 201)
    page = succeeded(client.get("/models/brought-printed/report")).text
    assert "race=black" in page and "<svg" in page and "Calibration error" not in page
    for kind in ("onnx", "joblib"):
        succeeded(client.get(f"/models/brought-printed/export?format={kind}"))


def test_the_measured_ece_is_that_of_the_equations_probabilities(client):
    y = KINDS["logistic"][1]
    succeeded(client.post("/models/brought-ece/equation", json=SHARED | {"family": "logistic"}), 201)
    sent = {"calibrate": "none", "rows": ROWS.assign(y=y).to_dict("records")}
    report = succeeded(client.post("/models/brought-ece/recalibrate", json=sent), 201)
    direct = succeeded(client.post("/calibration", json={"probabilities": expit(SCORES).tolist(), "y": y.tolist()}))
    assert report["calibration"]["ece"] == pytest.approx(direct["ece"])


def test_the_client_sends_a_mapping_a_frame_a_csv_file_or_a_workbook(client):
    table = pd.DataFrame({"term": ["(Intercept)", "age", "raceblack"], "estimate": list(TERMS.values())})
    labelled = table.set_index("term").rename_axis(None)
    table.to_excel(workbook := io.BytesIO(), index=False)
    service = Client(str(client.base_url))
    for equation in (
        {"coefficients": TERMS},
        table,
        labelled.estimate,
        labelled.to_csv().encode(),
        workbook.getvalue(),
    ):
        service.import_equation("brought-table", equation, family="logistic", levels=SHARED["levels"], fills={"age": 5})
        answer = service.predict_proba(
            [*ROWS[:2].to_dict("records"), {"age": None, "race": "white"}], model="brought-table"
        )
        assert_allclose(np.array(answer["probabilities"])[:, 1], expit([*SCORES[:2], -0.9]))


def test_the_console_imports_a_file_and_shows_a_refusal_beside_the_form(client):
    def send(content):
        form = {"data": {"family": "linear", "levels": "race=white,black"}, "files": {"file": ("b.csv", content)}}
        return client.post("/console/equation?name=brought-page", headers={"sec-fetch-site": "same-origin"}, **form)

    assert "&lt;b&gt;" in client.get(send("term,estimate\nrace=<b>,1\n").headers["location"]).text
    assert send("term,estimate\nrace=black,1\n").headers["location"].endswith("brought-page:1")


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"age"', '"exp(age)"', "exp(age)"),
        ("race=black", "race=blue", "blue"),
        ("0.02", "NaN", "age"),
        ("0.02", "1e999", "age"),
        ("0.02", '0.02, "age": 1', "age"),
    ],
)
def test_a_bad_equation_is_a_422_that_names_the_fault(client, old, new, named):
    content = json.dumps(SHARED | {"family": "logistic"}).replace(old, new)
    problem = succeeded(client.post("/models/brought-bad/equation", content=content), 422)
    assert problem["code"] == "invalid_equation" and named in problem["detail"]
    assert client.get("/models/brought-bad").status_code == 404
