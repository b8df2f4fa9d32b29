"""Ids in the files of predictions, through the API, the client and the command."""

import io

import numpy as np
import openpyxl
import pytest

from betahat import Client
from tests.integration.checks import answer, betahat, refusal
from tests.server import environment

XLSX = {"accept": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}
ROWS = "id,x\n+47 123,1\n007,2\n"
SHEET = [("id", "prediction"), ("+47 123", 2), ("007", 4)]


def cells(file):
    return list(openpyxl.load_workbook(file).active.values)


@pytest.fixture(scope="module")
def model(client):
    equation = {"family": "linear", "target": "claim", "coefficients": {"x": 2}}
    return answer(client.post("/models/answer-files/equation", json=equation), 201)["model"]


@pytest.mark.parametrize(
    ("columns", "found"),
    [
        ({"Customer ID": ["a", "b"], "ID": [1, 2]}, "ID"),
        ({"store_id": [1, 1], "policy_no": ["P1", "P2"]}, "policy_no"),
        ({"PatientId": [1, 1]}, "PatientId"),
        ({"claim": [100, 200], "loan": [1.5, 2.5], "case": [1, 1], "age": [30, 40]}, None),
        ({"id": [1, 2], "auto": ["Fiat", "Saab"]}, "auto"),
    ],
)
def test_auto_finds_the_column_that_names_the_rows(client, model, columns, found):
    rows = [{"x": 1} | {name: values[row] for name, values in columns.items()} for row in range(2)]
    served = answer(client.post("/predict", json={"model": model, "rows": rows, "id_column": "auto"}))
    assert (served.get("id_column"), served.get("ids")) == (found, columns.get(found))


@pytest.mark.parametrize(
    ("name", "values", "is_found"),
    [
        ("N° client", [f"+33 6{row:02}" for row in range(21)], True),
        ("Numer umowy", list(range(700, 721)), True),
        ("Numer umowy", list(range(700, 720)), False),
        ("région", ["Nord", *map(str, range(19)), "Nord"], False),
        ("claim", list(range(21)), False),
    ],
)
def test_auto_takes_a_first_column_whose_many_values_all_differ(client, model, name, values, is_found):
    rows = [{name: value, "x": 1} for value in values]
    served = answer(client.post("/predict", json={"model": model, "rows": rows, "id_column": "auto"}))
    assert served.get("ids") == (values if is_found else None)


def test_csv_warns_of_its_apostrophes_and_a_workbook_needs_none(client, model, tmp_path):
    served = client.post(f"/predict?model={model}&id_column=id", content=ROWS, headers={"accept": "text/csv"})
    assert "'+47 123" in served.text and "apostrophe_added" in served.headers["betahat-warnings"]
    (file := tmp_path / "rows.csv").write_text(ROWS)
    with Client(str(client.base_url)) as api:
        assert cells(io.BytesIO(api.predict_xlsx(file, model=model, id_column="id"))) == SHEET
        predicted = api.predict(dataset=api.create_dataset(file)["id"], model=model, id_column="auto")
        api.download_dataset(predicted["id"], tmp_path / "stored.xlsx")
    assert cells(tmp_path / "stored.xlsx") == SHEET
    command = ("predict", file, "--model", model, "--id-column", "auto", "--url", client.base_url)
    assert "apostrophe_added" in betahat(*command, env=environment(), check=True).stderr
    betahat(*command, "--output", tmp_path / "scores.xlsx", env=environment(), check=True)
    assert cells(tmp_path / "scores.xlsx") == SHEET


def test_more_rows_than_a_sheet_holds_are_refused_before_any_is_recorded(client, model):
    np.save(file := io.BytesIO(), np.zeros((1_048_576, 1), np.float32))
    refused = client.post(f"/predict?model={model}&record=true", content=file.getvalue(), headers=XLSX)
    assert "1,048,575 rows" in refusal(refused, 413, "limit_exceeded")
    assert answer(client.get(f"/models/{model}/monitor"))["prediction_count"] == 0
