"""Files and bodies as pandas and spreadsheets save them."""

import io
import json

import pandas as pd
import pytest

FRAME = pd.DataFrame({"x": [1.0, 2, 4, 7, 8, 9], "weight": [3.0, 1, 4, 1, 5, 9], "y": [2.0, 3, 9, 13, 18, 20]})
BODIES = {orient: FRAME.to_json(orient=orient) for orient in ("columns", "index", "split", "table")}
BODIES["lists"] = json.dumps(FRAME.to_dict("list"))


def fit(client, model, body):
    answer = client.post("/fit", params={"model": model, "target": "y", "penalty": 0}, content=body)
    assert answer.status_code == 201, answer.text


def predict(client, model, body):
    answer = client.post("/predict", params={"model": model}, content=body)
    assert answer.status_code == 200, answer.text
    return answer.json()["predictions"]


@pytest.mark.parametrize("form", BODIES)
def test_json_from_pandas_is_read_like_its_csv(client, form):
    fit(client, "saved-csv", FRAME.to_csv(index=False))
    fit(client, "saved-json", BODIES[form])
    expected = predict(client, "saved-csv", FRAME.to_csv(index=False))
    assert predict(client, "saved-json", BODIES[form]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("/fit", {"row": [{"x": 1}]}, '"rows"'),
        ("/fit", {"row": {"x": 1}}, '"rows"'),
        ("/fit", {"x": [1, 2], "y": [1, 2], "penalti": 1}, '"penalty"'),
        ("/fit", {"exclud": ["x"]}, '"exclude"'),
        ("/fit", {"a": [1, 2], "b": [1]}, "Data goes in rows"),
        ("/calibration", {"probabilites": [0.1, 0.9], "y": [0, 1]}, '"probabilities"'),
    ],
)
def test_a_slip_is_not_taken_for_a_table(client, route, body, words):
    problem = client.post(route, json=body).json()
    assert problem["code"] == "unknown_option"
    assert words in problem["detail"]


def test_an_empty_row_gets_its_answer(client):
    fit(client, "saved-gaps", FRAME.to_csv(index=False))
    rows = FRAME[["x", "weight"]].reindex([0, -1, 1, -2])
    expected = predict(client, "saved-gaps", rows.to_json(orient="records"))
    assert predict(client, "saved-gaps", rows.to_csv(index=False)) == pytest.approx(expected)
    rows[:3].to_excel(book := io.BytesIO(), index=False)
    assert predict(client, "saved-gaps", book.getvalue()) == pytest.approx(expected[:3])


def test_json_lines_may_hold_lists_of_probabilities(client):
    body = "".join(json.dumps({"probabilities": [1 - n / 20, n / 20], "y": n % 2}) + "\n" for n in range(1, 20))
    answer = client.post("/calibration", content=body)
    assert answer.status_code == 200, answer.text
