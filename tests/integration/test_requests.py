"""The forms that data and options can take, and how mistakes in them are reported."""

import gzip
import io
import json
import re

import numpy as np
import pandas as pd
import pytest

from tests.integration.checks import LINE, answer, fitted, refusal
from tests.service.routes import ROUTES

# y = 1 + 2a − 3b, exactly.
FRAME = pd.DataFrame({"a": [0, 1, 2, 3, 5, 8], "b": [1, 0, 4, 2, 2, 7]}).eval("y = 1 + 2 * a - 3 * b")
CSV = FRAME.to_csv(index=False).encode()
MATRIX = {"X": FRAME[["b", "a", "y"]].to_numpy().tolist(), "feature_names": ["b", "a", "y"]}


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


BODIES = {
    "rows": {"json": {"rows": FRAME.to_dict("records")}},
    "X": {"json": MATRIX},
    "records": {"json": FRAME.to_dict("records")},
    "lines": {"content": FRAME.to_json(orient="records", lines=True)},
    "csv": {"content": CSV},
    "csv-called-json": {"content": CSV, "headers": {"content-type": "application/json"}},
    "json-called-form": {
        "content": json.dumps(MATRIX),
        "headers": {"content-type": "application/x-www-form-urlencoded"},
    },
    "gzip": {"content": gzip.compress(CSV)},
    "multipart": {"files": {"file": ("../../rows.bin", CSV)}},
    "parquet": {"content": FRAME.to_parquet()},
    "arrow": {"content": saved(FRAME.to_feather)},
    "xlsx": {"content": saved(lambda buffer: FRAME.to_excel(buffer, index=False))},
    "npy": {"content": saved(lambda buffer: np.save(buffer, FRAME.to_records(index=False)))},
}


@pytest.fixture(scope="module")
def plane(client):
    return answer(client.post("/fit?model=plane&target=y&penalty=0", content=CSV), 201)["model"]


@pytest.mark.parametrize("form", BODIES)
def test_every_form_of_body_fits_predicts_and_evaluates(client, form):
    created = client.post(f"/fit?model=form-{form}&target=y&penalty=0", **BODIES[form])
    estimates = {term["term"]: term["estimate"] for term in answer(created, 201)["coefficients"]}
    assert estimates == pytest.approx({"(intercept)": 1, "a": 2, "b": -3})
    assert answer(client.get(created.headers["location"])) == created.json()
    served = answer(client.post(f"/predict?model=form-{form}", **BODIES[form]))
    assert served["predictions"] == pytest.approx(FRAME.y.tolist())
    assert answer(client.post(f"/evaluate?model=form-{form}", **BODIES[form]))["rmse"] < 1e-9


def test_an_npz_file_brings_x_and_y(client):
    content = saved(lambda buffer: np.savez(buffer, X=FRAME[["a", "b"]].to_numpy(), y=FRAME.y.to_numpy()))
    report = answer(client.post("/fit?model=npz&penalty=0", content=content), 201)
    assert [term["estimate"] for term in report["coefficients"]] == pytest.approx([1, 2, -3])


@pytest.mark.parametrize("multipart", [False, True])
def test_a_body_too_large_for_memory_gives_a_prediction_for_each_row(client, plane, multipart):
    content = b"b,a\n" + b"".join(b"1,%d\n" % row for row in range(200_000))
    body = {"files": {"file": content}, "data": {"model": plane}} if multipart else {"content": content}
    served = answer(client.post(f"/predict?model={plane}", **body))
    np.testing.assert_allclose(served["predictions"], 2 * np.arange(200_000) - 2, atol=1e-6)


@pytest.mark.parametrize(
    "body",
    [{"rows": [{"a": 2, "b": 1}]}, {"rows": [{"b": 1, "other": "x", "a": 2}]}, {"X": [[2, 1]]}, {"b": 1, "a": 2}],
)
def test_a_row_is_matched_by_name_or_position(client, plane, body):
    assert answer(client.post(f"/predict?model={plane}", json=body))["predictions"] == pytest.approx([2])


def test_no_rows_give_no_predictions(client, plane):
    assert answer(client.post("/predict", json={"model": plane, "rows": []}))["predictions"] == []


@pytest.mark.parametrize("labels", [[1, 2], [False, True], ["01", "1"], [0.5, 1.5]])
def test_labels_keep_their_type(client, labels):
    fitted(client, "labels", {"X": [[0], [1], [2], [7], [8], [9]], "y": [labels[0]] * 3 + [labels[1]] * 3})
    served = answer(client.post("/predict", json={"model": "labels", "X": [[0], [9]]}))
    assert json.dumps(served["predictions"]) == json.dumps(labels)


@pytest.mark.parametrize(
    ("query", "body"),
    [
        ("target=y&features=b,a&penalty=0.5&intercept=false", {"content": CSV}),
        ("target=y&features=b&features=a&penalty=5e-1&intercept=0&seed=", {"content": CSV}),
        ("penalty=0.5", {"files": {"file": CSV}, "data": {"target": "y", "features": ["b", "a"], "intercept": "no"}}),
        ("", {"json": MATRIX | {"target": "y", "features": ["b", "a"], "penalty": 0.5, "intercept": False}}),
        ("target=y&penalty=0.5&penalty=0.50&intercept=false", {"json": MATRIX | {"penalty": 0.5, "seed": None}}),
    ],
)
def test_options_mean_the_same_in_the_query_a_form_and_json(client, query, body):
    report = answer(client.post(f"/fit?model=options&{query}", **body), 201)
    assert (report["penalty"], [term["term"] for term in report["coefficients"]]) == (0.5, ["b", "a"])


@pytest.mark.parametrize(
    ("query", "body", "code", "words"),
    [
        ("penalty=1&penalty=2", {"json": LINE}, "conflicting_option", "penalty is given twice"),
        ("penalty=1", {"json": LINE | {"penalty": 2}}, "conflicting_option", "penalty is given twice"),
        ("target=a", {"files": {"file": CSV}, "data": {"target": "y"}}, "conflicting_option", "target is given twice"),
        ("", {"content": '{"X": [[1]], "seed": 1, "seed": 2}'}, "conflicting_option", "given twice"),
        ("", {"json": LINE | {"rows": []}}, "conflicting_option", "rows and X"),
        ("folds=3&holdout=0.5", {"json": LINE}, "conflicting_option", "folds and holdout"),
        ("", {"files": [("file", CSV), ("file", CSV)]}, "conflicting_option", "two files"),
        ("penalti=1", {"json": LINE}, "unknown_option", '"penalty"'),
        ("", {"json": LINE | {"famly": "linear"}}, "unknown_option", '"family"'),
        ("", {"files": {"file": CSV}, "data": {"targt": "y"}}, "unknown_option", '"target"'),
        ("", {"files": {"data": CSV}}, "unknown_option", '"file"'),
        ("target=y&features=aa", {"content": CSV}, "unknown_column", '"a"'),
        ("penalty=much", {"json": LINE}, "invalid_option", "penalty must be"),
        ("penalty=nan", {"json": LINE}, "invalid_option", "penalty must be"),
        ("penalty=-1", {"json": LINE}, "invalid_option", "at least 0"),
        ("firth", {"json": LINE}, "invalid_option", "firth=true"),
        ("y=1,2,3", {"json": LINE}, "invalid_option", "y is data"),
        ("model=a:1", {"json": LINE}, "invalid_option", "no version"),
        ("", {"json": LINE | {"penalty": "3"}}, "invalid_option", "penalty must be"),
        ("", {"json": LINE | {"penalty": True}}, "invalid_option", "penalty must be"),
        ("", {"json": LINE | {"folds": 2.5}}, "invalid_option", "a whole number"),
        ("", {"json": LINE | {"family": "tree"}}, "invalid_option", '"softmax"'),
        ("", {"json": {"X": 3, "y": [1]}}, "shape_mismatch", "must be a list"),
        ("", {"content": b""}, "missing_option", "no rows"),
        ("", {"content": CSV}, "missing_option", "target"),
    ],
)
def test_a_wrong_option_is_named(client, query, body, code, words):
    assert words in refusal(client.post(f"/fit?{query}", **body), 422, code)


def form(content):
    return {"content": content, "headers": {"content-type": "multipart/form-data; boundary=x"}}


@pytest.mark.parametrize(
    ("query", "body"),
    [
        ("", {"content": '{"X": [[NaN]]}'}),
        ("", {"content": '{"X": [[1e999]]}'}),
        ("", {"content": '{"X": [[1, 2]'}),
        ("", {"content": b'{"model": "\xff\xfe"}'}),
        ("", {"content": gzip.compress(CSV)[:-9]}),
        ("&id_column=%ff", {"content": CSV}),
        ("", form(b'--x\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + CSV)),
        ("", form(CSV)),
    ],
)
def test_what_cannot_be_read_gets_400(client, plane, query, body):
    refusal(client.post(f"/predict?model={plane}{query}", **body), 400, "unreadable")


def test_a_file_that_is_no_table_gets_415(client):
    assert "PDF" in refusal(client.post("/fit", content=b"%PDF-1.7\n"), 415, "unknown_format")


def test_wrong_cells_are_listed_with_their_row_and_line_up_to_twenty(client, plane):
    response = client.post(f"/predict?model={plane}", content=b"a,b\n1,2\n" + b"4O,2\n" * 500)
    refusal(response, 422, "invalid_value")
    errors = response.json()["errors"]
    assert [(error["row"], error["line"], error["column"]) for error in errors] == [
        (n, n + 2, "a") for n in range(1, 21)
    ]


def test_an_absent_feature_is_named(client, plane):
    assert '"b"' in refusal(client.post("/predict", json={"model": plane, "rows": [{"a": 1}]}), 422, "missing_feature")


def test_a_linear_model_has_no_probabilities(client, plane):
    refusal(client.post("/predict_proba", json={"model": plane, "X": [[1, 2]]}), 422, "not_a_classifier")


def test_a_wrong_path_or_method_gets_a_problem_report(client):
    refusal(client.get("/nothing"), 404, "route_not_found")
    refusal(client.get("/static-offline-docs/nothing.js"), 404, "route_not_found")
    response = client.put("/calibration")
    refusal(response, 405, "method_not_allowed")
    assert response.headers["allow"] == "GET, HEAD, POST"


@pytest.mark.parametrize("path", ["/healthz", "/readyz"])
def test_the_probes_answer(client, path):
    assert answer(client.get(path)) == {"status": "ok"}


def test_a_key_that_callers_expect_gets_its_own_hint(client):
    predicting = {"model": "iris", "X": [[6.1, 2.8, 4.7, 1.2]], "ids": ["a"]}
    assert "id_column" in refusal(client.post("/predict", json=predicting), 422, "unknown_option")
    for outcomes in ({"ids": ["a"], "outcomes": ["setosa"]}, {"outcomes": [{"id": "a", "y": "setosa"}]}):
        assert "as y" in refusal(client.post("/outcomes", json={"model": "iris", **outcomes}), 422, "unknown_option")


def test_every_route_with_a_scope_refuses_an_option_that_it_does_not_know(client):
    for route in (route for route in ROUTES if route.path not in ("/healthz", "/readyz")):
        response = client.request(route.method, re.sub(r"{\w+}", "absent", route.path), params={"versoin": 2})
        assert '"versoin"' in refusal(response, 422, "unknown_option"), route.path


@pytest.mark.parametrize(
    ("target", "status", "code", "words"),
    [
        ("/models?limit=1&limit=2", 422, "conflicting_option", "limit is given twice"),
        ("/models?limit=0", 422, "invalid_option", "limit must be at least 1, not 0"),
        ("/models?limit=few", 422, "invalid_option", 'limit must be a whole number, not "few"'),
        ("/models?limt=1", 422, "unknown_option", '"limit"'),
        ("/jobs?state=done", 422, "invalid_option", '"succeeded"'),
        ("/jobs?model=%ff", 400, "unreadable", "UTF-8"),
        ("/calibration?model=wdbc&prevalence=2", 422, "invalid_option", "prevalence must be below 1, not 2"),
    ],
)
def test_a_wrong_query_of_a_get_is_named(client, target, status, code, words):
    assert words in refusal(client.get(target), status, code)


def test_the_query_of_a_get_takes_empty_fields_and_lists_with_commas(client):
    assert len(answer(client.get("/models?limit=1&limit=1&offset="))["models"]) == 1
    lists = ("prevalence=0.2,0.3,0.5", "prevalence=0.2&prevalence=0.3&prevalence=0.5", "prevalence=")
    commas, repeated, plain = (answer(client.get(f"/calibration?model=iris&{query}"))["ece"] for query in lists)
    assert commas == repeated != plain


def test_head_gives_the_headers_of_get(client):
    head, whole = client.head("/models/iris/summary"), client.get("/models/iris/summary")
    assert (head.status_code, head.content, int(head.headers["content-length"])) == (200, b"", len(whole.content))
